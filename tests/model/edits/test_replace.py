import cProfile
from itertools import accumulate

import numpy as np
import onnx
import pytest

from onnxgraft.model import (
    AddNode,
    Batch,
    ChangeOperator,
    Connect,
    Delete,
    EditError,
    ExtractFunction,
    Match,
    Rename,
    Replace,
    ReplaceWithFunction,
    SetAttributes,
    SetTensor,
    find_similar,
    pattern_of,
)
from onnxgraft.model.analysis.patterns.by_example import EditedExample
from onnxgraft.model.analysis.patterns.matcher import find_matches
from onnxgraft.model.analysis.patterns.pattern import Pattern
from onnxgraft.model.edits.replace.live_search import search_from_edits
from onnxgraft.model.graph.lookup import find_site
from onnxgraft.model.graph.sites import all_sites, main_site
from support import oracle
from support.models import applied, as_proto, operators, parse, proto, run, saved_bytes


def small(body, inputs="x", outputs="y", held="", opset=18):
    def typed(names):
        return ", ".join(f"float[4] {name}" for name in names.split())

    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    return parse(f"{header} g ({typed(inputs)}) => ({typed(outputs)}) {held and f'<{held}>'} {{ {body} }}")


SILU = small("s = Sigmoid(x) y = Mul(x, s)")
QUICK = small("y = com.microsoft.QuickGelu<alpha = 1.0>(x)")
EVERYWHERE = """
g (float[4] x, bool c) => (float[4] y) {
    ["/a/Sigmoid"] s = Sigmoid(x) ["/a/Mul"] a = Mul(x, s)
    t = Sigmoid(a) b = Mul(t, a)
    f = local.F(b)
    y = If(c) <then_branch = t () => (float[4] o) { u = Sigmoid(f) o = Mul(f, u) },
               else_branch = e () => (float[4] o) { u = Sigmoid(f) o = Mul(b, u) }>
}
<domain: "local", opset_import: ["": 18]>
F (p) => (q) { s = Sigmoid(p) q = Mul(s, p) }"""
AFFINE = small(
    "[m1] a = Mul(x, w1) [a1] b = Add(b1, a) [r1] c = Relu(b)"
    "[m2] d = Mul(w2, c) [a2] e = Add(d, b2) [r2] y = Relu(e)",
    held="float[4] w1 = {1, 2, 3, 4}, float[4] b1 = {1, 1, 0, 2},"
    "float[4] w2 = {5, 6, 7, 8}, float[4] b2 = {0, 3, 3, 3}",
)


def found(model, pattern, **options):
    return [match.nodes[-1] for match in find_similar(model, pattern, **options) if not match.obstacle]


def same_after(edit, model):
    after = applied(edit, model)
    oracle.assert_same(run(after), run(model), 1e-5)
    assert after.graph.output_names == model.graph.output_names
    return after


def test_every_scope_is_searched_and_commutative_inputs_may_swap():
    matches = find_similar(parse(EVERYWHERE), SILU)
    assert [(match.scope, match.nodes[-1]) for match in matches] == [
        ("main", "/a/Mul"), ("main", "b"), ("main/y.then_branch", "o"), ("local::F", "q"),
    ]  # fmt: skip
    assert matches[0] == Match(("/a/Sigmoid", "/a/Mul"), ("x",), ("a",), "main", "")
    assert found(small("s = Sigmoid(x) y = Sub(s, x)"), small("s = Sigmoid(x) y = Sub(x, s)")) == []


def test_replacing_keeps_output_names_and_adds_imports():
    after = same_after(Replace(SILU, QUICK), parse(EVERYWHERE))
    assert [operators(site.graph) for site in all_sites(after)] == [
        ["QuickGelu", "QuickGelu", "F", "If"], ["QuickGelu"], ["Sigmoid", "Mul"], ["QuickGelu"],
    ]  # fmt: skip
    assert [node.outputs for node in after.graph.nodes[:2]] == [("a",), ("b",)]
    assert after.ir_version == 10


@pytest.mark.parametrize(
    ("body", "held", "count"),
    [
        ("k = Constant<value = float {1.41421}>() y = Div(x, k)", "", 1),
        ("k = Constant<value_float = 1.4142135>() y = Div(x, k)", "", 1),
        ("a = Div(x, k) y = Div(a, k)", "float k = {1.4142135}", 2),
        ("j = Identity(k) y = Div(x, j)", "float k = {1.4142135}", 1),
        ("y = Div(x, k)", "float k = {1.42}", 0),
        ("y = Div(x, k)", "float[1] k = {1.4142135}", 0),
        ("y = Div(x, x)", "", 0),
    ],
)
def test_constants_agree_within_a_tolerance_however_they_are_stored(body, held, count):
    pattern = small("y = Div(x, root)", held="float root = {1.4142135}")
    assert len(found(small(body, held=held), pattern)) == count


def test_tiny_constants_are_not_all_equal_and_a_shared_one_may_be_two():
    assert not found(
        small("y = Add(x, k)", held="float k = {1e-12}"), small("y = Add(x, k)", held="float k = {1e-9}")
    )
    pattern = small("a = Add(x, k) y = Mul(a, k)", held="float k = {2}")
    assert found(small("a = Add(x, i) y = Mul(a, j)", held="float i = {2}, float j = {2}"), pattern) == ["y"]
    unequal = small("a = Add(x, i) y = Mul(a, j)", held="float i = {2}, float j = {3}")
    assert found(unequal, pattern, loose=["k"]) == []


def test_an_output_that_is_only_a_by_product_need_not_be_in_both():
    model = small("a, unread = Dropout(x) b = Dropout(a) c, mask = Dropout(b) y = Where(mask, c, x)")
    for pattern in (small("y = Dropout(x)"), pattern_of(model, "a")):
        after = same_after(Replace(pattern, small("y = Max(x, x)")), model)
        assert operators(after.graph) == ["Max", "Max", "Dropout", "Where"]


def test_a_default_attribute_equals_one_that_is_left_out():
    model = small("a = LeakyRelu<alpha = 0.01>(x) b = LeakyRelu(a) y = LeakyRelu<alpha = 0.2>(b)")
    pattern = small("y = LeakyRelu(x)")
    assert found(model, pattern) == ["a", "b"]
    assert found(model, pattern, loose=["y.alpha"]) == ["a", "b", "y"]
    with pytest.raises(EditError, match="Did you mean 'alpha'"):
        found(model, pattern, loose=["y.alpah"])


def test_a_loosened_attribute_and_constant_stay_each_places_own():
    model = small(
        "a = Elu<alpha = 2.0>(x) b = Mul(a, i) c = Elu(b) y = Mul(c, j)", held="float i = {2}, float j = {-3}"
    )
    pattern = pattern_of(model, ["a", "b"])
    instead = small("a = Elu<alpha = 2.0>(x) n = Neg(a) m = Mul(n, i) y = Neg(m)", held="float i = {2}")
    renamed = small("e = Elu<alpha = 2.0>(x) n = Neg(e) m = Mul(n, k) y = Neg(m)", held="float k = {2}")
    for edit in (
        Replace(pattern, instead, loose=["a.alpha", "i"]),
        Replace(pattern, renamed, loose=["a.alpha", "i"]),
        ReplaceWithFunction(pattern, "F", loose=["a.alpha", "i"]),
    ):
        assert {"i", "j"} == {weight.name for weight in same_after(edit, model).graph.weights}
        assert operators(edit.apply(model).graph) in (["F"] * 2, ["Elu", "Neg", "Mul", "Neg"] * 2)


@pytest.mark.parametrize(
    ("model", "pattern", "reason"),
    [
        (small("s = Sigmoid(x) m = Mul(x, s) [far] y = Add(m, s)"), SILU, "'s' is read by Add 'far'"),
        (small("s = Sigmoid(x) y = Mul(x, s)", outputs="y s"), SILU, "'s' is needed outside"),
        (small("a = Neg(x) b = Neg(a) y = Neg(b)"), small("a = Neg(x) y = Neg(a)"), "overlaps"),
        (small("a = Neg(x) y = Add(a, a)"), small("a = Neg(x) y = Add(a, z)", "x z"), "takes as an input"),
        (
            small("a = Neg(x) [loop] z = Abs(a) y = Add(a, z)"),
            small("a = Neg(x) y = Add(a, z)", "x z", "a y"),
            "comes back, through Abs 'loop'",
        ),
        (
            small("y = Pow(x, k)", "x k", held="float[4] k = {2, 2, 2, 2}"),
            small("y = Pow(x, k)", held="float[4] k = {2, 2, 2, 2}"),
            "callers may change it",
        ),
    ],
    ids=range(6),
)
def test_a_place_that_cannot_be_replaced_says_why(model, pattern, reason):
    assert reason in find_similar(model, pattern)[-1].obstacle


def test_places_can_be_left_out_by_any_of_their_nodes():
    edit = Replace(SILU, QUICK, skip=["/a/Sigmoid", ("local::F", "q")])
    after = same_after(edit, model := parse(EVERYWHERE))
    assert operators(after.graph)[:3] == ["Sigmoid", "Mul", "QuickGelu"]
    assert after.functions[0] is model.functions[0]
    with pytest.raises(EditError, match="Did you mean"):
        Replace(SILU, QUICK, skip=["/a/Sigmod"]).apply(model)


def test_a_place_whose_types_do_not_suit_is_skipped_and_the_next_is_not():
    model = parse("""g (float[2, 3, 3] x, float[3, 3] w) => (float[6, 3] y) {
        [deep] a = MatMul(x, w) f = Flatten<axis = 2>(a) y = MatMul(f, w) }""")
    edit = Replace(small("y = MatMul(a, b)", "a b"), small("y = Gemm(a, b)", "a b"))
    after = same_after(edit, model)
    assert operators(after.graph) == ["MatMul", "Flatten", "Gemm"]
    (note,) = edit.notes(model, after)
    assert note.startswith("Skipped MatMul 'deep'") and "Gemm" in note


def layers(*weights):
    model = proto(
        "g (float[40] x) => (float[40] y) { a = Mul(x, w0) b = Tanh(a) c = Mul(b, w1) y = Tanh(c) }"
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, f"w{at}") for at, array in enumerate(weights)
    )
    return parse(model)


def holding(body, name, values):
    model = proto(f"g (float[40] x) => (float[40] y) {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return parse(model)


def test_weights_are_wildcards_and_each_match_keeps_its_own():
    one, two, dummy = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32)
    model, pattern = layers(one, two), holding("m = Mul(x, w) y = Tanh(m)", "w", dummy)
    body = "n = Neg(x) m = Mul(w, n) t = Tanh(m) y = Neg(t)"
    for instead in (
        holding(body, "w", 0 * dummy),
        holding(body.replace("w", "v"), "v", dummy),
        small(body, "x w"),
    ):
        after = same_after(Replace(pattern, instead), model)
        assert operators(after.graph).count("Neg") == 4 and after.graph.weights == model.graph.weights
    assert "kept its own values for 'w'" in Replace(pattern, holding(body, "w", one)).notes(model, after)[0]
    edit = Replace(
        holding("m = Mul(x, w) y = Tanh(m)", "w", one), holding("m = Div(x, v) y = Tanh(m)", "v", 1 / one)
    )
    after = same_after(edit, model)
    assert [weight.name for weight in after.graph.weights] == ["w1", "v"]
    assert "'w1' would be lost" in edit.notes(model, after)[0]


def test_a_replacement_may_pass_its_input_through_and_reorder_outputs():
    model = small("a = Neg(x) b = Neg(a) r = Relu(b) c = Neg(r) y = Neg(c)")
    nothing = parse("g (float[4] x) => (float[4] x) {}")
    assert operators(same_after(Replace(small("a = Neg(x) y = Neg(a)"), nothing), model).graph) == ["Relu"]
    model = small("p = Sin(x) e = Exp(p) q = Cos(x) y = Sub(e, q)")
    both = small("c = Cos(x) s = Sin(x)", outputs="s c")
    same_after(Replace(both, small("n = Neg(x) u = Cos(n) m = Sin(n) v = Neg(m)", outputs="v u")), model)


def test_the_opset_is_raised_only_if_the_replacement_needs_it():
    model = small("m = ReduceMean<axes = [0]>(x) d = Sub(x, m) r = Relu(d) y = Mul(r, r)", opset=13)
    assert (
        same_after(Replace(small("y = Mul(x, x)"), small("a = Abs(x) y = Mul(a, a)")), model).opsets
        == model.opsets
    )
    pattern = small("m = ReduceMean<axes = [0]>(x) y = Sub(x, m)", opset=13)
    after = same_after(
        Replace(
            pattern, small("a = Constant<value_ints = [0]>() m = ReduceMean(x, a) n = Neg(m) y = Add(x, n)")
        ),
        model,
    )
    assert after.opsets == model.opsets and "Sub" not in operators(after.graph)
    assert found(model, small("a = Constant<value_ints = [0]>() y = ReduceMean(x, a)")) == ["m"]
    after = Replace(small("y = Relu(x)"), small("y = Gelu(x)", opset=20)).apply(model)
    assert main_site(after).opset("") == 20 and "Gelu" in operators(after.graph)


def test_the_rank_that_a_replacement_declares_does_not_decide_its_axis():
    model = parse("""<ir_version: 6, opset_import: ["": 11]>
        g (float[2, 3, 4] x) => (float[2, 3, 4] y) { s = Softmax<axis = -1>(x) y = Log(s) }""")
    edit = Replace(small("s = Softmax(x) y = Log(s)"), small("y = LogSoftmax(x)"))
    assert same_after(edit, model).opsets == model.opsets


def test_nodes_with_bodies_match_by_structure():
    def choice(out, a, b, op):
        return f"""{out} = If(c) <then_branch = t () => (float[4] t{out}) {{ t{out} = Sub({a}, {b}) }},
                                 else_branch = e () => (float[4] e{out}) {{ e{out} = {op}({b}) }}>"""

    body = choice("z", "x", "w", "Neg") + choice("a", "z", "x", "Neg") + choice("y", "a", "x", "Abs")
    model = parse(f"g (float[4] x, float[4] w, bool c) => (float[4] y) {{ {body} }}")
    after = same_after(ReplaceWithFunction(pattern_of(model, ["z"]), "Choice"), model)
    assert operators(after.graph) == ["Choice", "Choice", "If"]


def test_repeated_blocks_become_calls_of_one_function():
    after = same_after(ReplaceWithFunction(pattern_of(AFFINE, ["m1", "a1", "r1"]), "Layer"), AFFINE)
    assert [node.inputs for node in after.graph.nodes] == [("x", "w1", "b1"), ("c", "w2", "b2")]
    assert [operators(function) for function in after.functions] == [["Mul", "Add", "Relu"]]
    after = same_after(ReplaceWithFunction(SILU, "Silu"), parse(EVERYWHERE))
    assert [operators(function) for function in after.functions] == [["Sigmoid", "Mul"], ["Silu"]]


def test_a_function_suits_an_old_opset_under_its_long_name():
    model = parse("""<ir_version: 4, opset_import: ["ai.onnx": 8]>
        g (float[4] x) => (float[2, 2] y) <int64[2] shape = {2, 2}> { y = Reshape(x, shape) }""")
    after = same_after(ReplaceWithFunction(pattern_of(model, ["y"]), "Square"), model)
    assert after.graph.nodes[0].inputs == ("x", "shape")


def test_a_function_is_not_made_to_call_itself():
    model = parse(EVERYWHERE)
    call = as_proto(small("y = local.F(x)"))
    call.functions.extend(as_proto(model).functions)
    after = same_after(Replace(SILU, parse(call)), model)
    assert operators(after.graph) == ["F", "F", "F", "If"] and after.functions == model.functions


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (SILU, small("y = Add(x, z)", "x z"), "1 input and the replacement has 2"),
        (SILU, small("y = Neg(x) z = Neg(x)", outputs="y z"), "1 output and the replacement has 2"),
        (SILU, small("y = Neg(z)"), "Nothing in the replacement produces"),
        (SILU, small("y = Rellu(x)"), "No match is left.*nearest is Relu"),
        (
            small("y = Sigmoid(x) z = Neg(w)", "x w", "y z"),
            small("y = Neg(x) z = Neg(w)", "x w", "y z"),
            "one piece",
        ),
        (small("y = Erf(x)"), QUICK, "Nothing matches.*no Erf"),
        (parse("g (float[4] x) => (float[4] x) {}"), QUICK, "needs a node"),
    ],
    ids=range(7),
)
def test_refusals(pattern, replacement, message):
    with pytest.raises(EditError, match=message):
        Replace(pattern, replacement).apply(parse(EVERYWHERE))


def test_when_nothing_matches_the_nearest_place_is_named():
    with pytest.raises(EditError, match=r"nearest is at Elu 'near', where 'y.alpha' is the default, not 2"):
        Replace(small("y = Elu<alpha = 2.0>(x)"), QUICK).apply(small("[near] y = Elu(x)"))


def repeated(model, nodes, *edits):
    """Edit the place of these nodes, and then repeat that."""
    pattern = Pattern(pattern_of(model, nodes))
    edited = Batch(edits).apply(model)
    examples = [
        EditedExample(pattern, match, match.site.in_model(edited)) for match in find_matches(model, pattern)
    ]
    example = max(examples, key=lambda example: example.edit_depth)
    replacement, own = example.replacement()
    return applied(Replace(pattern.model, replacement, skip=list(map(example.site.reference, own))), edited)


LAYER = ["m1", "a1", "r1"]


@pytest.mark.parametrize(
    ("edits", "again"),
    [
        ([ChangeOperator(["r1"], "Tanh")], [ChangeOperator(["r2"], "Tanh")]),
        (
            [Delete(["a2"], reconnect=True, with_weights=True)],
            [Delete(["a1"], reconnect=True, with_weights=True)],
        ),
        ([AddNode("Sin", ["c"], splice=True)], [AddNode("Sin", ["y"], splice=True)]),
        ([AddNode("Sin", ["y"], splice=True)], [AddNode("Sin", ["c"], splice=True)]),
        ([Rename(values={"x": "in", "c": "out"}), Connect("a1", 0, "w1")], [Connect("a2", 1, "w2")]),
        ([ExtractFunction("F", nodes=LAYER)], []),
        (
            [ChangeOperator(["r1"], "Elu"), SetAttributes(["r1"], {"alpha": 3.0})],
            [ChangeOperator(["r2"], "Elu"), SetAttributes(["r2"], {"alpha": 3.0})],
        ),
    ],
    ids=range(7),
)
def test_an_example_is_repeated_as_if_by_hand(edits, again):
    after, by_hand = repeated(AFFINE, LAYER, *edits), Batch([*edits, *again]).apply(AFFINE)
    oracle.assert_same(run(after), run(by_hand))
    assert operators(after.graph) == (operators(by_hand.graph) if again else ["F", "F"])


@pytest.mark.parametrize(
    ("edits", "pattern", "result"),
    [
        ([ChangeOperator(["r1"], "Tanh")], "Relu", "Mul Add Tanh Mul Add Tanh"),
        ([Delete(["a2"], reconnect=True), ChangeOperator(["m2"], "Sub")], "Mul Add", "Sub Relu Sub Relu"),
        ([AddNode("Sin", ["b"], splice=True)], "Add Relu", "Mul Add Sin Relu Mul Add Sin Relu"),
        ([AddNode("Sin", ["y"], splice=True)], "Relu", "Mul Add Relu Sin Mul Add Relu Sin"),
        # The Add is only cut off, and the first edit is in another place.
        (
            [ChangeOperator(["m1"], "Div"), ChangeOperator(["r2"], "Abs"), Connect("r2", 0, "d")],
            "Add Relu",
            "Div Abs Mul Add Abs",
        ),
    ],
    ids=range(5),
)
def test_the_pattern_can_be_read_off_edits_that_came_first(edits, pattern, result):
    *earlier, model = accumulate(edits, lambda model, edit: edit.apply(model), initial=AFFINE)
    survey = search_from_edits(earlier, model)
    assert operators(survey.pattern.model.graph) == pattern.split()
    assert operators(applied(survey.repeat_edit(), model).graph) == result.split()


def test_edits_that_change_no_node_give_no_pattern():
    with pytest.raises(EditError, match="select the nodes"):
        search_from_edits([AFFINE], Rename(values={"c": "middle"}).apply(AFFINE))


@pytest.mark.parametrize("scope", ["local::F", "then_branch"])
def test_an_example_may_be_in_a_function_or_a_body(scope):
    model = parse(EVERYWHERE)
    site = find_site(model, scope)
    edited = ChangeOperator([site.reference(site.graph.nodes[0])], "Tanh", scope=scope).apply(model)
    (match,) = (match for match in find_matches(model, Pattern(SILU)) if match.site.label == site.label)
    replacement, _ = EditedExample(Pattern(SILU), match, site.in_model(edited)).replacement()
    by_hand = EVERYWHERE.replace("Sigmoid(", "Tanh(").replace("Tanh(f) o = Mul(b", "Sigmoid(f) o = Mul(b")
    oracle.assert_same(run(applied(Replace(SILU, replacement), edited)), oracle.run(proto(by_hand)))


def test_what_an_example_left_alone_stays_as_it_was_everywhere():
    model = small(
        "[e1] a = Elu(x) [m1] b = Mul(a, i) [e2] c = Elu(b) [m2] y = Mul(c, j)",
        held="float i = {2}, float j = {2}",
    )
    edits = [SetAttributes([name], {"alpha": 3.0}) for name in ("e1", "e2")]
    assert saved_bytes(repeated(model, ["e1", "m1"], edits[0])) == saved_bytes(Batch(edits).apply(model))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (SetTensor("w2", np.zeros(4, np.float32)), "each place keeps its own weights"),
        (Connect("a2", 1, "a"), "now reads 'a', which was no part of it"),
        (Delete(["r2"]), "Nothing produces 'y' yet"),
    ],
    ids=range(3),
)
def test_an_example_that_cannot_be_repeated_says_why(edit, message):
    with pytest.raises(EditError, match=message):
        repeated(AFFINE, LAYER, edit)


def test_a_pattern_with_many_readers_of_one_value_takes_linear_work():
    def count_calls(width):
        names = [f"v{at}" for at in range(width)]
        readers = " ".join(f"{name} = Neg(x)" for name in names)
        model = parse(
            f"g (float[2] x) => (float[?] y) {{ {readers} y = Concat<axis = 0>({', '.join(names)}) }}"
        )
        pattern = Pattern(pattern_of(model, [*names, "y"]))
        with cProfile.Profile() as profile:
            [match] = find_matches(model, pattern)
        assert len(match.nodes) == width + 1
        return sum(entry.callcount for entry in profile.getstats())

    assert count_calls(1000) < 12 * count_calls(100)
