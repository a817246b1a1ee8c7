"""Everything about the selected node or value, or about the model when nothing is selected."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QScrollArea

from onnxgraft.gui import operators
from onnxgraft.gui.document import Document
from onnxgraft.gui.panels.form import Form
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.widgets import Link, Text
from onnxgraft.model import Rename
from onnxgraft.model.analysis import summary
from onnxgraft.model.files.sides import SideData
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.index import captures
from onnxgraft.model.graph.records import Entry, Function, Node, Tensor
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.words import counted


class Inspector(QScrollArea):
    finished = Signal()  # with typing

    def __init__(self, document: Document) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._document = document
        self._shown = Selection()
        self.form = Form(document)
        self.setWidget(self.form)
        document.selection_changed.connect(self._rebuild)
        document.facts.types_changed.connect(lambda: self.form.refresh())

    def start_renaming(self) -> None:
        if self.form.fields:
            self.ensureWidgetVisible(self.form.fields[0])
            self.form.fields[0].start()

    def _rebuild(self) -> None:
        document = self._document
        # An edit in one field must leave the keyboard in the next: elsewhere, Backspace deletes the node.
        typing = [(at, it.line) for at, it in enumerate(self.form.fields) if it.line.hasFocus()]
        if typing and self._shown == document.selection:
            typing[0][1].blockSignals(True)
        elif self.form.isAncestorOf(self.window().focusWidget()):
            typing.clear()
            self.finished.emit()
        self._shown = document.selection
        self.takeWidget().deleteLater()  # not at once: one of its links may be what was clicked
        self.form = Form(document)
        self.form.finished.connect(self.finished)
        pages, selection = _Pages(self.form, document), document.selection
        if len(selection) > 1:
            pages.several(document.selected_nodes(), selection.values)
        elif selection.nodes:
            pages.node(document.selected_nodes()[0])
        elif selection.values:
            pages.value(*selection.values)
        elif document.site.is_main:
            pages.model()
        else:
            pages.graph()
        self.setWidget(self.form)
        for at, line in typing:
            self.form.fields[at].resume(line)


class _Pages:
    def __init__(self, form: Form, document: Document) -> None:
        self._form, self._document, self._site = form, document, document.site

    def node(self, node: Node) -> None:
        form, site = self._form, self._site
        form.title(node.op_type, f"{node.domain or 'ai.onnx'} {site.opset(node.domain) or ''}".strip())
        form.name("Name", node.name, lambda new: Rename(nodes={site.reference(node): new}, scope=site.scope))
        form.row("Order", f"{self._position(node):,}")
        if node.overload:
            form.row("Overload", node.overload)
        for inner in form.section("Open", site.interiors(node)):
            size = counted(len(inner.graph.nodes), "node")
            form.row(inner.attribute or "function", Link(f"{size} ›", partial(self._document.enter, inner)))
        for attribute in form.section("Attributes", (each for each in node.attributes if not each.bodies)):
            form.row(attribute.name, summary.attribute_text(attribute))
        inputs, outputs = operators.slot_names(site, node)
        for label, name in form.section("Inputs", zip(inputs, node.inputs, strict=True)):
            self._value_rows(label, name)
        self._values("Captured by its bodies", captures(node))
        for label, name in form.section("Outputs", zip(outputs, node.outputs, strict=True)):
            if name:
                form.name(label, name, partial(self._renaming, name))
                form.live("", partial(self._description, name), "muted")
            else:
                self._value_rows(label, name)
        self._notes(node.doc, node.metadata)

    def value(self, name: str) -> None:
        form, site = self._form, self._site
        owner = site.owner(name)
        index = (owner or site).index
        constant = find_constant(site, name)
        roles = (
            ("Missing value", not owner),
            ("Weight", name in index.weights),
            ("Input", name in index.inputs),
            ("Output", name in index.outputs),
            ("Constant", bool(constant)),
        )
        form.title(
            next((role for role, fits in roles if fits), "Value"),
            "outer" if owner and owner is not site else "",
        )
        form.name("Name", name, partial(self._renaming, name))
        form.live("Type", lambda: str(self._document.facts.types.of(site, name) or "unknown"))
        if constant:
            form.row(
                "Size", f"{counted(constant.count, 'element')}, {summary.bytes_text(constant.byte_size)}"
            )
            if contents := summary.contents_text(constant, limit=1024):
                form.row("Values", contents)
            if isinstance(constant, Tensor) and isinstance(data := constant.side_data, SideData):
                form.row(
                    "Side file", Text(data.fault or data.location, "error" if data.fault else "", wrap=True)
                )
        if not owner:
            form.wide(Text("Nothing produces this value, so the model cannot run.", "error", wrap=True))
        for node in form.section("Made by", index.producers.get(name, ())):
            self._node_row(owner or site, node)
        for node in form.section("Read by", sorted(site.index.readers.get(name, ()), key=self._position)):
            self._node_row(site, node)
        if name in site.index.outputs:
            form.heading("Output")
            form.row(
                "Position", f"{site.graph.output_names.index(name)} of 0 to {len(site.graph.outputs) - 1}"
            )
        info = index.inputs.get(name) or index.outputs.get(name)
        self._notes(info.doc if info else "", ())

    def several(self, nodes: list[Node], values: frozenset[str]) -> None:
        form = self._form
        counts = (counted(len(items), noun) for items, noun in ((nodes, "node"), (values, "value")) if items)
        form.title(", ".join(counts))
        for operator, count in form.section(
            "Operators", Counter(node.op_type for node in nodes).most_common()
        ):
            form.row(operator, f"{count:,}")
        self._values("Values", sorted(values))

    def model(self) -> None:
        form, document, model = self._form, self._document, self._site.model
        form.title("Model", f"IR {model.ir_version}")
        for label, text in (
            ("Graph", model.graph.name),
            ("Producer", f"{model.producer} {model.producer_version}".strip()),
            ("Domain", model.domain),
            ("Version", str(model.version or "")),
            ("Opsets", summary.opsets_text(model).replace(", ", "\n")),
        ):
            if text:
                form.row(label, text)
        form.live("Weights", lambda: document.facts.summary.weights_text if document.facts.summary else "…")
        form.live(
            "Shapes",
            lambda: f"As in the file: {why}" if (why := document.facts.types.failure) else "Inferred",
        )
        self._values("Inputs", [each.name for each in summary.fed_inputs(model)])
        self._values("Outputs", model.graph.output_names)
        self._notes("\n\n".join(filter(None, (model.doc, model.graph.doc))), model.metadata)

    def graph(self) -> None:
        form, site, graph = self._form, self._site, self._site.graph
        form.title(site.title, "function" if isinstance(graph, Function) else "body")
        form.row("Scope", Link(site.label, None))
        self._values("Inputs", graph.input_names)
        self._values("Outputs", graph.output_names)
        if isinstance(graph, Function):
            defaults = {each.name: summary.attribute_text(each) for each in graph.defaults}
            for name, text in form.section(
                "Attributes", (dict.fromkeys(graph.parameters, "required") | defaults).items()
            ):
                form.row(name, text)
        self._values("Captured" if site.parent else "Missing", site.index.free)
        self._notes(graph.doc, ())

    def _values(self, heading: str, names: Iterable[str]) -> None:
        for name in self._form.section(heading, names):
            self._form.wide(self._value_link(name))
            self._form.live(None, partial(self._description, name), "muted")

    def _notes(self, doc: str, metadata: tuple[Entry, ...]) -> None:
        for text in self._form.section("Description", filter(None, [doc])):
            self._form.wide(Text(text, wrap=True))
        for entry in self._form.section("Metadata", metadata):
            self._form.wide(Link(entry.key, None))
            self._form.wide(Text(entry.value[:400] + "…" * (len(entry.value) > 400), wrap=True))

    def _value_rows(self, label: str, name: str) -> None:
        self._form.row(label, self._value_link(name) if name else Text("omitted", "muted"))
        if name:
            self._form.live("", partial(self._description, name), "muted")

    def _value_link(self, name: str) -> Link:
        return Link(name, partial(self._document.show, self._site, Selection.of(name)))

    def _node_row(self, site: Site, node: Node) -> None:
        go = partial(self._document.show, site, Selection.of(node.id))
        self._form.row(node.op_type, Link(node.name or next(filter(None, node.outputs), "no name"), go))

    def _description(self, name: str) -> str:
        if constant := find_constant(self._site, name):
            return summary.weight_text(constant)
        return (
            str(self._document.facts.types.of(self._site, name) or "type unknown")
            if self._site.owner(name)
            else "missing"
        )

    def _renaming(self, old: str, new: str) -> Rename:
        return Rename(values={old: new}, scope=self._site.scope)

    def _position(self, node: Node) -> int:
        return self._site.index.positions[node.id]
