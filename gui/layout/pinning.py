"""Boxes that the user has put somewhere by hand. They lie over the layout, which keeps their place."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.drawing import Layout
from onnxgraft.gui.layout.graph import Box, Floats, Ints
from onnxgraft.gui.layout.routing import BEND, NO_PIECE, TIP, TIP_LENGTH, free_curves, lines


class Pin(NamedTuple):
    """The middle of a box's top edge. It follows a neighbour, since edits shift stretches of a layout."""

    x: float
    y: float
    anchor: Hashable = None
    anchor_x: float = 0.0
    anchor_y: float = 0.0


Pins = Mapping[Hashable, Pin]


def tops(rects: Floats) -> Floats:
    return np.stack([rects[:, 0] + rects[:, 2] / 2, rects[:, 1]], axis=1)


def pinned(layout: Layout, boxes: Sequence[Box], link_boxes: Ints, pins: Pins) -> Layout:
    """The layout with those boxes moved, and their edges drawn directly."""
    numbers = {box.key: at for at, box in enumerate(boxes)} if pins else {}
    if numbers.keys().isdisjoint(pins):
        return layout
    places, shifts = tops(layout.rects), np.zeros((len(boxes), 2))
    for key, pin in pins.items():
        if key in numbers:
            drift = places[numbers[pin.anchor]] - pin[3:] if pin.anchor in numbers else 0
            shifts[numbers[key]] = np.round(np.add(pin[:2], drift) - places[numbers[key]])
    is_loose = abs(shifts[link_boxes]).sum(axis=(1, 2)) > 0
    starts, ends = layout.starts + shifts[link_boxes[:, 0]], layout.ends + shifts[link_boxes[:, 1]]

    loose, stays = np.flatnonzero(is_loose), ~is_loose[layout.leg_links]
    pieces, leg_links = layout.pieces[stays], layout.leg_links[stays]
    is_drawn = pieces != NO_PIECE
    used, first, renumbered = np.unique(pieces[is_drawn], return_index=True, return_inverse=True)
    lane_legs, lanes = layout.lanes_of(pieces)
    pieces[is_drawn] = renumbered
    direct = np.full((len(loose), 4), NO_PIECE)
    direct[:, [BEND, TIP]] = len(used) + np.arange(2 * len(loose)).reshape(2, -1).T
    necks = ends[loose] - (0, TIP_LENGTH)
    order = np.argsort(np.concatenate([leg_links, loose]), kind="stable")
    dots = ~is_loose[layout.junction_links] & ~np.isin(layout.junction_links, leg_links[lane_legs])
    return replace(
        layout,
        rects=layout.rects + np.pad(shifts, ((0, 0), (0, 2))),
        curves=np.concatenate(
            [layout.curves[used], free_curves(starts[loose], necks), lines(necks, ends[loose]), lanes]
        ),
        curve_links=np.concatenate(
            [leg_links[np.nonzero(is_drawn)[0][first]], loose, loose, leg_links[lane_legs]]
        ),
        starts=starts,
        ends=ends,
        junctions=layout.junctions[dots],
        junction_links=layout.junction_links[dots],
        stubs=layout.stubs & ~is_loose,
        pieces=np.concatenate([pieces, direct])[order],
        leg_links=np.concatenate([leg_links, loose])[order],
    )
