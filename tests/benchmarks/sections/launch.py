"""From launch to the drawn graph, and the layout that is drawn."""

import json
import os
import time
from functools import partial
from pathlib import Path
from statistics import median

import synthetic
from harness import (
    RUNS,
    SCRATCH,
    expect,
    measure_in_turns,
    median_seconds,
    print_row,
    run_python,
    start_table,
)

from support import first_frame
from support.geometry import crossings, edges_through_boxes, overlapping_boxes
from support.shared import REAL, real_model, shared

BARE_WINDOW = """
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QMainWindow

class Window(QMainWindow):
    def paintEvent(self, event):
        QTimer.singleShot(0, application.exit)

application, window = QApplication([]), Window()
window.resize(1500, 940)
window.show()
application.exec()
"""


def time_netron(path):
    return float(run_python(shared("tools/netron_time.py"), path))


def time_first_frame(path):
    """Return the seconds from starting a plain launch until its graph is on the screen."""
    start = time.monotonic()
    return json.loads(run_python("-P", first_frame.__file__, path, "--flat"))["time"] - start


def quantize(path):
    quantized = Path(SCRATCH.name, "quantized", path.name)  # writing a picture reads the models beside it
    quantized.parent.mkdir()
    run_python("-m", "onnxgraft.cli", "quantize", path, "--mode", "dynamic", "--force", "-o", quantized)
    return quantized


def report_launch():
    os.environ["XDG_STATE_HOME"] = SCRATCH.name  # a plain launch looks there for unsaved work
    picture = Path(SCRATCH.name, "shot.png")
    models = (
        ("minilm", real_model("minilm"), 3),
        ("kokoro", real_model("kokoro"), 9),
        ("kokoro, quantized", quantize(real_model("kokoro")), 9),
        ("piper", real_model("piper"), 14),
    )
    start_table(
        "Launch to drawn graph", "Netron", "Whole process", "Ratio", "First frame", "Ratio", "Bare Qt window"
    )
    for name, path, least_ratio in models:
        launch = partial(run_python, "-m", "onnxgraft.cli", path, "--screenshot", picture, "--flat")
        netron, whole, frame, bare = measure_in_turns(
            partial(time_netron, path),
            partial(median_seconds, launch),
            lambda path=path: median(time_first_frame(path) for _ in range(RUNS)),
            partial(median_seconds, partial(run_python, "-c", BARE_WINDOW)),
        )
        ours = (
            cell for seconds in (whole, frame) for cell in (f"{seconds:.2f} s", f"{netron / seconds:.1f}×")
        )
        print_row(name, f"{netron:.2f} s", *ours, f"{bare:.2f} s")
        expect(netron / whole >= least_ratio, f"{name} is drawn {least_ratio} times as fast as in Netron")


def report_layout_of(name, model):
    from onnxgraft.gui.canvas.diagram import Diagram
    from onnxgraft.gui.canvas.fonts import canvas_fonts
    from onnxgraft.gui.canvas.view_state import ViewState
    from onnxgraft.gui.layout import lay_out
    from onnxgraft.model.graph.sites import all_sites

    diagrams = [Diagram(site, canvas_fonts(), ViewState()) for site in all_sites(model)]
    seconds = median_seconds(lambda: [lay_out(diagram.boxes, diagram.links) for diagram in diagrams])
    boxes = overlaps = through = crossed = width = 0
    for diagram in diagrams:
        drawing = lay_out(diagram.boxes, diagram.links)
        links = range(len(diagram.links))
        routes = [(diagram.wire(link).value, line) for link in links for line in drawing.route(link)]
        boxes += len(diagram.boxes)
        overlaps += overlapping_boxes(drawing.rects)
        through += edges_through_boxes(drawing.rects, [line for _, line in routes])
        crossed += crossings(routes)
        rightmost_box = (drawing.rects[:, 0] + drawing.rects[:, 2]).max()
        rightmost_edge = drawing.segments.pieces().curves[..., 0].max()
        width = max(width, rightmost_box, rightmost_edge)
    print_row(name, f"{boxes:,}", f"{seconds:.2f} s", overlaps, through, f"{crossed:,}", f"{width:,.0f} px")
    expect(overlaps == through == 0 and seconds < 1, f"{name} is laid out cleanly within a second")


def report_layout():
    from onnxgraft.gui import app
    from onnxgraft.model import from_proto, load

    app.get_application(headless=True)
    start_table(
        "Layout, ungrouped, all scopes",
        "Nodes drawn",
        "Time",
        "Overlaps",
        "Edges through nodes",
        "Crossings",
        "Width",
    )
    for name in REAL:
        report_layout_of(name, load(real_model(name)))
    report_layout_of("4,000-node training graph", from_proto(synthetic.build_training_graph(4000)))


SECTIONS = {"launch": report_launch, "layout": report_layout}
