"""Runs the stages and holds their result: plain arrays, which a canvas can cull and paint in bulk."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from onnxgraft.gui.layout.coordinates import assign_x
from onnxgraft.gui.layout.edge_segments import EdgeSegments, flatten
from onnxgraft.gui.layout.graph import Bools, Box, BoxGraph, Floats, Ints, Links
from onnxgraft.gui.layout.incremental import Arrangement, arrange_incrementally
from onnxgraft.gui.layout.lanes import build_grid, find_rank_steps
from onnxgraft.gui.layout.ordering import order_rows
from onnxgraft.gui.layout.ranks import rank_boxes
from onnxgraft.gui.layout.routing import gap_heights, route

ROUTE_STEPS = 12  # straight bits for each curve, in `Layout.route`


@dataclass(frozen=True, eq=False)
class Layout:
    """A drawing that flows from top to bottom, in pixels at 100% zoom.

    Edges can lie outside the bounds of the boxes, and coordinates can be negative.
    """

    rects: Floats
    """(boxes, 4): left, top, width and height."""
    segments: EdgeSegments = field(repr=False)
    path_links: Ints = field(repr=False)
    """With `path_segments`, pairs of a link and a segment along it: by link, then from its source on."""
    path_segments: Ints = field(repr=False)
    starts: Floats
    """(links, 2): source ports."""
    ends: Floats
    """(links, 2): target ports, which edges reach going straight down."""
    stubs: Bools
    """The links that are drawn only as a short piece at either port."""
    frames: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """(frames, 4), like `rects`."""
    arrangement: Arrangement | None = field(default=None, repr=False)
    """What the next layout starts from after an edit."""

    def for_boxes(self, boxes: Sequence[Box]) -> Layout:
        """Return the same drawing for boxes that differ only in their keys."""
        assert self.arrangement
        graph = copy(self.arrangement.graph)
        graph.boxes = boxes
        return replace(self, arrangement=self.arrangement._replace(graph=graph))

    def curves_of(self, links: Ints) -> Floats:
        """The curves of just these links, with each lane only as far as they follow it."""
        return self.segments_of(links).pieces().curves if len(links) else np.zeros((0, 4, 2))

    def segments_of(self, links: Bools | Ints) -> EdgeSegments:
        is_chosen = np.zeros(len(self.starts), bool)
        is_chosen[links] = True
        is_used = np.zeros(len(self.segments.link), bool)
        is_used[self.path_segments[is_chosen[self.path_links]]] = True
        return self.segments.take(is_used.nonzero()[0])

    def route(self, link: int) -> list[Floats]:
        """A link's path from port to port as (k, 2) points: one polyline, or several if it is a stub."""
        first, end = np.searchsorted(self.path_links, [link, link + 1])
        segments = self.segments.take(self.path_segments[first:end])
        # Numbering the segments in place of their link lets the pieces be sorted along the path.
        pieces = segments._replace(link=np.arange(end - first)).pieces()
        curves = pieces.curves[pieces.links.argsort(kind="stable")]
        parts = []
        for points in flatten(curves, ROUTE_STEPS):
            is_vertical = points[0, 0] == points[-1, 0]
            parts.append(points[::ROUTE_STEPS] if is_vertical else points)
        if self.stubs[link]:
            return parts
        path = np.concatenate(parts)
        is_new_point = np.concatenate([[True], (path[1:] != path[:-1]).any(axis=1)])
        return [path[is_new_point]]


def lay_out(
    boxes: Sequence[Box], links: Links, previous: Layout | None = None, changed: Sequence[int] | None = None
) -> Layout:
    """Lay out any directed graph, in about linear time.

    Boxes whose keys were in `previous` stay where they were, unless very many are new or must move.
    Given the indices at which `boxes` have `changed` since then, no other box is visited in Python.
    """
    before = previous.arrangement if previous else None
    graph = BoxGraph(boxes, links, before.graph if before else None, changed)
    if previous and before and graph.has_same_drawing(before.graph):
        return previous
    arrangement = (before and arrange_incrementally(graph, before)) or _arrange(graph)
    rects, segments, starts, ends = route(*arrangement)
    return Layout(
        rects=rects,
        segments=segments,
        path_links=segments.link,  # without frames, each link is one segment
        path_segments=segments.link,
        starts=starts,
        ends=ends,
        stubs=arrangement.grid.stubs,
        arrangement=arrangement,
    )


def _arrange(graph: BoxGraph) -> Arrangement:
    """Arrange a graph from scratch."""
    grid = build_grid(graph, rank_boxes(graph))
    steps = find_rank_steps(graph, grid).sorted_by_rank(grid)
    x = assign_x(graph, grid, steps, order_rows(graph, grid, steps)) if graph.size else np.zeros(0)
    return Arrangement(graph, grid, x, gap_heights(graph, grid, x))
