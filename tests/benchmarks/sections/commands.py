"""Work on whole models, and how it grows with their size."""

import statistics

from harness import OUT, expect, generated_model, measure_in_subprocess, options, print_row, start_table


def report_scaling():
    start_table("Operation", "10,000 nodes", "100,000 nodes", "Ratio")
    runs = {10_000: [], 100_000: []}
    for _ in range(options.turns):
        for count, results in runs.items():
            paths = generated_model(count), generated_model(count, as_calls=True), OUT
            results.append(measure_in_subprocess("time_operations", *paths))
    for operation in runs[10_000][0]:
        small, large = (statistics.median(run[operation] for run in results) for results in runs.values())
        print_row(operation, f"{small:.3f} s", f"{large:.2f} s", f"{large / small:.1f}×")
        expect(large <= 12 * small, f"{operation}: at most 12 times as long for 10 times the nodes")


SECTIONS = {"scaling": report_scaling}
