"""What is drawn for one graph: cards, frames around them, and links between them. Nothing has a place yet."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from itertools import chain, compress, count, filterfalse
from operator import not_

import numpy as np

from onnxgraft.gui.canvas.cards import Card, CardFactory, CardKind, SizedCard, Wire
from onnxgraft.gui.canvas.fonts import CanvasFonts
from onnxgraft.gui.canvas.groups import Grouping
from onnxgraft.gui.canvas.view_state import ArithmeticDisplay, ViewState
from onnxgraft.gui.layout import OUTSIDE, Box
from onnxgraft.gui.layout.graph import Bools, Ints
from onnxgraft.model.analysis.modules.io_series import find_io_series
from onnxgraft.model.analysis.modules.tree import Module, module_tree
from onnxgraft.model.analysis.neighbourhood import neighbourhood
from onnxgraft.model.analysis.shape_arithmetic import ShapeArithmetic
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.records import Node, ValueInfo
from onnxgraft.model.graph.sites import Site

_Port = tuple[int, int]  # a card's number, and which of its outputs
# A link table has a column for each link, in the order of their targets. Its rows are the fields of
# `BoxLink`, and then whether the link is a capture.
_TARGET_ROW, _CAPTURE_ROW = 2, 4
_MAX_PATCHED_SHARE = 1 / 4  # of the cards; if more are outdated, all are made again


class Diagram:
    """The cards, frames and links that show one graph in one view state.

    Cards are numbered in the order of the file. If an `earlier` diagram is patched instead, which `afresh`
    forbids, its cards keep their numbers as far as they can.

    Attributes:
        cards: With `boxes` and `card_frames`, by card number: what it shows, its size and its frame.
        numbers: Each card's number, by the key of its box: a node's id, a group's path or a pill's key.
        pills: The keys of the pills of each value. A collapsed group stands in for those that it absorbs.
        groups: The module of each collapsed group, by card number.
        frames: With `frame_modules`, the expanded groups, outer ones first.
        links: With `is_capture`, a row of `BoxLink` fields for each link.
        changed: The numbers of the cards that differ from the earlier ones. None if it was not patched.
    """

    def __init__(
        self,
        site: Site,
        fonts: CanvasFonts,
        view_state: ViewState,
        earlier: Diagram | None = None,
        *,
        afresh: bool = False,
    ) -> None:
        self.site, self.view_state = site, view_state
        self.card_factory: CardFactory = CardFactory(
            site, fonts, view_state, earlier.card_factory if earlier else None
        )
        self.quantizers = self.card_factory.quantizers
        self.arithmetic: ShapeArithmetic | None = None
        if view_state.arithmetic is not ArithmeticDisplay.SHOWN:
            self.arithmetic = ShapeArithmetic(site, earlier.arithmetic if earlier else None)
        hides_arithmetic = view_state.arithmetic is ArithmeticDisplay.HIDDEN
        self._hidden: Set[int] = self.quantizers.ids
        if self.arithmetic and hides_arithmetic:
            self._hidden = self.arithmetic.ids | self._hidden

        focus = [site.index.nodes[node_id] for node_id in view_state.focus if node_id in site.index.nodes]
        root = module_tree(site.graph) if view_state.is_grouped and not focus else None
        self._grouping: Grouping = Grouping(
            root or Module(()),
            view_state.expanded,
            self._has_cards,
            fonts,
            earlier._grouping if earlier else None,
        )
        self._io_series = {name: self._users(name, nodes) for name, nodes in find_io_series(site).items()}
        self._absorbed = self._grouping.absorbed_values(self._io_series, self._hidden)

        self.cards: list[Card] = []
        self.boxes: list[Box] = []
        self.numbers: dict[Hashable, int] = {}
        self.pills: dict[str, list[Hashable]] = {name: [path] for name, path in self._absorbed.items()}
        self.changed: list[int] | None = None
        outdated = self._find_outdated(earlier) if earlier and not afresh else None
        if earlier and outdated is not None:
            self._link_table: Ints = self._patch(earlier, outdated)
        elif focus:
            near = neighbourhood(site.index, focus, view_state.reach, self.quantizers.ids)
            self._link_table = self._build(self._make_focus_cards(near))
        elif root:
            modules = (root, *self._grouping.frame_modules)
            nodes = chain.from_iterable(module.own_nodes for module in modules)
            self._link_table = self._build(self._make_cards(nodes))
        else:
            self._link_table = self._build(self._make_cards(site.graph.nodes))

        self.frames, self.frame_modules = self._grouping.frames, self._grouping.frame_modules
        self.card_frames = self._find_card_frames() if self.frames else np.full(len(self.boxes), OUTSIDE)
        self.groups = {self.numbers[path]: module for path, module in self._grouping.collapsed.items()}
        self.links: Ints = self._link_table[:_CAPTURE_ROW].T
        self.is_capture: Bools = self._link_table[_CAPTURE_ROW] > 0

    def wire(self, link: int) -> Wire:
        """What a link carries."""
        _, _, target, port = self.links[link].tolist()
        wire: Wire = self.cards[target].inputs[port]
        return wire

    def card_of(self, node_id: int) -> int | None:
        """The number of a node's own card, or that of the collapsed group which it is in."""
        return self.numbers.get(self._grouping.group_of(node_id) or node_id)

    def cards_of_nodes(self, ids: Set[int]) -> tuple[list[int], list[int]]:
        """What `card_of` gives for any number of nodes, and the ids of those for which it gives nothing."""
        groups = list(map(self._grouping.group_of, ids))
        ungrouped = list(compress(ids, map(not_, groups)))
        numbers = self.numbers
        cards = [numbers[key] for key in chain(set(groups), ungrouped) if key in numbers]
        return cards, [node_id for node_id in ungrouped if node_id not in numbers]

    def pills_and_cards(self, value: str, nodes: Iterable[Node] = ()) -> list[int]:
        """The numbers of a value's pills, then those of the cards of these nodes."""
        numbers = [self.numbers[key] for key in self.pills.get(value, ())]
        for node in nodes:
            number = self.card_of(node.id)
            if number is not None:
                numbers.append(number)
        return numbers

    def sources(self, value: str) -> list[_Port]:
        """The output ports at which a value's wires start."""
        value = self.quantizers.origin(value)
        numbers = dict.fromkeys(self.pills_and_cards(value, self.site.index.producers.get(value, ())))
        return [
            (number, port)
            for number in numbers
            for port, name in enumerate(self.cards[number].outputs)
            if name == value
        ]

    def _users(self, name: str, nodes: Sequence[Node]) -> Sequence[Node]:
        """The `nodes` that read an input or make an output, or those beyond them if they are hidden."""
        if self.quantizers.ids.isdisjoint(node.id for node in nodes):
            return nodes
        return self.site.index.producers.get(self.quantizers.origin(name)) or self.quantizers.readers(name)

    def _is_drawn(self, node: Node) -> bool:
        return node.id not in self._hidden and not self.card_factory.is_row(node)

    def _has_cards(self, module: Module) -> bool:
        return not self._hidden or any(map(self._is_drawn, module.nodes))

    def _find_card_frames(self) -> Ints:
        """The frame of each card. A missing value, or one of a series, stands among the nodes that use it."""
        frames, index = self._grouping.frames_of(self.boxes), self.site.index
        missing = [name for name in index.free_names if (CardKind.MISSING, name) in self.numbers]
        users = self._io_series | {name: self.quantizers.readers(name) for name in missing}
        for name, nodes in users.items():
            if name in self._absorbed:
                continue
            for pill in self.pills_and_cards(name):
                cards = (self.card_of(node.id) for node in nodes)
                frames[pill] = self._grouping.common_frame(frames[card] for card in cards if card is not None)
        return frames

    # Making cards

    def _make_cards(self, nodes: Iterable[Node], also_read: Iterable[str] = ()) -> list[SizedCard]:
        """Make the cards of these nodes, and of all pills and collapsed groups.

        Args:
            also_read: Values that cards other than these may read, so that groups need ports for them.
        """
        sources = self._register_pills(self._source_pills())
        outputs = self._register_pills(self._output_pills(self.site.graph.outputs))
        node_cards = list(map(self.card_factory.node_card, filter(self._is_drawn, nodes)))
        read = (wire.value for card, _ in chain(node_cards, outputs) for wire in card.inputs)
        groups = self._grouping.make_cards(
            self.card_factory, self._hidden, chain(read, also_read), self._absorbed
        )
        return [*sources, *node_cards, *groups, *outputs]

    def _make_focus_cards(self, near: set[Node]) -> list[SizedCard]:
        """Make the cards of just these nodes, with a pill wherever the graph goes on."""
        index, factory, hidden = self.site.index, self.card_factory, self.quantizers
        nodes = sorted(filter(self._is_drawn, near), key=lambda node: index.positions[node.id])
        wired = (name for node in nodes for name in reads(node) if name not in factory.constants)
        read = dict.fromkeys(map(hidden.origin, wired))
        written = dict.fromkeys(name for node in nodes for name in node.outputs)
        beyond = []
        for is_sink, names, others in ((False, read, index.producers.get), (True, written, hidden.readers)):
            for name in names:
                if any(node not in near and node.id not in self._hidden for node in others(name) or ()):
                    beyond.append(
                        factory.pill(CardKind.BEYOND, (name, is_sink), ValueInfo(name), is_sink=is_sink)
                    )
        sources = [(card, box) for card, box in self._source_pills() if card.item in read]
        outputs = self._output_pills(
            info for info in self.site.graph.outputs if hidden.origin(info.name) in written
        )
        self._register_pills([*sources, *outputs, *beyond])
        return [*sources, *map(factory.node_card, nodes), *outputs, *beyond]

    def _source_pills(self) -> list[SizedCard]:
        """Make the pills of inputs, of weights that no row shows, and of captured and missing values."""
        site, index, constants = self.site, self.site.index, self.card_factory.constants
        pills: list[tuple[CardKind, int | str, ValueInfo]] = [
            (CardKind.INPUT, info.id, info) for info in site.graph.inputs if info.name not in index.weights
        ]
        for name in filterfalse(constants.__contains__, index.weights):
            pills.append((CardKind.WEIGHT, name, ValueInfo(name, index.weights[name].type)))
        for name in filterfalse(constants.__contains__, index.free_names):
            pills.append((CardKind.OUTER if site.owner(name) else CardKind.MISSING, name, ValueInfo(name)))
        return [
            self.card_factory.pill(kind, key, info, in_series=info.name in self._io_series)
            for kind, key, info in pills
            if info.name not in self._absorbed
        ]

    def _output_pills(self, outputs: Iterable[ValueInfo]) -> list[SizedCard]:
        shown = (info for info in outputs if info.name not in self._absorbed)
        return [self.card_factory.pill(CardKind.OUTPUT, info.id, info, is_sink=True) for info in shown]

    def _register_pills(self, pills: list[SizedCard]) -> list[SizedCard]:
        """Enter these in `pills`, and return them."""
        for card, box in pills:
            self.pills.setdefault(str(card.item), []).append(box.key)
        return pills

    # Building from scratch

    def _build(self, sized_cards: list[SizedCard]) -> Ints:
        """Number these cards, and return their link table."""
        self.cards, self.boxes = [card for card, _ in sized_cards], [box for _, box in sized_cards]
        self.numbers = dict(zip([box.key for box in self.boxes], count()))
        sources: dict[str, list[_Port]] = {}
        for number, card in enumerate(self.cards):
            for port, name in enumerate(card.outputs):
                sources.setdefault(name, []).append((number, port))
        return self._links_into(range(len(self.cards)), lambda name: sources.get(name, ()))

    def _links_into(self, targets: Iterable[int], sources: Callable[[str], Sequence[_Port]]) -> Ints:
        """Make the link table of all links that end at these cards."""
        links = (
            (*source, target, port, wire.is_capture)
            for target in targets
            for port, wire in enumerate(self.cards[target].inputs)
            if wire.value
            for source in sources(wire.origin)
        )
        return np.fromiter(chain.from_iterable(links), np.intp).reshape(-1, 5).T.copy()

    # Patching an earlier diagram

    def _find_outdated(self, earlier: Diagram) -> set[int] | None:
        """The ids of the nodes whose cards may differ, come or go. None if patching is not worth it."""
        edited = self.card_factory.outdated
        if edited is None or self.view_state != earlier.view_state or self.view_state.focus:
            return None
        outdated = edited.union(self._grouping.regrouped, self._hidden ^ earlier._hidden)
        return outdated if len(outdated) < _MAX_PATCHED_SHARE * len(earlier.cards) else None

    def _patch(self, earlier: Diagram, outdated: set[int]) -> Ints:
        """Copy the earlier cards, renew the outdated ones, pills and groups, and return the link table."""
        self.cards, self.boxes = earlier.cards.copy(), earlier.boxes.copy()
        self.numbers = earlier.numbers.copy()
        nodes = list(filter(None, map(self.site.index.nodes.get, sorted(outdated))))
        ungrouped = [node for node in nodes if not self._grouping.group_of(node.id)]
        # The cards that stay may read an output of an outdated node, or whatever a group had a port for.
        old_groups = (earlier.cards[number] for number in earlier.groups)
        also_read = chain(*(node.outputs for node in nodes), *(card.outputs for card in old_groups))
        renewed = self._make_cards(ungrouped, also_read)
        old_keys = {*outdated, *earlier._grouping.collapsed, *chain(*earlier.pills.values())}
        self.changed = self._swap_cards(old_keys.difference(box.key for _, box in renewed), renewed)
        return self._patch_links(earlier, self.changed)

    def _swap_cards(self, removed_keys: set[Hashable], renewed: list[SizedCard]) -> list[int]:
        """Put cards in and take others out, and return the numbers that changed. The last fill holes."""
        cards, boxes, numbers = self.cards, self.boxes, self.numbers
        changed = set()
        for card, box in renewed:
            number = numbers.setdefault(box.key, len(cards))
            if number == len(cards):
                cards.append(card)
                boxes.append(box)
                changed.add(number)
            elif (cards[number], boxes[number]) != (card, box):
                cards[number], boxes[number] = card, box
                changed.add(number)
        holes = [numbers.pop(key) for key in removed_keys if key in numbers]
        for hole in sorted(holes, reverse=True):
            card, box = cards.pop(), boxes.pop()
            if hole < len(cards):
                cards[hole], boxes[hole], numbers[box.key] = card, box, hole
                changed.add(hole)
        return sorted(number for number in changed if number < len(cards))

    def _patch_links(self, earlier: Diagram, changed: list[int]) -> Ints:
        """Find the links again into each card that has changed, or that reads from one which has."""
        card_count, hidden = len(self.cards), self.quantizers
        values: set[str] = set()
        for number in (*changed, *range(card_count, len(earlier.cards))):
            for cards in (earlier.cards, self.cards):
                if number < len(cards):
                    values.update(cards[number].outputs)
        aliases = (alias for name in values for alias in hidden.aliases(name))
        reading = {number for name in aliases for number in self.pills_and_cards(name, hidden.readers(name))}
        targets = sorted(reading.union(changed))

        # Both tables are sorted by target, so each target's new run of links replaces its old one. The last
        # range drops the links into cards that were cut off the end.
        old, new = earlier._link_table, self._links_into(targets, self.sources)
        ranges = np.array(
            [(target, target + 1) for target in targets] + [(card_count, np.iinfo(np.intp).max)]
        )
        old_runs, new_runs = old[_TARGET_ROW].searchsorted(ranges), new[_TARGET_ROW].searchsorted(ranges)
        parts: list[Ints] = []
        copied = 0
        for (old_start, old_end), (new_start, new_end) in zip(old_runs, new_runs, strict=True):
            parts += old[:, copied:old_start], new[:, new_start:new_end]
            copied = old_end
        return np.concatenate(parts, axis=1)
