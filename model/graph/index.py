"""Which nodes produce and which read each value of one graph.

The outer values that a body reads are its captures. They count as reads by the node that holds the body, so
code that uses an index need not think about nesting.

An index is patched from that of an earlier version of its graph, so it costs what the edit changed.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary, ref

from onnxgraft.model.graph.changes import NodeChanges, NodePositions, Nodes, changes_between, get_node_id
from onnxgraft.model.graph.records import Graph, Node, ValueInfo, Weight
from onnxgraft.model.graph.types import Type

NodesByValue = dict[str, Nodes]

G = TypeVar("G", bound=Graph)

_RECENT_VERSIONS = 3  # of each graph stay indexed even if nothing else holds their indexes
_MAX_ANCESTORS = 12  # an index knows what has changed since this many earlier versions
_SMALL_CHANGE = 500  # nodes; a larger change is not remembered
# The fields of the graph that each cached property depends on. While they stay, versions share the property.
_DEPENDS_ON = {
    "inputs": ("inputs",),
    "outputs": ("outputs",),
    "weights": ("initializers", "sparse_initializers"),
    "declared_types": ("inputs", "outputs", "value_info"),
    "value_info_names": ("value_info",),
    "free_names": ("nodes", "inputs", "outputs", "initializers", "sparse_initializers"),
    "nodes": ("nodes",),
    "positions": ("nodes",),
    "nodes_by_name": ("nodes",),
    "nodes_with_bodies": ("nodes",),
    "gradients": ("nodes",),
    "is_sorted": ("nodes",),
}
# Every index that is still in use, by `id(graph)`. An index holds its graph, so that id cannot be reused.
_living: WeakValueDictionary[int, Index] = WeakValueDictionary()


def index_of(graph: Graph) -> Index:
    """The graph's index. A new one is patched from one with the same nodes, or the last one asked for."""
    recent: tuple[Index, ...] = graph.id.indexes
    if recent and recent[0].graph is graph:
        return recent[0]
    closest = min(recent, key=lambda index: index.graph.nodes is not graph.nodes, default=None)
    return _remember(_living.get(id(graph)) or Index(graph, closest))


def _remember(index: Index) -> Index:
    """Make this the most recent index of its graph."""
    graph = index.graph
    _living[id(graph)] = index
    others = (other for other in graph.id.indexes if other is not index)
    graph.id.indexes = (index, *others)[:_RECENT_VERSIONS]
    return index


def splice_nodes(graph: G, swaps: Mapping[Node, Node | None], before: Mapping[int, Sequence[Node]] = {}) -> G:
    """Replace, remove and insert nodes.

    Args:
        swaps: The replacement for each node, or None to remove it.
        before: New nodes, by the position of the node that they go in front of.
    """
    index, old_nodes = index_of(graph), graph.nodes
    replacements = {index.positions[node.id]: replacement for node, replacement in swaps.items()}
    if not replacements and not before:
        return graph
    nodes: list[Node] = []
    new_positions: dict[Node, int] = {}
    copied_to = 0
    for position in sorted({*replacements, *before}):
        nodes += old_nodes[copied_to:position]
        for node in filter(None, (*before.get(position, ()), replacements.get(position))):
            new_positions[node] = len(nodes)
            nodes.append(node)
        copied_to = position + 1 if position in replacements else position
    nodes += old_nodes[copied_to:]
    spliced = replace(graph, nodes=tuple(nodes))
    # A small change to a large graph is indexed at once. Later, finding it would take a pass over all nodes.
    if len(swaps) + len(new_positions) <= _SMALL_CHANGE < len(old_nodes):
        changes = NodeChanges(set(swaps), []).followed_by(NodeChanges(set(), list(new_positions)))
        positions = {node.id: position for node, position in new_positions.items()}
        _remember(Index(spliced, index, changes, positions))
    return spliced


def with_nodes(graph: G, nodes: Iterable[Node]) -> G:
    """Replace the graph's nodes that have the ids of these. Returns the same graph if none has changed."""
    index = index_of(graph)
    swaps = {}
    for node in nodes:
        old = index.nodes[node.id]
        if old is not node:
            swaps[old] = node
    return splice_nodes(graph, swaps)


def captures(node: Node) -> tuple[str, ...]:
    """The outer values that the node's bodies read, at any depth."""
    if not _has_bodies(node):
        return ()
    return tuple(dict.fromkeys(name for _, body in node.bodies() for name in index_of(body).free_names))


def reads(node: Node) -> tuple[str, ...]:
    """The values that the node reads, each once: its inputs and its captures, without omitted slots."""
    names = node.inputs + captures(node) if node.attributes else node.inputs
    if "" in names or (len(names) > 1 and len(set(names)) < len(names)):
        return tuple(dict.fromkeys(filter(None, names)))
    return names


def writes(node: Node) -> Iterable[str]:
    """The values that the node produces, without omitted slots."""
    return filter(None, node.outputs)


def is_gradient(node: Node) -> bool:
    """Whether the node is a Gradient, the only operator whose attributes name values."""
    return node.op_type == "Gradient" and node.domain == "ai.onnx.preview.training"


def _has_bodies(node: Node) -> bool:
    for attribute in node.attributes:  # noqa: SIM110 - `reads` is hot, and a generator is slow
        if attribute.g or attribute.graphs:
            return True
    return False


def _own_name(node: Node) -> Iterable[str]:
    return (node.name,) if node.name else ()


class Index:
    """Read-only look-up tables for one version of a graph.

    The nodes under a name are sorted by id, so that a patched index equals one that is built from scratch.
    """

    producers: NodesByValue
    readers: NodesByValue
    positions: NodePositions

    def __init__(
        self,
        graph: Graph,
        earlier: Index | None = None,
        changes: NodeChanges | None = None,
        positions: Mapping[int, int] = {},
    ) -> None:
        """Pass the `changes` since `earlier` and the `positions` of the new nodes if they are known."""
        self.graph = graph
        changes = changes or changes_between(earlier.graph.nodes if earlier else (), graph.nodes)
        if earlier and changes.size <= max(_SMALL_CHANGE, len(graph.nodes) // 2):
            self.producers = _patch_table(earlier.producers, changes, writes)
            self.readers = _patch_table(earlier.readers, changes, reads)
        else:
            nodes = sorted(graph.nodes, key=get_node_id)
            self.producers = _build_table(nodes, attrgetter("outputs"))
            self.readers = _build_table(nodes, reads)
        self.positions = NodePositions(graph.nodes, earlier.positions if earlier else None, positions)
        # Earlier versions, the closest first, each with what has changed since.
        self._ancestors: list[tuple[ref[Index], NodeChanges]] = []
        if not earlier:
            return
        if changes.size <= _SMALL_CHANGE:
            older = [(index, since.followed_by(changes)) for index, since in earlier._ancestors if index()]
            self._ancestors = [(ref(earlier), changes), *older][:_MAX_ANCESTORS]
        self._inherit_properties(earlier, changes)

    def _inherit_properties(self, earlier: Index, changes: NodeChanges) -> None:
        """Take over the cached properties of `earlier`: as they are if still valid, else patched if cheap."""
        cached = dict(vars(earlier))  # a copy, since another thread may add to them
        for name, fields in _DEPENDS_ON.items():
            if name in cached and all(
                getattr(self.graph, field) is getattr(earlier.graph, field) for field in fields
            ):
                vars(self)[name] = cached[name]
        if changes.size <= max(8, len(self.graph.nodes) // 4):
            outdated = {name: cached[name] for name in cached.keys() - vars(self)}
            self._patch_properties(earlier, outdated, changes)

    def _patch_properties(self, earlier: Index, outdated: dict[str, Any], changes: NodeChanges) -> None:
        """Bring the outdated properties of `earlier` up to date, and cache them here."""
        cached = vars(self)
        removed, added, keeps_order = changes
        if "nodes" in outdated:
            cached["nodes"] = nodes = outdated["nodes"].copy()
            for node in removed:
                del nodes[node.id]
            nodes.update((node.id, node) for node in added)
        if "nodes_by_name" in outdated:
            cached["nodes_by_name"] = _patch_table(outdated["nodes_by_name"], changes, _own_name)
        for name, belongs in (("nodes_with_bodies", _has_bodies), ("gradients", is_gradient)):
            if name in outdated and keeps_order:
                members = list(filterfalse(removed.__contains__, outdated[name]))
                for node in filter(belongs, added):
                    insort(members, node, key=lambda node: self.positions[node.id])
                cached[name] = tuple(members)
        if "free_names" in outdated and changes.size <= _SMALL_CHANGE:
            candidates = self.names_touched_since(earlier).union(outdated["free_names"])
            free = [name for name in candidates if name and self.is_read(name) and not self.defines(name)]
            cached["free_names"] = tuple(sorted(free))
        if outdated.get("is_sorted") and keeps_order:
            cached["is_sorted"] = all(map(self._is_in_order, added))

    def _is_in_order(self, node: Node) -> bool:
        """Whether the node stands after all its producers and before all its readers."""
        positions = self.positions
        position = positions[node.id]
        for name in reads(node):
            for producer in self.producers.get(name, ()):
                if positions[producer.id] >= position:
                    return False
        for name in writes(node):
            for reader in self.readers.get(name, ()):
                if positions[reader.id] <= position:
                    return False
        return True

    def other_versions(self) -> Iterator[Index]:
        """The indexes of other versions that are still in memory, the closest first."""
        yield from filter(None, (index() for index, _ in self._ancestors))
        yield from self.graph.id.indexes

    def changes_since(self, earlier: Index | None) -> NodeChanges:
        """The nodes that differ from another version. With None, every node counts as added."""
        if earlier is None:
            return changes_between((), self.graph.nodes)
        for index, changes in self._ancestors:
            if index() is earlier:
                return changes
        return changes_between(earlier.graph.nodes, self.graph.nodes)

    def names_touched_since(self, earlier: Index) -> set[str]:
        """The values that may be produced, read or declared differently than in another version."""
        removed, added, _ = self.changes_since(earlier)
        names = {name for node in (*removed, *added) for name in (*reads(node), *writes(node))}
        for new, old in (
            (self.inputs, earlier.inputs),
            (self.outputs, earlier.outputs),
            (self.weights, earlier.weights),
        ):
            if new is not old:
                names.update(name for name, record in new.items() if old.get(name) is not record)
                names.update(old.keys() - new.keys())
        return names

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the nodes are in topological order."""
        read_so_far: set[str] = set()
        for node in self.graph.nodes:
            read_so_far.update(reads(node))
            if not read_so_far.isdisjoint(node.outputs):
                return False
        return True

    @cached_property
    def inputs(self) -> dict[str, ValueInfo]:
        return {info.name: info for info in self.graph.inputs}

    @cached_property
    def outputs(self) -> dict[str, ValueInfo]:
        return {info.name: info for info in self.graph.outputs}

    @cached_property
    def weights(self) -> dict[str, Weight]:
        return {weight.name: weight for weight in self.graph.weights}

    @cached_property
    def declared_types(self) -> dict[str, Type]:
        """The types that the file states."""
        infos = (*self.graph.value_info, *self.graph.outputs, *self.graph.inputs)
        return {info.name: info.type for info in infos if info.type and info.type.is_known}

    @cached_property
    def nodes(self) -> dict[int, Node]:
        """The nodes by id."""
        return {node.id: node for node in self.graph.nodes}

    @cached_property
    def value_info_names(self) -> frozenset[str]:
        return frozenset(info.name for info in self.graph.value_info)

    @cached_property
    def nodes_by_name(self) -> NodesByValue:
        return _build_table(sorted(self.graph.nodes, key=get_node_id), _own_name)

    @cached_property
    def nodes_with_bodies(self) -> Nodes:
        """The nodes that hold bodies, in the graph's order."""
        return tuple(filter(_has_bodies, filter(attrgetter("attributes"), self.graph.nodes)))

    @cached_property
    def gradients(self) -> Nodes:
        """The Gradient nodes, in the graph's order."""
        return tuple(filter(is_gradient, self.graph.nodes))

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """The values that are read but not defined here: a body's captures, or else missing values."""
        unproduced = filterfalse(self.producers.__contains__, (*self.readers, *self.outputs))
        return tuple(sorted(set(unproduced).difference(self.inputs, self.weights, [""])))

    def defines(self, name: str) -> bool:
        """Whether the value is a node's output, an input or an initializer of this graph."""
        return name in self.producers or name in self.inputs or name in self.weights

    def is_read(self, name: str) -> bool:
        """Whether a node reads the value, or it is an output of this graph."""
        return name in self.readers or name in self.outputs

    def mentions(self, name: str) -> bool:
        """Whether a value or a node has this name in this graph."""
        return (
            self.defines(name)
            or self.is_read(name)
            or name in self.nodes_by_name
            or name in self.value_info_names
        )

    def defined_names(self) -> Collection[str]:
        """The inputs, initializers and node outputs, in that order."""
        return dict.fromkeys(filter(None, (*self.inputs, *self.weights, *self.producers)))


def _build_table(nodes: list[Node], names_of: Callable[[Node], Iterable[str]]) -> NodesByValue:
    """List each node under each of its names. Most names have one node, so only the others get a list."""
    table: NodesByValue = {}
    further_nodes: dict[str, list[Node]] = {}
    for node in nodes:
        alone = (node,)
        for name in names_of(node):
            if name in table:
                further_nodes.setdefault(name, []).append(node)
            else:
                table[name] = alone
    for name, further in further_nodes.items():
        table[name] += tuple(further)
    table.pop("", None)
    return table


def _patch_table(
    table: NodesByValue, changes: NodeChanges, names_of: Callable[[Node], Iterable[str]]
) -> NodesByValue:
    """The table after the changes. The given one is left as it is."""
    removed, added, _ = changes
    if not changes.size:
        return table
    # Each name that the changes touch, with the nodes to add under it.
    touched: dict[str, list[Node]] = {name: [] for node in removed for name in names_of(node)}
    for node in added:
        for name in names_of(node):
            touched.setdefault(name, []).append(node)
    table = table.copy()
    for name, nodes in touched.items():
        if name in table:
            nodes += [node for node in table.pop(name) if node not in removed]
            nodes.sort(key=get_node_id)
        if nodes:
            table[name] = tuple(nodes)
    return table
