"""Rows that several of the inspector's pages have."""

from collections.abc import Iterable
from functools import partial

from onnxgraft.gui.dialogs.on_demand import metadata_dialog
from onnxgraft.gui.document.metadata_owner import MetadataOwner
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.eliding import elide
from onnxgraft.gui.panels.inspector.field import Field
from onnxgraft.gui.panels.inspector.form import ASIDE, Form
from onnxgraft.gui.widgets import Link
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.lookup import visible_names
from onnxgraft.model.graph.records import Node, Weight
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.operators.value_text import weight_text

_NOTE_LENGTH = 80  # characters, until the user asks for more
_LONGEST_HEADING = 26  # characters; a function names its slots after values, and would widen the page


def _describe_value(form: Form, site: Site, name: str, *, has_contents: bool = True) -> str:
    if constant := find_constant(site, name):
        return weight_text(constant, limit=6) if has_contents else str(constant.type)
    if not site.owner(name):
        return "missing"
    types = form.document.analysis.types
    type_ = types.of(site, name)
    return types.shorten(type_) if type_ else "type unknown"


def add_values(form: Form, names: Iterable[str]) -> None:
    site = form.document.site
    for name in names:
        form.add_wide(form.link(name, partial(form.document.show, site, Selection.of(name))))
        form.add_wide(form.keep_current(form.text(role="muted"), partial(_describe_value, form, site, name)))


def add_type_link(form: Form, name: str, *, has_contents: bool = True) -> None:
    """Add the value's type under its slot, as a link to the value. A small constant can add its contents."""
    site = form.document.site
    reveal = partial(form.document.show, site, Selection.of(name))

    def make() -> Link:
        link = Link("", reveal)
        link.setProperty("role", "aside")
        return link

    link = form.widget(ASIDE, make, ASIDE)
    link.configure("", reveal, "" if has_contents else name)
    describe = partial(_describe_value, form, site, name, has_contents=has_contents)
    form.add_row("", form.keep_current(link, describe))


def add_weight_preview(form: Form, weights: Iterable[tuple[str, Weight]]) -> None:
    """Add a histogram of the largest of these labelled weights, under its label."""
    from onnxgraft.gui.panels.inspector.weight_preview import WeightPreview, has_preview

    candidates = [(label, weight) for label, weight in weights if has_preview(weight)]
    if candidates:
        label, weight = max(candidates, key=lambda candidate: candidate[1].count)
        form.add_heading(elide(label, _LONGEST_HEADING))
        histogram = form.widget(WeightPreview, WeightPreview)
        form.add_wide(histogram)
        histogram.show_weight(weight)


def add_node(form: Form, site: Site, node: Node) -> None:
    reveal = partial(form.document.show, site, Selection.of(node.id))
    form.add_row(node.op_type, form.link(node.name or next(filter(None, node.outputs), "no name"), reveal))


def add_metadata(form: Form, subject: MetadataOwner, heading: str = "Notes") -> None:
    record = subject.record
    open_dialog = form.dialog(partial(metadata_dialog, subject=subject))
    texts = [("", record.doc)] if record.doc else []
    texts += [(entry.key, entry.value) for entry in record.metadata]
    for key, text in form.add_section(heading, texts, "Edit…" if texts else "Add…", open_dialog):
        if key:
            form.add_wide(form.label(key))
        brief = text.strip().partition("\n")[0][:_NOTE_LENGTH]
        if brief == text.strip() or form.times_expanded((heading, key)):
            form.add_wide(form.text(text))
        else:
            form.add_wide(form.text(f"{brief}…"))
            form.add_more_link((heading, key), "Read on")


def complete_with_values(field: Field, site: Site) -> None:
    field.complete_from(lambda: visible_names(site))


def resolve_value_name(site: Site, text: str) -> str:
    """The value that typed text names. A field escapes a line break in a name, and trims spaces off it."""
    if site.owner(text):
        return text
    return next((name for name in visible_names(site) if make_printable(name).strip() == text), text)
