"""Uses the window on an odd model, and notes for each step the longest that the window did not answer."""

import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PySide6.QtCore import QCoreApplication, QPoint, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from onnxgraft.gui.actions.registry import MENUS
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.preloading import Preloader
from support.driver import CTRL, spin, wait_until

_LOOK = 150  # milliseconds for which a dialog or a page stays open, at least
_PAGES = ("model.optimize", "model.quantize", "run.estimate", "run.compare_with_opened", "edit.find_similar")
_DIALOGS = [
    action.id
    for menu in MENUS
    for action in menu.actions
    if action.text.endswith("…") and menu.title != "File" and action.id not in _PAGES
]
_LONG_TEXT = ", ".join(f"'pasted{number}'" for number in range(500_000))


def _read_clocks():
    return np.array([time.perf_counter(), time.thread_time()])


class Tour:
    """`freezes` has, for each step, the longest gap between a timer's ticks and the most work in one gap.

    Both are in ms. The gap includes waiting for the interpreter's lock, but also for a busy machine.
    """

    def __init__(self, user):
        QCoreApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
        self.user, self.freezes = user, {}
        self._preloader = Preloader(user.window.workspace)  # as in real use
        self._ticked, self._longest = _read_clocks(), np.zeros(2)
        self._timer = QTimer(interval=5)
        self._timer.timeout.connect(self._tick)
        self._timer.start()

    def _tick(self):
        now = _read_clocks()
        self._ticked, self._longest = now, np.maximum(self._longest, now - self._ticked)

    @contextmanager
    def step(self, title):
        self._ticked, self._longest = _read_clocks(), np.zeros(2)
        yield
        self.user.settle()
        spin(30)
        self.freezes[title] = np.maximum(self.freezes.get(title, 0), 1000 * self._longest).tolist()

    def take(self, path, extra=""):
        """Take the steps that suit every model, and then those of the method `extra`."""
        user = self.user
        with self.step("Open"):
            user.open(Path(path)).settle(analysis=True)
            wait_until(lambda: not self._preloader.importing.is_busy)
        largest = max(user.graph.nodes, key=lambda node: len(node.inputs))
        with self.step("Select"):
            user.document.show(user.document.site, Selection.of(largest.id))
        self.move_around()
        if extra:
            getattr(self, extra)()
        with self.step("Search"):
            user.find(largest.name[:3])
        with self.step("Select all"):
            user.canvas.setFocus()
            user.press("Ctrl+A")
        self.move_around()
        self.open_each(_DIALOGS, "Dialogs")
        self.open_each(_PAGES, "Pages")
        return self.freezes

    def move_around(self):
        user = self.user
        middle = user.canvas.rect().center()
        for title, angle, modifiers in (
            ("Pan", QPoint(0, 120), ()),
            ("Pan", QPoint(120, -120), ()),
            ("Zoom", QPoint(0, -480), (CTRL,)),
            ("Zoom", QPoint(0, 480), (CTRL,)),
        ):
            with self.step(title):
                for _ in range(8):
                    user.scroll(middle, angle, *modifiers)
                    spin(10)

    def open_each(self, action_ids, kind):
        for action_id in action_ids:
            if (action := self.user.window.menus.actions[action_id]).isEnabled():
                with self.step(f"{kind}: {action_id}"):
                    self._look_at(action)

    def _look_at(self, action):
        """Trigger an action, and close the dialog that it opens. A timer gets into one that blocks."""

        def close_dialog():
            if dialog := QApplication.activeModalWidget():
                dialog.reject()

        timer = QTimer(interval=_LOOK)
        timer.timeout.connect(close_dialog)
        timer.start()
        action.trigger()
        self.user.settle()
        spin(20)
        wait_until(lambda: not QApplication.activeModalWidget())
        self.user.tab.editor.palette.hide()

    def edit_long_list(self):
        """For a selected node whose first attribute is a long list of strings."""
        user = self.user
        QApplication.clipboard().setText(_LONG_TEXT)
        with self.step("Edit: open the list"):
            user.push("Edit…", user.tab.inspector)
            dialog = user.enter_dialog()
        with self.step("Edit: type a key"):
            QTest.keyClick(dialog.text, Qt.Key.Key_A, CTRL)
            QTest.keyClicks(dialog.text, "a")
            wait_until(lambda: not dialog.trial.is_busy)
        with self.step("Edit: paste"):
            QTest.keyClick(dialog.text, Qt.Key.Key_A, CTRL)
            QTest.keyClick(dialog.text, Qt.Key.Key_V, CTRL)
            wait_until(lambda: not dialog.trial.is_busy)
        with self.step("Edit: apply"):
            user.confirm()
            user.settle(analysis=True)
        assert user.document.is_modified

    def edit_tensor(self):
        """For a selected node that reads a tensor of strings."""
        user = self.user
        with self.step("Edit: view the tensor"):
            user.canvas.setFocus()
            user.press("T")
            spin(500)
        with self.step("Edit: type in a cell"):
            user.type("a")
            user.press("Return")
            user.settle(analysis=True)
        assert user.document.is_modified
