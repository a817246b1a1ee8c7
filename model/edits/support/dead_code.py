"""Removing nodes, weights, functions and imports that nothing uses."""

from collections.abc import Collection, Iterable
from itertools import filterfalse

from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.graph.codec import filter_shared, find_all, replace_if_changed
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.function_calls import reachable_functions, training_graphs
from onnxgraft.model.graph.index import reads, splice_nodes
from onnxgraft.model.graph.names import drop_value_info, externally_used_names, protected_names
from onnxgraft.model.graph.reachability import unused_nodes
from onnxgraft.model.graph.records import FunctionKey, Model, Node, domain_key
from onnxgraft.model.graph.sites import Site


def remove_unread_constants(site: Site, candidates: Iterable[str]) -> Model:
    """Remove the candidates that are unread initializers or Constants, in this graph or one around it."""
    index, candidates = site.index, set(candidates)
    unread = set(filterfalse(index.is_read, candidates))
    if unread:
        unread = {
            name
            for name in unread - protected_names(site)
            if index.defines(name) and find_constant(site, name)
        }
    model = site.model
    if unread:
        graph = drop_value_info(site.graph, unread)
        constant_nodes = {node: None for name in unread for node in index.producers.get(name, ())}
        graph = replace_if_changed(
            splice_nodes(graph, constant_nodes),
            inputs=filter_shared(graph.inputs, lambda info: info.name not in unread),
            initializers=filter_shared(graph.initializers, lambda weight: weight.name not in unread),
            sparse_initializers=filter_shared(
                graph.sparse_initializers, lambda weight: weight.name not in unread
            ),
        )
        model = site.with_graph(graph)
    if site.parent:
        outer = {name for name in candidates if not index.defines(name)}
        if outer:
            return remove_unread_constants(site.parent.in_model(model), outer)
    return model


def remove_nodes(site: Site, nodes: Iterable[Node]) -> Site:
    """Remove nodes without reconnecting anything, and return the graph's site in the new model."""
    draft = Draft(site, "unused")
    for node in nodes:
        draft.remove(node)
    return site.in_model(draft.close())


def remove_unused(site: Site) -> Model:
    """Remove all nodes and weights of this graph that nothing needs."""
    nodes = unused_nodes(site.index, externally_used_names(site))
    if nodes:
        site = remove_nodes(site, nodes)
    return remove_unread_constants(site, site.index.weights)


def remove_newly_unused(before: Site, model: Model) -> Model:
    """Remove what an edit left unused, in this graph and those around it. What was unused before stays.

    Args:
        before: The edited graph as it was.
        model: The model after the edit.
    """
    site = before.in_model(model)
    new, old = site.index, before.index  # in this order, the new one is patched from its closest version
    was_unused = {node.id for node in unused_nodes(old, externally_used_names(before))}
    staying = [new.nodes[node_id] for node_id in was_unused if node_id in new.nodes]
    unused = unused_nodes(new, externally_used_names(site).union(*map(reads, staying)))
    unused = [node for node in unused if node.id not in was_unused and node.id in old.nodes]
    if unused:
        site = remove_nodes(site, unused)
    was_unread = {name for name in old.weights if not old.is_read(name)}
    model = remove_unread_constants(site, site.index.weights.keys() - was_unread)
    if before.parent and _reads_less_from_outside(before, site.in_model(model)):
        return remove_newly_unused(before.parent, model)
    return model


def _reads_less_from_outside(before: Site, after: Site) -> bool:
    """Whether a body has lost a capture, or its node an input. If not, the graphs around it need no look."""
    assert before.holder and after.holder
    kept_captures = set(before.index.free_names) <= set(after.index.free_names)
    return not kept_captures or before.holder.inputs != after.holder.inputs


def remove_uncalled_functions(model: Model, candidates: Collection[FunctionKey]) -> Model:
    """Remove the candidates that nothing calls, and the imports that only they needed."""
    others = [function for function in model.functions if function.key not in candidates]
    called = reachable_functions(model, [model.graph, *training_graphs(model), *others])
    functions = filter_shared(
        model.functions, lambda function: function.key in called or function.key not in candidates
    )
    domains = {domain for domain, _, _ in candidates}
    return remove_unused_imports(replace_if_changed(model, functions=functions), domains)


def remove_unused_imports(model: Model, candidates: Collection[str]) -> Model:
    """Remove the imports of those candidate domains that no node or function is from.

    The standard domain always stays, and a model is never left without any import.
    """
    used = {"", *(domain_key(node.domain) for node in find_all(model, Node))}
    used.update(domain_key(function.domain) for function in model.functions)
    opsets = filter_shared(
        model.opsets, lambda opset: opset.domain not in candidates or domain_key(opset.domain) in used
    )
    return replace_if_changed(model, opsets=opsets or model.opsets)
