"""Arrays as people type them: `0.5`, `1, 2`, `1x3`, `[[1, 2], [3, 4]]`, `int64 [1]`, `["a", "b"]`."""

import json
import math
import re
from typing import Any

from onnxgraft.model.files.arrays import Array, converted, element_of, widened
from onnxgraft.model.graph.constants import FLOAT, INT64, STRING
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.types import element, parse_type

_BOOL, _COMPLEX = 9, 14
_TYPE_NAME = re.compile(r"(?:u?int\d+|b?float\w*|double|half|bool|string|complex\d+)\b:?", re.IGNORECASE)
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|[][(),]|[^][(),\s]+""")
_CLOSERS = {"[": "]", "(": ")"}
_EXAMPLES = "Write values like 0.5, [1, 2], [[1, 2], [3, 4]] or int64 [1]."


def parse_array(text: str, code: int = 0) -> Array:
    """Of the type that the text names, else of `code`, else int64, float32, bool or string by its looks."""
    import numpy as np

    text = text.strip()
    if named := _TYPE_NAME.match(text):
        tensor = parse_type(named[0].rstrip(":")).tensor
        assert tensor
        code, text = tensor.element, text[named.end() :]
    if code != STRING and not re.search(r"""["']|^\s*0[xX]""", text):  # neither text nor hexadecimal
        text = re.sub(r"(?<=\d)\s*[xX×]\s*(?=[-−\d])", ",", text)
    words = np.array(_nested(text), object)
    if any(isinstance(word, list) for word in words.ravel()):
        raise EditError("The rows are not all of one length.")
    values = [_scalar(word, code) for word in words.ravel()]
    kinds = {type(each) for each in values}
    if str in kinds and len(kinds) > 1:
        raise EditError("A tensor holds either numbers or strings, not both.")
    by_looks = ((str, STRING), (complex, _COMPLEX), (float, FLOAT), (int, INT64), (bool, _BOOL))
    code = code or next((each for kind, each in by_looks if kind in kinds), FLOAT)
    return _array(values, code).reshape(words.shape)


def parse_elements(texts: list[str], code: int) -> Array:
    """As typed into cells, where a string needs no quotes."""
    return _array([text if code == STRING else _scalar(text.strip(), code) for text in texts], code)


def _array(values: list[Any], code: int) -> Array:
    import numpy as np

    name = element(code).name
    try:
        # 64-bit integers must not pass through floats, and numpy gives up on wider ones.
        is_whole = name.endswith("int64") and all(isinstance(each, int) for each in values)
        is_real = any(type(each) is int and abs(each) >= 2**63 for each in values)
        dtype = object if code == STRING else name if is_whole else float if is_real else None
        return converted(np.array(values, dtype), code)
    except OverflowError:
        raise EditError(f"{max(values, key=abs)} does not fit {name}.") from None


def _nested(text: str) -> Any:
    """The words, in lists as they are bracketed. Commas and spaces both separate."""
    lists: list[list[Any]] = [[]]
    closers: list[str] = []
    tokens = _TOKEN.findall(text)
    for before, token in zip(["[", *tokens], tokens, strict=False):
        if token in _CLOSERS:
            if len(closers) == 30:
                raise EditError("A tensor cannot have that many dimensions.")
            lists[-1].append(inner := list[Any]())
            lists.append(inner)
            closers.append(_CLOSERS[token])
        elif token in _CLOSERS.values():
            if not closers or closers.pop() != token:
                raise EditError(f"The {token} has no bracket that opens it.")
            lists.pop()
        elif token != ",":
            lists[-1].append(token)
        elif before in ("[", "(", ","):
            raise EditError("A value is missing before a comma.")
    if closers:
        raise EditError(f"A {closers[-1]} is missing.")
    if not tokens:
        raise EditError(f"There is no value. {_EXAMPLES}")
    return lists[0][0] if len(lists[0]) == 1 and tokens[-1] != "," else lists[0]


def _scalar(word: str, code: int) -> Any:
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        try:
            return json.loads(word, strict=False) if word[0] == '"' else word[1:-1]
        except ValueError:
            raise EditError(f"{word} has a backslash that escapes nothing. Write it twice.") from None
    if code == STRING:
        return word
    plain = word.lower().replace("−", "-")
    if plain in ("true", "false"):
        return plain == "true"
    for kind in (int, float, complex):
        try:
            number = kind(plain)
        except ValueError:
            continue
        if kind is float and "inf" not in plain and math.isinf(abs(number)):
            raise EditError(f"{word} is too large for any element type.")
        return number
    hint = "Use a point for decimals, and no commas." if re.fullmatch(r"-?[\d.]+,[\d,.]+", word) else ""
    raise EditError(f"{word!r} is not a number. {hint}".strip())


def element_text(value: Any) -> str:
    """One element of an array: the shortest text that reads back as the very same value."""
    import numpy as np

    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return str(widened(np.asarray(value))[()]).strip("()").lower()


def array_text(array: Array) -> str:
    """Text that `parse_array` reads back, with the element type in front."""

    def text(item: Any) -> str:
        if getattr(item, "ndim", 0):
            return f"[{', '.join(map(text, item))}]"
        return json.dumps(item, ensure_ascii=False) if isinstance(item, str) else element_text(item)

    return f"{element(element_of(array)).name} {text(array[()])}"
