"""Giving each slot of a model the type that was chosen for it, by inserting converters between nodes.

A `ConversionScheme` says which type each slot has, and which nodes convert a value: a Cast, say, or a
QuantizeLinear and a DequantizeLinear. This module does the rest, in bodies and functions too:

- Each value keeps its name, and gets the type that its producer makes.
- In each graph, the readers that want another type share one converter.
- A constant whose readers all want one type is stored in that type.
- A graph's outputs keep their names, so a converter for one goes between its producer and that name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from onnxgraft.model.edits.passes.driver import PassDriver
from onnxgraft.model.edits.passes.precision.dataflow import Port, Value, value_of
from onnxgraft.model.files.sources import LARGE_BYTES
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.codec import map_records, map_shared, replace_if_changed
from onnxgraft.model.graph.constants import find_constant, make_constant_node
from onnxgraft.model.graph.names import FreshNames, externally_used_names, is_protected
from onnxgraft.model.graph.records import Graph, GraphId, Model, Node, Tensor, ValueInfo
from onnxgraft.model.graph.sites import Site, all_sites, main_site, root_sites
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import TensorType, element_info
from onnxgraft.model.operators.traits import SHAPE_READING

T = TypeVar("T", bound=Hashable)


class ConversionScheme(ABC, Generic[T]):
    """The type chosen for each slot of one model, and the way to convert between types.

    A type `T` is whatever tells two forms of a value apart: an element type, or one with a scale.
    """

    original: T  # the type of all the values that `covers` accepts, before the conversion

    @abstractmethod
    def covers(self, site: Site, name: str) -> bool:
        """Whether a value may change its type. Other values are left alone, whatever `type_at` says."""

    @abstractmethod
    def type_at(self, port: Port) -> T:
        """The type that is read or made at a slot."""

    @abstractmethod
    def element_of(self, type_: T) -> int:
        """The element type that a value of this type is declared with."""

    @abstractmethod
    def make_converter(self, source: str, target: str, old: T, new: T, names: FreshNames) -> Sequence[Node]:
        """The nodes that compute `target`, of the type `new`, from `source`, of the type `old`."""

    def convert_constant(self, value: Value, tensor: Tensor, type_: T) -> Tensor | None:
        """A constant's tensor in another type, or None to have a converter compute that in every run."""
        return None

    def stored_type_for(self, port: Port) -> T:
        """The type in which a constant should be stored for the slot that reads it."""
        return self.type_at(port)

    def takes_any_type(self, node: Node) -> bool:
        """Whether a node can read its inputs in whichever type they come."""
        return node in SHAPE_READING

    def suffix_of(self, type_: T) -> str:
        """What is added to a value's name for its copy in this type."""
        return element_info(self.element_of(type_)).name

    def is_typed_by_attribute(self, node: Node) -> bool:
        """Whether a node's one output takes its type from an attribute, so that `retype_node` applies."""
        return False

    def retype_node(self, site: Site, node: Node, type_: T) -> Node | None:
        """A node that is typed by an attribute, changed to make another type. None if it cannot."""
        return None


def insert_converters(model: Model, scheme: ConversionScheme[T]) -> Model:
    """The model with the scheme's type at every slot."""
    driver, types = PassDriver(model), _ValueTypes(model, scheme)

    def convert_graph(site: Site) -> Model:
        converter = _GraphConverter(types.sites[site.graph.id], scheme, types, driver.names)
        return site.with_graph(converter.convert(site.graph))

    driver.run_pass(convert_graph)
    converted = driver.model
    for root in root_sites(converted):
        if root.opset("") is None and "" in root.domains:  # a function has got its first standard node
            converted = root.in_model(converted).with_opset("", main_site(model).opset("") or 0)
    return converted


class _ValueTypes(Generic[T]):
    """The new type of each value that the scheme covers. All are settled before any graph changes.

    Attributes:
        final: The type that goes with the value's name.
        produced: For a graph output whose producer makes another type than `final`, that type.
        weights: The initializers that are stored in a new type.
        nodes: By id, the nodes whose attributes were changed to make a new type.
    """

    def __init__(self, model: Model, scheme: ConversionScheme[T]) -> None:
        self._scheme = scheme
        self.sites = {site.graph.id: site for site in all_sites(model)}
        self.final: dict[Value, T] = {}
        self.produced: dict[Value, T] = {}
        self.weights: dict[Value, Tensor] = {}
        self.nodes: dict[int, Node] = {}
        self._typed_by_attribute = {
            node
            for site in self.sites.values()
            for node in filter(scheme.is_typed_by_attribute, site.graph.nodes)
        }
        # Only these names can belong to a value that is made in whichever type its readers want.
        storable = {name for node in self._typed_by_attribute for name in node.outputs}
        storable.update(*(site.index.weights for site in self.sites.values()))
        self._wanted: dict[Value, set[T]] = defaultdict(set)
        for site in self.sites.values():
            self._gather_wanted(site, storable)
        for site in self.sites.values():
            self._settle_sources(site)
            self._settle_node_outputs(site)

    def _gather_wanted(self, site: Site, storable: set[str]) -> None:
        """Note the types in which the graph's nodes and outputs would like their values to be stored."""
        for name in externally_used_names(site):
            self._wanted[value_of(site, name)].add(self._scheme.original)
        readers: list[tuple[int | GraphId, Sequence[str]]] = [(site.graph.id, site.graph.output_names)]
        for node in site.graph.nodes:
            if not storable.isdisjoint(node.inputs) and node not in SHAPE_READING:
                readers.append((node.id, node.inputs))
        for owner, names in readers:
            for slot, name in enumerate(names):
                if name in storable:
                    type_ = self._scheme.stored_type_for(Port(owner, True, slot))
                    self._wanted[value_of(site, name)].add(type_)

    def _agreed_type(self, value: Value) -> T:
        """The type that all the value's readers want, or else the original one."""
        wanted = self._wanted.get(value, set())
        return next(iter(wanted)) if len(wanted) == 1 else self._scheme.original

    def _settle_sources(self, site: Site) -> None:
        """Settle a graph's inputs and initializers. An input of a model that has a default counts as that."""
        scheme, graph, weights = self._scheme, site.graph, site.index.weights
        input_slots = {name: slot for slot, name in enumerate(graph.input_names)}
        for name in dict.fromkeys((*input_slots, *weights)):
            if not name or not scheme.covers(site, name):
                continue
            value, weight = (graph.id, name), weights.get(name)
            is_passed = name in input_slots and bool(site.parent or not weight)
            type_ = scheme.type_at(Port(graph.id, False, input_slots[name])) if is_passed else scheme.original
            if isinstance(weight, Tensor):
                wanted = type_ if is_passed else self._agreed_type(value)
                converted = (
                    scheme.convert_constant(value, weight, wanted) if wanted != scheme.original else None
                )
                if converted:
                    type_, self.weights[value] = wanted, converted
            self.final[value] = type_

    def _settle_node_outputs(self, site: Site) -> None:
        scheme, graph = self._scheme, site.graph
        output_types = {
            name: scheme.type_at(Port(graph.id, True, slot)) for slot, name in enumerate(graph.output_names)
        }
        for node in progress.cancellable(graph.nodes):
            for slot, name in enumerate(node.outputs):
                if not name or not scheme.covers(site, name):
                    continue
                value, made = (graph.id, name), scheme.type_at(Port(node.id, False, slot))
                if node in self._typed_by_attribute and made != scheme.original:
                    made = self._retype(site, node, made)
                self.final[value] = final = output_types.get(name, made)
                if final != made:
                    self.produced[value] = made

    def _retype(self, site: Site, node: Node, type_: T) -> T:
        """Have a node make this type if all its readers want it. Gives the type that it then makes."""
        if self._agreed_type((site.graph.id, node.outputs[0])) == type_:
            retyped = self._scheme.retype_node(site, node, type_)
            if retyped:
                self.nodes[node.id] = retyped
                return type_
        return self._scheme.original


class _GraphConverter(Generic[T]):
    """Rewrites one graph. `site` is in the model as it was before the conversion."""

    def __init__(
        self, site: Site, scheme: ConversionScheme[T], types: _ValueTypes[T], names: FreshNames
    ) -> None:
        self._site, self._scheme, self._types, self._names = site, scheme, types, names
        self._nodes: list[Node] = []
        self._copies: dict[tuple[str, T], str] = {}  # the name that a value has in another type

    def convert(self, graph: Graph) -> Graph:
        """Convert the site's graph, whose bodies may have been converted already."""
        graph = sort_topologically(graph)
        for done, node in enumerate(graph.nodes):
            progress.report(done, len(graph.nodes))
            self._add_node(self._types.nodes.get(node.id, node))
        outputs = [self._convert_output(info, slot) for slot, info in enumerate(graph.outputs)]
        weights = self._types.weights
        return replace_if_changed(
            graph,
            nodes=graph.nodes if self._nodes == list(graph.nodes) else tuple(self._nodes),
            inputs=map_shared(graph.inputs, self._redeclare),
            outputs=graph.outputs if outputs == list(graph.outputs) else tuple(outputs),
            value_info=map_shared(graph.value_info, self._redeclare),
            initializers=map_shared(graph.initializers, lambda old: weights.get((graph.id, old.name), old)),
        )

    def _add_node(self, node: Node) -> None:
        """Add a node, with converters before it for its inputs, and after it for outputs of the graph."""
        inputs = node.inputs
        if not self._scheme.takes_any_type(node):
            inputs = tuple([self._read(name, Port(node.id, True, slot)) for slot, name in enumerate(inputs)])
        outputs = list(node.outputs)
        converters: list[Node] = []
        for slot, name in enumerate(node.outputs):
            value = self._site.graph.id, name
            if value in self._types.produced:
                made, final = self._types.produced[value], self._types.final[value]
                outputs[slot] = self._name_copy(name, made)
                converters += self._scheme.make_converter(outputs[slot], name, made, final, self._names)
        if inputs != node.inputs or converters:
            node = replace(node, inputs=inputs, outputs=tuple(outputs))
        self._nodes += (node, *converters)

    def _read(self, name: str, port: Port) -> str:
        """The name of a value in the type that a slot wants. A converter is added if there is none yet."""
        wanted = self._scheme.type_at(port)
        actual = self._types.final.get(value_of(self._site, name), wanted)
        if actual == wanted:
            return name
        if (name, wanted) not in self._copies:
            copy = self._name_copy(name, wanted)
            constant = self._convert_small_constant(name, wanted) if actual == self._scheme.original else None
            if constant:
                self._nodes.append(make_constant_node(constant, copy))
            else:
                self._nodes += self._scheme.make_converter(name, copy, actual, wanted, self._names)
        return self._copies[name, wanted]

    def _name_copy(self, name: str, type_: T) -> str:
        self._copies[name, type_] = self._names.take(f"{name}_{self._scheme.suffix_of(type_)}")
        return self._copies[name, type_]

    def _convert_small_constant(self, name: str, type_: T) -> Tensor | None:
        """A converted copy of a small constant, which saves a runtime from having to fold a converter."""
        tensor = find_constant(self._site, name)
        if not isinstance(tensor, Tensor) or tensor.byte_size >= LARGE_BYTES:
            return None
        if is_protected(self._site.owner(name) or self._site, name):
            return None
        return self._scheme.convert_constant(value_of(self._site, name), tensor, type_)

    def _convert_output(self, info: ValueInfo, slot: int) -> ValueInfo:
        """Declare a graph's output anew. One that no node here makes may have to become a converted copy."""
        port = Port(self._site.graph.id, True, slot)
        # An input or an initializer that is an output of the model keeps its name, and so its type.
        name = info.name if self._site.is_main else self._read(info.name, port)
        if name == info.name:
            return self._redeclare(info)
        return replace(self._declare_as(info, self._scheme.type_at(port)), name=name)

    def _redeclare(self, info: ValueInfo) -> ValueInfo:
        type_ = self._types.final.get(value_of(self._site, info.name), self._scheme.original)
        return info if type_ == self._scheme.original else self._declare_as(info, type_)

    def _declare_as(self, info: ValueInfo, type_: T) -> ValueInfo:
        element = self._scheme.element_of(type_)
        return map_records(info, TensorType, lambda tensor: replace(tensor, element=element))
