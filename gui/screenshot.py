"""A picture of the real window, for `--screenshot`."""

import sys
from pathlib import Path

from PySide6.QtCore import QBuffer, QEvent, QTimer
from PySide6.QtWidgets import QApplication

from onnxgraft.gui.app import get_application
from onnxgraft.gui.tasks import pause_background
from onnxgraft.gui.window import Window
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.model import FileError
from onnxgraft.model.files.atomic import atomic_write

_MAX_NODES_TO_WAIT_FOR = 1000  # a screenshot of a larger model does not wait for its shapes
_WAIT_FOR_SHAPES = 250  # ms after the graph is drawn; enough for an everyday model
_LAYOUT_ROUNDS = 4  # a widget that has grown asks its parent for room, and that one its own in turn


def take_screenshot(paths: list[Path], target: Path, *, flat: bool = False) -> None:
    """Open the window, save a picture of it as soon as the last model is drawn, and close it."""
    app = get_application()
    window = Window(remembers_files=False, flat=flat)
    failures: list[BaseException] = []

    def fail(error: BaseException) -> None:
        failures.append(error)
        app.exit()

    window.files.failed.connect(lambda message: fail(FileError(message)))
    sys.excepthook = lambda _, error, __: fail(error)  # nobody is there to close the window
    tabs = [window.files.open(path) for path in paths]
    if tabs:
        _exit_once_complete(window, tabs[-1])
    else:
        QTimer.singleShot(0, app.exit)
    window.show()
    app.exec()
    if failures:
        raise failures[0]
    window.status.show_progress()
    for _ in range(_LAYOUT_ROUNDS):
        app.sendPostedEvents(None, QEvent.Type.LayoutRequest)
    window.setUpdatesEnabled(True)
    buffer = QBuffer()
    window.grab().save(buffer, "PNG", 80)  # light compression, for speed
    with atomic_write(target) as file:
        file.write(buffer.data().data())


def _exit_once_complete(window: Window, tab: Tab) -> None:
    """End the event loop when the tab has its drawing, its panels and, if the model is small, its shapes."""
    analysis = tab.document.analysis

    def on_painted() -> None:
        tab.canvas.painted.disconnect(on_painted)
        waits_for_shapes = len(tab.document.model.graph.nodes) < _MAX_NODES_TO_WAIT_FOR
        if not waits_for_shapes:
            analysis.stop()
        QTimer.singleShot(0, fill_panels)
        QTimer.singleShot(_WAIT_FOR_SHAPES if waits_for_shapes else 0, finish)

    def fill_panels() -> None:
        window.setUpdatesEnabled(False)  # the next frame that matters is the picture
        tab.inspector.update_now()
        pause_background(0)

    def finish() -> None:
        if tab.outline.is_busy:
            QTimer.singleShot(1, finish)
        else:
            tab.inspector.update_now()
            analysis.stop()
            QApplication.exit()

    tab.canvas.painted.connect(on_painted)
    analysis.types_changed.connect(finish)
