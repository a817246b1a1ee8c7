"""The dialogs for renaming many values or nodes at once, and for giving a value a second output name."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QLineEdit, QTreeWidgetItem, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, MakeEdit, input_names, table_widget
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selected import Selected
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Dropdown, Link, Text
from onnxgraft.model import Edit, EditError, Expose, Rename
from onnxgraft.model.edits.basic.rename import renames_by_pattern
from onnxgraft.model.graph.formatting import make_printable, pluralize
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site

_MAX_PREVIEW_ROWS = 300
_MAX_PREVIEWED_AT_ONCE = 5000  # nodes and weights; the preview for more is made in the background


def _unique_names(site: Site, nodes: Iterable[Node]) -> Iterator[str]:
    by_name = site.index.nodes_by_name
    return (node.name for node in nodes if len(by_name.get(node.name, ())) == 1)


_GROUPS: dict[str, Callable[[Selected], Iterable[str]]] = {
    "Selected nodes": lambda selected: _unique_names(selected.site, selected.nodes),
    "Selected values": lambda selected: sorted(selected.selection.values),
    "Inputs and outputs": lambda selected: (*input_names(selected.site), *selected.site.index.outputs),
    "Outputs": lambda selected: selected.site.index.outputs,
    "Inputs": lambda selected: input_names(selected.site),
    "All values": lambda selected: selected.site.index.defined_names(),
    "All nodes": lambda selected: _unique_names(selected.site, selected.site.graph.nodes),
}


def _has_names(group: str, selected: Selected) -> bool:
    return any(True for _ in _GROUPS[group](selected))


class _Preview(NamedTuple):
    changes: int
    rows: dict[str, str]  # the new name, or nothing, for the first few old ones


class _Renaming(NamedTuple):
    """What the fields say. Tasks work from it, since the names can be many."""

    selected: Selected
    group: str
    pattern: str
    replacement: str
    typed: dict[str, str]

    def old_names(self) -> list[str]:
        return list(dict.fromkeys(_GROUPS[self.group](self.selected))) if self.group else []

    def new_names(self) -> dict[str, str]:
        """The new name for each old one that changes."""
        names = renames_by_pattern(self.old_names(), self.pattern, self.replacement) if self.pattern else {}
        return {old: new for old, new in (names | self.typed).items() if old != new}

    def preview(self) -> _Preview:
        """The names that change come first."""
        try:
            names = self.new_names()
        except EditError:
            names = {}
        shown = sorted(self.old_names(), key=lambda name: name not in names)[:_MAX_PREVIEW_ROWS]
        return _Preview(len(names), {old: names.get(old, "") for old in shown})

    def make_edit(self) -> Edit:
        names, site = self.new_names(), self.selected.site
        if not names:
            raise EditError("")
        if self.group.endswith("nodes"):
            by_name = site.index.nodes_by_name
            return Rename(
                nodes={site.reference(by_name[old][0]): new for old, new in names.items()}, scope=site.scope
            )
        return Rename(values=names, scope=site.scope)


class RenameManyDialog(EditDialog):
    def __init__(self, parent: QWidget, document: Document) -> None:
        super().__init__(parent, document, "Rename many", "Rename")
        self._selected, self.previewing = document.selected, LatestTask(self)
        self._typed: dict[str, str] = {}  # new names typed in the preview, which override the pattern
        self._shown: list[str] = []
        self.group = Dropdown()
        self.group.addItems([title for title in _GROUPS if _has_names(title, self._selected)])
        self.pattern = QLineEdit(placeholderText="such as past_key_values.")
        self.replacement = QLineEdit(placeholderText="such as cache.")
        self.is_regex = QCheckBox("Regular expression, with \\1 for the first group")
        self.preview = table_widget(["Name", "New name (click to type one)"], [310])
        self.preview.setMinimumSize(640, 260)
        self._count = Text(role="muted")
        for label, widget in (
            ("Rename", self.group),
            ("Find", self.pattern),
            ("Replace with", self.replacement),
            ("", self.is_regex),
        ):
            self.form.addRow(label, widget)
        self.form.addRow(self.preview)
        self.form.addRow(self._count)
        self.group.currentIndexChanged.connect(self._typed.clear)
        for signal in (
            self.group.currentIndexChanged,
            self.pattern.textChanged,
            self.replacement.textChanged,
            self.is_regex.toggled,
        ):
            signal.connect(lambda: self._update())
        self.preview.setEditTriggers(self.preview.EditTrigger.NoEditTriggers)
        for signal in (self.preview.itemClicked, self.preview.itemActivated):
            signal.connect(lambda item: self.preview.editItem(item, 1))
        self.preview.itemChanged.connect(self._take_typed)
        self.pattern.setFocus()
        self._update()

    def _read_fields(self) -> _Renaming:
        pattern, replacement = self.pattern.text(), self.replacement.text()
        if not self.is_regex.isChecked():
            pattern, replacement = re.escape(pattern), replacement.replace("\\", "\\\\")
        return _Renaming(self._selected, self.group.currentText(), pattern, replacement, self._typed.copy())

    def _update(self, *, keeps_rows: bool = False) -> None:
        def show(preview: _Preview) -> None:
            self._show_count(preview.changes)
            if not keeps_rows:
                self._show_rows(preview.rows)

        site = self._selected.site
        is_slow = len(site.graph.nodes) + len(site.graph.initializers) > _MAX_PREVIEWED_AT_ONCE
        self.previewing.answer(self._read_fields().preview, show, is_slow=is_slow)
        self.changed()

    def _show_count(self, count: int) -> None:
        if count:
            self._count.setText(f"{pluralize(count, 'name')} will change.")
        else:
            self._count.setText("No name changes yet. All change at once, so two can swap.")

    def _show_rows(self, rows: dict[str, str]) -> None:
        self._shown = list(rows)
        self.preview.clear()
        for old, new in rows.items():
            item = QTreeWidgetItem([make_printable(old), make_printable(new)])
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self.preview.addTopLevelItem(item)

    def _take_typed(self, item: QTreeWidgetItem) -> None:
        name = self._shown[self.preview.indexOfTopLevelItem(item)]
        self._typed[name] = item.text(1).strip() or name
        self._update(keeps_rows=not self.previewing.will_answer)

    def edit(self) -> MakeEdit:
        renaming = self._read_fields()
        if not (renaming.pattern or renaming.typed):
            raise EditError("")
        return renaming.make_edit


class OutputAsDialog(EditDialog):
    def __init__(self, parent: QWidget, document: Document, value: str) -> None:
        super().__init__(parent, document, "Output under another name", "Add output")
        self._value = value
        self.name = QLineEdit(f"{make_printable(value)}_copy")
        self.name.selectAll()
        self.name.textChanged.connect(lambda: self.changed())
        self.form.addRow("Value", Link(value, None))
        self.form.addRow("New output", self.name)
        self.name.setFocus()

    def edit(self) -> Edit:
        return Expose(
            [self._value], names={self._value: self.name.text().strip()}, scope=self.document.site.scope
        )
