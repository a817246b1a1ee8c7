"""Converting from float32 to float16. `float16_plan.py` chooses types, and `converters.py` adds Casts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from onnxgraft.model.analysis.node_wildcards import find_nodes, match_nodes
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.passes.precision.converters import insert_converters
from onnxgraft.model.edits.passes.precision.dataflow import LINK, Dataflow, Step, Value
from onnxgraft.model.edits.passes.precision.float16_casts import Float16Casts
from onnxgraft.model.edits.passes.precision.float16_plan import Float16Plan, KeepReason
from onnxgraft.model.edits.passes.precision.peak_magnitudes import NotTriedError, measure_peaks
from onnxgraft.model.edits.support.preconditions import refuse_broken, refuse_misspelled_operators
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import pluralize, quote_list
from onnxgraft.model.graph.function_calls import reachable_functions
from onnxgraft.model.graph.records import Graph, Model, domain_key
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import all_sites, main_site

_CAST_FROM = 6  # the first opset in which Cast takes its type as a number


class Trial(NamedTuple):
    """The peak magnitudes in a trial run, and a warning if there could be none."""

    peaks: dict[Value, float]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class ConvertToFloat16(ModelPass):
    """Compute in float16 what is computed in float32, with Casts around the nodes that need float32.

    Norms, positions, sizes, sums and the readers of numbers that float16 cannot hold stay in float32. So does
    what comes near overflow in a short run on made-up inputs.

    Args:
        nodes: Convert only these, and their bodies. By default, the whole model.
        keep_io: The model's inputs and outputs stay float32. With `nodes`, they always do.
        keep: More operators that are to stay in float32.
        keep_nodes: More nodes that are to stay in float32: names, globs on names, or modules.
    """

    nodes: Sequence[NodeRef | str] = ()
    keep_io: bool = False
    keep: Sequence[str] = ()
    keep_nodes: Sequence[str] = ()
    scope: Scope | str | None = None

    def transform(self, model: Model) -> Result:
        return self.convert(*self.analyze(model))

    def analyze(self, model: Model) -> tuple[Dataflow, Trial]:
        """The slow part of the conversion, which does not depend on the nodes that are kept."""
        refuse_broken(model)
        if model.training:
            raise EditError("Cannot convert this model to float16: it has training graphs.")
        if (main_site(model).opset("") or 0) < _CAST_FROM:
            raise EditError(
                f"Cannot convert this model to float16: its standard opset is not {_CAST_FROM} or later."
            )
        self._find_nodes_to_keep(model)  # a misspelled name is refused before the trial
        flow = Dataflow(model)
        return flow, _try_model(flow)

    def make_plan(self, flow: Dataflow, trial: Trial, more_kept: Set[int] = frozenset()) -> Float16Plan:
        chosen = {node.id for _, node in find_nodes(flow.model, self.nodes, self.scope)}
        return Float16Plan(
            flow,
            {step for step in _steps_within(flow, chosen) if not _is_call(step)} if chosen else None,
            set(_steps_within(flow, self._find_nodes_to_keep(flow.model) | more_kept)),
            converts_io=not self.keep_io and not chosen,
            peaks=trial.peaks,
        )

    def convert(self, flow: Dataflow, trial: Trial, more_kept: Set[int] = frozenset()) -> Result:
        plan = self.make_plan(flow, trial, more_kept)
        warnings = [*(() if self.nodes else _list_warnings(plan)), *trial.warnings]
        return Result(insert_converters(flow.model, Float16Casts(plan)), warnings, _summarize(plan))

    def _find_nodes_to_keep(self, model: Model) -> set[int]:
        """The ids of the nodes that `keep` and `keep_nodes` name, and of those in the functions they call."""
        if not self.keep and not self.keep_nodes:
            return set()
        nodes = [node for site in all_sites(model) for node in site.graph.nodes]
        refuse_misspelled_operators(self.keep, {node.op_type for node in nodes})
        ids = match_nodes(model, self.keep_nodes) | {node.id for node in nodes if node.op_type in self.keep}
        # A function is one definition, so keeping a call keeps it for all calls.
        called = reachable_functions(model, [Graph(nodes=tuple(node for node in nodes if node.id in ids))])
        for function in model.functions:
            if function.key in called:
                ids.update(node.id for node in function.nodes)
        return ids

    def describe(self) -> str:
        return f"Convert {pluralize(len(self.nodes), 'node') if self.nodes else 'the model'} to float16"


def _try_model(flow: Dataflow) -> Trial:
    try:
        return Trial(measure_peaks(flow), [])
    except NotTriedError as reason:
        warning = (
            f"Activations may overflow: the model could not be tried, because {reason}. "
            "Compare the result with the original on real inputs."
        )
        return Trial({}, [warning])


def _steps_within(flow: Dataflow, ids: Set[int]) -> Iterator[Step]:
    """The steps of these nodes, and of their bodies."""
    if not ids:
        return
    for step in flow.steps:
        owners = [port.owner for port in (*step.reads, *step.makes)]
        holders = [site.holder.id for site in step.site.outward() if site.holder]
        if not ids.isdisjoint((step.node.id, *owners, *holders)):
            yield step


def _is_call(step: Step) -> bool:
    return step.op_type == LINK and bool(step.site.callee(step.node))


def _summarize(plan: Float16Plan) -> list[str]:
    """A sentence on how many nodes stay in float32 and why, if any do."""
    counts: Counter[KeepReason] = Counter()
    for step, reason in plan.kept.items():
        is_computing = step.op_type not in (LINK, "Cast", "Constant") and (step.reads or step.makes)
        if is_computing and reason is not KeepReason.NOT_CHOSEN:
            counts[reason] += 1
    if not counts:
        return []
    parts = [f"{counts[reason]:,} {reason.value}" for reason in KeepReason if counts[reason]]
    verb = "stays" if counts.total() == 1 else "stay"
    return [f"{pluralize(counts.total(), 'node')} {verb} in float32: {'; '.join(parts)}."]


def _list_warnings(plan: Float16Plan) -> Iterator[str]:
    if names := plan.list_out_of_range():
        yield f"Weights that would overflow float16 stay float32, as do their readers: {quote_list(names)}."
    if names := list(dict.fromkeys(plan.float32_io)):
        yield f"Inputs and outputs whose numbers float16 would spoil stay float32: {quote_list(names)}."
    opaque = [step for step in plan.flow.steps if domain_key(step.node.domain) and not step.op_type]
    if custom := {step.node.op_type for step in opaque if not step.site.callee(step.node)}:
        yield f"Operators outside the standard domain were not converted: {quote_list(sorted(custom))}."
    if plan.flow.has_general_functions:
        yield "Functions were not converted: their types differ between calls, or are not known."
