"""The dialog that drops whole layers, and the field in which modules are named."""

from collections.abc import Iterator
from itertools import islice

from PySide6.QtWidgets import QLineEdit, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, required_text, value_picker
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.widgets import Text
from onnxgraft.model import DropLayers, Edit, EditError
from onnxgraft.model.analysis.modules.tree import Module, module_tree
from onnxgraft.model.edits.edit import Result


def module_picker(document: Document) -> QLineEdit:
    """A field for modules, which starts with those that are selected."""
    root = module_tree(document.site.graph)
    field = value_picker(map(_path_of, islice(root.walk(), 1, None)), "such as layers.10, layers.11")
    field.setText(", ".join(map(_path_of, _whole_modules(root, document.selection.nodes))))
    return field


def _whole_modules(parent: Module, ids: frozenset[int]) -> Iterator[Module]:
    """The outermost modules below this one whose nodes are all among these."""
    for module in parent.children:
        if not module.ids.isdisjoint(ids):
            yield from [module] if module.ids <= ids else _whole_modules(module, ids)


def _path_of(module: Module) -> str:
    return ".".join(module.path)


def read_modules(field: QLineEdit) -> list[str]:
    names = list(filter(None, map(str.strip, required_text(field).split(","))))
    if not names:
        raise EditError("")
    return names


class DropLayersDialog(EditDialog):
    """The canvas behind it shows the nodes that will go."""

    def __init__(self, parent: QWidget, document: Document) -> None:
        super().__init__(parent, document, "Drop layers", "Drop", stands_aside=True)
        self._site, selection = document.site, document.selection
        self.modules, self.summary = module_picker(document), Text(wrap=True)
        note = "What entered a layer goes straight on. Its weights and its cache go with it."
        self.form.addRow("Modules", self.modules)
        self.form.addRow(Text(note, "muted", wrap=True))
        self.form.addRow(self.summary)
        self.modules.textChanged.connect(self.changed)
        self.modules.setFocus()
        self.rejected.connect(lambda: document.select(selection))

    def edit(self) -> Edit:
        return DropLayers(read_modules(self.modules), scope=self._site.scope)

    def on_result(self, result: Result) -> None:
        after = self._site.find_in(result.model)
        gone = self._site.index.nodes.keys() - (after.index.nodes if after else ())
        self.document.select(Selection(frozenset(gone)))
        self.document.reveal_requested.emit()
        self.summary.setText("\n".join(result.notes))

    def on_refusal(self) -> None:
        self.summary.clear()
        self.document.select(Selection())
