"""Decoding protobuf messages into frozen records, and encoding them with only the changed fields rewritten.

A record keeps the message that it was read from, and the values read from it. `dataclasses.replace` carries
both along, so encoding can tell by identity which fields were touched. It writes those and copies the rest,
which preserves unknown fields and the difference between an empty field and an absent one.
"""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import compress
from typing import Any, TypeVar

from onnxgraft.model.graph import wire
from onnxgraft.model.graph.long_lists import ItemFormat, LongList, Run, join_pieces, split_into_runs
from onnxgraft.model.graph.message_specs import FieldSpec, MessageSpec, fields_leading_to, message_spec
from onnxgraft.model.graph.progress import cancellable
from onnxgraft.model.graph.record_class import Record
from onnxgraft.model.graph.wire import SHORT_TAGS, Field, Message, WireError, encode_varint, read_head

MAX_DEPTH = 200  # messages; protobuf's own parsers stop at 100
_SHORT_MESSAGE = 1024  # bytes; a shorter one has no runs worth looking for, and is cheap to keep

T = TypeVar("T")
R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=Record)
Hooks = Mapping[type[Record], Callable[[Any], Any]]


class Decoder:
    """Decodes messages into records. `hooks` has a function per class that may replace each new record."""

    def __init__(self, hooks: Hooks | None = None) -> None:
        self._hooks = hooks or {}
        self._shared: dict[tuple[type[Record], Message], Record] = {}

    def decode(self, cls: type[R], message: Message) -> R:
        return typing.cast("R", self._decode(message_spec(cls), message, 0))

    def _decode(self, spec: MessageSpec, message: Message, depth: int) -> Record:
        cls = spec.cls
        may_be_shared = len(message) < spec.shared_below and type(message) is bytes
        if may_be_shared and (known := self._shared.get((cls, message))):
            return known
        if depth > MAX_DEPTH:
            raise WireError(f"it nests more than {MAX_DEPTH} messages deep")
        arguments = spec.defaults.copy()  # for the record's constructor
        if type(message) is bytes and len(message) <= _SHORT_MESSAGE:
            self._read_fields(spec, message, arguments, depth + 1)
        else:
            self._read_long_message(spec, message, arguments, depth + 1)
        arguments[-1] = message
        arguments[-2] = tuple(arguments)
        record = spec.construct(cls, *arguments)
        if cls in self._hooks:
            record = self._hooks[cls](record)
        if may_be_shared and record.is_shareable():
            self._shared[cls, message] = record
        return record

    def _read_long_message(
        self, spec: MessageSpec, message: Message, arguments: list[Any], depth: int
    ) -> None:
        for position in spec.list_positions:  # adding to a tuple copies it, which only a short one can afford
            arguments[position] = []
        part: Any
        for part in _parts_of(spec, message):
            if type(part) is bytes:
                self._read_fields(spec, part, arguments, depth)
                continue
            tag, head, body = part
            if isinstance(body, Run):
                arguments[spec.by_tag[tag].position].append(LongList(body, spec.cls.KEPT_ITEMS))
            elif head:
                self._read_field(spec, tag, body, arguments, depth)
            else:
                arguments[spec.by_tag[tag].position] += ItemFormat.after_tag(tag).read(body)
        for position in spec.list_positions:
            arguments[position] = join_pieces(arguments[position])

    def _read_fields(self, spec: MessageSpec, data: bytes, arguments: list[Any], depth: int) -> None:
        """Opening a large graph spends its time here. Most fields are short names, and need no call."""
        text_fields = spec.text_fields
        end, size = 0, len(data)
        while end < size:
            tag, start = data[end], end + 2
            if tag in SHORT_TAGS and start <= size and (length := data[end + 1]) < 0x80:
                end = start + length
            else:
                tag, start, end = read_head(data, end)
            if end > size:
                raise WireError(wire.TOO_LONG)
            if tag in text_fields:
                position, repeated = text_fields[tag]
                text = data[start:end].decode("utf-8", "surrogateescape")
                if repeated:
                    arguments[position] += (text,)
                else:
                    arguments[position] = text
            else:
                self._read_field(spec, tag, data[start:end], arguments, depth)

    def _read_field(self, spec: MessageSpec, tag: int, body: Any, arguments: list[Any], depth: int) -> None:
        field = spec.by_tag.get(tag)
        if field is None:
            return
        position = field.position
        if not field.nested:
            value = field.read(body)
        elif field.repeated or arguments[position] is spec.defaults[position]:
            value = self._decode(field.nested, body, depth)
        else:
            value = self._decode(field.nested, _merge(arguments[position], body), depth)
        if field.repeated:
            arguments[position] += tuple(value) if field.is_packed else (value,)
        else:
            arguments[position] = value


def _parts_of(spec: MessageSpec, message: Message) -> Iterable[bytes | Field]:
    """The message as plain bytes and single fields, of which some may be runs."""
    if spec.list_tags:
        return split_into_runs(message, spec.list_tags)
    return (message,) if isinstance(message, bytes) else message


def _merge(earlier: Record, later: Message) -> Message:
    """A message that is written twice, as the one that protobuf makes of it."""
    return wire.join([*wire.split(encode(earlier)), *wire.split(later)])


def decode(cls: type[R], message: Message) -> R:
    return Decoder().decode(cls, message)


def encode(record: Record) -> Message:
    """Encode the record as a message. An untouched record costs nothing, however much it holds."""
    message: Message = record._message
    if message is not None:
        return message
    spec = message_spec(type(record))
    origin = record._origin or spec.defaults
    is_touched = map(operator.is_not, spec.get_values(record), spec.pick_values(origin))
    touched = list(compress(spec.fields, is_touched))
    message = origin[-1] or b""
    if touched:
        message = _patch_message(spec, message, record, touched)
    if type(message) is bytes and len(message) < _SHORT_MESSAGE:
        object.__setattr__(record, "_message", message)  # checks, runs and saves all encode the same nodes
    return message


def _patch_message(spec: MessageSpec, message: Message, record: Record, touched: list[FieldSpec]) -> Message:
    """The message, with the touched fields written anew where their numbers put them."""
    pieces: list[bytes | Field] = []
    pending = touched[::-1]
    outdated_tags: tuple[int, ...] = ()
    is_long = spec.list_tags and wire.size_of(message) > _SHORT_MESSAGE
    for original in split_into_runs(message, spec.list_tags) if is_long else wire.split(message):
        tag, head, body = original
        while pending and pending[-1].number <= tag >> 3:
            field = pending.pop()
            outdated_tags += field.tags
            _write_field(pieces, field, getattr(record, field.name))
        if tag not in outdated_tags:
            pieces += (head, body) if type(body) is bytes else (original,)
    for field in reversed(pending):
        _write_field(pieces, field, getattr(record, field.name))
    return wire.concatenate(pieces)


def _write_field(pieces: list[bytes | Field], field: FieldSpec, value: Any) -> None:
    if not field.repeated and value == field.default:
        return
    write: Callable[[Any], Any] = field.scalar.write if field.scalar else encode
    tag, has_length = field.written_tag, field.tags[0] & 7 == wire.LENGTH_DELIMITED
    for item in cancellable(value) if field.repeated else (value,):
        body = write(item)
        if not has_length:
            pieces += tag, body
        elif type(body) is bytes:
            pieces += tag, encode_varint(len(body)), body
        else:
            pieces.append(wire.make_field(field.number, wire.LENGTH_DELIMITED, body))


def map_shared(items: tuple[T, ...], change: Callable[[T], T]) -> tuple[T, ...]:
    """Apply `change` to each item. Returns the same tuple object if no item changed."""
    changed = tuple(map(change, cancellable(items)))
    return items if all(map(operator.is_, changed, items)) else changed


def filter_shared(items: tuple[T, ...], keep: Callable[[T], bool]) -> tuple[T, ...]:
    """Keep the items that pass. Returns the same tuple object if all do."""
    passed = tuple(filter(keep, items))
    return items if len(passed) == len(items) else passed


def replace_if_changed(record: R, **fields: Any) -> R:
    """Like `dataclasses.replace`, but faster, and returns the same record if no field is another object."""
    cls = type(record)
    arguments, is_changed = list(cls.get_arguments(record)), False
    for name, value in fields.items():
        position = cls.POSITIONS[name]
        if arguments[position] is not value:
            arguments[position], is_changed = value, True
    return cls.__new__(cls, *arguments) if is_changed else record


def find_all(record: Record, target: type[R]) -> Iterator[R]:
    """Every record of the class `target` in `record`, at any depth, including `record` itself."""
    return _find_among((record,), type(record), target)


def _find_among(records: Collection[Any], cls: type[Record], target: type[R]) -> Iterator[R]:
    is_target, fields = issubclass(cls, target), fields_leading_to(target, cls)
    for record in cancellable(records):
        if is_target:
            yield record
        for name, repeated in fields:
            if value := getattr(record, name):
                inner = value if repeated else (value,)
                yield from _find_among(inner, type(inner[0]), target)


def map_records(record: R, target: type[S], change: Callable[[S], S]) -> R:
    """Apply `change` to every record of the class `target` in `record`, innermost first."""
    return typing.cast("R", _map_among((record,), target, change)[0])


def _map_among(records: tuple[Any, ...], target: type[S], change: Callable[[S], S]) -> tuple[Any, ...]:
    """Map records of one class. Returns the same tuple object if none changed."""
    cls = type(records[0])
    is_target, fields = issubclass(cls, target), fields_leading_to(target, cls)
    mapped = []
    for record in cancellable(records):
        for name, repeated in fields:
            if value := getattr(record, name):
                inner = value if repeated else (value,)
                changed = _map_among(inner, target, change)
                if changed is not inner:
                    record = replace_if_changed(record, **{name: changed if repeated else changed[0]})
        mapped.append(change(record) if is_target else record)
    return records if all(map(operator.is_, mapped, records)) else tuple(mapped)
