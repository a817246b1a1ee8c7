"""The values that all layers of a model compute, for any number of samples, in bounded memory.

onnxruntime holds every output until a run ends, so values are fetched in groups of about `GROUP_BYTES`. For
each group, the part of the model that computes it is loaded once and run on every sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from onnxgraft.model.execution.model_file import extract_upstream
from onnxgraft.model.execution.runner import Runner, RunResult
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.constants import constant_of
from onnxgraft.model.graph.index import writes
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.topological_sort import sort_topologically

GROUP_BYTES = 64 << 20  # of values that are held at once, unless one node's are larger
_UNMEASURED_PER_GROUP = 16  # nodes that a profile leaves out, such as function calls


class LayerValues(NamedTuple):
    """The outputs of a group of nodes, for one sample."""

    sample: int  # its position among the samples
    nodes: Sequence[Node]
    values: dict[str, Any]


def iter_layer_values(
    runner: Runner,
    model: Model,
    samples: Sequence[Mapping[str, Any]],
    nodes: Sequence[Node] | None = None,
    *,
    profile: RunResult | None = None,
) -> Iterator[LayerValues]:
    """Yield the first group of nodes for each sample in turn, then the second group, and so on.

    Only what is asked for is computed, so a caller may stop early. To compare two models on many samples,
    give each a runner of its own, as a runner holds one model at a time.

    Args:
        samples: Whole sets of inputs. They are read again for each group, so they may come from disk.
        nodes: Of the main graph. By default all but the Constants, in topological order.
        profile: A profiled run of the model, from which the groups are sized. By default the first sample's.
    """
    if nodes is None:
        nodes = [node for node in sort_topologically(model.graph).nodes if not constant_of(node)]
    nodes = [node for node in nodes if any(node.outputs)]
    if not nodes or not samples:
        return
    if len(nodes) == 1:
        groups = [nodes]
    else:
        groups = _group_by_size(nodes, profile or runner.run(model, samples[0], profiled=True))
    for number, group in enumerate(groups):
        part = extract_upstream(model, [name for node in group for name in writes(node)])
        for sample, feeds in enumerate(samples):
            progress.report(number * len(samples) + sample, len(groups) * len(samples))
            has_more = sample + 1 < len(samples)
            # Every part starts at its first draw, so a sample gets the same random numbers in all groups.
            yield LayerValues(sample, group, runner.run(part, feeds, keep_loaded=has_more).values)


def _group_by_size(nodes: Sequence[Node], profile: RunResult) -> list[list[Node]]:
    groups: list[list[Node]] = [[]]
    group_bytes, unmeasured_bytes = 0, _guess_unmeasured_bytes(profile)
    for node in nodes:
        kernels = profile.kernels.get(node.id)
        node_bytes = kernels[0].output_bytes if kernels else unmeasured_bytes
        if groups[-1] and group_bytes + node_bytes > GROUP_BYTES:
            groups.append([])
            group_bytes = 0
        groups[-1].append(node)
        group_bytes += node_bytes
    return groups


def _guess_unmeasured_bytes(profile: RunResult) -> int:
    """Some kernel computed what such a node gives, so where all of them give little, it does too."""
    kernels = chain(profile.added_kernels, *profile.kernels.values())
    largest = max((kernel.output_bytes for kernel in kernels), default=GROUP_BYTES)
    return min(largest, GROUP_BYTES // _UNMEASURED_PER_GROUP)


def run_part(runner: Runner, part: Model, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Run a part of a model on those of the feeds that it takes, and keep it loaded for the next sample."""
    needed = {name: feeds[name] for name in part.graph.input_names if name in feeds}
    return runner.run(part, needed, keep_loaded=True).values
