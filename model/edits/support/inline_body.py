"""Putting a body in the place of the node that holds or calls it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnxgraft.model.edits.support.clone import GraphCloner, add_cloned_graph
from onnxgraft.model.edits.support.dead_code import remove_newly_unused, remove_uncalled_functions
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.edits.support.preconditions import refuse_ambiguous_weights
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.function_calls import reachable_functions
from onnxgraft.model.graph.index import index_of, with_nodes
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Graph, Model, Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.topological_sort import sort_topologically


def inline_branches(site: Site, branches: Mapping[Node, str]) -> Model:
    """Replace each If with its `then` or `else` branch, and remove what only the rest of the Ifs needed."""
    bodies = {node: _find_branch(site, node, branch) for node, branch in branches.items()}
    # Names that only these Ifs use count as free, so that the branches' values keep theirs.
    emptied = with_nodes(site.graph, (replace(node, attributes=()) for node in bodies))
    names = FreshNames(site.with_graph(emptied))
    for body in bodies.values():
        names.reserve(index_of(body).free_names)
    draft = Draft(site, "branch", names=names)
    for node, body in bodies.items():
        copy = GraphCloner(names).graph(sort_topologically(body), output_renames(body, node))
        replace_with_body(draft, node, copy, index_of(body).free_names)
    called = reachable_functions(site.model, [graph for node in bodies for _, graph in node.bodies()])
    return remove_uncalled_functions(remove_newly_unused(site, draft.close()), called)


def _find_branch(site: Site, node: Node, branch: str) -> Graph:
    """The branch of an If, or an error if it cannot be inlined."""
    attribute = node.attribute(f"{branch.removesuffix('_branch')}_branch")
    if not attribute or not attribute.g:
        raise EditError(f"There is no branch {branch!r} on {node}. Give then or else.")
    body = attribute.g
    if len(body.outputs) != len(node.outputs):
        raise EditError(
            f"That branch has {pluralize(len(body.outputs), 'output')}, and {node} has {len(node.outputs)}."
        )
    refuse_ambiguous_weights(next(inner for inner in site.bodies(node) if inner.graph is body))
    return body


def output_renames(body: Graph, node: Node) -> dict[str, str]:
    """Map each output that the body's nodes produce to the node's output at the same position.

    A value that the body returns twice gets the first of its two names.
    """
    produced = index_of(body).producers
    renames: dict[str, str] = {}
    for inner, outer in zip(body.output_names, node.outputs, strict=False):
        if outer and inner in produced:
            renames.setdefault(inner, outer)
    return renames


def replace_with_body(draft: Draft, node: Node, copy: Graph, host_values: Iterable[str]) -> None:
    """Replace the node with a clone of its body. `host_values` are the outer values that it reads."""
    draft.remove(node)
    add_cloned_graph(draft, copy, {*host_values, *node.outputs})
    for inner, outer in zip(copy.output_names, node.outputs, strict=False):
        if outer and not inner:
            raise EditError(f"Cannot inline {node}: its output {outer!r} is an input that it omits.")
        if outer:
            draft.replace(outer, inner)
