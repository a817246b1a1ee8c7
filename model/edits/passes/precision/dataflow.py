"""A whole model as one flat graph of float32 values, so that no precision rule has to think about nesting.

Where values cross into or out of a body or a function, all the slots that must share a type form one `LINK`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from onnxgraft.model.graph import progress
from onnxgraft.model.graph.records import GraphId, Model, Node, domain_key
from onnxgraft.model.graph.sites import Site, all_sites, main_site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.inference.abstract_value import AbstractValue
from onnxgraft.model.inference.infer import infer
from onnxgraft.model.operators.element_types import FLOAT

Value = tuple[GraphId, str]  # the graph that defines a value, and its name there
LINK = "(link)"  # the operator of a step that hands a value into or out of a body or a function


class Port(NamedTuple):
    """A slot where a value is read or made. A graph makes its inputs and reads its outputs."""

    owner: int | GraphId  # a node's id, or a graph's
    is_read: bool
    slot: int


@dataclass(eq=False, slots=True)
class Step:
    """A node or a link, with just its float32 values.

    `op_type` is empty for a node that no rule can look into, such as one outside the standard domain.
    """

    op_type: str
    site: Site
    node: Node  # for a link, the holder or the first call
    opset: int = 0  # of the standard domain; a link has none
    reads: dict[Port, Value] = field(default_factory=dict)
    makes: dict[Port, Value] = field(default_factory=dict)
    # The values whose elements the step reads. CastLike reads only the type of its second input.
    data: list[Value] = field(default_factory=list)
    is_typed: bool = True  # whether the element types of all its values are known

    def input(self, slot: int) -> Value | None:
        """The value in an input slot, if it is float32."""
        return self.reads.get(Port(self.node.id, True, slot))


def value_of(site: Site, name: str) -> Value:
    owner = site.parent and site.owner(name)
    return (owner or site).graph.id, name


class Dataflow:
    """The steps of a model, with each value's producer and readers.

    A step comes after those that it reads from, except for a loop's state and a function's later calls.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._inference = inference = infer(model)
        sites = [site for site in all_sites(model) if site.graph.id in inference.frames]
        self._elements = {
            (site.graph.id, name): inference.abstract(site.graph.id, name).element
            for site in sites
            for name in site.index.defined_names()
        }
        # A function that is called with several types must work for all, so then calls are not followed.
        self.has_general_functions = not all(self._is_typed(site) for site in sites if not site.root.is_main)
        self.steps: list[Step] = []
        self._function_links: dict[GraphId, list[Step]] = {}
        self._add_graph(main_site(model))
        self.producers = {value: step for step in self.steps for value in step.makes.values()}
        self.readers: dict[Value, list[Step]] = defaultdict(list)
        self._positions: dict[str, list[int]] = defaultdict(list)  # of each operator's steps
        for position, step in enumerate(self.steps):
            self._positions[step.op_type].append(position)
            for value in dict.fromkeys(step.data):
                self.readers[value].append(step)

    def steps_of(self, operators: Iterable[str]) -> list[Step]:
        """The steps of these operators, in order."""
        positions = (self._positions.get(op_type, ()) for op_type in set(operators))
        return [self.steps[position] for position in sorted(chain.from_iterable(positions))]

    def abstract(self, value: Value) -> AbstractValue:
        """All that inference knows of a value."""
        return self._inference.abstract(*value)

    def element(self, site: Site, name: str) -> int:
        """A value's element type, or 0 if it is no tensor or its type is not known."""
        return self._elements.get(value_of(site, name), 0)

    def readers_of(self, step: Step) -> Iterator[Step]:
        """The steps that read what this step makes."""
        for value in step.makes.values():
            yield from self.readers[value]

    def _is_typed(self, site: Site) -> bool:
        return all(self.element(site, name) for name in site.index.defined_names())

    def _add_graph(self, site: Site) -> None:
        holders, opset = set(site.index.nodes_with_bodies), site.opset("") or 0
        for node in progress.cancellable(sort_topologically(site.graph).nodes):
            callee = site.callee(node) if self.model.functions else None
            op_type = "" if callee or domain_key(node.domain) else node.op_type
            bodies = list(site.bodies(node)) if node in holders else []
            if callee and not self.has_general_functions:
                self._add_call(site, node, callee)
            elif op_type in ("If", "Loop") or (op_type == "Scan" and opset > 8):
                self._add_holder(site, node, bodies)
            else:
                for body in bodies:
                    self._add_graph(body)
                step = Step("" if bodies else op_type, site, node, opset)
                self._attach(step, site, node.id, True, enumerate(node.inputs))
                self._attach(step, site, node.id, False, enumerate(node.outputs))
                self.steps.append(step)

    def _attach(
        self, step: Step, site: Site, owner: int | GraphId, is_read: bool, slots: Iterable[tuple[int, str]]
    ) -> None:
        """Give a step those of these slots that hold float32."""
        for slot, name in slots:
            value = value_of(site, name)
            element = self._elements.get(value)
            if element != FLOAT:
                step.is_typed &= bool(element or not name)
            elif is_read:
                step.reads[Port(owner, True, slot)] = value
                if not slot or step.op_type != "CastLike":
                    step.data.append(value)
            else:
                step.makes[Port(owner, False, slot)] = value

    def _add_call(self, site: Site, call: Node, callee: Site) -> None:
        """Add a call. All calls of a function share its steps, and one link for each input and output."""
        function, count = callee.graph, len(callee.graph.inputs)
        if function.id not in self._function_links:
            links = [Step(LINK, site, call) for _ in (*function.inputs, *function.outputs)]
            self._function_links[function.id] = links
            self._attach_graph(callee, links[:count], links[count:])
            self.steps += links[:count]
            self._add_graph(callee)
            self.steps += links[count:]
        links = self._function_links[function.id]
        self._attach_node(site, call, links[:count], links[count:])

    def _add_holder(self, site: Site, holder: Node, bodies: list[Site]) -> None:
        """Add an If, a Loop or a Scan. One link carries each loop state in, around the body, and out."""
        entering = [Step(LINK, site, holder) for _ in holder.inputs]
        state: list[Step] = []
        if holder.op_type == "Loop":
            state = entering[2:]
        elif holder.op_type == "Scan" and (scanned := holder.attribute("num_scan_inputs")):
            state = entering[: len(entering) - (scanned.i or 0)]
        leaving = [*state, *(Step(LINK, site, holder) for _ in holder.outputs[len(state) :])]
        condition = [Step(LINK, site, holder)] if holder.op_type == "Loop" else []
        self._attach_node(site, holder, entering, leaving)
        self.steps += entering
        for body in bodies:
            self._attach_graph(body, entering, [*condition, *leaving])
            self._add_graph(body)
        self.steps += leaving[len(state) :]

    def _attach_node(self, site: Site, node: Node, entering: list[Step], leaving: list[Step]) -> None:
        """Attach the outer side of links: the inputs and outputs of a call or a holder."""
        for is_read, names, links in ((True, node.inputs, entering), (False, node.outputs, leaving)):
            for slot, (name, link) in enumerate(zip(names, links, strict=False)):
                self._attach(link, site, node.id, is_read, [(slot, name)])

    def _attach_graph(self, inner: Site, entering: list[Step], leaving: list[Step]) -> None:
        """Attach the inner side of links: the inputs and outputs of a function or a body."""
        graph = inner.graph
        for is_read, names, links in (
            (False, graph.input_names, entering),
            (True, graph.output_names, leaving),
        ):
            for slot, (name, link) in enumerate(zip(names, links, strict=False)):
                self._attach(link, inner, graph.id, is_read, [(slot, name)])
