"""The base of the forms for pre- and post-processing, whose fields depend on each other."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QLineEdit, QWidget

from onnxgraft.gui.dialogs.passes import PassDialog
from onnxgraft.gui.widgets import Dropdown
from onnxgraft.model import EditError
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.numerals import normalize_text

T = TypeVar("T")


class ProcessingDialog(PassDialog):
    """Only what the user does to a field calls `edited`, so a subclass may fill fields in."""

    def edited(self) -> None:
        self.changed()

    def make_box(self, label: str, tip: str = "") -> QCheckBox:
        box = QCheckBox(label)
        box.setToolTip(tip)
        box.clicked.connect(lambda: self.edited())
        return box

    def make_line(self, name: str, placeholder: str = "", text: str = "") -> QLineEdit:
        line = QLineEdit(text, placeholderText=placeholder)
        line.setAccessibleName(name)
        line.textEdited.connect(lambda: self.edited())
        return line

    def make_choice(
        self, name: str, items: Iterable[tuple[str, object]], chosen: Callable[[], None] | None = None
    ) -> QComboBox:
        """A list of texts, each with the value that it stands for."""
        choice = Dropdown(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        choice.setAccessibleName(name)
        choice.setMinimumContentsLength(12)
        for text, value in items:
            choice.addItem(make_printable(text), value)
        choice.activated.connect(lambda: (chosen or self.edited)())
        return choice

    def add_row(self, label: str, *widgets: QWidget) -> QWidget:
        row = QWidget()
        self.form.addRow(label, row)  # first, since each new parent has Qt style a widget again
        layout = QHBoxLayout(row)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(12)
        for widget in widgets:
            layout.addWidget(widget, int(isinstance(widget, QLineEdit | QComboBox)))
        layout.addStretch(0)
        return row


def read_line(line: QLineEdit, convert: Callable[[str], T], default: T) -> T:
    """The value in a field, or the default if it is empty or out of use."""
    text = normalize_text(line.text())
    try:
        return convert(text) if text and line.isEnabled() else default
    except (ValueError, EditError):
        raise EditError(f"{line.accessibleName()} cannot be {text!r}.") from None


def choose_value(choice: QComboBox, value: object) -> None:
    choice.setCurrentIndex(max(0, choice.findData(value)))
