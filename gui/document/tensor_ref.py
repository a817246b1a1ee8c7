"""References to the tensor that is being looked at, which stay valid across edits and undo."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnxgraft.gui.document.document import Document
from onnxgraft.model import EditError, Model
from onnxgraft.model.analysis.tensor_location import TensorLocation, find_tensor
from onnxgraft.model.graph.attributes import tensors_in
from onnxgraft.model.graph.constants import constant_of, find_constant
from onnxgraft.model.graph.records import GraphId, Node
from onnxgraft.model.graph.sites import Site, site_of


@dataclass(frozen=True)
class TensorRef:
    """Refers to a tensor by the node's slot that reads it, the attribute that holds it, or its name.

    Following the slot keeps the view right when the weight is renamed, or the node is given its own copy.
    """

    graph: GraphId
    node: int | None = None  # the node's id
    slot: int = 0  # or the item in the attribute
    attribute: str = ""
    name: str = ""

    def find(self, model: Model) -> tuple[TensorLocation, Node | None] | None:
        """The tensor in this version of the model, and the node through which it is seen."""
        if not (site := site_of(model, self.graph)):
            return None
        node = None if self.node is None else site.index.nodes.get(self.node)
        try:
            if node and self.attribute:
                return find_tensor(model, site.reference(node), site.scope, self.attribute, self.slot), None
            name = node.inputs[self.slot] if node and self.slot < len(node.inputs) else self.name
            return (find_tensor(model, name, site.scope), node) if site.owner(name) else None
        except EditError:
            return None


def tensor_refs_of(site: Site, node: Node) -> Iterator[TensorRef]:
    """The constants that a node reads, and then the tensors in its attributes."""
    for slot, name in enumerate(node.inputs):
        if name and find_constant(site, name):
            yield TensorRef(site.graph.id, node.id, slot, name=name)
    for attribute in node.attributes:
        for item in range(1 if constant_of(node) else len(tensors_in(attribute))):
            yield TensorRef(site.graph.id, node.id, item, attribute.name)


def tensor_ref_for(document: Document, name: str) -> TensorRef:
    """Refer to a value through its one selected reader, else through its only reader, else by name."""
    site = document.site
    readers = [node for node in site.index.readers.get(name, ()) if name in node.inputs]
    selected = [node for node in readers if node.id in document.selection.nodes]
    readers = selected or readers
    if len(readers) == 1:
        return TensorRef(site.graph.id, readers[0].id, readers[0].inputs.index(name), name=name)
    return TensorRef(site.graph.id, name=name)


def has_selected_tensor(document: Document) -> bool:
    return bool(document.selected.constants or selected_tensor_refs(document))


def selected_tensor_refs(document: Document) -> list[TensorRef]:
    site, selection = document.site, document.selection
    if len(selection.values) == 1 and find_constant(site, *selection.values):
        return [tensor_ref_for(document, *selection.values)]
    node = document.selected.only_node
    return list(tensor_refs_of(site, node)) if node else []
