import shutil
import threading
import weakref

import numpy as np
import onnx
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextDocument
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel, QLineEdit, QTreeWidgetItemIterator, QWidget

from onnxgraft.gui.document.interface_edits import complete_type
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.panels.inspector.weight_preview import WeightPreview
from onnxgraft.gui.panels.outline_model import PAGE_SIZE
from onnxgraft.gui.tensors.page import TensorPage
from onnxgraft.model import EditError
from onnxgraft.model.graph.types import parse_type
from onnxgraft.model.operators import schemas
from support import oracle
from support.driver import LEFT, SHIFT, choose_file, spin, texts, wait_until
from support.models import CALLS, CHAIN, proto
from support.shared import real_model

LEAKY = """g (float[2] x) => (float[2] y) {
    [a] h = LeakyRelu<alpha = 0.5>(x) [b] k = Elu(h) [cast] y = Cast<to = 1>(k) }"""
TWO = "g (float[n, 2] x, float[n, 2] z) => (float[n, 2] y) { [sub] y = Sub(x, z) }"
X = {"x": np.array([-8, 1], np.float32)}


@pytest.fixture(autouse=True)
def _schemas():
    schemas.catalogue()


def field(user, heading, label, nth=0):
    return user.tab.inspector.form.controls[heading, label, nth].line


def enter(user, heading, label, text, nth=0):
    line = field(user, heading, label, nth)
    user.tab.inspector.ensureWidgetVisible(line)
    QTest.mouseClick(line, LEFT)
    user.press("Ctrl+A", "Backspace")
    user.type(text)
    press(user, "Return")


def press(user, key):
    """A list of completions takes the keys while it is up."""
    if popup := QApplication.activePopupWidget():
        QTest.keyClick(popup, getattr(Qt.Key, f"Key_{key}"))
        user.activate()
        user.settle()
    else:
        user.press(key)


def follow(user, heading, text):
    QTest.mouseClick(user.tab.inspector.form.controls[heading, text, 0], LEFT)
    user.settle()


def fill(user, **entries):
    dialog = user.enter_dialog()
    for label, text in entries.items():
        user.type_into(dialog.fields[label.replace("_", " ")], text)
    user.confirm()


def on_disk(user):
    user.press("Ctrl+S")
    wait_until(lambda: not user.document.is_modified)
    oracle.check(user.document.path)
    return onnx.load(user.document.path)


def listed(user):
    wait_until(lambda: (spin(), not user.tab.outline.is_busy)[1])
    return {item.value().text(0): item.value() for item in QTreeWidgetItemIterator(user.tab.outline)}


def click_outline(user, text):
    user.click_row(user.tab.outline, user.tab.outline.indexFromItem(listed(user)[text]))


def test_a_form_shows_defaults_what_is_required_and_documentation(user, written):
    user.open(written(LEAKY)).click("b")
    assert field(user, "Attributes", "alpha").placeholderText() == "1.0 (default)"
    assert "Coefficient of ELU." in texts(user.tab.inspector)
    user.click("cast")
    assert field(user, "Attributes", "to *").text() == "float32"


def test_typed_attributes_reach_the_file(user, written):
    user.open(written(LEAKY)).click("a")
    user.press("E")
    user.type("0")
    user.press("Return")
    user.click("cast")
    enter(user, "Attributes", "to *", "int64")
    assert oracle.run(on_disk(user), X)["y"].tolist() == [0, 1]


def test_a_choice_is_picked_with_the_arrow_keys(user, example):
    user.open(example).click("stem")
    user.press("E", "Down")
    for key in ("Down", "Down", "Return"):
        press(user, key)
    assert (user.graph.nodes[0].attribute("auto_pad").s, user.document.stack.count()) == (b"SAME_UPPER", 1)


def test_a_name_is_completed_and_tab_goes_on(user, written):
    user.open(written(TWO.replace("z", "zebra"))).click("sub")
    user.press("Shift+E")
    user.type("eb")
    for key in ("Down", "Tab"):
        press(user, key)
    assert user.graph.nodes[0].inputs == ("zebra", "zebra") and field(user, "Inputs", "B").hasFocus()


@pytest.mark.parametrize(("text", "why"), [("2, two", "'two' is not a number"), ("1.5 2", "a whole number")])
def test_a_bad_entry_is_explained_in_place_and_changes_nothing(user, example, text, why):
    user.open(example).click("stem")
    enter(user, "Attributes", "strides", text)
    assert any(why in text for text in texts(user.tab.inspector))
    assert field(user, "Attributes", "strides").hasFocus() and not user.document.stack.count()
    enter(user, "Attributes", "strides", "1x1")
    assert user.graph.nodes[0].attribute("strides").ints == (1, 1)


def test_typing_survives_the_edit_of_the_field_before(user, example):
    user.open(example).click("stem")
    user.type_into(field(user, "Attributes", "group"), "1")
    QTest.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
    QTest.keyClicks(QApplication.focusWidget(), "3, ")  # before the first edit is through
    user.settle()
    user.type("3")
    assert field(user, "Attributes", "kernel_shape").hasFocus() and user.document.stack.count() == 1
    assert field(user, "Attributes", "kernel_shape").text() == "3, 3"


def test_the_page_stays_where_it_was_scrolled(user, example):
    user.window.resize(1200, 500)
    user.open(example).find("stem")
    enter(user, "Attributes", "strides", "1 1")
    assert user.document.stack.count() == 1
    assert not field(user, "Attributes", "strides").visibleRegion().isEmpty()


def test_many_nodes_edit_their_common_attributes_in_one_step(user, written):
    user.open(written(LEAKY)).click("a")
    user.click("b", SHIFT)
    assert field(user, "Common attributes", "alpha").placeholderText() == "various"
    enter(user, "Common attributes", "alpha", "2")
    assert [node.attribute[0].f for node in on_disk(user).graph.node[:2]] == [2, 2]
    assert user.document.stack.count() == 1
    user.press("Ctrl+Z")
    user.push("Remove from all")
    assert not any(node.attributes for node in user.graph.nodes[:2])


def test_a_typed_tensor_keeps_its_element_type_and_fits_its_operator(user, written):
    text = "g (int64[1] s) => (double[n] y) { [fill] y = ConstantOfShape<value = double[1] {0}>(s) }"
    user.open(written(text)).click("fill")
    enter(user, "Attributes", "value", "7")
    oracle.assert_same(oracle.run(on_disk(user))["y"], np.array([7.0]))


def test_a_type_is_completed_but_never_guessed():
    old = parse_type("int64[n, 2]")
    for text, expected in (
        ("1x3", "int64[1 × 3]"),
        ("fp16", "float16[n × 2]"),
        ("stride 3", "int64[stride × 3]"),
    ):
        assert complete_type(text, old) == expected
    for text in ("flaot", "flaot32 1 3", "flaot[3]"):
        with pytest.raises(EditError, match="not an element type"):
            parse_type(complete_type(text, old))


def test_a_custom_operator_takes_any_attribute(user, written):
    user.open(written(CHAIN.replace("Neg", "local.Mine"))).click("b")
    follow(user, "Attributes", "Add…")
    fill(user, Name="magic", Value=r"b'\xff\x00'")
    assert field(user, "Attributes", "magic").text() == r"b'\xff\x00'"
    assert on_disk(user).graph.node[1].attribute[0].s == b"\xff\x00"
    enter(user, "Attributes", "magic", "")
    assert not user.graph.nodes[1].attributes


def test_a_long_list_is_edited_whole(user, written):
    model = proto(CHAIN.replace("Neg", "local.Mine"))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("ids", range(1900)))
    user.open(written(model)).click("b")
    follow(user, "Attributes", "Edit…")
    user.enter_dialog()
    user.press("Ctrl+End", "Left")
    user.type(", -1")
    user.confirm()
    assert on_disk(user).graph.node[1].attribute[0].ints == [*range(1900), -1]


def test_slots_take_names_and_numbers_of_the_right_type(user, written):
    text = """g (double[2, 2] x) => (double[?, ?] y) {
        [clip] h = Clip(x) [sum] k = Sum(h) [mean] y = ReduceMean(k) }"""
    user.open(written(text)).settle(analysis=True)
    user.click("clip")
    enter(user, "Inputs", "max", "2")
    user.click("sum")
    enter(user, "Inputs", "data_0 1", "x")
    user.click("mean")
    enter(user, "Inputs", "axes", "1")
    assert oracle.run(on_disk(user), {"x": np.array([[1.0, 5], [0, 2]])})["y"].tolist() == [[4.5], [2]]
    enter(user, "Inputs", "axes", "0.5")
    enter(user, "Inputs", "data", "kk")
    assert {"0.5 does not fit int64.", "There is no value 'kk'. Did you mean 'k'?"} <= set(
        texts(user.tab.inspector)
    )


def test_an_optional_output_is_added_and_dropped(user, written):
    user.open(written(CHAIN.replace("Neg", "Dropout"))).click("b")
    enter(user, "Outputs", "mask", "kept")
    assert on_disk(user).graph.node[1].output == ["k", "kept"]
    enter(user, "Outputs", "mask", "")
    assert user.graph.nodes[1].outputs == ("k",)


def test_a_new_if_gets_bodies_that_can_be_wired(user, written):
    user.open(written("g (float[2] x, bool c) => (float[2] y) { [branch] y = If(c) }")).click("branch")
    for _ in range(2):
        user.push("Add a body", user.tab.inspector)
    for nth in range(2):
        user.click("branch")
        QTest.mouseClick(user.tab.inspector.form.controls["Attributes", "2 nodes ›", nth], LEFT)
        user.settle()
        user.click(user.graph.output_names[0])
        user.push(user.graph.output_names[0], user.tab.inspector)
        enter(user, "Inputs", "input", "x")
        user.press("Alt+Left")
    assert oracle.run(on_disk(user), X | {"c": np.array(True)})["y"].tolist() == [-8, 1]


def test_inputs_are_added_retyped_moved_and_removed(user, written):
    user.open(written(TWO))
    click_outline(user, "Add an input…")
    fill(user, Name="mask", Type="N 3 ? -1")
    click_outline(user, "mask")
    enter(user, "", "Type", "uint8")
    user.press("Ctrl+Shift+Up")
    second = oracle.session(on_disk(user)).get_inputs()[1]
    assert (second.name, second.type, second.shape) == ("mask", "tensor(uint8)", ["N", 3, None, None])
    user.push("Remove", user.tab.inspector)
    assert user.graph.input_names == ("x", "z")


def test_an_input_becomes_a_constant_from_a_file_and_back(user, written, tmp_path):
    np.save(tmp_path / "z.npy", [[1, 2]])
    user.open(written(TWO)).click("z")
    user.push("Turn into a constant…")
    dialog = user.enter_dialog()
    user.answer(choose_file(tmp_path / "z.npy"), unless=dialog)
    user.push("Load from a file…", dialog)
    user.confirm()
    assert oracle.run(on_disk(user), {"x": np.zeros((1, 2), np.float32)})["y"].tolist() == [[-1, -2]]
    user.push("Turn into an input", user.tab.inspector)
    assert [info.name for info in on_disk(user).graph.input] == ["x", "z"]


def test_a_dialog_that_waited_for_other_work_opens_only_if_it_still_applies(user, written):
    user.open(written(TWO)).click("z")
    done = threading.Event()
    user.document.run("Waiting", done.wait, print, print)
    user.window.menus.actions["interface.to_constant"].trigger()
    user.document.select(Selection())
    done.set()
    user.settle()
    assert not QApplication.activeModalWidget()


def test_minilm_without_its_token_types_gives_the_same_numbers(user, tmp_path):
    user.open(shutil.copy(real_model("minilm"), tmp_path / "minilm.onnx"))
    ids = {
        name: np.array([[101, 7592, 102]]) ** power
        for name, power in (("input_ids", 1), ("attention_mask", 0))
    }
    expected = oracle.run(user.document.path, ids | {"token_type_ids": np.zeros((1, 3), np.int64)})
    click_outline(user, "token_type_ids")
    user.choose("Turn into a constant")
    fill(user, Values="0")
    oracle.assert_same(oracle.run(on_disk(user), ids), expected)


def test_the_model_s_page_edits_dimensions_producer_imports_and_notes(user, written):
    user.open(written(TWO))
    enter(user, "Dimensions", "x[0]", "batch")
    enter(user, "Origin", "Producer", "me")
    enter(user, "Opsets", "local", "")
    follow(user, "Notes", "Add…")
    dialog = user.enter_dialog()
    user.type("Subtracts.")
    user.type_into(dialog.rows[0].key, "licence")
    user.press("Tab")
    user.type("MIT")
    user.confirm()
    model = on_disk(user)
    assert oracle.session(model).get_outputs()[0].shape == ["batch", 2]
    assert oracle.session(model).get_modelmeta().custom_metadata_map == {"licence": "MIT"}
    assert (model.producer_name, model.doc_string, len(model.opset_import)) == ("me", "Subtracts.", 1)


def test_a_typed_shape_or_opset_reaches_the_nodes(user, written):
    text = (
        "g (float[1, 2, 2] x) => (float[1, 4] y) <int64[2] s = {1, 4}> { h = Reshape(x, s) y = Softmax(h) }"
    )
    user.open(written(f'<ir_version: 7, opset_import: ["": 11]>{text}'))
    enter(user, "Opsets", "ai.onnx", "17")
    user.click("x")
    enter(user, "", "Type", "3x2x2")
    model = on_disk(user)
    assert (oracle.run(model)["y"].shape, model.opset_import[0].version) == ((3, 4), 17)


def test_the_links_open_the_viewer(user, example):
    user.open(example).click("stem")
    user.push("View its weights")
    assert "stem_weight" in user.tab.page(TensorPage, show=False).chooser.currentText()


def test_notes_that_are_not_touched_keep_their_bytes(user, written):
    model = proto(CHAIN)
    model.doc_string = "one\r\ntwo\xa0"
    onnx.helper.set_model_props(model, {"gone": "1", " odd\n": "a\r\nb", "old": "c\r\n"})
    user.open(written(model)).choose("Edit the description and metadata")
    dialog = user.enter_dialog()
    user.push("Remove", dialog)
    user.type_into(dialog.rows[2].key, "new")
    user.confirm()
    after = on_disk(user)
    assert {entry.key: entry.value for entry in after.metadata_props} == {" odd\n": "a\r\nb", "new": "c\r\n"}
    assert after.doc_string == model.doc_string


def test_a_function_s_name_and_signature_change_with_its_calls(user, written):
    user.open(written(CALLS.replace("Relu", "LeakyRelu"))).click("call")
    user.choose("Rename the function")
    fill(user, Name="Double")
    user.choose("Change the function's signature")
    user.press("Space")
    fill(user, Name="slope", Default="0.5")
    follow(user, "Inputs", "Add…")
    fill(user, Name="other", Each_call_passes="x")
    user.click("relu")
    enter(user, "Attributes", "alpha", "@slope")
    model = on_disk(user)
    assert (model.graph.node[0].op_type, model.graph.node[0].input) == ("Double", ["x", "x"])
    assert oracle.run(model, X)["y"].tolist() == [8, -2]


def test_the_outline_sorts_weights_and_lists_them_a_page_at_a_time(user, written):
    model = proto(CHAIN)
    sizes = {f"w{at:04}": 1 + 5 * (at == 3000) for at in range(4000)}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.zeros(size), name) for name, size in sizes.items()
    )
    user.open(written(model))
    click_outline(user, "Weights")
    weights = [text for text in listed(user) if text in sizes]
    assert (weights[0], len(weights)) == ("w3000", PAGE_SIZE)
    click_outline(user, "Sort: size ›")
    click_outline(user, "and 3,800 more…")
    assert [text for text in listed(user) if text in sizes] == list(sizes)[: 3 * PAGE_SIZE]
    click_outline(user, "w0007")
    assert user.selected() == {"w0007"}


def test_the_outline_selects_a_module(user, written):
    nodes = " ".join(f'["/{"ab"[at // 3]}/{at}"] v{at + 1} = Neg(v{at})' for at in range(6))
    user.open(written(f"g (float[2] v0) => (float[2] v6) {{ {nodes} }}"))
    click_outline(user, "b")
    assert user.selected() == {"/b/3", "/b/4", "/b/5"} and listed(user)["b"].isSelected()
    assert {"b", "3 nodes"} <= set(texts(user.tab.inspector))
    user.click("/a/1")
    assert listed(user)["a"].isSelected()


def test_the_outline_frees_the_rows_of_an_earlier_version(user, written):
    user.open(written(LEAKY))
    counted = weakref.ref(listed(user)["Operators"])
    user.click("cast")
    user.press("Del")
    assert user.document.is_modified and counted() is None


def test_a_page_takes_nothing_over_from_the_one_before(user, written):
    user.open(written(LEAKY)).click("cast")
    enter(user, "Attributes", "to *", "flat")
    assert any("'flat' is not" in text for text in texts(user.tab.inspector))
    counts = []
    for name in ("a", "cast", "a", "cast"):
        user.click(name)
        counts.append(len(user.tab.inspector.findChildren(QWidget)))
    assert field(user, "Attributes", "to *").text() == "float32"
    assert not any("flat" in text or "leakage" in text for text in texts(user.tab.inspector))
    assert counts[1] == counts[3] and not user.document.is_modified
    user.activate()  # before Qt 6.12, the list of completions kept the keyboard
    user.press("F2")
    form = user.tab.inspector.form
    unvisited = {
        widget for widget in form.findChildren(QWidget) if widget.isVisible() and _is_clickable(widget)
    }
    while form.isAncestorOf(focus := QApplication.focusWidget()):
        unvisited.remove(focus)
        user.press("Tab")
    assert not unvisited


def _is_clickable(widget):
    return isinstance(widget, QLineEdit) or widget.cursor().shape() == Qt.CursorShape.PointingHandCursor


def test_a_weight_is_measured_once_it_is_in_view(user, written):
    values = "-2, 0, 0, 1, 1, 1, 1, 3, 4"
    user.open(written(f"g (float[9] x) => (float[9] y) <float[9] w = {{{values}}}> {{ [n] y = Add(x, w) }}"))
    assert not user.tab.inspector.findChild(WeightPreview)
    user.click("n")
    preview = user.tab.inspector.findChild(WeightPreview)
    wait_until(lambda: preview.statistics)
    assert (preview.statistics.low, preview.statistics.high, preview.statistics.zeros) == (-2, 4, 2)


def test_long_notes_are_folded(user, written):
    model = proto(CHAIN)
    model.metadata_props.add(key="labels", value="cat\ndog")
    user.open(written(model))
    assert "cat…" in texts(user.tab.inspector)
    follow(user, "Notes", "Read on")
    assert "cat\ndog" in texts(user.tab.inspector)


def test_typed_constants_get_the_form_that_the_node_needs(user, written):
    text = "g (int64[1] n) => (float[?, ?] y) { [fill] h = ConstantOfShape(n) [fold] y = Reshape(h, n) }"
    user.open(written(text)).click("fill")
    enter(user, "Attributes", "value", "1")
    user.click("fold")
    enter(user, "Inputs", "shape", "2x-1")
    result = oracle.run(on_disk(user), {"n": np.array([4])})["y"]
    assert (result.dtype, result.tolist()) == (np.float32, [[1, 1], [1, 1]])


def test_markup_shows_as_typed_in_every_label_and_tooltip(user, written):
    name = "<b>&amp;</b>"
    model = proto(CHAIN.replace("x", f'"{name}"').replace("Relu", "local.Op"))
    node = model.graph.node[0]
    node.op_type = node.name = node.doc_string = model.producer_name = name
    node.attribute.append(onnx.helper.make_attribute(name, name))
    node.metadata_props.add(key=name, value=name)
    user.open(written(model))
    for selection in (Selection(), Selection.of(name), Selection.of(user.graph.nodes[0].id)):
        user.document.select(selection)
        user.settle()
        tips = [widget.toolTip() for widget in user.tab.inspector.form.findChildren(QWidget)]
        for tip in (*(text for text in tips if "amp" in text), listed(user)[name].toolTip(0)):
            shown = QTextDocument()
            shown.setHtml(tip)
            assert name in shown.toPlainText()
        labels = user.tab.inspector.form.findChildren(QLabel)
        assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}
    assert texts(user.tab.inspector).count(name) == 5
