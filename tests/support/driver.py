"""Uses the window as a person does: with mouse and key events at places on the screen."""

import time

from PySide6.QtCore import QEventLoop, QPoint, QPointF, Qt, QTimer
from PySide6.QtGui import QKeySequence, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QLabel, QLineEdit
from shiboken6 import isValid

from onnxgraft.gui.widgets import Link

LEFT, RIGHT, MIDDLE = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton, Qt.MouseButton.MiddleButton
PLAIN = Qt.KeyboardModifier.NoModifier
SHIFT, CTRL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


def spin(milliseconds=5):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the window did not get there"
        spin()


def click_again(widget, button, modifier, point):
    """The second half of a double click. Qt's own leaves the button down, even for later tests."""
    QTest.mouseDClick(widget, button, modifier, point)
    if isValid(widget):
        QTest.mouseRelease(widget, button, modifier, point)


class Driver:
    def __init__(self, window):
        self.window = window
        self.waits_for_runs = True
        window.resize(1500, 940)
        window.show()
        self.activate()

    tab = property(lambda self: self.window.workspace.tab)
    canvas = property(lambda self: self.window.workspace.tab.canvas)
    document = property(lambda self: self.window.workspace.tab.document)
    graph = property(lambda self: self.document.site.graph)

    def activate(self):
        # Without a window system, nothing hands the keyboard back from a menu or a dialog.
        self.window.windowHandle().requestActivate()
        wait_until(lambda: QApplication.activeWindow() is self.window)

    def open(self, path, flat=False):
        tab = self.window.files.open(path)
        if flat:
            tab.controller.set_grouped(False)
        self.settle()
        return self

    def settle(self, analysis=False):
        def is_busy(tab):
            task = tab.document.foreground_task if self.waits_for_runs else tab.document.task
            return (
                (tab.activity if analysis and tab is self.tab else task or tab.controller.drawing.is_busy)
                or self.window.update_timer.isActive()
                or tab.inspector.is_busy
                or tab.outline.is_busy
            )

        wait_until(
            lambda: (
                not self.window.search.searching.is_busy and not any(map(is_busy, self.window.workspace.tabs))
            )
        )
        spin()

    def press(self, *shortcuts):
        for shortcut in shortcuts:
            keys = QKeySequence(shortcut)[0]
            QTest.keyClick(QApplication.focusWidget() or self.window, keys.key(), keys.keyboardModifiers())
        self.settle()

    def type(self, text):
        assert QApplication.focusWidget()
        QTest.keyClicks(QApplication.focusWidget(), text)
        self.settle()

    def find(self, text):
        self.press("Ctrl+F")
        self.type(text)
        self.press("Return")

    def on_screen(self, x, y):
        return self.canvas.camera.transform().map(QPointF(x, y)).toPoint()

    def card(self, name):
        """The card of the node with this name or output, or else the pill of this value."""
        index, cards = self.document.site.index, self.canvas.scene.diagram.cards
        items = [card.item for card in cards]
        if isinstance(name, tuple):  # a group's path
            return items.index(name)
        nodes = index.nodes_by_name.get(name) or (name not in items and index.producers[name])
        return items.index(nodes[0].id if nodes else name)

    def point(self, name, row=None):
        left, top, width, _ = self.canvas.scene.layout.rects[self.card(name)]
        point = self.on_screen(left + width / 2, top + (13 if row is None else 37 + 18 * row))
        assert self.canvas.rect().contains(point), f"{name} is not on screen"
        return point

    def port(self, name, slot=None):
        """The input with this slot number of a card, or without one its first output."""
        ports = self.canvas.scene.ports(self.card(name))
        port = next(
            port
            for port in ports
            if (port.is_input and port.wire.slot == slot) or (slot is None and not port.is_input)
        )
        point = self.on_screen(port.x, port.y)
        assert self.canvas.rect().contains(point), f"{name} is not on screen"
        return point

    def add_node(self, operator, key="A"):
        """Pick from the palette, and give the node that is then selected."""
        if key:
            self.press(key)
        self.type(operator)
        wait_until(lambda: not self.tab.editor.palette.loading.is_busy)
        self.press("Return")
        return self.document.selected.nodes[0]

    def command(self, text):
        """Run the first command that the command palette finds."""
        self.press("Ctrl+K")
        self.type(text)
        self.press("Return")

    def edge_point(self, value):
        scene = self.canvas.scene
        x, y = scene.layout.ends[
            next(link for link in range(len(scene.link_cards)) if scene.diagram.wire(link).value == value)
        ]
        return self.on_screen(x, y - 6)

    def click(self, target, modifier=PLAIN, button=LEFT):
        QTest.mouseClick(
            self.canvas, button, modifier, self.point(target) if isinstance(target, str | tuple) else target
        )
        self.settle()

    def double_click(self, point):
        QTest.mouseClick(self.canvas, LEFT, PLAIN, point)
        click_again(self.canvas, LEFT, PLAIN, point)
        self.settle()

    def drag(self, start, end, button=LEFT, modifier=PLAIN):
        QTest.mousePress(self.canvas, button, modifier, start)
        for point in ((start + end) / 2, end):
            QTest.mouseMove(self.canvas, point)
        QTest.mouseRelease(self.canvas, button, modifier, end)
        self.settle()

    def scroll(self, point, angle, modifier=PLAIN, pixels=None):
        at, phase = QPointF(point), Qt.ScrollPhase.NoScrollPhase
        event = QWheelEvent(
            at, at, pixels or QPoint(), angle, Qt.MouseButton.NoButton, modifier, phase, False
        )
        QApplication.sendEvent(self.canvas, event)

    def push(self, text, within=None):
        """Click the visible button or link with this text."""
        buttons = (within or self.window).findChildren(QAbstractButton)
        button = next(button for button in buttons if button.isVisible() and caption(button) == text)
        QTest.mouseClick(button, LEFT)
        self.settle()

    def click_row(self, view, index):
        view.scrollTo(index)
        QTest.mouseClick(view.viewport(), LEFT, PLAIN, view.visualRect(index).center())
        self.settle()

    def answer(self, act, unless=None):
        """Call `act` with the next modal dialog, once it is up."""

        def poll():
            if (dialog := QApplication.activeModalWidget()) not in (None, unless):
                act(dialog)
            else:
                QTimer.singleShot(5, poll)

        QTimer.singleShot(0, poll)

    def choose(self, name):
        """Pick the action with this label from the menu bar."""
        (action,) = (command.action for command in self.window.menus.commands if command.name == name)
        bar = self.window.menuBar()
        title = next(title for title in bar.actions() if action in title.menu().actions())
        QTest.mouseClick(bar, LEFT, PLAIN, bar.actionGeometry(title).center())
        menu = QApplication.activePopupWidget()
        assert action.isEnabled()
        QTest.mouseClick(menu, LEFT, PLAIN, menu.actionGeometry(action).center())
        self.settle()
        if not QApplication.activeModalWidget():
            self.activate()

    def enter_dialog(self):
        wait_until(QApplication.activeModalWidget)
        dialog = QApplication.activeModalWidget()
        dialog.activateWindow()
        assert QTest.qWaitForWindowActive(dialog)
        return dialog

    def type_into(self, field, text):
        QTest.mouseClick(field, LEFT)
        QTest.keyClick(field, Qt.Key.Key_A, CTRL)
        QTest.keyClicks(field, text)
        if popup := QApplication.activePopupWidget():
            QTest.keyClick(popup, Qt.Key.Key_Escape)
        self.settle()

    def pick(self, combo, text):
        for _ in range(combo.findText(text) - combo.currentIndex()):
            QTest.keyClick(combo, Qt.Key.Key_Down)
        assert combo.currentText() == text

    def confirm(self):
        dialog = QApplication.activeModalWidget()
        wait_until(lambda: not dialog.trial.is_busy)
        assert dialog.ok.isEnabled(), dialog.refusal.text()
        QTest.mouseClick(dialog.ok, LEFT)
        self.activate()
        self.settle()

    def selected(self):
        return {
            node.name or node.outputs[0] for node in self.document.selected.nodes
        } | self.document.selection.values


def caption(widget):
    return widget.label if isinstance(widget, Link) else widget.text().replace("\u200b", "")


def choose_file(path):
    def act(dialog):
        field = dialog.findChild(QLineEdit, "fileNameEdit")
        field.setText(str(path))
        QTest.keyClick(field, Qt.Key.Key_Return)

    return act


def rows(view, column=0):
    model = view.model()
    return [model.index(row, column).data() or "" for row in range(model.rowCount())]


def texts(widget):
    """All the text that a widget shows."""
    return [
        caption(child) for kind in (QLabel, Link) for child in widget.findChildren(kind) if child.isVisible()
    ]
