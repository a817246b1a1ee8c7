"""Opening a model without reading its weights."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxgraft.model.files import text
from onnxgraft.model.files.external_data import ExternalFiles
from onnxgraft.model.files.file_type import diagnose_file
from onnxgraft.model.files.message_reader import CutShortError, MessageReader, limit_error
from onnxgraft.model.files.sources import SourceFile
from onnxgraft.model.files.version_check import newer_version_warning
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import Decoder, Hooks
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.gc import gc_paused
from onnxgraft.model.graph.limits import MAX_ELEMENTS, MAX_FILE, MAX_NODES, MAX_RANK
from onnxgraft.model.graph.records import NO_GRAPH, Function, Graph, Model, Tensor
from onnxgraft.model.graph.wire import WireError


def load(
    path: str | os.PathLike[str], *, side_files: Mapping[str, str | os.PathLike[str]] | None = None
) -> Model:
    """Open a model. The extension picks a text format; any other name is read as binary.

    Time and memory depend on the graph, not on the weights. Those are read when they are needed, so the files
    must not be rewritten while the model is in use. A broken graph or missing external data does not stop a
    model from opening. An IR version or opset that the installed onnx does not know gives a `UserWarning`.

    Args:
        side_files: The paths of external data files that were moved or renamed, by the location that the
            model states.

    Raises:
        FileError: The file cannot be read or is not a model. The message names the cause.
    """
    relocated = {location: Path(moved_to) for location, moved_to in (side_files or {}).items()}
    try:
        model = _read_model(Path(path), relocated)
    except FileNotFoundError as error:
        raise FileError(f"{Path(path)} does not exist.") from error
    except OSError as error:
        raise FileError(f"Cannot open {Path(path)}: {error.strerror}.") from error
    if warning := newer_version_warning(model):
        warnings.warn(warning, stacklevel=2)
    return model


def _read_model(path: Path, relocated: Mapping[str, Path]) -> Model:
    if path.is_dir():
        raise FileError(f"{path} is a folder. Open the model file inside it.")
    if path.is_symlink() and not path.exists():
        raise FileError(f"{path} is a link to {path.readlink()}, which does not exist.")
    source = SourceFile(path)
    if not path.is_file():
        raise FileError(f"{path} is not a regular file.")
    if not source.size:
        raise FileError(f"{path} is empty.")
    try:
        return _ModelReader(path, source, ExternalFiles(path, relocated)).read()
    except (WireError, text.TextError) as error:
        cause = diagnose_file(path, cut_short=isinstance(error, CutShortError))
        cause = cause or f"is not an ONNX model: {error}"
        raise FileError(f"{path} {cause}.") from error


class _ModelReader:
    """Decodes one model file, checks the limits, and binds its external data."""

    def __init__(self, path: Path, source: SourceFile, external_files: ExternalFiles) -> None:
        self._path, self._source, self._external_files = path, source, external_files
        self._node_count = 0  # `MessageReader` does not count nodes inside small messages

    def read(self) -> Model:
        message = self._read_message()
        hooks: Hooks = {Tensor: self._bind_tensor, Graph: self._count_nodes, Function: self._count_nodes}
        with gc_paused():
            model = Decoder(hooks).decode(Model, message)
        if not self._source.is_in_place():
            raise FileError(f"{self._path} is being written by another program. Open it once that is done.")
        if model.graph is NO_GRAPH:
            raise WireError("it holds no graph")
        return replace(model, opened=model.graph)

    def _read_message(self) -> wire.Message:
        syntax = text.syntax_of(self._path)
        if not syntax:
            return MessageReader(self._path, self._source).read()
        if self._source.size > MAX_FILE:
            raise limit_error(self._path, MAX_FILE, "bytes of text")
        return text.parse(self._path, syntax)

    def _count_nodes(self, graph: Graph) -> Graph:
        self._node_count += len(graph.nodes)
        if self._node_count > MAX_NODES:
            raise limit_error(self._path, MAX_NODES, "nodes")
        return graph

    def _bind_tensor(self, tensor: Tensor) -> Tensor:
        if len(tensor.dims) > MAX_RANK:
            raise limit_error(self._path, MAX_RANK, f"dimensions in the tensor {tensor.name!r}")
        if abs(tensor.count) > MAX_ELEMENTS:
            raise limit_error(self._path, MAX_ELEMENTS, f"elements in the tensor {tensor.name!r}")
        return self._external_files.bind(tensor)
