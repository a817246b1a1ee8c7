"""Budgets, the search, and what a `Tuner` tells of a candidate."""

from pathlib import Path

import numpy as np
import pytest

from onnxgraft.cli.main import main
from onnxgraft.model import Budget, ConvertToFloat16, EditError, Quantize, Tuner, load, save, tune, verify
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.errors import CancelledError
from onnxgraft.model.tuning.search import Climb
from onnxgraft.model.tuning.subjects import Choice
from support.half import run_in_float16, signal_to_noise
from support.models import applied, as_proto, parse, run, saved_bytes
from support.quantizing import measure_snr, mlp, normal_samples, with_weights

ROWS = normal_samples(16, 64)


def fragile():
    """The middle layer reads small differences on top of a large offset, and gives them back."""
    text = """g (float[n, 64] x) => (float[n, 64] hidden) {
        [before] a = MatMul(x, w1)  r = Tanh(a)  [lift] b = Add(r, offset)  p = Abs(b)
        [fragile] c = MatMul(p, w2)  s = Tanh(c)  [after] hidden = MatMul(s, w3)
    }"""
    middle = np.random.default_rng(1).normal(size=(64, 64)) / 8
    weights = {"w1": (64, 64), "offset": np.full(64, 2000), "w2": middle - middle.mean(0), "w3": (64, 64)}
    return parse(with_weights(text, weights))


def test_the_search_raises_only_the_layer_that_is_to_blame():
    model = fragile()
    with Tuner(Quantize("static"), model, ROWS, timed=True) as tuner:
        first, *_, last = tuner.search(Budget(min_snr=26))
        errors = tuner.layer_errors(first)
        held = list(tuner.search(Budget(min_snr=26), {"fragile": "int8"}))[-1]
    assert first.snr < 10 and not first.is_acceptable and last.is_acceptable and last.speed > 0
    assert last.precisions == {"before": "int8", "fragile": "float", "after": "int8"}
    assert min(errors, key=errors.get) == "fragile" and len(errors) == 3
    assert not held.is_acceptable and held.precisions["fragile"] == "int8"
    assert saved_bytes(applied(last.edit, model)) == saved_bytes(last.model)
    assert first.size < last.size == len(saved_bytes(last.model)) < tuner.source_size
    assert measure_snr(model, last.model, normal_samples(16, 64, seed=9)) > 25


def detector_with_nms():
    """Its last layer only moves the boxes that were chosen."""
    text = """g (float[1, 200, 64] x) => (float[found, 4] moved) <int64 two = {2}, int64 most = {50},
        float iou = {0.5}, float least = {0.3}, int64[2] rows = {200, 4}> {
        boxes = MatMul(x, w1)  raw = MatMul(x, w2)  scores = Transpose <perm = [0, 2, 1]> (raw)
        chosen = NonMaxSuppression(boxes, scores, most, iou, least)  which = Gather <axis = 1> (chosen, two)
        table = Reshape(boxes, rows)  kept = Gather(table, which)  moved = Tanh(kept)
    }"""
    return parse(with_weights(text, {"w1": (64, 4), "w2": (64, 3)}))


@pytest.mark.parametrize("edit", [Quantize("static"), ConvertToFloat16()], ids=["int8", "float16"])
def test_the_error_behind_an_nms_is_that_of_its_scores_and_boxes_and_not_of_their_order(edit):
    model, samples = detector_with_nms(), normal_samples(1, 200, 64)
    with Tuner(edit, model, samples) as tuner:
        (candidate,) = tuner.search(Budget(min_snr=25))
        assert not tuner.measure(budget=Budget(min_snr=90)).is_acceptable
    assert candidate.is_acceptable and 25 < candidate.snr < 90
    assert {"moved", "scores (into NonMaxSuppression)"} <= {output.name for output in candidate.outputs}
    assert verify(model, candidate.model, samples=samples, budget=Budget(min_snr=25))


def test_a_model_of_tiny_layers_is_held_to_the_limits_for_quantized_ones():
    model = parse(with_weights("g (float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", {"w": (8, 8)}))
    candidate = tune(Quantize("weights"), model)
    assert 30 < candidate.snr < 70
    assert verify(model, candidate.model)


def test_a_step_that_meets_the_budget_narrowly_is_followed_by_another():
    with Tuner(Quantize("static"), fragile(), ROWS) as tuner:
        *_, ample = tuner.search(Budget(min_snr=26))
        least = min(output.snr for output in (*ample.outputs, *ample.pooled))
        steps = [step for step in tuner.search(Budget(min_snr=least - 0.1)) if step.is_acceptable]
    assert steps[0].precisions == ample.precisions != steps[1].precisions and len(steps) == 2


def test_float16_keeps_few_nodes_for_a_budget():
    model = fragile()
    found = tune(ConvertToFloat16(keep_io=True), model, samples=ROWS, budget=Budget(min_snr=50))
    assert sorted(found.edit.keep_nodes) == ["fragile", "lift", "p"]
    actual = run_in_float16(as_proto(applied(found.edit, model)), ROWS[0])["hidden"]
    assert signal_to_noise(actual, run(model, ROWS[0])["hidden"]) > 50


def test_the_error_is_measured_on_samples_that_calibration_did_not_see():
    samples = [{"x": feeds["x"] * (50 if number % 3 == 1 else 1)} for number, feeds in enumerate(ROWS)]
    with pytest.raises(EditError, match=r"ruined\. On 4 held-back samples"):
        tune(Quantize("static"), mlp(), samples=samples)


def test_a_histogram_shows_what_the_range_cuts_off():
    samples = [{"x": np.float32([[-1, 1] * 32])}, {"x": np.float32([[0, 0, 0, 2] * 16])}]
    with Tuner(Quantize("static"), mlp(), samples) as tuner:
        found = tuner.histogram("x", tuner.measure())
    assert (found.counts[0], found.counts[-1], found.edges[-1], found.clipped) == (48, 16, 2, 0.25)
    assert found.range == pytest.approx((-1, 1), abs=0.01)


def test_a_tuner_goes_on_after_a_cancel():
    def cancel(done, total):
        raise CancelledError

    with Tuner(Quantize("dynamic"), mlp(), ROWS) as tuner:
        expected = tuner.measure().snr
        with pytest.raises(CancelledError), progress.watched_by(cancel):
            tuner.measure({"up": "weights"})
        assert tuner.measure().snr == expected


def test_among_many_layers_the_noisy_ones_are_found_in_few_probes():
    layers = [Choice(str(number), {number}, ("int8", "weights", "float"), 1) for number in range(500)]
    noises, probed = {("123", "int8"): 1e3, ("377", "int8"): 1e4, ("377", "weights"): 9e3}, []

    def probe(pins):
        probed.append(pins)
        return sum(noises.get(pin, 1e-3) for pin in pins.items())

    climb = Climb(layers, {layer.name: (0, 1, 2) for layer in layers}, probe)
    assert next(pins for pins, noise in climb if noise < 1) == {"377": "float", "123": "weights"}
    assert len(probed) < 90


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(mlp(), "mlp.onnx")
    save(fragile(), "fragile.onnx")
    odd_ones = {
        "nan": {"x": np.full((1, 64), np.nan, "f")},
        "narrow": {"x": np.zeros((1, 5), "f")},
        "rows": ROWS[0],
    }
    for folder, odd in (odd_ones | {"inf": {"x": np.full((1, 64), np.inf, "f")}}).items():
        Path(folder).mkdir()
        for number, feeds in enumerate([*ROWS[1:4], odd]):
            np.savez(f"{folder}/{number}.npz", **feeds)
    Path("empty").mkdir()
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_the_command_reports_the_error_and_its_result_verifies(command):
    status, out, error = command("quantize mlp.onnx -o out.onnx --mode dynamic --pin up weights --verify")
    assert status == 0 and "1 in int8 and 1 with 8-bit weights only" in out and "agrees" in out
    assert "Error on generated inputs: SNR" in out and "Give samples" in error
    assert measure_snr(mlp(), load("out.onnx"), ROWS) > 33


def test_an_output_that_passes_only_for_being_all_but_zero_gets_a_warning():
    text = "g (float[n, 64] x) => (float[n, 8] y) { a = MatMul(x, w)  b = Add(a, low)  y = Sigmoid(b) }"
    weight = np.random.default_rng(0).normal(size=(64, 8)) / 4
    model = parse(with_weights(text, {"w": weight, "low": np.full(8, -13)}))
    samples = [{"x": ROWS[0]["x"] / 100}, ROWS[1]]
    found = tune(Quantize("static"), model, samples=samples)
    assert found.snr < 8 and any("all but zero" in warning for warning in found.result.warnings)


def test_a_ruined_result_is_written_only_by_force(command):
    line = "quantize fragile.onnx -o out.onnx --mode static --samples rows"
    status, _, error = command(line)
    assert (status, "ruined" in error, Path("out.onnx").exists()) == (2, True, False)
    status, _, error = command(f"{line} --force")
    assert (status, "ruined" in error, Path("out.onnx").exists()) == (0, True, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs samples"),
        ("--samples empty", "empty has no samples"),
        ("--samples nan", "3.npz has NaN in 'x'"),
        ("--samples inf", "3.npz has Inf in 'x'"),
        ("--samples narrow", "3.npz does not fit"),
        ("--samples rows/0.npz --min-snr 20", "at least two samples"),
        (
            "--samples rows --min-snr 90",
            "90 dB cannot be met. The nearest result keeps all but 1 of 2 layers",
        ),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(command, flags, message):
    status, _, error = command(f"quantize mlp.onnx -o out.onnx --mode static {flags}")
    assert status == 2 and message in error and not Path("out.onnx").exists()
