import subprocess
import sys

import numpy as np
import onnx
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from onnxgraft.gui.document.tensor_ref import tensor_ref_for
from onnxgraft.gui.tensors import table
from onnxgraft.gui.tensors.page import TensorPage
from onnxgraft.gui.tensors.slice import TensorSlice
from onnxgraft.model.files.arrays import to_array, to_native_dtype
from onnxgraft.model.files.statistics import compute_statistics
from support import oracle
from support.driver import LEFT, PLAIN, SHIFT, choose_file, texts, wait_until
from support.models import proto, run
from support.shared import IS_FULL, case, real_model
from support.tensors import CODES, sample

X = {"x": np.float32([1, 2])}
SHARED = """g (float[2] x) => (float[2] a, float[2] b) <float[2] w = {1, 2}, float s = {3}> {
    [add] a = Add(x, w) [mul] m = Mul(x, w) [scale] b = Mul(m, s) }"""


def page_of(user):
    page = user.tab.page(TensorPage, show=False)
    user.settle()
    wait_until(lambda: not page.is_busy)
    return page


def opened(user, name):
    user.tab.show_tensor(tensor_ref_for(user.document, name))
    user.settle()
    return page_of(user)


def with_weights(**arrays):
    model = proto("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    return model


def click_cell(user, row, column, modifier=PLAIN):
    view = page_of(user).view.table
    view.scrollTo(index := view.model().index(row, column))
    QTest.mouseClick(view.viewport(), LEFT, modifier, view.visualRect(index).center())


def enter(user, text):
    user.type(text[0])  # this opens the cell's editor, which takes the rest
    user.type(text[1:])
    user.press("Return")
    if not QApplication.activeModalWidget():
        wait_until(lambda: not isinstance(QApplication.focusWidget().parent().parent(), table.TensorTable))
    return page_of(user)


def cell(page, row, column, role=Qt.ItemDataRole.DisplayRole):
    return page.view.table.model().index(row, column).data(role)


def test_a_weight_of_a_real_model_is_changed_by_hand(user, tmp_path):
    path = tmp_path / "minilm.onnx"
    path.write_bytes(real_model("minilm").read_bytes())
    expected = onnx.load(path)
    user.open(path).find("layer.0/intermediate/dense/MatMul")
    name = user.document.selected.nodes[0].inputs[1]
    user.press("T")
    click_cell(user, 383, 1000)
    assert cell(enter(user, "-25.5"), 383, 1000) == "-25.5"
    assert page_of(user).view.figures["min"].text() == "-25.5"
    user.press("Ctrl+S")
    user.settle(analysis=True)
    wait_until(lambda: not user.document.is_modified)
    before = oracle.run(expected)["last_hidden_state"]
    weight = next(tensor for tensor in expected.graph.initializer if tensor.name == name)
    array = onnx.numpy_helper.to_array(weight).copy()
    array[383, 1000] = -25.5
    weight.raw_data = array.tobytes()
    assert path.read_bytes() == expected.SerializeToString()
    assert not np.allclose(oracle.run(path)["last_hidden_state"], before, atol=1e-3)
    user.press("Ctrl+Z")
    assert cell(page_of(user), 383, 1000) != "-25.5"


@pytest.mark.parametrize(
    ("answer", "a", "b"), [("All readers", [8, 10], [21, 48]), ("Only this one", [2, 4], [21, 48])]
)
def test_a_shared_weight_asks_once(user, written, answer, a, b):
    user.open(written(SHARED)).click("mul")
    user.press("T")
    click_cell(user, 0, 0)
    enter(user, "7")
    dialog = user.enter_dialog()
    assert dialog.choice.currentText() == "Mul 'mul'"
    user.push(answer, dialog)
    user.activate()
    click_cell(user, 0, 1)
    enter(user, "8")
    assert [output.tolist() for output in run(user.document.model, X).values()] == [a, b]
    user.press("Ctrl+Z", "Ctrl+Z")
    assert cell(page_of(user), 0, 0) == "1.0"


def test_values_that_arrive_late_leave_the_keyboard_where_it_went(user, written):
    user.open(written(SHARED))
    user.tab.with_plots(lambda: None)
    user.settle()
    user.tab.show_tensor(tensor_ref_for(user.document, "w"))
    user.window.search.setFocus()
    page_of(user)
    assert user.window.search.hasFocus()


def test_the_page_follows_the_selection_and_a_scalar_is_edited(user, written):
    user.open(written(SHARED)).click("mul")
    user.press("T")
    user.find("scale")
    click_cell(user, 0, 0)
    page = enter(user, "0,5")
    assert "Use a point" in page.refusal.text() and not user.document.is_modified
    page = enter(user, "0.5")
    assert not page.refusal.isVisible()
    assert run(user.document.model, X)["b"].tolist() == [0.5, 2]
    user.type_into(page.literal, "[10, 100]")
    user.press("Return")
    assert run(user.document.model, X)["b"].tolist() == [10, 400]


def test_a_slice_is_filled_copied_and_pasted(user, written):
    expected = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    user.open(written(with_weights(w=expected)))
    user.type_into(opened(user, "w").view.axes[0], "1")
    assert page_of(user).view.figures["min"].text() == "12"
    click_cell(user, 0, 1)
    click_cell(user, 1, 2, SHIFT)
    user.press("Ctrl+C")
    assert "does not fit int8" in enter(user, "128").refusal.text()
    enter(user, "-5")
    click_cell(user, 2, 0)
    user.press("Ctrl+V")
    assert "do not fit" in page_of(user).refusal.text()
    click_cell(user, 1, 2)
    user.press("Ctrl+V")
    expected[1, :2, 1:3] = -5
    expected[1, 1:, 2:] = [[13, 14], [17, 18]]
    np.testing.assert_array_equal(to_array(user.graph.initializers[0]), expected)


def strings_of(user):
    return to_array(user.graph.initializers[0]).tolist()


def test_awkward_strings_are_copied_and_pasted_whole(user, written):
    awkward = [["a\nb", "c\td", '"'], ["", "e\r\nf\u2028g", "\udcff"]]
    model = with_weights(w=np.array([["", "", ""]] * 2 + [["old"] * 3] * 3, object))
    for at, text in enumerate(awkward[0] + awkward[1]):
        model.graph.initializer[0].string_data[at] = text.encode("utf-8", "surrogateescape")
    user.open(written(model))
    opened(user, "w")
    click_cell(user, 0, 0)
    click_cell(user, 1, 2, SHIFT)
    user.press("Ctrl+C")
    assert QApplication.clipboard().text().startswith('"a\nb"\t"c\td"\t""""\r\n\t"e')
    click_cell(user, 2, 0)
    user.press("Ctrl+V")
    assert strings_of(user) == [*awkward, *awkward, ["old"] * 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"a\nb"\t5" nail\r\n\t"say ""hi"""\r\n', [["a\nb", '5" nail'], ["", 'say "hi"'], ["old", "old"]]),
        ("a\n\nb\x0cc\n", [["a", "old"], ["", "old"], ["b\x0cc", "old"]]),
    ],
)
def test_cells_are_pasted_as_a_spreadsheet_copies_them(user, written, text, expected):
    user.open(written(with_weights(w=np.full((3, 2), "old", object))))
    opened(user, "w")
    click_cell(user, 0, 0)
    QApplication.clipboard().setText('"open\tnever closed\n')
    user.press("Ctrl+V")
    assert "starts with a quote" in page_of(user).refusal.text() and not user.document.is_modified
    QApplication.clipboard().setText(text)
    user.press("Ctrl+V")
    assert strings_of(user) == expected


def test_numbers_are_pasted_without_the_blanks_after_them(user, written):
    user.open(written(with_weights(w=np.zeros((2, 2), np.int64))))
    opened(user, "w")
    click_cell(user, 0, 0)
    QApplication.clipboard().setText("9007199254740993\t−2.0\t\r\n1E+03\t4\t\r\n\t\t\r\n")
    user.press("Ctrl+V")
    assert to_array(user.graph.initializers[0]).tolist() == [[2**53 + 1, -2], [1000, 4]]


def test_a_long_string_is_not_cut_short_by_editing_it(user, written):
    user.open(written(with_weights(w=np.array(["a" * 40_000] * 33, object))))
    opened(user, "w")
    click_cell(user, 0, 0)
    user.press("F2", "End")
    enter(user, "bc")
    assert strings_of(user)[0] == "a" * 40_000 + "bc"


def test_every_element_type_shows_and_takes_a_value(user, written):
    unusual = ("UINT64", "STRING", "BOOL", "COMPLEX64", "BFLOAT16", "FLOAT8E5M2", "INT4")
    codes = CODES if IS_FULL else map(onnx.TensorProto.DataType.Value, unusual)
    arrays = {f"w{code}": sample(code, (3, 4)) for code in codes}
    user.open(written(with_weights(**arrays)))
    for name, array in arrays.items():
        shown = cell(opened(user, name), 2, 1, Qt.ItemDataRole.EditRole)
        wide = to_native_dtype(array)
        assert wide.dtype.type(shown == "true" if array.dtype == bool else shown) == wide[2, 1]
        click_cell(user, 2, 1)
        assert not enter(user, "1").refusal.text()
        assert to_native_dtype(to_array(user.document.site.index.weights[name]))[2, 1] in (1, "1")


def test_sparse_empty_and_unreadable_tensors(user, written):
    user.open(case("sparse_initializer"))
    (weight,) = user.graph.sparse_initializers
    assert "sparse" in opened(user, weight.name).about.text()
    assert page_of(user).view.statistics.zeros == np.prod(weight.dims) - weight.count
    model = with_weights(empty=np.zeros((0, 3, 2)), huge=np.float64([1e308, -1e308, np.inf]), cut=np.ones(4))
    model.graph.initializer[2].raw_data = bytes(3)
    user.open(written(model))
    assert opened(user, "empty").view.figures["count"].text() == "0"
    assert opened(user, "huge").view.figures["std"].text() == "1e+308"
    assert "holds 3 bytes" in opened(user, "cut").refusal.text()


def test_a_double_click_on_a_row_opens_its_weight(user, written):
    user.open(written(SHARED)).double_click(user.point("scale", row=0))
    page = page_of(user)
    assert page.isVisible() and page.chooser.currentText() == "s"
    enter(user, "2")
    assert run(user.document.model, X)["b"].tolist() == [2, 8]


def test_values_go_to_and_from_npy(user, written, tmp_path):
    user.open(written(SHARED))
    page = opened(user, "s")
    user.answer(choose_file(tmp_path / "out.npy"))
    user.push("Save .npy…", page)
    assert np.load(tmp_path / "out.npy") == 3
    np.save(tmp_path / "bad.npy", np.array(["a"]))
    np.save(tmp_path / "good.npy", np.float64([2, 3]))
    for name, b in (("bad", [3, 12]), ("good", [2, 12])):
        user.answer(choose_file(tmp_path / f"{name}.npy"))
        user.push("Load .npy…", page)
        assert page_of(user).refusal.isVisible() == (name == "bad")
        assert run(user.document.model, X)["b"].tolist() == b


def test_a_lone_nan_in_a_large_tensor_is_drawn_and_found(user, written, monkeypatch):
    array, looked_at = np.ones((3000, 1000), np.float32), []
    array[2345, 678] = np.nan
    monkeypatch.setattr(table, "element_text", lambda value: looked_at.append(value) or str(value))
    user.open(written(with_weights(**{"<b>w</b>": array})))
    page = opened(user, "<b>w</b>")
    heatmap, view = page.view.heatmap, page.view.table
    assert page.chooser.currentText() == "<b>w</b>" and "1" in texts(page)
    assert (heatmap.whole.image == (255, 0, 255, 255)).all(axis=2).sum() == 1
    point = heatmap.mapFromScene(heatmap.box.mapViewToScene(QPointF(500, 1500)))
    QTest.mouseMove(heatmap.viewport(), point + QPoint(1, 0))
    QTest.mouseClick(heatmap.viewport(), LEFT, PLAIN, point)
    assert abs(view.currentIndex().row() - 1500) < 50
    user.push("Go to the first NaN or Inf", page)
    assert page.view.reading.text() == "[2345, 678] = nan"
    user.press("Ctrl+A")
    view.repaint()
    assert len(looked_at) < 10_000


@pytest.mark.parametrize("shape", [(), (7,), (1, 25), (2, 1, 3, 4), (3_000_001, 2)])
def test_each_cell_of_a_sheet_is_where_it_says(shape):
    array = np.arange(int(np.prod(shape))).reshape(shape)
    for slicing in ([None] * len(shape), [size - 1 if at == 0 else None for at, size in enumerate(shape)]):
        sheet = TensorSlice(array, slicing)
        row, column = divmod(len(sheet.flat) - 1, sheet.columns)
        assert row == sheet.rows - 1 and not sheet.has(row, column + 1)
        assert array[tuple(sheet.coordinates(row, column))] == sheet.value(row, column) == array.size - 1
        assert sheet.positions(range(row, row + 1), range(sheet.columns))[-1] == array.size - 1
        assert sheet.peaks(range(0, sheet.rows, 5000), range(0, sheet.columns, 3)).max() == array.size - 1


def test_statistics_agree_with_numpy():
    array = np.random.default_rng(0).normal(1e6, 2, 700_000)
    array[[5, 400_000, 400_001, 699_999]] = 0, np.nan, -np.inf, np.nan
    found, finite = compute_statistics(array), array[np.isfinite(array)]
    assert (found.nans, found.infinities, found.zeros, found.first_bad) == (2, 1, 1, 400_000)
    assert (found.low, found.high) == (finite.min(), finite.max())
    assert (found.mean, found.deviation) == pytest.approx((finite.mean(), finite.std()))
    assert found.heights == tuple(np.histogram(finite, len(found.heights))[0])
    assert compute_statistics(np.int8([-128, -128, 127])).heights[0] == 2
    assert compute_statistics(np.float32([2.5, 2.5])).mean == 2.5


def test_pyqtgraph_waits_for_its_first_use():
    code = "import sys, onnxgraft.gui.window; sys.exit('pyqtgraph' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
