"""Attribute values as people type them. What is shown can be typed back unchanged."""

import ast
import re
import warnings
from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

from onnxgraft.model.files.literals import parse_array
from onnxgraft.model.graph.attributes import attribute_items, attribute_kind, is_list_kind
from onnxgraft.model.graph.constants import small_elements
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.numerals import check_separators, normalize_text, parse_number
from onnxgraft.model.graph.records import Attribute, Tensor
from onnxgraft.model.graph.types import element_code, element_info, parse_type, split_list

_MAX_WRITTEN = 64  # elements of a tensor
_QUOTED = r"""b?"(?:[^"\\]|\\.)*"|b?'(?:[^'\\]|\\.)*'"""
_is_quoted = re.compile(_QUOTED).fullmatch
_opens_quote = re.compile(r"""[\[(]?\s*b?["']""").match
_NUMBER = r"(?i:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)|true|false)"


def editable_text(attribute: Attribute) -> str | None:
    """An attribute's value in full, or None if it cannot be typed: a body, or a large tensor."""
    if attribute.reference:
        return f"@{attribute.reference}"
    kind, items = attribute_kind(attribute), attribute_items(attribute)
    if kind == "string":
        text = items[0].decode("utf-8", "surrogateescape")
        is_plain = text.isprintable() and re.fullmatch(r"""(?!@|b?["'])\S(.*\S)?""", text)
        return text if is_plain else _quote(items[0])
    write = _WRITERS.get(kind.removesuffix("s"))
    if not write:
        return None
    texts = [write(item) for item in items]
    if not all(texts):
        return None
    if kind.startswith(("tensor", "type")):
        return "; ".join(texts) or "[]"
    return f"[{', '.join(texts)}]" if is_list_kind(kind) else texts[0]


def tensor_text(tensor: Tensor) -> str:
    """A tensor as `int64 [1, 2]`, if it has a few numbers in memory, and else nothing. No file is read."""
    name = element_info(tensor.element).name
    values = None if name == "string" else small_elements(tensor, _MAX_WRITTEN)
    if not values:
        return ""
    texts = [_float_text(float(value)) if name == "float32" else str(value).lower() for value in values]
    for size in reversed(tensor.dims):
        texts = [f"[{', '.join(texts[start : start + size])}]" for start in range(0, len(texts), size)]
    return f"{name} {texts[0]}" if texts else ""


def _float_text(value: float) -> str:
    """The fewest digits that give this float32 back."""
    for digits in range(6, 10):
        rounded = float(f"{value:.{digits}g}")
        if array("f", [rounded])[0] == value:
            return repr(rounded)
    return repr(value)


def _quote(data: bytes) -> str:
    try:
        return repr(data.decode())
    except UnicodeDecodeError:
        return repr(data)


_WRITERS: dict[str, Callable[[Any], str]] = {
    "int": str, "float": _float_text, "string": _quote, "type": str, "tensor": tensor_text,
}  # fmt: skip


def parse_attribute_text(text: str, kind: str, code: int = 0) -> Any:
    """Read an attribute of this kind. `code` is the element type of a tensor whose text names none."""
    text = text.strip()
    if kind.startswith("graph"):
        raise EditError("A body cannot be typed. Add one, then edit it on the canvas.")
    if kind == "string":
        return _unquote(text)
    if kind == "strings":
        return [_unquote(word) for word in _split_strings(text)]
    if kind in ("int", "float"):
        words = split_list(text)
        if len(words) != 1:
            hint = " Decimals take a point." if "," in text else ""
            raise EditError(f"{text!r} is not one number.{hint}")
        return _parse_item(words[0], kind)
    if kind in ("ints", "floats"):
        check_separators(normalize_text(text), is_real=kind == "floats")
        return [_parse_item(word, kind) for word in split_list(" ".join(text.split()))]
    parse: Callable[[str], Any] = _type_text if kind.startswith("type") else partial(parse_array, code=code)
    if not is_list_kind(kind):
        return parse(text)
    return [] if text == "[]" else [parse(part) for part in text.split(";")]


def guess_attribute_kind(text: str) -> str:
    """Guess from its text the kind of an attribute that no schema describes."""
    text = normalize_text(text)
    words = re.findall(r"[^][(),\s]+", text)
    suffix = "s" if text.startswith("[") or len(words) > 1 else ""
    if (words or suffix) and all(re.fullmatch(_NUMBER, word) for word in words):
        is_whole = all(re.fullmatch(r"(?i)[-+]?\d+|true|false", word) for word in words)
        return f"{'int' if is_whole else 'float'}{suffix}"
    if text.startswith("["):
        return "strings"
    return "tensor" if starts_with_type(text) else "string"


def is_literal(text: str) -> bool:
    """Whether the text is meant as numbers rather than as a name."""
    return bool(
        re.match(rf"""[\[("']|{_NUMBER}($|[\s,;xX×])""", normalize_text(text)) or starts_with_type(text)
    )


def starts_with_type(text: str) -> bool:
    """Whether the text starts with an element type, as `int64 [1, 2]` does."""
    match = re.match(r"(\w+)[\s\[(]", text)
    try:
        return bool(match and element_code(match[1]))
    except EditError:
        return False


def _parse_item(word: str, kind: str) -> int | float | complex:
    if not word:
        raise EditError("A number is missing between two commas.")
    return parse_number(word, is_whole=kind.startswith("int"))


def _type_text(text: str) -> str:
    return str(parse_type(text))


def _split_strings(text: str) -> list[str]:
    """Split at commas and line breaks. Brackets around the whole go, but those of `[CLS], [SEP]` stay."""
    # A regular expression holds the interpreter's lock until it returns to Python, and a list can be long.
    outline = re.sub(_QUOTED, lambda _: "''", text)
    if re.fullmatch(r"\[[^][]*\]|\(\s*''[^()]*\)", outline):
        text = text[1:-1]
    if re.search(r"(^\[?|,)\s*,", outline):
        raise EditError("A string is missing before a comma. Write an empty one as ''.")
    item = rf"\s*((?:{_QUOTED})(?=[^\S\n]*(?:[,\n]|$))|[^,\s][^,\n]*)"
    words = [found[1].strip() for found in re.finditer(item, text)]
    _check_quotes(words)
    return words


def _check_quotes(words: list[str]) -> None:
    """In a list with quoted strings, any other quote is a slip, which would move the items after it."""
    if any(map(_opens_quote, words)):
        for word in words:
            if not _is_quoted(word) and re.search("[\"']", word):
                raise EditError(
                    f"Cannot read {word[:40]}: a quote, a comma or a bracket is missing or too many."
                )


def _unquote(text: str) -> bytes:
    """The bytes of a string. Escapes count only in quotes."""
    try:
        if not _is_quoted(text):
            value = text
        elif text.isprintable() and "\\" not in text and not text.startswith("b"):
            value = text[1:-1]
        else:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
        return value if isinstance(value, bytes) else value.encode("utf-8", "surrogateescape")
    except (SyntaxError, ValueError) as error:
        raise EditError(
            rf"Cannot read {text}. In quotes, write a backslash as \\ and a byte as b'\xff'."
        ) from error
