"""Tasks: slow work on a background thread, with its result delivered on the window's thread.

All threads compete for the interpreter's lock, so a busy task makes the window stutter. While the user waits
for an edit or a frame, `pause_background` therefore holds every task that `can_wait` at its next report of
progress.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from onnxgraft.model.graph import progress
from onnxgraft.model.graph.errors import CancelledError
from onnxgraft.model.graph.gc import collect_only_on_request, collect_young

T = TypeVar("T")
FRAME_PAUSE, EDIT_PAUSE = 0.1, 0.5  # seconds
DEBOUNCE_DELAY = 300  # milliseconds
_BRIEF_WAIT = 0.03  # seconds
_COLLECTION_INTERVAL = 100  # milliseconds; short, so that each collection has little to look at
_has_yielded: ContextVar[threading.Event] = ContextVar("has_yielded")  # of the task on this thread


class _MainThreadDispatcher(QObject):
    """Runs calls from other threads on the window's, and collects garbage there. The first task makes it."""

    posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.paused_until = 0.0
        self.posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        # Each numpy or Qt call in a frame waits this long for a busy task to give the lock back.
        sys.setswitchinterval(0.00005)
        collect_only_on_request()
        timer = QTimer(self, interval=_COLLECTION_INTERVAL)
        timer.timeout.connect(self._collect_garbage)
        timer.start()

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self.paused_until

    def _deliver(self, call: Callable[[], None]) -> None:
        call()

    def _collect_garbage(self) -> None:
        if not self.is_paused:
            collect_young()


@cache
def _dispatcher() -> _MainThreadDispatcher:
    return _MainThreadDispatcher()


def call_on_main_thread(call: Callable[[], None]) -> None:
    """Have the window's thread run `call`, after the events that are waiting."""
    with suppress(RuntimeError):  # the program is ending
        _dispatcher().posted.emit(call)


def pause_background(seconds: float) -> None:
    """Hold the work that can wait for this long from now, because the user is waiting for something else."""
    _dispatcher().paused_until = time.monotonic() + seconds


def wait_while_paused(can_wait: Callable[[], bool]) -> None:
    """Sleep, on a background thread, until the pause is over or `can_wait` turns false."""
    while can_wait() and _dispatcher().is_paused:
        time.sleep(_BRIEF_WAIT)


def yield_to_ui() -> None:
    """Let the window draw what the calling task has just posted, before the task goes on."""
    pause_background(EDIT_PAUSE)
    deadline = time.monotonic() + EDIT_PAUSE
    _has_yielded.get().set()
    wait_while_paused(lambda: time.monotonic() < deadline)


class Task:
    """Starts `work` at once. Exactly one of `done` and `failed` is called; after `cancel`, maybe either."""

    def __init__(
        self,
        work: Callable[[], T],
        done: Callable[[T], None],
        failed: Callable[[Exception], None],
        *,
        can_wait: bool = False,
    ) -> None:
        self.fraction: float | None = None  # of the work that is done, once it has reported any progress
        self._can_wait = can_wait
        self._is_cancelled = False
        self._outcome: list[Callable[[], None]] = []  # the call of `done` or `failed`, until it is delivered
        _dispatcher()  # must be made on the window's thread
        self._has_yielded = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(work, done, failed), daemon=True)
        self._thread.start()

    def wait(self, seconds: float) -> None:
        """Block until the work has ended, or for so long at most."""
        self._thread.join(seconds)

    def wait_briefly(self) -> None:
        """Leave the interpreter to the task for a moment, so that no frame is spent on showing quick work."""
        self._has_yielded.wait(_BRIEF_WAIT)

    def deliver(self) -> None:
        """If the work has ended, call `done` or `failed` now, ahead of the events that are waiting."""
        if self._outcome:
            self._outcome.pop()()

    def deliver_if_quick(self) -> None:
        """Wait for a moment, and deliver the outcome before returning if the work was that quick."""
        self.wait_briefly()
        self.deliver()

    def cancel(self) -> None:
        """Stop the work at its next report of progress."""
        self._is_cancelled = True

    def _run(
        self, work: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]
    ) -> None:
        _has_yielded.set(self._has_yielded)
        try:
            with progress.watched_by(self._on_progress):
                result = work()
        except Exception as error:
            # In a variable, the error would form a cycle with this frame, and keep all of the work alive.
            self._outcome.append(partial(failed, error))
        else:
            self._outcome.append(partial(done, result))
        call_on_main_thread(self.deliver)
        self._has_yielded.set()

    def _on_progress(self, done: int, total: int) -> None:
        self.fraction = done / max(total, 1)
        wait_while_paused(lambda: self._can_wait and not self._is_cancelled)
        if self._is_cancelled:
            raise CancelledError("Cancelled.")


class _Request(NamedTuple):
    work: Callable[[], Any]
    done: Callable[[Any], None]


class LatestTask:
    """Runs one task at a time and answers only the newest request, for as long as `owner` exists."""

    def __init__(self, owner: QObject, *, can_wait: bool = False) -> None:
        owner.destroyed.connect(self.cancel)
        self._can_wait = can_wait
        self._task: Task | None = None
        self._wanted: _Request | None = None

    @property
    def task(self) -> Task | None:
        return self._task

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    @property
    def will_answer(self) -> bool:
        """Whether an answer is due. A cancelled task is still busy for a while, but gives none."""
        return self._wanted is not None

    def request(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        self._wanted = _Request(work, done)
        if self._task:
            self._task.cancel()
        else:
            self._start()

    def answer(self, work: Callable[[], T], done: Callable[[T], None], *, is_slow: bool) -> None:
        """Make a request if the work is slow, and otherwise answer it before returning."""
        if is_slow:
            self.request(work, done)
        else:
            self.cancel()
            done(work())

    def wait_briefly(self) -> None:
        """Wait for a moment, and deliver the answer before returning if the work was that quick."""
        if self._task:
            self._task.deliver_if_quick()

    def cancel(self) -> None:
        self._wanted = None
        if self._task:
            self._task.cancel()

    def _start(self) -> None:
        self._task = None
        request = self._wanted
        if not request:
            return

        def done(result: Any) -> None:
            if self._finish(request):
                request.done(result)

        def failed(error: Exception) -> None:
            if self._finish(request):
                raise error

        self._task = Task(request.work, done, failed, can_wait=self._can_wait)

    def _finish(self, request: _Request) -> bool:
        """Go on to a newer request, if there is one. Returns whether the finished one is still wanted."""
        is_wanted = self._wanted is request
        if is_wanted:
            self._wanted = None
        self._start()
        return is_wanted


class DebounceTimer(QTimer):
    """Puts off a panel's update, so that the canvas shows a change first. Many requests make one call."""

    def __init__(self, parent: QObject, update: Callable[[], None]) -> None:
        super().__init__(parent, singleShot=True)
        self.timeout.connect(update)

    def request(self, delay: int = DEBOUNCE_DELAY) -> None:
        if not self.isActive():
            self.start(delay)

    def flush(self) -> None:
        """Bring a requested update forward, to just after the waiting events. Painting may call this."""
        if self.isActive():
            self.start(0)
