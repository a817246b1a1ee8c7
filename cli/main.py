"""The entry point: arguments in, an exit status out, and never a traceback."""

import atexit
import io
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn, TextIO

from onnxgraft.cli.parser import parse
from onnxgraft.cli.terminal import ProgressLine, escaped_output, print_message, warn
from onnxgraft.cli.verifying import ResultDiffersError
from onnxgraft.model import OnnxgraftError
from onnxgraft.model.graph.gc import collect_rarely

DIFFERS = 1
REFUSED = 2


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a letter
    if argv is None:  # run as a program, not called from Python
        # A signal to stop unwinds the stack like Ctrl+C, so that no temporary file is left.
        for name in {"SIGTERM", "SIGHUP"}.intersection(vars(signal)):
            signal.signal(getattr(signal, name), signal.default_int_handler)
        collect_rarely()
    stdout = sys.stdout
    with escaped_output() as progress_line:
        status = _run(parse(sys.argv[1:] if argv is None else list(argv)), stdout, progress_line)
    if argv is None:
        atexit.register(_exit_at_once, status)
    return status


def _exit_at_once(status: int) -> NoReturn:
    """End the process before the interpreter takes each module and each model apart."""
    atexit.unregister(_exit_at_once)
    atexit._run_exitfuncs()  # the others, which stop workers and remove temporary files
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _run(arguments: Namespace, stdout: TextIO, progress_line: ProgressLine) -> int:
    """Run the command, and turn any failure into one message. `stdout` is the real stream."""
    try:
        with progress_line.shown(arguments.command), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: warn([str(message)])
            status: int = arguments.run(arguments) or 0
        sys.stdout.flush()
    except ResultDiffersError as error:
        print_message(str(error))
        return DIFFERS
    except OnnxgraftError as error:
        print_message(str(error))
    except KeyboardInterrupt:
        print_message("Interrupted. Nothing was written.")
    except MemoryError:
        print_message("There is not enough memory for this. Nothing was written.")
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
    except Exception as error:
        if os.environ.get("ONNXGRAFT_DEBUG"):
            import traceback

            traceback.print_exc()
        else:
            print_message(f"Unexpected error: {error!r}. Set ONNXGRAFT_DEBUG=1 for the details.")
    else:
        return status
    return REFUSED
