"""Which slots of which nodes can hold float16 where they now hold float32."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from onnxgraft.model.analysis.types.overflow import misfits
from onnxgraft.model.analysis.types.traces import trace
from onnxgraft.model.graph.constants import FLOAT, find_constant
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.order import sorted_graph
from onnxgraft.model.graph.records import Function, GraphId, Model, Node, domain_key
from onnxgraft.model.graph.sites import Site, all_sites

HALF = 10  # TensorProto.FLOAT16
# They take float16, but count, sum over long runs or hold coordinates, and would lose too much.
_NEED_FLOAT32 = {
    "Bernoulli", "CumSum", "DequantizeLinear", "DFT", "EyeLike", "Multinomial", "QuantizeLinear",
    "RandomNormalLike", "RandomUniformLike", "Range", "RoiAlign", "STFT",
}  # fmt: skip
_SIZE_ARITHMETIC = {
    "Add", "Cast", "Ceil", "Concat", "Div", "Floor", "Gather", "Identity", "Max", "Min", "Mul", "Round",
    "Slice", "Squeeze", "Sub", "Unsqueeze",
}  # fmt: skip
# These wait for a Cast until after them. A quotient of two tiny numbers would else be 0 / 0.
_PASS_FLOAT32_ON = {"Div", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


class Slots(NamedTuple):
    inputs: frozenset[int] = frozenset()
    outputs: frozenset[int] = frozenset()


class Plan:
    """`chosen` are the ids of the nodes to convert, or None for all of them and for the graphs' own ends."""

    def __init__(
        self, model: Model, chosen: Collection[int] | None, keep: Collection[str], keep_io: bool
    ) -> None:
        self._types = trace(model).types.inferred
        self._chosen, self._keep = chosen, keep
        self._too_large = {
            value for value, is_infinite in misfits(model).too_large.items() if not is_infinite
        }
        self.slots: dict[int, Slots] = {}  # by node id
        self.graphs: set[GraphId] = set() if keep_io or chosen is not None else {model.graph.id}  # their ends
        sites = list(all_sites(model))
        # A function that is called with several types has to stay as general as it is.
        inner = [
            site for site in sites if isinstance(site.root.graph, Function) and site.graph.id in self._types
        ]
        self.has_general_functions = not all(self._is_plain(site, site.index.defined()) for site in inner)
        self._converts_calls = chosen is None and not self.has_general_functions
        for site in sites:
            if site.root.is_main or (site in inner and not self.has_general_functions):
                self._plan(site)

    def element(self, site: Site, name: str) -> int:
        """0 for what is no tensor, or not known."""
        owner = site.owner(name)
        type_ = owner and self._types.get(owner.graph.id, {}).get(name)
        return type_.tensor.element if type_ and type_.tensor else 0

    def _is_plain(self, site: Site, names: Iterable[str]) -> bool:
        return all(self.element(site, name) for name in names if name)

    def _plan(self, site: Site) -> None:
        if isinstance(site.graph, Function) and self._converts_calls:
            self.graphs.add(site.graph.id)
        sizes: set[str] = set()  # float16 cannot count past 2,048
        exact: set[str] = set()  # what comes from an operator that stays in float32
        for node in sorted_graph(site.graph).nodes:
            varying = {name for name in reads(node) if not find_constant(site, name)}
            floats = {name for name in node.inputs if self.element(site, name) == FLOAT}
            kind = node.op_type
            if site.callee(node):
                self._allow(site, node, _all(node) if self._converts_calls else Slots())
            elif kind in ("Shape", "Size") or (kind in _SIZE_ARITHMETIC and varying and varying <= sizes):
                sizes.update(writes(node))
            elif self._is_kept(node) or (kind in _PASS_FLOAT32_ON and floats and floats <= exact):
                exact.update(writes(node))
            elif any(((site.owner(name) or site).graph.id, name) in self._too_large for name in floats):
                self._too_large.update((site.graph.id, name) for name in writes(node) if not varying)
            elif self._is_chosen(site, node) and self._is_plain(site, (*node.inputs, *node.outputs)):
                self._allow(site, node, self._allowed(site, node))

    def _allow(self, site: Site, node: Node, slots: Slots) -> None:
        self.slots[node.id] = Slots(
            frozenset(at for at in slots.inputs if self.element(site, node.inputs[at]) == FLOAT),
            frozenset(at for at in slots.outputs if self.element(site, node.outputs[at]) == FLOAT),
        )

    def _is_chosen(self, site: Site, node: Node) -> bool:
        around = [node, *(each.holder for each in site.outward() if each.holder)]
        return self._chosen is None or any(each.id in self._chosen for each in around)

    def _is_kept(self, node: Node) -> bool:
        # onnxruntime cannot add up scattered float16.
        is_sum = (
            node.op_type.startswith("Scatter") and (how := node.attribute("reduction")) and how.s != b"none"
        )
        return node.op_type in (*self._keep, *_NEED_FLOAT32) or bool(is_sum or domain_key(node.domain))

    def _allowed(self, site: Site, node: Node) -> Slots:
        if bodies := list(site.bodies(node)):
            if not all(self._is_plain(it, (*it.graph.input_names, *it.graph.output_names)) for it in bodies):
                return Slots()
            self.graphs.update(each.graph.id for each in bodies)
            return _all(node)
        if any(each.reference for each in node.attributes) and node.op_type in (
            "Cast",
            "Constant",
            "ConstantOfShape",
        ):
            return Slots()
        return _by_schema(node.op_type, site.opset("") or 0, len(node.inputs), len(node.outputs))


def _all(node: Node) -> Slots:
    return Slots(frozenset(range(len(node.inputs))), frozenset(range(len(node.outputs))))


@cache
def _by_schema(op_type: str, opset: int, input_count: int, output_count: int) -> Slots:
    import onnx

    if not onnx.defs.has(op_type, opset):
        return Slots()
    schema = onnx.defs.get_schema(op_type, opset)
    able = {it.type_param_str for it in schema.type_constraints if "tensor(float16)" in it.allowed_type_strs}
    inputs, outputs = (
        [formal[min(at, len(formal) - 1)].type_str for at in range(count)] if formal else []
        for formal, count in ((schema.inputs, input_count), (schema.outputs, output_count))
    )
    if op_type in ("Cast", "Constant", "ConstantOfShape"):  # an attribute gives their type
        return Slots(outputs=frozenset({0} if opset >= 9 else ()))
    # A region of interest holds coordinates.
    able -= {"T2"} if op_type == "Resize" else set()
    return Slots(
        frozenset(at for at, name in enumerate(inputs) if name in able),
        frozenset(at for at, name in enumerate(outputs) if name in able and name in inputs),
    )
