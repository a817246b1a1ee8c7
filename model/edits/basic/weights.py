"""Adding weights, and changing the values of tensors."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from onnxgraft.model.analysis.tensor_location import TensorLocation, find_tensor
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.support.dead_code import remove_unread_constants
from onnxgraft.model.edits.support.declared_types import update_declared_types
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.files.arrays import (
    Array,
    convert_array,
    freeze_array,
    from_array,
    raw_elements,
    sparse_elements,
    to_array,
    to_native_dtype,
)
from onnxgraft.model.files.sources import LARGE_BYTES
from onnxgraft.model.files.storage_plan import with_data
from onnxgraft.model.files.tensor_chunks import merge_patches, patch_elements
from onnxgraft.model.graph.codec import map_shared, replace_if_changed
from onnxgraft.model.graph.constants import (
    STRING,
    make_constant_node,
    rename_weight,
    with_weights,
    without_data,
)
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.lookup import find_node, find_site, require_new_name
from onnxgraft.model.graph.names import FreshNames, rename_in_node
from onnxgraft.model.graph.records import Attribute, Model, Node, SparseTensor, Tensor, ValueInfo, Weight
from onnxgraft.model.graph.references import NodeRef, Scope, describe_node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import shape_text, types_conflict
from onnxgraft.model.operators.element_types import FLOAT, INT64

_MAX_SLOT = 10_000
# By element type, the fields of an attribute that hold one plain value and a list of them.
_PLAIN_FIELDS = {FLOAT: ("f", "floats"), INT64: ("i", "ints"), STRING: ("s", "strings")}


@dataclass(frozen=True, eq=False)
class AddWeight(Edit):
    """Add an initializer or, where ONNX allows none, a Constant node.

    Args:
        values: An array, a number or nested lists. Python's ints become int64 and its floats float32.
        name: By default, one is made up.
        reader: A node whose input `slot` is to read the weight. A constant that only this slot read is
            removed.
    """

    values: Any
    name: str = ""
    _: KW_ONLY
    reader: NodeRef | str | None = None
    slot: int = 0
    scope: Scope | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "values", freeze_array(self.values))

    def apply(self, model: Model) -> Model:
        site, node = find_site(model, self.scope), None
        if self.reader is not None:
            site, node = find_node(model, self.reader, self.scope)
        require_new_name(site, self.name)
        stem = f"{node.name or node.op_type}_input_{self.slot}" if node else "weight"
        weight = from_array(self.values, self.name or FreshNames(model).take(stem))
        if not node:
            return _add_weight(site, weight)
        if not 0 <= self.slot < _MAX_SLOT:
            raise EditError(
                f"Cannot feed input {self.slot} of {node}: slots count from 0 to {_MAX_SLOT - 1}."
            )
        inputs = [*node.inputs, *[""] * (self.slot + 1 - len(node.inputs))]
        old_input = inputs[self.slot]
        inputs[self.slot] = weight.name
        after = _feed_weight(site, replace(node, inputs=tuple(inputs)), weight, instead_of=old_input)
        return update_declared_types(model, after)

    def describe(self) -> str:
        if self.reader is not None:
            return f"Feed a constant to input {self.slot} of {describe_node(self.reader)}"
        return f"Add the weight {self.name}" if self.name else "Add a weight"


@dataclass(frozen=True, eq=False)
class SetTensor(Edit):
    """Change a weight, the value of a Constant node, or a tensor attribute.

    Args:
        target: The name of the value or, with `attribute`, a node.
        values: The new tensor, of any shape. With `at`, one value for each place, or one for all.
        at: The elements to change: flat positions, or rows of coordinates. Only these are stored.
        item: Which tensor, where the attribute holds a list.
        reader: Give this node a changed copy, and leave the other readers as they are.
        retype: Take the element type of `values`, rather than convert them to that of the tensor.
    """

    target: NodeRef | str
    values: Any
    _: KW_ONLY
    at: Any = None
    attribute: str = ""
    item: int = 0
    reader: NodeRef | str | None = None
    retype: bool = False
    scope: Scope | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "values", freeze_array(self.values, narrow=self.retype))
        object.__setattr__(self, "at", None if self.at is None else freeze_array(self.at))

    def apply(self, model: Model) -> Model:
        site, reader = (None, None) if self.reader is None else find_node(model, self.reader, self.scope)
        scope = site.scope if site else self.scope
        location = find_tensor(model, self.target, scope, self.attribute, self.item)
        new = self._new_tensor(location.weight)
        if site and reader:
            after = _give_reader_a_copy(site, reader, location.name, new)
        else:
            after = _store(location, new)
        return update_declared_types(model, after)

    def notes(self, before: Model, after: Model) -> list[str]:
        if self.at is None:
            old = find_tensor(before, self.target, self.scope, self.attribute, self.item).weight
            if old.dims != self.values.shape and old.byte_size >= LARGE_BYTES:
                return [f"The shape is now {shape_text(self.values.shape)}, not {shape_text(old.dims)}."]
        return []

    def describe(self) -> str:
        what = describe_node(self.target)
        if self.attribute:
            what = f"{self.attribute} of {what}"
        if self.at is not None:
            count = len(self.at) if self.at.ndim else 1
            what = f"{pluralize(count, 'element')} of {what}"
        if self.reader is not None:
            what += f" for {describe_node(self.reader)}"
        return f"Change {what}"

    def _new_tensor(self, old: Weight) -> Weight:
        import numpy as np

        if self.at is None:
            return _with_values(old, self.values if self.retype else convert_array(self.values, old.element))
        values = convert_array(self.values, old.element)
        positions = _flat_positions(self.at, old)
        if values.size not in (1, len(positions)):
            raise EditError(f"There are {values.size:,} values for {pluralize(len(positions), 'place')}.")
        return _with_elements(old, positions, np.broadcast_to(values.ravel(), positions.shape))


def _flat_positions(places: Array, tensor: Weight) -> Array:
    """Turn flat positions, or rows of coordinates, into flat positions that are known to be in the tensor."""
    import numpy as np

    try:
        if not places.size:
            places = places.astype(int)
        if places.ndim == 2:
            return np.asarray(np.ravel_multi_index(tuple(places.T), tensor.dims))
        return np.ravel_multi_index((places.ravel(),), (math.prod(tensor.dims),))
    except (ValueError, TypeError) as error:
        raise EditError(f"Not all of those places are in the tensor, which is {tensor.type}.") from error


def _add_weight(site: Site, weight: Weight) -> Model:
    draft = Draft(site, "weight")
    draft.add_weight(weight)
    return draft.close()


def _feed_weight(site: Site, reader: Node, weight: Weight, instead_of: str) -> Model:
    """Add a weight, swap in the changed node that reads it, and remove the old constant if it is unread."""
    site = site.in_model(site.with_node(reader))
    site = site.in_model(_add_weight(site, weight))
    return remove_unread_constants(site, [instead_of])


def _give_reader_a_copy(site: Site, reader: Node, name: str, weight: Weight) -> Model:
    if name not in reads(reader):
        raise EditError(f"Cannot change the tensor for {reader}, which does not read it.")
    copy = rename_weight(weight, FreshNames(site.model).take(f"{name}_copy"))
    return _feed_weight(site, rename_in_node(reader, {name: copy.name}, {}), copy, instead_of=name)


def _with_values(old: Weight, values: Array) -> Weight:
    """Replace all of a tensor's data. Its name and other fields stay, and a sparse tensor stays sparse."""
    if isinstance(old, SparseTensor):
        flat = values.ravel()
        (positions,) = to_native_dtype(flat).nonzero()
        return _with_sparse_elements(replace(old, dims=values.shape), positions, flat[positions])
    return _with_dense_values(old, values)


def _with_dense_values(old: Tensor, values: Array) -> Tensor:
    new = from_array(values)
    if new.element != STRING:
        return with_data(replace(old, element=new.element, dims=new.dims), raw_elements(new))
    return replace(without_data(old), element=STRING, dims=new.dims, strings=new.strings)


def _with_elements(old: Weight, positions: Array, values: Array) -> Weight:
    """Change the elements at these flat positions."""
    if isinstance(old, SparseTensor):
        return _with_sparse_elements(old, *merge_patches(sparse_elements(old), (positions, values)))
    if old.element != STRING:
        return with_data(old, patch_elements(raw_elements(old), old.element, positions, values))
    texts = to_array(old).copy()
    texts.flat[positions] = values
    return _with_dense_values(old, texts)


def _with_sparse_elements(old: SparseTensor, positions: Array, values: Array) -> SparseTensor:
    """Replace a sparse tensor's elements. Its indices stay in their form: flat, or rows of coordinates."""
    import numpy as np

    if old.indices and len(old.indices.dims) == 2 and old.dims:
        positions = np.stack(np.unravel_index(positions, old.dims), axis=1)
    return replace(
        old,
        values=_with_dense_values(old.values or Tensor(), values),
        indices=_with_dense_values(old.indices or Tensor(), positions),
    )


def _store(location: TensorLocation, new: Weight) -> Model:
    """Put a changed tensor where the old one is: in an attribute, or among the initializers."""
    site, node, attribute = location.site, location.node, location.attribute
    if node and attribute:
        changed = _with_tensor(attribute, location.item, location.weight, new)
        attributes = tuple(changed if other is attribute else other for other in node.attributes)
        return site.with_node(replace(node, attributes=attributes))

    def update_input(info: ValueInfo) -> ValueInfo:  # an initializer may be listed as an input too
        if info.name == new.name and info.type and types_conflict(info.type, new.type):
            return replace(info, type=new.type)
        return info

    graph = replace_if_changed(site.graph, inputs=map_shared(site.graph.inputs, update_input))
    weights = [new if weight is location.weight else weight for weight in graph.weights]
    return site.with_graph(with_weights(graph, weights))


def _with_tensor(attribute: Attribute, item: int, old: Weight, new: Weight) -> Attribute:
    """Put `new` in whichever field of the attribute holds `old`. `item` is its position in a list."""
    for field in ("t", "sparse_tensor"):
        if getattr(attribute, field) is old:
            return replace_if_changed(attribute, **{field: new})
    for field in ("tensors", "sparse_tensors"):
        tensors = getattr(attribute, field)
        if tensors:
            return replace_if_changed(attribute, **{field: (*tensors[:item], new, *tensors[item + 1 :])})

    # This is a Constant's `value_ints` or the like. It keeps that form if the type and the rank are the same.
    if (new.element, len(new.dims)) != (old.element, len(old.dims)):
        return make_constant_node(new).attributes[0]
    values = to_array(new).ravel().tolist()
    if new.element == STRING:
        values = [text.encode("utf-8", "surrogateescape") for text in values]
    scalar_field, list_field = _PLAIN_FIELDS[new.element]
    if new.dims:
        return replace_if_changed(attribute, **{list_field: tuple(values)})
    return replace_if_changed(attribute, **{scalar_field: values[0]})
