"""The text on edges, placed where it covers no box and no other label.

Labels are not part of the layout, so types that arrive late move no box. They are placed one rank at a
time, when that rank first comes into view; one that does not fit is shortened, or left to the tooltip.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.canvas.areas import Area
from onnxgraft.gui.canvas.cards import Kind
from onnxgraft.gui.canvas.lettering import Face, printable
from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.gui.layout import flatten
from onnxgraft.model.analysis.types.shapes import Types
from onnxgraft.model.graph.types import Type, element

REACH = 300  # how far a label can extend from its edge
_HALF, _CLEAR = 5.5, 6.0
_FAR = 1e9
_Span = tuple[float, float]


class Label(NamedTuple):
    text: str
    x: float
    y: float  # the middle of the line
    value: str
    link: int
    is_crossed: bool  # by a lane


class Labels:
    def __init__(self, scene: Scene, types: Types, face: Face) -> None:
        self._scene, self._types, self._face = scene, types, face
        tops = scene.card_areas[:, 1]
        self._source_tops = tops[scene.link_cards[:, 0]]
        self._stub_tops = np.where(scene.layout.stubs, tops[scene.link_cards[:, 1]], np.nan)
        self._ranks: dict[float, list[Label]] = {}

    def within(self, area: Area) -> Iterator[Label]:
        left, top, right, bottom = area
        cards = self._scene.cards_in((left - REACH, top - 30, right + REACH, bottom + 30))
        for rank in np.unique(self._scene.card_areas[cards, 1]).tolist():
            if rank not in self._ranks:
                self._ranks[rank] = self._place_rank(rank)
            yield from (label for label in self._ranks[rank] if left - REACH < label.x < right)

    def _place_rank(self, top: float) -> list[Label]:
        scene, placed = self._scene, list[Label]()
        layout = scene.layout
        leaving = np.flatnonzero(self._source_tops == top)
        spots = {tuple(layout.starts[link] + (0, 12)): link for link in leaving.tolist()}
        spots |= {
            tuple(layout.ends[link] - (0, 12)): link
            for link in np.flatnonzero(self._stub_tops == top).tolist()
        }
        ports = {round(x) for x, _ in spots}
        obstacles: dict[float, list[_Span]] = {}
        for (x, y), link in sorted(spots.items()):
            if y not in obstacles:
                obstacles[y] = self._obstacles(y)
            if label := self._place(list(self._wordings(link)), x, y, link, obstacles[y], ports):
                placed.append(label)
                for line, spans in obstacles.items():
                    if abs(line - y) < 2 * _HALF:
                        spans.append((label.x, label.x + self._face.width(label.text)))
        return placed

    def _wordings(self, link: int) -> Iterator[str]:
        """From the fullest to the shortest."""
        scene = self._scene
        value = scene.diagram.wires[link].value
        source = scene.diagram.cards[scene.link_cards[link, 0]]
        if scene.layout.stubs[link]:
            yield from (self._face.fitted(value, width) for width in (200, 100, 50))
        elif others := scene.diagram.wires[link].others:
            yield f"{others + 1:,} values"
        elif (
            source.kind is not Kind.MISSING
            and not scene.is_faded[scene.link_cards[link, 0]]
            and not (source.detail and source.kind in (Kind.INPUT, Kind.WEIGHT))
        ):
            yield from _type_wordings(self._types.of(scene.site, value))

    def _obstacles(self, y: float) -> list[_Span]:
        """The stretches of a line of text that boxes and edges take up."""
        scene, band = self._scene, (-_FAR, y - _HALF, _FAR, y + _HALF)
        points = flatten(scene.layout.curves[scene.curves_in(band)], 16)
        xs, ys = np.stack([points[:, :-1], points[:, 1:]]).transpose(3, 0, 1, 2)
        crossing = (ys.min(axis=0) <= band[3]) & (ys.max(axis=0) >= band[1])
        lefts = np.where(crossing, xs.min(axis=0), _FAR).min(axis=1).tolist()
        rights = np.where(crossing, xs.max(axis=0), -_FAR).max(axis=1).tolist()
        edges = [(left, right) for left, right in zip(lefts, rights, strict=True) if left <= right]
        return edges + [
            (left, right) for left, _, right, _ in scene.card_areas[scene.cards_in(band)].tolist()
        ]

    def _place(
        self, texts: list[str], x: float, y: float, link: int, spans: list[_Span], ports: set[int]
    ) -> Label | None:
        value = self._scene.diagram.wires[link].value
        own = [span for span in spans if span[0] - _CLEAR <= x <= span[1] + _CLEAR] or [(x, x)]
        start, end = min(left for left, _ in own), max(right for _, right in own)
        # As a last resort a label may lie over lanes that only pass by.
        solid = [span for span in spans if span[1] - span[0] > 1 or round(span[0]) in ports]
        for walls, wordings in ((spans, texts), (solid, texts[1:])):
            right_wall = min((left for left, right in walls if right > end), default=_FAR)
            left_wall = max(
                (right for left, right in walls if left < start), default=self._scene.bounds[0] - 40
            )
            for text in wordings:
                width = self._face.width(text)
                # Far from its port, or tight against another edge, a label could be taken for that one's.
                if end - x < 30 and width + 3 * _CLEAR < min(REACH, right_wall - end):
                    return Label(text, end + _CLEAR, y, value, link, walls is solid)
                if x - start < 30 and width + 3 * _CLEAR < min(REACH, start - left_wall):
                    return Label(text, start - _CLEAR - width, y, value, link, walls is solid)
        return None


def _type_wordings(type_: Type | None) -> Iterator[str]:
    if not type_:
        return
    yield printable(str(type_))
    if type_.tensor and type_.tensor.shape:
        name = element(type_.tensor.element).name
        dims = [printable(_abbreviated(str(dim))) for dim in type_.tensor.shape.dims]
        if dims:
            yield from (
                f"[{printable(str(type_.tensor.shape))}]",
                f"[{' × '.join(dims)}]",
                f"[{'×'.join(dims)}]",
            )
        else:
            yield name


@lru_cache(1024)
def _abbreviated(symbol: str) -> str:
    return re.sub(
        r"[^\W\d][\w.]{6,}", lambda word: f"{word[0][:3]}…{word[0][-1] * word[0][-1].isdigit()}", symbol
    )
