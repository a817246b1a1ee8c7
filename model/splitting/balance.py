"""Choosing the cuts: the fewest bytes cross them, among those that leave the weights nearly balanced."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxgraft.model.graph import progress
from onnxgraft.model.graph.records import Node
from onnxgraft.model.splitting.cuts import CutFinder, Gaps
from onnxgraft.model.splitting.roles import Roles, Weights

_SLACK = 1.1  # a stage may be this much heavier than the heaviest one of the most even split
_LEAST_SHARE = 0.5  # and none is lighter than this much of what the lightest one could have
_MAX_ANCHORS = 1000
_MAX_TOTAL_WIDTH = 25_000  # of the gaps that are tried for one cut


class Plan(NamedTuple):
    cuts: list[set[Node]]  # the nodes before each
    heaviest: float  # the bytes of weights in the largest stage


class Balancer:
    """Splits a model in the gaps between its anchors, which are `candidates` spread evenly over its weights.

    Attributes:
        anchors: In their order. No more stages can be made than there are anchors.
    """

    def __init__(self, roles: Roles, finder: CutFinder, candidates: Collection[Node]) -> None:
        weights = {node: roles.weights_of(node) for node in finder.nodes if node in roles.main}
        units = _gather_units(weights, candidates)
        self.anchors = list(units)
        self._gaps = Gaps(finder, self.anchors)
        self._loads = _measure_loads(list(units.values()))
        self._width_at = cache(self._gaps.width_at)
        self._crossing: dict[int, int] = {}  # bytes, by gap

    @property
    def heaviest_anchor(self) -> tuple[Node, int]:
        """The anchor with the most weights, and their bytes."""
        loads = self._loads.diagonal(1)
        return self.anchors[int(loads.argmax())], int(loads.max())

    def count_parts(self, limit: float) -> int | None:
        """The fewest stages of which none has more bytes of weights, if there is any such split."""
        start, count = 0, 0
        while start < len(self.anchors):
            ends = np.flatnonzero(self._loads[start] <= limit)
            if not len(ends):
                return None
            start, count = int(ends[-1]), count + 1
        return count

    def plan(self, parts: int, limit: float = np.inf) -> Plan:
        loads = self._loads
        heaviest = loads[0]  # for each end, in the most even split up to there
        for _ in range(parts - 1):
            heaviest = np.maximum(heaviest[:, None], loads).min(axis=0)
        limit = min(limit, heaviest[-1] * _SLACK)
        allowed = np.where(loads <= limit, loads, -np.inf)
        lightest = allowed[0]
        for _ in range(parts - 1):
            lightest = np.minimum(lightest[:, None], allowed).max(axis=0)
        fits = allowed >= lightest[-1] * _LEAST_SHARE
        # This adds up to less than one byte, so it decides only between cuts that are equally good.
        unevenness = np.where(fits, (loads / limit) ** 2 / (parts + 1), np.inf)

        can_finish = [fits[:, -1]]  # from each gap, with one stage, with two, and so on
        while len(can_finish) < parts - 1:
            can_finish.append(fits @ can_finish[-1])
        costs, choices = unevenness[0], []
        for number in range(1, parts):
            progress.report(number, parts)
            is_open = np.isfinite(costs) & can_finish[parts - 1 - number]
            crossing = np.full(len(costs), np.inf)
            for gap in self._choose_gaps(np.flatnonzero(is_open).tolist()):
                crossing[gap] = self._cross(gap)
            totals = (costs + crossing)[:, None] + unevenness
            choices.append(totals.argmin(axis=0))
            costs = totals.min(axis=0)

        gaps = [len(self.anchors)]
        for best_starts in reversed(choices):
            gaps.insert(0, int(best_starts[gaps[0]]))
        cuts = [self._gaps.nodes_before(gap) for gap in gaps[:-1]]
        return Plan(cuts, float(loads[[0, *gaps[:-1]], gaps].max()))

    def _choose_gaps(self, gaps: list[int]) -> Iterator[int]:
        """The gaps to try. Where thousands of branches run side by side, only the narrowest are."""
        middle, total = gaps[len(gaps) // 2], 0
        for width, _, gap in sorted((self._width_at(gap), abs(gap - middle), gap) for gap in gaps):
            yield gap
            total += width
            if total > _MAX_TOTAL_WIDTH:
                return

    def _cross(self, gap: int) -> int:
        if gap not in self._crossing:
            progress.check_cancelled()
            self._crossing[gap] = self._gaps.cut_at(gap).crossing_bytes
        return self._crossing[gap]


def _gather_units(weights: Mapping[Node, Weights], candidates: Collection[Node]) -> dict[Node, Weights]:
    """Choose the anchors, and give each its own weights and those of the nodes that follow it."""
    loads = {node: sum(own.values()) + 1 for node, own in weights.items() if node in candidates}
    step = sum(loads.values()) / _MAX_ANCHORS if len(loads) > _MAX_ANCHORS else 0
    units: dict[Node, Weights] = {}
    unit: Weights = {}
    pending = 0
    for node, own in weights.items():
        pending += loads.get(node, 0)
        if node in loads and (pending >= step or not units):
            units[node] = unit = {} if units else unit
            pending = 0
        unit |= own
    return units


def _measure_loads(units: list[Weights]) -> NDArray[np.float64]:
    """The bytes of weights between each two gaps, or infinity if no anchor is. A shared weight counts once.

    Each anchor counts as a byte, so that a model without weights is split by its nodes.
    """
    count = len(units) + 1
    added = np.triu(np.ones((count, count)), 1)  # by each unit, to a stage that starts at each gap
    previous: dict[Hashable, int] = {}  # the last unit that had each weight
    for number, unit in enumerate(units):
        for weight, size in unit.items():
            added[previous.get(weight, -1) + 1 : number + 1, number + 1] += size
            previous[weight] = number
    return np.where(added > 0, added.cumsum(axis=1), np.inf)
