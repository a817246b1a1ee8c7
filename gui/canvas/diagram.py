"""What is drawn for one graph: cards, frames around them, and wires between them. Nothing has a place yet."""

from __future__ import annotations

from collections.abc import Iterable

from onnxgraft.gui.canvas.cards import CHEVRON, PADDING, Card, Cards, Kind, Sized, Wire
from onnxgraft.gui.canvas.folding import Arithmetic, Folding
from onnxgraft.gui.canvas.lettering import Lettering
from onnxgraft.gui.layout import OUTSIDE, Box, Frame, Link
from onnxgraft.model.analysis.hierarchy import Module, modules_of
from onnxgraft.model.analysis.surroundings import neighbourhood, shape_arithmetic
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.records import Node, ValueInfo
from onnxgraft.model.graph.sites import Site


class Diagram:
    """These correspond by position: `cards`, `boxes`, `homes`; `wires`, `links`; `frames`, `framed`."""

    def __init__(
        self, site: Site, lettering: Lettering, folding: Folding, earlier: Diagram | None = None
    ) -> None:
        self.site, self.folding, self._lettering = site, folding, lettering
        self.maker: Cards = Cards(site, lettering, earlier.maker if earlier else None)
        self.cards: list[Card] = []
        self.boxes: list[Box] = []
        self.homes: list[int] = []
        self.frames: list[Frame] = []
        self.framed: list[Module] = []
        self.wires: list[Wire] = []
        self.links: list[Link] = []
        self.groups: dict[int, Module] = {}  # the shut ones, by card
        self.node_cards: dict[int, int] = {}  # by id; a node in a shut group has that group's
        self.arithmetic = shape_arithmetic(site) if folding.arithmetic is not Arithmetic.SHOWN else set()
        self._hidden = self.arithmetic if folding.arithmetic is Arithmetic.HIDDEN else set()
        centre = [site.index.nodes[id_] for id_ in folding.focus if id_ in site.index.nodes]
        if centre:
            self._add_near(neighbourhood(site.index, centre, folding.reach) - self._hidden)
        else:
            self._add_sources(None)
            root = modules_of(site.graph) if folding.is_grouped else Module((), own=list(site.graph.nodes))
            self._add_module(root, OUTSIDE)
            self._add_outputs(site.graph.outputs)
            self._add_group_ports()
        self._link()
        self.node_cards |= {card.item: at for at, card in enumerate(self.cards) if isinstance(card.item, int)}

    def _add(self, made: Iterable[Sized], home: int = OUTSIDE) -> None:
        for card, box in made:
            self.cards.append(card)
            self.boxes.append(box)
        self.homes += [home] * (len(self.cards) - len(self.homes))

    def _add_sources(self, wanted: set[str] | None) -> None:
        site, index, constants = self.site, self.site.index, self.maker.constants
        pills: list[tuple[Kind, int | str, ValueInfo]] = [
            (Kind.INPUT, info.id, info) for info in site.graph.inputs if info.name not in index.weights
        ]
        pills += (
            (Kind.WEIGHT, name, ValueInfo(name, it.type))
            for name, it in index.weights.items()
            if name not in constants
        )
        for name in index.free:
            if name not in constants:
                pills.append((Kind.OUTER if site.owner(name) else Kind.MISSING, name, ValueInfo(name)))
        self._add(self.maker.pill(*each) for each in pills if wanted is None or each[2].name in wanted)

    def _add_outputs(self, outputs: Iterable[ValueInfo]) -> None:
        self._add(self.maker.pill(Kind.OUTPUT, info.id, info, is_end=True) for info in outputs)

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
                self._add([(Card(Kind.GROUP, child.path, ""), Box(None, 0, 0, 0, 0))], home)

    def _add_near(self, near: set[Node]) -> None:
        """Just these nodes, with a pill wherever the graph goes on."""
        index = self.site.index
        nodes = self._drawn(sorted(near, key=lambda node: index.positions[node.id]))
        read = dict.fromkeys(
            name for node in nodes for name in reads(node) if name not in self.maker.constants
        )
        made = dict.fromkeys(name for node in nodes for name in node.outputs)
        self._add_sources(set(read))
        self._add(map(self.maker.node, nodes))
        self._add_outputs(info for info in self.site.graph.outputs if info.name in made)
        for is_end, names, others in ((False, read, index.producers), (True, made, index.readers)):
            beyond = [name for name in names if set(others.get(name, ())) - near - self._hidden]
            self._add(
                self.maker.pill(Kind.BEYOND, (it, is_end), ValueInfo(it), is_end=is_end) for it in beyond
            )

    def _add_group_ports(self) -> None:
        """One port for each value that crosses a group's edge, but one wire at most between two groups."""
        if not self.groups:
            return
        producers, constants = self.site.index.producers, self.maker.constants
        for at, module in self.groups.items():
            self.node_cards |= dict.fromkeys(module.ids, at)

        def maker(name: str) -> int | None:
            nodes = producers.get(name)
            is_drawn = nodes and name not in constants and nodes[0] not in self._hidden
            return self.node_cards.get(nodes[0].id) if nodes and is_drawn else None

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

    def _link(self) -> None:
        sources: dict[str, list[tuple[int, int]]] = {}
        for at, card in enumerate(self.cards):
            for port, name in enumerate(card.outputs):
                sources.setdefault(name, []).append((at, port))
        sources.pop("", None)
        for at, card in enumerate(self.cards):
            for port, wire in enumerate(card.inputs):
                for source, source_port in sources.get(wire.value, ()):
                    self.wires.append(wire)
                    self.links.append(Link(source, source_port, at, port))
