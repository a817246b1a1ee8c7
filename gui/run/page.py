"""The base of the pages that run the model: a headline, a few links, and a run in the background."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QHBoxLayout, QVBoxLayout, QWidget

from onnxgraft.gui.document.target_check import on_target
from onnxgraft.gui.panels.page import Page, PageContext
from onnxgraft.gui.run.dialog import RunDialog, find_usual_sizes
from onnxgraft.gui.run.form import RunForm, form_of, set_form
from onnxgraft.gui.settings import TargetChoice
from onnxgraft.gui.widgets import Link, Text, escape_mnemonics
from onnxgraft.model import Model, OnnxgraftError
from onnxgraft.model.execution.runner import RunError
from onnxgraft.model.execution.settings import RunSettings
from onnxgraft.model.graph.errors import CancelledError
from onnxgraft.model.graph.records import Node

T = TypeVar("T")
_MakeDialog = Callable[[QWidget, Model, RunForm, Callable[[RunForm, bool], None]], QDialog]


class RunResultPage(Page):
    """A subclass fills `column` and `links`, and implements `run_again` and `clear`.

    A link that is of no use for now is disabled, not hidden, so that the others stay under the pointer.
    """

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.model: Model | None = None  # the version that the results are for
        self._run = self.document.add_run()
        self._headline = "", "", ""  # its text, its role and the detail under it
        self.headline, self.detail = Text(wrap=True), Text(wrap=True)
        self.detail.setContentsMargins(14, 0, 14, 4)
        self.links = QHBoxLayout()
        self.links.setSpacing(14)
        self._stop_link = Link("Stop", self.stop)
        self._stop_link.setEnabled(False)
        self.links.addWidget(self._stop_link)
        self.links.addWidget(Link("Again", lambda: self.run_again()))
        self.links.addWidget(Link("Inputs…", self.configure))
        self.target_box = QCheckBox(self)
        self.target_box.hide()  # see `offer_target`
        head = QHBoxLayout()
        head.setContentsMargins(14, 4, 14, 2)
        head.setSpacing(18)
        head.addWidget(self.headline, 1)
        head.addLayout(self.links)
        head.setAlignment(self.links, Qt.AlignmentFlag.AlignTop)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(4)
        self.column.addLayout(head)
        self.column.addWidget(self.detail)
        self.document.site_changed.connect(self._show_headline)

    def offer_target(self) -> None:
        """Add the box with which the page's runs go to the target, for as long as that is a live one."""
        self.links.insertWidget(0, self.target_box)
        self.target_box.clicked.connect(lambda: self.run_again())
        self.document.target.changed.connect(self._update_target_box)
        self._update_target_box()

    def _update_target_box(self) -> None:
        choice = self.document.target.choice
        self.target_box.setText(escape_mnemonics(f"On {choice.label}"))
        self.target_box.setVisible(choice.is_live)
        self.target_box.setChecked(self.target_box.isChecked() and choice.is_live)

    def run_again(self) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    @property
    def form(self) -> RunForm:
        return form_of(self.document)

    @property
    def is_current(self) -> bool:
        """Whether the results are for the model as it is. If not, they must not move the selection."""
        return self.model is self.document.model

    def configure(self) -> None:
        """Open the dialog for inputs and settings."""
        document = self.document

        def ask(usual_sizes: Mapping[str, int]) -> None:
            self.ask_for_form(partial(RunDialog, usual_sizes=usual_sizes), self.run_again)

        document.run("Preparing", lambda: find_usual_sizes(document.model), ask, document.failure.emit)

    def ask_for_form(self, make_dialog: _MakeDialog, start: Callable[[], None]) -> None:
        """Open a dialog on the tab's form after the queued edits. Its main button also calls `start`."""

        def chosen(form: RunForm, starts: bool) -> None:
            set_form(self.document, form)
            self.on_form_chosen()
            if starts:
                start()

        self.document.when_idle(lambda: make_dialog(self, self.document.model, self.form, chosen).open())

    def on_form_chosen(self) -> None:
        """Called when the user has confirmed a dialog of `ask_for_form`."""

    def start_run(
        self,
        activity: str,
        work: Callable[[Model, RunSettings], T],
        done: Callable[[T], None],
        *,
        request: object = None,
    ) -> None:
        """Start `work` in the background, on the model as it is after the queued edits.

        It takes the place of the page's run that is under way. But if that has an equal `request`, which says
        what was asked for, and the same model and settings, it just goes on. An error goes into the headline,
        and a note on each picture that was resized goes under the headline that `done` has set.
        """

        def read_and_work(model: Model, form: RunForm, target: TargetChoice | None) -> tuple[T, list[str]]:
            settings, notes = form.read(model)
            return work(model, on_target(settings, target) if target else settings), notes

        def finished(outcome: tuple[T, list[str]]) -> None:
            found, notes = outcome
            self._stop_link.setEnabled(False)
            done(found)
            text, role, detail = self._headline
            self.set_headline(text, role, " ".join([detail, *notes]).strip())

        def start() -> None:
            self.model = model = self.document.model
            form, target = self.form, self.document.target.choice if self.target_box.isChecked() else None
            self._run.start(
                activity,
                lambda: read_and_work(model, form, target),
                finished,
                self._show_error,
                request=None if request is None else (activity, request, id(model), id(form), target),
            )
            self._stop_link.setEnabled(True)
            self.set_headline(f"{activity}…", "muted")

        self.document.when_idle(start)

    def stop(self) -> None:
        """Stop the run that is under way, if there is one."""
        if self._run.is_busy:
            self._run.drop()
            self._show_error(CancelledError("Cancelled."))

    def show_result_of(self, model: Model) -> None:
        """Make way for a result that was found elsewhere, for this version of the model."""
        self.stop()
        self.model = model

    def _show_error(self, error: OnnxgraftError) -> None:
        self._stop_link.setEnabled(False)
        self.clear()
        if isinstance(error, CancelledError):
            self.model = None  # there is no result that could be out of date
        self.set_headline(str(error), "muted" if isinstance(error, CancelledError) else "error")
        if isinstance(error, RunError) and self.is_current:
            self.reveal_node(error.node)

    def set_headline(self, text: str, role: str = "", detail: str = "") -> None:
        self._headline = text, role, detail
        self._show_headline()

    def _show_headline(self) -> None:
        text, role, detail = self._headline
        if self._run.is_busy and not self.is_current:
            text = f"{self._run.activity}… The model has changed since this began."
        elif self.model and not self.is_current:
            text, role = f"Out of date: the model has changed since. It was: {text}", "muted"
        self.headline.setText(text)
        # The last detail's room is kept during a run, so that what is under it does not jump up and back.
        keeps_room = self._run.is_busy and self.detail.isVisible()
        self.detail.setMinimumHeight(self.detail.height() if keeps_room else 0)
        self.detail.setText(detail)
        self.detail.setVisible(bool(detail) or keeps_room)
        self.headline.set_role(role)

    def reveal_node(self, node: Node | None) -> None:
        """Select the node on the canvas, in whichever graph still has it."""
        if node:
            self.reveal_nodes([node.id])
