"""Where static quantization rounds values, so that a runtime fuses the nodes between into integer ones.

A product needs only its input rounded. A convolution also needs its output rounded, for all readers. The
nodes that join such layers are rounded on both sides too, which keeps a whole stretch in integers.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.model.edits.passes.precision.converters import ConversionScheme
from onnxgraft.model.edits.passes.precision.dataflow import Port
from onnxgraft.model.edits.quantize.layers import find_only_reader, read_attribute
from onnxgraft.model.edits.support.node_writer import NodeWriter
from onnxgraft.model.graph.constants import find_constant, small_elements
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.operators.element_types import FLOAT
from onnxgraft.model.operators.traits import RESHAPING, SHAPE_READING, Operators

Range = tuple[float, float]
_JOINING = Operators("Add Concat")
_PASSING = RESHAPING | Operators("MaxPool Resize Transpose")  # the output stays in the input's range
# Outside these ranges, an activation function gives all but the same as at their ends.
_RELEVANT_RANGES = {
    "Relu": (0, math.inf),
    "HardSwish": (-3, math.inf),
    "Gelu": (-5, math.inf),
    "Sigmoid": (-12, 12),
    "Tanh": (-6, 6),
}
_ANY_RANGE = -math.inf, math.inf


class Grid(NamedTuple):
    """The 256 numbers that a value is rounded to."""

    scale: float
    zero_point: int
    is_signed: bool

    @property
    def range(self) -> Range:
        lowest = (-128 if self.is_signed else 0) - self.zero_point
        return lowest * self.scale, (lowest + 255) * self.scale


def make_grid(low: float, high: float, is_symmetric: bool) -> Grid:
    """The finest grid that has 0 and covers the range."""
    low, high = min(low, 0), max(high, 0)
    width = max(high, -low) / 127 if is_symmetric else (high - low) / 255
    scale = float(np.float32(max(width, 1e-12) if width else 1))
    return Grid(scale, 0 if is_symmetric else round(-low / scale), is_symmetric)


def find_rounded_values(
    site: Site, integer_ids: Collection[int], kept_ids: Collection[int], has_range: Callable[[str], bool]
) -> dict[str, str]:
    """The values that are rounded for all their readers, each with the value whose range it takes.

    Args:
        integer_ids: The layers that compute in integers, and `kept_ids` other nodes that must not.
    """
    bridges = {
        node: find_result(site, node)
        for node in site.graph.nodes
        if (node in _JOINING or node in _PASSING) and node.id not in kept_ids and _keeps_range(node)
    }
    wanted: set[str] = set()
    for node in reversed(site.graph.nodes):
        if node.id in integer_ids or bridges.get(node) in wanted:
            wanted.update(_list_data(node))
    rounded: dict[str, str] = {}
    for node in site.graph.nodes:
        if node.id in integer_ids and node.is_op("Conv"):
            result = owner = find_result(site, node)
        elif bridges.get(node) in wanted and all(name in rounded for name in _list_data(node)):
            result = bridges[node]
            owner = rounded[node.inputs[0]] if node in _PASSING else result
        else:
            continue
        if has_range(owner):
            rounded[result] = owner
    return rounded


def _list_data(node: Node) -> Sequence[str]:
    return node.inputs if node in _JOINING else node.inputs[:1]


def _keeps_range(node: Node) -> bool:
    return not node.is_op("Resize") or read_attribute(node, "mode", "nearest") == "nearest"


def find_result(site: Site, node: Node) -> str:
    """A node's output, or that of a Relu or a Clip at 0 behind it, which rounding does as well."""
    reader = None if node in _PASSING else find_only_reader(site, node.outputs[0])
    return reader.outputs[0] if reader and _clips_at_zero(site, reader) else node.outputs[0]


def _clips_at_zero(site: Site, node: Node) -> bool:
    if not node.is_op("Clip") or len(node.inputs) < 2:
        return node.is_op("Relu")
    low, *others = [find_constant(site, name) for name in node.inputs[1:]]
    return bool(low and small_elements(low, 1) == [0] and all(others))


def cut_range(site: Site, name: str, measured: Range) -> Range:
    """The part of a value's range in which its readers can tell one number from another."""
    readers = [node for node in site.index.readers.get(name, ()) if node not in SHAPE_READING]
    if not readers or name in site.index.outputs:
        return measured
    lows, highs = zip(*(_find_relevant_range(site, reader, name) for reader in readers), strict=True)
    return max(measured[0], min(lows)), min(measured[1], max(highs))


def _find_relevant_range(site: Site, reader: Node, name: str) -> Range:
    if reader.is_op("HardSigmoid") and (slope := read_attribute(reader, "alpha", 0.2)) > 0:
        offset = read_attribute(reader, "beta", 0.5)
        return -offset / slope, (1 - offset) / slope
    if reader.is_op("Mul"):  # as in x * Sigmoid(x)
        for gate in site.index.readers[name]:
            if gate in Operators("HardSigmoid Sigmoid") and set(reader.inputs) == {name, gate.outputs[0]}:
                return _find_relevant_range(site, gate, name)[0], math.inf
    return _RELEVANT_RANGES.get("" if reader.domain else reader.op_type, _ANY_RANGE)


class RoundingPairs(ConversionScheme[Grid | None]):
    """The scheme of Q/DQ pairs. A value stays float32, and its type is the grid that it is rounded to."""

    original = None

    def __init__(self, grids: Mapping[Port, Grid], writer: NodeWriter) -> None:
        self._grids, self._writer = grids, writer

    def covers(self, site: Site, name: str) -> bool:
        return True

    def type_at(self, port: Port) -> Grid | None:
        return self._grids.get(port)

    def element_of(self, type_: Grid | None) -> int:
        return FLOAT

    def suffix_of(self, type_: Grid | None) -> str:
        return "rounded" if type_ else "exact"

    def takes_any_type(self, node: Node) -> bool:
        return False  # even a Shape, since a second reader of a Conv would keep it from being fused

    def make_converter(
        self, source: str, target: str, old: Grid | None, new: Grid | None, names: FreshNames
    ) -> Sequence[Node]:
        assert new
        writer = self._writer
        writer.start(source, names)
        scale = writer.add_constant("scale", np.float32(new.scale))
        zero_point = writer.add_constant(
            "zero_point", (np.int8 if new.is_signed else np.uint8)(new.zero_point)
        )
        integers = writer.add("QuantizeLinear", source, scale, zero_point)
        writer.add("DequantizeLinear", integers, scale, zero_point, output=target)
        return writer.nodes
