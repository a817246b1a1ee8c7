import threading

import numpy as np
import onnx
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, QPointF
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from onnxgraft.gui.run.run_page import RunPage
from onnxgraft.gui.verify.page import Section, VerifyPage
from onnxgraft.gui.workspace import pass_badge
from onnxgraft.gui.workspace.pass_badge import PassBadge
from onnxgraft.model import ConvertOpset, ConvertToFloat16, Rename
from onnxgraft.model.graph import progress
from support.driver import LEFT, choose_file, rows, spin, wait_until
from support.models import proto

PLAIN = "g (float[n] x) => (float[n] y) { [a] h = Neg(x) [b] k = Exp(h) [c] y = Abs(k) }"


def page(user):
    return user.tab.page(VerifyPage, show=False)


def verdict(user):
    return page(user).headline.text(), page(user).headline.property("role")


def show(user, section):
    user.click_row(page(user).sections, page(user).sections.model().index(section, 0))


def choose_reference(user, text):
    box = page(user).reference_box
    QTest.mouseClick(box, LEFT)
    view = box.view()
    point = view.visualRect(view.model().index(box.findText(text), 0)).center()
    QTest.mouseMove(view.viewport(), point)
    QTest.mouseClick(view.viewport(), LEFT, pos=point)
    user.activate()
    user.settle()


def fill_dialog(user, **fields):
    """Type into the dialog for samples and press Verify. Returns the refusal, if there is one."""
    user.choose("Verify on real samples")
    dialog = user.enter_dialog()
    for name, text in fields.items():
        user.type_into(getattr(dialog, name), str(text))
    QTest.mouseClick(dialog.ok, LEFT)
    wait_until(lambda: not QApplication.activeModalWidget() or not dialog.trial.is_busy)
    refusal = ""
    if QApplication.activeModalWidget():
        refusal = dialog.refusal.text().replace("\u200b", "")
        dialog.reject()
    user.activate()
    user.settle()
    return refusal


def blocks(noise):
    """Blocks of a MatMul and a Tanh, with this much noise in each one's weight."""
    nodes = " ".join(
        f'["/block.{n}/MatMul"] m{n} = MatMul(t{n}, w{n}) ["/block.{n}/Tanh"] t{n + 1} = Tanh(m{n})'
        for n in range(len(noise))
    )
    model = proto(f"g (float[n, 16] t0) => (float[n, 16] t{len(noise)}) {{ {nodes} }}")
    random = np.random.default_rng(0)
    for n, share in enumerate(noise):
        weight = (random.normal(size=(16, 16)) + share * random.normal(size=(16, 16))) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), f"w{n}"))
    return model


@pytest.fixture
def measured(user, written):
    """The Verify page, with the error by layer of a model whose third block is noisy."""
    user.open(written(blocks([0.001, 0.001, 0.4, 0.001, 0.001])), flat=True)
    user.answer(choose_file(written(blocks([0] * 5), "exact.onnx")))
    user.choose("Verify against a file")
    show(user, Section.LAYERS)
    user.push("Measure the error by layer")
    return page(user)


@pytest.fixture
def badge(user):
    badge = PassBadge(user.window.workspace)
    user.window.status.addPermanentWidget(badge)
    return badge


def test_verify_passes_a_renaming_and_shows_where_a_deletion_tells(user, written):
    user.open(written(PLAIN))
    user.document.apply(Rename(values={"x": "in", "y": "out"}))
    user.push("Verify")
    assert verdict(user) == ("Agrees · same precision", "success")
    assert [row.comparison.label for row in page(user).table.rows] == ["y -> out"]
    user.click("a")
    user.choose("Delete and reconnect")
    assert verdict(user)[1] == "muted"
    user.press("V")
    assert (verdict(user), user.selected()) == (("Differs · same precision", "error"), {"b"})
    show(user, Section.TRIALS)
    assert page(user).trials.isVisible()
    assert rows(page(user).trials, 1)[0] == "differs"
    assert "float32" in rows(page(user).trials, 2)[0]
    user.push("Show the values")
    difference, before, now = (row.array for row in user.tab.page(RunPage).table.rows)
    np.testing.assert_allclose(difference, now - before, atol=1e-5)


def test_verify_against_a_file_that_cannot_run_is_no_pass(user, written):
    user.open(written(PLAIN))
    user.answer(choose_file(written(PLAIN.replace("Abs", "local.Odd"), "odd.onnx")))
    user.choose("Verify against a file")
    assert verdict(user) == ("Inconclusive", "warning")
    assert "In odd.onnx" in page(user).detail.text()
    page(user).reference_box.reference.source.unlink()
    user.push("Again")
    assert verdict(user) == ("Inconclusive", "warning")
    assert "In odd.onnx" not in page(user).detail.text()
    assert "odd.onnx" in page(user).detail.text().replace("\u200b", "")


def test_what_was_not_covered_is_listed(user, written):
    user.open(written(PLAIN.replace("y) {", "y, float[n] z) { z = Sin(x)")))
    user.answer(choose_file(written(PLAIN, "fewer.onnx")))
    user.choose("Verify against a file")
    show(user, Section.NOT_COVERED)
    assert any("'z'" in gap for gap in rows(page(user).gaps))
    assert rows(page(user).sections, 1)[Section.NOT_COVERED] == str(len(page(user).gaps.rows))


def test_another_tab_is_a_reference_with_its_unsaved_edits(user, written):
    other = user.open(written(PLAIN, "other.onnx")).tab
    this = user.open(written(PLAIN)).tab
    user.push("Verify")
    assert "Nothing has been edited" in page(user).detail.text()
    choose_reference(user, "Against the tab other.onnx")
    assert (page(user).reference_box.reference.source, verdict(user)[1]) == (other.document, "success")
    user.window.workspace.show_tab(other)
    user.click("a")
    user.choose("Delete and reconnect")
    user.window.workspace.show_tab(this)
    assert verdict(user)[0].startswith("Out of date: the reference has changed")
    user.window.workspace.remove_tab(other)
    user.push("Again")
    assert verdict(user)[1] == "error"


def test_samples_are_fed_and_a_budget_decides(user, written, tmp_path):
    (tmp_path / "samples").mkdir()
    for number in range(3):
        np.savez(
            tmp_path / "samples" / f"{number}.npz", t0=np.random.default_rng(number).normal(size=(2, 16))
        )
    user.open(written(blocks([0.01])))
    user.answer(choose_file(written(blocks([0]), "exact.onnx")))
    user.choose("Verify against a file")
    assert verdict(user)[1] == "error"
    assert "missing" in fill_dialog(user, samples=tmp_path / "missing")
    assert "'loud' is not a number" in fill_dialog(user, min_snr="loud")
    assert not fill_dialog(user, samples=tmp_path / "samples", min_snr=25)
    assert verdict(user)[1] == "success"
    assert {"0.npz", "1.npz", "2.npz"} <= set(rows(page(user).trials))
    fill_dialog(user, min_snr=60)
    assert verdict(user)[1] == "error"
    assert "0.npz" in rows(page(user).trials)


def test_pictures_get_their_mean_and_deviation(user, written, tmp_path):
    Image.new("RGB", (4, 4), "white").save(tmp_path / "white.png")
    source = "g (float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) { y = Identity(x) }"
    user.open(written(source))
    user.answer(choose_file(written(source.replace("Identity", "Neg"), "negated.onnx")))
    user.choose("Verify against a file")
    fill_dialog(user, samples=tmp_path / "white.png", mean="0.5, 0.5, 0.5", std="0.1")
    assert page(user).verification.outputs[0].absolute == pytest.approx(10)


def test_lines_of_text_are_fed_through_a_tokenizer(user, written, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "cat": 1, "dog": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "lines.txt").write_text("cat dog\ndog cat cat\n")
    user.open(written("g (int64[n, s] input_ids) => (int64[n, s] y) { y = Neg(input_ids) }"))
    assert "tokenizer" in fill_dialog(user, samples=tmp_path / "lines.txt")
    assert not fill_dialog(user, samples=tmp_path / "lines.txt", tokenizer=tmp_path / "tokenizer.json")
    assert rows(page(user).trials, 2)[:2] == ["input_ids int64[1 × 2]", "input_ids int64[1 × 3]"]


def test_the_worst_layer_comes_first_and_is_coloured_and_selected(user, measured):
    assert rows(measured.layers.table, 1)[0] == "block.2/MatMul"
    assert "of its own is MatMul '/block.2/MatMul'" in measured.detail.text()
    assert user.selected() == {"/block.2/MatMul"}
    overlay, (worst,) = user.document.overlay, user.document.selection.nodes
    assert [node for node, level in overlay.levels.items() if level >= 3] == [worst]
    user.press("Esc")
    user.canvas.minimap.show()
    spin(150)
    picture = user.canvas.minimap.grab().toImage()
    strip = [picture.pixelColor(4, y) for y in range(picture.height())]
    assert any(colour.red() > 1.5 * colour.blue() for colour in strip)
    user.document.apply(Rename(values={"m0": "first"}))
    user.settle()
    assert user.document.overlay is None


def test_fewer_layers_can_take_the_place_of_those_on_show(measured):
    measured.layers.show_layers(measured.verification.layers[:1])
    assert rows(measured.layers.table, 0) == ["1"]


def test_the_table_the_plot_and_the_canvas_lead_to_each_other(user, measured):
    table, plot = measured.layers.table, measured.layers.plot
    header = table.horizontalHeader()
    QTest.mouseClick(header.viewport(), LEFT, pos=QPoint(header.sectionPosition(0) + 20, 8))
    assert rows(table, 1)[:2] == ["block.0/MatMul", "block.0/Tanh"]
    user.click_row(table, table.model().index(0, 1))
    assert (user.selected(), plot.marked.depth) == ({"/block.0/MatMul"}, 1)
    user.press("Down")
    assert (user.selected(), plot.marked.depth) == ({"/block.0/Tanh"}, 2)

    point = plot.mapFromScene(plot.box.mapViewToScene(QPointF(7, np.mean(plot.box.viewRange()[1]))))
    QTest.mouseMove(plot.viewport(), point)
    QTest.mouseClick(plot.viewport(), LEFT, pos=point)
    user.settle()
    assert (user.selected(), table.current.depth) == ({"/block.3/MatMul"}, 7)

    user.scroll(user.canvas.rect().center(), QPoint(0, -120))
    user.click("/block.3/Tanh")
    assert table.current.depth == plot.marked.depth == 8

    QTest.mouseClick(header.viewport(), LEFT, pos=QPoint(header.sectionPosition(4) + 20, 8))
    assert user.document.overlay.title == "Total SNR"
    assert sum(level >= 3 for level in user.document.overlay.levels.values()) == 6


def test_a_pass_gets_a_badge_that_goes_stale_and_leads_to_the_report(user, badge, written):
    user.open(written(blocks([0, 0])))
    user.document.apply(Rename(values={"m0": "first"}))
    user.settle()
    assert not badge.isVisible()
    user.document.apply(ConvertToFloat16())
    wait_until(lambda: badge.role)
    assert (badge.isVisible(), badge.label, badge.role) == (True, "Agrees · narrower floats", "success")
    outcome = badge.checks[user.tab].outcome
    user.document.apply(Rename(values={"t0": "x"}))
    user.settle()
    assert (badge.label, badge.role) == ("Verdict out of date", "")
    user.press("Ctrl+Z")
    user.push("Agrees · narrower floats")
    assert page(user).verification is outcome
    assert "float16" in page(user).reference_box.currentText()
    user.press("Ctrl+Z")
    assert not badge.isVisible()


def test_the_badge_holds_up_no_edit_save_or_close(user, badge, written, monkeypatch):
    stopped = threading.Semaphore(0)

    def verify_without_end(*_):
        try:
            while not threading.Event().wait(0.01):
                progress.check_cancelled()
        finally:
            stopped.release()

    monkeypatch.setattr(pass_badge, "_verify_step", verify_without_end)
    user.open(written(PLAIN))
    user.document.apply(ConvertToFloat16())
    user.settle(analysis=True)
    assert badge.label == "Verifying…"
    user.document.apply(Rename(values={"x": "in"}))
    wait_until(lambda: stopped.acquire(blocking=False))
    assert badge.label == "Not verified"
    user.press("Ctrl+Z")
    assert badge.label == "Verifying…"
    user.press("Ctrl+S")
    wait_until(lambda: not user.document.is_modified)
    user.press("Ctrl+W")
    assert not user.window.workspace.tabs
    wait_until(lambda: stopped.acquire(blocking=False))
    assert not badge.isVisible()


def test_a_large_model_is_verified_only_on_a_click(user, badge, written, monkeypatch):
    monkeypatch.setattr(pass_badge, "MAX_WEIGHT_BYTES", 100)
    user.open(written(blocks([0])))
    user.document.apply(ConvertOpset(22))
    wait_until(lambda: badge.label == "Not verified")
    user.push("Not verified")
    assert verdict(user) == ("Agrees · same precision", "success")
