"""The dialog for extracting a subgraph. The canvas behind it shows what will be kept."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QRect, Qt
from PySide6.QtWidgets import QCheckBox, QGridLayout, QHBoxLayout, QLineEdit, QPushButton, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, scroll_area, value_picker
from onnxgraft.gui.dialogs.row_pager import add_paged_rows
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Dropdown, Link, NameLine, Text, clear_layout, tooltip
from onnxgraft.model import Edit, EditError, Extract, ExtractFunction, Model
from onnxgraft.model.analysis.subgraphs import Subgraph, cut_subgraph, site_of_cut, subgraph_of
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.graph.formatting import make_printable, pluralize
from onnxgraft.model.graph.lookup import visible_names
from onnxgraft.model.graph.types import Type

NEW_TAB = "A new tab"
FILE = "A file"
TRIMMED = "This model, trimmed"
FUNCTION = "A function, called in its place"
_MAX_CUT_AT_ONCE = 3000  # nodes; a larger graph is cut in the background
_HEIGHT_WITHOUT_LIST = 280  # pixels


class CutPointRow(NamedTuple):
    name: QLineEdit
    type: QLineEdit


class ExtractDialog(EditDialog):
    """`subgraph` is what is selected. `open_unsaved` opens a result in a new tab, and `export` saves it."""

    def __init__(
        self,
        parent: QWidget,
        document: Document,
        subgraph: Subgraph,
        open_unsaved: Callable[[Model, Path], None],
        export: Callable[[Document, Model], None],
    ) -> None:
        super().__init__(parent, document, "Extract", "Extract", stands_aside=True)
        self._open_unsaved, self._export = open_unsaved, export
        self._site, selection = document.site, document.selection
        self._nodes = list(subgraph.nodes)  # emptied once the user changes the cut points
        self._inputs = list(subgraph.inputs)
        self._outputs = list(dict.fromkeys([*subgraph.outputs, *sorted(selection.values)]))
        # What the user typed for each value. It outlasts the rows, which are made again at each cut.
        self._typed_names: dict[str, str] = {}
        self._typed_types: dict[str, str] = {}
        self.rows: dict[str, CutPointRow] = {}  # of the pages that have been shown
        self._listed: set[str] = set()
        self._found_types: dict[str, Type | None] = {}  # by the names in the result
        self.cutting = LatestTask(self)

        self._count = Text(role="muted")
        self._grid = QGridLayout()
        self._grid.setColumnStretch(1, 1)
        listing = scroll_area(self._grid)
        listing.setMinimumHeight(220)
        self.point = value_picker(visible_names(self._site), "a value's name")
        self.keep_state = QCheckBox("Keep the model's outputs that are made here")
        self.keep_state.setToolTip("Such as the cache of each layer that is kept")
        self.result_kind, self.function = Dropdown(), QLineEdit("Block")
        self.result_kind.addItems([NEW_TAB, FILE, TRIMMED, FUNCTION])
        self.form.addRow(self._count)
        self.form.addRow(listing)
        self.form.addRow("Cut at", self._make_adding_row())
        self.form.addRow("", self.keep_state)
        self.form.addRow("Result", self.result_kind)
        self.form.addRow("Function", self.function)

        self.keep_state.toggled.connect(lambda: self._recut())
        self.result_kind.currentIndexChanged.connect(lambda: self._recut())
        for field in (self.function, self.point):
            field.textChanged.connect(lambda: self.changed())
        self.finished.connect(lambda: self.cutting.cancel())
        self.finished.connect(lambda: document.select(selection))
        self._recut()
        (self.result_kind if selection else self.point).setFocus()

    def _make_adding_row(self) -> QHBoxLayout:
        row = QHBoxLayout()
        row.setSpacing(6)
        row.addWidget(self.point, 1)
        for text, cut_points in (("Add input", self._inputs), ("Add output", self._outputs)):
            button = QPushButton(text, autoDefault=False)
            button.clicked.connect(lambda _=False, cut_points=cut_points: self._add_cut_point(cut_points))
            row.addWidget(button)
        return row

    def stand_aside(self, area: QRect) -> None:
        wanted = max(self.height(), _HEIGHT_WITHOUT_LIST + self._grid.sizeHint().height())
        self.resize(self.width(), min(wanted, area.height() - 30))
        super().stand_aside(area)

    @property
    def _makes_function(self) -> bool:
        return self.result_kind.currentText() == FUNCTION

    def _add_cut_point(self, cut_points: list[str]) -> None:
        name = self.point.text().strip()
        try:
            site_of_cut(self._site.model, [name], self._site.scope)
        except EditError as error:
            self.refusal.setText(str(error))
            return
        if name not in cut_points:
            cut_points.append(name)
        self.point.clear()
        self._nodes = []
        self._recut()

    def _remove_cut_point(self, cut_points: list[str], name: str) -> None:
        cut_points.remove(name)
        self._nodes = []
        self._recut()

    def _recut(self) -> None:
        """Find the subgraph between the cut points, and show it."""
        site, makes_function, chosen = self._site, self._makes_function, self._nodes
        inputs, outputs = self._inputs.copy(), self._outputs.copy()
        keep_state = self.keep_state.isChecked() and not makes_function

        def cut() -> Subgraph:
            subgraph = cut_subgraph(site, inputs, outputs, keep_state=keep_state)
            return subgraph_of(site, chosen or subgraph.nodes) if makes_function else subgraph

        self.cutting.answer(cut, self._show_cut, is_slow=len(site.graph.nodes) > _MAX_CUT_AT_ONCE)
        self.changed()

    def _show_cut(self, subgraph: Subgraph) -> None:
        """Select the subgraph, and list its inputs and outputs."""
        self.document.select(Selection(frozenset(node.id for node in subgraph.nodes)))
        all_nodes = pluralize(len(self._site.graph.nodes), "node")
        self._count.setText(f"{len(subgraph.nodes):,} of {all_nodes}, lit on the canvas")
        self.form.setRowVisible(self.function, self._makes_function)
        self.keep_state.setEnabled(not self._makes_function)
        clear_layout(self._grid)
        self.rows = {}
        ends = [("Input", value, self._inputs) for value in subgraph.inputs]
        ends += [("Output", value, self._outputs) for value in subgraph.outputs]
        self._listed = {value for _, value, _ in ends}
        add_paged_rows(self._grid, ends, self._add_row, lines=2)
        if self._typed_names or self._typed_types:  # they count only for the values that are listed
            self.changed()

    def _add_row(self, end: tuple[str, str, list[str]], line: int) -> None:
        """Fill two lines of the grid: the value's name, and below it its type."""
        role, value, cut_points = end
        self._grid.addWidget(Text(role), line, 0)
        if value in self.rows:  # it is an input as well as an output
            self._grid.addWidget(Link(value, None), line, 1)
        else:
            row = self.rows[value] = CutPointRow(
                self._make_field(value, self._typed_names, text=make_printable(value)),
                self._make_field(value, self._typed_types, placeholder="such as float32[batch, 3]"),
            )
            self._grid.addWidget(Text("type", "muted"), line + 1, 0, Qt.AlignmentFlag.AlignRight)
            self._grid.addWidget(row.name, line, 1)
            self._grid.addWidget(row.type, line + 1, 1, 1, 2)
            self._show_found_type(value)
        if value in cut_points:
            self._grid.addWidget(Link("Remove", partial(self._remove_cut_point, cut_points, value)), line, 2)

    def _make_field(
        self, value: str, typed: dict[str, str], text: str = "", placeholder: str = ""
    ) -> QLineEdit:
        def remember(new_text: str) -> None:
            typed[value] = new_text.strip()
            self.changed()

        field = NameLine(typed.get(value, text), placeholderText=placeholder)
        field.setToolTip(tooltip(value))
        field.setEnabled(not self._makes_function)
        field.textEdited.connect(remember)
        return field

    def _for_listed_values(self, typed: dict[str, str]) -> dict[str, str]:
        return {value: text for value, text in typed.items() if text and value in self._listed}

    def edit(self) -> Edit:
        if self.point.text().strip():
            raise EditError("")  # Enter must not extract without a cut that is typed but not yet added
        scope = self._site.scope
        if not self._makes_function:
            return Extract(
                inputs=self._inputs,
                outputs=self._outputs,
                keep_state=self.keep_state.isChecked(),
                names=self._for_listed_values(self._typed_names),
                types=self._for_listed_values(self._typed_types),
                scope=scope,
            )
        if self._nodes:
            return ExtractFunction(
                self.function.text(), nodes=list(map(self._site.reference, self._nodes)), scope=scope
            )
        return ExtractFunction(self.function.text(), inputs=self._inputs, outputs=self._outputs, scope=scope)

    def on_result(self, result: Result) -> None:
        """Show the types that the extraction found, where the user has typed none."""
        graph = result.model.graph
        self._found_types = {info.name: info.type for info in (*graph.outputs, *graph.inputs)}
        for value in self.rows:
            self._show_found_type(value)

    def _show_found_type(self, value: str) -> None:
        found = self._found_types.get(self._typed_names.get(value) or value)
        if found and value not in self._typed_types:
            self.rows[value].type.setText(str(found))
            self.rows[value].type.setCursorPosition(0)

    def commit(self, edit: Edit, result: Result) -> None:
        kind = self.result_kind.currentText()
        if kind == NEW_TAB:
            self._open_unsaved(result.model, self.document.path)
        elif kind == FILE:
            self._export(self.document, result.model)
        else:
            new_at = () if isinstance(edit, ExtractFunction) else None
            self.document.apply(edit, tried=(self.model, result), new_at=new_at)
