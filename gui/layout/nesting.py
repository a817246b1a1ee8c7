"""Boxes inside frames, to any depth.

Each frame is laid out on its own, with a gate on its top or bottom edge for each value that enters or
leaves, and then stands in the frame around it as one large box. So nothing foreign gets into a frame, frames
that feed each other are just a cycle, and an edit costs only the frames that it touches.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.drawing import Layout, lay_out
from onnxgraft.gui.layout.graph import BOTTOM, TOP, Box, Floats, Links, ints, link_columns
from onnxgraft.gui.layout.legs import STUB, Legs

OUTSIDE = -1
TITLE_HEIGHT, PADDING = 36.0, 18.0

_End = tuple[int, int]  # a box of one level, and its port


class Frame(NamedTuple):
    key: Hashable
    parent: int  # an earlier frame, or OUTSIDE
    least_width: float


class _Level:
    """What lies directly in one frame, or outside all."""

    def __init__(self, parent: _Level | None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.boxes: list[Box] = []
        self.legs: dict[tuple[int, int, int, int], int] = {}
        # For each value, its box here and its port outside.
        self.gates: dict[int, dict[Hashable, _End]] = {TOP: {}, BOTTOM: {}}
        self.place = parent.add(Box(None, 0, 0, 0, 0)) if parent else 0
        self.origin = np.zeros(2)

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    def gate(self, side: int, value: Hashable) -> tuple[_End, _End]:
        """Where the value meets the frame: seen from inside, and from outside."""
        gates = self.gates[side]
        if value not in gates:
            gates[value] = self.add(Box((side, value), 0, 0, 1, 1, side=side)), len(gates)
        box, port = gates[value]
        return (box, 0), (self.place, port)

    def leg(self, start: _End, end: _End) -> tuple[_Level, int]:
        return self, self.legs.setdefault(start + end, len(self.legs))

    def laid_out(self, previous: Layout | None) -> Layout:
        links, before = list(self.legs), previous and previous.arrangement and previous.arrangement.graph
        if previous and before and before.boxes == self.boxes and before.has_links(links):
            return previous  # as with most frames, and known without making a single array
        return lay_out(self.boxes, links, previous)

    def framed(self, frame: Frame, layout: Layout) -> Box:
        """This level as a box. Its origin is then from that box's top left corner."""
        rects, xs = layout.rects, layout.legs.lane_x
        left = min(rects[:, 0].min(), xs.min(initial=np.inf))
        right = max((rects[:, 0] + rects[:, 2]).max(), xs.max(initial=-np.inf))
        width = 2 * np.ceil(max(right - left + 2 * PADDING, frame.least_width) / 2)
        middle = np.round((left + right) / 2)
        self.origin = np.array([width / 2 - middle, 0 if self.gates[TOP] else TITLE_HEIGHT])
        height = self.origin[1] + (rects[:, 1] + rects[:, 3]).max() + (0 if self.gates[BOTTOM] else PADDING)
        above, below = (
            tuple(rects[box, 0] - middle for box, _ in self.gates[side].values()) for side in (TOP, BOTTOM)
        )
        return Box(frame.key, width, height, len(above), len(below), offsets=(above, below))


def lay_out_nested(
    boxes: Sequence[Box],
    links: Links,
    frames: Sequence[Frame],
    homes: Sequence[int],
    previous: Layout | None = None,
) -> Layout:
    """As `lay_out`, with each box in the frame that `homes` gives. No frame may be empty."""
    parts: dict[Hashable, Layout] = {None: previous, **previous.parts} if previous else {}
    if not frames:
        return lay_out(boxes, links, parts.get(None))
    levels = {OUTSIDE: _Level(None)}
    for at, frame in enumerate(frames):
        levels[at] = _Level(levels[frame.parent])
    places = [(levels[home], levels[home].add(box)) for box, home in zip(boxes, homes, strict=True)]
    routes = [_legs(link, boxes, places) for link in link_columns(links).T.tolist()]

    drawn: dict[_Level, Layout] = {}
    for at, level in reversed(levels.items()):
        key = frames[at].key if level.parent else None
        drawn[level] = parts[key] = level.laid_out(parts.get(key))
        if level.parent:
            level.parent.boxes[level.place] = level.framed(frames[at], drawn[level])
    outlines = []
    for level in levels.values():
        if level.parent:
            outlines.append(drawn[level.parent].rects[level.place] + np.array([*level.parent.origin, 0, 0]))
            level.origin += outlines[-1][:2]
    kept = {key: parts[key] for key in (None, *(frame.key for frame in frames))}
    return _joined(drawn, places, routes, np.array(outlines), kept)


def _legs(
    link: list[int], boxes: Sequence[Box], places: list[tuple[_Level, int]]
) -> list[tuple[_Level, int]]:
    """Out of the frames around the source, across, and into those around the target."""
    source, source_port, target, target_port = link
    (upper, first), (lower, last) = places[source], places[target]
    start, end, value = (first, source_port), (last, target_port), (boxes[source].key, source_port)
    leaving, entering = [], []
    while upper is not lower:
        if upper.parent and upper.depth >= lower.depth:
            inside, outside = upper.gate(BOTTOM, value)
            leaving.append(upper.leg(start, inside))
            upper, start = upper.parent, outside
        elif lower.parent:
            inside, outside = lower.gate(TOP, value)
            entering.append(lower.leg(inside, end))
            lower, end = lower.parent, outside
    return [*leaving, upper.leg(start, end), *entering[::-1]]


def _joined(
    drawn: dict[_Level, Layout],
    places: list[tuple[_Level, int]],
    routes: list[list[tuple[_Level, int]]],
    outlines: Floats,
    parts: dict[Hashable, Layout],
) -> Layout:
    def firsts(field: str) -> dict[_Level, int]:
        counts = np.cumsum([0, *(len(getattr(layout, field)) for layout in drawn.values())])
        return dict(zip(drawn, counts.tolist(), strict=False))

    first_box, first_leg = firsts("rects"), firsts("starts")
    steps = ints([first_leg[level] + leg for route in routes for level, leg in route])
    lengths = ints([len(route) for route in routes])
    step_links, last = np.repeat(np.arange(len(routes)), lengths), np.cumsum(lengths) - 1
    legs = Legs.joined([layout.legs.moved(*level.origin) for level, layout in drawn.items()])
    legs.link[steps] = step_links
    rects = np.concatenate(
        [layout.rects + np.array([*level.origin, 0, 0]) for level, layout in drawn.items()]
    )
    return Layout(
        rects=np.asfortranarray(rects[[first_box[level] + box for level, box in places]]),
        legs=legs,
        step_links=step_links,
        step_legs=steps,
        starts=np.stack([legs.start_x, legs.start_y])[:, steps[last - lengths + 1]].T,
        ends=np.stack([legs.end_x, legs.end_y])[:, steps[last]].T,
        stubs=np.bincount(step_links, legs.kind[steps] == STUB, len(routes)) > 0,
        frames=outlines,
        parts=parts,
    )
