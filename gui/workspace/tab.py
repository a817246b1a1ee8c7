"""A document with its own canvas and panels, so that no panel ever has to be pointed at another document."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from PySide6.QtCore import QObject, Qt
from PySide6.QtWidgets import QSplitter, QVBoxLayout, QWidget

from onnxgraft.gui.background_imports import make_room_for_qt_classes
from onnxgraft.gui.canvas.controller import DrawPhase, SceneController
from onnxgraft.gui.canvas.editor import CanvasEditor
from onnxgraft.gui.canvas.legend import Legend
from onnxgraft.gui.canvas.placement import PlacementColours
from onnxgraft.gui.canvas.side_by_side import SideBySide
from onnxgraft.gui.canvas.view import Canvas
from onnxgraft.gui.dialogs.confirm_new_errors import ask_to_accept_errors
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.tensor_ref import TensorRef
from onnxgraft.gui.panels.banner import Banner
from onnxgraft.gui.panels.bottom_panel import BottomPanel
from onnxgraft.gui.panels.breadcrumb import Breadcrumb
from onnxgraft.gui.panels.history import History
from onnxgraft.gui.panels.inspector.inspector import Inspector
from onnxgraft.gui.panels.outline import Outline
from onnxgraft.gui.panels.page import ChooseModel, Page, PageContext, RunAction
from onnxgraft.gui.tasks import FRAME_PAUSE, pause_background
from onnxgraft.gui.widgets import Surface, Text
from onnxgraft.model import Model, Problem

if TYPE_CHECKING:
    from onnxgraft.gui.target.page import TargetPage
    from onnxgraft.model.execution.settings import RunSettings

T = TypeVar("T")
P = TypeVar("P", bound=Page)
_PLOTTING_MODULES = (
    "onnxgraft.gui.tensors.page",
    "onnxgraft.gui.run.profile_page",
    "onnxgraft.gui.run.run_page",
    "onnxgraft.gui.verify.page",
)


class Tab:
    def __init__(
        self,
        path: Path,
        parent: QObject,
        run_action: RunAction,
        choose_model: ChooseModel,
        open_documents: Callable[[], Sequence[Document]],
    ) -> None:
        self.document = document = Document(path, parent)
        self.canvas = Canvas()
        self.inspector = Inspector(document, run_action)
        self.controller = SceneController(document, self.canvas)
        self.canvases = SideBySide(document, self.canvas, self.controller)
        self.banner = Banner(self.canvas)
        self.legend = Legend(self.canvas, document, self.controller)
        self.editor = CanvasEditor(document, self.canvas)
        self.breadcrumb = Breadcrumb(document)
        self.bottom_panel = BottomPanel(document, run_action)
        self.placement_colours = PlacementColours(document)
        self.outline = Outline(document, run_action)
        self.history = History(document)
        self.sidebar = QSplitter(Qt.Orientation.Vertical, handleWidth=1, childrenCollapsible=False)
        self.sidebar.addWidget(_with_heading("OUTLINE", self.outline))
        self.sidebar.addWidget(_with_heading("HISTORY", self.history))
        self.sidebar.setSizes([700, 260])
        self._page_context = PageContext(document, run_action, choose_model, self.page, open_documents)
        self._pages: dict[type[Page], Page] = {}

        document.accepts_errors = partial(ask_to_accept_errors, self.canvas)
        document.target.read_settings = self._read_run_settings
        document.nodes_added.connect(self._ask_for_missing_input)
        document.failure.connect(self.banner.fail)
        document.warning.connect(self.banner.warn)
        document.info.connect(self.banner.inform)
        document.stack.indexChanged.connect(self.banner.hide)
        self.canvas.painted.connect(self._update_panels)
        self.controller.weight_activated.connect(lambda: run_action("edit.view_tensor"))
        self.bottom_panel.problems.fix_requested.connect(self.fix)
        self.inspector.form.tensor_requested.connect(self.show_tensor)
        for panel in (self.inspector, self.bottom_panel, self.outline):
            panel.finished.connect(self.canvas.setFocus)

    @property
    def widgets(self) -> tuple[QWidget, ...]:
        return self.sidebar, self.breadcrumb, self.canvases, self.bottom_panel, self.inspector

    @property
    def title(self) -> str:
        name = self.document.path.name
        return f"{name} •" if self.document.is_modified else name

    @property
    def activity(self) -> str:
        """What is being worked on, or nothing once everything is up to date."""
        if self.document.activity:
            return self.document.activity
        if self.controller.phase is DrawPhase.LAYING_OUT:
            return "Laying out"
        if not self.document.analysis.is_current_for(self.document.model):
            return "Checking"
        return self.document.target.activity

    def page(self, kind: type[P], *, show: bool = True) -> P:
        """The page of this kind under the canvas, which is made on first use."""
        if kind not in self._pages:
            pause_background(FRAME_PAUSE)  # beside a busy task, making widgets takes three times as long
            self._pages[kind] = kind(self._page_context)
            self.bottom_panel.add_page(self._pages[kind])
        if show:
            self.bottom_panel.show_page(self._pages[kind])
        return cast("P", self._pages[kind])

    def with_plots(self, then: Callable[[], object]) -> None:
        """Call `then` once the pages with plots are imported. Importing pyqtgraph would freeze the window."""

        def load() -> None:
            for module in _PLOTTING_MODULES:
                import_module(module)

        def loaded(_: None) -> None:
            then()

        if _PLOTTING_MODULES[-1] in sys.modules:
            then()
        else:
            self._import_in_background(load, loaded)

    def with_page(
        self, load: Callable[[], type[P]], then: Callable[[P], object], *, show: bool = True
    ) -> None:
        """Call `then` with a page whose class `load` imports. That is slow, so it runs in the background."""

        def loaded(kind: type[P]) -> None:
            then(self.page(kind, show=show))

        self._import_in_background(load, loaded)

    def _import_in_background(self, load: Callable[[], T], loaded: Callable[[T], None]) -> None:
        make_room_for_qt_classes()
        self.document.run("Loading", load, loaded, self.banner.fail)

    def fix(self, finding: Problem) -> None:
        self.with_page(load_target_page, lambda page: page.legalize(finding), show=False)

    def show_tensor(self, tensor: TensorRef) -> None:
        def show() -> None:
            from onnxgraft.gui.tensors.page import TensorPage

            page = self.page(TensorPage)
            page.show_tensor(tensor)
            page.take_keyboard()

        self.with_plots(show)

    def dispose(self) -> None:
        self.controller.drawing.cancel()
        self.document.close()
        for owned in (*self.widgets, self.document):
            owned.deleteLater()

    def _read_run_settings(self, model: Model) -> "RunSettings":
        from onnxgraft.gui.run.form import form_of

        return form_of(self.document).settings(model)

    def _ask_for_missing_input(self) -> None:
        if self.canvas.hasFocus():  # or else the user has gone on to something else
            self.inspector.start_at_missing()

    def _update_panels(self) -> None:
        """Let the panels follow a change. They wait for the canvas, which is where the user is looking."""
        if self.controller.phase is not DrawPhase.LAYING_OUT:
            self.inspector.update_timer.flush()
            self.outline.update_timer.flush()


def load_target_page() -> type["TargetPage"]:
    from onnxgraft.gui.target.page import TargetPage

    return TargetPage


def _with_heading(title: str, widget: QWidget) -> QWidget:
    panel = Surface("panel")
    heading = Text(title, "heading")
    heading.setIndent(13)
    layout = QVBoxLayout(panel)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(5)
    layout.addWidget(heading)
    layout.addWidget(widget)
    return panel
