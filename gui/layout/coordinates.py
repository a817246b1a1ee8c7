"""Gives each box and lane its x.

Aligning as many edges as possible and then packing, as Brandes and Köpf do, builds rigid blocks that
interlock like stairs, and a deep model drifts sideways with each layer. So only plain chains are rigid when
packed. Forks and joins are straightened afterwards, the longest paths first, and only where that takes a
small push that stays near the packed width.
"""

from itertools import pairwise

import numpy as np

from onnxgraft.gui.layout.columns import LEFT, RIGHT, TOLERANCE, Columns, Margins, chain_columns
from onnxgraft.gui.layout.graph import Bools, BoxGraph, Floats, Ints, group_members, ints
from onnxgraft.gui.layout.lanes import Grid, RankSteps

MARGINS = Margins(box=14.0, lane=6.0)
# What straightening one step may cost: neighbours looked at, ranks of a column pushed aside, and pixels
# beyond the packed drawing.
MAX_PUSH_EFFORT = 80
MAX_PUSHED_LENGTH = 150
MAX_OVERHANG = 150.0


def assign_x(graph: BoxGraph, grid: Grid, steps: RankSteps, rows: list[list[int]]) -> Floats:
    """Find the centre of each item, in whole pixels and with the drawing's left edge at about 0."""
    in_chain = _chain_steps(grid, steps)
    chains = chain_columns(grid.size, steps.upper[in_chain], steps.lower[in_chain])
    columns = Columns(rows, MARGINS.reaches(grid).tolist(), chains.tolist())
    ties = _find_ties(graph, grid, steps)

    _pack(columns)
    _relax(columns, ties)
    straightener = _Straightener(columns, grid)
    for upper, lower in _sort_by_importance(grid, steps, ~in_chain & ~steps.taps & ~grid.outer[steps.lower]):
        straightener.align(upper, lower)
    _relax(columns, ties)
    _gather_first_rank(columns, rows[0], ties)

    x = columns.centres()
    centres: Floats = np.floor(x - (x - grid.width / 2).min() + 0.5)
    return centres


def _chain_steps(grid: Grid, steps: RankSteps) -> Bools:
    """The steps that are the only way out of one item and the only way into the next."""
    ways_out = np.bincount(steps.upper[~steps.taps], minlength=grid.size)
    ways_in = np.bincount(steps.lower, minlength=grid.size)
    inner = ~grid.outer[steps.upper] & ~grid.outer[steps.lower]
    in_chain: Bools = inner & ~steps.taps & (ways_out[steps.upper] == 1) & (ways_in[steps.lower] == 1)
    return in_chain


def _find_ties(graph: BoxGraph, grid: Grid, steps: RankSteps) -> Ints:
    """Pairs of an item and one that pulls at it, as two rows. An outer lane pulls at nothing."""
    rising = grid.rising & ~grid.stubs
    lanes = grid.link_lane[rising]
    pairs = [[steps.upper, steps.lower], [lanes, graph.source[rising]], [lanes, graph.target[rising]]]
    ties = np.concatenate([np.stack(pair) for pair in pairs], axis=1)
    ties = np.concatenate([ties, ties[::-1]], axis=1)
    return ties[:, ~grid.outer[ties[1]]]


def _pack(columns: Columns) -> None:
    """Centre the columns on 0: midway between packing them to the left and to the right."""
    order = columns.left_to_right()
    from_left, from_right = list(columns.x), list(columns.x)
    columns.spread(from_left, order, RIGHT)
    columns.spread(from_right, reversed(order), LEFT)
    columns.x = [(left + right) / 2 for left, right in zip(from_left, from_right, strict=True)]


def _relax(columns: Columns, ties: Ints) -> None:
    """Slide each column towards the median of those it is tied to, or to the middle if there are none."""
    x = columns.x
    ends = columns.of_all()[ties]
    ends = ends[:, ends[0] != ends[1]]
    tied = group_members(ends[0], ends[1], len(x))
    order = columns.left_to_right()
    for column in order[::-1] + order:
        pulls = sorted(map(x.__getitem__, tied[column])) or [0.0]
        middle = len(pulls) // 2
        goal = (pulls[middle] + pulls[~middle]) / 2
        if goal != x[column]:
            columns.slide(column, goal)


def _gather_first_rank(columns: Columns, first_row: list[int], ties: Ints) -> None:
    """Slide the unlinked boxes of the first rank up to the others, so that the first view shows them."""
    held = set(ties[0].tolist())
    for neighbour, box in pairwise(first_row):
        if box not in held:
            columns.slide(columns.of(box), columns.x[columns.of(neighbour)])


def _sort_by_importance(grid: Grid, steps: RankSteps, chosen: Bools) -> list[tuple[int, int]]:
    """Sort the chosen steps: those between boxes first, and among them those on the longest paths."""
    pairs = list(zip(steps.upper.tolist(), steps.lower.tolist(), strict=True))
    boxes_above, boxes_below = [0] * grid.size, [0] * grid.size
    for upper, lower in pairs:
        boxes_above[lower] = max(boxes_above[lower], boxes_above[upper] + (upper < grid.box_count))
    for upper, lower in reversed(pairs):
        boxes_below[upper] = max(boxes_below[upper], boxes_below[lower] + (lower < grid.box_count))
    path = ints(boxes_above)[steps.upper] + ints(boxes_below)[steps.lower]
    order = np.lexsort((-path, np.maximum(steps.upper, steps.lower) >= grid.box_count))
    return [pairs[step] for step in order[chosen[order]].tolist()]


class _Straightener:
    """Lines up the ends of steps by merging their columns. An item lines up with one above and one below."""

    def __init__(self, columns: Columns, grid: Grid) -> None:
        self.columns = columns
        self.max_x = max(map(abs, columns.x)) + MAX_OVERHANG
        self.aligned_above: set[int] = set()
        self.aligned_below: set[int] = set()
        lengths = np.bincount(columns.of_all(), grid.bottom - grid.top + 1, grid.size)
        self.length: list[float] = lengths.tolist()  # of each column, in ranks

    def align(self, upper: int, lower: int) -> None:
        """Put the two ends of a step in one column, if that is cheap."""
        if upper in self.aligned_below or lower in self.aligned_above:
            return
        short, long = self.columns.of(lower), self.columns.of(upper)
        if self.length[short] > self.length[long]:
            short, long = long, short
        x = self.columns.x
        if x[short] == x[long] or self._push(short, long) or self._push(long, short):
            self.columns.merge(long, short)
            self.length[long] += self.length[short]
            self.aligned_below.add(upper)
            self.aligned_above.add(lower)

    def _push(self, column: int, anchor: int) -> bool:
        """Move a column to the anchor's x along with whatever is in the way, or else change nothing."""
        x = self.columns.x
        side = RIGHT if x[anchor] > x[column] else LEFT
        neighbours = self.columns.neighbours[side]
        moved = {column: x[anchor]}
        pushing = [column]
        effort = 0
        for pusher in pushing:
            here = moved[pusher]
            effort += len(neighbours[pusher]) + 1
            if effort > MAX_PUSH_EFFORT or abs(here) > self.max_x:
                return False
            for other, distance in neighbours[pusher].items():
                if (moved.get(other, x[other]) - here) * side < distance - TOLERANCE:
                    if other == anchor or self.length[other] > MAX_PUSHED_LENGTH:
                        return False
                    moved[other] = here + side * distance
                    pushing.append(other)
        for pusher, here in moved.items():
            x[pusher] = here
        return True
