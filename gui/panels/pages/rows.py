"""Rows that several pages have."""

from collections.abc import Iterable
from functools import partial

from PySide6.QtCore import Qt

from onnxgraft.gui.canvas.lettering import printable
from onnxgraft.gui.dialogs.notes import Notes, Subject
from onnxgraft.gui.panels.field import Field
from onnxgraft.gui.panels.form import Form
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.widgets import Link, Text
from onnxgraft.model.analysis import summary
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site

_NOTE_LENGTH = 300  # characters


def description(form: Form, site: Site, name: str) -> str:
    if constant := find_constant(site, name):
        return summary.weight_text(constant, limit=6)
    return str(form.document.facts.types.of(site, name) or "type unknown") if site.owner(name) else "missing"


def values(form: Form, names: Iterable[str]) -> None:
    site = form.document.site
    for name in names:
        form.wide(form.link(name, partial(form.document.show, site, Selection.of(name))))
        form.wide(form.live(Text(role="muted", wrap=True), partial(description, form, site, name)))


def under_slot(form: Form, name: str) -> None:
    """The value's type, as the way to it. Tab passes it by, and goes from field to field."""
    site = form.document.site
    link = Link("", partial(form.document.show, site, Selection.of(name)))
    link.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    link.setProperty("role", "aside")
    form.row("", form.live(link, partial(description, form, site, name)))


def node(form: Form, site: Site, node: Node) -> None:
    go = partial(form.document.show, site, Selection.of(node.id))
    form.row(node.op_type, form.link(node.name or next(filter(None, node.outputs), "no name"), go))


def notes(form: Form, subject: Subject, heading: str = "Notes") -> None:
    record = subject.record
    is_empty = not record.doc and not record.metadata
    form.heading(heading, "Add…" if is_empty else "Edit…", form.dialog(partial(Notes, subject=subject)))
    if record.doc:
        form.wide(Text(record.doc, wrap=True))
    for entry in record.metadata[: form.limit]:
        form.wide(Link(entry.key, None))
        form.wide(Text(entry.value[:_NOTE_LENGTH] + "…" * (len(entry.value) > _NOTE_LENGTH), wrap=True))
    if len(record.metadata) > form.limit:
        form.wide(Text(f"and {len(record.metadata) - form.limit:,} more", "muted"))


def completing_values(field: Field, site: Site) -> None:
    field.complete_from(lambda: _visible(site))


def value_named(site: Site, text: str) -> str:
    """A field shows a line break in a name as an escape, and trims the spaces around it."""
    return (
        text
        if site.owner(text)
        else next((it for it in _visible(site) if printable(it).strip() == text), text)
    )


def _visible(site: Site) -> Iterable[str]:
    return (name for each in site.outward() for name in each.index.defined())
