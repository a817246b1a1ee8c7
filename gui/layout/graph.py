"""What is to be laid out. Callers give records; the stages read columns, which numpy handles in bulk."""

from collections.abc import Hashable, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

PORT_PITCH = 24.0
CORNER_RADIUS = 13.0
TOP, BOTTOM = -1, 1


class Box(NamedTuple):
    """A rectangle with `inputs` ports on its top edge and `outputs` ports on its bottom edge."""

    key: Hashable
    """Tells which box this was before an edit."""
    width: float
    height: float
    inputs: int
    outputs: int
    is_input: bool = False
    side: int = 0
    """TOP or BOTTOM puts the box on a rank of its own there."""
    offsets: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """How far right of the centre its input and output ports lie, if they are not evenly spaced."""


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
        keys, width, height, inputs, outputs, is_input, side, offsets = (
            zip(*boxes, strict=True) if boxes else [()] * 8
        )
        self.keys = list(keys)
        self.inputs: list[int] = np.flatnonzero(is_input).tolist()
        self.width: Floats = np.array(width, np.float64)
        self.height: Floats = np.array(height, np.float64)
        self.side = ints(side)

        self.source, self.source_port, self.target, self.target_port = link_columns(links)
        self.source_offset = self._offsets(self.source, self.source_port, outputs)
        self.target_offset = self._offsets(self.target, self.target_port, inputs)
        for box, (above, below) in compress(enumerate(offsets), offsets):
            self.target_offset[self.target == box] = np.take(above, self.target_port[self.target == box])
            self.source_offset[self.source == box] = np.take(below, self.source_port[self.source == box])
        # Equal for links that leave the same port.
        self.value: Ints = self.source * (self.source_port.max(initial=0) + 1) + self.source_port

    def _offsets(self, box: Ints, port: Ints, declared: Sequence[int]) -> Floats:
        ports = ints(declared)
        np.maximum.at(ports, box, port + 1)
        return port_offsets(self.width[box], ports[box], port)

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


def port_offsets(width: Floats | float, count: Ints | int, port: Ints) -> Floats:
    """How far right of its box's centre each port lies."""
    room = np.maximum(width - 2 * CORNER_RADIUS, width / 2)
    offsets: Floats = (port - (count - 1) / 2) * np.minimum(PORT_PITCH, room / np.maximum(count - 1, 1))
    return offsets


def link_columns(links: Sequence[Link]) -> Ints:
    return np.fromiter(chain.from_iterable(links), np.intp, 4 * len(links)).reshape(-1, 4).T.copy()


def ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.intp)


def grouped(groups: Ints, members: Ints, count: int) -> list[list[int]]:
    """The members of each of `count` groups, in the order given."""
    lists: list[list[int]] = [[] for _ in range(count)]
    for group, member in zip(groups.tolist(), members.tolist(), strict=True):
        lists[group].append(member)
    return lists
