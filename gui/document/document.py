"""One open model: its versions, its undo stack, the graph that is shown and what is selected."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoStack

from onnxgraft import model as api
from onnxgraft import resources
from onnxgraft.gui.document.analysis import LiveAnalysis
from onnxgraft.gui.document.background_run import BackgroundRun
from onnxgraft.gui.document.edit_work import build_indexes, news_of, run_edit
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.document.queue import OnError, Step, TaskQueue
from onnxgraft.gui.document.selected import HiddenParts, Selected
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.document.snapshot import PinChanges, Placement, Snapshot
from onnxgraft.gui.document.target_check import TargetCheck
from onnxgraft.gui.document.undo import HistoryStep, SnapshotCommand, edits_since, steps_of
from onnxgraft.gui.layout import Pin, Pins
from onnxgraft.gui.tasks import EDIT_PAUSE, Task, pause_background
from onnxgraft.model import Model, Problem
from onnxgraft.model.files.external_data import canonical_model_path, external_file_stamps
from onnxgraft.model.files.load import load
from onnxgraft.model.files.sources import FileStamp, stamp_of
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.records import GraphId
from onnxgraft.model.graph.sites import Site, main_site, site_of

if TYPE_CHECKING:
    from onnxgraft.model import Edit
    from onnxgraft.model.edits.edit import Result

T = TypeVar("T")


class Document(QObject):
    site_changed = Signal()  # the model, or which of its graphs is shown
    selection_changed = Signal()
    state_changed = Signal()  # the path, the modified marker, or the running task
    overlay_changed = Signal()
    drawn_changed = Signal()  # `drawn` has changed, though the site has not
    reveal_requested = Signal()  # the canvas should bring the selection into view
    nodes_added = Signal()  # by an edit that has selected them
    closing = Signal()
    failure = Signal(str)  # why something was refused or has failed
    warning = Signal(str)  # what the user should know about something that was done
    info = Signal(str)  # news of something that went well

    def __init__(self, path: Path, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.path = path
        self.is_open = False
        self.has_file = path != canonical_model_path(resources.EXAMPLE)  # one of its own, to be saved over
        self.stamp = stamp_of(path)
        self._external_stamps: Mapping[Path, FileStamp] = {}  # of the files with its external data
        self.external_data: bool | None = None  # as `save` takes it; the user chooses it in Save as
        self.stack = QUndoStack(self)
        self.stack.indexChanged.connect(self.state_changed)
        self.model = self.opened = Model()
        self.saved: Model | None = self.model  # what the file holds
        self.overlay: Overlay | None = None
        self.trail = [main_site(self.model)]  # the graphs that the user went through, up to the shown one
        self.selection = Selection()
        self._pins: Mapping[GraphId, Pins] = {}
        self._preview: Snapshot | None = None  # what the running edit will give, but for its types
        self.analysis = LiveAnalysis(self)
        self.accepts_errors: Callable[[Edit, Sequence[Problem]], bool] = lambda *_: False  # asks the user
        self.hidden_parts: HiddenParts = lambda *_: set()  # asks the canvas
        self._selected = Selected(self.site, self.selection, self.hidden_parts)
        self._runs: list[BackgroundRun] = []
        self.target = TargetCheck(self, self.analysis, self.add_run(is_quiet=True))
        self._queue = TaskQueue(self)
        self._queue.started.connect(self.state_changed)
        self._queue.finished.connect(self._on_task_finished)

    @property
    def site(self) -> Site:
        """The graph that is shown."""
        return self.trail[-1]

    @property
    def selected(self) -> Selected:
        """What the selection stands for. It is kept, with all that it has worked out, while that stays."""
        current = Selected(self.site, self.selection, self.hidden_parts)
        if current != self._selected:
            self._selected = current
        return self._selected

    @property
    def problems(self) -> list[Problem]:
        """The model's own errors, the target's findings, and then the warnings."""
        return sorted(
            [*self.analysis.problems, *self.target.problems], key=lambda problem: not problem.is_error
        )

    @property
    def task(self) -> Task | None:
        """The task of the queue, for which edits, saving and closing wait."""
        return self._queue.task

    @property
    def tasks(self) -> list[Task]:
        """The task of the queue and those of all runs."""
        return [task for task in (self.task, *(run.task for run in self._runs)) if task]

    @property
    def foreground_task(self) -> Task | None:
        """The task that the user is waiting for: that of the queue, or else a run that was asked for."""
        return self._foreground.task

    @property
    def activity(self) -> str:
        """What the foreground task is doing, if there is one."""
        return self._foreground.activity

    @property
    def _foreground(self) -> TaskQueue | BackgroundRun:
        asked_for = [run for run in self._runs if run.is_busy and not run.is_quiet]
        return asked_for[0] if asked_for and not self.task else self._queue

    @property
    def is_modified(self) -> bool:
        return self.model is not self.saved

    @property
    def changed_on_disk(self) -> Mapping[Path, FileStamp]:
        """The model's files that another program has changed since the last opening or saving."""
        known = {self.path: self.stamp, **self._external_stamps}
        return {path: stamp for path in known if (stamp := stamp_of(path)) and stamp != known[path]}

    @property
    def steps(self) -> list[HistoryStep]:
        """The edits that lead from the model as it was opened to this one."""
        return steps_of(self.stack)

    @property
    def unsaved_edits(self) -> list[Edit] | None:
        """The edits that lead from the file to the model. None without a file, or after undoing past it."""
        return edits_since(self.saved, self.opened, self.steps)

    @property
    def pins(self) -> Pins:
        """Where the user has put boxes of the graph that is shown."""
        return self._pins.get(self.site.graph.id, {})

    @property
    def drawn(self) -> tuple[Site, Pins]:
        """What the canvas is to show: the preview of the running edit if it has one, or else the site."""
        if self._preview and self._queue.next_step != self.stack.undo:
            graph_id = self.site.graph.id
            if site := site_of(self._preview.model, graph_id):
                return site, self._preview.pins.get(graph_id, {})
        return self.site, self.pins

    def move(self, changes: PinChanges) -> None:
        """Pin or unpin cards, as a step in the history."""
        if changes:
            after = self._snapshot().after_moving(changes)
            title = f"Move {pluralize(len(changes), 'card')}" if any(changes.values()) else "Tidy the layout"
            self.stack.push(SnapshotCommand(self._restore, title, self._snapshot(), after))

    def set_overlay(self, overlay: Overlay | None) -> None:
        self.overlay = overlay
        self.overlay_changed.emit()

    def select(self, selection: Selection) -> None:
        selection = selection.restricted_to(self.site)  # the canvas can be a moment behind the model
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def show(self, site: Site, selection: Selection | None = None) -> None:
        """Go to a graph, and bring into view what it has of the selection."""
        selection = (selection or Selection()).restricted_to(site)
        self._restore(self._snapshot().after_going_to(site, selection))
        if selection:
            self.reveal_requested.emit()

    def enter(self, site: Site) -> None:
        """Go into a body or a function from here, so that the breadcrumb leads back."""
        if any(visited.graph is site.graph for visited in self.trail):  # a function that calls itself
            self.show(site)
        else:
            self._restore(Snapshot(self.model, (*self._trail_ids(), site.graph.id), Selection(), self._pins))

    def leave(self) -> None:
        if len(self.trail) > 1:
            self.show(self.trail[-2])

    def open(
        self,
        opened: Callable[[], None],
        on_error: OnError,
        unsaved: Model | None = None,
        side_files: Mapping[str, Path] | None = None,
    ) -> None:
        """Read the file, or else take a model that is `unsaved` and has no file yet."""

        def work() -> tuple[Model, Mapping[Path, FileStamp]]:
            if unsaved:
                model = replace(unsaved, opened=unsaved.graph)
            else:
                model = load(self.path, side_files=side_files)
            return build_indexes(model), external_file_stamps(model, self.path)

        def done(outcome: tuple[Model, Mapping[Path, FileStamp]]) -> None:
            model, self._external_stamps = outcome
            self.is_open, self.opened = True, model
            self.has_file = self.has_file and not unsaved
            self.saved = None if unsaved else model
            self._restore(Snapshot(model, (model.graph.id,), Selection(), {}))
            opened()

        self.run("Opening", work, done, on_error)

    def apply(
        self,
        edit: Edit,
        on_error: OnError | None = None,
        tried: tuple[Model, Result] | None = None,
        *,
        pins: PinChanges | None = None,
        new_at: Sequence[Pin | None] | None = None,
    ) -> None:
        """Queue an edit, and put its result on the undo stack.

        Args:
            on_error: Gets the reason if the edit is refused. By default, that is `failure`.
            tried: A model and what the edit made of it, which saves running the edit again.
            pins: Cards that move in the same step.
            new_at: If given, the nodes that the edit adds are selected, shown, and pinned here in turn.
        """
        placement = Placement(pins or {}, new_at)
        self.when_idle(partial(self._start_edit, edit, on_error or self.failure.emit, tried, placement))

    def apply_made(
        self,
        make_edit: Callable[[], Edit | None],
        on_error: OnError | None = None,
        *,
        new_at: Sequence[Pin | None] | None = None,
    ) -> None:
        """As `apply`, for an edit that may be slow to make: from a long text, or from a large selection."""
        report = on_error or self.failure.emit

        def made(edit: Edit | None) -> None:
            if edit:
                self._start_edit(edit, report, None, Placement({}, new_at))

        self._prepare(make_edit, made, report)

    def apply_to_selected(self, make_edit: Callable[[Selected], Edit | None]) -> None:
        self.apply_made(partial(make_edit, self.selected))

    def with_selected(self, work: Callable[[Selected], T], done: Callable[[T], None]) -> None:
        """Queue work on what is selected now."""
        self._prepare(partial(work, self.selected), done, self.failure.emit)

    def _prepare(self, work: Callable[[], T], done: Callable[[T], None], on_error: OnError) -> None:
        """Queue work that is mostly so quick that `done` need not wait for the next event."""
        self.when_idle(lambda: self._queue.start("Preparing", work, done, on_error).deliver_if_quick())

    def _start_edit(
        self, edit: Edit, on_error: OnError, tried: tuple[Model, Result] | None, placement: Placement
    ) -> None:
        model = self.model

        def show_preview(preview: Model) -> None:
            if self.model is model and not self._queue.is_closed:
                self._preview = self._snapshot().after_edit(self.site, preview, placement)
                self.drawn_changed.emit()

        def done(result: Result) -> None:
            if not result.objections:
                self._push(edit, model, result, placement)
            elif self.accepts_errors(edit, result.objections):
                self._push(edit.forced(), model, result.without_objections(), placement)

        pause_background(EDIT_PAUSE)
        work = partial(run_edit, edit, model, tried, show_preview)
        self._queue.start(edit.describe(), work, done, on_error).wait_briefly()

    def _push(self, edit: Edit, model: Model, result: Result, placement: Placement) -> None:
        """Put what the edit made of `model` on the undo stack."""
        if self.model is not model:  # the user moved in the history meanwhile
            self.failure.emit(f"{edit.describe()} was not applied, because the model changed meanwhile.")
            return
        if result.model is not model:
            after = self._snapshot().after_edit(self.site, result.model, placement)
            self.stack.push(SnapshotCommand(self._restore, edit, self._snapshot(), after))
            if placement.new_at is not None:
                self.reveal_requested.emit()
                self.nodes_added.emit()
        if (news := news_of(edit, model, result)).text:
            (self.warning if news.is_warning else self.info).emit(news.text)

    def undo(self) -> None:
        self.when_idle(self.stack.undo)
        if self._preview:  # the edit that it shows will be undone at once
            self.drawn_changed.emit()

    def redo(self) -> None:
        self.when_idle(self.stack.redo)

    def save(
        self,
        path: Path,
        saved: Callable[[list[str]], None],
        on_error: OnError,
        external_data: bool | None = None,
    ) -> None:
        """Save ahead of the queue, since the user has just agreed to every warning about this version.

        `saved` gets the warnings. A choice of `external_data` also holds for the saves that follow.
        """
        storage = self.external_data if external_data is None else external_data

        def start() -> None:
            model = self.model

            def work() -> tuple[list[str], Mapping[Path, FileStamp]]:
                warnings = api.save(model, path, external_data=storage, force=True)
                return warnings, external_file_stamps(model, path)

            def done(outcome: tuple[list[str], Mapping[Path, FileStamp]]) -> None:
                warnings, self._external_stamps = outcome
                self.path, self.stamp, self.has_file = path, stamp_of(path), True
                self.saved, self.external_data = model, storage
                saved(warnings)

            self._queue.start("Saving", work, done, on_error)

        self._queue.add_first(start)

    def run(self, activity: str, work: Callable[[], T], done: Callable[[T], None], on_error: OnError) -> None:
        """Queue slow work that is no edit. `activity` names it in the status bar."""
        self.when_idle(lambda: self._queue.start(activity, work, done, on_error))

    def add_run(self, *, is_quiet: bool = False) -> BackgroundRun:
        """Make a place for work that runs the model beside the queue. Closing the document stops it."""
        self._runs.append(BackgroundRun(self, is_quiet=is_quiet))
        return self._runs[-1]

    def with_problems(self, then: Callable[[list[Problem]], None]) -> None:
        """Call `then` with the model's problems after the queued work, checking it first if need be."""

        def start() -> None:
            model = self.model
            if self.analysis.checked is model:
                then(self.analysis.problems)
            else:
                self._queue.start("Checking", lambda: api.check(model), then, self.failure.emit)

        self.when_idle(start)

    def when_idle(self, step: Step) -> None:
        """Call `step` now, or after the work that is queued."""
        self._queue.add(step)

    def close(self) -> None:
        self.closing.emit()
        self._queue.close()
        for run in self._runs:
            run.drop()
        self.analysis.stop()
        self.target.close()

    def _on_task_finished(self) -> None:
        if self._preview:  # nothing came of the edit, or `_restore` would have dropped it
            self._preview = None
            self.drawn_changed.emit()
        self.state_changed.emit()

    def _trail_ids(self) -> tuple[GraphId, ...]:
        return tuple(site.graph.id for site in self.trail)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.model, self._trail_ids(), self.selection, self._pins)

    def _restore(self, snapshot: Snapshot) -> None:
        is_new_model = snapshot.model is not self.model
        is_new_site = is_new_model or snapshot.trail != self._trail_ids()
        has_new_pins = snapshot.pins is not self._pins
        if is_new_model or has_new_pins:
            self._preview = None
        self.model, self.selection, self._pins = snapshot.model, snapshot.selection, snapshot.pins
        if is_new_site:
            sites = (site_of(self.model, graph_id) for graph_id in snapshot.trail)
            self.trail = [site for site in sites if site]
            self.site_changed.emit()
        elif has_new_pins:
            self.drawn_changed.emit()
        self.selection_changed.emit()
