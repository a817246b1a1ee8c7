"""The dialog for the doc string and metadata of the model, a graph, a node or a value."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QLineEdit, QPlainTextEdit, QWidget

from onnxgraft.gui.dialogs.base import EditDialog, scroll_area
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.metadata_owner import MetadataOwner
from onnxgraft.gui.widgets import Link, Text
from onnxgraft.model import Edit, EditError, SetMetadata
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.records import Entry


class MetadataRow(NamedTuple):
    old: Entry
    key: QLineEdit
    value: QPlainTextEdit


class MetadataDialog(EditDialog):
    def __init__(self, parent: QWidget, document: Document, subject: MetadataOwner) -> None:
        super().__init__(parent, document, f"Notes on {make_printable(subject.title)[-48:]}", "Apply")
        self._subject = subject
        self.rows: list[MetadataRow] = []
        self.doc = self._make_editor(subject.record.doc, 110)
        self._grid = QGridLayout()
        self._grid.setColumnStretch(1, 1)
        self._listing = scroll_area(self._grid)
        self._listing.setMinimumSize(620, 220)
        self.form.addRow(Text("DESCRIPTION", "heading"))
        self.form.addRow(self.doc)
        self.form.addRow(Text("METADATA", "heading"))
        self.form.addRow(self._listing)
        for entry in (*subject.record.metadata, Entry()):
            self._add_row(entry)
        self.doc.setFocus()

    def _make_editor(self, text: str, height: int) -> QPlainTextEdit:
        editor = QPlainTextEdit(text, tabChangesFocus=True)
        editor.setFixedHeight(height)
        editor.textChanged.connect(self.changed)
        return editor

    def _add_row(self, entry: Entry) -> None:
        row = MetadataRow(
            entry,
            QLineEdit(make_printable(entry.key), placeholderText="a new key"),
            self._make_editor(entry.value, 56),
        )
        row.key.setFixedWidth(200)
        row.key.textChanged.connect(self._key_changed)
        remove = Link("Remove", partial(self._clear_row, row))
        previous = self.rows[-1].value if self.rows else self.doc
        for column, widget in enumerate((row.key, row.value, remove)):
            self._grid.addWidget(widget, len(self.rows), column, Qt.AlignmentFlag.AlignTop)
        self.setTabOrder(previous, row.key)
        self.setTabOrder(row.key, row.value)
        self.rows.append(row)

    def _key_changed(self) -> None:
        if self.rows[-1].key.text():  # the last row is always an empty one
            self._add_row(Entry())
        self.changed()

    def _clear_row(self, row: MetadataRow) -> None:
        row.value.clear()
        row.key.clear()

    def edit(self) -> Edit:
        """Only text that the user touched goes in, because Qt changes line ends and stray bytes."""
        entries: dict[str, str | None] = {}
        keys = Counter(row.key.text().strip() for row in self.rows)
        for old, field, editor in self.rows:
            key = old.key if field.text() == make_printable(old.key) else field.text().strip()
            value = editor.toPlainText() if _is_edited(editor) or not key else old.value
            if (key, value) != (old.key, old.value):
                if key and keys[key] > 1:
                    raise EditError(f"The key {key!r} is there twice.")
                if old.key and old.key != key:
                    entries.setdefault(old.key, None)
                if key or value:
                    entries[key] = value
        doc = self.doc.toPlainText() if _is_edited(self.doc) else None
        return SetMetadata(entries, doc=doc, **self._subject.place)


def _is_edited(editor: QPlainTextEdit) -> bool:
    return editor.document().isUndoAvailable()
