"""Running two models on the same values, though their inputs may differ in name, layout or batch size.

One model leads: it runs first, on given or made-up inputs. The other follows, and is fed the leader's values.
Each has a runner of its own, so that both stay loaded for any number of trials. Large models take turns
instead: the leader starts several trials, and then the follower finishes them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from onnxgraft.model.execution.compare import Tolerance, compare
from onnxgraft.model.execution.dim_sizes import sizes_or_symbols
from onnxgraft.model.execution.input_generation import Feeds, fit_to_input, run_on_best_inputs
from onnxgraft.model.execution.random_nodes import find_random_nodes
from onnxgraft.model.execution.runner import LoadError, RefusedInputsError, RunError, Runner
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.execution.turns import group_into_turns
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.records import Model, Node, ValueInfo
from onnxgraft.model.graph.types import TensorType, Type, element_info, tensor_in
from onnxgraft.model.verification.batch_split import join_batches, split_batch
from onnxgraft.model.verification.body_coverage import BodyCoverage
from onnxgraft.model.verification.probe import ValueProbe
from onnxgraft.model.verification.run import with_outputs
from onnxgraft.model.verification.value_pairing import ValuePairing
from onnxgraft.model.worker import WorkerError

T = TypeVar("T")


class ModelRun(NamedTuple):
    """One model's part in a trial. If it took the batch in pieces, `feeds` are those of the first piece."""

    feeds: Feeds
    values: dict[str, Any]
    is_split: bool = False


Runs = tuple[ModelRun, ModelRun]  # of the first model and the second


class TrialError(RunError):
    """A trial gave nothing to compare. `is_fault` says that the second model is to blame."""

    def __init__(self, message: str, node: Node | None, feeds: Feeds, *, is_fault: bool = False) -> None:
        super().__init__(message, node)
        self.feeds, self.is_fault = feeds, is_fault


class StartedRun(NamedTuple):
    """A trial that is half done. `leader` is None if only the second model takes its sizes."""

    feeds: Feeds
    leader: ModelRun | TrialError | None

    @property
    def held_values(self) -> list[Feeds]:
        return [self.leader.feeds, self.leader.values] if isinstance(self.leader, ModelRun) else [self.feeds]


class _Side:
    """One of the two models, and the runner in which it is loaded."""

    def __init__(self, runner: Runner, model: Model, title: str, *, is_second: bool) -> None:
        self.runner, self.model, self._title, self._is_second = runner, model, title, is_second
        self.inputs = {info.name: info for info in required_inputs(model)}
        self.coverage = BodyCoverage(model)
        self.has_retried = False  # whether a run may have failed, and drawn random numbers on its way
        self._has_run = False

    def run(self, feeds: Feeds, sizes: Mapping[str, int]) -> ModelRun:
        """Run on these feeds, and on made-up ones for the inputs that they lack."""
        settings = replace(self.runner.settings, feeds=feeds, dims=sizes)
        is_whole = self.inputs.keys() <= feeds.keys()
        self.has_retried |= not is_whole
        try:
            used, result = run_on_best_inputs(self.runner, self.coverage.model, settings, keep_loaded=True)
        except RunError as error:
            self.has_retried = True
            message, has_crashed = f"In {self._title}: {error}", isinstance(error.__cause__, WorkerError)
            is_endless = error.is_timeout and self._is_second
            if isinstance(error, LoadError) or is_endless or (has_crashed and not self._has_run):
                raise RunError(message, error.node) from error
            is_fault = self._is_second and is_whole and (has_crashed or isinstance(error, RefusedInputsError))
            raise TrialError(message, error.node, feeds, is_fault=is_fault) from error
        self._has_run = True
        self.coverage.record(result.values)
        in_order = {name: used[name] for name in self.inputs if name in used}
        return ModelRun(in_order | used, result.values)

    def find_misfits(self, feeds: Feeds) -> dict[tuple[str, int], tuple[int, int]]:
        """The axes of inputs on which the feeds do not have the declared size, each with both sizes."""
        misfits = {}
        for name, info in self.inputs.items():
            dims, shape = sizes_or_symbols(info), getattr(feeds.get(name), "shape", ())
            for axis, dim in enumerate(dims if len(dims) == len(shape) else ()):
                if isinstance(dim, int) and dim != shape[axis]:
                    misfits[name, axis] = dim, shape[axis]
        return misfits


class PairedRun:
    """Runs trials on the paired models, of which `models` are the versions to run.

    Attributes:
        lead: The number of the model that leads, 0 for the first. Trials are feeds for its inputs.
        given: The values that every trial keeps.
        ranges: For some of the leader's inputs, the limits to which their values are clipped.
    """

    def __init__(
        self, runners: tuple[Runner, Runner], pairing: ValuePairing, models: tuple[Model, Model]
    ) -> None:
        self._pairing, self._settings = pairing, runners[0].settings
        self._inputs = [{info.name: info for info in required_inputs(model)} for model in models]
        self._is_random = any(map(find_random_nodes, models))
        self.lead = self._choose_leader()
        self.follow = 1 - self.lead
        # For each input of the follower, the leader's value that feeds it, and how that has to be transposed.
        self._sources: dict[str, str] = {}
        self._permutations: dict[str, list[int]] = {}
        for pair in pairing.inputs:
            if pair[self.follow] in self._inputs[self.follow]:
                self._sources[pair[self.follow]] = pair[self.lead]
            if permutation := pairing.permutation(pair, self.lead):
                self._permutations[pair[self.follow]] = permutation
        if len(self._sources) < len(pairing.inputs):
            raise RunError(
                "Each model takes as an input what the other computes. Compare each with their whole."
            )
        self.given, self._sizes = dict(self._settings.feeds), dict(self._settings.dims)
        self.ranges: dict[str, tuple[float, float]] = {}
        self._computed: list[str] = []  # the leader's inner values that the follower is fed
        for name, source in self._sources.items():
            if source in self._inputs[self.lead]:
                self._share_given_value(self.given, name, source)
                self._share_sizes(name, source)
            elif name in self.given and name not in self._inputs[self.lead]:
                title = pairing.titles[self.lead]
                raise RunError(f"{name!r} is computed in {title}. Give that model's inputs instead.")
            else:
                self._computed.append(source)
        self.sides = []
        for side, (runner, model) in enumerate(zip(runners, models, strict=True)):
            wanted = [pair[side] for pair in pairing.outputs] + (self._computed if side == self.lead else [])
            self.sides.append(
                _Side(runner, with_outputs(model, wanted), pairing.titles[side], is_second=bool(side))
            )

    @property
    def settings(self) -> RunSettings:
        """The settings for making up the leader's inputs."""
        return replace(self._settings, feeds=self.given, dims=self._sizes)

    def _choose_leader(self) -> int:
        """The larger batch leads, or else the whole before its part, or else the one with narrower integers.

        In each case, the leader's values can then be fed to the other model. Floats are rounded for that.
        """
        if batches := self._pairing.batches:
            return int(batches.sizes[1] > batches.sizes[0])
        for side in (1, 0):
            if any(pair[side] not in self._inputs[side] for pair in self._pairing.inputs):
                return side
        first_width, second_width = (
            sum(_type_width(self._inputs[side][pair[side]]) for pair in self._pairing.inputs)
            for side in (0, 1)
        )
        return int(second_width < first_width)

    def _share_given_value(self, given: Feeds, name: str, source: str) -> None:
        """Hand a value that was given for the follower's input `name` to the leader's input `source`."""
        import numpy as np

        if name not in given:
            return
        if name not in self._permutations:
            given.setdefault(source, given[name])
        elif name != source or self.lead == 1:  # under a shared name, it is in the first model's layout
            value = fit_to_input(self._inputs[self.follow][name], given.pop(name))
            given[source] = value.transpose(np.argsort(self._permutations[name]))

    def _share_sizes(self, name: str, source: str) -> None:
        """Give the leader's open dimensions the sizes that are fixed, or were given, for the follower's."""
        dims = sizes_or_symbols(self._inputs[self.lead][source])
        dims = [dims[axis] for axis in self._permutations.get(name, range(len(dims)))]
        for dim, other in zip(dims, sizes_or_symbols(self._inputs[self.follow][name]), strict=False):
            size = other if isinstance(other, int) else self._sizes.get(other)
            if isinstance(dim, str) and size is not None:
                self._sizes.setdefault(dim, size)

    def run(self, feeds: Mapping[str, Any]) -> Runs:
        """Run one trial.

        Raises:
            TrialError: One of the models does not take these feeds.
            RunError: No other trial would run either.
        """
        return self.finish(self._start(feeds))

    def start_all(
        self, trials: Iterable[T], feeds_of: Callable[[T], Mapping[str, Any]]
    ) -> Iterator[tuple[T, StartedRun]]:
        """Yield each trial for the caller to `finish`. If the models take turns, the leader runs ahead."""
        started = ((trial, self._start(feeds_of(trial))) for trial in trials)
        if self._is_random:  # both models have to draw their numbers in step
            yield from started
            return
        for turn in group_into_turns(self.sides[self.lead].runner, started, lambda pair: pair[1].held_values):
            yield from turn

    def _start(self, feeds: Mapping[str, Any]) -> StartedRun:
        """Do the leader's half of a trial."""
        leading, all_feeds = self.sides[self.lead], self.given | dict(feeds)
        if self._is_random and leading.runner.rivals:
            leading.runner.unload()  # since the follower will start at its first draw
        try:
            all_feeds = self._round(all_feeds)
            return StartedRun(all_feeds, self._run_leader(all_feeds))
        except TrialError as error:
            return StartedRun(all_feeds, error)

    def finish(self, started: StartedRun) -> Runs:
        """Do the rest of a trial. It raises as `run` does."""
        runs = self._run_follower(started)
        if self._is_random and any(side.has_retried for side in self.sides):
            # Only a new load puts the two models' random numbers in step again.
            for side in self.sides:
                side.runner.close()
            runs = self._run_follower(self._start(runs[self.follow].feeds | runs[self.lead].feeds))
            for side in self.sides:
                side.has_retried = False
        return runs

    def _run_leader(self, feeds: Feeds) -> ModelRun | None:
        """The leader's run, or None if only the second model takes these sizes."""
        leading = self.sides[self.lead]
        if not self.lead and not self._computed and leading.find_misfits(feeds):
            return None
        leader = leading.run(feeds, self._sizes)
        rounded = self._round(leader.feeds) if leader.feeds.keys() - feeds.keys() else leader.feeds
        return leader if rounded is leader.feeds else leading.run(rounded, self._sizes)

    def _run_follower(self, started: StartedRun) -> Runs:
        feeds, leader = started
        if isinstance(leader, TrialError):
            if leader.is_fault and self._computed:
                leader.is_fault = False  # without the second model, there is nothing to feed the first
            elif leader.is_fault:
                self._run_side(0, self.translate(feeds), {})  # which drops the trial if it fails too
            raise leader
        if not leader:
            return self._run_at_new_size(feeds)
        follower = self._run_side(self.follow, self.translate(leader.values | leader.feeds), leader.values)
        return (leader, follower) if self.lead == 0 else (follower, leader)

    def _run_at_new_size(self, feeds: Feeds) -> Runs:
        """Run a trial whose sizes only the second model takes. A batch goes through the first in pieces."""
        second = self.sides[1].run(self.translate(feeds), self._sizes)
        if not self._find_split(0, feeds):
            raise TrialError(f"It runs in {self._pairing.titles[1]}, which alone takes it.", None, feeds)
        return self._run_side(0, feeds, second.values), second

    def adopt(self, feeds: Mapping[str, Any]) -> Feeds:
        """Feeds that the user wrote for the first model, or under either model's names, for the leader."""
        adopted = dict(feeds)
        for name, source in self._sources.items():
            if source in self._inputs[self.lead]:
                self._share_given_value(adopted, name, source)
        return adopted

    def translate(self, known: Feeds) -> Feeds:
        """The follower's feeds, from the leader's feeds and values."""
        feeds = {name: known[source] for name, source in self._sources.items() if source in known}
        for name in self._permutations.keys() & feeds.keys():
            feeds[name] = feeds[name].transpose(self._permutations[name]).copy()
        own = self._inputs[self.follow].keys() - self._sources.keys() - self._inputs[self.lead].keys()
        return self.given | {name: known[name] for name in own & known.keys()} | feeds

    def _round(self, feeds: Feeds) -> Feeds:
        """Clip the leader's feeds to `ranges`, and round them to the follower's floats if narrower."""
        rounded = {
            name: feeds[name].clip(*limits)
            for name, limits in self.ranges.items()
            if name in feeds and feeds[name].dtype.kind == "f"
        }
        for name, source in self._sources.items():
            if source in feeds and source in self._inputs[self.lead]:
                info = self._inputs[self.follow][name]
                if 0 < _float_bits(info) < _float_bits(self._inputs[self.lead][source]):
                    any_shape = ValueInfo(name, Type(TensorType(_element(info))))
                    try:
                        rounded[source] = fit_to_input(any_shape, rounded.get(source, feeds[source]))
                    except RunError as error:
                        title = self._pairing.titles[self.follow]
                        raise TrialError(f"In {title}: {error}", None, feeds) from error
        return feeds | rounded if rounded else feeds

    def _find_split(self, side: int, feeds: Feeds) -> tuple[dict[str, int], int, int] | None:
        """The batch axes, the size that the model takes and the size that is fed, if just those differ."""
        misfits = self.sides[side].find_misfits(feeds)
        axes = {pair[side]: axis for pair, axis in self._pairing.batch_axes.items()}
        sizes = set(misfits.values())
        if len(sizes) != 1 or misfits.keys() != set(axes.items()):
            return None
        taken, fed = sizes.pop()
        return (axes, taken, fed) if taken and fed else None

    def _run_side(self, side: int, feeds: Feeds, whole: Mapping[str, Any]) -> ModelRun:
        """Run one model, in pieces if it must. `whole` has the other model's values for the whole batch."""
        split = self._find_split(side, feeds)
        if not split:
            return self.sides[side].run(feeds, self._sizes)
        first_piece, *later_pieces = split_batch(feeds, *split)
        runs = [self.sides[side].run(first_piece, self._sizes)]
        runs += [self.sides[side].run(runs[0].feeds | piece, self._sizes) for piece in later_pieces]
        joined = {
            pair[side]: join_batches([run.values[pair[side]] for run in runs], whole.get(pair[1 - side]))
            for pair in self._pairing.outputs
        }
        return ModelRun(runs[0].feeds, runs[0].values | joined, is_split=True)

    def is_repeatable(self, runs: Runs, tolerance: Tolerance) -> bool:
        """Whether two runs give the same outputs. A custom operator may be random without our knowing."""
        for side, run in zip(self.sides, runs, strict=True):
            if self._is_random:
                side.runner.close()
            one, other = (
                side.runner.run(side.coverage.model, run.feeds, keep_loaded=not self._is_random).values
                for _ in range(2)
            )
            if not all(compare((name, name), one[name], other[name], tolerance).agrees for name in one):
                return False
        return True

    def probe(self, side: int, model: Model, runs: Runs) -> ValueProbe:
        """A probe of a version of one model, on the feeds that it had in these runs."""
        compared = [pair[side] for pair in self._pairing.outputs]
        return ValueProbe(self.sides[side].runner, with_outputs(model, compared), runs[side].feeds)


def _element(info: ValueInfo) -> int:
    tensor = tensor_in(info.type)
    return tensor.element if tensor else 0


def _float_bits(info: ValueInfo) -> int:
    """The width of an input's floats, or 0 if it holds none."""
    element = element_info(_element(info))
    return element.bits if "float" in element.name else 0


def _type_width(info: ValueInfo) -> int:
    """A measure of how wide an input's element type is. All floats are alike, and wider than any integer."""
    return 128 if _float_bits(info) else element_info(_element(info)).bits


@contextmanager
def errors_in(title: str) -> Iterator[None]:
    """Make a RunError say which model it is about."""
    try:
        yield
    except RunError as error:
        raise RunError(f"In {title}: {error}", error.node) from error
