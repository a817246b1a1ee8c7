"""The Select menu."""

from collections.abc import Callable, Iterable

from onnxgraft.gui.actions import selection_edits
from onnxgraft.gui.actions.action import Action, MenuSpec, Run, always, has_selection, on_document, on_tab
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selected import Selected
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.model.graph.records import Node


def _select(find: Callable[[Selected], Iterable[Node]]) -> Run:
    def work(selected: Selected) -> Selection:
        return Selection(frozenset(node.id for node in find(selected)))

    return on_document(lambda document: document.with_selected(work, document.select))


def _select_all(document: Document) -> None:
    document.select(Selection(frozenset(document.site.index.nodes)))


def _invert(document: Document) -> None:
    document.select(Selection(frozenset(document.site.index.nodes) - document.selection.nodes))


def _escape(tab: Tab) -> None:
    """Clear the selection and the banner or, if there is neither, go back out of a body or function."""
    if tab.document.selection or tab.banner.isVisible():
        tab.document.select(Selection())
        tab.banner.hide()
    else:
        tab.document.leave()


MENU = MenuSpec(
    "Select",
    [
        Action("select.find", "&Find…", lambda context: context.search.start(),
               keys="Ctrl+F", keywords="search"),
        Action("select.command_palette", "&Command palette…",
               lambda context: context.search.start(with_commands=True), keys="Ctrl+K; Ctrl+Shift+P"),
    ],
    [
        Action("select.all", "Select &all", on_document(_select_all), keys="Ctrl+A"),
        Action("select.upstream", "Select &upstream", _select(selection_edits.upstream_nodes),
               when=has_selection, keys="U", keywords="ancestors", in_context_menu=always),
        Action("select.downstream", "Select &downstream", _select(selection_edits.downstream_nodes),
               when=has_selection, keys="D", keywords="descendants", in_context_menu=always),
        Action("select.between", "Select &between", _select(selection_edits.nodes_between),
               when=lambda document: len(document.selection) > 1, keys="B", in_context_menu=always),
        Action("select.invert", "&Invert the selection", on_document(_invert), keys="Ctrl+I"),
        Action("select.none", "D&eselect", on_tab(_escape), keys="Esc"),
    ],
)  # fmt: skip
