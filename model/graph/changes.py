"""What differs between two versions of a graph's nodes."""

from __future__ import annotations

from collections.abc import Mapping, Set
from itertools import compress, count, filterfalse
from operator import attrgetter, is_not
from typing import NamedTuple

from onnxgraft.model.graph.records import Node

Nodes = tuple[Node, ...]
by_id = attrgetter("id")


class Change(NamedTuple):
    """A changed node is both gone and added."""

    gone: Set[Node]
    added: list[Node]  # by id
    keeps_order: bool = True  # among the others

    @property
    def size(self) -> int:
        return len(self.gone) + len(self.added)

    def then(self, later: Change) -> Change:
        come, went = set(self.added), later.gone
        gone, added = self.gone | (went - come), (come - went).union(later.added)
        is_ordered = self.keeps_order and later.keeps_order and added.isdisjoint(gone)
        return Change(gone - added, sorted(added - gone, key=by_id), is_ordered)


def change_between(old: Nodes, new: Nodes) -> Change:
    if old is new:
        return Change(frozenset(), [])
    most = min(len(old), len(new))
    start = next(compress(count(), map(is_not, old, new)), most)
    end = min(most - start, next(compress(count(), map(is_not, reversed(old), reversed(new))), most))
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    gone, added = set(old).difference(new), _without(new, set(old))
    return Change(gone, sorted(added, key=by_id), _without(old, gone) == _without(new, set(added)))


def _without(nodes: Nodes, others: Set[Node]) -> Nodes:
    return tuple(filterfalse(others.__contains__, nodes)) if others else nodes


class Positions(dict[int, int]):
    """Each node's place, by id. Only for looking up: it is filled as it is asked.

    One deletion renumbers all that follows, and most edits then ask about a few nodes. Those are looked for
    near their places in earlier versions. Any other question numbers every node.
    """

    _NEAR, _FEW = 128, 100

    def __init__(self, nodes: Nodes, earlier: Positions | None, certain: Mapping[int, int]) -> None:
        super().__init__(certain)
        self._nodes = nodes
        self._far: Mapping[int, int] = {} if earlier is None else earlier._far  # the last full numbering
        is_partial = earlier is not None and len(earlier) < len(earlier._nodes)
        self._lately: dict[int, int] = earlier._lately | earlier if earlier is not None and is_partial else {}

    def __missing__(self, id_: int) -> int:
        was = self._lately.get(id_, self._far.get(id_))
        if was is not None and len(self) < self._FEW:
            start = max(0, was - self._NEAR)
            if id_ in (near := list(map(by_id, self._nodes[start : was + self._NEAR]))):
                return self.setdefault(id_, start + near.index(id_))
        self._far = places = dict(zip(map(by_id, self._nodes), count()))
        self.update(places)
        return places[id_]
