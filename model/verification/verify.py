"""Comparing the outputs of two models over many trials, and saying what that does and does not show."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

from onnxgraft.model.execution.compare import Comparison, Tolerance, compare
from onnxgraft.model.execution.half_precision import emulate_float16
from onnxgraft.model.execution.input_generation import (
    Feeds,
    check_setting_names,
    generate_feeds,
    symbol_sizes_of,
)
from onnxgraft.model.execution.providers import CPU
from onnxgraft.model.execution.random_nodes import calm_random_nodes
from onnxgraft.model.execution.runner import RunError, Runner, open_runner
from onnxgraft.model.execution.runtimes.target_runner import open_target_runner
from onnxgraft.model.execution.samples.reader import Samples
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.execution.target_names import parse_target
from onnxgraft.model.execution.turns import take_turns_if_large
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.formatting import join_words, quote_list
from onnxgraft.model.graph.index import index_of, writes
from onnxgraft.model.graph.reachability import downstream
from onnxgraft.model.graph.records import Model
from onnxgraft.model.verification.criteria import Budget as Budget
from onnxgraft.model.verification.criteria import Criteria, choose_criteria
from onnxgraft.model.verification.evidence import Evidence, Witness, has_nan
from onnxgraft.model.verification.first_difference import find_first_difference
from onnxgraft.model.verification.gaps import describe_ignored_inputs, find_ignored_inputs, list_gaps
from onnxgraft.model.verification.kept_branch import find_kept_branch
from onnxgraft.model.verification.layer_errors import measure_layer_errors
from onnxgraft.model.verification.near_ties import decides_on_scores, share_scores
from onnxgraft.model.verification.nonfinite import find_new_non_finite
from onnxgraft.model.verification.overflow import find_first_overflow
from onnxgraft.model.verification.paired_run import PairedRun, errors_in
from onnxgraft.model.verification.paired_seeds import seed_both_models
from onnxgraft.model.verification.report import TrialReport as TrialReport
from onnxgraft.model.verification.report import Verification as Verification
from onnxgraft.model.verification.run import deployment_notes
from onnxgraft.model.verification.trial_runs import (
    SampleSource,
    read_samples,
    run_made_up_trials,
    run_samples,
)
from onnxgraft.model.verification.value_pairing import ValuePairing

_INCONCLUSIVE = "The comparison is inconclusive."


def verify(
    first: Model,
    second: Model,
    settings: RunSettings | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    samples: SampleSource | str | PathLike[str] | None = None,
    budget: Budget | None = None,
    layers: bool = False,
) -> Verification:
    """Run both models on the same inputs, without onnxruntime's optimizations, and compare their outputs.

    Renamed inputs and outputs are followed, and either model may be a part that was cut out of the other.

    Args:
        rtol: With `atol`, a tolerance for each element. Either replaces the limits that fit the precision.
        samples: Real inputs, in place of made-up trials: `Samples`, their path, or feeds for each.
        budget: Limits on each output's error, in place of those that fit the precision.
        layers: Also measure each layer's error.
    """
    names = "the first model", "the second model"
    tolerance = Tolerance(rtol, atol)
    return verify_titled(
        first,
        second,
        settings or RunSettings(),
        tolerance,
        names,
        samples=samples,
        budget=budget,
        layers=layers,
    )


def verify_titled(
    first: Model,
    second: Model,
    settings: RunSettings,
    tolerance: Tolerance,
    titles: tuple[str, str],
    *,
    samples: SampleSource | str | PathLike[str] | None = None,
    budget: Budget | None = None,
    layers: bool = False,
) -> Verification:
    """`verify`, with `titles` for what messages call the models."""
    settings = settings if settings.optimization == "none" else replace(settings, optimization="auto")
    if isinstance(samples, str | PathLike):
        samples = Samples(Path(samples))
    elif isinstance(samples, Iterator) and (layers or decides_on_scores(second)):
        samples = list(samples)  # they are read more than once
    target = parse_target(settings.target) if settings.target else None
    if target:
        first, second = calm_random_nodes(first), calm_random_nodes(second)
    try:
        check_setting_names(settings, first, second)
        with open_runner(settings) as one, open_target_runner(settings) as other:
            take_turns_if_large((one, other), (first, second))
            pairing = ValuePairing(first, second, titles)
            if pairing.outputs:
                criteria = choose_criteria(first, second, tolerance, budget, target)
                verifier = _Verifier((one, other), pairing, criteria)
                verifier.run_trials(samples)
                found = verifier.excuse_near_ties(verifier.conclude(), samples)
                found = verifier.measure_layers(found, samples) if layers else found
            else:
                ones, others = (quote_list(model.graph.output_names or ["none"]) for model in pairing.models)
                reason = f"The models have no output in common: one has {ones}, and the other {others}."
                found = Verification("unverified", f"{_INCONCLUSIVE} {reason}")
    except RunError as error:
        found = Verification("unverified", f"Could not verify. {error}", node=error.node)
    except FileError as error:
        found = Verification("unverified", f"Could not verify. {error}")
    return replace(found, has_layers=layers)


class _Verifier:
    """One comparison: first the trials are run, and then `conclude` gives the verdict."""

    def __init__(self, runners: tuple[Runner, Runner], pairing: ValuePairing, criteria: Criteria) -> None:
        self._runners, self._pairing, self._criteria = runners, pairing, criteria
        self._seeded = seed_both_models(pairing, runners[0].settings.seed)
        first, second = self._seeded.models
        if runners[0].settings.provider == CPU:  # which would compute float16 in float32
            first = emulate_float16(first)
            second = second if runners[1].settings.target else emulate_float16(second)
        self._paired = PairedRun(runners, pairing, (first, second))
        self._leader = pairing.models[self._paired.lead]
        self._kept_branch = find_kept_branch(self._paired, pairing, criteria)
        self._paired.given |= self._kept_branch
        self._evidence = Evidence(self._paired, pairing, criteria)
        self._notes: list[str] = []  # gaps that running the trials showed

    def run_trials(self, samples: SampleSource | None) -> None:
        if samples is None:
            run_made_up_trials(self._paired, self._pairing, self._evidence, self._criteria)
        else:
            self._notes += run_samples(self._paired, self._pairing, self._evidence, samples)

    def excuse_near_ties(self, found: Verification, samples: SampleSource | None) -> Verification:
        """Verify differing models again on shared scores, unless their very decisions have a budget."""
        has_top1_budget = self._criteria.budget.min_top1 is not None
        if found.verdict != "different" or self._evidence.fault or has_top1_budget:
            return found
        with suppress(RunError):
            if shared := share_scores(self._pairing):
                pairing = ValuePairing(*shared.models, self._pairing.titles)
                verifier = _Verifier(self._runners, pairing, self._criteria)
                verifier.run_trials(samples)
                return shared.overrule(found, verifier.conclude())
        return found

    def measure_layers(self, found: Verification, samples: SampleSource | None) -> Verification:
        """Add the layers' errors: on the samples, or else on the trial that differs, or the first."""
        paired, witness = self._paired, self._evidence.witness
        runs = witness.runs if witness and not found else self._evidence.first_runs
        if not runs:
            return found

        def iter_feeds() -> Iterator[Feeds]:
            if samples is None:
                yield runs[0].feeds
                return
            for _, feeds in read_samples(paired, self._pairing, samples):
                yield runs[0].feeds | (paired.translate(feeds) if paired.lead else feeds)

        settings = self._runners[0].settings
        for runner in self._runners:
            runner.close()
        try:
            layers = measure_layer_errors(*self._pairing.models, iter_feeds, settings)
        except RunError as error:
            return replace(found, gaps=(*found.gaps, f"The layers could not be measured. {error}"))
        return replace(found, layers=tuple(layers))

    def conclude(self) -> Verification:
        pairing, evidence = self._pairing, self._evidence
        comparisons = evidence.conclude_outputs()
        # Outputs that were paired by position alone, and differ, may simply be different outputs.
        unrelated = [
            output
            for output in comparisons
            if not output.agrees and (output.name, output.other_name) in pairing.guessed
        ]
        outputs = tuple(output for output in comparisons if output not in unrelated)
        is_different = bool(evidence.fault) or not all(output.agrees for output in outputs)
        doubt = "" if is_different else self._reason_to_doubt(outputs, bool(unrelated))
        found = Verification(
            "unverified",
            f"{_INCONCLUSIVE} {doubt}",
            outputs,
            tuple(self._list_gaps(outputs, unrelated)),
            evidence.list_trials(outputs_agree=all(output.agrees for output in comparisons)),
            self._criteria.precision,
            str(self._criteria),
        )
        if is_different:
            found = self._explain_difference(found)
        with errors_in(pairing.titles[1]):
            notes = list(deployment_notes(self._runners[1], pairing.models[1]))
        found = replace(found, gaps=(*found.gaps, *(f"In {pairing.titles[1]}: {note}" for note in notes)))
        if is_different or doubt:
            return found
        subject = "The output agrees" if len(outputs) == 1 else f"The {len(outputs):,} outputs agree"
        message = f"{subject}, as far as was covered." if found.gaps else f"{subject}."
        return replace(found, verdict="same", message=message)

    def _list_gaps(self, outputs: Sequence[Comparison], unrelated: Sequence[Comparison]) -> Iterator[str]:
        for output in unrelated:
            yield f"{output.name!r} and {output.other_name!r} stand in the same position and differ."
        if self._evidence.first_runs:
            yield from list_gaps(self._pairing, self._paired, self._evidence, outputs)
        if self._kept_branch:
            values = join_words(f"{name!r} is {value}" for name, value in self._kept_branch.items())
            yield f"Any case but that {values}, which is the one that {self._pairing.titles[1]} keeps."
        yield from self._notes
        yield from self._seeded.gaps()

    def _reason_to_doubt(self, agreeing: Sequence[Comparison], has_unrelated: bool) -> str:
        """Why the models do not pass although no paired output differs, or else empty."""
        if not agreeing:
            return "The models have no output in common."
        if has_unrelated:  # one of them may be a renamed output that went wrong
            return "Some outputs match neither by name nor by structure. Give them one name to compare them."
        if not any(output.is_informative for output in agreeing):
            return "The outputs are empty, NaN or Inf on these inputs. Give real ones."
        if reason := self._reason_to_doubt_ending(agreeing):
            return reason
        criteria = self._criteria
        is_top1_alone = (
            criteria.budget == Budget(min_top1=criteria.budget.min_top1) and not criteria.tolerance
        )
        if criteria.budget and is_top1_alone and all(math.isnan(output.top1) for output in agreeing):
            return "No output holds logits, so there is no top-1 agreement. Set a least SNR or cosine."
        if constant := self._find_constant_outputs():
            names = quote_list(constant)
            return f"The outputs do not depend on the inputs: no trial changed {names}. Give real samples."
        return ""

    def _reason_to_doubt_ending(self, agreeing: Sequence[Comparison]) -> str:
        """If just inner values of the second model were compared, its outputs must be sound."""
        graph, runs = self._pairing.models[1].graph, self._evidence.first_runs
        compared = [output.other_name for output in agreeing]
        if not runs or not set(compared).isdisjoint(graph.output_names):
            return ""
        opening = f"No output of {self._pairing.titles[1]} was compared, and"
        if names := [name for name in graph.output_names if has_nan([runs[1].values[name]])]:
            return f"{opening} there is NaN in {quote_list(names)}."
        following = {name for node in downstream(index_of(graph), compared) for name in writes(node)}
        if following.isdisjoint(graph.output_names):
            return f"{opening} none is computed from {quote_list(compared)}."
        return ""

    def _find_constant_outputs(self) -> Sequence[str]:
        """The outputs that other values of the inputs do not change, if none does. Else nothing."""
        evidence, settings = self._evidence, self._paired.settings
        if not evidence.first_runs or not evidence.list_constant_outputs():
            return []
        fed = evidence.first_runs[self._paired.lead].feeds
        sizes, has_tried = symbol_sizes_of(self._leader, fed), False
        for seed in range(settings.seed + 1, settings.seed + 4):
            with suppress(RunError):
                others = replace(settings, feeds=self._kept_branch, dims=sizes, seed=seed)
                feeds = next(generate_feeds(self._leader, others))
                if not all(
                    compare(("", ""), fed[name], feeds[name], Tolerance(0, 0)).agrees for name in feeds
                ):
                    evidence.note_variation(self._paired.run(feeds))
                    has_tried = True
            if not evidence.list_constant_outputs():
                break
        return evidence.list_constant_outputs() if has_tried else []

    def _explain_difference(self, found: Verification) -> Verification:
        """Give the verdict on models that differ, with where and why as far as that can be found."""
        pairing, witness, fault = self._pairing, self._evidence.witness, self._evidence.fault
        wrong = [output.other_name for output in found.outputs if not output.agrees]
        sentences = []
        if wrong and witness:
            tolerance = self._criteria.for_inner_values
            if self._seeded.unpaired or not self._paired.is_repeatable(witness.runs, tolerance):
                doubt = "The outputs differ, but randomness that cannot be seeded alike hides why."
                return replace(found, message=f"{_INCONCLUSIVE} {doubt}")
            subject = (
                "The output"
                if len(found.outputs) == 1
                else f"{len(wrong):,} of {len(found.outputs):,} outputs"
            )
            sentences.append(f"{subject} {'differs' if len(wrong) == 1 else 'differ'}.")
            if any(trial.outcome == "agrees" for trial in found.trials):
                sentences.append(f'That shows in the trial "{witness.label}".')
            sentences += list(self._evidence.objecting_trials.values())[:1]
            found = self._find_cause(found, witness, wrong, sentences)
        if fault:
            label, error = fault
            sentences.append(f'The trial "{label}" fails in {pairing.titles[1]} only. {error}')
            found = replace(found, node=found.node or error.node)
        if ignored := find_ignored_inputs(pairing):
            sentences.append(describe_ignored_inputs(pairing, ignored))
        guesses = [
            f"The input {one!r} was taken to be {other!r}, by its position."
            for one, other in pairing.inputs
            if (one, other) in pairing.guessed
        ]
        return replace(found, verdict="different", message=" ".join(sentences), gaps=(*found.gaps, *guesses))

    def _find_cause(
        self, found: Verification, witness: Witness, wrong: Sequence[str], sentences: list[str]
    ) -> Verification:
        """Add the first value that differs. A sentence names a node that overflows or makes a new NaN."""
        runs = witness.runs
        first, second = (self._paired.probe(side, self._seeded.models[side], runs) for side in (0, 1))
        before = [runs[0].values[output.name] for output in found.outputs]
        with suppress(RunError):  # the verdict stands without the cause
            overflows = [
                find_first_overflow(probe.runner, probe.model, probe.feeds) for probe in (first, second)
            ]
            if overflows[1] and not overflows[0]:
                sentences.append(str(overflows[1]))
                return replace(found, node=overflows[1].node)
            if overflows[0] and not overflows[1]:
                sentences.append(f"In {self._pairing.titles[0]}: {overflows[0]}")
                return found
        with suppress(RunError):
            if origin := find_new_non_finite(second, before, [runs[1].values[name] for name in wrong]):
                sentences.append(str(origin))
        if any(run.is_split for run in runs):
            return found
        with suppress(RunError):
            tolerance = self._criteria.for_inner_values
            start = find_first_difference(first, second, self._pairing.values, wrong, tolerance)
            return replace(found, first=start)
        return found
