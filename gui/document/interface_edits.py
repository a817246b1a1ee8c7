"""Makes edits of types, dimensions and opsets from typed text, for the inspector and for dialogs."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from onnxgraft import model as api  # an edit is imported on first use, and not at start-up
from onnxgraft.gui.document.document import Document
from onnxgraft.model import EditError
from onnxgraft.model.graph.constants import FLOAT
from onnxgraft.model.graph.records import Function, ValueInfo, domain_key
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import (
    TensorType,
    Type,
    check_symbol,
    element_code,
    parse_shape,
    parse_type,
    split_list,
)
from onnxgraft.model.operators import traits

if TYPE_CHECKING:
    from onnxgraft.model import Edit


def takes_inputs(site: Site) -> bool:
    """Whether the graph can be given another input. A branch of an If cannot."""
    return not site.holder or site.holder in traits.LOOPING


def selected_function(document: Document) -> Site | None:
    """The function that the selected node calls, or else the function that is shown."""
    site, node = document.site, document.selected.only_node
    callee = node and site.callee(node)
    return callee or (site.root if isinstance(site.root.graph, Function) else None)


def complete_type(text: str, old: Type | None) -> str:
    """Make a whole type of typed text. A shape alone keeps the old element type, and the other way round."""
    from onnxgraft.model.operators.attribute_text import starts_with_type

    tensor = (old and old.tensor) or TensorType(FLOAT)
    if not text:
        raise EditError("Give a type, such as float32[batch, 3].")
    if text.isidentifier() and len(split_list(text)) == 1:
        return str(Type(TensorType(element_code(text), tensor.shape)))
    # What looks like a misspelt element type must not become a symbol.
    if starts_with_type(text) or re.match(r"[a-z]+(8|16|32|64) |sparse |\w+ ?[<\[]", text):
        return text
    if old and old.is_known and not old.tensor:
        raise EditError(f"This is {old}, which has no shape of its own. Give the whole type.")
    return str(Type(TensorType(tensor.element, parse_shape(text))))


def type_edit(site: Site, info: ValueInfo, text: str) -> Edit:
    """The edit for a typed type. A new shape for a model's input also fixes hard-coded sizes."""
    text = complete_type(text, info.type)
    old, new = info.type and info.type.tensor, parse_type(text).tensor
    is_model_input = site.is_main and info.name in site.index.inputs
    if is_model_input and old and new and new.shape and old.element == new.element:
        return api.SetShapes({info.name: f"[{new.shape}]"})
    return api.DeclareType(info.name, text, scope=site.scope)


def opset_edit(site: Site, domain: str, text: str) -> Edit:
    """The edit for a typed opset version. Empty text drops the import.

    Standard operators are converted, since their meaning depends on the version.
    """
    if text and not domain_key(domain) and site.opset("") is not None:
        return api.ConvertOpset(parse_whole_number(text))
    return api.SetImports({domain_key(domain): parse_whole_number(text) if text else None}, scope=site.scope)


def dimension_edit(symbol: str, text: str) -> Edit:
    """The edit for text typed over a symbolic dimension: a number fixes its size, and a name renames it."""
    check_symbol(text)
    if text.isdecimal():
        return api.SetShapes(dims={symbol: parse_whole_number(text)})
    return api.RenameDimension(symbol, text.strip("'\""))


def parse_whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise EditError(f"{text!r} is not a whole number, such as 18.")
    return int(text)
