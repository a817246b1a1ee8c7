"""The whole policy for Python's cyclic garbage collector.

A model is millions of records that last and form no cycles. Left alone, the collector goes through all of
them again and again, frees nothing, and can triple the time of any work. So:

- The library pauses it around work on a whole model, with `gc_paused`, and leaves it as it was found.
- The command line owns its process, and calls `collect_rarely`.
- The window calls `collect_only_on_request`, because a collection that starts on a background thread would
  destroy widgets from the wrong thread. It then calls `collect_young` on a timer, and `collect_all` when a
  tab has closed. What it has imported by its start is `exempt_from_collection`.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextmanager
def gc_paused() -> Iterator[None]:
    """Keep the collector from running during a block or, as a decorator, a call."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_rarely() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def collect_only_on_request() -> None:
    gc.disable()


def collect_young() -> None:
    """Free the cycles among recent objects. This is quick if it is done often."""
    gc.collect(1)


def collect_all() -> None:
    """Free every cycle. A closed document is part of one, and holds its model and its file until then."""
    gc.collect()


def exempt_from_collection() -> None:
    """Keep every later collection from looking at what exists now, such as all that has been imported."""
    gc.freeze()
