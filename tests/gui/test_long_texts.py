"""A very long paste stays out of its field, and a list of completions stays short."""

import onnx
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from onnxgraft.gui import completer
from onnxgraft.gui.long_pastes import MAX_SHOWN
from support.driver import LEFT, PLAIN, rows, wait_until
from support.models import CHAIN, proto

WORDS = [b"pasted%d" % number for number in range(MAX_SHOWN // 8)]


def open_with_words(user, written, count):
    model = proto(CHAIN.replace("Neg", "local.Mine"))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("words", [b"old"] * count))
    user.open(written(model)).click("b")
    QApplication.clipboard().setText(", ".join(f"'{word.decode()}'" for word in WORDS))


def paste_from_menu(user, line):
    QApplication.sendEvent(
        line, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, QPoint(5, 5), QPoint(5, 5))
    )
    menu = QApplication.activePopupWidget()
    (paste,) = (action for action in menu.actions() if "Paste" in action.text())
    QTest.mouseClick(menu, LEFT, PLAIN, menu.actionGeometry(paste).center())
    user.activate()


def test_a_long_paste_into_a_list_is_a_marker_that_must_stay_whole(user, written):
    open_with_words(user, written, 300)
    user.push("Edit…", user.tab.inspector)
    dialog = user.enter_dialog()
    user.press("Ctrl+A", "Ctrl+V")
    assert len(dialog.text.toPlainText()) < 50
    user.press("Backspace")
    wait_until(lambda: not dialog.trial.is_busy)
    assert "marker of a long paste was changed" in dialog.refusal.text()
    user.press("Ctrl+Z")
    user.type(", 'last'")
    user.confirm()
    assert user.graph.nodes[1].attribute("words").strings == (*WORDS, b"last")


@pytest.mark.parametrize("paste", [lambda user, _: user.press("Ctrl+V"), paste_from_menu])
def test_a_long_paste_into_the_inspector_is_applied_whole(user, written, paste):
    open_with_words(user, written, 2)
    user.press("E")
    line = QApplication.focusWidget()
    user.press("Ctrl+A")
    paste(user, line)
    assert line.text().startswith("⟦paste 1: ")
    user.press("Return")
    assert user.graph.nodes[1].attribute("words").strings == tuple(WORDS)


def test_completions_find_a_name_beyond_those_that_are_listed(user, written, monkeypatch):
    monkeypatch.setattr(completer, "MAX_LISTED", 5)
    nodes = " ".join(f"v{number} = Relu(x)" for number in range(40, 0, -1))
    user.open(written(f"g (float[1] x) => (float[1] y) {{ {nodes} [last] y = Neg(x) }}")).find("last")
    user.choose("Edit the node's inputs")
    user.press("Ctrl+A")
    user.type("v1")
    popup = QApplication.activePopupWidget()
    assert len(rows(popup)) == 5
    QTest.keyClick(popup, Qt.Key.Key_Return)
    user.settle()
    assert user.graph.nodes[-1].inputs == ("v1",)
