"""The main window. It makes the workspace, the file commands and the menus, and connects them."""

from pathlib import Path

from PySide6.QtCore import QSize, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication, QShowEvent
from PySide6.QtWidgets import QMainWindow, QStackedWidget

from onnxgraft.gui import theme
from onnxgraft.gui.actions.action import ActionContext
from onnxgraft.gui.actions.menus import Menus
from onnxgraft.gui.canvas.controller import DrawPhase
from onnxgraft.gui.canvas.view_state import CardDetails
from onnxgraft.gui.files.commands import FileCommands
from onnxgraft.gui.files.reload import Reloader
from onnxgraft.gui.panels.search import Search
from onnxgraft.gui.panels.welcome import Welcome
from onnxgraft.gui.settings import Settings
from onnxgraft.gui.tasks import DebounceTimer
from onnxgraft.gui.workspace.status_bar import StatusBar
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.gui.workspace.window_state import WindowState
from onnxgraft.gui.workspace.workspace import Workspace

_DEFAULT_SIZE = QSize(1500, 940)
_FRAME = QSize(8, 40)  # room for the title bar and borders that the system adds


class Window(QMainWindow):
    def __init__(self, *, remembers_files: bool = True, flat: bool = False) -> None:
        """Without `remembers_files`, the user's recent files, target and panels' sizes are left alone."""
        super().__init__()
        self._remembers_files = remembers_files
        self.settings = Settings()
        theme.apply(self.settings.theme)
        self.resize((self.screen().availableSize() - _FRAME).boundedTo(_DEFAULT_SIZE))
        self.update_timer = DebounceTimer(self, self._update)

        state = WindowState(self, self.settings.layout if remembers_files else {})
        self.workspace = workspace = Workspace(state, self._make_tab, self.settings.is_grouped and not flat)
        self.welcome: Welcome | None = None
        self._center = QStackedWidget()  # the workspace, or the welcome page while there is no tab
        self._center.addWidget(workspace)
        self.setCentralWidget(self._center)
        self.status = StatusBar(workspace)
        self.setStatusBar(self.status)
        self.files = FileCommands(self, workspace, self.settings, remembers_files=remembers_files)
        self.reloader = Reloader(self, workspace, self.files)
        self.search = Search(self, lambda: workspace.document)
        context = ActionContext(self, self.settings, workspace, self.files, self.reloader, self.search)
        self.menus = Menus(context, self.choose_theme)
        self.search.commands = self.menus.commands

        self.search.finished.connect(workspace.focus_canvas)
        workspace.tab_switched.connect(self._on_tab_switched)
        workspace.tab_bar.tabCloseRequested.connect(self._close_tab_at)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._restyle)
        self.setAcceptDrops(True)
        self._update()

    def choose_theme(self, choice: str) -> None:
        self.settings.theme = choice
        self._restyle()

    def _restyle(self) -> None:
        theme.apply(self.settings.theme)
        self.menus.restyle()

    def _make_tab(self, path: Path) -> Tab:
        tab = Tab(path, self, self.menus.trigger, self.files.choose_model, self.workspace.open_documents)
        tab.controller.hide_quantizers(self.settings.hides_quantizers)
        tab.controller.show_details(CardDetails(*self.settings.card_details))
        document = tab.document
        if self._remembers_files:
            document.target.choose(self.settings.target)
        for signal in (
            document.state_changed,
            document.selection_changed,
            document.analysis.types_changed,
            document.analysis.problems_changed,
            document.target.changed,
        ):
            signal.connect(self._request_update)
        tab.canvas.painted.connect(self.update_timer.flush)
        tab.canvas.camera_changed.connect(self.status.refresh)
        tab.canvas.menu_requested.connect(self.menus.show_context_menu)
        tab.outline.menu_requested.connect(self.menus.show_context_menu)
        return tab

    def _close_tab_at(self, position: int) -> None:
        self.files.close(self.workspace.tabs[position])

    def _on_tab_switched(self) -> None:
        if self.welcome:
            self._center.removeWidget(self.welcome)
            self.welcome.deleteLater()
            self.welcome = None
        if self.workspace.tab:
            self.workspace.focus_canvas()
        else:
            self.welcome = Welcome(self.files.browse, self.files.new, self.files.open, self.settings.recent)
            self._center.setCurrentIndex(self._center.addWidget(self.welcome))
        self._update()

    def _request_update(self) -> None:
        """Update the titles, menus and status bar, but only after the canvas has drawn the change."""
        tab = self.workspace.tab
        if tab and tab.canvas.scene and tab.controller.phase is not DrawPhase.SHOWN:
            self.menus.refresh_history()  # the next key may be on its way
            self.update_timer.request()
        else:
            self._update()

    def _update(self) -> None:
        self.update_timer.stop()
        self.workspace.update_titles()
        self.search.setEnabled(self.workspace.document is not None)
        self.menus.refresh()
        self.status.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        if not self.workspace.tab and not self.welcome:  # a launch with a model never needs the welcome page
            self._on_tab_switched()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self.files.open(Path(url.toLocalFile()))

    def closeEvent(self, event: QCloseEvent) -> None:
        """Close the tabs with changes first and one at a time, so that Cancel leaves the others open."""
        workspace = self.workspace
        workspace.focus_canvas()
        for tab in workspace.tabs:
            if tab.document.is_open and (tab.document.is_modified or tab.document.task):
                event.ignore()
                self.files.close(tab, lambda: QTimer.singleShot(0, self.close))
                return
        event.accept()
        if self._remembers_files:
            self.settings.layout = workspace.window_state.states
        for tab in workspace.tabs[:]:
            workspace.remove_tab(tab)
