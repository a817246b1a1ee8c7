"""Reading a binary model as one protobuf message, with holes where its large payloads stay on disk."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from onnxgraft.model.files.sources import LARGE_BYTES, CheckedSpan, FileSpan, SourceFile
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import MAX_DEPTH
from onnxgraft.model.graph.constants import DATA_FIELDS
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.limits import MAX_ENTRIES, MAX_NODES
from onnxgraft.model.graph.long_lists import PAGE_BYTES, ItemFormat, Run
from onnxgraft.model.graph.message_specs import message_spec, reaches
from onnxgraft.model.graph.record_class import Record
from onnxgraft.model.graph.records import Attribute, Function, Graph, Model, Tensor
from onnxgraft.model.graph.wire import SHORT_TAGS, WireError

_BLOCK_BYTES = 4096  # read at once while looking for large payloads
_MAX_READ_AHEAD = 16 * PAGE_BYTES  # within a long list
_NODE_NUMBERS: dict[type[Record], int] = {Graph: 1, Function: 7}  # of the field that holds the nodes
_GRAPH_NUMBER = 7  # of the field that holds the main graph
_FIELDS_BEFORE_NODES = 16  # at most, as protobuf writes a model


class CutShortError(WireError):
    """The file ends inside a field."""


def starts_as_model(start: bytes) -> bool:
    """Whether a file's first bytes are an IR version and then another field of a ModelProto."""
    return bool(re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]", start))


def starts_with_nodes(path: Path, count: int) -> bool:
    """Whether a file is a binary model with at least so many nodes, judged by the heads of its fields."""
    offset, is_in_graph = 0, False
    with suppress(OSError, OverflowError, ValueError, WireError), path.open("rb") as file:
        for _ in range(count + _FIELDS_BEFORE_NODES):
            file.seek(offset)
            tag, start, end = wire.read_head(file.read(wire.MAX_HEAD) or b"\0", 0)
            if not is_in_graph and tag >> 3 == _GRAPH_NUMBER:
                offset, is_in_graph = offset + start, True
                continue
            offset += end
            count -= is_in_graph and tag >> 3 == _NODE_NUMBERS[Graph]
            if not count:
                return True
    return False


def limit_error(path: Path, limit: int, what: str) -> FileError:
    return FileError(f"{path} has more than {limit:,} {what}, which is the limit.")


class MessageReader:
    """Reads a model file into a message, in which large data is a `FileSpan`, and a long list a `Run`."""

    def __init__(self, path: Path, source: SourceFile) -> None:
        self._path, self._source, self._file = path, source, source.hold()
        self._node_count = self._entry_count = 0

    def read(self) -> wire.Message:
        return self._read_message(Model, 0, self._source.size, 0)

    def _read_message(self, cls: type[Record], offset: int, end: int, depth: int) -> wire.Message:
        """Read the message between two offsets. Only large fields that can lead to a tensor are entered."""
        if depth > MAX_DEPTH:
            raise WireError(f"it nests more than {MAX_DEPTH} messages deep")
        rope: list[bytes | wire.Field] = []
        copied_to = offset  # what lies before this is in the rope
        while (offset := self._skip_small_fields(cls, offset, end)) < end:
            progress.report(offset, self._source.size)
            block = self._read(offset, offset + wire.MAX_HEAD)
            tag, start, stop = wire.read_head(block, 0)
            if offset + stop > end:
                raise (WireError if depth else CutShortError)(wire.TOO_LONG)
            body: wire.Body
            if block[0] in cls.LIST_TAGS:
                run = self._read_run(ItemFormat.after_tag(tag), offset, end)
                head, body, stop = b"", run if run.size >= PAGE_BYTES else b"", run.size or stop
            else:
                head, body = block[:start], self._read_body(cls, tag, offset + start, offset + stop, depth)
            if body:
                rope += self._read(copied_to, offset), (tag, head, body)
                copied_to = offset + stop
            offset += stop
        rest = self._read(copied_to, end)
        return (*rope, rest) if rope else rest

    def _skip_small_fields(self, cls: type[Record], offset: int, end: int) -> int:
        """Where the next field starts that is large, that passes `end`, or that may begin a long list.

        The fields are counted on the way, that one included.
        """
        list_tags = cls.LIST_TAGS if end - offset >= PAGE_BYTES else ()
        node_number = _NODE_NUMBERS.get(cls)
        while offset < end:
            block = self._read(offset, offset + _BLOCK_BYTES + wire.MAX_HEAD)
            if not block:
                raise CutShortError("it ends early")
            size, room = len(block), end - offset
            position, refill_at = 0, min(_BLOCK_BYTES, size, room)
            fields = nodes = 0
            while position < refill_at:
                tag, start = block[position], position + 2
                if tag in SHORT_TAGS and start <= size and (length := block[position + 1]) < 0x80:
                    stop = start + length
                else:
                    tag, start, stop = wire.read_head(block, position)
                fields += 1
                nodes += tag >> 3 == node_number
                if stop - start >= LARGE_BYTES or stop > room or tag in list_tags:
                    break
                position = stop
            if cls not in (Tensor, Attribute):  # their fields are numbers, which take little memory
                self._count(nodes, fields - nodes)
            offset += position
            if position < refill_at:
                break
        return offset

    def _count(self, nodes: int, entries: int) -> None:
        self._node_count += nodes
        self._entry_count += entries
        if self._node_count > MAX_NODES:
            raise limit_error(self._path, MAX_NODES, "nodes")
        if self._entry_count > MAX_ENTRIES:
            raise limit_error(self._path, MAX_ENTRIES, "entries besides its nodes")

    def _read_body(self, cls: type[Record], tag: int, start: int, end: int, depth: int) -> wire.Body:
        """The body of a large field, or b"" if nothing in it can stay on disk."""
        if end - start < LARGE_BYTES:
            return b""
        if cls is Tensor and tag >> 3 in DATA_FIELDS and tag not in cls.LIST_TAGS:
            return FileSpan(self._source, start, end - start)
        field = message_spec(cls).by_tag.get(tag)
        if field and field.nested and reaches(field.nested.cls, Tensor):
            message = self._read_message(field.nested.cls, start, end, depth + 1)
            return b"" if isinstance(message, bytes) else message
        if field and field.is_packed and cls is Attribute and end - start >= PAGE_BYTES:
            wire_type = next(other & 7 for other in cls.LIST_TAGS if other >> 3 == tag >> 3)
            run = self._read_run(ItemFormat(wire_type, b""), start, end)
            return run if run.size == end - start else b""  # the decoder says what is wrong with it
        return b""

    def _read_run(self, items: ItemFormat, start: int, end: int) -> Run:
        """Find where the items end that follow each other from `start`, and divide them into pages."""
        pages: list[wire.Payload] = []
        starts, offset, ahead = [0], start, memoryview(b"")
        while offset < end:
            if len(ahead) < min(PAGE_BYTES, end - offset):
                # Reads grow with the run. A thread that makes many quick ones starves the window's.
                wanted = min(_MAX_READ_AHEAD, PAGE_BYTES + offset - start)
                ahead = memoryview(self._read(offset, min(end, offset + wanted)))
            block = bytes(ahead[:PAGE_BYTES])
            size, count = items.measure(block, 0, len(block))
            if not count and items.wire_type == wire.LENGTH_DELIMITED and block.startswith(items.tag):
                size, count = wire.read_head(block, 0)[2], 1  # one string that is longer than a page
            if not count or offset + size > end:
                break
            if size <= len(block):
                pages.append(CheckedSpan(self._source, offset, size, zlib.crc32(block[:size])))
            else:
                pages.append(FileSpan(self._source, offset, size))
            starts.append(starts[-1] + count)
            offset, ahead = offset + size, ahead[size:]
            progress.report(offset, self._source.size)
        return Run(items, tuple(pages), tuple(starts), offset - start)

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)
