"""The inspector's page for the model, and that for a function or a body."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import TYPE_CHECKING

from onnxgraft import model as api
from onnxgraft.gui.dialogs.on_demand import (
    add_input_dialog,
    add_output_dialog,
    function_attribute_dialog,
    import_opset_dialog,
)
from onnxgraft.gui.document import interface_edits
from onnxgraft.gui.document.metadata_owner import metadata_of_graph, metadata_of_model
from onnxgraft.gui.panels.inspector import rows
from onnxgraft.gui.panels.inspector.form import Form
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.records import Function, ValueInfo
from onnxgraft.model.graph.sites import Site, calls_of
from onnxgraft.model.graph.types import Dim, dims_of
from onnxgraft.model.operators.value_text import attribute_text

if TYPE_CHECKING:
    from onnxgraft.model import Edit


def fill_for_model(form: Form) -> None:
    site, analysis = form.document.site, form.document.analysis
    model, graph = site.model, site.graph

    def describe_weights() -> str:
        return analysis.summary.weights_text if analysis.summary else "…"

    def describe_shapes() -> str:
        return f"As in the file: {analysis.types.failure}" if analysis.types.failure else "Inferred"

    form.add_title("Model")
    form.add_field("Graph", graph.name, lambda text: api.SetProperties(graph_name=text), "no name")
    form.add_row("Weights", form.keep_current(form.text(), describe_weights))
    form.add_row("Shapes", form.keep_current(form.text(), describe_shapes))
    inputs = required_inputs(model)
    _add_interface(form, [info.name for info in inputs])
    _add_dimensions(form, (*inputs, *graph.outputs))
    _add_opsets(form, site)
    form.add_field(
        "IR version",
        str(model.ir_version),
        lambda text: api.SetIRVersion(interface_edits.parse_whole_number(text)),
    )
    form.add_heading("Origin")
    form.add_field("Producer", model.producer, lambda text: api.SetProperties(producer=text), "a tool's name")
    form.add_field(
        "Its version",
        model.producer_version,
        lambda text: api.SetProperties(producer_version=text),
        "such as 2.1",
    )
    form.add_heading("Identity")
    form.add_field("Domain", model.domain, lambda text: api.SetProperties(domain=text), "such as com.example")
    form.add_field(
        "Version",
        str(model.version or ""),
        lambda text: api.SetProperties(version=interface_edits.parse_whole_number(text or "0")),
        "a whole number",
    )
    rows.add_metadata(form, metadata_of_model(model))
    rows.add_metadata(form, metadata_of_graph(site), "Notes on the graph")


def fill_for_subgraph(form: Form) -> None:
    site = form.document.site
    graph = site.graph
    form.add_title(site.title, "function" if isinstance(graph, Function) else "body")
    if isinstance(graph, Function):
        form.add_field("Name", f"{graph.domain}::{graph.name}", partial(api.RenameFunction, site.scope))
    else:
        form.add_field(
            "Name", graph.name, lambda text: api.SetProperties(graph_name=text, scope=site.scope), "no name"
        )
    form.add_row("Scope", form.label(site.label))
    _add_interface(form, list(graph.input_names))
    if isinstance(graph, Function):
        _add_signature(form, site, graph)
        _add_opsets(form, site)
        for outer, call in form.add_section("Called by", calls_of(site.model, graph)):
            rows.add_node(form, outer, call)
    rows.add_values(form, form.add_section("Captured" if site.parent else "Missing", site.index.free_names))
    rows.add_metadata(form, metadata_of_graph(site))


def _add_interface(form: Form, inputs: list[str]) -> None:
    site = form.document.site
    link = "Add…" if interface_edits.takes_inputs(site) else ""
    rows.add_values(form, form.add_section("Inputs", inputs, link, form.dialog(add_input_dialog)))
    outputs = site.graph.output_names
    rows.add_values(form, form.add_section("Outputs", outputs, "Add…", form.dialog(add_output_dialog)))


@lru_cache(2)  # a page is filled in several steps, and a model can have thousands of inputs
def _find_symbols(infos: tuple[ValueInfo, ...]) -> dict[str, str]:
    """The first place that has each symbolic dimension."""
    places: dict[str, str] = {}
    for info in infos:
        for axis, dim in enumerate(dims_of(info.type) or find_all(info, Dim)):
            if dim.symbol and dim.symbol not in places:
                places[dim.symbol] = f"{info.name}[{axis}]"
    return places


def _add_dimensions(form: Form, infos: tuple[ValueInfo, ...]) -> None:
    """Add a field for each symbolic dimension, labelled with the first place that has it."""
    for symbol, place in form.add_section("Dimensions", _find_symbols(infos).items()):
        tip = f"{place}\nType another name, or a number to fix the size"
        form.add_field(place, symbol, partial(interface_edits.dimension_edit, symbol), tip=tip)


def _add_opsets(form: Form, site: Site) -> None:
    for opset in form.add_section("Opsets", site.opsets, "Add…", form.dialog(import_opset_dialog)):
        form.add_field(
            opset.domain or "ai.onnx",
            str(opset.version),
            partial(interface_edits.opset_edit, site, opset.domain),
        )


def _add_signature(form: Form, site: Site, function: Function) -> None:
    from onnxgraft.gui.dialogs.attributes import parse_default
    from onnxgraft.model.operators.attribute_text import editable_text

    def rename_edit(old: str, new: str) -> Edit:
        if new:
            return api.SetFunctionAttributes(site.scope, names={old: new})
        return api.SetFunctionAttributes(site.scope, remove=[old])

    def default_edit(name: str, text: str) -> Edit:
        return api.SetFunctionAttributes(site.scope, defaults={name: parse_default(function, name, text)})

    defaults = dict.fromkeys(function.parameters) | {default.name: default for default in function.defaults}
    for name, default in form.add_section(
        "Attributes", defaults.items(), "Add…", form.dialog(function_attribute_dialog)
    ):
        form.add_field("Name", name, partial(rename_edit, name), "empty, to remove it")
        text = editable_text(default) if default else ""
        hint = attribute_text(default) if default and text is None else "no default"
        form.add_field(f"{name} =", text or "", partial(default_edit, name), hint)
