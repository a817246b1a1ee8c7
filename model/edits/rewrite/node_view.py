"""What a rule may ask about a node and the values around it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from onnxgraft.model.edits.rewrite.known_values import MAX_SMALL_ELEMENTS, KnownValues
from onnxgraft.model.edits.rewrite.sweep import Sweep
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph.attributes import attribute_items, attribute_kind, is_list_kind
from onnxgraft.model.graph.nodes import operator_name
from onnxgraft.model.graph.records import Attribute, Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import Type, dims_of, fixed_size, symbol_of
from onnxgraft.model.inference import symbolic_dims
from onnxgraft.model.inference.abstract_value import AbstractValue
from onnxgraft.model.inference.node_facts import NodeFacts

T = TypeVar("T")
Size = int | str | None  # a number, a symbol, or unknown


class DeclinedError(Exception):
    """A rule cannot rewrite its node. The message is the reason, worded as the end of a sentence."""

    def __init__(self, reason: str, parameter: str = "") -> None:
        super().__init__(reason)
        self.parameter = parameter  # the attribute of the enclosing function whose value would help


class NodeView:
    """A node, with what is known of the values around it. A question that needs an answer declines."""

    def __init__(self, sweep: Sweep, node: Node) -> None:
        self._sweep = sweep
        self.node = node
        self.outputs = node.outputs  # a rule may rename the node's own, but these have to be made in the end

    @property
    def site(self) -> Site:
        return self._sweep.site

    @property
    def known(self) -> KnownValues:
        return self._sweep.known

    @property
    def opset(self) -> int:
        """The version of the standard operators in the node's graph."""
        return self._sweep.opset

    @property
    def operator(self) -> str:
        """The node's operator: `Relu`, or `domain::Name` outside the standard domain."""
        return operator_name(self.node)

    @property
    def facts(self) -> NodeFacts | None:
        """What inference found out about the node."""
        return self.known.node_facts(self.node)

    def per_sweep(self, make: Callable[[NodeView], T]) -> T:
        """A table of the whole graph, which is made for the first match of a sweep that asks for it."""
        self._sweep.is_answer_local = False
        if make not in self._sweep.tables:
            self._sweep.tables[make] = make(self)
        return cast(T, self._sweep.tables[make])

    def per_anchor(self, find: Callable[[NodeView], T]) -> T:
        """What a search from the anchor finds. Of the rules that are tried there, only the first searches."""
        if find not in self._sweep.findings:
            self._sweep.findings[find] = find(self)
        return cast(T, self._sweep.findings[find])

    def producer(self, slot: int, *operators: str) -> NodeView | None:
        """The node of this graph that makes an input, if it is one of these operators."""
        return self.producer_of(self.input(slot), *operators)

    def producer_of(self, name: str, *operators: str) -> NodeView | None:
        """The node of this graph that makes a value, if it is one of these operators, or none are given.

        A node that this sweep has rewritten is left for the next, and one that the user keeps is hidden.
        """
        sweep = self._sweep
        for node in sweep.index.producers.get(name, ()):
            if (not operators or operator_name(node) in operators) and sweep.is_available(node):
                return self._view(node)
        return None

    def readers(self, name: str, *operators: str) -> list[NodeView]:
        """The nodes of this graph that read a value, in order, and filtered as producers are."""
        sweep = self._sweep
        nodes = [
            node
            for node in sweep.index.readers.get(name, ())
            if (not operators or operator_name(node) in operators) and sweep.is_available(node)
        ]
        if len(nodes) > 1:
            nodes.sort(key=lambda node: sweep.index.positions[node.id])
        return list(map(self._view, nodes))

    def _view(self, node: Node) -> NodeView:
        self._sweep.seen.append(node)
        return NodeView(self._sweep, node)

    def is_read_once(self, name: str) -> bool:
        """Whether this graph defines the value, one node reads it, and it is no output."""
        index = self._sweep.index
        is_inner = index.defines(name) and name not in self._sweep.fixed_names
        return is_inner and len(index.readers.get(name, ())) == 1

    def other_use(self, *readers: NodeView) -> str:
        """Why the node would stay if these readers went, as the end of a sentence; else nothing."""
        expected = {reader.node.id for reader in readers}
        index = self._sweep.index
        for name in filter(None, self.outputs):
            subject = f"the {self.node.op_type}'s output"
            if name in self._sweep.fixed_names:
                return (
                    f"{subject} is also {'a model output' if self.site.is_main else 'an output of its graph'}"
                )
            others = [node for node in index.readers.get(name, ()) if node.id not in expected]
            if others:
                return f"{subject} is also read by {min(others, key=lambda node: index.positions[node.id])}"
        return ""

    def attribute(self, name: str, default: Any = None) -> Any:
        """The value of one of the node's attributes, as `value_of` gives it."""
        found = self.node.attribute(name)
        if found is None:
            return default
        if found.reference:
            raise DeclinedError(f"its {name!r} is given by each call of its function", found.reference)
        return value_of(found)

    def input(self, slot: int) -> str:
        """The name of an input, or nothing if it is omitted."""
        return self.node.inputs[slot] if slot < len(self.node.inputs) else ""

    def is_read(self, slot: int) -> bool:
        """Whether the node has this output, and something needs it."""
        name = self.outputs[slot] if slot < len(self.outputs) else ""
        return bool(name) and (self._sweep.index.is_read(name) or name in self._sweep.fixed_names)

    def type(self, name: str) -> Type | None:
        """The type of a value, which may lack its shape."""
        return self.known.type(self.site, name, with_shape=False)

    def element(self, name: str) -> int:
        """The element type of a value, which has to be known."""
        element = self.element_if_known(name)
        if not element:
            raise DeclinedError(f"the element type of {name!r} is not known")
        return element

    def element_if_known(self, name: str) -> int:
        """The element type of a value, or 0. This is for rules that leave the usual types alone."""
        found = self.type(name)
        return found.tensor.element if found and found.tensor else 0

    def size(self, name: str, axis: int) -> Size:
        """The size of one axis of a value."""
        shape = self.shape(name) or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def shape(self, name: str) -> tuple[Size, ...] | None:
        """The shape of a value, or None if not even its rank is known."""
        shapes = self._sweep.shapes
        if name not in shapes:
            dims = dims_of(self.known.type(self.site, name))
            sizes = (symbol_of(dim) if dim.size is None else fixed_size(dim) for dim in dims or ())
            shapes[name] = None if dims is None else tuple(sizes)
        return shapes[name]

    def abstract(self, name: str) -> AbstractValue:
        """All that inference knows of a value. This is the cheapest question."""
        return self._sweep.inference.abstract(self._sweep.site.graph.id, name)

    def dims(self, name: str) -> tuple[symbolic_dims.Size, ...] | None:
        """The shape of a value in sizes that can be computed with; None unless inference has them all."""
        dims = self.abstract(name).dims
        return None if dims is None or None in dims else dims

    def rank(self, name: str) -> int:
        """The rank of a value, which has to be known."""
        shape = self.shape(name)
        if shape is None:
            raise DeclinedError(f"the rank of {name!r} is not known")
        return len(shape)

    def constant(self, name: str, limit: int | None = MAX_SMALL_ELEMENTS) -> Array | None:
        """The array of a value that is the same in every run. To read a large weight, lift the `limit`."""
        if limit != MAX_SMALL_ELEMENTS:
            return self.known.constant(self.site, name, limit)
        if name not in self._sweep.small_constants:
            self._sweep.small_constants[name] = self.known.constant(self.site, name)
        return self._sweep.small_constants[name]

    def numbers(self, name: str) -> list[Any] | None:
        """The elements of a constant as a flat list, or None for any other value."""
        array = self.constant(name)
        return None if array is None else list(array.ravel().tolist())

    def required_numbers(self, slot: int, meaning: str) -> list[Any]:
        """The elements of an input that has to be constant. An omitted input has none."""
        numbers = self.numbers(self.input(slot)) if self.input(slot) else []
        if numbers is None:
            raise DeclinedError(f"its {meaning} would have to be constant")
        return numbers


def value_of(attribute: Attribute) -> Any:
    """An attribute's value, with text as `str` and lists as `list`."""
    items = [
        item.decode(errors="replace") if isinstance(item, bytes) else item
        for item in attribute_items(attribute)
    ]
    return items if is_list_kind(attribute_kind(attribute)) or not items else items[0]
