"""The inspector's page for one value."""

from functools import partial

from onnxgraft.gui.document import interface_edits
from onnxgraft.gui.document.metadata_owner import metadata_of_value
from onnxgraft.gui.panels.inspector import rows
from onnxgraft.gui.panels.inspector.form import Form
from onnxgraft.model import ConnectOutput, Rename
from onnxgraft.model.files.external_data import ExternalData
from onnxgraft.model.graph.constants import feedable_names, find_constant
from onnxgraft.model.graph.formatting import bytes_text, pluralize
from onnxgraft.model.graph.records import Function, Tensor, Weight
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import dims_of
from onnxgraft.model.inference.types import Types
from onnxgraft.model.operators.value_text import contents_text

_ARRANGING_ACTIONS = {
    "input": ("interface.move_input_up", "interface.move_input_down", "interface.remove_input"),
    "output": ("interface.move_output_up", "interface.move_output_down", "interface.remove_output"),
}


def fill_for_value(form: Form, name: str) -> None:
    site = form.document.site
    owner, constant = site.owner(name), find_constant(site, name)
    form.add_title(_role_of(name, owner, constant), "outer" if owner and owner is not site else "")
    form.add_field("Name", name, lambda new: Rename(values={name: new}, scope=site.scope))
    _add_type(form, name, can_be_declared=owner is site and not constant)
    if constant:
        _add_contents(form, constant)
    if not owner:
        form.add_wide(form.text("Nothing produces this value, so the model cannot run.", "error"))
        if not site.parent:
            form.add_wide(form.link("Make it an input…", form.action("interface.add_input")))
    _add_neighbours(form, name, owner or site)
    if name in feedable_names(site):
        _add_position(form, "input", site.graph.input_names.index(name), len(site.graph.inputs))
        if not site.parent:
            form.add_row("", form.link("Turn into a constant…", form.action("interface.to_constant")))
    if name in site.index.outputs:
        _add_position(form, "output", site.graph.output_names.index(name), len(site.graph.outputs))
        _add_rewiring(form, name)
    if owner:
        rows.add_metadata(form, metadata_of_value(owner, name))


def _role_of(name: str, owner: Site | None, constant: Weight | None) -> str:
    if not owner:
        return "Missing value"
    index = owner.index
    for role, names in (("Weight", index.weights), ("Input", index.inputs), ("Output", index.outputs)):
        if name in names:
            return role
    return "Constant" if constant else "Value"


def _add_type(form: Form, name: str, *, can_be_declared: bool) -> None:
    """Add a field for the declared type of a graph's input or output, and otherwise the inferred type."""
    site, analysis = form.document.site, form.document.analysis
    info = site.index.inputs.get(name) or site.index.outputs.get(name)
    if info and can_be_declared and not isinstance(site.graph, Function):
        make_edit = partial(interface_edits.type_edit, site, info)
        form.add_field("Type", str(info.type or ""), make_edit, "float32[batch, 3]").show_start()
        if site.is_main:
            form.add_row("", form.link("Cast or transpose…", form.action("model.adapt_interface")))
    else:
        inferred = form.keep_current(form.text(), lambda: str(analysis.types.of(site, name) or "unknown"))
        form.add_row("Type", inferred)
    if any(dim.size is None for dim in dims_of(analysis.types.of(site, name)) or ()):
        short = form.keep_current(form.text(), lambda: _short_shape(analysis.types, site, name))
        form.add_row("On edges", short)


def _short_shape(types: Types, site: Site, name: str) -> str:
    return " × ".join(types.short_dims(types.of(site, name)))


def _add_neighbours(form: Form, name: str, owner: Site) -> None:
    site = form.document.site
    for node in form.add_section("Made by", owner.index.producers.get(name, ())):
        rows.add_node(form, owner, node)
    readers = sorted(site.index.readers.get(name, ()), key=lambda node: site.index.positions[node.id])
    for node in form.add_section("Read by", readers):
        rows.add_node(form, site, node)


def _add_rewiring(form: Form, output: str) -> None:
    site = form.document.site

    def make_edit(text: str) -> ConnectOutput:
        return ConnectOutput(output, rows.resolve_value_name(site, text), scope=site.scope)

    rows.complete_with_values(form.add_field("Rewire to", "", make_edit, "another value"), site)


def _add_contents(form: Form, constant: Weight) -> None:
    size = f", {bytes_text(constant.byte_size)}" if constant.byte_size else ""
    form.add_row("Size", pluralize(constant.count, "element") + size)
    if contents := contents_text(constant, limit=1024):
        form.add_row("Values", contents)
    data = constant.external_payload if isinstance(constant, Tensor) else None
    if isinstance(data, ExternalData):
        form.add_row(
            "External data", form.text(data.read_error or data.location, "error" if data.read_error else "")
        )
    form.add_row("", form.link("View and edit the values", form.action("edit.view_tensor")))
    form.add_row("", form.link("Turn into an input", form.action("interface.to_input")))
    rows.add_weight_preview(form, [("Values", constant)])


def _add_position(form: Form, side: str, position: int, count: int) -> None:
    form.add_heading(side)
    form.add_row("Position", f"{position + 1} of {count}")
    move_up, move_down, remove = _ARRANGING_ACTIONS[side]
    links = {}
    if position > 0:
        links["Move up"] = form.action(move_up)
    if position < count - 1:
        links["Move down"] = form.action(move_down)
    links["Remove"] = form.action(remove)
    form.add_links("", links)
