"""What the sections of benchmark.py share: measuring, printing tables, and noting missed targets."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import synthetic
from measures import parse_megabytes

RUNS, TURNS = 3, 5
SCRATCH = tempfile.TemporaryDirectory()
OUT = Path(SCRATCH.name, "out.onnx")
missed_targets = []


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


def measure_script(code):
    """Return the seconds and the peak megabytes of a Python process that runs `code`."""
    code += "\nprint(open('/proc/self/status').read())"
    outputs = []
    seconds = median_seconds(lambda: outputs.append(run_python("-c", code)))
    return seconds, parse_megabytes(outputs[-1])


def measure_command(*words):
    """Return the seconds and the peak megabytes of an onnxgraft command."""
    set_arguments = f"import sys; sys.argv[1:] = {list(map(str, words))}"
    return measure_script(f"{set_arguments}; from onnxgraft.cli.main import main; assert not main()")


def measure_in_turns(*measures):
    """Return each measure's median figures. They alternate, so that all meet the machine in one state."""
    turns = [[measure() for measure in measures] for _ in range(TURNS)]
    return np.median(turns, axis=0)


def measure_in_subprocess(function, *arguments):
    """Call a function of measures.py in a process of its own."""
    return json.loads(run_python(Path(__file__).with_name("measures.py"), function, *arguments))


def generated_model(node_count, *, as_calls=False):
    path = Path(SCRATCH.name, f"{node_count}{'_calls' if as_calls else ''}.onnx")
    if not path.exists():
        onnx.save(synthetic.build_layered(node_count, as_calls=as_calls), path)
    return path


def compare_pair(measures, *, time_share, memory_share):
    """Print a row for each of two titled measures. The first may take these shares of the second's cost."""
    first, second = measure_in_turns(*measures.values())
    for title, (seconds, peak) in zip(measures, (first, second), strict=True):
        print_row(title, f"{seconds:.2f} s", f"{peak:.0f} MB")
    title = next(iter(measures))
    expect(first[0] <= second[0] * time_share, f"{title}: at most {time_share:.2g} of the time")
    expect(first[1] <= second[1] * memory_share, f"{title}: at most {memory_share:.2g} of the memory")
