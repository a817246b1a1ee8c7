"""Whether a model gives for two batches at once what an earlier version gave for each alone."""

from collections.abc import Mapping
from typing import Any

from onnxgraft.model.analysis.runs.comparing import FOR_FLOAT16, Tolerance, compare
from onnxgraft.model.analysis.runs.feeds import first_run
from onnxgraft.model.analysis.runs.seeding import random_nodes
from onnxgraft.model.analysis.summary import summarize
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.words import listed
from onnxgraft.model.runtime.children import TooSlowError
from onnxgraft.model.runtime.runner import RunError, runner
from onnxgraft.model.runtime.settings import RunSettings

_MAX_WEIGHTS = 512 << 20  # bytes; nobody asked for this run, so it has to be short
_SECONDS = 20
_LOOSE = Tolerance(*FOR_FLOAT16)  # kernels add up in another order for another batch size


def batch_fault(single: Model, double: Model, axes: Mapping[str, int]) -> str | None:
    """What goes wrong, empty if nothing does, and None if it cannot be tried. `axes` are the inputs'."""
    import numpy as np

    if random_nodes(single) or summarize(single).weight_bytes > _MAX_WEIGHTS:
        return None
    with runner(RunSettings(time_limit=_SECONDS)) as running:
        try:
            one, first = first_run(running, single, RunSettings())
            shared = {name: value for name, value in one.items() if name not in axes}
            other, second = first_run(running, single, RunSettings(feeds=shared, seed=1))
            both = {name: np.concatenate([one[name], other[name]], axis) for name, axis in axes.items()}
        except (RunError, FileError, ValueError):
            return None
        try:
            together = running.run(double, shared | both).values
        except RunError as error:
            return None if isinstance(error.__cause__, TooSlowError) else str(error)
    wrong = [
        name
        for name, value in together.items()
        if isinstance(value, np.ndarray) and not _joins(value, first.values[name], second.values[name])
    ]
    if not wrong:
        return ""
    return (
        f"Samples that run together do not get the {listed(wrong)} that each got alone. "
        "Something in the model mixes them, or still counts on the old batch size."
    )


def _joins(whole: Any, first: Any, second: Any) -> bool:
    """Along any axis. An output that the samples do not affect may also stay as it is."""
    import numpy as np

    def agrees(one: Any, other: Any) -> bool:
        return compare(("", ""), one, other, _LOOSE).agrees

    if agrees(first, whole) and agrees(second, whole):
        return True
    if whole.ndim > first.ndim and first.shape == second.shape:
        return any(agrees(np.stack([first, second], at), whole) for at in range(first.ndim + 1))
    parts = (np.split(whole, [size], at) for at, size in enumerate(first.shape[: whole.ndim]))
    return any(agrees(first, head) and agrees(second, tail) for head, tail in parts)
