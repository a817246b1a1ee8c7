"""Finding the cut that the fewest bytes of data cross, once some nodes are known to lie on either side."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np
from networkx.algorithms.flow import build_residual_network, preflow_push

from onnxgraft.model.analysis.modules.name_scopes import common_prefix, module_path_of
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.reachability import downstream, upstream
from onnxgraft.model.graph.records import Node
from onnxgraft.model.operators import traits
from onnxgraft.model.splitting.roles import Kind, Roles

# Bytes are scaled by this. What is left decides between equal cuts, for the one between outer modules.
_SCALE = 1024
# These stay with the node whose result they finish.
_FINISHING = traits.QUANTIZING | traits.Operators("Identity")


class Cut(NamedTuple):
    crossing_bytes: int
    early: set[Node]  # those of the undecided nodes that come before it


class _Wire(NamedTuple):
    """A value of data. It crosses a cut that has some of its main nodes on each side."""

    nodes: list[Node]  # its producer and its readers
    cost: int


class CutFinder:
    """Finds minimum cuts in one model.

    Attributes:
        nodes: All but the constant ones. Each comes as late as it can, and each branch in one piece.
    """

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._sources: dict[Node, list[Node]] = {}  # the producers of what each node reads, deepest first
        depths: dict[Node, int] = {}
        for node in roles.nodes:
            if node in roles.main or any(roles.kinds[name] is not Kind.CONSTANT for name in writes(node)):
                sources = dict.fromkeys(roles.producer(name) for name in reads(node))
                known = [source for source in sources if source and source in depths]
                self._sources[node] = sorted(known, key=depths.__getitem__, reverse=True)
                depths[node] = max(map(depths.__getitem__, known), default=0) + (node in roles.main)
        needs: nx.DiGraph[Node | str] = nx.DiGraph()
        needs.add_node("end")
        needs.add_edges_from(("end", node) for node in sorted(depths, key=depths.__getitem__, reverse=True))
        needs.add_edges_from((node, source) for node, sources in self._sources.items() for source in sources)
        self.nodes = [node for node in nx.dfs_postorder_nodes(needs, "end") if isinstance(node, Node)]
        self.wires = list(self._list_wires())

    def sources_of(self, node: Node) -> list[Node]:
        return self._sources[node]

    def cut(
        self, undecided: Collection[Node], is_early: Callable[[Node], bool], wires: Iterable[_Wire]
    ) -> Cut:
        """The best sides for the undecided nodes; of equal cuts, the latest. Other `wires` cannot cross."""

        def vertex(node: Node) -> Hashable:
            return node if node in undecided else "early" if is_early(node) else "late"

        flow: nx.DiGraph[Hashable] = nx.DiGraph()  # an edge without a capacity cannot be cut
        flow.add_nodes_from(["early", "late", *undecided])
        for node in undecided:
            flow.add_edges_from((node, source) for source in self._sources[node] if source in undecided)
        for number, wire in enumerate(wires):
            flow.add_edge((number, "in"), (number, "out"), capacity=wire.cost)
            for end in map(vertex, wire.nodes):
                flow.add_edges_from([(end, (number, "in")), ((number, "out"), end)])
        residual = build_residual_network(flow, "capacity")
        cost, (early, _) = nx.minimum_cut(flow, "early", "late", flow_func=preflow_push, residual=residual)
        flow.clear()  # networkx's graphs refer to themselves, and the garbage collector is paused
        residual.clear()
        return Cut(int(cost) // _SCALE, {node for node in undecided if node in early})

    def cut_after(self, module: Collection[Node]) -> set[Node]:
        """The nodes before the cut that follows these main nodes."""
        index, positions = self._roles.index, self._roles.index.positions
        early = upstream(index, (name for node in module for name in reads(node))).union(module)
        following = downstream(index, (name for node in module for name in writes(node)))
        end = max(positions[node.id] for node in module)
        late = {
            node for node in following if node in self._roles.main and not _is_finishing(node, self._roles)
        }
        late |= {node for node in self._roles.layers if positions[node.id] > end}
        late -= early
        late |= downstream(index, (name for node in late for name in writes(node)))
        undecided = {node for node in self.nodes if node not in early and node not in late}
        wires = [wire for wire in self.wires if not undecided.isdisjoint(wire.nodes)]
        return early | self.cut(undecided, early.__contains__, wires).early

    def _list_wires(self) -> Iterable[_Wire]:
        roles = self._roles
        ends: dict[str, list[Node]] = {}
        for node in self.nodes:
            if node in roles.main:
                for name in (*roles.data_read_by(node), *writes(node)):
                    ends.setdefault(name, []).append(node)
        for name, nodes in ends.items():
            if roles.kinds[name] is Kind.DATA and len(nodes) > 1:
                paths = [path for path in map(module_path_of, nodes) if path is not None]
                yield _Wire(nodes, roles.byte_size(name) * _SCALE + len(common_prefix(paths)))


def _is_finishing(node: Node, roles: Roles) -> bool:
    """Whether a node only quantizes or renames a value, or casts it for an output."""
    return node in _FINISHING or (node.is_op("Cast") and node.outputs[0] not in roles.index.readers)


class Gaps:
    """The cuts between anchors, which are nodes in their order. Gap `n` has `n` anchors before it."""

    def __init__(self, finder: CutFinder, anchors: Sequence[Node]) -> None:
        self._finder = finder
        numbers = {node: number for number, node in enumerate(anchors)}
        last: dict[Node, int] = {}  # the last anchor that each node depends on
        for node in finder.nodes:
            last[node] = numbers.get(node, max(map(last.__getitem__, finder.sources_of(node)), default=-1))
        self._first = first = dict.fromkeys(finder.nodes, len(anchors)) | numbers  # that depends on each
        for node in reversed(finder.nodes):
            for source in finder.sources_of(node):
                first[source] = min(first[source], first[node])
        # A node is undecided, and a wire may cross, at the gaps that are in its span.
        self._node_spans = _Spans([(last[node], first[node]) for node in finder.nodes])
        ends = [wire.nodes for wire in finder.wires]
        self._wire_spans = _Spans(
            [(min(map(last.__getitem__, nodes)), max(map(first.__getitem__, nodes))) for nodes in ends]
        )

    def cut_at(self, gap: int) -> Cut:
        undecided = {self._finder.nodes[place] for place in self._node_spans.around(gap)}
        wires = [self._finder.wires[place] for place in self._wire_spans.around(gap)]
        return self._finder.cut(undecided, lambda node: self._first[node] < gap, wires)

    def width_at(self, gap: int) -> int:
        """How many nodes and ends of wires take part in finding this cut."""
        ends = (len(self._finder.wires[place].nodes) for place in self._wire_spans.around(gap))
        return len(self._node_spans.around(gap)) + sum(ends)

    def nodes_before(self, gap: int) -> set[Node]:
        return {node for node, first in self._first.items() if first < gap} | self.cut_at(gap).early


class _Spans:
    """Ranges of gaps, each from after its first number up to its second."""

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        self._starts, self._ends = np.array(spans, np.int64).reshape(-1, 2).T

    def around(self, gap: int) -> list[int]:
        """The positions of the spans that have this gap."""
        return list(map(int, np.flatnonzero((self._starts < gap) & (gap <= self._ends))))
