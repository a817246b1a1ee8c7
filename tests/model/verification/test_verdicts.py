import json
import math
import tracemalloc

import numpy as np
import pytest

from onnxgraft.model import Budget, ConvertToFloat16, OnnxgraftError, RunSettings, verify
from onnxgraft.model.execution.runner import Runner
from onnxgraft.model.verification.output_slice import find_slice
from support.models import parse
from support.verifying import decoder, noise, with_weights


def outcomes(found):
    return {trial.label: trial.outcome for trial in found.trials}


SIZES = """zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
    n = Shape(past_key)  old = Gather(n, one)  m = Shape(attention_mask)  all = Gather(m, one) """


@pytest.mark.parametrize("is_half", [False, True])
def test_ignored_positions_differ_and_the_input_is_named(is_half):
    faulty = decoder("places = Identity(position_ids)", f"{SIZES} places = Range(old, all, one)")
    found = verify(decoder(), ConvertToFloat16().apply(faulty) if is_half else faulty)
    assert found.exit_status == 1 and "Only the first model reads 'position_ids'." in found.message


def test_a_mask_that_is_ignored_over_the_past_differs_in_that_trial():
    opened = "r = Range(zero, all, one) c = Less(r, old) o = Cast<to = 7>(c) mask = Max(attention_mask, o)"
    found = verify(decoder(), decoder("mask = Identity(attention_mask)", SIZES + opened))
    assert outcomes(found)["made-up inputs"] == "agrees"
    assert found.exit_status == 1 and "a partly masked past" in found.message


def test_padded_places_raise_no_alarm_unless_they_become_nan():
    ending = (
        "z = MatMul(a, k) f = Cast<to = 1>(mask) u = Constant<value_ints = [2]>() g = Unsqueeze(f, u) y = "
    )
    settings = RunSettings(dims={"past": 0})
    found = verify(decoder(), decoder("y = MatMul(a, k)", ending + "Mul(z, g)"), settings)
    assert found and found.gaps == ("The padded places of 'y', where the models differ.",)
    assert verify(decoder(), decoder("y = MatMul(a, k)", ending + "Div(z, g)"), settings).exit_status == 1


@pytest.mark.parametrize(("count", "error", "status"), [(1, 3e-4, 0), (1, 3e-3, 1), (4096, 3e-4, 1)])
def test_a_lone_rounding_outlier_is_no_difference(count, error, status):
    text, factors = "g (float[4096] x) => (float[4096] y) { y = Mul(x, w) }", np.ones((2, 4096), "f")
    factors[1, :count] += error
    models = [with_weights(text, w=row) for row in factors]
    assert verify(*models, RunSettings(feeds={"x": np.ones(4096)})).exit_status == status


def test_large_inputs_show_a_clipped_activation():
    text = "g (float[b, 8] x) => (float[b, 8] y) <float low = {{0}}, float high = {{6}}> {{ y = {} }}"
    assert verify(parse(text.format("Relu(x)")), parse(text.format("Clip(x, low, high)"))).exit_status == 1


def test_a_trial_is_dropped_if_the_first_fails_and_blamed_on_the_second_if_only_that_does():
    text = "g (float[b, 2] x) => (float[b, 2] y) <int64[2] shape = {{{}, 2}}> {{ [r] y = Reshape(x, shape) }}"
    open_, fixed = parse(text.format(-1)), parse(text.format(2))
    found = verify(fixed, open_)
    assert found and outcomes(found)["row 1 of 2 alone"] == "dropped"
    found = verify(open_, fixed)
    assert (found.exit_status, outcomes(found)["row 1 of 2 alone"], found.node.name) == (1, "fails", "r")
    assert found.trials[0].fed == "x float32[2 × 2]"


def test_a_dimension_that_is_dynamic_in_name_only_fails():
    text = "g (float[1, {0}, 4] x) => (float[1, {0}, 4] y) {{ y = Add(x, table) }}"
    fixed, opened = (with_weights(text.format(size), table=noise(1, 8, 4)) for size in (8, "s"))
    found = verify(fixed, opened)
    assert found.exit_status == 1 and "'s' at the new size" in found.message


@pytest.mark.parametrize(("axis", "status"), [(1, 0), (0, 1)])
def test_a_batch_that_became_dynamic_is_compared_with_each_row_alone(axis, status):
    text = "g (float[{0}, 3] x) => (float[{0}, 3] y) {{ s = Softmax<axis = {1}>(x) y = Add(x, s) }}"
    first, second = (parse(text.format(size, axis)) for size in (1, "n"))
    found = verify(first, second)
    assert (found.exit_status, found.trials[0].outcome) == (status, "agrees")
    assert "in pieces" in found.gaps[0]


def test_samples_of_any_batch_size_go_through_a_batch_that_became_fixed():
    samples = [{"x": noise(size, 5, 4)} for size in (1, 3, 4)]
    found = verify(parse(HIDDEN), parse(HIDDEN.replace("[b,", "[3,")), samples=samples)
    assert found and [trial.outcome for trial in found.trials] == ["agrees"] * 3


@pytest.mark.parametrize("settings", [None, RunSettings(feeds={"x": np.ones((1, 8))})])
def test_outputs_that_ignore_the_inputs_are_inconclusive(settings):
    text = "g (float[n, 8] x) => (float[n, 8] y) {{ a = {}(x)  m = MatMul(a, w)  y = Add(m, bias) }}"
    models = [
        with_weights(text.format(name), w=np.zeros((8, 8), "f"), bias=noise(8)) for name in ("Relu", "Tanh")
    ]
    found = verify(*models, settings)
    assert found.exit_status == 2 and "inconclusive. The outputs do not depend on the inputs" in found.message


HIDDEN = "g (float[b, s, 4] x) => (float[b, s, 4] hidden) { hidden = Tanh(x) }"


@pytest.mark.parametrize(
    ("ending", "status", "text"),
    [
        ("out = Softmax(hidden)", 0, "What follows 'hidden' in the second model"),
        ("z = Sub(hidden, hidden) out = Div(z, z)", 2, "No output of the second model was compared"),
        ("out = Sub(hidden, hidden)", 2, "do not depend on the inputs"),
        ("out = Exp(x)", 2, "none is computed from 'hidden'"),
    ],
)
def test_new_outputs_must_be_sound_results_of_the_compared_middle(ending, status, text):
    second = parse(f"g (float[b, s, 4] x) => (float[b, s, 4] out) {{ hidden = Tanh(x) {ending} }}")
    found = verify(parse(HIDDEN), second)
    assert found.exit_status == status and text in " ".join([found.message, *found.gaps])


@pytest.mark.parametrize(("middle", "status"), [("Tanh", 0), ("Sin", 1)])
def test_the_middle_is_found_behind_processing_that_keeps_the_names(middle, status):
    plain = "g (float[n, 4] x) => (float[n, 3] y) { m = MatMul(x, w) t = Tanh(m) y = MatMul(t, v) }"
    wrapped = f"""g (uint8[n, 4] x) => (int64[n, 1] y) <float scale = {{255}}> {{
        f = Cast<to = 1>(x) d = Div(f, scale) m = MatMul(d, w) t = {middle}(m) s = MatMul(t, v)
        y = ArgMax<axis = 1>(s) }}"""
    found = verify(*(with_weights(text, w=noise(4, 4), v=noise(4, 3)) for text in (plain, wrapped)))
    assert (found.exit_status, found.outputs[0].label) == (status, "y -> s")
    assert "What leads up to 'd'" in " ".join(found.gaps)


@pytest.mark.parametrize(
    ("declared", "start", "end", "status"), [(1, -1, 9999, 0), (1, 0, 1, 0), ("s", 0, 1, 1), ("s", 0, 16, 1)]
)
def test_only_a_declared_slice_of_an_output_is_lined_up(declared, start, end, status):
    second = parse(f"""g (float[b, s, 4] x) => (float[b, {declared}, 4] hidden)
        <int64[1] start = {{{start}}}, int64[1] end = {{{end}}}, int64[1] axis = {{1}}> {{
        part = Slice(x, start, end, axis)  hidden = Tanh(part) }}""")
    found = verify(parse(HIDDEN), second)
    assert found.exit_status == status
    assert status or ("[:, -1:]" if start else "[:, 0:1]") in found.gaps[0]


def test_a_slice_is_found_on_any_axis():
    whole = noise(3, 7, 5)
    parts = whole[:, 2:4], whole[:, -1], whole[..., 3:], whole[:2, :2]
    assert [str(find_slice(whole, part)) for part in parts] == ["[:, 2:4]", "[:, -1]", "[:, :, -2:]", "None"]


SWITCHED = """g (float[4] x, bool on) => (float[4] y) { [pick] y = If(on) <
    then_branch = a () => (float[4] t) { t = Sin(x) }, else_branch = b () => (float[4] e) { e = Cos(x) }> }"""


@pytest.mark.parametrize("unread", ["", ", bool on"])
@pytest.mark.parametrize(("operator", "kept"), [("Sin", True), ("Cos", False), ("Tan", None)])
def test_a_kept_branch_is_compared_with_that_branch(operator, kept, unread):
    found = verify(parse(SWITCHED), parse(f"g (float[4] x{unread}) => (float[4] y) {{ y = {operator}(x) }}"))
    assert found.exit_status == (kept is None)
    assert kept is None or f"'on' is {kept}" in found.gaps[-1]


def test_an_if_that_ignores_its_flag_is_no_kept_branch():
    stuck = SWITCHED.replace("[pick] y = If(on)", "yes = Constant<value = bool {1}>() y = If(yes)")
    assert verify(parse(SWITCHED), parse(stuck)).exit_status == 1


def test_branches_are_counted_over_all_trials_and_through_loops():
    assert verify(parse(SWITCHED), parse(SWITCHED)).gaps == ()
    model = parse("""g (float[4] x, bool on) => (float[4] y, float[2, 4] all) <int64 n = {2}> {
        [loop] y, all = Loop(n, , x) <body = l
            (int64 i, bool go, float[4] v) => (bool more, float[4] w, float[4] s) {
            more = Identity(go)  s = Neg(v)
            [pick] w = If(on) <then_branch = a () => (float[4] t) { t = Sin(v) },
                else_branch = b () => (float[4] e) { e = Cos(v) }> }> }""")
    found = verify(model, model, RunSettings(feeds={"on": True}))
    assert found and found.gaps == ("These inputs did not take main/loop.body/pick.else_branch.",)


def test_branches_are_counted_through_scans():
    model = parse("""g (float[4] start, float[3, 4] x, bool on) => (float[4] y, float[3, 4] all) {
        [scan] y, all = Scan(start, x) <num_scan_inputs = 1, body = l
            (float[4] v, float[4] row) => (float[4] w, float[4] s) {
            s = Add(v, row)
            [pick] w = If(on) <then_branch = a () => (float[4] t) { t = Sin(s) },
                else_branch = b () => (float[4] e) { e = Cos(s) }> }> }""")
    found = verify(model, model)
    assert found and not found.gaps
    found = verify(model, model, RunSettings(feeds={"on": True}))
    assert found and found.gaps == ("These inputs did not take main/scan.body/pick.else_branch.",)


LAYERS = "g (float[b, 32] x) => (float[b, 32] logits) { m = MatMul(x, w) t = Tanh(m) logits = MatMul(t, v) }"
W, V = noise(32, 32) / 6, noise(32, 32, seed=1) / 6


@pytest.mark.parametrize("keep_io", [False, True])
@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.3, 1)])
def test_a_sound_float16_model_passes_and_a_ruined_one_fails(keep_io, factor, status):
    half = ConvertToFloat16(keep_io=keep_io).apply(with_weights(LAYERS, w=W * factor, v=V))
    found = verify(with_weights(LAYERS, w=W, v=V), half)
    assert (found.exit_status, found.precision) == (status, "narrower")
    assert {trial.outcome for trial in found.trials} == {"differs" if status else "agrees"}
    assert found.first_value == ("m" if status else "")


def test_an_overflow_that_the_cpu_would_hide_is_found():
    text = """g ({0}[b, 8] x) => ({0}[b, 8] y) {{
        h = Add(x, o) [square] q = Mul(h, h) v = ReduceL1(q) r = Sqrt(v) y = Div(h, r) }}"""
    offset = np.eye(8, dtype="f")[3] * 600
    half = with_weights(text.format("float16"), o=offset.astype("f2"))
    found = verify(with_weights(text.format("float"), o=offset), half)
    assert (found.exit_status, found.node.name) == (1, "square")


@pytest.mark.parametrize(("step", "status"), [(1 / 255, 0), (1 / 80, 1)])
def test_made_up_inputs_stay_in_the_range_that_a_quantized_model_was_calibrated_for(step, status):
    quantized = f"""g (float[b, 32] x) => (float[b, 32] y) <float s = {{{1 / 255}}}, float t = {{{step}}}> {{
        q = QuantizeLinear(x, s) d = DequantizeLinear(q, t) y = MatMul(d, w) }}"""
    plain = "g (float[b, 32] x) => (float[b, 32] y) { y = MatMul(x, w) }"
    found = verify(with_weights(plain, w=W), with_weights(quantized, w=W))
    assert (found.exit_status, found.precision) == (status, "quantized")


def test_an_offset_that_all_logits_share_does_not_hide_their_ruin():
    text = LAYERS.replace("logits = MatMul(t, v)", "u = MatMul(t, v) logits = Add(u, low)")
    first, second = (with_weights(text, w=W, v=v, low=np.array(-100, "f")) for v in (V, -V))
    found = verify(first, ConvertToFloat16().apply(second))
    assert found.exit_status == 1 and found.outputs[0].snr > 35


def test_the_figures_are_those_of_all_samples_and_a_budget_holds_them():
    text = "g (float[b, 32] x) => (float[b, 32] logits) { logits = MatMul(x, w) }"
    rough, x = W + V / 10, noise(3, 20, 32)
    models = with_weights(text, w=W), with_weights(text, w=rough)
    exact, other = (x @ W).ravel(), (x @ rough).ravel()
    snr = 10 * math.log10(exact @ exact / np.square(exact - other).sum())
    cosine = float(exact @ other / np.linalg.norm(exact) / np.linalg.norm(other))
    top1 = float(((x @ W).argmax(2) == (x @ rough).argmax(2)).mean())
    samples = [{"x": batch} for batch in x]
    found = verify(*models, samples=samples, budget=Budget(snr - 0.01, cosine - 1e-4, top1))
    (output,) = json.loads(json.dumps(found.to_json(), allow_nan=False))["outputs"]
    assert found and {trial.outcome for trial in found.trials} == {"agrees"}
    assert [output[key] for key in ("snr", "cosine", "top1")] == pytest.approx([snr, cosine, top1], 1e-4)
    for budget in (
        Budget(min_snr=snr + 0.01),
        Budget(min_cosine=cosine + 1e-4),
        Budget(min_top1=top1 + 0.01),
    ):
        assert verify(*models, samples=samples, budget=budget).exit_status == 1


@pytest.mark.parametrize("limits", [{"min_snr": math.nan}, {"min_cosine": 2}, {"min_top1": 99}])
def test_an_impossible_budget_is_refused(limits):
    with pytest.raises(OnnxgraftError, match="The least"):
        Budget(**limits)


def test_many_samples_take_one_load_of_each_model_and_no_more_memory(monkeypatch):
    loads, load, held = [], Runner._load, {}
    monkeypatch.setattr(Runner, "_load", lambda *arguments: loads.append(1) or load(*arguments))

    def make_samples():
        for number in range(100):
            held[number] = tracemalloc.get_traced_memory()[0]
            yield {"x": noise(1, 4096, 5 if number == 3 else 4, seed=number)}

    tracemalloc.start()
    try:
        found = verify(parse(HIDDEN), parse(HIDDEN), samples=make_samples())
    finally:
        tracemalloc.stop()
    assert held[99] - held[9] < 1 << 20  # the samples in between and their outputs take 17 MB
    assert found and len(loads) == 2 and "1 sample did not run. The first is sample 4." in found.gaps[0]
    assert (len(found.trials), sum(trial.count for trial in found.trials)) == (51, 100)


def test_no_sample_is_no_pass():
    for samples in ([], [{"x": np.ones(3)}]):
        assert verify(parse(HIDDEN), parse(HIDDEN), samples=samples).exit_status == 2


def test_layers_are_measured_on_the_samples():
    text = LAYERS.replace("m =", "[a] m =").replace(" t =", " [b] t =").replace("logits =", "[c] logits =")
    models = with_weights(text, w=W, v=V), with_weights(text, w=W * 1.01, v=V)
    assert "layers" not in verify(*models).to_json()
    layers = verify(*models, samples=iter([{"x": noise(2, 32)}]), layers=True).to_json()["layers"]
    assert [(layer["node"], layer["own_snr"] is None) for layer in layers] == [
        ("a", False),
        ("b", True),
        ("c", True),
    ]
    assert layers[0]["snr"] == pytest.approx(40, abs=0.1)


def test_a_top1_budget_leaves_the_other_outputs_their_usual_limits():
    text = "g (float[2, 50] x) => (float[2, 50] logits, float[2] sum) <int64[1] axis = {1}> { BODY }"
    body = "logits = Neg(x)  total = ReduceSum<keepdims = 0>(x, axis)  sum = OP(total)"
    right, wrong = (parse(text.replace("BODY", body.replace("OP", op))) for op in ("Identity", "Neg"))
    assert verify(right, right, budget=Budget(min_top1=0.99)).verdict == "same"
    assert verify(right, wrong, budget=Budget(min_top1=0.99)).verdict == "different"
