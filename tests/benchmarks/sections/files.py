"""Small changes to large files, beside onnx's own functions."""

import time
from functools import partial
from pathlib import Path

import synthetic
from harness import (
    OUT,
    SCRATCH,
    compare_pair,
    expect,
    measure_command,
    measure_script,
    print_row,
    run_python,
    start_table,
)
from measures import parse_megabytes

from support.shared import real_model


def rename_in_place(external_bytes):
    """Return a measure of renaming the output of a model with this much external data."""
    path = Path(SCRATCH.name, f"external{external_bytes}.onnx")
    synthetic.save_with_external_data(synthetic.build_layered(5000), path, external_bytes)
    return partial(measure_command, "rename", path, "-o", path, "--pattern", "$", "_", "--only", "outputs")


def report_renaming():
    start_table("Rename an output and save, whole process", "Time", "Peak memory")
    path = real_model("kokoro")
    with_onnx = f"""import onnx
model = onnx.load({str(path)!r})
for node in model.graph.node:
    node.output[:] = ["audio" if name == "waveform" else name for name in node.output]
model.graph.output[0].name = "audio"
onnx.save(model, {str(OUT)!r})"""
    against_onnx = {
        "kokoro": partial(measure_command, "rename", path, "-o", OUT, "--value", "waveform", "audio"),
        "kokoro, by `onnx.load` and `onnx.save`": partial(measure_script, with_onnx),
    }
    compare_pair(against_onnx, time_share=1 / 2, memory_share=1 / 6)
    by_size = {
        "5,000 nodes and 20 GB of external data, in place": rename_in_place(20 * 10**9),
        "The same with 1 MB": rename_in_place(10**6),
    }
    compare_pair(by_size, time_share=1.2, memory_share=1.2)


def report_extraction():
    from onnxgraft.model import load

    start_table("On kokoro", "Peak memory", "Worker's peak", "Time")
    path, out = real_model("kokoro"), Path(SCRATCH.name, "part.onnx")
    nodes = load(path).graph.nodes
    middle = next(node.outputs[0] for node in nodes[len(nodes) // 2 :] if node.op_type == "Conv")
    statements = {
        "Open": "load(path)",
        "Extract the second half, and save": "save(Extract(inputs=[middle]).apply(load(path)), out)",
        "`onnx.utils.extract_model`, the first half": (
            "import onnx; onnx.utils.extract_model(path, out, inputs, [middle], False)"
        ),
    }
    peaks = []
    for title, statement in statements.items():
        script = f"""from onnxgraft.model import *
from onnxgraft.model import worker
path, out, middle, inputs = {str(path)!r}, {str(out)!r}, {middle!r}, ["input_ids", "style", "speed"]
{statement}
pids = ["self", *(idle.pid for idle in worker._idle)]
print("\\0".join(open(f"/proc/{{pid}}/status").read() for pid in pids))"""
        start = time.perf_counter()
        own_peak, *worker_peaks = map(parse_megabytes, run_python("-c", script).split("\0"))
        seconds = time.perf_counter() - start
        worker_peak = f"{max(worker_peaks):.0f} MB" if worker_peaks else ""
        print_row(title, f"{own_peak:.0f} MB", worker_peak, f"{seconds:.1f} s")
        peaks.append(own_peak)
    expect(peaks[1] - peaks[0] < 50, "extracting takes under 50 MB more than opening")


SECTIONS = {"renaming": report_renaming, "extraction": report_extraction}
