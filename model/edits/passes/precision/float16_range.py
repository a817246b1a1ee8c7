"""Finding the values whose numbers may be out of float16's range.

A risk starts at a step such as an Exp or a Cast from integers. It is followed forward until the numbers are
ordinary again, as after a norm, and the steps on its way stay in float32.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from enum import IntEnum

from onnxgraft.model.edits.passes.precision.constant_ranges import LARGEST, ConstantRanges
from onnxgraft.model.edits.passes.precision.dataflow import Dataflow, Step, Value
from onnxgraft.model.edits.passes.precision.float16_operators import (
    AVERAGING,
    BOUNDED,
    GROWING,
    MULTIPLYING,
    PRODUCTS,
    RANGE_KEEPING,
)
from onnxgraft.model.graph.types import element_info
from onnxgraft.model.operators.traits import CASTING, SHAPE_READING, Operators

_COUNTING = Operators("DynamicQuantizeLinear Range")
_SEEDING = CASTING | _COUNTING | MULTIPLYING | GROWING | Operators("Mul Pow")  # a risk may start at these
_TAKING_EPSILON = Operators("Add Clip Max Sub Sum")
# A square is part of a norm if it reaches one of `_SUMMING` in a few steps, through `_BEFORE_A_SUM`.
_SUMMING = AVERAGING | Operators("CumSum Log ReduceSum Sqrt")
_BEFORE_A_SUM = RANGE_KEEPING | Operators("Add Div Mul Sub")
_STEPS_TO_A_SUM = 3


class Risk(IntEnum):
    """Why a value should be float32. Steps that read it stay in float32."""

    NONE = 0
    UPCAST = 1  # the model casts it to float32 on purpose
    LARGE = 2  # it follows from a square, a sum, an exponential or a tiny epsilon
    INTEGER = 3  # it follows from integers, and float16 cannot count past 2,048
    EXTREME = 4  # it follows from a number that float16 cannot hold. Mixing does not end this one.


class RangeAnalysis:
    """The risks in a model. `masked` are the constants and steps of attention masks, which are harmless.

    Attributes:
        values: The risk of each value that has one.
        steps: The steps that have to stay in float32, each with the risk that is the reason.
    """

    def __init__(self, flow: Dataflow, constants: ConstantRanges, masked: Collection[Value | Step]) -> None:
        self._flow, self._constants, self._masked = flow, constants, masked
        self.steps: dict[Step, Risk] = {}
        self.values: dict[Value, Risk] = {}
        for value, sizes in constants.own.items():
            if sizes.largest > LARGEST and value not in masked:
                self.values[value] = Risk.EXTREME
        self._seeds = dict(self._find_seeds())
        while self._propagate():  # loops and functions carry values back to earlier steps
            pass

    def _find_seeds(self) -> Iterator[tuple[Step, Risk]]:
        """The steps at which a risk starts."""
        tiny, seeding = self._constants.tiny, set(self._flow.steps_of(_SEEDING))
        for step in self._flow.steps:
            if not tiny.isdisjoint(step.reads.values()) and self._constants.too_small_for(step):
                yield step, Risk.LARGE if step.op_type in _TAKING_EPSILON else Risk.EXTREME
            elif step not in seeding:
                continue
            elif step.op_type in CASTING and step.makes and not step.data:
                yield step, self._risk_of_cast(step)
            elif step.op_type in _COUNTING:
                yield step, Risk.INTEGER
            elif step.op_type in MULTIPLYING:
                yield step, Risk.EXTREME
            elif step.op_type in GROWING:
                yield step, Risk.LARGE
            elif self._is_square(step) and self._is_summed(step):
                yield step, Risk.LARGE
                self.steps.update(dict.fromkeys(self._find_centering(step), Risk.LARGE))

    def _risk_of_cast(self, cast: Step) -> Risk:
        """The risk that a Cast to float32 from another type starts."""
        source = element_info(self._flow.element(cast.site, cast.node.inputs[0]))
        if "int" in source.name:
            return Risk.INTEGER if source.bits > 8 else Risk.NONE
        is_weight = all(map(self._constants.is_fixed, cast.makes.values()))
        is_narrow = source.name == "bool" or (is_weight and source.name == "float16")
        return Risk.NONE if is_narrow else Risk.LARGE

    def _is_square(self, step: Step) -> bool:
        is_product = step.op_type == "Mul" and len(step.reads) == 2 and len(set(step.data)) == 1
        return is_product or step.op_type == "Pow"

    def _is_summed(self, square: Step) -> bool:
        """Whether a square is soon added up, as in a norm or a variance."""
        near = [square]
        for _ in range(_STEPS_TO_A_SUM):
            near = [reader for step in near for reader in self._flow.readers_of(step)]
            if any(step.op_type in _SUMMING or self._adds_squares(step) for step in near):
                return True
            near = [step for step in near if step.op_type in _BEFORE_A_SUM]
        return False

    def _adds_squares(self, step: Step) -> bool:
        terms = [self._flow.producers.get(value) for value in step.data]
        return step.op_type in ("Add", "Sum") and all(term and self._is_square(term) for term in terms)

    def _find_centering(self, square: Step) -> Iterator[Step]:
        """The steps that compute the mean which a norm squares, or subtracts before it squares."""
        producers = self._flow.producers
        step = producers.get(square.input(0) or (square.site.graph.id, ""))
        while step and step.op_type == "Cast" and step.data:
            step = producers.get(step.data[0])
        if step and step.op_type in AVERAGING:
            yield step
        elif step and step.op_type == "Sub":
            means = [mean for mean in map(producers.get, step.data) if mean and mean.op_type in AVERAGING]
            if means:
                yield from (step, *means)

    def _propagate(self) -> bool:
        """Carry the risks through all steps once. True if that changed a value that an earlier step reads."""
        has_changed, seen = False, set[Step]()
        risky = self.values.keys()
        for step in self._flow.steps:
            seen.add(step)
            is_harmless = step not in self._seeds and step.op_type != "Cast" and risky.isdisjoint(step.data)
            if is_harmless or step in self._masked or step.op_type in SHAPE_READING:
                continue
            needed, made = self._judge(step)
            if needed > self.steps.get(step, Risk.NONE):
                self.steps[step] = needed
            for value in step.makes.values():
                if made > self.values.get(value, Risk.NONE):
                    self.values[value] = made
                    has_changed = has_changed or not seen.isdisjoint(self._flow.readers[value])
        return has_changed

    def _judge(self, step: Step) -> tuple[Risk, Risk]:
        """The risk for which the step needs float32, and the risk of its outputs."""
        op_type, seed = step.op_type, self._seeds.get(step, Risk.NONE)
        risks = [
            self.values.get(value, Risk.NONE)
            for value in step.data
            if value in self.values or not self._constants.is_fixed(value)
        ]
        highest, lowest = max(risks, default=Risk.NONE), min(risks, default=Risk.NONE)
        if op_type == "Cast" and step.data and step.makes and highest <= Risk.UPCAST:
            return Risk.NONE, self._risk_of_idle_cast(step, highest)
        has_weights = op_type in PRODUCTS and any(map(self._constants.is_large_weight, step.data))
        if op_type in PRODUCTS and highest == Risk.UPCAST and (has_weights or not lowest):
            return seed, seed  # the model's upcast ends at a product with ordinary numbers
        needed = max(highest, seed)
        if op_type in BOUNDED or not op_type or self._normalizes(step):
            return needed, seed if seed == Risk.LARGE else Risk.NONE
        if has_weights or (op_type == "Sqrt" and highest == Risk.INTEGER):
            return needed, seed
        if op_type == "Clip" and (clipped := step.input(0)):
            return needed, max(self.values.get(clipped, Risk.NONE), seed)  # a huge limit limits nothing
        if op_type in RANGE_KEEPING or highest == Risk.EXTREME:
            return needed, needed
        return needed, max(lowest, seed)  # mixing with an ordinary value gives an ordinary value

    def _risk_of_idle_cast(self, cast: Step, given: Risk) -> Risk:
        """The risk after a Cast from float32 to float32.

        Exports have these in pairs: `.float()` starts a stretch that needs float32, and `.to(dtype)` ends it.
        """
        is_closing = given or self._flow.producers.get(cast.data[0]) in self.steps
        return Risk.NONE if is_closing or self._constants.is_fixed(cast.data[0]) else Risk.UPCAST

    def _normalizes(self, step: Step) -> bool:
        """Whether the step divides by a sum or a norm, which brings a value back to the usual range."""
        numerator, divisor = step.input(0), step.input(1)
        if step.op_type != "Div" or not numerator or not divisor:
            return False
        is_computed = not self._constants.is_fixed(numerator) and not self._constants.is_fixed(divisor)
        return is_computed and self.values.get(divisor) in (Risk.LARGE, Risk.EXTREME)
