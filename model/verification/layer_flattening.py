"""Opening up calls and Ifs, so that the layers inside them can be measured like any other."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from onnxgraft.model.edits.subgraphs.inline import InlineFunctions
from onnxgraft.model.edits.support.inline_body import inline_branches
from onnxgraft.model.execution.input_generation import Feeds
from onnxgraft.model.execution.layer_values import run_part
from onnxgraft.model.execution.model_file import extract_upstream
from onnxgraft.model.execution.runner import RefusedInputsError, Runner
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import index_of, reads, writes
from onnxgraft.model.graph.reachability import upstream
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import main_site


def inline_functions(model: Model) -> Model:
    """The model without calls. One whose functions cannot be inlined stays, and each call is one layer."""
    with suppress(EditError):
        return InlineFunctions().apply(model) if model.functions else model
    return model


def inline_taken_branches(runner: Runner, model: Model, samples: Iterable[Feeds]) -> Model:
    """Replace each If of the main graph with its branch, if all samples take the same one."""
    ifs = [node for node in index_of(model.graph).nodes_with_bodies if node.is_op("If")]
    if not ifs:
        return model
    conditions = extract_upstream(model, list(dict.fromkeys(node.inputs[0] for node in ifs)))
    taken: dict[str, set[str]] = defaultdict(set)
    for feeds in samples:
        progress.check_cancelled()
        with suppress(RefusedInputsError):
            for name, value in run_part(runner, conditions, feeds).items():
                taken[name].add("then" if value.item() else "else")
    for old in ifs:
        site, branches = main_site(model), taken[old.inputs[0]]
        if len(branches) == 1 and old.id in site.index.nodes:
            with suppress(EditError):
                model = inline_branches(site, {site.index.nodes[old.id]: next(iter(branches))})
    return model


def find_holders(model: Model, flattened: Model) -> dict[int, int]:
    """For the id of each node that flattening brought to the main graph, the id of its call or If."""
    index, flat_index = index_of(model.graph), index_of(flattened.graph)
    holders = {}
    for holder in model.graph.nodes:
        if holder.id not in flat_index.nodes:
            inner = upstream(flat_index, writes(holder), set(reads(holder)))
            holders.update({node.id: holder.id for node in inner if node.id not in index.nodes})
    return holders
