"""The canvas widget: shows a scene through a camera, and turns input into gestures."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QFocusEvent,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QToolTip, QWidget

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.camera import MARGIN, MAX_ZOOM, Camera
from onnxgraft.gui.canvas.diagram import Kind
from onnxgraft.gui.canvas.gestures import Gesture, Pan, Select
from onnxgraft.gui.canvas.labels import Labels
from onnxgraft.gui.canvas.lettering import lettering
from onnxgraft.gui.canvas.marks import Marks
from onnxgraft.gui.canvas.minimap import Minimap
from onnxgraft.gui.canvas.painting import LABELS_FROM, Painting, draw_rects
from onnxgraft.gui.canvas.scene import Area, Highlight, Hit, Scene, bounds_of
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.widgets import tooltip
from onnxgraft.model.analysis.shapes import Types

_GRID = 24
_ARROWS = {
    Qt.Key.Key_Left: (1, 0),
    Qt.Key.Key_Right: (-1, 0),
    Qt.Key.Key_Up: (0, 1),
    Qt.Key.Key_Down: (0, -1),
}
_PAGES = {Qt.Key.Key_PageUp: 1, Qt.Key.Key_PageDown: -1}


class Canvas(QWidget):
    picked = Signal(object)  # a Selection
    activated = Signal(object)  # a Hit
    menu_requested = Signal(QPoint)  # on the screen
    camera_changed = Signal()
    painted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(240, 160)
        self.scene: Scene | None = None
        self.camera = Camera()
        self.selection = Selection()
        self.placeholder = ""
        self.is_stale = True  # while the scene of another graph is being built
        self.lit: Highlight | None = None
        self.labels: Labels | None = None
        self.marks = Marks()
        self.shows_order = False
        self.minimap = Minimap(self)
        self.minimap.hide()
        self.minimap.pointed.connect(lambda point: self.centre_on(point.x(), point.y()))
        self._types = Types()
        self._gesture: Gesture | None = None
        self._space_is_down = False

    def set_scene(self, scene: Scene, camera: Camera | None) -> None:
        """Without a camera, open at the inputs."""
        self.scene, self.marks = scene, Marks()
        self.set_types(self._types)
        self.set_selection(self.selection)
        if camera:
            self._set_camera(camera)
        else:
            self.look_at_end(Kind.INPUT)

    def set_types(self, types: Types) -> None:
        self._types = types
        self.labels = Labels(self.scene, types, lettering().label) if self.scene else None
        self.update()

    def set_marks(self, marks: Marks) -> None:
        self.marks = marks
        self.update()

    def toggle_order(self) -> None:
        self.shows_order = not self.shows_order
        self.update()

    def set_selection(self, selection: Selection) -> None:
        self.selection = selection
        if self.scene:
            self.lit = self.scene.highlight(selection)
            self.minimap.set_scene(self.scene, self.lit)
        self.update()

    def hit(self, position: QPointF) -> Hit | None:
        return self.scene.hit(*self.camera.to_scene(position), 5 / self.camera.zoom) if self.scene else None

    def look(self, camera: Camera) -> None:
        if self.scene:
            self._set_camera(camera.kept_near(self.scene.bounds, self.size()))

    def _set_camera(self, camera: Camera) -> None:
        assert self.scene
        self.camera = camera
        area = camera.area(self.size())
        self.minimap.set_view(area)
        self.minimap.setVisible(not _contains(area, self.scene.bounds))
        self.camera_changed.emit()
        self.update()

    def centre_on(self, x: float, y: float) -> None:
        self.look(Camera.centred(x, y, self.camera.zoom, self.size()))

    def zoom_by(self, factor: float, about: QPointF | None = None) -> None:
        self.zoom_to(self.camera.zoom * factor, about)

    def zoom_to(self, zoom: float, about: QPointF | None = None) -> None:
        if self.scene:
            least = min(0.1, Camera.fitting(self.scene.bounds, self.size()).zoom)
            zoom = min(MAX_ZOOM, max(least, zoom))
            self.look(self.camera.zoomed(zoom, QPointF(self.rect().center()) if about is None else about))

    def fit(self) -> None:
        if self.scene:
            self.look(Camera.fitting(self.scene.bounds, self.size()))

    def look_at_end(self, kind: Kind) -> None:
        """The top or the bottom, at a readable size: a deep model fitted to the window is a sliver."""
        if not (scene := self.scene):
            return
        camera = Camera.fitting(scene.bounds, self.size())
        if camera.zoom < 0.65:
            size, at_top = self.size(), kind is Kind.INPUT
            y = scene.bounds[1] - MARGIN if at_top else scene.bounds[3] + MARGIN - size.height()
            areas = scene.card_areas[scene.cards_in((-np.inf, y, np.inf, y + size.height()))]
            left, _, right, _ = bounds_of(areas)
            zoom = min(1.0, (size.width() - 2 * MARGIN) / (right - left))
            if zoom < 0.65 and len(areas):  # too wide to read at once: start where the cards are densest
                left = right = float(np.sort(areas[:, 0] + areas[:, 2])[len(areas) // 2]) / 2
                zoom = 0.8
            y = (
                scene.bounds[1] - MARGIN / zoom
                if at_top
                else scene.bounds[3] + (MARGIN - size.height()) / zoom
            )
            camera = Camera.centred((left + right) / 2, 0, zoom, size)._replace(y=y)
        self.look(camera)

    def reveal(self) -> None:
        """Bring the selection into view, moving only if it cannot be read where it is."""
        if not self.scene or not (area := self.scene.area_of(self.selection)):
            return
        is_readable = self.camera.zoom >= LABELS_FROM
        if not is_readable or not _contains(self.camera.area(self.size()), area):
            self.look(Camera.fitting(area, self.size(), self.camera.zoom if is_readable else 1.0))

    def follow_stub(self, link: int, position: QPointF) -> None:
        if self.scene and self.scene.layout.stubs[link]:
            here = np.array(self.camera.to_scene(position))
            ends = self.scene.layout.starts[link], self.scene.layout.ends[link]
            self.centre_on(*max(ends, key=lambda end: float(np.linalg.norm(end - here))).tolist())

    def request_menu(self, position: QPointF) -> None:
        hit = self.hit(position)
        if not hit or hit.item not in self.selection.nodes | self.selection.values:
            self.picked.emit(Selection.of(hit.item) if hit else Selection())
        self.menu_requested.emit(self.mapToGlobal(position.toPoint()))

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        with QPainter(self) as painter:
            painter.setBackground(colours.canvas)
            painter.eraseRect(self.rect())
            if not self.scene or not self.lit or not self.scene.diagram.cards:
                painter.setPen(colours.muted)
                text = "This graph is empty." if self.scene else self.placeholder
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, text)
            else:
                area = self.camera.area(self.size())
                painter.setTransform(self.camera.transform())
                self._paint_grid(painter, area)
                painting = Painting(
                    painter, self.scene, colours, self.lit, self.labels, self.marks, self.shows_order
                )
                painting.paint(area, self.camera.zoom)
                painter.resetTransform()
                if self._gesture:
                    self._gesture.paint(painter)
        if self.scene:
            self.painted.emit()

    def _paint_grid(self, painter: QPainter, area: Area) -> None:
        if self.camera.zoom >= LABELS_FROM:
            xs, ys = (np.arange(low - low % _GRID, high, _GRID) for low, high in (area[::2], area[1::2]))
            dots = np.full((len(ys), len(xs), 4), 1.5 / self.camera.zoom)
            dots[..., 0], dots[..., 1] = np.meshgrid(xs, ys)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(theme.current().grid)
            draw_rects(painter, dots.reshape(-1, 4))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.minimap.move(
            self.width() - self.minimap.width() - 12, self.height() - self.minimap.height() - 12
        )
        self.look(self.camera)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if not self.is_stale and not self._gesture:
            selects = event.button() == Qt.MouseButton.LeftButton and not self._space_is_down
            self._gesture = (Select if selects else Pan)(self, event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._gesture:
            self._gesture.move(event.position())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if (gesture := self._gesture) and gesture.button == event.button():
            self._gesture = None
            self._hold_space(self._space_is_down)
            self.update()
            if not gesture.is_drag:
                gesture.click()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        is_plain = event.button() == Qt.MouseButton.LeftButton and not event.modifiers()
        if is_plain and not self.is_stale and (hit := self.hit(event.position())):
            self.activated.emit(hit)
        else:
            self.mousePressEvent(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        # The right button also pans, so its menu waits for the release.
        if event.reason() != QContextMenuEvent.Reason.Mouse:
            self.menu_requested.emit(event.globalPos())

    def wheelEvent(self, event: QWheelEvent) -> None:
        delta = QPointF(event.pixelDelta() if not event.pixelDelta().isNull() else event.angleDelta())
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(1.0018 ** event.angleDelta().y(), event.position())
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier and not delta.x():
            self.look(self.camera.panned(QPointF(delta.y(), 0)))
        else:
            self.look(self.camera.panned(delta))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        if key in _ARROWS:
            self.look(self.camera.panned(QPointF(*_ARROWS[key]) * 80))
        elif key in _PAGES:
            self.look(self.camera.panned(QPointF(0, _PAGES[key] * 0.85 * self.height())))
        elif key == Qt.Key.Key_Space:
            self._hold_space(True)
        else:
            super().keyPressEvent(event)

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space and not event.isAutoRepeat():
            self._hold_space(False)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self._gesture = None  # the release may go elsewhere
        self._hold_space(False)
        self.update()

    def _hold_space(self, is_down: bool) -> None:
        self._space_is_down = is_down
        self.setCursor(Qt.CursorShape.OpenHandCursor if is_down else Qt.CursorShape.ArrowCursor)

    def event(self, event: QEvent) -> bool:
        if (
            isinstance(event, QNativeGestureEvent)
            and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture
        ):
            self.zoom_by(1 + event.value(), event.position())
        elif isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), self._tooltip(self.hit(QPointF(event.pos()))), self)
        else:
            return super().event(event)
        return True

    def _tooltip(self, hit: Hit | None) -> str:
        if not hit or not self.scene:
            return ""
        item = hit.row.value if hit.row and hit.row.value else hit.item
        notes = (
            [problem.message for problem in self.marks.cards.get(hit.card, ())[:3]]
            if hit.card is not None
            else []
        )
        if isinstance(item, str):
            return tooltip(item, str(self._types.of(self.scene.site, item) or "type unknown"), *notes)
        node = self.scene.site.index.nodes[item]
        return tooltip(node.name or "no name", node.op_type, *notes)


def _contains(outer: Area, inner: Area) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]
