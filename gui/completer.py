"""Completing a name from any part of it, among any number of names."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from PySide6.QtCore import QStringListModel, Qt
from PySide6.QtWidgets import QCompleter, QLineEdit, QListView

from onnxgraft.gui.widgets import ElidingDelegate
from onnxgraft.model.graph.formatting import make_printable

MAX_LISTED = 1000


class NameCompleter(QCompleter):
    """Attaches itself to a line. Of very many names, Qt gets only those that fit the typed text best."""

    def __init__(self, line: QLineEdit, names: Iterable[str]) -> None:
        super().__init__(line)
        self._rest = iter(names)  # read only at the first key
        self._first = list(islice(self._rest, MAX_LISTED))
        self._listed = QStringListModel(list(map(make_printable, self._first)), self)
        self.setModel(self._listed)
        self.setFilterMode(Qt.MatchFlag.MatchContains)
        self.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.setMaxVisibleItems(12)
        popup = self.popup()
        if isinstance(popup, QListView):
            popup.setObjectName("completions")
            popup.setUniformItemSizes(True)
            popup.setItemDelegate(ElidingDelegate(popup))
        line.setCompleter(self)

    def splitPath(self, text: str) -> list[str]:
        """Qt calls this with each new text, before it filters the list."""
        if len(self._names) > MAX_LISTED:
            self._listed.setStringList(list(map(make_printable, self._best_for(text.lower()))))
        return [text]

    @cached_property
    def _names(self) -> list[str]:
        return [*self._first, *self._rest]

    @cached_property
    def _lowered(self) -> list[str]:
        return list(map(str.lower, self._names))

    def _best_for(self, text: str) -> list[str]:
        """The name that is this text, then those that start with it, and then those that have it."""
        lowered = self._lowered
        found = [position for position, name in enumerate(lowered) if text in name]
        if len(found) > MAX_LISTED:
            starting = [position for position in found if lowered[position].startswith(text)]
            exact = [position for position in starting if lowered[position] == text]
            found = list(dict.fromkeys(exact + starting[:MAX_LISTED] + found[:MAX_LISTED]))
        return [self._names[position] for position in found[:MAX_LISTED]]
