"""Opening a model without reading its weights."""

import itertools
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxgraft.model.files import text
from onnxgraft.model.files.diagnosis import diagnose
from onnxgraft.model.files.newer import newer_than_onnx
from onnxgraft.model.files.sides import SideFiles
from onnxgraft.model.files.sources import LARGE, Source, Span
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import MAX_DEPTH, Decoder, Record, slots_leading_to
from onnxgraft.model.graph.collector import uncollected
from onnxgraft.model.graph.constants import DATA_FIELDS
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.limits import MAX_ELEMENTS, MAX_ENTRIES, MAX_FILE, MAX_NODES, MAX_RANK
from onnxgraft.model.graph.records import NO_GRAPH, Attribute, Model, Node, Tensor
from onnxgraft.model.graph.wire import WireError

_BLOCK = 2048  # bytes that are read at once while looking for such payloads


class _CutShortError(WireError):
    pass


def load(
    path: str | os.PathLike[str], *, side_files: Mapping[str, str | os.PathLike[str]] | None = None
) -> Model:
    """Open a model. The extension picks a text format; any other name is read as binary.

    Time and memory follow the graph, not the weights: those are read when the model is saved, so the files
    must not be rewritten in between. Broken graphs and missing side files do not stop a model from opening.
    An IR version or opset that the installed onnx does not know gives a `UserWarning`.

    Args:
        side_files: Where moved or renamed side files are now, by the location that the model states.

    Raises:
        FileError: The file cannot be read or is not a model. The message names the cause.
    """
    model = read(Path(path), {location: Path(now) for location, now in (side_files or {}).items()})
    if warning := newer_than_onnx(model):
        warnings.warn(warning, stacklevel=2)
    return model


def read(path: Path, located: Mapping[str, Path] | None = None) -> Model:
    try:
        if path.is_dir():
            raise FileError(f"{path} is a folder. Open the model file inside it.")
        if path.is_symlink() and not path.exists():
            raise FileError(f"{path} is a link to {path.readlink()}, which does not exist.")
        source = Source(path)
        if not path.is_file():
            raise FileError(f"{path} is not a regular file.")
        if not source.size:
            raise FileError(f"{path} is empty.")
        try:
            return _Reader(path, source, SideFiles(path, located)).model()
        except (WireError, text.TextError) as error:
            cause = diagnose(path, cut_short=isinstance(error, _CutShortError))
            raise FileError(f"{path} {cause or f'is not an ONNX model: {error}'}.") from error
    except FileNotFoundError as error:
        raise FileError(f"{path} does not exist.") from error
    except OSError as error:
        raise FileError(f"Cannot open {path}: {error.strerror}.") from error


class _Reader:
    def __init__(self, path: Path, source: Source, sides: SideFiles) -> None:
        self._path, self._source, self._sides = path, source, sides
        # The walk passes most nodes long before they are decoded, but not those inside small messages.
        self._passed, self._decoded, self._entries = (itertools.count(1) for _ in range(3))

    def model(self) -> Model:
        message: wire.Message
        if not (syntax := text.syntax_of(self._path)):
            self._file = self._source.hold()
            message = self._walk(Model, 0, self._source.size, 0)
        elif self._source.size > MAX_FILE:
            raise self._past(MAX_FILE, "bytes of text")
        else:
            message = text.parse(self._path, syntax)
        with uncollected():
            model = Decoder({Tensor: self._tensor, Node: self._node}).decode(Model, message)
        if not self._source.is_in_place():
            raise FileError(f"{self._path} is being written by another program. Open it once that is done.")
        if model.graph is NO_GRAPH:
            raise WireError("it holds no graph")
        return replace(model, opened=model.graph)

    def _node(self, node: Node) -> Node:
        if next(self._decoded) > MAX_NODES:
            raise self._past(MAX_NODES, "nodes")
        return node

    def _tensor(self, tensor: Tensor) -> Tensor:
        if len(tensor.dims) > MAX_RANK:
            raise self._past(MAX_RANK, f"dimensions in the tensor {tensor.name!r}")
        if abs(tensor.count) > MAX_ELEMENTS:
            raise self._past(MAX_ELEMENTS, f"elements in the tensor {tensor.name!r}")
        return self._sides.bind(tensor)

    def _past(self, limit: int, what: str) -> FileError:
        return FileError(f"{self._path} has more than {limit:,} {what}, which is the limit.")

    def _walk(self, cls: type[Record], at: int, end: int, depth: int) -> wire.Message:
        """Read one message, leaving holes. Only large fields that can lead to a tensor are looked into."""
        if depth > MAX_DEPTH:
            raise WireError(f"it nests more than {MAX_DEPTH} messages deep")
        leads = {slot.number: slot.record for slot in slots_leading_to(Tensor, cls)}
        holds_numbers = cls in (Tensor, Attribute)  # tree ensembles have tens of millions
        rope: list[bytes | wire.Field] = []
        unread = at
        block, origin, refill_at = b"", at, at
        while at < end:
            if at >= refill_at:
                block, origin = self._take(at, at + _BLOCK + wire.MAX_HEAD), at
                refill_at = at + min(_BLOCK, len(block))
                if not block:
                    raise _CutShortError("it ends early")
            tag, start, stop = wire.read_head(block, at - origin)
            if origin + stop > end:
                error = WireError if depth else _CutShortError
                raise error("a field is longer than the message that holds it")
            inner = leads.get(tag >> 3)
            if inner is Node:
                if next(self._passed) > MAX_NODES:
                    raise self._past(MAX_NODES, "nodes")
            elif not holds_numbers and next(self._entries) > MAX_ENTRIES:
                raise self._past(MAX_ENTRIES, "entries besides its nodes")
            if stop - start >= LARGE:
                progress.report(at, self._source.size)
                body: wire.Body = b""
                if cls is Tensor and tag >> 3 in DATA_FIELDS:
                    body = Span(self._source, origin + start, stop - start)
                elif inner:
                    body = self._walk(inner, origin + start, origin + stop, depth + 1)
                if body:
                    rope += self._take(unread, at), (tag, block[at - origin : start], body)
                    unread = origin + stop
            at = origin + stop
        rest = self._take(unread, end)
        return (*rope, rest) if rope else rest

    def _take(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)
