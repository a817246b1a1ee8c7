"""Converting from float32 to float16. Large weights are converted only as they are saved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnxgraft.model.analysis.types.overflow import (
    LARGEST,
    SMALLEST,
    Value,
    floats,
    is_beyond,
    misfits,
    tensors,
)
from onnxgraft.model.analysis.types.precision import HALF, Plan, Slots
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.parts.attributes import make_attribute
from onnxgraft.model.edits.vetting import refuse_broken, refuse_misspelt
from onnxgraft.model.files.arrays import raw_elements
from onnxgraft.model.files.sources import LARGE
from onnxgraft.model.files.storage import holding
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import mapped, rewrite, updated
from onnxgraft.model.graph.constants import FLOAT, constant_node, constant_of, find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.lookup import find_node
from onnxgraft.model.graph.names import FreshNames, kept_even_unread, pinned_names
from onnxgraft.model.graph.order import sorted_graph
from onnxgraft.model.graph.records import Graph, Model, Node, Tensor, ValueInfo, domain_key
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site, all_sites, main_site, root_sites
from onnxgraft.model.graph.types import TensorType
from onnxgraft.model.graph.words import counted, listed

_CAST_FROM = 6  # opset


@dataclass(frozen=True, kw_only=True)
class ConvertToFloat16(Edit):
    """Compute in float16 what is computed in float32, with Casts around the operators that need float32.

    A weight beyond float16's range stays float32 with its readers, unless it only stands for infinity: then
    it is clipped. `notes` names both, and the weights in which small numbers became zero.

    Args:
        nodes: Convert only these, and their bodies. By default, the whole model.
        keep_io: The model's inputs and outputs stay float32. With `nodes`, they always do.
        keep: More operators that are to stay in float32.
    """

    nodes: Sequence[NodeRef | str] = ()
    keep_io: bool = False
    keep: Sequence[str] = ()
    scope: Scope | str | None = None

    def apply(self, model: Model) -> Model:
        refuse_broken(model)
        refuse_misspelt(self.keep, {node.op_type for site in all_sites(model) for node in site.graph.nodes})
        opset = main_site(model).opset("") or 0
        if model.training or opset < _CAST_FROM:
            why = (
                "it has training graphs"
                if model.training
                else f"its standard opset is not {_CAST_FROM} or later"
            )
            raise EditError(f"Cannot convert this model to float16: {why}.")
        chosen = {find_node(model, node, self.scope)[1].id for node in self.nodes}
        conversion = _Conversion(model, Plan(model, chosen or None, self.keep, self.keep_io))
        graph, *functions = map(conversion.graph, root_sites(model))
        is_same = all(new is old for new, old in zip(functions, model.functions, strict=True))
        after = updated(model, graph=graph, functions=model.functions if is_same else tuple(functions))
        for root in root_sites(after):
            if root.opset("") is None and "" in root.domains:  # a function has got its first Cast
                after = root.within(after).with_opset("", opset)
        return after

    def notes(self, before: Model, after: Model) -> list[str]:
        halves = {value for value, tensor in tensors(after) if tensor.element == HALF}
        too_large, too_small = misfits(before)

        def converted(values: Iterable[Value]) -> list[str]:
            return [name for graph, name in values if halves & {(graph, name), (graph, _other(name, HALF))}]

        clipped, notes = converted(too_large), []
        kept = [
            name for (_, name), is_infinite in too_large.items() if not is_infinite and name not in clipped
        ]
        if kept and not self.nodes:
            notes.append(
                f"Weights that would overflow float16 stay float32, as do their readers: {listed(kept)}."
            )
        if clipped:
            notes.append(
                f"Values that overflow float16 were clipped to ±{LARGEST:,.0f} in {listed(clipped)}."
            )
        if flushed := converted(too_small):
            notes.append(
                f"Values too small for float16 became 0 in {listed(flushed)}. "
                "If the results suffer, keep the operators that read them in float32."
            )
        calls = ((site, node) for site in all_sites(before) for node in site.graph.nodes if not self.nodes)
        if custom := {it.op_type for site, it in calls if domain_key(it.domain) and not site.callee(it)}:
            notes.append(
                f"Operators outside the standard domain were not converted: {listed(sorted(custom))}."
            )
        if not self.nodes and before.functions and Plan(before, None, (), False).has_general_functions:
            notes.append("Functions were not converted: their types differ between calls, or are not known.")
        return notes

    def describe(self) -> str:
        return f"Convert {counted(len(self.nodes), 'node') if self.nodes else 'the model'} to float16"


def _other(name: str, element: int) -> str:
    return f"{name}_{'float16' if element == HALF else 'float32'}"


class _Conversion:
    """Each value keeps its name, in the type that its producer now gives. Other readers get a cast copy."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self._plan, self._names = plan, FreshNames(model)
        self._wanted: dict[Value, set[int]] = {}
        self._made: dict[Value, int] = {}  # of the values that were float32
        for site in all_sites(model):
            wishes = [(name, self._ends(site)) for name in site.index.outputs]
            wishes += ((name, FLOAT) for name in pinned_names(site))
            for node in site.graph.nodes:
                wishes += zip(node.inputs, self._reading(node), strict=True)
            for name, element in wishes:
                self._wanted.setdefault(_value(site, name), set()).add(element)

    def _ends(self, site: Site) -> int:
        return HALF if site.graph.id in self._plan.graphs else FLOAT

    def _reading(self, node: Node) -> list[int]:
        halves = self._plan.slots.get(node.id, Slots()).inputs
        return [HALF if at in halves else FLOAT for at in range(len(node.inputs))]

    def _is_halved(self, site: Site, name: str) -> bool:
        """For what could be made in either type: whether all readers want float16."""
        return self._plan.element(site, name) == FLOAT and self._wanted.get((site.graph.id, name)) == {HALF}

    def graph(self, site: Site) -> Graph:
        graph, id_, fed = sorted_graph(site.graph), site.graph.id, kept_even_unread(site)
        for name in site.index.defined():
            if self._plan.element(site, name) == FLOAT:
                is_input = name in site.index.inputs and (name in fed or name not in site.index.weights)
                is_dense = isinstance(site.index.weights.get(name), Tensor)
                self._made[id_, name] = (
                    self._ends(site)
                    if is_input
                    else HALF
                    if is_dense and self._is_halved(site, name)
                    else FLOAT
                )
        nodes: list[Node] = []
        copies: dict[str, str] = {}  # a value's name in its other type

        def read(name: str, element: int) -> str:
            if self._made.get(_value(site, name), element) == element:
                return name
            if name not in copies:
                copies[name] = self._names.like(_other(name, element))
                nodes.append(self._copy(site, name, copies[name], element))
            return copies[name]

        for done, node in enumerate(graph.nodes):
            progress.report(done, len(graph.nodes))
            # These take either type as it comes.
            is_easy = node.is_op("Cast") or node.is_op("Shape") or node.is_op("Size")
            inputs = node.inputs if is_easy else tuple(map(read, node.inputs, self._reading(node)))
            nodes += self._node(site, node, inputs, copies)

        def output(info: ValueInfo) -> ValueInfo:
            """A weight that is an output of the model keeps its name, and so its type."""
            if site.is_main or (name := read(info.name, self._ends(site))) == info.name:
                return self._declared(site, info)
            return replace(_as(info, self._ends(site)), name=name)

        outputs = mapped(graph.outputs, output)
        return updated(
            graph,
            nodes=graph.nodes if nodes == list(graph.nodes) else tuple(nodes),
            inputs=mapped(graph.inputs, partial(self._declared, site)),
            outputs=outputs,
            value_info=mapped(graph.value_info, partial(self._declared, site)),
            initializers=mapped(
                graph.initializers, lambda it: _halved(it) if self._made.get((id_, it.name)) == HALF else it
            ),
        )

    def _node(self, site: Site, node: Node, inputs: tuple[str, ...], copies: dict[str, str]) -> list[Node]:
        """The node, and after it a Cast for each output of the graph that it makes in the wrong type."""
        halves = self._plan.slots.get(node.id, Slots()).outputs
        if halves and node.op_type in ("Cast", "Constant", "ConstantOfShape"):
            half = _making_half(node) if self._is_halved(site, node.outputs[0]) else None
            node, halves = (half, halves) if half else (node, frozenset())
        bodies = {body.graph.id: body for body in site.bodies(node)}
        node = node.with_bodies(lambda body: self.graph(bodies[body.id]))
        outputs, casts = list(node.outputs), []
        for at, name in enumerate(node.outputs):
            if (site.graph.id, name) not in self._made:
                continue
            made = final = HALF if at in halves else FLOAT
            if name in site.index.outputs and made != (final := self._ends(site)):
                outputs[at] = copies[name] = self._names.like(_other(name, made))
                casts.append(self._cast(outputs[at], name, final))
            self._made[site.graph.id, name] = final
        is_same = inputs == node.inputs and not casts
        return [node if is_same else replace(node, inputs=inputs, outputs=tuple(outputs)), *casts]

    def _copy(self, site: Site, name: str, new: str, element: int) -> Node:
        """A small constant is copied, since a Cast would turn what overflows into infinity."""
        owner, weight = site.owner(name) or site, find_constant(site, name)
        is_small = (
            isinstance(weight, Tensor) and weight.byte_size < LARGE and name not in kept_even_unread(owner)
        )
        if isinstance(weight, Tensor) and is_small and element == HALF:
            return constant_node(_halved(weight), new)
        return self._cast(name, new, element)

    def _cast(self, old: str, new: str, element: int) -> Node:
        return Node("Cast", (old,), (new,), self._names.numbered("Cast"), (make_attribute("to", element),))

    def _declared(self, site: Site, info: ValueInfo) -> ValueInfo:
        return _as(info, HALF) if self._made.get(_value(site, info.name)) == HALF else info


def _as(info: ValueInfo, element: int) -> ValueInfo:
    return rewrite(info, TensorType, lambda it: replace(it, element=element))


def _value(site: Site, name: str) -> Value:
    return (site.owner(name) or site).graph.id, name


def _making_half(node: Node) -> Node | None:
    """For the operators whose attribute says what type they make."""
    if node.op_type == "Cast":
        return replace(
            node,
            attributes=mapped(node.attributes, lambda it: replace(it, i=HALF) if it.name == "to" else it),
        )
    zero = Tensor(element=FLOAT, dims=(1,), raw_data=bytes(4))
    held = (
        constant_of(node) if node.op_type == "Constant" else node.attributes[0].t if node.attributes else zero
    )
    return (
        replace(node, attributes=constant_node(_halved(held)).attributes)
        if isinstance(held, Tensor)
        else None
    )


def _halved(tensor: Tensor) -> Tensor:
    return holding(replace(tensor, element=HALF), _Halved(raw_elements(tensor), tensor.byte_size // 2))


@dataclass(frozen=True, eq=False)
class _Halved(wire.Payload):
    source: bytes | wire.Payload
    size: int

    def chunks(self) -> Iterator[bytes]:
        import numpy as np

        for values in floats(self.source):
            if self.size == 2 and 0 < abs(values[0]) < SMALLEST:  # an epsilon must not vanish
                values = np.copysign(SMALLEST, values)
            yield np.where(is_beyond(values), np.copysign(LARGEST, values), values).astype("<f2").tobytes()
