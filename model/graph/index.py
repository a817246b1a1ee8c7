"""Who produces and who reads each value of one graph.

A body's reads of outer values are its captures. They count as reads by the node that holds the body, so
nothing that uses an index has to think about nesting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import compress, count, filterfalse
from operator import attrgetter, is_not
from typing import Any, TypeVar

from onnxgraft.model.graph.records import Graph, Node, ValueInfo, Weight
from onnxgraft.model.graph.types import Type

Nodes = tuple[Node, ...]
NodesByValue = dict[str, Nodes]

G = TypeVar("G", bound=Graph)

_KEPT = 4  # versions; the window asks about the old one while an edit makes the new
_MADE_FROM = {
    "inputs": ("inputs",),
    "outputs": ("outputs",),
    "weights": ("initializers", "sparse_initializers"),
    "declared": ("inputs", "outputs", "value_info"),
    "free": ("nodes", "inputs", "outputs", "initializers", "sparse_initializers"),
    **dict.fromkeys(("nodes", "positions", "named", "holders", "is_sorted"), ("nodes",)),
}
_by_id = attrgetter("id")


def index_of(graph: Graph) -> Index:
    """The graph's index, patched from that of the version last asked for: the cost follows the change."""
    recent: tuple[Index, ...] = graph.id.indexes
    if recent and recent[0].graph is graph:
        return recent[0]
    index = next((it for it in recent if it.graph is graph), None) or Index(
        graph, recent[0] if recent else None
    )
    graph.id.indexes = (index, *(it for it in recent if it is not index))[:_KEPT]
    return index


def with_nodes(graph: G, nodes: Iterable[Node]) -> G:
    """The graph with later versions of some of its nodes: the very same graph if none has changed."""
    index = index_of(graph)
    if not (changed := [node for node in nodes if index.nodes[node.id] is not node]):
        return graph
    listed = list(graph.nodes)
    for node in changed:
        listed[index.positions[node.id]] = node
    return replace(graph, nodes=tuple(listed))


def captures(node: Node) -> tuple[str, ...]:
    """The outer values that the node's bodies read, at any depth."""
    if not node.attributes:
        return ()
    return tuple(dict.fromkeys(name for _, body in node.bodies() for name in index_of(body).free))


def reads(node: Node) -> Iterable[str]:
    """Each value that the node needs, once."""
    names = dict.fromkeys(node.inputs + captures(node) if node.attributes else node.inputs)
    names.pop("", None)
    return names


def writes(node: Node) -> Iterable[str]:
    return filter(None, node.outputs)


class Index:
    """Read-only. Nodes are listed by id, so that a patched index equals one built afresh."""

    producers: NodesByValue
    readers: NodesByValue

    def __init__(self, graph: Graph, earlier: Index | None = None) -> None:
        self.graph = graph
        old, new = _differing(earlier.graph.nodes if earlier else (), graph.nodes)
        gone, added = _changes(old, new)
        self.producers = _patched(earlier.producers if earlier else {}, gone, added, writes)
        self.readers = _patched(earlier.readers if earlier else {}, gone, added, reads)
        if earlier:
            known = dict(vars(earlier))
            for name, fields in _MADE_FROM.items():
                if name in known and all(getattr(graph, it) is getattr(earlier.graph, it) for it in fields):
                    vars(self)[name] = known[name]
            if (gone or added) and len(gone) + len(added) <= max(8, len(graph.nodes) // 4):
                self._take_over(earlier, known, old, new)

    def changes_since(self, earlier: Index | None) -> tuple[set[Node], list[Node]]:
        """The nodes that have gone, and those that have come. A changed node is in both."""
        return _changes(*_differing(earlier.graph.nodes if earlier else (), self.graph.nodes))

    def names_touched_since(self, earlier: Index) -> set[str]:
        """The values that may be made, read or declared differently."""
        gone, added = self.changes_since(earlier)
        names = {name for node in (*gone, *added) for name in (*reads(node), *writes(node))}
        for now, then in (
            (self.inputs, earlier.inputs),
            (self.outputs, earlier.outputs),
            (self.weights, earlier.weights),
        ):
            if now is not then:
                names.update(name for name, _ in now.items() ^ then.items())
        return names

    def _take_over(self, earlier: Index, known: dict[str, Any], old: Nodes, new: Nodes) -> None:
        """Fill in the cached properties that `earlier` has, given the stretch of nodes that differs."""
        own, (gone, added) = vars(self), _changes(old, new)
        if "positions" in known and list(map(_by_id, old)) == list(map(_by_id, new)):
            own["positions"] = known["positions"]
        if "nodes" in known:
            own["nodes"] = nodes = known["nodes"].copy()
            for node in gone:
                del nodes[node.id]
            nodes.update((node.id, node) for node in added)
        if "holders" in known:
            holders = [it for it in known["holders"] if it not in gone] + [
                it for it in added if any(it.bodies())
            ]
            own["holders"] = tuple(sorted(holders, key=lambda node: self.positions[node.id]))
        if "free" in known:
            names = self.names_touched_since(earlier).union(known["free"])
            own["free"] = tuple(
                sorted(it for it in names if it and self.is_read(it) and not self.defines(it))
            )
        if known.get("is_sorted") and _without(old, gone) == _without(new, set(added)):
            own["is_sorted"] = all(map(self._is_in_place, added))

    def _is_in_place(self, node: Node) -> bool:
        positions, at = self.positions, self.positions[node.id]
        return all(
            positions[it.id] < at for name in reads(node) for it in self.producers.get(name, ())
        ) and all(positions[it.id] > at for name in writes(node) for it in self.readers.get(name, ()))

    @cached_property
    def is_sorted(self) -> bool:
        """Whether each node comes after all that it reads from."""
        positions, readers = self.positions, self.readers
        return all(
            positions[producer.id] < positions[reader.id]
            for name, producers in self.producers.items()
            for reader in readers.get(name, ())
            for producer in producers
        )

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
        return dict(zip(map(_by_id, self.graph.nodes), count()))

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


def _differing(old: Nodes, new: Nodes) -> tuple[Nodes, Nodes]:
    """The two without the start and the end that they share."""
    if old is new:
        return (), ()
    most = min(len(old), len(new))
    start = next(compress(count(), map(is_not, old, new)), most)
    end = min(most - start, next(compress(count(), map(is_not, reversed(old), reversed(new))), most))
    return old[start : len(old) - end], new[start : len(new) - end]


def _changes(old: Nodes, new: Nodes) -> tuple[set[Node], list[Node]]:
    return set(old).difference(new), sorted(_without(new, set(old)), key=_by_id)


def _without(nodes: Nodes, others: set[Node]) -> Nodes:
    return tuple(filterfalse(others.__contains__, nodes)) if others else nodes


def _built(nodes: list[Node], names: Callable[[Node], Iterable[str]]) -> NodesByValue:
    table: NodesByValue = {}
    others: dict[str, list[Node]] = {}
    for node in nodes:
        alone = (node,)
        for name in names(node):
            if name in table:
                others.setdefault(name, []).append(node)
            else:
                table[name] = alone
    for name, more in others.items():
        table[name] += tuple(more)
    return table


def _patched(
    table: NodesByValue, gone: set[Node], added: list[Node], names: Callable[[Node], Iterable[str]]
) -> NodesByValue:
    if not gone and not added:
        return table
    if not table:
        return _built(added, names)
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
