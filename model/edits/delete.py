"""Deleting nodes, with or without closing the gap."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.rewiring import substitute
from onnxgraft.model.graph.codec import kept, updated
from onnxgraft.model.graph.constants import constant_of, find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import index_of, reads, writes
from onnxgraft.model.graph.lookup import find_node
from onnxgraft.model.graph.names import annotation_reads, training_names, undescribed
from onnxgraft.model.graph.records import Graph, GraphId, Model, Node
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site, site_of
from onnxgraft.model.graph.words import counted

# Leading inputs that steer an operator, and so are never what flows through it.
_STEERING_INPUTS = {"Where": 1, "If": 1, "Loop": 2}


@dataclass(frozen=True)
class Delete(Edit):
    """Delete nodes. The graph's outputs stay, and so do the nodes that read from the deleted ones.

    Args:
        reconnect: Whatever read a node's first output reads its data input instead: the first input that is
            not a constant. Without this, those values are left missing.
        with_weights: Also remove the weights and Constant nodes that only the deleted nodes read.
    """

    nodes: Sequence[NodeRef | str]
    _: KW_ONLY
    reconnect: bool = False
    with_weights: bool = False
    scope: Scope | str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", (self.nodes,) if isinstance(self.nodes, str) else tuple(self.nodes))

    def apply(self, model: Model) -> Model:
        doomed: dict[GraphId, set[int]] = {}
        found = [find_node(model, wanted, self.scope) for wanted in self.nodes]
        # Innermost first, so that an outer graph no longer counts their reads.
        for site, node in sorted(found, key=lambda pair: -len(list(pair[0].outward()))):
            doomed.setdefault(site.graph.id, set()).add(node.id)
        for graph, ids in doomed.items():
            if current := site_of(model, graph):
                model = self._deleted(current, [node for node in current.graph.nodes if node.id in ids])
        return model

    def _deleted(self, site: Site, nodes: list[Node]) -> Model:
        gone = set(nodes)
        graph = updated(site.graph, nodes=kept(site.graph.nodes, lambda node: node not in gone))
        index = index_of(graph)
        trained = set(training_names(site.model)) if site.is_main else set()
        lost = [name for node in nodes for name in writes(node) if not index.defines(name)]
        needed = [name for name in lost if index.is_read(name) or name in trained]
        graph = undescribed(graph, set(lost).difference(needed))
        model = substitute(site, graph, _standins(site, nodes, needed) if self.reconnect else {})
        after = site_of(model, graph.id)
        assert after
        if len(after.graph.nodes) == len(site.graph.nodes) and all(node.is_op("Identity") for node in nodes):
            raise EditError(
                f"ONNX needs {nodes[0]}: without it, the output {needed[0]!r} could not keep its name."
            )
        if self.with_weights:
            return without_unread_constants(after, {name for node in nodes for name in reads(node)})
        return model

    def describe(self) -> str:
        match self.nodes:
            case [node]:
                what = node.op_type if isinstance(node, NodeRef) else node
            case _:
                what = counted(len(self.nodes), "node")
        return f"Delete {what}{' and reconnect' if self.reconnect else ''}"


def _standins(site: Site, nodes: list[Node], needed: list[str]) -> dict[str, str]:
    """For each value that is still needed, the surviving value that flowed into it."""
    index = site.index
    lost = {name: node for node in nodes for name in writes(node)}
    gone = set(nodes)
    standins = {}
    for name in needed:
        source, seen = name, set()
        while source in lost and gone.issuperset(index.producers[source]):
            if source in seen:
                raise EditError(f"Cannot reconnect {name!r}: the deleted nodes form a cycle.")
            seen.add(source)
            source = _data_input(site, lost[source], source)
        standins[name] = source
    return standins


def _data_input(site: Site, node: Node, output: str) -> str:
    advice = "Delete it without reconnecting, or delete its readers too."
    if output != next(iter(writes(node))):
        raise EditError(f"Cannot reconnect around {node}: its further output {output!r} is in use. {advice}")
    inputs = [name for name in node.inputs[_STEERING_INPUTS.get(node.op_type, 0) :] if name]
    if not inputs:
        raise EditError(
            f"Cannot reconnect around {node}: it has no input to stand in for {output!r}. {advice}"
        )
    return next((name for name in inputs if find_constant(site, name) is None), inputs[0])


def without_unread_constants(site: Site, candidates: set[str]) -> Model:
    """Remove those candidates that are weights or constants which nothing reads, here or further out."""
    model = site.with_graph(_pruned(site, candidates))
    if site.parent and (outer := {name for name in candidates if not site.index.defines(name)}):
        parent = site_of(model, site.parent.graph.id)
        assert parent
        return without_unread_constants(parent, outer)
    return model


def _pruned(site: Site, candidates: set[str]) -> Graph:
    graph, index = site.graph, site.index
    pinned = annotation_reads(graph) | set(training_names(site.model) if site.is_main else ())
    # From IR 4 on, a weight that is also an input is one that callers may feed.
    if site.model.ir_version >= 4 or not site.is_main:
        pinned.update(index.inputs)
    unread = {
        name
        for name in candidates - pinned
        if index.defines(name) and not index.is_read(name) and find_constant(site, name)
    }
    return updated(
        graph := undescribed(graph, unread),
        nodes=kept(graph.nodes, lambda node: unread.isdisjoint(node.outputs) or not constant_of(node)),
        inputs=kept(graph.inputs, lambda each: each.name not in unread),
        initializers=kept(graph.initializers, lambda each: each.name not in unread),
        sparse_initializers=kept(graph.sparse_initializers, lambda each: each.name not in unread),
    )
