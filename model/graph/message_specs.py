"""How each record class is written as a protobuf message, worked out once from its fields' annotations."""

from __future__ import annotations

import dataclasses
import operator
import struct
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

from onnxgraft.model.graph import wire
from onnxgraft.model.graph.record_class import Record, default_argument
from onnxgraft.model.graph.wire import Body, WireError

T = TypeVar("T")


def _per_class(function: T) -> T:
    """Apply `functools.cache`, whose own annotation loses the signature and refuses classes as arguments."""
    return typing.cast("T", cache(typing.cast("Any", function)))


class ScalarCodec(NamedTuple):
    """How one Python type is read from the wire and written to it."""

    wire_type: int
    read: Callable[[Any], Any]
    write: Callable[[Any], Body]
    read_packed: Callable[[bytes], Iterator[Any]] | None = None


def _read_floats(data: bytes) -> Iterator[float]:
    if len(data) % 4:
        raise WireError("a list of floats is cut short")
    return (number for (number,) in struct.iter_unpack("<f", data))


_FLOAT = struct.Struct("<f")
# Real files have names that are not UTF-8; surrogate escapes carry those bytes through unchanged.
TEXT = ScalarCodec(
    wire.LENGTH_DELIMITED,
    lambda data: data.decode("utf-8", "surrogateescape"),
    lambda text: text.encode("utf-8", "surrogateescape"),
)
_SCALARS: dict[type, ScalarCodec] = {
    str: TEXT,
    int: ScalarCodec(wire.VARINT, wire.read_integer, wire.encode_varint, wire.read_integers),
    float: ScalarCodec(wire.FIXED32, lambda data: _FLOAT.unpack(data)[0], _FLOAT.pack, _read_floats),
    bytes: ScalarCodec(wire.LENGTH_DELIMITED, lambda data: data, lambda data: data),
}


@dataclasses.dataclass(frozen=True, slots=True)
class FieldSpec:
    """One declared field of a record class. It holds either scalars or records."""

    name: str
    number: int
    tags: tuple[int, ...]  # the one that is written, and for a list of numbers that of its packed form
    written_tag: bytes
    default: Any
    repeated: bool
    scalar: ScalarCodec | None
    record: type[Record] | None


@dataclasses.dataclass(frozen=True, slots=True)
class FieldReader:
    """What the decoder does with the body of a field that has a certain tag."""

    position: int  # among the arguments of the record's constructor
    repeated: bool
    read: Any  # for scalars, the function that gives the value, or the items of a packed list
    nested: MessageSpec | None  # for records
    is_packed: bool


class MessageSpec:
    """The declared fields of one record class, arranged for decoding and encoding."""

    def __init__(self, cls: type[Record]) -> None:
        self.cls, self.list_tags, self.shared_below = cls, cls.LIST_TAGS, cls.SHARED_BELOW
        self.construct: Callable[..., Record] = cls.__new__
        origin, message, *own_fields = dataclasses.fields(cls)
        self.defaults = [default_argument(field) for field in (*own_fields, origin, message)]
        self.fields = _field_specs(cls)
        self.list_positions = [cls.POSITIONS[field.name] for field in self.fields if field.repeated]
        # For the tag of each field of text: its position, and whether it is a list.
        self.text_fields = {
            field.tags[0]: (cls.POSITIONS[field.name], field.repeated)
            for field in self.fields
            if field.scalar is TEXT
        }
        # Both of these give the values of `fields`: from a record, and from its constructor's arguments.
        names = [field.name for field in self.fields]
        self.get_values = _tuple_getter(operator.attrgetter, names)
        self.pick_values = _tuple_getter(operator.itemgetter, [cls.POSITIONS[name] for name in names])

    @cached_property
    def by_tag(self) -> dict[int, FieldReader]:
        """The readers of the fields. They are made on first use, since classes hold each other in circles."""
        readers = {}
        for field in self.fields:
            position, scalar = self.cls.POSITIONS[field.name], field.scalar
            nested = message_spec(field.record) if field.record else None
            tag, *packed_tags = field.tags
            readers[tag] = FieldReader(position, field.repeated, scalar and scalar.read, nested, False)
            for packed_tag in packed_tags:
                readers[packed_tag] = FieldReader(position, True, scalar and scalar.read_packed, None, True)
        return readers


message_spec: Callable[[type[Record]], MessageSpec] = _per_class(MessageSpec)


def _tuple_getter(make_getter: Any, keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """An `attrgetter` or `itemgetter` that gives a tuple even for one key."""
    getter = make_getter(*keys)
    return getter if len(keys) > 1 else lambda holder: (getter(holder),)


def _field_specs(cls: type[Record]) -> tuple[FieldSpec, ...]:
    """The declared fields, by number."""
    scope = vars(sys.modules[cls.__module__])
    declared = [field for field in dataclasses.fields(cls) if field.metadata]
    fields = [_field_spec(field, eval(str(field.type), scope)) for field in declared]
    return tuple(sorted(fields, key=lambda field: field.number))


def _field_spec(field: dataclasses.Field[Any], hint: Any) -> FieldSpec:
    item_type = (typing.get_args(hint) or (hint,))[0]
    scalar = _SCALARS.get(item_type)
    if field.metadata["bare_name"]:
        scalar = ScalarCodec(
            wire.LENGTH_DELIMITED,
            read=lambda data: item_type(TEXT.read(data)),
            write=lambda record: TEXT.write(record.name),
        )
    number = field.metadata["number"]
    tag = number << 3 | (scalar.wire_type if scalar else wire.LENGTH_DELIMITED)
    repeated = typing.get_origin(hint) in (tuple, Sequence)
    can_be_packed = repeated and scalar and scalar.read_packed
    tags = (tag, number << 3 | wire.LENGTH_DELIMITED) if can_be_packed else (tag,)
    record = None if scalar else item_type
    return FieldSpec(
        field.name, number, tags, wire.encode_varint(tag), field.default, repeated, scalar, record
    )


@_per_class
def reaches(start: type[Record], target: type[Record]) -> bool:
    """Whether a record of the class `start` is a `target` or can hold one, at any depth."""
    seen, todo = {start}, [start]
    while todo:
        nested = {field.record for field in message_spec(todo.pop()).fields if field.record} - seen
        seen |= nested
        todo += nested
    return target in seen


@_per_class
def fields_leading_to(target: type[Record], cls: type[Record]) -> tuple[tuple[str, bool], ...]:
    """The fields of `cls` that can hold a `target`, at any depth: the name, and whether it is a list."""
    fields = message_spec(cls).fields
    return tuple(
        (field.name, field.repeated) for field in fields if field.record and reaches(field.record, target)
    )
