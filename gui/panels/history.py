"""The undo stack as a list. A click moves to that step."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QPalette
from PySide6.QtWidgets import QStyleOptionViewItem, QUndoView

from onnxgraft.gui import theme
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import ElidingDelegate


class History(QUndoView):
    def __init__(self, document: Document) -> None:
        super().__init__(document.stack)
        self.setEmptyLabel(f"Open {document.path.name}")
        self.setItemDelegate(_UndoneStepDelegate(self))
        self.setUniformItemSizes(True)  # or every edit would measure every step
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        document.stack.indexChanged.connect(self._repaint_steps)

    def _repaint_steps(self) -> None:
        self.viewport().update()  # not asked for earlier: the first call makes PySide load every widget class


class _UndoneStepDelegate(ElidingDelegate):
    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._stack = history.stack()

    def initStyleOption(
        self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().initStyleOption(option, index)
        if index.row() > self._stack.index():
            option.text += " (undone)"
            option.palette.setColor(QPalette.ColorRole.Text, theme.current().muted)
