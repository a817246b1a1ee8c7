"""The Edit menu."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from onnxgraft.gui.actions import selection_edits
from onnxgraft.gui.actions.action import (
    Action,
    MenuSpec,
    Run,
    always,
    dialog_action,
    edit_action,
    has_edits,
    has_no_selection,
    has_selected_nodes,
    has_selection,
    if_selected,
    on_document,
    on_tab,
)
from onnxgraft.gui.canvas.editor import CanvasEditor
from onnxgraft.gui.dialogs.on_demand import metadata_dialog, rename_many_dialog
from onnxgraft.gui.document import metadata_owner
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.tensor_ref import has_selected_tensor, selected_tensor_refs
from onnxgraft.gui.workspace.tab import Tab

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import EditDialog


def _on_editor(run: Callable[[CanvasEditor], None]) -> Run:
    return on_tab(lambda tab: run(tab.editor))


def _focus_inspector(*headings: str) -> Run:
    return on_tab(lambda tab: tab.inspector.start_at(*headings))


def _cut(tab: Tab) -> None:
    tab.editor.copy()
    tab.document.apply_to_selected(selection_edits.delete)


def _metadata_dialog(parent: QWidget, document: Document) -> EditDialog:
    """The dialog for the selected node or value, or else for the graph that is shown."""
    site, values = document.site, document.selection.values
    if nodes := document.selected.nodes:
        owner = metadata_owner.metadata_of_node(site, nodes[0])
    elif values:
        owner = metadata_owner.metadata_of_value(site.owner(*values) or site, *values)
    elif site.is_main:
        owner = metadata_owner.metadata_of_model(site.model)
    else:
        owner = metadata_owner.metadata_of_graph(site)
    return metadata_dialog(parent, document, owner)


def _view_tensor(tab: Tab) -> None:
    if tensors := selected_tensor_refs(tab.document):
        tab.show_tensor(tensors[0])


def _find_similar(tab: Tab) -> None:
    from onnxgraft.gui.panels.find_replace import FindReplacePage

    tab.page(FindReplacePage).start()


def _repeat_edit(tab: Tab) -> None:
    from onnxgraft.gui.panels.find_replace import FindReplacePage

    tab.document.when_idle(tab.page(FindReplacePage).start_from_edits)


def _make_function(tab: Tab) -> None:
    from onnxgraft.gui.panels.find_replace import FindReplacePage

    page = tab.page(FindReplacePage)
    page.start(then=page.make_function)


MENU = MenuSpec(
    "Edit",
    [
        Action("edit.undo", "&Undo", on_document(Document.undo),
               when=lambda document: document.stack.canUndo() or document.task, keys="Ctrl+Z", icon="undo"),
        Action("edit.redo", "&Redo", on_document(Document.redo),
               when=lambda document: document.stack.canRedo() or document.task,
               keys="Ctrl+Shift+Z; Ctrl+Y", icon="redo"),
    ],
    [
        Action("edit.cut", "Cu&t", on_tab(_cut),
               when=has_selected_nodes, keys="Ctrl+X", in_context_menu=always),
        Action("edit.copy", "&Copy", _on_editor(CanvasEditor.copy),
               when=has_selected_nodes, keys="Ctrl+C", in_context_menu=always),
        Action("edit.paste", "&Paste", _on_editor(CanvasEditor.paste),
               when=lambda document: CanvasEditor.clipboard or document.task,
               keys="Ctrl+V", in_context_menu=always),
        Action("edit.duplicate", "Dup&licate", _on_editor(CanvasEditor.duplicate),
               when=has_selected_nodes, keys="Ctrl+D"),
        edit_action("edit.delete", "&Delete", selection_edits.delete,
                    when=if_selected(selection_edits.can_delete),
                    keys="Del; Backspace", keywords="remove", in_context_menu=always),
        edit_action("edit.bypass", "D&elete and reconnect", selection_edits.bypass, when=has_selected_nodes,
                    keys="Shift+Del; Shift+Backspace", keywords="bypass skip", in_context_menu=always),
    ],
    [
        Action("edit.add_node", "&Add node…", _on_editor(CanvasEditor.add_node), keys="A",
               keywords="operator layer insert after", in_context_menu=always, button="Add node"),
        Action("edit.add_branch", "Add a node on a new branc&h…",
               _on_editor(lambda editor: editor.add_node(branches=True)), when=has_selection, keys="Shift+A"),
        Action("edit.change_operator", "Change &operator…", _on_editor(CanvasEditor.change_operator),
               when=has_selected_nodes, keys="C", in_context_menu=always),
        Action("edit.node_inputs", "Edit the node's &inputs", _focus_inspector("Inputs"),
               when=lambda document: len(document.selection.nodes) == len(document.selection) == 1,
               keys="Shift+E"),
        edit_action("edit.swap_inputs", "E&xchange the first two inputs", selection_edits.swap_inputs,
                    keys="X", keywords="swap reverse order operands", in_context_menu=always),
        Action("edit.attributes", "Edit attri&butes", _focus_inspector("Attributes", "Common attributes"),
               when=has_selected_nodes, keys="E"),
        dialog_action("edit.metadata", "Edit the de&scription and metadata…", _metadata_dialog,
                      when=lambda document: len(document.selection) < 2, in_context_menu=has_no_selection),
        Action("edit.view_tensor", "&View tensor", on_tab(_view_tensor), when=has_selected_tensor, keys="T",
               keywords="edit weight initializer", in_context_menu=always),
    ],
    [
        Action("edit.rename", "Re&name", on_tab(lambda tab: tab.inspector.start_renaming()),
               when=lambda document: len(document.selection) == 1, keys="F2", in_context_menu=always),
        dialog_action("edit.rename_many", "Rename &many…", rename_many_dialog, keys="Ctrl+H"),
    ],
    [
        Action("edit.find_similar", "&Find similar and replace", on_tab(_find_similar),
               when=has_selected_nodes, keys="Ctrl+Shift+F", keywords="pattern match rewrite",
               in_context_menu=always),
        Action("edit.repeat", "Repeat my edit else&where…", on_tab(_repeat_edit), when=has_edits),
        Action("edit.make_function", "Ma&ke all like this one function…", on_tab(_make_function),
               when=has_selected_nodes),
    ],
)  # fmt: skip
