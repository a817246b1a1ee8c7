"""Which nodes differ between two versions of a graph, and where each node stands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from itertools import chain, compress, count, filterfalse
from operator import attrgetter, is_not
from typing import NamedTuple

from onnxgraft.model.graph.records import Node

Nodes = tuple[Node, ...]
get_node_id = attrgetter("id")
_SHIFTS = sorted(range(-200, 200), key=abs)  # how far a node may have moved, nearest first
_PROBE_COST = 8  # one probe takes as long as numbering this many nodes


class NodeChanges(NamedTuple):
    """The nodes that a later version has lost and gained. A changed node counts as removed and added."""

    removed: Set[Node]
    added: list[Node]  # sorted by id
    keeps_order: bool = True  # whether the other nodes are in the same order as before

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.added)

    def followed_by(self, later: NodeChanges) -> NodeChanges:
        """The net effect of these changes and the later ones."""
        added_first = set(self.added)
        removed = self.removed | (later.removed - added_first)
        added = (added_first - later.removed).union(later.added)
        # A node that was removed and added again may have moved.
        keeps_order = self.keeps_order and later.keeps_order and added.isdisjoint(removed)
        return NodeChanges(removed - added, sorted(added - removed, key=get_node_id), keeps_order)


def changes_between(old: Nodes, new: Nodes) -> NodeChanges:
    """Compare two versions of a graph's nodes by identity."""
    if old is new:
        return NodeChanges(frozenset(), [])
    if not old:
        return NodeChanges(frozenset(), sorted(new, key=get_node_id))
    shorter = min(len(old), len(new))
    prefix = _first_difference(old, new, shorter)
    suffix = min(shorter - prefix, _first_difference(reversed(old), reversed(new), shorter))
    old, new = old[prefix : len(old) - suffix], new[prefix : len(new) - suffix]
    removed, added = set(old).difference(new), _without(new, set(old))
    keeps_order = _without(old, removed) == _without(new, set(added))
    return NodeChanges(removed, sorted(added, key=get_node_id), keeps_order)


def _first_difference(old: Iterable[Node], new: Iterable[Node], default: int) -> int:
    """The first position at which the two have different nodes. itertools keeps the loop out of Python."""
    return next(compress(count(), map(is_not, old, new)), default)


def _without(nodes: Nodes, others: Set[Node]) -> Nodes:
    return tuple(filterfalse(others.__contains__, nodes)) if others else nodes


class NodePositions(dict[int, int]):
    """Each node's position in its graph, by node id. It is filled on demand, so use only `positions[id]`.

    One deletion shifts every later node, yet most edits ask about only a few. Those are searched for near
    their positions in earlier versions. Once the searches have cost as much as numbering all nodes would,
    all are numbered.
    """

    def __init__(self, nodes: Nodes, earlier: NodePositions | None, known: Mapping[int, int]) -> None:
        super().__init__(known)
        self._nodes = nodes
        self._last_shift = 0
        self._search_cost = 0
        self._last_numbering: Mapping[int, int] = {}  # of all nodes, in the last version that needed it
        self._found_since: dict[int, int] = {}  # the positions that the versions since then have looked up
        if earlier is not None:
            self._last_numbering = earlier._last_numbering
            if len(earlier) < len(earlier._nodes):
                self._found_since = earlier._found_since | earlier

    def __missing__(self, node_id: int) -> int:
        nodes = self._nodes
        old_position = self._found_since.get(node_id, self._last_numbering.get(node_id))
        if old_position is not None and self._search_cost < len(nodes):
            # Neighbours move together, so the shift that the last search found is tried first.
            for shift in chain([self._last_shift], _SHIFTS):
                self._search_cost += _PROBE_COST
                position = old_position + shift
                if 0 <= position < len(nodes) and nodes[position].id == node_id:
                    self._last_shift = shift
                    return self.setdefault(node_id, position)
        self._last_numbering = numbering = dict(zip(map(get_node_id, nodes), count()))
        self.update(numbering)
        return numbering[node_id]
