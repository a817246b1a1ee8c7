"""Running models that are too large to stay loaded together.

Their runners take turns: each unloads the others' models before it loads its own. A load costs what the graph
does, since onnxruntime maps the weights. Callers keep the loads few by giving each model several runs a turn.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from onnxgraft.model.execution.providers import CPU
from onnxgraft.model.execution.runner import Runner
from onnxgraft.model.execution.staged_run import count_weight_bytes
from onnxgraft.model.execution.values import leaves
from onnxgraft.model.graph.records import Model

T = TypeVar("T")
MAX_LOADED_BYTES = 1 << 30  # of weights that stay loaded together
_MAX_TURN_BYTES = 128 << 20  # of values that wait for the next model's turn
_MAX_TURN_RUNS = 64


def take_turns_if_large(runners: Sequence[Runner], models: Sequence[Model]) -> None:
    """Make the runners of these models take turns, if they must.

    Those of a target or an accelerator never do, since a load there may compile the model for minutes.
    """
    is_on_cpu = all(runner.settings.provider == CPU and not runner.settings.target for runner in runners)
    if is_on_cpu and sum(map(count_weight_bytes, models)) > MAX_LOADED_BYTES:
        for runner in runners:
            runner.rivals = [other for other in runners if other is not runner]


def group_into_turns(runner: Runner, runs: Iterable[T], values_of: Callable[[T], Any]) -> Iterator[list[T]]:
    """Gather what a runner computes, as many runs at a time as it should do before another has its turn.

    A turn is emptied when the next is asked for, so that two are never held.
    """
    turn: list[T] = []
    held_bytes = 0
    for run in runs:
        turn.append(run)
        if runner.rivals:
            held_bytes += sum(leaf.array.nbytes for leaf in leaves(values_of(run)))
        if not runner.rivals or held_bytes >= _MAX_TURN_BYTES or len(turn) >= _MAX_TURN_RUNS:
            yield turn
            turn.clear()
            held_bytes = 0
    if turn:
        yield turn
