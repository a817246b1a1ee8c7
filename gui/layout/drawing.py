"""Runs the stages and holds their result: plain arrays, which a canvas can cull and paint in bulk."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxgraft.gui.layout.graph import Bools, Box, Floats, Graph, Ints, Link
from onnxgraft.gui.layout.lanes import build_grid, find_hops
from onnxgraft.gui.layout.ordering import order_rows
from onnxgraft.gui.layout.placing import place
from onnxgraft.gui.layout.ranks import rank_boxes
from onnxgraft.gui.layout.routing import BEND, ENTRY, NO_PIECE, TIP, Routes, flatten, gap_heights
from onnxgraft.gui.layout.settling import Arrangement, settle

ROUTE_STEPS = 12


@dataclass(frozen=True, eq=False)
class Layout:
    """A drawing that flows from top to bottom, in pixels at 100% zoom.

    Edges can lie outside the bounds of the boxes, and coordinates can be negative.
    """

    rects: Floats
    """(boxes, 4): left, top, width and height."""
    curves: Floats
    """(pieces, 4, 2): every piece of every edge as a cubic Bézier. A piece that links share stands once."""
    curve_links: Ints
    """For each piece, one link that runs along it."""
    starts: Floats
    """(links, 2): source ports."""
    ends: Floats
    """(links, 2): target ports, which edges reach going straight down."""
    junctions: Floats
    """(junctions, 2): where a consumer taps a lane that continues."""
    junction_links: Ints
    stubs: Bools
    """The links that are drawn only as a short piece at either port."""
    pieces: Ints = field(repr=False)
    """(legs, 4): the drop, entry, bend and tip of each leg. A link has a leg in each frame that it passes."""
    leg_links: Ints = field(repr=False)
    """Ascending, and for one link from its source to its target."""
    frames: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """(frames, 4), like `rects`."""
    arrangement: Arrangement | None = field(default=None, repr=False)
    parts: Mapping[Hashable, Layout] = field(default_factory=dict, repr=False)
    """What is inside each frame, to start from after an edit."""

    def curves_of(self, links: Bools | Ints) -> Floats:
        """The pieces of just these links, each lane only as far as they follow it."""
        chosen = np.zeros(len(self.starts), bool)
        chosen[links] = True
        pieces = self.pieces[chosen[self.leg_links]]
        return np.concatenate([self.curves[np.unique(pieces[pieces != NO_PIECE])], self.lanes_of(pieces)[1]])

    def lanes_of(self, pieces: Ints) -> tuple[Ints, Floats]:
        """Of these legs, the one that follows each lane farthest, and the line along which it does."""
        laned = np.flatnonzero(pieces[:, ENTRY] != NO_PIECE)
        taps = np.where(pieces[laned, BEND] != NO_PIECE, pieces[laned, BEND], pieces[laned, TIP])
        starts, ends = self.curves[pieces[laned, ENTRY], 3], self.curves[taps, 0]
        order = np.argsort(-abs(ends[:, 1] - starts[:, 1]))
        farthest = order[np.unique(pieces[laned[order], ENTRY], return_index=True)[1]]
        return laned[farthest], np.stack([starts, starts, ends, ends], axis=1)[farthest]

    def route(self, link: int) -> list[Floats]:
        """A link's path from port to port as (k, 2) points: one polyline, or several if it is a stub."""
        pieces = self.pieces[slice(*np.searchsorted(self.leg_links, [link, link + 1]))]
        curves = self.curves[pieces[pieces != NO_PIECE]]
        parts = [
            points[::ROUTE_STEPS] if points[0, 0] == points[-1, 0] else points
            for points in flatten(curves, ROUTE_STEPS)
        ]
        if self.stubs[link]:
            return parts
        path = np.concatenate(parts)
        moves = np.concatenate([[True], (path[1:] != path[:-1]).any(axis=1)])
        return [path[moves]]


def lay_out(boxes: Sequence[Box], links: Sequence[Link], previous: Layout | None = None) -> Layout:
    """Lay out any directed graph, in about linear time.

    Boxes whose keys were in `previous` stay where they were, unless most boxes are new.
    """
    graph, before = Graph(boxes, links), previous.arrangement if previous else None
    if previous and before and graph.looks_like(before.graph):
        return previous
    arrangement = (before and settle(graph, before)) or _arrange(graph)
    routes = Routes(graph, arrangement.grid, arrangement.x, arrangement.gaps)
    return Layout(
        rects=routes.rects,
        curves=routes.curves,
        curve_links=routes.curve_links,
        starts=routes.starts,
        ends=routes.ends,
        junctions=routes.junctions,
        junction_links=routes.junction_links,
        stubs=arrangement.grid.stubs,
        pieces=routes.pieces,
        leg_links=np.arange(len(links)),
        arrangement=arrangement,
    )


def _arrange(graph: Graph) -> Arrangement:
    grid = build_grid(graph, rank_boxes(graph))
    hops = find_hops(graph, grid)
    x = place(graph, grid, hops, order_rows(graph, grid, hops)) if graph.size else np.zeros(0)
    return Arrangement(graph, grid, x, gap_heights(graph, grid, x))
