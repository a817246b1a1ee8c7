"""Long lists of numbers and strings, which stay on disk as weights do.

ONNX writes such a list as a field for each item, and a tree ensemble has millions of those. So they are never
walked one by one: a regular expression finds where a run of them ends, and counts them on the way.
"""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from operator import eq
from typing import Any, NamedTuple, TypeVar, overload

from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.wire import FIXED32, LENGTH_DELIMITED, VARINT, Payload

T = TypeVar("T")
PAGE_BYTES = 16384  # a list of this size stays on disk, and is read in pages of at most about this size
_GROUP_SIZES = (256, 16, 1)  # how many items are matched at once


class ItemFormat(NamedTuple):
    """How the items of a list are written."""

    wire_type: int
    tag: bytes  # the byte before each item; empty in a packed list

    @classmethod
    def after_tag(cls, tag: int) -> ItemFormat:
        return cls(tag & 7, bytes([tag]))

    def measure(self, data: bytes, offset: int, limit: int) -> tuple[int, int]:
        """Where the run of whole items ends that starts at `offset`, and how many they are."""
        count = 0
        while True:
            for group_size in _GROUP_SIZES:
                match_group = _group_matcher(self, group_size)
                while group := match_group(data, offset, limit):
                    offset, count = group.end(), count + group_size
            if self.wire_type != LENGTH_DELIMITED or not data.startswith(self.tag, offset, limit - 9):
                return offset, count
            end = wire.read_head(data, offset)[2]  # of a string that is too long for the pattern
            if end > limit:
                return offset, count
            offset, count = end, count + 1

    def read(self, run: bytes) -> Iterable[Any]:
        """Decode a run of whole items."""
        if self.wire_type == FIXED32:
            return chain.from_iterable(struct.iter_unpack("<xf" if self.tag else "<f", run))
        if self.wire_type == VARINT:
            bodies = re.findall(rb"(?s)%b(%b)" % (re.escape(self.tag), _body_pattern(VARINT)), run)
            return map(wire.read_integer, bodies)
        return _read_strings(run)


def _body_pattern(wire_type: int) -> bytes:
    """A pattern for what follows a tag: a number, or a one-byte length and so many bytes."""
    if wire_type == LENGTH_DELIMITED:
        return b"(?:%b)" % b"|".join(rb"\x%02x.{%d}+" % (length, length) for length in range(0x80))
    return rb"[\x80-\xff]{0,9}+[\x00-\x7f]" if wire_type == VARINT else b"...."


@cache
def _group_matcher(items: ItemFormat, count: int) -> Callable[[bytes, int, int], re.Match[bytes] | None]:
    item = re.escape(items.tag) + _body_pattern(items.wire_type)
    in_a_row = 1 if items.wire_type == LENGTH_DELIMITED else min(count, 8)  # faster than repeating each
    return re.compile(rb"(?s)(?:%b){%d}+" % (item * in_a_row, count // in_a_row)).match


def _read_strings(run: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(run):
        start, length = end + 2, run[end + 1]
        if length > 0x7F:
            length, start = wire.read_varint(run, end + 1)
        end = start + length
        yield run[start:end]


@dataclass(frozen=True, eq=False)
class Run(Payload):
    """The bytes of a long list. In a rope it is a field without a head, unless the list is packed."""

    items: ItemFormat
    pages: tuple[Payload, ...]  # each has whole items
    starts: tuple[int, ...]  # the position in the list of each page's first item, and then the list's length
    size: int

    def chunks(self) -> Iterator[bytes]:
        return chain.from_iterable(page.chunks() for page in self.pages)

    def read_page(self, page: Payload) -> Iterable[Any]:
        return self.items.read(wire.to_bytes(page))

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be pickled, so its bytes take the run's place."""
        return bytes, (wire.to_bytes(self),)


class LongList(Sequence[T]):
    """A list that is decoded as it is read. It compares, hashes and prints as the tuple of its items.

    Reading past the first `kept` items reads the file, and so can raise `FileError`.
    """

    def __init__(self, run: Run, kept: int) -> None:
        self._run = run
        self._first_items: tuple[T, ...] = tuple(
            islice(chain.from_iterable(map(run.read_page, run.pages)), kept)
        )
        self._last_read: tuple[int, tuple[T, ...]] = (-1, ())  # a page's number and its items

    def __len__(self) -> int:
        return self._run.starts[-1]

    def __iter__(self) -> Iterator[T]:
        if len(self._first_items) == len(self):
            return iter(self._first_items)
        return chain.from_iterable(map(self._page, range(len(self._run.pages))))

    @overload
    def __getitem__(self, key: int) -> T: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[T, ...]: ...
    def __getitem__(self, key: int | slice) -> T | tuple[T, ...]:
        positions = range(len(self))[key]
        if isinstance(positions, range):
            return tuple(map(self._item, positions))
        return self._item(positions)

    def _item(self, position: int) -> T:
        if position < len(self._first_items):
            return self._first_items[position]
        number = bisect_right(self._run.starts, position) - 1
        return self._page(number)[position - self._run.starts[number]]

    def _page(self, number: int) -> tuple[T, ...]:
        last_number, items = self._last_read
        if number != last_number:
            progress.check_cancelled()
            items = tuple(self._run.read_page(self._run.pages[number]))
            self._last_read = number, items
        return items

    def has_same_bytes(self, other: object) -> bool:
        """Whether the other is a long list that is written in the very same way. Nothing is decoded."""
        if not isinstance(other, LongList):
            return False
        run, other_run = self._run, other._run
        if (run.items, run.starts) != (other_run.items, other_run.starts):
            return False
        pairs = zip(run.pages, other_run.pages, strict=True)
        return run is other_run or all(wire.to_bytes(one) == wire.to_bytes(two) for one, two in pairs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LongList | tuple):
            return NotImplemented
        return len(self) == len(other) and (self.has_same_bytes(other) or all(map(eq, self, other)))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    def __repr__(self) -> str:
        return repr(tuple(self))


def join_pieces(pieces: list[Any]) -> Sequence[Any]:
    """Join single items and long lists. A long list stays on disk only if the file has it in one piece."""
    if LongList not in map(type, pieces):
        return tuple(pieces)
    lists = [piece if isinstance(piece, LongList) else (piece,) for piece in pieces]
    return lists[0] if len(lists) == 1 else tuple(chain.from_iterable(lists))


def split_into_runs(message: wire.Message, list_tags: Sequence[int]) -> Iterator[wire.Field]:
    """Like `wire.split`, but each run of fields with one of the tags is one field without a head."""
    for part in (message,) if isinstance(message, bytes) else message:
        if not isinstance(part, bytes):
            yield part
            continue
        offset = 0
        while offset < len(part):
            tag, start, end = part[offset], offset, offset
            if tag in list_tags:
                limit = min(len(part), offset + 64 * PAGE_BYTES)
                end = ItemFormat.after_tag(tag).measure(part, offset, limit)[0]
            if end == offset:
                tag, start, end = wire.read_head(part, offset)
                if end > len(part):
                    raise wire.WireError(wire.TOO_LONG)
            yield tag, part[offset:start], part[start:end]
            offset = end
