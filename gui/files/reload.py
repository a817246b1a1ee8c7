"""Opening a file again and carrying edits over to it: after another program changed it, or after a crash.

The edits are replayed in a new tab, and the old tab is closed only when that has worked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from onnxgraft.gui.files.commands import FileCommands, describe_change
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import message_box
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.gui.workspace.workspace import Workspace
from onnxgraft.model import EditError, FileError, Model
from onnxgraft.model.files.external_data import external_data_errors, list_external_data, relocated_files
from onnxgraft.model.files.sources import stamp_of
from onnxgraft.model.files.version_check import newer_version_warning
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.formatting import pluralize

if TYPE_CHECKING:
    from onnxgraft.model import Edit
    from onnxgraft.model.edits.edit import Result

# Files are polled: Qt's watcher loses a file that is replaced, and hears nothing on network drives.
_POLL_INTERVAL = 700  # milliseconds


class _ReplayedStep(NamedTuple):
    edit: Edit
    before: Model
    result: Result


class _Replay(NamedTuple):
    steps: list[_ReplayedStep]
    failures: list[str]  # a message for each edit that was left out


def _replay_edits(model: Model, edits: Sequence[Edit], is_accepted: bool) -> _Replay:
    replay = _Replay([], [])
    for done, edit in enumerate(edits):
        progress.report(done, len(edits))
        try:
            result = edit.run(model)
        except (EditError, FileError) as error:
            replay.failures.append(f"{edit.describe()}: {error}"[:300])
            continue
        if result.objections and is_accepted:
            edit, result = edit.forced(), result.without_objections()
        replay.steps.append(_ReplayedStep(edit, model, result))
        model = result.model
    return replay


class Reloader:
    """Watches the files of the tab that is in front, and offers what to do when they change or go missing."""

    def __init__(self, window: QWidget, workspace: Workspace, files: FileCommands) -> None:
        self._window, self._workspace, self._files = window, workspace, files
        self._polled_state: object = None
        self._polls_unchanged = 0  # how many polls in a row have found that state
        files.opened.connect(self._warn_about_file)
        files.found_open.connect(self._offer_reload_if_changed)
        timer = QTimer(window, interval=_POLL_INTERVAL)
        timer.timeout.connect(self._poll)
        timer.start()

    def _poll(self) -> None:
        tab = self._workspace.tab
        if not tab or not tab.document.has_file or tab.document.task:
            return
        path = tab.document.path
        is_gone = not stamp_of(path)
        state = path, tab.document.changed_on_disk, is_gone
        self._polls_unchanged = self._polls_unchanged + 1 if state == self._polled_state else 1
        self._polled_state = state
        if self._polls_unchanged != 2:  # by the second, the other program seems to have finished writing
            return
        if is_gone:
            save = partial(self._files.save_as, tab)
            tab.banner.warn(f"{path.name} has been moved or deleted.", {"Save as…": save})
        else:
            self._offer_reload_if_changed(tab)

    def _offer_reload_if_changed(self, tab: Tab) -> None:
        changed = tab.document.changed_on_disk
        if not changed:
            return
        links = {"Reload": partial(self._files.reload, tab)}
        if tab.document.steps:
            links["Reload and replay my edits"] = partial(self.reload_with_edits, tab)
        tab.banner.warn(describe_change(changed), links)

    def reload_with_edits(self, tab: Tab) -> None:
        def start() -> None:
            edits = [step.edit for step in tab.document.steps]
            unsaved = tab.document.unsaved_edits or []
            if 0 < len(unsaved) < len(edits):  # only the user knows whether the new file has the saved ones
                answer = self._ask(
                    "Some of these edits were saved. Which should be replayed?",
                    "For a fresh export, all. If the new file came from what you saved, the unsaved ones.",
                    f"All {len(edits)}",
                    f"The {len(unsaved)} unsaved",
                )
                if answer is None:
                    return
                edits = (edits, unsaved)[answer]
            self.replay(tab.document.path, edits, instead_of=tab)

        tab.document.when_idle(start)

    def _warn_about_file(self, tab: Tab) -> None:
        """Warn of unreadable external data or a version that is too new, once the first frame is painted."""
        model = tab.document.opened

        def warn(errors: list[str]) -> None:
            messages = errors[:1]
            if too_new := newer_version_warning(model):
                messages.append(too_new)
            if messages and tab in self._workspace.tabs:
                links = {"Locate…": partial(self.locate_external_data, tab)} if errors else {}
                tab.banner.warn(" ".join(messages), links)

        def check() -> None:
            LatestTask(tab.canvas, can_wait=True).request(lambda: external_data_errors(model), warn)

        tab.canvas.painted.connect(check, Qt.ConnectionType.SingleShotConnection)
        tab.canvas.update()

    def locate_external_data(self, tab: Tab) -> None:
        """Ask for one missing file of external data, and look for the others in the same folder."""
        document, edits = tab.document, tab.document.unsaved_edits
        missing = {
            data.location: PureWindowsPath(data.location).name
            for data in list_external_data(document.opened)
            if data.read_error
        }
        if not missing:
            tab.banner.inform("No external data is missing.")
            return
        if edits is None or document.changed_on_disk:
            tab.banner.warn(
                "Save or reload the model first: this tab does not follow from its file any more."
            )
            return
        first_location, first_name = next(iter(missing.items()))
        folder = str(document.path.parent)
        chosen, _ = QFileDialog.getOpenFileName(self._window, f"Locate {first_name}", folder)
        if chosen:
            found = relocated_files(document.opened, document.path)
            found |= {location: Path(chosen).parent / name for location, name in missing.items()}
            found[first_location] = Path(chosen)
            self.replay(document.path, edits, side_files=found, instead_of=tab, then=_confirm_located)

    def replay(
        self,
        path: Path,
        edits: Sequence[Edit],
        *,
        unsaved: Model | None = None,
        side_files: Mapping[str, Path] | None = None,
        instead_of: Tab | None = None,
        then: Callable[[Tab], object] = lambda tab: None,
        is_accepted: bool = False,
    ) -> None:
        """Open a new tab, as `Document.open` does, and apply the edits in it.

        Args:
            instead_of: The tab to close if all goes well. It stays if the user has gone on editing it.
            then: Gets the new tab if all goes well.
            is_accepted: The user made these edits on this very model, and is not asked about errors again.
        """
        workspace = self._workspace
        old_model = instead_of.document.model if instead_of else None
        tab = workspace.add_tab(path)
        document = tab.document

        def give_up(message: str = "") -> None:
            workspace.remove_tab(tab)
            if instead_of and instead_of in workspace.tabs:
                workspace.show_tab(instead_of)
            self._files.show_error("The edits were not replayed. They are still kept.", message)

        def replayed(replay: _Replay) -> None:
            if replay.failures and not self._ask_to_leave_out(replay.failures, len(edits), path):
                give_up()
                return
            for step in replay.steps:
                document.apply(step.edit, tried=(step.before, step.result))
            document.when_idle(finish)

        def finish() -> None:
            if instead_of and instead_of in workspace.tabs:
                old = instead_of.document
                if old.model is old_model or not old.is_modified:
                    workspace.replace_tab(instead_of, tab)
            tab.banner.inform(f"Replayed {pluralize(len(document.steps), 'edit')}." if edits else "")
            then(tab)
            self._warn_about_file(tab)

        document.open(lambda: None, give_up, unsaved, side_files)
        document.run(
            "Replaying", lambda: _replay_edits(document.opened, edits, is_accepted), replayed, give_up
        )

    def _ask_to_leave_out(self, failures: list[str], total: int, path: Path) -> bool:
        headline = f"{len(failures)} of {pluralize(total, 'edit')} cannot be replayed on {path.name}."
        return self._ask(headline, "\n".join(failures[:5]), "Leave them out") is not None

    def _ask(self, headline: str, details: str, *choices: str) -> int | None:
        """Returns the position of the choice that the user made, or None for Cancel."""
        box = message_box(self._window, headline, details)
        chosen: list[int] = []
        for position, choice in enumerate(choices):
            button = box.addButton(choice, QMessageBox.ButtonRole.AcceptRole)
            button.clicked.connect(lambda _=False, position=position: chosen.append(position))
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.exec()
        return chosen[0] if chosen else None


def _confirm_located(tab: Tab) -> None:
    tab.banner.inform("The weights are found. Save the model, so that other programs find them too.")
