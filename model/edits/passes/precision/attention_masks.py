"""Finding attention masks: huge constants that only hide scores from a Softmax.

Any large number hides them, so a mask can be float16 with a smaller one. A huge constant that is put to
any other use must keep its value, and so stays in float32.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxgraft.model.edits.passes.precision.constant_ranges import MASK, ConstantRanges
from onnxgraft.model.edits.passes.precision.dataflow import Dataflow, Step, Value
from onnxgraft.model.edits.passes.precision.float16_operators import RANGE_KEEPING
from onnxgraft.model.execution.input_usage import name_matches
from onnxgraft.model.operators.element_types import BOOL
from onnxgraft.model.operators.traits import CASTING, COMPARING, SHAPE_READING, Operators

# A mask may pass through these on its way to a Softmax.
_CARRYING = RANGE_KEEPING | Operators("Add Div Max Min Mul Neg Sub Sum")
_MASK_CONSUMING = Operators("Attention Softmax")
_CONSTANT_MAKING = Operators("Constant ConstantOfShape")
_ATTENTION_MASK_SLOT = 3
_MOST_SCALED_DOWN = 64  # the factor by which a mask may shrink, as when scores are divided by √(head width)


@dataclass(eq=False)
class Mask:
    """Constants that meet on their way to Softmaxes, and the values and steps that carry them."""

    constants: set[Value] = field(default_factory=set)
    values: set[Value] = field(default_factory=set)
    steps: set[Step] = field(default_factory=set)


class MaskFinder:
    """Finds a model's masks, and its indicators: the values of 0 and ±1 that say where a mask applies."""

    def __init__(self, flow: Dataflow, constants: ConstantRanges) -> None:
        self._flow, self._constants = flow, constants
        self._indicators: set[Value] = set()
        self._candidates = {value for value, sizes in constants.own.items() if sizes.may_be_mask}
        if not self._candidates:
            return  # indicators matter only beside a mask
        graph = flow.model.graph
        self._indicators.update((graph.id, name) for name in graph.input_names if name_matches(name, "mask"))
        for step in flow.steps:
            if self._makes_indicator(step):
                self._indicators.update(step.makes.values())

    def is_indicator(self, value: Value) -> bool:
        """Whether the value seems to hold only 0 and ±1."""
        sizes = self._constants.moved.get(value)
        return value in self._indicators or bool(sizes and sizes.largest in (0, 1) and sizes.smallest >= 1)

    def _makes_indicator(self, step: Step) -> bool:
        data = step.data
        if step.op_type in CASTING and not data:
            return not self._is_count(step)
        if step.op_type == "Sub" and any(map(self._is_constant_indicator, data)):
            # In `1 - x`, an input of any name is taken for an indicator.
            return all(self.is_indicator(value) or value not in self._flow.producers for value in data)
        return step.op_type in _CARRYING and bool(data) and all(map(self.is_indicator, data))

    def _is_constant_indicator(self, value: Value) -> bool:
        return self._constants.is_fixed(value) and self.is_indicator(value)

    def _is_count(self, cast: Step) -> bool:
        """Whether a Cast reads computed integers, rather than booleans, constants or a rearranged input."""
        site, name = cast.site, cast.node.inputs[0]
        while self._flow.element(site, name) != BOOL:
            owner = site.owner(name)
            producers = owner.index.producers.get(name) if owner else None
            if not producers:
                return False
            node = producers[0]
            if not node.inputs or not (node in RANGE_KEEPING or node.is_op("Sub")):
                return node not in _CONSTANT_MAKING
            name = node.inputs[-1] if node.is_op("Sub") or node.is_op("Where") else node.inputs[0]
        return False

    def find_masks(self) -> Iterator[Mask]:
        """The groups of huge constants that reach a Softmax, and are put to no other use."""
        carried = self._spread(self._candidates)
        outputs = {(self._flow.model.graph.id, name) for name in self._flow.model.graph.output_names}
        for mask in self._group(carried):
            uses = {step for value in mask.values for step in self._flow.readers[value]}
            is_only_a_mask = outputs.isdisjoint(mask.values) and all(
                self._is_mask_use(step, mask) for step in uses
            )
            if is_only_a_mask and any(step.op_type in _MASK_CONSUMING for step in uses):
                mask.steps = {step for step in uses if step.op_type in _CARRYING or step.op_type in COMPARING}
                yield mask

    def _spread(self, sources: set[Value]) -> set[Value]:
        """These values, and all that their numbers are carried into."""
        carried, todo = set(sources), list(sources)
        while todo:
            for step in self._flow.readers[todo.pop()]:
                fresh = set(step.makes.values()) - carried if step.op_type in _CARRYING else set()
                carried |= fresh
                todo += fresh
        return carried

    def _group(self, carried: set[Value]) -> Iterator[Mask]:
        """Split the carried values into connected groups. A group is a mask as a whole, or not at all."""
        left = set(carried)
        while left:
            todo = [left.pop()]
            mask = Mask(values=set(todo))
            while todo:
                value = todo.pop()
                for step in filter(None, (self._flow.producers.get(value), *self._flow.readers[value])):
                    near = left.intersection((*step.data, *step.makes.values()))
                    left -= near
                    mask.values |= near
                    todo += near
            mask.constants = mask.values & self._candidates
            yield mask

    def _is_mask_use(self, step: Step, mask: Mask) -> bool:
        """Whether a step that reads a mask would do the same with smaller huge numbers."""
        others = [value for value in step.data if value not in mask.values]
        sizes = self._constants.moved.get(others[0]) if others else None
        if step.op_type == "Attention":
            return {port.slot for port, value in step.reads.items() if value in mask.values} <= {
                _ATTENTION_MASK_SLOT
            }
        if step.op_type == "Mul":
            is_scale = bool(sizes and sizes.smallest >= 1 / _MOST_SCALED_DOWN and sizes.largest <= 1)
            return is_scale or (bool(others) and self.is_indicator(others[0]))
        if step.op_type == "Div":
            is_scale = bool(sizes and sizes.smallest >= 1 and sizes.largest <= _MOST_SCALED_DOWN)
            return is_scale and step.input(1) == others[0]
        if step.op_type in COMPARING:
            return not others or bool(sizes and sizes.largest < MASK / _MOST_SCALED_DOWN)
        if step.op_type in CASTING and not step.makes:
            return self._flow.element(step.site, step.node.outputs[0]) == BOOL
        return any(step.op_type in harmless for harmless in (_CARRYING, SHAPE_READING, _MASK_CONSUMING))
