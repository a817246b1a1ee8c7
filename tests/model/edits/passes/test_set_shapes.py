"""The judge of a new batch size is the old model, run on one sample after the other."""

import numpy as np
import onnx
import pytest

from onnxgraft.model import EditError, Fold, SetShapes, check, load, save
from onnxgraft.model.execution.runner import Runner
from support import oracle
from support.models import applied, operators, parse, proto, run
from support.shared import IS_FULL, real_model


def shapes(infos):
    return {info.name: str(info.type.tensor.shape) for info in infos}


def sample(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_batches(old, new, shape, step=1):
    x = sample(*shape)
    parts = [run(old, {"x": x[at : at + step]})["y"] for at in range(0, len(x), step)]
    oracle.assert_same(run(new, {"x": x})["y"], np.concatenate(parts), 1e-5)


HARD_CODED = {
    "flatten": "(float[1, 2, 6] x) => (float[1, 12] y) <int64[2] s = {1, -1}> { y = Reshape(x, s) }",
    "heads": """(float[1, 4, 6] x) => (float[1, 4, 6] y)
        <int64[4] a = {1, 4, 2, 3}, int64[3] b = {2, 4, 3},
         int64[4] c = {1, 2, 4, 3}, int64[3] d = {1, 4, 6}> {
        h = Reshape(x, a) t = Transpose<perm = [0, 2, 1, 3]>(h) m = Reshape(t, b) k = Softmax<axis = 1>(m)
        n = Reshape(k, c) u = Transpose<perm = [0, 2, 1, 3]>(n) y = Reshape(u, d) }""",
    "sequence first": """(float[1, 4, 6] x) => (float[1, 4, 6] y)
        <int64[3] a = {4, 2, 3}, int64[2] b = {4, 6}, int64[3] c = {4, 1, 6}> {
        t = Transpose<perm = [1, 0, 2]>(x) h = Reshape(t, a) k = Softmax<axis = 0>(h) m = Reshape(k, b)
        n = Reshape(m, c) y = Transpose<perm = [1, 0, 2]>(n) }""",
    "mask of each head": """(float[1, 3] x) => (float[1, 2, 1, 3] y)
        <int64[3] a = {1, 1, 3}, int64[3] b = {1, 2, 1}, int64[3] c = {2, 1, 3},
         int64[4] d = {1, 2, -1, 3}> {
        r = Reshape(x, a) e = Expand(r, b) m = Reshape(e, c) y = Reshape(m, d) }""",
    "gathered": """(float[1, 3] x) => (float[1, 1, 3] y) <int64[1, 1, 3, 2] i = {0, 0, 0, 1, 0, 2}> {
        y = GatherND(x, i) }""",
    "gathered flat": """(float[1, 3] x) => (float[1, 1, 3] y)
        <int64[1] flat = {-1}, int64[1, 1, 3] i = {0, 1, 2}> { f = Reshape(x, flat) y = Gather(f, i) }""",
    "allowzero": """(float[1, 2, 6] x) => (float[1, 12] y) <int64[2] s = {1, 12}> {
        y = Reshape<allowzero = 1>(x, s) }""",
    "computed": """(float[1, 4, n] x) => (float[1, n, 2, 2] y) <int64[1] one = {1}, int64[2] two = {2, 2}> {
        n = Shape<start = 2>(x) s = Concat<axis = 0>(one, n, two) y = Reshape(x, s) }""",
    "class token": """(float[1, 2, 2] x) => (float[1, 3, 2] y) <float[1, 1, 2] c = {5, 7}> {
        y = Concat<axis = 1>(c, x) }""",
    "resize": """(float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) <int64[4] s = {1, 1, 4, 4}> {
        y = Resize(x, "", "", s) }""",
    "slice": """(float[1, 4, 2] x) => (float[1, 1, 2] y) <int64[3] a = {0, 0, 0}, int64[3] b = {1, 1, 2}> {
        y = Slice(x, a, b) }""",
    "state": """(float[1, 3, 1] x) => (float[1, 1, 1] y)
        <float[1, 1, 1] w = {0.5}, float[1, 1, 1] r = {0.7}, float[1, 1, 1] h = {0.2}> {
        t = Transpose<perm = [1, 0, 2]>(x) all, last = RNN<hidden_size = 1>(t, w, r, "", "", h)
        y = Transpose<perm = [1, 0, 2]>(last) }""",
    "function": """(float[1, 2, 6] x) => (float[1, 12] y) { y = local.Flat(x) }
        <domain: "local", opset_import: ["": 18]>
        Flat (a) => (b) { s = Constant<value = int64[2] {1, 12}>() b = Reshape(a, s) }""",
    "branch": """(float[1, 2, 6] x) => (float[1, 12] y) <int64[2] s = {1, 12}, float z = {0}> {
        m = ReduceMax<keepdims = 0>(x) c = Greater(m, z)
        y = If(c) <then_branch = t () => (float[1, 12] p) { p = Reshape(x, s) },
                   else_branch = e () => (float[1, 12] q) { q = Flatten(x) }> }""",
    "loop": """(float[1, 2, 6] x) => (float[1, 12] y) <int64[2] s = {1, 12}, int64 n = {2}> {
        f = Flatten(x)
        y = Loop(n, "", f) <body = b (int64 i, bool c, float[1, 12] a) => (bool k, float[1, 12] o) {
            k = Identity(c) r = Reshape(x, s) o = Add(a, r) }> }""",
}


@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize("name", HARD_CODED)
def test_a_hard_coded_batch_size_is_repaired(name, batch):
    model = parse(onnx.shape_inference.infer_shapes(proto(f"g {HARD_CODED[name]}")))
    after = applied(edit := SetShapes(batch=batch), model)
    assert shapes(after.graph.outputs)["y"].startswith(f"{batch} × ")
    (note,) = edit.notes(model, after)
    assert note.startswith("Repaired")
    assert_batches(
        model, after, (3, *(dim.size or 5 for dim in model.graph.inputs[0].type.tensor.shape.dims[1:]))
    )


def test_a_fixed_size_leaves_no_shape_arithmetic_behind():
    model = parse(f"g {HARD_CODED['resize']}")
    assert operators(SetShapes(batch=3).apply(model).graph) == ["Resize"]


def test_other_readers_of_a_repaired_constant_are_left_alone():
    model = parse("""g (float[1, 2, 2] x, float[4] w) => (float[1, 4] y, float[1, 4] v)
        <int64[2] s = {1, 4}> { y = Reshape(x, s) v = Reshape(w, s) }""")
    after = applied(SetShapes({"x": "3x2x2"}), model)
    assert [array.shape for array in run(after).values()] == [(3, 4), (1, 4)]
    assert after.graph.nodes[1] is model.graph.nodes[1]


def test_without_repair_the_node_is_named_and_stays():
    model = parse(f"g {HARD_CODED['flatten']}")
    after = (edit := SetShapes(batch=3, repair=False)).apply(model)
    assert after.graph.nodes == model.graph.nodes
    assert "makes 'y' hard-codes an old size: it asks for the shape [1, -1]" in edit.notes(model, after)[0]


def test_a_size_that_merely_equals_the_batch_size_stays():
    model = parse("g (float[2, 2, 3] x) => (float[2, 3, 2] y) <int64[3] s = {2, 3, 2}> { y = Reshape(x, s) }")
    assert_batches(model, applied(SetShapes(batch=6), model), (6, 2, 3), step=2)


@pytest.mark.parametrize("count", [2, 600])
def test_a_constant_of_equal_rows_follows_the_batch(count):
    source = proto(f"g (float[2, {count}] x) => (float[2, {count}] y) {{ y = Add(x, w) }}")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.tile(sample(count), (2, 1)), "w"))
    assert_batches(parse(source), applied(SetShapes(batch="N"), parse(source)), (4, count), step=2)

    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(sample(2, count), "w"))
    with pytest.raises(EditError, match="The Add that makes 'y'"):
        SetShapes(batch=4).apply(parse(source))


def test_height_and_width_find_their_own_axes():
    model = parse("""g (float[1, 2, 4, 4] x) => (float[1, 4, 4, 2] y)
        <int64[3] a = {1, 2, 16}, int64[4] b = {1, 4, 4, 2}> {
        f = Reshape(x, a) t = Transpose<perm = [0, 2, 1]>(f) y = Reshape(t, b) }""")
    x = sample(2, 2, 6, 3)
    for shape in ("2,2,6,3", "n,2,h,w"):
        after = applied(SetShapes({"x": shape}), model)
        oracle.assert_same(run(after, {"x": x})["y"], x.transpose(0, 2, 3, 1))
    assert shapes(after.graph.outputs) == {"y": "n × h × w × 2"}


@pytest.mark.parametrize("declared", ["n", "2"])
def test_a_batch_size_that_was_changed_in_name_only_is_repaired_too(declared):
    text = "g (float[1, 2, 2] x) => (float[1, 4] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }"
    model = parse(text.replace("float[1,", f"float[{declared},"))
    assert [problem.kind for problem in check(model) if problem.is_error] == ["type-conflict"] * (
        declared == "2"
    )
    assert_batches(parse(text), applied(SetShapes(batch=3), model), (3, 2, 2))


def test_a_reshape_behind_an_unknown_shape_is_repaired():
    model = parse("""g (float[1, 4] x) => (float[1, 2, 2] y) <int64[3] s = {1, 2, 2}, int64[1] one = {1}> {
        q = SequenceConstruct(x) n = SequenceLength(q) axes = Reshape(n, one) u = Unsqueeze(x, axes)
        y = Reshape(u, s) }""")
    assert_batches(model, applied(SetShapes(batch=3), model), (3, 4))


@pytest.mark.parametrize("node", ["Squeeze(x, zero)", "Gather(x, zero)", "ScatterND(x, rows, x)"])
def test_what_cannot_be_repaired_is_named(node):
    weights = "<int64[1] zero = {0}, int64[1, 1] rows = {0}>"
    model = parse(f"g (float[1, 2] x) => (float[?, ?] y) {weights} {{ [odd] y = {node} }}")
    with pytest.raises(EditError, match="'odd' hard-codes an old size and cannot be repaired"):
        SetShapes(batch="N").apply(model)


@pytest.mark.parametrize(
    "nodes",
    [
        "[mix] m = ReduceMean(x) y = Sub(x, m)",
        "f = Reshape(x, flat) [mix] p = Softmax(f) y = Reshape(p, row)",
    ],
)
def test_a_trial_shows_that_samples_get_mixed(nodes):
    weights = "<int64[1] flat = {-1}, int64[2] row = {1, 4}>"
    model, edit = (
        parse(f"g (float[1, 4] x) => (float[1, 4] y) {weights} {{ {nodes} }}"),
        SetShapes({"x": [8, 4]}),
    )
    with pytest.raises(EditError, match=r"'mix' seems to mix samples.*'y'"):
        edit.apply(model)


def test_a_symbolic_batch_that_needs_no_repair_is_tried_with_one_load(monkeypatch):
    loads, load_model = [], Runner._load
    monkeypatch.setattr(Runner, "_load", lambda *arguments: loads.append(1) or load_model(*arguments))
    model = parse("g (float[1, 4] x) => (float[1, 4] y) { [mix] y = Softmax<axis = 0>(x) }")
    with pytest.raises(EditError, match="'mix' seems to mix samples"):
        SetShapes(batch="N").apply(model)
    assert len(loads) == 1


def test_a_repair_that_could_not_be_tried_says_so():
    model = parse(
        f"g {HARD_CODED['flatten']}".replace("y = Reshape(x, s)", "h = Reshape(x, s) y = local.Odd(h)")
    )
    assert "could not be tried" in (edit := SetShapes(batch=2)).notes(model, edit.apply(model))[-1]


def test_what_cannot_fit_is_said():
    model = parse("g (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, 2}> { [mm] y = MatMul(x, w) }")
    with pytest.raises(EditError, match="MatMul 'mm' does not fit its inputs"):
        SetShapes({"x": "1,5"}).apply(model)


@pytest.mark.parametrize("length", [9, "n"])
def test_a_trial_shows_what_cannot_run_at_another_length(length):
    model = parse("""g (float[1, 4] x) => (float[1, 4] y) <float[4] w = {1, 2, 3, 4}, int64 zero = {0}> {
        q = SequenceConstruct(x) hidden = SequenceAt(q, zero) [scale] y = Mul(hidden, w) }""")
    with pytest.raises(EditError, match="Mul 'scale'"):
        SetShapes({"x": [1, length]}).apply(model)


@pytest.mark.parametrize("length", [9, "n"])
@pytest.mark.parametrize(
    "nodes",
    [
        "[odd] y = Gather<axis = 2>(x, five)",
        "[odd] y = Slice(x, five, six, two)",
        "p = Pad(x, pads) [odd] y = Slice(p, zero, six, two)",
        "[odd] y = AveragePool<kernel_shape = [6]>(x)",
    ],
)
def test_a_node_that_still_runs_but_counts_on_the_old_length_is_refused(nodes, length):
    model = parse(f"""g (float[1, 1, 6] x) => (float[1, 1, ?] y) <int64[1] zero = {{0}}, int64[1] two = {{2}},
        int64[1] five = {{5}}, int64[1] six = {{6}}, int64[6] pads = {{0, 0, 2, 0, 0, 0}}> {{ {nodes} }}""")
    with pytest.raises(EditError, match="'odd' hard-codes an old size"):
        SetShapes({"x": [1, 1, length]}).apply(model)


def test_a_slice_to_the_old_end_goes_to_the_new_one():
    model = parse("""g (float[1, 6] x) => (float[1, 5] y) <int64[1] one = {1}, int64[1] six = {6}> {
        y = Slice(x, one, six, one) }""")
    x = sample(1, 9)
    oracle.assert_same(run(applied(SetShapes({"x": "1,n"}), model), {"x": x})["y"], x[:, 1:])


def test_a_symbol_is_not_fixed_past_the_end_of_a_table():
    model = parse("""g (float[1, n] x) => (float[1, n] y) <float[4] table = {1, 2, 3, 4}> {
        s = Shape<start = 1>(x) n = Squeeze(s) zero = Constant<value_int = 0>()
        one = Constant<value_int = 1>()
        r = Range(zero, n, one) [look] p = Gather(table, r) y = Add(x, p) }""")
    assert run(applied(SetShapes(dims={"n": 4}), model))["y"].shape == (1, 4)
    with pytest.raises(EditError, match="Gather 'look' fails in a trial run"):
        SetShapes(dims={"n": 5}).apply(model)


def test_a_dynamically_quantized_model_gets_a_batch_although_its_samples_share_a_scale():
    model = SetShapes(batch=1, dims={"sequence_length": 16}).apply(load(real_model("minilm_q")))
    assert shapes(SetShapes(batch="N").apply(model).graph.outputs) == {"last_hidden_state": "N × 16 × 384"}


def test_sizes_behind_a_custom_operator_are_no_longer_claimed():
    model = parse("g (float[1, 4] x) => (float[1, 10] y) { y = local.Mystery(x) }")
    assert shapes(applied(SetShapes(batch=8), model).graph.outputs) == {"y": "? × 10"}
    model = parse("g (float[n, 4] x) => (float[n, 10] y) { y = local.Mystery(x) }")
    assert shapes(applied(SetShapes(batch=8), model).graph.outputs) == {"y": "8 × 10"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (SetShapes({"X": "1,2"}), "Did you mean 'x'"),
        (SetShapes(dims={"bach": 1}), "Did you mean 'batch'"),
        (SetShapes({"x": "1,2.5"}), "not a size"),
        (SetShapes(batch="1,2"), "not one size"),
        (SetShapes({"w": "3"}), "default value"),
    ],
)
def test_refusals(edit, message):
    model = parse(
        "g (float[batch, 2] x, float[2] w) => (float[batch, 2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
    )
    with pytest.raises(EditError, match=message):
        edit.apply(model)


def real_feeds(name, count):
    chance = np.random.default_rng(0)
    ids = chance.integers(1, 100, (count, 7))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return {
        "minilm": lambda: tokens | {"token_type_ids": np.zeros_like(ids)},
        "smollm2_135m_dynamo": lambda: tokens,
        "smollm2_2layers_functions": lambda: {"hidden": sample(count, 7, 576)},
        "ppocr_det": lambda: {"x": sample(count, 3, 64, 96)},
        "silero_vad": lambda: {
            "input": sample(count, 576),
            "state": sample(2, count, 128),
            "sr": np.array(16000),
        },
    }[name]()


@pytest.mark.parametrize("fixed", [1, 2] if IS_FULL else [1])
@pytest.mark.parametrize(
    "name",
    ["minilm", "silero_vad", "smollm2_2layers_functions", *["ppocr_det", "smollm2_135m_dynamo"] * IS_FULL],
)
def test_a_real_model_is_fixed_folded_and_freed_again(name, fixed, tmp_path):
    model = load(real_model(name))
    whole = {
        key: ",".join(map(str, array.shape)) for key, array in real_feeds(name, fixed).items() if array.ndim
    }
    for edits, count in (([SetShapes(whole), Fold()], fixed), ([SetShapes(batch="N")], 3)):
        for edit in edits:
            model = edit.apply(model)
        save(model, path := tmp_path / "model.onnx")
        oracle.check(path)
        feeds = real_feeds(name, count)
        oracle.assert_same(outputs := oracle.run(path, feeds), oracle.run(real_model(name), feeds), 1e-4)
        for key, shape in shapes(model.graph.outputs).items():
            assert shape.replace("N", "3") == " × ".join(map(str, outputs[key].shape))


@pytest.mark.parametrize(
    ("indices", "nodes"),
    [
        ("int64[2, 2] i = {1, 0, 2, 3}", "f = Reshape(x, flat) [pick] y = Gather(f, i)"),
        ("int64[2, 2, 2] i = {1, 0, 0, 1, 0, 0, 1, 1}", "[pick] y = GatherND(x, i)"),
    ],
)
def test_a_gather_that_shuffles_the_whole_batch_is_named(indices, nodes):
    model = parse(f"g (float[2, 2] x) => (float[2, 2] y) <int64[1] flat = {{-1}}, {indices}> {{ {nodes} }}")
    with pytest.raises(EditError, match="'pick' hard-codes an old size and cannot be repaired"):
        SetShapes(batch=3).apply(model)


def test_a_trial_shows_that_samples_share_their_masks():
    model = parse("""g (float[1, 4] x, float[1, 4] mask) => (float[1, 4] y) <int64[1] axes = {0}> {
        m = ReduceMax(mask, axes)  y = Mul(x, m) }""")
    with pytest.raises(EditError, match="ReduceMax that makes 'm' seems to mix samples"):
        SetShapes(batch=2).apply(model)


@pytest.mark.parametrize(
    ("dims", "total"),
    [({"past": 15, "n": 1}, "16"), ({"n": 1}, "past + 1"), ({"past": 0}, "n"), ({"n": "m"}, "past + m")],
)
def test_a_sum_of_symbols_follows_them(dims, total):
    model = parse("""g (float[past] a, float[n] b, float["past + n"] mask) => (float["past + n"] y) {
        c = Concat<axis = 0>(a, b)  y = Mul(c, mask) }""")
    after = applied(SetShapes(dims=dims), model)
    assert shapes(after.graph.inputs)["mask"] == shapes(after.graph.outputs)["y"] == total
