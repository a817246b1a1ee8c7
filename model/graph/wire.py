"""The protobuf wire format, kept byte for byte.

A protobuf parser forgets field order, padded lengths and unknown fields, and must hold every weight in
memory. Here a message stays the bytes that it was, with holes where large payloads remain on disk.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5  # the wire types; a tag is `number << 3 | wire type`
MAX_HEAD = 20  # bytes: a tag and a length, each of at most ten bytes
TOO_LONG = "a field is longer than the message that holds it"
# Most fields have one byte each of tag and length. Loops over many fields read such a head themselves.
SHORT_TAGS = frozenset(number << 3 | LENGTH_DELIMITED for number in range(1, 16))
_MAX_JOINED = 20_000  # pieces at a time; `bytes.join` takes 80 bytes for each, and holds up other threads
_ONE_BYTE = tuple(bytes([number]) for number in range(0x80))


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class Payload(ABC):
    """Bytes that are read or computed on demand. Two payloads are equal only if they are one object."""

    size: int

    @abstractmethod
    def chunks(self) -> Iterator[bytes]: ...

    def read_start(self, size: int) -> bytes:
        """The first bytes, at most so many."""
        return next(self.chunks(), b"")[:size]


# A field is (tag, head, body): the head is the tag and any length, as they were written.
Field: TypeAlias = tuple[int, bytes, "Body"]
# A rope is a message with holes: runs of plain bytes, and between them the fields that hold payloads.
Rope: TypeAlias = tuple["bytes | Field", ...]
Message: TypeAlias = "bytes | Rope"
Body: TypeAlias = "bytes | Rope | Payload"


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Read the unsigned varint at `offset`. Returns its value and the offset after it."""
    head = data[offset : offset + 2]
    if len(head) == 2 and head[0] > 0x7F >= head[1]:  # the usual case, since callers see to one byte
        return head[0] & 0x7F | head[1] << 7, offset + 2
    number = 0
    for count, byte in enumerate(data[offset : offset + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, offset + count + 1
    raise WireError("a number does not end")


@lru_cache(4096)  # long lists repeat their numbers
def read_integer(data: bytes) -> int:
    """Read the body of a varint field as an int64."""
    number = 0
    for byte in reversed(data):
        number = number << 7 | byte & 0x7F
    return _signed(number) if len(data) > 9 else number


def read_integers(data: bytes) -> Iterator[int]:
    """Read a packed list of int64."""
    offset = 0
    while offset < len(data):
        number, offset = read_varint(data, offset)
        yield _signed(number)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def encode_varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return _ONE_BYTE[number]
    number %= 2**64
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def read_head(data: bytes, offset: int) -> tuple[int, int, int]:
    """Read the head of the field at `offset`. Returns its tag, and where its body starts and ends."""
    tag, start = data[offset], offset + 1
    if tag > 0x7F:
        tag, start = read_varint(data, offset)
    wire_type = tag & 7
    if tag < 8:
        raise WireError("a field has no number")
    if wire_type == LENGTH_DELIMITED:
        if start < len(data) and data[start] < 0x80:
            return tag, start + 1, start + 1 + data[start]
        length, start = read_varint(data, start)
        return tag, start, start + length
    if wire_type == VARINT:
        is_one_byte = start < len(data) and data[start] < 0x80
        return tag, start, start + 1 if is_one_byte else read_varint(data, start)[1]
    if wire_type in (FIXED32, FIXED64):
        return tag, start, start + (4 if wire_type == FIXED32 else 8)
    raise WireError("a field is of no known kind")


def split(message: Message) -> Iterator[Field]:
    """The fields of a message, in the order in which they were written."""
    for part in (message,) if isinstance(message, bytes) else message:
        if not isinstance(part, bytes):
            yield part
            continue
        offset, size = 0, len(part)
        while offset < size:
            tag, start = part[offset], offset + 2
            if tag in SHORT_TAGS and start <= size and (length := part[offset + 1]) < 0x80:
                end = start + length
            else:
                tag, start, end = read_head(part, offset)
            if end > size:
                raise WireError(TOO_LONG)
            yield tag, part[offset:start], part[start:end]
            offset = end


def make_field(number: int, wire_type: int, body: Body) -> Field:
    tag = number << 3 | wire_type
    return (
        tag,
        encode_varint(tag) + (encode_varint(size_of(body)) if wire_type == LENGTH_DELIMITED else b""),
        body,
    )


def join(fields: Iterable[Field]) -> Message:
    """Join fields into a message. It is plain bytes, unless one of the fields holds a payload."""
    pieces: list[bytes | Field] = []
    for tag, head, body in fields:
        pieces += (head, body) if isinstance(body, bytes) else ((tag, head, body),)
    return concatenate(pieces)


def concatenate(pieces: list[Any]) -> Message:
    """Join plain bytes, and fields that hold payloads, into a message."""
    if len(pieces) > _MAX_JOINED:
        starts = range(0, len(pieces), _MAX_JOINED)
        chunks = (concatenate(pieces[start : start + _MAX_JOINED]) for start in starts)
        pieces = [piece for chunk in chunks for piece in ((chunk,) if isinstance(chunk, bytes) else chunk)]
    if tuple not in map(type, pieces):
        return b"".join(pieces)
    rope: list[bytes | Field] = []
    for kind, group in groupby(pieces, type):
        parts = list(group)
        rope += [b"".join(parts)] if kind is bytes else parts
    return tuple(rope)


def size_of(body: Body) -> int:
    """The number of bytes in the body, without reading any payload."""
    if isinstance(body, bytes):
        return len(body)
    if isinstance(body, Payload):
        return body.size
    return sum(len(part) if isinstance(part, bytes) else len(part[1]) + size_of(part[2]) for part in body)


def chunks(body: Body) -> Iterator[bytes]:
    """The body's bytes, a piece at a time. Payloads are read as their turn comes."""
    if isinstance(body, bytes):
        yield body
    elif isinstance(body, Payload):
        yield from body.chunks()
    else:
        for part in body:
            if isinstance(part, bytes):
                yield part
            else:
                yield part[1]
                yield from chunks(part[2])


def to_bytes(body: Body) -> bytes:
    """All the body's bytes at once, payloads included."""
    return body if isinstance(body, bytes) else b"".join(chunks(body))
