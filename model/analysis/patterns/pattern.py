"""Patterns, which are small models.

A pattern's inputs match any value, and its short constants match only an equal constant. Loosening a constant
or an attribute lets it match anything.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from onnxgraft.model.analysis.node_wildcards import find_nodes
from onnxgraft.model.analysis.patterns.equality import (
    MAX_SHORT_ELEMENTS,
    operands,
    resolve_constant,
    used_outputs,
)
from onnxgraft.model.analysis.subgraphs import as_model, subgraph_of
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.constants import constant_of, find_constant, make_constant_node, required_inputs
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import quote_list
from onnxgraft.model.graph.index import writes
from onnxgraft.model.graph.lookup import not_found_error
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.graph.records import Attribute, Graph, Model, Node, ValueInfo, Weight
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site, all_sites, main_site
from onnxgraft.model.graph.topological_sort import find_cycles, sort_topologically
from onnxgraft.model.graph.types import element_info
from onnxgraft.model.operators.schemas import schema_of
from onnxgraft.model.operators.traits import Operators
from onnxgraft.model.operators.value_text import attribute_text, contents_text

# A pattern's input with this doc string matches any constant, and nothing else.
WEIGHT_MARKER = "weight"
# These operators take lists of indices or scales that need not be int64.
_TAKE_OTHER_LISTS = Operators("Gather OneHot Resize Slice Upsample")


def is_setting(weight: Weight, readers: Iterable[Node] = ()) -> bool:
    """Whether a constant says how to compute, as a scalar or a list of axes does, and was not learnt."""
    has_list_type = element_info(weight.element).name in ("int64", "bool", "string")
    may_be_list = has_list_type or any(node in _TAKE_OTHER_LISTS for node in readers)
    return weight.count <= (MAX_SHORT_ELEMENTS if may_be_list else 1)


def pattern_of(model: Model, nodes: Sequence[NodeRef | str], *, scope: Scope | str | None = None) -> Model:
    """Make a pattern of these nodes. Its inputs are the values that they read, then their weights."""
    found = find_nodes(model, nodes, scope)
    site = found[0][0] if found else main_site(model)
    if any(other.graph is not site.graph for other, _ in found):
        raise EditError("The nodes of one pattern must all be in one graph.")
    return pattern_at(site, [node for _, node in found])


def pattern_at(site: Site, chosen: Collection[Node]) -> Model:
    """Make a pattern of nodes of one graph. Settings become its Constants, and weights marked inputs."""
    subgraph = subgraph_of(site, [node for node in chosen if not constant_of(node)])
    produced = {name for node in subgraph.nodes for name in writes(node)}
    inputs, weights, settings = [], [], []
    for name in dict.fromkeys(name for node in subgraph.nodes for name in operands(node)):
        if not name or name in produced:
            continue
        constant = resolve_constant(site, name)
        if not constant:
            inputs.append(ValueInfo(name))
        elif is_setting(constant, site.index.readers[name]):
            settings.append(make_constant_node(constant, name))
        else:
            weights.append(ValueInfo(name, doc=WEIGHT_MARKER))
    nodes = []
    for node in subgraph.nodes:
        # A node whose name is repeated loses it, and so goes by its output.
        has_unique_name = len(site.index.nodes_by_name.get(node.name, ())) == 1
        nodes.append(node if has_unique_name else replace(node, name=""))
    outputs = tuple(map(ValueInfo, subgraph.outputs))
    return as_model(site, Graph("pattern", (*settings, *nodes), (*inputs, *weights), outputs))


class Constraint(NamedTuple):
    """An attribute or a short constant of a pattern, which a match must agree with unless it is loosened."""

    name: str  # as `loose` takes it: a constant's name, or `node.attribute`
    node: Node
    text: str
    attribute: Attribute | None = None  # a sample that gives its name and kind; None for a constant


class Pattern:
    """A pattern's model, checked and indexed for matching. `loose` names the loosened constraints."""

    def __init__(self, model: Model, loose: Iterable[str] = ()) -> None:
        self.model, self.site = model, main_site(model)
        graph = sort_topologically(model.graph)
        self.nodes = [node for node in graph.nodes if not constant_of(node)]
        self.inputs = [info.name for info in required_inputs(model)]
        self.outputs = graph.output_names
        self.producers = {name: node for node in self.nodes for name in used_outputs(self.site, node) if name}
        # The index sorts readers by id, which saving changes. These are in the order of the graph.
        self.readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in filter(None, operands(node)):
                self.readers.setdefault(name, []).append(node)
        self.constants: dict[str, Weight] = {}
        self.weights: list[str] = []  # the constants that are no settings
        for name, readers in self.readers.items():
            if constant := find_constant(self.site, name):
                self.constants[name] = constant
                if not is_setting(constant, readers):
                    self.weights.append(name)
        self.loose = set(loose)
        self._loose_attributes = sorted(name for name in self.loose if name not in self.constants)
        self._check()

    def _check(self) -> None:
        index = self.site.index
        if not self.nodes:
            raise EditError("A pattern needs a node that is not a Constant.")
        if index.free_names:
            raise EditError(f"Nothing in the pattern produces its {quote_list(index.free_names)}.")
        repeated = [name for name, nodes in index.producers.items() if len(nodes) > 1]
        if repeated:
            raise EditError(f"The pattern has more than one producer of {quote_list(repeated)}.")
        if find_cycles(self.model.graph):
            raise EditError("The pattern has a cycle.")
        for name in self.outputs:
            if name not in self.producers:
                raise EditError(f"The pattern's output {name!r} is not made by any of its operators.")
        prefixes = tuple(f"{label_of(node)}." for node in self.nodes)
        for name in self._loose_attributes:
            if not name.startswith(prefixes):
                known = (constraint.name for constraint in self.constraints(self.model))
                raise not_found_error("constant or attribute to loosen", name, known)

    def check_loose_attributes(self, model: Model) -> None:
        """Refuse a loosened attribute that the operator does not take, unless a node of the model has it."""
        if not self.loose:
            return
        in_use = {constraint.name for constraint in self.constraints(model)}
        for node in self.nodes:
            for name in self.loose_attributes(node):
                if f"{label_of(node)}.{name}" not in in_use and (schema := schema_of(self.site, node)):
                    known = [parameter.name for parameter in schema.parameters]
                    if name not in known:
                        raise not_found_error(f"{node.op_type} attribute", name, known)

    @cached_property
    def wildcards(self) -> set[str]:
        """The values that match any constant: marked inputs, and long or loosened constants."""
        marked = {info.name for info in self.model.graph.inputs if info.doc == WEIGHT_MARKER}
        long = {name for name in self.weights if self.constants[name].count > MAX_SHORT_ELEMENTS}
        return marked | long | (self.loose & self.constants.keys())

    def loose_attributes(self, node: Node) -> list[str]:
        """The names of the loosened attributes of one of the pattern's nodes."""
        prefix = f"{label_of(node)}."
        return [name.removeprefix(prefix) for name in self._loose_attributes if name.startswith(prefix)]

    def constraints(self, model: Model) -> list[Constraint]:
        """All that can be loosened, with the attributes that the pattern omits but the model's nodes have."""
        samples = self._attributes_in_use(model)
        constraints: dict[str, Constraint] = {}
        for node in progress.cancellable(self.nodes):
            for name in node.inputs:
                constant = self.constants.get(name)
                if constant and constant.count <= MAX_SHORT_ELEMENTS:
                    text = contents_text(constant) or str(constant.type)
                    constraints.setdefault(name, Constraint(name, node, text))
            for attribute_name, sample in samples[node.op_type].items():
                attribute = node.attribute(attribute_name)
                text = attribute_text(attribute) if attribute else "default"
                name = f"{label_of(node)}.{attribute_name}"
                constraints[name] = Constraint(name, node, f"{attribute_name} = {text}", sample)
        return list(constraints.values())

    def _attributes_in_use(self, model: Model) -> dict[str, dict[str, Attribute]]:
        """For each `op_type` of the pattern, a sample of each attribute that it has here or in the model."""
        samples: dict[str, dict[str, Attribute]] = {node.op_type: {} for node in self.nodes}
        operators = {node.key for node in self.nodes}
        for node in chain(*(site.graph.nodes for site in all_sites(model)), self.nodes):
            if node.attributes and node.op_type in samples and node.key in operators:
                for attribute in node.attributes:
                    if not attribute.bodies:
                        samples[node.op_type][attribute.name] = attribute
        return samples
