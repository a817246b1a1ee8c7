"""How large and how small the numbers in float32 constants are. Weights are read a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from onnxgraft.model.edits.passes.precision.dataflow import LINK, Dataflow, Step, Value, value_of
from onnxgraft.model.edits.passes.precision.float16_operators import PRODUCTS, RANGE_KEEPING
from onnxgraft.model.files.arrays import Array, raw_elements
from onnxgraft.model.files.tensor_chunks import split_into_blocks
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.constants import constant_of
from onnxgraft.model.graph.records import Node, Tensor, Weight
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.operators.element_types import FLOAT
from onnxgraft.model.operators.traits import bias_slot

LARGEST = 65504.0  # of float16
TINY = 3e-6  # below this, float16 can be off by more than 1%
MASK = 10_000.0  # a mask's magnitude in float16: it hides any usual score, and six still fit when added up
LARGE_WEIGHT = 1024  # elements; a smaller constant is taken for a setting rather than something learned
_SHORT = 64  # elements; in a constant with no more, every element matters


class Magnitudes(NamedTuple):
    """The range of the magnitudes of a constant's finite numbers."""

    size: int  # the number of elements
    smallest: float  # leaving out zeros
    largest: float
    smallest_huge: float  # the smallest of those that are at least `MASK`

    @property
    def may_be_mask(self) -> bool:
        """Whether all the huge numbers have one magnitude, which may then stand for infinity."""
        return self.smallest_huge == self.largest


class ConstantRanges:
    """The magnitudes in a model's float32 constants, and which values follow from constants.

    Attributes:
        own: For the initializers and the outputs of Constant and ConstantOfShape nodes.
        moved: For those, and also for the values that only rearrange their elements.
    """

    def __init__(self, flow: Dataflow) -> None:
        self._fixed: set[Value] = set()
        tensors: dict[Value, Tensor] = {}
        for site in all_sites(flow.model):
            for name, weight in _held_weights(site):
                self._fixed.add((site.graph.id, name))
                if isinstance(weight, Tensor) and weight.element == FLOAT:
                    tensors[site.graph.id, name] = weight
        self.own: dict[Value, Magnitudes] = {}
        for done, (value, tensor) in enumerate(tensors.items()):
            progress.report(done, len(tensors))
            self.own[value] = _measure(tensor)
        self.moved = dict(self.own)
        self._learned = {value for value, found in self.own.items() if found.size >= LARGE_WEIGHT}
        for step in flow.steps:
            self._follow(step)

    def is_fixed(self, value: Value) -> bool:
        """Whether the value's elements are the same in every run."""
        return value in self._fixed

    def is_learned(self, value: Value) -> bool:
        """Whether the value depends on a large weight."""
        return value in self._learned

    def is_large_weight(self, value: Value) -> bool:
        return value in self._fixed and value in self._learned

    def _follow(self, step: Step) -> None:
        """Carry what is known of a step's inputs over to its outputs."""
        data, made = step.data, step.makes.values()
        if not self._learned.isdisjoint(data):
            self._learned.update(made)
        if not made or not step.op_type or not self._fixed.issuperset(data):
            return
        names = step.node.inputs if step.op_type != LINK else ()
        given = [*data, *(value_of(step.site, name) for name in names if name)]
        if given and self._fixed.issuperset(given):
            self._fixed.update(made)
        is_moved = step.op_type in RANGE_KEEPING and not step.op_type.startswith("Gather")
        if is_moved and data and all(value in self.moved for value in data):
            self._fixed.update(made)
            self.moved.update(dict.fromkeys(made, _merge([self.moved[value] for value in data])))

    @property
    def tiny(self) -> set[Value]:
        """The constants with numbers that are too small for float16."""
        return {value for value, sizes in self.moved.items() if sizes.smallest < TINY}

    def too_small_for(self, step: Step) -> list[Value]:
        """The constants with numbers that are too small for float16 and that matter to this step."""
        if not self.moved.keys().isdisjoint(step.makes.values()):
            return []  # the step only moves the constant, so its readers decide
        found = []
        for port, value in step.reads.items():
            sizes = self.moved.get(value)
            if not sizes or sizes.smallest >= TINY or _is_only_added(step, port.slot):
                continue
            if step.op_type in ("Add", "Sub", "Sum"):
                matters = sizes.smallest == sizes.largest  # an epsilon, not a bias
            else:
                is_divisor = step.op_type == "Div" and port.slot == 1
                is_short = sizes.size <= _SHORT and step.op_type not in PRODUCTS
                matters = is_divisor or is_short or sizes.largest < 4 * TINY
            if matters:
                found.append(value)
        return found


def _is_only_added(step: Step, slot: int) -> bool:
    """Whether an input is a bias, a mean or a variance, in which tiny numbers do not matter."""
    if step.op_type == "BatchNormalization":
        return slot >= 2
    return step.op_type not in ("", LINK) and slot == bias_slot(step.node)


def held_tensor(node: Node) -> Tensor | None:
    """The tensor that a Constant node makes, or that a ConstantOfShape node repeats."""
    if node.is_op("ConstantOfShape"):
        zero = Tensor(element=FLOAT, dims=(1,), raw_data=bytes(4))
        return node.attributes[0].t if node.attributes else zero
    weight = constant_of(node)
    return weight if isinstance(weight, Tensor) else None


def _held_weights(site: Site) -> Iterator[tuple[str, Weight]]:
    """The graph's constants, and the float32 numbers that its ConstantOfShape nodes repeat."""
    yield from site.index.weights.items()
    for node in site.graph.nodes:
        if node.op_type == "Constant" and (weight := constant_of(node)):
            yield node.outputs[0], weight
        elif node.op_type == "ConstantOfShape" and node.outputs:
            tensor = held_tensor(node)
            if tensor and tensor.element == FLOAT:
                yield node.outputs[0], tensor


def float_chunks(data: bytes | wire.Payload) -> Iterator[Array]:
    import numpy as np

    return (np.frombuffer(block, "<f4") for block in split_into_blocks(data))


def _measure(tensor: Tensor) -> Magnitudes:
    smallest, largest, smallest_huge = math.inf, 0.0, math.inf
    for values in float_chunks(raw_elements(tensor)):
        sizes = abs(values)
        top = float(sizes.max())
        if not math.isfinite(top):
            sizes = sizes[sizes < math.inf]
            top = float(sizes.max(initial=0))
        bottom = float(sizes.min(initial=math.inf))
        if not bottom:  # leaving out zeros is slow, so it is done only if there are any
            bottom = float(sizes[sizes > 0].min(initial=math.inf))
        smallest, largest = min(smallest, bottom), max(largest, top)
        if top >= MASK:
            smallest_huge = min(smallest_huge, float(sizes[sizes >= MASK].min()))
    return Magnitudes(tensor.count, smallest, largest, smallest_huge)


def _merge(parts: list[Magnitudes]) -> Magnitudes:
    sizes, smallest, largest, smallest_huge = zip(*parts, strict=True)
    return Magnitudes(max(sizes), min(smallest), max(largest), min(smallest_huge))
