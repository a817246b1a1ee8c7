"""Comparing many candidates with one model, whose outputs are computed only once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from typing import Any

from onnxgraft.model.edits.quantize.calibration import naming_errors
from onnxgraft.model.execution.compare import Comparison, ErrorTally, Tolerance
from onnxgraft.model.execution.half_precision import emulate_float16
from onnxgraft.model.execution.input_generation import Feeds, fit_to_input
from onnxgraft.model.execution.providers import CPU
from onnxgraft.model.execution.random_nodes import find_random_nodes, seed_random_nodes
from onnxgraft.model.execution.runner import Runner, open_runner
from onnxgraft.model.execution.samples.reader import Sample
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.execution.staged_run import LARGE_MODEL_BYTES, count_weight_bytes, prepare_runs
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.tuning.sample_store import Spool
from onnxgraft.model.verification.criteria import Budget, choose_criteria
from onnxgraft.model.verification.logits import LogitTally, find_last_layer, holds_logits
from onnxgraft.model.verification.near_ties import SharedScores, decides_on_scores, share_scores
from onnxgraft.model.verification.output_judge import OutputJudge
from onnxgraft.model.verification.padding import Padding
from onnxgraft.model.verification.paired_run import ModelRun, Runs
from onnxgraft.model.verification.run import with_outputs
from onnxgraft.model.verification.value_pairing import ValuePairing

_BROKEN = 1e6  # the noise of an output with a new NaN or Inf
_TIMED_RUNS = 5
_TITLES = "the model", "the result"


class Meter:
    """Judges candidates as `verify` does.

    Behind an NMS or a TopK, the least error reorders the rows. So both models decide on the same scores, and
    those scores are judged as further outputs.

    Attributes:
        runner: Runs models as they are, without onnxruntime's optimizations.
        is_large: Whether models run in stages. They are then not run with optimizations.
    """

    def __init__(self, source: Model, settings: RunSettings, resources: ExitStack) -> None:
        self._source, self._settings, self._resources = source, settings, resources
        self.runner = resources.enter_context(open_runner(replace(settings, optimization="none")))
        self.is_large = count_weight_bytes(source) >= LARGE_MODEL_BYTES
        self._optimizing_runner: Runner | None = None
        self._pairing = ValuePairing(source, source, _TITLES)
        self._has_near_ties = decides_on_scores(source)
        self._padding = Padding(source)
        self._expected: dict[tuple[Model, Spool[Sample]], Spool[ModelRun]] = {}
        self._unranked = _drop_softmax(source)

    def compare(
        self, model: Model, spools: Sequence[Spool[Sample]], budget: Budget, *, optimized: bool = False
    ) -> list[Comparison]:
        """Each output's error over all samples. It agrees if it meets the budget, or else is not ruined."""
        criteria = choose_criteria(self._source, model, Tolerance(), budget)
        counts_decisions = budget.min_top1 is not None
        pairing, all_runs = self._run_both(self._source, model, spools, optimized, counts_decisions)
        judges = [OutputJudge(pairing, names, criteria, self._padding) for names in pairing.outputs]
        for number, runs in enumerate(all_runs):
            if not number and counts_decisions:
                judges[0].is_logits = not self._find_logits(runs[0].values)
            for judge in judges:
                judge.add(runs)
        return [judge.conclude() for judge in judges]

    def measure_noise(self, model: Model, samples: Spool[Sample]) -> float:
        """Noise over signal, summed over the outputs. That of logits counts around their mean too.

        It is taken before a last Softmax, behind which a few near ties would decide it.
        """
        pairing, all_runs = self._run_both(self._unranked, _drop_softmax(model), [samples])
        errors = {name: ErrorTally() for name, _ in pairing.outputs}
        spreads: dict[str, LogitTally] = {}
        for expected, actual in all_runs:
            for name, tally in errors.items():
                tally.add(expected.values[name], actual.values[name], Tolerance(min_snr=0))
            for name in self._find_logits(expected.values):
                spread = spreads.setdefault(name, LogitTally())
                spread.add(expected.values[name], actual.values[name], -1, measures_spread=True)
        if any(tally.one_sided for tally in errors.values()):
            return _BROKEN
        tallies: list[ErrorTally | LogitTally] = [*errors.values(), *spreads.values()]
        mismatches = sum(bool(tally.mismatch) for tally in errors.values())
        return min(mismatches + sum(tally.noise / tally.signal for tally in tallies if tally.signal), _BROKEN)

    def measure_seconds(self, model: Model, sample: Sample) -> float:
        """The time of one run as it would be deployed, or NaN for a large model."""
        if self.is_large:
            return math.nan
        return self._optimizing().run(model, _fit_feeds(model, sample.feeds), repeats=_TIMED_RUNS).seconds

    def _find_logits(self, values: dict[str, Any]) -> list[str]:
        return [name for name, _ in self._pairing.outputs if holds_logits(self._source, name, values[name])]

    def _run_both(
        self,
        source: Model,
        model: Model,
        spools: Sequence[Spool[Sample]],
        optimized: bool = False,
        counts_decisions: bool = False,
    ) -> tuple[ValuePairing, Iterator[Runs]]:
        """The outputs to compare, and both models' runs on each sample."""
        may_share = self._has_near_ties and not counts_decisions
        if may_share and (shared := share_scores(ValuePairing(source, model, _TITLES))):
            pairing = ValuePairing(shared.models[0], shared.models[0], _TITLES)
            return pairing, self._run_on_shared_scores(shared, spools, optimized)
        return self._pairing, self._run_apart(source, model, spools, optimized)

    def _run_on_shared_scores(
        self, shared: SharedScores, spools: Sequence[Spool[Sample]], optimized: bool
    ) -> Iterator[Runs]:
        giver, taker = shared.giver, 1 - shared.giver
        giving = with_outputs(shared.models[giver], shared.fed)
        for samples in spools:
            given: Spool[ModelRun] = Spool()
            with closing(given):
                for run in self._run(giving, [samples], optimized and giver == 1):
                    given.append(run)
                fed = (
                    Sample(sample.label, run.values | sample.feeds)
                    for sample, run in zip(samples, given, strict=True)
                )
                taken = self._run(shared.models[taker], [fed], optimized and taker == 1)
                for runs in zip(given, taken, strict=True):
                    yield runs[giver], runs[taker]

    def _run_apart(
        self, source: Model, model: Model, spools: Sequence[Spool[Sample]], optimized: bool
    ) -> Iterator[Runs]:
        for samples in spools:
            if (source, samples) not in self._expected:
                expected: Spool[ModelRun] = self._resources.enter_context(closing(Spool()))
                for run in self._run(source, [samples], optimized=False):
                    expected.append(run)
                self._expected[source, samples] = expected
        all_expected = chain.from_iterable(self._expected[source, samples] for samples in spools)
        return zip(all_expected, self._run(model, spools, optimized), strict=True)

    def _run(self, model: Model, spools: Sequence[Iterable[Sample]], optimized: bool) -> Iterator[ModelRun]:
        is_random = bool(find_random_nodes(model))
        model = seed_random_nodes(model, self._settings.seed)
        if self._settings.provider == CPU and not optimized:
            model = emulate_float16(model)
        runner = self._optimizing() if optimized else self.runner
        for samples in spools:
            model = replace(model) if is_random else model  # a copy is loaded anew, and draws from the start
            run = prepare_runs(runner, model, 0 if self.is_large else 2 * LARGE_MODEL_BYTES)
            for sample in samples:
                progress.check_cancelled()
                with naming_errors(sample):
                    feeds = _fit_feeds(model, sample.feeds)
                    values = feeds | run(feeds)
                yield ModelRun(feeds, {name: values[name] for name in model.graph.output_names})

    def _optimizing(self) -> Runner:
        if not self._optimizing_runner:
            settings = replace(self._settings, optimization="all")
            self._optimizing_runner = self._resources.enter_context(open_runner(settings))
        return self._optimizing_runner


def _drop_softmax(model: Model) -> Model:
    for output in model.graph.output_names:
        last = find_last_layer(model, output)
        if last and last.is_op("Softmax"):
            model = main_site(model).with_node(replace(last, op_type="Identity", attributes=()))
    return model


def _fit_feeds(model: Model, feeds: Feeds) -> Feeds:
    return {
        info.name: fit_to_input(info, feeds[info.name]) for info in model.graph.inputs if info.name in feeds
    }
