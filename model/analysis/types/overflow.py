"""Which float32 weights hold more than float16 can. They are read a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator

from onnxgraft.model.files.arrays import Array, raw_elements
from onnxgraft.model.files.patches import blocks
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.constants import FLOAT, constant_of
from onnxgraft.model.graph.records import GraphId, Model, Tensor
from onnxgraft.model.graph.sites import all_sites

LARGEST = 65504.0
_AS_GOOD_AS_INFINITE = 1e9
Value = tuple[GraphId, str]


def overflowing(model: Model) -> dict[Value, bool]:
    """For each such weight, whether it merely has one huge number for infinity, as masks and limits do."""
    due = {value: tensor for value, tensor in tensors(model) if tensor.element == FLOAT}
    found = {}
    for done, (value, tensor) in enumerate(due.items()):
        progress.report(done, len(due))
        extremes: set[float] = set()
        for chunk in floats(raw_elements(tensor)):
            if len(sizes := abs(chunk[is_beyond(chunk)])):
                extremes |= {float(sizes.min()), float(sizes.max())}
        if extremes:
            found[value] = len(extremes) == 1 and min(extremes) >= _AS_GOOD_AS_INFINITE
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
