"""Narrowing the nodes on which a runtime fails down to a few that still fail."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

from onnxgraft.model.graph.index import Index, reads, writes
from onnxgraft.model.graph.records import Node

_MOST_TRIED_SINGLY = 40  # nodes
_MOST_BISECTED = 500  # nodes; bisection runs most of them about ten times


def shrink(
    nodes: Sequence[Node], fails: Callable[[Sequence[Node]], bool], most_refined: float = math.inf
) -> list[Node]:
    """A small part of these nodes that fails, as all of them together do. They are in topological order.

    Bisection finds the first node with which the start of the model fails. The nodes that lead to it are then
    taken in, the nearest first, until it fails again. Last, each node that is not needed for that is dropped,
    unless they are over `most_refined`.
    """
    nodes = _find_failing_half(nodes, fails)
    end = 1 + bisect_left(range(1, len(nodes)), True, key=lambda count: fails(nodes[:count]))
    nearest_first = _order_by_distance(nodes[:end])
    count = 1
    while count < end and not fails(nearest_first[:count]):
        count *= 2
    if min(count, end) > most_refined:
        return _in_order(nodes, nearest_first[:count])
    sizes = range(count // 2 + 1, min(count, end))
    kept = nearest_first[
        : sizes.start + bisect_left(sizes, True, key=lambda size: fails(nearest_first[:size]))
    ]
    step = max(1, len(kept) // _MOST_TRIED_SINGLY)
    for start in reversed(range(1, len(kept) - 1, step)):
        if fails(fewer := kept[:start] + kept[start + step :]):
            kept = fewer
    return _in_order(nodes, kept)


def _find_failing_half(nodes: Sequence[Node], fails: Callable[[Sequence[Node]], bool]) -> Sequence[Node]:
    """Halve many nodes for as long as one half fails without the other."""
    while len(nodes) > _MOST_BISECTED:
        middle = len(nodes) // 2
        half = next(filter(fails, (nodes[:middle], nodes[middle:])), None)
        if not half:
            break
        nodes = half
    return nodes


def _in_order(nodes: Sequence[Node], kept: Sequence[Node]) -> list[Node]:
    needed = set(kept)
    return [node for node in nodes if node in needed]


def _order_by_distance(nodes: Sequence[Node]) -> list[Node]:
    """The last node, then those that lead to it by their distance from it, then the others from the end."""
    producers = {name: node for node in nodes for name in writes(node)}
    order, seen = [nodes[-1]], {nodes[-1]}
    for node in order:
        for producer in map(producers.get, reads(node)):
            if producer and producer not in seen:
                seen.add(producer)
                order.append(producer)
    return order + [node for node in reversed(nodes) if node not in seen]


def find_likeness(index: Index, pattern: Sequence[Node], last: Node) -> list[Node]:
    """The nodes that lead to `last` as the pattern's nodes lead to its own last one, or none."""
    twins = {pattern[-1]: last}
    for node in reversed(pattern):
        twin = twins.get(node)
        if not twin or twin.key != node.key or len(twin.inputs) != len(node.inputs):
            return []
        for name, twin_name in zip(node.inputs, twin.inputs, strict=True):
            producers = index.producers.get(name, ()), index.producers.get(twin_name, ())
            for producer, twin_producer in zip(*producers, strict=False):
                twins.setdefault(producer, twin_producer)
    return [twins[node] for node in pattern]
