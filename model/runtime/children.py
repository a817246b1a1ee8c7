"""Calling a function in a warm, disposable child process.

onnx's C++ code holds the interpreter lock, which would freeze the window, and crashes on some broken
models, which would lose the user's work. In a child, both are an error message.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from onnxgraft.model.graph.errors import OnnxgraftError

T = TypeVar("T")

TIME_LIMIT = 120.0  # seconds


class ChildError(OnnxgraftError):
    """The function raised, crashed or ran out of time."""


_idle: list[subprocess.Popen[bytes]] = []
_running: set[subprocess.Popen[bytes]] = set()


def _start() -> subprocess.Popen[bytes]:
    # -P: a folder called onnx beside the user's models must not be imported.
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    _running.add(child)
    return child


def _stop(child: subprocess.Popen[bytes]) -> None:
    _running.discard(child)
    with suppress(OSError), child:
        child.kill()


@atexit.register
def stop_all() -> None:
    _idle.clear()
    for child in list(_running):
        child.kill()


def warm_up() -> None:
    """Start a child now, so that it has imported onnx by the time that it is needed."""
    if not _idle:
        _idle.append(_start())


def call(function: Callable[..., T], *arguments: Any, time_limit: float = TIME_LIMIT) -> T:
    """Run a module-level function in a child. Safe from any thread; concurrent calls get a child each."""
    try:
        child = _idle.pop()
    except IndexError:
        child = _start()
    assert child.stdin and child.stdout
    timer = threading.Timer(time_limit, child.kill)
    timer.daemon = True
    timer.start()
    try:
        pickle.dump((function, arguments), child.stdin)
        child.stdin.flush()
        succeeded, result = pickle.load(child.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        _stop(child)
        timed_out = timer.finished.wait(0.05)
        raise ChildError(f"onnx took over {time_limit:g} s" if timed_out else "onnx crashed") from error
    finally:
        timer.cancel()
    _idle.append(child)
    if not succeeded:
        raise ChildError(result)
    return cast("T", result)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not end up among the replies
    import onnx

    onnx.defs.has("Add")  # builds the operator registry
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = True, function(*arguments)
        except Exception as error:
            reply = False, str(error) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()
