"""Gives each box a rank, the row it stands in.

Ranking everything as early as possible reads in the order of execution, but leaves the shape arithmetic
of every layer in a heap at the top. Ranking as late as possible tears short side branches from their
fork. So boxes start early, and only those with much slack sink to their consumers.
"""

from functools import cache
from heapq import heappop, heappush
from math import isqrt

import numpy as np

from onnxgraft.gui.layout.graph import BoxGraph, Ints, group_members, ints, neighbours

MAX_SLACK = 5  # ranks that a box may stand above where its consumers need it
MAX_INPUTS_ON_TOP = 8  # more inputs than this sink to their consumers too
MIN_COLUMNS = 4  # of unconnected parts


def rank_boxes(graph: BoxGraph) -> Ints:
    """Rank the boxes so that all links point down, except those that close a cycle. No rank is empty."""
    order = _topological_order(graph)
    position = np.argsort(ints(order))
    forward = position[graph.source] < position[graph.target]
    producers, consumers = neighbours(graph.source[forward], graph.target[forward], graph.size)
    on_top = set(graph.inputs) if len(graph.inputs) <= MAX_INPUTS_ON_TOP else set()

    rank = [0] * graph.size
    for box in order:
        if producers[box]:
            rank[box] = max([rank[producer] for producer in producers[box]]) + 1
    _sink([box for box in reversed(order) if box not in on_top], rank, producers, consumers)
    _lift(order, rank, producers, consumers)
    _stack(_components(producers, consumers), rank, on_top)
    # Boxes with a side go far beyond all others, and numbering the ranks in use closes the gaps.
    ranks = np.where(graph.side, graph.side * 4 * graph.size, ints(rank))
    return np.unique(ranks, return_inverse=True)[1]


def _topological_order(graph: BoxGraph) -> list[int]:
    """Sort the boxes topologically, depth-first. A cycle is cut where the flow comes back to its entry."""
    consumers = group_members(graph.source, graph.target, graph.size)
    sources = np.flatnonzero(np.bincount(graph.target, minlength=graph.size) == 0)
    seen = [False] * graph.size
    finished = []
    stack = [*reversed(range(graph.size)), *sources.tolist(), *graph.inputs]
    while stack:
        box = stack.pop()
        if box < 0:  # ~box marks the point at which all its consumers are finished
            finished.append(~box)
        elif not seen[box]:
            seen[box] = True
            stack.append(~box)
            stack += consumers[box]
    return finished[::-1]


def _sink(boxes: list[int], rank: list[int], producers: list[list[int]], consumers: list[list[int]]) -> None:
    """Move sources, and boxes with much slack, down to their first consumer."""
    for box in boxes:
        # A box without consumers will be put under its producer, so it holds nothing back.
        below = [rank[consumer] for consumer in consumers[box] if consumers[consumer]]
        if below:
            latest = min(below) - 1
            if latest - rank[box] > MAX_SLACK or not producers[box]:
                rank[box] = latest
        elif consumers[box] and not producers[box]:
            rank[box] = min([rank[consumer] for consumer in consumers[box]]) - 1


def _lift(order: list[int], rank: list[int], producers: list[list[int]], consumers: list[list[int]]) -> None:
    """Move boxes back up where that shortens lanes.

    A box without consumers goes right under its producers. Any other rises for as long as that shortens two
    of its inputs' lanes, at the cost of lengthening its own.
    """
    rank_before = rank.copy()
    last_read = cache(lambda producer: max([rank_before[reader] for reader in consumers[producer]]))
    for box in order:
        if len(producers[box]) < (2 if consumers[box] else 1):
            continue
        earliest = max([rank[producer] for producer in producers[box]]) + 1
        if not consumers[box]:
            rank[box] = earliest
        elif earliest < rank[box]:
            needed_until = sorted(
                earliest if len(consumers[producer]) == 1 else last_read(producer)
                for producer in producers[box]
            )
            rank[box] = max(earliest, min(rank[box], needed_until[1]))


def _components(producers: list[list[int]], consumers: list[list[int]]) -> list[list[int]]:
    """The boxes of each connected part of the graph."""
    seen = [False] * len(producers)
    components = []
    for first in range(len(producers)):
        if seen[first]:
            continue
        seen[first] = True
        component = [first]
        for box in component:
            for neighbour in producers[box] + consumers[box]:
                if not seen[neighbour]:
                    seen[neighbour] = True
                    component.append(neighbour)
        components.append(component)
    return components


def _stack(components: list[list[int]], rank: list[int], on_top: set[int]) -> None:
    """Stack unconnected parts in a few columns, so that many of them make a block and not one long row."""
    depths = [0] * max(MIN_COLUMNS, isqrt(len(components) // 2))  # a heap of the columns' next free ranks
    for component in sorted(components, key=lambda boxes: (on_top.isdisjoint(boxes), -len(boxes))):
        depth = heappop(depths)
        start = depth if on_top.isdisjoint(component) else 0
        shift = start - min([rank[box] for box in component])
        for box in component:
            rank[box] += shift
        heappush(depths, max(depth, max([rank[box] for box in component]) + 1))
