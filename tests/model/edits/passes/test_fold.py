import numpy as np
import onnx
import pytest

from onnxgraft.model import Clean, EditError, Fold, InlineBranch, SetShapes, WriteShapes, load, save
from support import oracle
from support.models import (
    CHAIN,
    applied,
    as_proto,
    model_with_payloads,
    operators,
    parse,
    proto,
    run,
    saved_bytes,
)
from support.shared import public_models


def same_after(edit, source):
    model = parse(source)
    after = applied(edit, model)
    oracle.assert_same(run(after), run(model), 1e-6)
    return after


def test_a_negative_zero_keeps_its_sign():
    source = proto(
        "g (float x) => (float y) { z = Constant <value_float = 1.0> ()  r = Reciprocal(z)  y = Min(x, r) }"
    )
    source.graph.node[0].attribute[0].f = -0.0
    assert run(Fold().apply(parse(source)))["y"] == -np.inf


def with_weights(text, **arrays):
    source = proto(text)
    source.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    return source


def test_clean_removes_what_is_unused_idle_or_there_twice():
    text = """g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {1, 2}, float[2] c = {3, 4}> {
        i = Identity(x) dead = Mul(i, c) d = Dropout(i) h = Add(d, a) k = Add(h, b) y = Identity(k) }
        <domain: "local", opset_import: ["": 18]> Spare (p) => (q) { q = Neg(p) }"""
    after = same_after(Clean(), text)
    assert operators(after.graph) == ["Add", "Add"]
    assert [weight.name for weight in after.graph.initializers] == ["a"]
    assert not after.functions
    assert Clean().notes(parse(text), after)[0].startswith("Nodes from 7 to 2, weights from 3 to 1")


@pytest.mark.parametrize("edit", [Clean(), Fold()])
@pytest.mark.parametrize(
    "text",
    [
        CHAIN,
        "g (float[2] x) => (float[2] y) { y = Identity(x) }",
        "g (float[2] x) => (float[2] h, float[2] y) { h = Neg(x) y = Identity(h) }",
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { n = Neg(w) y = Add(x, n) }",
        "g () => (float[2] y) { r = RandomNormal<shape = [2]>() y = Neg(r) }",
        "g () => (float y) <float w = {0.5}> { r = Bernoulli(w) s = Bernoulli(w) y = Add(r, s) }",
        "g () => (float[2] y) <int8[2] w = {1, 2}, float s = {0.5}> { y = DequantizeLinear(w, s) }",
        "g () => (float[2] y) <int8[2] w = {1, 2}, float s = {0.5}> { f = Cast<to = 1>(w) y = Mul(f, s) }",
        "g () => (float[100, 100] y) <int64[2] s = {100, 100}> { y = ConstantOfShape(s) }",
        "g () => (int64 y) <int64 a = {1}, int64 b = {0}> { y = Div(a, b) }",
    ],
)
def test_these_stay_as_they_are(edit, text):
    model = parse(text)
    assert edit.apply(model) is model


def test_a_broken_graph_is_not_emptied():
    with pytest.raises(EditError, match="Nothing produces 'gone'"):
        Clean().apply(parse("g (float[2] x) => (float[2] y) { h = Neg(x) y = Abs(gone) }"))


SHAPED = """g (float[n, 6] x) => (float[2, 3, n] y)
    <int64[1] first = {0}, int64[1] two = {2}, int64[1] one = {1}> {
    s = Shape(x) rows = Gather(s, first) wide = Gather(s, one) half = Div(wide, two)
    t = Concat<axis = 0>(rows, two, half) r = Reshape(x, t) y = Transpose<perm = [1, 2, 0]>(r) }"""


def test_shape_arithmetic_folds_whether_or_not_the_batch_is_fixed():
    for model in (parse(SHAPED), SetShapes(batch=2).apply(parse(SHAPED))):
        assert operators(same_after(Fold(), as_proto(model)).graph) == ["Reshape", "Transpose"]


def test_stale_declarations_and_shared_symbols_are_not_believed():
    model = parse("""g (float[n] x, float[n] z) => (int64[1] a, bool[1] b) <float[7] h> {
        h = Relu(x) a = Shape(h) c = Shape(z) b = Equal(a, c) }""")
    found = run(Fold().apply(model), {"x": np.ones(2, np.float32), "z": np.ones(3, np.float32)})
    assert [array.item() for array in found.values()] == [2, False]


def test_a_size_on_which_onnx_and_runtimes_disagree_is_not_folded():
    same_after(
        Fold(),
        """g (float[1, 1, 2] x) => (int64[3] y) {
        p = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) y = Shape(p) }""",
    )


def test_a_known_condition_leaves_its_branch():
    after = same_after(
        Fold(),
        """g (float[2] x) => (float[2] y) <int64 two = {2}> { n = Size(x) c = Equal(n, two)
        y = If(c) <then_branch = t () => (float[2] p) { f = Cast<to = 1>(n) p = Mul(x, f) },
                   else_branch = e () => (float[2] q) { q = Neg(x) }> }""",
    )
    assert operators(after.graph) == ["Mul"]


def test_branches_that_are_inlined_together_may_share_names_and_read_each_other():
    after = same_after(
        Fold(),
        """g (float[2] x) => (float[2] y) <bool yes = {1}, bool no = {0}> {
        a = If(yes) <then_branch = t () => (float[2] p) { h = Sin(x) p = Neg(h) },
                     else_branch = e () => (float[2] p) { p = Abs(x) }>
        b = If(yes) <then_branch = t () => (float[2] p) { p = Identity(a) },
                     else_branch = e () => (float[2] p) { p = Abs(a) }>
        y = If(no) <then_branch = t () => (float[2] p) { p = Abs(b) },
                    else_branch = e () => (float[2] p) { h = Cos(b) p = Add(h, a) }> }""",
    )
    assert operators(after.graph) == ["Sin", "Neg", "Cos", "Add"]


def test_a_shape_that_grows_in_a_loop_is_not_folded():
    same_after(
        Fold(),
        """g (float[1] x) => (float[?] y, int64[?, 1] sizes) <int64 n = {3}> {
        y, sizes = Loop(n, "", x)
        <body = b (int64 i, bool c, float[?] a) => (bool k, float[?] o, int64[1] s) {
            k = Identity(c) s = Shape(a) o = Concat<axis = 0>(a, x) }> }""",
    )


def test_a_function_keeps_what_differs_between_its_calls():
    after = same_after(
        Fold(),
        """g (float[2] x) => (float[2] y) { h = local.Scale<by = 2>(x) y = local.Scale<by = 3>(h) }
        <domain: "local", opset_import: ["": 18]>
        Scale <by> (a) => (b) { k = Constant<value_int: int = @by>() f = Cast<to = 1>(k)
            one = Constant<value_float = 1.0>() n = Neg(one) m = Mul(a, f) b = Add(m, n) }""",
    )
    assert operators(after.functions[0]) == ["Constant", "Cast", "Constant", "Mul", "Add"]


def test_a_large_weight_folds_unless_the_file_would_grow():
    weight = np.arange(300 * 300, dtype=np.float32).reshape(300, 300)
    text = "g (float[1, 300] x) => (float[1, 300] y) { t = Transpose(w) n = Neg(t) y = MatMul(x, n) }"
    assert operators(same_after(Fold(), with_weights(text, w=weight)).graph) == ["MatMul"]
    tied = with_weights(text.replace("y = MatMul(x, n)", "h = MatMul(x, n) y = MatMul(h, w)"), w=weight)
    assert operators(same_after(Fold(), tied).graph) == ["Transpose", "Neg", "MatMul", "MatMul"]


def test_equal_nodes_become_one():
    text = "g (float[2] x) => (float[2] y) { a = Relu(x) b = Relu(x) c = Neg(a) d = Neg(b) y = Add(c, d) }"
    assert operators(same_after(Fold(), text).graph) == ["Relu", "Neg", "Add"]


def test_weights_fold_in_every_place_where_they_hide():
    assert "Cast" not in operators(same_after(Fold(), model_with_payloads()).graph)


def test_shapes_are_written_on_request():
    after = same_after(WriteShapes(), SHAPED)
    assert {info.name: str(info.type) for info in after.graph.value_info}["r"] == "float32[n × 2 × 3]"
    assert len(after.graph.value_info) == 6
    assert WriteShapes().apply(after) is after


@pytest.mark.parametrize("path", public_models(runnable=True, sample=15))
def test_public_models_give_the_same_results(path):
    if not oracle.passes_checker(path) or not (expected := oracle.try_run(path)):
        pytest.skip("it does not run on guessed inputs")
    model = load(path)
    after = Fold().apply(model)
    assert len(saved_bytes(after)) < len(saved_bytes(model)) * 1.05 + 8192
    oracle.check(result := as_proto(WriteShapes().apply(after)))
    # Between two float16 nodes onnxruntime computes in float32, so folding one shifts the rounding.
    is_half = any(array.dtype == np.float16 for array in expected[0].values())
    oracle.assert_same(oracle.run(result, expected[0]), expected[1], 1e-2 if is_half else 1e-5)


def test_a_folded_external_weight_stays_external(tmp_path):
    source = proto("g (float[1, 64] x) => (float[1, 64] y) { t = Transpose(w) n = Neg(t) y = MatMul(x, n) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.tri(64, dtype="f"), "w"))
    onnx.save(source, path := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    save(folded := Fold().apply(load(path)), out := tmp_path / "folded.onnx")
    assert operators(folded.graph) == ["MatMul"] and out.stat().st_size < 1000
    oracle.assert_same(oracle.run(out), oracle.run(path), 1e-4)


@pytest.mark.parametrize(
    "node",
    [
        'Resize(x, "", scales)',
        'MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x)',
        'ConvTranspose<strides = [2], output_padding = [1], auto_pad = "SAME_UPPER">(x, w)',
    ],
)
def test_a_size_on_which_onnx_and_the_runtime_disagree_is_not_folded(node):
    weights = "<float[3] scales = {1, 1, 1.4}, float[1, 1, 3] w = {1, 2, 3}>"
    same_after(Fold(), f"g (float[1, 1, 5] x) => (int64[3] y) {weights} {{ h = {node} y = Shape(h) }}")


DISPUTED = {
    "einsum": """(float[n, 2, 3] x) => (int64[3] y) <float[1, 2, 2] w = {1, 2, 3, 4}> {
        e = Einsum<equation = "...ij,...jk->...ik">(w, x) y = Shape(e) }""",
    "squeeze": """(float[1, 3, 1] x) => (int64[?] y) <int64[0] none = {}> {
        q = Squeeze(x, none) y = Shape(q) }""",
    "slice": """(float[5] x) => (int64[1] y) <int64[1] s = {-1}, int64[1] e = {9223372036854775807},
        int64[1] a = {0}> { p = Slice(x, s, e, a, s) y = Shape(p) }""",
    "idle product": """(float[n, 3] x) => (int64[1] y) {
        s = Shape(x) p = ReduceProd<noop_with_empty_axes = 1>(s) y = Shape(p) }""",
    "range": """(float[1] x) => (int64[1] y) <float a = {0.1}, float b = {9801}> {
        r = Range(a, b, a) s = Add(r, x) y = Shape(s) }""",
}


@pytest.mark.parametrize("edit", [Fold(), WriteShapes()], ids=["fold", "shapes"])
@pytest.mark.parametrize("name", DISPUTED)
def test_a_size_that_onnx_infers_wrongly_is_not_believed(name, edit):
    if name == "idle product" and oracle.onnxruntime.__version__.startswith("1.23."):
        pytest.skip("this onnxruntime cannot run the original model")
    model = parse(f"g {DISPUTED[name]}")
    oracle.assert_same(run(applied(edit, model)), run(model))


@pytest.mark.parametrize("is_output", [False, True])
def test_no_constant_node_holds_integers_at_opset_8(is_output):
    last = "y = Identity(s)" if is_output else "y = Add(s, k)"
    model = parse(f"""<ir_version: 3, opset_import: ["": 8]>
        g (float[2, 3] x, int64[2] k) => (int64[2] y) {{ s = Shape(x) {last} }}""")
    after = applied(Fold(), model)
    assert operators(after.graph) == ["Shape" if is_output else "Add"]
    oracle.assert_same(run(after), run(model))


SHADOWED = """g (float[2] x, bool c) => (float[2] y) <float[2] w = {{1, 1}}> {{
    [choose] y = If(c) <then_branch = t () => (float[2] r) <float[2] w = {{{}}}> {{
                            k = Neg(w) r = Add(x, k) }},
                        else_branch = e () => (float[2] q) {{ q = Add(x, w) }}> }}"""


@pytest.mark.parametrize("edit", [Fold(), Clean(), InlineBranch("choose", "then")], ids=repr)
def test_a_weight_that_shadows_another_is_refused_unless_they_are_equal(edit):
    with pytest.raises(EditError, match="runtimes may read either"):
        edit.apply(parse(SHADOWED.format("5, 5")))
    model = parse(SHADOWED.format("1, 1"))
    oracle.assert_same(*(list(run(version).values()) for version in (edit.apply(model), model)))


@pytest.mark.parametrize(("count", "is_folded"), [(100_000, True), (100_000_000, False)])
def test_a_small_result_is_not_folded_by_way_of_a_huge_value(count, is_folded):
    model = parse(f"""g (float[1] x) => (float[1] y) <int64[1] n = {{{count}}}> {{
        big = ConstantOfShape(n) c = Cos(big) s = ReduceMax(c) y = Add(x, s) }}""")
    assert ("Cos" not in operators(Fold().apply(model).graph)) == is_folded


def test_a_chain_in_float16_is_rounded_once():
    model = parse("""g (float16 x) => (float16 y) <float wide = {-9.3}, float unit = {1}> {
        a = Cast<to = 10>(wide) one = Cast<to = 10>(unit) e = Exp(a) s = Add(e, one)
        l = Log(s) y = Add(x, l) }""")
    assert run(applied(Fold(), model), {"x": np.zeros((), np.float16)})["y"] == pytest.approx(
        np.exp(-9.3), 0.01
    )
