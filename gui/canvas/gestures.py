"""What a drag does. A gesture lives from the press of a button to its release."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter
from PySide6.QtWidgets import QApplication

from onnxgraft.gui import theme
from onnxgraft.gui.selection import Selection

if TYPE_CHECKING:
    from onnxgraft.gui.canvas.view import Canvas

_ADDING = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier


class Gesture:
    def __init__(self, canvas: Canvas, press: QMouseEvent) -> None:
        self.canvas = canvas
        self.button = press.button()
        self.position = press.position()
        self.is_drag = False

    def move(self, position: QPointF) -> None:
        self.is_drag |= (position - self.position).manhattanLength() >= QApplication.startDragDistance() / 2
        if self.is_drag:
            self.drag(position)
            self.position = position

    def drag(self, position: QPointF) -> None:
        """The pointer has moved here from `self.position`."""

    def click(self) -> None:
        """The button was released where it was pressed."""

    def paint(self, painter: QPainter) -> None:
        """Feedback, in the widget's coordinates."""


class Pan(Gesture):
    def drag(self, position: QPointF) -> None:
        self.canvas.setCursor(Qt.CursorShape.ClosedHandCursor)
        self.canvas.look(self.canvas.camera.panned(position - self.position))

    def click(self) -> None:
        if self.button == Qt.MouseButton.RightButton:
            self.canvas.request_menu(self.position)


class Select(Gesture):
    """A click picks one thing and a drag pulls a rubber band. Shift or Ctrl keeps what was selected."""

    def __init__(self, canvas: Canvas, press: QMouseEvent) -> None:
        super().__init__(canvas, press)
        self._kept = canvas.selection if press.modifiers() & _ADDING else Selection()
        self._corner = QPointF(*canvas.camera.to_scene(press.position()))

    def _band(self, position: QPointF) -> QRectF:
        return QRectF(self._corner, QPointF(*self.canvas.camera.to_scene(position))).normalized()

    def drag(self, position: QPointF) -> None:
        band, scene = self._band(position), self.canvas.scene
        assert scene
        cards = scene.cards_in((band.left(), band.top(), band.right(), band.bottom())).tolist()
        self.canvas.picked.emit(self._kept | Selection.of(*(scene.diagram.cards[at].item for at in cards)))
        self.canvas.update()

    def click(self) -> None:
        hit = self.canvas.hit(self.position)
        item = (
            ()
            if not hit
            else (hit.row.value,)
            if hit.row and hit.row.value and not self._kept
            else (hit.item,)
        )
        self.canvas.picked.emit(self._kept ^ Selection.of(*item))
        if hit and hit.link is not None:
            self.canvas.follow_stub(hit.link, self.position)

    def paint(self, painter: QPainter) -> None:
        if self.is_drag:
            wash = QColor(theme.current().accent)
            wash.setAlpha(28)
            painter.setPen(theme.current().accent)
            painter.setBrush(wash)
            painter.drawRect(self.canvas.camera.transform().mapRect(self._band(self.position)))
