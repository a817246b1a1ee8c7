"""Everything about the selected node or value, or about the graph when nothing is selected."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QScrollArea

from onnxgraft.gui.document.document import Document
from onnxgraft.gui.panels.inspector import graph_page
from onnxgraft.gui.panels.inspector.field import Field
from onnxgraft.gui.panels.inspector.form import Form
from onnxgraft.gui.panels.page import RunAction
from onnxgraft.gui.tasks import DEBOUNCE_DELAY, FRAME_PAUSE, DebounceTimer, LatestTask, pause_background
from onnxgraft.model.graph.errors import result_or_message

if TYPE_CHECKING:
    from onnxgraft.gui.panels.inspector.several_page import Survey

_FIRST_DELAY = 1500  # milliseconds
_TIME_SLICE = 0.02  # seconds; making all of a page's widgets at once would freeze the window


class Inspector(QScrollArea):
    finished = Signal()  # the keyboard should go back to the canvas

    def __init__(self, document: Document, run_action: RunAction) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._document = document
        self._shown = document.site, document.selection
        self._fetching, self._surveying = LatestTask(self), LatestTask(self)
        self._survey: Survey | None = None
        self.form = Form(document, run_action)
        self.setWidget(self.form)
        self.update_timer = DebounceTimer(self, lambda: self._rebuild(_TIME_SLICE))
        self.form.finished.connect(self.finished)
        self.form.field_entered.connect(self._go_on)
        self.form.expanded.connect(self._rebuild)
        document.selection_changed.connect(self._request_update)
        document.analysis.remarks_changed.connect(self._request_update)
        document.analysis.types_changed.connect(self._refresh)

    @property
    def is_busy(self) -> bool:
        return self._fetching.is_busy or self._surveying.is_busy or self.update_timer.isActive()

    def _request_update(self) -> None:
        # The first page makes its widgets, which takes three times as long beside a running layout.
        is_first_page = self.isVisible() and not self.form.controls
        self.update_timer.request(_FIRST_DELAY if is_first_page else DEBOUNCE_DELAY)
        if self.isAncestorOf(self.window().focusWidget()):  # the next key must find the page up to date
            self.update_now()

    def update_now(self) -> None:
        if self.update_timer.isActive():
            self.update_timer.stop()
            self._rebuild()

    def start_renaming(self) -> None:
        self.update_now()
        if self.form.fields:
            self.ensureWidgetVisible(self.form.fields[0])
            self.form.fields[0].start()

    def start_at(self, *headings: str) -> None:
        """Give the keyboard to the first field under one of these headings, or else to its link."""
        self.update_now()
        under = [control for (heading, _, _), control in self.form.controls.items() if heading in headings]
        if control := max(under, key=lambda control: isinstance(control, Field), default=None):
            self.ensureWidgetVisible(control, 0, 160)
            (control.focusProxy() or control).setFocus(Qt.FocusReason.TabFocusReason)

    def start_at_missing(self) -> bool:
        """Give the keyboard to the first other field that a node cannot do without, if one is empty."""
        self.update_now()
        focus = self.window().focusWidget()
        for field in self.form.fields:
            if field.is_missing and field.line is not focus:
                self.ensureWidgetVisible(field, 0, 160)
                field.start()
                return True
        return False

    def _go_on(self) -> None:
        if not self.start_at_missing():
            self.finished.emit()

    def _refresh(self) -> None:
        self.form.refresh()
        self._fetch_schemas()

    def _fetch_schemas(self) -> None:
        """Fetch the operators' schemas from the worker. Until then, a node's page shows only what it has."""
        from onnxgraft.model.operators import schemas

        def ended(_: object) -> None:
            if self._document.selection.nodes and schemas.is_ready():
                self._rebuild()

        if not schemas.is_ready() and not self._fetching.is_busy:
            self._fetching.request(partial(result_or_message, schemas.catalogue), ended)

    def _is_same_subject(self) -> bool:
        """Whether the page is still about the same thing, which an edit may have renamed."""
        (site, old), document = self._shown, self._document
        new, is_edited = document.selection, site.model is not document.model
        is_renamed = is_edited and old.nodes == new.nodes and len(old) == len(new)
        return site.graph.id is document.site.graph.id and (old == new or is_renamed)

    def _rebuild(self, seconds: float = inf) -> None:
        is_same = self._is_same_subject()
        self._shown = self._document.site, self._document.selection
        if not self.form.fill(self._fill_page, is_same_subject=is_same, seconds=seconds):
            pause_background(FRAME_PAUSE)
            self.update_timer.start(1)
        if not is_same:
            self.verticalScrollBar().setValue(0)

    def _current_survey(self) -> Survey | None:
        """What is known of the selected nodes. Very many are surveyed in the background, and shown later."""
        from onnxgraft.gui.panels.inspector.several_page import survey

        selected = self._document.selected

        def keep(found: Survey) -> None:
            self._survey = found
            if selected.is_large:
                self.update_timer.start(0)

        if not (self._survey and self._survey.is_current_for(selected)):
            self._survey = None
            self._surveying.answer(partial(survey, selected), keep, is_slow=selected.is_large)
        return self._survey

    def _fill_page(self, form: Form) -> None:
        document, selection = self._document, self._document.selection
        if selection:
            self._fill_for_selection(form)
        elif document.site.is_main:
            graph_page.fill_for_model(form)
        else:
            graph_page.fill_for_subgraph(form)

    def _fill_for_selection(self, form: Form) -> None:
        from onnxgraft.gui.panels.inspector import node_page, several_page, value_page

        document, selection = self._document, self._document.selection
        if selection.nodes:
            self._fetch_schemas()
        if len(selection) > 1:
            several_page.fill_for_several(form, self._current_survey())
        elif selection.nodes:
            node_page.fill_for_node(form, document.selected.nodes[0])
        else:
            value_page.fill_for_value(form, *selection.values)
