"""Deleting nodes, with or without closing the gap."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial

from onnxgraft.model.analysis.types.shapes import Types, conflict, infer_types, shapeless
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
from onnxgraft.model.graph.slices import upstream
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
        keep_shared: With `reconnect`, leave those nodes that work something out on the side which others
            read too, as a transformer's first layer may do for the rest.
    """

    nodes: Sequence[NodeRef | str]
    _: KW_ONLY
    reconnect: bool = False
    with_weights: bool = False
    keep_shared: bool = False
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
        if self.reconnect and self.keep_shared:
            shared = _shared(site, nodes)
            nodes = [node for node in nodes if node not in shared]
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
        if self.with_weights:
            model = without_unread_constants(
                site.within(model), (name for node in nodes for name in reads(node))
            )
        may_retype = standins and any(node.op_type not in _TYPE_KEEPING for node in nodes)
        return retyped(site.model, model) if may_retype else model

    def notes(self, before: Model, after: Model) -> list[str]:
        found = [find_node(before, wanted, self.scope) for wanted in self.nodes if self.keep_shared]
        left = [
            it for site, it in found if (now := site_of(after, site.graph.id)) and it.id in now.index.nodes
        ]
        return [f"Kept {counted(len(left), 'node')} that the rest of the graph also needs."] * bool(left)

    def describe(self) -> str:
        match self.nodes:
            case [node]:
                what = spoken(node)
            case _:
                what = counted(len(self.nodes), "node")
        return f"Delete {what}{' and reconnect' if self.reconnect else ''}"


def _standins(site: Site, nodes: list[Node]) -> dict[str, str]:
    """For each value that is still needed, the surviving value that flowed into it."""
    gap = _Gap(site, nodes)
    return {name: gap.way_back(name)[-1] for name in gap.needed}


def _shared(site: Site, nodes: list[Node]) -> set[Node]:
    """The nodes behind those needed values that go into another one, but are not what flows on to it."""
    gap, index = _Gap(site, nodes), site.index
    given = {name for node in nodes for name in reads(node)} - gap.lost.keys()
    behind = {name: upstream(index, [name], given) for name in gap.needed}
    ends = [it for it in gap.needed if not any(behind[it] < other for other in behind.values())]
    flowing = {name for end in ends for name in gap.way_back(end)}
    return set().union(*(behind[name] for name in gap.needed if name not in flowing))


class _Gap:
    """The values that go with the nodes."""

    def __init__(self, site: Site, nodes: list[Node]) -> None:
        self._site, self._gone, promised = site, set(nodes), promised_names(site)
        self.lost = {name: node for node in nodes for name in writes(node)}
        self.needed = [
            name
            for name in self.lost
            if name in promised or not self._gone.issuperset(site.index.readers.get(name, ()))
        ]

    def way_back(self, name: str) -> list[str]:
        """From this value along the data inputs, to the first that stays."""
        way = {(source := name): None}
        while source in self.lost and self._gone.issuperset(self._site.index.producers[source]):
            first, *others = choices = dict.fromkeys(_candidates(self.lost[source], source))
            source = max(choices, key=partial(self._suitability, source)) if others else first
            if source in way:
                raise EditError(f"Cannot reconnect {name!r}: the deleted nodes form a cycle.")
            way[source] = None
        return list(way)

    def _suitability(self, output: str, name: str) -> tuple[bool, bool]:
        made, given = self._types.of(self._site, output), self._types.of(self._site, name)
        return not (made and given and conflict(shapeless(made), shapeless(given))), _varies(self._site, name)

    @cached_property
    def _types(self) -> Types:
        return infer_types(self._site.model, thorough=False)


def _varies(site: Site, name: str) -> bool:
    """Whether the value depends on an input. The rest are weights, however many nodes compute them."""
    index, seen, todo = site.index, {name}, [name]
    while todo:
        if ((name := todo.pop()) in index.inputs or name in index.free) and not find_constant(site, name):
            return True
        todo += (fresh := {it for node in index.producers.get(name, ()) for it in reads(node)} - seen)
        seen |= fresh
    return False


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
