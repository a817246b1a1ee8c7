"""A diagram with its geometry: what is where.

There is no Qt item per node. At 100k nodes items cost seconds and a gigabyte; arrays are culled in bulk.
A scene is built off the window's thread and never changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import count
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.canvas.areas import Area, Areas, areas_of, bounds_of, corners, distances
from onnxgraft.gui.canvas.cards import CHEVRON, HEADER, PADDING, ROW, Item, Kind, Row, Wire
from onnxgraft.gui.canvas.diagram import Diagram
from onnxgraft.gui.canvas.folding import Folding
from onnxgraft.gui.canvas.lettering import Lettering
from onnxgraft.gui.canvas.thinning import Thinned
from onnxgraft.gui.layout import Layout, Pin, Pins, flatten, lay_out_nested, pinned
from onnxgraft.gui.layout.graph import Bools, Floats, Ints, link_columns, port_offsets
from onnxgraft.gui.layout.pinning import tops
from onnxgraft.gui.selection import Selection
from onnxgraft.model.analysis.hierarchy import Module
from onnxgraft.model.graph.sites import Site


class Hit(NamedTuple):
    item: Item
    card: int | None = None
    row: Row | None = None
    link: int | None = None
    module: Module | None = None  # a shut group, or the title of an open one
    is_on_chevron: bool = False


class Port(NamedTuple):
    card: int
    is_input: bool
    wire: Wire
    x: float
    y: float


class Highlight(NamedTuple):
    """A selection as masks over a scene's arrays."""

    cards: Bools
    partly: Bools  # groups with some of it inside
    frames: Bools
    links: Bools
    curves: Floats  # of those links
    values: frozenset[str]


class Scene:
    def __init__(
        self,
        site: Site,
        lettering: Lettering,
        folding: Folding | None = None,
        pins: Pins | None = None,
        earlier: Scene | None = None,
        *,
        afresh: bool = False,
    ) -> None:
        """What an `earlier` version of the graph shows stays where it was, unless it is laid out `afresh`."""
        self.site, self.folding, self.pins = site, folding or Folding(), pins or {}
        self.diagram: Diagram = Diagram(site, lettering, self.folding, earlier.diagram if earlier else None)
        diagram, before = self.diagram, earlier.unpinned if earlier and not afresh else None
        self.unpinned: Layout = lay_out_nested(
            diagram.boxes, diagram.links, diagram.frames, diagram.homes, before
        )
        self.link_cards = link_columns(diagram.links)[::2].T
        self.layout = layout = pinned(self.unpinned, diagram.boxes, self.link_cards, self.pins)
        self.card_areas, self.frame_areas = corners(layout.rects), corners(layout.frames)
        curve_areas = areas_of(layout.curves)
        self.bounds = bounds_of(np.vstack([self.card_areas, self.frame_areas, curve_areas]))
        self.ends_in = Areas(np.tile(layout.ends, 2)).within
        self.junctions_in = Areas(np.tile(layout.junctions, 2)).within
        self.is_capture = np.array([wire.is_capture for wire in diagram.wires], bool)
        categories = [card.category for card in diagram.cards]
        self.categories = sorted(set(categories))
        codes = {category: code for code, category in enumerate(self.categories)}
        self.category_codes = np.array([codes[category] for category in categories], int)
        self.cards_in = Thinned(self.card_areas, self.category_codes).within
        self.curves_in = Thinned(curve_areas).within
        arithmetic = {node.id for node in diagram.arithmetic}
        self.is_faded = np.zeros(len(diagram.cards), bool)
        if arithmetic:
            self.is_faded[:] = [card.item in arithmetic for card in diagram.cards]
        self.node_cards = diagram.node_cards
        self._value_cards: dict[str, list[int]] = {}
        for at, card in enumerate(diagram.cards):
            if isinstance(card.item, str):
                self._value_cards.setdefault(card.item, []).append(at)
        keys = [each.key for each in diagram.boxes] + [each.key for each in diagram.frames]
        self.keys = dict(zip(keys, count()))
        self._tops = tops(np.vstack([layout.rects, layout.frames]))

    def place(self, key: Hashable) -> tuple[float, float] | None:
        """The middle of the top edge of the card or frame with this key."""
        return tuple(self._tops[self.keys[key]].tolist()) if key in self.keys else None

    def drift(self, old: Scene, key: Hashable) -> tuple[float, float] | None:
        now, then = self.place(key), old.place(key)
        return (now[0] - then[0], now[1] - then[1]) if now and then else None

    def cards_of(self, item: int | str) -> list[int]:
        """A node's card or group. For a value: its pills, else the cards that make it or show it as a row."""
        if isinstance(item, int):
            return [self.node_cards[item]] if item in self.node_cards else []
        index = self.site.index
        is_row = item in self.diagram.maker.constants
        nodes = (index.readers if is_row else index.producers).get(item, ())
        return self._value_cards.get(item) or [at for node in nodes for at in self.cards_of(node.id)]

    def selection_of(self, cards: Iterable[int]) -> Selection:
        items: list[int | str] = []
        for at in cards:
            item = self.diagram.cards[at].item
            items += self.diagram.groups[at].ids if isinstance(item, tuple) else [item]
        return Selection.of(*items)

    def hit(self, x: float, y: float, reach: float) -> Hit | None:
        """The card or row at a point, else the nearest edge within reach, else a frame's title."""
        for at in self.cards_in((x, y, x, y))[-1:].tolist():
            card = self.diagram.cards[at]
            line = int((y - self.card_areas[at, 1] - HEADER - 2) // ROW)
            row = card.rows[line] if 0 <= line < len(card.rows) else None
            module = self.diagram.groups.get(at)
            return Hit(
                card.item,
                at,
                row,
                None,
                module,
                bool(module) and x < self.card_areas[at, 0] + PADDING + CHEVRON,
            )
        if (link := self.link_at(x, y, reach)) is not None:
            return Hit(self.diagram.wires[link].value, link=link)
        for module, (left, top, right, _) in zip(self.diagram.framed, self.frame_areas.tolist(), strict=True):
            if left <= x <= right and top <= y <= top + HEADER:
                return Hit(module.path, module=module, is_on_chevron=x < left + PADDING + CHEVRON)
        return None

    def link_at(self, x: float, y: float, reach: float) -> int | None:
        near = self.curves_in((x - reach, y - reach, x + reach, y + reach))
        away = distances(flatten(self.layout.curves[near], 16), np.array([x, y]))
        return int(self.layout.curve_links[near[away.argmin()]]) if (away <= reach).any() else None

    def ports(self, at: int) -> list[Port]:
        card, (left, top, width, height) = self.diagram.cards[at], self.layout.rects[at].tolist()
        sides = (True, card.inputs, top), (False, tuple(map(Wire, card.outputs)), top + height)
        return [
            Port(at, is_input, wire, left + width / 2 + offset, y)
            for is_input, wires, y in sides
            for wire, offset in zip(
                wires, port_offsets(width, len(wires), np.arange(len(wires))).tolist(), strict=True
            )
        ]

    def port_at(self, x: float, y: float, reach: float) -> Port | None:
        """An input also counts along its arrowhead."""

        def away(port: Port) -> float:
            return max(
                abs(port.x - x), abs(port.y - port.is_input * reach / 2 - y) / (1.5 if port.is_input else 1)
            )

        cards = self.cards_in((x - reach, y - reach, x + reach, y + 2 * reach)).tolist()
        nearest = min((port for at in cards for port in self.ports(at)), key=away, default=None)
        return nearest if nearest and away(nearest) <= reach else None

    def pin(self, x: float, y: float, moving: Ints | None = None) -> Pin:
        """A place for a box, tied to the nearest card that lies where the layout put it."""
        is_fixed = (self.layout.rects == self.unpinned.rects).all(axis=1)
        is_fixed &= np.array([it.kind is not Kind.OUTPUT for it in self.diagram.cards], bool)  # those sink
        is_fixed[[] if moving is None else moving] = False
        if not len(fixed := np.flatnonzero(is_fixed)):
            return Pin(x, y)
        places = tops(self.layout.rects[fixed])
        nearest = np.linalg.norm(places - (x, y), axis=1).argmin()
        return Pin(x, y, self.diagram.boxes[fixed[nearest]].key, *places[nearest].tolist())

    def highlight(self, selection: Selection) -> Highlight:
        """The selected cards, the edges that touch them, and the edges of the selected values."""
        diagram, values = self.diagram, set(selection.values)
        cards, partly = np.zeros((2, len(diagram.cards)), bool)
        cards[[self.node_cards[id_] for id_ in selection.nodes if id_ in self.node_cards]] = True
        cards[[at for name in values for at in self._value_cards.get(name, ())]] = True
        for id_ in selection.nodes.difference(self.node_cards):
            values.update(node.outputs if (node := self.site.index.nodes.get(id_)) else ())  # drawn as rows

        def is_whole(module: Module) -> bool:
            return len(module.nodes) <= len(selection.nodes) and module.ids <= selection.nodes

        for at, module in diagram.groups.items():
            if cards[at] and not is_whole(module):
                cards[at], partly[at] = False, True
        links = np.asarray(cards[self.link_cards].any(axis=1))
        if values:
            links |= np.array([wire.value in values for wire in diagram.wires], bool)
        frames = np.array([is_whole(module) for module in diagram.framed], bool)
        return Highlight(cards, partly, frames, links, self.layout.curves_of(links), frozenset(values))

    def area_of(self, selection: Selection) -> Area | None:
        """Where to look for a selection: its cards, else where its first value starts or is shown."""
        lit = self.highlight(selection)
        if (lit.cards | lit.partly).any():
            return bounds_of(
                np.vstack([self.card_areas[lit.cards | lit.partly], self.frame_areas[lit.frames]])
            )
        cards = next(filter(None, map(self.cards_of, sorted(lit.values))), None)
        return bounds_of(self.card_areas[cards[:1]]) if cards else None

    def shift_from(self, old: Scene, area: Area) -> tuple[float, float] | None:
        """How far the cards at the top of an area of the old scene have moved, by their median."""
        if self.unpinned is old.unpinned:
            return 0, 0
        seen = old.cards_in(area)
        seen = seen[old.card_areas[seen, 1].argsort()][:200].tolist()
        keys = [old.diagram.boxes[at].key for at in seen]
        steady = [key for key in keys if self.pins.get(key) == old.pins.get(key)]
        moves = [move for key in steady if (move := self.drift(old, key))][:3]
        if not moves:
            return (0, 0) if self.folding == old.folding else None
        dx, dy = np.sort(moves, axis=0)[(len(moves) - 1) // 2]
        return float(dx), float(dy)
