"""Finds free room for one more item among those that are already placed.

Each rank keeps its taken stretches sorted and merged, so a search leaps over a crowd in one step.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from math import ceil, floor

from onnxgraft.gui.layout.lanes import Grid

# Holes narrower than this are of no use to anything, and closing them keeps the stretches few.
NARROWEST_HOLE = 8.0
MAX_LEAPS = 64


class Vacancies:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        # For each rank, the left and the right ends of what is taken.
        self._taken: defaultdict[int, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))

    def _rows(self, item: int) -> list[tuple[list[float], list[float]]]:
        return [self._taken[rank] for rank in range(self._grid.top[item], self._grid.bottom[item] + 1)]

    def take(self, item: int, x: float, reach: float) -> None:
        left, right = x - reach, x + reach
        for lefts, rights in self._rows(item):
            first = bisect_right(rights, left - NARROWEST_HOLE)
            last = bisect_left(lefts, right + NARROWEST_HOLE)
            lefts[first:last] = [min([left, *lefts[first:last]])]
            rights[first:last] = [max([right, *rights[first:last]])]

    def nearest(self, item: int, x: float, reach: float) -> float:
        """The spot closest to `x` that is free for `reach` either way, on all of the item's ranks."""
        rows = [row for row in self._rows(item) if row[0]]
        spots = (_free_spot(rows, x, reach, rightwards) for rightwards in (True, False))
        return min(spots, key=lambda spot: abs(spot - x))


def _free_spot(
    rows: list[tuple[list[float], list[float]]], x: float, reach: float, rightwards: bool
) -> float:
    for _ in range(MAX_LEAPS):
        start = x
        for lefts, rights in rows:
            first, last = bisect_right(rights, x - reach), bisect_left(lefts, x + reach)
            if first < last:
                x = ceil(rights[last - 1] + reach) if rightwards else floor(lefts[first] - reach)
        if x == start:
            return x
    if rightwards:
        return ceil(max(rights[-1] for _, rights in rows) + reach)
    return floor(min(lefts[0] for lefts, _ in rows) - reach)
