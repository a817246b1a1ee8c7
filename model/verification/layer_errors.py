"""The error of every layer of a model against another: accumulated, and on exact inputs.

For the latter, the model is cut at every paired value, and its readers are fed the first model's instead.
All layers then run side by side in one model, and none inherits an error from another.

The layers are measured in groups of about `GROUP_BYTES` of values. Each group loads three partial models and
runs every sample on them, so neither memory nor the number of loads grows with the number of samples.
Only models that take turns are loaded again, for each few samples.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from onnxgraft.model.execution import layer_values
from onnxgraft.model.execution.half_precision import emulate_float16
from onnxgraft.model.execution.input_generation import Feeds
from onnxgraft.model.execution.model_file import extract_upstream
from onnxgraft.model.execution.runner import RefusedInputsError, RunError, Runner, open_runner
from onnxgraft.model.execution.runtimes.target_runner import open_target_runner
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.execution.turns import group_into_turns, take_turns_if_large
from onnxgraft.model.files.arrays import element_of
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.names import FreshNames, rename_in_node
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.graph.records import GraphId, Model, Node, ValueInfo
from onnxgraft.model.graph.types import TensorType, Type
from onnxgraft.model.verification.layer_flattening import (
    find_holders,
    inline_functions,
    inline_taken_branches,
)
from onnxgraft.model.verification.layer_inputs import AlignedModels
from onnxgraft.model.verification.layer_noise import NoiseTally
from onnxgraft.model.verification.layer_outputs import find_layer_outputs
from onnxgraft.model.verification.layer_pairing import LayerPair, pair_layers

T = TypeVar("T")


@dataclass(frozen=True)
class LayerError:
    """How far one node of the second model is off, as signal to noise in dB.

    A ratio is infinite where there is no error, and -200 for a NaN or an Inf that only one model has.

    Args:
        node: The node's name, or else that of its first output.
        node_id: That of the node, or of the call or the If in the main graph that holds it.
        snr: With all the error that came from above.
        own_snr: When the node is given the first model's exact inputs.
        value: The value that was measured, and `first_value` its twin. Of several outputs, it is the worst.
    """

    node: str
    node_id: int
    op_type: str
    snr: float
    own_snr: float
    value: str = ""
    first_value: str = ""

    def to_json(self) -> dict[str, Any]:
        """Plain data, with None for a ratio where there is no error."""
        snr, own_snr = (None if ratio == math.inf else ratio for ratio in (self.snr, self.own_snr))
        return {
            "node": self.node,
            "op_type": self.op_type,
            "value": self.value,
            "snr": snr,
            "own_snr": own_snr,
        }


def measure_layer_errors(
    first: Model, second: Model, samples: Callable[[], Iterable[Feeds]], settings: RunSettings
) -> list[LayerError]:
    """The errors of the second model's nodes that have a twin, in topological order.

    Args:
        samples: Gives whole sets of the first model's inputs, and is called once for each group of layers.
            A sample that a model refuses is left out.

    Raises:
        RunError: A model does not load, or the two run on no sample.
    """
    settings = replace(settings, optimization="none")
    with (
        open_runner(settings) as first_runner,
        open_target_runner(settings) as second_runner,
        open_target_runner(settings) as cut_runner,
    ):
        runners = first_runner, second_runner, cut_runner
        take_turns_if_large(runners, (first, second))
        models = _align_flattened(first_runner, first, second, samples, settings)
        holders = find_holders(second, models.second)
        pairs = _pair_on_a_sample(
            first_runner, first_runner if settings.target else second_runner, models, samples()
        )
        meter = _LayerMeter(models, pairs, runners)
        groups = list(_group_by_size(pairs))
        errors: dict[int, LayerError] = {}
        for number, group in enumerate(groups):
            progress.report(number, len(groups))
            for error in meter.measure(group, samples()):
                other = errors.get(error.node_id, error)
                worst = min(other, error, key=lambda output: output.own_snr)
                errors[error.node_id] = replace(worst, snr=min(other.snr, error.snr))
    return [replace(error, node_id=holders.get(node_id, node_id)) for node_id, error in errors.items()]


def _align_flattened(
    runner: Runner, first: Model, second: Model, samples: Callable[[], Iterable[Feeds]], settings: RunSettings
) -> AlignedModels:
    """Line the models up, with their calls inlined, and the branches that all samples take."""
    models = AlignedModels(inline_functions(first), inline_functions(second), settings)
    while True:
        first = inline_taken_branches(runner, models.first, samples())
        second = inline_taken_branches(runner, models.second, models.translate_all(runner, samples()))
        if first is models.first and second is models.second:
            return models
        models = AlignedModels(first, second, settings)


def _pair_on_a_sample(
    first_runner: Runner, second_runner: Runner, models: AlignedModels, samples: Iterable[Feeds]
) -> list[LayerPair]:
    """Pair the layers on the first sample that both models take."""
    refusal = RunError("There is no sample to measure the layers on.")
    for feeds in samples:
        try:
            firsts = find_layer_outputs(first_runner, models.first, feeds)
            seconds = find_layer_outputs(second_runner, models.second, models.translate(first_runner, feeds))
        except RefusedInputsError as error:
            refusal = error
        else:
            return pair_layers(firsts, seconds, models.new_names)
    raise refusal


def _group_by_size(pairs: Sequence[LayerPair]) -> Iterator[list[LayerPair]]:
    group: list[LayerPair] = []
    group_bytes = 0
    for pair in pairs:
        pair_bytes = math.prod(pair.first.sketch.shape) * pair.first.sketch.dtype.itemsize
        if group and group_bytes + pair_bytes > layer_values.GROUP_BYTES:
            yield group
            group, group_bytes = [], 0
        group.append(pair)
        group_bytes += pair_bytes
    if group:
        yield group


class _LayerMeter:
    """Measures groups of layers. The runners are for the first model, the second, and the second when cut."""

    def __init__(self, models: AlignedModels, pairs: Sequence[LayerPair], runners: Sequence[Runner]) -> None:
        self._models = models
        self._first_runner, self._second_runner, self._cut_runner = runners
        names = FreshNames(models.second)
        new_inputs = {name: names.take(f"{name}_exact") for pair in pairs for name in pair.second.names}
        self._fed = {new_inputs[name]: pair for pair in pairs for name in pair.second.names}
        self._cut = self._cut_at(new_inputs)

    def _cut_at(self, new_inputs: dict[str, str]) -> Model:
        """The second model, in which the readers of these values read new inputs instead."""
        import numpy as np

        def rewire(node: Node) -> Node:
            return replace(rename_in_node(node, new_inputs, {}), outputs=node.outputs)

        graph = self._models.second.graph
        inputs = [
            ValueInfo(name, Type(TensorType(element_of(np.empty(0, pair.second.sketch.dtype)))))
            for name, pair in self._fed.items()
        ]
        nodes = tuple(map(rewire, graph.nodes))
        cut = replace(graph, nodes=nodes, inputs=(*graph.inputs, *inputs), id=GraphId())
        return replace(self._models.second, graph=cut)

    def measure(self, group: Sequence[LayerPair], samples: Iterable[Feeds]) -> Iterator[LayerError]:
        names = [pair.second.name for pair in group]
        second, cut = _extract(self._models.second, names), _extract(self._cut, names)
        fed = {name: self._fed[name] for name in cut.graph.input_names if name in self._fed}
        first_names = [pair.first.name for pair in (*group, *fed.values())]
        first = _extract(self._models.first, [*first_names, *self._models.computed_inputs])
        accumulated, own = ([NoiseTally() for _ in group] for _ in range(2))

        def run_first(feeds: Feeds) -> tuple[Feeds, Feeds]:
            expected = layer_values.run_part(self._first_runner, first, feeds)
            return expected, self._models.translate(self._first_runner, feeds | expected)

        def run_second(expected: Feeds, feeds: Feeds) -> tuple[Feeds, Feeds]:
            actual = layer_values.run_part(self._second_runner, second, feeds)
            _add_errors(accumulated, group, expected, actual)
            return expected, feeds

        def run_cut(expected: Feeds, feeds: Feeds) -> None:
            exact = {
                name: pair.second.encode(pair.first.decode(expected[pair.first.name]))
                for name, pair in fed.items()
            }
            _add_errors(own, group, expected, layer_values.run_part(self._cut_runner, cut, feeds | exact))

        for turn in group_into_turns(self._first_runner, _run_each(run_first, zip(samples)), list):
            taken = list(_run_each(run_second, turn))
            list(_run_each(run_cut, taken))
            taken.clear()
        for (twin, output), total, alone in zip(group, accumulated, own, strict=True):
            if alone.sample_count:
                node = output.node
                yield LayerError(
                    label_of(node), node.id, node.op_type, total.snr, alone.snr, output.name, twin.name
                )


def _run_each(run: Callable[..., T], samples: Iterable[tuple[Feeds, ...]]) -> Iterator[T]:
    """Yield what `run` gives for each sample's arguments, unless a model refuses them."""
    for arguments in samples:
        progress.check_cancelled()
        with suppress(RefusedInputsError):
            yield run(*arguments)


def _extract(model: Model, names: Sequence[str]) -> Model:
    return emulate_float16(extract_upstream(model, list(dict.fromkeys(names))))


def _add_errors(
    tallies: Sequence[NoiseTally], group: Sequence[LayerPair], expected: Feeds, actual: Feeds
) -> None:
    for tally, (first, second) in zip(tallies, group, strict=True):
        tally.add(first.decode(expected[first.name]), second.decode(actual[second.name]))
