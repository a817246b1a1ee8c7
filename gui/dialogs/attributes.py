"""Turning the text typed for an attribute into an edit, and the dialogs for new attributes and long texts."""

from functools import partial
from typing import Any

from PySide6.QtWidgets import QLineEdit, QWidget

from onnxgraft.gui.dialogs.base import FormDialog, MakeEdit, required_text
from onnxgraft.gui.dialogs.long_list import is_long_list
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.long_pastes import ValueEditor
from onnxgraft.gui.widgets import Dropdown
from onnxgraft.model import AddBody, Batch, Edit, EditError, SetAttributes, SetFunctionAttributes
from onnxgraft.model.edits.basic.attributes import expected_kind
from onnxgraft.model.edits.subgraphs.signature import default_kind
from onnxgraft.model.graph.attributes import ATTRIBUTE_KINDS, tensors_in
from onnxgraft.model.graph.constants import FLOAT
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.records import Function, Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.operators.attribute_choices import is_element_type_attribute
from onnxgraft.model.operators.attribute_text import editable_text, guess_attribute_kind, parse_attribute_text

_GUESSED_KIND = "as it looks"
_EXAMPLES = (
    r"Such as 3, 0.5, [1, 2], [], text, b'\xff' or int64 [[1], [2]]. "
    "Tensors or types in a list take a ; between them."
)


def attribute_edit(site: Site, nodes: list[Node], name: str, text: str, kind: str = "") -> Edit:
    """The edit that sets an attribute to typed text. Empty text removes it, and `@name` makes a reference."""
    edit = partial(SetAttributes, list(map(site.reference, nodes)), scope=site.scope)
    if not text:
        return edit({name: None})
    expected = expected_kind(site, nodes[0], name)
    kinds = {name: kind} if kind and kind != expected else {}
    if text.startswith("@"):
        return edit(references={name: text[1:].strip()}, kinds=kinds)
    if is_element_type_attribute(site, nodes[0], name) and text[0].isalpha():
        return edit({name: text})
    if not (kind or expected):
        kinds[name] = kind = guess_attribute_kind(text)
    element = _default_element(nodes[0], name)
    return edit({name: parse_attribute_text(text, kind or expected, element)}, kinds=kinds)


def _default_element(node: Node, name: str) -> int:
    """The element type for a tensor that is typed without one, or 0 to go by the text."""
    attribute = node.attribute(name)
    tensors = tensors_in(attribute) if attribute else []
    if tensors:
        return tensors[0].element
    return FLOAT if node.is_op("ConstantOfShape") else 0  # its default value is a float


def attribute_dialog(parent: QWidget, document: Document, nodes: list[Node], name: str = "") -> FormDialog:
    """A dialog to edit the attribute of this name, or without a name to add one.

    A long list is not shown, so what is typed replaces it. `ListDialog` edits one.
    """
    site, old = document.site, nodes[0].attribute(name)
    name_field, kinds = QLineEdit(make_printable(name)), Dropdown()
    for fixed in (name_field, kinds):
        fixed.setEnabled(not name)
    kinds.addItems([expected_kind(site, nodes[0], name)] if name else [_GUESSED_KIND, *ATTRIBUTE_KINDS[1:]])
    shown = editable_text(old) if old and not is_long_list(old) else ""
    value = ValueEditor(shown or "")
    kinds.currentTextChanged.connect(lambda kind: value.setEnabled(not kind.startswith("graph")))

    def edit() -> Edit | MakeEdit:
        chosen, kind = name or required_text(name_field), kinds.currentText().removeprefix(_GUESSED_KIND)
        if kind.startswith("graph"):
            bodies = (
                AddBody(site.reference(node), chosen, append=kind == "graphs", scope=site.scope)
                for node in nodes
            )
            return Batch(list(bodies), f"Add the body {chosen}")
        text = value.toPlainText().strip()
        if not text:
            raise EditError("")
        return lambda: attribute_edit(site, nodes, chosen, value.pastes.expand(text).strip(), kind)

    title, verb = ("Edit an attribute", "Apply") if name else ("Add an attribute", "Add")
    return FormDialog(
        parent, document, title, verb, {"Name": name_field, "Kind": kinds, "Value": value}, edit, _EXAMPLES
    )


def parse_default(function: Function, name: str, text: str) -> Any:
    """Parse the text typed for the default of a function's attribute. Empty text means no default."""
    if not text:
        return None
    return parse_attribute_text(text, default_kind(function, name) or guess_attribute_kind(text))


def function_attribute_dialog(parent: QWidget, document: Document) -> FormDialog:
    site, name, default = document.site, QLineEdit(), QLineEdit(placeholderText="none")

    def edit() -> Edit:
        function = site.root.graph
        assert isinstance(function, Function)
        value = parse_default(function, required_text(name), default.text().strip())
        return SetFunctionAttributes(site.root.scope, defaults={required_text(name): value})

    note = "A node in the function takes its value when one of its own attributes is set to @name."
    return FormDialog(
        parent,
        document,
        "Add an attribute to the function",
        "Add",
        {"Name": name, "Default": default},
        edit,
        note,
    )
