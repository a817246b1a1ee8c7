"""Whole tasks, with real events. A gesture is a click, a key, a typed field or a chosen file."""

import json

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint
from PySide6.QtTest import QTest

from onnxgraft.gui.run.run_page import RunPage
from onnxgraft.gui.workspace.pass_badge import PassCheck
from onnxgraft.model.execution.tensor_pictures import class_colour
from support import oracle, vision
from support.driver import LEFT, choose_file, rows, texts, wait_until
from support.models import as_proto, run
from support.shared import real_model


class Form:
    """One use of a form, from the Model menu to Add, which counts its gestures."""

    def __init__(self, user, row):
        self._user, self._steps_before = user, len(user.document.steps)
        user.choose(row)
        self.dialog, self._gestures = user.enter_dialog(), 2

    def tick(self, box):
        QTest.mouseClick(box, LEFT, pos=QPoint(8, box.height() // 2))
        self._gestures += 1

    def pick(self, choice, text):
        self._user.pick(choice, text)
        self._gestures += 2

    def type(self, line, text):
        self._user.type_into(line, text)
        self._gestures += 2

    def choose_photo(self, path):
        self._user.answer(choose_file(path), unless=self.dialog)
        self._user.push("Choose a photo…", self.dialog)
        self._gestures += 2

    def seen(self):
        preview = self.dialog.picture
        wait_until(lambda: not self.dialog.trial.is_busy and not preview.running.is_busy)
        return preview.shown.value

    def add(self):
        """Press the button, and give the count."""
        self._user.confirm()
        assert len(self._user.document.steps) == self._steps_before + 1
        return self._gestures + 1


@pytest.fixture
def photo(tmp_path):
    pixels = vision.make_photo(300, 451)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return pixels


def run_in_window(user):
    user.press("Ctrl+R")
    page = user.tab.page(RunPage, show=False)
    wait_until(lambda: page.table.rows)
    return page


def test_photo_to_class(user, written, tmp_path, photo):
    source = vision.classifier()
    user.open(written(source))
    cropped = vision.centre_crop(vision.resize_shorter(photo, 256), 224, 224)
    tensor = vision.to_tensor(cropped, **vision.IMAGENET)

    form = Form(user, "Add preprocessing")
    wait_until(lambda: "cannot antialias" in form.dialog.warnings.text())
    form.tick(form.dialog.raises_opset)
    form.choose_photo(tmp_path / "photo.png")
    np.testing.assert_allclose(form.seen(), tensor, atol=0.02)
    assert "photo.png, 451 × 300" in texts(form.dialog)
    assert form.add() == 6

    check = PassCheck(user.document)
    form = Form(user, "Add postprocessing or NMS")
    form.pick(form.dialog.selection, "Top k")
    assert form.add() == 5
    wait_until(lambda: check.outcome is not None)
    assert check.outcome.verdict == "same"

    shares = vision.softmax(oracle.run(source, {"input": tensor})["logits"][0])
    best = np.argsort(-shares)[:5]
    assert rows(run_in_window(user).view.classes.table) == [f"class {number}" for number in best]
    actual = run(user.document.model, {"input": photo[None]})
    np.testing.assert_allclose(actual["logits"][0], shares[best], atol=2e-3)


def test_photo_to_boxes(user, written, tmp_path, photo):
    source = vision.detector(18)
    user.open(written(source))
    form = Form(user, "Add postprocessing or NMS")
    form.type(form.dialog.score, "0.6")
    assert form.add() == 5

    form = Form(user, "Add preprocessing")
    form.tick(form.dialog.antialias)
    form.choose_photo(tmp_path / "photo.png")
    tensor = vision.to_tensor(vision.letterbox(photo, 64, 64))
    np.testing.assert_allclose(form.seen(), tensor, atol=0.005)
    head = oracle.run(source, {"images": form.seen()})["output0"]
    assert form.add() == 6

    boxes, scores, classes, _ = vision.suppress_head(head, score=0.6)
    view = run_in_window(user).view.boxes
    wait_until(lambda: view.picture.frames)
    assert rows(view.table) == [("red", "green", "blue")[number] for number in classes]
    assert rows(view.table, 1) == [f"{score:.1%}" for score in scores]
    expected = vision.undo_letterbox(boxes, photo, 64, 64)
    np.testing.assert_allclose([row.corners for row in view.table.rows], expected, atol=1e-3)

    row = next(row for row, box in enumerate(expected) if box[0] > 10)
    user.click_row(view.table, view.table.model().index(row, 0))
    zoom, (left, top, _, bottom) = view.picture.areas()[0].width() / 451, expected[row]
    on_edge = view.picture.grab().toImage().pixelColor(int(left * zoom), int((top + 3 * bottom) / 4 * zoom))
    assert on_edge.getRgb()[:3] == class_colour(classes[row] + 1)


def test_sentence_embeddings(user):
    path = real_model("minilm")
    user.open(path)
    assert Form(user, "Add postprocessing or NMS").add() == 3
    ids = np.array([[101, 7592, 2088, 999, 102], [101, 4937, 102, 0, 0]])
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    tokens = oracle.run(path, feeds)["last_hidden_state"]
    mean = np.stack([tokens[0].mean(0), tokens[1, :3].mean(0)])
    (actual,) = oracle.run(as_proto(user.document.model), feeds).values()
    np.testing.assert_allclose(actual, mean / np.linalg.norm(mean, axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "weight", "preset"),
    [
        ({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}, "w", "inception"),
        (
            {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225], "crop_pct": 0.875},
            "w",
            "imagenet",
        ),
        ({"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 1, 1]}, "w", ""),
        ({"sampling_rate": 16000}, "vit.encoder.weight", "inception"),
    ],
)
def test_the_form_starts_at_the_preset_that_the_export_calls_for(user, written, config, weight, preset):
    source = vision.classifier()
    source.graph.initializer[0].name = source.graph.node[-1].input[1] = weight
    path = written(source)
    path.with_name("preprocessor_config.json").write_text(json.dumps(config))
    user.open(path)
    assert Form(user, "Add preprocessing").dialog.preset.currentData() == preset


def test_the_preview_follows_the_fields_and_a_bad_one_is_refused(user, written):
    user.open(written(vision.detector(18)))
    form = Form(user, "Add preprocessing")
    dialog = form.dialog
    assert (dialog.preset.currentData(), dialog.fit.currentText()) == ("yolo", "Letterbox")
    before = form.seen()
    form.tick(dialog.bgr)
    np.testing.assert_array_equal(form.seen(), before[:, ::-1])
    assert dialog.preset.currentText() == "Custom"
    form.type(dialog.sides, "64, a")
    assert (dialog.refusal.text(), dialog.ok.isEnabled()) == ("The size cannot be '64, a'.", False)
    assert dialog.picture.shown is None
    dialog.reject()
