"""Subgraphs: the nodes that a cut keeps or that the user chose, with their inputs and outputs.

The window shows a subgraph before anything is changed, and the edits then work on the same one.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnxgraft.model.graph import progress
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.function_calls import called_functions
from onnxgraft.model.graph.index import Index, reads, writes
from onnxgraft.model.graph.lookup import find_site, find_value, require_visible
from onnxgraft.model.graph.names import fixed_names
from onnxgraft.model.graph.nodes import has_no_outputs
from onnxgraft.model.graph.reachability import downstream, upstream
from onnxgraft.model.graph.records import Graph, Model, Node, Opset, domain_key
from onnxgraft.model.graph.references import Scope
from onnxgraft.model.graph.sites import Site, main_site
from onnxgraft.model.graph.topological_sort import sort_topologically


@dataclass(frozen=True)
class Subgraph:
    nodes: tuple[Node, ...]  # in the graph's order
    inputs: tuple[str, ...]  # without weights and constants
    outputs: tuple[str, ...]


def site_of_cut(model: Model, names: Sequence[str], scope: Scope | str | None) -> Site:
    """The graph to cut at these values: the scope, or without one the innermost graph that defines any.

    Raises:
        EditError: One of the values is not visible in that graph.
    """
    if scope is not None:
        site = find_site(model, scope)
        for name in names:
            require_visible(site, name)
        return site
    site = max([main_site(model), *(find_value(model, name) for name in names)], key=_depth)
    for name in names:
        if not site.owner(name) and not site.index.is_read(name):
            raise EditError(f"{name!r} cannot be seen from {site.label}, where another of the cut points is.")
    return site


def _depth(site: Site) -> int:
    """How deeply a graph is nested. A function counts as deeper than the main graph."""
    return 0 if site.is_main else len(list(site.outward()))


def cut_subgraph(
    site: Site, inputs: Sequence[str], outputs: Sequence[str], *, keep_state: bool = False
) -> Subgraph:
    """The subgraph that computes `outputs` (by default the graph's own) if `inputs` are given.

    Other inputs of the graph are added where they are still needed. With `keep_state`, so are the graph's
    outputs that the subgraph computes anyway, such as a decoder's cache.
    """
    index, given = site.index, set(inputs)
    outputs = list(dict.fromkeys(outputs or site.graph.output_names))
    nodes = upstream(index, outputs, given)
    # A node without outputs is kept if the subgraph has all that it reads.
    present = {*given, *outputs}
    for node in progress.cancellable(nodes):
        present.update(reads(node), writes(node))
    for node in filter(has_no_outputs, site.graph.nodes):
        if all(name in present or find_constant(site, name) for name in reads(node)):
            nodes |= {node, *upstream(index, reads(node), given)}
    if keep_state:
        produced = {name for node in nodes for name in writes(node)} - given
        state = [name for name in index.outputs if name not in outputs and _is_alias(index, name, produced)]
        outputs += state
        nodes |= upstream(index, state, given)
    needed = {*outputs, *(name for node in progress.cancellable(nodes) for name in reads(node))}
    all_inputs = dict.fromkeys(inputs)
    for name in (*index.inputs, *index.free_names):
        if name in needed and not find_constant(site, name):
            all_inputs[name] = None
    return Subgraph(_in_order(site, nodes), tuple(all_inputs), tuple(outputs))


def _is_alias(index: Index, name: str, values: Collection[str]) -> bool:
    """Whether the value is one of `values`, or comes from one through Identity nodes alone."""
    seen = set()
    while name not in values and name not in seen:
        seen.add(name)
        for producer in index.producers.get(name, ()):
            if producer.is_op("Identity") and producer.inputs:
                name = producer.inputs[0]
                break
    return name in values


def subgraph_of(site: Site, chosen: Collection[Node]) -> Subgraph:
    """The subgraph of exactly these nodes."""
    nodes = _in_order(site, chosen)
    produced = {name for node in nodes for name in writes(node)}
    inputs = (
        name
        for node in nodes
        for name in reads(node)
        if name not in produced and not find_constant(site, name)
    )
    return Subgraph(nodes, tuple(dict.fromkeys(inputs)), tuple(subgraph_outputs(site, nodes)))


def subgraph_outputs(site: Site, nodes: Sequence[Node]) -> list[str]:
    """The nodes' values that are needed outside them, and all outputs of a node that nothing reads."""
    index, members, fixed = site.index, set(nodes), fixed_names(site)
    outputs = []
    for node in nodes:
        is_dead_end = not any(map(index.is_read, writes(node)))
        for name in writes(node):
            if is_dead_end or name in fixed or not members.issuperset(index.readers.get(name, ())):
                outputs.append(name)
    return outputs


def convex_closure(index: Index, chosen: Collection[Node]) -> set[Node]:
    """The chosen nodes, and every node on a path from one of them to another."""
    below = downstream(index, (name for node in chosen for name in writes(node)))
    above = upstream(index, (name for node in chosen for name in reads(node)))
    return {*chosen, *(below & above)}


def non_convex_path(site: Site, chosen: Collection[Node]) -> list[Node]:
    """The shortest path that leaves the chosen nodes and comes back, or an empty list if there is none.

    Nodes with such a path cannot be replaced by a single node, since that would make a cycle.
    """
    index, members = site.index, set(chosen)
    outside = convex_closure(index, members) - members
    if not outside:
        return []
    import networkx as nx

    # A member has two vertices: (node, False) to leave from, and (node, True) to come back to.
    digraph: nx.DiGraph[tuple[Node, bool] | str] = nx.DiGraph()
    for node in _in_order(site, outside | members):
        for name in writes(node):
            for reader in index.readers.get(name, ()):
                if node in outside or reader in outside:
                    digraph.add_edge((node, False), (reader, reader in members))
        if node in members:
            digraph.add_edges_from([("start", (node, False)), ((node, True), "end")])
    return [vertex[0] for vertex in nx.shortest_path(digraph, "start", "end") if isinstance(vertex, tuple)]


def _in_order(site: Site, nodes: Collection[Node]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=lambda node: site.index.positions[node.id]))


def opsets_at(site: Site) -> tuple[Opset, ...]:
    """The model's opsets, overridden by those of the function that the site lies in."""
    by_domain = {domain_key(opset.domain): opset for opset in (*site.model.opsets, *site.opsets)}
    return tuple(by_domain.values())


def as_model(site: Site, graph: Graph, *, with_functions: bool = False) -> Model:
    """Wrap a graph of nodes from this site as a model, with the opsets that the nodes need."""
    functions = called_functions(site.model, graph) if with_functions else ()
    domains = {domain_key(node.domain) for root in (graph, *functions) for node in find_all(root, Node)}
    opsets = tuple(opset for opset in opsets_at(site) if domain_key(opset.domain) in domains)
    ir_version = max(site.model.ir_version, 4)  # before IR 4, initializers would have to be inputs too
    return Model(sort_topologically(graph), ir_version, opsets, functions)
