import numpy as np
import pytest

from support import oracle
from support.driver import SHIFT, choose_file, texts, wait_until
from support.models import BRANCHES, CALLS, CHAIN, operators, run

X = np.array([-3, 2], np.float32)


def test_selecting_upstream_downstream_and_between(user, written):
    user.open(written(CHAIN))
    for key, expected in (("U", {"a", "b"}), ("D", {"b", "c"})):
        user.click("b")
        user.press(key)
        assert user.selected() == expected
    user.press("Ctrl+I")
    assert user.selected() == {"a"}
    user.click("c", SHIFT)
    user.press("B")
    assert user.selected() == {"a", "b", "c"}


@pytest.mark.parametrize(("side", "left"), [("above", ["Relu", "Neg"]), ("below", ["Abs"])])
def test_cut_here(user, written, side, left):
    user.open(written(CHAIN)).click(user.edge_point("k"))
    user.choose(f"Cut here and keep what is {side}")
    assert operators(user.graph) == left
    user.press("Ctrl+Z")
    assert len(user.graph.nodes) == 3


def test_extract_to_a_new_tab_with_a_new_name(user, written, tmp_path):
    user.open(written(CHAIN)).click(user.edge_point("k"))
    user.press("Ctrl+E")
    dialog = user.enter_dialog()
    assert user.selected() == {"a", "b"}
    user.type_into(dialog.point, "h")
    assert not dialog.ok.isEnabled()
    user.push("Add input", dialog)
    wait_until(lambda: dialog.rows["h"].type.text() == "float32[2]")
    assert user.selected() == {"b"}
    user.type_into(dialog.rows["k"].name, "negated")
    user.confirm()
    assert user.window.workspace.tab_bar.tabText(1) == "written_part.onnx •"
    user.answer(choose_file(tmp_path / "part.onnx"))
    user.press("Ctrl+S")
    assert oracle.run(tmp_path / "part.onnx", {"h": X})["negated"].tolist() == [3, -2]


def test_extract_to_a_file_asks_for_a_type_that_it_cannot_find(user, written, tmp_path):
    user.open(written(CHAIN.replace("Relu", "local.Mine"))).click("b")
    user.press("Ctrl+E")
    dialog = user.enter_dialog()
    wait_until(lambda: "type of 'h'" in dialog.refusal.text())
    user.type_into(dialog.rows["h"].type, "float 2")
    user.pick(dialog.result_kind, "A file")
    user.answer(choose_file(tmp_path / "part.onnx"), unless=dialog)
    user.confirm()
    assert oracle.run(tmp_path / "part.onnx", {"h": X})["k"].tolist() == [3, -2]
    assert not user.document.is_modified


def test_make_a_function_and_inline_it_again(user, written):
    user.open(written(CHAIN)).click("a")
    user.click("b", SHIFT)
    user.press("Ctrl+E")
    user.pick(user.enter_dialog().result_kind, "A function, called in its place")
    user.confirm()
    assert operators(user.graph) == ["Block", "Abs"]
    user.click("Block_1")
    user.choose("Inline")
    assert (operators(user.graph), user.document.stack.count()) == (["Relu", "Neg", "Abs"], 2)


def test_inlining_the_function_that_is_shown_leads_back_out(user, written):
    user.open(written(CALLS)).double_click(user.point("call"))
    user.choose("Inline all functions")
    assert operators(user.graph) == ["Add", "Relu", "Neg"]


def test_keep_a_branch(user, written):
    user.open(written(BRANCHES)).click("branch")
    user.choose("Keep the else branch")
    assert operators(user.graph) == ["Relu", "Mul", "Neg"]


def test_insert_proposes_matches_and_flags_a_mismatch(user, written):
    guest = written(
        "post (float[2] a, int64[2] n) => (float[2] b) { f = Cast<to = 1>(n) b = Add(a, f) }", "post.onnx"
    )
    user.open(written(CHAIN)).settle(analysis=True)
    user.answer(choose_file(guest))
    user.push("Insert model")
    dialog = user.enter_dialog()
    user.pick(dialog.placement, "Behind, replacing the outputs")
    assert [field.text() for field in (*dialog.feeds.values(), *dialog.replaces.values())] == ["y", "", "y"]
    user.type_into(dialog.feeds["n"], "x")
    assert "Mismatch: this value is float32[2]" in texts(dialog)
    user.type_into(dialog.feeds["n"], " ")
    user.confirm()
    assert [node.op_type for node in user.document.selected.nodes] == ["Cast", "Add"]
    assert run(user.document.model, {"x": X, "n": np.array([5, 5])})["y"].tolist() == [5, 7]


@pytest.mark.parametrize(
    ("guest", "expected"),
    [
        ("post (float[2] x) => (int64 y) { y = ArgMax<keepdims = 0>(x) }", 1),
        ("pre (float[2] raw) => (float[2] x) { x = Neg(raw) }", [3, 0]),
    ],
)
def test_insert_starts_with_the_placement_that_the_names_suggest(user, written, guest, expected):
    user.open(written(CHAIN)).settle(analysis=True)
    user.answer(choose_file(written(guest, "guest.onnx")))
    user.push("Insert model")
    user.enter_dialog()
    user.confirm()
    (name,) = user.graph.input_names
    assert run(user.document.model, {name: X})["y"].tolist() == expected
