"""Going through a model as a run would, with what is known without its inputs.

Nodes that do the same to equal inputs share one result, so a repeated layer costs a look-up for each node.

Given the frame of another version of a graph, the interpreter visits only the nodes that differ, and goes
downstream from them until values stop changing. If that is much of the graph, going through all nodes is
quicker. The result is the same as from scratch.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from onnxgraft.model.graph import progress
from onnxgraft.model.graph.constants import constant_of
from onnxgraft.model.graph.index import Index, index_of
from onnxgraft.model.graph.records import Function, Graph, GraphId, Model, Node, Opset, domain_key
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import Dim, Type, fixed_size, symbol_of
from onnxgraft.model.inference.abstract_value import UNKNOWN, AbstractValue, from_type, from_weight
from onnxgraft.model.inference.control_flow import infer_control_flow
from onnxgraft.model.inference.frames import Context, Frame, NodeResult, Reach
from onnxgraft.model.inference.infer_node import Outcome, drop_idle_details, zeros_may_stand_in
from onnxgraft.model.inference.invented_symbols import has_gaps, name_gaps
from onnxgraft.model.inference.operation import Operation, Opsets
from onnxgraft.model.inference.operation_table import OperationTable, bind_arguments
from onnxgraft.model.inference.renaming import RenamingMemo
from onnxgraft.model.inference.symbolic_dims import Origin, Size, symbol
from onnxgraft.model.inference.type_conversion import to_plain_type

Values = tuple[AbstractValue, ...]
_UNKNOWNS = itertools.repeat(UNKNOWN)
_PATCHED_SHARE, _ALWAYS_PATCHED = 32, 500  # a frame is patched for one node in 32, or for this many


class Baseline(NamedTuple):
    """A finished pass through a model, from which a pass through another version can start."""

    frame: Frame  # of the main graph
    functions: tuple[Function, ...]
    trust_declarations: bool


class ShapeInterpreter:
    """Makes one pass through one model."""

    def __init__(self, model: Model, *, trust_declarations: bool = False) -> None:
        """With `trust_declarations`, the sizes that the file declares for custom operators are believed."""
        self.model = model
        self._functions = {function.key: function for function in model.functions}
        self._trust_declarations = trust_declarations
        self._operations = OperationTable()
        self._results: dict[tuple[Operation, Values], NodeResult] = {}
        self._renaming = RenamingMemo()
        # Whether the special nodes of an earlier frame have to be visited even if their inputs are the same.
        self._revisits_special = False

    def run(self, given: Mapping[str, AbstractValue], baseline: Baseline | None = None) -> Baseline:
        """Infer the model. Weights that are not `given` as inputs are constant."""
        model, earlier = self.model, None
        if baseline and {function.key for function in baseline.functions} == self._functions.keys():
            earlier = baseline.frame
            self._revisits_special = (
                baseline.functions is not model.functions
                or baseline.trust_declarations != self._trust_declarations
            )
        frame = self.infer_graph(model.graph, Context(versions_of(model.opsets)), given, earlier)
        return Baseline(frame, model.functions, self._trust_declarations)

    def infer_graph(
        self, graph: Graph, context: Context, given: Mapping[str, AbstractValue], earlier: Frame | None
    ) -> Frame:
        index = index_of(graph)
        if not earlier or earlier.context != context:
            return self._sweep(Frame(index, context, given), None, ())
        is_stale = self._revisits_special and earlier.special
        if earlier.index.graph is graph and earlier.given == given and not is_stale:
            return earlier
        due = self._find_outdated_nodes(earlier, index)
        if earlier.is_regular and index.is_sorted and (frame := self._patch(earlier, index, given, due)):
            return frame
        return self._sweep(Frame(index, context, given), earlier, due)

    def _find_outdated_nodes(self, earlier: Frame, index: Index) -> set[Node]:
        """The nodes whose earlier results do not hold even for the same inputs."""
        due = set(index.changes_since(earlier.index).added)
        if self._revisits_special:
            due.update(index.nodes[node_id] for node_id in earlier.special & index.nodes.keys())
        new, old = index.declared_types, earlier.index.declared_types
        if new is not old:
            redeclared = [name for name, type_ in new.items() if old.get(name) is not type_]
            for name in (*redeclared, *(old.keys() - new.keys())):
                due.update(_makers(index, name))
        return due

    def _sweep(self, frame: Frame, earlier: Frame | None, due: Iterable[Node]) -> Frame:
        """Fill an empty frame. Nodes that are not due keep their earlier results for the same inputs."""
        index, values, results = frame.index, frame.values, frame.results
        for name in progress.cancellable(index.weights):
            values[name] = _read_weight(index, name, earlier)
        values.update(frame.given)
        kept = earlier.results.copy() if earlier else {}
        for node_id in (*earlier.special, *(node.id for node in due)) if earlier else ():
            kept.pop(node_id, None)
        frame.is_regular = index.is_sorted
        for node in progress.cancellable(sort_topologically(index.graph).nodes):
            inputs = tuple(map(values.get, node.inputs, _UNKNOWNS))
            result = kept.get(node.id)
            if result is None or result.inputs != inputs:
                op = result.operation if result else self._operations.find(node, frame.context)
                result = self.visit(node, op, inputs, frame, earlier)
            results[node.id] = result
            outputs = result.outputs
            for slot, name in enumerate(node.outputs):
                if name in values:
                    frame.is_regular = False
                if name:
                    values[name] = outputs[slot]
        return frame

    def _patch(
        self, earlier: Frame, index: Index, given: Mapping[str, AbstractValue], outdated: set[Node]
    ) -> Frame | None:
        """Patch a copy of an earlier frame. None if much has changed, or the graph defines a name twice."""
        limit = max(_ALWAYS_PATCHED, len(index.graph.nodes) // _PATCHED_SHARE)
        if len(outdated) > limit:
            return None
        frame = Frame(index, earlier.context, given, earlier.values.copy(), earlier.results.copy())
        for node in index.changes_since(earlier.index).removed:
            del frame.results[node.id]
        frame.special = earlier.special & frame.results.keys()
        due = set(outdated)
        for name in {*index.names_touched_since(earlier.index), *given, *earlier.given}:
            is_source = name in given or name in index.weights
            if len(_makers(index, name)) + is_source > 1:
                return None
            if name not in index.producers and _reset_source(frame, earlier, name):
                due.update(index.readers.get(name, ()))
        return frame if self._propagate(frame, earlier, due, limit) else None

    def _propagate(self, frame: Frame, earlier: Frame, due: set[Node], limit: int) -> bool:
        """Visit these nodes in order, and each reader of a value that changes. False past the limit."""
        index, values = frame.index, frame.values
        queue = sorted(index.positions[node.id] for node in due)
        while queue and len(due) <= limit:
            position = heapq.heappop(queue)
            if position % progress.ITEMS_PER_CHECK == 0:
                progress.check_cancelled()
            node = index.graph.nodes[position]
            frame.special.discard(node.id)
            inputs = tuple(map(values.get, node.inputs, _UNKNOWNS))
            op = self._operations.find(node, frame.context)
            result = frame.results[node.id] = self.visit(node, op, inputs, frame, earlier)
            for name, value in zip(node.outputs, result.outputs, strict=True):
                if not name or values.get(name) == value:
                    continue
                values[name] = value
                for reader in index.readers.get(name, ()):
                    if reader not in due:
                        due.add(reader)
                        heapq.heappush(queue, index.positions[reader.id])
        return not queue

    def visit(
        self, node: Node, op: Operation, inputs: Values, frame: Frame, earlier: Frame | None
    ) -> NodeResult:
        """Infer one node. If it is special, that is noted in the frame."""
        result = self._results.get((op, inputs)) or self._infer(node, op, inputs, frame, earlier)
        if result.is_plain and (
            result.is_typed or frame.index.declared_types.keys().isdisjoint(node.outputs)
        ):
            return result
        return self._complete(node, result, frame)

    def infer_node(self, op: Operation, inputs: Values) -> Outcome:
        return self._renaming.infer_node(op, inputs)

    def _infer(
        self, node: Node, op: Operation, inputs: Values, frame: Frame, earlier: Frame | None
    ) -> NodeResult:
        """The result of a node whose like has not been seen, before its gaps are filled."""
        if frame.context.path:
            node = bind_arguments(node, frame.context.arguments)
        if self._functions and (function := self._functions.get(node.key)):
            outcome, frames = self._infer_call(node, function, inputs, frame, _inner_frames(node, earlier))
            return NodeResult(op, inputs, outcome.outputs, outcome, frames)
        if node.attributes and any(node.bodies()):
            outcome, frames = self._infer_bodies(node, op, inputs, frame, _inner_frames(node, earlier))
            return NodeResult(op, inputs, outcome.outputs, outcome, frames)
        if not inputs and (weight := constant_of(node)):
            return self._remember(op, inputs, Outcome((from_weight(weight),)))
        needed = drop_idle_details(op, inputs)
        if needed == inputs:
            return self._remember(op, inputs, self.infer_node(op, inputs))
        like = self._results.get((op, needed)) or self._remember(op, needed, self.infer_node(op, needed))
        if like.outcome.mismatch and not zeros_may_stand_in(inputs):
            return self._remember(op, inputs, self.infer_node(op, inputs))
        result = self._results[op, inputs] = NodeResult._make((op, inputs, *like[2:]))
        return result

    def _remember(self, op: Operation, inputs: Values, outcome: Outcome) -> NodeResult:
        is_plain, is_typed = not outcome.mismatch, True
        for value in outcome.outputs:
            is_typed = is_typed and value.is_typed
            if has_gaps(value) or (value.dims is None and not value.other and op.is_opaque):
                is_plain = False
        result = NodeResult(op, inputs, outcome.outputs, outcome, (), is_plain, is_typed)
        self._results[op, inputs] = result
        return result

    def _complete(self, node: Node, result: NodeResult, frame: Frame) -> NodeResult:
        op = result.operation
        is_opaque = not result.frames and op.is_opaque
        if result.frames or result.outcome.mismatch or is_opaque:
            frame.special.add(node.id)
        outputs = list(result.outputs)
        for slot, name in enumerate(node.outputs):
            outputs[slot] = self._complete_value(name, outputs[slot], op, frame, is_opaque)
        return NodeResult(op, result.inputs, tuple(outputs), result.outcome, result.frames)

    def _complete_value(
        self, name: str, value: AbstractValue, op: Operation, frame: Frame, is_opaque: bool
    ) -> AbstractValue:
        """Fill in an output from its declaration where inference cannot know, and name its unknown sizes."""
        declared = frame.index.declared_types.get(name) if is_opaque or not value.is_typed else None
        if declared and is_opaque and self._trust_declarations:
            value = _fill_gaps(value, from_type(to_plain_type(declared, _declared_size)))
        elif declared and not value.is_typed:
            return name_gaps(_rank_of(declared), op.op_type, name, frame.context, is_lost=True)
        return name_gaps(value, op.op_type, name, frame.context)

    def _infer_call(
        self, call: Node, function: Function, inputs: Values, frame: Frame, latest: dict[GraphId, Frame]
    ) -> tuple[Outcome, tuple[Frame, ...]]:
        outer = frame.context
        context = outer._replace(
            opsets=tuple((dict(outer.opsets) | dict(versions_of(function.opsets))).items()),
            path=(*outer.path, _name_of(call)),
            arguments=(*function.defaults, *call.attributes),
        )
        given = dict(zip(function.input_names, inputs, strict=False))
        inner = self.infer_graph(function, context, given, latest.get(function.id))
        outputs = [*_outputs_of(inner), *[UNKNOWN] * len(call.outputs)]
        return Outcome(tuple(outputs[: len(call.outputs)])), (inner,)

    def _infer_bodies(
        self, node: Node, op: Operation, inputs: Values, frame: Frame, latest: dict[GraphId, Frame]
    ) -> tuple[Outcome, tuple[Frame, ...]]:
        outer = frame.context
        bodies = [body for _, body in node.bodies()]

        def enter(body: Graph, arguments: Sequence[AbstractValue], reach: Reach) -> list[AbstractValue]:
            context = outer._replace(
                path=(*outer.path, f"{_name_of(node)}.{bodies.index(body)}"),
                reach=min(outer.reach, reach),
                origin=outer.origin if node.is_op("If") else Origin.ITERATION,
            )
            given = {name: frame.values[name] for name in index_of(body).free_names if name in frame.values}
            for slot, info in enumerate(body.inputs):
                value = arguments[slot] if slot < len(arguments) else UNKNOWN
                value = value if value.is_typed else _rank_of(info.type)
                given[info.name] = name_gaps(value, node.op_type, info.name, context)
            latest[body.id] = self.infer_graph(body, context, given, latest.get(body.id))
            return _outputs_of(latest[body.id])

        outcome = infer_control_flow(node, op, inputs, enter, outer)
        return outcome, tuple(latest[body.id] for body in bodies)


def versions_of(opsets: Iterable[Opset]) -> Opsets:
    return tuple({domain_key(opset.domain): opset.version for opset in opsets}.items())


def _makers(index: Index, name: str) -> tuple[Node, ...]:
    return index.producers.get(name, ())


def _read_weight(index: Index, name: str, earlier: Frame | None) -> AbstractValue:
    weight = index.weights[name]
    if (
        earlier
        and earlier.is_regular
        and earlier.index.weights.get(name) is weight
        and name not in earlier.given
    ):
        return earlier.values[name]
    return from_weight(weight)


def _reset_source(frame: Frame, earlier: Frame, name: str) -> bool:
    """Look up anew a name that no node makes. True if its value has changed."""
    if name in frame.given:
        frame.values[name] = frame.given[name]
    elif name in frame.index.weights:
        frame.values[name] = _read_weight(frame.index, name, earlier)
    else:
        frame.values.pop(name, None)
    return frame.values.get(name) != earlier.values.get(name)


def _name_of(node: Node) -> str:
    return next(filter(None, node.outputs), "")


def _inner_frames(node: Node, outer: Frame | None) -> dict[GraphId, Frame]:
    result = outer and outer.results.get(node.id)
    return {frame.index.graph.id: frame for frame in result.frames} if result else {}


def _outputs_of(frame: Frame) -> list[AbstractValue]:
    return [frame.values.get(info.name, UNKNOWN) for info in frame.index.graph.outputs]


def _declared_size(dim: Dim) -> Size | None:
    name = symbol_of(dim)
    return symbol(name) if dim.size is None and name and "unk__" not in name else fixed_size(dim)


def _rank_of(declared: Type | None) -> AbstractValue:
    """A declared type without its sizes, which are often stale."""
    plain = to_plain_type(declared, lambda _: None)
    return from_type(plain._replace(dims=None) if plain.containers else plain)


def _fill_gaps(value: AbstractValue, declared: AbstractValue) -> AbstractValue:
    if not value.is_typed or (value.dims is None and value.element == declared.element):
        return declared
    if value.dims is None or declared.dims is None or len(value.dims) != len(declared.dims):
        return value
    pairs = zip(value.dims, declared.dims, strict=True)
    return value._replace(dims=tuple(other if size is None else size for size, other in pairs))
