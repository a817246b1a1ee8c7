"""The pieces that the inspector's pages are made of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QVBoxLayout, QWidget

from onnxgraft.gui.canvas.lettering import printable
from onnxgraft.gui.dialogs.base import EditDialog
from onnxgraft.gui.document import Document
from onnxgraft.gui.panels.field import Field
from onnxgraft.gui.widgets import Link, Surface, Text
from onnxgraft.model import Edit

if TYPE_CHECKING:
    from onnxgraft.gui.window import Window

T = TypeVar("T")
W = TypeVar("W", bound=QWidget)
Key = tuple[str, str, int]  # a heading, a label, and which of those that share both

ITEMS = 24  # of a section, until the user asks for more
_LABEL_WIDTH = 104


class Form(Surface):
    """A page of labelled rows."""

    finished = Signal()  # with typing
    more_requested = Signal()

    def __init__(self, parent: QWidget, document: Document, limit: int = ITEMS) -> None:
        super().__init__("panel", parent)
        self.document, self.limit = document, limit
        self.controls: dict[Key, QWidget] = {}  # what takes the keyboard, as the next page will know it
        self._heading = ""
        self._seen: Counter[tuple[str, str]] = Counter()
        self._live: list[tuple[Text | Link, Callable[[], str]]] = []
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(12)
        self._grid.setVerticalSpacing(5)
        self._grid.setColumnMinimumWidth(0, 48)
        self._grid.setColumnStretch(1, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(14, 12, 14, 12)
        layout.addLayout(self._grid)
        layout.addStretch()

    @property
    def fields(self) -> list[Field]:
        return [each for each in self.controls.values() if isinstance(each, Field)]

    @property
    def host(self) -> Window:
        return cast("Window", self.window())

    def title(self, text: str, aside: str = "") -> None:
        line = _line(Link(aside, None))
        line.insertWidget(0, Text(printable(text), "title", wrap=True), 1)
        line.setContentsMargins(0, 0, 0, 4)
        self._grid.addLayout(line, self._grid.rowCount(), 0, 1, 2)

    def heading(self, text: str, offer: str = "", clicked: Callable[[], object] | None = None) -> None:
        """With a link at its right, if it makes an `offer`."""
        self._heading = text
        line = _line(Text(text.upper(), "heading"))
        if offer and clicked:
            line.addStretch()
            line.addWidget(self.link(offer, clicked), 0, Qt.AlignmentFlag.AlignBottom)
        self._grid.addLayout(line, self._grid.rowCount(), 0, 1, 2)

    def wide(self, widget: QWidget) -> None:
        self._place(widget, self._grid.rowCount(), 0)

    def row(self, label: str, value: QWidget | str, tip: str = "") -> None:
        """A label that is too long for its column gets a line of its own."""
        at = self._grid.rowCount()
        if label:
            caption = Link(label, None, tip)
            if caption.sizeHint().width() > _LABEL_WIDTH:
                self.wide(caption)
                at += 1
            else:
                caption.setFixedHeight(26 if isinstance(value, Field) else caption.sizeHint().height())
                self._grid.addWidget(caption, at, 0, Qt.AlignmentFlag.AlignTop)
        self._place(Text(value, wrap=True) if isinstance(value, str) else value, at, 1)

    def _place(self, widget: QWidget, row: int, column: int) -> None:
        alignment = Qt.AlignmentFlag.AlignLeft if isinstance(widget, Link) else Qt.AlignmentFlag(0)
        self._grid.addWidget(widget, row, column, 1, 2 - column, alignment)

    def field(
        self, label: str, text: str, edit: Callable[[str], Edit], placeholder: str = "", tip: str = ""
    ) -> Field:
        field = self._control(label, Field(self.document, text, edit, placeholder))
        field.line.setAccessibleName(printable(label))
        field.finished.connect(self.finished)
        self.row(label, field, tip)
        return field

    def link(self, text: str, clicked: Callable[[], object], tip: str = "") -> Link:
        return self._control(text, Link(text, clicked, tip))

    def links(self, label: str, offers: dict[str, Callable[[], object]]) -> None:
        """Several on one line."""
        line = QWidget()
        line.setLayout(layout := _line(*(self.link(*each) for each in offers.items())))
        layout.addStretch()
        self.row(label, line)

    def action(self, name: str) -> Callable[[], object]:
        """What a link does to stand for an action of the menus."""
        return lambda: self.host.menus.actions[name].trigger()

    def dialog(self, make: Callable[[QWidget, Document], EditDialog]) -> Callable[[], object]:
        return lambda: self.document.when_idle(partial(_start, make, self.host, self.document))

    def _control(self, label: str, widget: W) -> W:
        self.controls[self._heading, label, self._seen[self._heading, label]] = widget
        self._seen[self._heading, label] += 1
        return widget

    def take_keyboard_from(self, earlier: Form, focus: QWidget) -> bool:
        """An edit in one field must leave the keyboard in the next: elsewhere, Backspace deletes the node."""
        for key, old in earlier.controls.items():
            if (old.focusProxy() or old) is focus and (new := self.controls.get(key)):
                focus.blockSignals(True)  # what is half typed moves over, and is not applied
                new.setFocus()
                if isinstance(new, Field) and isinstance(old, Field):
                    new.resume(old)
                return True
        return False

    def live(self, widget: Text | Link, text: Callable[[], str]) -> QWidget:
        """It follows inference, without the page being built again under the user's typing."""
        widget.setText(text())
        self._live.append((widget, text))
        return widget

    def refresh(self) -> None:
        for widget, text in self._live:
            widget.setText(text())

    def section(
        self, heading: str, items: Iterable[T], offer: str = "", clicked: Callable[[], object] | None = None
    ) -> Iterator[T]:
        """The items to make rows for: under a heading if there are any, and cut off if there are many."""
        items = list(items)
        if items or offer:
            self.heading(heading, offer, clicked)
        yield from items[: self.limit]
        if len(items) > self.limit:
            self.wide(self.link(f"and {len(items) - self.limit:,} more", self.more_requested.emit))


def _line(*widgets: QWidget) -> QHBoxLayout:
    line = QHBoxLayout()
    line.setContentsMargins(0, 0, 0, 0)
    line.setSpacing(12)
    for widget in widgets:
        line.addWidget(widget)
    return line


def _start(make: Callable[[QWidget, Document], EditDialog], window: QWidget, document: Document) -> None:
    make(window, document).start()
