"""What the sections of benchmark.py share: measuring, printing tables, and noting missed targets."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import synthetic
from measures import parse_megabytes

from support.shared import shared

RUNS = 3
SCRATCH = tempfile.TemporaryDirectory()
OUT = Path(SCRATCH.name, "out.onnx")
_SAMPLING_SECONDS = 0.01
missed_targets = []
options = Namespace()  # those of benchmark.py's command line


class Cost(NamedTuple):
    """What a process took, together with the processes that it started."""

    seconds: float
    megabytes: float
    processor_seconds: float


def expect(is_met, target):
    if not is_met:
        missed_targets.append(target)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def start_table(*headings):
    print()
    print_row(*headings)
    print("|" + "---|" * len(headings))


def median_seconds(work):
    times = []
    for _ in range(RUNS):
        os.sync()  # so that no run waits for the writes of the one before
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_python(*arguments):
    """Return the output of a Python process. Its standard error is shown only if it fails."""
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{process.args} failed:\n{process.stderr}")
    return process.stdout


def _list_family(pid, parents):
    """Return a process and its descendants. `parents` remembers the parent of each process seen so far."""
    family = [pid]
    for other in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):  # noqa: PTH208
        with suppress(OSError):
            if other not in parents:
                parents[other] = int(Path(f"/proc/{other}/stat").read_text().rpartition(")")[2].split()[1])
            if parents[other] in family:
                family.append(other)
    return family


def _read_memory(pid):
    """Return the current and the peak resident MB of a process, or zeros once it has ended."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{pid}/status").read_text()
        return parse_megabytes(status, "VmRSS:"), parse_megabytes(status, "VmHWM:")
    return 0, 0


def measure_process(*arguments, statuses=(0,)):
    """Return the Cost of one run of a Python process, which must exit with one of these statuses.

    Its memory is the most that it and its workers hold at one time, with the parts of files that they map.
    """
    os.sync()  # so that no run waits for the writes of the one before
    with tempfile.TemporaryFile("w+") as errors:
        command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        parents, megabytes = {}, 0
        while not (ending := os.wait4(process.pid, os.WNOHANG))[0]:
            current, peaks = zip(*map(_read_memory, _list_family(process.pid, parents)), strict=True)
            megabytes = max(megabytes, sum(current), *peaks)
            time.sleep(_SAMPLING_SECONDS)
        seconds = time.perf_counter() - start
        _, status, usage = ending
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in statuses:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()}")
    return Cost(seconds, megabytes, usage.ru_utime + usage.ru_stime)


def measure_script(code):
    """Return the seconds and the peak megabytes of a Python process that runs `code`."""
    return measure_process("-c", code)[:2]


def measure_command(*words):
    """Return the seconds and the peak megabytes of an onnxgraft command."""
    return measure_process("-m", "onnxgraft.cli", *words)[:2]


def measure_in_turns(*measures):
    """Return each measure's median figures. They alternate, so that all meet the machine in one state."""
    turns = [[measure() for measure in measures] for _ in range(options.turns)]
    return np.median(turns, axis=0)


def measure_in_subprocess(function, *arguments):
    """Call a function of measures.py in a process of its own."""
    return json.loads(run_python(Path(__file__).with_name("measures.py"), function, *arguments))


def generated_model(node_count, *, as_calls=False):
    path = Path(SCRATCH.name, f"{node_count}{'_calls' if as_calls else ''}.onnx")
    if not path.exists():
        onnx.save(synthetic.build_layered(node_count, as_calls=as_calls), path)
    return path


@cache
def extreme_model(kind, size=None):
    """Return the path of a model that the function `kind` of make_extreme.py makes."""
    path = Path(SCRATCH.name, f"{kind}{size or ''}", "model.onnx")
    path.parent.mkdir()
    run_python(shared("tools/make_extreme.py"), kind, path, *filter(None, [size]))
    return path


def compare_pair(measures, *, time_share, memory_share):
    """Print a row for each of two titled measures. The first may take these shares of the second's cost."""
    first, second = measure_in_turns(*measures.values())
    for title, (seconds, peak) in zip(measures, (first, second), strict=True):
        print_row(title, f"{seconds:.2f} s", f"{peak:.0f} MB")
    title = next(iter(measures))
    expect(first[0] <= second[0] * time_share, f"{title}: at most {time_share:.2g} of the time")
    expect(first[1] <= second[1] * memory_share, f"{title}: at most {memory_share:.2g} of the memory")
