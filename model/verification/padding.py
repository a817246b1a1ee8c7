"""The padded places of a masked sequence, at which a model's outputs mean nothing.

A padded token may have nothing to attend to. What it then gets depends on how the mask is applied, which
sound fusions and conversions change.
"""

from __future__ import annotations

from typing import Any

from onnxgraft.model.execution.dim_sizes import sizes_or_symbols
from onnxgraft.model.execution.input_generation import Feeds
from onnxgraft.model.execution.input_usage import InputUsage, name_matches
from onnxgraft.model.files.arrays import Array, to_native_dtype
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.graph.types import dims_of, fixed_size


def find_masks(model: Model) -> dict[str, InputUsage]:
    usages = {info.name: InputUsage(main_site(model), info.name) for info in required_inputs(model)}
    return {name: usage for name, usage in usages.items() if usage.is_mask}


def has_attention(model: Model) -> bool:
    return any(node.is_op("Softmax") or "Attention" in node.op_type for node in find_all(model, Node))


class Padding:
    """Finds the padded places in the outputs of a model with attention."""

    def __init__(self, model: Model) -> None:
        inputs = [info for info in required_inputs(model) if len(sizes_or_symbols(info)) > 1]
        self._outputs = index_of(model.graph).outputs
        masks = find_masks(model)
        self._tokens = [
            info.name
            for info in inputs
            if info.name not in masks and not name_matches(info.name, "past|cache")
        ]
        attends = bool(masks) and has_attention(model)
        self._masks = {info.name: info for info in inputs if attends and info.name in masks}
        self._inverted = {name for name, usage in masks.items() if usage.is_inverted_mask}

    def drop(self, output: str, feeds: Feeds, first: Any, second: Any) -> tuple[Array, Array] | None:
        """Both models' output without its padded places, or None if it has none that may be left out.

        A NaN that only the second model has there is kept: in a cache or a mean, it spreads to the rest.
        """
        import numpy as np

        if not all(isinstance(side, np.ndarray) for side in (first, second)) or first.shape != second.shape:
            return None
        axis = 2 if first.ndim == 4 else 1  # behind the heads, if there are any
        is_real = self._find_real_places(output, feeds, first.shape, axis) if first.ndim > 1 else None
        if is_real is None or is_real.all() or not is_real.any():
            return None
        first, second = (np.moveaxis(side, axis, 1) for side in (first, second))
        one, other = (to_native_dtype(side[~is_real]) for side in (first, second))
        if one.dtype.kind == other.dtype.kind == "f" and (np.isfinite(one) & ~np.isfinite(other)).any():
            return None
        return first[is_real], second[is_real]

    def _find_real_places(self, output: str, feeds: Feeds, shape: tuple[int, ...], axis: int) -> Array | None:
        """Which places are not padding, by sample and token, if that axis of the output counts tokens."""
        if not self._masks:
            return None
        declared = dims_of(self._outputs[output].type) if output in self._outputs else None
        is_fixed = bool(declared and len(declared) == len(shape) and fixed_size(declared[axis]) is not None)
        new_lengths = {
            feeds[name].shape[1] for name in self._tokens if getattr(feeds.get(name), "ndim", 0) > 1
        }
        for name, info in self._masks.items():
            mask: Any = feeds.get(name)
            if getattr(mask, "ndim", 0) != 2 or len(mask) != shape[0]:
                continue
            if name_matches(name, "encoder") != name_matches(output, "encoder") and len(self._tokens) > 1:
                continue
            if is_fixed and isinstance(sizes_or_symbols(info)[1], str):
                continue  # the axis holds features, however many tokens there are
            total = mask.shape[1]
            if 0 < shape[axis] <= total and shape[axis] in {total, *new_lengths}:
                is_set: Array = mask[:, total - shape[axis] :] != 0
                return ~is_set if name in self._inverted else is_set
        return None
