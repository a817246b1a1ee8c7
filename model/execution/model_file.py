"""The file that onnxruntime loads: just the graph, which points at the weights where they already are."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnxgraft.model.files.external_data import intact_span, location_entries
from onnxgraft.model.files.save import save
from onnxgraft.model.files.sources import FileSpan, SourceFile
from onnxgraft.model.files.storage_plan import ExternalDataPlan, movable_tensors, raw_data
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import encode, filter_shared, map_records
from onnxgraft.model.graph.constants import make_constant_node, with_weights, without_data
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.index import index_of, reads
from onnxgraft.model.graph.limits import MAX_FILE
from onnxgraft.model.graph.reachability import upstream
from onnxgraft.model.graph.records import EXTERNAL, Graph, GraphId, Model, Node, Tensor, ValueInfo
from onnxgraft.model.operators.element_types import FLOAT

# Nodes are named after their ids, so that errors and timings lead back to nameless and inlined ones too.
# The node that marks a body has its holder's id, and the body's position.
TAG = re.compile(r"graft#(\d+)(?:\.(\d+))?#")
_MIN_EXTERNAL_BYTES = 1 << 16  # onnxruntime does not read sizes and axes from external data
_ALIGNMENT = 64  # bytes


class ModelFile(NamedTuple):
    model: Model
    marks_bodies: bool
    path: Path
    weights_folder: str  # the locations of external data are relative to this
    sources: set[SourceFile]  # the files that it points into

    def are_weights_in_place(self) -> bool:
        """Whether the files that it points into are unchanged."""
        return all(source.is_in_place() for source in self.sources)

    def holds(self, model: Model, *, mark_bodies: bool) -> bool:
        """Whether writing this model again would give the same file."""
        return model is self.model and mark_bodies == self.marks_bodies and self.are_weights_in_place()


def extract_upstream(model: Model, names: Sequence[str]) -> Model:
    """The part of the main graph that computes these values, as a model with them as its outputs."""
    graph = model.graph
    nodes = upstream(index_of(graph), names)
    needed = {*names, *(name for node in nodes for name in reads(node))}
    part = replace(
        with_weights(graph, [weight for weight in graph.weights if weight.name in needed]),
        nodes=filter_shared(graph.nodes, nodes.__contains__),
        inputs=filter_shared(graph.inputs, lambda info: info.name in needed),
        outputs=tuple(map(ValueInfo, names)),
        id=GraphId(),
    )
    return replace(model, graph=part)


def write_model_file(model: Model, path: Path, *, mark_bodies: bool) -> ModelFile:
    """Write the model for onnxruntime.

    Large weights that lie in no file go into one beside it. onnxruntime maps that, while it would hold
    embedded weights three times. With `mark_bodies`, each body gets an added node, whose presence in a
    profile shows that the body ran.
    """
    tagged = tag_nodes(replace(model, training=()), mark_bodies=mark_bodies)
    root, large = Path(path.anchor), movable_tensors(tagged)
    new_data = _DataFile(path.with_name(f"{path.name}.weights"))
    sources: set[SourceFile] = set()

    def point_to(tensor: Tensor, file: Path, offset: int, size: int) -> Tensor:
        entries = location_entries(file.relative_to(root).as_posix(), offset, size)
        return replace(without_data(tensor), external_data=entries, data_location=EXTERNAL)

    def place(tensor: Tensor) -> Tensor:
        external = tensor.external_payload
        span = _find_span(tensor, tensor in large)
        if span and span.source.path.is_relative_to(root):
            sources.add(span.source)
            return point_to(tensor, span.source.path, span.offset, span.size)
        if (external or tensor in large) and wire.size_of(data := raw_data(tensor)) >= _MIN_EXTERNAL_BYTES:
            return point_to(tensor, new_data.path, new_data.add(data), wire.size_of(data))
        return replace(without_data(tensor), raw_data=external) if external else tensor

    content = encode(map_records(tagged, Tensor, place))
    if wire.size_of(content) > MAX_FILE:
        save(tagged, path, external_data=True)
        return ModelFile(model, mark_bodies, path, str(path.parent), set())
    _write_chunks(new_data.chunks(), new_data.path)
    _write_chunks(wire.chunks(content), path)
    return ModelFile(model, mark_bodies, path, str(root), sources)


class _DataFile:
    """The weights that are to be written to one file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents: list[bytes | wire.Payload] = []
        self._size = 0

    def add(self, data: bytes | wire.Payload) -> int:
        """Return the offset at which the data will lie."""
        offset, size = self._size, wire.size_of(data)
        padding = bytes(-size % _ALIGNMENT)
        self._contents += data, padding
        self._size += size + len(padding)
        return offset

    def chunks(self) -> Iterator[bytes]:
        for data in self._contents:
            yield from wire.chunks(data)


def write_as_saved(model: Model, path: Path) -> None:
    """Write the model for another runtime, with the same weights in external data as a save would have."""
    plan, data_path = ExternalDataPlan(model, path, set()), path.with_name(f"{path.name}.data")
    content = plan.encode_model(data_path.name)
    if wire.size_of(content) > MAX_FILE:
        plan = ExternalDataPlan(model, path, movable_tensors(model))
        content = plan.encode_model(data_path.name)
    if plan.needs_new_file:
        _write_chunks(plan.chunks(), data_path)
    _write_chunks(wire.chunks(content), path)


def _write_chunks(chunks: Iterable[bytes], path: Path) -> None:
    try:
        with path.open("wb") as file:
            for chunk in chunks:
                file.write(chunk)
                progress.check_cancelled()
    except OSError as error:
        raise FileError(f"Cannot write the model for a run to {path.parent}: {error.strerror}.") from error


def tag_nodes(model: Model, *, mark_bodies: bool = False) -> Model:
    return map_records(model, Node, lambda node: _tag_node(node, mark_bodies))


def _tag_node(node: Node, mark_bodies: bool) -> Node:
    bodies = [body for _, body in node.bodies()] if mark_bodies else []
    if bodies:
        node = node.with_bodies(lambda body: _mark_body(body, f"graft#{node.id}.{bodies.index(body)}#"))
    return replace(node, name=f"graft#{node.id}#")


def _mark_body(body: Graph, tag: str) -> Graph:
    zero = make_constant_node(Tensor(f"{tag}in", FLOAT, (), bytes(4)))
    return replace(body, nodes=(*body.nodes, zero, Node("Neg", zero.outputs, (tag,), tag)))


def _find_span(tensor: Tensor, is_large: bool) -> FileSpan | None:
    """Where a large tensor's bytes lie in an unchanged file, be it a model or external data."""
    if external := tensor.external_payload:
        return intact_span(external) if external.size >= _MIN_EXTERNAL_BYTES else None
    data = raw_data(tensor) if is_large else None
    return data if isinstance(data, FileSpan) and data.source.is_in_place() else None
