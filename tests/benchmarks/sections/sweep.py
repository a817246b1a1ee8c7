"""Every command on a model, and on one with ten times the nodes, weights or functions."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import onnx
import synthetic
from command_lines import COMMAND_LINES, Subject
from harness import (
    SCRATCH,
    expect,
    extreme_model,
    measure_process,
    options,
    print_row,
    run_python,
    start_table,
)

_MOST_GROWTH = 12


def _save_built(build, count):
    path = Path(SCRATCH.name, f"{build.__name__}{count}", "model.onnx")
    path.parent.mkdir()
    onnx.save(build(count), path)
    return path


# What is counted, how to make a model with so many, and how many the smaller one has.
_FAMILIES = (
    ("nodes", partial(extreme_model, "chain"), 1000),
    ("MB of weights", partial(_save_built, synthetic.build_heavy), 10),
    ("functions", partial(_save_built, synthetic.build_calls), 200),
)


def _run_command(words):
    run_python("-m", "onnxgraft.cli", *words)


def _measure(subject, line):
    # A long chain forgets its input, so verifying it is inconclusive, after all the work.
    statuses = (0, 1, 2) if line.startswith("verify") else (0, 1)
    return measure_process("-m", "onnxgraft.cli", *subject.spell(line), statuses=statuses)


def _describe(line):
    """Return a command line without its files, but with the name of each that is not the plain model."""
    words = line.partition(" -o {out}")[0].replace("{folder}/", "").replace(" {model}", "")
    return f"`{words.replace('{', '').replace('}', '')}`"


def _measure_growth(line, unit, subjects):
    """Return a cell with the larger model's processor time, and by how much time and memory grew."""
    small, large = (_measure(subject, line) for subject in subjects)
    time, memory = large.processor_seconds / small.processor_seconds, large.megabytes / small.megabytes
    target = f"{_describe(line)}: at most {_MOST_GROWTH} times the cost at 10 times the {unit}"
    expect(max(time, memory) <= _MOST_GROWTH, target)
    return f"{large.processor_seconds:.1f} s, {time:.1f}×, {memory:.1f}×"


def report_sweep():
    """Each is run once, and the families side by side. So the time is the processor's, with the workers'."""
    pairs, headings = {}, []
    for unit, make_model, count in _FAMILIES:
        counts = count * options.sweep_scale, 10 * count * options.sweep_scale
        pairs[unit] = [Subject(make_model(number), _run_command) for number in counts]
        headings.append(f"{counts[0]:,} to {counts[1]:,} {unit}")
    start_table("Processor time on the larger, and growth of time and memory", *headings)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for line in COMMAND_LINES:
            print_row(_describe(line), *pool.map(partial(_measure_growth, line), pairs, pairs.values()))


SECTIONS = {"sweep": report_sweep}
