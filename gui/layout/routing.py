"""Gives placed items their heights, and each link its leg.

Each rank is a band as tall as its tallest box. Inside a band edges run straight down, in a lane or under
their own source; they bend only in the gaps between bands, where there are no boxes.
"""

import numpy as np

from onnxgraft.gui.layout.graph import Floats, Graph
from onnxgraft.gui.layout.lanes import NO_LANE, Grid
from onnxgraft.gui.layout.legs import DIRECT, FALLING, RISING, STUB, TIP_LENGTH, Legs

MIN_GAP = 36.0
MAX_GAP = 108.0
GAP_PER_SIDEWAYS_PIXEL = 0.08
GAP_STEP = 12.0


def gap_heights(graph: Graph, grid: Grid, x: Floats) -> Floats:
    """The room above each rank, taller where edges travel far sideways."""
    source, lane = graph.source, grid.link_lane
    via = x[np.where(lane == NO_LANE, source, lane)]
    travel = np.zeros(grid.ranks)
    for box, below in ((source, 1), (graph.target, 0)):
        far = np.flatnonzero((x[box] != via) & ~grid.rising & ~grid.stubs)
        np.maximum.at(travel, grid.top[box[far]] + below, abs(x[box[far]] - via[far]))
    steps = np.floor(travel * GAP_PER_SIDEWAYS_PIXEL / GAP_STEP)
    gaps: Floats = np.minimum(MIN_GAP + steps * GAP_STEP, MAX_GAP)
    return gaps


def route(graph: Graph, grid: Grid, x: Floats, gaps: Floats) -> tuple[Floats, Legs]:
    """The boxes' rectangles and the links' legs, from each item's centre and the gap above each rank."""
    rank = grid.top[: grid.boxes]
    heights = np.zeros(grid.ranks)
    np.maximum.at(heights, rank, np.ceil(graph.height))  # Whole pixels add up exactly, and stay crisp.
    band_bottom = np.cumsum(gaps + heights) - gaps[:1]
    band_top = band_bottom - heights
    y = band_top[rank]
    source, target, above = graph.source, graph.target, rank[graph.source]

    start_x, exit_y, end_y = x[source] + graph.source_offset, band_bottom[above], y[target]
    kind, lane_x, join_y, tap_y = np.full(len(source), DIRECT), start_x.copy(), exit_y.copy(), exit_y.copy()
    laned = np.flatnonzero(grid.link_lane != NO_LANE)
    falling, rising = laned[~grid.rising[laned]], laned[grid.rising[laned]]
    kind[falling], kind[rising], kind[grid.stubs] = FALLING, RISING, STUB
    lane_x[laned] = x[grid.link_lane[laned]]
    join_y[falling], tap_y[falling] = band_top[above[falling] + 1], band_bottom[rank[target[falling]] - 1]
    tap_y[rising] = end_y[rising] - TIP_LENGTH
    xs = start_x, lane_x, x[target] + graph.target_offset
    ys = (y + graph.height)[source], exit_y, join_y, tap_y, end_y
    # Each column lies together in memory, for the passes that a canvas makes over them.
    rects = np.stack([x[: grid.boxes] - graph.width / 2, y, graph.width, graph.height]).T
    return rects, Legs(kind, np.arange(len(source)), *xs, *ys)
