"""Makes the edit that an action means for what is selected, or None if the action does not apply."""

from collections.abc import Set

from onnxgraft import model as api  # an edit is imported on first use, and not at start-up
from onnxgraft.gui.document.document import Document
from onnxgraft.model import Edit
from onnxgraft.model.analysis.subgraphs import convex_closure, subgraph_outputs
from onnxgraft.model.graph.constants import constant_of, feedable_names, find_constant
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.reachability import downstream, upstream
from onnxgraft.model.graph.records import Node


def selected_values(document: Document) -> list[str]:
    """The selected values, and the outputs of the selected nodes: of a group, those that leave it."""
    nodes = document.selected_nodes()
    if document.has_selected_group:
        outputs = subgraph_outputs(document.site, nodes)
    else:
        outputs = [name for node in nodes for name in node.outputs if name]
    return list(dict.fromkeys([*sorted(document.selection.values), *outputs]))


def delete(document: Document, *, reconnect: bool = False) -> Edit | None:
    """Delete the selected nodes, or else remove the selected outputs or inputs."""
    site = document.site
    if nodes := [site.reference(node) for node in document.selected_part(with_shared=False)]:
        if reconnect and document.has_selected_group:
            return api.DropLayers(nodes, scope=site.scope)
        # A node's weights are drawn inside it, so they go with it.
        return api.Delete(nodes, reconnect=reconnect, with_weights=True, scope=site.scope)
    return None if reconnect else remove_outputs(document) or remove_inputs(document)


def bypass(document: Document) -> Edit | None:
    return delete(document, reconnect=True)


def swap_inputs(document: Document) -> Edit | None:
    """Swap the first two inputs of the one selected node."""
    if len(document.selection.nodes) != 1:
        return None
    site, (node,) = document.site, document.selected_nodes()
    return api.SwapInputs(site.reference(node), scope=site.scope) if len(set(node.inputs[:2])) == 2 else None


def expose(document: Document) -> Edit | None:
    site = document.site
    values = [name for name in selected_values(document) if not (site.is_main and name in site.index.outputs)]
    return api.Expose(values, scope=site.scope) if values else None


def remove_outputs(document: Document) -> Edit | None:
    outputs = document.site.graph.output_names
    kept = [name for name in outputs if name not in document.selection.values]
    return api.ArrangeOutputs(kept, scope=document.site.scope) if len(kept) < len(outputs) else None


def move_output(document: Document, step: int) -> Edit | None:
    names = list(document.site.graph.output_names)
    moved = _move_selected(names, document.selection.values, step)
    return api.ArrangeOutputs(moved, scope=document.site.scope) if moved else None


def remove_inputs(document: Document) -> Edit | None:
    """Remove the selected inputs. One that has a default becomes that constant."""
    site = document.site
    selected = document.selection.values & site.index.inputs.keys()
    if not selected:
        return None
    from onnxgraft.model.edits.interface.input_constant import keep_inputs, list_feedable_inputs

    return keep_inputs(site, [name for name in list_feedable_inputs(site) if name not in selected])


def move_input(document: Document, step: int) -> Edit | None:
    site = document.site
    selected = document.selection.values & site.index.inputs.keys()
    if len(selected) != 1:
        return None
    from onnxgraft.model.edits.interface.input_constant import list_feedable_inputs

    moved = _move_selected(list_feedable_inputs(site), selected, step)
    return api.ArrangeInputs(moved, scope=site.scope) if moved else None


def _move_selected(names: list[str], selected: Set[str], step: int) -> list[str] | None:
    """Move a name by `step` places, in place, if just one is selected and there is room."""
    match [position for position, name in enumerate(names) if name in selected]:
        case [position] if 0 <= position + step < len(names):
            names.insert(position + step, names.pop(position))
            return names
    return None


def can_become_constant(document: Document) -> bool:
    values, site = document.selection.values, document.site
    return len(values) == 1 and not site.parent and min(values) in feedable_names(site)


def constant_to_input(document: Document, *, keep_default: bool = False) -> Edit | None:
    site, selection = document.site, document.selection
    if len(selection) != 1 or (keep_default and not site.root.is_main):
        return None
    from_nodes = [node.outputs[0] for node in document.selected_nodes() if constant_of(node)]
    for name in (*selection.values, *from_nodes):
        if find_constant(site, name):
            return api.ConstantToInput(name, keep_default=keep_default, scope=site.scope)
    return None


def upstream_nodes(document: Document) -> set[Node]:
    nodes = document.selected_nodes()
    values = [*document.selection.values, *(name for node in nodes for name in reads(node))]
    return upstream(document.site.index, values).union(nodes)


def downstream_nodes(document: Document) -> set[Node]:
    return downstream(document.site.index, selected_values(document)).union(document.selected_nodes())


def nodes_between(document: Document) -> set[Node]:
    on_paths = upstream_nodes(document) & downstream_nodes(document)
    return convex_closure(document.site.index, document.selected_nodes()) | on_paths


def keep_above(document: Document) -> Edit | None:
    values = selected_values(document)
    return api.Extract(outputs=values, scope=document.site.scope) if values else None


def keep_below(document: Document) -> Edit | None:
    values = selected_values(document)
    return api.Extract(inputs=values, scope=document.site.scope) if values else None


def _has_definition(node: Node) -> bool:
    from onnxgraft.model.operators.schemas import has_definition

    return has_definition(node)


def inline(document: Document) -> Edit | None:
    """Inline the selected calls of functions, or else the definitions of the selected operators."""
    site, nodes = document.site, document.selected_nodes()
    if calls := [site.reference(node) for node in nodes if site.callee(node)]:
        return api.InlineFunctions(calls=calls, scope=site.scope)
    defined = [site.reference(node) for node in nodes if _has_definition(node)]
    return api.InlineOperators(nodes=defined, scope=site.scope) if defined else None


def inline_same_kind(document: Document) -> Edit | None:
    """As `inline`, for every node in the model that has the function or operator of a selected one."""
    site, nodes = document.site, document.selected_nodes()
    if functions := {callee.label for node in nodes if (callee := site.callee(node))}:
        return api.InlineFunctions(functions=sorted(functions))
    defined = {node.op_type for node in nodes if _has_definition(node)}
    return api.InlineOperators(operators=sorted(defined)) if defined else None


def inline_all(document: Document) -> Edit | None:
    return api.InlineFunctions() if document.model.functions else None


def keep_branch(document: Document, branch: str) -> Edit | None:
    match document.selected_nodes():
        case [node] if node.is_op("If"):
            return api.InlineBranch(document.site.reference(node), branch, scope=document.site.scope)
    return None


def sort_last(document: Document) -> Edit | None:
    chosen = sorted({node.op_type for node in document.selected_nodes()})
    return api.Sort(last=chosen) if chosen else None


def repair(document: Document) -> Edit | None:
    return api.Repair() if any(problem.is_repairable for problem in document.analysis.problems) else None
