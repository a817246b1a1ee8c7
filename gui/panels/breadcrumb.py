"""The way back from a body or a function."""

from functools import partial

from PySide6.QtCore import QSize
from PySide6.QtWidgets import QHBoxLayout, QWidget

from onnxgraft.gui.document import Document
from onnxgraft.gui.widgets import Link, Text, empty


class Breadcrumb(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(12, 0, 14, 0)
        self._row.setSpacing(5)
        document.site_changed.connect(self._rebuild)

    def minimumSizeHint(self) -> QSize:
        """Many tabs scroll rather than squeeze out the way back."""
        return self.sizeHint().boundedTo(QSize(280 if len(self._document.trail) > 1 else 0, 100))

    def _rebuild(self) -> None:
        empty(self._row)
        self._row.addStretch()
        *outer, here = self._document.trail
        for site in outer:
            self._row.addWidget(Link(site.title, partial(self._document.show, site), site.label))
            self._row.addWidget(Text("›", "muted"))
        self._row.addWidget(Link(here.title, None, here.label))
