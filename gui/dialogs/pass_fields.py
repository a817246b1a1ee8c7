"""The widgets for a pass's parameters: one class for each kind, which also reads its value back."""

from collections.abc import Callable, Container, Iterable, Mapping
from itertools import groupby
from typing import Any

from PySide6.QtWidgets import QCheckBox, QFormLayout, QGridLayout, QLineEdit, QSpinBox, QWidget

from onnxgraft.gui.dialogs.base import name_label, scroll_area
from onnxgraft.gui.dialogs.row_pager import PAGE_ROWS, add_paged_rows
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import Dropdown, Link, NameLine, Text
from onnxgraft.model import EditError, Model
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.pass_declarations.declaration import Cell, TableRow
from onnxgraft.model.pass_declarations.parameters import Names, Nodes, Switch, Value, Version

EditFields = dict[str, Any]  # the keyword arguments of the edit
OnChange = Callable[[], None]
_WHOLE_MODEL = "The whole model"
_MAX_VERSION = 999
_MAX_TABLE_HEIGHT = 340  # pixels


class SwitchField(QCheckBox):
    def __init__(self, parameter: Switch, on_change: OnChange) -> None:
        super().__init__(parameter.label)
        self.parameter = parameter
        self.setChecked(parameter.is_checked)
        self.toggled.connect(lambda: on_change())

    def add_to(self, fields: EditFields) -> None:
        if self.isEnabled():
            fields[self.parameter.name] = self.isChecked()


class ValueField(QLineEdit):
    def __init__(self, parameter: Value, on_change: OnChange) -> None:
        super().__init__(placeholderText=parameter.placeholder)
        self.parameter, self.label = parameter, parameter.label
        self.textChanged.connect(lambda: on_change())

    def add_to(self, fields: EditFields) -> None:
        text = self.text().strip()
        if text:
            try:
                fields[self.parameter.name] = self.parameter.convert(text)
            except ValueError as error:
                raise EditError(f"{self.label} cannot be {text!r}.") from error
        elif self.parameter.is_required:
            raise EditError("")  # the dialog waits without complaint


class ChoiceField(Dropdown):
    def __init__(self, parameter: Value, on_change: OnChange) -> None:
        super().__init__()
        self.parameter, self.label = parameter, parameter.label
        self.addItems(list(map(str, parameter.choices)))
        self.currentIndexChanged.connect(lambda: on_change())

    def add_to(self, fields: EditFields) -> None:
        fields[self.parameter.name] = self.parameter.choices[self.currentIndex()]


class VersionField(QSpinBox):
    def __init__(self, parameter: Version, model: Model, on_change: OnChange) -> None:
        current, known = parameter.current(model), parameter.known()
        super().__init__(maximum=_MAX_VERSION, value=min(max(current, 0), _MAX_VERSION))
        self.parameter = parameter
        self.label = f"{parameter.label}, from {known[0]} to {known[-1]} (now {current})"
        self.setFixedWidth(90)
        self.selectAll()
        self.valueChanged.connect(lambda: on_change())

    def add_to(self, fields: EditFields) -> None:
        fields[self.parameter.name] = self.value()


class NamesField(QLineEdit):
    def __init__(self, parameter: Names, on_change: OnChange) -> None:
        super().__init__(placeholderText=parameter.placeholder)
        self.parameter, self.label = parameter, parameter.label
        self.textChanged.connect(lambda: on_change())

    def add_to(self, fields: EditFields) -> None:
        text = ",".join(self.text().split()) if self.parameter.splits_at_spaces else self.text()
        names = [part.strip() for part in text.split(",") if part.strip()]
        fields[self.parameter.name] = [*names, *fields.get(self.parameter.name, ())]


class NodesField(Dropdown):
    """A choice between the selected nodes, the whole model, and all but the selected nodes."""

    def __init__(self, parameter: Nodes, document: Document, on_change: OnChange) -> None:
        super().__init__()
        self.parameter, self.label = parameter, parameter.label
        self._selected, count = document.selected, len(document.selection.nodes)
        selected = pluralize(count, "selected node")
        self._choices: dict[str, Callable[[], EditFields]] = {}
        if count:
            self._choices[f"The {selected}"] = self._only_selected
        self._choices[_WHOLE_MODEL] = dict
        if count and parameter.excluding:
            self._choices[f"All but the {selected}"] = self._all_but_selected
        self.addItems(list(self._choices))
        self.currentIndexChanged.connect(lambda: on_change())

    @property
    def is_limited(self) -> bool:
        """Whether the pass is limited to the selected nodes."""
        return self.make_fields == self._only_selected

    @property
    def make_fields(self) -> Callable[[], EditFields]:
        """Gives the fields for the present choice. A task may call it, since the nodes can be many."""
        return self._choices[self.currentText()]

    def _only_selected(self) -> EditFields:
        site, nodes = self._selected.site, progress.cancellable(self._selected.nodes)
        return {self.parameter.name: list(map(site.reference, nodes)), "scope": site.scope}

    def _all_but_selected(self) -> EditFields:
        return {self.parameter.excluding: list(map(label_of, self._selected.nodes))}


class LineCell(NameLine):
    def __init__(self, cell: Cell, on_change: OnChange) -> None:
        super().__init__(cell.text, placeholderText=cell.placeholder)
        self.cell = cell
        self.textEdited.connect(lambda: on_change())

    def changed_text(self) -> str | None:
        """What the user typed, if anything. Clearing a cell that began with text counts as typing."""
        text = self.text().strip()
        return text if self.isModified() and (text or self.cell.text) else None


class ChoiceCell(Dropdown):
    def __init__(self, cell: Cell, on_change: OnChange) -> None:
        super().__init__(editable=cell.takes_other_text)
        self.cell = cell
        self.addItems(list(cell.choices))
        self.setCurrentText(cell.text)
        self.setFixedWidth(170 if cell.takes_other_text else 110)
        self.currentTextChanged.connect(lambda: on_change())

    def changed_text(self) -> str | None:
        """What the user chose or typed, unless it is what the cell began with."""
        text = self.currentText().strip()
        return None if text in ("", self.cell.text) else text


class CellTable:
    """Headed rows, each a name and its cells. `cells` has those of the pages that have been shown."""

    def __init__(self, on_change: OnChange) -> None:
        self.cells: dict[tuple[str, str | None], LineCell | ChoiceCell] = {}
        self._on_change = on_change
        self._implied: Mapping[tuple[str, str], str] = {}
        self._grid = QGridLayout()
        self._grid.setColumnStretch(1, 1)
        self._grid.setHorizontalSpacing(12)

    def show_in(self, form: QFormLayout, rows: Iterable[TableRow], selected: Container[str]) -> None:
        """Add the rows to a form. Each section opens at the page with its first `selected` name."""
        area = scroll_area(self._grid)
        form.addRow(area)  # first, since each new parent has Qt style a widget again
        for heading, grouped in groupby(rows, key=lambda row: row.heading):
            section = list(grouped)
            shown = next((position for position, row in enumerate(section) if row.name in selected), 0)
            self._grid.addWidget(Text(heading.upper(), "heading"), self._grid.rowCount(), 0, 1, 2)
            size = PAGE_ROWS // len(section[0].cells)
            add_paged_rows(self._grid, section, self._add_row, shown=shown, size=size)
        area.setMinimumWidth(self._grid.minimumSize().width() + 16)  # with its scroll bar
        area.setMinimumHeight(min(self._grid.sizeHint().height() + 8, _MAX_TABLE_HEIGHT))

    def _add_row(self, row: TableRow, line: int) -> None:
        widgets: list[QWidget] = [name_label(row.name)]
        if row.note is not None:
            widgets.append(Link(row.note, None))
        self._grid.setColumnMinimumWidth(1, 420 if row.note is None else 180)
        for cell in row.cells:
            field = ChoiceCell(cell, self._on_change) if cell.choices else LineCell(cell, self._on_change)
            field.setToolTip(cell.tip)
            self.cells[cell.parameter, cell.key] = field
            self._show_implied_in(field)
            widgets.append(field)
        for column, widget in enumerate(widgets):
            self._grid.addWidget(widget, line, column)

    def show_implied(self, texts: Mapping[tuple[str, str], str]) -> None:
        """Put these texts in their cells, except where the user has typed."""
        self._implied = texts
        for field in self.cells.values():
            self._show_implied_in(field)

    def _show_implied_in(self, field: LineCell | ChoiceCell) -> None:
        text = self._implied.get((field.cell.parameter, field.cell.key or ""))
        if text is not None and isinstance(field, LineCell) and not field.isModified():
            field.setText(text)

    def add_to(self, fields: EditFields) -> None:
        for (parameter, key), field in self.cells.items():
            text = field.changed_text()
            if text is None:
                continue
            if key is None:
                fields[parameter] = text
            else:
                fields.setdefault(parameter, {})[key] = text
