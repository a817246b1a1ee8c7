"""The inspector's page for a selection of several nodes or values."""

from collections import Counter
from typing import NamedTuple

from onnxgraft.gui.document.selected import Selected
from onnxgraft.gui.panels.inspector import rows
from onnxgraft.gui.panels.inspector.attributes import Attributes, add_attributes, survey_attributes
from onnxgraft.gui.panels.inspector.form import Form
from onnxgraft.gui.panels.inspector.input_field import add_input_field
from onnxgraft.gui.panels.inspector.node_page import INPUTS, slots_of
from onnxgraft.model.analysis.modules.tree import Module, module_tree, weight_count
from onnxgraft.model.graph.formatting import count_text, make_printable, pluralize
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.operators import schemas
from onnxgraft.model.operators.schemas import SlotSchema

_GROUP_ACTIONS = {
    "graph.extract": "Extract…",
    "edit.make_function": "Make all like this one function…",
    "edit.bypass": "Delete and reconnect",
}


class Survey(NamedTuple):
    """All that the page needs from a pass over the selected nodes, which can be slow."""

    selected: Selected
    has_schemas: bool
    group: Module | None
    weights: int  # elements
    missing_inputs: list[tuple[Node, int, SlotSchema]]  # each with its position
    attributes: Attributes | None  # of the nodes, if there are any
    operators: Counter[str]

    def is_current_for(self, selected: Selected) -> bool:
        return self.selected == selected and self.has_schemas == schemas.is_ready()


def survey(selected: Selected) -> Survey:
    site, nodes, has_schemas = selected.site, selected.nodes, schemas.is_ready()
    return Survey(
        selected,
        has_schemas,
        None if selected.selection.values else _module_of(site, selected.selection.nodes),
        weight_count(site, nodes),
        _missing_inputs(site, nodes) if has_schemas else [],
        survey_attributes(site, nodes) if nodes else None,
        Counter([node.op_type for node in nodes]),
    )


def fill_for_several(form: Form, found: Survey | None) -> None:
    """While the survey is under way, the page has only its title."""
    selection, group = form.document.selection, found and found.group
    kinds = (selection.nodes, "node"), (selection.values, "value")
    size = ", ".join(pluralize(len(items), noun) for items, noun in kinds if items)
    form.add_title(group.label if group else size, size if group else "")
    if not found:
        return
    if group:
        form.add_row("Path", form.text(make_printable("/".join(group.path))))
    if found.attributes:
        form.add_row("Weights", count_text(found.weights))
        for action_id, text in _GROUP_ACTIONS.items():
            form.add_wide(form.link(text, form.action(action_id)))
        for node, position, slot in form.add_section("Missing inputs", found.missing_inputs):
            add_input_field(form, node, position, slot, str(node))
        add_attributes(form, found.attributes)
    for operator, count in form.add_section("Operators", found.operators.most_common()):
        form.add_row(f"{count:,}", make_printable(operator))
    rows.add_values(form, form.add_section("Values", sorted(selection.values)))


def _module_of(site: Site, ids: frozenset[int]) -> Module | None:
    """The module that has exactly these nodes."""
    modules = module_tree(site.graph).modules_containing(ids)
    return next((module for module in modules if module.ids == ids), None)


def _missing_inputs(site: Site, nodes: list[Node]) -> list[tuple[Node, int, SlotSchema]]:
    return [
        (node, position, slot._replace(name=f"{node.op_type} {slot.name}"))
        for node in nodes
        if "" in node.inputs
        for position, (slot, name) in enumerate(slots_of(site, node, schemas.schema_of(site, node), INPUTS))
        if not name and slot.option == "single"
    ]
