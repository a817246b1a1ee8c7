"""Orders each rank from left to right so that few edges cross.

Barycentre sweeps move each item to the mean place of the ports it is joined to on the rank before. A lane
is placed once, where the sweep meets it, and keeps that place. So lanes never cross each other or a plain
chain, which `placing` relies on to draw both straight.

A deep model is many small puzzles in a row, and no sweep is best at all of them. Wherever two sweeps
agree on a rank their results can be spliced, so the best of each stretch is kept.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import count
from math import inf
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.graph import Floats, Graph, Ints, grouped
from onnxgraft.gui.layout.lanes import Grid, Hops

ROUNDS = 2
# A tap comes from the side anyway, so it should not drag a box off its chain.
TAP_WEIGHT = 0.02
SIBLINGS_CONSULTED = 8

Rows = list[list[int]]
Places = dict[int, float]


class _Direction(NamedTuple):
    """The grid as a sweep sees it."""

    ranks: range
    met: Rows
    """For each rank, the items that the sweep first meets there."""
    behind: Rows
    """For each item, its hops to the rank before."""
    ahead: Rows
    from_item: list[int]
    """For each hop, the end that the sweep meets first."""
    from_port: list[float]
    to_item: list[int]
    beside: dict[int, int]
    """For each rising lane, the box it is joined to on the rank where the sweep meets it."""


def order_rows(graph: Graph, grid: Grid, hops: Hops) -> Rows:
    sweeper = _Sweeper(graph, grid, hops)
    candidates = sweeper.candidates()
    best, fewest = next(candidates)
    for rows, crossings in candidates:
        _splice(best, fewest, rows, crossings)
    return best


def _splice(best: Rows, fewest: list[int], rows: Rows, crossings: list[int]) -> None:
    """Take over each stretch of `rows` that has fewer crossings and meets `best` at both ends."""
    start = 0
    for end in range(1, len(rows)):
        if end == len(rows) - 1 or best[end] == rows[end]:
            gaps = slice(start + 1, end + 1)
            if sum(crossings[gaps]) < sum(fewest[gaps]):
                best[start : end + 1] = rows[start : end + 1]
                fewest[gaps] = crossings[gaps]
            start = end


class _Sweeper:
    def __init__(self, graph: Graph, grid: Grid, hops: Hops) -> None:
        self.grid = grid
        self.bottom: list[int] = grid.bottom.tolist()
        self.weight: list[float] = np.where(hops.taps, TAP_WEIGHT, 1.0).tolist()
        items, numbers = np.arange(grid.size), np.arange(len(hops.upper))
        self.hops_into_rank = grouped(grid.top[hops.lower], numbers, grid.ranks)

        above = grouped(hops.lower, numbers, grid.size)
        below = grouped(hops.upper[~hops.taps], numbers[~hops.taps], grid.size)
        upper, lower = hops.upper.tolist(), hops.lower.tolist()
        rising = grid.lane_link[grid.rising[grid.lane_link]]
        lanes = grid.link_lane[rising].tolist()
        self.down = _Direction(
            ranks=range(grid.ranks),
            met=grouped(grid.top, items, grid.ranks),
            behind=above,
            ahead=below,
            from_item=upper,
            from_port=self._fractions(hops.upper, hops.upper_offset),
            to_item=lower,
            beside=dict(zip(lanes, graph.target[rising].tolist(), strict=True)),
        )
        self.up = _Direction(
            ranks=range(grid.ranks)[::-1],
            met=grouped(grid.bottom, items, grid.ranks),
            behind=below,
            ahead=above,
            from_item=lower,
            from_port=self._fractions(hops.lower, hops.lower_offset),
            to_item=upper,
            beside=dict(zip(lanes, graph.source[rising].tolist(), strict=True)),
        )

    def _fractions(self, items: Ints, offsets: Floats) -> list[float]:
        """Port offsets as fractions of a place, so that they order hops within an item only."""
        fractions: list[float] = (offsets / (self.grid.width[items] + 1)).tolist()
        return fractions

    def candidates(self) -> Iterator[tuple[Rows, list[int]]]:
        """Orders, each with its number of crossings above every rank."""
        rows = self.grid.rows(self._depth_first())
        for _ in range(ROUNDS):
            for direction in (self.up, self.down):
                rows, crossings = self._sweep(rows, direction)
                yield list(rows), crossings

    def _depth_first(self) -> list[int]:
        """Items as reached from the last ranks, first operands first, which draws a tree without crossings."""
        seen = [False] * self.grid.size
        order = []
        stack = [item for row in self.down.met for item in reversed(row)]
        while stack:
            item = stack.pop()
            if not seen[item]:
                seen[item] = True
                order.append(item)
                stack += [self.down.from_item[hop] for hop in reversed(self.down.behind[item])]
        return order

    def _sweep(self, rows: Rows, direction: _Direction) -> tuple[Rows, list[int]]:
        rows = list(rows)
        crossings = [0] * len(rows)
        first = direction.ranks[0]
        before: Places = dict(zip(rows[first], count()))
        for rank in direction.ranks[1:]:
            row = rows[rank]
            if len(row) > 1:
                self._add_barycentres(before, row, direction.met[rank], direction)
                # The sort is stable, so ties stay as the last sweep left them.
                row = rows[rank] = sorted(row, key=before.__getitem__)
            places: Places = dict(zip(row, count()))
            if direction is self.down:
                crossings[rank] = self._crossings(rank, rows[rank - 1], before, places)
            else:
                crossings[rank + 1] = self._crossings(rank + 1, row, places, before)
            before = places
        return rows, crossings

    def _add_barycentres(self, places: Places, row: list[int], met: list[int], direction: _Direction) -> None:
        """Extend the places of the rank before with the places that this rank's new items would like."""
        behind, from_item, from_port = direction.behind, direction.from_item, direction.from_port
        length = len(places)
        loose = []
        for item in met:
            total = weights = 0.0
            for hop in behind[item]:
                weight = self.weight[hop]
                total += weight * (places[from_item[hop]] + from_port[hop])
                weights += weight
            if weights:
                places[item] = total / weights
            else:
                loose.append(item)
        if loose:
            index = dict(zip(row, count()))
            for item in loose:
                as_before = (index[item] + 0.5) / len(row) * length - 0.5
                places[item] = _place_of_loose(item, places, direction, as_before)

    def _crossings(self, rank: int, upper_row: list[int], above: Places, below: Places) -> int:
        """How often the hops into a rank cross each other, or a lane that passes."""
        down, up, bottom = self.down, self.up, self.bottom
        ends = [
            (above[down.from_item[hop]] + down.from_port[hop], below[up.from_item[hop]] + up.from_port[hop])
            for hop in self.hops_into_rank[rank]
        ]
        passing = [item for item in upper_row if bottom[item] >= rank]
        ends.sort()
        crossings = 0
        arrived: list[float] = []
        for start, end in ends:
            index = bisect_right(arrived, end)
            crossings += len(arrived) - index
            arrived.insert(index, end)
            if passing:
                left = bisect_left(passing, start, key=above.__getitem__)
                right = bisect_left(passing, end, key=below.__getitem__)
                # A tap does not cross its own lane.
                crossings += abs(right - left) - (right > left and above[passing[left]] == start)
        return crossings


def _place_of_loose(item: int, places: Places, direction: _Direction, fallback: float) -> float:
    """An item with no hop to the rank before goes next to one that it shares a neighbour with."""
    if item in direction.beside:
        return places[direction.beside[item]]
    if not direction.ahead[item]:
        return inf
    neighbour = direction.to_item[direction.ahead[item][0]]
    for hop in direction.behind[neighbour][:SIBLINGS_CONSULTED]:
        if direction.from_item[hop] in places:
            return places[direction.from_item[hop]]
    return fallback
