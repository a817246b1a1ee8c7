"""The rows of the dialogs whose fields depend on the model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.types import ELEMENT_NAMES, Dim, dim_text, dims_of, element_info
from onnxgraft.model.pass_declarations.declaration import Cell, TableRow

if TYPE_CHECKING:
    from onnxgraft.model.edits.passes.set_shapes import SetShapes

_COMMON_ELEMENTS = (*ELEMENT_NAMES[:13], "bfloat16")
_OWN_LAYOUT = "As it is"
_LAYOUTS_BY_RANK = {
    3: ("NCT → NTC", "NTC → NCT"),
    4: ("NCHW → NHWC", "NHWC → NCHW"),
    5: ("NCDHW → NDHWC", "NDHWC → NCDHW"),
}


def input_shapes(model: Model) -> dict[str, tuple[Dim, ...]]:
    """The declared shape of each tensor that the model must be fed."""
    tensors = (info for info in required_inputs(model) if info.type and info.type.tensor)
    return {info.name: dims_of(info.type) or () for info in tensors}


def shape_rows(model: Model) -> Iterator[TableRow]:
    """A row for the batch size, for each other symbolic dimension, and for each input's shape."""
    from onnxgraft.model.edits.passes.shape_change import batch_axes

    shapes = input_shapes(model)
    batch = next((shapes[name][axis] for name, axis in batch_axes(model).items()), None)
    if batch:
        cell = Cell("batch", placeholder=f"{batch} now; a size such as 4, or a symbol such as N")
        yield TableRow("Dimensions", "Batch size", [cell])
    for symbol in dict.fromkeys(dim.symbol for dims in shapes.values() for dim in dims):
        if symbol and not (batch and symbol == batch.symbol):
            cell = Cell("dims", symbol, placeholder="a size, or another symbol")
            yield TableRow("Dimensions", symbol, [cell])
    for name, dims in shapes.items():
        yield TableRow("Inputs", name, [Cell("shapes", name, _shape_text(dims))])


def implied_shapes(edit: SetShapes, model: Model) -> dict[tuple[str, str], str]:
    """The shape that each input gets from the batch size and the dimensions."""
    shapes = {**input_shapes(model), **edit.changed_shapes(model)}
    return {("shapes", name): _shape_text(dims) for name, dims in shapes.items()}


def _shape_text(dims: Iterable[Dim]) -> str:
    return ", ".join(map(dim_text, dims))


@cache
def _elements_starting_with(element: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((element, *_COMMON_ELEMENTS)))


def type_and_layout_rows(model: Model) -> Iterator[TableRow]:
    """A row for each input and output, with a choice of element type and of layout."""
    listed: set[str] = set()
    for heading, infos in (("Inputs", required_inputs(model)), ("Outputs", model.graph.outputs)):
        for info in infos:
            tensor = info.type.tensor if info.type else None
            if not tensor or not tensor.element or info.name in listed:
                continue
            listed.add(info.name)
            element = element_info(tensor.element).name
            types = Cell("types", info.name, element, choices=_elements_starting_with(element))
            layouts = Cell(
                "layouts",
                info.name,
                _OWN_LAYOUT,
                choices=[_OWN_LAYOUT, *_LAYOUTS_BY_RANK.get(len(dims_of(info.type) or ()), ())],
                takes_other_text=True,
                tip="The model's own order of axes, then the new one",
            )
            yield TableRow(heading, info.name, [types, layouts], note=str(tensor.shape or ""))
