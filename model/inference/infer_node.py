"""The one step of inference: from what is known of a node's inputs to what is known of its outputs.

onnx gives the types, a shape rule adds symbolic sizes, and then the elements are followed: as symbols through
shape arithmetic, and by onnxruntime where all inputs are small constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from onnxgraft.model.graph.types import element_info
from onnxgraft.model.inference import ask_worker
from onnxgraft.model.inference.abstract_value import (
    INT64,
    INTEGERS,
    MAX_ELEMENTS,
    UNKNOWN,
    AbstractValue,
    drop_shape,
)
from onnxgraft.model.inference.data_propagation import propagate_data
from onnxgraft.model.inference.disputes import Dispute, find_dispute
from onnxgraft.model.inference.node_queries import Answer
from onnxgraft.model.inference.operation import Operation
from onnxgraft.model.inference.plain_type import Dims
from onnxgraft.model.inference.shape_rules.registry import NOT_APPLICABLE, SHAPE_RULES, ShapeMismatchError
from onnxgraft.model.inference.symbolic_dims import Size
from onnxgraft.model.operators import traits

Values = Sequence[AbstractValue]
_RULED_DESPITE_DISPUTE = traits.Operators("Attention Einsum")  # onnx is plainly wrong about these
# Beside an input that varies, the elements of a constant count for these whatever their type is,
_READING_ALL_ELEMENTS = frozenset(traits.SIZED_BY_FLOATS | traits.RESHAPING | traits.Operators("CastLike"))
# and for these not even if they are integers.
_READING_NO_ELEMENTS = frozenset(traits.BROADCASTING | traits.Operators("Gather"))


class Severity(Enum):
    """How sure it is that a node with a mismatch cannot run."""

    OFF_STANDARD = auto()  # onnx objects, but onnxruntime does not
    LOADING = auto()  # the kernel would run, but onnxruntime refuses the model if it infers these shapes
    SHAPES = auto()  # it fails once a run reaches it with these shapes
    TYPES = auto()  # it fails whatever the shapes are, so the model does not even load


class Mismatch(NamedTuple):
    severity: Severity
    reason: str

    @property
    def stops_a_run(self) -> bool:
        return self.severity in (Severity.SHAPES, Severity.TYPES)


class Outcome(NamedTuple):
    outputs: tuple[AbstractValue, ...]  # one for each slot
    mismatch: Mismatch | None = None
    is_disputed: bool = False


def infer_node(op: Operation, inputs: Values) -> Outcome:
    """Infer a node that has no body and calls no function. The result depends on the arguments alone."""
    if op.name == "Identity" and len(inputs) == len(op.outputs) == 1:
        return Outcome(tuple(inputs))
    if _lacks_types(op, inputs):
        return Outcome(_without_input_types(op))
    outputs, answer = ask_worker.infer_outputs(op, inputs)
    mismatch = mismatch_in(answer)
    if answer.is_refused:
        refusal = _refuse(op, inputs, answer.complaint)
        if refusal.mismatch == mismatch or not ask_worker.runs_on_zeros(op, inputs):
            return refusal
        outputs, mismatch = list(refusal.outputs), Mismatch(Severity.LOADING, answer.complaint)
    if not inputs or not outputs:
        return Outcome(tuple(outputs), mismatch)
    if dispute := find_dispute(op, inputs):
        return Outcome(_drop_disputed(op, inputs, outputs, dispute), mismatch, is_disputed=True)
    try:
        outputs = _apply_shape_rule(op, inputs, outputs)
    except ShapeMismatchError as error:
        return _refuse(op, inputs, str(error))
    return Outcome(tuple(outputs if op.domain else _follow_elements(op, inputs, outputs)), mismatch)


def drop_idle_details(op: Operation, inputs: tuple[AbstractValue, ...]) -> tuple[AbstractValue, ...]:
    """The inputs without what `infer_node` does not look at, unless it finds a mismatch.

    Layers that differ only in their biases and scales are then one question.
    """
    if op.name == "Identity":
        return inputs
    if _lacks_types(op, inputs):
        return (UNKNOWN,) * len(inputs)
    if op.name in _READING_ALL_ELEMENTS:
        return inputs
    kept_types = () if op.name in _READING_NO_ELEMENTS else INTEGERS
    may_be_run = True
    needed = []
    for value in inputs:
        if value.terms is not None:
            return inputs
        if value.content is None:
            may_be_run = may_be_run and (value.is_constant or not value.element)
        elif value.element not in kept_types:
            value = value.without_elements()
        needed.append(value)
    return inputs if may_be_run and op not in traits.NEVER_FOLDED else tuple(needed)


def zeros_may_stand_in(inputs: Values) -> bool:
    """Whether a mismatch holds without the inputs' elements. Its trial run may need indices and divisors."""
    return all(value.content is None or "float" in element_info(value.element).name for value in inputs)


def mismatch_in(answer: Answer) -> Mismatch | None:
    if not answer.complaint:
        return None
    return Mismatch(Severity.TYPES if answer.is_refused else Severity.OFF_STANDARD, answer.complaint)


def _lacks_types(op: Operation, inputs: Values) -> bool:
    for slot, value in enumerate(inputs):  # noqa: SIM110 - this is hot, and a generator is slow
        if not value.element and not value.other and op.inputs[slot]:
            return True
    return False


def _without_input_types(op: Operation) -> tuple[AbstractValue, ...]:
    output = UNKNOWN
    if op in traits.SHAPE_READING:
        output = AbstractValue(INT64, (None,) if op.op_type == "Shape" else ())
    elif op in traits.CASTING and isinstance(op.get("to"), int):
        output = AbstractValue(op.get("to"))
    return (output,) * len(op.outputs)


def _refuse(op: Operation, inputs: Values, reason: str) -> Outcome:
    """The node cannot run. Its element types still follow, unless they are what is wrong."""
    outputs, answer = ask_worker.infer_outputs(op, [drop_shape(value) for value in inputs])
    return Outcome(tuple(outputs), Mismatch(Severity.TYPES if answer.is_refused else Severity.SHAPES, reason))


def _drop_disputed(
    op: Operation, inputs: Values, outputs: Values, dispute: Dispute
) -> tuple[AbstractValue, ...]:
    """The outputs without what is disputed. They are not constant, so the node is never folded."""
    if dispute is Dispute.RANK:
        return tuple(map(drop_shape, outputs))
    vague = [AbstractValue(value.element, value.dims and (None,) * len(value.dims)) for value in outputs]
    return tuple(_apply_shape_rule(op, inputs, vague) if op in _RULED_DESPITE_DISPUTE else vague)


def _apply_shape_rule(op: Operation, inputs: Values, outputs: Values) -> list[AbstractValue]:
    shapes = None
    if rule := SHAPE_RULES.get(op.name):
        with suppress(*NOT_APPLICABLE):
            shapes = rule(op, *inputs)
    refined = list(outputs)
    per_output = shapes if isinstance(shapes, list) else [shapes] * len(outputs)
    for slot, (value, dims) in enumerate(zip(outputs, per_output, strict=False)):
        if dims is not None and value.element:
            refined[slot] = AbstractValue(value.element, _combine(value.dims, dims))
    return refined


def _combine(by_onnx: Dims | None, by_rule: Dims) -> Dims:
    """The more exact size for each axis. Where the two give different numbers, neither is claimed."""
    if by_onnx is None or len(by_onnx) != len(by_rule):
        by_onnx = (None,) * len(by_rule)
    dims: list[Size | None] = []
    for known, size in zip(by_onnx, by_rule, strict=True):
        if isinstance(size, int) and (size < 0 or (isinstance(known, int) and known != size)):
            dims.append(None)
        else:
            dims.append(known if size is None or isinstance(known, int) else size)
    return tuple(dims)


def _follow_elements(op: Operation, inputs: Values, outputs: Values) -> Values:
    with suppress(*NOT_APPLICABLE):
        if propagated := propagate_data(op, inputs, outputs):
            return propagated
    if len(outputs) == 1 and outputs[0].dims:
        outputs = [outputs[0]._replace(repeats=_repeating_axes(op, inputs[0], len(outputs[0].dims)))]
    if op.op_type == "CastLike" and len(inputs) == 2:  # it reads only a type from its second input
        inputs = [inputs[0], AbstractValue(inputs[1].element, (0,), b"", is_constant=True)]
    given = [value for name, value in zip(op.inputs, inputs, strict=True) if name]
    if not all(value.is_constant for value in given) or _must_stay(op, inputs, outputs):
        return outputs
    counts = [MAX_ELEMENTS if op in traits.SIZED_BY_DATA else value.count for value in outputs]
    small = [count for count in counts if count is not None and count <= MAX_ELEMENTS]
    if len(small) < len(counts) or any(value.content is None for value in given):
        return [value._replace(is_constant=True) for value in outputs]
    results = ask_worker.evaluate(op, inputs, sum(small)) or []
    # onnxruntime hands some narrow types over as plain bytes.
    return (
        results if [value.element for value in results] == [value.element for value in outputs] else outputs
    )


def _repeating_axes(op: Operation, first: AbstractValue, rank: int) -> frozenset[int]:
    """The axes of the output along which all slices are equal."""
    if op.op_type == "ConstantOfShape":
        return frozenset(range(rank))
    if op.op_type in ("Expand", "Tile") and first.dims is not None:
        padded = (1,) * (rank - len(first.dims)) + first.dims
        return frozenset(axis for axis, size in enumerate(padded) if size == 1)
    return first.repeats if op.op_type == "Cast" else frozenset()


def _must_stay(op: Operation, inputs: Values, outputs: Values) -> bool:
    """Whether a node is no constant although it reads only constants."""
    if op in traits.CASTING:
        return _is_quantized(inputs[0].element) and not _is_quantized(outputs[0].element)
    if op.op_type in ("Div", "Mod") and (divisor := inputs[-1].data) is not None:
        return divisor.dtype.kind in "iu" and not divisor.all()
    return op in traits.NEVER_FOLDED


def _is_quantized(element: int) -> bool:
    name, bits = element_info(element)
    return name in ("int16", "uint16") or (0 < bits <= 8 and name != "bool")
