"""Deleting nodes, with or without closing the gap."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial

from onnxgraft.model.analysis.types.shapes import conflict, infer_types, shapeless
from onnxgraft.model.edits.draft import Draft
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.pruning import without_unread_constants
from onnxgraft.model.edits.retyping import retyped
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.lookup import find_node
from onnxgraft.model.graph.names import promised_names
from onnxgraft.model.graph.records import GraphId, Model, Node
from onnxgraft.model.graph.references import NodeRef, Scope, spoken
from onnxgraft.model.graph.sites import Site, site_of
from onnxgraft.model.graph.slices import downstream
from onnxgraft.model.graph.words import counted

# Conditions, counts, shapes and indices steer an operator; they are never what flows through it.
_DATA_INPUTS = {"Where": slice(1, None), "If": slice(0), "Loop": slice(2, None)} | dict.fromkeys(
    ("Expand", "Gather", "GatherElements", "GatherND", "Pad", "Reshape", "Resize", "Slice", "Tile"), slice(1)
)
# Bypassing these cannot make a declared type wrong, which saves running inference.
_TYPE_KEEPING = {"Clip", "Dropout", "Identity", "LogSoftmax", "Relu", "Sigmoid", "Softmax", "Tanh"}


@dataclass(frozen=True)
class Delete(Edit):
    """Delete nodes. The graph's outputs stay, and so do the nodes that read from the deleted ones.

    Args:
        reconnect: Whatever read a node's first output reads its data input instead: the first of its
            element type, preferably one that depends on an input of the graph. Without this, those values
            are left missing.
        with_weights: Also remove the weights and Constant nodes that only the deleted nodes read.
    """

    nodes: Sequence[NodeRef | str]
    _: KW_ONLY
    reconnect: bool = False
    with_weights: bool = False
    scope: Scope | str | None = None

    def apply(self, model: Model) -> Model:
        doomed: dict[GraphId, set[int]] = {}
        found = [find_node(model, wanted, self.scope) for wanted in self.nodes]
        # Innermost first, so that an outer graph no longer counts their reads.
        for site, node in sorted(found, key=lambda pair: -len(list(pair[0].outward()))):
            doomed.setdefault(site.graph.id, set()).add(node.id)
        for graph, ids in doomed.items():
            if current := site_of(model, graph):
                model = self._deleted(
                    current,
                    sorted(
                        map(current.index.nodes.__getitem__, ids),
                        key=lambda it: current.index.positions[it.id],
                    ),
                )
        return model

    def _deleted(self, site: Site, nodes: list[Node]) -> Model:
        draft = Draft(site, "bypass")
        for node in nodes:
            draft.remove(node)
        standins = _standins(site, nodes) if self.reconnect else {}
        for old, new in standins.items():
            draft.replace(old, new)
        model = draft.close()
        if len(site.within(model).graph.nodes) == len(site.graph.nodes) and all(
            it.is_op("Identity") for it in nodes
        ):
            raise EditError(f"ONNX needs {nodes[0]}: without it, an output could not keep its name.")
        if standins and any(node.op_type not in _TYPE_KEEPING for node in nodes):
            model = retyped(site.model, model)
        if self.with_weights:
            model = without_unread_constants(
                site.within(model), (name for node in nodes for name in reads(node))
            )
        return model

    def describe(self) -> str:
        match self.nodes:
            case [node]:
                what = spoken(node)
            case _:
                what = counted(len(self.nodes), "node")
        return f"Delete {what}{' and reconnect' if self.reconnect else ''}"


def _standins(site: Site, nodes: list[Node]) -> dict[str, str]:
    """For each value that is still needed, the surviving value that flowed into it."""
    index = site.index
    lost = {name: node for node in nodes for name in writes(node)}
    gone = set(nodes)
    promised = promised_names(site)
    varying = cache(lambda: _varying(site))
    types = cache(lambda: infer_types(site.model, thorough=False))

    def suitability(output: str, name: str) -> tuple[bool, bool]:
        if len(set(_candidates(lost[output], output))) == 1:
            return True, True  # no choice, so no need to infer
        made, given = types().of(site, output), types().of(site, name)
        return not (made and given and conflict(shapeless(made), shapeless(given))), name in varying()

    standins = {}
    for name in lost:
        if name not in promised and gone.issuperset(index.readers.get(name, ())):
            continue
        source, seen = name, set()
        while source in lost and gone.issuperset(index.producers[source]):
            if source in seen:
                raise EditError(f"Cannot reconnect {name!r}: the deleted nodes form a cycle.")
            seen.add(source)
            source = max(_candidates(lost[source], source), key=partial(suitability, source))
        standins[name] = source
    return standins


def _varying(site: Site) -> set[str]:
    """The values that depend on an input. The rest are weights, however many nodes compute them."""
    fed = {name for name in (*site.index.inputs, *site.index.free) if not find_constant(site, name)}
    return fed.union(*map(writes, downstream(site.index, fed)))


def _candidates(node: Node, output: str) -> list[str]:
    advice = "Delete it without reconnecting, or delete its readers too."
    if output != next(iter(writes(node))):
        raise EditError(f"Cannot reconnect around {node}: its further output {output!r} is in use. {advice}")
    inputs = list(filter(None, node.inputs[_DATA_INPUTS.get(node.op_type, slice(None))]))
    if not inputs:
        raise EditError(
            f"Cannot reconnect around {node}: it has no input to stand in for {output!r}. {advice}"
        )
    return inputs
