import threading

import onnx

from onnxgraft.gui.document import analysis
from onnxgraft.model import Connect
from onnxgraft.model.analysis.checks import onnx_checker
from support import oracle
from support.driver import SHIFT, rows, wait_until
from support.models import BRANCHES, CHAIN, operators
from support.shared import case


def test_problems_follow_edits_and_a_click_goes_into_the_body(user, written):
    user.open(written(BRANCHES)).double_click(user.point("branch"))
    user.click("add")
    user.press("Del", "Alt+Left")
    user.settle(analysis=True)
    panel = user.tab.bottom_panel.problems
    assert "Nothing produces 't'" in rows(panel)[0]
    assert user.card("branch") in user.canvas.marks.cards
    user.click_row(panel, panel.model().index(0, 0))
    assert (user.document.site.attribute, user.selected()) == ("then_branch", {"neg"})
    user.press("Ctrl+Z")
    user.settle(analysis=True)
    assert (rows(panel), user.canvas.marks.cards) == (["No problems."], {})


def test_a_cycle_is_highlighted(user):
    user.open(case("broken_cycle")).settle(analysis=True)
    scene = user.canvas.scene
    ring = [link for link in range(len(scene.link_cards)) if scene.diagram.wire(link).value in ("a", "b")]
    points = user.canvas.marks.cycle_curves[:, -1].tolist()
    assert {scene.diagram.wire(at).value for at in ring if scene.layout.ends[at].tolist() in points} == {
        "a",
        "b",
    }
    assert not any(end in points for at, end in enumerate(scene.layout.ends.tolist()) if at not in ring)


def test_one_repair_and_repair_all_are_one_step_each(user, written):
    path = written("g (float[2] x) => (y) <float u = {1}> { [n] y = Neg(h) [n] h = Relu(x) }")
    user.open(path).settle(analysis=True)
    user.push("Sort the nodes")
    user.settle(analysis=True)
    assert (operators(user.graph), len(rows(user.tab.bottom_panel.problems))) == (["Relu", "Neg"], 3)
    user.push("Repair all")
    user.press("Ctrl+S")
    assert user.document.stack.count() == 2
    oracle.check(path)


def test_outputs_are_added_named_moved_and_removed(user, written):
    path = written(CHAIN)
    user.open(path).click(user.edge_point("h"))
    user.press("O")
    user.press("Ctrl+Up")
    assert user.graph.output_names == ("h", "y")
    user.click("b")
    user.press("Shift+O")
    user.enter_dialog()
    user.type("negated")
    user.confirm()
    user.click("y")
    user.press("Del", "Ctrl+S")
    assert list(oracle.run(path)) == ["h", "negated"]
    assert rows(user.tab.bottom_panel.changes)[:2] == [
        "Callers lose 1 original output.",
        "The output 'y' is gone.",
    ]


def test_renaming_many_with_a_preview(user, example):
    user.open(example).press("Ctrl+H")
    dialog = user.enter_dialog()
    user.type("scores")
    user.press("Tab")
    user.type("image")
    wait_until(lambda: "an input has that name" in dialog.refusal.text())
    assert (rows(dialog.preview, 1), dialog.ok.isEnabled()) == (["image", "", ""], False)
    user.click_row(dialog.preview, dialog.preview.model().index(1, 1))
    user.type("scores")
    user.press("Tab")
    user.confirm()
    assert (user.graph.input_names[0], user.graph.output_names) == ("scores", ("image",))


def test_running_an_operator_last_and_showing_the_order(user, written):
    path = written("g (float[2] x) => (float[2] p, float[2] q) { [a] p = Softmax(x) [b] q = Neg(x) }")
    user.open(path).click("a", SHIFT)
    user.choose("Run these operators last")
    plain = user.canvas.grab().toImage()
    user.press("N", "Ctrl+S")
    assert user.canvas.grab().toImage() != plain
    assert [node.name for node in onnx.load(path).graph.node] == ["b", "a"]


def test_a_large_model_s_problems_do_not_wait_for_onnx_s_checker(user, written, monkeypatch):
    user.open(written(CHAIN)).click("b")
    user.press("Del")
    user.settle(analysis=True)
    assert any(problem.is_error for problem in user.document.problems)
    may_answer = threading.Event()
    monkeypatch.setattr(analysis, "_MAX_QUICKLY_CHECKED", 0)
    monkeypatch.setattr(onnx_checker, "checker_complaint", lambda _: may_answer.wait(60) and "it is odd")
    user.document.apply(Connect("c", 0, "h"))
    wait_until(lambda: rows(user.tab.bottom_panel.problems) == ["No problems."], 20)
    assert user.document.analysis.checked is None
    may_answer.set()
    user.settle(analysis=True)
    assert "it is odd" in str(*user.document.problems)
