from collections import Counter

import numpy as np
import onnx
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from onnxgraft.cli.main import main
from onnxgraft.gui.panels.find_replace import FindReplacePage
from onnxgraft.gui.verify.page import VerifyPage
from onnxgraft.model import ConvertOpset
from onnxgraft.model.operators import schemas
from support import oracle
from support.driver import LEFT, MIDDLE, PLAIN, SHIFT, choose_file, rows, wait_until
from support.models import operators, run, saved_bytes
from support.shared import real_model

LAYERS = """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] v = {3, -4}, float[2] u = {5, 6}> {
    [m1] a = Mul(x, w) [e1] b = Elu<alpha = 2.0>(a)
    [m2] c = Mul(v, b) ["<b>e2"] d = Elu<alpha = 2.0>(c)
    [m3] e = Mul(d, u) [e3] f = Elu<alpha = 3.0>(e)
    [m4] g = Mul(f, w) [e4] h = Elu<alpha = 2.0>(g) [sum] y = Add(g, h) }"""


@pytest.fixture(autouse=True)
def _schemas():
    schemas.catalogue()


def page_of(user):
    page = user.tab.page(FindReplacePage, show=False)
    user.settle()
    wait_until(lambda: not page.searching.is_busy)
    user.settle()
    return page


def select(user, first, *others):
    user.find(first)
    for name in others:
        user.click(name, SHIFT)


def find_similar(user, *names):
    select(user, *names)
    user.press("Ctrl+Shift+F")
    return page_of(user)


def tick(user, view, row):
    box = view.visualRect(view.model().index(row, 0))
    QTest.mouseClick(view.viewport(), LEFT, PLAIN, QPoint(box.left() + 16, box.center().y()))
    page_of(user)


def push(user, text):
    page = page_of(user)
    user.push(text, page)
    return page_of(user)


def enter(user, heading, label, text):
    line = user.tab.inspector.form.controls[heading, label, 0].line
    user.tab.inspector.ensureWidgetVisible(line)
    user.type_into(line, text)
    user.activate()
    line.setFocus()
    user.press("Return")


def test_places_are_listed_coloured_unticked_and_loosened(user, written):
    page = find_similar(user.open(written(LAYERS)), "m1", "e1")
    assert rows(page.places) == ["e1", "<b>e2", "e4"]
    assert rows(page.places, 1) == ["", "", "Its inner value 'g' is read by Add 'sum'."]
    assert sorted(user.document.overlay.levels.values()) == [0, 0, 1, 1, 1, 1]
    user.click_row(page.places, page.places.model().index(1, 1))
    assert user.selected() == {"m2", "<b>e2"}
    assert rows(page.constraints, 1) == ["alpha = 2"]
    tick(user, page.constraints, 0)
    tick(user, page.places, 0)
    assert page.summary.text() == "Mul-Elu: 2 places, 2 skipped"

    before = user.document.model
    push(user, "One function…")
    user.type_into(user.enter_dialog().name, "Layer")
    user.confirm()
    assert operators(user.graph) == ["Mul", "Elu", "Layer", "Layer", "Mul", "Elu", "Add"]
    oracle.assert_same(run(user.document.model), run(before))
    assert "is read by Add 'sum'" in user.tab.banner.message.text()
    assert page_of(user).summary.text().endswith("done in 2 places") and not user.document.overlay
    user.press("Ctrl+Z")
    assert user.document.model is before and len(rows(page_of(user).places)) == 4
    user.tab.bottom_panel.tabs.setCurrentIndex(0)
    assert not user.document.overlay


def test_replacing_with_an_operator_of_a_later_opset(user, written):
    find_similar(user.open(written(LAYERS)), "e1")
    push(user, "Operator…")
    dialog = user.enter_dialog()
    user.type_into(dialog.operator, "Gellu")
    assert "Did you mean 'Gelu'" in dialog.refusal.text() and not dialog.ok.isEnabled()
    user.type_into(dialog.operator, "gelu")
    user.type_into(dialog.attributes["approximate"], "tanh")
    user.confirm()
    by_hand = LAYERS.replace("Elu<alpha = 2.0>", 'Gelu<approximate = "tanh">')
    expected = oracle.run(written(f'<ir_version: 10, opset_import: ["": 20]> {by_hand}', "by_hand.onnx"))
    oracle.assert_same(run(user.document.model), expected)


def test_replacing_with_a_model_file_and_saving_the_pattern(user, written, tmp_path):
    find_similar(user.open(written(LAYERS)), "m1", "e1")
    user.answer(choose_file(tmp_path / "pattern.onnx"))
    push(user, "Save pattern…")
    guest = written("g (float[2] p, float[2] q) => (float[2] r) { r = PRelu(p, q) }", "guest.onnx")
    user.answer(choose_file(guest))
    push(user, "Model file…")
    user.enter_dialog()
    user.confirm()
    assert [node.inputs for node in user.graph.nodes[:2]] == [("x", "w"), ("b", "v")]
    files = (
        user.document.path,
        "-o",
        tmp_path / "out.onnx",
        "--find",
        tmp_path / "pattern.onnx",
        "--with",
        guest,
    )
    assert main(["replace", *map(str, files)]) == 0
    assert (tmp_path / "out.onnx").read_bytes() == saved_bytes(user.document.model)


def test_an_example_may_be_any_place_and_outlives_undo_and_a_new_opset(user, written):
    page = find_similar(user.open(written(LAYERS)), "m1", "e1")
    tick(user, page.constraints, 0)
    user.find("m3")
    user.add_node("Add", key="C")
    page_of(user)
    user.document.apply(ConvertOpset(21))
    assert page_of(user).hint.text() == "The one that you edited is now Add-Elu."
    push(user, "Repeat my edit")
    user.press("Ctrl+Z")
    push(user, "Repeat my edit")
    by_hand = written(LAYERS.replace("Mul", "Add", 3), "by_hand.onnx")
    oracle.assert_same(run(user.document.model), oracle.run(by_hand))


@pytest.mark.parametrize("from_menu", [True, False])
def test_an_edit_that_came_before_the_search_can_be_repeated(user, written, from_menu):
    user.open(written(LAYERS)).find("e2")
    user.add_node("Tanh", key="C")
    if from_menu:
        user.choose("Repeat my edit elsewhere")
    else:
        user.press("Ctrl+Shift+F")
        push(user, "Edited one already? Look for what it was before")
    assert page_of(user).summary.text() == "Elu: 2 other places"
    push(user, "Repeat my edit")
    assert operators(user.graph)[1::2] == ["Tanh", "Tanh", "Elu", "Tanh"]


def test_the_history_as_a_recipe_and_as_python(user, written, tmp_path):
    find_similar(user.open(path := written(LAYERS)), "m1", "e1")
    user.find("e1")
    user.add_node("Tanh", key="C")
    push(user, "Repeat my edit")
    expected = saved_bytes(user.document.model)
    user.choose("Copy history as Python")
    exec(QApplication.clipboard().text(), {})
    assert path.with_stem("written_edited").read_bytes() == expected

    user.answer(choose_file(tmp_path / "tidy.json"))
    user.choose("Save history as a recipe")
    user.open(written(LAYERS, "again.onnx")).answer(choose_file(tmp_path / "tidy.json"))
    user.choose("Apply a recipe")
    assert saved_bytes(user.document.model) == expected and user.document.stack.count() == 1
    user.open(written(LAYERS.replace("b = ", "z = ").replace("v, b", "v, z"), "other.onnx"))
    user.answer(choose_file(tmp_path / "tidy.json"))
    user.choose("Apply a recipe")
    assert "Step 1 of 2" in user.tab.banner.message.text() and not user.document.is_modified


def test_minilm_by_example_and_again_with_other_weights(user, tmp_path):
    user.open(source := real_model("minilm"), flat=True).document.apply(ConvertOpset(20))

    def gather(names):
        user.find(middle := names[len(names) // 2])
        user.drag(user.point(middle), user.canvas.rect().center(), MIDDLE)
        user.press("Esc")
        while user.canvas.camera.zoom > 0.5:
            user.press("Ctrl+-")
        for name in names:
            user.click(name, SHIFT)

    def swap(module, names, operator):
        """Search, and give the last node the new operator."""
        *others, last = (f"{module}/{name}" for name in names.split())
        gather([*others, last])
        user.press("Ctrl+Shift+F")
        page_of(user)
        user.find(last)
        user.add_node(operator, key="C")
        return others

    def delete(names):
        gather(names)
        user.press("Del")

    others = swap("/encoder/layer.0/intermediate/intermediate_act_fn", "Div Erf Add Mul Mul_1", "Gelu")
    enter(user, "Inputs", "X", "/encoder/layer.0/intermediate/dense/Add_output_0")
    delete(others)
    assert push(user, "Repeat my edit").summary.text().endswith("with Gelu: done in 5 places")

    names = "ReduceMean Sub Pow ReduceMean_1 Add Sqrt Div Mul Add_1"
    others = swap("/encoder/layer.2/output/LayerNorm", names, "LayerNormalization")
    enter(user, "Inputs", "X", "/encoder/layer.2/output/Add_output_0")
    enter(user, "Inputs", "B", "encoder.layer.2.output.LayerNorm.bias")
    enter(user, "Inputs", "Scale", "encoder.layer.2.output.LayerNorm.weight")
    enter(user, "Attributes", "epsilon", "1e-12")
    delete(others)
    assert push(user, "Repeat my edit").summary.text().endswith("done in 12 places")
    counts = Counter(operators(user.graph))
    assert [counts[op] for op in ("Gelu", "LayerNormalization", "Erf", "ReduceMean")] == [6, 13, 0, 0]
    push(user, "Verify")
    verdict = user.tab.page(VerifyPage, show=False)
    wait_until(lambda: verdict.verification is not None)
    assert verdict.verification.verdict == "same"

    user.answer(choose_file(recipe := tmp_path / "fuse.json"))
    user.choose("Save history as a recipe")
    assert sum(path.stat().st_size for path in tmp_path.glob("fuse.files/*")) < 10_000
    out = tmp_path / "out.onnx"
    assert main(["apply", str(recipe), str(source), "-o", str(out)]) == 0
    assert out.read_bytes() == saved_bytes(user.document.model)

    other, chance = onnx.load(source), np.random.default_rng(0)
    for weight in other.graph.initializer:
        if (values := onnx.numpy_helper.to_array(weight)).dtype == np.float32:
            weight.raw_data = (values * chance.uniform(0.8, 1.2, values.shape[-1]).astype("f")).tobytes()
    onnx.save(other, fresh := tmp_path / "fresh.onnx")
    assert main(["apply", str(recipe), str(fresh), "-o", str(out)]) == 0
    assert Counter(node.op_type for node in onnx.load(out).graph.node) == counts
    oracle.assert_same(oracle.run(out), expected := oracle.run(fresh), 1e-4)
    assert not np.allclose(expected["last_hidden_state"], oracle.run(source)["last_hidden_state"], atol=1e-2)


def test_a_selection_past_the_limit_is_not_searched_for(user, written, monkeypatch):
    monkeypatch.setattr("onnxgraft.gui.panels.find_replace._MAX_PATTERN_NODES", 2)
    page = find_similar(user.open(written(LAYERS)), "m1", "e1", "m2")
    assert "at most 2 nodes" in user.tab.banner.message.text() and not page.search
