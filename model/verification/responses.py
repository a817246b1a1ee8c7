"""Checking that both models respond to their inputs alike, which finds faults smaller than their noise.

Rounding gives the same result for the same numbers. So however coarse a model is, it must not change with
what a mask hides, and it must change with an input that matters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from onnxgraft.model.execution.compare import element_kind
from onnxgraft.model.files.arrays import Array, to_native_dtype
from onnxgraft.model.graph.formatting import quote_list
from onnxgraft.model.graph.records import Model
from onnxgraft.model.verification.criteria import quantizes_dynamically
from onnxgraft.model.verification.evidence import Evidence, Witness
from onnxgraft.model.verification.paired_run import Runs
from onnxgraft.model.verification.trials.contrasts import MaskContrast, contrast_inputs, contrast_masks
from onnxgraft.model.verification.trials.feed_maker import FeedMaker
from onnxgraft.model.verification.value_pairing import Pair, ValuePairing

# All are ratios of sums of squares.
_NEGLIGIBLE = 1e-3  # of the change that it is compared with
_LEAST_MASK_EFFECT = 1e-10  # of the output: float32's rounding
_LEAST_RESPONSE = 1e-3  # of the output: more than its own rounding can swallow
_LEAST_LEVELS = 16  # an output with fewer distinct numbers may stay the same by chance


def check_responses(maker: FeedMaker, pairing: ValuePairing, evidence: Evidence) -> None:
    """Run the contrasting trials, and object to the outputs in which only one model follows a change."""
    for contrast in contrast_masks(maker):
        _check_mask(contrast, pairing, evidence)
    changed_inputs = {trial: names for names, trial in contrast_inputs(maker)}
    for trial, runs in evidence.iter_variations(changed_inputs):
        _check_inputs(changed_inputs[trial], Witness(trial.label, runs), pairing, evidence)


class _MaskResponse(NamedTuple):
    """How much one model's output changes at the visible places.

    Args:
        leak: With the values that the mask hides.
        effect: When the mask is lifted, or infinite if that is too little to go by.
        unrest: When rows only trade places, which rounding alone can change. None without a batch.
    """

    leak: float
    effect: float
    unrest: float | None


def _check_mask(contrast: MaskContrast, pairing: ValuePairing, evidence: Evidence) -> None:
    trials = contrast.masked, contrast.swapped, contrast.unmasked
    all_runs = [runs for _, runs in evidence.iter_variations(trials)]
    if len(all_runs) < len(trials):
        return
    first, second = all_runs[0]
    feeds = second.feeds if first.is_split else first.feeds
    rows = len(contrast.masked.feeds[contrast.name])
    for pair in pairing.outputs:
        outputs = _gather_floats(pair, all_runs)
        if not outputs or outputs[0][0].shape[:1] != (rows,):
            continue
        drop_hidden = partial(evidence.padding.drop, pair[0], feeds)
        responses = [
            _measure_mask_response(values, drop_hidden, has_batch=rows > 1 and not run.is_split)
            for values, run in zip(outputs, all_runs[0], strict=True)
        ]
        for side in (1, 0):
            if _leaks(pairing.models[side], responses[side], responses[1 - side]):
                reason = f"only {pairing.titles[side]} responds to what {contrast.name!r} hides"
                evidence.object_to(pair, reason, Witness(contrast.swapped.label, all_runs[1]))


def _measure_mask_response(
    outputs: Sequence[Array],
    drop_hidden: Callable[[Array, Array], tuple[Array, Array] | None],
    *,
    has_batch: bool,
) -> _MaskResponse:
    import numpy as np

    masked, swapped, unmasked = outputs
    leak, effect, unrest, signal = (
        _measure_change(*(drop_hidden(masked, other) or (masked, other)))
        for other in (swapped, unmasked, np.roll(swapped, -1, 0), np.zeros_like(masked))
    )
    effect = effect if effect > _LEAST_MASK_EFFECT * signal else np.inf
    return _MaskResponse(leak, effect, unrest if has_batch else None)


def _leaks(model: Model, own: _MaskResponse, other: _MaskResponse) -> bool:
    """Whether the model follows hidden values that the other does not, and rounding cannot be why."""
    least_leak = _NEGLIGIBLE * other.effect
    if not (own.leak > least_leak and other.leak < _NEGLIGIBLE * least_leak):
        return False
    if own.unrest is None:
        return not quantizes_dynamically(model)
    return own.unrest < _NEGLIGIBLE * own.leak


def _check_inputs(names: Sequence[str], witness: Witness, pairing: ValuePairing, evidence: Evidence) -> None:
    import numpy as np

    if not evidence.first_runs:
        return
    for pair in pairing.outputs:
        outputs = _gather_floats(pair, [evidence.first_runs, witness.runs])
        if not outputs:
            continue
        (before, after), (other_before, other_after) = outputs
        is_clear = _measure_change(before, after) > _LEAST_RESPONSE * _measure_change(before, 0)
        is_deaf = is_clear and np.array_equal(other_before, other_after)
        if is_deaf and len(np.unique(other_before)) >= _LEAST_LEVELS:
            reason = f"only {pairing.titles[0]} responds to {quote_list(names)}"
            evidence.object_to(pair, reason, witness)


def _gather_floats(pair: Pair, all_runs: Sequence[Runs]) -> list[list[Array]]:
    """An output by model and by trial. Empty, unless all are tensors of floats of one shape."""
    import numpy as np

    outputs = [[runs[side].values[name] for runs in all_runs] for side, name in enumerate(pair)]
    for value in (value for values in outputs for value in values):
        is_floats = isinstance(value, np.ndarray) and element_kind(value) == "real"
        if not is_floats or value.shape != outputs[0][0].shape:
            return []
    return [[to_native_dtype(value) for value in values] for values in outputs]


def _measure_change(before: Array, after: Any) -> float:
    """The sum of the squared differences. With a NaN or an Inf it is NaN, which proves nothing."""
    import numpy as np

    with np.errstate(all="ignore"):
        energy = float(np.square(before.astype(np.float64) - after).sum())
    return energy if np.isfinite(energy) else np.nan
