"""The dialogs for renaming many values or nodes at once, and for giving a value a second output name."""

import re

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QLineEdit, QTreeWidgetItem, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, input_names, table_widget
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import Dropdown, Link, Text
from onnxgraft.model import Edit, EditError, Expose, Rename
from onnxgraft.model.edits.basic.rename import renames_by_pattern
from onnxgraft.model.graph.formatting import make_printable, pluralize

_MAX_PREVIEW_ROWS = 300


class RenameManyDialog(EditDialog):
    def __init__(self, parent: QWidget, document: Document) -> None:
        super().__init__(parent, document, "Rename many", "Rename")
        site, selection = document.site, document.selection
        inputs = input_names(site)
        self._nodes = {name: nodes[0] for name, nodes in site.index.nodes_by_name.items() if len(nodes) == 1}
        chosen = [node.name for node in document.selected.nodes if node.name in self._nodes]
        groups = {
            "Selected nodes": chosen,
            "Selected values": sorted(selection.values),
            "Inputs and outputs": list(dict.fromkeys([*inputs, *site.graph.output_names])),
            "Outputs": list(site.index.outputs),
            "Inputs": inputs,
            "All values": list(site.index.defined_names()),
            "All nodes": list(self._nodes),
        }
        self._groups = {title: names for title, names in groups.items() if names}
        self._typed: dict[str, str] = {}  # new names typed in the preview, which override the pattern
        self._shown: list[str] = []
        self.group = Dropdown()
        self.group.addItems(list(self._groups))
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
            signal.connect(lambda: self._fill_preview())
        self.preview.setEditTriggers(self.preview.EditTrigger.NoEditTriggers)
        for signal in (self.preview.itemClicked, self.preview.itemActivated):
            signal.connect(lambda item: self.preview.editItem(item, 1))
        self.preview.itemChanged.connect(self._take_typed)
        self.pattern.setFocus()
        self._fill_preview()

    def _new_names(self) -> dict[str, str]:
        """The new name for each old one that changes."""
        pattern, replacement = self.pattern.text(), self.replacement.text()
        if not self.is_regex.isChecked():
            pattern, replacement = re.escape(pattern), replacement.replace("\\", "\\\\")
        group = self._groups.get(self.group.currentText(), [])
        names = renames_by_pattern(group, pattern, replacement) if pattern else {}
        return {old: new for old, new in (names | self._typed).items() if old != new}

    def _fill_preview(self) -> None:
        """List the group in the preview, with the names that change first."""
        try:
            names = self._new_names()
        except EditError:
            names = {}
        group = self._groups.get(self.group.currentText(), [])
        self._shown = sorted(group, key=lambda name: name not in names)[:_MAX_PREVIEW_ROWS]
        self.preview.clear()
        for name in self._shown:
            item = QTreeWidgetItem([make_printable(name), make_printable(names.get(name, ""))])
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self.preview.addTopLevelItem(item)
        self.changed()

    def _take_typed(self, item: QTreeWidgetItem) -> None:
        name = self._shown[self.preview.indexOfTopLevelItem(item)]
        self._typed[name] = item.text(1).strip() or name
        self.changed()

    def edit(self) -> Edit:
        names, scope = self._new_names(), self.document.site.scope
        if not names:
            self._count.setText("No name changes yet. All change at once, so two can swap.")
            raise EditError("")
        self._count.setText(f"{pluralize(len(names), 'name')} will change.")
        if self.group.currentText().endswith("nodes"):
            return Rename(
                nodes={self.document.site.reference(self._nodes[old]): new for old, new in names.items()},
                scope=scope,
            )
        return Rename(values=names, scope=scope)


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
