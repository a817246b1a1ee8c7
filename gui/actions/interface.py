"""The Interface menu: a graph's inputs and outputs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from onnxgraft.gui.actions import selection_edits
from onnxgraft.gui.actions.action import MenuSpec, always, dialog_action, edit_action, if_selected
from onnxgraft.gui.dialogs.on_demand import (
    add_input_dialog,
    input_to_constant_dialog,
    rename_dimension_dialog,
)
from onnxgraft.gui.document import interface_edits
from onnxgraft.gui.document.document import Document

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import EditDialog


def _output_as_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs.rename import OutputAsDialog

    return OutputAsDialog(parent, document, document.selected.values[0])


def _arrange_inputs_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs.inputs import ArrangeInputsDialog

    return ArrangeInputsDialog(parent, document)


MENU = MenuSpec(
    "Interface",
    [
        edit_action("interface.expose", "Make &output", selection_edits.expose,
                    when=if_selected(selection_edits.can_expose),
                    keys="O", keywords="expose intermediate", in_context_menu=always, button="Make output"),
        dialog_action("interface.output_as", "Output under another &name…", _output_as_dialog,
                      when=if_selected(selection_edits.has_one_value),
                      keys="Shift+O", in_context_menu=lambda document: document.selection.values),
        edit_action("interface.remove_output", "&Remove output", selection_edits.remove_outputs,
                    when=if_selected(selection_edits.has_outputs), in_context_menu=always),
        edit_action("interface.move_output_up", "Move output &up",
                    partial(selection_edits.move_output, step=-1), keys="Ctrl+Up", in_context_menu=always),
        edit_action("interface.move_output_down", "Move output &down",
                    partial(selection_edits.move_output, step=1), keys="Ctrl+Down", in_context_menu=always),
    ],
    [
        dialog_action("interface.add_input", "&Add an input…", add_input_dialog,
                      when=lambda document: interface_edits.takes_inputs(document.site)),
        dialog_action("interface.arrange_inputs", "Remo&ve and reorder inputs…", _arrange_inputs_dialog,
                      when=lambda document: document.site.graph.inputs, keywords="unused order arrange"),
        edit_action("interface.remove_input", "R&emove input", selection_edits.remove_inputs,
                    when=if_selected(selection_edits.has_inputs), in_context_menu=always),
        edit_action("interface.move_input_up", "Move input u&p", partial(selection_edits.move_input, step=-1),
                    keys="Ctrl+Shift+Up", in_context_menu=always),
        edit_action("interface.move_input_down", "Move input do&wn",
                    partial(selection_edits.move_input, step=1),
                    keys="Ctrl+Shift+Down", in_context_menu=always),
    ],
    [
        dialog_action("interface.to_constant", "Turn into a &constant…", input_to_constant_dialog,
                      when=if_selected(selection_edits.can_become_constant),
                      keywords="freeze", in_context_menu=always),
        edit_action("interface.to_input", "Turn into an &input", selection_edits.constant_to_input,
                    in_context_menu=always),
        edit_action("interface.to_input_with_default", "Turn into an input with a de&fault",
                    partial(selection_edits.constant_to_input, keep_default=True), in_context_menu=always),
    ],
    [dialog_action("interface.rename_dimension", "Rename a di&mension…", rename_dimension_dialog)],
)  # fmt: skip
