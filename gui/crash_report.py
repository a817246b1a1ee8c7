"""Logs an unexpected exception and shows it once, while the editor carries on."""

import faulthandler
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QDialog, QWidget

_MAX_LOG = 1 << 20  # bytes; past this at the start, the log becomes the old log


class CrashReporter(QObject):
    _reported = Signal(str)

    def __init__(self, window: QWidget, log: Path) -> None:
        super().__init__(window)
        self._window, self._log = window, log
        self._reported_places: set[object] = set()
        self._dialog: QDialog | None = None
        # Queued: the error may have happened on another thread, or in the middle of painting.
        self._reported.connect(self._show, Qt.ConnectionType.QueuedConnection)

    def install(self) -> None:
        sys.excepthook = self.report
        threading.excepthook = lambda hook: self.report(hook.exc_type, hook.exc_value, hook.exc_traceback)
        with suppress(OSError):
            self._log.parent.mkdir(parents=True, exist_ok=True)
            if self._log.exists() and self._log.stat().st_size > _MAX_LOG:
                self._log.replace(self._log.with_suffix(".old.log"))
            faulthandler.enable(self._log.open("a"))  # for crashes below Python

    def report(
        self, kind: type[BaseException], error: BaseException | None, trace: TracebackType | None
    ) -> None:
        from onnxgraft.gui.qt_diagnostics import versions

        # Each place is reported once: an error in painting comes again with every frame.
        place = kind, *((frame.f_code, line) for frame, line in traceback.walk_tb(trace))
        if place in self._reported_places:
            return
        self._reported_places.add(place)
        details = f"{versions()}\n\n{''.join(traceback.format_exception(kind, error, trace))}"
        with suppress(OSError), self._log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')}\n{details}\n")
        self._reported.emit(details)

    def _show(self, details: str) -> None:
        from onnxgraft.gui.dialogs.help import DetailsDialog

        if not self._dialog:
            advice = f"Your work is still here, and can be saved. The details are also in {self._log}."
            self._dialog = DetailsDialog(self._window, "Something went wrong in onnxgraft", advice, details)
            self._dialog.finished.connect(self._dismissed)
            self._dialog.open()

    def _dismissed(self) -> None:
        self._dialog = None
