"""Measuring inner values in one run: added nodes reduce each to a few numbers, and hand those out.

That works in bodies and functions, and the values themselves never leave onnxruntime.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from onnxgraft.model.edits.support.node_writer import NodeWriter
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph.constants import make_constant_node
from onnxgraft.model.graph.records import Function, Graph, GraphId, Model, Node, Opset, Tensor, ValueInfo
from onnxgraft.model.graph.sites import Site, main_site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import TensorType, Type
from onnxgraft.model.operators.element_types import FLOAT

K = TypeVar("K")
_ANY_FLOAT = Type(TensorType(FLOAT))


class Probe(NamedTuple, Generic[K]):
    """A value of the shape 1 × `width`, which holds what was measured of `subject`."""

    subject: K
    name: str
    width: int


class _Channel(NamedTuple, Generic[K]):
    """A value that holds the probes of one graph. From a loop, it holds them once for each iteration."""

    name: str
    probes: list[Probe[K]]

    @property
    def width(self) -> int:
        return sum(probe.width for probe in self.probes)


class Probes(ABC, Generic[K]):
    """A subclass says what to measure at each node."""

    def __init__(self, model: Model) -> None:
        self.writer = NodeWriter.for_model(model)
        self._model = model
        self._functions: dict[GraphId, tuple[Function, list[_Channel[K]]]] = {}
        self._channels: list[_Channel[K]] = []

    @abstractmethod
    def add_probes(self, site: Site, node: Node) -> Iterable[Probe[K]]:
        """Have `writer` add the nodes that measure the values around this one, and give their results."""

    def build_model(self) -> Model | None:
        """The model whose outputs are the probes, or None if there is nothing to measure."""
        graph, self._channels = self._add_to(main_site(self._model))
        if not self._channels:
            return None
        graph = replace(graph, outputs=tuple(ValueInfo(channel.name) for channel in self._channels))
        functions = [self._functions.get(old.id, [old])[0] for old in self._model.functions]
        return self.writer.hand_weights_to(replace(self._model, graph=graph, functions=tuple(functions)))

    def read(self, outputs: Mapping[str, Any]) -> Iterator[tuple[K, Array]]:
        """Each subject with a row for each time that it was computed. A branch not taken gives zeros."""
        for channel in self._channels:
            iterations, start = outputs[channel.name].reshape(-1, channel.width), 0
            for probe in channel.probes:
                yield probe.subject, iterations[:, start : start + probe.width]
                start += probe.width

    def _add_to(self, site: Site) -> tuple[Graph, list[_Channel[K]]]:
        """The graph with nodes that compute its channels, and the channels. They are not outputs yet."""
        nodes: list[Node] = []
        channels: list[_Channel[K]] = []
        own: list[Probe[K]] = []
        for node in sort_topologically(site.graph).nodes:
            node, passed_up = self._pass_up_channels(site, node)
            channels += passed_up
            self.writer.start("probe")
            own += self.add_probes(site, node)
            nodes += (node, *self.writer.nodes)
        if own:
            self.writer.start("probe")
            channels.append(_Channel(self.writer.add("Concat", *(probe.name for probe in own), axis=1), own))
            nodes += self.writer.nodes
        return replace(site.graph, nodes=tuple(nodes), id=GraphId()), channels

    def _pass_up_channels(self, site: Site, node: Node) -> tuple[Node, list[_Channel[K]]]:
        """Give a call, an If, a Loop or a Scan one more output for each channel inside it."""
        if site.model.functions and (callee := site.callee(node)):
            inner, count = self._probe_function(callee), len(callee.graph.outputs)
            node = replace(node, outputs=(*node.outputs, *[""] * (count - len(node.outputs))))
        elif node.is_op("If") or node.is_op("Loop") or (node.is_op("Scan") and (site.opset("") or 0) > 8):
            bodies = {body.graph.id: self._add_to(body) for body in site.bodies(node)}
            inner = [channel for _, channels in bodies.values() for channel in channels]
            node = node.with_bodies(lambda body: self._with_channel_outputs(*bodies[body.id], inner))
            attributes = [
                replace(old, ints=(*old.ints, *[0] * len(inner)))
                if old.name.startswith("scan_output")
                else old
                for old in node.attributes
            ]
            node = replace(node, attributes=tuple(attributes))
        else:
            return node, []
        outer = [_Channel(self.writer.names.take_numbered("probe"), channel.probes) for channel in inner]
        return replace(node, outputs=(*node.outputs, *(channel.name for channel in outer))), outer

    def _probe_function(self, callee: Site) -> list[_Channel[K]]:
        if callee.graph.id not in self._functions:
            graph, channels = self._add_to(callee)
            assert isinstance(graph, Function)
            if callee.opset("") is None:
                graph = replace(
                    graph, opsets=(*graph.opsets, Opset("", main_site(callee.model).opset("") or 0))
                )
            outputs = (*graph.outputs, *(ValueInfo(channel.name) for channel in channels))
            self._functions[callee.graph.id] = replace(graph, outputs=outputs), channels
        return self._functions[callee.graph.id][1]

    def _with_channel_outputs(
        self, body: Graph, own: list[_Channel[K]], channels: list[_Channel[K]]
    ) -> Graph:
        """The body with all these channels as outputs. For the other branch's, it gives zeros."""
        nodes, outputs = list(body.nodes), list(body.outputs)
        for channel in channels:
            name = channel.name
            if channel not in own:
                name = self.writer.names.take_numbered("probe")
                nodes.append(
                    make_constant_node(Tensor(name, FLOAT, (1, channel.width), bytes(4 * channel.width)))
                )
            outputs.append(ValueInfo(name, _ANY_FLOAT))
        return replace(body, nodes=tuple(nodes), outputs=tuple(outputs))
