"""The dialog for an attribute with a long list, such as a vocabulary. It shows one page at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QWidget

from onnxgraft.gui.dialogs.base import EditDialog, MakeEdit
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.long_pastes import ValueEditor
from onnxgraft.gui.widgets import Dropdown, Text
from onnxgraft.model import EditError, FileError, SetAttributes
from onnxgraft.model.graph.attributes import ATTRIBUTE_FIELDS, attribute_items, attribute_kind
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.records import Attribute, Node
from onnxgraft.model.operators.attribute_text import editable_text, parse_attribute_text

MAX_SHORT_LIST = 256  # items
PAGE_ITEMS = 2000
_LINE_ITEMS = 8  # Qt lays out a whole line at each key


def is_long_list(attribute: Attribute) -> bool:
    is_plain = attribute_kind(attribute) in ("ints", "floats", "strings")
    return is_plain and len(attribute_items(attribute)) > MAX_SHORT_LIST


class ListDialog(EditDialog):
    """Only the pages that were typed in are parsed, and that happens in the background."""

    def __init__(self, parent: QWidget, document: Document, node: Node, attribute: Attribute) -> None:
        super().__init__(parent, document, "Edit an attribute", "Apply")
        self.setMinimumSize(760, 480)
        self._site, self._node, self._attribute = document.site, node, attribute
        self._kind, self._items = attribute_kind(attribute), attribute_items(attribute)
        self._starts = range(0, len(self._items), PAGE_ITEMS)
        self._typed: dict[int, str] = {}  # the text of each changed page, by the position of its first item
        self.pages, self.text = Dropdown(), ValueEditor()
        self.pages.addItems([f"{self._span_text(start)} of {len(self._items):,}" for start in self._starts])
        self.pages.setEnabled(len(self._starts) > 1)
        self.form.addRow("Name", Text(make_printable(attribute.name)))
        self.form.addRow("Items", self.pages)
        self.form.addRow("Value", self.text)
        self._show_page()
        self.pages.currentIndexChanged.connect(self._show_page)
        self.text.textChanged.connect(self._on_typed)
        self.text.setFocus()

    def edit(self) -> MakeEdit:
        typed, site = self._typed.copy(), self._site
        if not typed:
            raise EditError("")
        return lambda: SetAttributes(
            [site.reference(self._node)], {self._attribute.name: self._edited_items(typed)}, scope=site.scope
        )

    @property
    def _start(self) -> int:
        return self._starts[self.pages.currentIndex()]

    def _span_text(self, start: int) -> str:
        return f"{start:,} to {min(start + PAGE_ITEMS, len(self._items)) - 1:,}"

    def _show_page(self) -> None:
        start = self._start
        try:
            text, is_unreadable = (
                self._typed[start] if start in self._typed else self._page_text(start),
                False,
            )
        except FileError as error:
            text, is_unreadable = str(error), True
        self.text.setReadOnly(is_unreadable)
        with QSignalBlocker(self.text):
            self.text.setPlainText(text)

    def _page_text(self, start: int) -> str:
        page, lines = self._items[start : start + PAGE_ITEMS], []
        for first in range(0, len(page), _LINE_ITEMS):
            items: Any = page[first : first + _LINE_ITEMS]
            line = editable_text(replace(self._attribute, **{ATTRIBUTE_FIELDS[self._kind]: items}))
            assert line
            lines.append(line[1:-1])
        return "[" + ",\n".join(lines) + "]"

    def _on_typed(self) -> None:
        self._typed[self._start] = self.text.toPlainText()
        self.changed()

    def _edited_items(self, typed: Mapping[int, str]) -> list[Any]:
        items = list(self._items)
        for start in sorted(typed, reverse=True):  # from the end, since a page may change its length
            try:
                text = self.text.pastes.expand(typed[start])
                items[start : start + PAGE_ITEMS] = parse_attribute_text(text, self._kind)
            except EditError as error:
                raise EditError(f"In the items {self._span_text(start)}: {error}") from error
        return items
