"""Opening, saving and closing files, with the questions that keep work from being lost."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from onnxgraft import model as api
from onnxgraft import resources
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.settings import Settings
from onnxgraft.gui.widgets import message_box
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.gui.workspace.workspace import Workspace
from onnxgraft.model import Model, Problem
from onnxgraft.model.files.external_data import canonical_model_path, external_payloads
from onnxgraft.model.files.load import load
from onnxgraft.model.graph.formatting import join_words, pluralize
from onnxgraft.model.graph.records import Graph, Opset

_NOT_OPENED, _NOT_SAVED = "A file could not be opened.", "The model was not saved."
_MAX_ERRORS_IN_A_BOX, _MAX_SAVE_WARNINGS = 8, 3
_Button = QMessageBox.StandardButton


def describe_change(files: Iterable[Path]) -> str:
    return f"Another program has changed {join_words((path.name for path in files), 3)}."


def _do_nothing() -> None:
    pass


def _announce(document: Document, path: Path, warnings: list[str]) -> None:
    """Say what a save has written."""
    from onnxgraft.model.files.save import describe_saved

    shown, rest = warnings[:_MAX_SAVE_WARNINGS], warnings[_MAX_SAVE_WARNINGS:]
    message = " ".join([f"Saved {describe_saved(path)}.", *shown, f"({len(rest):,} more.)" if rest else ""])
    (document.warning if warnings else document.info).emit(message.rstrip())


def _empty_model() -> Model:
    """A model without nodes, at the latest versions that every supported onnxruntime loads."""
    return Model(Graph("main"), ir_version=10, opsets=(Opset("", 21),), producer="onnxgraft")


def _reasons_not_to_save(
    document: Document, path: Path, problems: list[Problem]
) -> Iterator[tuple[str, str]]:
    """A headline and details for each thing that the user must agree to first."""
    if path == document.path and (changed := document.changed_on_disk):
        yield (
            describe_change(changed),
            "Saving would discard its changes. File › Reload and replay my edits keeps both.",
        )
    if errors := [str(problem)[:300] for problem in problems if problem.is_error]:
        yield f"The model has {pluralize(len(errors), 'error')}, so it may not run.", "\n".join(errors[:3])


class FileCommands(QObject):
    opened = Signal(object)  # a tab, once its file has been read
    found_open = Signal(object)  # the tab of a file that the user asked to open again
    failed = Signal(str)  # why a file was not opened or saved

    def __init__(
        self, window: QWidget, workspace: Workspace, settings: Settings, *, remembers_files: bool
    ) -> None:
        super().__init__(window)
        self._window, self._workspace, self._settings = window, workspace, settings
        self._remembers_files = remembers_files
        self._error_boxes: dict[str, QMessageBox] = {}  # those that are open, by headline

    def new(self) -> None:
        tab = self._workspace.add_tab(self._unused_path(self._recent_folder(), "untitled"))

        def opened() -> None:
            tab.document.saved = tab.document.model  # so far, there is nothing to lose

        tab.document.open(opened, tab.banner.fail, _empty_model())

    def browse(self) -> None:
        from onnxgraft.gui.dialogs.files import MODEL_FILTER

        folder = str(self._recent_folder())
        names, _ = QFileDialog.getOpenFileNames(self._window, "Open a model", folder, MODEL_FILTER)
        for name in names:
            self.open(Path(name))

    def open(self, path: Path) -> Tab:
        """Open a file in a new tab, or go to the tab that has it."""
        path = canonical_model_path(path)
        if existing := self._tab_of(path):
            self._workspace.show_tab(existing)
            self.found_open.emit(existing)
            return existing
        tab = self._workspace.add_tab(path)

        def opened() -> None:
            self._remember(path)
            self.opened.emit(tab)

        def failed(message: str) -> None:
            self._workspace.remove_tab(tab)
            self.show_error(_NOT_OPENED, message)

        tab.document.open(opened, failed)
        return tab

    def open_unsaved(self, model: Model, beside: Path) -> None:
        """Open a tab for a model that has no file yet. It is named after the file `beside`."""
        tab = self._workspace.add_tab(self._part_path(beside))
        tab.document.open(_do_nothing, tab.banner.fail, model)

    def choose_model(self, document: Document, then: Callable[[Path, Model], None], title: str) -> None:
        """Ask for a second model and read it in the document's queue, without opening a tab."""
        from onnxgraft.gui.dialogs.files import MODEL_FILTER

        name, _ = QFileDialog.getOpenFileName(self._window, title, str(self._recent_folder()), MODEL_FILTER)
        if name:
            on_error = partial(self.show_error, _NOT_OPENED)
            document.run("Opening", lambda: load(name), partial(then, Path(name)), on_error)

    def reload(self, tab: Tab) -> None:
        path = tab.document.path
        self.close(tab, lambda: self.open(path))

    def save(self, tab: Tab, then: Callable[[], object] = _do_nothing) -> None:
        if tab.document.has_file:
            self._save_to(tab, tab.document.path, then)
        else:
            self.save_as(tab, then)

    def save_as(self, tab: Tab, then: Callable[[], object] = _do_nothing) -> None:
        document = tab.document
        if answer := self._ask_model_path(document.path, document.model, document.external_data):
            self._save_to(tab, answer[0], then, external_data=answer[1], is_announced=True)

    def export(self, document: Document, model: Model) -> None:
        """Write a model that was made from the document's. The document stays as it is."""
        if answer := self._ask_model_path(self._part_path(document.path), model):
            path, external_data = answer
            work = partial(api.save, model, path, external_data=external_data)
            document.run(
                "Saving", work, partial(_announce, document, path), partial(self.show_error, _NOT_SAVED)
            )

    def close(self, tab: Tab, then: Callable[[], object] = _do_nothing) -> None:
        """Close the tab once its work is done and the user agrees, and only then go on."""
        document = tab.document

        def remove() -> None:
            self._workspace.remove_tab(tab)
            then()

        def ask() -> None:
            answer = self._ask_to_save_changes(tab) if document.is_modified else _Button.Discard
            if answer == _Button.Save:
                self.save(tab, lambda: self.close(tab, then))
            elif answer == _Button.Discard:
                remove()

        if document.is_open:
            tab.canvas.setFocus()  # commits a name that is still being typed
            document.when_idle(ask)
        else:
            remove()

    def show_error(self, headline: str, message: str) -> None:
        """Show an error. The latest few with one headline share a box, as when many files are dropped."""
        if not message:
            return
        self.failed.emit(message)
        if box := self._error_boxes.get(headline):
            messages = [*box.informativeText().split("\n\n"), message]
            box.setInformativeText("\n\n".join(messages[-_MAX_ERRORS_IN_A_BOX:]))
        else:
            box = self._error_boxes[headline] = message_box(self._window, headline, message)
            box.finished.connect(lambda: self._error_boxes.pop(headline, None))
            box.open()

    def _save_to(
        self,
        tab: Tab,
        path: Path,
        then: Callable[[], object],
        *,
        external_data: bool | None = None,
        is_announced: bool = False,
    ) -> None:
        def saved(problems: list[Problem], warnings: list[str]) -> None:
            self._remember(path)
            if errors := sum(problem.is_error for problem in problems):
                warnings = [f"It has {pluralize(errors, 'error')}.", *warnings]
            if is_announced or warnings:
                _announce(tab.document, path, warnings)
            then()

        def failed(message: str) -> None:
            self.show_error(_NOT_SAVED, message and f"{message} Your edits are still here.")

        def checked(problems: list[Problem]) -> None:
            for headline, details in _reasons_not_to_save(tab.document, path, problems):
                if not self._ask_to_save_anyway(headline, details):
                    return
            tab.banner.hide()
            tab.document.save(path, partial(saved, problems), failed, external_data)

        if path != tab.document.path and self._tab_of(path):
            self.show_error(_NOT_SAVED, f"{path} is open in another tab. Close that one first.")
            return
        tab.canvas.setFocus()  # commits a name that is still being typed
        tab.document.with_problems(checked)

    def _ask_model_path(
        self, suggested: Path, model: Model, external_data: bool | None = None
    ) -> tuple[Path, bool | None] | None:
        from onnxgraft.gui.dialogs.files import ask_model_path

        if suggested.parent == canonical_model_path(resources.EXAMPLE).parent:  # inside the program
            suggested = self._recent_folder() / suggested.name
        is_external = bool(external_payloads(model)) if external_data is None else external_data
        return ask_model_path(self._window, suggested, is_external=is_external)

    def _ask_to_save_anyway(self, headline: str, details: str) -> bool:
        box = message_box(self._window, f"{headline} Save anyway?", details)
        box.setStandardButtons(_Button.Save | _Button.Cancel)
        box.setDefaultButton(_Button.Cancel)
        return box.exec() == _Button.Save

    def _ask_to_save_changes(self, tab: Tab) -> int:
        """Returns the button that was pressed: Save, Discard or Cancel."""
        self._workspace.show_tab(tab)
        question = f"Save the changes to {tab.document.path.name}?"
        box = message_box(self._window, question, "They are lost otherwise.")
        box.setStandardButtons(_Button.Save | _Button.Discard | _Button.Cancel)
        box.setDefaultButton(_Button.Save)
        return box.exec()

    def _tab_of(self, path: Path) -> Tab | None:
        return next((tab for tab in self._workspace.tabs if tab.document.path == path), None)

    def _part_path(self, whole: Path) -> Path:
        """A path for a model that was cut out of the file `whole`."""
        return self._unused_path(whole.parent, f"{whole.stem}_part")

    def _unused_path(self, folder: Path, stem: str) -> Path:
        """A path that no file and no tab has, with a number after the stem if need be."""
        paths = (folder / f"{stem}{number or ''}.onnx" for number in itertools.count())
        return next(path for path in paths if not self._tab_of(path) and not path.exists())

    def _remember(self, path: Path) -> None:
        if self._remembers_files and path != canonical_model_path(resources.EXAMPLE):
            self._settings.add_recent(path)

    def _recent_folder(self) -> Path:
        recent = self._settings.recent
        return recent[0].parent if recent else Path.cwd()
