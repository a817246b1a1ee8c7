"""The dialog that removes and reorders a graph's inputs."""

from functools import partial

from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtWidgets import QAbstractItemView, QHBoxLayout, QPushButton, QTreeWidgetItem, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, table_widget
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import Text
from onnxgraft.model import Edit
from onnxgraft.model.analysis.checks.structure import unread_inputs
from onnxgraft.model.edits.interface.input_constant import keep_inputs, list_feedable_inputs
from onnxgraft.model.graph.formatting import make_printable, pluralize
from onnxgraft.model.graph.types import Type

_NUMBER = Qt.ItemDataRole.UserRole  # the input's place before the edit


class ArrangeInputsDialog(EditDialog):
    def __init__(self, parent: QWidget, document: Document) -> None:
        super().__init__(parent, document, "Remove and reorder inputs", "Apply")
        self._site = site = document.site
        self._names, self._unread = list_feedable_inputs(site), set(unread_inputs(site))
        self.setMinimumWidth(640)
        self.table = table_widget(["Input", "Read by", "Type"], [220, 90])
        self.table.setDragDropMode(QAbstractItemView.DragDropMode.InternalMove)
        for number, name in enumerate(self._names):
            readers = len(site.index.readers.get(name, ()))
            type_ = make_printable(document.analysis.types.shorten(site.index.inputs[name].type or Type()))
            row = QTreeWidgetItem(
                [make_printable(name), pluralize(readers, "node") if readers else "nothing", type_]
            )
            row.setSizeHint(0, QSize(0, self.fontMetrics().height() + 8))
            row.setData(0, _NUMBER, number)
            row.setCheckState(0, Qt.CheckState.Checked)
            row.setFlags(row.flags() & ~Qt.ItemFlag.ItemIsDropEnabled)
            self.table.addTopLevelItem(row)

        buttons = QHBoxLayout()
        buttons.setSpacing(6)
        for text, act, is_enabled in (
            ("Move up", partial(self._move, -1), len(self._names) > 1),
            ("Move down", partial(self._move, 1), len(self._names) > 1),
            ("Untick the unused", self._untick_unused, bool(self._unread)),
        ):
            button = QPushButton(text, autoDefault=False)
            button.setEnabled(is_enabled)
            button.clicked.connect(lambda _=False, act=act: act())
            buttons.addWidget(button)
        buttons.addStretch()
        self.form.addRow(Text("Untick an input to remove it, and drag it to move it.", "muted", wrap=True))
        self.form.addRow(self.table)
        self.form.addRow(buttons)
        self.table.itemChanged.connect(self.changed)
        self.table.model().rowsInserted.connect(self.changed)

    def _rows(self) -> list[tuple[str, QTreeWidgetItem]]:
        rows = filter(None, map(self.table.topLevelItem, range(self.table.topLevelItemCount())))
        return [(self._names[row.data(0, _NUMBER)], row) for row in rows]

    def _move(self, step: int) -> None:
        place = self.table.currentIndex().row()
        can_move = place >= 0 and 0 <= place + step < len(self._names)
        if can_move and (row := self.table.takeTopLevelItem(place)):
            self.table.insertTopLevelItem(place + step, row)
            self.table.setCurrentItem(row)

    def _untick_unused(self) -> None:
        with QSignalBlocker(self.table):
            for name, row in self._rows():
                if name in self._unread:
                    row.setCheckState(0, Qt.CheckState.Unchecked)
        self.changed()

    def edit(self) -> Edit:
        kept = [name for name, row in self._rows() if row.checkState(0) is Qt.CheckState.Checked]
        return keep_inputs(self._site, kept)
