"""From what is selected to the edit that the user means. Each gives nothing if it does not apply."""

from onnxgraft.gui.document import Document
from onnxgraft.model import ArrangeOutputs, Delete, Edit, Expose, Repair, Sort


def chosen_values(document: Document) -> list[str]:
    """The selected values, and the outputs of the selected nodes."""
    made = (name for node in document.selected_nodes() for name in node.outputs if name)
    return list(dict.fromkeys([*sorted(document.selection.values), *made]))


def delete(document: Document, *, reconnect: bool = False) -> Edit | None:
    site = document.site
    if nodes := [site.reference(node) for node in document.selected_nodes()]:
        # A node's weights are drawn inside it, so they go with it.
        return Delete(nodes, reconnect=reconnect, with_weights=True, scope=site.scope)
    return None if reconnect else remove_outputs(document)


def bypass(document: Document) -> Edit | None:
    return delete(document, reconnect=True)


def expose(document: Document) -> Edit | None:
    site = document.site
    values = [name for name in chosen_values(document) if not (site.is_main and name in site.index.outputs)]
    return Expose(values, scope=site.scope) if values else None


def remove_outputs(document: Document) -> Edit | None:
    outputs = document.site.graph.output_names
    kept = [name for name in outputs if name not in document.selection.values]
    return ArrangeOutputs(kept, scope=document.site.scope) if len(kept) < len(outputs) else None


def move_output(document: Document, step: int) -> Edit | None:
    names = list(document.site.graph.output_names)
    match [at for at, name in enumerate(names) if name in document.selection.values]:
        case [at] if 0 <= at + step < len(names):
            names.insert(at + step, names.pop(at))
            return ArrangeOutputs(names, scope=document.site.scope)
    return None


def sort(_: Document) -> Edit:
    return Sort()


def sort_last(document: Document) -> Edit | None:
    operators = sorted({node.op_type for node in document.selected_nodes()})
    return Sort(last=operators) if operators else None


def repair(document: Document) -> Edit | None:
    return Repair() if any(problem.is_repairable for problem in document.facts.problems) else None
