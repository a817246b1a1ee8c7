"""The Graph menu: entering bodies and functions, extracting, inserting, inlining and sorting."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QWidget

from onnxgraft import model as api
from onnxgraft.gui.actions import selection_edits
from onnxgraft.gui.actions.action import (
    Action,
    ActionContext,
    MenuSpec,
    after_queued_work,
    always,
    dialog_action,
    edit_action,
    has_no_selection,
    has_selected_nodes,
    if_selected,
    on_document,
    on_tab,
)
from onnxgraft.gui.dialogs.on_demand import rename_function_dialog
from onnxgraft.gui.document import interface_edits
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.model import Model
from onnxgraft.model.analysis.subgraphs import Subgraph, subgraph_of
from onnxgraft.model.graph.sites import Site

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import EditDialog, TrialDialog


def _enterable_sites(document: Document) -> list[Site]:
    node = document.selected.only_node
    return document.site.enterable_sites(node) if node else []


def _has_selected_group(document: Document) -> bool:
    return document.selected.has_group


def _enter(document: Document) -> None:
    document.enter(_enterable_sites(document)[0])


def _extract(context: ActionContext, document: Document) -> None:
    from onnxgraft.gui.dialogs.extract import ExtractDialog

    def show(subgraph: Subgraph) -> None:
        files = context.files
        ExtractDialog(context.window, document, subgraph, files.open_unsaved, files.export).start()

    document.with_selected(lambda selected: subgraph_of(selected.site, selected.part()), show)


def _split_dialog(parent: QWidget, document: Document) -> TrialDialog[Any]:
    from onnxgraft.gui.dialogs.split import SplitDialog

    document.show(document.trail[0], document.selection if document.site.is_main else None)
    return SplitDialog(parent, document)


def _drop_layers_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs.layers import DropLayersDialog

    return DropLayersDialog(parent, document)


def _insert_model(context: ActionContext) -> None:
    document = context.workspace.document
    if not document:
        return

    def chosen(path: Path, model: Model) -> None:
        from onnxgraft.gui.dialogs.insert import InsertDialog

        InsertDialog(context.window, document, path, model).start()

    context.files.choose_model(document, chosen, "Insert a model")


def _edit_signature(tab: Tab) -> None:
    if function := interface_edits.selected_function(tab.document):
        tab.document.enter(function)
        tab.inspector.start_at("Attributes")


MENU = MenuSpec(
    "Graph",
    [
        Action("graph.enter", "&Enter body or function", on_document(_enter),
               when=_enterable_sites, keys="Return; Enter", in_context_menu=always),
        Action("graph.leave", "&Back out", on_document(Document.leave),
               when=lambda document: len(document.trail) > 1, keys="Alt+Left; Alt+Up",
               in_context_menu=always),
    ],
    [
        Action("graph.extract", "E&xtract…", after_queued_work(_extract), keys="Ctrl+E",
               keywords="subgraph crop trim", in_context_menu=always, button="Extract"),
        edit_action("graph.keep_above", "Cut here and keep what is &above", selection_edits.keep_above,
                    when=if_selected(selection_edits.has_values), in_context_menu=always),
        edit_action("graph.keep_below", "Cut here and keep what is belo&w", selection_edits.keep_below,
                    when=if_selected(selection_edits.has_values), in_context_menu=always),
        dialog_action("graph.split", "S&plit into stages…", _split_dialog,
                      keywords="parts partition pipeline shard chunks",
                      in_context_menu=_has_selected_group),
        dialog_action("graph.drop_layers", "&Drop layers…", _drop_layers_dialog,
                      keywords="remove prune block module", in_context_menu=_has_selected_group),
        Action("graph.insert_model", "Insert a &model…", _insert_model, keys="Ctrl+Shift+I",
               keywords="chain merge compose combine append prepend", button="Insert model"),
    ],
    [
        edit_action("graph.inline", "&Inline", selection_edits.inline,
                    when=if_selected(selection_edits.can_inline), keys="I", in_context_menu=always),
        edit_action("graph.inline_same_kind", "Inline every node of this &kind",
                    selection_edits.inline_same_kind, when=if_selected(selection_edits.can_inline),
                    keys="Shift+I", keywords="expand decompose"),
        edit_action("graph.inline_all", "Inline all &functions", lambda _: api.InlineFunctions(),
                    when=lambda document: document.model.functions),
        edit_action("graph.keep_then", "Keep the &then branch",
                    partial(selection_edits.keep_branch, branch="then"), in_context_menu=always),
        edit_action("graph.keep_else", "Keep the else bran&ch",
                    partial(selection_edits.keep_branch, branch="else"), in_context_menu=always),
    ],
    [
        dialog_action("graph.rename_function", "Re&name the function…", rename_function_dialog,
                      when=interface_edits.selected_function, in_context_menu=has_no_selection),
        Action("graph.function_signature", "Change the function's si&gnature", on_tab(_edit_signature),
               when=interface_edits.selected_function, in_context_menu=has_no_selection),
    ],
    [
        edit_action("graph.sort", "&Sort", lambda _: api.Sort(), when=always, keywords="topological order"),
        edit_action("graph.sort_last", "Run these operators &last", selection_edits.sort_last,
                    when=has_selected_nodes),
    ],
)  # fmt: skip
