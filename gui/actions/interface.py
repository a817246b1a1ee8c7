"""Inputs, functions and metadata."""

from PySide6.QtWidgets import QWidget

from onnxgraft.gui import interface
from onnxgraft.gui.actions.base import Action, dialog, editing, on_tab
from onnxgraft.gui.dialogs import interface as dialogs
from onnxgraft.gui.dialogs import notes
from onnxgraft.gui.document import Document
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.tab import Tab


def _notes(parent: QWidget, document: Document) -> notes.Notes:
    site, values = document.site, document.selection.values
    if nodes := document.selected_nodes():
        subject = notes.notes_of_node(site, nodes[0])
    elif values:
        subject = notes.notes_of_value(site.owner(*values) or site, *values)
    else:
        subject = notes.notes_of_model(site.model) if site.is_main else notes.notes_of_graph(site)
    return notes.Notes(parent, document, subject)


def _properties(tab: Tab) -> None:
    document = tab.document
    document.show(document.trail[0], Selection())
    tab.inspector.start_at("Origin")


def _signature(tab: Tab) -> None:
    if function := interface.chosen_function(tab.document):
        tab.document.enter(function)
        tab.inspector.start_at("Attributes")


# fmt: off
ACTIONS = (
    Action("Edit2", "Edit the node's inputs", "Shift+E", on_tab(lambda t: t.inspector.start_at("Inputs")),
           lambda d: len(d.selection.nodes) == len(d.selection) == 1),
    Action("Edit2", "Edit attributes", "E",
           on_tab(lambda t: t.inspector.start_at("Attributes", "Common attributes")),
           lambda d: d.selection.nodes, in_context_menu=True),
    Action("Edit2", "Edit the description and metadata…", "", dialog(_notes),
           lambda d: len(d.selection) < 2, in_context_menu=True),
    Action("Model0", "Add an input…", "", dialog(dialogs.new_input),
           lambda d: interface.takes_inputs(d.site)),
    editing("Model0", "Remove input", "", interface.remove_inputs),
    editing("Model0", "Move input up", "Ctrl+Shift+Up", lambda d: interface.move_input(d, -1)),
    editing("Model0", "Move input down", "Ctrl+Shift+Down", lambda d: interface.move_input(d, 1)),
    Action("Model0", "Turn into a constant…", "", dialog(dialogs.to_constant),
           interface.can_be_constant, in_context_menu=True),
    editing("Model0", "Turn into an input", "", interface.to_input),
    editing("Model0", "Turn into an input with a default", "",
            lambda d: interface.to_input(d, keep_default=True)),
    Action("Model0", "Rename a dimension…", "", dialog(dialogs.dimension_name)),
    Action("Model9", "Rename the function…", "", dialog(dialogs.function_name),
           interface.chosen_function, in_context_menu=True),
    Action("Model9", "Change the function's signature", "", on_tab(_signature),
           interface.chosen_function, in_context_menu=True),
    Action("Model9", "Import an opset…", "", dialog(dialogs.new_import)),
    Action("Model9", "Edit the producer and version", "", on_tab(_properties)),
)
# fmt: on
