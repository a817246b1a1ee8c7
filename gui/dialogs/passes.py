"""The dialog of a whole-model pass, made from its declaration. It previews the result."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import assert_never

from PySide6.QtWidgets import QWidget

from onnxgraft.gui.dialogs.base import EditDialog, MakeEdit, made_edit
from onnxgraft.gui.dialogs.pass_fields import (
    CellTable,
    ChoiceField,
    EditFields,
    NamesField,
    NodesField,
    SwitchField,
    ValueField,
    VersionField,
)
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Text
from onnxgraft.model import Edit, EditError, Problem
from onnxgraft.model.edits.edit import Result, describe_problems
from onnxgraft.model.pass_declarations.declaration import PassDeclaration
from onnxgraft.model.pass_declarations.parameters import (
    Names,
    Nodes,
    Pairs,
    PictureFlag,
    Switch,
    Value,
    Version,
)

Field = SwitchField | ValueField | ChoiceField | VersionField | NamesField | NodesField
_PREVIEW_LINES = 4


class PassDialog(EditDialog):
    """From top to bottom: the table, the choice of nodes, the other fields, and the check boxes."""

    def __init__(self, parent: QWidget, document: Document, declaration: PassDeclaration) -> None:
        assert declaration.form
        super().__init__(parent, document, declaration.form.title, declaration.form.verb)
        self.setMinimumWidth(660)
        self._declaration, self._declared_form = declaration, declaration.form
        self.describing = LatestTask(self)
        self.preview = Text(role="muted", wrap=True)
        self.warnings = Text(role="warning", wrap=True)
        self.objections = Text(role="error", wrap=True)
        for label in (self.preview, self.warnings, self.objections):
            self.column.insertWidget(self.column.indexOf(self.refusal), label)

        if declaration.form.note:
            self.form.addRow(Text(declaration.form.note, "muted"))
        self.table = CellTable(self._cell_changed)
        if rows := list(declaration.form.table(self.model)):
            self.table.show_in(self.form, rows, document.selection.values)
        self.fields: dict[str, Field] = {}
        self._add_fields()
        self._focus_first_field()

    def _add_fields(self) -> None:
        parameters = sorted(
            self._declaration.parameters,
            key=lambda parameter: (not isinstance(parameter, Nodes), isinstance(parameter, Switch)),
        )
        for parameter in parameters:
            if isinstance(parameter, Pairs | PictureFlag) or not parameter.label:
                continue
            field = self._make_field(parameter)
            self.fields[parameter.name] = field
            if not isinstance(field, SwitchField):
                self.form.addRow(field.label, field)
            elif self.table.cells:
                self.form.addRow(field)
            else:
                self.form.addRow("", field)

    def _make_field(self, parameter: Switch | Value | Version | Names | Nodes) -> Field:
        match parameter:
            case Switch():
                return SwitchField(parameter, self.changed)
            case Value() if parameter.choices:
                return ChoiceField(parameter, self.changed)
            case Value():
                return ValueField(parameter, self.changed)
            case Version():
                return VersionField(parameter, self.model, self.changed)
            case Names():
                return NamesField(parameter, self.changed)
            case Nodes():
                return NodesField(parameter, self.document, self.changed)
            case _:
                assert_never(parameter)

    def _focus_first_field(self) -> None:
        """Start at a cell that is for the whole model, or else at the row of a selected value."""
        cells = self.table.cells
        general = [cell for (_, key), cell in cells.items() if key is None]
        selected = [cell for (_, key), cell in cells.items() if key in self.document.selection.values]
        widgets: list[QWidget] = [*general, *selected, *cells.values(), *self.fields.values()]
        if widgets:
            widgets[0].setFocus()

    def edit(self) -> Edit | MakeEdit:
        edit_fields: EditFields = {}
        make_node_fields: Callable[[], EditFields] = dict
        self.table.add_to(edit_fields)
        for field in self.fields.values():
            if isinstance(field, NodesField):
                make_node_fields = field.make_fields
            else:
                field.add_to(edit_fields)

        def make_edit() -> Edit:
            node_fields = make_node_fields()
            shared = node_fields.keys() & edit_fields.keys()  # nodes that are both selected and typed
            joined = {name: [*edit_fields[name], *node_fields[name]] for name in shared}
            return self._declaration.make_edit(**(edit_fields | node_fields | joined))

        return make_edit

    def _cell_changed(self) -> None:
        if self._declared_form.implied:
            with suppress(EditError):  # trying the edit will show why
                self.table.show_implied(self._declared_form.implied(made_edit(self.edit()), self.model))
        self.changed()

    def changed(self) -> None:
        is_limited = any(isinstance(field, NodesField) and field.is_limited for field in self.fields.values())
        for field in self.fields.values():
            if isinstance(field, SwitchField) and field.parameter.needs_whole_model:
                field.setEnabled(not is_limited)
        self.describing.cancel()
        self._show_outcome(["Trying it…"])
        super().changed()

    def on_refusal(self) -> None:
        self._show_outcome(())

    def show_outcome(self, outcome: tuple[Edit, Result]) -> None:
        super().show_outcome(outcome)
        edit, result = outcome
        warnings = [*result.warnings, *edit.version_warnings(self.model, result.model)]
        self.describing.request(
            lambda: [*self._declared_form.preview(self.model, result.model), *result.summary],
            partial(self._show_outcome, warnings=warnings, objections=result.objections),
        )

    def _show_outcome(
        self, lines: Sequence[str], warnings: Sequence[str] = (), objections: Sequence[Problem] = ()
    ) -> None:
        shown = list(lines[:_PREVIEW_LINES])
        if len(lines) > _PREVIEW_LINES:
            shown.append(f"and {len(lines) - _PREVIEW_LINES:,} more")
        self.preview.setText("\n".join(shown))
        for label, text in (
            (self.warnings, "\n".join(warnings)),
            (self.objections, describe_problems(objections, "\n")),
        ):
            label.setText(text)
            label.setVisible(bool(text))
        # Qt does not grow a dialog to fit wrapped text.
        self.column.activate()
        self.setMinimumHeight(
            max(self.column.totalHeightForWidth(self.width()), self.minimumSizeHint().height())
        )
