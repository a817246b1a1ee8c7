"""Progress and cancelling for slow work.

The watcher travels in a context variable, so that no signature between the caller and the slow loop has
to mention it. A watcher cancels by raising.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[int, int], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(done: int, total: int) -> None:
    """Call only where stopping is safe."""
    if watcher := _watcher.get():
        watcher(done, total)
