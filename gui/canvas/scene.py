"""A diagram with its geometry, and the answers to what is where.

There is no Qt item per node. At 100,000 nodes items cost seconds and a gigabyte, while arrays are culled in
bulk. A scene is built off the window's thread and never changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from onnxgraft.gui.canvas.cards import (
    CHEVRON_WIDTH,
    HEADER_HEIGHT,
    PADDING,
    ROW_HEIGHT,
    CardItem,
    CardKind,
    CardRow,
    Wire,
)
from onnxgraft.gui.canvas.diagram import Diagram
from onnxgraft.gui.canvas.edges import Edges
from onnxgraft.gui.canvas.fonts import CanvasFonts
from onnxgraft.gui.canvas.level_of_detail import LevelOfDetail
from onnxgraft.gui.canvas.rects import (
    Area,
    areas_of_rects,
    bounds_of,
    distances_to_polylines,
    indices_touching,
)
from onnxgraft.gui.canvas.view_state import ViewState
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.layout import OUTSIDE, Layout, Pin, Pins, apply_pins, flatten, lay_out_nested
from onnxgraft.gui.layout.edge_segments import TIP_LENGTH
from onnxgraft.gui.layout.graph import Bools, Ints, port_offsets
from onnxgraft.gui.layout.pins import top_centres
from onnxgraft.model.analysis.modules.tree import Module
from onnxgraft.model.graph.sites import Site

_MAX_CARDS_SEARCHED = 200  # by `shift_from`, for cards that are in both scenes
_CARDS_COMPARED = 3
MARK_WIDTH, MARK_HEIGHT = 22, 12  # of a Q/DQ pair's mark, which sits on its wire just above the arrowhead


class Hit(NamedTuple):
    """What lies at a point: a card, perhaps with one of its rows, a link, a mark, or the title of a frame."""

    item: CardItem
    card: int | None = None
    row: CardRow | None = None
    link: int | None = None
    module: Module | None = None  # of a collapsed group, or of an expanded one whose title was hit
    is_on_chevron: bool = False
    pair: frozenset[int] = frozenset()  # the ids of the Q and the DQ, if their mark was hit


class Port(NamedTuple):
    """A point on a card's edge where a link starts or ends."""

    card: int
    is_input: bool
    wire: Wire
    x: float
    y: float


class Highlight(NamedTuple):
    """A selection as masks over a scene's arrays."""

    cards: Bools
    partly: Bools  # the collapsed groups of which only some nodes are selected
    frames: Bools
    links: Bools
    edges: Edges | None  # of those links, if there are any
    values: frozenset[str]


class Scene:
    """One graph, laid out. What an `earlier` scene shows stays where it was, unless `afresh` is set.

    Attributes:
        layout: Where everything is. `unpinned` is the same without the moves that the user has made.
        link_cards: (links, 2): the numbers of each link's source and target.
        card_areas: With `frame_areas`, the area of each card and frame. `bounds` holds all, and all edges.
        cards_in: Gives the numbers of the cards that touch an area; see `LevelOfDetail.within`.
        category_codes: Each card's category, as its number in `categories`.
        is_faded: For each card, whether it is dimmed as shape arithmetic.
        frame_depths: How deep each frame is nested, from 1.
    """

    def __init__(
        self,
        site: Site,
        fonts: CanvasFonts,
        view_state: ViewState | None = None,
        pins: Pins | None = None,
        earlier: Scene | None = None,
        *,
        afresh: bool = False,
    ) -> None:
        self.site, self.view_state, self.pins = site, view_state or ViewState(), pins or {}
        diagram = Diagram(site, fonts, self.view_state, earlier.diagram if earlier else None, afresh=afresh)
        self.diagram: Diagram = diagram
        self.link_cards = diagram.links[:, ::2]

        self.unpinned: Layout = lay_out_nested(
            diagram.boxes,
            diagram.links,
            diagram.frames,
            diagram.card_frames,
            earlier.unpinned if earlier else None,
            diagram.changed,
            afresh=afresh,
        )
        valid_pins = {key: pin for key, pin in self.pins.items() if self._is_valid(pin)}
        self.layout: Layout = apply_pins(
            self.unpinned, diagram.numbers, self.link_cards, valid_pins, diagram.frames, diagram.card_frames
        )
        self.card_areas = areas_of_rects(self.layout.rects)
        self.frame_areas = areas_of_rects(self.layout.frames)
        self.edges: Edges = (
            earlier.edges if earlier and earlier.layout is self.layout else Edges(self.layout.segments)
        )
        everything = (self.card_areas, self.frame_areas, self.edges.areas)
        self.bounds = bounds_of(np.array([bounds_of(areas) for areas in everything if len(areas)]))

        self.categories: dict[str, int] = earlier.categories.copy() if earlier else {}
        self.category_codes: Ints = self._encode_categories(earlier)
        self.cards_in = LevelOfDetail(self.card_areas, self.category_codes).within
        self.is_faded = np.zeros(len(diagram.cards), bool)
        if diagram.arithmetic:
            numbers = diagram.numbers
            self.is_faded[[numbers[node_id] for node_id in diagram.arithmetic.ids if node_id in numbers]] = (
                True
            )
        self.frame_depths: list[int] = []
        for frame in diagram.frames:
            self.frame_depths.append(1 if frame.parent == OUTSIDE else self.frame_depths[frame.parent] + 1)
        self._frame_numbers = {frame.key: number for number, frame in enumerate(diagram.frames)}

    def _is_valid(self, pin: Pin) -> bool:
        """Whether a pin means anything here. It does not in another view, or if its anchor has no card."""
        is_anchor_hidden = pin.anchor in self.site.index.nodes and pin.anchor not in self.diagram.numbers
        return pin.view == self.view_state.pin_view and not is_anchor_hidden

    def _encode_categories(self, earlier: Scene | None) -> Ints:
        """Number the category of each card, reading only the changed cards of a patched diagram."""
        cards, changed, categories = self.diagram.cards, self.diagram.changed, self.categories
        codes = np.zeros(len(cards), np.intp)
        if changed is None:
            changed = list(range(len(cards)))
        elif earlier:
            codes[: len(earlier.category_codes)] = earlier.category_codes[: len(cards)]
        codes[changed] = [
            categories.setdefault(cards[number].category, len(categories)) for number in changed
        ]
        return codes

    # Where things are

    def place(self, key: Hashable) -> tuple[float, float] | None:
        """The middle of the top edge of the card or frame with this key."""
        if key in self.diagram.numbers:
            area = self.card_areas[self.diagram.numbers[key]]
        elif key in self._frame_numbers:
            area = self.frame_areas[self._frame_numbers[key]]
        else:
            return None
        left, top, right, _ = area.tolist()
        return (left + right) / 2, top

    def cards_of(self, item: int | str) -> list[int]:
        """The cards that show a node id or a value.

        A node has its own card or its group's, and a hidden Q or DQ those of what it quantizes. A value has
        its pills, or else the cards that make it or that show it as a row.
        """
        diagram, index, hidden = self.diagram, self.site.index, self.diagram.quantizers
        if isinstance(item, int) and item in hidden.ids:
            item = hidden.source_of(index.nodes[item])
        if isinstance(item, int):
            card = diagram.card_of(item)
            return [] if card is None else [card]
        if item in diagram.pills:
            return diagram.pills_and_cards(item)
        if item in diagram.card_factory.constants:
            return diagram.pills_and_cards(item, hidden.readers(item))
        origin = hidden.origin(item)
        return diagram.pills_and_cards(origin, index.producers.get(origin, ()))

    def pair_marks(self, area: Area) -> list[tuple[int, Area]]:
        """The links with a Q/DQ pair whose marks touch an area, each with the area of its mark."""
        if not self.diagram.quantizers.ids:
            return []
        left, top, right, bottom = area
        half, rise = MARK_WIDTH / 2, TIP_LENGTH + MARK_HEIGHT
        links = indices_touching(
            self.layout.ends, (left - half, top + TIP_LENGTH, right + half, bottom + rise)
        )
        return [
            (link, (x - half, y - rise, x + half, y - TIP_LENGTH))
            for link, (x, y) in zip(links.tolist(), self.layout.ends[links].tolist(), strict=True)
            if self.diagram.wire(link).pair
        ]

    def ports(self, number: int, left: float = -np.inf, right: float = np.inf) -> list[Port]:
        """The input ports of a card, then its output ports, as far as they lie between `left` and `right`."""
        card = self.diagram.cards[number]
        start, top, width, height = self.layout.rects[number].tolist()
        sides = (True, card.inputs, top), (False, tuple(map(Wire, card.outputs)), top + height)
        ports = []
        for is_input, wires, y in sides:
            xs = start + width / 2 + port_offsets(width, len(wires), np.arange(len(wires)))
            for slot in np.flatnonzero((left <= xs) & (xs <= right)).tolist():
                ports.append(Port(number, is_input, wires[slot], float(xs[slot]), y))
        return ports

    def modules_above(self, area: Area) -> list[Module]:
        """The expanded groups in the middle of the area whose titles lie above it, outermost first."""
        left, top, right, _ = area
        x = (left + right) / 2
        frames = indices_touching(self.frame_areas, (x, top, x, top))
        return [self.diagram.frame_modules[frame] for frame in frames.tolist()]

    # What is at a point

    def hit(self, x: float, y: float, reach: float) -> Hit | None:
        """The card or row at a point, else a mark, the nearest edge within reach, or a frame's title."""
        cards = self.cards_in((x, y, x, y))
        if len(cards):
            return self._hit_card(int(cards[-1]), x, y)  # the last is drawn on top
        for marked, _ in self.pair_marks((x, y, x, y)):
            wire = self.diagram.wire(marked)
            assert wire.pair
            return Hit(wire.value, link=marked, pair=frozenset(node.id for node in wire.pair.nodes))
        link = self.link_at(x, y, reach)
        if link is not None:
            return Hit(self.diagram.wire(link).value, link=link)
        for module, area in zip(self.diagram.frame_modules, self.frame_areas.tolist(), strict=True):
            left, top, right, _ = area
            if left <= x <= right and top <= y <= top + HEADER_HEIGHT:
                return Hit(module.path, module=module, is_on_chevron=x < left + PADDING + CHEVRON_WIDTH)
        return None

    def _hit_card(self, number: int, x: float, y: float) -> Hit:
        card, module = self.diagram.cards[number], self.diagram.groups.get(number)
        left, top, _, _ = self.card_areas[number].tolist()
        line = int((y - top - HEADER_HEIGHT - 2) // ROW_HEIGHT)
        row = card.rows[line] if 0 <= line < len(card.rows) else None
        is_on_chevron = bool(module) and x < left + PADDING + CHEVRON_WIDTH
        return Hit(card.item, number, row, module=module, is_on_chevron=is_on_chevron)

    def link_at(self, x: float, y: float, reach: float) -> int | None:
        """The nearest link within reach of a point."""
        near = self.edges.within((x - reach, y - reach, x + reach, y + reach))
        distances = distances_to_polylines(flatten(near.curves, 16), np.array([x, y]))
        return int(near.links[distances.argmin()]) if (distances <= reach).any() else None

    def port_at(self, x: float, y: float, reach: float) -> Port | None:
        """The nearest port within reach of a point. An input port also reaches up along its arrowhead."""

        def distance(port: Port) -> float:
            vertical = abs(port.y - reach / 2 - y) / 1.5 if port.is_input else abs(port.y - y)
            return max(abs(port.x - x), vertical)

        cards = self.cards_in((x - reach, y - reach, x + reach, y + 2 * reach)).tolist()
        ports = (port for card in cards for port in self.ports(card, x - reach, x + reach))
        nearest = min(ports, key=distance, default=None)
        return nearest if nearest and distance(nearest) <= reach else None

    def pin(self, x: float, y: float, moving: Ints | None = None) -> Pin:
        """Make a pin at a point, anchored to the nearest card that lies where the layout put it.

        Args:
            moving: The cards that are being dragged, and so cannot be anchors.
        """
        can_anchor = (self.layout.rects == self.unpinned.rects).all(axis=1)
        outputs = (self.diagram.numbers.get((CardKind.OUTPUT, info.id)) for info in self.site.graph.outputs)
        can_anchor[[card for card in outputs if card is not None]] = False  # outputs sink as the graph grows
        if moving is not None:
            can_anchor[moving] = False
        candidates = np.flatnonzero(can_anchor)
        if not len(candidates):
            return Pin(x, y, view=self.view_state.pin_view)
        places = top_centres(self.layout.rects[candidates])
        nearest = np.linalg.norm(places - (x, y), axis=1).argmin()
        anchor_x, anchor_y = places[nearest].tolist()
        anchor = self.diagram.boxes[candidates[nearest]].key
        return Pin(x, y, anchor, anchor_x, anchor_y, self.view_state.pin_view)

    # Selections

    def selection_of(self, cards: Iterable[int]) -> Selection:
        """The nodes and values that these cards stand for."""
        items: list[int | str] = []
        for number in cards:
            item = self.diagram.cards[number].item
            items += self.diagram.groups[number].ids if isinstance(item, tuple) else [item]
        return Selection.of(*items)

    def highlight(self, selection: Selection) -> Highlight:
        """Find the selected cards, the edges that touch them, and the edges of the selected values."""
        diagram, values = self.diagram, set(selection.values)
        selected, without_card = diagram.cards_of_nodes(selection.nodes)
        selected += [pill for name in selection.values for pill in diagram.pills_and_cards(name)]
        for node in filter(None, map(self.site.index.nodes.get, without_card)):
            values.update(node.outputs)  # such as a Constant that is drawn as rows
        for node_id in diagram.quantizers.ids & selection.nodes:
            values.update(diagram.quantizers.aliases(self.site.index.nodes[node_id].outputs[0]))
        values.update(map(diagram.quantizers.origin, values & diagram.card_factory.constants.keys()))
        cards, partly = np.zeros((2, len(diagram.cards)), bool)
        cards[selected] = True

        def is_whole(module: Module) -> bool:
            return len(module.nodes) <= len(selection.nodes) and module.ids <= selection.nodes

        for card, module in diagram.groups.items():
            if cards[card] and not is_whole(module):
                cards[card], partly[card] = False, True
        links = cards[self.link_cards[:, 0]] | cards[self.link_cards[:, 1]]
        if values:
            links[self._links_carrying(values, among=~links)] = True
        frames = np.array([is_whole(module) for module in diagram.frame_modules], bool)
        edges = Edges(self.layout.segments_of(links)) if links.any() else None
        return Highlight(cards, partly, frames, links, edges, frozenset(values))

    def _links_carrying(self, values: set[str], among: Bools) -> list[int]:
        diagram, producers = self.diagram, self.site.index.producers
        origins = set(map(diagram.quantizers.origin, values))
        sources, _ = diagram.cards_of_nodes({node.id for name in origins for node in producers.get(name, ())})
        sources += [pill for name in origins & diagram.pills.keys() for pill in diagram.pills_and_cards(name)]
        is_source = np.zeros(len(diagram.cards), bool)
        is_source[sources] = True
        leaving = np.flatnonzero(is_source[self.link_cards[:, 0]] & among).tolist()
        wires = zip(leaving, map(diagram.wire, leaving), strict=True)
        return [link for link, wire in wires if wire.value in values or wire.origin in values]

    def area_of(self, highlight: Highlight) -> Area | None:
        """Where to look for a selection: at its cards, or else where its first value starts or is shown."""
        is_selected = highlight.cards | highlight.partly
        if is_selected.any():
            return bounds_of(np.vstack([self.card_areas[is_selected], self.frame_areas[highlight.frames]]))
        for name in sorted(highlight.values):
            cards = self.cards_of(name)
            if cards:
                return bounds_of(self.card_areas[cards[:1]])
        return None

    # How things have moved, so that the camera can follow

    def displacement(self, old: Scene, key: Hashable) -> tuple[float, float] | None:
        """How far a card or a frame has moved since the old scene, if both have it."""
        now, then = self.place(key), old.place(key)
        return (now[0] - then[0], now[1] - then[1]) if now and then else None

    def shift_from(self, old: Scene, area: Area) -> tuple[float, float] | None:
        """How far the cards at the top of an area of the old scene have moved, by their median.

        Cards that the user has just moved do not count. None if nothing is left to go by in another view.
        """
        if self.unpinned is old.unpinned:
            return 0, 0
        seen = old.cards_in(area)
        moves = []
        for card in seen[old.card_areas[seen, 1].argsort()][:_MAX_CARDS_SEARCHED].tolist():
            key = old.diagram.boxes[card].key
            move = self.displacement(old, key) if self.pins.get(key) == old.pins.get(key) else None
            if move and old.diagram.boxes[card].is_input:  # or an insertion would push it out of view
                return move
            if move:
                moves.append(move)
            if len(moves) == _CARDS_COMPARED:
                break
        if not moves:
            return (0, 0) if self.view_state == old.view_state else None
        dx, dy = np.sort(moves, axis=0)[(len(moves) - 1) // 2]
        return float(dx), float(dy)
