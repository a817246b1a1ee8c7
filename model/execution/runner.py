"""Running models in onnxruntime, in a worker that can keep a model loaded from one run to the next.

A model stays loaded after it refused its inputs, and after a run with `keep_loaded`. Running it again then
costs neither writing its file nor loading it. A worker holds one model at a time, so memory does not add up.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from onnxgraft.model.execution import worker_session
from onnxgraft.model.execution.error_messages import explain_message
from onnxgraft.model.execution.model_file import TAG, ModelFile, write_model_file
from onnxgraft.model.execution.random_nodes import find_random_nodes
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.files.temporary import temporary_folder
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.errors import OnnxgraftError
from onnxgraft.model.graph.function_calls import expansion_limit_reason
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.worker import TimeLimitError, Worker, WorkerError

T = TypeVar("T")
_MAX_LOADS = 3
_OPTIMIZED = "With its default optimizations"
_SLOW = "It was stopped. Raise the time limit."
_SLOW_LOAD = "It was stopped while it loaded the model. Raise the time limit."
_MAYBE_ENDLESS = "It was stopped. Look for a loop that does not end, or raise the time limit."


class RunError(OnnxgraftError):
    """A model could not be run. `node` is the one at fault, if that is known."""

    def __init__(self, message: str, node: Node | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.node = node
        self.reason = reason or message.rstrip(".")  # without the node's name, and without advice

    @property
    def is_timeout(self) -> bool:
        return isinstance(self.__cause__, TimeLimitError)


class LoadError(RunError):
    """onnxruntime refused the model itself, so no inputs would run."""


class RefusedInputsError(RunError):
    """The model loaded but failed on these inputs, so other inputs might run."""

    declared: Mapping[str, worker_session.OutputType]  # as in `RunResult`


@dataclass(frozen=True, eq=False)
class RunResult:
    """What one run gave. The last three fields are empty unless the run was profiled.

    Args:
        declared: The types that onnxruntime inferred for the outputs.
        kernels: By node id. A node in a function has one for each call.
        added_kernels: Those that onnxruntime made by fusing or expanding nodes.
        entered: The bodies that ran, each as its holder's id and its position among that node's bodies.
    """

    values: dict[str, Any]
    seconds: float
    declared: Mapping[str, worker_session.OutputType]
    kernels: dict[int, list[worker_session.Kernel]] = field(default_factory=dict)
    added_kernels: list[worker_session.Kernel] = field(default_factory=list)
    entered: set[tuple[int, int]] = field(default_factory=set)

    def has_entered(self, body: Site) -> bool:
        assert body.holder
        position = [graph for _, graph in body.holder.bodies()].index(body.graph)
        return (body.holder.id, position) in self.entered


@dataclass(eq=False)
class _LoadedModel:
    """What the worker holds."""

    model: Model
    file: ModelFile
    is_profiling: bool  # onnxruntime records one profile for each load
    is_timed: bool
    is_kept: bool  # whether it was loaded for several samples
    time_limit: float
    output_types: Mapping[str, worker_session.OutputType]

    @cached_property
    def is_random(self) -> bool:
        return bool(find_random_nodes(self.model))

    @cached_property
    def has_loop(self) -> bool:
        return _has_loop(self.model)


class Runner:
    """Runs models one at a time. Get one from `open_runner`.

    A crash, a hang or a cancel ends its worker, and the next run starts another.

    Attributes:
        rivals: The runners that have to unload their models before this one loads. See `turns.py`.
    """

    def __init__(self, settings: RunSettings, folder: Path) -> None:
        self.settings = settings
        self.rivals: list[Runner] = []
        self._folder = folder
        self._file: ModelFile | None = None  # the last that was written
        self._worker = Worker(worker_session.preload)
        self._loaded: _LoadedModel | None = None

    def run(
        self,
        model: Model,
        feeds: Mapping[str, Any],
        *,
        profiled: bool = False,
        repeats: int = 0,
        keep_loaded: bool = False,
    ) -> RunResult:
        """Run the model on one sample. It is loaded first, unless this very object is still loaded.

        Args:
            profiled: Also record each node's time and shapes. Each profile takes a load of its own.
            repeats: Time so many more runs after the first.
            keep_loaded: More samples follow. Random operators then go on to new numbers from run to run,
                while a run on its own always gets the first draw of their seeds.
        """
        if not model.graph.outputs:
            raise RunError("The model has no outputs, so there is nothing to run.")
        if profiled and _has_loop(model):
            # An endless Loop must run out of time before its profile fills the memory.
            self.run(model, feeds)
        loaded = self._loaded
        if not loaded or not _can_reuse(loaded, model, profiled, bool(repeats)):
            loaded = self._load(model, profiled, bool(repeats), keep_loaded)
        time_limit = loaded.time_limit * (1 + repeats)
        advice = _MAYBE_ENDLESS if loaded.has_loop else _SLOW
        request = feeds, repeats, profiled, keep_loaded
        reply = self._call(worker_session.run, *request, time_limit=time_limit, timeout_advice=advice)
        if isinstance(reply, worker_session.Failure):
            node, subject, reason = explain_message(model, reply.text)
            error = RefusedInputsError(f"onnxruntime cannot run {subject}: {reason}.", node, reason)
            error.declared = loaded.output_types
            raise error
        loaded.is_profiling = False
        self._loaded = loaded if keep_loaded else None
        return _make_result(reply, loaded.output_types)

    def try_optimized(self, model: Model) -> str:
        """Load the model with all optimizations, as where it is deployed, and say why that fails, if it does.

        Raises:
            RunError: onnxruntime crashed or hung.
        """
        try:
            _, failure = self._load_with(worker_session.try_loading, model, "all")
        except RunError as error:
            raise RunError(f"{_OPTIMIZED}, {error} It runs with the optimization level none.") from error
        return f"{_OPTIMIZED}, {_load_error(model, failure)}" if failure else ""

    def unload(self) -> None:
        """Free the loaded model's memory, and keep the worker."""
        loaded, self._loaded = self._loaded, None
        if loaded and self._worker.is_alive:
            self._call(worker_session.unload, time_limit=loaded.time_limit)

    def close(self) -> None:
        self._loaded = None
        self._worker.stop()

    def _load(self, model: Model, profiled: bool, timed: bool, is_kept: bool) -> _LoadedModel:
        level = self.settings.optimization
        file, reply = self._load_with(worker_session.load, model, level, profiled=profiled, timed=timed)
        if isinstance(reply, worker_session.Failure):
            raise _load_error(model, reply)
        self._loaded = _LoadedModel(
            model, file, profiled, timed, is_kept, self.settings.time_limit_for(model), reply
        )
        return self._loaded

    def _load_with(
        self,
        load: Callable[[worker_session.LoadRequest], T],
        model: Model,
        optimization: str,
        *,
        profiled: bool = False,
        timed: bool = False,
    ) -> tuple[ModelFile, T]:
        """Have the worker load the model, and again if a file with its weights was saved over meanwhile."""
        for _ in range(_MAX_LOADS):
            file, request = self._prepare_load(model, optimization, profiled=profiled, timed=timed)
            time_limit = self.settings.time_limit_for(model)
            reply = self._call(load, request, time_limit=time_limit, timeout_advice=_SLOW_LOAD)
            if file.are_weights_in_place():
                return file, reply
            self.close()  # the worker may have read the new file at the old offsets
        raise RunError("The files with the model's weights kept changing while it was loaded.")

    def _prepare_load(
        self, model: Model, optimization: str, *, profiled: bool, timed: bool
    ) -> tuple[ModelFile, worker_session.LoadRequest]:
        """Make room in a living worker, and write the model's file unless it is there."""
        if reason := expansion_limit_reason(model):
            raise RunError(f"The model was not run: {reason}.")
        if not self._worker.is_alive:
            self.close()
            self._worker = Worker(worker_session.preload)
        for runner in (self, *self.rivals):
            runner.unload()
        file = self._file
        if not file or not file.holds(model, mark_bodies=profiled):
            self._file = None  # in case the writing is cut short
            file = self._file = write_model_file(model, self._folder / "model.onnx", mark_bodies=profiled)
        return file, worker_session.LoadRequest(
            file.path,
            file.weights_folder,
            self.settings.provider,
            optimization,
            self.settings.library,
            profiled,
            timed,
            has_overloads=any(function.overload for function in model.functions),
        )

    def _call(
        self, function: Callable[..., T], *arguments: Any, time_limit: float, timeout_advice: str = _SLOW
    ) -> T:
        try:
            return self._worker.call(function, *arguments, time_limit=time_limit, who="onnxruntime")
        except BaseException as error:
            self.close()  # after a cancel, the worker is still busy
            if isinstance(error, TimeLimitError):
                advice = timeout_advice
            elif isinstance(error, WorkerError):
                advice = "Look at the model's problems for the cause; an empty input name is a usual one."
            else:
                raise
            raise RunError(f"{error}. {advice}") from error


@contextmanager
def open_runner(settings: RunSettings) -> Iterator[Runner]:
    """A runner with a worker of its own. Runs leave a worker large and maybe damaged, so none is shared."""
    with temporary_folder() as folder, closing(Runner(settings, folder)) as runner:
        yield runner


def _has_loop(model: Model) -> bool:
    return any(node.is_op("Loop") for node in find_all(model, Node))


def _can_reuse(loaded: _LoadedModel, model: Model, profiled: bool, timed: bool) -> bool:
    if loaded.model is not model or (loaded.is_profiling, loaded.is_timed) != (profiled, timed):
        return False
    # A run that failed may have drawn random numbers, and only a new load starts them over.
    return loaded.file.are_weights_in_place() and (loaded.is_kept or not loaded.is_random)


def _load_error(model: Model, failure: worker_session.Failure) -> LoadError:
    node, subject, reason = explain_message(model, failure.text)
    return LoadError(f"onnxruntime cannot load {subject}: {reason}.", node, reason)


def _make_result(
    reply: worker_session.RunReply, output_types: Mapping[str, worker_session.OutputType]
) -> RunResult:
    """The reply, with its kernels sorted by the tags in their names."""
    result = RunResult(reply.values, reply.seconds, output_types)
    for kernel in reply.kernels:
        tag = TAG.search(kernel.name)
        if not tag:
            result.added_kernels.append(kernel)
        elif tag[2]:
            result.entered.add((int(tag[1]), int(tag[2])))
        else:
            result.kernels.setdefault(int(tag[1]), []).append(kernel)
    return result
