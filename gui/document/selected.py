"""The nodes and values that a selection stands for, in one version of a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from onnxgraft.gui.document.selection import Selection
from onnxgraft.model.analysis.modules.tree import module_tree
from onnxgraft.model.analysis.subgraphs import subgraph_outputs
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.records import Node, Weight
from onnxgraft.model.graph.sites import Site

# Gives the Q and DQ nodes that the canvas draws within or between these nodes, with or without shared ones.
HiddenParts = Callable[[Site, Sequence[Node], bool], set[Node]]
_MAX_QUICK = 2000  # nodes and values
_SORTING_COST = 16  # sorting one node takes as long as passing over this many


@dataclass(frozen=True)
class Selected:
    """It never changes, so a task may read it while the user goes on."""

    site: Site
    selection: Selection
    hidden_parts: HiddenParts

    @property
    def is_large(self) -> bool:
        """Whether work on each of its nodes would hold up the window."""
        return len(self.selection) > _MAX_QUICK

    @cached_property
    def nodes(self) -> list[Node]:
        """In the graph's order."""
        ids, index = self.selection.nodes, self.site.index
        if len(ids) * _SORTING_COST > len(index.nodes):
            return [node for node in self.site.graph.nodes if node.id in ids]
        return [index.nodes[id_] for id_ in sorted(ids, key=index.positions.__getitem__)]

    @property
    def only_node(self) -> Node | None:
        """The selected node, if there is just one."""
        return self.nodes[0] if len(self.selection.nodes) == 1 else None

    @cached_property
    def constants(self) -> dict[int, Weight]:
        """The constants that the only node reads, by slot."""
        names = self.only_node.inputs if self.only_node else ()
        found = (name and find_constant(self.site, name) for name in names)
        return {slot: weight for slot, weight in enumerate(found) if weight}

    @cached_property
    def one_of_each_operator(self) -> Collection[Node]:
        operators = map(attrgetter("domain", "op_type", "overload"), self.nodes)
        return dict(zip(operators, self.nodes, strict=True)).values()

    @cached_property
    def has_group(self) -> bool:
        """Whether all nodes of some module are selected."""
        ids = self.selection.nodes
        if len(ids) < 2:
            return False
        return any(module.ids <= ids for module in module_tree(self.site.graph).modules_containing(ids))

    @cached_property
    def values(self) -> list[str]:
        """The selected values, and the outputs of the selected nodes: of a group, those that leave it."""
        if self.has_group:
            outputs = subgraph_outputs(self.site, self.nodes)
        else:
            outputs = [name for node in self.nodes for name in node.outputs if name]
        return list(dict.fromkeys([*sorted(self.selection.values), *outputs]))

    def part(self, *, with_shared: bool = True) -> list[Node]:
        """The nodes, with the Q and DQ nodes that are drawn within or between their cards.

        Args:
            with_shared: Include those that the rest of the graph needs too.
        """
        hidden, positions = self.hidden_parts(self.site, self.nodes, with_shared), self.site.index.positions
        return sorted(hidden.union(self.nodes), key=lambda node: positions[node.id]) if hidden else self.nodes
