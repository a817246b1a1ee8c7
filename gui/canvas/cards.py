"""What one node, value or group looks like, and how large it is.

Weights and constants are rows inside the cards that read them. They get a card of their own only where
no row would show them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from onnxgraft.gui.canvas.fonts import CanvasFonts
from onnxgraft.gui.canvas.operator_style import operator_category, slot_names
from onnxgraft.gui.canvas.quantizers import HiddenQuantizers
from onnxgraft.gui.canvas.view_state import ViewState
from onnxgraft.gui.layout import Box
from onnxgraft.model.analysis.modules.name_scopes import ModulePath
from onnxgraft.model.analysis.modules.tree import Module, weight_count
from onnxgraft.model.analysis.precision import Quantized
from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.constants import constant_of, find_constant
from onnxgraft.model.graph.formatting import count_text, pluralize
from onnxgraft.model.graph.index import captures
from onnxgraft.model.graph.records import FunctionKey, Node, ValueInfo, Weight
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import element_info, shape_text
from onnxgraft.model.operators.value_text import attribute_text, contents_text

HEADER_HEIGHT = 26
ROW_HEIGHT = 18
TALL_PILL_HEIGHT = 40  # with the type on a second line
PADDING = 10
CHEVRON_WIDTH = 14
_GROUP_HEIGHT = 44
_MAX_ROWS = 8  # of weights and bodies, and as many again of attributes
MAX_CARD_HEIGHT = HEADER_HEIGHT + (1 + 2 * _MAX_ROWS) * ROW_HEIGHT + 4
_MIN_WIDTH = 72
_MIN_GROUP_TEXT_WIDTH = 130
_MAX_TITLE_WIDTH = 240
_MAX_TYPE_WIDTH = 260
_MAX_CELL_WIDTH = 140
_MAX_ONE_LINE_PILL_WIDTH = 190
_MIN_PORT_PITCH = 8
_MAX_LISTED = 6  # elements; a row gives the shape of a larger weight
_MAX_PEERS = 32  # on each side

NO_SLOT = -1  # the slot of a capture, or of a value that goes into a group

CardItem = int | str | ModulePath  # what a card stands for: a node's id, a value's name or a group's path


class CardKind(Enum):
    NODE = auto()
    GROUP = auto()  # a collapsed one
    INPUT = auto()
    OUTPUT = auto()
    WEIGHT = auto()  # one that no row shows
    OUTER = auto()  # a captured value, seen from inside the body
    MISSING = auto()
    BEYOND = auto()  # where the graph goes on, out of focus


# What these pills show in place of a type.
_PILL_DETAILS = {CardKind.OUTER: "outer", CardKind.MISSING: "missing", CardKind.BEYOND: "…"}


class CardRow(NamedTuple):
    """A line in a node's card, which shows a weight or an attribute, or leads into a body or a function.

    Without a `text`, the label has the whole line, and is shortened when it is drawn.
    """

    label: str
    text: str
    value: str = ""  # the weight's name
    interior: int | None = None  # an index into the node's `Site.enterable_sites`
    slot: int = NO_SLOT


class Wire(NamedTuple):
    """What arrives at one input port."""

    value: str  # empty for an open slot
    slot: int = NO_SLOT
    is_capture: bool = False
    others: int = 0  # how many more values run along it, from one group to another
    pair: Quantized | None = None  # the hidden Q/DQ pair that makes the value

    @property
    def origin(self) -> str:
        """The value at the port where the wire starts."""
        return self.pair.source if self.pair else self.value


class Card(NamedTuple):
    """All that one card shows. It has a port for each of `inputs` and `outputs`."""

    kind: CardKind
    item: CardItem
    title: str
    detail: str = ""
    category: str = ""  # decides its colour
    rows: tuple[CardRow, ...] = ()
    inputs: tuple[Wire, ...] = ()
    outputs: tuple[str, ...] = ()


SizedCard = tuple[Card, Box]


class _GroupText(NamedTuple):
    title: str
    detail: str
    width: float


class CardFactory:
    """Makes the cards of one graph, and reuses those of an `earlier` version that still hold.

    Attributes:
        constants: The weights and constants that are drawn as rows, by the name that their readers use.
        outdated: The ids of the nodes whose cards may differ from the earlier ones, or None for all.
    """

    def __init__(
        self, site: Site, fonts: CanvasFonts, view_state: ViewState, earlier: CardFactory | None
    ) -> None:
        self.site, self._details = site, view_state.details
        shown_quantizers = view_state.shown_quantizers if view_state.hides_quantizers else None
        self.quantizers: HiddenQuantizers = HiddenQuantizers(
            site, shown_quantizers, earlier.quantizers if earlier else None
        )
        self.constants: dict[str, Weight] = {}
        self.outdated: set[int] | None = None
        self._fonts = fonts
        self._index = index = site.index
        self._labels: dict[tuple[FunctionKey, int], list[str]] = {}  # by operator and number of inputs
        self._weight_cells: dict[Hashable, str] = {}
        self._nodes: dict[Node, SizedCard] = {}
        self._earlier_nodes: dict[Node, SizedCard] = {}
        self._groups: dict[Module, _GroupText] = {}
        self._earlier_groups: dict[Module, _GroupText] = {}
        self._group_inputs: dict[Module, list[str]] = {}
        self._earlier_group_inputs: dict[Module, list[str]] = {}
        # Functions and opsets decide the labels of rows, so a change to either may change any card.
        if (
            earlier
            and earlier._details == self._details
            and earlier.site.model.functions is site.model.functions
            and earlier.site.opsets is site.opsets
        ):
            self._reuse(earlier)
        else:
            # Testing `op_type` only saves calls here and below: `find_constant` and `constant_of` decide.
            made = (name for node in site.graph.nodes if node.op_type == "Constant" for name in node.outputs)
            self._update_constants((*index.weights, *index.free_names, *made, *self.quantizers.values))

    def is_row(self, node: Node) -> bool:
        """Whether the node is a Constant that is drawn only as rows in its readers' cards."""
        return node.op_type == "Constant" and len(node.outputs) == 1 and node.outputs[0] in self.constants

    def wire(self, name: str, slot: int = NO_SLOT, *, is_capture: bool = False, others: int = 0) -> Wire:
        return Wire(name, slot, is_capture, others, self.quantizers.values.get(name))

    def group_inputs(self, module: Module) -> Sequence[str]:
        """The values that a group's cards read from outside it. A hidden pair counts where it is drawn."""
        hidden = self.quantizers
        if not hidden.ids:
            return module.input_names
        if module not in self._group_inputs:
            self._group_inputs[module] = self._earlier_group_inputs.get(module) or hidden.inputs_of(
                module.nodes
            )
        return self._group_inputs[module]

    def node_card(self, node: Node) -> SizedCard:
        known = None if self.outdated and node.id in self.outdated else self._earlier_nodes.get(node)
        card = self._nodes[node] = known or self._make_node_card(node)
        return card

    def pill(
        self,
        kind: CardKind,
        key: Hashable,
        info: ValueInfo,
        *,
        is_sink: bool = False,
        in_series: bool = False,
    ) -> SizedCard:
        """Make the card of a value.

        Args:
            key: Tells it from other pills of its kind, across edits.
            is_sink: It has an input port, rather than an output port.
            in_series: It is one of many numbered inputs, and stands by its readers rather than on top.
        """
        fonts = self._fonts
        title = fonts.title.elide(info.name, _MAX_TITLE_WIDTH, self._peers_of(info.name))
        detail = fonts.detail.elide(_PILL_DETAILS.get(kind) or str(info.type or ""), _MAX_TYPE_WIDTH)
        title_width, detail_width = (
            fonts.title.width(title),
            fonts.detail.width(f"  {detail}" if detail else ""),
        )
        width, height = title_width + detail_width, HEADER_HEIGHT
        if detail and width >= _MAX_ONE_LINE_PILL_WIDTH:
            width, height = max(title_width, detail_width), TALL_PILL_HEIGHT
        if is_sink:
            wire = self.wire(info.name, 0 if kind is CardKind.OUTPUT else NO_SLOT)
            card = Card(kind, info.name, title, detail, inputs=(wire,))
        else:
            card = Card(kind, info.name, title, detail, outputs=(info.name,))
        width = _round_width(width + 2 * PADDING + 8)
        is_on_top = kind is CardKind.INPUT and not in_series
        return card, Box((kind, key), width, height, len(card.inputs), len(card.outputs), is_on_top)

    def group_card(
        self, module: Module, inputs: tuple[Wire, ...], outputs: tuple[str, ...], absorbed: tuple[int, int]
    ) -> SizedCard:
        """Make a collapsed group's card. It says how many of the graph's inputs and outputs it `absorbed`."""
        text = self._groups[module] = self._earlier_groups.get(module) or self._group_text(module)
        title, detail, width = text
        for count, noun in zip(absorbed, ("input", "output"), strict=True):
            if count:
                more = f" · {pluralize(count, noun)}"
                detail += more
                width += self._fonts.detail.width(more)
        width = _round_width(max(width, _MIN_PORT_PITCH * (max(len(inputs), len(outputs)) + 2)))
        card = Card(CardKind.GROUP, module.path, title, detail, "group", (), inputs, outputs)
        return card, Box(module.path, width, _GROUP_HEIGHT, len(inputs), len(outputs))

    def _peers_of(self, name: str) -> Iterator[str]:
        """The names that a pill must be told from: the inputs and outputs that sort near it."""
        position = bisect_left(self._interface_names, name)
        yield from self._interface_names[max(0, position - _MAX_PEERS) : position + _MAX_PEERS]

    @cached_property
    def _interface_names(self) -> list[str]:
        return sorted({*self._index.inputs, *self._index.outputs})

    def _reuse(self, earlier: CardFactory) -> None:
        """Take over the earlier version's cards, and work out which of them are outdated."""
        index, before = self._index, earlier._index
        self.constants, self._earlier_nodes = earlier.constants.copy(), earlier._nodes
        touched = index.names_touched_since(before).union(index.free_names, before.free_names)
        changed = [*self._update_constants(touched.union(self.quantizers.changed)), *self.quantizers.changed]
        readers = [node for name in changed for node in index.readers.get(name, ())]
        producers = [node for name in changed for node in index.producers.get(name, ())]
        removed, added, _ = index.changes_since(before)
        self.outdated = {node.id for node in (*removed, *added, *readers, *producers)}
        reader_ids = {node.id for node in readers}  # their groups count weights
        self._earlier_groups = {
            module: text for module, text in earlier._groups.items() if module.ids.isdisjoint(reader_ids)
        }
        self._earlier_group_inputs = {} if self.quantizers.changed else earlier._group_inputs

    def _update_constants(self, names: Iterable[str]) -> list[str]:
        """Look these names up again for `constants`, and return those whose entry has changed."""
        index, changed = self._index, []
        for name in names:
            old = self.constants.pop(name, None)
            can_be_row = name in index.readers and name not in index.outputs
            new = find_constant(self.site, self.quantizers.origin(name)) if can_be_row else None
            if new:
                self.constants[name] = new
            if old is not new:
                changed.append(name)
        return changed

    def _group_text(self, module: Module) -> _GroupText:
        fonts = self._fonts
        title = fonts.title.elide(module.label, _MAX_TITLE_WIDTH)
        detail = pluralize(len(module.nodes), "node")
        weights = weight_count(self.site, module.nodes)
        if weights:
            detail += f" · {count_text(weights)} weights"
        text_width = max(fonts.title.width(title), fonts.detail.width(detail), _MIN_GROUP_TEXT_WIDTH)
        return _GroupText(title, detail, text_width + CHEVRON_WIDTH + 2 * PADDING)

    def _make_node_card(self, node: Node) -> SizedCard:
        constants, pairs = self.constants, self.quantizers.values
        may_be_entered = node in self._holders or self.site.model.functions
        interiors = self.site.enterable_sites(node) if may_be_entered else []
        wires, lines = [], self._interior_rows(interiors) if interiors else []
        for slot, name in enumerate(node.inputs):
            if name in constants:
                lines.append(self._weight_row(self._input_labels(node)[slot], name, slot))
            else:
                wires.append(Wire(name, slot, False, 0, pairs.get(name)))
        if interiors and (captured := captures(node)):
            wires += [self.wire(name, is_capture=True) for name in captured if name not in constants]
            lines += self._capture_rows([name for name in captured if name in constants])
        if node.op_type == "Constant" and (own_value := constant_of(node)):
            lines.append(CardRow("value", self._weight_cell(own_value)))
        rows, outputs = _first_rows(lines), tuple(filter(None, node.outputs))
        if self._details.names and node.name:
            rows = CardRow(node.name, ""), *rows
        if self._details.attributes and not node.is_op("Constant"):  # whose attribute is its value's row
            rows += self._attribute_rows(node)
        is_call = interiors and not interiors[-1].holder
        category = "function" if is_call else operator_category(node)
        title = node.op_type
        if len(title) >= 18 or not title.isprintable():  # a shorter one fits without being measured
            title = self._fonts.title.elide(title, _MAX_TITLE_WIDTH)
        width = max(self._text_width(title, rows), _MIN_PORT_PITCH * (max(len(wires), len(outputs)) + 2))
        height = HEADER_HEIGHT + (len(rows) * ROW_HEIGHT + 4 if rows else 0)
        card = Card(CardKind.NODE, node.id, title, "", category, rows, tuple(wires), outputs)
        return card, Box(node.id, width, height, len(wires), len(outputs))

    @cached_property
    def _holders(self) -> set[Node]:
        return set(self._index.nodes_with_bodies)

    def _input_labels(self, node: Node) -> list[str]:
        key = node.key, len(node.inputs)
        if key not in self._labels:
            self._labels[key] = list(map(self._fit_cell, slot_names(self.site, node)[0]))
        return self._labels[key]

    def _interior_rows(self, interiors: list[Site]) -> list[CardRow]:
        """A row for each body or function."""
        rows = []
        for interior, inner in enumerate(interiors):
            label, size = inner.attribute or "function", pluralize(len(inner.graph.nodes), "node")
            rows.append(CardRow(self._fit_cell(label), f"{size} ›", interior=interior))
        return rows

    def _capture_rows(self, names: list[str]) -> list[CardRow]:
        return [self._weight_row(self._fit_cell(name, names[:_MAX_ROWS]), name, NO_SLOT) for name in names]

    def _attribute_rows(self, node: Node) -> tuple[CardRow, ...]:
        rows = []
        for attribute in node.attributes:
            if not attribute.bodies:
                is_element = node.is_op("Cast") and attribute.name == "to" and attribute.i
                text = (
                    element_info(attribute.i or 0).name if is_element else attribute_text(attribute) or "''"
                )
                rows.append(CardRow(self._fit_cell(attribute.name), self._fit_cell(text)))
        return _first_rows(rows)

    def _weight_row(self, label: str, name: str, slot: int) -> CardRow:
        weight, quantized = self.constants[name], self.quantizers.values.get(name)
        if quantized:  # its stored numbers would mean nothing without their scale
            text = f"{element_info(quantized.element).name}[{shape_text(weight.dims)}]"
            return CardRow(label, self._fit_cell(text), quantized.source, None, slot)
        return CardRow(label, self._weight_cell(weight), name, None, slot)

    def _weight_cell(self, weight: Weight) -> str:
        """What a row says of a weight. Layers repeat the same shapes and small constants."""
        key = encode(weight) if weight.count <= _MAX_LISTED else weight.dims
        if key not in self._weight_cells:
            self._weight_cells[key] = self._fit_cell(_weight_text(weight))
        return self._weight_cells[key]

    def _fit_cell(self, text: str, peers: Iterable[str] = ()) -> str:
        if len(text) < 12 and text.isprintable():  # it fits without being measured
            return text
        return self._fonts.detail.elide(text, _MAX_CELL_WIDTH, peers)

    def _text_width(self, title: str, rows: tuple[CardRow, ...]) -> float:
        """The width of a card that has room for this title and these rows."""
        widest, measure = self._fonts.title.width(title), self._fonts.detail.width
        for row in rows:
            label = measure(row.label)
            widest = max(widest, label + 14 + measure(row.text) if row.text else min(label, _MAX_TITLE_WIDTH))
        return _round_width(widest + 2 * PADDING)


def _first_rows(rows: list[CardRow]) -> tuple[CardRow, ...]:
    if len(rows) <= _MAX_ROWS:
        return tuple(rows)
    return *rows[: _MAX_ROWS - 1], CardRow(f"{len(rows) - _MAX_ROWS + 1} more", "")


def _weight_text(weight: Weight) -> str:
    """A weight's shape, or its few numbers after an equals sign, so that they are not taken for a shape."""
    contents = contents_text(weight, limit=_MAX_LISTED, digits=4)
    if contents is None:
        return shape_text(weight.dims)
    return "= " + contents.replace(str(2**63 - 1), "max").replace(str(-(2**63)), "-max")  # Slice's open ends


def _round_width(width: float) -> float:
    """Round up to an even width, so that a centred card has its sides on whole pixels."""
    return max(_MIN_WIDTH, (width + 2) // 2 * 2)
