"""The ways in which a node can hard-code a size, one detector for each. See `finder.py`."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph.records import Node
from onnxgraft.model.inference.abstract_value import INT64, AbstractValue, from_sizes
from onnxgraft.model.inference.frames import NodeResult
from onnxgraft.model.inference.hardcoded_sizes.monomials import coefficient_of, factors_of
from onnxgraft.model.inference.hardcoded_sizes.reshape_axes import find_covering_axis
from onnxgraft.model.inference.hardcoded_sizes.size_fix import SizeExpression, SizeFix
from onnxgraft.model.inference.operation import Operation
from onnxgraft.model.inference.plain_type import Dims
from onnxgraft.model.inference.shape_rules.reshaping import constant_target, reshape_target
from onnxgraft.model.inference.symbolic_dims import (
    Atom,
    Origin,
    Size,
    exact_divide,
    from_atom,
    is_fixed,
    origin_of,
)
from onnxgraft.model.operators import traits

Proposal = tuple[SizeFix, AbstractValue | None]  # with what the fixed input then is
Proposals = Iterator[Proposal]


@dataclass
class OldSizes:
    batches: Collection[object]  # the old sizes of the inputs' first axes that change
    lengths: Collection[object]  # those of their other axes
    numbers: dict[Atom, int] = field(default_factory=dict)  # the number that each symbol stands in for
    _stand_ins: dict[Atom, int] = field(default_factory=dict)

    def is_changing(self, size: Size) -> bool:
        return any(factor in self.numbers for factor in factors_of(size))

    def running_products(self, dims: Sequence[Size]) -> list[int]:
        """With some large odd number for each symbol."""

        def stand_in(factor: Atom) -> int:
            return self._stand_ins.setdefault(factor, 1_000_003 + 2 * len(self._stand_ins))

        sizes = (int(coefficient_of(size) * math.prod(map(stand_in, factors_of(size)))) for size in dims)
        return list(itertools.accumulate(sizes, operator.mul, initial=1))


class Suspect(NamedTuple):
    """A node, with its inputs at the new sizes and its result at the old ones."""

    node: Node
    op: Operation
    inputs: Sequence[AbstractValue]
    old: NodeResult
    sizes: OldSizes
    visible_values: Callable[[], Iterable[tuple[str, AbstractValue]]]

    @property
    def dims(self) -> Dims:
        return self.inputs[0].dims or ()

    @property
    def old_dims(self) -> Dims:
        return self.old.inputs[0].dims or ()

    def is_changing_axis(self, axis: object) -> bool:
        """Whether this axis of the first input follows a size that changes."""
        rank = len(self.dims)
        return isinstance(axis, int) and -rank <= axis < rank and self.sizes.is_changing(self.dims[axis])


_Detector = Callable[[Suspect], Proposals]
_DETECTORS: dict[str, _Detector] = {}


def detect(suspect: Suspect) -> list[Proposal]:
    pairs = zip(suspect.node.inputs, suspect.inputs, suspect.old.inputs, strict=True)
    has_ranks = all(
        new.dims is not None and was.dims is not None and len(new.dims) == len(was.dims)
        for name, new, was in pairs
        if name
    )
    detector = _DETECTORS.get(suspect.op.op_type)
    proposals = list(detector(suspect)) if detector and has_ranks else []
    return proposals or list(_free_batch_of_reshape(suspect))


def _detects(*operators: str) -> Callable[[_Detector], _Detector]:
    def register(detector: _Detector) -> _Detector:
        _DETECTORS.update(dict.fromkeys(operators, detector))
        return detector

    return register


# Target shapes


def _free_batch_of_reshape(suspect: Suspect) -> Proposals:
    """Where its input's shape is unknown, a Reshape that starts with the batch size can say -1."""
    inputs = suspect.inputs
    if suspect.op.op_type != "Reshape" or len(inputs) != 2:
        return
    asked = inputs[1].sizes
    if suspect.old.inputs[0].count is not None or inputs[0].is_constant or not asked:
        return
    if asked[0] in suspect.sizes.batches and all(isinstance(size, int) and size > 0 for size in asked):
        shape: list[Any] = [-1, *asked[1:]]
        yield SizeFix(f"asks for the shape {asked}", 1, tuple(shape)), from_sizes(INT64, shape)


@_detects("Reshape")
def _reshape(suspect: Suspect) -> Proposals:
    """Each symbol goes to the axis of the output that covers the same stretch of the flat data."""
    if len(suspect.inputs) != 2:
        return
    sizes, made = suspect.sizes, suspect.old.outputs[0].dims
    asked, before = (
        reshape_target(suspect.op, *suspect.inputs),
        reshape_target(suspect.op, *suspect.old.inputs),
    )
    if not asked or not before or not made or None in asked or not len(asked) == len(before) == len(made):
        return
    present = {factor for size in suspect.dims for factor in factors_of(size)}
    # These axes adapt by themselves.
    free = {
        axis
        for axis, size in enumerate(asked)
        if size == -1 or (size != before[axis] and not present.issuperset(factors_of(size)))
    }
    given_ends, made_ends = sizes.running_products(suspect.old_dims), sizes.running_products(made)
    wanted = list(asked)
    for axis, size in enumerate(suspect.dims):
        for factor in factors_of(size):
            if factor not in sizes.numbers or any(factor in factors_of(entry) for entry in wanted):
                continue
            taken = {place for place, entry in enumerate(wanted) if sizes.is_changing(entry)} - free
            place = find_covering_axis(given_ends, axis, made_ends, sizes.numbers[factor], free, taken)
            if place is not None and place not in free:
                wanted[place] = exact_divide(wanted[place] * from_atom(factor), sizes.numbers[factor])
    if wanted != asked and None not in wanted:
        yield from _retarget(suspect, 1, wanted)


@_detects("Expand")
def _expand(suspect: Suspect) -> Proposals:
    """An entry that repeats the old size of a changing axis becomes 1, which keeps whatever size it has."""
    wanted = list(_asked_sizes(suspect, 1))
    for axis in range(-min(len(suspect.dims), len(wanted)), 0):
        was = suspect.old_dims[axis]
        if suspect.is_changing_axis(axis) and isinstance(was, int) and wanted[axis] == was:
            wanted[axis] = 1
    yield from _retarget(suspect, 1, wanted)


@_detects("Resize")
def _resize(suspect: Suspect) -> Proposals:
    """An axis that was kept, or enlarged by a whole factor, still is. Other sizes are taken as meant."""
    wanted = list(_asked_sizes(suspect, 3))
    if len(wanted) != len(suspect.dims):
        return
    for axis, (size, was, asked) in enumerate(zip(suspect.dims, suspect.old_dims, list(wanted), strict=True)):
        if suspect.is_changing_axis(axis) and is_fixed((was, asked)):
            factor = exact_divide(asked, was)
            if factor and (factor != 1 or axis < 2):
                wanted[axis] = size * factor
    yield from _retarget(suspect, 3, wanted)


def _asked_sizes(suspect: Suspect, slot: int) -> list[Size]:
    return (slot < len(suspect.inputs) and suspect.inputs[slot].sizes) or []


def _retarget(suspect: Suspect, slot: int, wanted: list[Size]) -> Proposals:
    asked = _asked_sizes(suspect, slot)
    before = suspect.old.inputs[slot].sizes if asked else None
    if not before or wanted == asked:
        return
    shown = ", ".join(str(size) if origin_of(size) is Origin.MODEL else "?" for size in before)
    reason, fixed_input = f"asks for the shape [{shown}]", from_sizes(INT64, wanted, are_sizes=True)
    if suspect.op.op_type == "Reshape" and (target := constant_target(suspect.op, suspect.inputs[0], wanted)):
        yield SizeFix(reason, slot, target), fixed_input
        return
    shape: list[int | SizeExpression | None] = []
    for size, old_entry in zip(wanted, asked, strict=True):
        if isinstance(size, int):
            shape.append(size)
        elif size == old_entry:
            shape.append(None)
        elif expression := _express(suspect, size):
            shape.append(expression)
        else:
            yield SizeFix(reason), None
            return
    yield SizeFix(reason, slot, tuple(shape)), fixed_input


def _express(suspect: Suspect, size: Size) -> SizeExpression | None:
    """The size from the shapes of values that are at hand, preferably the node's own inputs."""
    axes = []
    missing, scale = list(factors_of(size)), coefficient_of(size)
    own = zip(suspect.node.inputs, suspect.inputs, strict=True)
    for name, value in itertools.chain(own, suspect.visible_values()):
        for axis, dim in enumerate(value.dims or ()):
            factors = factors_of(dim)
            if factors and all(factors.count(factor) <= missing.count(factor) for factor in factors):
                axes.append((name, axis))
                scale /= coefficient_of(dim)
                for factor in factors:
                    missing.remove(factor)
                if not missing:
                    return SizeExpression(tuple(axes), *scale.as_integer_ratio())
    return None


# Inputs whose sizes have to agree

_AxisGroups = Sequence[Sequence[tuple[int, int]]]  # each a list of a slot and an axis, counted from the end


@_detects("Concat", *traits.BROADCASTING)
def _operands(suspect: Suspect) -> Proposals:
    rank = max(len(value.dims or ()) for value in suspect.inputs)
    joined = suspect.op.get("axis", 0) % max(rank, 1) - rank if suspect.op.op_type == "Concat" else None
    slots = range(len(suspect.inputs))
    return _stretch(suspect, [[(slot, axis) for slot in slots] for axis in range(-rank, 0) if axis != joined])


@_detects(*traits.RECURRENT)
def _initial_states(suspect: Suspect) -> Proposals:
    batch = -3 if suspect.op.get("layout") else -2
    groups = [[(0, batch), (4, -1), (5, batch), (6, batch)]]
    return _stretch(suspect, groups if len(suspect.dims) == 3 else [])


def _find_lagging_axes(suspect: Suspect, groups: _AxisGroups) -> dict[int, dict[int, Size]]:
    """By slot and axis, the changing size that a fixed one would have to follow."""
    lagging: dict[int, dict[int, Size]] = {}
    for group in groups:
        members = []
        for slot, axis in group:
            dims = suspect.inputs[slot].dims if slot < len(suspect.inputs) else None
            if dims and len(dims) >= -axis:
                members.append(
                    (slot, axis % len(dims), dims[axis], (suspect.old.inputs[slot].dims or ())[axis])
                )
        leaders = [(size, was) for _, _, size, was in members if suspect.sizes.is_changing(size)]
        for slot, axis, size, _ in members if leaders else ():
            leader, number = leaders[0]
            is_broadcast = size == 1 and suspect.op in traits.BROADCASTING
            if isinstance(size, int) and size == number and not is_broadcast:
                lagging.setdefault(slot, {})[axis] = leader
    return lagging


def _stretch(suspect: Suspect, groups: _AxisGroups) -> Proposals:
    """An input that is fixed where the others change can be stretched, if all its slices are equal."""
    for slot, leaders in _find_lagging_axes(suspect, groups).items():
        value = suspect.inputs[slot]
        dims, first = value.dims or (), min(leaders)
        reason = f"reads {suspect.node.inputs[slot]!r}, whose axis {first} is fixed at {dims[first]}"
        cut = tuple(axis for axis in sorted(leaders) if dims[axis] != 1)
        shape = tuple(_express(suspect, leaders[axis]) if axis in leaders else 1 for axis in range(len(dims)))
        is_sure = all(_has_equal_slices(value, axis) for axis in cut)
        if None in shape or not (is_sure or (value.is_constant and value.data is None)):
            yield SizeFix(reason), None
            continue
        fix = SizeFix(reason, slot, () if suspect.op in traits.BROADCASTING else shape, True, cut, is_sure)
        yield (
            fix,
            AbstractValue(value.element, tuple(leaders.get(axis, size) for axis, size in enumerate(dims))),
        )


def _has_equal_slices(value: AbstractValue, axis: int) -> bool:
    data = value.data
    return axis in value.repeats if data is None else bool((data == data.take([0], axis)).all())


# Indices and windows


@_detects("ScatterElements", "ScatterND")
def _scatter(suspect: Suspect) -> Proposals:
    if len(suspect.inputs) != 3:
        return
    indices, updates, old_updates = suspect.inputs[1], suspect.inputs[2], suspect.old.inputs[2]
    for places, size, was in zip(
        indices.dims or (), updates.dims or (), old_updates.dims or (), strict=False
    ):
        if suspect.sizes.is_changing(size) and isinstance(places, int) and places == was:
            yield SizeFix("has indices for a fixed number of updates"), None
            return


@_detects("Slice")
def _slice(suspect: Suspect) -> Proposals:
    """A Slice that went to the end by its number still does. Bounds near an old size are doubtful."""
    if len(suspect.inputs) < 3 or suspect.inputs[2].data is None or suspect.inputs[2].element != INT64:
        return
    starts, asked = _asked_sizes(suspect, 1), suspect.inputs[2].data.ravel().tolist()
    axes = _asked_sizes(suspect, 3) if suspect.op.has_input(3) else range(len(asked))
    wanted = list(asked)
    for place, (axis, start, end) in enumerate(zip(axes, starts, asked, strict=False)):
        size = suspect.old_dims[axis] if isinstance(axis, int) and suspect.is_changing_axis(axis) else None
        if not isinstance(size, int):
            continue
        if size > 2 and (size - 1 in (start, end) or (end < size and end in suspect.sizes.lengths)):
            yield SizeFix(f"cuts at {start} and {end} along an axis that had the size {size}"), None
            return
        is_whole_batch = axis == 0 and start == 0 and size in suspect.sizes.batches
        if end == size and (size > 2 or is_whole_batch):
            wanted[place] = max(traits.OPEN_SLICE_ENDS)
    if wanted != asked:
        yield SizeFix(f"ends at {asked}", 2, tuple(wanted)), from_sizes(INT64, wanted)


@_detects("Gather", "GatherElements", "GatherND")
def _gather(suspect: Suspect) -> Proposals:
    if len(suspect.inputs) != 2:
        return
    indices, axis = suspect.inputs[1], suspect.op.get("axis", 0)
    if (indices.count or 0) > 1:
        yield from _gather_of_all_places(suspect)
    elif suspect.op.op_type == "Gather" and indices.is_constant and suspect.is_changing_axis(axis):
        was = suspect.old_dims[axis]
        if isinstance(was, int) and was > 2 and indices.sizes == [was - 1]:
            yield (
                SizeFix(f"takes the last place of an axis that changes by its number, {indices.sizes}"),
                None,
            )
        else:
            yield from _needs_unit_axes(suspect, [axis])


def _gather_of_all_places(suspect: Suspect) -> Proposals:
    """A gather can name each place along an axis that changes, as that of a padding mask does."""
    import numpy as np

    dims, was, made = suspect.dims, suspect.old_dims, suspect.old.outputs[0].dims
    indices = suspect.inputs[1]
    places = {} if indices.data is None else _places_by_axis(suspect.op, indices.data)
    if not set(places) <= set(range(-len(dims), len(dims))):
        return
    if not any(
        suspect.is_changing_axis(axis) and len(np.unique(places[axis])) == was[axis] for axis in places
    ):
        return
    reason, leading = "has constant indices for all of an axis that changes", factors_of(dims[0])
    # A gather that takes all elements in their order is a Reshape.
    is_reshape = (
        suspect.op.op_type != "GatherElements"
        and list(places) == list(range(len(places)))
        and is_fixed((*was[: len(places)], *dims[1:]))
        and np.array_equal(list(places.values()), np.indices(was[: len(places)]).reshape(len(places), -1))
    )
    batch = suspect.sizes.numbers.get(leading[0]) if len(leading) == 1 else None
    if is_reshape and made and made[0] == batch and batch in suspect.sizes.batches:
        stretched = AbstractValue(indices.element, (from_atom(leading[0]), *(indices.dims or ())[1:]))
        yield SizeFix(reason, 1, (-1, *made[1:])), stretched
    else:
        yield SizeFix(reason), None


def _places_by_axis(gather: Operation, indices: Array) -> dict[int, Array]:
    if gather.op_type == "GatherND":
        return dict(enumerate(indices.reshape(-1, indices.shape[-1]).T, gather.get("batch_dims", 0)))
    return {gather.get("axis", 0): indices.ravel()}


@_detects("Squeeze")
def _squeeze(suspect: Suspect) -> Proposals:
    listed = _asked_sizes(suspect, 1) if len(suspect.inputs) > 1 else range(len(suspect.dims))
    return _needs_unit_axes(suspect, suspect.op.get("axes") or listed)


def _needs_unit_axes(suspect: Suspect, axes: Iterable[Any]) -> Proposals:
    for axis in axes:
        if suspect.is_changing_axis(axis) and suspect.old_dims[axis] == 1:
            yield SizeFix(f"counts on axis {axis} of its input having the size 1"), None


@_detects("AveragePool", "LpPool")
def _pool(suspect: Suspect) -> Proposals:
    windows = zip(suspect.op.get("kernel_shape", ()), suspect.dims[2:], suspect.old_dims[2:], strict=False)
    if any(window == was and window > 2 and suspect.sizes.is_changing(size) for window, size, was in windows):
        yield SizeFix("has a window as large as all of its old input"), None
