"""Converting between ONNX tensors and numpy arrays.

Element types that numpy lacks come from ml_dtypes, which stores one element to a byte. Strings are object
arrays of `str`. numpy and onnx are imported on first use, so that opening a model does not wait for them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from onnxgraft.model.files.sources import CHUNK_BYTES, LARGE_BYTES
from onnxgraft.model.files.storage_plan import raw_data
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import replace_if_changed
from onnxgraft.model.graph.constants import STRING, string_tensor
from onnxgraft.model.graph.errors import EditError, FileError
from onnxgraft.model.graph.records import SparseTensor, Tensor, Weight
from onnxgraft.model.graph.types import ELEMENT_NAMES, element_info

if TYPE_CHECKING:
    import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
MAX_BYTES = 2**31  # the largest array that is read into memory
_USER_DEFINED = 2  # `dtype.isbuiltin` of a type that another library added
_TEXT_KINDS = "OUS"  # `dtype.kind` of objects, `str` and `bytes`


def dtype_of(code: int) -> np.dtype[Any]:
    """The numpy type for an ONNX element type."""
    import numpy as np

    if element_info(code).name in np.sctypeDict:  # importing onnx would stall the window
        return np.dtype(element_info(code).name)
    import onnx

    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise EditError(f"The installed onnx does not know the element type {code}.") from None


def element_of(array: Array) -> int:
    """The ONNX element type for an array."""
    if array.dtype.isnative and array.dtype.name in ELEMENT_NAMES:  # spares the import of onnx
        return ELEMENT_NAMES.index(array.dtype.name) + 1
    import onnx

    try:
        is_text = array.dtype.kind in _TEXT_KINDS
        return STRING if is_text else int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    except ValueError:
        raise EditError(f"ONNX has no element type for {array.dtype}.") from None


def to_native_dtype(array: Array) -> Array:
    """Widen an array of an ml_dtypes type: narrow floats to float32, narrow integers to int8."""
    if array.dtype.isbuiltin != _USER_DEFINED:
        return array
    return array.astype("float32" if "float" in array.dtype.name else "int8")


def to_array(weight: Weight) -> Array:
    """Read a weight into a read-only array, from wherever it is stored. A sparse weight is made dense.

    Raises:
        FileError: The data cannot be read, does not fit the shape, or is past `MAX_BYTES`.
    """
    import numpy as np

    try:
        dtype, count = dtype_of(weight.element), math.prod(weight.dims)
    except EditError as error:
        raise FileError(str(error)) from None
    if min(weight.dims, default=0) < 0 or len(weight.dims) > 32:
        raise FileError(f"{_tensor_title(weight)} has the impossible shape {list(weight.dims)}.")
    if math.prod(filter(None, weight.dims)) * dtype.itemsize > MAX_BYTES:
        raise FileError(f"{_tensor_title(weight)} is {weight.type}, past the 2 GiB that are read at once.")
    if isinstance(weight, SparseTensor):
        flat = np.full(count, "", object) if weight.element == STRING else np.zeros(count, dtype)
        positions, values = sparse_elements(weight)
        flat[positions] = values
    elif weight.element == STRING:
        texts = weight.strings
        if len(texts) != count:
            raise FileError(f"{_tensor_title(weight)} holds {len(texts):,} strings, but is {weight.type}.")
        flat = np.array([text.decode("utf-8", "surrogateescape") for text in texts], object)
    else:
        flat = unpack_elements(_read_raw_data(weight), weight.element)[:count]
    flat.flags.writeable = False
    return flat.reshape(weight.dims)


def _tensor_title(weight: Weight) -> str:
    return f"The tensor {weight.name!r}" if weight.name else "The tensor"


def raw_elements(tensor: Tensor) -> bytes | wire.Payload:
    """The tensor's raw data, without reading it. Raises `FileError` if its size does not fit the shape."""
    data = raw_data(tensor)
    size = wire.size_of(data)
    if size != tensor.byte_size:
        raise FileError(
            f"{_tensor_title(tensor)} holds {size:,} bytes, but {tensor.type} takes {tensor.byte_size:,}."
        )
    return data


def _read_raw_data(tensor: Tensor) -> bytearray:
    data = bytearray()
    for chunk in wire.chunks(raw_elements(tensor)):
        data += chunk
        progress.report(len(data), tensor.byte_size)
    return data


def sparse_elements(weight: SparseTensor) -> tuple[Array, Array]:
    """The flat positions of a sparse tensor's stored elements, and their values."""
    import numpy as np

    try:
        values = to_array(weight.values or Tensor()).ravel()
        indices = to_array(weight.indices) if weight.indices else np.zeros(0, np.int64)
        # ONNX allows a row of coordinates for each element, or one flat position.
        shape = weight.dims if indices.ndim == 2 else (math.prod(weight.dims),)
        coordinates = tuple(indices.reshape(len(values), len(shape)).T)
        return np.ravel_multi_index(coordinates, shape), values
    except (ValueError, TypeError) as error:
        raise FileError(
            f"{_tensor_title(weight)} is sparse, and its indices do not fit its shape."
        ) from error


def unpack_elements(data: bytes | bytearray, code: int) -> Array:
    """Decode raw data as a flat array. With elements of under a byte, padding may add some at the end."""
    import numpy as np

    bits = element_info(code).bits
    if bits >= 8:
        return np.frombuffer(data, dtype_of(code))
    stream = np.frombuffer(data, np.uint8)
    if 8 % bits:  # elements cross the borders of bytes
        bit_array = np.unpackbits(stream, count=len(data) * 8 // bits * bits, bitorder="little")
        return (
            np.packbits(bit_array.reshape(-1, bits), axis=1, bitorder="little").ravel().view(dtype_of(code))
        )
    mask = 2**bits - 1
    elements = np.stack([(stream >> shift) & mask for shift in range(0, 8, bits)], axis=1)
    return elements.ravel().view(dtype_of(code))


def pack_elements(flat: Array, code: int) -> bytes:
    """Encode a flat array as raw data."""
    import numpy as np

    bits = element_info(code).bits
    if bits >= 8:
        return flat.tobytes()
    bit_array = np.unpackbits(flat.view(np.uint8)[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(bit_array, bitorder="little").tobytes()


def exact_array(value: Any) -> Array:
    """Like `numpy.asarray`, but refuses to round a large integer because a float is in the same list."""
    import numpy as np

    try:
        array = np.asarray(value)
    except ValueError as error:
        raise EditError(f"Cannot make a tensor of this {type(value).__name__}: {error}") from error
    if isinstance(value, list | tuple) and array.dtype == np.float64 and (abs(array) >= 2**53).any():
        for item in np.array(value, object).flat:
            if isinstance(item, int) and float(item) != item:
                raise EditError(
                    f"{item} would lose digits. Give only integers, or an array of the right type."
                )
    return array


def freeze_array(value: Any, *, narrow: bool = True) -> Array:
    """Make a read-only array: the value itself if it already is one, and otherwise a copy.

    Python's ints become int64 and, if `narrow`, its floats float32; numpy's types are kept.
    """
    import numpy as np

    if isinstance(value, np.ndarray) and value.dtype.isnative and not value.flags.writeable:
        return value
    array = exact_array(value)
    is_python_float = narrow and array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
    array = array.astype(np.float32 if is_python_float else array.dtype.newbyteorder("="), order="C")
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class _ArrayPayload(wire.Payload):
    """An array as raw data. It shares the array's memory with the edit that supplied it."""

    flat: Array
    code: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self.flat), CHUNK_BYTES):
            yield pack_elements(self.flat[start : start + CHUNK_BYTES], self.code)


def from_array(value: Any, name: str = "") -> Tensor:
    """Make a tensor of anything that `freeze_array` takes. Large data becomes a payload.

    `encode_skeleton` leaves payloads out, so checks and inference do not copy the data.
    """
    array = freeze_array(value)
    code = element_of(array)
    if code == STRING:
        return replace_if_changed(string_tensor(array.shape, map(_encode_string, array.flat)), name=name)
    data = _ArrayPayload(array.ravel(), code, (array.size * element_info(code).bits + 7) // 8)
    return Tensor(name, code, array.shape, data if data.size >= LARGE_BYTES else wire.to_bytes(data))


def _encode_string(text: object) -> bytes:
    if not isinstance(text, str | bytes):
        raise EditError(f"Cannot make a tensor that holds this {type(text).__name__}.")
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else bytes(text)


def convert_array(array: Array, code: int) -> Array:
    """Convert the array to another element type. Floats are rounded; any greater loss is an `EditError`."""
    import numpy as np

    dtype, name = dtype_of(code), element_info(code).name
    if array.dtype == dtype:
        return array
    if dtype.isbuiltin == _USER_DEFINED and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype)  # numpy.save writes the types of ml_dtypes as untyped bytes
    array = to_native_dtype(array)
    number_kinds = "biufc" if dtype.kind == "c" else "biuf"
    if array.dtype.kind not in (_TEXT_KINDS if code == STRING else number_kinds):
        given = "Text" if array.dtype.kind in _TEXT_KINDS else array.dtype.name
        raise EditError(f"{given} cannot be turned into {name}.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if code == STRING:
            return converted
        is_lost = _lost_elements(array, converted)
    if is_lost.any():
        raise EditError(f"{array[is_lost][0]} does not fit {name}.")
    return converted


def _lost_elements(original: Array, converted: Array) -> Array:
    """A mask of the elements that a conversion has changed by more than rounding."""
    import ml_dtypes
    import numpy as np

    result = to_native_dtype(converted)
    if result.dtype.kind not in "fc":
        return np.asarray(result != original)
    # Some narrow floats saturate, or have no NaN.
    largest = np.float64(ml_dtypes.finfo(converted.dtype).max)  # type: ignore[no-untyped-call]
    is_lost = np.isfinite(original) & (abs(original) > largest * 1.001)
    is_lost |= (np.isnan(original) != np.isnan(result)) | (np.isinf(original) != np.isinf(result))
    return np.asarray(is_lost)
