"""What inference has found in one pass through one graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from onnxgraft.model.graph.index import Index
from onnxgraft.model.graph.records import Attribute
from onnxgraft.model.inference.abstract_value import AbstractValue
from onnxgraft.model.inference.infer_node import Outcome
from onnxgraft.model.inference.operation import Operation, Opsets
from onnxgraft.model.inference.symbolic_dims import Origin


class Reach(IntEnum):
    """Whether a run gets to a graph."""

    NEVER = 0  # a branch whose condition is known to be the other one
    MAYBE = 1
    ALWAYS = 2


class Context(NamedTuple):
    """The circumstances of a pass through a graph."""

    opsets: Opsets
    path: tuple[str, ...] = ()  # the names of the enclosing calls and bodies, which go into new symbols
    reach: Reach = Reach.ALWAYS
    origin: Origin = Origin.INVENTED  # of the symbols that are invented here
    arguments: tuple[Attribute, ...] = ()  # the attributes of the function call that this is in


class NodeResult(NamedTuple):
    operation: Operation
    inputs: tuple[AbstractValue, ...]
    outputs: tuple[AbstractValue, ...]  # the outcome's, with a symbol for each unknown size
    outcome: Outcome
    frames: tuple[Frame, ...] = ()  # of the node's bodies, or of the function that it calls
    is_plain: bool = False  # whether it is the same under any names, and is not special
    is_typed: bool = False  # whether all outputs have a type, so that no declaration has to give one


@dataclass(eq=False, slots=True)
class Frame:
    """A function has a frame for each of its calls. A finished frame never changes."""

    index: Index
    context: Context
    given: Mapping[str, AbstractValue]  # the inputs and captures
    values: dict[str, AbstractValue] = field(default_factory=dict)
    results: dict[int, NodeResult] = field(default_factory=dict)  # by node id
    # The ids of the few nodes that have frames or a mismatch, or whose types rest on the level of trust.
    special: set[int] = field(default_factory=set)
    is_regular: bool = True  # whether the graph is in topological order, and defines no name twice

    def walk(self) -> Iterator[Frame]:
        """This frame, and those inside it at any depth."""
        yield self
        holders = [node_id for node_id in self.special if self.results[node_id].frames]
        for node_id in self.in_order(holders):
            for inner in self.results[node_id].frames:
                yield from inner.walk()

    def in_order(self, node_ids: Iterable[int]) -> list[int]:
        return sorted(node_ids, key=self.index.positions.__getitem__)
