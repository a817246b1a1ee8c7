"""The largest magnitude that each float32 value reaches in a short run on made-up inputs.

No rule can foresee that a trained network, such as T5, simply computes numbers past float16's range. So the
model is run with added nodes that reduce each value to its peak.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from onnxgraft.model.edits.passes.precision.dataflow import Dataflow, Value
from onnxgraft.model.edits.passes.precision.float16_operators import BOUNDED, RANGE_KEEPING
from onnxgraft.model.edits.passes.precision.probes import Probe, Probes
from onnxgraft.model.execution.made_up_runs import run_on_made_up_inputs
from onnxgraft.model.execution.runner import LoadError, RunError, open_runner
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.graph.records import (
    Model,
    Node,
)
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.operators.traits import Operators
from onnxgraft.model.worker import WorkerError

# Nobody asked for this run, so it has to be short.
_MAX_STEPS = 30_000
_MAX_ELEMENTS = 1 << 27
_TIME_LIMIT = 20  # seconds
_NOT_ENLARGING = RANGE_KEEPING - Operators("Expand Tile")


class NotTriedError(Exception):
    """The model could not be tried. The message is a plain reason, to follow "because"."""


def measure_peaks(flow: Dataflow) -> dict[Value, float]:
    """The largest finite magnitude of each value that can grow.

    Raises:
        NotTriedError: The model is too large for a short run, or does not run.
    """
    import numpy as np

    if len(flow.steps) > _MAX_STEPS:
        raise NotTriedError(f"it has over {_MAX_STEPS:,} nodes")
    if _count_most_elements(flow) > _MAX_ELEMENTS:
        raise NotTriedError(f"it computes a value of over {_MAX_ELEMENTS:,} elements")
    probes = _PeakProbes(flow)
    model = probes.build_model()
    if not model:
        return {}
    try:
        with open_runner(RunSettings(optimization="none", time_limit=_TIME_LIMIT)) as runner:
            _, outputs = next(run_on_made_up_inputs(runner, model, range(1), staged_over=0))
    except RunError as error:
        raise NotTriedError(_plain_reason(flow.model, error)) from error
    peaks: dict[Value, float] = defaultdict(float)
    for value, seen in probes.read(outputs):
        peaks[value] = max(peaks[value], float(seen.max(initial=0, where=np.isfinite(seen))))
    return peaks


def _count_most_elements(flow: Dataflow) -> int:
    """The size of the largest value of a known shape. A weight that is only rearranged does not count."""
    computed = (value for value, step in flow.producers.items() if step.op_type not in _NOT_ENLARGING)
    return max((flow.abstract(value).count or 0 for value in computed), default=0)


def _plain_reason(model: Model, error: RunError) -> str:
    """Why a run failed, without onnxruntime's own words. The nodes that measure peaks are never named."""
    if error.is_timeout:
        return f"a run takes over {_TIME_LIMIT} s"
    if isinstance(error.__cause__, WorkerError):
        return "onnxruntime crashes on it"
    subject = "it"
    for site in all_sites(model):
        if error.node and error.node.id in site.index.nodes:
            subject = f"{site.index.nodes[error.node.id]}{site.where}"
    if isinstance(error, LoadError):
        return f"onnxruntime cannot load {subject}"
    return f"{subject} does not run on made-up inputs"


class _PeakProbes(Probes[Value]):
    def __init__(self, flow: Dataflow) -> None:
        super().__init__(flow.model)
        self._watched = {
            value
            for step in flow.steps
            if step.data and step.op_type not in RANGE_KEEPING and step.op_type not in BOUNDED
            for value in step.makes.values()
        }

    def add_probes(self, site: Site, node: Node) -> Iterator[Probe[Value]]:
        """The added nodes are spelled alike in every opset."""
        for name in node.outputs:
            if (site.graph.id, name) in self._watched:
                flat = self.writer.add("Flatten", self.writer.add("Abs", name), axis=0)
                yield Probe((site.graph.id, name), self.writer.add("ReduceMax", flat), 1)
