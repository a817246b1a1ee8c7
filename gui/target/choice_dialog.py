"""The dialog that chooses the target. It starts a runtime only once the choice is confirmed."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLayout,
    QLineEdit,
    QVBoxLayout,
    QWidget,
)

from onnxgraft.gui.completer import NameCompleter
from onnxgraft.gui.settings import TargetChoice
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Dropdown, Link, NameLine, Text
from onnxgraft.model.execution.target_names import (
    LIVE_TARGETS,
    TARGETS,
    TargetError,
    TargetName,
    parse_target,
)
from onnxgraft.model.graph.errors import result_or_message
from onnxgraft.model.targets.tables.built_in import list_table_versions

_NONE, _OWN_LIST = "", "list"
_INSTALLING = re.compile(r" `([^`]*pip install [^`]*)`\.$")
_WIDTH = 520  # pixels
_PROVIDERS = "CUDA", "Tensorrt", "CoreML", "Dml", "OpenVINO", "WebGpu", "Xnnpack"
_LIVE_NOTE = (
    "The real runtime runs the model after each edit, and its numbers are compared with onnxruntime's."
)
_TABLE_NOTE = "Each node is looked up in a table of operators and limits. Nothing has to be installed."
_NOTES = {
    _NONE: "With a target, Problems lists every node that would fail there or fall back to the CPU.",
    _OWN_LIST: "A text file with the operators that your target takes, one on each line, or a table in TOML.",
}


class TargetDialog(QDialog):
    def __init__(
        self, parent: QWidget, current: TargetChoice, chosen: Callable[[TargetChoice], None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Choose a target")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._chosen = chosen
        self.trial = LatestTask(self)
        self.target, self.version = Dropdown(maxVisibleItems=20), Dropdown()
        self.provider = NameLine(placeholderText="CPU, or another such as CUDA")
        self.python = NameLine(current.python, placeholderText="onnxgraft's own, or an environment of yours")
        self.file = NameLine(placeholderText="my-npu.txt")
        NameCompleter(self.provider, _PROVIDERS)
        self._note, self.refusal = Text(role="muted", wrap=True), Text(role="error", wrap=True)
        self.command = QLineEdit(readOnly=True)  # for copying, since a label may break a long path
        self.command.setAccessibleName("The command that installs it")
        self._form = QFormLayout(horizontalSpacing=12, verticalSpacing=8)
        self._python_row = self._with_browsing(self.python, "An environment's Python", "All files (*)")
        self._file_row = self._with_browsing(self.file, "A list of operators", "All files (*)")
        for label, field in (("Target", self.target), ("Version", self.version), ("Provider", self.provider)):
            self._form.addRow(label, field)
        self._form.addRow("Python", self._python_row)
        self._form.addRow("File", self._file_row)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.ok = buttons.addButton("Choose", QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self._confirm)
        buttons.rejected.connect(self.reject)
        self.finished.connect(lambda: self.trial.cancel())
        column = QVBoxLayout(self)
        column.setContentsMargins(18, 16, 18, 16)
        column.setSpacing(10)
        column.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        column.addWidget(Text(self.windowTitle(), "title"))
        column.addLayout(self._form)
        for widget in (self._note, self.refusal, self.command, buttons):
            widget.setFixedWidth(_WIDTH)
            column.addWidget(widget)
        self.ok.setDefault(True)
        self._list_targets()
        self.target.currentIndexChanged.connect(self._show_fields)
        for line in (self.provider, self.python, self.file):
            line.textChanged.connect(self._forget_trial)
        self.version.currentIndexChanged.connect(self._forget_trial)
        self._fill(current)

    def _list_targets(self) -> None:
        self.target.addItem("None", _NONE)
        for is_live in (True, False):
            self.target.insertSeparator(self.target.count())
            for name, kind in TARGETS.items():
                if (name in LIVE_TARGETS) == is_live:
                    self.target.addItem(f"{name} — {kind.about}", name)
        self.target.addItem("Your own list of operators", _OWN_LIST)

    def _with_browsing(self, field: QLineEdit, title: str, filters: str) -> QWidget:
        def browse() -> None:
            # An environment's Python is a link, and what it points at lacks the environment's packages.
            keeps_links = QFileDialog.Option.DontResolveSymlinks
            name, _ = QFileDialog.getOpenFileName(self, title, field.text(), filters, options=keeps_links)
            if name:
                field.setText(name)

        field.setAccessibleName(title)
        line = QWidget()
        row = QHBoxLayout(line)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(field, 1)
        row.addWidget(Link("File…", browse))
        return line

    def _fill(self, current: TargetChoice) -> None:
        name = result_or_message(parse_target, current.name)
        if isinstance(name, str):  # there is none, or its file is gone
            name = TargetName(path=Path(current.name) if current.name else None)
        self.target.setCurrentIndex(self.target.findData(_OWN_LIST if name.path else name.name))
        self._show_fields()
        self.version.setCurrentText(name.version)
        self.provider.setText(name.provider)
        self.file.setText(str(name.path or ""))

    def _show_fields(self) -> None:
        name = self.target.currentData()
        versions = list_table_versions(name) if name in TARGETS else []
        self.version.clear()
        self.version.addItems(versions[::-1])
        self._form.setRowVisible(self.version, bool(versions))
        self._form.setRowVisible(self.provider, name == "onnxruntime")
        self._form.setRowVisible(self._python_row, name in LIVE_TARGETS)
        self._form.setRowVisible(self._file_row, name == _OWN_LIST)
        self._note.setText(_NOTES.get(name) or (_TABLE_NOTE if versions else _LIVE_NOTE))
        self._forget_trial()

    def _forget_trial(self) -> None:
        self.trial.cancel()
        self._show_status("")

    def _show_status(self, text: str, role: str = "error") -> None:
        command = _INSTALLING.search(text)
        self.command.setText(command[1] if command else "")
        self.command.setVisible(bool(command))
        self.refusal.setText(_INSTALLING.sub(" this command:", text))
        self.refusal.set_role(role)
        self.refusal.setVisible(bool(text))

    def _confirm(self) -> None:
        def tried(outcome: TargetChoice | str) -> None:
            if isinstance(outcome, str):
                self._show_status(outcome)
            else:
                self.accept()
                self._chosen(outcome)

        name = self.target.currentData()
        provider = self.provider.text().strip() if name == "onnxruntime" else ""
        wanted = TargetName(name, provider, self.version.currentText())
        self._show_status("Asking the target…", "muted")
        work = partial(_try_target, wanted, self.python.text().strip(), self.file.text().strip())
        self.trial.request(partial(result_or_message, work), tried)


def _try_target(wanted: TargetName, python: str, file: str) -> TargetChoice:
    """The choice as it is remembered, with paths that do not depend on the folder or on the search path.

    Raises:
        TargetError: The target cannot be asked.
    """
    from onnxgraft.model.execution.runtimes.runtime import find_python, open_runtime
    from onnxgraft.model.execution.settings import RunSettings
    from onnxgraft.model.targets.opening import open_target
    from onnxgraft.model.verification.input_files import parse_path

    if wanted.name == _NONE:
        return TargetChoice()
    if wanted.is_live:
        choice = TargetChoice(str(wanted), python and find_python(str(parse_path(python))))
        with open_runtime(RunSettings(target=choice.name, python=choice.python)) as runtime:
            _ = runtime.installation
        return choice
    if wanted.name == _OWN_LIST and not file:
        raise TargetError("Choose the file that lists the operators.")
    choice = TargetChoice(str(parse_path(file).absolute() if wanted.name == _OWN_LIST else wanted))
    open_target(choice.name).close()
    return choice
