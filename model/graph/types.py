"""The type of a value: its records, parsing and printing it, and comparing two types."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.numerals import check_separators, normalize_text
from onnxgraft.model.graph.record_class import Record, proto_field, record_class


class ElementInfo(NamedTuple):
    name: str
    bits: int


# Indexed by TensorProto.DataType. Kept here so that opening a model need not import onnx.
_ELEMENTS = (
    ("?", 0), ("float32", 32), ("uint8", 8), ("int8", 8), ("uint16", 16), ("int16", 16), ("int32", 32),
    ("int64", 64), ("string", 0), ("bool", 8), ("float16", 16), ("float64", 64), ("uint32", 32),
    ("uint64", 64), ("complex64", 64), ("complex128", 128), ("bfloat16", 16), ("float8e4m3fn", 8),
    ("float8e4m3fnuz", 8), ("float8e5m2", 8), ("float8e5m2fnuz", 8), ("uint4", 4), ("int4", 4),
    ("float4e2m1", 4), ("float8e8m0", 8), ("uint2", 2), ("int2", 2), ("float6e2m3", 6), ("float6e3m2", 6),
)  # fmt: skip
ELEMENT_NAMES = tuple(name for name, _ in _ELEMENTS[1:])
_ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "fp32": "float32", "fp64": "float64",
    "fp16": "float16", "bf16": "bfloat16", "str": "string", "long": "int64",
}  # fmt: skip
_QUOTED = r"'[^']*'|\"[^\"]*\""
# Words that could be a symbol, but are more likely a mistyped size or list.
_DOUBTFUL_SYMBOL = re.compile(
    r"""^[-+]?[\d.?]+[^\W\d]                    # 224x224, 1e3, 32k, 1_000
    | ^[A-Zhw](x([A-Zhw?]|\d+))+$               # HxW
    | \w\s+\d                                   # N 3
    | [=\uff0c\uff1b\u3001]                     # batch=1, and East Asian commas
    | ^(null|none)$
    """,
    re.VERBOSE,
)


@cache
def element_info(code: int) -> ElementInfo:
    """The name and width of an element type. The width is 0 for strings and for unknown codes."""
    return ElementInfo(*_ELEMENTS[code]) if 0 <= code < len(_ELEMENTS) else ElementInfo(f"type {code}", 0)


@record_class
class Dim(Record):
    """One dimension of a shape: a size, a symbol, or neither if it is unknown."""

    size: int | None = proto_field(1, None)
    symbol: str | None = proto_field(2, None)

    def __str__(self) -> str:
        return str(self.size) if self.size is not None else self.symbol or "?"


@record_class
class Shape(Record):
    dims: tuple[Dim, ...] = proto_field(1, ())

    def __str__(self) -> str:
        return shape_text(map(dim_text, self.dims))


@record_class
class TensorType(Record):
    element: int = proto_field(1, 0)
    shape: Shape | None = proto_field(2, None)

    def __str__(self) -> str:
        name = element_info(self.element).name
        if not self.shape:
            return name
        return f"{name}[{self.shape}]" if self.shape.dims else f"{name} scalar"


@record_class
class ItemType(Record):
    """The type of what a sequence or an optional holds."""

    item: Type | None = proto_field(1, None)


@record_class
class MapType(Record):
    key: int = proto_field(1, 0)
    item: Type | None = proto_field(2, None)


@record_class
class OpaqueType(Record):
    domain: str = proto_field(1, "")
    name: str = proto_field(2, "")


@record_class
class Type(Record):
    """The type of a value (TypeProto). At most one of its fields is set."""

    SHARED_BELOW = 1024

    tensor: TensorType | None = proto_field(1, None)
    sequence: ItemType | None = proto_field(4, None)
    map: MapType | None = proto_field(5, None)
    opaque: OpaqueType | None = proto_field(7, None)
    sparse: TensorType | None = proto_field(8, None)
    optional: ItemType | None = proto_field(9, None)

    @property
    def is_known(self) -> bool:
        return any((self.tensor, self.sequence, self.map, self.opaque, self.sparse, self.optional))

    @property
    def is_complete(self) -> bool:
        """Whether onnx's checker accepts this type on a model's input or output."""
        return bool(self.tensor.element and self.tensor.shape) if self.tensor else self.is_known

    def __str__(self) -> str:
        if self.tensor:
            return str(self.tensor)
        if self.sparse:
            return f"sparse {self.sparse}"
        if self.sequence:
            return f"sequence<{self.sequence.item or '?'}>"
        if self.optional:
            return f"optional<{self.optional.item or '?'}>"
        if self.map:
            return f"map<{element_info(self.map.key).name}, {self.map.item or '?'}>"
        if self.opaque:
            return f"opaque<{'.'.join(filter(None, (self.opaque.domain, self.opaque.name)))}>"
        return "?"


def tensor_type(code: int, dims: Iterable[int]) -> Type:
    return Type(TensorType(code, Shape(tuple(map(Dim, dims)))))


def parse_type(text: str, *, strict: bool = True) -> Type:
    """Parse a type as shown or as typed: `float32[1 × 3 × h × ?]`, `float[1,3,h,-1]`, `int64 scalar`."""
    text = text.strip()
    if match := re.fullmatch(r"(sequence|optional)<(.*)>", text):
        item = ItemType(parse_type(match[2], strict=strict))
        return Type(sequence=item) if match[1] == "sequence" else Type(optional=item)
    if match := re.fullmatch(r"map<(\w+),(.*)>", text):
        return Type(map=MapType(element_code(match[1]), parse_type(match[2], strict=strict)))
    if text.startswith("sparse "):
        return Type(sparse=parse_type(text.removeprefix("sparse "), strict=strict).tensor)
    match = re.fullmatch(r"(\w+)\s*(?:\[(.*)\]|\((.*)\)|(.*))", text)
    if not match:
        raise EditError(f"{text!r} is not a type. Write one like float32[batch, 3, 224, 224].")
    element_name, in_brackets, in_parentheses, bare = match.groups()
    code = element_code(element_name)
    if bare == "":  # no shape at all, whereas empty brackets are a scalar
        return Type(TensorType(code))
    dims = in_brackets or in_parentheses or bare or ""
    if re.fullmatch(_QUOTED, dims):
        dims = f"[{dims}]"  # inside brackets, quoted text is one symbol
    return Type(TensorType(code, parse_shape(dims, strict=strict)))


def element_code(name: str) -> int:
    """The code of an element type, by our name, ONNX's or numpy's: `float32`, `FLOAT`, `fp16`, `np.half`."""
    plain = name.strip().rpartition(".")[2].lower().replace("_", "")
    plain = _ALIASES.get(plain, plain)
    if plain not in ELEMENT_NAMES:
        raise EditError(
            f"{name!r} is not an element type. The usual ones are {', '.join(ELEMENT_NAMES[:11])}."
        )
    return ELEMENT_NAMES.index(plain) + 1


def parse_shape(text: str, *, strict: bool = True) -> Shape:
    """Parse a shape as shown or as typed: `1,3,224,224`, `[1, 3, 224, 224]`, `1x3x224x224`, `N 3 ? -1`.

    A symbol that looks like a number or a list, such as `1e3`, needs quotes, unless `strict` is off.
    """
    words = [word for word in split_list(text) if word != "scalar"]
    shape = Shape(tuple(_parse_dim(word, text) for word in words))
    if strict:
        for word in words:
            check_symbol(word)
        without_symbols = re.sub(rf"{_QUOTED}|\b[^\W\d]\w*", "n", text)  # their digits are no numbers
        check_separators(without_symbols)
    return shape


def check_symbol(word: str) -> None:
    """Refuse an unquoted symbol that is more likely a mistyped size or list."""
    if _DOUBTFUL_SYMBOL.search(word) and not re.fullmatch(_QUOTED, word):
        raise EditError(
            f"{word!r} is neither one size nor a plain symbol. Write sizes in digits with commas between "
            "them, ? for an unknown one, and such a symbol in quotes."
        )


def dim_text(dim: Dim) -> str:
    """The dimension as text that `parse_shape` reads back. A symbol is quoted if it has to be."""
    return _symbol_text(dim.symbol) if dim.size is None and dim.symbol else str(dim)


@lru_cache(4096)
def _symbol_text(symbol: str) -> str:
    if symbol_of(Dim(symbol=symbol)):
        for text in (symbol, f"'{symbol}'"):
            with suppress(EditError):
                if [dim.symbol for dim in parse_shape(f"[{text}]").dims] == [symbol]:
                    return text
    return symbol


def split_list(text: str) -> list[str]:
    """Split a typed list of numbers or symbols into its items. Brackets around it are optional."""
    text = normalize_text(text)
    if match := re.fullmatch(r"\[(.*)\]|\(([^()]*)\)|\{(.*)\}", text):
        text = match[match.lastindex or 0].strip()
        if re.fullmatch(_QUOTED, text):
            return [text]
    if not text:
        return []
    if any(text.count(opener) != text.count(closer) for opener, closer in ("[]", "()")):
        raise EditError(f"A bracket is missing in {text!r}.")
    # A symbol may be an expression, such as `Min(a, b)` or `past + 1`.
    if re.search(r"[×,;]|\s[-+*/]+\s", text):
        outside_parentheses = r"(?![^()]{0,200}\))" if ")" in text else ""
        return re.split(rf"(?:\s*[×,;]\s*|\s+x\s+){outside_parentheses}", text.removesuffix(",").rstrip())
    if " " in text or "\t" in text:
        return re.split(r"\s+[xX]\s+|\s+", text)
    # As in 1x3x224x224 or NxCxHxW. An x between lower-case letters may be part of a symbol.
    words = re.split(r"(?<=[\d?])x|x(?=[\d?]|-1)|(?<=[A-Z])x(?=[A-Z])|(?<=\d)[X*](?=\d)", text)
    if len(words) > 1 and any(re.search("[a-zA-Z]x[a-zA-Z]", word) for word in words):
        raise EditError(f"It is not clear which x in {text!r} separates. Write it with commas.")
    return words


def _parse_dim(word: str, text: str) -> Dim:
    if word in ("?", "-1", "None"):
        return Dim()
    if re.fullmatch(r"[0-9]{1,18}", word):
        return Dim(int(word))
    word = word.strip("'\"")
    has_letter = re.search(r"[^\W\d]", word)
    looks_like_list = re.search(r"[][]|^\d+\s+\w", word)
    if not has_letter or looks_like_list or word.count("(") != word.count(")"):
        raise EditError(f"{word!r} in {text.strip()!r} is not a size, a symbol or a question mark.")
    return Dim(symbol=word)


def shape_text(dims: Iterable[Dim | int | str]) -> str:
    return " × ".join(map(str, dims)) or "scalar"


def dims_of(type_: Type | None) -> tuple[Dim, ...] | None:
    """The dimensions of a tensor type, or None if it is no tensor or its rank is unknown."""
    tensor = type_ and type_.tensor
    return tensor.shape.dims if tensor and tensor.shape else None


def fixed_size(dim: Dim) -> int | None:
    """The dimension's size, or None if it is not fixed. Some exporters write -1 for that."""
    return dim.size if dim.size is not None and dim.size >= 0 else None


def tensor_in(type_: Type | None) -> TensorType | None:
    """The tensor type itself, or the one inside a sequence, an optional or a map."""
    if not type_:
        return None
    container = type_.sequence or type_.optional or type_.map
    return tensor_in(container.item) if container else type_.tensor


def symbol_of(dim: Dim) -> str | None:
    """The dimension's symbol, or None for a placeholder such as "?", which does not make two sizes equal."""
    return None if dim.symbol in ("", "?", "None", "-1") else dim.symbol


def substitute_symbols(dim: Dim, known: Mapping[str, Dim]) -> Dim:
    """Replace the `known` symbols in a dimension, also inside a sum of products such as `2*n + past`."""
    if not dim.symbol or dim.symbol in known:
        return known.get(dim.symbol or "", dim)
    tokens = re.split(r"(\s*[+*]\s*)", dim.symbol)  # operands and operators in turn
    substitutes = [known[token] for token in tokens if token in known]
    operands = (*tokens[::2], *map(str, substitutes))
    if not substitutes or not all(re.fullmatch(r"\w+", operand) for operand in operands):
        return dim
    text = "".join(str(known.get(token, token)) for token in tokens)
    text = re.sub(r"^0\s*\+\s*|\s*\+\s*0$", "", text)  # adding zero
    if not re.fullmatch(r"[0-9+*\s]+", text):
        return Dim(symbol=text)
    return Dim(sum(math.prod(map(int, term.split("*"))) for term in text.split("+")))


def fixed_shape(type_: Type | None) -> tuple[int, ...] | None:
    """The sizes of a tensor type, or None unless all are fixed."""
    dims = dims_of(type_)
    sizes = tuple(size for size in map(fixed_size, dims or ()) if size is not None)
    return sizes if dims is not None and len(sizes) == len(dims) else None


def has_full_shape(type_: Type | None) -> bool:
    """Whether the type is complete, and has a size or a symbol for each dimension."""
    if not type_ or not type_.is_complete:
        return False
    return all(dim.size is not None or dim.symbol for dim in dims_of(type_) or ())


def merge_types(first: Type | None, second: Type | None) -> Type | None:
    """Fill the gaps in `first` from `second`, unless the two conflict."""
    if not first or not second:
        return first or second
    if not first.tensor or not second.tensor or not second.tensor.shape or types_conflict(first, second):
        return first
    dims = second.tensor.shape.dims
    if first.tensor.shape:
        pairs = zip(first.tensor.shape.dims, dims, strict=True)
        dims = tuple(other if _is_known(other) and not _is_known(own) else own for own, other in pairs)
    return Type(TensorType(first.tensor.element or second.tensor.element, Shape(dims)))


def _is_known(dim: Dim) -> bool:
    """Whether the dimension has a fixed size, or a symbol that onnx's inference did not make up."""
    return fixed_size(dim) is not None or bool(dim.symbol and "unk__" not in dim.symbol)


def types_conflict(first: Type, second: Type) -> bool:
    """Whether no value can be of both types."""
    if container := first.sequence or first.optional:
        other = second.sequence if first.sequence else second.optional
        return not other or bool(container.item and other.item and types_conflict(container.item, other.item))
    first_tensor, second_tensor = first.tensor or first.sparse, second.tensor or second.sparse
    if first_tensor and second_tensor:
        return _tensor_types_conflict(first_tensor, second_tensor)
    return bool(first_tensor or second_tensor)


def _tensor_types_conflict(first: TensorType, second: TensorType) -> bool:
    if first.element and second.element and first.element != second.element:
        return True
    if not first.shape or not second.shape:
        return False
    if len(first.shape.dims) != len(second.shape.dims):
        return True
    for one, other in zip(first.shape.dims, second.shape.dims, strict=True):
        if one.size != other.size and fixed_size(one) is not None and fixed_size(other) is not None:
            return True
    return False


def drop_shape(type_: Type) -> Type:
    """A tensor type with only its element type left. Any other type becomes unknown."""
    tensor = type_.tensor or type_.sparse
    return Type(TensorType(tensor.element)) if tensor else Type()
