"""Lining up the inputs of two models, so that their layers can be compared on the first one's samples."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from onnxgraft.model.execution.half_precision import emulate_float16
from onnxgraft.model.execution.input_generation import Feeds, generate_feeds
from onnxgraft.model.execution.model_file import extract_upstream
from onnxgraft.model.execution.runner import RefusedInputsError, RunError, Runner
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.files.arrays import dtype_of
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.records import GraphId, Model, ValueInfo
from onnxgraft.model.graph.types import drop_shape
from onnxgraft.model.verification.paired_seeds import seed_both_models
from onnxgraft.model.verification.value_pairing import ValuePairing


class AlignedModels:
    """Two models that are seeded alike, and the way from the first's inputs to the second's.

    Attributes:
        second: If it computes an input of the first, as pre-processing does, it is fed that value instead.
        computed_inputs: The values that the first computes and the second takes as inputs.
        new_names: For values of the first, the names that their twins seem to have in the second.
    """

    def __init__(self, first: Model, second: Model, settings: RunSettings) -> None:
        pairing = ValuePairing(first, second, ("the first model", "the second model"))
        if pairing.batches:
            raise RunError("Layers cannot be compared at different batch sizes. Give both the same one.")
        self._settings = settings
        self.first, self.second = seed_both_models(pairing, settings.seed).models
        self.new_names = pairing.values
        first_inputs, second_inputs = index_of(first.graph).inputs, index_of(second.graph).inputs
        self.computed_inputs = [old for old, _ in pairing.inputs if old not in first_inputs]
        inner = {new: first_inputs[old] for old, new in pairing.inputs if new not in second_inputs}
        if inner:
            self.second = _start_at(self.second, inner)
        fed = index_of(self.second.graph).inputs  # `_start_at` drops those that are no longer read
        self._sources = {
            new: (old, pairing.permutation((old, new), 0)) for old, new in pairing.inputs if new in fed
        }

    def translate(self, runner: Runner, values: Feeds) -> Feeds:
        """The second model's inputs for these of the first. Those that only the second has are made up.

        The first model is run only if `values` lacks one of `computed_inputs`.
        """
        import numpy as np

        if missing := [name for name in self.computed_inputs if name not in values]:
            values = (
                values | runner.run(emulate_float16(extract_upstream(self.first, missing)), values).values
            )
        inputs = index_of(self.second.graph).inputs
        given = {name: value for name, value in self._settings.feeds.items() if name in inputs}
        for name, (source, order) in self._sources.items():
            value, type_ = values[source], inputs[name].type
            if type_ and type_.tensor and isinstance(value, np.ndarray):
                with np.errstate(all="ignore"):
                    value = (value.transpose(order) if order else value).astype(
                        dtype_of(type_.tensor.element)
                    )
            given[name] = value
        try:
            return next(generate_feeds(self.second, replace(self._settings, feeds=given)))
        except RunError as error:
            raise RefusedInputsError(f"In the second model: {error}") from error

    def translate_all(self, runner: Runner, samples: Iterable[Feeds]) -> Iterator[Feeds]:
        """The second model's inputs for each sample that it takes."""
        for feeds in samples:
            with suppress(RefusedInputsError):
                yield self.translate(runner, feeds)


def _start_at(model: Model, values: dict[str, ValueInfo]) -> Model:
    """The model with these inner values as inputs of these types, without the nodes that led to them."""
    graph = model.graph
    inputs = [ValueInfo(name, info.type and drop_shape(info.type)) for name, info in values.items()]
    nodes = tuple(node for node in graph.nodes if values.keys().isdisjoint(node.outputs))
    graph = replace(graph, nodes=nodes, inputs=(*graph.inputs, *inputs), id=GraphId())
    return extract_upstream(replace(model, graph=graph), graph.output_names)
