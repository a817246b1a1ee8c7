"""Finding where a model hard-codes the sizes that it was exported with.

The model is inferred twice: as it is, and with a symbol for each size that is to change. If a node combines
such a symbol with a constant that equals its old size, a detector proposes a fix, and inference goes on as if
the fix had been made. At the old sizes, every fix computes what the node did before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from onnxgraft.model.graph.records import Function, Graph, GraphId, Model, Node
from onnxgraft.model.inference.abstract_value import INTEGERS, AbstractValue
from onnxgraft.model.inference.frames import Context, Frame, NodeResult, Reach
from onnxgraft.model.inference.hardcoded_sizes.detectors import OldSizes, Proposal, Suspect, detect
from onnxgraft.model.inference.hardcoded_sizes.monomials import as_monomial, coefficient_of, factors_of
from onnxgraft.model.inference.hardcoded_sizes.size_fix import SizeFix
from onnxgraft.model.inference.infer import infer, run_interpreter
from onnxgraft.model.inference.infer_node import Outcome
from onnxgraft.model.inference.input_shapes import Shapes, describe_inputs
from onnxgraft.model.inference.interpreter import ShapeInterpreter, Values
from onnxgraft.model.inference.operation import Operation

_Path = tuple[str, ...]


def find_hardcoded_sizes(model: Model, old: Shapes, free: Shapes) -> dict[int, list[SizeFix]]:
    """By node id, the fixes for nodes that count on sizes that are numbers in `old` and symbols in `free`."""
    before, after = describe_inputs(model, old), describe_inputs(model, free)
    pairs = [(before[name].dims, value.dims) for name, value in after.items()]
    shapes = [(was, now) for was, now in pairs if was and now]
    sizes = OldSizes(
        batches={was[0] for was, now in shapes if was[0] != now[0]},
        lengths={size for was, now in shapes for size in was[1:] if size not in now[1:]},
    )
    finder = _HardcodedSizeFinder(model, infer(model, shapes=old).frames, sizes)
    run_interpreter(finder, after)
    return finder.fixes()


class _HardcodedSizeFinder(ShapeInterpreter):
    def __init__(
        self, model: Model, old_frames: Mapping[GraphId, Collection[Frame]], sizes: OldSizes
    ) -> None:
        super().__init__(model)
        self._old_frames = {frame.context.path: frame for frames in old_frames.values() for frame in frames}
        self._sizes = sizes
        self._frames: dict[_Path, Frame] = {}
        self._found: dict[int, dict[_Path, list[SizeFix]]] = {}
        self._sound: set[object] = set()

    def fixes(self) -> dict[int, list[SizeFix]]:
        """A node in a function can be fixed only if all calls need the same."""
        found = {}
        for node_id, by_call in self._found.items():
            first, *others = by_call.values()
            if any(fixes != first for fixes in others):
                reason = "hard-codes a size that differs between calls; inline its function first"
                found[node_id] = [SizeFix(reason)]
            elif first:
                found[node_id] = first
        return found

    def infer_graph(
        self, graph: Graph, context: Context, given: Mapping[str, AbstractValue], earlier: Frame | None
    ) -> Frame:
        """Always from scratch, so that a frame holds only the values made before the node in hand."""
        return super().infer_graph(graph, context, given, None)

    def infer_node(self, op: Operation, inputs: Values) -> Outcome:
        outcome = super().infer_node(op, inputs)
        return outcome._replace(outputs=tuple(map(_with_monomials, outcome.outputs)))

    def visit(
        self, node: Node, op: Operation, inputs: Values, frame: Frame, earlier: Frame | None
    ) -> NodeResult:
        path = frame.context.path
        self._frames[path] = frame
        old = self._old_frames[path].results.get(node.id)
        proposals = self._inspect(node, inputs, old, frame.context) if old and inputs else []
        if proposals or path:
            self._found.setdefault(node.id, {})[path] = [fix for fix, _ in proposals]
        for fix, fixed_input in proposals:
            if fix.slot is not None and fixed_input:
                inputs = (*inputs[: fix.slot], fixed_input, *inputs[fix.slot + 1 :])
        return super().visit(node, op, inputs, frame, earlier)

    def _inspect(self, node: Node, inputs: Values, old: NodeResult, context: Context) -> list[Proposal]:
        """The node's fixes. There are none if a node that was like it at both sizes had none."""
        likeness = id(old.outcome), id(old.outputs), context.reach
        if (likeness, inputs) in self._sound or (likeness, _without_floats(inputs)) in self._sound:
            return []
        self._learn_numbers(inputs, old.inputs)
        proposals = []
        if not old.operation.domain and context.reach > Reach.NEVER:
            visible_values = partial(self._visible_values, context.path)
            proposals = detect(Suspect(node, old.operation, inputs, old, self._sizes, visible_values))
        if not proposals:
            self._sound.add((likeness, _without_floats(inputs)))
        return proposals

    def _learn_numbers(self, inputs: Values, old_inputs: Values) -> None:
        """Note the number that each new symbol stands in for."""
        numbers = self._sizes.numbers
        for new, was in zip(inputs, old_inputs, strict=True):
            for size, number in zip(new.dims or (), was.dims or (), strict=False):
                factors = factors_of(size)
                if len(factors) == 1 and factors[0] not in numbers and isinstance(number, int) and number:
                    numbers[factors[0]] = int(number / coefficient_of(size))
                    self._sound.clear()  # the detectors now know more

    def _visible_values(self, path: _Path) -> Iterator[tuple[str, AbstractValue]]:
        frame = self._frames[path]
        if path and not isinstance(frame.index.graph, Function):
            outer = self._visible_values(path[:-1])
            yield from ((name, value) for name, value in outer if not frame.index.defines(name))
        yield from frame.values.items()


def _without_floats(values: Values) -> Values:
    """Only integers bear on whether a node hard-codes a size."""
    return tuple(
        value if value.content is None or value.element in INTEGERS else value.without_elements()
        for value in values
    )


def _with_monomials(value: AbstractValue) -> AbstractValue:
    return value._replace(
        dims=value.dims and tuple(map(as_monomial, value.dims)),
        terms=value.terms and tuple(map(as_monomial, value.terms)),
    )
