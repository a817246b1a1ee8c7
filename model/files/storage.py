"""Deciding where each tensor's bytes go when a model is saved: in the file, or beside it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from onnxgraft.model.files.sides import Placement, SideData, location_entries, side_data
from onnxgraft.model.files.sources import LARGE, Source, Span
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import encode, find_all, rewrite
from onnxgraft.model.graph.constants import (
    DOUBLE_DATA,
    FLOAT_DATA,
    RAW_DATA,
    constant_of,
    data_fields,
    without_data,
)
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.records import EXTERNAL, Entry, Graph, Model, Tensor
from onnxgraft.model.graph.types import element
from onnxgraft.model.graph.wire import Payload

_PAGE = 4096  # runtimes map a large tensor straight from the file if it starts on a page


def embedded(model: Model) -> Model:
    """The model with all external data brought inside."""

    def inside(tensor: Tensor) -> Tensor:
        data = tensor.side_data
        if not data:
            return tensor
        if isinstance(data, SideData) and data.fault:
            raise FileError(f"Cannot embed the weights. {data.fault}")
        return replace(without_data(tensor), raw_data=data)

    return rewrite(model, Tensor, inside)


def movable(model: Model) -> set[Tensor]:
    """Large weights inside the file. Other attributes stay: runtimes do not look outside for them."""
    graphs = list(find_all(model, Graph))
    constants = (constant_of(node) for graph in graphs for node in graph.nodes)
    weights = itertools.chain(constants, *(graph.initializers for graph in graphs))
    return {
        each
        for each in weights
        if isinstance(each, Tensor) and not each.side_data and each.byte_size >= _least_moved(each)
    }


def _least_moved(tensor: Tensor) -> int:
    """A list of integers may be sizes or axes, which onnxruntime will not take from a side file."""
    return (
        64 * LARGE if len(tensor.dims) == 1 and element(tensor.element).name in ("int32", "int64") else LARGE
    )


@dataclass(frozen=True, eq=False)
class _Unpacked(Payload):
    """A tensor's typed list as raw data, converted only when its turn comes."""

    tensor: Tensor
    size: int

    def chunks(self) -> Iterator[bytes]:
        import onnx

        proto = onnx.TensorProto.FromString(wire.whole(encode(self.tensor)))
        try:
            yield onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(proto)).raw_data
        except ValueError as error:
            raise FileError(f"The data of {self.tensor.name!r} does not fit its shape.") from error


def raw_data(tensor: Tensor) -> bytes | Payload:
    """The elements in the form that side files hold."""
    if tensor.side_data:
        return tensor.side_data
    if tensor.raw_data is not None:
        return tensor.raw_data
    match list(data_fields(tensor)):
        case [(tag, _, Payload() as data)] if tag >> 3 in (FLOAT_DATA, DOUBLE_DATA, RAW_DATA):
            return data
    return _Unpacked(tensor, tensor.byte_size)


class SidePlan:
    """The model as it will be saved at `home`, and the one new side file that it may need.

    Data that already lies in a side file of the model at `home` stays there, and no existing side file is
    ever altered: other models may share it.
    """

    def __init__(self, model: Model, home: Path, moving: set[Tensor]) -> None:
        self._home = home
        self._moving = moving
        self._offsets: dict[bytes | Payload, int] = {}
        self.size = 0
        self.path = _free_name(home, {Path(data.location).name for data in side_data(model) if data.fault})
        self.model = rewrite(model, Tensor, self._placed)

    @property
    def is_needed(self) -> bool:
        return bool(self._offsets)

    def _placed(self, tensor: Tensor) -> Tensor:
        data = tensor.side_data
        if not isinstance(data, SideData):
            if not data and tensor not in self._moving:
                return tensor
            return replace(
                without_data(tensor), external_data=self._add(raw_data(tensor)), data_location=EXTERNAL
            )
        if data.fault:
            return tensor
        here = next(filter(self._is_usable, data.placements), None)
        if here is data.placements[0] and here.location == data.location:
            return tensor
        return replace(tensor, external_data=here.entries if here else self._add(data))

    def _is_usable(self, placement: Placement) -> bool:
        source = placement.span.source
        # A linked side file would be out of bounds once the model is a plain file.
        return (
            placement.home == self._home
            and source.path.is_relative_to(self._home.parent)
            and source.is_in_place()
        )

    def _add(self, data: bytes | Payload) -> tuple[Entry, ...]:
        size = wire.size_of(data)
        if data not in self._offsets:
            self._offsets[data] = self.size + -self.size % (_PAGE if size >= 256 * _PAGE else 16)
            self.size = self._offsets[data] + size
        return location_entries(self.path.name, self._offsets[data], size)

    def chunks(self) -> Iterator[bytes]:
        end = 0
        for data, offset in self._offsets.items():
            yield bytes(offset - end)
            yield from wire.chunks(data)
            end = offset + wire.size_of(data)

    def remember(self) -> None:
        """After the save: note the copies, so that the next save to this place need not make them again."""
        source = Source(self.path)
        for data, offset in self._offsets.items():
            if isinstance(data, SideData):
                data.placements.append(Placement(self._home, self.path.name, Span(source, offset, data.size)))


def _free_name(home: Path, reserved: set[str]) -> Path:
    names = (f"{home.name}{f'.{count}' if count else ''}.data" for count in itertools.count())
    paths = (home.with_name(name) for name in names if name not in reserved)
    return next(path for path in paths if not path.exists() and not path.is_symlink())


def holding(tensor: Tensor, data: bytes | wire.Payload) -> Tensor:
    """The tensor, with its name and notes, around other data. What was in a side file goes to one again."""
    if isinstance(data, bytes) or data.size < LARGE:
        return replace(without_data(tensor), raw_data=wire.whole(data))
    if tensor.side_data:
        return replace(without_data(tensor), side_data=data, data_location=EXTERNAL)
    return replace(without_data(tensor), raw_data=data)
