"""Boxes that the user has put somewhere by hand. They lie over the layout, which keeps their place."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.drawing import Layout
from onnxgraft.gui.layout.graph import Floats, Ints
from onnxgraft.gui.layout.legs import Legs


class Pin(NamedTuple):
    """The middle of a box's top edge. It follows a neighbour, since edits shift stretches of a layout."""

    x: float
    y: float
    anchor: Hashable = None
    anchor_x: float = 0.0
    anchor_y: float = 0.0
    view: Hashable = None  # for the caller: which kind of drawing it was made in


Pins = Mapping[Hashable, Pin]


def tops(rects: Floats) -> Floats:
    return np.stack([rects[:, 0] + rects[:, 2] / 2, rects[:, 1]], axis=1)


def pinned(layout: Layout, numbers: Mapping[Hashable, int], link_boxes: Ints, pins: Pins) -> Layout:
    """The layout with those boxes moved, and their edges drawn directly. `numbers` are the boxes', by key."""
    if numbers.keys().isdisjoint(pins):
        return layout
    rects, starts, ends = (each.copy("F") for each in (layout.rects, layout.starts, layout.ends))
    for key, pin in pins.items():
        if key in numbers:
            place, anchor = tops(layout.rects[[numbers[key], numbers.get(pin.anchor, 0)]])
            drift = anchor - (pin.anchor_x, pin.anchor_y) if pin.anchor in numbers else 0
            rects[numbers[key], :2] += np.round(np.add(pin[:2], drift) - place)
    is_moved, is_loose = (rects != layout.rects).any(axis=1), np.zeros(len(starts), bool)
    for ports, boxes in zip((starts, ends), link_boxes.T, strict=True):
        links = np.flatnonzero(is_moved[boxes])
        ports[links] += rects[boxes[links], :2] - layout.rects[boxes[links], :2]
        is_loose[links] = True

    loose, stays = np.flatnonzero(is_loose), ~is_loose[layout.step_links]
    step_links, step_legs = layout.step_links[stays], layout.step_legs[stays]
    owners = np.full(len(layout.legs.link), -1)
    owners[step_legs] = step_links
    used = np.flatnonzero(owners >= 0)
    free = Legs.free(loose, starts[loose], ends[loose])
    places = step_links.searchsorted(loose)
    return replace(
        layout,
        rects=rects,
        legs=Legs.joined([layout.legs._replace(link=owners).taken(used), free]),
        step_links=np.insert(step_links, places, loose),
        step_legs=np.insert(np.cumsum(owners >= 0)[step_legs] - 1, places, len(used) + np.arange(len(loose))),
        starts=starts,
        ends=ends,
        stubs=layout.stubs & ~is_loose,
    )
