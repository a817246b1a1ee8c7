"""What a pass's declaration holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.pass_declarations.parameters import Parameter

if TYPE_CHECKING:
    from onnxgraft.model.edits.edit import Edit, Result


class Command(NamedTuple):
    """A command that loads MODEL, runs passes on it and saves OUT.

    Passes can share a command in two ways. A pass with `chosen_by` runs alone when that flag is given, as
    in `clean --fold`. If there are several without it, those for which a value is given run in the order of
    their declarations, as in `opset --version 13 --ir 7`. With no value at all, `hint` says what to give.
    """

    name: str
    help: str
    hint: str = ""
    report: Callable[[Result], Iterable[object]] = lambda result: result.summary  # the lines to print
    # When `tune` runs the pass, with the command's samples and budget.
    is_tuned: Literal["never", "for a budget", "always"] = "never"


class MenuRow(NamedTuple):
    """A row of the Model menu, which the command palette also finds by its `keywords`."""

    id: str
    label: str  # with & before its mnemonic
    group: int  # separators stand between groups
    keywords: str = ""
    keys: str = ""
    is_enabled: Callable[[Model], bool] = lambda model: True
    # Whether the context menu has it, given the graph that is shown and the selected node ids and values.
    suits_selection: Callable[[Site, Set[int], Set[str]], bool] = lambda site, nodes, values: False


class Cell(NamedTuple):
    """A field in a dialog's table. Once the user has changed it, its text goes into the edit."""

    parameter: str
    key: str | None = None  # which entry of a `Pairs` parameter; None for a `Value`
    text: str = ""
    placeholder: str = ""
    choices: Sequence[str] = ()  # with these it is a drop-down list
    takes_other_text: bool = False  # whether it also accepts text that is none of the `choices`
    tip: str = ""


class TableRow(NamedTuple):
    heading: str  # of the section that the row is in
    name: str
    cells: Sequence[Cell]
    note: str | None = None  # shown after the name


class Form(NamedTuple):
    """A dialog that tries the pass while its fields are filled in.

    Args:
        verb: The caption of the OK button.
        note: A line of explanation above the fields.
        table: The rows of fields that depend on the model, such as one for each input.
        implied: What the edit implies for cells that the user has not typed in, by parameter and key.
        preview: A few lines on the change, from the model before and after. It runs in the background.
    """

    title: str
    verb: str
    note: str = ""
    table: Callable[[Model], Iterable[TableRow]] = lambda model: ()
    implied: Callable[[Any, Model], Mapping[tuple[str, str], str]] | None = None
    preview: Callable[[Model, Model], Sequence[str]] = lambda before, after: ()


class PassDeclaration(NamedTuple):
    """How one pass is offered on the command line and in the window.

    Args:
        edit_class: Gives the class, as in `lambda: api.Clean`, so that it is imported only when it is used.
        form: Without one, the menu row applies the pass at once.
        chosen_by: A flag and its help. The flag makes a shared command run this pass instead.
        has_page: The menu row opens a page under the canvas, which `gui/actions/model.py` names.
    """

    edit_class: Callable[[], Callable[..., Edit]]
    command: Command
    menu: MenuRow
    form: Form | None = None
    parameters: Sequence[Parameter] = ()
    chosen_by: tuple[str, str] | None = None
    has_page: bool = False

    def make_edit(self, **fields: object) -> Edit:
        return self.edit_class()(**fields)
