"""Messages and progress, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from onnxgraft.model.graph import progress

_QUIET_FOR = 0.5  # seconds


def say(message: str) -> None:
    print(f"onnxgraft: {message}", file=sys.stderr)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        say(f"warning: {message}")


@contextmanager
def progress_bar() -> Iterator[None]:
    """On a terminal, show a bar once the work has turned out to be long."""
    started = time.monotonic()
    bar: Any = None

    def show(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started > _QUIET_FOR:
            from tqdm import tqdm

            bar = stack.enter_context(
                tqdm(leave=False, bar_format="{percentage:3.0f}%|{bar}| {remaining} left")
            )
        if bar is not None:
            bar.total = total
            bar.update(done - bar.n)
            if done >= total:
                bar.clear()

    with ExitStack() as stack:
        if sys.stderr.isatty():
            stack.enter_context(progress.watched_by(show))
        yield
