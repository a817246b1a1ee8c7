"""A node without its names. All nodes that do the same share one `Operation`, and so its inference."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from onnxgraft.model.files.skeleton import encode_skeleton
from onnxgraft.model.graph.attributes import attribute_items, attribute_kind, is_list_kind
from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.nodes import operator_name
from onnxgraft.model.graph.records import Attribute, Graph, Model, Node, Opset, ValueInfo, domain_key

Opsets: TypeAlias = tuple[tuple[str, int], ...]  # each domain with its version
_IR_VERSION = 10


class Operation:
    def __init__(self, node: Node, opsets: Opsets) -> None:
        self.op_type, self.domain = node.op_type, domain_key(node.domain)
        self.name = operator_name(node)  # with its domain, unless that is the standard one
        self.opsets = opsets
        self.inputs, self.outputs = (
            _name_slots("i", _slots(node.inputs)),
            _name_slots("o", _slots(node.outputs)),
        )
        self._attributes = node.attributes

    @property
    def version(self) -> int:
        return dict(self.opsets).get(self.domain, 0)

    def has_input(self, slot: int) -> bool:
        return slot < len(self.inputs) and bool(self.inputs[slot])

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute's value. A list is a `list`, and text is `bytes`."""
        for attribute in self._attributes:
            if attribute.name == name:
                items = list(attribute_items(attribute))
                return items if is_list_kind(attribute_kind(attribute)) else next(iter(items), default)
        return default

    @cached_property
    def model_bytes(self) -> bytes:
        """A model of this one node, for the worker, which adds the inputs."""
        node = Node(self.op_type, self.inputs, self.outputs, attributes=self._attributes, domain=self.domain)
        graph = Graph("node", (node,), outputs=tuple(ValueInfo(name) for name in self.outputs if name))
        versions = {self.domain: 1} | dict(self.opsets) if self.domain else dict(self.opsets)
        return encode_skeleton(Model(graph, _IR_VERSION, tuple(Opset(*pair) for pair in versions.items())))


class OperationTable:
    """Finds each node's operation."""

    def __init__(self) -> None:
        self._by_records: dict[object, Operation] = {}
        self._by_contents: dict[object, Operation] = {}

    def find(self, node: Node, opsets: Opsets) -> Operation:
        """Equal attributes from a file are one record. Those that edits make are compared by their bytes."""
        inputs, outputs = node.inputs, node.outputs
        if "" in inputs or "" in outputs:
            slots: object = _slots(inputs), _slots(outputs)
        else:
            slots = len(inputs), len(outputs)
        key = node.op_type, node.domain, node.overload, node.attributes, slots
        op = self._by_records.get(key)
        if op is None or op.opsets != opsets:
            contents = node.key, tuple(map(_contents, node.attributes)), slots, opsets
            op = self._by_contents.get(contents)
            if op is None:
                op = self._by_contents[contents] = Operation(node, opsets)
            self._by_records[key] = op
        return op


def _contents(attribute: Attribute) -> object:
    """The attribute's bytes, or the attribute itself where encoding it could take long."""
    if attribute.t or attribute.g or attribute.graphs:
        return attribute
    message = encode(attribute)
    return message if isinstance(message, bytes) else attribute


def _slots(names: tuple[str, ...]) -> tuple[bool, ...]:
    return tuple(map(bool, names))


@lru_cache(256)
def _name_slots(prefix: str, slots: tuple[bool, ...]) -> tuple[str, ...]:
    """An omitted slot keeps its empty name."""
    return tuple(f"{prefix}{slot}" if is_given else "" for slot, is_given in enumerate(slots))
