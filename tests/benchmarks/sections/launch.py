"""From launch to the drawn graph, and the layout that is drawn."""

from functools import partial
from pathlib import Path

import synthetic
from harness import SCRATCH, expect, measure_in_turns, median_seconds, print_row, run_python, start_table

from support.geometry import crossings, edges_through_boxes, overlapping_boxes
from support.shared import REAL, real_model, shared


def time_netron(path):
    return float(run_python(shared("tools/netron_time.py"), path))


def report_launch():
    start_table("Launch to drawn graph", "onnxgraft", "Netron", "Ratio")
    for name, least_ratio in (("minilm", 1.5), ("kokoro", 5), ("piper", 8)):
        path, picture = real_model(name), Path(SCRATCH.name, "shot.png")
        launch = partial(run_python, "-m", "onnxgraft.cli", path, "--screenshot", picture, "--flat")
        ours, netron = measure_in_turns(partial(median_seconds, launch), partial(time_netron, path))
        print_row(name, f"{ours:.2f} s", f"{netron:.2f} s", f"{netron / ours:.1f}×")
        expect(netron / ours >= least_ratio, f"{name} is drawn {least_ratio} times as fast as in Netron")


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
