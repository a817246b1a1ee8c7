"""Items that move sideways together, and the room that must stay between them.

Once ranks are ordered, all that keeps boxes and lanes apart is a minimum distance between each pair of
neighbours. Those distances form an acyclic graph over columns that is far smaller than the grid, as a
long lane meets the same neighbour on many ranks. Every move here keeps all of them.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.graph import Floats, Ints, ints
from onnxgraft.gui.layout.lanes import Grid

LEFT, RIGHT = -1, 1
TOLERANCE = 1e-6


class Margins(NamedTuple):
    """The room that an item keeps free on either side."""

    box: float
    lane: float

    def reaches(self, grid: Grid) -> Floats:
        """How far from its centre each item claims room."""
        margins: Floats = np.repeat(self, [grid.box_count, grid.size - grid.box_count])
        return grid.width / 2 + margins


def chain_columns(size: int, upper: Ints, lower: Ints) -> Ints:
    """The column of each item, if each `lower` item joins the column of its `upper` one."""
    column = np.arange(size)
    column[lower] = upper
    return _find_roots(column)


def _find_roots(column: Ints) -> Ints:
    """Follow each item's pointer until it reaches an item that points at itself."""
    while True:  # each round doubles how far up its chain an item points
        higher = column[column]
        if (higher == column).all():
            return column
        column = higher


class Columns:
    """The columns, with the x of each and the distances between them. A column has one item's number.

    Args:
        rows: The items on each rank, from left to right. No two columns may cross.
        reach: How far from its centre each item claims room.
        column: The column of each item.
    """

    def __init__(self, rows: list[list[int]], reach: list[float], column: list[int]) -> None:
        self._parent = list(column)  # a union-find forest
        self.x = [0.0] * len(reach)

        left: dict[int, dict[int, float]] = {item: {} for item in column}
        right: dict[int, dict[int, float]] = {item: {} for item in left}
        for row in rows:
            for first, second in pairwise(row):
                distance = reach[first] + reach[second]
                first, second = column[first], column[second]
                if right[first].get(second, 0.0) < distance:
                    right[first][second] = left[second][first] = distance
        # For each side and column, the minimum distance to each neighbour there.
        self.neighbours = {LEFT: left, RIGHT: right}

    def of(self, item: int) -> int:
        """The column that an item is in."""
        parent = self._parent
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    def of_all(self) -> Ints:
        """The column of every item."""
        return _find_roots(ints(self._parent))

    def centres(self) -> Floats:
        """The x of every item."""
        return np.array(self.x, np.float64)[self.of_all()]

    def left_to_right(self) -> list[int]:
        """The columns, each after all of its left neighbours."""
        waiting = {column: len(others) for column, others in self.neighbours[LEFT].items()}
        order = [column for column, others in waiting.items() if not others]
        for column in order:
            for other in self.neighbours[RIGHT][column]:
                waiting[other] -= 1
                if not waiting[other]:
                    order.append(other)
        return order

    def spread(self, x: list[float], order: Iterable[int], side: int) -> None:
        """Let each column in turn push away the neighbours on one side that are too close."""
        neighbours = self.neighbours[side]
        for column in order:
            for other, distance in neighbours[column].items():
                if (x[other] - x[column]) * side < distance - TOLERANCE:
                    x[other] = x[column] + side * distance

    def slide(self, column: int, goal: float) -> None:
        """Move a column towards `goal` until it meets a neighbour."""
        x = self.x
        side = RIGHT if goal > x[column] else LEFT
        for other, distance in self.neighbours[side][column].items():
            if (x[other] - goal) * side < distance:
                goal = x[other] - side * distance
        x[column] = goal

    def merge(self, kept: int, absorbed: int) -> None:
        """Make one column of two that stand at the same x."""
        self._parent[absorbed] = kept
        for side in (LEFT, RIGHT):
            own, opposite = self.neighbours[side][kept], self.neighbours[-side]
            for other, distance in self.neighbours[side].pop(absorbed).items():
                del opposite[other][absorbed]
                own[other] = opposite[other][kept] = max(distance, own.get(other, 0.0))
