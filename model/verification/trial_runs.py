"""Running the trials of a comparison: the made-up ones, or the user's samples."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from copy import deepcopy
from itertools import chain, islice, starmap
from typing import Any

from onnxgraft.model.execution.input_generation import (
    Feeds,
    check_setting_names,
    generate_feeds,
    symbol_sizes_of,
)
from onnxgraft.model.execution.runner import RunError
from onnxgraft.model.execution.samples.reader import Samples, count_samples, describe_skipped, iter_samples
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.records import Model
from onnxgraft.model.verification.batch_split import find_open_batch, split_batch
from onnxgraft.model.verification.criteria import Criteria
from onnxgraft.model.verification.evidence import Evidence
from onnxgraft.model.verification.paired_run import PairedRun, TrialError
from onnxgraft.model.verification.quantized_range import find_quantized_ranges
from onnxgraft.model.verification.responses import check_responses
from onnxgraft.model.verification.trials.feed_maker import FeedMaker
from onnxgraft.model.verification.trials.new_sizes import try_new_sizes
from onnxgraft.model.verification.trials.own_cache import OwnCache, compute_own_cache
from onnxgraft.model.verification.trials.plan import plan_trials
from onnxgraft.model.verification.trials.trial import Trial
from onnxgraft.model.verification.value_pairing import ValuePairing

SampleSource = Samples | Iterable[Mapping[str, Any]]
_MAX_ROWS_ALONE = 3
_USUAL_TRIALS = 12  # for reporting progress


def run_made_up_trials(
    paired: PairedRun, pairing: ValuePairing, evidence: Evidence, criteria: Criteria
) -> None:
    """Run the baseline, and then its variations. A baseline that is dropped is a RunError."""
    leader, follower = pairing.models[paired.lead], pairing.models[paired.follow]
    is_all_given = paired.sides[paired.lead].inputs.keys() <= paired.given.keys()
    for side, model in enumerate(pairing.models):
        names = {pair[side]: pair[paired.lead] for pair in pairing.inputs}
        for name, limits in find_quantized_ranges(model).items():
            if name in names and names[name] not in paired.given:
                paired.ranges[names[name]] = limits
    progress.report(0, _USUAL_TRIALS)
    own_cache = OwnCache() if criteria.is_exact else compute_own_cache(paired, leader)
    label = "the given inputs" if is_all_given else "made-up inputs"
    evidence.run_trials([Trial(label, own_cache.first_fill)])
    if evidence.refusal:
        raise evidence.refusal[1]
    first_runs, settings = evidence.first_runs, paired.settings
    baseline = first_runs[paired.lead].feeds if first_runs else next(generate_feeds(leader, settings))
    maker = FeedMaker(leader, settings, baseline, is_same_precision=criteria.is_exact, own_cache=own_cache)
    rows = _plan_rows_alone(leader, settings, baseline) if first_runs else ()
    evidence.run_variations(_report_progress(chain(plan_trials(maker, follower), rows), _USUAL_TRIALS, 1))
    if not criteria.is_exact and not evidence.has_shown_difference:
        check_responses(maker, pairing, evidence)
    _run_new_sizes(paired, pairing, evidence)


def _report_progress(trials: Iterable[Trial], total: int, done: int = 0) -> Iterator[Trial]:
    for number, trial in enumerate(trials, done):
        progress.report(number, max(total, number + 1))
        yield trial


def _plan_rows_alone(model: Model, settings: RunSettings, baseline: Feeds) -> Iterator[Trial]:
    """The rows of the baseline's batch one at a time, unless the settings fix that batch."""
    size, axes = find_open_batch(model, baseline)
    if size < 2 or axes.keys() & settings.feeds.keys():
        return
    for number, row in enumerate(islice(split_batch(baseline, axes, 1, size), _MAX_ROWS_ALONE), 1):
        sizes = symbol_sizes_of(model, row)
        if all(sizes.get(symbol, fixed) == fixed for symbol, fixed in settings.dims.items()):
            yield Trial(f"row {number} of {size} alone", row)


def _run_new_sizes(paired: PairedRun, pairing: ValuePairing, evidence: Evidence) -> None:
    """Try the sizes that only the second model takes. A new batch is compared with its rows in the first."""
    if not evidence.first_runs:
        return
    second, feeds = paired.sides[1], evidence.first_runs[1].feeds
    for trial in try_new_sizes(
        second.runner, pairing.models[0], second.coverage.model, pairing.inputs, feeds
    ):
        second.has_retried = True
        if trial.error:
            message = f"In {pairing.titles[1]}: {trial.error}"
            evidence.add_failure(
                trial.label, TrialError(message, trial.error.node, trial.feeds, is_fault=True)
            )
        elif paired.lead == 0:
            renamed = {one: trial.feeds[other] for one, other in pairing.inputs if other in trial.feeds}
            evidence.run_variations([Trial(trial.label, renamed)])


def read_samples(
    paired: PairedRun, pairing: ValuePairing, samples: SampleSource
) -> Iterator[tuple[str, Feeds]]:
    """Each sample's label, and its feeds for the model that leads."""
    if isinstance(samples, Samples):
        for sample in iter_samples(samples, pairing.models[paired.lead], paired.settings):
            yield sample.label, sample.feeds
        return
    for number, feeds in enumerate(samples, 1):
        check_setting_names(RunSettings(feeds=feeds), *pairing.models)
        yield f"sample {number}", paired.adopt(deepcopy(dict(feeds)))  # the caller may refill its arrays


def run_samples(
    paired: PairedRun, pairing: ValuePairing, evidence: Evidence, samples: SampleSource
) -> list[str]:
    """Run every sample, and say which were left out. If none runs, that is a RunError."""
    if isinstance(samples, Samples):
        total, gaps = count_samples(samples), describe_skipped(samples)
    else:
        total, gaps = len(samples) if isinstance(samples, Sized) else 0, []
    evidence.run_trials(_report_progress(starmap(Trial, read_samples(paired, pairing, samples)), total + 1))
    trials = evidence.list_trials(outputs_agree=False)
    if not trials:
        raise RunError("There are no samples.")
    if evidence.refusal:
        label, error = evidence.refusal
        if not evidence.first_runs and not evidence.fault:
            raise RunError(f"No sample runs. The first is {label}. {error}", error.node)
        dropped = sum(trial.count for trial in trials if trial.outcome == "dropped")
        gaps.append(f"{pluralize(dropped, 'sample')} did not run. The first is {label}. {error}")
    return gaps
