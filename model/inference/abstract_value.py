"""What inference knows of one value, without running the model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxgraft.model.files.arrays import Array, raw_elements
from onnxgraft.model.files.sources import LARGE_BYTES
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.records import Tensor, Weight
from onnxgraft.model.graph.types import element_code, element_info
from onnxgraft.model.inference.dim_bounds import is_at_least
from onnxgraft.model.inference.plain_type import Dims, PlainType
from onnxgraft.model.inference.symbolic_dims import Size, is_fixed

if TYPE_CHECKING:
    import numpy as np

BOOL, INT32, INT64, STRING = map(element_code, ("bool", "int32", "int64", "string"))
INTEGERS = (INT64, INT32)
FLOATS = tuple(map(element_code, ("float32", "float64")))
MAX_ELEMENTS = 1 << 16  # of a computed value whose data is followed
MAX_TERMS = 32  # of a value whose elements are followed one by one
_MAX_INDICES = 4096  # of an int64 weight that is read, however it is stored


class AbstractValue(NamedTuple):
    """All that is known of a value. Equal knowledge compares equal, so that it can key a memo."""

    element: int = 0  # 0 if it is unknown, or if the value is no tensor
    dims: Dims | None = None  # None if even the rank is unknown
    content: bytes | None = None  # the elements, as ONNX's raw data
    terms: tuple[Size, ...] | None = None  # or else a few elements as sizes, some of them symbolic
    are_sizes: bool = False  # whether the symbolic ones come from shapes, and so are not negative
    is_constant: bool = False  # true also where the data is too large to follow
    other: PlainType | None = None  # the type of what is no tensor
    repeats: frozenset[int] = frozenset()  # the axes along which all slices are equal

    @property
    def is_typed(self) -> bool:
        return bool(self.element or self.other)

    @property
    def type(self) -> PlainType:
        return self.other or PlainType(self.element, self.dims)

    @property
    def count(self) -> int | None:  # type: ignore[override]
        return math.prod(self.dims) if self.dims is not None and is_fixed(self.dims) else None

    @property
    def data(self) -> Array | None:
        """The elements as an array, if they are known and of one of numpy's own types."""
        dtype = _native_dtype(self.element)
        if self.content is None or dtype is None:
            return None
        import numpy as np

        return np.frombuffer(self.content, dtype).reshape(self.dims or ())

    @property
    def sizes(self) -> list[Size] | None:
        """The elements of a tensor of integers, as a flat list."""
        return self.numbers if self.element in INTEGERS else None

    @property
    def numbers(self) -> list[Size] | None:
        """The elements as a flat list, if each is symbolic or a whole number."""
        if self.terms is not None:
            return list(self.terms)
        data = self.data if self.element in (*INTEGERS, *FLOATS) else None
        if data is None:
            return None
        numbers = data.ravel().tolist()
        if self.element in INTEGERS:
            return list(numbers)
        return list(map(int, numbers)) if all(number.is_integer() for number in numbers) else None

    def without_elements(self) -> AbstractValue:
        """A constant as it would be known if it were too large to read."""
        return AbstractValue(self.element, self.dims, None, None, False, self.is_constant, None, self.repeats)

    def is_nonnegative(self, size: Size) -> bool:
        """Whether this one of the elements cannot be negative."""
        return size >= 0 if isinstance(size, int) else self.are_sizes or is_at_least(size, 0)


UNKNOWN = AbstractValue()


def _native_dtype(element: int) -> np.dtype[Any] | None:
    import numpy as np

    name = element_info(element).name
    is_native = name in ("bool", "float16", "float32", "float64") or (
        name.startswith(("int", "uint")) and element_info(element).bits >= 8
    )
    return np.dtype(name) if is_native else None


def from_type(type_: PlainType) -> AbstractValue:
    return AbstractValue(other=type_) if type_.containers else AbstractValue(type_.element, type_.dims)


def from_weight(weight: Weight) -> AbstractValue:
    """A small weight is read. One that is sparse or damaged is not taken for a constant."""
    if min(weight.dims, default=0) < 0:
        return AbstractValue(weight.element)
    if not isinstance(weight, Tensor):
        return AbstractValue(weight.element, weight.dims)
    is_small = weight.byte_size < LARGE_BYTES or (weight.element == INT64 and weight.count <= _MAX_INDICES)
    if not is_small or not element_info(weight.element).bits:
        return AbstractValue(weight.element, weight.dims, is_constant=True)
    try:
        content = wire.to_bytes(raw_elements(weight))
    except FileError:
        return AbstractValue(weight.element, weight.dims)
    return AbstractValue(weight.element, weight.dims, content, is_constant=True)


def from_sizes(
    element: int, sizes: Iterable[Size], dims: Dims | None = None, *, are_sizes: bool = False
) -> AbstractValue:
    """A tensor of these elements, by default a list. With `are_sizes`, no symbolic one is negative."""
    import numpy as np

    terms = tuple(sizes)
    dims = (len(terms),) if dims is None else dims
    numbers = [size for size in terms if isinstance(size, int)]
    if len(numbers) < len(terms):
        return AbstractValue(element, dims, terms=terms, are_sizes=are_sizes)
    wrapped = np.array([(number + 2**63) % 2**64 - 2**63 for number in numbers], np.int64)
    return AbstractValue(element, dims, wrapped.astype(_native_dtype(element)).tobytes(), is_constant=True)


def drop_shape(value: AbstractValue) -> AbstractValue:
    return from_type(value.type._replace(dims=None))


def join(values: Sequence[AbstractValue]) -> AbstractValue:
    """What is true of all these alternatives for a value."""
    first = values[0]
    if all(value == first for value in values):
        return first
    types = [value.type for value in values]
    if len({(type_.element, type_.containers) for type_ in types}) > 1:
        return UNKNOWN
    shapes = [type_.dims for type_ in types if type_.dims is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) > 1:
        return drop_shape(first)
    dims = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    return from_type(first.type._replace(dims=dims))
