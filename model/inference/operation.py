"""A node without its names. All nodes that do the same share one `Operation`, and so its inference."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from onnxgraft.model.files.skeleton import encode_skeleton
from onnxgraft.model.graph.attributes import attribute_items, attribute_kind, is_list_kind
from onnxgraft.model.graph.nodes import operator_name
from onnxgraft.model.graph.records import Attribute, Graph, Model, Node, Opset, ValueInfo, domain_key
from onnxgraft.model.operators import traits

Opsets: TypeAlias = tuple[tuple[str, int], ...]  # each domain with its version
_IR_VERSION = 10
_HOLDING_TABLES = traits.Operators(
    "ai.onnx.ml::CategoryMapper ai.onnx.ml::LabelEncoder",
    "ai.onnx.ml::TreeEnsembleClassifier ai.onnx.ml::TreeEnsembleRegressor",
)


class Operation:
    def __init__(self, node: Node, opsets: Opsets) -> None:
        self.op_type, self.domain = node.op_type, domain_key(node.domain)
        self.name = operator_name(node)  # with its domain, unless that is the standard one
        self.opsets = opsets
        self.inputs = _name_slots("i", tuple(map(bool, node.inputs)))
        self.outputs = _name_slots("o", tuple(map(bool, node.outputs)))
        self._attributes = node.attributes

    @property
    def version(self) -> int:
        return dict(self.opsets).get(self.domain, 0)

    @cached_property
    def is_opaque(self) -> bool:
        """Whether only the file can say more about the outputs, since the operator is not standard."""
        return self.domain not in traits.ONNX_DOMAINS or self in traits.RUNTIME_ONLY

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
        return self._encode_model(self._attributes)

    @cached_property
    def abridged_bytes(self) -> bytes | None:
        """That model with a few items of each table, if onnx only asks which of them have equal lengths."""
        if self not in _HOLDING_TABLES or any(attribute.t for attribute in self._attributes):
            return None
        tables = [
            attribute
            for attribute in self._attributes
            if _list_length(attribute) and not attribute.name.startswith("classlabels")
        ]
        lengths = sorted(set(map(_list_length, tables)))
        cut = {table: _cut_list(table, lengths.index(_list_length(table)) + 1) for table in tables}
        return self._encode_model(tuple(cut.get(attribute, attribute) for attribute in self._attributes))

    def _encode_model(self, attributes: tuple[Attribute, ...]) -> bytes:
        node = Node(self.op_type, self.inputs, self.outputs, attributes=attributes, domain=self.domain)
        graph = Graph("node", (node,), outputs=tuple(ValueInfo(name) for name in self.outputs if name))
        versions = {self.domain: 1} | dict(self.opsets) if self.domain else dict(self.opsets)
        return encode_skeleton(Model(graph, _IR_VERSION, tuple(Opset(*pair) for pair in versions.items())))


def _list_length(attribute: Attribute) -> int:
    return len(attribute.ints or attribute.floats or attribute.strings)


def _cut_list(attribute: Attribute, length: int) -> Attribute:
    ints, floats, strings = attribute.ints[:length], attribute.floats[:length], attribute.strings[:length]
    return replace(attribute, ints=ints, floats=floats, strings=strings)


@lru_cache(256)
def _name_slots(prefix: str, slots: tuple[bool, ...]) -> tuple[str, ...]:
    """An omitted slot keeps its empty name."""
    return tuple(f"{prefix}{slot}" if is_given else "" for slot, is_given in enumerate(slots))
