"""Who produces and who reads each value of one graph.

A body's reads of outer values are its captures. They count as reads by the node that holds the body, so
nothing that uses an index has to think about nesting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from onnxgraft.model.graph.records import Graph, Node, ValueInfo, Weight
from onnxgraft.model.graph.types import Type

NodesByValue = dict[str, tuple[Node, ...]]


def index_of(graph: Graph) -> Index:
    """The graph's index, patched from that of the version last asked for: the cost follows the change."""
    last: Index | None = graph.id.index
    if last is None or last.graph is not graph:
        last = graph.id.index = Index(graph, last)
    return last


def captures(node: Node) -> tuple[str, ...]:
    """The outer values that the node's bodies read, at any depth."""
    if not node.attributes:
        return ()
    return tuple(dict.fromkeys(name for _, body in node.bodies() for name in index_of(body).free))


def reads(node: Node) -> Iterable[str]:
    """Each value that the node needs, once."""
    return dict.fromkeys(filter(None, node.inputs + captures(node)))


def writes(node: Node) -> Iterable[str]:
    return filter(None, node.outputs)


class Index:
    """Read-only. Nodes are listed by id, so that a patched index equals one built afresh."""

    producers: NodesByValue
    readers: NodesByValue

    def __init__(self, graph: Graph, earlier: Index | None = None) -> None:
        self.graph = graph
        old, new = set(earlier.graph.nodes if earlier else ()), set(graph.nodes)
        gone, added = old - new, sorted(new - old, key=_by_id)
        self.producers = _patched(earlier.producers if earlier else {}, gone, added, writes)
        self.readers = _patched(earlier.readers if earlier else {}, gone, added, reads)

    @cached_property
    def inputs(self) -> dict[str, ValueInfo]:
        return {each.name: each for each in self.graph.inputs}

    @cached_property
    def outputs(self) -> dict[str, ValueInfo]:
        return {each.name: each for each in self.graph.outputs}

    @cached_property
    def weights(self) -> dict[str, Weight]:
        return {each.name: each for each in self.graph.weights}

    @cached_property
    def declared(self) -> dict[str, Type]:
        """The types that the file states."""
        infos = (*self.graph.value_info, *self.graph.outputs, *self.graph.inputs)
        return {each.name: each.type for each in infos if each.type and each.type.is_known}

    @cached_property
    def nodes(self) -> dict[int, Node]:
        """By id."""
        return {node.id: node for node in self.graph.nodes}

    @cached_property
    def positions(self) -> dict[int, int]:
        """Each node's place in the graph, by id."""
        return {node.id: position for position, node in enumerate(self.graph.nodes)}

    @cached_property
    def named(self) -> dict[str, list[Node]]:
        named: dict[str, list[Node]] = {}
        for node in self.graph.nodes:
            if node.name:
                named.setdefault(node.name, []).append(node)
        return named

    @cached_property
    def holders(self) -> tuple[Node, ...]:
        """The nodes that hold bodies."""
        return tuple(node for node in self.graph.nodes if node.attributes and any(node.bodies()))

    @cached_property
    def free(self) -> tuple[str, ...]:
        """Values that are read here but not defined here: captures in a body, missing values at the top."""
        needed = self.readers.keys() | self.outputs.keys()
        return tuple(sorted(needed - self.producers.keys() - self.inputs.keys() - self.weights.keys() - {""}))

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.inputs or name in self.weights

    def is_read(self, name: str) -> bool:
        return name in self.readers or name in self.outputs

    def defined(self) -> Iterable[str]:
        return dict.fromkeys(filter(None, (*self.inputs, *self.weights, *self.producers)))


def _by_id(node: Node) -> int:
    return node.id


def _patched(
    table: NodesByValue, gone: set[Node], added: list[Node], names: Callable[[Node], Iterable[str]]
) -> NodesByValue:
    if not gone and not added:
        return table
    touched: dict[str, list[Node]] = {name: [] for node in gone for name in names(node)}
    for node in added:
        for name in names(node):
            touched.setdefault(name, []).append(node)
    table = table.copy()
    for name, nodes in touched.items():
        if name in table:
            nodes = sorted([node for node in table.pop(name) if node not in gone] + nodes, key=_by_id)
        if nodes:
            table[name] = tuple(nodes)
    return table
