"""The status bar: the model's size, the running task, the selection and the zoom."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from onnxgraft.gui.document.document import Document
from onnxgraft.gui.widgets import Link, Text
from onnxgraft.gui.workspace.workspace import Workspace
from onnxgraft.model.graph.formatting import pluralize

_TICK = 150  # milliseconds; work shows only on its second tick, so that quick work does not flicker
_HINT = "Right-drag or scroll to pan · Ctrl+scroll to zoom"


class StatusBar(QStatusBar):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(sizeGripEnabled=False)
        self._workspace = workspace
        self._was_busy = False
        self._summary, self.activity, self._selected, self._zoom = Text(), Text(), Text(), Text()
        self.progress = QProgressBar(textVisible=False)
        self.progress.setMaximumWidth(160)
        self.activity.setMinimumWidth(140)
        self.activity.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.cancel = Link("Cancel", self._cancel)
        self.addWidget(self._summary, 1)
        for widget in (self.activity, self.progress, self.cancel, self._selected, self._zoom):
            self.addPermanentWidget(widget)
        timer = QTimer(self, interval=_TICK)
        timer.timeout.connect(self.show_progress)
        timer.start()
        self.show_progress()

    def refresh(self) -> None:
        tab, document = self._workspace.tab, self._workspace.document
        if not tab or not document:
            for label in (self._summary, self._selected, self._zoom):
                label.clear()
            return
        zoom = tab.canvas.camera.zoom
        self._summary.setText(_summarize(document))
        self._selected.setText(f"{len(document.selection):,} selected" if document.selection else _HINT)
        self._zoom.setText(f"{zoom:.0%}" if zoom >= 0.01 else f"{zoom:.2%}")

    def show_progress(self) -> None:
        tab = self._workspace.tab
        activity, task = (tab.activity, tab.document.foreground_task) if tab else ("", None)
        is_slow = bool(activity) and self._was_busy
        self._was_busy = bool(activity)
        fraction = task.fraction if task else None
        self.activity.setText(f"{activity[:60]}…")
        self.progress.setRange(0, 1000 if fraction else 0)
        self.progress.setValue(int(1000 * (fraction or 0)))
        self.activity.setVisible(is_slow)
        self.progress.setVisible(is_slow)
        self.cancel.setVisible(is_slow and fraction is not None)  # work that never reports cannot be stopped

    def _cancel(self) -> None:
        tab = self._workspace.tab
        if tab and tab.document.foreground_task:
            tab.document.foreground_task.cancel()


def _summarize(document: Document) -> str:
    site = document.site
    parts = [pluralize(len(site.graph.nodes), "node")]
    if document.analysis.summary:
        parts.append(f"{document.analysis.summary.parameters_text} weights")
    parts.append(f"opset {site.opset('') or 'none'} · IR {site.model.ir_version}")
    return "      ".join(parts)
