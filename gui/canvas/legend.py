"""The legend in the canvas's corner: what its colours and shapes mean, and what it is leaving out."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHBoxLayout, QLabel, QLayout, QVBoxLayout, QWidget

from onnxgraft.gui.canvas.controller import SceneController
from onnxgraft.gui.canvas.view_state import ArithmeticDisplay
from onnxgraft.gui.canvas.viewport import Viewport
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.widgets import Link, Surface, Text, clear_layout, swatch


class Legend(Surface):
    def __init__(self, canvas: Viewport, document: Document, controller: SceneController) -> None:
        super().__init__("floating", canvas)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self._canvas, self._document, self._controller = canvas, document, controller
        self._shown: object = None
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(10, 6, 10, 6)
        self._column.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        self.move(12, 12)
        self.hide()
        document.overlay_changed.connect(self._rebuild)
        document.analysis.types_changed.connect(self._rebuild)
        controller.view_state_changed.connect(self._rebuild)

    def _rebuild(self) -> None:
        document, controller = self._document, self._controller
        overlay, view_state = document.overlay, controller.view_state
        shows_quantizers = not document.site.index.nodes.keys().isdisjoint(view_state.shown_quantizers)
        shown = (
            overlay,
            bool(view_state.focus),
            view_state.arithmetic,
            shows_quantizers,
            document.analysis.shows_observed,
        )
        if shown == self._shown:
            return
        self._shown = shown
        clear_layout(self._column)
        if overlay:
            self._add_line(overlay.title, colour_keys(overlay), "Clear", lambda: document.set_overlay(None))
        if view_state.focus:
            self._add_line("Only the neighbourhood is shown", [], "Show all", controller.toggle_focus)
        if view_state.arithmetic is not ArithmeticDisplay.SHOWN:
            title = f"Shape arithmetic is {view_state.arithmetic.name.lower()}"
            self._add_line(title, [], "Show", self._show_arithmetic)
        if shows_quantizers:
            self._add_line("Some Q/DQ nodes have cards", [], "Collapse", controller.hide_quantizers)
        if document.analysis.shows_observed:
            self._add_line("Shapes are those of the last run", [], "Clear", document.analysis.clear_observed)
        self.setVisible(bool(self._column.count()))
        self._column.activate()
        self._canvas.set_covered(self.geometry() if self._column.count() else QRect())

    def _show_arithmetic(self) -> None:
        view_state = replace(self._controller.view_state, arithmetic=ArithmeticDisplay.SHOWN)
        self._controller.set_view_state(view_state)

    def _add_line(self, title: str, keys: list[QWidget], verb: str, undo: Callable[[], None]) -> None:
        line = QWidget()
        row = QHBoxLayout(line)
        row.setContentsMargins(0, 0, 0, 0)
        for widget in (Text(title), *keys):
            row.addWidget(widget)
        row.addStretch()
        row.addWidget(Link(verb, undo))
        self._column.addWidget(line)
        line.show()  # or else Qt shows it only with a later event


def colour_keys(overlay: Overlay) -> list[QWidget]:
    """A swatch and a label for each of an overlay's levels."""
    keys: list[QWidget] = []
    for text, colour in overlay.legend:
        keys += _swatch_label(colour), Text(text, "muted")
    return keys


def _swatch_label(colour: QColor) -> QWidget:
    label = QLabel()
    label.setPixmap(swatch(colour, 10).pixmap(10))
    return label
