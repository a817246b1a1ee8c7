"""A table of what each node costs: measured if there was a run, and worked out from shapes."""

import re
from collections import Counter
from dataclasses import dataclass, field

from onnxgraft.model.analysis.costs import infer_at_sizes, node_costs
from onnxgraft.model.execution.input_generation import check_setting_names, symbol_sizes_of
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.execution.worker_session import Kernel
from onnxgraft.model.graph.formatting import count_text, pluralize
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.graph.records import GraphId, Model, Node
from onnxgraft.model.graph.sites import all_sites
from onnxgraft.model.graph.types import Type
from onnxgraft.model.inference.types import Types
from onnxgraft.model.verification.run import RunOutcome, profiled_types, run_model

REPEATS = 3  # timed runs, after one that warms up
_ADDED_CAST = "onnxruntime's Cast"  # stands for the operator, to keep these apart from the model's Casts
_ADDED_CAST_PREFIX = re.compile(r"^Inserted\w*?Cast_")  # before the name of the value


@dataclass(frozen=True)
class ProfileRow:
    """The cost of one node. A call, a branch or a loop has no time: that goes to the nodes inside it."""

    node: Node | None  # None for what onnxruntime made by fusing or expanding
    op_type: str
    name: str
    seconds: float = 0
    weight_bytes: int = 0
    multiply_adds: int | None = 0


@dataclass(frozen=True, eq=False)
class Profile:
    rows: list[ProfileRow]
    seconds: float = 0  # of a whole run, if there was one
    seen: dict[GraphId, dict[str, Type]] = field(default_factory=dict)  # the types in that run

    def __str__(self) -> str:
        counts = [row.multiply_adds for row in self.rows]
        count, unknown = sum(filter(None, counts)), counts.count(None)
        timed = (
            f"{self.seconds * 1000:,.1f} ms a run (mean of {REPEATS})."
            if self.seconds
            else "Without running."
        )
        more = f", leaving out {pluralize(unknown, 'node')} of unknown shape" if unknown else ""
        return f"{timed} About {count_text(count)} multiply-adds{more}."

    @property
    def note(self) -> str:
        """What to know about the Casts that onnxruntime added, if it added any."""
        casts = [row.seconds for row in self.rows if row.op_type == _ADDED_CAST]
        if not casts:
            return ""
        share = sum(casts) / (sum(row.seconds for row in self.rows) or 1)
        return (
            f"onnxruntime added {pluralize(len(casts), 'Cast')} of its own ({share:.0%} of the time), "
            "to compute in float32 where the provider has no float16 kernel."
        )

    def by_operator(self, measure: str) -> list[tuple[str, float]]:
        """For each operator, the sum of one field of its rows: largest first, and without zeros."""
        sums: Counter[str] = Counter()
        for row in self.rows:
            sums[row.op_type] += getattr(row, measure) or 0
        return [(op_type, total) for op_type, total in sums.most_common() if total > 0]


def estimate(model: Model, settings: RunSettings) -> Profile:
    """The costs that follow from shapes, without a run."""
    check_setting_names(settings, model)
    sizes = {**settings.dims, **symbol_sizes_of(model, settings.feeds)}
    return Profile(_make_rows(model, infer_at_sizes(model, sizes), {}))


def profile(model: Model, settings: RunSettings) -> Profile:
    """Run the model, and measure the costs."""
    return profile_of(run_model(model, settings, profiled=True, repeats=REPEATS))


def profile_of(outcome: RunOutcome) -> Profile:
    """The costs in a profiled run, slowest first."""
    result, types = outcome.result, profiled_types(outcome)
    seconds = {
        node_id: sum(kernel.seconds for kernel in kernels) for node_id, kernels in result.kernels.items()
    }
    rows = _make_rows(outcome.model, Types(types), seconds)
    rows += map(_make_added_row, result.added_kernels)
    return Profile(sorted(rows, key=lambda row: -row.seconds), result.seconds, types)


def _make_added_row(kernel: Kernel) -> ProfileRow:
    if kernel.op_type == "Cast" and _ADDED_CAST_PREFIX.match(kernel.name):
        return ProfileRow(None, _ADDED_CAST, _ADDED_CAST_PREFIX.sub("", kernel.name), kernel.seconds)
    return ProfileRow(None, kernel.op_type, kernel.name, kernel.seconds)


def _make_rows(model: Model, types: Types, seconds: dict[int, float]) -> list[ProfileRow]:
    """A row for each node. `seconds` is by node id, and empty without a run."""
    costs = node_costs(model, types)
    rows = []
    for site in all_sites(model):
        for node in site.graph.nodes:
            if node.id not in costs:
                continue
            cost = costs[node.id]
            own_seconds = 0 if any(node.bodies()) else seconds.get(node.id, 0)
            was_skipped = bool(seconds) and node.id not in seconds
            multiply_adds = 0 if was_skipped else cost.multiply_adds
            rows.append(
                ProfileRow(node, node.op_type, label_of(node), own_seconds, cost.weight_bytes, multiply_adds)
            )
    return rows
