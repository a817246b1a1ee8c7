"""The attributes of one node, or those that several have in common."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from onnxgraft.gui.dialogs.attributes import attribute_dialog, attribute_edit
from onnxgraft.gui.dialogs.long_list import MAX_SHORT_LIST, ListDialog, is_long_list
from onnxgraft.gui.document.tensor_ref import TensorRef
from onnxgraft.gui.panels.inspector.form import Form
from onnxgraft.model import AddBody
from onnxgraft.model.graph.attributes import attribute_items, attribute_kind, kind_name, tensors_in
from onnxgraft.model.graph.codec import decode
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.records import Attribute, Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import ELEMENT_NAMES, element_info
from onnxgraft.model.operators import schemas
from onnxgraft.model.operators.attribute_choices import attribute_choices, is_element_type_attribute
from onnxgraft.model.operators.attribute_text import editable_text
from onnxgraft.model.operators.schemas import AttributeSchema
from onnxgraft.model.operators.value_text import attribute_text

_MAX_LINE_LENGTH = 4000  # a longer value is edited in a dialog
_MAX_DOC_LENGTH = 90


class Attributes(NamedTuple):
    """What the form shows of the attributes of any number of nodes."""

    nodes: list[Node]
    common: list[tuple[AttributeSchema, list[Attribute | None]]]  # each with samples of its values
    takes_any: bool  # no operator has a schema


def survey_attributes(site: Site, nodes: list[Node]) -> Attributes:
    by_operator: dict[object, list[Node]] = {}
    for node in nodes:
        by_operator.setdefault(node.key, []).append(node)
    first, *others = (_attribute_schemas(site, alike) for alike in by_operator.values())
    common = [schema for name, schema in first.items() if all(name in other for other in others)]
    operators = (alike[0] for alike in by_operator.values())
    takes_any = schemas.is_ready() and not any(schemas.schema_of(site, node) for node in operators)
    return Attributes(nodes, [(schema, _sample_values(nodes, schema.name)) for schema in common], takes_any)


def _sample_values(nodes: list[Node], name: str) -> list[Attribute | None]:
    """The first node's attribute, and enough others to show whether they differ, and what their kind is."""
    samples: dict[str | None, Attribute | None] = {}
    for attribute in dict.fromkeys(node.attribute(name) for node in nodes):
        samples.setdefault(_line_text(attribute, False), attribute)
        if len(samples) > 1:
            break
    return list(samples.values())


def add_attributes(form: Form, found: Attributes) -> None:
    heading = "Attributes" if len(found.nodes) == 1 else "Common attributes"
    open_dialog = form.dialog(partial(attribute_dialog, nodes=found.nodes))
    link = "Add…" if found.takes_any else ""
    for schema, samples in form.add_section(heading, found.common, link, open_dialog):
        _add_attribute(form, found.nodes, schema, samples)


def _attribute_schemas(site: Site, nodes: list[Node]) -> dict[str, AttributeSchema]:
    """The attributes that the nodes' one operator takes, and then any others that they have."""
    operator = schemas.schema_of(site, nodes[0]) if schemas.is_ready() else None
    present = {
        attribute.name: AttributeSchema(attribute.name, attribute.kind)
        for node in nodes
        for attribute in node.attributes
    }
    formal = {schema.name: schema for schema in operator.parameters} if operator else {}
    if operator and nodes[0].is_op("Constant") and present:  # a Constant takes just one of its attributes
        formal = {name: schema for name, schema in formal.items() if name in present}
    return formal | {name: schema for name, schema in present.items() if name not in formal}


class _Row(NamedTuple):
    """One attribute of the selected nodes, as the form shows it."""

    nodes: list[Node]
    schema: AttributeSchema
    kind: str  # such as "ints"; empty if nothing says

    @property
    def label(self) -> str:
        return f"{self.schema.name} *" if self.schema.is_required else self.schema.name

    @property
    def doc(self) -> str:
        return " ".join(self.schema.doc.split())

    @property
    def tip(self) -> str:
        required = ", required" if self.schema.is_required else ""
        return f"{self.schema.name}: {self.kind or 'any kind'}{required}\n{self.doc}".rstrip()


def _add_attribute(
    form: Form, nodes: list[Node], schema: AttributeSchema, attributes: list[Attribute | None]
) -> None:
    site, name, is_single = form.document.site, schema.name, len(nodes) == 1
    first, kinds = attributes[0], (attribute_kind(attribute) for attribute in attributes if attribute)
    row = _Row(nodes, schema, kind_name(schema.kind) or next(kinds, ""))
    if row.kind.startswith("graph") and not (first and first.reference):
        if is_single:
            _add_bodies(form, row)
        return
    is_element = schemas.is_ready() and is_element_type_attribute(site, nodes[0], name)
    texts = {_line_text(attribute, is_element) for attribute in attributes}
    if is_single and first and None in texts:
        form.add_row(row.label, attribute_text(first), row.tip)
    else:
        _add_field(form, row, next(iter(texts)) if len(texts) == 1 else None, is_element)
    if is_single and first:
        _add_links(form, row, first, has_field=None not in texts)
    elif len(texts) > 1 and not schema.is_required:
        form.add_row("", form.link("Remove from all", partial(_remove, form, site, row)))
    if row.doc:
        form.add_wide(form.text(_first_sentence(row.doc, name), "help", row.doc))


def _add_field(form: Form, row: _Row, text: str | None, is_element: bool) -> None:
    """`text` is None if the nodes have different values. `is_element`: the attribute is an element type."""
    site, schema = form.document.site, row.schema
    default = schema.default and _line_text(decode(Attribute, schema.default), is_element)
    if text is None:
        placeholder = "various"
    elif default:
        placeholder = f"{default} (default)"
    else:
        placeholder = f"{row.kind}, required" if schema.is_required else row.kind
    choices: Sequence[str] = ()
    if is_element:
        choices = ELEMENT_NAMES
    elif schemas.is_ready():
        choices = attribute_choices(site, row.nodes[0], schema.name)
    make_edit = partial(attribute_edit, site, row.nodes, schema.name)
    field = form.add_field(row.label, text or "", make_edit, placeholder, row.tip, choices)
    field.is_missing = schema.is_required and text == ""
    field.show_start()


def _add_links(form: Form, row: _Row, attribute: Attribute, *, has_field: bool) -> None:
    """Add links for what a field cannot do: view a tensor, and edit or remove a long value."""
    site, (node,), name = form.document.site, row.nodes, attribute.name
    links: dict[str, Callable[[], object]] = {}
    if tensors_in(attribute):
        links["View"] = partial(form.tensor_requested.emit, TensorRef(site.graph.id, node.id, attribute=name))
    if not has_field:
        if is_long_list(attribute):
            links["Edit…"] = form.dialog(partial(ListDialog, node=node, attribute=attribute))
        verb = "Replace…" if "tensor" in row.kind or is_long_list(attribute) else "Edit…"
        links[verb] = form.dialog(partial(attribute_dialog, nodes=[node], name=name))
        if not row.schema.is_required:
            links["Remove"] = partial(_remove, form, site, row)
    if links:
        form.add_links("", links)


def _add_bodies(form: Form, row: _Row) -> None:
    document, site, (node,), name = form.document, form.document.site, row.nodes, row.schema.name
    bodies = [body for body in site.bodies(node) if body.attribute == name]
    for body in bodies:
        size = pluralize(len(body.graph.nodes), "node")
        form.add_row(row.label, form.link(f"{size} ›", partial(document.enter, body)))
    if not bodies or row.kind == "graphs":
        edit = AddBody(site.reference(node), name, append=row.kind == "graphs", scope=site.scope)
        form.add_row("" if bodies else row.label, form.link("Add a body", partial(document.apply, edit)))
    if bodies and not row.schema.is_required:
        form.add_row("", form.link("Remove", partial(_remove, form, site, row)))


def _line_text(attribute: Attribute | None, is_element: bool) -> str | None:
    """The attribute's value as a field shows it, or None if that is too much for a line."""
    if not attribute:
        return ""
    if is_element and attribute.i and 0 < attribute.i <= len(ELEMENT_NAMES):
        return element_info(attribute.i).name
    text = editable_text(attribute) if len(attribute_items(attribute)) <= MAX_SHORT_LIST else None
    return text if text is not None and len(text) <= _MAX_LINE_LENGTH else None


def _first_sentence(doc: str, name: str) -> str:
    """The start of an attribute's documentation, with a capital letter unless that would alter its name."""
    sentence = re.split(r"(?<=[a-z)]{2}\.) ", doc.removeprefix("(Optional) "))[0]
    if len(sentence) > _MAX_DOC_LENGTH:
        sentence = f"{sentence[:_MAX_DOC_LENGTH].rpartition(' ')[0]}…"
    return sentence if sentence.startswith(name) else sentence[:1].upper() + sentence[1:]


def _remove(form: Form, site: Site, row: _Row) -> None:
    form.document.apply_made(partial(attribute_edit, site, row.nodes, row.schema.name, ""))
