"""Replacing a standard operator with ONNX's definition of it, for runtimes that lack it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxgraft.model.analysis.types.boundary import boundary_types
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.grafting.inline import inlined
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import decode, encode, mapped, updated
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.lookup import find_node, unknown
from onnxgraft.model.graph.records import Function, Model, Node
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.graph.types import Type
from onnxgraft.model.graph.words import counted, joined
from onnxgraft.model.runtime import children, operators

_MAX_DEFINITION_DEPTH = 8


@dataclass(frozen=True, kw_only=True)
class InlineOperators(Edit):
    """Replace these `nodes`, and all nodes of these standard `operators`, with ONNX's definition of them."""

    operators: Sequence[str] = ()
    nodes: Sequence[NodeRef | str] = ()
    scope: Scope | str | None = None

    def apply(self, model: Model) -> Model:
        chosen = {find_node(model, node, self.scope)[1].id for node in self.nodes}
        present = {
            node.op_type for site in all_sites(model) for node in site.graph.nodes if _is_standard(node)
        }
        if absent := [name for name in self.operators if name not in present]:
            raise unknown("node of the operator", absent[0], present)

        def is_due(node: Node) -> bool:
            return node.id in chosen or (node.op_type in self.operators and _is_standard(node))

        # Each node becomes a call of its definition, which is then inlined like any other.
        for _ in range(_MAX_DEFINITION_DEPTH):
            definitions: dict[bytes, Function] = {}
            for site in reversed(list(all_sites(model))):
                if nodes := list(filter(is_due, site.graph.nodes)):
                    model = _as_calls(site.within(model), {node.id for node in nodes}, definitions)
            if not definitions:
                return model
            model = inlined(model, {each.key for each in definitions.values()}, {})
        raise EditError("These operators are defined in terms of each other.")

    def describe(self) -> str:
        return f"Expand {joined(self.operators, 2) if self.operators else counted(len(self.nodes), 'node')}"


def _is_standard(node: Node) -> bool:
    return not node.domain or node.domain.startswith("ai.onnx")


def _as_calls(site: Site, ids: set[int], definitions: dict[bytes, Function]) -> Model:
    nodes = [node for node in site.graph.nodes if node.id in ids]
    types = boundary_types(site, {name for node in nodes for name in node.inputs if name})
    known = len(definitions)

    def call(node: Node) -> Node:
        if node.id not in ids:
            return node
        given = [wire.whole(encode(types.get(name) or Type())) for name in node.inputs]
        try:
            data = children.call(
                operators.definition, wire.whole(encode(node)), given, site.opset(node.domain) or 0
            )
        except children.ChildError as error:
            raise EditError(f"Cannot expand {node}{site.where}: {error}.") from error
        if not data:
            lack = (
                f"ONNX does not define {node.op_type} by other operators at opset {site.opset(node.domain)}"
            )
            raise EditError(f"Cannot expand {node}{site.where}: {lack}.")
        if data not in definitions:
            definitions[data] = replace(
                decode(Function, data), domain="onnxgraft", overload=str(len(definitions))
            )
        return replace(node, domain="onnxgraft", overload=definitions[data].overload)

    model = site.with_graph(updated(site.graph, nodes=mapped(site.graph.nodes, call)))
    return updated(model, functions=(*model.functions, *list(definitions.values())[known:]))
