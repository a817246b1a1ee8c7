"""Inspecting a model from Python. The answers name things the way edits take them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from onnxgraft.model.analysis.patterns.equality import resolve_constant
from onnxgraft.model.arguments import Located, conversion
from onnxgraft.model.files.arrays import Array, dtype_of, to_array
from onnxgraft.model.graph.attributes import attribute_items, attribute_kind, is_list_kind
from onnxgraft.model.graph.constants import find_constant, required_inputs
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.lookup import find_node, find_site, find_value, not_found_error
from onnxgraft.model.graph.nodes import operator_name
from onnxgraft.model.graph.records import Attribute, Model, Node, SparseTensor, Tensor, ValueInfo
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site, all_sites, main_site
from onnxgraft.model.graph.types import Type, dims_of, fixed_size, symbol_of
from onnxgraft.model.inference.infer import InferenceError, infer, infer_types
from onnxgraft.model.inference.input_shapes import Trust
from onnxgraft.model.inference.types import Types

if TYPE_CHECKING:
    import numpy as np


class Value(str, Located):
    """The name of a value, which also answers questions about it, as of the model that it was found in.

    It is a `str`, so it goes wherever a name does. An omitted input is empty, and nothing is known of it.
    """

    def __new__(cls, name: str, site: Site) -> Self:
        value = super().__new__(cls, name)
        value._site = site.owner(name) or site
        return value

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A copy or a pickle is the name alone."""
        return str, (self.name,)

    @property
    def name(self) -> str:
        return str(self)

    @property
    def scope(self) -> str:
        """The graph that defines the value."""
        return self._site.label

    @property
    def producer(self) -> NodeInfo | None:
        """The node that makes the value. An input or an initializer has none."""
        nodes = self._site.index.producers.get(self, ())
        return _describe_node(self._site, nodes[0]) if nodes else None

    @property
    def readers(self) -> list[NodeInfo]:
        """The nodes that have the value as an input, in the order of the file, and then those in bodies."""
        readers = []
        for site in self._site.inward():
            if (site.owner(self) or self._site).graph is self._site.graph:
                nodes = [node for node in site.index.readers.get(self, ()) if self in node.inputs]
                nodes.sort(key=lambda node: site.index.positions[node.id])
                readers += [_describe_node(site, node) for node in nodes]
        return readers

    @property
    def is_input(self) -> bool:
        return self in self._site.index.inputs

    @property
    def is_output(self) -> bool:
        return self in self._site.index.outputs

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The element type, or None if it is unknown or the value is no tensor."""
        type_ = self._type()
        tensor = type_ and (type_.tensor or type_.sparse)
        return dtype_of(tensor.element) if tensor and tensor.element else None

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """A number, a symbol or None for each axis. It is None itself if not even the rank is known."""
        dims = dims_of(self._type())
        if dims is None:
            return None
        return tuple(symbol_of(dim) if dim.size is None else fixed_size(dim) for dim in dims)

    @property
    def constant(self) -> Array | None:
        """The read-only array of a weight, or of a small value that is the same in every run."""
        weight = resolve_constant(self._site, self)
        if not weight and self in self._site.index.producers:
            with suppress(InferenceError):
                weight = infer(self._site.model).constant(self._site, self)
        return to_array(weight) if weight else None

    def _type(self) -> Type | None:
        types = Types()  # it answers from the file alone
        if not find_constant(self._site, self):
            with suppress(InferenceError):
                types = infer(self._site.model, trust=Trust.DEFAULTS).full_types
        return types.of(self._site, self)


@dataclass(frozen=True)
class NodeInfo(Located):
    """A description of one node. Edits take it as it is, or its `ref` and its `scope`."""

    operator: str  # `Relu` or `domain::Name`
    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    scope: str
    ref: NodeRef = field(repr=False)
    _site: Site = field(repr=False, compare=False)
    _node: Node = field(repr=False, compare=False)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The attributes as numbers, text, arrays or lists of those. Bodies and references are left out."""
        return {
            attribute.name: _attribute_value(attribute)
            for attribute in self._node.attributes
            if not attribute.bodies and not attribute.reference
        }

    @property
    def bodies(self) -> dict[str, str]:
        """The scope of each body, by its attribute, such as `then_branch`."""
        return {body.label.rpartition(".")[2]: body.label for body in self._site.bodies(self._node)}

    @property
    def function(self) -> str | None:
        """The scope of the local function that the node calls, if it calls one."""
        callee = self._site.callee(self._node)
        return callee.label if callee else None


@conversion(NodeInfo, NodeRef)
def _refer_to(node: NodeInfo) -> NodeRef:
    return node.ref


def _describe_node(site: Site, node: Node, label: str = "") -> NodeInfo:
    inputs = tuple([Value(name, site) for name in node.inputs])
    outputs = tuple([Value(name, site) for name in node.outputs])
    ref = site.reference(node)
    return NodeInfo(operator_name(node), node.name, inputs, outputs, label or site.label, ref, site, node)


def get_node(model: Model, name: NodeRef | str, *, scope: Scope | str | None = None) -> NodeInfo:
    """The node that has this name, or else makes a value of this name. Bodies and functions count too."""
    return _describe_node(*find_node(model, name, scope))


def get_value(model: Model, name: str, *, scope: Scope | str | None = None) -> Value:
    """The value that has this name. Bodies and functions count too."""
    return Value(name, find_value(model, name, scope))


def get_opset(model: Model, domain: str = "", *, scope: Scope | str | None = None) -> int:
    """The version at which the model, or the function that `scope` lies in, imports a domain."""
    site = find_site(model, scope)
    version = site.opset(domain)
    if version is None:
        imported = (opset.domain or "ai.onnx" for opset in site.opsets)
        raise not_found_error("import of the domain", domain or "ai.onnx", imported)
    return version


def list_nodes(model: Model, operator: str = "", *, scope: Scope | str | None = None) -> list[NodeInfo]:
    """List the nodes of every graph, or of one scope. With `operator`, only the nodes that have it."""
    infos, present = [], set()
    for site in all_sites(model) if scope is None else [find_site(model, scope)]:
        label = site.label
        for node in site.graph.nodes:
            present.add(operator_name(node))
            if operator in ("", operator_name(node)):
                infos.append(_describe_node(site, node, label))
    if not infos and operator.casefold() in map(str.casefold, present):
        raise not_found_error("operator", operator, present)
    return infos


def _attribute_value(attribute: Attribute) -> Any:
    kind, stored = attribute_kind(attribute), attribute_items(attribute)
    items = list(stored if kind in ("ints", "floats") else map(_plain_item, stored))
    if is_list_kind(kind):
        return items
    return items[0] if items else None


def _plain_item(item: Any) -> Any:
    if isinstance(item, Tensor | SparseTensor):
        return to_array(item)
    if isinstance(item, bytes):
        return item.decode("utf-8", "surrogateescape")
    return item if isinstance(item, int | float) else str(item)


def list_inputs(model: Model) -> dict[Any, str]:
    """The inputs that a caller must feed, each with its declared type as text."""
    return _declared_types(model, required_inputs(model))


def list_outputs(model: Model) -> dict[Any, str]:
    """The outputs, each with its declared type as text."""
    return _declared_types(model, model.graph.outputs)


def _declared_types(model: Model, infos: Iterable[ValueInfo]) -> dict[Any, str]:
    return {Value(info.name, main_site(model)): str(info.type or "?") for info in infos}


def list_types(model: Model, *, scope: Scope | str | None = None) -> dict[Any, str]:
    """Every value of one graph, with its inferred type as text. Inference takes a moment."""
    site, types = find_site(model, scope), infer_types(model)
    return {Value(name, site): str(types.of(site, name) or "?") for name in site.index.defined_names()}


def list_weights(model: Model, *, scope: Scope | str | None = None) -> dict[Any, str]:
    """The weights and Constant values of one graph, each with its type as text. No data is read."""
    site = find_site(model, scope)
    weights = {name: find_constant(site, name) for name in site.index.defined_names()}
    return {Value(name, site): str(weight.type) for name, weight in weights.items() if weight}


def read_weight(model: Model, name: str, *, scope: Scope | str | None = None) -> Array:
    """Read a weight, or the value of a Constant, into a read-only numpy array."""
    weight = find_constant(find_value(model, name, scope), name)
    if not weight:
        raise EditError(f"{name!r} is not a weight or a constant. Run the model to see it.")
    return to_array(weight)
