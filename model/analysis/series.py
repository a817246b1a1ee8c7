"""Inputs and outputs of which there is one for each layer, as in a decoder's cache."""

import re
from collections import Counter
from collections.abc import Sequence

from onnxgraft.model.graph.index import Index
from onnxgraft.model.graph.records import Node

_FEW = 8  # inputs, or outputs
_SHORTEST = 3


def serial_ends(index: Index) -> dict[str, Sequence[Node]]:
    """Where there are many, those whose names differ only in a number, with the nodes that they belong to."""
    inputs = [name for name in index.inputs if name not in index.weights and name not in index.outputs]
    found: dict[str, Sequence[Node]] = {}
    for names, nodes in ((inputs, index.readers), (list(index.outputs), index.producers)):
        stems = {name: re.sub(r"\d+", "0", name) for name in names if len(names) > _FEW}
        counts = Counter(stems.values())
        found |= {name: nodes.get(name, ()) for name, stem in stems.items() if counts[stem] >= _SHORTEST}
    return found
