"""Repeated layers are inferred once, and each gets what it would get alone."""

import pytest
from onnx import TensorProto, helper

from onnxgraft.model import load
from onnxgraft.model.inference import renaming
from onnxgraft.model.inference.infer import infer
from onnxgraft.model.inference.infer_node import infer_node
from onnxgraft.model.inference.operation import Operation
from support.models import parse

LAYERS = {
    "other constants": "k# = Constant<value_float = #.5>()  m# = Mul(v@, k#)  v# = Tanh(m#)",
    "lost ranks": "v# = mine.Thing(v@)  s# = Shape(v#)  t# = Slice(s#, zero, two)  r# = Reshape(x, t#)",
    "sizes from data": """a# = NonZero(x)  b# = NonZero(x)  c# = Concat<axis = 1>(a#, b#)  d# = Add(a#, b#)
        e# = Slice(c#, zero, two, one)  s# = Shape(c#)  h# = Div(s#, two)  v# = Relu(v@)""",
    "symbols made from symbols": "a# = NonZero(x)  e# = Slice(a#, two, zero, one, back)  v# = Relu(v@)",
    "misfit weights": "k# = Constant<value_floats = [#.5, 1.0]>()  m# = Add(x, k#)  v# = Relu(v@)",
    "mismatches": "a# = NonZero(x)  r# = Reshape(a#, three)  v# = Relu(v@)",
}


def stack(layer, count):
    nodes = " ".join(LAYERS[layer].replace("#", str(n + 1)).replace("@", str(n)) for n in range(count))
    return parse(f"""<ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[N, 4] x) => (v{count})
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] three = {{3}},
         int64[1] back = {{-1}}> {{ v0 = Relu(x) {nodes} }}""")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_shared_result_equals_the_node_s_own(layer):
    for result in infer(stack(layer, 12)).baseline.frame.results.values():
        if result.inputs:
            own = infer_node(result.operation, result.inputs)
            assert (result.outcome, repr(result.outcome)) == (own, repr(own))


@pytest.mark.parametrize("layer", ["other constants", "lost ranks", "sizes from data", "misfit weights"])
def test_more_layers_are_not_more_work(layer, monkeypatch):
    asked = []
    monkeypatch.setattr(renaming, "infer_node", lambda *question: asked.append(1) or infer_node(*question))
    infer(stack(layer, 100))
    assert len(asked) < 25


def label_encoder(folder, key_count, value_count):
    tables = {"keys_int64s": range(key_count), "values_floats": [0.5] * value_count}
    node = helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", **tables)
    x = helper.make_tensor_value_info("x", TensorProto.INT64, ["N"])
    graph = helper.make_graph([node], "g", [x], [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 4)])
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return load(folder / "m.onnx")


def test_long_tables_are_not_sent_to_the_worker(tmp_path, monkeypatch):
    monkeypatch.delattr(Operation, "model_bytes")
    model = label_encoder(tmp_path, 20_000, 20_000)
    assert str(infer(model).types.inferred[model.graph.id]["y"]) == "float32[N]"


def test_tables_of_unequal_lengths_are_a_problem(tmp_path):
    (problem,) = infer(label_encoder(tmp_path, 20_000, 19_999)).problems
    assert "19999" in problem.mismatch.reason
