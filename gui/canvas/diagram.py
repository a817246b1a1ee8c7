"""What is drawn for one graph: cards, and the wires between them. Nothing has a place yet.

Weights and constants are rows inside the cards that read them. They get a card of their own only where
no row would show them.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from onnxgraft.gui import operators
from onnxgraft.gui.canvas.lettering import Lettering
from onnxgraft.gui.layout import Box, Link
from onnxgraft.model.analysis.summary import contents_text
from onnxgraft.model.graph.constants import constant_of, find_constant
from onnxgraft.model.graph.index import captures
from onnxgraft.model.graph.records import Node, ValueInfo, Weight
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import shape_text
from onnxgraft.model.graph.words import counted

HEADER, ROW, PADDING, TALL_PILL = 26, 18, 10, 40
_MAX_ROWS = 8
_MIN_WIDTH, _MAX_TITLE, _PORT = 72, 240, 8


class Kind(Enum):
    NODE = auto()
    INPUT = auto()
    OUTPUT = auto()
    WEIGHT = auto()
    OUTER = auto()  # a captured value, seen from inside the body
    MISSING = auto()


class Row(NamedTuple):
    label: str
    text: str
    value: str = ""  # the weight that it shows
    interior: int | None = None  # or which of the node's bodies it leads into


class Card(NamedTuple):
    kind: Kind
    item: int | str  # what selecting it selects: a node's id, or a value's name
    title: str
    detail: str = ""
    category: str = ""
    rows: tuple[Row, ...] = ()


class Wire(NamedTuple):
    value: str
    is_capture: bool


class Diagram:
    """`cards` and `boxes` correspond by position, and so do `wires` and `links`."""

    def __init__(self, site: Site, lettering: Lettering) -> None:
        self.site = site
        self.cards: list[Card] = []
        self.boxes: list[Box] = []
        self.wires: list[Wire] = []
        self.links: list[Link] = []
        self._lettering = lettering
        self._index = site.index
        self._constants = self._inlined_constants()
        self._sources: dict[str, list[tuple[int, int]]] = {}
        self._targets: list[tuple[Wire, int, int]] = []
        self._rows: dict[tuple[str, str], Row] = {}
        self._widths: dict[tuple[str, tuple[Row, ...]], float] = {}
        self._add_cards()
        for wire, target, port in self._targets:
            for source in self._sources[wire.value]:
                self.wires.append(wire)
                self.links.append(Link(*source, target, port))

    def _inlined_constants(self) -> dict[str, Weight]:
        index = self._index
        found = (
            (name, find_constant(self.site, name)) for name in index.readers if name not in index.outputs
        )
        return {name: weight for name, weight in found if weight}

    def _add_cards(self) -> None:
        site, index, graph = self.site, self._index, self.site.graph
        for info in graph.inputs:
            if info.name not in index.weights:
                self._add_pill(Kind.INPUT, (Kind.INPUT, info.id), info)
        for name, weight in index.weights.items():
            if name not in self._constants:
                self._add_pill(Kind.WEIGHT, (Kind.WEIGHT, name), ValueInfo(name, weight.type))
        for name in index.free:
            if name not in self._constants:
                kind = Kind.OUTER if site.owner(name) else Kind.MISSING
                self._add_pill(kind, (kind, name), ValueInfo(name))
        for node in graph.nodes:
            if not (node.op_type == "Constant" and constant_of(node) and node.outputs[0] in self._constants):
                self._add_node(node)
        for info in graph.outputs:
            self._add_pill(Kind.OUTPUT, (Kind.OUTPUT, info.id), info)

    def _add_pill(self, kind: Kind, key: Hashable, info: ValueInfo) -> None:
        faces, at = self._lettering, len(self.cards)
        title = faces.title.fitted(info.name, _MAX_TITLE)
        detail = {Kind.OUTER: "outer", Kind.MISSING: "missing"}.get(kind) or str(info.type or "")
        detail = faces.detail.fitted(detail, 260)
        widths = faces.title.width(title), faces.detail.width(f"  {detail}" if detail else "")
        width, height = (sum(widths), HEADER) if sum(widths) < 190 or not detail else (max(widths), TALL_PILL)
        is_output = kind is Kind.OUTPUT
        self.cards.append(Card(kind, info.name, title, detail))
        self.boxes.append(
            Box(
                key,
                _even(width + 2 * PADDING + 8),
                height,
                int(is_output),
                int(not is_output),
                kind is Kind.INPUT,
            )
        )
        if not is_output:
            self._sources.setdefault(info.name, []).append((at, 0))
        elif info.name:
            self._targets.append((Wire(info.name, False), at, 0))

    def _add_node(self, node: Node) -> None:
        at, constants = len(self.cards), self._constants
        captured = captures(node)
        wires = [Wire(name, False) for name in node.inputs if name and name not in constants]
        wires += [Wire(name, True) for name in captured if name not in constants]
        self._targets += [(wire, at, port) for port, wire in enumerate(wires)]
        outputs = [name for name in node.outputs if name]
        for port, name in enumerate(outputs):
            self._sources.setdefault(name, []).append((at, port))
        interiors = self.site.interiors(node)
        rows = self._node_rows(node, captured, interiors)
        is_call = bool(interiors) and not interiors[-1].holder
        title = self._lettering.title.fitted(node.op_type, _MAX_TITLE)
        self.cards.append(
            Card(Kind.NODE, node.id, title, "", "function" if is_call else operators.category(node), rows)
        )
        width = max(self._width(title, rows), _PORT * (max(len(wires), len(outputs)) + 2))
        height = HEADER + (len(rows) * ROW + 4 if rows else 0)
        self.boxes.append(Box(node.id, width, height, len(wires), len(outputs)))

    def _node_rows(self, node: Node, captured: tuple[str, ...], interiors: list[Site]) -> tuple[Row, ...]:
        constants = self._constants
        rows = [
            Row(
                self._cell(inner.attribute or "function"),
                counted(len(inner.graph.nodes), "node") + " ›",
                interior=at,
            )
            for at, inner in enumerate(interiors)
        ]
        if not constants.keys().isdisjoint(node.inputs):
            slots = zip(operators.slot_names(self.site, node)[0], node.inputs, strict=True)
            rows += [self._weight_row(label, name) for label, name in slots if name in constants]
        rows += [self._weight_row(name, name) for name in captured if name in constants]
        if held := node.op_type == "Constant" and constant_of(node):
            rows.append(Row("value", self._cell(_weight_text(held))))
        if len(rows) > _MAX_ROWS:
            rows[_MAX_ROWS - 1 :] = [Row(f"{len(rows) - _MAX_ROWS + 1} more", "")]
        return tuple(rows)

    def _weight_row(self, label: str, name: str) -> Row:
        if (label, name) not in self._rows:
            self._rows[label, name] = Row(
                self._cell(label), self._cell(_weight_text(self._constants[name])), name
            )
        return self._rows[label, name]

    def _cell(self, text: str) -> str:
        return text if len(text) < 12 and text.isprintable() else self._lettering.detail.fitted(text, 140)

    def _width(self, title: str, rows: tuple[Row, ...]) -> float:
        if (title, rows) not in self._widths:
            detail = self._lettering.detail
            widths = [detail.width(row.label) + 14 + detail.width(row.text) for row in rows]
            self._widths[title, rows] = _even(
                max([self._lettering.title.width(title), *widths]) + 2 * PADDING
            )
        return self._widths[title, rows]


def _weight_text(weight: Weight) -> str:
    """A few numbers are written out after an equals sign, so that they cannot be taken for a shape."""
    contents = contents_text(weight, limit=6, digits=4)
    if contents is None:
        return shape_text(weight.dims)
    return "= " + contents.replace(str(2**63 - 1), "max").replace(str(-(2**63)), "-max")  # Slice's open ends


def _even(width: float) -> float:
    """So that a centred box has its sides on whole pixels."""
    return max(_MIN_WIDTH, (width + 2) // 2 * 2)
