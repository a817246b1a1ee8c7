"""The list of changes to the model's inputs and outputs, which its callers will have to allow for."""

from PySide6.QtCore import Signal

from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.panels.problems import severity_icon
from onnxgraft.gui.table import Cell, Column, Table
from onnxgraft.model.analysis.interface_changes import InterfaceChange, interface_changes
from onnxgraft.model.graph.formatting import pluralize
from onnxgraft.model.graph.sites import main_site


class InterfaceChangeList(Table[InterfaceChange]):
    title_changed = Signal(str)
    revealed = Signal()  # a changed value is selected on the canvas

    def __init__(self, document: Document) -> None:
        super().__init__("Changes", [Column()], lambda change: [Cell(change.message)], wraps=True)
        self._document = document
        self.set_rows([], above=[_headline([])])
        self.chosen.connect(self._reveal)
        document.site_changed.connect(self._update)

    def _update(self) -> None:
        changes = interface_changes(self._document.model)
        if changes or self.rows:
            self.set_rows(changes, above=[_headline(changes)])
            self.title_changed.emit(f"Changes: {len(changes):,}" if changes else "Changes")

    def _reveal(self, change: InterfaceChange) -> None:
        if change.new:
            self._document.show(main_site(self._document.model), Selection.of(change.new))
            self.revealed.emit()


def _headline(changes: list[InterfaceChange]) -> Cell:
    lost = [change for change in changes if change.side == "output" and change.old and change.new is None]
    if lost:
        text = f"Callers lose {pluralize(len(lost), 'original output')}."
        return Cell(text, icon=severity_icon(is_error=False))
    if changes:
        return Cell("Every original output still exists. Callers have to allow for this:")
    return Cell("The inputs and outputs are as they were opened.", colour="muted")
