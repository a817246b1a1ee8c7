"""The open window: its frames, its edits and its freezes."""

from harness import (
    OUT,
    expect,
    extreme_model,
    generated_model,
    measure_in_subprocess,
    measure_script,
    print_row,
    start_table,
)

from support.shared import REAL, real_model

_ODD_MODELS = (  # a function of make_extreme.py, its size, and the tour's further steps
    ("vocab", None, "edit_long_list"),
    ("vocab_tensor", None, "edit_tensor"),
    ("trees", None, ""),
    ("fanin", None, ""),
    ("manyio", None, ""),
    ("functions", 5000, ""),
    ("deep", None, ""),
    ("chain", 100_000, ""),
)
_KINDS_OF_STEP = ("Open", "Select", "Pan", "Zoom", "Edit", "Search", "Select all", "Dialogs", "Pages")


def report_frames():
    start_table("Ungrouped, 1600 × 1000", "95% of frames", "Whole graph in view", "Peak memory")
    for name, path in (("piper", real_model("piper")), ("100,000 nodes", generated_model(100_000))):
        most, whole, peak = measure_in_subprocess("time_frames", path)
        print_row(name, f"{most:.1f} ms", f"{whole:.1f} ms", f"{peak:.0f} MB")
        expect(most < 16 and whole < 50 and peak < 1200, f"frames of {name}: 16 ms, 50 ms and 1.2 GB")


def report_small_edits():
    piper, large = real_model("piper"), generated_model(100_000)
    cases = (
        ("piper", piper, "grouped", 50),
        ("piper", piper, "ungrouped", 50),
        ("piper", piper, "shape arithmetic hidden", 50),
        ("piper", piper, "all groups expanded", 50),
        ("100,000 nodes", large, "grouped", 100),
        ("100,000 nodes", large, "ungrouped", 100),
    )
    for row, (name, path, view, limit) in enumerate(cases):
        times = measure_in_subprocess("time_edits", path, view)
        if row == 0:
            start_table("Until repainted, in ms", *times)
        print_row(f"{name}, {view}", *(f"{shown:.0f}" for shown in times.values()))
        expect(max(times.values()) < limit, f"edits on {name}, {view}, show within {limit} ms")


def report_type_changing_edits():
    cases = (("piper", real_model("piper"), 5, 50), ("100,000 nodes", generated_model(100_000), 1, 100))
    for row, (name, path, node_count, limit) in enumerate(cases):
        times = measure_in_subprocess("time_type_changing_edits", path, node_count)
        if row == 0:
            start_table("Until repainted, and until checked", *times)
        print_row(name, *(f"{shown:.0f} ms, {done / 1000:.1f} s" for shown, done in times.values()))
        slowest = max(shown for shown, _ in times.values())
        expect(slowest < limit, f"type-changing edits on {name} show within {limit} ms")
        latest = max(checked for _, checked in times.values())
        expect(latest < 1000, f"shapes and problems after type-changing edits on {name} show within 1 s")


def report_editing():
    report_small_edits()
    report_type_changing_edits()
    start_table("Many edits on piper", "Measured")
    share = measure_in_subprocess("measure_layout_stability", real_model("piper"))
    print_row("Visible nodes that keep their place", f"{share:.1%}")
    expect(share >= 0.95, "95% of visible nodes keep their place")
    growth = measure_in_subprocess("measure_memory_growth", real_model("piper"))
    print_row("Memory growth over 1,000 edits", f"{growth:.0f} MB")
    expect(growth < 300, "1,000 edits take under 300 MB")


def report_freezes():
    start_table(
        "Open, check, infer, save and run",
        "Peak memory",
        "Worker's peak",
        "`onnx.load` alone",
        "Longest freeze",
    )
    for name in REAL:
        own_peak, worker_peak, freeze = measure_in_subprocess("measure_freezes", real_model(name), OUT)
        _, onnx_peak = measure_script(f"import onnx; onnx.load({str(real_model(name))!r})")
        peaks = (f"{peak:.0f} MB" for peak in (own_peak, worker_peak, onnx_peak))
        print_row(name, *peaks, f"{freeze:.0f} ms")
        expect(freeze < 100, f"{name} freezes the window for under 100 ms")


def report_odd_freezes():
    """For each kind of step, the longest freeze, and in brackets the window's own work in one."""
    start_table("Longest freeze, in ms", *_KINDS_OF_STEP, "Worst step")
    for kind, size, extra in _ODD_MODELS:
        freezes = measure_in_subprocess("take_freeze_tour", extreme_model(kind, size), extra)
        cells = []
        for step_kind in _KINDS_OF_STEP:
            alike = [pair for title, pair in freezes.items() if title.partition(":")[0] == step_kind]
            cells.append("{:.0f} ({:.0f})".format(*map(max, zip(*alike, strict=True))) if alike else "")
        name, worst = f"{kind} {size or ''}".strip(), max(freezes, key=freezes.get)
        print_row(name, *cells, worst)
        expect(freezes[worst][0] < 100, f"{name} freezes the window for under 100 ms")


SECTIONS = {
    "frames": report_frames,
    "editing": report_editing,
    "freezes": report_freezes,
    "odd_freezes": report_odd_freezes,
}
