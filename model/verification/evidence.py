"""Gathering what the trials show: errors, failures, and whether the outputs follow the inputs at all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from onnxgraft.model.execution.compare import Comparison, Tolerance, compare, element_kind
from onnxgraft.model.execution.values import leaves
from onnxgraft.model.files.arrays import to_native_dtype
from onnxgraft.model.graph.formatting import quote_list
from onnxgraft.model.verification.criteria import Criteria
from onnxgraft.model.verification.logits import holds_logits
from onnxgraft.model.verification.output_judge import OutputJudge
from onnxgraft.model.verification.padding import Padding, find_masks
from onnxgraft.model.verification.paired_run import PairedRun, Runs, StartedRun, TrialError
from onnxgraft.model.verification.repeated_past import drop_repeated_past
from onnxgraft.model.verification.report import TrialLog, TrialReport
from onnxgraft.model.verification.trials.trial import Trial
from onnxgraft.model.verification.value_pairing import Pair, ValuePairing


class Witness(NamedTuple):
    """A trial that shows a difference."""

    label: str
    runs: Runs


class Evidence:
    """Runs trials, and keeps the values of at most four that are done.

    Attributes:
        first_runs: Those of the first trial that both models ran.
        fault: The first trial that only the second model could not run, and `refusal` the first dropped.
        is_full: For each mask, whether it has never hidden anything.
        gaps: What the variations did not cover.
        objecting_trials: The trials to which the models responded differently, each with a sentence on how.
    """

    def __init__(self, paired: PairedRun, pairing: ValuePairing, criteria: Criteria) -> None:
        self._paired, self._pairing = paired, pairing
        self.padding = Padding(pairing.models[0])
        self.judges = [OutputJudge(pairing, names, criteria, self.padding) for names in pairing.outputs]
        self.first_runs: Runs | None = None
        self.fault: tuple[str, TrialError] | None = None
        self.refusal: tuple[str, TrialError] | None = None
        self.is_full: dict[str, bool] = {}
        self.was_split = False
        self.gaps: list[str] = []
        self._objections: dict[Pair, str] = {}
        self._masks = {name for model in pairing.models for name in find_masks(model)}
        self._log = TrialLog()
        self._witnesses: dict[str, Witness] = {}  # the first for each finding
        self.objecting_trials: dict[str, str] = {}
        self._tolerance = Tolerance(0, 0) if criteria.tolerance not in (None, Tolerance()) else Tolerance()
        self._varying: set[tuple[int, str]] = set()  # outputs that have changed, each with its model's number
        self._judges_noise = not criteria.tolerance
        self._ranks_first_output = criteria.budget.min_top1 is not None

    def run_trials(self, trials: Iterable[Trial]) -> None:
        for trial, started in self._paired.start_all(trials, attrgetter("feeds")):
            self._judge(trial, started, is_extra=False)

    def iter_variations(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Runs]]:
        """Run and judge variations of the baseline, and note what they leave uncovered.

        Yields those whose outputs were compared.
        """
        for trial, started in self._paired.start_all(trials, attrgetter("feeds")):
            runs = self._judge(trial, started, is_extra=True)
            gap = trial.gap if runs else trial.gap_if_skipped
            if gap and not (self.fault and self.fault[0] == trial.label):
                self.gaps.append(gap)
            if runs:
                yield trial, runs

    def run_variations(self, trials: Iterable[Trial]) -> None:
        for _ in self.iter_variations(trials):
            pass

    def _judge(self, trial: Trial, started: StartedRun, *, is_extra: bool) -> Runs | None:
        """Finish and judge one trial. Return its runs, if their outputs were compared.

        Args:
            is_extra: Drop it too if it makes the first model give NaN.
        """
        label = trial.label
        try:
            runs = self._paired.finish(started)
        except TrialError as error:
            self.add_failure(label, error)
            return None
        fed = runs[self._paired.follow if runs[self._paired.lead].is_split else self._paired.lead].feeds
        if is_extra and self.first_runs and self._has_nan(runs) and not self._has_nan(self.first_runs):
            self._log.add(label, fed, "dropped", f"It makes {self._pairing.titles[0]} give NaN.")
            return None
        if not trial.is_comparable and not self._has_nan(runs, 1):
            self._log.add(
                label, fed, "agrees", "Only checked for NaN, since rounding decides the padded places."
            )
            return None
        findings = {}
        for judge in self._prepare_judges(runs):
            drops_past = trial.has_long_past and self._judges_noise
            findings[judge.names[1]] = judge.add(
                drop_repeated_past(runs, judge.names) if drops_past else runs
            )
        wrong = [name for name, finding in findings.items() if finding != "agrees"]
        self._log.add(
            label, fed, "differs" if wrong else "agrees", f"In {quote_list(wrong)}." if wrong else ""
        )
        if wrong:
            worst = "differs" if "differs" in findings.values() else "noisy"
            self._witnesses.setdefault(worst, Witness(label, runs))
        self.was_split |= any(run.is_split for run in runs)
        self._note_masks(runs)
        self.note_variation(runs)
        self.first_runs = self.first_runs or runs
        return runs

    def object_to(self, pair: Pair, reason: str, witness: Witness) -> None:
        """Make an output differ, whatever its errors are."""
        self._objections.setdefault(pair, reason)
        self._witnesses.setdefault("responds", witness)
        self.objecting_trials[witness.label] = f"{reason[0].upper()}{reason[1:]}."

    def conclude_outputs(self) -> list[Comparison]:
        """The figures and the judgement of each output that was compared."""
        outputs = []
        for judge in self.judges:
            if judge.trial_count:
                output, reason = judge.conclude(), self._objections.get(judge.names)
                outputs.append(
                    replace(output, agrees=False, remark=reason) if reason and output.agrees else output
                )
        return outputs

    def add_failure(self, label: str, error: TrialError) -> None:
        self._log.add(label, error.feeds, "fails" if error.is_fault else "dropped", str(error))
        if error.is_fault:
            self.fault = self.fault or (label, error)
        else:
            self.refusal = self.refusal or (label, error)

    def _prepare_judges(self, runs: Runs) -> list[OutputJudge]:
        """The judges. If a top-1 agreement is asked for and no output looks like logits, the first counts."""
        if self._ranks_first_output and not self.first_runs:
            model, values = self._pairing.models[0], runs[0].values
            names = [judge.names[0] for judge in self.judges]
            self.judges[0].is_logits = not any(holds_logits(model, name, values[name]) for name in names)
        return self.judges

    def _has_nan(self, runs: Runs, side: int = 0) -> bool:
        return has_nan(runs[side].values[pair[side]] for pair in self._pairing.outputs)

    def _note_masks(self, runs: Runs) -> None:
        import numpy as np

        for run in runs:
            for name, value in run.feeds.items():
                if name in self._masks and self.is_full.get(name, True):
                    self.is_full[name] = isinstance(value, np.ndarray) and len(np.unique(value)) <= 1

    @property
    def _watched(self) -> list[list[tuple[int, str]]]:
        """The groups of outputs of which one each has to vary.

        If none of the second model's own outputs is compared, its floats are a group too.
        """
        groups = [[(0, name) for name, _ in self._pairing.outputs]]
        own = self._pairing.models[1].graph.output_names
        if self.first_runs and not any(name in own for _, name in self._pairing.outputs):
            values = self.first_runs[1].values
            if floats := [(1, name) for name in own if _holds_floats(values[name])]:
                groups.append(floats)
        return groups

    def note_variation(self, runs: Runs) -> None:
        """See whether any output is other than in the first trial."""
        if not self.first_runs:
            return
        for group in self._watched:
            for side, name in group:
                if not self._varying.isdisjoint(group):
                    break
                if _varies(self.first_runs[side].values[name], runs[side].values[name], self._tolerance):
                    self._varying.add((side, name))

    def list_constant_outputs(self) -> Sequence[str]:
        """The first group of outputs of which none has varied, or else nothing."""
        constant = [group for group in self._watched if self._varying.isdisjoint(group)]
        return [name for _, name in constant[0]] if constant else []

    @property
    def has_shown_difference(self) -> bool:
        return bool(self.fault) or "differs" in self._witnesses

    @property
    def witness(self) -> Witness | None:
        return (
            self._witnesses.get("differs") or self._witnesses.get("responds") or self._witnesses.get("noisy")
        )

    def list_trials(self, *, outputs_agree: bool) -> tuple[TrialReport, ...]:
        """The reports. A trial that was noisier than the rest is no difference if all together agree."""
        reports = []
        for trial in self._log.list_reports():
            if remark := self.objecting_trials.get(trial.label):
                reports.append(replace(trial, outcome="differs", remark=remark))
            elif outputs_agree and trial.outcome == "differs":
                reports.append(replace(trial, outcome="agrees", remark=""))
            else:
                reports.append(trial)
        return tuple(reports)


def has_nan(values: Iterable[Any]) -> bool:
    import numpy as np

    arrays = (to_native_dtype(array) for value in values for _, array in leaves(value))
    return any(array.dtype.kind in "fc" and np.isnan(array).any() for array in arrays)


def _holds_floats(value: Any) -> bool:
    return any(array.size and element_kind(array) == "real" for _, array in leaves(value))


def _varies(before: Any, now: Any, tolerance: Tolerance) -> bool:
    """Whether a value has changed. One that only repeats its elements for a larger batch has not."""
    import numpy as np

    if isinstance(before, np.ndarray) and isinstance(now, np.ndarray) and before.shape != now.shape:
        if not before.size or not now.size or element_kind(before) != "real":
            return set(before.flat) != set(now.flat)
        before, now = (np.array([side.min(), side.max()]) for side in map(to_native_dtype, (before, now)))
    return not compare(("", ""), before, now, tolerance).agrees
