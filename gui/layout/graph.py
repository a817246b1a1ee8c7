"""What is to be laid out. Callers give records; the stages read columns, which numpy handles in bulk."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

PORT_PITCH = 24.0
CORNER_RADIUS = 13.0


class Box(NamedTuple):
    """A rectangle with `inputs` ports on its top edge and `outputs` ports on its bottom edge."""

    key: Hashable
    """Tells which box this was before an edit."""
    width: float
    height: float
    inputs: int
    outputs: int
    is_input: bool = False


class Link(NamedTuple):
    """An edge between two boxes, given by index. Links from the same port carry one value."""

    source: int
    source_port: int
    target: int
    target_port: int


class Graph:
    """Boxes and links, one array per field."""

    def __init__(self, boxes: Sequence[Box], links: Sequence[Link]) -> None:
        self.size = len(boxes)
        self.keys = [box.key for box in boxes]
        self.inputs = [index for index, box in enumerate(boxes) if box.is_input]
        self.width: Floats = np.array([box.width for box in boxes], np.float64)
        self.height: Floats = np.array([box.height for box in boxes], np.float64)

        self.source = ints([link.source for link in links])
        self.target = ints([link.target for link in links])
        self.source_port = ints([link.source_port for link in links])
        self.target_port = ints([link.target_port for link in links])
        self.source_offset = self._offsets(self.source, self.source_port, [box.outputs for box in boxes])
        self.target_offset = self._offsets(self.target, self.target_port, [box.inputs for box in boxes])
        # Equal for links that leave the same port.
        self.value: Ints = self.source * (self.source_port.max(initial=0) + 1) + self.source_port

    def _offsets(self, box: Ints, port: Ints, declared: list[int]) -> Floats:
        """How far right of its box's centre each port lies."""
        ports = ints(declared)
        np.maximum.at(ports, box, port + 1)
        steps, width = ports[box] - 1, self.width[box]
        room = np.maximum(width - 2 * CORNER_RADIUS, width / 2)
        offsets: Floats = (port - steps / 2) * np.minimum(PORT_PITCH, room / np.maximum(steps, 1))
        return offsets

    def looks_like(self, other: "Graph") -> bool:
        """Whether the same boxes are joined in the same way, so that one drawing serves both."""
        return self.keys == other.keys and all(map(np.array_equal, self._columns(), other._columns()))

    def _columns(self) -> list[Floats | Ints]:
        ports: list[Floats | Ints] = [self.source_port, self.source_offset, self.target_offset]
        return [self.width, self.height, self.source, self.target, *ports]

    def neighbours(self, links: Bools | slice = slice(None)) -> tuple[list[list[int]], list[list[int]]]:
        """The producers and the consumers of each box, along the chosen links."""
        source, target = self.source[links], self.target[links]
        return grouped(target, source, self.size), grouped(source, target, self.size)


def ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.intp)


def grouped(groups: Ints, members: Ints, count: int) -> list[list[int]]:
    """The members of each of `count` groups, in the order given."""
    lists: list[list[int]] = [[] for _ in range(count)]
    for group, member in zip(groups.tolist(), members.tolist(), strict=True):
        lists[group].append(member)
    return lists
