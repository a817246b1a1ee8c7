"""What is drawn for one graph: cards, frames around them, and wires between them. Nothing has a place yet."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, count, filterfalse

import numpy as np

from onnxgraft.gui.canvas.cards import CHEVRON, PADDING, Card, Cards, Kind, Sized, Wire
from onnxgraft.gui.canvas.folding import Arithmetic, Folding
from onnxgraft.gui.canvas.lettering import Lettering
from onnxgraft.gui.layout import OUTSIDE, Box, Frame
from onnxgraft.gui.layout.graph import Bools, Ints
from onnxgraft.model.analysis.hierarchy import Module, modules_of
from onnxgraft.model.analysis.paths import Path
from onnxgraft.model.analysis.surroundings import neighbourhood, shape_arithmetic
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.records import Node, ValueInfo
from onnxgraft.model.graph.sites import Site

_Port = tuple[int, int]  # a card, and which of its outputs


class Diagram:
    """These correspond by position: `cards`, `boxes`, `homes`; `links`, `is_capture`; `frames`, `framed`."""

    def __init__(
        self,
        site: Site,
        lettering: Lettering,
        folding: Folding,
        earlier: Diagram | None = None,
        *,
        afresh: bool = False,
    ) -> None:
        """Cards stand in the order of the file, unless those of an `earlier` version were patched."""
        self.site, self.folding, self._lettering = site, folding, lettering
        self.maker: Cards = Cards(site, lettering, earlier.maker if earlier else None)
        self.cards: list[Card] = []
        self.boxes: list[Box] = []
        self.homes: list[int] = []  # none if it was patched, since there are no frames then
        self.numbers: dict[Hashable, int] = {}  # of the cards, by the keys of their boxes
        self.pills: dict[str, list[Hashable]] = {}  # their keys, by value
        self.frames: list[Frame] = []
        self.framed: list[Module] = []
        self.groups: dict[int, Module] = {}  # the shut ones, by card
        self._shut_in: dict[int, Path] = {}  # by node id
        self.changed: list[int] | None = None  # if it was patched: the cards that differ
        self.arithmetic = shape_arithmetic(site) if folding.arithmetic is not Arithmetic.SHOWN else set()
        self._hidden = self.arithmetic if folding.arithmetic is Arithmetic.HIDDEN else set()
        outdated = None if afresh else self.maker.outdated
        if earlier and outdated is not None and self._can_patch(earlier, outdated):
            self._table: Ints = self._patch(earlier, outdated)
        else:
            self._table = self._build(earlier)
        self.links: Ints = self._table[:4].T  # as `Link`s, in the order of their targets
        self.is_capture: Bools = self._table[4] > 0

    def wire(self, link: int) -> Wire:
        _, _, target, port = self.links[link].tolist()
        wire: Wire = self.cards[target].inputs[port]
        return wire

    def card_of(self, id_: int) -> int | None:
        """A node's own card, or that of the shut group which it is in."""
        return self.numbers.get(self._shut_in.get(id_, id_))

    def cards_around(self, value: str, nodes: Iterable[Node]) -> list[int]:
        """The value's pills, then the cards of these nodes."""
        pills = [self.numbers[key] for key in self.pills.get(value, ())]
        return pills + [at for node in nodes if (at := self.card_of(node.id)) is not None]

    def sources(self, value: str) -> list[_Port]:
        cards = dict.fromkeys(self.cards_around(value, self.site.index.producers.get(value, ())))
        return [(at, port) for at in cards for port, it in enumerate(self.cards[at].outputs) if it == value]

    def _build(self, earlier: Diagram | None) -> Ints:
        site, folding = self.site, self.folding
        if centre := [site.index.nodes[id_] for id_ in folding.focus if id_ in site.index.nodes]:
            self._add_near(neighbourhood(site.index, centre, folding.reach) - self._hidden)
        else:
            self._add(self._noted(self._sources()))
            root = modules_of(site.graph) if folding.is_grouped else Module((), own=list(site.graph.nodes))
            self._add_module(root, OUTSIDE)
            self._add(self._noted(self._outputs(site.graph.outputs)))
        self.numbers = dict(zip([box.key for box in self.boxes], count()))
        if self.groups:
            self._find_shut_in(earlier)
            self._add_group_ports()
        sources: dict[str, list[_Port]] = {}
        for at, card in enumerate(self.cards):
            for port, name in enumerate(card.outputs):
                sources.setdefault(name, []).append((at, port))
        return self._links_into(range(len(self.cards)), lambda it: sources.get(it, ()))

    def _links_into(self, cards: Iterable[int], sources: Callable[[str], Sequence[_Port]]) -> Ints:
        """A row for each field of `Link`, and one that tells captures."""
        rows = (
            (*source, at, port, wire.is_capture)
            for at in cards
            for port, wire in enumerate(self.cards[at].inputs)
            if wire.value
            for source in sources(wire.value)
        )
        return np.fromiter(chain.from_iterable(rows), np.intp).reshape(-1, 5).T.copy()

    def _can_patch(self, earlier: Diagram, outdated: set[int]) -> bool:
        """Only where each node has a card of its own can there be too many cards to go through."""
        folding = self.folding
        is_plain = not folding.is_grouped and not folding.focus and not self._hidden and not earlier._hidden
        return is_plain and folding == earlier.folding and 4 * len(outdated) < len(earlier.cards)

    def _patch(self, earlier: Diagram, outdated: set[int]) -> Ints:
        index = self.site.index
        self.cards, self.boxes = earlier.cards.copy(), earlier.boxes.copy()
        self.numbers = earlier.numbers.copy()
        nodes = self._drawn(filter(None, map(index.nodes.get, sorted(outdated))))
        pills = self._noted([*self._sources(), *self._outputs(self.site.graph.outputs)])
        made = [*pills, *map(self.maker.node, nodes)]
        keys = {*outdated, *(key for keys in earlier.pills.values() for key in keys)}
        self.changed = self._swap(keys.difference(box.key for _, box in made), made)

        # Links are found again for each card that has changed, or that reads from one which has.
        size = len(self.cards)
        places = (*self.changed, *range(size, len(earlier.cards)))
        versions = (cards[at] for cards in (earlier.cards, self.cards) for at in places if at < len(cards))
        values = {name for card in versions for name in card.outputs}
        targets = {at for name in values for at in self.cards_around(name, index.readers.get(name, ()))}
        targets.update(self.changed)
        old, new = earlier._table, self._links_into(sorted(targets), self.sources)
        ends = np.array([(at, at + 1) for at in sorted(targets)] + [(size, np.iinfo(np.intp).max)])
        parts, done = list[Ints](), 0
        for (first, last), fresh in zip(old[2].searchsorted(ends), new[2].searchsorted(ends), strict=True):
            parts += old[:, done:first], new[:, slice(*fresh)]
            done = last
        return np.concatenate(parts, axis=1)

    def _swap(self, gone: set[Hashable], made: list[Sized]) -> list[int]:
        """Take cards out and put others in, and give the places that changed. The last ones fill holes."""
        cards, boxes, numbers = self.cards, self.boxes, self.numbers
        changed = set()
        for card, box in made:
            at = numbers.setdefault(box.key, len(cards))
            if (cards[at : at + 1], boxes[at : at + 1]) != ([card], [box]):
                cards[at : at + 1], boxes[at : at + 1] = [card], [box]
                changed.add(at)
        for at in sorted((numbers.pop(key) for key in gone if key in numbers), reverse=True):
            card, box = cards.pop(), boxes.pop()
            if at < len(cards):
                cards[at], boxes[at], numbers[box.key] = card, box, at
                changed.add(at)
        return sorted(at for at in changed if at < len(cards))

    def _add(self, made: Iterable[Sized], home: int = OUTSIDE) -> None:
        for card, box in made:
            self.cards.append(card)
            self.boxes.append(box)
        self.homes += [home] * (len(self.cards) - len(self.homes))

    def _noted(self, pills: Iterable[Sized]) -> Iterator[Sized]:
        for card, box in pills:
            self.pills.setdefault(str(card.item), []).append(box.key)
            yield card, box

    def _sources(self) -> list[Sized]:
        site, index, constants = self.site, self.site.index, self.maker.constants
        pills: list[tuple[Kind, int | str, ValueInfo]] = [
            (Kind.INPUT, info.id, info) for info in site.graph.inputs if info.name not in index.weights
        ]
        pills += (
            (Kind.WEIGHT, name, ValueInfo(name, index.weights[name].type))
            for name in filterfalse(constants.__contains__, index.weights)
        )
        for name in filterfalse(constants.__contains__, index.free):
            pills.append((Kind.OUTER if site.owner(name) else Kind.MISSING, name, ValueInfo(name)))
        return [self.maker.pill(*each) for each in pills]

    def _outputs(self, outputs: Iterable[ValueInfo]) -> list[Sized]:
        return [self.maker.pill(Kind.OUTPUT, info.id, info, is_end=True) for info in outputs]

    def _drawn(self, nodes: Iterable[Node]) -> list[Node]:
        is_row, hidden = self.maker.is_row, self._hidden
        return [it for it in nodes if not is_row(it) and it not in hidden]

    def _add_module(self, module: Module, home: int) -> None:
        self._add(map(self.maker.node, self._drawn(module.own)), home)
        for child in module.children:
            if self._hidden and not self._drawn(child.nodes):
                continue
            if child.path in self.folding.opened:
                width = self._lettering.title.width(child.label) + CHEVRON + 2 * PADDING
                self.frames.append(Frame(child.path, home, min(width, 400)))
                self.framed.append(child)
                self._add_module(child, len(self.frames) - 1)
            else:
                self.groups[len(self.cards)] = child
                self._add([(Card(Kind.GROUP, child.path, ""), Box(child.path, 0, 0, 0, 0))], home)

    def _add_near(self, near: set[Node]) -> None:
        """Just these nodes, with a pill wherever the graph goes on."""
        index = self.site.index
        nodes = self._drawn(sorted(near, key=lambda node: index.positions[node.id]))
        read = dict.fromkeys(
            name for node in nodes for name in reads(node) if name not in self.maker.constants
        )
        made = dict.fromkeys(name for node in nodes for name in node.outputs)
        self._add(self._noted(each for each in self._sources() if each[0].item in read))
        self._add(map(self.maker.node, nodes))
        self._add(self._noted(self._outputs(info for info in self.site.graph.outputs if info.name in made)))
        for is_end, names, others in ((False, read, index.producers), (True, made, index.readers)):
            beyond = [name for name in names if set(others.get(name, ())) - near - self._hidden]
            pills = (
                self.maker.pill(Kind.BEYOND, (it, is_end), ValueInfo(it), is_end=is_end) for it in beyond
            )
            self._add(self._noted(pills))

    def _find_shut_in(self, earlier: Diagram | None) -> None:
        now, before = set(self.groups.values()), set(earlier.groups.values() if earlier else ())
        self._shut_in = earlier._shut_in if earlier else {}
        if now != before:
            self._shut_in = self._shut_in.copy()
            for id_ in (id_ for module in before - now for id_ in module.ids):
                del self._shut_in[id_]
            for module in now - before:
                self._shut_in |= dict.fromkeys(module.ids, module.path)

    def _add_group_ports(self) -> None:
        """One port for each value that crosses a group's edge, but one wire at most between two groups."""
        producers, constants = self.site.index.producers, self.maker.constants

        def maker(name: str) -> int | None:
            nodes = producers.get(name)
            if nodes and name not in constants and nodes[0] not in self._hidden:
                return self.numbers.get(self._shut_in.get(nodes[0].id))
            return None

        offered = {name for card in self.cards for name in card.outputs}
        inputs: dict[int, tuple[Wire, ...]] = {}
        for at, module in self.groups.items():
            bundles: dict[int | str, list[str]] = {}
            for name in module.needs:
                if name not in constants and ((source := maker(name)) is not None or name in offered):
                    bundles.setdefault(name if source is None else source, []).append(name)
            inputs[at] = tuple(Wire(names[0], others=len(names) - 1) for names in bundles.values())
        outputs: dict[int, dict[str, None]] = {at: {} for at in self.groups}
        for wires in (*inputs.values(), *(card.inputs for card in self.cards)):
            for wire in wires:
                if (source := maker(wire.value)) is not None:
                    outputs[source][wire.value] = None
        for at, module in self.groups.items():
            self.cards[at], self.boxes[at] = self.maker.group(module, inputs[at], tuple(outputs[at]))
