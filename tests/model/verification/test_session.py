"""A model is loaded once for any number of samples."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from onnxgraft.model import (
    ConvertToFloat16,
    FileError,
    RunError,
    RunSettings,
    Session,
    SetShapes,
    load,
    run,
    verify,
    worker,
)
from onnxgraft.model.execution import layer_values, runner
from onnxgraft.model.execution.layer_values import iter_layer_values
from onnxgraft.model.execution.runner import RefusedInputsError, open_runner
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.errors import CancelledError
from onnxgraft.model.verification.nonfinite import find_non_finite
from onnxgraft.model.verification.profile import profile
from support.models import BRANCHES, CHAIN, model_with_payloads, parse

# It takes only a length of 4, which is far down the list of made-up sizes.
PICKY = "g (float[n] x) => (float[2, 2] y) <int64[2] to = {2, 2}> { e = Exp(x) y = Reshape(e, to) }"
NOISY = """g (float[n] x) => (float[2, 2] y) <int64[2] to = {2, 2}> {
    noise = RandomNormal<shape = [4]>() shifted = Add(x, noise) y = Reshape(shifted, to) }"""
COUNTING = """g (int64 n) => (float y) <float zero = {0}, float one = {1}> {
    y = Loop(n, "", zero) <body = b (int64 i, bool k, float s) => (bool g, float o) {
        g = Identity(k) o = Add(s, one) }> }"""
HOLDS_A_SESSION = "bool(__import__('sys').modules['onnxgraft.model.execution.worker_session']._session)"
FOREVER = {"n": 2**62}
ONLY_RUN = RunSettings(optimization="none")  # without the trial load with optimizations


@pytest.fixture
def calls(monkeypatch):
    """The names of the functions that runners call in their workers, and "write" for each model file."""
    names, call, write = [], worker.Worker.call, runner.write_model_file

    def record_call(self, function, *arguments, **options):
        if options.get("who") == "onnxruntime":
            names.append(function.__name__)
        return call(self, function, *arguments, **options)

    def record_write(*arguments, **options):
        names.append("write")
        return write(*arguments, **options)

    monkeypatch.setattr(worker.Worker, "call", record_call)
    monkeypatch.setattr(runner, "write_model_file", record_write)
    return names


def pid_of(session):
    return session._runner._worker.pid


def is_running(pid):
    return any(alive.pid == pid for alive in worker._alive)


def test_a_session_loads_once_for_all_samples_and_after_one_that_fails(calls):
    with Session(parse(PICKY), probe=["e"]) as session:
        for number in range(5):
            values = session.run({"x": [number] * 4})
            assert list(values) == ["y", "e"]
            np.testing.assert_allclose(values["y"], np.full((2, 2), np.exp(number)), rtol=1e-6)
            with pytest.raises(RunError, match="Reshape"):
                session.run({"x": [1, 2, 3]})
    assert calls == ["write", "load", *["run"] * 10]


def test_a_session_takes_what_a_sample_lacks_from_the_settings_and_refuses_other_names():
    model = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    settings = RunSettings(feeds={"b": [1, 1]})
    with Session(model, settings) as session:
        assert session.run({"a": [3, 4]})["y"].tolist() == [2, 3]
        assert session.run({"a": [3, 4], "b": [0, 0]})["y"].tolist() == [3, 4]
        assert session.run()["y"].tolist() == run(model, settings)["y"].tolist()
        with pytest.raises(RunError, match="no input 'c'"):
            session.run({"c": [0, 0]})


def test_a_session_tells_for_each_sample_whether_a_probed_branch_ran():
    with Session(
        parse(BRANCHES), RunSettings(feeds={"x": [1, 4]}), probe=["t"], scope="then_branch"
    ) as session:
        for _ in range(2):
            assert session.run({"c": True})["t"].tolist() == [2, 6]
            with pytest.raises(RunError, match="do not take"):
                session.run({"c": False})


def test_threads_get_their_own_results_from_one_session():
    with (
        Session(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")) as session,
        ThreadPoolExecutor(4) as pool,
    ):
        results = pool.map(lambda number: session.run({"x": [number]})["y"].item(), range(200))
        assert list(results) == [-number for number in range(200)]


def test_a_session_goes_on_after_a_crash_a_hang_and_a_cancel():
    def cancel(done, total):
        raise CancelledError

    with Session(parse(COUNTING), RunSettings(time_limit=10)) as session:
        assert session.run({"n": 2})["y"] == 2
        os.kill(pid_of(session), signal.SIGTERM)
        with pytest.raises(RunError, match="onnxruntime crashed"):
            session.run({"n": 2})
        assert session.run({"n": 3})["y"] == 3

        pid = pid_of(session)
        with progress.watched_by(cancel), pytest.raises(CancelledError):
            session.run(FOREVER)
        assert not is_running(pid)
        assert session.run({"n": 4})["y"] == 4

        session._runner._loaded.time_limit = 0.2  # a limit for all would also count the worker's start
        with pytest.raises(RunError, match=r"took over 0\.2 s"):
            session.run(FOREVER)
        assert session.run({"n": 5})["y"] == 5


def test_a_session_ends_its_worker_when_it_is_closed_or_dropped():
    closed, dropped = Session(parse(CHAIN)), Session(parse(CHAIN))
    pids = pid_of(closed), pid_of(dropped)
    assert all(map(is_running, pids))
    closed.close()
    del dropped
    gc.collect()
    assert not any(map(is_running, pids))
    with pytest.raises(RunError, match="closed"):
        closed.run()


def test_a_session_does_not_run_weights_that_another_program_rewrote(tmp_path):
    onnx.save(model_with_payloads(), path := tmp_path / "model.onnx")
    with Session(load(path)) as session:
        session.run()
        onnx.save(model_with_payloads(seed=1), path)
        os.utime(path, (0, 0))
        with pytest.raises(FileError, match="changed by another program"):
            session.run()


def test_random_operators_start_at_their_first_draw_and_go_on_from_sample_to_sample(calls):
    model, zeros = parse(NOISY), {"x": np.zeros(4)}
    with Session(model, probe=["noise"]) as session:
        first, second = (session.run(zeros)["noise"].tolist() for _ in range(2))
    assert first != second and calls.count("load") == 1
    assert run(model, probe=["noise"])["noise"].tolist() == first  # though other sizes failed before


def test_a_model_that_fails_on_some_inputs_still_draws_as_its_twin_does():
    assert verify(parse(NOISY), parse(NOISY.replace("float[n] x", "float[m] x")))


@pytest.mark.parametrize(
    ("work", "loads"),
    [
        (lambda model: run(model, ONLY_RUN), 1),
        (lambda model: profile(model, ONLY_RUN), 1),
        (lambda model: verify(model, parse(PICKY), ONLY_RUN), 2),
        (lambda model: find_non_finite(model, ONLY_RUN), 2),  # the second has every value as an output
        (ConvertToFloat16().apply, 1),
    ],
    ids=["run", "profile", "verify", "find NaN", "float16"],
)
def test_made_up_inputs_are_tried_on_one_load(calls, work, loads):
    work(parse(PICKY))
    assert calls.count("run") >= 4
    assert calls.count("load") == calls.count("write") == loads


def test_a_large_batch_goes_through_one_load_of_a_small_one(calls):
    text = "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"
    found = verify(parse(text.replace("N,", "8,")), parse(text.replace("N,", "1,")), ONLY_RUN)
    assert found and (calls.count("load"), calls.count("run")) == (2, 9 * len(found.trials))


@pytest.mark.parametrize(("node", "loads"), [("Neg(x)", 1), ("Reshape(x, to)", 2)])
def test_the_batch_check_loads_a_second_model_only_after_a_repair(calls, node, loads):
    SetShapes(batch=4).apply(
        parse(f"g (float[1, 2] x) => (float[1, 2] y) <int64[2] to = {{1, 2}}> {{ y = {node} }}")
    )
    assert (calls.count("load"), calls.count("run")) == (loads, 3)


def test_a_model_is_held_only_while_samples_follow_and_until_another_is_run(calls):
    model, other, feeds = parse(CHAIN), parse(CHAIN), {"x": np.ones(2, "f")}
    with open_runner(RunSettings()) as running:
        for keep_loaded in (True, False):
            running.run(model, feeds, keep_loaded=keep_loaded)
            assert running._worker.call(eval, HOLDS_A_SESSION) == keep_loaded
        running.run(model, feeds, keep_loaded=True)
        running.run(other, feeds)
    assert calls[-4:] == ["unload", "write", "load", "run"]


def test_a_profile_leaves_out_the_runs_that_failed():
    model = parse("""g (float[n] x, bool c) => (float[2] y) <int64[1] to = {2}> {
        picked = If(c) <then_branch = t () => (float[n] a) { a = Neg(x) },
            else_branch = e () => (float[n] b) { b = Abs(x) }>
        y = Reshape(picked, to) }""")
    with open_runner(RunSettings()) as running:
        with pytest.raises(RefusedInputsError):
            running.run(model, {"x": np.ones(3, "f"), "c": np.array(True)}, profiled=True)
        result = running.run(model, {"x": np.ones(2, "f"), "c": np.array(False)}, profiled=True)
    assert result.entered == {(model.graph.nodes[0].id, 1)}


@pytest.mark.parametrize("count", [1, 6])
def test_layer_values_come_in_groups_with_one_load_for_all_samples(calls, monkeypatch, count):
    monkeypatch.setattr(layer_values, "GROUP_BYTES", 16)
    model = parse("""g (float[2] x) => (float[2] y) {
        two = Constant<value_float = 2.0>() a = Neg(x) b = Mul(a, two) c = Abs(b) y = Add(c, x) }""")
    samples = [{"x": np.full(2, number, "f")} for number in range(count)]
    with open_runner(RunSettings()) as running:
        found = [
            (sample, {name: value[0] for name, value in values.items()})
            for sample, _, values in iter_layer_values(running, model, samples)
        ]
    assert found == [
        *((number, {"a": -number, "b": -2 * number}) for number in range(count)),
        *((number, {"c": 2 * number, "y": 3 * number}) for number in range(count)),
    ]
    assert calls.count("load") == 3  # one to measure the values, and one for each group
