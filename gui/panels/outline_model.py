"""What the outline lists, as plain rows. Only open rows get children, a page at a time. No Qt is here."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from onnxgraft.gui.document.selection import Selection
from onnxgraft.model.analysis.modules.tree import Module, module_tree
from onnxgraft.model.graph.constants import local_constants, required_inputs
from onnxgraft.model.graph.formatting import bytes_text, pluralize
from onnxgraft.model.graph.records import ValueInfo, Weight
from onnxgraft.model.graph.sites import Site, all_sites

T = TypeVar("T")
Key = tuple[object, ...]

PAGE_SIZE = 200  # rows
_MAX_ADDED = 1000  # rows, by one click for more
_MAX_OPEN_AT_FIRST = 12  # children


class RowCommand(Enum):
    """The last part of the key of a row that does something, rather than leading somewhere."""

    SHOW_MORE = auto()
    CHANGE_ORDER = auto()
    ADD_INPUT = auto()


class _NamedWeight(NamedTuple):
    site: Site
    name: str
    weight: Weight


_ORDERS: list[tuple[str, Callable[[_NamedWeight], Any]]] = [
    ("Sort: size ›", lambda named: -named.weight.byte_size),
    ("Sort: name ›", lambda named: named.name),
    ("Sort: file order ›", lambda named: 0),
]


class OutlineRow(NamedTuple):
    key: Key  # the same in the next version of the model
    text: str
    aside: str = ""
    tip: tuple[str, ...] = ()
    site: Site | None = None  # where a click leads
    selection: Callable[[], Selection] = Selection
    children: Sequence[OutlineRow] | None = ()  # None while it is closed


@dataclass(frozen=True)
class OutlineContents:
    """Which rows are open, and how long and in what order their lists are. A task may read it."""

    is_open: Mapping[Key, bool] = field(default_factory=dict)  # the rows that the user has opened or closed
    on_the_way: frozenset[Key] = frozenset()  # the rows that lead to what has been selected; they start open
    limits: Mapping[Key, int] = field(default_factory=dict)
    order: int = 0  # of the weights, as a position in _ORDERS

    def with_open(self, key: Key, is_open: bool) -> OutlineContents:
        return replace(self, is_open={**self.is_open, key: is_open})

    def with_more_of(self, key: Key) -> OutlineContents:
        limit = self.limits.get(key, PAGE_SIZE)
        return replace(self, limits={**self.limits, key: limit + min(2 * limit, _MAX_ADDED)})

    def with_next_order(self) -> OutlineContents:
        return replace(self, order=(self.order + 1) % len(_ORDERS))

    def rows(self, shown: Site) -> list[OutlineRow]:
        """The sections of the outline. Those of modules are for the graph that is shown."""
        model = shown.model
        main, *others = sites = list(all_sites(model))
        inputs = self._section("Inputs", required_inputs(model), partial(_value_row, main, "Inputs"))
        if inputs.children is not None:
            add_input = OutlineRow(("Inputs", RowCommand.ADD_INPUT), "Add an input…")
            inputs = inputs._replace(children=[*inputs.children, add_input])
        modules = OutlineRow(("Modules", shown.graph.id), "Modules", f"{len(shown.graph.nodes):,}")
        sections = (
            self._section("Outputs", model.graph.outputs, partial(_value_row, main, "Outputs")),
            self._with_children(modules, module_tree(shown.graph).children, partial(self._module_row, shown)),
            self._operators_section(sites, shown),
            self._weights_section(sites),
            self._section("Bodies", [site for site in others if site.parent], _graph_row),
            self._section("Functions", [site for site in others if not site.parent], _graph_row),
        )
        return [inputs, *(section for section in sections if section.children is None or section.children)]

    def _section(self, title: str, items: Sequence[T], make_row: Callable[[T], OutlineRow]) -> OutlineRow:
        return self._with_children(OutlineRow((title,), title, f"{len(items):,}"), items, make_row)

    def _with_children(
        self,
        head: OutlineRow,
        items: Sequence[T],
        make_row: Callable[[T], OutlineRow],
        open_up_to: int = _MAX_OPEN_AT_FIRST,
    ) -> OutlineRow:
        """The row with a page of children, or with None for them if it is closed."""
        starts_open = len(items) <= open_up_to or head.key in self.on_the_way
        if items and not self.is_open.get(head.key, starts_open):
            return head._replace(children=None)
        limit = self.limits.get(head.key, PAGE_SIZE)
        children = [make_row(item) for item in items[:limit]]
        if len(items) > limit:
            children.append(
                OutlineRow((*head.key, RowCommand.SHOW_MORE), f"and {len(items) - limit:,} more…")
            )
        return head._replace(children=children)

    def _module_row(self, site: Site, module: Module) -> OutlineRow:
        key, tip = ("Modules", site.graph.id, module.path), ("/".join(module.path),)
        head = OutlineRow(
            key, module.label, f"{len(module.nodes):,}", tip, site, lambda: Selection(module.ids)
        )
        return self._with_children(head, module.children, partial(self._module_row, site), open_up_to=0)

    def _operators_section(self, sites: Sequence[Site], shown: Site) -> OutlineRow:
        """How often the whole model has each operator, the most frequent first."""
        counts: Counter[str] = Counter()
        for site in sites:
            counts.update(map(attrgetter("op_type"), site.graph.nodes))
        head = OutlineRow(("Operators",), "Operators", pluralize(len(counts), "kind"))
        ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
        return self._with_children(head, ranked, partial(_operator_row, [shown, *sites]), open_up_to=0)

    def _weights_section(self, sites: Iterable[Site]) -> OutlineRow:
        weights = [
            _NamedWeight(site, name, weight) for site in sites for name, weight in local_constants(site)
        ]
        head = OutlineRow(
            ("Weights",), "Weights", bytes_text(sum(named.weight.byte_size for named in weights))
        )
        order_text, sort_key = _ORDERS[self.order]
        if self.is_open.get(head.key):
            weights.sort(key=sort_key)
        head = self._with_children(head, weights, _weight_row, open_up_to=0)
        if not head.children:
            return head
        key, tip = ("Weights", RowCommand.CHANGE_ORDER), ("Click to change the order",)
        return head._replace(children=[OutlineRow(key, order_text, f"{len(weights):,}", tip), *head.children])


def _operator_row(sites: Sequence[Site], entry: tuple[str, int]) -> OutlineRow:
    """A click selects the operator's nodes in the first of these graphs that has any."""
    op_type, count = entry
    site = next(site for site in sites if op_type in map(attrgetter("op_type"), site.graph.nodes))

    def selection() -> Selection:
        return Selection.of(*(node.id for node in site.graph.nodes if node.op_type == op_type))

    return OutlineRow(("Operators", op_type), op_type, f"{count:,}", (op_type,), site, selection)


def _weight_row(named: _NamedWeight) -> OutlineRow:
    site, name, weight = named
    key, tip = ("Weights", site.graph.id, name), (name, f"{weight.type}{site.where}")
    return OutlineRow(key, name, bytes_text(weight.byte_size), tip, site, lambda: Selection.of(name))


def _value_row(site: Site, section: str, info: ValueInfo) -> OutlineRow:
    name, type_text = info.name, str(info.type or "?")
    key, kind = (section, site.graph.id, name), re.split(r"[ <\[]", type_text)[0]
    return OutlineRow(key, name, kind, (name, type_text), site, lambda: Selection.of(name))


def _graph_row(site: Site) -> OutlineRow:
    indent = "  " * (len(list(site.outward())) - 2)
    return OutlineRow(
        (site.graph.id,), indent + site.title, f"{len(site.graph.nodes):,}", (site.label,), site
    )
