"""Which float32 weights hold numbers too large or too small for float16. They are read a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnxgraft.model.files.arrays import Array, raw_elements
from onnxgraft.model.files.patches import blocks
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.constants import FLOAT, constant_of
from onnxgraft.model.graph.records import GraphId, Model, Tensor
from onnxgraft.model.graph.sites import all_sites

LARGEST = 65504.0
SMALLEST = 2.0**-24
_AS_GOOD_AS_INFINITE = 1e9
_NEGLIGIBLE = 0.01  # share of a weight's numbers; any large one has a few that are next to zero by chance
Value = tuple[GraphId, str]


class Misfits(NamedTuple):
    too_large: dict[Value, bool]  # whether it merely has one huge number for infinity, as masks and limits do
    too_small: list[Value]  # more than a few of its numbers would become zero


def misfits(model: Model) -> Misfits:
    due = {value: tensor for value, tensor in tensors(model) if tensor.element == FLOAT}
    found = Misfits({}, [])
    for done, (value, tensor) in enumerate(due.items()):
        progress.report(done, len(due))
        extremes: set[float] = set()
        zeros = tiny = 0
        for sizes in map(abs, floats(raw_elements(tensor))):
            small = sizes[sizes <= SMALLEST / 2]
            zeros, tiny = zeros + int((small == 0).sum()), tiny + len(small)
            if len(huge := sizes[is_beyond(sizes)]):
                extremes |= {float(huge.min()), float(huge.max())}
        if extremes:
            found.too_large[value] = len(extremes) == 1 and min(extremes) >= _AS_GOOD_AS_INFINITE
        if tensor.count > 1 and tiny - zeros > _NEGLIGIBLE * (tensor.count - zeros):
            found.too_small.append(value)
    return found


def tensors(model: Model) -> Iterator[tuple[Value, Tensor]]:
    """The initializers, and what Constant and ConstantOfShape nodes hold."""
    for site in all_sites(model):
        yield from (((site.graph.id, each.name), each) for each in site.graph.initializers)
        for node in site.graph.nodes:
            held = constant_of(node) or next((each.t for each in node.attributes if each.t), None)
            if isinstance(held, Tensor) and node.outputs:
                yield (site.graph.id, node.outputs[0]), held


def floats(data: bytes | wire.Payload) -> Iterator[Array]:
    import numpy as np

    return (np.frombuffer(block, "<f4") for block in blocks(data))


def is_beyond(values: Array) -> Array:
    import numpy as np

    found: Array = np.isfinite(values) & (abs(values) > LARGEST)
    return found
