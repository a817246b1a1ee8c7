"""A model at a glance, and the words for sizes and attribute values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.constants import Scalar, constant_of, elements
from onnxgraft.model.graph.records import Attribute, Model, Node, Tensor, ValueInfo, Weight, domain_key
from onnxgraft.model.graph.sites import all_sites
from onnxgraft.model.graph.wire import size_of
from onnxgraft.model.graph.words import counted

_LISTED = 16


@dataclass(frozen=True)
class Summary:
    """Counts cover bodies and function definitions too; weights are initializers and Constant nodes."""

    operators: Counter[str]
    tensors: int
    parameters: int
    weight_bytes: int

    @property
    def parameters_text(self) -> str:
        return count_text(self.parameters)

    @property
    def weights_text(self) -> str:
        if not self.tensors:
            return "none"
        return f"{self.parameters_text} in {counted(self.tensors, 'tensor')}, {bytes_text(self.weight_bytes)}"


def summarize(model: Model) -> Summary:
    operators: Counter[str] = Counter()
    weights: list[Weight] = []
    for site in all_sites(model):
        operators.update(map(operator_name, site.graph.nodes))
        weights += site.graph.weights
        weights += filter(None, map(constant_of, site.graph.nodes))
    sizes = (each.byte_size or (size_of(encode(each)) if each.count else 0) for each in weights)
    return Summary(operators, len(weights), sum(max(0, each.count) for each in weights), sum(sizes))


def fed_inputs(model: Model) -> list[ValueInfo]:
    """The inputs that a caller must feed: those without a weight as their default."""
    weights = {each.name for each in model.graph.weights}
    return [each for each in model.graph.inputs if each.name not in weights]


def operator_name(node: Node) -> str:
    return f"{node.domain}::{node.op_type}" if domain_key(node.domain) else node.op_type


def opsets_text(model: Model) -> str:
    return ", ".join(f"{each.domain or 'ai.onnx'} {each.version}" for each in model.opsets) or "none"


def count_text(count: int) -> str:
    return _scaled(count, ("", "K", "M", "B"))


def bytes_text(count: int) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def _scaled(count: int, units: Sequence[str]) -> str:
    power = min((len(str(count)) - 1) // 3, len(units) - 1)
    return (
        f"{count / 1000**power:.1f} {units[power]}"
        if power and count < 2**100
        else f"{count} {units[0]}".strip()
    )


def scalar_text(value: Scalar | bytes, digits: int = 7) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def list_text(values: Sequence[Scalar | bytes], digits: int = 7) -> str:
    more = f", … {len(values):,} in all" if len(values) > _LISTED else ""
    return f"[{', '.join(scalar_text(each, digits) for each in values[:_LISTED])}{more}]"


def contents_text(weight: Weight, limit: int = _LISTED, digits: int = 7) -> str | None:
    """A small scalar or vector, written out."""
    values = elements(weight, limit)
    if values is None or (len(weight.dims) > 1 and weight.count != 1):
        return None
    if not weight.dims:
        return scalar_text(values[0], digits)
    extra = len(weight.dims) - 1
    return "[" * extra + list_text(values, digits) + "]" * extra


def weight_text(weight: Weight, limit: int = _LISTED) -> str:
    kind = "sparse " if not isinstance(weight, Tensor) else ""
    contents = contents_text(weight, limit)
    size = f" · {bytes_text(weight.byte_size)}" if weight.byte_size else ""
    return f"{kind}{weight.type}{f' = {contents}' if contents is not None else size}"


def attribute_text(attribute: Attribute) -> str:
    if attribute.reference:
        return f"@{attribute.reference}"
    if attribute.bodies:
        return ", ".join(f"graph of {counted(len(body.nodes), 'node')}" for body in attribute.bodies)
    held: list[Weight | None] = [
        attribute.t,
        attribute.sparse_tensor,
        *attribute.tensors,
        *attribute.sparse_tensors,
    ]
    if weights := list(filter(None, held)):
        return "; ".join(map(weight_text, weights[:_LISTED]))
    if types := (attribute.tp,) if attribute.tp else attribute.type_protos:
        return "; ".join(map(str, types))
    for value in (attribute.f, attribute.i, attribute.s):
        if value is not None:
            return scalar_text(value)
    values = attribute.floats or attribute.ints or attribute.strings
    # Some writers leave out a zero or an empty string.
    return list_text(values) if values else {1: "0", 2: "0", 3: ""}.get(attribute.kind, "[]")
