"""Importing in the background what the first frame did without, so that its first use is no freeze."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module

from PySide6.QtCore import QObject, Qt, QTimer

from onnxgraft.gui.background_imports import make_room_for_qt_classes
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.workspace.workspace import Workspace
from onnxgraft.model.graph import progress

FOR_SELECTING = (
    "onnxgraft.gui.panels.inspector.several_page",
    "onnxgraft.gui.panels.inspector.value_page",
    "onnxgraft.model.edits.basic.connect",
    "onnxgraft.gui.document.autosave",
)
FOR_DIALOGS = (
    "onnxgraft.gui.canvas.operator_palette",
    "onnxgraft.gui.dialogs.extract",
    "onnxgraft.gui.dialogs.passes",
    "onnxgraft.gui.panels.find_replace",
    "onnxgraft.gui.panels.differences",
    "onnxgraft.gui.processing.postprocess_dialog",
    "onnxgraft.gui.processing.preprocess_dialog",
    "onnxgraft.model.edits.passes.opset.convert_opset",
    "onnxgraft.gui.dialogs.split",
    "onnx",
)


class Preloader(QObject):
    """Imports for selecting once a model is drawn, and for dialogs once it is checked."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._wanted: list[str] = []
        self.importing = LatestTask(self, can_wait=True)
        workspace.tab_switched.connect(self._watch_tab)

    def _watch_tab(self) -> None:
        if (tab := self._workspace.tab) and FOR_DIALOGS[0] not in self._wanted:
            once = Qt.ConnectionType.SingleShotConnection
            for_selecting = partial(self._request, FOR_SELECTING)
            tab.canvas.painted.connect(lambda: QTimer.singleShot(0, self, for_selecting), once)
            tab.document.analysis.problems_changed.connect(lambda: self._request(FOR_DIALOGS), once)

    def _request(self, modules: Sequence[str]) -> None:
        make_room_for_qt_classes()
        self._wanted = list(dict.fromkeys([*self._wanted, *modules]))
        self.importing.request(partial(_import_all, self._wanted), lambda _: None)


def _import_all(modules: Sequence[str]) -> None:
    for done, module in enumerate(modules):
        progress.report(done, len(modules))
        import_module(module)
