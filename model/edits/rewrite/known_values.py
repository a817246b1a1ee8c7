"""What a pass knows for certain about values: element types, shapes and constants."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from onnxgraft.model.files.arrays import Array, dtype_of, to_array
from onnxgraft.model.graph.codec import map_records
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.function_calls import reachable_functions
from onnxgraft.model.graph.names import is_protected
from onnxgraft.model.graph.records import Function, Model, Node, Tensor
from onnxgraft.model.graph.sites import Site, calls_of
from onnxgraft.model.graph.types import Dim, Type, drop_shape, fixed_shape
from onnxgraft.model.inference.infer import Inference, infer
from onnxgraft.model.inference.interface_types import types_to_declare
from onnxgraft.model.inference.node_facts import NodeFacts

MAX_SMALL_ELEMENTS = 1024  # of a constant that is read without asking for more


class KnownValues:
    """Answers from inferences of the model. Rules keep what each name means, so earlier ones stay true.

    Inference runs only when asked, and again only if `model` has moved on and no earlier one has an answer.

    Args:
        use_shapes: Without it, answers hold whatever the shapes of the inputs are.
        trust_symbols: Without it, two dimensions of inputs are not taken to be equal for having one name.
            Sizes are then given in invented symbols, which are equal only where the graph makes them so.
    """

    def __init__(self, model: Model, *, use_shapes: bool = True, trust_symbols: bool = True) -> None:
        self.model = model  # the latest version that is fit to be inferred
        self._use_shapes, self._trust_symbols = use_shapes, trust_symbols
        self._inferences: dict[Model, Inference | None] = {}  # None if the model is too broken

    def inference(self) -> Inference:
        """The inference of `model`. It raises `EditError` if that is too broken."""
        inference = self._inferences.get(self.model) or infer(self.model, trust_symbols=self._trust_symbols)
        self._inferences[self.model] = inference
        return inference

    @cached_property
    def misfits(self) -> set[int]:
        """The ids of the nodes at which a run would fail, because their inputs do not fit."""
        return {problem.node.id for problem in self.inference().problems if problem.mismatch.stops_a_run}

    def node_facts(self, node: Node) -> NodeFacts | None:
        """What inference found out about a node, in the earliest version that has it."""
        for _, inference in self._history() if self._use_shapes else ():
            if node.id in inference.node_facts:
                return inference.node_facts[node.id]
        return None

    def type(self, site: Site, name: str, *, with_shape: bool = True) -> Type | None:
        """The type of a value. Without `with_shape`, the first answer will do, even if it lacks a rank."""
        owner = site.owner(name)
        if owner is None:
            return None
        weight = _fixed_weight(owner, name)
        if weight:
            return weight.type
        best = None
        for found in self._types(owner, name):
            if not found or not found.is_known or (found.tensor and not found.tensor.element):
                continue
            best = found
            if found.is_complete or not with_shape:
                break
        if best and best.tensor and not self._use_shapes:
            return drop_shape(best)
        return best

    def constant(self, site: Site, name: str, limit: int | None = MAX_SMALL_ELEMENTS) -> Array | None:
        """The elements of a value that is the same in every run. A weight over the `limit` is not read."""
        import numpy as np

        owner = site.owner(name)
        if owner is None:
            return None
        weight = _fixed_weight(owner, name)
        if weight:
            return to_array(weight) if limit is None or weight.count <= limit else None
        if not self._use_shapes:
            return None
        if isinstance(owner.graph, Function) and name in owner.index.inputs:
            return self._argument(owner, owner.graph, name, limit)
        array = self._inferred_constant(owner, name)
        if array is not None:
            return array
        type_ = self.type(owner, name)
        shape = fixed_shape(type_)
        if type_ and type_.tensor and shape and 0 in shape:  # an empty value has only one possible content
            return np.zeros(shape, dtype_of(type_.tensor.element))
        return None

    def _inferred_constant(self, owner: Site, name: str) -> Array | None:
        for model, inference in self._history():
            site = owner.find_in(model)
            producers = site.index.producers.get(name, ()) if site else ()
            # A Constant that gets here holds an attribute of its function, which is then made specific.
            if site and producers and not producers[0].is_op("Constant"):
                tensor = inference.constant(site, name)
                if tensor:
                    return to_array(tensor)
        return None

    def _argument(self, site: Site, function: Function, name: str, limit: int | None) -> Array | None:
        """The constant that the only call of a function passes for an input."""
        calls = calls_of(site.model, function)
        if len(calls) != 1 or function.key in reachable_functions(site.model, [function]):
            return None
        caller, call = calls[0]
        arguments = dict(zip(function.input_names, call.inputs, strict=False))
        return self.constant(caller, arguments.get(name, ""), limit)

    def _types(self, owner: Site, name: str) -> Iterator[Type | None]:
        """Each source's type for a value, the cheapest first."""
        for _, inference in self._history():
            tables = inference.types.inferred if self._trust_symbols else inference.with_invented
            yield tables.get(owner.graph.id, {}).get(name)
        # The file may declare a rank that inference loses. Declared sizes are not certain.
        latest = owner.find_in(self.model)
        declared = latest and types_to_declare(latest, [name], quick=True).get(name)
        yield map_records(declared, Dim, lambda _: Dim()) if declared else None

    def _history(self) -> Iterator[tuple[Model, Inference]]:
        """Each version of the model with its inference, oldest first. The latest is inferred on demand."""
        for model in dict.fromkeys((*self._inferences, self.model)):
            if model not in self._inferences:
                self._inferences[model] = None
                with suppress(EditError):  # a broken model still has its declarations
                    self.inference()
            inference = self._inferences[model]
            if inference:
                yield model, inference


def _fixed_weight(owner: Site, name: str) -> Tensor | None:
    """The weight or Constant of this name, unless a caller can feed another value for it."""
    weight = find_constant(owner, name)
    if not isinstance(weight, Tensor) or (name in owner.index.inputs and is_protected(owner, name)):
        return None
    return weight
