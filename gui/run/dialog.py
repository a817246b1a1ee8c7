"""The dialog for a run's inputs and onnxruntime's settings, and its base, which Verify's shares."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QGridLayout,
    QHBoxLayout,
    QLineEdit,
    QVBoxLayout,
    QWidget,
)

from onnxgraft.gui.dialogs.base import name_label, scroll_area
from onnxgraft.gui.dialogs.row_pager import add_paged_rows
from onnxgraft.gui.run import image_input
from onnxgraft.gui.run.form import RunForm
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Dropdown, Link, NameLine, Text
from onnxgraft.model import Model, OnnxgraftError, worker
from onnxgraft.model.execution import providers, worker_session
from onnxgraft.model.execution.dim_sizes import SIZE_PRESETS, DimSizes, sizes_or_symbols
from onnxgraft.model.execution.samples import pictures
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.errors import result_or_message
from onnxgraft.model.graph.numerals import normalize_text
from onnxgraft.model.graph.records import ValueInfo
from onnxgraft.model.verification import input_files

N = TypeVar("N", int, float)
_FILTER = f"Arrays and pictures (*{' *'.join((*input_files.SUFFIXES, *pictures.SUFFIXES))});;All files (*)"


class SettingsDialog(QDialog):
    """A grid of fields for a part of a `RunForm`. It refuses unusable entries before it closes."""

    def __init__(
        self,
        parent: QWidget,
        model: Model,
        form: RunForm,
        chosen: Callable[[RunForm, bool], None],
        title: str,
        verb: str,
    ) -> None:
        """`chosen` gets the new form, and whether the user asked to run now."""
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._model, self._form, self._chosen = model, form, chosen
        self.trial = LatestTask(self)
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(12)
        self._grid.setColumnStretch(1, 1)
        self._add_fields()
        self.refusal = Text(role="error", wrap=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.keep = buttons.addButton("Keep", QDialogButtonBox.ButtonRole.ActionRole)
        self.ok = buttons.addButton(verb, QDialogButtonBox.ButtonRole.ActionRole)
        self.keep.clicked.connect(lambda: self._confirm(False))
        self.ok.clicked.connect(lambda: self._confirm(True))
        buttons.rejected.connect(self.reject)
        self.finished.connect(lambda: self.trial.cancel())
        column = QVBoxLayout(self)
        column.setContentsMargins(18, 16, 18, 16)
        for widget in (Text(self.windowTitle(), "title"), scroll_area(self._grid), self.refusal, buttons):
            column.addWidget(widget)
        self.ok.setDefault(True)
        width = 560 + self._grid.minimumSize().width() // 2
        self.resize(width, min(self._grid.sizeHint().height() + 150, parent.window().height() - 60))

    def _add_fields(self) -> None:
        raise NotImplementedError

    def _read_form(self) -> RunForm:
        """The form with what the fields say. Raises OnnxgraftError if they make no sense."""
        raise NotImplementedError

    def _try_form(self, form: RunForm) -> None:
        """Read the form's files, on a background thread. Raises OnnxgraftError if they are of no use."""
        raise NotImplementedError

    def _add_heading(self, text: str) -> None:
        self._grid.addWidget(Text(text.upper(), "heading"), self._grid.rowCount(), 0, 1, 2)

    def _add_row(self, label: str, widget: QWidget, line: int | None = None) -> None:
        row = self._last_line = self._grid.rowCount() if line is None else line
        widget.setAccessibleName(label)
        self._grid.addWidget(name_label(label), row, 0)
        self._grid.addWidget(widget, row, 1)

    def _add_field(self, label: str, value: object, hint: str, line: int | None = None) -> QLineEdit:
        field = NameLine("" if value is None else str(value), placeholderText=hint)
        self._add_row(label, field, line)
        return field

    def _add_links(self, *links: tuple[str, Callable[[], None]]) -> None:
        row = QHBoxLayout()
        row.setSpacing(12)
        for text, clicked in links:
            row.addWidget(Link(text, clicked))
        row.addStretch()
        self._grid.addLayout(row, self._last_line, 2)

    def _add_boxes(self, *boxes: QCheckBox) -> None:
        row = QHBoxLayout()
        row.setSpacing(18)
        for box in boxes:
            row.addWidget(box)
        row.addStretch()
        self._grid.addLayout(row, self._grid.rowCount(), 1)

    def _browse(self, field: QLineEdit, filters: str) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Choose a file", field.text(), filters)
        if name:
            field.setText(name)

    def _browse_folder(self, field: QLineEdit) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Choose a folder", field.text()):
            field.setText(name)

    def _confirm(self, runs: bool) -> None:
        try:
            form = self._read_form()
        except OnnxgraftError as error:
            self.refusal.setText(str(error))
            return

        def tried(refusal: str | None) -> None:
            self.refusal.setText(refusal or "")
            if refusal is None:
                self.accept()
                self._chosen(form, runs)

        self.trial.request(lambda: result_or_message(self._try_form, form), tried)


def find_usual_sizes(model: Model) -> Mapping[str, int]:
    """The size that each symbol gets in made-up inputs. This follows every input into the graph."""
    return DimSizes(model, {}, SIZE_PRESETS[0]).sizes


class RunDialog(SettingsDialog):
    def __init__(
        self,
        parent: QWidget,
        model: Model,
        form: RunForm,
        chosen: Callable[[RunForm, bool], None],
        usual_sizes: Mapping[str, int],
    ) -> None:
        self._usual_sizes = usual_sizes
        super().__init__(parent, model, form, chosen, "Inputs and settings", "Run")
        self._listing_providers = LatestTask(self)
        self._listing_providers.request(_list_providers, self._add_providers)

    def _add_fields(self) -> None:
        self._add_inputs()
        self._add_runtime()

    def _add_inputs(self) -> None:
        form, self._inputs = self._form, required_inputs(self._model)
        self._add_heading("Inputs")
        self.file = self._add_field("All from", form.file, "an .npz file, or a test_data_set folder")
        self._add_links(
            ("File…", partial(self._browse, self.file, "Arrays (*.npz *.npy)")),
            ("Folder…", partial(self._browse_folder, self.file)),
        )
        self.entries: dict[int, QLineEdit] = {}
        add_paged_rows(self._grid, self._inputs, self._add_input)
        self.scaling, self.is_bgr = _combo(list(image_input.SCALINGS), form.scaling), QCheckBox("BGR order")
        self.letterbox = QCheckBox("Letterbox")
        self.letterbox.setToolTip("If a picture has to be resized, keep its proportions")
        self.is_bgr.setChecked(form.is_bgr)
        self.letterbox.setChecked(form.letterbox)
        if any(len(sizes_or_symbols(info)) > 2 for info in self._inputs):
            self._add_row("Picture scale", self.scaling)
            self._add_boxes(self.is_bgr, self.letterbox)
        self._add_heading("Made-up inputs")
        self.sizes: dict[str, QLineEdit] = {}
        add_paged_rows(self._grid, list(self._usual_sizes), self._add_size)
        self.seed = self._add_field("Seed", form.base.seed or None, "0")

    def _add_input(self, info: ValueInfo, line: int) -> None:
        text, hint = self._form.entries.get(info.id, ""), f"{info.type or 'untyped'}: made up, or type values"
        self.entries[info.id] = field = self._add_field(info.name, text, hint, line)
        self._add_links(("File…", partial(self._browse, field, _FILTER)))

    def _add_size(self, symbol: str, line: int) -> None:
        hint = f"{self._usual_sizes[symbol]}, or another size that runs"
        self.sizes[symbol] = self._add_field(symbol, self._form.base.dims.get(symbol), hint, line)

    def _add_runtime(self) -> None:
        base = self._form.base
        self._add_heading("onnxruntime")
        self.provider = _combo([base.provider], base.provider)
        self.optimization = _combo(list(worker_session.OPTIMIZATIONS), base.optimization)
        self._add_row("Provider", self.provider)
        self._add_row("Optimization", self.optimization)
        self.library = self._add_field("Custom operators", base.library, "a shared library")
        self._add_links(
            ("File…", partial(self._browse, self.library, "Libraries (*.so *.dll *.dylib);;All files (*)"))
        )
        self.time_limit = self._add_field("Time limit", base.time_limit, "60 seconds; more for large models")

    def _add_providers(self, names: list[str]) -> None:
        self.provider.addItems([name for name in names if name != self._form.base.provider])

    def _read_form(self) -> RunForm:
        # The pages that were never shown keep what the form had.
        sizes = {symbol: self._form.base.dims.get(symbol) for symbol in self._usual_sizes}
        sizes |= {symbol: parse_number(field, int) for symbol, field in self.sizes.items()}
        entries = {info.id: self._form.entries.get(info.id, "") for info in self._inputs}
        entries |= {id_: field.text().strip() for id_, field in self.entries.items()}
        library = self.library.text().strip()
        base = RunSettings(
            dims={symbol: size for symbol, size in sizes.items() if size is not None},
            seed=parse_number(self.seed, int) or 0,
            provider=self.provider.currentText(),
            optimization=self.optimization.currentText(),
            library=library and str(input_files.parse_path(library)),
            time_limit=parse_number(self.time_limit, float),
        )
        return replace(
            self._form,
            entries=entries,
            file=self.file.text().strip(),
            scaling=self.scaling.currentText(),
            is_bgr=self.is_bgr.isChecked(),
            letterbox=self.letterbox.isChecked(),
            base=base,
        )

    def _try_form(self, form: RunForm) -> None:
        form.settings(self._model)


def _list_providers() -> list[str]:
    try:
        return worker.call(providers.available_providers)
    except worker.WorkerError:
        return []  # a run will say what is wrong


def _combo(items: list[str], current: str) -> QComboBox:
    combo = Dropdown()
    combo.addItems(items)
    combo.setCurrentText(current)
    return combo


def parse_number(field: QLineEdit, kind: type[N]) -> N | None:
    try:
        text = normalize_text(field.text())
        return kind(text) if text else None
    except ValueError:
        wanted = "a whole number" if kind is int else "a number, with a point for decimals"
        raise OnnxgraftError(f"{field.accessibleName()}: {field.text()!r} is not {wanted}.") from None
