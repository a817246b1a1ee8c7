"""The dialog for inserting another model, the guest, and wiring it to the values of this one."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QGridLayout, QLineEdit, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, input_names, scroll_area, value_picker
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import Dropdown, Link, Text
from onnxgraft.model import Edit, EditError, Insert, Model
from onnxgraft.model.analysis.subgraphs import subgraph_of
from onnxgraft.model.analysis.suggest_wiring import TypesByName, suggest_pairs
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.lookup import visible_names
from onnxgraft.model.graph.records import ValueInfo
from onnxgraft.model.graph.types import Type, types_conflict

_NAME_WIDTH = 240  # pixels


class Placement(NamedTuple):
    """The host's values that are suggested for the guest's inputs to read, and its outputs to replace."""

    read: Sequence[str]
    replaced: Sequence[str]


def _list_placements(document: Document, guest: Model) -> dict[str, Placement]:
    """Where the guest can go, by the label of each place, with the likeliest first."""
    site, values = document.site, sorted(document.selection.values)
    placements = {}
    selected = subgraph_of(site, document.selected.part(with_shared=False))
    if selected.nodes:
        placements["In place of the selected nodes"] = Placement(selected.inputs, selected.outputs)
    if values:
        placements["On the selected values"] = Placement(values, values)
    outputs = site.graph.output_names
    at_the_ends = {
        "Behind, adding its outputs": Placement(outputs, ()),
        "Behind, replacing the outputs": Placement(outputs, outputs),
        "In front of the inputs": Placement((), input_names(site)),
    }
    # A placement comes first if it replaces values that have the names of the guest's outputs.
    guest_outputs = set(guest.graph.output_names)
    for label in sorted(at_the_ends, key=lambda label: guest_outputs.isdisjoint(at_the_ends[label].replaced)):
        placements[label] = at_the_ends[label]
    return placements


class InsertDialog(EditDialog):
    def __init__(self, parent: QWidget, document: Document, path: Path, guest: Model) -> None:
        super().__init__(parent, document, f"Insert {path.name}", "Insert")
        self._guest, self._site = guest, document.site
        self._placements = _list_placements(document, guest)
        self.placement, self.prefix = Dropdown(), QLineEdit(path.stem)
        self.placement.addItems(list(self._placements))
        self._grid = QGridLayout()
        self._grid.setColumnMinimumWidth(0, _NAME_WIDTH)
        self._grid.setColumnStretch(1, 1)
        self._guest_inputs = _types_by_name(required_inputs(guest))
        self._guest_outputs = _types_by_name(guest.graph.outputs)
        self.feeds = self._add_section(
            "Its inputs read", self._guest_inputs, "nothing: it becomes a model input"
        )
        self.replaces = self._add_section(
            "Its outputs replace", self._guest_outputs, "nothing: it becomes a model output"
        )
        listing = scroll_area(self._grid)
        listing.setMinimumSize(640, 260)
        self.form.addRow("Place it", self.placement)
        self.form.addRow("Name prefix", self.prefix)
        self.form.addRow(listing)
        self.placement.currentIndexChanged.connect(lambda: self._fill_in_suggestions())
        self.prefix.textChanged.connect(lambda: self.changed())
        self._fill_in_suggestions()

    def _add_section(self, heading: str, guest_types: TypesByName, placeholder: str) -> dict[str, QLineEdit]:
        host_names = list(visible_names(self._site))
        self._grid.addWidget(Text(heading.upper(), "heading"), self._grid.rowCount(), 0, 1, 2)
        fields = {}
        for name, guest_type in guest_types.items():
            fields[name] = value_picker(host_names, placeholder)
            self._add_row(name, guest_type, fields[name])
        return fields

    def _add_row(self, name: str, guest_type: Type | None, field: QLineEdit) -> None:
        """Add two lines: the guest's value beside the field for the host's, and below each its type."""
        name_label = Text(make_printable(name), wrap=True)
        guest_type_label = Link(str(guest_type or "type unknown"), None)
        host_type_label, mismatch = Text(role="muted", wrap=True), Text(role="warning", wrap=True)
        name_label.setMaximumWidth(_NAME_WIDTH)
        guest_type_label.setMaximumWidth(_NAME_WIDTH)
        line = self._grid.rowCount()
        self._grid.addWidget(name_label, line, 0)
        self._grid.addWidget(field, line, 1)
        self._grid.addWidget(guest_type_label, line + 1, 0)
        self._grid.addWidget(host_type_label, line + 1, 1)
        self._grid.addWidget(mismatch, line + 1, 1)

        def show_host_type(text: str) -> None:
            host_type = self.document.analysis.types.of(self._site, text.strip())
            conflicts = guest_type and host_type and types_conflict(guest_type, host_type)
            host_type_label.setText("" if conflicts else str(host_type or ""))
            mismatch.setText(f"Mismatch: this value is {host_type}" if conflicts else "")
            self.changed()

        field.textChanged.connect(show_host_type)

    def _host_types(self, names: Iterable[str]) -> TypesByName:
        return {name: self.document.analysis.types.of(self._site, name) for name in names}

    def _fill_in_suggestions(self) -> None:
        placement = self._placements[self.placement.currentText()]
        feeds = suggest_pairs(self._guest_inputs, self._host_types(placement.read))
        for name, field in self.feeds.items():
            # An input that both models have, such as a mask, is usually the same one.
            is_shared = placement.read and name in self._site.index.inputs and name not in placement.read
            field.setText(name if is_shared else feeds.get(name, ""))
        replaces = suggest_pairs(self._guest_outputs, self._host_types(placement.replaced))
        for name, field in self.replaces.items():
            field.setText(replaces.get(name, ""))
        self.changed()

    def edit(self) -> Edit:
        targets = _filled_in(self.replaces)
        replaces = {host_value: guest_output for guest_output, host_value in targets.items()}
        if len(replaces) < len(targets):
            raise EditError("Two outputs cannot replace one value.")
        return Insert(
            self._guest,
            feeds=_filled_in(self.feeds),
            replaces=replaces,
            prefix=self.prefix.text().strip(),
            scope=self._site.scope,
        )

    def commit(self, edit: Edit, result: Result) -> None:
        self.document.apply(edit, tried=(self.model, result), new_at=())


def _types_by_name(infos: Iterable[ValueInfo]) -> TypesByName:
    return {info.name: info.type for info in infos}


def _filled_in(fields: dict[str, QLineEdit]) -> dict[str, str]:
    """The text of each field that has some."""
    return {name: field.text().strip() for name, field in fields.items() if field.text().strip()}
