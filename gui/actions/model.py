"""The Model menu. The rows of passes come from their declarations, so a new pass needs nothing here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from onnxgraft import model as api
from onnxgraft.gui.actions.action import (
    Action,
    MenuSpec,
    dialog_action,
    edit_action,
    on_tab,
)
from onnxgraft.gui.dialogs.on_demand import import_opset_dialog
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.model.pass_declarations.declaration import PassDeclaration
from onnxgraft.model.pass_declarations.passes import PASSES

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import EditDialog
    from onnxgraft.gui.dialogs.passes import PassDialog
    from onnxgraft.gui.optimize.page import OptimizePage
    from onnxgraft.gui.quantize.page import QuantizePage


def _load_optimize_page() -> type[OptimizePage]:
    from onnxgraft.gui.optimize.page import OptimizePage

    return OptimizePage


def _load_quantize_page() -> type[QuantizePage]:
    from onnxgraft.gui.quantize.page import QuantizePage

    return QuantizePage


# For the passes that have a page. These are also on the toolbar.
_PAGE_OPENERS: dict[str, Callable[[Tab], None]] = {
    "model.optimize": lambda tab: tab.with_page(_load_optimize_page, lambda page: page.start()),
    "model.quantize": lambda tab: tab.with_page(_load_quantize_page, lambda _: None),
}


def _find_dialog_class(action_id: str) -> type[PassDialog]:
    if action_id == "model.preprocess":
        from onnxgraft.gui.processing.preprocess_dialog import PreprocessDialog

        return PreprocessDialog
    if action_id == "model.postprocess":
        from onnxgraft.gui.processing.postprocess_dialog import PostprocessDialog

        return PostprocessDialog
    from onnxgraft.gui.dialogs.passes import PassDialog

    return PassDialog


def _pass_action(declaration: PassDeclaration) -> Action:
    """The action of a pass. Neither the pass nor its dialog is imported until it is triggered."""
    row = declaration.menu

    def is_enabled(document: Document) -> bool:
        return row.is_enabled(document.model)

    def suits_selection(document: Document) -> bool:
        return row.suits_selection(document.site, document.selection.nodes, document.selection.values)

    def make_dialog(parent: QWidget, document: Document) -> EditDialog:
        return _find_dialog_class(row.id)(parent, document, declaration)

    if declaration.has_page:
        action = Action(row.id, row.label, on_tab(_PAGE_OPENERS[row.id]), when=is_enabled)
        action = replace(action, button=action.name.split()[0])
    elif declaration.form:
        action = dialog_action(row.id, row.label, make_dialog, when=is_enabled)
    else:
        action = edit_action(row.id, row.label, lambda _: declaration.make_edit(), when=is_enabled)
    return replace(action, keys=row.keys, keywords=row.keywords, in_context_menu=suits_selection)


def _can_repair(document: Document) -> bool:
    return any(problem.is_repairable for problem in document.analysis.problems)


def _edit_producer(tab: Tab) -> None:
    document = tab.document
    document.show(document.trail[0], Selection())
    tab.inspector.start_at("Origin")


# Each comes after the passes in the group with its number.
_OTHER_ACTIONS = (
    (2, edit_action("model.repair", "&Repair all", lambda _: api.Repair(), when=_can_repair, keywords="fix")),
    (3, dialog_action("model.import_opset", "&Import an opset…", import_opset_dialog)),
    (4, Action("model.producer", "Edit the &producer and version", on_tab(_edit_producer))),
)


def _groups() -> list[list[Action]]:
    passes = [(declaration.menu.group, _pass_action(declaration)) for declaration in PASSES]
    groups: dict[int, list[Action]] = {}
    for number, action in (*passes, *_OTHER_ACTIONS):
        groups.setdefault(number, []).append(action)
    return [groups[number] for number in sorted(groups)]


MENU = MenuSpec("Model", *_groups())
