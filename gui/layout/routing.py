"""Turns placed items into curves.

Each rank is a band as tall as its tallest box. Inside a band edges run straight down, in a lane or under
their own source; they bend only in the gaps between bands, where there are no boxes. So every link is
made of the same few pieces, and each kind of piece is computed for all links at once:

    drop    from the source port to the bottom of its band
    entry   across the gap, into the lane
    lane    down (or up) past the ranks in between
    bend    across the gap, to just above the target port
    tip     straight down into the port, under the arrowhead
"""

from functools import cache

import numpy as np

from onnxgraft.gui.layout.graph import Bools, Floats, Graph, Ints
from onnxgraft.gui.layout.lanes import NO_LANE, Grid

MIN_GAP = 36.0
MAX_GAP = 108.0
GAP_PER_SIDEWAYS_PIXEL = 0.08
GAP_STEP = 12.0
TIP_LENGTH = 7.0
STUB_LENGTH = 15.0
# The turns of a rising edge reach three quarters of this into the gap.
TURN_HANDLE = 28.0

DROP, ENTRY, BEND, TIP = range(4)
NO_PIECE = -1


def flatten(curves: Floats, steps: int) -> Floats:
    """Sample (m, 4, 2) cubic Béziers at even steps of their parameter, giving (m, steps + 1, 2) points."""
    # Working from the first point keeps vertical pieces exactly vertical.
    origins = curves[:, :1]
    points: Floats = origins + _bernstein(steps) @ (curves - origins)
    points[:, -1] = curves[:, -1]
    return points


@cache
def _bernstein(steps: int) -> Floats:
    t = np.linspace(0.0, 1.0, steps + 1)
    return np.stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3], axis=1)


def gap_heights(graph: Graph, grid: Grid, x: Floats) -> Floats:
    """The room above each rank, taller where edges travel far sideways."""
    falling = ~grid.rising & ~grid.stubs
    source, target, lane = graph.source[falling], graph.target[falling], grid.link_lane[falling]
    via = x[np.where(lane == NO_LANE, source, lane)]
    travel = np.zeros(grid.ranks)
    np.maximum.at(travel, grid.top[source] + 1, np.abs(via - x[source]))
    np.maximum.at(travel, grid.top[target], np.abs(x[target] - via))
    gaps: Floats = np.minimum(MIN_GAP + travel * GAP_PER_SIDEWAYS_PIXEL // GAP_STEP * GAP_STEP, MAX_GAP)
    return gaps


class Routes:
    """The geometry of boxes and edges, given the centre of each item and the gap above each rank."""

    def __init__(self, graph: Graph, grid: Grid, x: Floats, gaps: Floats) -> None:
        rank = grid.top[: grid.boxes]
        heights = np.zeros(grid.ranks)
        np.maximum.at(heights, rank, np.ceil(graph.height))  # Whole pixels add up exactly, and stay crisp.
        band_bottom = np.cumsum(gaps + heights) - gaps[:1]
        band_top = band_bottom - heights
        y = band_top[rank]
        source, target = graph.source, graph.target

        self.rects = np.stack([x[: grid.boxes] - graph.width / 2, y, graph.width, graph.height], axis=1)
        self.starts = _points(x[source] + graph.source_offset, y[source] + graph.height[source])
        self.ends = _points(x[target] + graph.target_offset, y[target])

        # Where each link leaves its source's band, joins its lane, leaves its lane, and meets its tip.
        in_lane = grid.link_lane != NO_LANE
        lane_x = np.where(in_lane, x[grid.link_lane], self.starts[:, 0])
        self._exits = _points(self.starts[:, 0], band_bottom[rank[source]])
        self._necks = self.ends - (0.0, TIP_LENGTH)
        self._joins = _points(lane_x, self._exits[:, 1])
        self._joins[~grid.rising, 1] = band_top[rank[source[~grid.rising]] + 1]
        self._taps = _points(lane_x, np.where(grid.rising, self._necks[:, 1], band_bottom[rank[target] - 1]))

        # For each link, its drop, entry, bend and tip. Its lane is the line from its entry to its bend.
        self.pieces: Ints = np.full((len(source), 4), NO_PIECE, np.intp)
        self._curves: list[Floats] = []
        self._links: list[Ints] = []
        self._add_lanes(grid)
        self._add_ends(graph, grid)
        self._add_stubs(graph, grid)
        self.curves = np.concatenate(self._curves)
        self.curve_links = np.concatenate(self._links)

        lane = grid.link_lane
        continues = np.where(grid.rising, grid.top[lane] < rank[target], grid.bottom[lane] >= rank[target])
        self.junction_links = _one_each(in_lane & continues, lane * grid.ranks + rank[target])[0]
        self.junctions = self._taps[self.junction_links]

    def _add(self, links: Ints, curves: Floats) -> Ints:
        """Add a piece for each of the links, and return their numbers."""
        first = sum(map(len, self._links))
        self._links.append(links)
        self._curves.append(curves)
        return np.arange(first, first + len(links))

    def _add_lanes(self, grid: Grid) -> None:
        links = grid.lane_link
        self._add(links, lines(self._joins[links], self._taps[links]))
        entries = self._add(links, _bends(self._exits[links], self._joins[links], grid.rising[links], 1))
        in_lane = grid.link_lane != NO_LANE
        self.pieces[in_lane, ENTRY] = entries[grid.link_lane[in_lane] - grid.boxes]

    def _add_ends(self, graph: Graph, grid: Grid) -> None:
        dropping = ~grid.stubs & (self.starts[:, 1] < self._exits[:, 1])
        links, shared = _one_each(dropping, graph.value)
        self.pieces[dropping, DROP] = self._add(links, lines(self.starts[links], self._exits[links]))[shared]

        straight = ~grid.rising & (self._taps[:, 0] == self.ends[:, 0])
        links = np.flatnonzero(~grid.stubs & straight)
        self.pieces[links, TIP] = self._add(links, lines(self._taps[links], self.ends[links]))

        links = np.flatnonzero(~grid.stubs & ~straight)
        bends = _bends(self._taps[links], self._necks[links], grid.rising[links], -1)
        self.pieces[links, BEND] = self._add(links, bends)
        self.pieces[links, TIP] = self._add(links, lines(self._necks[links], self.ends[links]))

    def _add_stubs(self, graph: Graph, grid: Grid) -> None:
        links, shared = _one_each(grid.stubs, graph.value)
        starts, ends = self.starts[links], self.ends[grid.stubs]
        length = np.array([0.0, STUB_LENGTH])
        self.pieces[grid.stubs, DROP] = self._add(links, lines(starts, starts + length))[shared]
        self.pieces[grid.stubs, TIP] = self._add(np.flatnonzero(grid.stubs), lines(ends - length, ends))


def _one_each(chosen: Bools, keys: Ints) -> tuple[Ints, Ints]:
    """One chosen link for each key, and for each chosen link which of those stands for it."""
    _, first, shared = np.unique(keys[chosen], return_index=True, return_inverse=True)
    return np.flatnonzero(chosen)[first], shared


def _points(x: Floats, y: Floats) -> Floats:
    return np.stack([x, y], axis=1)


def lines(starts: Floats, ends: Floats) -> Floats:
    third = (ends - starts) / 3
    return np.stack([starts, starts + third, ends - third, ends], axis=1)


def _bends(starts: Floats, ends: Floats, turning: Bools, bulge: int) -> Floats:
    """Curves with vertical ends: an S, or where `turning` a U that bulges down (1) or up (-1)."""
    curves = np.stack([starts, starts, ends, ends], axis=1)
    handle = (ends[:, 1] - starts[:, 1]) * 0.6
    curves[:, 1, 1] += np.where(turning, bulge * TURN_HANDLE, handle)
    curves[:, 2, 1] += np.where(turning, bulge * TURN_HANDLE, -handle)
    return curves


def free_curves(starts: Floats, ends: Floats) -> Floats:
    """Curves between any two points that leave downwards and arrive from above."""
    curves = np.stack([starts, starts, ends, ends], axis=1)
    drop = ends[:, 1] - starts[:, 1]
    handle = np.where(drop > 0, np.maximum(drop * 0.6, TIP_LENGTH), np.minimum(40 - drop / 3, 160))
    curves[:, 1, 1] += handle
    curves[:, 2, 1] -= handle
    return curves
