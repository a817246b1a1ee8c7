"""Keeping a very long paste out of a text field. Qt would take seconds to lay it out, and again at each key.

The field shows a short marker in its place, which can be typed around, deleted and undone like any text.
"""

import re

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtGui import QAction, QContextMenuEvent, QGuiApplication, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QPlainTextEdit

from onnxgraft.gui.widgets import NameLine
from onnxgraft.model.graph.errors import EditError

MAX_SHOWN = 10_000  # characters
_MARKER = re.compile(r"(⟦paste \d+: [\d,]+ characters⟧)")


class LongPastes:
    """The long texts that were pasted into one field."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by marker

    def shorten(self, text: str) -> str:
        """What the field is to show of a text that is pasted."""
        if len(text) <= MAX_SHOWN:
            return text
        marker = f"⟦paste {len(self._texts) + 1}: {len(text):,} characters⟧"
        self._texts[marker] = text
        return marker

    def expand(self, shown: str) -> str:
        """The text that the field stands for. A task may call this."""
        if not self._texts:
            return shown
        parts = _MARKER.split(shown)
        if any(re.search("⟦paste|characters⟧", part) for part in parts if part not in self._texts):
            raise EditError("The marker of a long paste was changed. Undo that, or paste again.")
        return "".join(self._texts.get(part, part) for part in parts)


class ValueLine(NameLine):
    """A line whose text is to be read through `pastes`. Qt's own `paste` cannot be overridden."""

    def __init__(self) -> None:
        super().__init__()
        self.pastes = LongPastes()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Paste):
            self._paste()
        else:
            super().keyPressEvent(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = self.createStandardContextMenu()
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        if theirs := menu.findChild(QAction, "edit-paste"):
            ours = QAction(theirs.icon(), theirs.text(), menu, enabled=theirs.isEnabled())
            ours.triggered.connect(self._paste)
            menu.insertAction(theirs, ours)
            menu.removeAction(theirs)
        menu.popup(event.globalPos())

    def _paste(self) -> None:
        self.insert(self.pastes.shorten(QGuiApplication.clipboard().text()))


class ValueEditor(QPlainTextEdit):
    """An editor of several lines, whose text is to be read through `pastes`."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text, tabChangesFocus=True)
        self.pastes = LongPastes()

    def insertFromMimeData(self, source: QMimeData) -> None:
        self.insertPlainText(self.pastes.shorten(source.text()))
