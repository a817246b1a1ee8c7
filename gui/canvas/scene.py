"""A diagram with its geometry: what is where.

There is no Qt item per node. At 100k nodes items cost seconds and a gigabyte; arrays are culled with one
mask. A scene is built off the window's thread and never changes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxgraft.gui.canvas.diagram import HEADER, ROW, Diagram, Row
from onnxgraft.gui.canvas.lettering import Lettering
from onnxgraft.gui.layout import Layout, flatten, lay_out
from onnxgraft.gui.layout.graph import Bools, Floats, Ints
from onnxgraft.gui.selection import Selection
from onnxgraft.model.graph.sites import Site

Area = tuple[float, float, float, float]  # left, top, right, bottom


class Hit(NamedTuple):
    item: int | str
    card: int | None = None
    row: Row | None = None
    link: int | None = None


class Highlight(NamedTuple):
    """A selection as masks over a scene's arrays."""

    cards: Bools
    links: Bools
    curves: Floats  # of those links
    values: frozenset[str]


class Scene:
    def __init__(self, site: Site, lettering: Lettering, previous: Layout | None = None) -> None:
        self.site = site
        self.diagram = diagram = Diagram(site, lettering)
        self.layout = layout = lay_out(diagram.boxes, diagram.links, previous)
        self.card_areas = np.hstack([layout.rects[:, :2], layout.rects[:, :2] + layout.rects[:, 2:]])
        self.curve_areas = areas_of(layout.curves)
        self.bounds = bounds_of(np.vstack([self.card_areas, self.curve_areas]))
        self.link_cards = np.array([(link.source, link.target) for link in diagram.links], int).reshape(-1, 2)
        self.is_capture = np.array([wire.is_capture for wire in diagram.wires], bool)
        self.categories = sorted({card.category for card in diagram.cards})
        codes = {category: code for code, category in enumerate(self.categories)}
        self.category_codes = np.array([codes[card.category] for card in diagram.cards], int)
        self.cards_by_item: dict[int | str, list[int]] = {}
        for at, card in enumerate(diagram.cards):
            self.cards_by_item.setdefault(card.item, []).append(at)

    def cards_in(self, area: Area) -> Ints:
        return np.flatnonzero(touching(self.card_areas, area))

    def curves_in(self, area: Area) -> Ints:
        return np.flatnonzero(touching(self.curve_areas, area))

    def hit(self, x: float, y: float, reach: float) -> Hit | None:
        """The card or row at a point, else the nearest edge within reach."""
        for at in self.cards_in((x, y, x, y)).tolist():
            card = self.diagram.cards[at]
            line = int((y - self.card_areas[at, 1] - HEADER - 2) // ROW)
            return Hit(card.item, at, card.rows[line] if 0 <= line < len(card.rows) else None)
        near = self.curves_in((x - reach, y - reach, x + reach, y + reach))
        if not len(near):
            return None
        distances = _distances(flatten(self.layout.curves[near], 16), np.array([x, y]))
        link = int(self.layout.curve_links[near[distances.argmin()]])
        return Hit(self.diagram.wires[link].value, link=link) if distances.min() <= reach else None

    def highlight(self, selection: Selection) -> Highlight:
        """The selected cards, the edges that touch them, and the edges of the selected values."""
        cards = np.zeros(len(self.diagram.cards), bool)
        values = set(selection.values)
        for item in (*selection.nodes, *selection.values):
            if item in self.cards_by_item:
                cards[self.cards_by_item[item]] = True
            elif isinstance(item, int) and (constant := self.site.index.nodes.get(item)):
                values.update(constant.outputs)  # it is drawn as rows
        links = np.asarray(cards[self.link_cards].any(axis=1))
        if values:
            links |= np.array([wire.value in values for wire in self.diagram.wires], bool)
        return Highlight(cards, links, self.layout.curves_of(links), frozenset(values))

    def area_of(self, selection: Selection) -> Area | None:
        """Where to look for a selection: its cards, else where a value starts, else the rows that show it."""
        lit = self.highlight(selection)
        if lit.cards.any():
            return bounds_of(self.card_areas[lit.cards])
        if lit.links.any():
            return bounds_of(self.card_areas[self.link_cards[lit.links][:1, 0]])
        readers = (node.id for name in lit.values for node in self.site.index.readers.get(name, ()))
        cards = next(filter(None, map(self.cards_by_item.get, readers)), None)
        return bounds_of(self.card_areas[cards]) if cards else None

    def shift_from(self, old: Scene, area: Area) -> tuple[float, float]:
        """How far the cards at the top of an area of the old scene have moved, by their median."""
        places = {box.key: at for at, box in enumerate(self.diagram.boxes)}
        seen = old.cards_in(area)
        seen = seen[old.card_areas[seen, 1].argsort()][:200].tolist()
        pairs = [(at, places.get(old.diagram.boxes[at].key)) for at in seen]
        moves = [_anchor(self, new) - _anchor(old, at) for at, new in pairs if new is not None][:3]
        dx, dy = np.sort(moves, axis=0)[(len(moves) - 1) // 2] if moves else (0, 0)
        return float(dx), float(dy)


def _anchor(scene: Scene, card: int) -> Floats:
    left, top, width, _ = scene.layout.rects[card]
    return np.array([left + width / 2, top])


def areas_of(curves: Floats) -> Floats:
    return np.hstack([curves.min(axis=1), curves.max(axis=1)])


def touching(areas: Floats, area: Area) -> Bools:
    left, top, right, bottom = area
    return (areas[:, 1] <= bottom) & (areas[:, 3] >= top) & (areas[:, 0] <= right) & (areas[:, 2] >= left)


def bounds_of(areas: Floats) -> Area:
    if not len(areas):
        return 0.0, 0.0, 1.0, 1.0
    (left, top), (right, bottom) = areas[:, :2].min(axis=0).tolist(), areas[:, 2:].max(axis=0).tolist()
    return left, top, right, bottom


def _distances(polylines: Floats, point: Floats) -> Floats:
    starts, steps = polylines[:, :-1], np.diff(polylines, axis=1)
    along = ((point - starts) * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=2), 1e-9)
    nearest = starts + along.clip(0, 1)[..., None] * steps
    return np.asarray(np.linalg.norm(nearest - point, axis=2).min(axis=1))
