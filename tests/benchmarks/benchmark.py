"""Measures onnxgraft beside its peers, in one run, and prints the tables of docs/performance.md.

    xvfb-run -s "-screen 0 1600x1000x24" .venv/bin/python tests/benchmarks/benchmark.py [SECTION ...]

Needs Linux, ONNXGRAFT_SHARED, ONNXGRAFT_MODELS and, for `launch`, the `benchmark` extra and Chromium.
Exits with 1 if a target is missed.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.geometry import edges_through_boxes, overlapping_boxes
from support.shared import REAL, real_model, shared

RUNS = 3
SCRATCH = tempfile.TemporaryDirectory()
missed = []


def target(holds, text):
    if not holds:
        missed.append(text)


def table(*headings):
    print("", "| " + " | ".join(headings) + " |", "|" + "---|" * len(headings), sep="\n")
    return lambda *cells: print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def seconds(work):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(RUNS))


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def launch():
    row = table("Launch to drawn graph", "onnxgraft", "Netron", "Ratio", "Target")
    for name, least in (("minilm", 1), ("kokoro", 4), ("piper", 4)):
        path, picture = real_model(name), Path(SCRATCH.name, "shot.png")
        ours = seconds(lambda: python("-m", "onnxgraft.cli", path, "--screenshot", picture, "--flat"))  # noqa: B023
        theirs = statistics.median(float(python(shared("tools/netron_time.py"), path)) for _ in range(RUNS))
        row(name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}×", f"{least}×")
        target(theirs / ours > least, f"launch on {name}")


def layout():
    from onnxgraft.gui import app
    from onnxgraft.gui.canvas.diagram import Diagram
    from onnxgraft.gui.canvas.lettering import lettering
    from onnxgraft.gui.layout import lay_out
    from onnxgraft.model import load
    from onnxgraft.model.graph.sites import all_sites

    app.application(headless=True)
    row = table("Layout, all scopes", "Boxes", "Time", "Overlaps", "Edges through boxes", "Width")
    for name in REAL:
        diagrams = [Diagram(site, lettering()) for site in all_sites(load(real_model(name)))]
        took = seconds(lambda: [lay_out(each.boxes, each.links) for each in diagrams])  # noqa: B023
        layouts = [lay_out(each.boxes, each.links) for each in diagrams]
        overlaps = sum(overlapping_boxes(each.rects) for each in layouts)
        through = sum(
            edges_through_boxes(
                each.rects, [line for link in range(len(each.starts)) for line in each.route(link)]
            )
            for each in layouts
        )
        width = max(each.curves[..., 0].max() - each.curves[..., 0].min() for each in layouts)
        row(
            name,
            f"{sum(len(each.rects) for each in layouts):,}",
            f"{took:.2f} s",
            overlaps,
            through,
            f"{width:,.0f} px",
        )
        target(overlaps == through == 0 and took < 0.5, f"layout of {name}")


def window():
    row = table("In the window", "Peak memory", "Child's peak", "`onnx.load`", "Longest freeze")
    peaks = {}
    for name in ("minilm", "kokoro", "piper"):
        peaks[name], child, freeze = map(float, python(__file__, "--session", real_model(name)).split())
        code = f"import onnx; onnx.load({str(real_model(name))!r}); print(open('/proc/self/status').read())"
        theirs = megabytes(python("-c", code))
        row(name, f"{peaks[name]:.0f} MB", f"{child:.0f} MB", f"{theirs:.0f} MB", f"{freeze * 1000:.0f} ms")
    target(peaks["kokoro"] - peaks["minilm"] < 60, "memory on kokoro")


def extraction():
    """Peak memory of whole commands, for the process itself and for its largest child."""
    from onnxgraft.model import load

    row = table("On kokoro", "Peak memory", "Child's peak", "Time")
    path, out = real_model("kokoro"), Path(SCRATCH.name, "part.onnx")
    nodes = load(path).graph.nodes
    middle = next(node.outputs[0] for node in nodes[len(nodes) // 2 :] if node.op_type == "Conv")
    peaks = []
    for title, code in (
        ("Open", "load(path)"),
        ("Extract the tail, and save", "save(Extract(inputs=[middle]).apply(load(path)), out)"),
        (
            "`onnx.utils.extract_model`, the head",
            "import onnx; onnx.utils.extract_model(path, out, fed, [middle], False)",
        ),
    ):
        script = f"""from onnxgraft.model import *; from onnxgraft.model.runtime import children
path, out, middle, fed = {str(path)!r}, {str(out)!r}, {middle!r}, ["input_ids", "style", "speed"]
{code}
pids = ["self", *(it.pid for it in children._idle)]
print("\\0".join(open(f"/proc/{{pid}}/status").read() for pid in pids))"""
        start = time.perf_counter()
        own, *others = map(megabytes, python("-c", script).split("\0"))
        row(
            title,
            f"{own:.0f} MB",
            f"{max(others):.0f} MB" if others else "",
            f"{time.perf_counter() - start:.1f} s",
        )
        peaks.append(own)
    target(peaks[1] - peaks[0] < 50, "memory of extraction")


def megabytes(status):
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def session(path):
    """Open, wait for inference and save, timing the gaps between the ticks of a timer."""
    from PySide6.QtCore import QTimer

    from onnxgraft.gui import app
    from onnxgraft.model.runtime import children
    from support.driver import Driver

    app.application()
    user = Driver(app.Window(remembers_files=False))
    user.settle()
    ticks = []
    timer = QTimer(interval=1)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    user.open(Path(path)).settle(analysis=True)
    user.document.save(Path(SCRATCH.name, "out.onnx"), lambda: None, sys.exit)
    user.settle()
    own, child = (
        megabytes(Path(f"/proc/{pid}/status").read_text()) for pid in ("self", children.call(os.getpid))
    )
    print(own, child, max(later - earlier for earlier, later in itertools.pairwise(ticks)))


SECTIONS = {each.__name__: each for each in (launch, window, layout, extraction)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--session"]:
        session(sys.argv[2])
    else:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        python("-c", "import onnxgraft.cli.main, onnxgraft.gui.app")  # compiles the bytecode
        for section in sys.argv[1:] or SECTIONS:
            SECTIONS[section]()
        sys.exit(f"\nMissed: {', '.join(missed)}" if missed else 0)
