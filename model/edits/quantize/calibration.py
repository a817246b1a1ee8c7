"""Measuring the inputs of layers. Added nodes reduce each to a few numbers, and only totals are kept."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxgraft.model.edits.passes.precision.probes import Probe, Probes
from onnxgraft.model.edits.quantize.layers import Kind, Layer, read_attribute, value_key
from onnxgraft.model.edits.quantize.placement import Range, find_rounded_values
from onnxgraft.model.edits.quantize.preparation import PreparedModel
from onnxgraft.model.execution.made_up_runs import run_on_made_up_inputs
from onnxgraft.model.execution.random_nodes import seed_random_nodes
from onnxgraft.model.execution.runner import LoadError, RunError, Runner, open_runner
from onnxgraft.model.execution.samples.reader import Sample
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.execution.staged_run import prepare_runs
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.operators.element_types import FLOAT

# The rows of a product's statistics. SHARE is a channel's square over the mean square of its row. The last
# two are only for the static mode, and a convolution has one row of its own kind.
MEAN, SHARE, LOW, HIGH = range(4)
TRIAL_SEEDS = range(4)
_MAX_KERNEL_PLACES = 128
_TRIAL_BITS = 5  # of a trial's statistics that are kept, so that other machines find the same


@contextmanager
def naming_errors(sample: Sample) -> Iterator[None]:
    """Put the sample's name before an error that is its fault."""
    try:
        yield
    except LoadError:
        raise
    except RunError as error:
        raise RunError(f"The model fails on the sample {sample.label}. {error}", error.node) from error


class Statistics(NamedTuple):
    """What was seen of the values. Those of a branch that did not run are lacking.

    Args:
        ranges: By a value's key. One that was always 0, as a first state is, has none.
        channels: By a layer's key, some rows with a number for each channel of its input.
    """

    ranges: Mapping[str, Range]
    channels: Mapping[str, Array]


def calibrate(
    runner: Runner, prepared: PreparedModel, samples: Iterable[Sample], is_static: bool
) -> Statistics:
    """Gather the statistics of the samples.

    Raises:
        RunError: The model does not run on one. The message names it.
    """
    probes = _LayerProbes(prepared.model, [layer for layer in prepared.layers if layer.is_linear], is_static)
    model = probes.build_model()
    run = prepare_runs(runner, seed_random_nodes(model, 0)) if model else None
    for sample in samples:
        if run:
            with naming_errors(sample):
                probes.add_outputs(run(sample.feeds))
    return probes.conclude()


def calibrate_on_trial(prepared: PreparedModel, with_products: bool) -> Statistics:
    """Coarse statistics from generated inputs, or none if the model does not run on such.

    Only two kinds depend little on the inputs: which channels of a product are large, and the means in the
    convolutions of pictures.
    """
    products = [layer for layer in prepared.layers if layer.kind is Kind.PRODUCT and with_products]
    planar = [layer for layer in prepared.layers if layer.is_linear and len(layer.weight.dims) == 4]
    probes = _LayerProbes(prepared.model, [*products, *planar], with_ranges=False)
    if model := probes.build_model():
        try:
            with open_runner(RunSettings(optimization="none")) as runner:
                for _, outputs in run_on_made_up_inputs(runner, model, TRIAL_SEEDS):
                    probes.add_outputs(outputs)
        except RunError:
            return Statistics({}, {})
    channels = {}
    for key, rows in probes.conclude().channels.items():
        fractions, exponents = np.frexp(rows)
        channels[key] = np.ldexp(np.rint(np.ldexp(fractions, _TRIAL_BITS)), exponents - _TRIAL_BITS)
        if len(rows) > SHARE:
            channels[key][MEAN] = 0
    return Statistics({}, channels)


class _Subject(NamedTuple):
    """What a probe measures: a value's range, or else the channels of a layer's input."""

    key: str
    layer_keys: tuple[str, ...] = ()
    rows: int = 0


class _LayerProbes(Probes[_Subject]):
    """Each probe starts with the number of elements that it has seen."""

    def __init__(self, model: Model, layers: Iterable[Layer], with_ranges: bool) -> None:
        super().__init__(model)
        self._with_ranges = with_ranges
        self._layers = {layer.node.id: layer for layer in layers}
        self._sharing: dict[tuple[object, ...], list[Layer]] = {}  # layers that read one input alike
        for layer in self._layers.values():
            self._sharing.setdefault(_describe_input(layer), []).append(layer)
        self._rounded = set(_list_rounded(model, self._layers)) if with_ranges else set()
        self._ranges: dict[str, Range] = {}
        self._totals: dict[_Subject, tuple[float, Array]] = {}

    def add_probes(self, site: Site, node: Node) -> Iterator[Probe[_Subject]]:
        layer = self._layers.get(node.id)
        ranged = [name for name in node.outputs if value_key(site, name) in self._rounded]
        if layer and self._sharing[_describe_input(layer)][0] is layer:
            yield self._probe_channels(layer)
            ranged += node.inputs[:1] if self._with_ranges else ()
        for name in ranged:
            flat = self.writer.add("Flatten", name, axis=0)
            limits = [self.writer.add(op_type, flat) for op_type in ("ReduceMin", "ReduceMax")]
            yield Probe(_Subject(value_key(site, name)), self._join(name, limits), 3)

    def _probe_channels(self, layer: Layer) -> Probe[_Subject]:
        is_product, rows, width = layer.kind is Kind.PRODUCT, 1, layer.input_count
        parts = self._measure_rows(layer) if is_product else self._measure_maps(layer)
        if is_product:
            rows = len(parts)
        elif len(parts) > 1:
            width += math.prod(layer.weight.dims[2:])
        keys = tuple(reader.key for reader in self._sharing[_describe_input(layer)])
        joined = self._join(layer.node.inputs[0], parts)
        return Probe(_Subject(layer.input_key, keys, rows), joined, 1 + rows * width)

    def _measure_rows(self, layer: Layer) -> list[str]:
        writer = self.writer
        rows = writer.add(
            "Reshape", layer.node.inputs[0], writer.add_constant("shape", [-1, layer.input_count])
        )
        squares = writer.add("Mul", rows, rows)
        energies = writer.add_with_axes("ReduceMean", squares, [1], keepdims=1)
        shares = writer.add("Div", squares, writer.add("Max", energies, writer.add_constant("tiny", 1e-30)))
        sources = [("ReduceMean", rows), ("ReduceMean", shares)]
        sources += [("ReduceMin", rows), ("ReduceMax", rows)] if self._with_ranges else []
        return [writer.add_with_axes(op_type, source, [0], keepdims=1) for op_type, source in sources]

    def _measure_maps(self, layer: Layer) -> list[str]:
        """Each channel's mean and, with padding, how often each place of the kernel is on the input."""
        writer, node, kernel = self.writer, layer.node, layer.weight.dims[2:]
        maps, places = [node.inputs[0]], math.prod(kernel)
        is_padded = any(read_attribute(node, "pads", [0])) or "SAME" in read_attribute(node, "auto_pad", "")
        if is_padded and places <= _MAX_KERNEL_PLACES:
            corners = writer.add_constant("starts", [0, 0]), writer.add_constant("ends", [1, 1])
            shape = writer.add("Shape", writer.add("Slice", node.inputs[0], *corners))
            ones = writer.add("Expand", writer.add_constant("one", 1.0), shape)
            picks = writer.add_constant(
                "places", np.eye(places, dtype=np.float32).reshape(places, 1, *kernel)
            )
            maps.append(writer.add("Conv", ones, picks))
            geometry = tuple(attribute for attribute in node.attributes if attribute.name != "group")
            writer.nodes[-1] = replace(writer.nodes[-1], attributes=geometry)
        spatial = list(range(2, 2 + len(kernel)))
        means = [writer.add_with_axes("ReduceMean", one, spatial, keepdims=0) for one in maps]
        return [writer.add_with_axes("ReduceMean", rows, [0], keepdims=1) for rows in means]

    def _join(self, name: str, parts: list[str]) -> str:
        size = self.writer.add("Cast", self.writer.add("Size", name), to=FLOAT)
        return self.writer.add("Concat", self.writer.add("Flatten", size, axis=0), *parts, axis=1)

    def add_outputs(self, outputs: Mapping[str, Array]) -> None:
        """Add one run to the totals."""
        for subject, iterations in self.read(outputs):
            for numbers in iterations[iterations[:, 0] > 0].astype(np.float64):
                if not np.isfinite(numbers).all():
                    raise RunError(f"It makes {subject.key!r} NaN or Inf.")
                if subject.layer_keys:
                    self._add_channels(subject, numbers[0], numbers[1:].reshape(subject.rows, -1))
                else:
                    low, high = self._ranges.get(subject.key, numbers[1:])
                    self._ranges[subject.key] = float(min(low, numbers[1])), float(max(high, numbers[2]))

    def _add_channels(self, subject: _Subject, count: float, rows: Array) -> None:
        seen, total = self._totals.get(subject, (0, rows))
        merged = total + (rows - total) * count / (seen + count)
        if len(rows) > HIGH:
            merged[LOW], merged[HIGH] = np.minimum(total[LOW], rows[LOW]), np.maximum(total[HIGH], rows[HIGH])
        self._totals[subject] = seen + count, merged

    def conclude(self) -> Statistics:
        channels: dict[str, Array] = {}
        for subject, (_, total) in self._totals.items():
            channels |= dict.fromkeys(subject.layer_keys, total.astype(np.float32))
        return Statistics({key: span for key, span in self._ranges.items() if any(span)}, channels)


def _describe_input(layer: Layer) -> tuple[object, ...]:
    return (layer.site.graph.id, layer.node.inputs[0]) if layer.kind is Kind.PRODUCT else (layer,)


def _list_rounded(model: Model, integer_ids: Collection[int]) -> Iterator[str]:
    """The keys of the values that are rounded if all layers compute in integers. With fewer, fewer are."""
    for site in all_sites(model):
        for owner in find_rounded_values(site, integer_ids, (), lambda _: True).values():
            yield value_key(site, owner)
