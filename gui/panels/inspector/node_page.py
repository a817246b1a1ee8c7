"""The inspector's page for one node."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

from onnxgraft.gui.canvas import operator_style
from onnxgraft.gui.document.metadata_owner import metadata_of_node
from onnxgraft.gui.panels.inspector import attributes, rows
from onnxgraft.gui.panels.inspector.form import Form
from onnxgraft.gui.panels.inspector.input_field import add_input_field
from onnxgraft.model import Edit, Rename, SetNodeOutput
from onnxgraft.model.graph.constants import constant_of
from onnxgraft.model.graph.formatting import make_printable, pluralize
from onnxgraft.model.graph.index import captures
from onnxgraft.model.graph.records import Node, Weight
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.operators import schemas
from onnxgraft.model.operators.schemas import Schema, SlotSchema

INPUTS, OUTPUTS = range(2)
_MAX_TYPES = 16  # in a tooltip
_CUSTOM_SLOTS = (SlotSchema("", "variadic"),)  # of an operator without a schema


def fill_for_node(form: Form, node: Node) -> None:
    site = form.document.site
    schema = schemas.schema_of(site, node) if schemas.is_ready() else None
    form.add_title(node.op_type, f"{node.domain or 'ai.onnx'} {site.opset(node.domain) or ''}".strip())
    form.add_field(
        "Name", node.name, lambda new: Rename(nodes={site.reference(node): new}, scope=site.scope), "no name"
    )
    for remark in form.document.analysis.remarks:
        if remark.nodes[0].id == node.id:
            form.add_wide(form.text(make_printable(remark.message), "warning"))
    if node.overload:
        form.add_row("Overload", node.overload)
    form.add_row("Order", f"{site.index.positions[node.id]:,}")
    form.add_row("", form.link("Change operator…", form.action("edit.change_operator")))
    if callee := site.callee(node):
        size = pluralize(len(callee.graph.nodes), "node")
        form.add_row("Function", form.link(f"{size} ›", partial(form.document.enter, callee)))
    _add_inputs(form, site, node, schema)
    rows.add_values(form, form.add_section("Captured by its bodies", captures(node)))
    attributes.add_attributes(form, attributes.survey_attributes(site, [node]))
    for position, (slot, name) in form.add_section(
        "Outputs", enumerate(slots_of(site, node, schema, OUTPUTS))
    ):
        form.add_field(
            slot.name,
            name,
            partial(_output_edit, site, node, position, name),
            "name it to add it",
            _describe_slot(slot),
        )
        if name:
            rows.add_type_link(form, name)
    rows.add_weight_preview(form, _labelled_weights(form, node, schema))
    rows.add_metadata(form, metadata_of_node(site, node))
    if schema and schema.doc:
        _add_documentation(form, schema.doc)


def _add_inputs(form: Form, site: Site, node: Node, schema: Schema | None) -> None:
    slots = slots_of(site, node, schema, INPUTS)
    is_pair = (
        len(node.inputs) == len(set(node.inputs)) == 2 and slots[0][0].constraint == slots[1][0].constraint
    )
    swap = "Swap" if is_pair else ""
    for position, (slot, _) in form.add_section(
        "Inputs", enumerate(slots), swap, form.action("edit.swap_inputs")
    ):
        add_input_field(form, node, position, slot, _describe_slot(slot))
    if form.document.selected.constants:
        form.add_row("", form.link("View its weights", form.action("edit.view_tensor")))


def _labelled_weights(form: Form, node: Node, schema: Schema | None) -> Iterator[tuple[str, Weight]]:
    if own := constant_of(node):
        yield "Values", own
    slots = slots_of(form.document.site, node, schema, INPUTS)
    for position, weight in form.document.selected.constants.items():
        yield f"Weight {slots[position][0].name}", weight


def slots_of(site: Site, node: Node, schema: Schema | None, side: int) -> list[tuple[SlotSchema, str]]:
    """Each input or output slot that the node has or could have, with the name of its value."""
    names = (node.inputs, node.outputs)[side]
    if schema:
        slots = list((schema.inputs, schema.outputs)[side])
    else:
        slots = list(_CUSTOM_SLOTS) if schemas.is_ready() else []
    if slots and slots[-1].option == "variadic":
        last = slots.pop()
        count = max(0, len(names) - len(slots))
        # Slots that are tied to a body are added from inside it.
        has_spare = (not count or bool(names[-1])) and not (schema and any(node.bodies()))
        slots += _number_slots(last, count + has_spare)
    slots += map(SlotSchema, operator_style.slot_names(site, node)[side][len(slots) :])
    return list(zip(slots, (*names, *[""] * len(slots)), strict=False))


@lru_cache(8)  # a page is filled in several steps, and a node can have thousands of slots
def _number_slots(variadic: SlotSchema, count: int) -> tuple[SlotSchema, ...]:
    return tuple(variadic._replace(name=f"{variadic.name} {position}".strip()) for position in range(count))


def _describe_slot(slot: SlotSchema) -> str:
    types = ", ".join(re.sub(r"^tensor\((\w+)\)$", r"\1", type_) for type_ in slot.types[:_MAX_TYPES])
    if len(slot.types) > _MAX_TYPES:
        types += "…"
    return "\n".join(line for line in (slot.name, " ".join(slot.doc.split()), types) if line)


def _output_edit(site: Site, node: Node, position: int, old: str, new: str) -> Edit:
    if old and new:
        return Rename(values={old: new}, scope=site.scope)
    return SetNodeOutput(site.reference(node), position, new, scope=site.scope)


def _add_documentation(form: Form, doc: str) -> None:
    """Add the first paragraph of the operator's documentation, and the rest on request."""
    first, _, rest = doc.partition("\n\n")
    form.add_heading("Documentation")
    form.add_wide(form.text(first, "muted"))
    if form.times_expanded("Documentation"):
        for paragraph in rest.split("\n\n"):
            form.add_wide(form.text(paragraph, "muted"))
    elif rest:
        form.add_more_link("Documentation", "Read on")
