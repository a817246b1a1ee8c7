"""Commands on models of extreme sizes, beside what onnx or onnxruntime needs for the same file."""

from functools import partial

from harness import (
    OUT,
    expect,
    extreme_model,
    measure_command,
    measure_in_turns,
    measure_script,
    print_row,
    start_table,
)

_MOST_MEGABYTES_TO_OPTIMIZE = 1000
_MOST_MEMORY_TO_VERIFY = 1.2  # as a share of the larger model's weights


def _command(line, model):
    """Return a measure of a command line, which gets the model after its first word."""
    command, *flags = line.replace("OUT", str(OUT)).split()
    return partial(measure_command, command, model, *flags)


def _print_ratio(title, cost, reference, goal):
    """Print a row with a time, and how many times the reference's it is."""
    (seconds, megabytes), ratio = cost, cost[0] / reference[0]
    print_row(title, f"{seconds:.2f} s", f"{megabytes:,.0f} MB", f"{ratio:.1f}×", f"{goal}×")
    expect(ratio <= goal, f"{title}: at most {goal} times as long")


def _compare(title, reference, measures):
    """Print a row for a reference, and one for each titled measure with its goal."""
    first, *costs = measure_in_turns(reference, *(measure for measure, _ in measures.values()))
    print_row(title, f"{first[0]:.2f} s", f"{first[1]:,.0f} MB", "", "")
    for (name, (_, goal)), cost in zip(measures.items(), costs, strict=True):
        _print_ratio(name, cost, first, goal)


def report_many_nodes():
    start_table("100,000 nodes, whole process", "Time", "Peak memory", "Ratio", "Goal")
    model = extreme_model("chain", 100_000)
    with_onnx = f"""import onnx
model = onnx.load({str(model)!r})
onnx.checker.check_model(model, full_check=True)
onnx.save(model, {str(OUT)!r})"""
    goals = {"check": 2, "clean --fold -o OUT": 5, "float16 -o OUT": 5, "set-input --batch N -o OUT": 10}
    measures = {
        f"`{line.removesuffix(' -o OUT')}`": (_command(line, model), goal) for line, goal in goals.items()
    }
    _compare("`onnx.load`, full check and save", partial(measure_script, with_onnx), measures)


def report_odd_models():
    start_table("Odd models, whole process", "Time", "Peak memory", "Ratio", "Goal")
    trees = extreme_model("trees", 2000)
    with_onnx = partial(measure_script, f"import onnx; onnx.load({str(trees)!r})")
    _compare("`onnx.load` of 2,000 trees", with_onnx, {"`info` on them": (_command("info", trees), 2)})

    few, many = (_command("info", extreme_model("functions", count)) for count in (500, 5000))
    _compare("`info` on 500 functions", few, {"`info` on 5,000": (many, 12)})

    fold = "clean --fold -o OUT"
    few, many = measure_in_turns(
        *(_command(fold, extreme_model("functions", count)) for count in (200, 2000))
    )
    print_row("`clean --fold` on 200 functions", f"{few[0]:.2f} s", f"{few[1]:,.0f} MB", "", "")
    _print_ratio("`clean --fold` on 2,000", many, few, 12)
    expect(many[1] <= 2 * few[1], "folding 2,000 functions: at most twice the memory of 200")


def report_large_model():
    """Each is run once, since memory hardly varies."""
    start_table("3 GB of weights, whole process", "Time", "Peak memory", "Share of the weights")
    model = extreme_model("llm")
    weight_megabytes = model.with_name(f"{model.name}.data").stat().st_size / 1e6
    half = model.with_name("half.onnx")

    def report(title, *words):
        seconds, megabytes = measure_command(*words)
        print_row(title, f"{seconds:.1f} s", f"{megabytes:,.0f} MB", f"{megabytes / weight_megabytes:.2f}")
        return megabytes

    megabytes = report("`optimize`", "optimize", model, "-o", half)
    expect(megabytes < _MOST_MEGABYTES_TO_OPTIMIZE, "optimizing 3 GB takes under 1 GB")
    report("`float16`", "float16", model, "-o", half)
    report("`run`", "run", model)
    megabytes = report("`verify` against float16", "verify", model, half)
    expect(megabytes <= _MOST_MEMORY_TO_VERIFY * weight_megabytes, "verifying takes about one model's memory")


SECTIONS = {"nodes": report_many_nodes, "odd": report_odd_models, "weights": report_large_model}
