"""Versions of a failing model, each with some possible causes taken away, to see which of them matter."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnxgraft.model.analysis.checks import kinds
from onnxgraft.model.analysis.checks.kinds import ProblemKind
from onnxgraft.model.execution.runner import Runner
from onnxgraft.model.files.external_data import external_payloads
from onnxgraft.model.files.storage_plan import embed_external_data
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.records import Graph, Node, ValueInfo
from onnxgraft.model.graph.sites import main_site, map_graphs
from onnxgraft.model.graph.types import fixed_shape, types_conflict
from onnxgraft.model.inference.infer import infer_certain_types
from onnxgraft.model.operators import traits
from onnxgraft.model.targets.attempts import Case, list_dynamic_inputs
from onnxgraft.model.targets.findings import mark_origins
from onnxgraft.model.targets.pieces import Cutter, Recording
from onnxgraft.model.verification.layer_flattening import inline_functions


class Variants:
    """Makes the versions of one case. A cause that is no node goes by the kind of its problem.

    Attributes:
        cutter: Of the model with its functions inlined.
    """

    def __init__(self, case: Case, runner: Runner, folder: Path) -> None:
        self._case = case
        flat = case._replace(model=inline_functions(mark_origins(case.model)))
        self.cutter = Cutter(flat, Recording(runner, flat, folder))
        self._fixed_readers: dict[frozenset[Node], list[Node]] = {}

    @cached_property
    def causes(self) -> list[ProblemKind]:
        """The causes that this model may have, apart from nodes, those with the most drastic cure first."""
        model = self._case.model
        has_value_info = any(graph.value_info for graph in find_all(self.cutter.case.model, Graph))
        is_present = {
            kinds.TARGET_DYNAMIC_SHAPES: list_dynamic_inputs(self._case),
            kinds.TARGET_UNUSED_INPUT: self.unused_inputs,
            kinds.TARGET_VALUE_INFO: has_value_info or any(map(self._is_misdeclared, model.graph.outputs)),
            kinds.TARGET_EXTERNAL_DATA: external_payloads(model),
            kinds.TARGET_FUNCTIONS: len(self.cutter.case.model.functions) < len(model.functions),
        }
        return [kind for kind, present in is_present.items() if present]

    @cached_property
    def unused_inputs(self) -> list[str]:
        index = index_of(self.cutter.case.model.graph)
        return [info.name for info in required_inputs(self._case.model) if info.name not in index.readers]

    def find_foldable(self, shape_readers: Collection[Node]) -> set[Node]:
        """The nodes that go if the results of these Shape and Size nodes are known."""
        kept = {node for node in self.cutter.nodes if node in traits.NEVER_FOLDED or any(node.bodies())}
        return self.cutter.find_static(shape_readers, kept).intersection(self.cutter.nodes)

    @cached_property
    def shape_readers(self) -> list[Node]:
        return [node for node in self.cutter.nodes if node in traits.SHAPE_READING]

    def find_fixed_readers(self, removed: frozenset[Node]) -> list[Node]:
        """The shape readers whose results do not depend on the data, once these nodes are taken away."""
        if removed not in self._fixed_readers:
            fixed = self.find_fixed_readers(frozenset()) if removed else []
            if len(fixed) < len(self.shape_readers):
                model = self.cutter.cut(node for node in self.cutter.nodes if node not in removed).model
                types, site = infer_certain_types(model), main_site(model)
                shapes = {
                    node: fixed_shape(types.actual(site, node.inputs[0])) for node in self.shape_readers
                }
                fixed = [node for node, shape in shapes.items() if shape is not None]
            self._fixed_readers[removed] = fixed
        return self._fixed_readers[removed]

    def list_nodes(self, removed: Collection[Node], cured: Collection[ProblemKind]) -> list[Node]:
        return [node for node in self._choose_cutter(cured).nodes if node not in removed]

    def make(self, nodes: Sequence[Node], cured: Collection[ProblemKind]) -> Case:
        """A case of these nodes, without the causes that are `cured`."""
        case = self._choose_cutter(cured).cut(nodes, as_declared=True)
        model, graph = case.model, case.model.graph
        if kinds.TARGET_UNUSED_INPUT in cured:
            graph = replace(
                graph, inputs=tuple(info for info in graph.inputs if info.name not in self.unused_inputs)
            )
            feeds = {name: value for name, value in case.feeds.items() if name not in self.unused_inputs}
            case = case._replace(feeds=feeds)
        if kinds.TARGET_VALUE_INFO in cured:
            outputs = (
                self._with_actual_type(info) if self._is_misdeclared(info) else info for info in graph.outputs
            )
            graph = replace(graph, outputs=tuple(outputs))
        if kinds.TARGET_DYNAMIC_SHAPES in cured:
            graph = replace(
                graph,
                inputs=self._fix_shapes(graph.inputs),
                outputs=self._fix_shapes(graph.outputs),
                value_info=self._fix_shapes(graph.value_info),
            )
        model = replace(model, graph=graph)
        if kinds.TARGET_VALUE_INFO in cured:
            model = map_graphs(model, lambda inner: replace(inner, value_info=()))
        if kinds.TARGET_EXTERNAL_DATA in cured:
            model = embed_external_data(model)
        return case._replace(model=model)

    def _choose_cutter(self, cured: Collection[ProblemKind]) -> Cutter:
        has_calls = kinds.TARGET_FUNCTIONS in self.causes and kinds.TARGET_FUNCTIONS not in cured
        return self._cutter_with_calls if has_calls else self.cutter

    @cached_property
    def _cutter_with_calls(self) -> Cutter:
        return Cutter(self._case, self.cutter.recording)

    def _fix_shapes(self, infos: Sequence[ValueInfo]) -> tuple[ValueInfo, ...]:
        """The declarations with the sizes of the run. One that is stale stays so."""
        return tuple(info if self._is_stale(info) else self._with_actual_type(info) for info in infos)

    def _with_actual_type(self, info: ValueInfo) -> ValueInfo:
        return replace(info, type=self.cutter.recording.type(info.name) or info.type)

    def _is_misdeclared(self, output: ValueInfo) -> bool:
        return self._is_stale(output) or not (output.type and output.type.is_complete)

    def _is_stale(self, info: ValueInfo) -> bool:
        actual = self.cutter.recording.type(info.name)
        return bool(actual and info.type and types_conflict(info.type, actual))
