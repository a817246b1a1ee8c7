"""The panel under the canvas: two short lists that are always there, and the pages that are asked for."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHBoxLayout, QSizePolicy, QStackedWidget, QTabBar, QVBoxLayout

from onnxgraft import model as api
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.panels.interface_changes import InterfaceChangeList
from onnxgraft.gui.panels.page import Page, RunAction
from onnxgraft.gui.panels.problems import ProblemList
from onnxgraft.gui.widgets import Link, Surface

_FINDINGS_SHARE = 0.27
_TARGET_WIDTH = 200  # pixels that the link keeps while the tabs scroll


class BottomPanel(Surface):
    finished = Signal()  # the keyboard should go back to the canvas
    room_requested = Signal()  # a page has come to the front, and needs more height than the lists

    def __init__(self, document: Document, run_action: RunAction) -> None:
        super().__init__("panel")
        self._document = document
        self.problems, self.changes = ProblemList(document), InterfaceChangeList(document)
        self.tabs, self._pages = QTabBar(expanding=False), QStackedWidget()
        self._pages.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        for short_list in (self.problems, self.changes):
            self._pages.addWidget(short_list)
            position = self.tabs.addTab(short_list.accessibleName())
            short_list.title_changed.connect(partial(self.tabs.setTabText, position))
            short_list.revealed.connect(self.finished)
        self._repair_all = Link(
            "Repair all", lambda: document.apply(api.Repair()), "Every repair that cannot change results"
        )
        self._fix_all = Link("Fix all", partial(run_action, "target.legalize"), "Legalize for the target")
        self._target_link = Link("", partial(run_action, "target.choose"), "Where the model is to run")
        head = QHBoxLayout()
        head.setSpacing(14)
        head.setContentsMargins(2, 0, 14, 0)
        head.addWidget(self.tabs)
        head.addStretch()
        head.addWidget(self._repair_all)
        head.addWidget(self._fix_all)
        head.addWidget(self._target_link)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addLayout(head)
        column.addWidget(self._pages, 1)
        self.tabs.currentChanged.connect(self._pages.setCurrentIndex)
        self._pages.currentChanged.connect(self._update_links)
        document.analysis.problems_changed.connect(self._update_links)
        document.target.changed.connect(self._update_links)
        self._update_links()

    @property
    def wanted_share(self) -> float:
        """The share of the height that the page in front needs, or 0 for a list that is short."""
        page = self._pages.currentWidget()
        if page is self.problems and self._document.target.choice.name:
            return _FINDINGS_SHARE
        return page.height_share if isinstance(page, Page) else 0

    def add_page(self, page: Page) -> None:
        self._pages.addWidget(page)
        self.tabs.addTab(page.title)

    def show_problems(self) -> None:
        self.tabs.setCurrentIndex(self._pages.indexOf(self.problems))
        self.room_requested.emit()

    def show_page(self, page: Page) -> None:
        self.tabs.setCurrentIndex(self._pages.indexOf(page))
        self.room_requested.emit()

    def _update_links(self) -> None:
        is_in_front = self._pages.currentWidget() is self.problems
        problems = self._document.analysis.problems
        self._repair_all.setVisible(is_in_front and any(problem.is_repairable for problem in problems))
        target = self._document.target
        self._target_link.setText(
            f"Target: {target.choice.label}" if target.choice.name else "Choose a target…"
        )
        self._target_link.setMinimumWidth(min(self._target_link.sizeHint().width(), _TARGET_WIDTH))
        self._target_link.setVisible(is_in_front)
        self._fix_all.setVisible(is_in_front and bool(target.problems))
