"""Measures onnxgraft beside its peers, and prints the tables of docs/performance.md.

    xvfb-run -s "-screen 0 1700x1100x24" .venv/bin/python tests/benchmarks/benchmark.py [SECTION ...]

Needs Linux, ONNXGRAFT_MODELS and, for `launch`, ONNXGRAFT_SHARED, the `benchmark` extra and Chromium.
Each section also holds its figures to a target. If any is missed, the script names it and exits with 1.
"""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import SCRATCH, missed_targets, options, run_python
from sections import commands, files, launch, sweep, whole_models, window

SECTIONS = (
    launch.SECTIONS
    | files.SECTIONS
    | commands.SECTIONS
    | whole_models.SECTIONS
    | sweep.SECTIONS
    | window.SECTIONS
)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", metavar="SECTION", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--turns", type=int, default=5, help="how many measurements each median is of")
    parser.add_argument("--sweep-scale", type=int, default=1, help="multiplies the sizes of the sweep")
    parser.parse_args(namespace=options)


def main():
    parse_options()
    if unknown := [section for section in options.sections if section not in SECTIONS]:
        sys.exit(f"There is no section {unknown[0]}. Choose from: {', '.join(SECTIONS)}.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["XDG_CONFIG_HOME"] = SCRATCH.name
    run_python("-c", "import onnxgraft.cli.main, onnxgraft.gui.app")  # compiles the bytecode
    for section in options.sections or SECTIONS:
        SECTIONS[section]()
    if missed_targets:
        sys.exit("\n".join(["\nMissed targets:", *missed_targets]))


if __name__ == "__main__":
    main()
