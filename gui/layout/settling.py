"""Fits an edited graph into the arrangement it had before, so that the drawing does not jump.

Ranking and ordering are global: one more box can flip a branch a hundred ranks away. So neither is run
again. Boxes keep their rank, and where a box needs one between two others a whole rank is inserted, which
shifts all that lies below by the same amount. Boxes and lanes keep their x, and what is new takes the
nearest free spot. Only a box that grew, or that stands on an inserted rank, pushes its neighbours aside.
"""

from collections.abc import Iterator
from math import ceil, floor, inf
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.columns import Columns, Margins, chained
from onnxgraft.gui.layout.graph import BOTTOM, TOP, Bools, Floats, Graph, Ints, ints
from onnxgraft.gui.layout.lanes import Grid, build_grid, find_hops
from onnxgraft.gui.layout.placing import MARGINS
from onnxgraft.gui.layout.routing import GAP_STEP, gap_heights
from onnxgraft.gui.layout.vacancies import Vacancies

NEW = -1
# Tighter than in a fresh layout, so that a box can grow a little before anything has to move.
LEAST_MARGINS = Margins(box=5.0, lane=4.0)
# Levels are old ranks, with fractions for the ranks to insert. A power of two keeps sums exact.
LEVEL_STEP = 2.0**-24


class Arrangement(NamedTuple):
    """All that decides a drawing."""

    graph: Graph
    grid: Grid
    x: Floats
    """The centre of each item."""
    gaps: Floats
    """The room above each rank."""


def settle(graph: Graph, before: Arrangement) -> Arrangement | None:
    """Arrange `graph` like `before`, or return None if they have too little in common."""
    numbers = {key: box for box, key in enumerate(before.graph.keys)}
    old_box = ints([numbers.get(key, NEW) for key in graph.keys])
    if not graph.size or 2 * np.count_nonzero(old_box == NEW) > graph.size:
        return None

    producers, consumers = graph.neighbours()
    old_rank = np.where(old_box == NEW, inf, before.grid.top[old_box])
    level = np.array(_levels(old_rank.tolist(), producers, consumers))
    inner = level[graph.side == 0]
    level[graph.side == TOP] = min(0, ceil(inner.min(initial=1)) - 1)
    level[graph.side == BOTTOM] = max(before.grid.ranks - 1, floor(inner.max(initial=0)) + 1)
    levels, rank = np.unique(level, return_inverse=True)
    grid = build_grid(graph, rank)
    inserted = (levels % 1 != 0) | (levels < 0) | (levels >= before.grid.ranks)

    old = np.concatenate([old_box, _old_lanes(graph, grid, old_box, before)])
    stays = (
        (old != NEW)
        & (levels[grid.top] >= before.grid.top[old])
        & (levels[grid.bottom] <= before.grid.bottom[old])
    )
    x = _wishes(graph, grid, np.where(old == NEW, np.nan, before.x[old]), producers, consumers)
    pushy = np.where(stays, grid.width > before.grid.width[old], inserted[grid.top])
    pushy[grid.boxes :] = False
    _find_spots(grid, x, stays, pushy, old != NEW)
    x = _make_room(graph, grid, x, pushy)
    return Arrangement(graph, grid, x, _steady_gaps(gap_heights(graph, grid, x), levels, inserted, before))


def _steady_gaps(gaps: Floats, levels: Floats, inserted: Bools, before: Arrangement) -> Floats:
    """Keep each old gap that is nearly right, as any change shifts all that lies below."""
    old_gaps = before.gaps[np.where(inserted, 0, levels).astype(np.intp)]
    return np.where(~inserted & (abs(gaps - old_gaps) <= 2 * GAP_STEP), old_gaps, gaps)


def _levels(old_rank: list[float], producers: list[list[int]], consumers: list[list[int]]) -> list[float]:
    """A level for each box: its old rank if that is still below its producers. New boxes come as inf."""
    order = _flow_order(old_rank, producers, consumers)
    limit = list(old_rank)
    for box in reversed(order):
        if old_rank[box] == inf:
            limit[box] = min([limit[consumer] for consumer in consumers[box]], default=inf)

    level = [-inf] * len(order)
    for box in order:
        above = max([level[producer] for producer in producers[box]], default=-inf)
        if old_rank[box] < inf:
            level[box] = max(old_rank[box], above + LEVEL_STEP)
        elif above > -inf:
            level[box] = floor(above) + 1 if floor(above) + 1 < limit[box] else above + LEVEL_STEP
    _level_sources([box for box in order if level[box] == -inf], level, producers, consumers)
    return level


def _level_sources(
    boxes: list[int], level: list[float], producers: list[list[int]], consumers: list[list[int]]
) -> None:
    """Put new boxes that hang from no old one just above their consumers, or else at the top."""
    for box in reversed(boxes):
        below = [level[consumer] for consumer in consumers[box] if level[consumer] > -inf]
        if below:
            level[box] = ceil(min(below)) - 1
    for box in boxes:
        if level[box] == -inf:
            level[box] = max([0, *(level[producer] + 1 for producer in producers[box])])


def _flow_order(old_rank: list[float], producers: list[list[int]], consumers: list[list[int]]) -> list[int]:
    """A topological order that enters each cycle at the box that stood highest."""
    waiting = [len(boxes) for boxes in producers]
    ready = [box for box, count in enumerate(waiting) if not count]
    entries = (box for box in np.argsort(old_rank, kind="stable").tolist() if waiting[box] > 0)
    order: list[int] = []
    while len(order) < len(waiting):
        box = ready.pop() if ready else next(entries)
        waiting[box] = 0
        order.append(box)
        for consumer in consumers[box]:
            waiting[consumer] -= 1
            if waiting[consumer] == 0:
                ready.append(consumer)
    return order


def _old_lanes(graph: Graph, grid: Grid, old_box: Ints, before: Arrangement) -> Ints:
    """For each lane, the item that carried its value before, or NEW."""

    def identities(graph: Graph, grid: Grid, box: Ints) -> Iterator[tuple[int, int, bool]]:
        links = grid.lane_link
        source, port, rising = box[graph.source[links]], graph.source_port[links], grid.rising[links]
        return zip(source.tolist(), port.tolist(), rising.tolist(), strict=True)

    old = identities(before.graph, before.grid, np.arange(before.grid.boxes))
    items = {identity: item for item, identity in enumerate(old, before.grid.boxes)}
    return ints([items.get(identity, NEW) for identity in identities(graph, grid, old_box)])


def _wishes(
    graph: Graph, grid: Grid, old_x: Floats, producers: list[list[int]], consumers: list[list[int]]
) -> Floats:
    """Where each item would like to be: where it was, or else in line with what it is joined to."""
    x = old_x.copy()
    new = np.flatnonzero(np.isnan(x[: grid.boxes]))
    downwards = new[np.argsort(grid.top[new], kind="stable")].tolist()
    for boxes, neighbours in ((downwards, producers), (downwards[::-1], consumers)):
        for box in boxes:
            known = [other for other in neighbours[box] if not np.isnan(x[other])]
            if known and np.isnan(x[box]):
                x[box] = x[known[np.argmin(abs(grid.top[known] - grid.top[box]))]]
    box_x, lane_x = x[: grid.boxes], x[grid.boxes :]
    unattached = np.isnan(box_x)
    highest = np.argmin(np.where(unattached, inf, grid.top[: grid.boxes]))
    box_x[unattached] = box_x[highest]
    under_port = x[graph.source[grid.lane_link]] + graph.source_offset[grid.lane_link]
    np.copyto(lane_x, under_port, where=np.isnan(lane_x))
    return x


def _find_spots(grid: Grid, x: Floats, stays: Bools, pushy: Bools, is_old: Bools) -> None:
    """Move each item that cannot simply stay to the free spot nearest its wish."""
    # Only items that share a rank with one that moves can be in its way.
    moving_begun = np.searchsorted(np.sort(grid.top[~stays]), grid.bottom, side="right")
    moving_ended = np.searchsorted(np.sort(grid.bottom[~stays]), grid.top)
    nearby = stays & (moving_begun > moving_ended)

    # A pushy box looks only at the other new boxes: the lanes beside it will give way.
    everything, newcomers = Vacancies(grid), Vacancies(grid)
    least, usual = LEAST_MARGINS.reaches(grid), MARGINS.reaches(grid)
    for item in np.flatnonzero(nearby).tolist():
        everything.take(item, float(x[item]), least[item])
    order = np.lexsort((~is_old, np.arange(grid.size) >= grid.boxes))
    for item in order[~stays[order]].tolist():
        vacancies = newcomers if pushy[item] else everything
        spot = vacancies.nearest(item, float(x[item]), least[item])
        if spot != x[item]:
            # It has to move anyway, so leave the usual room, and what its neighbour did not claim.
            spot = vacancies.nearest(item, float(x[item]), 2 * usual[item] - least[item])
        x[item] = spot
        everything.take(item, spot, least[item])
        if pushy[item]:
            newcomers.take(item, spot, least[item])


def _make_room(graph: Graph, grid: Grid, x: Floats, pushy: Bools) -> Floats:
    """Push aside whatever is too close to a pushy box. What is in line stays in line."""
    hops = find_hops(graph, grid)
    in_line = np.flatnonzero(~hops.taps & (x[hops.upper] == x[hops.lower]))
    # Items that share both a rank and an x are about to be parted, so only one of them may stay in line.
    for ends in (hops.upper, hops.lower):
        in_line = np.sort(in_line[np.unique(ends[in_line], return_index=True)[1]])
    column = chained(grid.size, hops.upper[in_line], hops.lower[in_line])

    rows = grid.rows(np.lexsort((ints(column), x)).tolist())
    columns = Columns(rows, LEAST_MARGINS.reaches(grid), column)
    columns.x = x.tolist()
    columns.make_room({column[box] for box in np.flatnonzero(pushy).tolist()}, watched=column[: grid.boxes])
    return columns.centres()
