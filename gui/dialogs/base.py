"""A dialog that tries its edit while the user types, so that a refusal shows before OK is pressed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Generic, TypeVar

from PySide6.QtCore import QEvent, QRect, QSize, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QGridLayout,
    QLineEdit,
    QPlainTextEdit,
    QScrollArea,
    QTreeWidget,
    QVBoxLayout,
    QWidget,
)

from onnxgraft.gui.completer import NameCompleter
from onnxgraft.gui.dialogs.confirm_new_errors import ask_to_accept_errors
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import ElidingDelegate, NameLine, Surface, Text
from onnxgraft.model import Edit, EditError, OnnxgraftError
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.errors import result_or_message
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.sites import Site

T = TypeVar("T")
MakeEdit = Callable[[], "Edit"]  # for an edit that is slow to make. A task calls it, so it reads no widget.
_NAME_WIDTH = 280  # pixels
_BESIDE_COLUMNS = 14  # pixels, for the frame and the scroll bar
_ASIDE_WIDTH = 450  # pixels; about that of the inspector and the minimap, which such a dialog covers


class TrialDialog(QDialog, Generic[T]):
    """A subclass fills `form`, defines `prepare`, `show_outcome` and `finish`, and connects to `changed`.

    Each change runs the work in the background. OK uses the outcome of the last run.

    Args:
        stands_aside: The dialog opens at the window's right side, so that the canvas can be seen.
    """

    def __init__(
        self, parent: QWidget, document: Document, title: str, verb: str, *, stands_aside: bool = False
    ) -> None:
        super().__init__(parent)
        self._stands_aside = stands_aside
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(_ASIDE_WIDTH if stands_aside else 520)
        self.document = document
        self.model = document.model  # as it was when the dialog opened
        self.trial = LatestTask(self)
        self._is_confirmed = False  # OK was pressed, and the dialog waits for the trial
        self.form = QFormLayout(horizontalSpacing=12, verticalSpacing=8)
        self.refusal = Text(role="error", wrap=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.ok = buttons.addButton(verb, QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self._confirm)
        buttons.rejected.connect(self.reject)
        self.finished.connect(lambda: self.trial.cancel())
        document.closing.connect(self.reject)  # a reload replaces the tab when it has replayed the edits
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(18, 16, 18, 16)
        self.column.setSpacing(10)
        self.column.addWidget(Text(title, "title"))
        self.column.addLayout(self.form, 1)
        self.column.addWidget(self.refusal)
        self.column.addWidget(buttons)
        self.ok.setDefault(True)  # this works only once the button is in the dialog

    def prepare(self) -> Callable[[], T]:
        """The work that the fields describe. Raise EditError if they make no sense yet."""
        raise NotImplementedError

    def show_outcome(self, outcome: T) -> None:
        """Called when a trial has succeeded."""

    def on_refusal(self) -> None:
        """Called when the work is refused. The label `refusal` already says why."""

    def finish(self, outcome: T) -> None:
        """Close the dialog and use the outcome, which the user has confirmed."""
        raise NotImplementedError

    def event(self, event: QEvent) -> bool:
        """Grow to fit the contents. Qt would not for text that wraps, nor past a set minimum width."""
        is_handled = super().event(event)
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Show) and (layout := self.layout()):
            width = max(self.width(), layout.minimumSize().width())
            self.resize(self.size().expandedTo(QSize(width, layout.minimumHeightForWidth(width))))
        return is_handled

    def start(self) -> None:
        self.changed()
        self.open()

    def showEvent(self, event: QShowEvent) -> None:
        if self._stands_aside and (window := self.parentWidget()):
            self.stand_aside(window.geometry().adjusted(0, 80, -12, -24))
        else:
            super().showEvent(event)

    def stand_aside(self, area: QRect) -> None:
        self.move(area.right() - self.width(), area.top())

    def changed(self) -> None:
        """Try the work that the fields describe now."""
        self._is_confirmed = False
        try:
            work = self.prepare()
        except OnnxgraftError as error:
            self.trial.cancel()
            self._take_outcome(str(error))
            return
        self.refusal.clear()
        self.ok.setEnabled(True)
        self.trial.request(partial(result_or_message, work), self._take_outcome)

    def _confirm(self) -> None:
        self._is_confirmed = True
        if not self.trial.is_busy:
            self._take_outcome(self._outcome)

    def _take_outcome(self, outcome: T | str) -> None:
        """Take what the work gave, or the reason why it is refused."""
        self._outcome = outcome
        self.ok.setEnabled(not isinstance(outcome, str))
        if isinstance(outcome, str):
            self.refusal.setText(outcome)
            self.on_refusal()
            return
        self.refusal.clear()
        self.show_outcome(outcome)
        if self._is_confirmed and self.ok.isEnabled():
            self._is_confirmed = False
            self.finish(outcome)


class EditDialog(TrialDialog[tuple[Edit, Result]]):
    """A dialog whose work is an edit. A subclass defines `edit`, and OK applies its result."""

    def edit(self) -> Edit | MakeEdit:
        """The edit that the fields describe. Raise EditError if they make no sense yet."""
        raise NotImplementedError

    def commit(self, edit: Edit, result: Result) -> None:
        """Use the result, once the user has confirmed it."""
        self.document.apply(edit, tried=(self.model, result))

    def on_result(self, result: Result) -> None:
        """Called when a trial of the edit has succeeded."""

    def prepare(self) -> Callable[[], tuple[Edit, Result]]:
        given, model = self.edit(), self.model

        def try_edit() -> tuple[Edit, Result]:
            edit = made_edit(given)
            return edit, edit.run(model)

        return try_edit

    def show_outcome(self, outcome: tuple[Edit, Result]) -> None:
        self.on_result(outcome[1])

    def finish(self, outcome: tuple[Edit, Result]) -> None:
        edit, result = outcome
        if result.objections:
            if not ask_to_accept_errors(self, edit, result.objections):
                return
            edit, result = edit.forced(), result.without_objections()
        self.accept()
        self.commit(edit, result)


class FormDialog(EditDialog):
    """A dialog of a few labelled fields. The function `edit` reads them and makes the edit."""

    def __init__(
        self,
        parent: QWidget,
        document: Document,
        title: str,
        verb: str,
        fields: Mapping[str, QWidget],
        edit: Callable[[], Edit | MakeEdit],
        note: str = "",
    ) -> None:
        super().__init__(parent, document, title, verb)
        self.fields, self._edit = fields, edit
        for label, field in fields.items():
            self.form.addRow(label, field)
            if isinstance(field, QLineEdit | QPlainTextEdit):
                field.textChanged.connect(self.changed)
            elif isinstance(field, QComboBox):
                field.currentIndexChanged.connect(self.changed)
        if note:
            self.form.addRow(Text(note, "muted", wrap=True))
        next(field for field in fields.values() if field.isEnabled()).setFocus()

    def edit(self) -> Edit | MakeEdit:
        return self._edit()


def made_edit(given: Edit | MakeEdit) -> Edit:
    return given() if callable(given) else given


def required_text(field: QLineEdit) -> str:
    """The text of a required field. While it is empty, OK is disabled and no reason is shown."""
    text = field.text().strip()
    if not text:
        raise EditError("")
    return text


def value_picker(names: Iterable[str], placeholder: str) -> QLineEdit:
    """A field for a value's name, which completes from any part of it."""
    field = NameLine(placeholderText=placeholder)
    NameCompleter(field, names)
    return field


def name_label(name: str) -> Text:
    """A label that wraps a long name rather than cut it, because long names often differ in one digit."""
    label = Text(make_printable(name), wrap=True)
    label.setMinimumWidth(min(label.fontMetrics().horizontalAdvance(label.text()) + 4, _NAME_WIDTH))
    label.setMaximumWidth(_NAME_WIDTH)
    return label


def input_names(site: Site) -> list[str]:
    """The graph's inputs. For the main graph, only those that must be fed."""
    if site.is_main:
        return [info.name for info in required_inputs(site.model)]
    return list(site.graph.input_names)


def scroll_area(grid: QGridLayout) -> QScrollArea:
    page = Surface("panel")
    column = QVBoxLayout(page)
    column.setContentsMargins(0, 0, 4, 0)
    column.addLayout(grid)
    column.addStretch()
    area = QScrollArea(widgetResizable=True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(page)
    return area


def table_widget(headings: Sequence[str], widths: Sequence[int]) -> QTreeWidget:
    view = QTreeWidget(columnCount=len(headings))
    view.setHeaderLabels(list(headings))
    view.setRootIsDecorated(False)
    view.setItemDelegate(ElidingDelegate(view))
    view.header().ensurePolished()
    for column, width in enumerate(widths):
        view.setColumnWidth(column, max(width, view.header().sectionSizeHint(column)))
    rest = sum(map(view.header().sectionSizeHint, range(len(widths), len(headings))))
    view.setMinimumWidth(sum(map(view.columnWidth, range(len(widths)))) + rest + _BESIDE_COLUMNS)
    return view
