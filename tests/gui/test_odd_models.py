"""The window's work follows what is in view, however long a list or wide a graph is."""

import threading
from itertools import pairwise

import numpy as np
import onnx
from PySide6.QtGui import QPainter

from onnxgraft.gui.canvas import scene_painter
from onnxgraft.gui.canvas.camera import Camera
from onnxgraft.gui.canvas.card_painter import CardPainter
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.labels import Labels
from onnxgraft.gui.dialogs import long_list
from support.driver import wait_until
from support.models import CHAIN, proto


def count_calls(monkeypatch, owner, name):
    """Returns a list, which gets the thread of each call."""
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(threading.current_thread())
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def open_fan(user, written, count):
    branches = " ".join(f"v{number} = Relu(x)" for number in range(count))
    values = ", ".join(f"v{number}" for number in range(count))
    text = f"g (float[1] x) => (float[{count}] y) {{ {branches} [cat] y = Concat<axis = 0>({values}) }}"
    user.open(written(text), flat=True).settle(analysis=True)


def test_a_long_list_is_edited_by_pages_and_parsed_in_the_background(user, written, monkeypatch):
    monkeypatch.setattr(long_list, "PAGE_ITEMS", 100)
    parsed = count_calls(monkeypatch, long_list, "parse_attribute_text")
    words = [b"a, 'b'\n\xff", *(b"word%d" % number for number in range(1, 350))]
    model = proto(CHAIN.replace("Neg", "local.Mine"))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("words", words))
    user.open(written(model)).click("b")
    user.push("Edit…", user.tab.inspector)
    dialog = user.enter_dialog()
    assert dialog.text.toPlainText().count("word") == 99
    user.press("Ctrl+End", "Left")
    user.type(", 'new'")
    user.pick(dialog.pages, "300 to 349 of 350")
    user.type_into(dialog.text, "'last',,")
    wait_until(lambda: not dialog.trial.is_busy)
    assert dialog.refusal.text().startswith("In the items 300 to 349: ")
    user.press("Backspace", "Backspace")
    user.confirm()
    assert user.graph.nodes[1].attribute("words").strings == (*words[:100], b"new", *words[100:300], b"last")
    assert parsed
    assert threading.main_thread() not in parsed


def test_a_long_list_in_a_rewritten_file_is_explained(user, written):
    model = proto(CHAIN.replace("Neg", "local.Mine"))
    model.opset_import.add(domain="local", version=1)
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("words", [b"word"] * 9000))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("lines", [b"line" * 100] * 99))
    path = written(model)
    user.open(path).settle(analysis=True)
    path.write_bytes(b"")
    user.click("b")
    user.push("Edit…", user.tab.inspector)
    text = user.enter_dialog().text
    assert text.isReadOnly()
    assert "changed by another program" in text.toPlainText()


def test_a_frame_of_a_wide_fan_draws_only_what_is_in_view(user, written, monkeypatch):
    open_fan(user, written, 1200)
    user.find("cat")
    canvas = user.canvas
    left, top, width, _ = canvas.scene.layout.rects[user.card("cat")]
    canvas.move_camera(Camera.centred(left + width / 2, top, 1, canvas.size()))
    placed = count_calls(monkeypatch, Labels, "_place")
    ports = count_calls(monkeypatch, CardPainter, "port")
    paths = count_calls(monkeypatch, QPainter, "drawPath")
    canvas.labels = Labels(canvas.scene, user.document.analysis.types, canvas_fonts().label)
    canvas.repaint()
    assert 0 < len(placed) < 200
    assert 0 < len(ports) < 200
    assert len(paths) < 600


def test_labels_of_neighbouring_strips_do_not_overlap(user, written, monkeypatch):
    open_fan(user, written, 40)
    scene, font = user.canvas.scene, canvas_fonts().label

    def place_all():
        labels = Labels(scene, user.document.analysis.types, font).within(scene.bounds)
        return sorted(labels, key=lambda label: (label.y, label.x))

    monkeypatch.setattr("onnxgraft.gui.canvas.labels._STRIP_WIDTH", 10**6)
    whole = place_all()
    monkeypatch.setattr("onnxgraft.gui.canvas.labels._STRIP_WIDTH", 600)
    assert whole
    assert place_all() == whole
    for one, other in pairwise(whole):
        assert one.y != other.y or one.x + font.width(one.text) < other.x


def test_lines_are_cut_at_the_sides_of_the_view():
    lines = np.array([[-10, 0, 30, 40], [5, 0, 5, 9], [20, 0, 30, 0], [20, 2, 0, 0]], float)
    cut = scene_painter._cut_to(lines, (0, 0, 10, 10))
    assert cut.tolist() == [[0, 10, 10, 20], [5, 0, 5, 9], [10, 1, 0, 0]]
