"""The part of the canvas widget that paints a scene and tells what lies under the pointer."""

from __future__ import annotations

from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import (
    QHelpEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
)
from PySide6.QtWidgets import QToolTip

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.badges import Marks
from onnxgraft.gui.canvas.camera import Camera
from onnxgraft.gui.canvas.card_painter import MIN_ZOOM_FOR_LABELS, RADIUS, CardPainter
from onnxgraft.gui.canvas.cards import NO_SLOT, CardKind
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.labels import Labels
from onnxgraft.gui.canvas.rects import Area, contains
from onnxgraft.gui.canvas.scene import Highlight, Hit, Port, Scene
from onnxgraft.gui.canvas.scene_painter import ScenePainter
from onnxgraft.gui.canvas.sprites import SpriteCache
from onnxgraft.gui.canvas.viewport import Viewport
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.widgets import tooltip
from onnxgraft.model.analysis.precision import precision_of
from onnxgraft.model.graph.types import element_info
from onnxgraft.model.inference.types import Types

_EDGE_REACH = 5  # pixels from the pointer
_PORT_REACH = 6
_MAX_TOOLTIP_PROBLEMS = 3
_EMPTY_GRAPH = "This graph is empty.\nPress A to add a node, or use the Interface menu to add an input."


class SceneView(Viewport):
    """Shows a scene with its selection, labels and marks. Gestures work on this, and `Canvas` starts them.

    It changes no selection itself: it emits `picked`, and is then told the new one.
    """

    picked = Signal(object)  # the Selection that the user asks for
    activated = Signal(object)  # the Hit that the user has activated
    menu_requested = Signal(QPoint)  # on the screen
    painted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.selection = Selection()
        self.highlight: Highlight | None = None
        self.types = Types()
        self.labels: Labels | None = None
        self.marks = Marks()
        self.shows_order = False
        self.placeholder = ""  # shown until there is a scene
        self.pointer: QPointF | None = None  # where the mouse is, or where it asked for a menu
        self._sprites = SpriteCache()

    def set_scene(self, scene: Scene, camera: Camera | None) -> None:
        """Show another scene. Without a camera, it opens at its inputs."""
        self.scene, self.marks = scene, Marks()
        self.minimap.set_tints(None)
        self.set_types(self.types)
        self.set_selection(self.selection)
        if camera:
            self._set_camera(camera)
        else:
            self.show_end(CardKind.INPUT)

    def set_types(self, types: Types) -> None:
        self.types = types
        self.labels = Labels(self.scene, types, canvas_fonts().label) if self.scene else None
        self.update()

    def set_marks(self, marks: Marks) -> None:
        self.marks = marks
        self.minimap.set_tints(marks.tints)
        self.update()

    def set_selection(self, selection: Selection) -> None:
        self.selection = selection
        if self.scene:
            self.highlight = self.scene.highlight(selection)
            self.minimap.set_scene(self.scene, self.highlight)
        self.update()

    def toggle_order(self) -> None:
        """Show or hide each node's position in the file."""
        self.shows_order = not self.shows_order
        self.update()

    def reveal(self) -> None:
        """Bring the selection into view."""
        if area := self._selected_area:
            self.show_area(area)

    @property
    def _selected_area(self) -> Area | None:
        return self.scene.area_of(self.highlight) if self.scene and self.highlight else None

    def shows_selection(self, size: QSize) -> bool:
        """Whether all of the selection is in view, if the widget has this size."""
        area = self._selected_area
        return area is not None and contains(self.camera.area(size), area)

    def pan_to_selection(self) -> None:
        """Bring the selection back into view, with the least move and at the same zoom."""
        area = self._selected_area
        if area and not self.shows_selection(self.size()):
            self.move_camera(self.camera.panned_to(area, self.size()))

    def resizeEvent(self, event: QResizeEvent) -> None:
        was_shown = self.shows_selection(event.oldSize())
        super().resizeEvent(event)
        if was_shown:
            self.pan_to_selection()

    # What lies at a position in the widget

    def hit(self, position: QPointF) -> Hit | None:
        if not self.scene:
            return None
        return self.scene.hit(*self.camera.to_scene(position), _EDGE_REACH / self.camera.zoom)

    def port_at(self, position: QPointF) -> Port | None:
        """The port near a position, if the zoom is close enough to aim at one."""
        if not self.scene or self.camera.zoom < MIN_ZOOM_FOR_LABELS:
            return None
        return self.scene.port_at(*self.camera.to_scene(position), _PORT_REACH / min(1, self.camera.zoom))

    def edge_at(self, position: QPointF) -> int | None:
        """The link near a position, if it ends in a slot, so that a node can be spliced into it."""
        if not self.scene:
            return None
        link = self.scene.link_at(*self.camera.to_scene(position), 2 * _PORT_REACH / self.camera.zoom)
        return link if link is not None and self.scene.diagram.wire(link).slot != NO_SLOT else None

    def selection_at(self, hit: Hit | None) -> Selection:
        """What a click on the hit selects: a node, a value, a Q/DQ pair, or all nodes of a group."""
        if hit and hit.pair:
            return Selection(hit.pair)
        if hit and hit.module:
            return Selection(hit.module.ids)
        return Selection.of(hit.item) if hit and not isinstance(hit.item, tuple) else Selection()

    def request_menu(self, position: QPointF) -> None:
        """Ask for the context menu, after selecting what is there unless it is part of the selection."""
        self.pointer = position
        under = self.selection_at(self.hit(position))
        if not (under and under.nodes <= self.selection.nodes and under.values <= self.selection.values):
            self.picked.emit(under)
        self.menu_requested.emit(self.mapToGlobal(position.toPoint()))

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), self._tooltip(self.hit(QPointF(event.pos()))), self)
            return True
        return super().event(event)

    def _tooltip(self, hit: Hit | None) -> str:
        if not hit or not self.scene:
            return ""
        if hit.link is not None and hit.pair and (pair := self.scene.diagram.wire(hit.link).pair):
            title = f"{pair.source} is quantized to {element_info(pair.element).name}"
            return tooltip(title, *map(str, pair.nodes), "Double-click to show the nodes.")
        item = hit.row.value if hit.row and hit.row.value else hit.item
        problems = () if hit.card is None else self.marks.cards.get(hit.card, ())
        notes = [problem.message for problem in problems[:_MAX_TOOLTIP_PROBLEMS]]
        if isinstance(item, tuple):
            verb = "collapse" if hit.card is None else "expand"
            return tooltip("/".join(item), f"Double-click to {verb}.", *notes)
        if isinstance(item, str):
            return tooltip(item, str(self.types.of(self.scene.site, item) or "type unknown"), *notes)
        if self.marks.tints and item in self.marks.tints.notes:
            notes.append(self.marks.tints.notes[item])
        node = self.scene.site.index.nodes[item]
        precision = precision_of(self.scene.site, node, self.types)
        return tooltip(
            node.name or "no name", f"{node.op_type}: {precision}" if precision else node.op_type, *notes
        )

    # Painting

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setBackground(theme.current().canvas)
            if self.scene and self.highlight:
                painter.setTransform(self.camera.transform())
                self._paint_scene(painter, self.scene, self.highlight, QRectF(event.rect()))
                painter.resetTransform()
            else:
                painter.eraseRect(event.rect())
            if not self.scene or not self.scene.diagram.cards:
                message = _EMPTY_GRAPH if self.scene else self.placeholder
                painter.setPen(theme.current().muted)
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, message)
        if self.scene:
            self.painted.emit()

    def _paint_scene(self, painter: QPainter, scene: Scene, highlight: Highlight, dirty: QRectF) -> None:
        colours, camera = theme.current(), self.camera
        area = *camera.to_scene(dirty.topLeft()), *camera.to_scene(dirty.bottomRight())
        scene_painter = ScenePainter(
            painter, scene, colours, highlight, self.labels, self.marks, self.shows_order, self._sprites
        )
        scene_painter.paint(area, camera.zoom)
        card_painter = CardPainter(painter, colours, camera.zoom)
        self._paint_feedback(card_painter, scene)
        self._paint_breadcrumb(card_painter, scene)

    def _paint_feedback(self, card_painter: CardPainter, scene: Scene) -> None:
        """A subclass paints here what the mouse is doing, in scene coordinates."""

    def _paint_breadcrumb(self, card_painter: CardPainter, scene: Scene) -> None:
        """Name the expanded groups that the view is in, since deep in a long group no title can be seen."""
        modules = scene.modules_above(self.camera.area(self.size()))
        if not modules:
            return
        font = canvas_fonts().title
        text = font.elide(" › ".join(module.label for module in modules), self.width() / 2)
        left = self.width() - font.width(text) - 22
        card_painter.painter.resetTransform()
        card_painter.painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        legend = self.childAt(round(left) - 10, 21)
        top = legend.mapTo(self, legend.rect().bottomLeft()).y() + 14 if legend else 10
        rect = QRectF(left - 10, top, font.width(text) + 20, 22)
        card_painter.rounded_rect(rect, RADIUS, card_painter.theme.tint, None)
        card_painter.text(font, card_painter.theme.muted, text, left, rect.center().y())
