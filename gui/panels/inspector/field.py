"""One line that turns what was typed into an edit, and shows a refusal in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QModelIndex, QObject, QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtGui import QIcon, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QCompleter, QLineEdit, QVBoxLayout, QWidget
from shiboken6 import isValid

from onnxgraft.gui import theme
from onnxgraft.gui.completer import NameCompleter
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.long_pastes import LongPastes, ValueLine
from onnxgraft.gui.widgets import Text, best_match, tooltip
from onnxgraft.model.graph.formatting import make_printable

if TYPE_CHECKING:
    from onnxgraft.model import Edit


class Field(QWidget):
    """Enter, or leaving the field, applies the text. Escape restores it, and Down lists completions."""

    finished = Signal()  # the keyboard should go back to the canvas
    entered = Signal()  # instead of `finished`, after Enter on a text that the user has typed

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._make_edit: Callable[[str], Edit]
        self._shown = ""  # the text that the model has
        self._applied = ""  # the text that was last committed
        self._is_typed_in = False
        self.is_missing = False  # the node cannot work while this is empty
        self.line = ValueLine()
        self.line.installEventFilter(self)
        self.line.returnPressed.connect(self._on_enter)
        self.line.editingFinished.connect(self._commit)
        self.line.textEdited.connect(self._on_typed)
        self.setFocusProxy(self.line)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # or Qt would not reorder it for Tab
        self._completions: Callable[[], Iterable[str]] | None = None
        self._explain: Callable[[str], str] | None = None
        self._error: Text | None = None
        self._hint: Text | None = None
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(0, 0, 0, 0)
        self._column.addWidget(self.line)

    @property
    def _has_keyboard(self) -> bool:
        return self.window().focusWidget() is self.line

    def configure(self, text: str, make_edit: Callable[[str], Edit], placeholder: str) -> None:
        """Show another value, or the next version of this one. Text that is half typed stays."""
        line = self.line
        keeps_typing = self._has_keyboard and (
            line.text() != self._applied or line.text() == make_printable(text)
        )
        self._shown = self._applied = make_printable(text)
        self._make_edit, self._completions, self._explain, self.is_missing = make_edit, None, None, False
        if not keeps_typing:
            line.setText(self._shown)
            line.pastes = LongPastes()
        line.setPlaceholderText(make_printable(placeholder))
        line.setToolTip(tooltip(text) if text else "")
        self._drop_completer()
        self._show_error("")
        self._show_hint("")

    def show_start(self) -> None:
        """Show the start of a text that is too long. By default its end is shown, where names differ."""
        if not self._has_keyboard:
            self.line.setCursorPosition(0)

    def complete_from(self, names: Callable[[], Iterable[str]]) -> None:
        """Offer completions. `names` is called only at the first key, since there may be a million."""
        self._completions = names

    def explain_with(self, explain: Callable[[str], str]) -> None:
        """While the user types, show under the field what `explain` makes of the text."""
        self._explain = explain

    def add_arrow(self) -> Field:
        arrow = QIcon(str(theme.ICONS / "opened.svg"))
        action = self.line.addAction(arrow, QLineEdit.ActionPosition.TrailingPosition)
        action.triggered.connect(self._drop_down)
        return self

    def _ensure_completer(self) -> QCompleter | None:
        if self._completions and not self.line.completer():
            NameCompleter(self.line, self._completions()).activated.connect(self._commit)
        return self.line.completer()

    def _drop_completer(self) -> None:
        """The completer may be handling a key just now, so the line must not delete it at once."""
        if completer := self.line.completer():
            if popup := completer.popup():
                popup.hide()
            completer.setParent(self)
            completer.deleteLater()
            self.line.setCompleter(None)  # type: ignore[arg-type]

    def _on_typed(self, text: str) -> None:
        self._is_typed_in = True
        hint = self._explain(text.strip()) if self._explain else ""
        self._show_hint(hint)
        if hint:  # a list would cover it
            self._drop_completer()
        elif self._ensure_completer():
            QTimer.singleShot(0, self, self._mark_best_completion)  # the list is filtered after this signal

    def _best_completion(self) -> QModelIndex | None:
        """The row of the open list that the typed text means. Numbers mean themselves."""
        from onnxgraft.model.operators.attribute_text import is_literal

        completer, text = self.line.completer(), self.line.text().strip()
        popup = completer.popup() if completer else None
        if not popup or not popup.isVisible() or not text or is_literal(text):
            return None
        return best_match(popup.model(), text)

    def _mark_best_completion(self) -> None:
        best, completer = self._best_completion(), self.line.completer()
        popup = completer.popup() if completer else None
        if best and popup:
            with QSignalBlocker(popup.selectionModel()):  # or the row's text would replace what was typed
                popup.setCurrentIndex(best)
            popup.viewport().update()

    def _drop_down(self) -> None:
        """List all completions. What is typed next replaces the text, and so searches the list."""
        if completer := self._ensure_completer():
            self.start()
            completer.setWidget(self.line)
            completer.setCompletionPrefix("")
            completer.complete()

    def start(self) -> None:
        self.line.setFocus()
        self.line.selectAll()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Down:
            self._drop_down()
        if event.key() == Qt.Key.Key_Escape:
            self.line.setText(self._shown)
            self._applied = self._shown
            self._show_error("")
            self._show_hint("")
            self._is_typed_in = False
            self.finished.emit()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Leave Ctrl+Z to the document while there is no typing to undo."""
        if event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent):
            return event.matches(QKeySequence.StandardKey.Undo) and not self.line.isUndoAvailable()
        return False

    def _on_enter(self) -> None:
        self._commit()
        self._drop_completer()
        if not self._error:
            signal, self._is_typed_in = self.entered if self._is_typed_in else self.finished, False
            signal.emit()

    def _commit(self) -> None:
        if best := self._best_completion():
            self.line.setText(best.data())
        text = self.line.text()
        if text == self._applied:
            return
        is_reverted = self._error and text == self._shown
        self._applied = text
        self._show_error("")
        make_edit, expand = self._make_edit, self.line.pastes.expand
        if not is_reverted:
            self._document.apply_made(
                lambda: make_edit(expand(text).strip()), partial(self._on_refused, make_edit)
            )

    def _on_refused(self, make_edit: object, message: str) -> None:
        """Show why the edit was refused: under the field, unless that has gone on to something else."""
        if not isValid(self) or not self.isVisible() or make_edit is not self._make_edit:
            self._document.failure.emit(message)
            return
        self._show_error(message or "Cancelled.")
        self.line.setFocus()

    def _show_hint(self, hint: str) -> None:
        if hint and not self._hint:
            self._hint = Text(role="muted", wrap=True)
            self._column.addWidget(self._hint)
        if self._hint:
            self._hint.setText(hint)
            self._hint.setVisible(bool(hint))

    def _show_error(self, message: str) -> None:
        if not self._error and not message:
            return
        if self._error:
            self._error.hide()
            self._error.deleteLater()
        self._error = Text(message, "error", wrap=True) if message else None
        if self._error:
            self._column.addWidget(self._error)
        self.line.setProperty("refused", bool(message))
        self.line.style().polish(self.line)
