"""The type and shape of every value: inferred where possible, else as the file declares it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from onnxgraft.model.files.skeleton import skeleton
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.codec import Decoder, kept, mapped, rewrite
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.order import sorted_graph
from onnxgraft.model.graph.records import Graph, GraphId, Model, Opset, ValueInfo, domain_key
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import Dim, Shape, TensorType, Type
from onnxgraft.model.runtime import children, inference

ONNX_DOMAINS = ("", "ai.onnx.ml")
_MAX_SYMBOLIC_BYTES = 8 << 20  # of skeleton; past this, the second opinion takes too long to be of use
_SYMBOLIC_TIME_LIMIT = 20.0  # seconds


@dataclass(frozen=True, eq=False)
class Types:
    """What inference found. With nothing found, it answers from the file alone."""

    inferred: Mapping[GraphId, Mapping[str, Type]] = field(default_factory=dict)
    failure: str = ""

    def of(self, site: Site, name: str) -> Type | None:
        owner = site.owner(name) or site
        index = owner.index
        declared = index.declared.get(name)
        inferred = self.inferred.get(owner.graph.id, {}).get(name)
        if name in index.inputs and declared:
            return merged(declared, inferred)
        if constant := find_constant(owner, name):
            return constant.type
        return merged(inferred, declared)


def merged(first: Type | None, second: Type | None) -> Type | None:
    """`first`, with its gaps filled from `second` if the two agree on the rest."""
    if not first or not second:
        return first or second
    if not first.tensor or not second.tensor or not second.tensor.shape or conflict(first, second):
        return first
    dims = second.tensor.shape.dims
    if first.tensor.shape:
        dims = tuple(max(pair, key=_precision) for pair in zip(first.tensor.shape.dims, dims, strict=True))
    return Type(TensorType(first.tensor.element or second.tensor.element, Shape(dims)))


def _precision(dim: Dim) -> int:
    return 2 if dim.size is not None and dim.size >= 0 else 1 if dim.symbol else 0


def conflict(first: Type, second: Type) -> bool:
    """Whether no value can be of both types."""
    if one := first.sequence or first.optional:
        other = second.sequence if first.sequence else second.optional
        return not other or bool(one.item and other.item and conflict(one.item, other.item))
    a, b = first.tensor or first.sparse, second.tensor or second.sparse
    if not a or not b:
        return bool(a or b)
    if a.element and b.element and a.element != b.element:
        return True
    if not a.shape or not b.shape:
        return False
    return len(a.shape.dims) != len(b.shape.dims) or any(
        _precision(x) == _precision(y) == 2 and x.size != y.size
        for x, y in zip(a.shape.dims, b.shape.dims, strict=True)
    )


def infer_types(model: Model, early: Callable[[Types], None] | None = None) -> Types:
    """Infer in a child process. A failure leaves the declared types, and says why.

    onnx's answer goes to `early`. A slower, symbolic pass then fills its gaps, and never overrules it.
    """
    data, graphs = _prepared(model)
    try:
        types = _decoded(children.call(inference.infer, data), graphs)
    except children.ChildError as error:
        return Types(failure=str(error))
    if early:
        early(Types(types))
    progress.report(1, 2)
    if len(data) <= _MAX_SYMBOLIC_BYTES:
        with suppress(children.ChildError):
            answer = children.call(inference.infer_symbolically, data, time_limit=_SYMBOLIC_TIME_LIMIT)
            types = types | {
                graph: _filled(types.get(graph, {}), more) for graph, more in _decoded(answer, graphs).items()
            }
    return Types(types)


def _filled(types: dict[str, Type], more: dict[str, Type]) -> dict[str, Type]:
    return types | {name: merged(types.get(name), other) or other for name, other in more.items()}


def _prepared(model: Model) -> tuple[bytes, list[GraphId]]:
    """onnx needs sorted nodes and trusts stale `value_info`; only what it cannot work out is left in."""
    graphs: list[GraphId] = []
    functions = {function.key[:2] for function in model.functions}

    def prepare(graph: Graph) -> Graph:
        producers = index_of(graph).producers

        def is_opaque(info: ValueInfo) -> bool:
            return any(
                domain_key(node.domain) not in ONNX_DOMAINS and (node.domain, node.op_type) not in functions
                for node in producers.get(info.name, ())
            )

        def untyped(info: ValueInfo) -> ValueInfo:
            return ValueInfo(info.name) if info.name in producers and not is_opaque(info) else info

        graphs.append(graph.id)
        return replace(
            sorted_graph(graph),
            doc=str(len(graphs) - 1),
            outputs=mapped(graph.outputs, untyped),
            value_info=kept(graph.value_info, is_opaque),
            id=GraphId(),
        )

    # One domain without an import would stop inference for the whole model.
    imported = {domain_key(opset.domain) for opset in model.opsets}
    unlisted = sorted({domain_key(node.domain) for node in model.graph.nodes} - imported - {""})
    model = replace(model, training=(), opsets=(*model.opsets, *(Opset(domain, 1) for domain in unlisted)))
    return skeleton(rewrite(model, Graph, prepare)), graphs


def _decoded(answer: inference.TypesByTag, graphs: list[GraphId]) -> dict[GraphId, dict[str, Type]]:
    decoder = Decoder()
    return {
        graphs[int(tag)]: {
            name.decode("utf-8", "surrogateescape"): decoder.decode(Type, data)
            for name, data in types.items()
        }
        for tag, types in answer.items()
        if tag.isdigit()
    }
