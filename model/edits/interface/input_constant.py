"""Turning an input into a constant, and back."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from onnxgraft.model.edits.edit import Batch, Edit
from onnxgraft.model.edits.interface.inputs import (
    ArrangeInputs,
    append_input,
    function_callers,
    pass_argument,
    require_new_input_name,
    select_inputs,
)
from onnxgraft.model.edits.passes.opset.align_versions import raise_ir_version
from onnxgraft.model.edits.support.declared_types import update_declared_types
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.files.arrays import convert_array, freeze_array, from_array
from onnxgraft.model.files.sources import LARGE_BYTES
from onnxgraft.model.graph.codec import filter_shared, replace_if_changed
from onnxgraft.model.graph.constants import feedable_names, find_constant, rename_weight, with_weights
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import join_words, pluralize
from onnxgraft.model.graph.lookup import find_value, not_found_error
from onnxgraft.model.graph.records import Model, Tensor, ValueInfo
from onnxgraft.model.graph.references import Scope
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.graph.types import Type, dims_of, fixed_size, shape_text
from onnxgraft.model.inference.infer import infer_certain_types

_MAX_FILLED = 1 << 28  # elements that one number may fill
_DEFAULTS_IR_VERSION = 4  # before it, an input that has an initializer is a constant


@dataclass(frozen=True)
class InputToConstant(Edit):
    """Turn an input of the model or of a function into a weight, which callers no longer pass.

    Args:
        values: Converted to the input's element type. One number fills its shape, with 1 for each size that
            is not fixed. Without values, the input's default is kept.
    """

    name: str
    values: Any = None
    _: KW_ONLY
    scope: Scope | str | None = None

    def apply(self, model: Model) -> Model:
        site = find_value(model, self.name, self.scope)
        info = site.index.inputs.get(self.name)
        if not info:
            raise not_found_error("input", self.name, site.index.inputs)
        if site.parent:
            raise EditError(
                f"{self.name!r} changes with each run of the body. Feed its readers a constant instead."
            )
        weight = site.index.weights.get(self.name) if self.values is None else _to_tensor(info, self.values)
        if not weight:
            raise EditError(f"Give the values that {self.name!r} is to have.")
        others = [position for position, name in enumerate(site.graph.input_names) if name != self.name]
        site = site.in_model(select_inputs(site, others))
        draft = Draft(_remove_constant(site, self.name), "constant")
        draft.add_weight(weight)
        return update_declared_types(model, draft.close())

    def describe(self) -> str:
        return f"Turn {self.name} into a constant"


def list_feedable_inputs(site: Site) -> list[str]:
    feedable = feedable_names(site)
    return [name for name in site.index.inputs if name in feedable]


def keep_inputs(site: Site, names: Sequence[str]) -> Edit:
    """The edit that keeps just these inputs, in this order. Another with a default becomes that constant."""
    kept = set(names)
    removed = [name for name in list_feedable_inputs(site) if name not in kept]
    edits: list[Edit] = [
        InputToConstant(name, scope=site.scope) for name in removed if name in site.index.weights
    ]
    edits.append(ArrangeInputs(names, scope=site.scope))
    return Batch(edits, f"Remove {join_words(removed, 2)}" if removed else "Reorder the inputs")


def _to_tensor(info: ValueInfo, values: Any) -> Tensor:
    """Convert the values to the input's element type, and check that they have its shape."""
    import numpy as np

    tensor = info.type.tensor if info.type else None
    if info.type and info.type.is_known and not tensor:
        raise EditError(f"{info.name!r} is {info.type}, and only a tensor can be a constant.")
    if tensor and tensor.element:
        array = convert_array(np.asarray(values), tensor.element)
    else:
        array = freeze_array(values)
    if not tensor or not tensor.shape:
        return from_array(array, info.name)

    sizes = [fixed_size(dim) for dim in tensor.shape.dims]
    if not array.ndim:
        shape = [1 if size is None else size for size in sizes]
        if np.prod(shape, dtype=float) > _MAX_FILLED:
            raise EditError(f"{info.type} is past the {_MAX_FILLED:,} elements that one number may fill.")
        array = np.full(shape, array, array.dtype)
    fits = array.ndim == len(sizes) and all(
        size in (None, actual) for size, actual in zip(sizes, array.shape, strict=True)
    )
    if not fits:
        raise EditError(f"{info.name!r} is {info.type}, but these values are {shape_text(array.shape)}.")
    return from_array(array, info.name)


@dataclass(frozen=True)
class ConstantToInput(Edit):
    """Turn a weight, or a Constant's output, into an input of the model or of the function that it is in.

    Each call of a function then passes the constant.

    Args:
        keep_default: The model's callers may leave the input out, and get the present values.
    """

    name: str
    _: KW_ONLY
    keep_default: bool = False
    scope: Scope | str | None = None

    def apply(self, model: Model) -> Model:
        site = find_value(model, self.name, self.scope)
        weight = find_constant(site, self.name)
        if not weight:
            raise EditError(f"{self.name!r} is neither a weight nor a constant.")
        if site.parent and self.name in site.index.outputs:
            raise EditError(f"The body returns {self.name!r} itself. Put an Identity in between first.")
        if self.keep_default and site.root.is_main:
            site = site.in_model(raise_ir_version(model, _DEFAULTS_IR_VERSION))
        root = _remove_constant(site, self.name).root
        if self.name not in root.index.inputs:
            require_new_input_name(root, self.name)
            root = root.in_model(append_input(root, ValueInfo(self.name, weight.type)))
        model = root.model
        if self.keep_default and root.is_main:
            weights = [*root.graph.weights, rename_weight(weight, self.name)]
            model = root.with_graph(with_weights(root.graph, weights))
        for outer, call in function_callers(root):
            draft = Draft(outer.in_model(model), self.name)
            passed = draft.temporary()
            draft.add_weight(rename_weight(weight, passed))
            model = pass_argument(outer.in_model(draft.close()), call.id, len(root.graph.inputs) - 1, passed)
        return model

    def notes(self, before: Model, after: Model) -> list[str]:
        weight = find_constant(find_value(before, self.name, self.scope), self.name)
        if not weight or weight.byte_size >= LARGE_BYTES:
            return []
        # Inference would trust a default value, and runtimes do not, so the comparison is without one.
        lost = _values_with_vaguer_shapes(before, replace(self, keep_default=False).apply(before))
        if not lost:
            return []
        return [
            f"{self.name!r} decides the shape of {pluralize(len(lost), 'value')}, starting with "
            f"{lost[0]!r}. A runtime that needs those in advance may refuse the model: run it to see."
        ]

    def describe(self) -> str:
        return f"Turn {self.name} into an input"


def _values_with_vaguer_shapes(before: Model, after: Model) -> list[str]:
    """The values for which inference finds fewer sizes in `after` than in `before`, or loses the rank."""
    old, new = infer_certain_types(before), infer_certain_types(after)
    return [
        name
        for site in all_sites(after)
        for node in site.graph.nodes
        for name in node.outputs
        if _known_sizes(new.of(site, name)) < _known_sizes(old.of(site, name))
    ]


def _known_sizes(type_: Type | None) -> int:
    """How many of a type's sizes are numbers, or -1 if not even its rank is known."""
    dims = dims_of(type_)
    return -1 if dims is None else sum(dim.size is not None for dim in dims)


def _remove_constant(site: Site, name: str) -> Site:
    """Remove the initializer or the Constant node of this name, and leave its readers as they are."""
    graph = with_weights(site.graph, [weight for weight in site.graph.weights if weight.name != name])
    graph = replace_if_changed(graph, nodes=filter_shared(graph.nodes, lambda node: name not in node.outputs))
    return site.in_model(site.with_graph(graph))
