"""Inlining the calls of local functions, and one branch of an If."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from onnxgraft.model.analysis.node_wildcards import find_nodes
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.passes.function_inlining import inline_calls
from onnxgraft.model.edits.support.inline_body import inline_branches
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import join_words, pluralize
from onnxgraft.model.graph.gc import gc_paused
from onnxgraft.model.graph.lookup import find_functions, find_node
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site


@dataclass(frozen=True, kw_only=True)
class InlineFunctions(Edit):
    """Inline these `calls`, and every call of these `functions`; with neither, every function at any depth.

    A function that is left without a call is removed.
    """

    functions: Sequence[str] = ()
    calls: Sequence[NodeRef | str] = ()
    scope: Scope | str | None = None

    @gc_paused()
    def apply(self, model: Model) -> Model:
        keys = {function.key for name in self.functions for function in find_functions(model, name)}
        calls = {}
        for site, node in find_nodes(model, self.calls, self.scope, Site.callee):
            if not site.callee(node):
                raise EditError(f"Cannot inline {node}: it does not call a function of this model.")
            calls[node.id] = node.key
        if not keys and not calls:
            keys = {function.key for function in model.functions}
        return inline_calls(model, keys, calls)

    def describe(self) -> str:
        if self.functions:
            return f"Inline {join_words(self.functions, 2)}"
        return f"Inline {pluralize(len(self.calls), 'call')}" if self.calls else "Inline all functions"


@dataclass(frozen=True)
class InlineBranch(Edit):
    """Replace an If with its `then` or `else` branch, and remove what only the rest of the If needed."""

    node: NodeRef | str
    branch: str
    _: KW_ONLY
    scope: Scope | str | None = None

    @gc_paused()
    def apply(self, model: Model) -> Model:
        site, node = find_node(model, self.node, self.scope)
        if not node.is_op("If"):
            raise EditError(f"Cannot keep a branch of {node}: it is not an If.")
        return inline_branches(site, {node: self.branch})

    def describe(self) -> str:
        return f"Keep the {self.branch} branch"
