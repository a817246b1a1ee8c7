"""Finding a node's operation. Nodes that do the same get one object, so that it can key a memo."""

from __future__ import annotations

from dataclasses import replace

from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.function_calls import bind_attributes
from onnxgraft.model.graph.records import Attribute, Node
from onnxgraft.model.inference.frames import Context
from onnxgraft.model.inference.operation import Operation

_MAX_COMPARED_ITEMS = 64


class OperationTable:
    """It lasts for one pass through a model."""

    def __init__(self) -> None:
        self._by_records: dict[object, Operation] = {}
        self._by_contents: dict[object, Operation] = {}

    def find(self, node: Node, context: Context) -> Operation:
        """Equal attributes from a file are one record. Those that edits make are compared by their bytes."""
        if context.path:
            node = bind_arguments(node, context.arguments)
        inputs, outputs, opsets = node.inputs, node.outputs, context.opsets
        if all(inputs) and all(outputs):
            slots: object = len(inputs), len(outputs)
        else:
            slots = tuple(map(bool, inputs)), tuple(map(bool, outputs))
        key = node.op_type, node.domain, node.overload, node.attributes, slots
        op = self._by_records.get(key)
        if op is None or op.opsets != opsets:
            contents = node.key, tuple(map(_contents, node.attributes)), slots, opsets
            op = self._by_contents.get(contents)
            if op is None:
                op = self._by_contents[contents] = Operation(node, opsets)
            self._by_records[key] = op
        return op


def bind_arguments(node: Node, arguments: tuple[Attribute, ...]) -> Node:
    """The node with a call's attributes in place of its references. Its bodies are bound when entered."""
    references = node.attributes and tuple(attribute for attribute in node.attributes if attribute.reference)
    if not references:
        return node
    by_name = {attribute.name: attribute for attribute in arguments}
    others = tuple(attribute for attribute in node.attributes if not attribute.reference)
    bound = bind_attributes(
        Node(attributes=references), {held.reference: by_name.get(held.reference) for held in references}
    )
    return replace(node, attributes=others + bound.attributes)


def _contents(attribute: Attribute) -> object:
    """The attribute's bytes, or the attribute itself where encoding it could take long."""
    items = attribute.ints or attribute.floats or attribute.strings
    if attribute.t or attribute.g or attribute.graphs or len(items) > _MAX_COMPARED_ITEMS:
        return attribute
    message = encode(attribute)
    return message if isinstance(message, bytes) else attribute
