"""Makes the edit that an action means for what is selected, or None if the action does not apply.

Every change of the selection asks each action whether it applies. An edit that grows with the selection
therefore has a quick test beside it.
"""

from __future__ import annotations

from collections.abc import Set
from typing import TYPE_CHECKING

from onnxgraft import model as api  # an edit is imported on first use, and not at start-up
from onnxgraft.gui.document.selected import Selected
from onnxgraft.model.analysis.subgraphs import convex_closure
from onnxgraft.model.graph.constants import constant_of, feedable_names, find_constant
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.reachability import downstream, upstream
from onnxgraft.model.graph.records import Node

if TYPE_CHECKING:
    from onnxgraft.model import Edit


def can_delete(selected: Selected) -> bool:
    return bool(selected.selection.nodes) or has_outputs(selected) or has_inputs(selected)


def has_inputs(selected: Selected) -> bool:
    return not selected.site.index.inputs.keys().isdisjoint(selected.selection.values)


def has_outputs(selected: Selected) -> bool:
    return not selected.site.index.outputs.keys().isdisjoint(selected.selection.values)


def has_values(selected: Selected) -> bool:
    return selected.is_large or bool(selected.values)


def has_one_value(selected: Selected) -> bool:
    return not selected.is_large and len(selected.values) == 1


def delete(selected: Selected, *, reconnect: bool = False) -> Edit | None:
    """Delete the selected nodes, or else remove the selected outputs or inputs."""
    site = selected.site
    if nodes := [site.reference(node) for node in selected.part(with_shared=False)]:
        if reconnect and selected.has_group:
            return api.DropLayers(nodes, scope=site.scope)
        # A node's weights are drawn inside it, so they go with it.
        return api.Delete(nodes, reconnect=reconnect, with_weights=True, scope=site.scope)
    return None if reconnect else remove_outputs(selected) or remove_inputs(selected)


def bypass(selected: Selected) -> Edit | None:
    return delete(selected, reconnect=True)


def swap_inputs(selected: Selected) -> Edit | None:
    """Swap the first two inputs of the one selected node."""
    site, node = selected.site, selected.only_node
    if not node or len(set(node.inputs[:2])) != 2:
        return None
    return api.SwapInputs(site.reference(node), scope=site.scope)


def can_expose(selected: Selected) -> bool:
    return selected.is_large or bool(_unexposed(selected))


def _unexposed(selected: Selected) -> list[str]:
    outputs = selected.site.index.outputs if selected.site.is_main else {}
    return [name for name in selected.values if name not in outputs]


def expose(selected: Selected) -> Edit | None:
    values = _unexposed(selected)
    return api.Expose(values, scope=selected.site.scope) if values else None


def remove_outputs(selected: Selected) -> Edit | None:
    outputs = selected.site.graph.output_names
    kept = [name for name in outputs if name not in selected.selection.values]
    return api.ArrangeOutputs(kept, scope=selected.site.scope) if len(kept) < len(outputs) else None


def move_output(selected: Selected, step: int) -> Edit | None:
    names = list(selected.site.graph.output_names)
    moved = _move_selected(names, selected.selection.values, step)
    return api.ArrangeOutputs(moved, scope=selected.site.scope) if moved else None


def remove_inputs(selected: Selected) -> Edit | None:
    """Remove the selected inputs. One that has a default becomes that constant."""
    if not has_inputs(selected):
        return None
    from onnxgraft.model.edits.interface.input_constant import keep_inputs, list_feedable_inputs

    site, removed = selected.site, selected.selection.values
    return keep_inputs(site, [name for name in list_feedable_inputs(site) if name not in removed])


def move_input(selected: Selected, step: int) -> Edit | None:
    site = selected.site
    chosen = site.index.inputs.keys() & selected.selection.values
    if len(chosen) != 1:
        return None
    from onnxgraft.model.edits.interface.input_constant import list_feedable_inputs

    moved = _move_selected(list_feedable_inputs(site), chosen, step)
    return api.ArrangeInputs(moved, scope=site.scope) if moved else None


def _move_selected(names: list[str], selected: Set[str], step: int) -> list[str] | None:
    """Move a name by `step` places, in place, if just one is selected and there is room."""
    match [position for position, name in enumerate(names) if name in selected]:
        case [position] if 0 <= position + step < len(names):
            names.insert(position + step, names.pop(position))
            return names
    return None


def can_become_constant(selected: Selected) -> bool:
    values, site = selected.selection.values, selected.site
    return len(values) == 1 and not site.parent and min(values) in feedable_names(site)


def constant_to_input(selected: Selected, *, keep_default: bool = False) -> Edit | None:
    site, selection = selected.site, selected.selection
    if len(selection) != 1 or (keep_default and not site.root.is_main):
        return None
    from_nodes = [node.outputs[0] for node in selected.nodes if constant_of(node)]
    for name in (*selection.values, *from_nodes):
        if find_constant(site, name):
            return api.ConstantToInput(name, keep_default=keep_default, scope=site.scope)
    return None


def upstream_nodes(selected: Selected) -> set[Node]:
    nodes = selected.nodes
    values = [*selected.selection.values, *(name for node in nodes for name in reads(node))]
    return upstream(selected.site.index, values).union(nodes)


def downstream_nodes(selected: Selected) -> set[Node]:
    return downstream(selected.site.index, selected.values).union(selected.nodes)


def nodes_between(selected: Selected) -> set[Node]:
    on_paths = upstream_nodes(selected) & downstream_nodes(selected)
    return convex_closure(selected.site.index, selected.nodes) | on_paths


def keep_above(selected: Selected) -> Edit | None:
    values = selected.values
    return api.Extract(outputs=values, scope=selected.site.scope) if values else None


def keep_below(selected: Selected) -> Edit | None:
    values = selected.values
    return api.Extract(inputs=values, scope=selected.site.scope) if values else None


def _has_definition(node: Node) -> bool:
    from onnxgraft.model.operators.schemas import has_definition

    return has_definition(node)


def can_inline(selected: Selected) -> bool:
    if selected.is_large:
        return bool(selected.selection.nodes)
    return any(_has_definition(node) or selected.site.callee(node) for node in selected.one_of_each_operator)


def inline(selected: Selected) -> Edit | None:
    """Inline the selected calls of functions, or else the definitions of the selected operators."""
    site, nodes = selected.site, selected.nodes
    if calls := [site.reference(node) for node in nodes if site.callee(node)]:
        return api.InlineFunctions(calls=calls, scope=site.scope)
    defined = [site.reference(node) for node in nodes if _has_definition(node)]
    return api.InlineOperators(nodes=defined, scope=site.scope) if defined else None


def inline_same_kind(selected: Selected) -> Edit | None:
    """As `inline`, for every node in the model that has the function or operator of a selected one."""
    site, nodes = selected.site, selected.nodes
    if functions := {callee.label for node in nodes if (callee := site.callee(node))}:
        return api.InlineFunctions(functions=sorted(functions))
    defined = {node.op_type for node in nodes if _has_definition(node)}
    return api.InlineOperators(operators=sorted(defined)) if defined else None


def keep_branch(selected: Selected, branch: str) -> Edit | None:
    site, node = selected.site, selected.only_node
    return (
        api.InlineBranch(site.reference(node), branch, scope=site.scope)
        if node and node.is_op("If")
        else None
    )


def sort_last(selected: Selected) -> Edit | None:
    chosen = sorted({node.op_type for node in selected.one_of_each_operator})
    return api.Sort(last=chosen) if chosen else None
