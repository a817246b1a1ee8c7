"""What is blamed on a runtime whose faults are known: see `support/faulty_runtime.py`."""

import numpy as np
import pytest

from onnxgraft.model import RunSettings, check_target, open_target, reduce
from onnxgraft.model.execution.target_names import TARGETS
from onnxgraft.model.graph.records import Node
from onnxgraft.model.targets.bisection import shrink
from support import faulty_runtime
from support.models import parse


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    with pytest.MonkeyPatch.context() as monkeypatch:
        faulty_runtime.install(folder, monkeypatch)
        yield folder


@pytest.fixture(scope="module")
def target(folder):
    with open_target("openvino") as opened:
        yield opened


def blamed(report):
    return sorted((problem.kind, *(node.name for node in problem.nodes)) for problem in report.problems)


def test_a_sound_model_works_and_no_telemetry_is_imported(target, folder):
    report = target.check(parse("g (float[N] x) => (float[N] y) { y = Relu(x) }"))
    assert report and str(report) == "The model works on openvino 1.2.3, by a run."
    assert not (folder / "reported").exists()


def test_all_faults_are_found_at_once_but_not_a_node_that_fails_only_alone(target):
    model = parse("""g (float[4] x) => (float[4] y) <float[4] stale> {
        [first] a = Softsign(x)  [div] b = Div(a, x)  [erf] stale = Erf(b)  [cos] d = Cos(stale)
        [second] e = Softsign(d)  [sound] y = Tanh(e) }""")
    report = target.check(model)
    assert blamed(report) == [
        ("target-fails", "first", "second"),
        ("target-value-info",),
        ("target-wrong-numbers", "cos"),
    ]
    problem = next(problem for problem in report.problems if problem.kind == "target-fails")
    assert (problem.reason, problem.source, problem.nodes[0]) == ("no Softsign", "run", model.graph.nodes[0])


def test_a_crash_on_a_pattern_is_found_in_each_place(target):
    model = parse("""g (float[4] x) => (float[4] y) {
        [n1] a = Neg(x)  [t1] b = Tanh(a)  [sound] c = Tanh(b)  [n2] d = Neg(c)  [t2] y = Tanh(d) }""")
    assert blamed(target.check(model)) == [("target-crashes", "n1", "t1"), ("target-crashes", "n2", "t2")]


def test_each_place_of_a_pattern_has_its_own_reason(target):
    model = parse("""g (float[4] x) => (float[4] y) {
        a = Neg(x)  b = Ceil(a)  c = Exp(b)  d = Neg(c)  y = Ceil(d) }""")
    reasons = [problem.reason.split(".")[0] for problem in target.check(model).problems]
    assert reasons == ["no 'b' after a Neg", "no 'y' after a Neg"]


def test_a_hang_is_a_finding(folder):
    model = parse("g (float[4] x) => (float[4] y) { y = Tan(x) }")
    with open_target("openvino", RunSettings(time_limit=0.5)) as target:
        assert blamed(target.check(model, blame=False)) == [("target-hangs",)]


def test_nodes_are_blamed_in_both_branches_and_in_a_loop(target):
    model = parse("""g (float[2] x, bool c) => (float[2] y) <int64 n = {2}> {
        [if] h = If(c) <
            then_branch = t () => (float[2] a) { r = Relu(x)  [then] a = Softsign(r) },
            else_branch = e () => (float[2] b) { [else] b = Softsign(x) }>
        [loop] y = Loop(n, "", h) <body = l (int64 i, bool go, float[2] s) => (bool on, float[2] k) {
            on = Identity(go)  [step] k = Cos(s) }> }""")
    report = target.check(model)
    assert blamed(report) == [
        ("target-fails", "else"),
        ("target-fails", "then"),
        ("target-wrong-numbers", "step"),
    ]
    assert "main/if.else_branch" in [problem.scope for problem in report.problems]


def test_an_opset_that_is_too_new_hides_no_node(target):
    header = '<ir_version: 10, opset_import: ["": 20]>'
    report = target.check(
        parse(header + "g (float[4] x) => (float[4] y) { h = Relu(x) [bad] y = Softsign(h) }")
    )
    assert blamed(report) == [("target-fails", "bad"), ("target-opset",)]
    assert report.problems[0].opset == faulty_runtime.NEWEST_OPSET


def test_random_numbers_are_no_difference(target):
    text = """g (float[64] x) => (float[64] y, float[64] z) {
        r = RandomNormalLike(x)  y = Add(x, r)  z = Bernoulli(y) }"""
    report = target.check(parse(text), {"x": np.full(64, 0.5, np.float32)})
    assert report and [output.name for output in report.outputs] == ["y"]
    assert "'z'" in report.notes[0]


@pytest.mark.parametrize(("element", "is_error"), [(100, True), (65.6, False)])
def test_an_overflow_is_blamed_where_it_starts(target, monkeypatch, element, is_error):
    monkeypatch.setitem(TARGETS, "openvino", TARGETS["openvino"]._replace(computes_in_float16=True))
    model = parse("""g (float[1000] x) => (float[1] y) <float k = {0.001}> {
        [sum] s = ReduceSum(x)  [abs] t = Abs(s)  [scale] y = Mul(t, k) }""")
    report = target.check(model, {"x": np.full(1000, element, np.float32)})
    assert blamed(report) == [("target-overflow", "sum")]
    assert report.problems[0].is_error is is_error


def test_after_an_edit_only_new_kinds_of_node_are_probed(target, monkeypatch):
    loaded, load = [], target.runtime.load
    monkeypatch.setattr(target.runtime, "load", lambda model: (loaded.append(model), load(model)))
    text = "g (float[7] x) => (float[7] y) {{ a = Exp(x)  b = Abs(a)  c = {}(b)  y = Softsign(c) }}"
    target.check(parse(text.format("Sqrt")))
    loaded.clear()
    assert not target.check(parse(text.format("Log")))
    assert [model.graph.nodes[0].op_type for model in loaded if len(model.graph.nodes) == 1] == ["Log"]


def test_a_model_that_onnxruntime_refuses_is_still_tried(folder):
    report = check_target(parse("g (float[4] x) => (float[4] y) { y = local.Own(x) }"), "openvino")
    assert blamed(report) == [("target-fails",)]
    assert "No numbers were compared" in report.notes[0]


def test_reduce_keeps_to_the_failure_of_the_whole_and_goes_into_a_branch(folder):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        h = Cos(x)
        y = If(c) <
            then_branch = t () => (float[2] a) { r = Relu(h)  [bad] s = Softsign(r)  a = Neg(s) },
            else_branch = e () => (float[2] b) { b = Abs(h) }> }""")
    x = np.array([0, 3], np.float32)
    reduction = reduce(model, "openvino", {"x": x, "c": np.array(True)})
    assert [node.op_type for node in reduction.model.graph.nodes] == ["Softsign"]
    assert reduction.reason == "no Softsign"
    np.testing.assert_allclose(reduction.feeds["x0"], [1, 0])


def test_reduce_drops_an_unused_input_with_its_value(folder, tmp_path):
    reduction = reduce(
        parse("g (float[2] x, float[2] unused) => (float[2] y) { y = Softsign(x) }"), "openvino"
    )
    assert len(reduction.feeds) == len(reduction.model.graph.inputs) == 1
    assert reduction.save(tmp_path / "bug.onnx")


@pytest.mark.parametrize("places", [[0], [3999], [1999, 2000], [2500, 2501]])
def test_shrinking_runs_many_nodes_only_a_few_times(places):
    nodes = [Node("Relu", (f"v{number}",), (f"v{number + 1}",)) for number in range(4000)]
    culprits, sizes = [nodes[place] for place in places], []

    def fails(part):
        sizes.append(len(part))
        return set(part).issuperset(culprits)

    assert shrink(nodes, fails) == culprits
    assert sum(sizes) < 4 * len(nodes) or places == [1999, 2000]  # these fail in neither half
