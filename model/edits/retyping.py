"""Keeping declared types true when an edit changes what flows through a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnxgraft.model.analysis.types.boundary import boundary_types
from onnxgraft.model.analysis.types.locality import keeps_types
from onnxgraft.model.analysis.types.shapes import Prepared, stale_declarations
from onnxgraft.model.graph.codec import kept, mapped, updated
from onnxgraft.model.graph.records import Graph, Model, ValueInfo
from onnxgraft.model.graph.sites import all_sites, main_site, with_graphs
from onnxgraft.model.graph.types import Type, dims_of


def retyped(before: Model, after: Model) -> Model:
    """`after`, with the declarations that the edit made wrong put right. Those that were wrong stay so."""
    if keeps_types(before, after):
        return after
    if stale := _stale(after):
        for id_ in _stale(before):
            stale.pop(id_, None)
    return redeclared(after, stale)


def _stale(model: Model) -> dict[int, Type]:
    prepared = Prepared(model)
    types = prepared.infer()
    # onnx loses the rank early in most transformers, and would then find no fault with any shape.
    if any(
        dims_of(declared) is not None and dims_of(inferred) is None
        for site in all_sites(model)
        for name, declared in site.index.declared.items()
        if (inferred := types.inferred.get(site.graph.id, {}).get(name))
    ):
        types = prepared.refine(types)
    return {info.id: actual for _, info, actual in stale_declarations(model, types)}


def with_output_types(model: Model, outputs: Iterable[ValueInfo]) -> Model:
    """Complete these outputs' types. In the main graph, a run can show what inference could not."""
    vague = {it.name: it.id for it in outputs if not (it.type and it.type.is_complete)}
    return redeclared(
        model, {vague[name]: it for name, it in boundary_types(main_site(model), vague).items()}
    )


def redeclared(model: Model, types: Mapping[int, Type | None]) -> Model:
    """By the id of a declaration: an output gets the new type, and a `value_info` is dropped."""

    def output(info: ValueInfo) -> ValueInfo:
        new = types.get(info.id)
        if new and new.tensor and not new.tensor.shape and info.type and info.type.tensor:
            new = Type(replace(new.tensor, shape=info.type.tensor.shape))  # the checker insists on a rank
        return replace(info, type=new) if new else info

    def change(graph: Graph) -> Graph:
        value_info = kept(graph.value_info, lambda info: info.id not in types)
        return updated(graph, outputs=mapped(graph.outputs, output), value_info=value_info)

    return with_graphs(model, change) if types else model
