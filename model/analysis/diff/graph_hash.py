"""A graph without its names: vertices, links, and hashes of what lies around each vertex.

Inputs, outputs, weights and captured values are vertices just as nodes are, so one matcher serves them all.
Hashes only propose matches. A collision can make a diff longer, but never hides a difference.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

from onnxgraft.model.analysis.diff.contents import attribute_outline
from onnxgraft.model.files.storage_plan import raw_data
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.attributes import tensors_in
from onnxgraft.model.graph.constants import constant_of, data_fields
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.index import captures, index_of
from onnxgraft.model.graph.records import Attribute, FunctionKey, Graph, Node, SparseTensor, ValueInfo, Weight
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import element_info

# The kinds of vertex besides operators. OUTER is a value that the graph reads but does not define.
INPUT, OUTPUT, WEIGHT, OUTER, CALL = "input", "output", "weight", "outer", "call"
_CAPTURE_SLOT = -1  # stands for the input slot of each value that a node's bodies read
_SAMPLE_BYTES = 1024  # from the start of a tensor go into its hash


@dataclass(eq=False, slots=True)
class Vertex:
    """A node, an input, an output, a weight or an outer value. A Constant node counts as a weight."""

    kind: Hashable  # one of the kinds above, or a node's `key`
    names: tuple[str, ...]  # of the values that it produces
    node: Node | None = None
    weight: Weight | None = None
    info: ValueInfo | None = None
    # For each input slot, the producer and which of its outputs is read.
    sources: dict[int, tuple[Vertex, int]] = field(default_factory=dict)
    captured: list[Vertex] = field(default_factory=list)  # the producers of what its bodies read
    # Each reader, with its input slot and which output of this vertex it reads.
    readers: list[tuple[Vertex, int, int]] = field(default_factory=list)
    twin: Vertex | None = None  # the vertex that it is matched with in the other graph
    content: int = 0  # a hash of this vertex alone

    def neighbours(self) -> list[Vertex]:
        producers = [producer for producer, _ in self.sources.values()]
        return producers + self.captured + [reader for reader, _, _ in self.readers]


class VertexGraph:
    """The vertices of one graph, in topological order.

    Calls of the `anonymous` functions, which may have been renamed, all get the kind `CALL`.
    """

    def __init__(self, graph: Graph, anonymous: Collection[FunctionKey]) -> None:
        index = index_of(graph)
        self.vertices: list[Vertex] = []
        self.producers: dict[str, tuple[Vertex, int]] = {}  # each value's vertex, and which output it is
        # Before IR 4, weights are listed as inputs too.
        inputs = (info for info in graph.inputs if info.name not in index.weights)
        self.inputs = [self._add(Vertex(INPUT, (info.name,), info=info)) for info in inputs]
        for name in index.free_names:
            self._add(Vertex(OUTER, (name,)))
        for weight in graph.weights:
            self._add(Vertex(WEIGHT, (weight.name,), weight=weight, info=index.inputs.get(weight.name)))
        for node in sort_topologically(graph).nodes:
            if constant := constant_of(node):
                self._add(Vertex(WEIGHT, node.outputs, node, constant))
            else:
                key = node.key
                self._add(Vertex(CALL if key in anonymous else key, node.outputs, node))
        self.outputs = [self._add(Vertex(OUTPUT, (), info=info)) for info in graph.outputs]
        for vertex in self.vertices:
            if vertex.node:
                self._link(vertex, vertex.node.inputs, captures(vertex.node))
            elif vertex.info and vertex.kind == OUTPUT:
                self._link(vertex, (vertex.info.name,), ())

    def __del__(self) -> None:
        """Break the reference cycles between vertices, since the window does not collect old cycles."""
        for vertex in self.vertices:
            vertex.twin, vertex.readers = None, []

    def _add(self, vertex: Vertex) -> Vertex:
        self.vertices.append(vertex)
        for output, name in enumerate(vertex.names):
            if name:
                self.producers[name] = vertex, output
        return vertex

    def _link(self, vertex: Vertex, inputs: tuple[str, ...], captured: tuple[str, ...]) -> None:
        for slot, name in enumerate(inputs):
            if name:
                producer, output = vertex.sources[slot] = self.producers[name]
                producer.readers.append((vertex, slot, output))
        for name in captured:
            producer, output = self.producers[name]
            vertex.captured.append(producer)
            producer.readers.append((vertex, _CAPTURE_SLOT, output))

    def hash_contents(self) -> None:
        """Set the `content` of every vertex."""
        hash_attribute = lru_cache(None)(_hash_attribute)  # nodes share equal attributes
        for vertex in self.vertices:
            if vertex.weight:
                vertex.content = hash(_sample(vertex.weight))
            elif vertex.node:
                vertex.content = hash((vertex.kind, frozenset(map(hash_attribute, vertex.node.attributes))))
            else:
                vertex.content = hash((vertex.kind, vertex.info and str(vertex.info.type)))

    def input_dependent(self) -> set[Vertex]:
        """The vertices that depend on an input or an outer value, and not only on weights."""
        found: set[Vertex] = set()
        for vertex in self.vertices:
            producers = [producer for producer, _ in vertex.sources.values()] + vertex.captured
            if vertex.kind in (INPUT, OUTER) or not found.isdisjoint(producers):
                found.add(vertex)
        return found

    def hash_upstream(self, key: Callable[[Vertex], Hashable]) -> dict[Vertex, int]:
        """For each vertex, a hash of its `key` and the keys of everything that it is computed from."""
        hashes: dict[Vertex, int] = {}
        for vertex in self.vertices:
            sources = [
                (slot, hashes.get(source), output) for slot, (source, output) in vertex.sources.items()
            ]
            captured = sum(hashes.get(source, 0) for source in vertex.captured)  # their order means nothing
            hashes[vertex] = hash((key(vertex), captured, *sources))
        return hashes

    def hash_downstream(self, key: Callable[[Vertex], Hashable]) -> dict[Vertex, int]:
        """For each vertex, a hash of its `key` and the keys of everything that depends on it."""
        hashes: dict[Vertex, int] = {}
        for vertex in reversed(self.vertices):
            readers = [hash((hashes.get(reader), slot, output)) for reader, slot, output in vertex.readers]
            hashes[vertex] = hash((key(vertex), *sorted(readers)))
        return hashes


def _hash_attribute(attribute: Attribute) -> Hashable:
    bodies = (tuple(sorted(node.op_type for node in body.nodes)) for body in attribute.bodies)
    return hash((attribute.name, attribute_outline(attribute), *map(_sample, tensors_in(attribute)), *bodies))


def _sample(weight: Weight) -> Hashable:
    """The weight's type and first bytes, which tell most weights apart without reading them whole."""
    if isinstance(weight, SparseTensor):
        return weight.dims, weight.values and _sample(weight.values)
    try:
        data = raw_data(weight) if element_info(weight.element).bits else wire.join(data_fields(weight))
        return weight.element, weight.dims, next(filter(None, wire.chunks(data)), b"")[:_SAMPLE_BYTES]
    except FileError:
        return weight.element, weight.dims
