"""The kinds of attribute, and what an attribute holds whatever its kind."""

from typing import Any

from onnxgraft.model.graph.records import Attribute, Weight

# Indexed by AttributeProto.AttributeType: ONNX's name for each kind, and the field that holds it.
FIELDS = {
    "": "", "float": "f", "int": "i", "string": "s", "tensor": "t", "graph": "g",
    "floats": "floats", "ints": "ints", "strings": "strings", "tensors": "tensors", "graphs": "graphs",
    "sparse_tensor": "sparse_tensor", "sparse_tensors": "sparse_tensors",
    "type": "tp", "types": "type_protos",
}  # fmt: skip
KINDS = tuple(FIELDS)
_ZEROS = {"float": 0.0, "int": 0, "string": b""}  # some writers leave these out


def kind_name(code: int) -> str:
    return KINDS[code] if 0 <= code < len(KINDS) else ""


def kind_of(attribute: Attribute) -> str:
    """Old files do not state it."""
    held = (kind for kind in KINDS[1:] if getattr(attribute, FIELDS[kind]) not in (None, ()))
    return kind_name(attribute.kind) or next(held, "")


def is_list(kind: str) -> bool:
    return kind.endswith("s")


def items_of(attribute: Attribute) -> tuple[Any, ...]:
    """What it holds, as a list even if its kind is not one."""
    kind = kind_of(attribute)
    held = getattr(attribute, FIELDS[kind], None)
    if held is None:
        return (_ZEROS[kind],) if kind in _ZEROS else ()
    return tuple(held) if is_list(kind) else (held,)


def tensors_in(attribute: Attribute) -> list[Weight]:
    held = (attribute.t, attribute.sparse_tensor, *attribute.tensors, *attribute.sparse_tensors)
    return [each for each in held if each]
