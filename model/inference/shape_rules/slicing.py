"""Shape rules for operators that cut, join, pad or gather."""

from __future__ import annotations

from collections.abc import Sequence

from onnxgraft.model.inference.abstract_value import UNKNOWN, AbstractValue
from onnxgraft.model.inference.dim_bounds import (
    is_at_least,
    maximum,
    minimum,
    simplify,
)
from onnxgraft.model.inference.operation import Operation
from onnxgraft.model.inference.shape_rules.registry import (
    OutputShapes,
    shape_rule,
    sizes_in,
    with_axis,
)
from onnxgraft.model.inference.symbolic_dims import (
    Origin,
    Size,
    atom_of,
    ceil_divide,
    exact_divide,
    is_fixed,
    opaque_function,
    origin_of,
)
from onnxgraft.model.operators import traits

_OPEN_END = min(traits.OPEN_SLICE_ENDS)


@shape_rule("Concat")
def _concat(op: Operation, *parts: AbstractValue) -> OutputShapes:
    shapes = [part.dims for part in parts if part.dims is not None]
    if not shapes:
        return None
    axis = op.get("axis")
    total = simplify(sum(shape[axis] for shape in shapes)) if len(shapes) == len(parts) else None
    return with_axis(tuple(map(_common_size, zip(*shapes, strict=True))), axis, total)


def _common_size(sizes: Sequence[Size]) -> Size:
    """One expression for an axis on which the parts of a Concat agree: the plainest.

    An input's unnamed axis gives way to the last part's size. That keeps one batch size through all layers of
    a decoder, each of which appends to a cache input of its own.
    """
    plainest = min(sizes, key=lambda size: len(str(size)))
    atom = atom_of(plainest)
    is_unnamed = atom and not atom.function and atom.origin is Origin.UNNAMED_INPUT
    return sizes[-1] if is_unnamed and origin_of(sizes[-1]) is Origin.UNNAMED_INPUT else plainest


@shape_rule("GatherND")
def _gather_nd(op: Operation, data: AbstractValue, indices: AbstractValue) -> OutputShapes:
    if data.dims is None or not indices.dims or not isinstance(indices.dims[-1], int):
        return None
    return indices.dims[:-1] + data.dims[op.get("batch_dims", 0) + indices.dims[-1] :]


@shape_rule("Split")
def _split(op: Operation, data: AbstractValue, split: AbstractValue = UNKNOWN) -> OutputShapes:
    sizes = sizes_in(op, 1, split, "split", [])
    if data.dims is None or sizes is None:
        return None
    axis, count = op.get("axis", 0), len(op.outputs)
    whole = data.dims[axis]
    if not sizes and op.get("num_outputs"):
        part = ceil_divide(whole, count)
        sizes = [part] * (count - 1) + [whole - part * (count - 1)]
    return [with_axis(data.dims, axis, size) for size in sizes or [exact_divide(whole, count)] * count]


@shape_rule("Pad")
def _pad(
    op: Operation,
    data: AbstractValue,
    pads: AbstractValue = UNKNOWN,
    value: AbstractValue = UNKNOWN,
    axes: AbstractValue = UNKNOWN,
) -> OutputShapes:
    added = sizes_in(op, 1, pads, "pads")
    if data.dims is None or added is None:
        return None
    dims = list(data.dims)
    padded_axes = sizes_in(op, 3, axes, "axes", range(len(dims)))
    for place, axis in enumerate(padded_axes):
        dims[axis] += added[place] + added[place + len(padded_axes)]
    return tuple(dims)


@shape_rule("Slice")
def _slice(op: Operation, data: AbstractValue, *bounds: AbstractValue) -> OutputShapes:
    if data.dims is None:
        return None
    first, last, which, strides = (*bounds, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN)[:4]
    starts, ends = sizes_in(op, 1, first, "starts"), sizes_in(op, 2, last, "ends")
    axes = sizes_in(op, 3, which, "axes", range(len(starts)))
    steps = sizes_in(op, 4, strides, "steps", [1] * len(starts))
    dims = list(data.dims)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = dims[axis]
        if is_fixed((start, end, step, size)):
            dims[axis] = None  # onnx knows
            continue
        length = None
        if isinstance(step, int) and step > 0:
            length = _span(size, start, first.is_nonnegative(start), end, last.is_nonnegative(end))
        elif isinstance(step, int) and isinstance(end, int) and start == -1 and end <= -_OPEN_END:
            length = size
        if length is None:
            dims[axis] = opaque_function("slice", size, start, end, step)
        else:
            dims[axis] = ceil_divide(length, abs(step))
    return tuple(dims)


def _span(size: Size, start: Size, start_from_front: bool, end: Size, end_from_front: bool) -> Size | None:
    """How many places lie between a Slice's bounds; None if it is open which end one counts from."""
    # Counting `n` places from the end takes all if `n` is 0, which is the same only if there are none.
    is_start_clear = start_from_front or is_at_least(-1, start) or is_at_least(-start, minimum(size, 1))
    if not is_start_clear or not (end_from_front or is_at_least(-1, end)):
        return None
    if isinstance(start, int) and start <= -_OPEN_END:
        start, start_from_front = 0, True
    if not end_from_front:
        stop = size + end
    elif isinstance(end, int) and end >= _OPEN_END:
        stop = size
    else:
        stop = minimum(end, size)
    if start == 0 and end_from_front:
        return stop
    length = stop - start if start_from_front else minimum(stop, stop - size - start)
    return length if stop == size and not start_from_front else maximum(length, 0)
