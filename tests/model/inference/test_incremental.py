"""Inference that starts from another version gives what it does from scratch, and costs only the cone."""

import random

import pytest

from onnxgraft.model import (
    AddNode,
    ChangeOperator,
    Connect,
    DeclareType,
    Delete,
    EditError,
    Rename,
    SetAttributes,
    SetTensor,
    WriteShapes,
    load,
)
from onnxgraft.model.graph.sites import all_sites
from onnxgraft.model.inference import ask_worker
from onnxgraft.model.inference.infer import Inference, infer
from onnxgraft.model.inference.input_shapes import Trust, describe_inputs
from onnxgraft.model.inference.interpreter import ShapeInterpreter
from onnxgraft.model.inference.types import stale_declarations
from support.models import parse
from support.shared import IS_FULL, real_model

NESTED = """<ir_version: 10, opset_import: ["": 18, "local": 1, "mine": 1]>
g (float[N, 3] x, float[6] z, bool c, int64 n) => (float[3, N] y, float[?, ?] w, float[?] u, float[5] q)
<int64[2] other = {6, 1}, float[5] custom> {
    h = Relu(x)  k = Transpose<perm = [1, 0]>(h)  size = Shape(k)  m = Reshape(z, size)  y = Add(k, m)
    f = local.Twice<axis = 0>(h)  custom = mine.Thing(z)  q = Neg(custom)  r = Reshape(z, other)
    w = If(c) <then_branch = t () => (float[?, ?] a) { a = Neg(f) },
               else_branch = e () => (float[?, ?] b) { b = local.Twice<axis = 1>(k) }>
    u = Loop(n, "", z) <body = l (int64 i, bool go, float[?] state) => (bool on, float[?] next) {
        on = Identity(go)  flat = Abs(state)  next = Concat<axis = 0>(flat, z) }>
}
<domain: "local", opset_import: ["": 18]>
Twice <axis> (p) => (o) { e = Exp(p)  o = Concat<axis: int = @axis>(e, p) }"""


def random_edit(r, model):
    site = r.choice([site for site in all_sites(model) for _ in site.graph.nodes[:20]])
    node, scope = site.reference(r.choice(site.graph.nodes)), site.scope
    value = r.choice([name for outer in site.outward() for name in outer.index.defined_names()])
    operator = r.choice(["Neg", "Transpose", "ReduceSum", "Shape", "Flatten", "NonZero"])
    return r.choice(
        [
            AddNode(operator, [value], splice=r.random() < 0.7, scope=scope),
            ChangeOperator([node], operator, scope=scope),
            Connect(node, r.randrange(2), value, scope=scope),
            Delete([node], reconnect=r.random() < 0.7, scope=scope),
            SetAttributes([node], r.choice([{"perm": [0, 1]}, {"axis": -1}]), scope=scope),
            Rename(values={value: f"v{r.randrange(999)}"}, scope=scope),
            SetTensor("other", r.choice([[2, 3], [3, 2]])),
            DeclareType(r.choice([value, "custom"]), r.choice(["float32[4]", "float32[M, 3]"])),
        ]
    )


def snapshot(inference):
    frames = inference.baseline.frame.walk()
    values = [(frame.context, frame.values, frame.special) for frame in frames]
    return values, inference.problems, dict(inference.node_facts)


@pytest.mark.parametrize("name", ["nested", "silero_vad", "smollm2_2layers_functions", "minilm"])
def test_incremental_equals_from_scratch(name):
    r = random.Random(0)
    versions = [parse(NESTED) if name == "nested" else load(real_model(name))]
    for _ in range((300 if name == "nested" else 40) * (10 if IS_FULL else 1)):
        base = r.choice([versions[0], *versions[-3:]])
        try:
            model = random_edit(r, base).apply(base)
        except EditError:
            continue
        versions.append(model)
        trust = r.choice(list(Trust))
        interpreter = ShapeInterpreter(model, trust_declarations=trust >= Trust.DECLARATIONS)
        afresh = Inference(model, interpreter.run(describe_inputs(model, {}, trust)))
        assert snapshot(infer(model, trust=trust)) == snapshot(afresh)
    assert len(versions) > 10


def test_the_result_does_not_depend_on_what_the_worker_was_asked_before():
    def written():
        graph = WriteShapes().transform(parse(NESTED)).model.graph
        return [(info.name, str(info.type)) for info in graph.value_info]

    first = written()
    ask_worker._ask_once.cache_clear()
    assert written() == first


def test_an_edit_visits_only_the_nodes_whose_inputs_change(monkeypatch):
    def chain(name, start):
        return f"{name}0 = Relu({start}) " + " ".join(f"{name}{n + 1} = Relu({name}{n})" for n in range(300))

    model = parse(f"""g (float[2, 3] x) => (float b300) {{ {chain("a", "x")}
        [turn] t = Transpose<perm = [1, 0]>(a300)  k = Neg(t)  s = ReduceSum<keepdims = 0>(k)
        {chain("b", "s")} }}""")
    infer(model, trust=Trust.DECLARATIONS)
    visited, visit = [], ShapeInterpreter.visit

    def record(self, node, *rest):
        visited.append(node.op_type)
        return visit(self, node, *rest)

    monkeypatch.setattr(ShapeInterpreter, "visit", record)
    SetAttributes(["turn"], {"perm": [0, 1]}).apply(model)
    assert visited == ["Transpose", "Neg", "ReduceSum"]


def test_no_edit_leaves_a_declaration_stale():
    r, model, changed = random.Random(0), WriteShapes().transform(parse(NESTED)).model, 0
    for _ in range(200):
        edit = random_edit(r, model)
        if isinstance(edit, DeclareType):
            continue
        try:
            after = edit.apply(model)
        except EditError:
            continue
        changed += len(after.graph.value_info) < len(model.graph.value_info)
        assert not list(stale_declarations(after, infer(after, trust=Trust.DECLARATIONS).types)), edit
    assert changed > 10


def test_an_output_follows_a_new_rank_behind_shape_arithmetic():
    model = load(real_model("minilm"))
    mean = AddNode("ReduceMean", ["last_hidden_state"], name="pool", splice=True).apply(model)
    assert str(mean.graph.outputs[0].type) == "float32[1 × 1 × 1]"
    pooled = SetAttributes(["pool"], {"axes": [1], "keepdims": 0}).apply(mean)
    assert str(pooled.graph.outputs[0].type) == "float32[batch_size × 384]"


def test_a_declared_symbol_follows_an_edit_but_one_of_the_author_s_own_stays():
    model = parse("g (float[N, M] x) => (float[N, M] y, float[rows, M] z) { y = Relu(x) z = Neg(x) }")
    turned = AddNode("Transpose", ["y"], splice=True).apply(model)
    assert [str(info.type) for info in turned.graph.outputs] == ["float32[M × N]", "float32[rows × M]"]


def test_a_written_expression_follows_an_edit():
    text = "g (float[1, 1, H] x, float[1, 1, 1] w) => (y) { [conv] y = Conv<strides = [2]>(x, w) }"
    model = SetAttributes(["conv"], {"strides": [4]}).apply(WriteShapes().apply(parse(text)))
    assert str(model.graph.outputs[0].type.tensor.shape.dims[2]) == "(H + 3)//4"


def test_a_half_wired_graph_keeps_the_sizes_of_its_outputs():
    model = parse("g (float[2] x) => (float[2] y) { [a] h = Relu(x)  [b] y = Neg(h) }")
    assert str(Connect("a", 0, "").apply(model).graph.outputs[0].type) == "float32[2]"
