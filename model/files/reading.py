"""Opening a model without reading its weights."""

import os
from dataclasses import replace
from pathlib import Path
from typing import IO

from onnxgraft.model.files import text
from onnxgraft.model.files.diagnosis import diagnose
from onnxgraft.model.files.sides import SideFiles
from onnxgraft.model.files.sources import Source, Span
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import MAX_DEPTH, Decoder, Record, slots_leading_to
from onnxgraft.model.graph.constants import DATA_FIELDS
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.records import NO_GRAPH, Model, Tensor
from onnxgraft.model.graph.wire import WireError

LARGE = 1024  # bytes; a payload of this size stays on disk


class _CutShortError(WireError):
    pass


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model. The extension picks a text format; any other name is read as binary.

    Time and memory follow the graph, not the weights: those are read when the model is saved, so the files
    must not be rewritten in between. Broken graphs and missing side files do not stop a model from opening.

    Raises:
        FileError: The file cannot be read or is not a model. The message names the cause.
    """
    path = Path(path)
    try:
        if path.is_dir():
            raise FileError(f"{path} is a folder. Open the model file inside it.")
        source = Source(path)
        if not path.is_file():
            raise FileError(f"{path} is not a regular file.")
        if not source.size:
            raise FileError(f"{path} is empty.")
        try:
            return _read(path, source)
        except (WireError, text.TextError) as error:
            cause = diagnose(path, cut_short=isinstance(error, _CutShortError))
            raise FileError(f"{path} {cause or f'is not an ONNX model: {error}'}.") from error
    except FileNotFoundError as error:
        raise FileError(f"{path} does not exist.") from error
    except OSError as error:
        raise FileError(f"Cannot open {path}: {error.strerror}.") from error


def _read(path: Path, source: Source) -> Model:
    message: wire.Message
    if syntax := text.syntax_of(path):
        message = text.parse(path, syntax)
    else:
        message = _walk(source, source.hold(), Model, 0, source.size, 0)
    model = Decoder({Tensor: SideFiles(path).bind}).decode(Model, message)
    if model.graph is NO_GRAPH:
        raise WireError("it holds no graph")
    return replace(model, opened=model.graph)


def _walk(source: Source, file: IO[bytes], cls: type[Record], at: int, end: int, depth: int) -> wire.Message:
    """Read one message, leaving holes. Only large fields that can lead to a tensor are looked into."""
    if depth > MAX_DEPTH:
        raise WireError(f"it nests more than {MAX_DEPTH} messages deep")
    leads = {slot.number: slot.record for slot in slots_leading_to(Tensor, cls)}
    rope: list[bytes | wire.Field] = []
    unread = at
    while at < end:
        file.seek(at)
        head = file.read(wire.MAX_HEAD)
        if not head:
            raise _CutShortError("it ends early")
        tag, start, stop = wire.read_head(head, 0)
        if at + stop > end:
            raise (WireError if depth else _CutShortError)("a field is longer than the message that holds it")
        body: wire.Body = b""
        if stop - start >= LARGE:
            progress.report(at, source.size)
            if cls is Tensor and tag >> 3 in DATA_FIELDS:
                body = Span(source, at + start, stop - start)
            elif inner := leads.get(tag >> 3):
                body = _walk(source, file, inner, at + start, at + stop, depth + 1)
        if body:
            rope += _take(file, unread, at), (tag, head[:start], body)
            unread = at + stop
        at += stop
    rest = _take(file, unread, end)
    return (*rope, rest) if rope else rest


def _take(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
