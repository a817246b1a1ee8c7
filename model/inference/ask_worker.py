"""Putting questions about one node to the worker. A question that was asked lately is not asked again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar, cast

from onnxgraft.model import worker
from onnxgraft.model.graph.records import Tensor
from onnxgraft.model.inference import node_queries
from onnxgraft.model.inference.abstract_value import INT32, INT64, MAX_ELEMENTS, AbstractValue, from_type
from onnxgraft.model.inference.node_queries import Answer, Operand
from onnxgraft.model.inference.operation import Operation
from onnxgraft.model.inference.plain_type import PlainType
from onnxgraft.model.inference.symbolic_dims import SymbolicDim
from onnxgraft.model.operators import traits

T = TypeVar("T")
_MAX_REMEMBERED_BYTES = 2048  # of a question, and of its answer
_TRIAL_SIZE, _MAX_TRIAL_BYTES = 2, 1 << 22  # for each symbolic size, and of each input
_MAX_AXES = 8  # elements of an int32 list that may be axes or bounds, rather than a quantized bias


def infer_outputs(
    operation: Operation, inputs: Sequence[AbstractValue], captures: Mapping[str, AbstractValue] = {}
) -> tuple[list[AbstractValue], Answer]:
    """The types of all output slots, by onnx or onnxruntime.

    They see symbolic sizes as numbered placeholders, so that layers which differ only in their symbols and
    weights are one question.
    """
    placeholders: dict[SymbolicDim, str] = {}

    def hide(size: Any) -> Any:
        if isinstance(size, SymbolicDim):
            return placeholders.setdefault(size, f"s{len(placeholders)}")
        return size if size is None or 0 <= size < 2**63 else None

    operands = []
    for name, value in (*zip(operation.inputs, inputs, strict=True), *captures.items()):
        if name:
            content = value.content if _can_steer(operation, value) else None
            operands.append(Operand(name, _map_dims(value.type, hide), content))
    answer = _ask_for_types(operation, tuple(operands))
    sizes = {name: size for size, name in placeholders.items()}
    # Careless inference functions read a symbolic size as 0, so a 0 counts only if it has another source.
    has_source = any(operand.content is not None or 0 in (operand.type.dims or ()) for operand in operands)
    least = 1 if placeholders and not has_source else 0

    def reveal(size: Any) -> Any:
        return size if isinstance(size, int) and size >= least else sizes.get(size)

    return _fill_slots(operation, [from_type(_map_dims(type_, reveal)) for type_ in answer.types]), answer


def evaluate(
    operation: Operation, inputs: Sequence[AbstractValue], element_count: int
) -> list[AbstractValue] | None:
    """Run a node whose inputs are all known. `element_count` estimates the size of its outputs."""
    given = zip(operation.inputs, inputs, strict=True)
    operands = tuple(Operand(name, value.type, value.content) for name, value in given if name)
    try:
        results = _ask(node_queries.evaluate_node, operation.model_bytes, operands, 8 * element_count)
    except worker.TimeLimitError:
        raise
    except worker.WorkerError:  # some broken nodes crash onnxruntime
        return None
    if results is None:
        return None
    values = [AbstractValue(type_.element, type_.dims, data, is_constant=True) for _, type_, data in results]
    return _fill_slots(operation, values)


def runs_on_zeros(operation: Operation, inputs: Sequence[AbstractValue]) -> bool:
    """Whether onnxruntime's kernel takes inputs of these shapes, if it is not told of them in advance."""
    trial = []
    for name, value in zip(operation.inputs, inputs, strict=True):
        if name and value.content is None:
            dims = tuple(size if isinstance(size, int) else _TRIAL_SIZE for size in value.dims or ())
            byte_size = Tensor(element=value.element, dims=dims).byte_size
            if value.dims is None or byte_size > _MAX_TRIAL_BYTES:
                return False
            value = AbstractValue(value.element, dims, bytes(byte_size))
        trial.append(value)
    return evaluate(operation, trial, MAX_ELEMENTS) is not None


def _can_steer(operation: Operation, value: AbstractValue) -> bool:
    """Whether the shape of an output may depend on the elements of this input."""
    if value.content is None or len(value.dims or ()) > 1:
        return False
    if value.element == INT32:
        return (value.count or 0) <= _MAX_AXES
    return value.element == INT64 or operation in traits.SIZED_BY_FLOATS


def _map_dims(type_: PlainType, change: Callable[[Any], Any]) -> PlainType:
    return PlainType(type_.element, tuple(map(change, type_.dims)), type_.containers) if type_.dims else type_


def _fill_slots(operation: Operation, values: Sequence[AbstractValue]) -> list[AbstractValue]:
    """Spread the outputs that are there over all slots."""
    rest = iter(values)
    return [next(rest, AbstractValue()) if name else AbstractValue() for name in operation.outputs]


def _ask_for_types(operation: Operation, operands: tuple[Operand, ...]) -> Answer:
    """A node's tables are read in full only if onnxruntime has to load it, or to word a complaint."""
    if abridged := operation.abridged_bytes:
        answer = _ask(node_queries.infer_by_onnx, abridged, operands, 0)
        if answer.is_complete:
            return answer
    return _ask(node_queries.infer_outputs, operation.model_bytes, operands, 0)


def _ask(function: Callable[..., T], model: bytes, operands: tuple[Operand, ...], answer_bytes: int) -> T:
    size = len(model) + sum(len(operand.content or b"") for operand in operands)
    if max(size, answer_bytes) > _MAX_REMEMBERED_BYTES:
        return worker.call(function, model, operands)
    return cast("T", _ask_once(function, model, operands))


@lru_cache(8192)
def _ask_once(function: Callable[..., object], model: bytes, operands: tuple[Operand, ...]) -> object:
    return worker.call(function, model, operands)
