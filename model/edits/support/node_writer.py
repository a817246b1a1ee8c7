"""Writing a run of new nodes and their weights, named after what they are for.

The caller decides where the nodes go: into a `Draft`, or into a graph that it builds node by node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnxgraft.model.edits.support.make_attribute import make_attribute
from onnxgraft.model.files.arrays import from_array
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Graph, GraphId, Model, Node, Tensor
from onnxgraft.model.graph.sites import all_sites, main_site, map_graphs
from onnxgraft.model.operators.traits import takes_axes_as_input


class NodeWriter:
    """Collects `nodes` for one place at a time, and the `weights` that they read.

    A subclass may name nodes and outputs in its own way.
    """

    def __init__(self, names: FreshNames, opset: int, stem: str = "") -> None:
        self.names, self.opset = names, opset
        self.nodes: list[Node] = []
        self.weights: list[Tensor] = []
        self._stem = stem
        self._weight_names: dict[Tensor, str] = {}

    @staticmethod
    def for_model(model: Model) -> NodeWriter:
        return NodeWriter(FreshNames(model), main_site(model).opset("") or 0)

    def start(self, stem: str, names: FreshNames | None = None) -> None:
        """Begin a new list of nodes, whose names start with `stem`."""
        self.nodes, self._stem, self.names = [], stem, names or self.names

    def take_name(self, suffix: str) -> str:
        return self.names.take(f"{self._stem}_{suffix}")

    def add(self, op_type: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.add_node(op_type, inputs, [output or None], **attributes)[0]

    def add_node(
        self, op_type: str, inputs: Sequence[Any], outputs: Sequence[str | None], **attributes: Any
    ) -> tuple[str, ...]:
        """Add a node, and return its outputs. One that is None gets a new name.

        An input is a name, or numbers: Python's floats are float32.
        """
        name = self._name_node(op_type)
        read = tuple(value if isinstance(value, str) else self._add_operand(name, value) for value in inputs)
        written = tuple(output or self._name_output(name, slot) for slot, output in enumerate(outputs))
        made = tuple(make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(Node(op_type, read, written, name, made))
        return written

    def add_with_axes(self, op_type: str, value: str, axes: list[int], **attributes: Any) -> str:
        """Add a reduction, a Squeeze or an Unsqueeze, in the spelling of the opset."""
        if takes_axes_as_input(op_type, self.opset):
            return self.add(op_type, value, self._input_for_axes(axes), **attributes)
        return self.add(op_type, value, axes=axes, **attributes)

    def add_constant(self, suffix: str, values: Any) -> str:
        return self.add_weight(suffix, from_array(values))

    def add_weight(self, suffix: str, weight: Tensor) -> str:
        """Add a weight, unless this very one was added before, and return its name."""
        if weight not in self._weight_names:
            self._weight_names[weight] = self.take_name(suffix)
            self.weights.append(replace(weight, name=self._weight_names[weight]))
        return self._weight_names[weight]

    def hand_weights_to(self, model: Model) -> Model:
        """The model with the weights that were added since the last call.

        A weight goes to the body that alone reads it, where runtimes look for it, or else to the main graph.
        """
        if not self.weights:
            return model
        readers: dict[str, set[GraphId]] = defaultdict(set)
        for site in all_sites(model):
            for node in site.graph.nodes:
                for name in node.inputs:
                    readers[name].add(site.graph.id)
        homes: dict[GraphId, list[Tensor]] = defaultdict(list)
        for weight in self.weights:
            graphs = readers[weight.name]
            homes[graphs.pop() if len(graphs) == 1 else model.graph.id].append(weight)
        self.weights = []

        def add_weights(graph: Graph) -> Graph:
            weights = homes.get(graph.id)
            return replace(graph, initializers=(*graph.initializers, *weights)) if weights else graph

        return map_graphs(model, add_weights)

    def _add_operand(self, reader: str, numbers: Any) -> str:
        self.weights.append(from_array(numbers, self.names.take(f"{reader}_constant")))
        return self.weights[-1].name

    def _input_for_axes(self, axes: list[int]) -> Any:
        return self.add_constant("axes", axes)

    def _name_node(self, op_type: str) -> str:
        return self.take_name(op_type)

    def _name_output(self, node: str, slot: int) -> str:
        return self.names.take(f"{node}_output")
