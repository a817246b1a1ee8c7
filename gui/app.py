"""Starting Qt: for the editor, and without a display for pictures."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import cast

from PySide6.QtCore import (
    QEvent,
    QMessageLogContext,
    QTimer,
    QtMsgType,
    Signal,
    qInstallMessageHandler,
)
from PySide6.QtGui import QFileOpenEvent
from PySide6.QtWidgets import QApplication

from onnxgraft.gui import qt_diagnostics, theme
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.crash_report import CrashReporter
from onnxgraft.gui.files.recovery import Recovery
from onnxgraft.gui.import_hook import remove_import_hook
from onnxgraft.gui.preloading import Preloader
from onnxgraft.gui.settings import state_folder
from onnxgraft.gui.window import Window
from onnxgraft.gui.workspace.pass_badge import PassBadge

_WAIT_FOR_TASKS = 3  # seconds
_EXIT_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class Application(QApplication):
    file_opened = Signal(object)  # macOS sends an event where other systems give an argument

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):
            self.file_opened.emit(Path(event.file()))
        return super().event(event)


def get_application(*, headless: bool = False) -> Application:
    """The application, made on first use. If Qt cannot start, the program says why and exits."""

    def on_message(kind: QtMsgType, _: QMessageLogContext, message: str) -> None:
        if kind == QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            print(
                f"onnxgraft: {qt_diagnostics.explain_qt_failure(message, needs_display=not headless)}",
                file=sys.stderr,
                flush=True,
            )
            os._exit(2)

    remove_import_hook()
    if not headless:  # an exception from a handler would be swallowed by the event loop
        for number in _EXIT_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
    app = cast("Application | None", QApplication.instance())
    if not app:
        qInstallMessageHandler(on_message)
        app = Application(["onnxgraft", *(["-platform", "offscreen"] if headless else [])])
        qInstallMessageHandler(None)
    app.setDesktopFileName("onnxgraft")
    app.setStyle("Fusion")
    font = app.font()
    font.setFamilies(["Inter", font.family()])
    font.setPixelSize(13)
    app.setFont(font)
    canvas_fonts()  # cached here, on the window's thread, before any task asks for them
    app.setWindowIcon(theme.logo())
    return app


def _exit_on_signal(window: Window, number: int) -> None:
    """Cancel the running tasks, so that no save leaves a temporary file, and then die of the signal.

    Unsaved work stays in its journal, to be recovered at the next start.
    """
    signal.signal(number, signal.SIG_DFL)
    deadline = time.monotonic() + _WAIT_FOR_TASKS

    def wait() -> None:
        tasks = [task for tab in window.workspace.tabs for task in tab.document.tasks]
        for task in tasks:
            task.cancel()
        if not tasks or time.monotonic() > deadline:
            signal.raise_signal(number)
        QTimer.singleShot(50, wait)

    QTimer.singleShot(50, wait)


def run(paths: list[Path], *, flat: bool = False) -> None:
    """Run the editor until its window is closed."""
    app = get_application()
    signal.signal(signal.SIGINT, lambda *_: QTimer.singleShot(0, window.close))
    window = Window(flat=flat)
    CrashReporter(window, state_folder() / "onnxgraft.log").install()
    recovery = Recovery(window.workspace, window.reloader, state_folder() / "recovery")
    window.status.addPermanentWidget(PassBadge(window.workspace))
    Preloader(window.workspace)
    for number in _EXIT_SIGNALS:
        signal.signal(number, lambda number, _: _exit_on_signal(window, number))
    app.file_opened.connect(window.files.open)
    for path in paths:
        window.files.open(path)
    window.show()
    recovery.offer()
    app.exec()
