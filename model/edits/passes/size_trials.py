"""Short runs that show whether a model works at new input sizes.

A trial gives the nodes to blame, which are none if the model works, or None if it could not be made.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxgraft.model.analysis.summary import summarize
from onnxgraft.model.edits.support import step_descriptions
from onnxgraft.model.execution.compare import FLOAT16_TOLERANCE, Tolerance, compare
from onnxgraft.model.execution.dim_sizes import input_symbols, sizes_or_symbols
from onnxgraft.model.execution.input_generation import pad_last_sample, run_on_best_inputs
from onnxgraft.model.execution.input_usage import name_matches
from onnxgraft.model.execution.random_nodes import find_random_nodes
from onnxgraft.model.execution.runner import RefusedInputsError, RunError, open_runner
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.formatting import quote_list
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.reachability import downstream, upstream
from onnxgraft.model.graph.records import Model, Node, ValueInfo
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.graph.types import Dim, Type, dims_of
from onnxgraft.model.inference.infer import infer
from onnxgraft.model.operators.traits import NORMALIZING, SHAPE_READING, Operators

BlamedNodes = dict[int, str]  # by node id, the rest of a sentence about that node

# Nobody asked for these runs, so they have to be short.
_MAX_WEIGHT_BYTES = 1 << 30
_MAX_INPUT_ELEMENTS = 1 << 23
_MAX_VALUE_ELEMENTS = 1 << 27
_TIME_LIMIT = 20  # seconds
BATCH_SYMBOL = "batch of the trial"
# These use one scale for a whole batch, on purpose, so a sample's result depends a little on the others.
_SHARING_SCALES = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")
_SHARED_SCALE_NOISE = 0.25  # of the largest value
_MIXING_ALONG_AXIS = NORMALIZING | Operators(
    "Hardmax LogSoftmax Softmax SimplifiedLayerNormalization",
    "com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization",
)
_OTHER_SIZES: tuple[Callable[[int], int], ...] = (
    lambda size: size * 2,
    lambda size: max(size // 2, 1),
    lambda size: size + 1,
)


def try_sizes(before: Model, after: Model) -> BlamedNodes | None:
    """Try `after` at its new input sizes. Where those are symbols, any size but the old one will do."""
    old_sizes = dict(_sizes_that_became_symbols(before, after))
    # Made-up sizes for several other symbols may not suit the new ones, through no fault of the model.
    is_vague = len(set(input_symbols(after)) - old_sizes.keys()) > 1
    if is_vague or summarize(before).weight_bytes > _MAX_WEIGHT_BYTES or _has_huge_value(after):
        return None
    attempts = [{symbol: resize(size) for symbol, size in old_sizes.items()} for resize in _OTHER_SIZES]
    attempts = [dims for dims in attempts if dims != old_sizes] or [{}]
    failures: list[RunError] = []
    with open_runner(RunSettings(time_limit=_TIME_LIMIT)) as runner:
        try:
            for dims in attempts:
                if _count_input_elements(after, dims) > _MAX_INPUT_ELEMENTS:
                    continue
                try:
                    run_on_best_inputs(runner, after, RunSettings(dims=dims), keep_loaded=True)
                    return {}
                except RunError as error:
                    if not _may_be_due_to_sizes(error):
                        return None
                    failures.append(error)
            if failures:  # the sizes are to blame only if the model ran before
                run_on_best_inputs(runner, before, RunSettings(), keep_loaded=True)
        except (RunError, FileError):
            return None
    return _blame(after, failures[0], "fails in a trial run at new sizes") if failures else None


def _may_be_due_to_sizes(error: RunError) -> bool:
    """Whether a node or the inputs failed, rather than onnxruntime or the memory."""
    return bool(error.node or isinstance(error, RefusedInputsError)) and "alloc" not in str(error)


def _sizes_that_became_symbols(before: Model, after: Model) -> Iterator[tuple[str, int]]:
    for old, new in zip(required_inputs(before), required_inputs(after), strict=True):
        for old_dim, new_dim in zip(sizes_or_symbols(old), sizes_or_symbols(new), strict=False):
            if isinstance(old_dim, int) and isinstance(new_dim, str):
                yield new_dim, old_dim


def _has_huge_value(model: Model) -> bool:
    weights, types = main_site(model).index.weights, infer(model).types.inferred[model.graph.id]
    shapes = (dims_of(type_) or () for name, type_ in types.items() if name not in weights)
    return any(math.prod(dim.size or 1 for dim in dims) > _MAX_VALUE_ELEMENTS for dims in shapes)


def _count_input_elements(model: Model, dims: Mapping[str, int]) -> int:
    shapes = map(sizes_or_symbols, required_inputs(model))
    return sum(
        math.prod(dim if isinstance(dim, int) else dims.get(dim, 1) for dim in shape) for shape in shapes
    )


def _blame(model: Model, error: RunError, what: str) -> BlamedNodes:
    node = error.node or model.graph.nodes[-1]
    return {node.id: f"{what}: {error.reason}"}


def try_batch(single: Model, double: Model, axes: Mapping[str, int], size: int) -> BlamedNodes | None:
    """Try whether `double` gives for two batches what `single` gives for each. Inputs join along `axes`.

    A batch has this size. The two models may be one, if it has a symbol for that.
    """
    import numpy as np

    summary = summarize(single)
    if summary.weight_bytes > _MAX_WEIGHT_BYTES or not double.graph.nodes:
        return None
    trimmed = {model: _end_before_added_nms(model) for model in (single, double)}
    single, double = trimmed[single], trimmed[double]
    inputs = main_site(single).index.inputs
    batches = (sizes_or_symbols(inputs[name])[axis] for name, axis in axes.items())
    dims = {batch: size for batch in batches if isinstance(batch, str)}
    with open_runner(RunSettings(time_limit=_TIME_LIMIT)) as runner:
        try:
            one, first = run_on_best_inputs(runner, single, RunSettings(dims=dims), keep_loaded=True)
            shared = {name: value for name, value in one.items() if name not in axes}
            masks = {
                name: pad_last_sample(one[name])
                for name in axes
                if name_matches(name, "mask") and one[name].ndim > 1
            }
            settings = RunSettings(feeds=shared | masks, dims=dims, seed=1)
            other, second = run_on_best_inputs(runner, single, settings, keep_loaded=single is double)
            both = {name: np.concatenate([one[name], other[name]], axis) for name, axis in axes.items()}
        except (RunError, FileError, ValueError):
            return None
        try:
            together = runner.run(double, shared | both).values
        except RunError as error:
            return None if error.is_timeout else _blame(double, error, "fails on a larger batch")
    if find_random_nodes(single):
        return None
    shares_scales = any(operator.endswith(_SHARING_SCALES) for operator in summary.operators)
    noise = _SHARED_SCALE_NOISE if shares_scales else FLOAT16_TOLERANCE[0]
    wrong = [
        name
        for name, value in together.items()
        if isinstance(value, np.ndarray)
        and not _is_join_of(value, first.values[name], second.values[name], noise)
    ]
    if not wrong:
        return {}
    producers = main_site(double).index.producers
    suspects = _find_mixing_nodes(double, axes, wrong) or producers.get(wrong[0]) or double.graph.nodes[-1:]
    outputs = quote_list(wrong)
    reason = f"seems to mix samples: in one batch, they do not get the {outputs} that each gets alone"
    return {node.id: reason for node in suspects}


def _end_before_added_nms(model: Model) -> Model:
    """Give the candidates in place of the outputs of `Postprocess`, which are one list for a whole batch."""
    index, outputs = main_site(model).index, model.graph.outputs
    boxes = [info.name for info in outputs if step_descriptions.find_line(info, step_descriptions.BOXES)]
    suppressions = [node for node in upstream(index, boxes) if node.is_op("NonMaxSuppression")]
    if not suppressions:
        return model
    last = max(suppressions, key=lambda node: index.positions[node.id])
    replaced = {last.inputs[0], *(name for node in downstream(index, last.outputs) for name in writes(node))}
    outputs = (*(info for info in outputs if info.name not in replaced), ValueInfo(last.inputs[0]))
    return replace(model, graph=replace(model.graph, outputs=outputs))


def _is_join_of(whole: Any, first: Any, second: Any, noise: float) -> bool:
    """Whether `whole` is the other two joined along any axis, or equals both because no sample affects it.

    Kernels add up in another order for another batch size, so values may be off by `noise` of the largest.
    """
    import numpy as np

    tolerance = Tolerance()
    if whole.dtype.kind == "f":
        largest = max(float(abs(part[np.isfinite(part)]).max(initial=0)) for part in (first, second))
        tolerance = Tolerance(0, noise * largest + 1e-6)

    def agrees(one: Any, other: Any) -> bool:
        return compare(("", ""), one, other, tolerance).agrees

    if agrees(first, whole) and agrees(second, whole):
        return True
    if whole.ndim > first.ndim and first.shape == second.shape:
        return any(agrees(np.stack([first, second], axis), whole) for axis in range(first.ndim + 1))
    splits = (np.split(whole, [size], axis) for axis, size in enumerate(first.shape[: whole.ndim]))
    return any(agrees(first, head) and agrees(second, tail) for head, tail in splits)


def _find_mixing_nodes(model: Model, axes: Mapping[str, int], outputs: Sequence[str]) -> list[Node]:
    """The first node on the way to these outputs that mixes the samples of a batch, if shapes show one."""
    index = main_site(model).index
    shapes = {}
    for name, axis in axes.items():
        dims = dims_of(index.inputs[name].type) or ()
        shapes[name] = (*dims[:axis], Dim(symbol=BATCH_SYMBOL), *dims[axis + 1 :])
    types = infer(model, shapes=shapes).types.inferred[model.graph.id]
    needed = upstream(index, outputs)
    for node in model.graph.nodes:
        if node in needed and node not in SHAPE_READING and _mixes_samples(node, types):
            return [node]
    return []


def _mixes_samples(node: Node, types: Mapping[str, Type]) -> bool:
    """Whether a node that reads the batch axis drops it, or normalizes along it."""
    input_dims = [dim for name in reads(node) for dim in dims_of(types.get(name)) or ()]
    shapes = [dims_of(types.get(name)) for name in writes(node)]
    if not any(map(_is_batch, input_dims)) or not shapes or None in shapes:
        return False
    if all(dim.size is not None for shape in shapes for dim in shape or ()):
        return True
    attribute = node.attribute("axis")
    axis = (attribute.i or 0) if attribute else -1
    along = (shapes[0] or ())[axis:][:1]
    return node in _MIXING_ALONG_AXIS and any(map(_is_batch, along))


def _is_batch(dim: Dim) -> bool:
    return BATCH_SYMBOL in (dim.symbol or "")
