"""Each layer's accumulated error, and its own error on exact inputs."""

import json
import math
import tracemalloc

import numpy as np
import pytest
from onnx import numpy_helper

from onnxgraft.model import ConvertToFloat16, RunError, RunSettings, verify
from onnxgraft.model.execution import layer_values, runner
from onnxgraft.model.verification.layer_errors import measure_layer_errors
from onnxgraft.model.verification.layer_noise import RUINED_SNR, NoiseScreen, NoiseTally
from support.models import parse, proto

RESNET = """g (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
    [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(x, w1) [norm] n = BatchNormalization(c1, scale, bias, mean, var)
    [relu1] r1 = Relu(n) [conv2] c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2) [add] a = Add(c2, x)
    [relu2] r2 = Relu(a) [conv3] y = Conv<pads = [1, 1, 1, 1]>(r2, w3) }"""
RESNET_WEIGHTS = dict.fromkeys(["w1", "w2", "w3"], (8, 8, 3, 3)) | dict.fromkeys(
    ["scale", "bias", "mean", "var"], (8,)
)
TRANSFORMER = """g (float[6, 16] x) => (float[6, 16] y) {
    [query] q = MatMul(x, wq) [key] k = MatMul(x, wk) [value] v = MatMul(x, wv) t = Transpose(k)
    s = MatMul(q, t) p = Softmax(s) m = MatMul(p, v) a = Add(m, x) [norm] n = LayerNormalization(a, scale)
    [up] u = MatMul(n, wu) r = Relu(u) [down] y = MatMul(r, wd) }"""
TRANSFORMER_WEIGHTS = dict.fromkeys(["wq", "wk", "wv", "wu", "wd"], (16, 16)) | {"scale": (16,)}
CHAIN = "g (float[n] x) => (float[n] y) { [exp] e = Exp(x) [sin] s = Sin(e) [neg] y = Neg(s) }"


def make_weights(shapes):
    random = np.random.default_rng(0)
    return {
        name: random.uniform(0.5, 1.5, shape) if len(shape) == 1 else random.normal(0, 0.2, shape)
        for name, shape in shapes.items()
    }


def with_weights(text, weights):
    model = proto(text)
    for name, weight in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(weight), name))
    return parse(model)


def measure(first, second, count=2):
    """The errors by node, on samples of noise."""
    first, second = (parse(model) if isinstance(model, str) else model for model in (first, second))
    shape = [dim.size or 4096 for dim in first.graph.inputs[0].type.tensor.shape.dims]

    def iter_samples():
        for seed in range(count):
            yield {"x": np.random.default_rng(seed).standard_normal(shape, np.float32)}

    return {error.node: error for error in measure_layer_errors(first, second, iter_samples, RunSettings())}


def find_wrong(errors, below=100):
    return [name for name, error in errors.items() if error.own_snr < below]


@pytest.mark.parametrize(
    ("text", "shapes", "weight", "node"),
    [
        (RESNET, RESNET_WEIGHTS, "w1", "conv1"),
        (RESNET, RESNET_WEIGHTS, "w2", "conv2"),
        (TRANSFORMER, TRANSFORMER_WEIGHTS, "wk", "key"),
        (TRANSFORMER, TRANSFORMER_WEIGHTS, "scale", "norm"),
    ],
    ids=["first conv", "second conv", "key", "norm"],
)
def test_the_noisiest_weight_ranks_worst_by_own_error(text, shapes, weight, node):
    weights, random = make_weights(shapes), np.random.default_rng(1)
    noisy = {
        name: array * random.normal(1, 0.1 if name == weight else 0.005, array.shape)
        for name, array in weights.items()
    }
    errors = measure(with_weights(text, weights), with_weights(text, noisy))
    assert find_wrong(errors, below=30) == [node]
    assert errors[node].own_snr == pytest.approx(20, abs=4)
    assert list(errors.values())[-1].snr < 35


def test_an_error_is_inherited_downstream_but_owned_by_one_layer():
    errors = measure(CHAIN, CHAIN.replace("Sin(e)", "Identity(e)"))
    assert list(errors) == ["exp", "sin", "neg"]
    assert find_wrong(errors) == ["sin"]
    assert errors["neg"].snr == errors["sin"].snr == errors["sin"].own_snr < 0
    assert json.loads(json.dumps(errors["exp"].to_json())) == {
        "node": "exp", "op_type": "Exp", "value": "e", "snr": None, "own_snr": None,
    }  # fmt: skip


def test_a_fused_layer_is_paired_with_the_last_node_that_it_absorbed():
    weights = make_weights(RESNET_WEIGHTS)
    factor = weights["scale"] / np.sqrt(weights["var"] + 1e-5)
    folded = weights | {
        "w1": weights["w1"] * factor[:, None, None, None],
        "bias": weights["bias"] - weights["mean"] * factor,
    }
    text = RESNET.replace("w1) [norm] n = BatchNormalization(c1, scale, bias, mean, var)", "w1, bias)")
    errors = measure(with_weights(RESNET, weights), with_weights(text.replace("(n)", "(c1)"), folded))
    assert (errors["conv1"].value, errors["conv1"].first_value) == ("c1", "n")
    assert len(errors) == 6
    assert not find_wrong(errors)


def test_a_fusion_is_recognized_below_a_large_error():
    first = """g (float[n] x) => (float[n] y) <float k = {1}> {
        [one] a = Sin(x) [two] b = Exp(a) c = Add(b, k) r = Log(c) y = Neg(r) }"""
    second = "g (float[n] x) => (float[n] y) { [one] a = Selu(x) [two] b = Softplus(a) y = Neg(b) }"
    errors = measure(first, second)
    assert errors["two"].snr < 10
    assert find_wrong(errors) == ["one"]


def test_a_gather_from_a_quantized_table_is_measured_after_its_dq():
    start = """g (float[n] x) => (float[n] y) <float[2] table = {1, 2}, uint8[2] steps = {2, 5},
        float s = {0.5}> { t = Sign(x) i = Cast<to = 7>(t)"""
    first = start + "[look] g = Gather(table, i) y = Neg(g) }"
    second = start + "[look] q = Gather(steps, i) g = DequantizeLinear(q, s) y = Neg(g) }"
    assert find_wrong(measure(first, second)) == ["look"]


def test_renamed_values_are_paired_across_casts():
    second = """g (float[n] input) => (float[n] output) { a = Cast<to = 11>(input) [one] b = Exp(a)
        [two] c = Sin(b) [three] d = Neg(c) output = Cast<to = 1>(d) }"""
    errors = measure(CHAIN, second)
    assert {name: error.first_value for name, error in errors.items()} == {
        "one": "e",
        "two": "s",
        "three": "y",
    }
    assert not find_wrong(errors)


def test_an_unread_input_beside_a_computed_one_does_not_stop_the_measuring():
    template = "g (float[2] {}, float[2] unread) => (float[2] y) {{ {} [exp] e = Exp(x) [neg] y = Neg(e) }}"
    first, second = parse(template.format("x", "")), parse(template.format("raw", "x = Abs(raw)"))
    layers = verify(first, second, layers=True).layers
    assert {error.node: error.own_snr for error in layers} == {"exp": math.inf, "neg": math.inf}


def test_a_layer_owns_the_q_and_dq_that_do_the_work_of_its_relu():
    first = "g (float[n] x) => (float[n] y) { [sin] s = Sin(x) r = Relu(s) [exp] y = Exp(r) }"
    second = """g (float[n] x) => (float[n] y) <float step = {0.004}, uint8 zero = {0}> { [sin] r = Sin(x)
        q = QuantizeLinear(r, step, zero) d = DequantizeLinear(q, step, zero) [exp] y = Exp(d) }"""
    errors = measure(first, second)
    assert list(errors) == ["sin", "exp"]
    assert 45 < errors["sin"].own_snr < 60
    assert errors["exp"].snr < errors["exp"].own_snr == math.inf


def test_quantized_operators_are_measured_by_the_numbers_that_they_stand_for():
    first = """g (float[64, 1] x) => (float[64, 1] y) <float[1, 1] w = {0.5}> {
        [one] h = MatMul(x, w) [two] y = MatMul(h, w) }"""
    second = """g (float[64, 1] x) => (float[64, 1] y)
        <float s = {0.025}, uint8 z = {128}, uint8[1, 1] right = {148}, uint8[1, 1] wrong = {158}> {
        q = QuantizeLinear(x, s, z) [one_quant] h_quantized = QLinearMatMul(q, s, z, wrong, s, z, s, z)
        [two_quant] p = QLinearMatMul(h_quantized, s, z, right, s, z, s, z) y = DequantizeLinear(p, s, z) }"""
    errors = measure(first, second)
    assert find_wrong(errors, below=20) == ["one_quant"]
    assert errors["two_quant"].snr < 10


def test_float16_is_really_rounded():
    model = with_weights(TRANSFORMER, make_weights(TRANSFORMER_WEIGHTS))
    errors = measure(model, ConvertToFloat16().apply(model))
    assert len(errors) == len(model.graph.nodes)
    assert all(55 < error.own_snr < 80 for error in errors.values())


def test_an_overflow_ruins_only_the_layer_that_makes_it():
    first = """g (float[n] x) => (float[n] y) { a = Exp(x) [grow] b = Exp(a) [squash] y = Tanh(b) }"""
    second = """g (float[n] x) => (float[n] y) { h = Cast<to = 10>(x) a = Exp(h) [grow] b = Exp(a)
        [squash] t = Tanh(b) y = Cast<to = 1>(t) }"""
    errors = measure(first, second)
    assert find_wrong(errors, below=50) == ["grow"]
    assert errors["grow"].own_snr == RUINED_SNR


def test_a_part_is_compared_with_its_whole_either_way():
    part = "g (float[n] e) => (float[n] y) { [sin] s = Cos(e) [neg] y = Neg(s) }"
    assert find_wrong(measure(CHAIN, part)) == ["sin"]
    longer = CHAIN.replace("n] x", "n] raw").replace("[exp]", "x = Abs(raw) [exp]")
    errors = measure(CHAIN, longer)
    assert (list(errors), find_wrong(errors)) == (["exp", "sin", "neg"], [])


def test_a_body_reads_exact_values_too():
    text = """g (float[n] x) => (float[1, n] y) <int64 once = {1}> {
        [exp] e = Exp(x) [loop] y = Loop(once, "") <
        body = b (int64 i, bool c) => (bool d, float[n] p) { d = Identity(c) p = Sin(e) }> }"""
    errors = measure(text, text.replace("Exp", "Abs"))
    assert find_wrong(errors) == ["exp"]
    assert errors["loop"].snr < 10


def test_a_refused_sample_is_left_out():
    first, second = parse(CHAIN), parse(CHAIN.replace("[n]", "[3]"))
    samples = [{"x": np.ones(size, np.float32)} for size in (2, 3, 4)]
    assert len(measure_layer_errors(first, second, lambda: samples, RunSettings())) == 3
    with pytest.raises(RunError, match="second model"):
        measure_layer_errors(first, second, lambda: samples[:1], RunSettings())


def test_neither_loads_nor_memory_grow_with_the_samples(monkeypatch):
    loads, write = [], runner.write_model_file
    monkeypatch.setattr(runner, "write_model_file", lambda *args, **kw: loads.append(1) or write(*args, **kw))
    monkeypatch.setattr(layer_values, "GROUP_BYTES", 1 << 20)
    first = CHAIN.replace("[n]", "[100000]")
    costs = []
    for count in (1, 2, 20):  # the first pays for imports
        loads.clear()
        tracemalloc.start()
        assert find_wrong(measure(first, first.replace("Neg", "Abs"), count)) == ["neg"]
        costs.append((len(loads), tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    _, (few_loads, few_bytes), (many_loads, many_bytes) = costs
    assert many_loads == few_loads
    assert many_bytes < 1.5 * few_bytes


def test_masks_and_shared_nans_are_no_error():
    tally = NoiseTally()
    tally.add(np.float32([-3e38, np.nan, np.inf, 10]), np.float16([-np.inf, np.nan, np.inf, 11]))
    assert tally.snr == pytest.approx(20)


def test_layers_inside_a_function_have_rows_that_lead_to_its_call():
    text = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[n] x) => (float[n] y) { [call] h = my.F(x) [neg] y = Neg(h) }
    <domain: "my", opset_import: ["" : 18]> F (a) => (b) { [exp] e = Exp(a) [wave] b = Sin(e) }"""
    second = parse(text.replace("Sin", "Cos"))
    errors = measure(text, second)
    assert find_wrong(errors) == ["call/wave"]
    assert errors["call/wave"].node_id == errors["call/exp"].node_id == second.graph.nodes[0].id


@pytest.mark.parametrize(("flags", "blamed"), [([True, True], "wave"), ([True, False], "choose")])
def test_layers_inside_a_branch_have_rows_if_all_samples_take_it(flags, blamed):
    text = """g (float[4] x, bool c) => (float[4] y) { [choose] y = If(c) <
        then_branch = t () => (float[4] a) { [exp] e = Exp(x) [wave] a = Sin(e) },
        else_branch = f () => (float[4] b) { [neg] b = Neg(x) }> }"""
    second = parse(text.replace("Sin", "Cos"))
    samples = [{"x": np.arange(4, dtype="f"), "c": np.array(flag)} for flag in flags]
    errors = measure_layer_errors(parse(text), second, lambda: samples, RunSettings())
    (wrong,) = [error for error in errors if error.own_snr < 100]
    assert wrong.node.endswith(blamed)
    assert wrong.node_id == second.graph.nodes[0].id


def test_small_values_that_a_profile_leaves_out_are_fetched_in_one_group():
    calls = " ".join(f"v{number + 1} = local.F(v{number})" for number in range(40))
    model = parse(f"""<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[2] v0) => (float[2] v40) {{ {calls} }}
        <domain: "local", opset_import: ["" : 18]> F (a) => (b) {{ b = Neg(a) }}""")
    with runner.open_runner(RunSettings(optimization="none")) as opened:
        groups = list(layer_values.iter_layer_values(opened, model, [{"v0": np.ones(2, np.float32)}]))
    assert [len(group.values) for group in groups] == [40]


@pytest.mark.parametrize("odd", [0.5, -1e9, math.nan, math.inf])
def test_a_screen_rules_out_only_rows_that_are_off(odd):
    random = np.random.default_rng(0)
    actual = np.append(random.standard_normal(7), max(odd, -1e4))
    rows = [np.append(actual[:7] + random.standard_normal(7) * 0.1**power, odd) for power in range(10)]
    tallies = [NoiseTally() for _ in rows]
    for tally, row in zip(tallies, rows, strict=True):
        tally.add(row, actual)
    near = [position for position, tally in enumerate(tallies) if tally.snr >= 70]
    assert near and NoiseScreen(rows).find_near(actual, 70) == (near if odd == 0.5 else list(range(10)))
