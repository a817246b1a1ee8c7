"""Everything that a user can ask for, in one table that feeds the menus, the toolbar and the context menu."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxgraft.gui.canvas.diagram import Kind
from onnxgraft.gui.document import Document
from onnxgraft.gui.filing import Filing
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.tab import Tab
from onnxgraft.model import Delete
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


def _delete(*, reconnect: bool) -> Callable[[Window], object]:
    def run(document: Document) -> None:
        site = document.site
        nodes = [site.reference(node) for node in document.selected_nodes()]
        # A node's weights are drawn inside it, so they go with it.
        document.apply(Delete(nodes, reconnect=reconnect, with_weights=True, scope=site.scope))

    return _on_document(run)


def _interiors(document: Document) -> list[Site]:
    return document.site.interiors(*document.selected_nodes()) if len(document.selection.nodes) == 1 else []


def _has_nodes(document: Document) -> bool:
    return bool(document.selection.nodes)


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
    Action("File3", "&Close tab", "Ctrl+W", _on_file(Filing.close), None),
    Action("File3", "&Quit", "Ctrl+Q", lambda w: w.close(), None),

    Action("Edit1", "&Undo", "Ctrl+Z", _on_document(Document.undo),
           lambda d: d.stack.canUndo() or d.job, ":undo"),
    Action("Edit1", "&Redo", "Ctrl+Shift+Z; Ctrl+Y", _on_document(Document.redo),
           lambda d: d.stack.canRedo() or d.job, ":redo"),
    Action("Edit2", "Re&name", "F2", _on_tab(lambda t: t.inspector.start_renaming()),
           lambda d: len(d.selection) == 1, "Rename", in_context_menu=True),
    Action("Edit2", "&Delete", "Del; Backspace", _delete(reconnect=False),
           _has_nodes, "Delete", in_context_menu=True),
    Action("Edit2", "Delete and re&connect", "Shift+Del; Shift+Backspace", _delete(reconnect=True),
           _has_nodes, "Delete and reconnect", in_context_menu=True),
    Action("Edit3", "&Find…", "Ctrl+F; Ctrl+K", lambda w: w.search.start()),
    Action("Edit3", "Select &all", "Ctrl+A", _on_document(_select_all)),
    Action("Edit3", "D&eselect", "Esc", _on_document(_escape)),

    Action("View1", "Zoom &in", "+; =; Ctrl++; Ctrl+=", _on_tab(lambda t: t.canvas.zoom_by(1.25))),
    Action("View1", "Zoom &out", "-; Ctrl+-", _on_tab(lambda t: t.canvas.zoom_by(0.8))),
    Action("View1", "&Actual size", "0; Ctrl+0", _on_tab(lambda t: t.canvas.zoom_to(1))),
    Action("View1", "&Fit the graph", "F", _on_tab(lambda t: t.canvas.fit()), in_context_menu=True),
    Action("View2", "Go to the &top", "Home", _on_tab(lambda t: t.canvas.look_at_end(Kind.INPUT))),
    Action("View2", "Go to the &bottom", "End", _on_tab(lambda t: t.canvas.look_at_end(Kind.OUTPUT))),
    Action("View2", "Go to the &selection", "S", _on_tab(lambda t: t.canvas.reveal()), lambda d: d.selection),
    Action("View3", "&Next tab", "Ctrl+Tab; Ctrl+PgDown", lambda w: w.cycle_tabs(1)),
    Action("View3", "&Previous tab", "Ctrl+Shift+Tab; Ctrl+PgUp", lambda w: w.cycle_tabs(-1)),

    Action("Graph1", "&Enter body or function", "Return; Enter",
           _on_document(lambda d: d.enter(_interiors(d)[0])), _interiors, in_context_menu=True),
    Action("Graph1", "&Back out", "Alt+Left; Alt+Up", _on_document(Document.leave),
           lambda d: len(d.trail) > 1, in_context_menu=True),
    Action("Graph2", "&Tidy the layout", "Ctrl+L", _on_tab(lambda t: t.stage.tidy())),
)
# fmt: on
