"""Undoing, selecting and changing what is selected."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from onnxgraft.gui import intents
from onnxgraft.gui.actions.base import Action, dialog, editing, on_document, on_tab
from onnxgraft.gui.dialogs.renaming import RenameMany
from onnxgraft.gui.document import Document
from onnxgraft.gui.selection import Selection
from onnxgraft.model.graph.records import Node

if TYPE_CHECKING:
    pass


def _selecting(text: str, keys: str, grow: Callable[[Document], Iterable[Node]]) -> Action:
    def run(document: Document) -> None:
        document.select(Selection(frozenset(node.id for node in grow(document))))

    return Action(
        "Edit3", text, keys, on_document(run), lambda document: document.selection, in_context_menu=True
    )


def _select_all(document: Document) -> None:
    document.select(Selection(frozenset(document.site.index.nodes)))


def _escape(document: Document) -> None:
    if document.selection:
        document.select(Selection())
    else:
        document.leave()


# fmt: off
ACTIONS = (
    Action("Edit1", "&Undo", "Ctrl+Z", on_document(Document.undo),
           lambda d: d.stack.canUndo() or d.job, ":undo"),
    Action("Edit1", "&Redo", "Ctrl+Shift+Z; Ctrl+Y", on_document(Document.redo),
           lambda d: d.stack.canRedo() or d.job, ":redo"),
    Action("Edit2", "Re&name", "F2", on_tab(lambda t: t.inspector.start_renaming()),
           lambda d: len(d.selection) == 1, "Rename", in_context_menu=True),
    Action("Edit2", "Rename &many…", "Ctrl+H", dialog(RenameMany)),
    editing("Edit2", "&Delete", "Del; Backspace", intents.delete, "Delete"),
    editing("Edit2", "Delete and re&connect", "Shift+Del; Shift+Backspace", intents.bypass),
    Action("Edit3", "&Find…", "Ctrl+F; Ctrl+K", lambda w: w.search.start()),
    Action("Edit3", "Select &all", "Ctrl+A", on_document(_select_all)),
    _selecting("Select &upstream", "U", intents.upstream_of),
    _selecting("Select do&wnstream", "D", intents.downstream_of),
    _selecting("Select &between", "B", intents.between_of),
    Action("Edit3", "D&eselect", "Esc", on_document(_escape)),
)
# fmt: on
