"""Launches the editor with this script's arguments, and ends it once a graph is on the screen.

It prints JSON: the time of that moment on the monotonic clock, and the modules that were imported for it.
"""

import json
import os
import sys
import time
from contextlib import contextmanager

from onnxgraft.cli.commands import editor
from onnxgraft.cli.main import main

importing_qt = editor.importing_qt


def report(modules):
    os.write(1, json.dumps({"time": time.monotonic(), "modules": modules}).encode())
    os._exit(0)


@contextmanager
def importing_qt_and_watching():
    """Watch the canvas only once the editor has imported it, so that the launch keeps its order."""
    with importing_qt():
        yield
    from PySide6.QtCore import QTimer

    from onnxgraft.gui.canvas.scene_view import SceneView

    paint = SceneView.paintEvent

    def paint_and_report(canvas, event):
        modules = []
        if canvas.scene:  # the timer fires after Qt has painted the whole frame and sent it to the screen
            QTimer.singleShot(0, lambda: report(modules))
        paint(canvas, event)
        modules += sys.modules

    SceneView.paintEvent = paint_and_report


if __name__ == "__main__":
    editor.importing_qt = importing_qt_and_watching
    sys.exit(main())
