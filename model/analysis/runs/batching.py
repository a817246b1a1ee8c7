"""Whether a model gives for a large batch what another version gives for its parts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnxgraft.model.analysis.runs.comparing import FOR_FLOAT16, Tolerance, compare
from onnxgraft.model.analysis.runs.feeds import Feeds, first_run, padded
from onnxgraft.model.analysis.runs.hints import is_called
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
            masks = {it: padded(one[it]) for it in axes if is_called(it, "mask") and one[it].ndim > 1}
            other, second = first_run(running, single, RunSettings(feeds=shared | masks, seed=1))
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


def in_turns(feeds: Feeds, axes: Mapping[str, int], few: int, many: int) -> Iterator[Feeds]:
    """A batch of `many` as batches of `few`. The last is filled up from the start."""
    for start in range(0, many, few):
        samples = [at % many for at in range(start, start + few)]
        yield feeds | {name: feeds[name].take(samples, axis) for name, axis in axes.items()}


def rejoined(turns: Sequence[Any], like: Any) -> Any:
    """One output of all turns, along the axis on which it falls short of `like`. Without one, the first's."""
    import numpy as np

    first = turns[0]
    if isinstance(first, np.ndarray) and isinstance(like, np.ndarray) and like.ndim == first.ndim:
        short = [axis for axis in range(first.ndim) if first.shape[axis] != like.shape[axis]]
        if len(short) == 1 and all(it.shape == first.shape for it in turns):
            return np.split(np.concatenate(turns, short[0]), [like.shape[short[0]]], short[0])[0]
    return first
