"""How much of a graph is shown: which groups are open, what is in focus, and shape arithmetic."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Enum, auto

from onnxgraft.gui.selection import Selection
from onnxgraft.model.analysis.arithmetic import ShapeArithmetic
from onnxgraft.model.analysis.hierarchy import Module, modules_of
from onnxgraft.model.analysis.paths import Path
from onnxgraft.model.analysis.surroundings import neighbourhood
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.records import Graph
from onnxgraft.model.graph.sites import Site

REACH = 3
_SMALL = 200  # nodes; such a graph opens flat
_PAGE = 24  # cards
_MOST_REVEALED = 8  # modules


class Arithmetic(Enum):
    SHOWN = auto()
    DIMMED = auto()
    HIDDEN = auto()


@dataclass(frozen=True)
class Folding:
    is_grouped: bool = False
    opened: frozenset[Path] = frozenset()
    focus: frozenset[int] = frozenset()  # ids; if there are any, only their neighbourhood is shown
    reach: int = REACH  # how many steps that neighbourhood goes
    arithmetic: Arithmetic = Arithmetic.SHOWN

    @property
    def view(self) -> Hashable:
        """Drawings with the same view differ by no more than a shift, around any one card."""
        return self.is_grouped, self.focus, self.arithmetic is Arithmetic.HIDDEN

    def toggled(self, path: Path) -> Folding:
        return replace(self, opened=self.opened ^ {path})

    def showing(self, site: Site, selection: Selection) -> Folding:
        """Changed as little as it takes to show the selection. A group that is selected whole stays shut."""
        index, nodes = site.index, set(selection.nodes)
        for name in selection.values - index.outputs.keys():
            is_row = find_constant(site, name)
            nodes.update(it.id for it in (index.readers if is_row else index.producers).get(name, ())[:1])
        if self.arithmetic is Arithmetic.HIDDEN and nodes and nodes <= ShapeArithmetic(site).ids:
            return replace(self, arithmetic=Arithmetic.DIMMED).showing(site, selection)
        if self.focus:
            near = neighbourhood(index, filter(None, map(index.nodes.get, self.focus)), self.reach)
            return self if nodes <= {node.id for node in near} else replace(self, focus=frozenset(nodes))
        if not self.is_grouped:
            return self
        root = modules_of(site.graph)
        partial = {it.path for it in root.holding(nodes) if not it.ids <= nodes}
        return replace(self, opened=self.opened | partial) if len(partial) <= _MOST_REVEALED else self


def first_folding(graph: Graph, *, may_group: bool) -> Folding:
    """A large graph as about one page of groups."""
    if not may_group or len(graph.nodes) <= _SMALL:
        return Folding()
    root = modules_of(graph)
    opened: list[Module] = []
    shut, cards = list(root.children), _cards_in(root)
    while shut:
        largest = max(shut, key=lambda module: module.size)
        is_nearly_all = largest.size > 0.7 * root.size and len(largest.children) > 1
        if not is_nearly_all and (largest.size < root.size / 4 or cards + _cards_in(largest) > _PAGE):
            break
        opened.append(largest)
        shut.remove(largest)
        shut += largest.children
        cards += _cards_in(largest) - 1
    return Folding(root.size > _SMALL and bool(root.children), frozenset(each.path for each in opened))


def _cards_in(module: Module) -> int:
    return module.size - sum(child.size - 1 for child in module.children)
