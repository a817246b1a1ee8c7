"""The one entry to inference: `infer(model)`. Its results are fit to be written into a file.

The last few results for a model's versions are kept, and the next starts from the closest of them.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from onnxgraft.model import worker
from onnxgraft.model.graph.errors import EditError, FileError
from onnxgraft.model.graph.function_calls import expansion_limit_reason
from onnxgraft.model.graph.gc import gc_paused
from onnxgraft.model.graph.records import GraphId, Model, Node, Tensor
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import Dim, Type
from onnxgraft.model.inference.abstract_value import UNKNOWN, AbstractValue, join
from onnxgraft.model.inference.frames import Frame, Reach
from onnxgraft.model.inference.infer_node import Mismatch
from onnxgraft.model.inference.input_shapes import Shapes, Trust, describe_inputs, read_symbols
from onnxgraft.model.inference.interpreter import Baseline, ShapeInterpreter
from onnxgraft.model.inference.node_facts import NodeFacts, gather_facts
from onnxgraft.model.inference.plain_type import PlainType
from onnxgraft.model.inference.short_names import shorten_sizes
from onnxgraft.model.inference.symbolic_dims import Origin, Size, SymbolicDim, invent_symbol
from onnxgraft.model.inference.type_conversion import to_type
from onnxgraft.model.inference.types import Types, TypeTables, find_declared_names

_KEPT = 4  # results for the versions of one model


class InferenceError(EditError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The model's shapes could not be followed: {reason}. Fix its problems first.")
        self.reason = reason


class NodeMismatch(NamedTuple):
    graph: GraphId
    node: Node
    mismatch: Mismatch
    reach: Reach


class Inference:
    """What is known of one version of a model. Inside a function, it is what holds for every call."""

    def __init__(self, model: Model, baseline: Baseline) -> None:
        self.model, self.baseline = model, baseline
        self.frames: dict[GraphId, list[Frame]] = {}
        for frame in baseline.frame.walk():
            self.frames.setdefault(frame.index.graph.id, []).append(frame)

    def type(self, site: Site, name: str) -> Type | None:
        """The inferred type of a value, in the model's own symbols."""
        return self.types.inferred_in(site.owner(name) or site, name)

    def constant(self, site: Site, name: str) -> Tensor | None:
        """The elements of a small value that is the same in every run."""
        value = _value_in(self.frames.get((site.owner(name) or site).graph.id, ()), name)
        if value.content is None:
            return None
        return Tensor(name, value.element, value.dims or (), value.content)

    def abstract(self, graph: GraphId, name: str) -> AbstractValue:
        """All that is known of a value that a graph defines or reads.

        A size that differs between the calls of a function has a symbol, which equal sizes share.
        """
        frames = self.frames.get(graph, ())
        if len(frames) == 1:
            return frames[0].values.get(name, UNKNOWN)
        value = _value_in(frames, name)
        if not value.dims:
            return value
        by_call = zip(*(frame.values[name].dims or () for frame in frames), strict=True)
        dims = [
            invent_symbol("call", sizes, Origin.ITERATION) if size is None else size
            for size, sizes in zip(value.dims, by_call, strict=True)
        ]
        return value._replace(dims=tuple(dims))

    @cached_property
    def problems(self) -> list[NodeMismatch]:
        """The nodes that do not fit their inputs, once for each frame in which they do not."""
        found = []
        for graph, frames in self.frames.items():
            for frame in frames:
                for node_id in frame.in_order(frame.special):
                    if mismatch := frame.results[node_id].outcome.mismatch:
                        found.append(
                            NodeMismatch(graph, frame.index.nodes[node_id], mismatch, frame.context.reach)
                        )
        return found

    @cached_property
    def node_facts(self) -> Mapping[int, NodeFacts]:
        """By node id."""
        return _FactsTable(self.frames)

    @cached_property
    def types(self) -> Types:
        """Sizes that the model has no symbols for are unknown here."""
        return Types(self._type_tables(Origin.MODEL))

    @cached_property
    def with_invented(self) -> TypeTables:
        """The types with an invented symbol for each of those sizes that is the same throughout a run."""
        return self._type_tables(Origin.INVENTED)

    @cached_property
    def full_types(self) -> Types:
        """With a name for each other size too: the file's, or else an invented one."""
        return replace(
            self.types,
            from_inputs=self._type_tables(Origin.UNNAMED_INPUT),
            with_invented=self.with_invented,
            declared_names=find_declared_names(self.model, self.with_invented),
        )

    def spell(self, size: SymbolicDim) -> str:
        """A size as a symbol in a type. One that an input has is spelled as it is there."""
        return _spell(size, self._spellings)

    @cached_property
    def _spellings(self) -> dict[Size, str]:
        return {size: text for text, size in read_symbols(self.model, {}).items()}

    def _type_tables(self, highest: Origin) -> dict[GraphId, Mapping[str, Type]]:
        converted: dict[PlainType, Type] = {}
        spellings = self._spellings  # the tables must not hold `self`: that cycle would keep old versions

        def to_dim(size: Size | None) -> Dim:
            if not isinstance(size, SymbolicDim):
                return Dim(size)
            return Dim(symbol=_spell(size, spellings)) if size.origin <= highest else Dim()

        def convert(plain: PlainType) -> Type:
            if plain not in converted:
                converted[plain] = to_type(plain, to_dim)
            return converted[plain]

        return {graph: _TypeTable(frames, convert) for graph, frames in self.frames.items()}

    def changed_values(self, graph: GraphId, names: Collection[str], earlier: Inference) -> list[str]:
        """Those of a graph's names of which something else is known than in another version."""
        now, then = self.frames.get(graph, ()), earlier.frames.get(graph, ())
        if len(now) != len(then):
            return list(names)
        pairs = [(new.values, old.values) for new, old in zip(now, then, strict=True) if new is not old]
        return [name for new, old in pairs for name in names if new.get(name) != old.get(name)]

    def symbolic_sizes(self) -> list[SymbolicDim]:
        """Each symbolic size of the model once, those of the inputs first."""
        frames = [frame for frames in self.frames.values() for frame in frames]
        values = {id(value): value for frame in frames for value in frame.values.values()}  # most are shared
        shapes = {value.dims for value in values.values() if value.dims}
        sizes = {size for dims in shapes for size in dims if isinstance(size, SymbolicDim)}
        named = [size for size in sizes if size.origin <= Origin.INVENTED]
        return sorted(named, key=lambda size: (size.origin, len(size.text), size.text))


@gc_paused()
def infer(
    model: Model, *, shapes: Shapes | None = None, trust: Trust = Trust.NOTHING, trust_symbols: bool = True
) -> Inference:
    """Infer every value's type, and the elements of small constants and of shape arithmetic.

    Args:
        shapes: These stand in for the shapes that the inputs declare.
        trust_symbols: Whether dimensions of inputs that have one name are taken to be equal.

    Raises:
        InferenceError: The model's functions expand without limit, or onnx crashed.
    """
    given = describe_inputs(model, shapes or {}, trust, trust_symbols)
    trust_declarations = trust >= Trust.DECLARATIONS
    recent: tuple[Inference, ...] = model.graph.id.inferred

    def closeness(earlier: Inference) -> tuple[bool, bool, bool]:
        baseline = earlier.baseline
        return (
            baseline.frame.given == given,
            earlier.model is model,
            baseline.trust_declarations == trust_declarations,
        )

    closest = max(recent, key=closeness, default=None)
    if closest and all(closeness(closest)):
        result = closest
    else:
        interpreter = ShapeInterpreter(model, trust_declarations=trust_declarations)
        result = Inference(model, run_interpreter(interpreter, given, closest.baseline if closest else None))
    model.graph.id.inferred = (result, *(earlier for earlier in recent if earlier is not result))[:_KEPT]
    return result


def infer_types(model: Model) -> Types:
    """The types to show, some of which are only likely. A failure leaves the declared ones, and says why."""
    try:
        inference = infer(model, trust=Trust.DEFAULTS)
    except InferenceError as error:
        return Types(failure=error.reason)
    short_names = shorten_sizes(inference.symbolic_sizes())
    by_text = {inference.spell(size): name for size, name in short_names.items()}
    return replace(inference.full_types, short_names=by_text)


def infer_certain_types(model: Model) -> Types:
    """The types that an edit may declare. A failure leaves the declared ones."""
    try:
        return infer(model, trust=Trust.DECLARATIONS).types
    except InferenceError as error:
        return Types(failure=error.reason)


def warm_up() -> None:
    """Start the worker, and import numpy here while it imports onnx."""
    worker.warm_up()
    importlib.import_module("numpy")


def run_interpreter(
    interpreter: ShapeInterpreter, given: Mapping[str, AbstractValue], baseline: Baseline | None = None
) -> Baseline:
    if reason := expansion_limit_reason(interpreter.model):
        raise InferenceError(reason)
    try:
        if baseline is None:
            warm_up()
        return interpreter.run(given, baseline)
    except worker.WorkerError as error:
        raise InferenceError(str(error)) from error
    except FileError as error:  # a long list is read from the model's file
        raise InferenceError(str(error).removesuffix(".")) from error
    except RecursionError:
        raise InferenceError("its functions call each other without end") from None


def _spell(size: SymbolicDim, spellings: Mapping[Size, str]) -> str:
    if size in spellings:
        return spellings[size]
    # An input's `past + 1` is a size of its own, and need not equal the sum that reads alike.
    return f"({size})" if size.text in spellings.values() else size.text


def _value_in(frames: Sequence[Frame], name: str) -> AbstractValue:
    return join([frame.values.get(name, UNKNOWN) for frame in frames]) if frames else UNKNOWN


class _TypeTable(Mapping[str, Type]):
    """The types of one graph's own values. Each is made when it is asked for."""

    def __init__(self, frames: Sequence[Frame], convert: Callable[[PlainType], Type]) -> None:
        self._frames, self._convert = frames, convert

    def __getitem__(self, name: str) -> Type:
        value = _value_in(self._frames, name)
        if not value.is_typed or not self._frames[0].index.defines(name):
            raise KeyError(name)
        return self._convert(value.type)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._frames[0].index.defined_names() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _FactsTable(Mapping[int, NodeFacts]):
    """The facts of all nodes. Each is gathered when it is asked for."""

    def __init__(self, frames: Mapping[GraphId, Sequence[Frame]]) -> None:
        self._frames: dict[int, Sequence[Frame]] = {}
        for graph_frames in frames.values():
            self._frames |= dict.fromkeys(graph_frames[0].results, graph_frames)
        self._gathered: dict[object, NodeFacts] = {}

    def __getitem__(self, node_id: int) -> NodeFacts:
        frames = self._frames[node_id]
        result = frames[0].results[node_id]
        key = (id(result),) if result.is_plain and len(frames) == 1 else node_id  # like nodes share a result
        facts = self._gathered.get(key)
        if facts is None:
            facts = self._gathered[key] = gather_facts(node_id, frames)
        return facts

    def __contains__(self, node_id: Any) -> bool:
        return node_id in self._frames

    def __iter__(self) -> Iterator[int]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)
