"""Models that are too large to stay loaded together take turns, and get the same verdicts."""

import numpy as np
import pytest

from onnxgraft.model import ConvertToFloat16, run, verify
from onnxgraft.model.execution import turns
from onnxgraft.model.execution.model_file import write_model_file
from onnxgraft.model.execution.runner import Runner
from support.models import parse
from support.verifying import decoder, noise, with_weights

SQUARE = "g (float[b, 4] x) => (float[b, 4] y) { h = MatMul(x, w)  y = Tanh(h) }"


@pytest.fixture
def take_turns(monkeypatch):
    """A function after which all models count as large. It returns how many are loaded after each load."""

    def start():
        runners, counts, load = set(), [], Runner._load

        def count_loaded(runner, *arguments):
            runners.add(runner)
            loaded = load(runner, *arguments)
            counts.append(sum(bool(other._loaded) for other in runners))
            return loaded

        monkeypatch.setattr(turns, "MAX_LOADED_BYTES", -1)
        monkeypatch.setattr(Runner, "_load", count_loaded)
        return counts

    return start


def test_trials_and_causes_are_the_same_with_one_model_loaded_at_a_time(take_turns):
    models = decoder(), ConvertToFloat16().apply(decoder("Where(wide, scores, low)", "Identity(scores)"))
    expected = verify(*models, layers=True)
    counts = take_turns()
    assert verify(*models, layers=True).to_json() == expected.to_json()
    assert expected.verdict == "different" and expected.layers and set(counts) == {1}


def test_a_turn_takes_many_samples_even_from_one_array_that_is_refilled(take_turns):
    def refill_one_array():
        array = noise(2, 4)
        for seed in range(100):
            array[:] = noise(2, 4, seed=seed)
            yield {"x": array}

    counts, model = take_turns(), with_weights(SQUARE, w=noise(4, 4))
    found = verify(model, model, samples=refill_one_array())
    assert found and sum(trial.count for trial in found.trials) == 100
    assert counts == [1] * 4


def test_a_turn_ends_when_its_values_grow_large(take_turns, monkeypatch):
    monkeypatch.setattr(turns, "_MAX_TURN_BYTES", 3 * 2 * noise(2, 4).nbytes)
    counts, model = take_turns(), with_weights(SQUARE, w=noise(4, 4))
    assert verify(model, model, samples=[{"x": noise(2, 4, seed=seed)} for seed in range(9)])
    assert counts == [1] * 6


def test_random_models_stay_in_step(take_turns):
    take_turns()
    text = "g (float[b, 4] x) => (float[b, 4] y) { r = RandomNormalLike(x)  y = Add(x, r) }"
    assert verify(parse(text.replace("[b", "[1")), parse(text.replace("[b", "[1")))
    assert verify(parse(text), parse(text))


def test_weights_that_lie_in_no_file_are_written_beside_the_model(tmp_path):
    text = "g (float[1, 255] x) => (float[1, 255] y) { h = MatMul(x, v)  y = MatMul(h, w) }"
    v, w, x = noise(255, 255), noise(255, 255, seed=1), noise(1, 255)
    model = with_weights(text, v=v, w=w)
    assert write_model_file(model, tmp_path / "model", mark_bodies=False).path.stat().st_size < 1000
    np.testing.assert_allclose(run(model, {"x": x})["y"], x @ v @ w, atol=1e-3)
