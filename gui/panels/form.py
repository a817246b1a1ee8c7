"""The pieces that the inspector's pages are made of."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QLineEdit, QVBoxLayout, QWidget
from shiboken6 import isValid

from onnxgraft.gui.canvas.lettering import printable
from onnxgraft.gui.document import Document
from onnxgraft.gui.widgets import Link, NameLine, Surface, Text, tooltip
from onnxgraft.model import Edit

T = TypeVar("T")
_MAX_ITEMS = 40


class NameField(QWidget):
    """Turns what was typed into an edit, and shows a refusal in place."""

    finished = Signal()

    def __init__(self, document: Document, name: str, edit: Callable[[str], Edit]) -> None:
        super().__init__()
        self._document, self._name, self._edit = document, printable(name), edit
        self.line = NameLine(self._name, placeholderText="no name")
        self.line.setToolTip(tooltip(name) if name else "")
        self.line.editingFinished.connect(self._commit)
        self.error = Text(role="error", wrap=True)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.line)
        layout.addWidget(self.error)
        self.error.hide()

    def start(self) -> None:
        self.line.setFocus()
        self.line.selectAll()

    def resume(self, earlier: QLineEdit) -> None:
        """Carry on from the field that this one replaces."""
        self.start()
        if earlier.isModified():
            self.line.setText(earlier.text())
            self.line.setModified(True)
        if not earlier.hasSelectedText():
            self.line.setCursorPosition(earlier.cursorPosition())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.line.setText(self._name)
            self.error.hide()
        if event.key() in (Qt.Key.Key_Escape, Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.finished.emit()

    def _commit(self) -> None:
        if self.line.isModified() and self.line.text() != self._name:
            self.line.setModified(False)
            self._document.apply(self._edit(self.line.text().strip()), self._refused)

    def _refused(self, message: str) -> None:
        if not isValid(self) or not self.isVisible():
            self._document.noted.emit(message)
            return
        self.error.setText(message)
        self.error.show()
        self.line.setFocus()


class Form(Surface):
    """A page of labelled rows."""

    finished = Signal()  # with typing

    def __init__(self, document: Document) -> None:
        super().__init__("panel")
        self.document = document
        self.fields: list[NameField] = []
        self._live: list[tuple[Text, Callable[[], str]]] = []
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(12)
        self._grid.setVerticalSpacing(5)
        self._grid.setColumnMinimumWidth(0, 48)
        self._grid.setColumnStretch(1, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(14, 12, 14, 12)
        layout.addLayout(self._grid)
        layout.addStretch()

    def title(self, text: str, aside: str = "") -> None:
        line = QWidget()
        layout = QHBoxLayout(line)
        layout.setContentsMargins(0, 0, 0, 4)
        layout.addWidget(Text(printable(text), "title", wrap=True), 1)
        layout.addWidget(Link(aside, None))
        self.wide(line)

    def heading(self, text: str) -> None:
        self.wide(Text(text.upper(), "heading"))

    def wide(self, widget: QWidget) -> None:
        self._place(widget, self._grid.rowCount(), 0)

    def row(self, label: str, value: QWidget | str) -> None:
        at = self._grid.rowCount()
        if label:
            caption = Link(label, None)
            caption.setMaximumWidth(110)
            caption.setFixedHeight(26 if isinstance(value, NameField) else caption.sizeHint().height())
            self._grid.addWidget(caption, at, 0, Qt.AlignmentFlag.AlignTop)
        self._place(Text(value, wrap=True) if isinstance(value, str) else value, at, 1)

    def _place(self, widget: QWidget, row: int, column: int) -> None:
        alignment = Qt.AlignmentFlag.AlignLeft if isinstance(widget, Link) else Qt.AlignmentFlag(0)
        self._grid.addWidget(widget, row, column, 1, 2 - column, alignment)

    def name(self, label: str, name: str, edit: Callable[[str], Edit]) -> None:
        field = NameField(self.document, name, edit)
        field.finished.connect(self.finished)
        self.fields.append(field)
        self.row(label, field)

    def live(self, label: str | None, text: Callable[[], str], role: str = "") -> None:
        """A row that follows inference, without the page being built again under the user's typing."""
        widget = Text(text(), role, wrap=True)
        self._live.append((widget, text))
        if label is None:
            self.wide(widget)
        else:
            self.row(label, widget)

    def refresh(self) -> None:
        for widget, text in self._live:
            widget.setText(text())

    def section(self, heading: str, items: Iterable[T]) -> Iterator[T]:
        """The items to make rows for: under a heading if there are any, and cut off if there are many."""
        items = list(items)
        if items:
            self.heading(heading)
        yield from items[:_MAX_ITEMS]
        if len(items) > _MAX_ITEMS:
            self.wide(Text(f"and {len(items) - _MAX_ITEMS:,} more", "muted"))
