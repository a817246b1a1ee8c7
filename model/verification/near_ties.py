"""Telling a near tie from a fault, in a model that ranks, thresholds or rounds what it has computed.

The least noise in two almost equal scores swaps two rows of a TopK, or adds a box to an NMS, and then no
limit on the outputs holds. So one model's deciding nodes are fed the other's numbers, and those numbers are
compared as further outputs. Sound models then decide alike. A wrong threshold or a wrong score still shows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from onnxgraft.model.edits.support.make_attribute import make_attribute
from onnxgraft.model.graph.constants import FLOAT
from onnxgraft.model.graph.formatting import join_words, quote_list
from onnxgraft.model.graph.index import Index, index_of, reads, writes
from onnxgraft.model.graph.names import FreshNames, rename_in_node
from onnxgraft.model.graph.reachability import upstream
from onnxgraft.model.graph.records import GraphId, Model, Node, ValueInfo
from onnxgraft.model.graph.sites import Site, all_sites, main_site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import TensorType, Type, element_info, tensor_in
from onnxgraft.model.inference.infer import infer_types
from onnxgraft.model.operators import traits
from onnxgraft.model.verification.report import Verification
from onnxgraft.model.verification.value_pairing import ValuePairing

_RANKING = traits.Operators("NonMaxSuppression TopK")
# These count only if they steer another node. As the last step, they give labels, which have their own limit.
_DECIDING = traits.COMPARING | traits.Operators("ArgMax ArgMin Ceil Floor Round")
_STEERED_BY_ALL_INPUTS = traits.SIZED_BY_DATA | traits.Operators("ConstantOfShape Range")


class SharedScores(NamedTuple):
    """Versions of two models in which these deciding `nodes` of the second read the same in both.

    The model with the number `giver` computes the values `fed`, and the other takes them as inputs.
    """

    models: tuple[Model, Model]
    nodes: list[Node]
    giver: int
    fed: list[str]

    def overrule(self, plain: Verification, shared: Verification) -> Verification:
        """The verdict on these versions, if it clears the models on as many trials. Else the `plain` one."""
        if not shared or _count_dropped(shared) > _count_dropped(plain):
            return plain
        cleared = {output.other_name: output for output in shared.outputs}
        outputs = tuple(output if output.agrees else cleared[output.other_name] for output in plain.outputs)
        names = quote_list([output.other_name for output in plain.outputs if not output.agrees])
        gap = (
            f"Near ties in {join_words(map(str, self.nodes), 3)} change {names}. The scores agree, and so do "
            "the outputs when both models decide on the same scores. The figures are from such a run."
        )
        message = "The outputs agree, but for near ties."
        return replace(shared, message=message, outputs=outputs, gaps=(*plain.gaps, gap))


def _count_dropped(found: Verification) -> int:
    return sum(trial.count for trial in found.trials if trial.outcome == "dropped")


def decides_on_scores(model: Model) -> bool:
    """Whether the model could have near ties."""
    site = main_site(model)
    read = {name for node in _find_deciding_nodes(site) for name in reads(node)}
    return bool(read) and not read.isdisjoint(_find_computed_floats(site))


class _Score(NamedTuple):
    """A value that twin nodes decide on. Each field has the first model's, and the second's."""

    nodes: tuple[Node, Node]
    names: tuple[str, str]
    elements: tuple[int, int]


def share_scores(pairing: ValuePairing) -> SharedScores | None:
    """Feed the wider model's deciding nodes the numbers of the narrower, which it can hold exactly."""
    scores = list(_pair_scores(pairing))
    if not scores:
        return None
    first_bits, second_bits = (
        sum(element_info(score.elements[side]).bits for score in scores) for side in (0, 1)
    )
    giver = int(second_bits <= first_bits)
    names = FreshNames(pairing.models[1])
    names.reserve(index_of(pairing.models[0].graph).defined_names())
    labels = [names.take(f"{score.names[0]} (into {score.nodes[1].op_type})") for score in scores]
    first, second = (
        _expose_scores(model, side, dict(zip(labels, scores, strict=True)), is_fed=side != giver)
        for side, model in enumerate(pairing.models)
    )
    nodes = list(dict.fromkeys(score.nodes[1] for score in scores))
    return SharedScores((first, second), nodes, giver, list(map(_name_shared, labels)))


def _name_shared(label: str) -> str:
    return f"{label}, shared"


def _pair_scores(pairing: ValuePairing) -> Iterator[_Score]:
    """The computed floats that a deciding node of the second model and its twin read in the same place."""
    sites = main_site(pairing.models[0]), main_site(pairing.models[1])
    deciding = _find_deciding_nodes(sites[1])
    if not deciding:
        return
    old_names = {new: old for old, new in pairing.values.items()}
    first_floats, second_floats = map(_find_computed_floats, sites)
    for node in deciding:
        twins = (sites[0].index.producers.get(old_names.get(name, ""), ()) for name in writes(node))
        twin = next((twin for makers in twins for twin in makers if twin.key == node.key), None)
        if not twin:
            continue
        for old, new in zip(reads(twin), reads(node), strict=False):
            if old in first_floats and new in second_floats:
                yield _Score((twin, node), (old, new), (first_floats[old], second_floats[new]))


def _find_deciding_nodes(site: Site) -> list[Node]:
    """The nodes that rank, or hold one that does, and those whose decision steers another node."""
    steering = upstream(site.index, _list_steering_values(site.index))
    ranking_graphs = {
        inner.graph for inner in all_sites(site.model) if any(node in _RANKING for node in inner.graph.nodes)
    }
    return [
        node
        for node in site.graph.nodes
        if node in _RANKING
        or (node in _DECIDING and node in steering)
        or any(inner.graph in ranking_graphs for inner in site.enterable_sites(node))
    ]


def _list_steering_values(index: Index) -> Iterator[str]:
    """The values that serve as indices, sizes or conditions. A Where's condition moves no other element."""
    for node in index.graph.nodes:
        if node in _STEERED_BY_ALL_INPUTS:
            yield from node.inputs
        elif not node.is_op("Where"):
            data = set(node.inputs[traits.data_slots(node)])
            yield from (name for name in node.inputs if name not in data)


def _find_computed_floats(site: Site) -> dict[str, int]:
    """The element types of the floats that nodes compute from data. Sizes and positions have to be exact."""
    types = infer_types(site.model)

    def float_element(name: str) -> int:
        tensor = tensor_in(types.of(site, name))
        return tensor.element if tensor and "float" in element_info(tensor.element).name else 0

    noisy = {name for name in site.index.inputs if float_element(name)}
    computed = {}
    for node in sort_topologically(site.graph).nodes:
        reads_noise = node not in traits.SHAPE_READING and not noisy.isdisjoint(reads(node))
        if reads_noise or traits.weight_layout(node):
            noisy.update(writes(node))
            computed.update({name: float_element(name) for name in writes(node) if float_element(name)})
    return computed


def _expose_scores(model: Model, side: int, scores: dict[str, _Score], *, is_fed: bool) -> Model:
    """Make each score an output under its label. If `is_fed`, its node reads the other model's instead."""
    graph = model.graph
    added: list[Node] = []
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    rewired: dict[Node, dict[str, str]] = {}
    for label, score in scores.items():
        name, shared = score.names[side], _name_shared(label)
        added += _copy_and_centre(name, label)
        outputs += ValueInfo(label), ValueInfo(added[-1].outputs[0])
        if is_fed:
            inputs.append(ValueInfo(shared, Type(TensorType(score.elements[side]))))
            rewired.setdefault(score.nodes[side], {})[name] = shared
        else:
            added.append(Node("Identity", (name,), (shared,)))
    nodes = [rename_in_node(node, rewired[node], {}) if node in rewired else node for node in graph.nodes]
    graph = replace(graph, nodes=(*nodes, *added), inputs=tuple(inputs), outputs=tuple(outputs), id=GraphId())
    return replace(model, graph=graph)


def _copy_and_centre(name: str, label: str) -> list[Node]:
    """Nodes that give a score as `label`, and last without its mean. Flat scores agree in any order."""
    mean = f"{label}, mean"
    return [
        Node("Cast", (name,), (label,), attributes=(make_attribute("to", FLOAT),)),
        Node("ReduceMean", (label,), (mean,)),
        Node("Sub", (label, mean), (f"{label}, centred",)),
    ]
