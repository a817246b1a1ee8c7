"""Runs the stages and holds their result: plain arrays, which a canvas can cull and paint in bulk."""

from collections.abc import Sequence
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
    _pieces: Ints = field(repr=False)
    _arrangement: Arrangement = field(repr=False)

    def curves_of(self, links: Bools | Ints) -> Floats:
        """The pieces of just these links, each lane only as far as they follow it."""
        pieces = self._pieces[links]
        laned = pieces[pieces[:, ENTRY] != NO_PIECE]
        taps = np.where(laned[:, BEND] != NO_PIECE, laned[:, BEND], laned[:, TIP])
        starts, ends = self.curves[laned[:, ENTRY], 3], self.curves[taps, 0]
        lanes = np.stack([starts, starts, ends, ends], axis=1)
        return np.concatenate([self.curves[np.unique(pieces[pieces != NO_PIECE])], lanes])

    def route(self, link: int) -> list[Floats]:
        """A link's path from port to port as (k, 2) points: one polyline, or two for a stub. O(1)."""
        pieces = self._pieces[link]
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
    graph = Graph(boxes, links)
    if previous and graph.looks_like(previous._arrangement.graph):
        return previous
    arrangement = (previous and settle(graph, previous._arrangement)) or _arrange(graph)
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
        _pieces=routes.pieces,
        _arrangement=arrangement,
    )


def _arrange(graph: Graph) -> Arrangement:
    grid = build_grid(graph, rank_boxes(graph))
    hops = find_hops(graph, grid)
    x = place(graph, grid, hops, order_rows(graph, grid, hops)) if graph.size else np.zeros(0)
    return Arrangement(graph, grid, x, gap_heights(graph, grid, x))
