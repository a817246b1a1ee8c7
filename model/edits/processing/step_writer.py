"""Writing a run of new nodes at one end of the main graph, in the spelling of the model's opset."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.opset.convert_opset import ConvertOpset
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.edits.support.node_writer import NodeWriter
from onnxgraft.model.graph.codec import replace_if_changed
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.names import FreshNames, rename_in_node, rename_values
from onnxgraft.model.graph.records import Model, ValueInfo
from onnxgraft.model.graph.sites import all_sites, main_site
from onnxgraft.model.graph.types import Dim, dims_of

INDEXING_OPSET = 11  # from which Resize, Pad and TopK take computed sizes, and which has Round and GatherND
_USUAL_OPSET = 18  # for a model that imports no standard operators


def opset_of(model: Model) -> int:
    return main_site(model).opset("") or _USUAL_OPSET


def raise_opset(model: Model, version: int) -> Result:
    """Convert the model to this opset if its own is older."""
    if opset_of(model) >= version:
        return Result(model)
    try:
        return ConvertOpset(version).transform(model)
    except EditError as error:
        raise EditError(f"The new nodes need opset {version}. {error}") from error


class StepWriter(NodeWriter):
    """Gathers nodes, which form one `module`, and a new interface. `close` gives the model."""

    def __init__(self, model: Model, module: str) -> None:
        super().__init__(FreshNames(model), opset_of(model))
        self.model, self._module = model, module
        self._final_names: dict[str, str] = {}

    def cast(self, value: str, old_element: int, new_element: int) -> str:
        return value if old_element == new_element else self.add("Cast", value, to=new_element)

    def slice(self, value: str, start: int, end: int, axis: int) -> str:
        return self.add("Slice", value, [start], [end], [axis])

    def sizes(self, value: str, *axes: int) -> str:
        """A list of the sizes of these axes."""
        return self.add("Gather", self.add("Shape", value), np.array(axes, np.int64))

    def set_aside(self, name: str, suffix: str) -> str:
        """Rename one of the model's values, so that a new one can take its name. Returns the new name."""
        inner = self.names.take(f"{name}_{suffix}")
        self.model = rename_values(self.model, {self.model.graph.id: {name: inner}})
        return inner

    def name_value(self, value: str, name: str) -> None:
        """Have a new value go by this name in the model."""
        self.names.reserve([name])
        self._final_names[value] = name

    def new_symbol(self, wanted: str, replaced_input: str = "") -> Dim:
        """A symbolic size that no declared type mentions, apart from that of an input which is to go."""
        declared = (site.index.declared_types for site in all_sites(self.model))
        types = (type_ for types in declared for name, type_ in types.items() if name != replaced_input)
        taken = " ".join({dim.symbol or "" for type_ in types for dim in dims_of(type_) or ()})
        while re.search(rf"\b{wanted}\b", taken):
            wanted = f"{self._module}_{wanted}"
        return Dim(symbol=wanted)

    def replace_input(self, name: str, new: ValueInfo) -> None:
        graph = self.model.graph
        inputs = tuple(new if info.name == name else info for info in graph.inputs)
        self.model = replace(self.model, graph=replace(graph, inputs=inputs))

    def replace_outputs(self, replacements: Mapping[str, Sequence[ValueInfo]]) -> None:
        """Put new outputs in the places of the outputs with these names."""
        graph = self.model.graph
        outputs = tuple(new for old in graph.outputs for new in replacements.get(old.name, [old]))
        self.model = replace(self.model, graph=replace_if_changed(graph, outputs=outputs))

    def close(self, *, at_start: bool = False) -> Model:
        draft = Draft(main_site(self.model), self._module, names=self.names)
        draft.require("", self.opset)
        draft.insert_at(0 if at_start else None)
        for weight in self.weights:
            draft.add_weight(weight)
        for node in self.nodes:
            draft.add(rename_in_node(node, self._final_names, {}))
        return draft.close()

    def _input_for_axes(self, axes: list[int]) -> Any:
        return axes

    def _name_node(self, op_type: str) -> str:
        return self.names.take(f"/{self._module}/{op_type}")

    def _name_output(self, node: str, slot: int) -> str:
        return self.names.take(f"{node}_output_{slot}")
