"""Comparing the contents of two tensors or attributes. Tensors are read a block at a time."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from operator import eq

from onnxgraft.model.files.arrays import Array, sparse_elements, to_array, to_native_dtype, unpack_elements
from onnxgraft.model.files.literals import element_text
from onnxgraft.model.files.storage_plan import raw_data
from onnxgraft.model.files.tensor_chunks import merge_patches, split_into_blocks
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.attributes import tensors_in
from onnxgraft.model.graph.constants import STRING, data_fields
from onnxgraft.model.graph.long_lists import LongList
from onnxgraft.model.graph.records import Attribute, SparseTensor, Tensor, Weight
from onnxgraft.model.graph.types import element_info
from onnxgraft.model.operators.value_text import contents_text

_HASHED_ITEMS = 1024  # from the start of an attribute's list


def describe_contents_change(old: Weight, new: Weight) -> str:
    """Say how a tensor differs, as the rest of a sentence that names it. Empty if every bit is the same.

    Raises:
        FileError: The data cannot be read.
    """
    if old is new:
        return ""
    if (type(old), old.element, old.dims) != (type(new), new.element, new.dims):
        return f"is now {_describe_tensor(new)}, not {_describe_tensor(old)}"
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        if _has_same_bytes(old, new):
            return ""
        if old.element != STRING and not (_data_fits_type(old) and _data_fits_type(new)):
            return "has other data, which does not fit its type"
    return _describe_changed_elements(old, new)


def _data_fits_type(tensor: Tensor) -> bool:
    return bool(element_info(tensor.element).bits) and wire.size_of(raw_data(tensor)) == tensor.byte_size


def _describe_tensor(weight: Weight) -> str:
    text = f"sparse {weight.type}" if isinstance(weight, SparseTensor) else str(weight.type)
    contents = contents_text(weight)
    return f"{text} = {contents}" if contents else text


def _has_same_bytes(old: Tensor, new: Tensor) -> bool:
    """Compare the data as it is stored. This settles most pairs, needs no numpy, and works on broken data."""
    old_data = old.external_payload or old.raw_data or wire.join(data_fields(old))
    new_data = new.external_payload or new.raw_data or wire.join(data_fields(new))
    if old_data is new_data:
        return True
    if wire.size_of(old_data) != wire.size_of(new_data):
        return False
    for old_block, new_block in zip(split_into_blocks(old_data), split_into_blocks(new_data), strict=True):
        progress.check_cancelled()
        if old_block != new_block:
            return False
    return True


def _differing_elements(old: Weight, new: Weight) -> Iterator[tuple[Array, Array, Array]]:
    """For each block: the flat positions at which the tensors differ, and the old and new values there."""
    if not isinstance(old, Tensor) or not isinstance(new, Tensor) or old.element == STRING:
        positions, old_values, new_values = _align_stored_elements(old, new)
        unequal = _unequal_positions(old_values, new_values)
        yield positions[unequal], old_values[unequal], new_values[unequal]
        return
    start = 0
    old_blocks, new_blocks = split_into_blocks(raw_data(old)), split_into_blocks(raw_data(new))
    for old_block, new_block in zip(old_blocks, new_blocks, strict=True):
        progress.check_cancelled()
        old_values = unpack_elements(old_block, old.element)[: old.count - start]
        new_values = unpack_elements(new_block, old.element)[: old.count - start]
        unequal = _unequal_positions(old_values, new_values)
        yield unequal + start, old_values[unequal], new_values[unequal]
        start += len(old_values)


def _align_stored_elements(old: Weight, new: Weight) -> tuple[Array, Array, Array]:
    """The positions at which either tensor stores an element, and each one's values at all of them."""
    import numpy as np

    def stored_elements(weight: Weight) -> tuple[Array, Array]:
        if isinstance(weight, SparseTensor):
            return sparse_elements(weight)
        return np.arange(weight.count), to_array(weight).ravel()

    old_stored, new_stored = stored_elements(old), stored_elements(new)
    positions = np.union1d(old_stored[0], new_stored[0])
    blank = (positions, np.full(len(positions), "" if old.element == STRING else 0, old_stored[1].dtype))
    return positions, merge_patches(blank, old_stored)[1], merge_patches(blank, new_stored)[1]


def _unequal_positions(old: Array, new: Array) -> Array:
    """Compare two arrays by their bits, so that NaN equals itself and the two zeros differ."""
    import numpy as np

    if old.dtype != object:
        bits = f"u{old.itemsize}" if old.itemsize <= 8 else f"V{old.itemsize}"
        old, new = old.view(bits), new.view(bits)
    return np.flatnonzero(old != new)


def _describe_changed_elements(old: Weight, new: Weight) -> str:
    import numpy as np

    is_text = old.element == STRING
    count, largest, first_change = 0, np.float64(0), ""
    for positions, old_values, new_values in _differing_elements(old, new):
        if not len(positions):
            continue
        if not count:
            as_text = repr if is_text else element_text
            first_change = f"is now {as_text(new_values[0])}, not {as_text(old_values[0])}"
            if old.dims:
                coordinates = list(map(int, np.unravel_index(positions[0], old.dims)))
                first_change = f"{coordinates} {first_change}"
        if not is_text:
            with np.errstate(all="ignore"):
                # Multiplying promotes integers and booleans, and leaves complex numbers complex.
                errors = abs(to_native_dtype(new_values) * np.float64(1) - to_native_dtype(old_values))
                largest = np.maximum(largest, errors.max())
        count += len(positions)
    if not count or not old.dims:
        return first_change
    extent = f", by up to {largest:.3g}" if count > 1 and not is_text else ""
    return f"differs in {count:,} of {math.prod(old.dims):,} elements{extent}: {first_change}"


def attribute_outline(attribute: Attribute) -> Hashable:
    """A key for everything in an attribute except its name and the contents of its tensors and bodies."""
    types = (attribute.tp, *attribute.type_protos) if attribute.tp else attribute.type_protos
    # Some writers omit a zero, and `repr` makes NaN equal itself.
    single = repr((attribute.f if attribute.f is not None else 0.0, attribute.i or 0, attribute.s or b""))
    lists = tuple(map(_list_key, (attribute.floats, attribute.ints, attribute.strings)))
    counts = len(tensors_in(attribute)), len(attribute.bodies)
    return attribute.reference, single, lists, tuple(map(str, types)), counts


def _list_key(items: Sequence[object]) -> Hashable:
    return repr(items) if len(items) <= _HASHED_ITEMS else _LongListKey(items)


@dataclass(frozen=True)
class _LongListKey:
    """Hashes by the start of a list, and decodes the rest only if two lists are not written alike."""

    items: Sequence[object]

    def __hash__(self) -> int:
        return hash((len(self.items), repr(self.items[:_HASHED_ITEMS])))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _LongListKey) or len(self.items) != len(other.items):
            return False
        one, two = self.items, other.items
        if one is two or (isinstance(one, LongList) and one.has_same_bytes(two)):
            return True
        if isinstance(one[0], float):
            return all(map(eq, map(repr, one), map(repr, two)))
        return one == two
