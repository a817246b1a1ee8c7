"""The line of fields that say where the page optimizes, and to which operators."""

from dataclasses import replace
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit, QSpinBox, QWidget

from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import tooltip
from onnxgraft.model import Model, Optimize
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.sites import Site, main_site

_MAX_OPSET = 999
_ONLY_SELECTION = "Only the selection"


class Choice(NamedTuple):
    """What the fields say. A task makes the edit from it, since the nodes can be many."""

    opset: int | None
    contrib: bool
    skip: list[str]
    modules: list[str]
    limit: tuple[Site, frozenset[int]] | None  # the ids of nodes, in any version of their graph

    def make_edit(self, model: Model) -> Optimize:
        edit = Optimize(opset=self.opset, contrib=self.contrib, skip=self.skip, modules=self.modules)
        if not self.limit:
            return edit
        site, ids = self.limit[0].in_model(model), self.limit[1]
        nodes = [site.reference(node) for node in progress.cancellable(site.graph.nodes) if node.id in ids]
        return replace(edit, nodes=nodes, scope=site.scope)


class Options(QWidget):
    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._own_opset = -1
        self._site, self._chosen = document.site, document.selection.nodes
        self.opset = QSpinBox(prefix="Opset ", maximum=_MAX_OPSET)
        self.opset.setKeyboardTracking(False)
        self.opset.setFixedWidth(112)
        self.opset.setAccessibleName("Opset")
        self.opset.setToolTip(tooltip("The model is converted first. Opset 23 has Attention."))
        self.contrib = QCheckBox("onnxruntime's operators")
        self.contrib.setToolTip(tooltip("Also fuse to com.microsoft operators, which other runtimes lack."))
        self.selection = QCheckBox(_ONLY_SELECTION)
        self.modules = QLineEdit(placeholderText="Only these modules")
        self.modules.setAccessibleName("Modules")
        self.modules.setToolTip(tooltip("Modules or wildcards, such as layers.10, */mlp/*"))
        self.modules.setMaximumWidth(260)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(14)
        for widget in (self.opset, self.contrib, self.selection):
            row.addWidget(widget)
        row.addWidget(self.modules, 1)
        row.addStretch()
        self.follow_model()
        self._enable_selection()
        self.opset.valueChanged.connect(self.changed)
        self.contrib.toggled.connect(self.changed)
        self.selection.clicked.connect(self._on_selection_clicked)
        self.modules.editingFinished.connect(self.changed)
        document.selection_changed.connect(self._enable_selection)

    def read(self, skip: list[str]) -> Choice:
        return Choice(
            None if self.opset.value() == self._own_opset else self.opset.value(),
            self.contrib.isChecked(),
            skip,
            [text.strip() for text in self.modules.text().split(",") if text.strip()],
            (self._site, self._chosen) if self.selection.isChecked() else None,
        )

    def limit_to_selection(self, is_limited: bool) -> None:
        """Take the nodes that are selected now. They stay chosen while the user looks at places."""
        self._site, self._chosen = self._document.site, self._document.selection.nodes
        self._show_limit(is_limited)

    def follow_model(self) -> None:
        """Go back to the model's opset if that has changed, and drop chosen nodes that are gone."""
        model = self._document.model
        opset = min(max(main_site(model).opset("") or 0, 0), _MAX_OPSET)
        if opset != self._own_opset:
            self._own_opset = opset
            self.opset.blockSignals(True)
            self.opset.setValue(opset)
            self.opset.blockSignals(False)
        site = self._site.find_in(model)
        self._chosen = frozenset(filter(site.index.nodes.__contains__, self._chosen) if site else ())
        self._show_limit(self.selection.isChecked())

    def _show_limit(self, is_limited: bool) -> None:
        is_limited = is_limited and bool(self._chosen)
        self.selection.setChecked(is_limited)
        count = pluralize(len(self._chosen), "selected node")
        self.selection.setText(f"Only {count}" if is_limited else _ONLY_SELECTION)
        self._enable_selection()

    def _on_selection_clicked(self) -> None:
        self.limit_to_selection(self.selection.isChecked())
        self.changed.emit()

    def _enable_selection(self) -> None:
        self.selection.setEnabled(self.selection.isChecked() or bool(self._document.selection.nodes))
