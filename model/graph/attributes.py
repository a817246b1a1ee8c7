"""The kinds of attribute, and access to an attribute's contents that works for every kind."""

from collections.abc import Sequence
from typing import Any

from onnxgraft.model.graph.records import Attribute, Weight

# ONNX's name for each kind, and the field that holds its value, in the order of AttributeProto.AttributeType.
ATTRIBUTE_FIELDS = {
    "": "", "float": "f", "int": "i", "string": "s", "tensor": "t", "graph": "g",
    "floats": "floats", "ints": "ints", "strings": "strings", "tensors": "tensors", "graphs": "graphs",
    "sparse_tensor": "sparse_tensor", "sparse_tensors": "sparse_tensors",
    "type": "tp", "types": "type_protos",
}  # fmt: skip
ATTRIBUTE_KINDS = tuple(ATTRIBUTE_FIELDS)
_ZEROS = {"float": 0.0, "int": 0, "string": b""}  # some writers omit a field that has this value


def kind_name(code: int) -> str:
    """The name of an AttributeProto.AttributeType, or "" if the code is unknown."""
    return ATTRIBUTE_KINDS[code] if 0 <= code < len(ATTRIBUTE_KINDS) else ""


def attribute_kind(attribute: Attribute) -> str:
    """The name of the attribute's kind. Old files do not state it, so the field that is set decides there."""
    if stated := kind_name(attribute.kind):
        return stated
    for kind in ATTRIBUTE_KINDS[1:]:
        if getattr(attribute, ATTRIBUTE_FIELDS[kind]) not in (None, ()):
            return kind
    return ""


def is_list_kind(kind: str) -> bool:
    return kind.endswith("s")


def attribute_items(attribute: Attribute) -> Sequence[Any]:
    """The attribute's values as a tuple or a `LongList`, even if its kind holds a single value."""
    kind = attribute_kind(attribute)
    value = getattr(attribute, ATTRIBUTE_FIELDS[kind], None)
    if value is None:
        return (_ZEROS[kind],) if kind in _ZEROS else ()
    return value if is_list_kind(kind) else (value,)


def tensors_in(attribute: Attribute) -> list[Weight]:
    """The dense and sparse tensors that the attribute holds."""
    tensors = (attribute.t, attribute.sparse_tensor, *attribute.tensors, *attribute.sparse_tensors)
    return [tensor for tensor in tensors if tensor]
