"""Everything that a user can ask for, in one table that feeds the menus, the toolbar and the context menu."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxgraft.gui import intents
from onnxgraft.gui.canvas.diagram import Kind
from onnxgraft.gui.dialogs.base import EditDialog
from onnxgraft.gui.dialogs.extraction import Extraction
from onnxgraft.gui.dialogs.insertion import Insertion
from onnxgraft.gui.dialogs.renaming import OutputAs, RenameMany
from onnxgraft.gui.document import Document
from onnxgraft.gui.filing import Filing
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.tab import Tab
from onnxgraft.model import Edit
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site

if TYPE_CHECKING:
    from onnxgraft.gui.window import Window


@dataclass(frozen=True)
class Action:
    menu: str  # a name, then a digit for the group within it
    text: str
    keys: str  # alternatives, separated by "; "
    run: Callable[[Window], object]
    when: Callable[[Document], object] | None = lambda document: True  # None: with or without a document
    button: str = ""  # on the toolbar: a label, or an icon's name after a colon
    in_context_menu: bool = False

    @property
    def name(self) -> str:
        return self.text.replace("&", "").rstrip("…")


def _on_tab(run: Callable[[Tab], object]) -> Callable[[Window], object]:
    return lambda window: window.tab and run(window.tab)


def _on_file(run: Callable[[Filing, Tab], object]) -> Callable[[Window], object]:
    return lambda window: window.tab and run(window.filing, window.tab)


def _on_document(run: Callable[[Document], object]) -> Callable[[Window], object]:
    return _on_tab(lambda tab: run(tab.document))


def _edit(
    menu: str,
    text: str,
    keys: str,
    intent: Callable[[Document], Edit | None],
    button: str = "",
    *,
    context: bool = True,
) -> Action:
    """An action that applies an edit, and is offered whenever there is one."""

    def run(document: Document) -> None:
        if edit := intent(document):
            document.apply(edit)

    return Action(menu, text, keys, _on_document(run), intent, button, context)


def _dialog(make: Callable[[Window, Document], EditDialog]) -> Callable[[Window], object]:
    """The dialog opens on the model as it is after the queued work."""

    def run(window: Window) -> None:
        if document := window.document:
            document.when_idle(lambda: make(window, document).start())

    return run


def _insert(window: Window) -> None:
    if document := window.document:
        window.filing.choose_guest(
            document, lambda path, guest: Insertion(window, document, path, guest).start()
        )


def _selecting(text: str, keys: str, grow: Callable[[Document], Iterable[Node]]) -> Action:
    def run(document: Document) -> None:
        document.select(Selection(frozenset(node.id for node in grow(document))))

    return Action(
        "Edit3", text, keys, _on_document(run), lambda document: document.selection, in_context_menu=True
    )


def _interiors(document: Document) -> list[Site]:
    return document.site.interiors(*document.selected_nodes()) if len(document.selection.nodes) == 1 else []


def _select_all(document: Document) -> None:
    document.select(Selection(frozenset(document.site.index.nodes)))


def _escape(document: Document) -> None:
    if document.selection:
        document.select(Selection())
    else:
        document.leave()


# fmt: off
ACTIONS = (
    Action("File1", "&Open…", "Ctrl+O", lambda w: w.filing.browse(), None, "Open"),
    Action("File2", "&Save", "Ctrl+S", _on_file(Filing.save), button="Save"),
    Action("File2", "Save &as…", "Ctrl+Shift+S", _on_file(Filing.save_as)),
    Action("File3", "Re&load", "F5", _on_file(Filing.reload), lambda d: d.has_file),
    Action("File3", "&Close tab", "Ctrl+W", _on_file(Filing.close), None),
    Action("File3", "&Quit", "Ctrl+Q", lambda w: w.close(), None),

    Action("Edit1", "&Undo", "Ctrl+Z", _on_document(Document.undo),
           lambda d: d.stack.canUndo() or d.job, ":undo"),
    Action("Edit1", "&Redo", "Ctrl+Shift+Z; Ctrl+Y", _on_document(Document.redo),
           lambda d: d.stack.canRedo() or d.job, ":redo"),
    Action("Edit2", "Re&name", "F2", _on_tab(lambda t: t.inspector.start_renaming()),
           lambda d: len(d.selection) == 1, "Rename", in_context_menu=True),
    Action("Edit2", "Rename &many…", "Ctrl+H", _dialog(RenameMany)),
    _edit("Edit2", "&Delete", "Del; Backspace", intents.delete, "Delete"),
    _edit("Edit2", "Delete and re&connect", "Shift+Del; Shift+Backspace", intents.bypass),
    Action("Edit3", "&Find…", "Ctrl+F; Ctrl+K", lambda w: w.search.start()),
    Action("Edit3", "Select &all", "Ctrl+A", _on_document(_select_all)),
    _selecting("Select &upstream", "U", intents.upstream_of),
    _selecting("Select do&wnstream", "D", intents.downstream_of),
    _selecting("Select &between", "B", intents.between_of),
    Action("Edit3", "D&eselect", "Esc", _on_document(_escape)),

    Action("View1", "Zoom &in", "+; =; Ctrl++; Ctrl+=", _on_tab(lambda t: t.canvas.zoom_by(1.25))),
    Action("View1", "Zoom &out", "-; Ctrl+-", _on_tab(lambda t: t.canvas.zoom_by(0.8))),
    Action("View1", "&Actual size", "0; Ctrl+0", _on_tab(lambda t: t.canvas.zoom_to(1))),
    Action("View1", "&Fit the graph", "F", _on_tab(lambda t: t.canvas.fit()), in_context_menu=True),
    Action("View2", "Go to the &top", "Home", _on_tab(lambda t: t.canvas.look_at_end(Kind.INPUT))),
    Action("View2", "Go to the &bottom", "End", _on_tab(lambda t: t.canvas.look_at_end(Kind.OUTPUT))),
    Action("View2", "Go to the &selection", "S", _on_tab(lambda t: t.canvas.reveal()), lambda d: d.selection),
    Action("View2", "Show or hide the e&xecution order", "N", _on_tab(lambda t: t.canvas.toggle_order())),
    Action("View2", "Tidy the &layout", "Ctrl+L", _on_tab(lambda t: t.stage.tidy())),
    Action("View3", "&Next tab", "Ctrl+Tab; Ctrl+PgDown", lambda w: w.cycle_tabs(1)),
    Action("View3", "&Previous tab", "Ctrl+Shift+Tab; Ctrl+PgUp", lambda w: w.cycle_tabs(-1)),

    Action("Graph1", "&Enter body or function", "Return; Enter",
           _on_document(lambda d: d.enter(_interiors(d)[0])), _interiors, in_context_menu=True),
    Action("Graph1", "&Back out", "Alt+Left; Alt+Up", _on_document(Document.leave),
           lambda d: len(d.trail) > 1, in_context_menu=True),
    _edit("Graph2", "Make &output", "O", intents.expose, "Make output"),
    Action("Graph2", "Output under &another name…", "Shift+O",
           _dialog(lambda w, d: OutputAs(w, d, intents.chosen_values(d)[0])),
           lambda d: len(intents.chosen_values(d)) == 1, in_context_menu=True),
    _edit("Graph2", "Re&move output", "", intents.remove_outputs),
    _edit("Graph2", "Move output &up", "Ctrl+Up", lambda d: intents.move_output(d, -1)),
    _edit("Graph2", "Move output &down", "Ctrl+Down", lambda d: intents.move_output(d, 1)),
    Action("Graph3", "E&xtract…", "Ctrl+E", _dialog(lambda w, d: Extraction(w, d, w.filing)),
           button="Extract", in_context_menu=True),
    _edit("Graph3", "Cut here and keep what is abo&ve", "", intents.keep_above),
    _edit("Graph3", "Cut here and keep what is belo&w", "", intents.keep_below),
    Action("Graph4", "I&nsert a model…", "Ctrl+Shift+I", _insert, button="Insert model"),
    _edit("Graph4", "&Inline", "I", intents.inline, "Inline"),
    _edit("Graph4", "Inline every node of this &kind", "Shift+I", intents.inline_alike),
    _edit("Graph4", "Inline all &functions", "", intents.inline_all, context=False),
    _edit("Graph4", "Keep the &then branch", "", lambda d: intents.keep_branch(d, "then")),
    _edit("Graph4", "Keep the else bran&ch", "", lambda d: intents.keep_branch(d, "else")),
    _edit("Graph5", "&Sort", "", intents.sort, context=False),
    _edit("Graph5", "Run these operators &last", "", intents.sort_last),
    _edit("Graph5", "&Repair all", "", intents.repair, context=False),
)
# fmt: on
