"""A widget that looks at a scene through a camera: scrolling, zooming and the minimap."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRect, QSize, Qt, Signal
from PySide6.QtGui import QNativeGestureEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from onnxgraft.gui.canvas.camera import MARGIN, MAX_ZOOM, Camera
from onnxgraft.gui.canvas.card_painter import MIN_ZOOM_FOR_LABELS
from onnxgraft.gui.canvas.cards import CardKind
from onnxgraft.gui.canvas.minimap import Minimap
from onnxgraft.gui.canvas.rects import Area, bounds_of, contains, indices_touching
from onnxgraft.gui.canvas.scene import Scene

_MIN_ZOOM = 0.1  # unless the whole scene needs less
_ZOOM_PER_WHEEL_UNIT = 1.0018
_MINIMAP_INSET = 12
# An end of the graph is shown whole down to the first of these zooms, and otherwise in part at the second.
_MIN_READABLE_ZOOM, _READABLE_ZOOM = 0.65, 0.8


class Viewport(QWidget):
    """The camera of the canvas. `SceneView` adds what is seen, and `Canvas` the mouse and the keys."""

    camera_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(240, 160)
        self.scene: Scene | None = None
        self.camera = Camera()
        self._covered = QRect()  # by the legend
        self.minimap = Minimap(self)
        self.minimap.hide()
        self.minimap.pointed.connect(lambda point: self.centre_on(point.x(), point.y()))

    def move_camera(self, camera: Camera) -> None:
        """Take this camera, or the nearest one that keeps some of the scene in view."""
        if self.scene:
            self._set_camera(camera.clamped_to(self.scene.bounds, self.size()))

    def _set_camera(self, camera: Camera) -> None:
        assert self.scene
        self.camera = camera
        area = camera.area(self.size())
        self.minimap.set_view(area)
        self.minimap.setVisible(not contains(area, self.scene.bounds))
        self.camera_changed.emit()
        self.update()

    def centre_on(self, x: float, y: float) -> None:
        self.move_camera(Camera.centred(x, y, self.camera.zoom, self.size()))

    def zoom_by(self, factor: float, about: QPointF | None = None) -> None:
        self.zoom_to(self.camera.zoom * factor, about)

    def zoom_to(self, zoom: float, about: QPointF | None = None) -> None:
        """Zoom about a point of the widget, by default its centre."""
        if not self.scene:
            return
        min_zoom = min(_MIN_ZOOM, Camera.fitting(self.scene.bounds, self.size()).zoom)
        if about is None:
            about = QPointF(self.rect().center())
        self.move_camera(self.camera.zoomed(min(MAX_ZOOM, max(min_zoom, zoom)), about))

    def fit(self) -> None:
        if self.scene:
            self.move_camera(Camera.fitting(self.scene.bounds, self.size()))
            self._uncover_top()

    def set_covered(self, covered: QRect) -> None:
        """Say what lies under a widget near the top."""
        self._covered = covered
        self._uncover_top()

    def _uncover_top(self) -> None:
        """If the top of the scene is in view, but a card is covered, move the scene down."""
        if not self.scene or self._covered.isEmpty():
            return
        camera, covered = self.camera, self._covered.toRectF()
        top = (self.scene.bounds[1] - camera.y) * camera.zoom
        area = (*camera.to_scene(covered.topLeft()), *camera.to_scene(covered.bottomRight()))
        if top >= 0 and len(self.scene.cards_in(area)):
            self.move_camera(camera.panned(QPointF(0, covered.bottom() + covered.top() - top)))

    def show_end(self, kind: CardKind) -> None:
        """Show the whole scene if it can be read, or else its top for INPUT and its bottom for OUTPUT."""
        if not self.scene:
            return
        camera = Camera.fitting(self.scene.bounds, self.size())
        if camera.zoom < MIN_ZOOM_FOR_LABELS:  # a deep model fitted to the window is a sliver
            camera = _camera_at_end(self.scene, self.size(), at_top=kind is CardKind.INPUT)
        self.move_camera(camera)
        self._uncover_top()

    def show_area(self, area: Area, *, gently: bool = False) -> None:
        """Centre an area, unless it can be read where it is. With `gently`, move no farther than it takes."""
        camera, view = self.camera, self.camera.area(self.size())
        fitted = Camera.fitting(area, self.size(), camera.zoom if camera.zoom >= MIN_ZOOM_FOR_LABELS else 1.0)
        minimap_x, minimap_y = camera.to_scene(QPointF(self.minimap.pos()))
        is_covered = self.minimap.isVisible() and area[2] > minimap_x and area[3] > minimap_y
        needs_only_panning = fitted.zoom == camera.zoom and not is_covered
        if needs_only_panning and contains(view, area):
            return
        if needs_only_panning and gently:
            fitted = camera.panned_to(area, self.size())
        self.move_camera(fitted)

    def follow_stub(self, link: int, position: QPointF) -> None:
        """If a link is drawn as two stubs, go to the one that is farther from this point of the widget."""
        if self.scene and self.scene.layout.stubs[link]:
            here = np.array(self.camera.to_scene(position))
            ends = self.scene.layout.starts[link], self.scene.layout.ends[link]
            far_end = max(ends, key=lambda end: float(np.linalg.norm(end - here)))
            self.centre_on(*far_end.tolist())

    def resizeEvent(self, event: QResizeEvent) -> None:
        room = self.size() - self.minimap.size()
        self.minimap.move(room.width() - _MINIMAP_INSET, room.height() - _MINIMAP_INSET)
        self.move_camera(self.camera)

    def wheelEvent(self, event: QWheelEvent) -> None:
        delta = QPointF(event.pixelDelta() if not event.pixelDelta().isNull() else event.angleDelta())
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(_ZOOM_PER_WHEEL_UNIT ** event.angleDelta().y(), event.position())
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier and not delta.x():
            self.move_camera(self.camera.panned(QPointF(delta.y(), 0)))
        else:
            self.move_camera(self.camera.panned(delta))

    def event(self, event: QEvent) -> bool:
        if (
            isinstance(event, QNativeGestureEvent)
            and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture
        ):
            self.zoom_by(1 + event.value(), event.position())
            return True
        return super().event(event)


def _camera_at_end(scene: Scene, size: QSize, *, at_top: bool) -> Camera:
    """A camera on the top or the bottom of a scene, at a readable zoom."""
    _, top, _, bottom = scene.bounds
    band_top = top - MARGIN if at_top else bottom + MARGIN - size.height()
    band = (-np.inf, band_top, np.inf, band_top + size.height())
    cards = scene.cards_in(band).tolist()
    titles = scene.frame_areas[:, [0, 1, 0, 1]]  # the top left corners of frames
    left, _, right, _ = bounds_of(
        np.vstack([scene.card_areas[cards], titles[indices_touching(titles, band)]])
    )
    x, zoom = (left + right) / 2, min(1.0, (size.width() - 2 * MARGIN) / (right - left))
    if zoom < _MIN_READABLE_ZOOM and cards:  # too wide to read at once, so start at the median node
        nodes = [card for card in cards if scene.diagram.cards[card].kind in (CardKind.NODE, CardKind.GROUP)]
        areas = scene.card_areas[nodes or cards]
        x, zoom = float(np.sort(areas[:, 0] + areas[:, 2])[len(areas) // 2]) / 2, _READABLE_ZOOM
    y = top - MARGIN / zoom if at_top else bottom + (MARGIN - size.height()) / zoom
    return Camera.centred(x, 0, zoom, size)._replace(y=y)
