"""onnx's text formats. They go through onnx itself, so a text model is held in memory whole."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import onnx

# As in onnx.serialization, which is too slow to import for every binary model.
SYNTAXES = {
    ".onnxtxt": "onnxtxt",
    ".onnxtext": "onnxtxt",
    ".textproto": "textproto",
    ".txtpb": "textproto",
    ".prototxt": "textproto",
    ".pbtxt": "textproto",
    ".json": "json",
    ".onnxjson": "json",
}
# Losing these cannot change what a model computes.
_DESCRIPTIVE = {"doc_string", "metadata_props", "denotation", "unknown fields"}


class TextError(ValueError):
    pass


def syntax_of(path: Path) -> str | None:
    return SYNTAXES.get(path.suffix.lower())


def parse(path: Path, syntax: str) -> bytes:
    """The model in binary form."""
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TextError("it is not UTF-8 text; save it as UTF-8") from error
    return _parsed(content, syntax).SerializeToString()


def _parsed(content: str | bytes, syntax: str) -> onnx.ModelProto:
    import onnx

    try:
        with warnings.catch_warnings(action="ignore"):  # "onnxtxt is experimental"
            return onnx.load_model_from_string(content, syntax)
    except Exception as error:  # each parser has errors of its own, and C++ ones arrive as anything
        reason = error.args[0] if error.args else error
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)
        raise TextError(" ".join(reason.split("Available Fields")[0].split())[:400].rstrip(".")) from error


def render(binary: bytes, syntax: str) -> tuple[bytes, list[str]]:
    """The model as text, and the descriptive fields that the syntax dropped.

    The text is read back, because onnx's printers lose things silently. Losing more is an error.
    """
    import onnx

    try:
        proto = onnx.ModelProto.FromString(binary)
        content = onnx.serialization.registry.get(syntax).serialize_proto(proto)
        reread = _parsed(content, syntax)
    except Exception as error:
        raise TextError(f"onnx cannot write it in that format and read it back ({error})") from error
    lost = sorted(set(_differences(proto, reread)))
    if essential := [name for name in lost if name not in _DESCRIPTIVE]:
        raise TextError(f"that format would lose or change {', '.join(essential)}")
    return content, lost


def _differences(before: Any, after: Any) -> Iterator[str]:
    from google.protobuf.unknown_fields import UnknownFieldSet

    if before == after:
        return
    kind = before.DESCRIPTOR.name
    if len(UnknownFieldSet(before)):
        yield "unknown fields"
    for field in before.DESCRIPTOR.fields:
        old, new = getattr(before, field.name), getattr(after, field.name)
        name = field.name if field.name in _DESCRIPTIVE else f"{kind}.{field.name}"
        if old == new or (old != old and new != new):
            continue
        if kind == "TensorProto" and field.name.endswith("_data") and _same_elements(before, after):
            continue
        if not field.message_type or field.name in _DESCRIPTIVE:
            if repr(old) != repr(new):  # NaN in a list
                yield name
        elif not field.is_repeated:
            yield from _differences(old, new)
        elif len(old) != len(new):
            yield name
        else:
            for pair in zip(old, new, strict=True):
                yield from _differences(*pair)


def _same_elements(before: onnx.TensorProto, after: onnx.TensorProto) -> bool:
    """Raw data may come back as a typed list."""
    from onnx.numpy_helper import to_array

    if before.data_location or after.data_location:
        return False
    try:
        old, new = to_array(before), to_array(after)
    except (ValueError, TypeError, KeyError):
        return False
    return bool(
        old.dtype == new.dtype and (old.tobytes() == new.tobytes() or ((old == new) | (old != old)).all())
    )
