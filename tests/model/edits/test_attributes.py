import numpy as np
import onnx
import pytest

from onnxgraft.model import AddBody, EditError, SetAttributes
from onnxgraft.model.edits.support.make_attribute import make_attribute
from onnxgraft.model.graph.attributes import attribute_kind
from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.types import Dim, Shape, TensorType, Type, parse_shape, parse_type
from onnxgraft.model.operators.attribute_choices import _WORDS
from onnxgraft.model.operators.attribute_text import editable_text, guess_attribute_kind, parse_attribute_text
from support.models import applied, as_proto, parse, run

LEAKY = """g (float[2] x) => (float[2] y) {
    [a] h = LeakyRelu<alpha = 0.5>(x) [b] k = LeakyRelu(h) [cast] y = Cast<to = 1>(k) }"""
CUSTOM = (
    '<ir_version: 10, opset_import: ["": 18, "acme": 1]> g (float[2] x) => (float[2] y) { y = acme.Op(x) }'
)
SCALED = """g (float[2] x) => (float[2] y) { y = local.F<slope = 0.25>(x) }
<domain: "local", opset_import: ["": 18]> F <slope> (a) => (b) { [leak] b = LeakyRelu(a) }"""
X = {"x": np.array([-8, 1], np.float32)}


def test_many_nodes_are_set_at_once_and_none_removes():
    model = applied(SetAttributes(["a", "b"], {"alpha": 2}), parse(LEAKY))
    assert run(model, X)["y"].tolist() == [-32, 1]
    assert not applied(SetAttributes("a", {"alpha": None}), model).graph.nodes[0].attributes
    assert SetAttributes(["a", "b"], {"alpha": 2.0}).apply(model) is model


def test_an_element_type_goes_by_name_and_the_output_follows():
    model = applied(SetAttributes("cast", {"to": "float16"}), parse(LEAKY))
    assert run(model, X)["y"].dtype == np.float16


@pytest.mark.parametrize(
    ("node", "attributes", "message"),
    [
        ("a", {"alpah": 1}, "Did you mean 'alpha'"),
        ("a", {"alpha": "big"}, "takes a number"),
        ("a", {"alpha": 1e60}, "too large"),
        ("cast", {"to": None}, "requires to"),
        ("cast", {"to": 99}, "not an element type"),
        ("cast", {"to": 1.5}, "whole number"),
    ],
)
def test_what_does_not_fit_the_schema_is_refused(node, attributes, message):
    with pytest.raises(EditError, match=message):
        SetAttributes(node, attributes).apply(parse(LEAKY))


def test_a_misspelt_mode_is_refused():
    model = parse("g (float[2] x, int64[2] p) => (float[n] y) { y = Pad(x, p) }")
    applied(SetAttributes("y", {"mode": "edge"}), model)
    with pytest.raises(EditError, match="constant, reflect, edge, not 'egde'"):
        SetAttributes("y", {"mode": "egde"}).apply(model)


def test_every_mode_of_the_table_is_one_that_onnx_documents():
    for key, words in _WORDS.items():
        operator, _, name = key.rpartition(".")
        schemas = [
            schema for schema in onnx.defs.get_all_schemas_with_history() if operator in ("", schema.name)
        ]
        doc = " ".join(schema.attributes[name].description for schema in schemas if name in schema.attributes)
        assert all(word in doc for word in words.split()), key


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("int", "-3", -3),
        ("int", "true", 1),
        ("int", "9223372036854775807", 2**63 - 1),
        ("float", "1e-5", np.float32(1e-5)),
        ("float", "-inf", -np.inf),
        ("ints", "1x3x224x224", [1, 3, 224, 224]),
        ("ints", "(0 -1)", [0, -1]),
        ("ints", "[]", []),
        ("ints", "9007199254740993.0, \N{EN DASH}1", [2**53 + 1, -1]),
        ("strings", "[CLS], [SEP]", [b"[CLS]", b"[SEP]"]),
        ("strings", "tabby cat\r\ndog\n", [b"tabby cat", b"dog"]),
        ("strings", "('a', 'b')", [b"a", b"b"]),
        ("floats", "[0.1, 2]", [np.float32(0.1), 2]),
        ("string", "C:\\new <b>", b"C:\\new <b>"),
        ("string", "b'\\xff\\x00'", b"\xff\x00"),
        ("string", "' @é\\n'", " @é\n".encode()),
        ("string", "''", b""),
        ("strings", "don't\nit's", [b"don't", b"it's"]),
        ("strings", "'a, b' \r\n'c', d", [b"a, b", b"c", b"d"]),
        ("strings", "Sigmoid, Tanh", [b"Sigmoid", b"Tanh"]),
        ("strings", """['a, b', "", b'\\xfe']""", [b"a, b", b"", b"\xfe"]),
        ("tensor", "int32 [[1], [2]]", onnx.numpy_helper.from_array(np.array([[1], [2]], np.int32))),
        ("tensors", "0.1; true", list(map(onnx.numpy_helper.from_array, [np.float32(0.1), np.bool_(True)]))),
        ("type", "float[n]", onnx.helper.make_tensor_type_proto(1, ["n"])),
        (
            "types",
            "int64; bool[]",
            [onnx.helper.make_tensor_type_proto(*spec) for spec in ((7, None), (9, []))],
        ),
    ],
)
def test_what_is_typed_is_saved_and_what_is_shown_types_back(kind, text, expected):
    model = applied(
        SetAttributes("y", {"a": parse_attribute_text(text, kind)}, kinds={"a": kind}), parse(CUSTOM)
    )
    assert onnx.helper.get_attribute_value(as_proto(model).graph.node[0].attribute[0]) == expected
    (attribute,) = model.graph.nodes[0].attributes
    assert encode(make_attribute("a", parse_attribute_text(editable_text(attribute), kind), kind)) == encode(
        attribute
    )


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("floats", "0,5 0,25", "point for decimals"),
        ("floats", "0,5; 0,25", "point for decimals"),
        ("ints", "1,024", "between thousands"),
        ("ints", "0x10", "hexadecimal"),
        ("float", "1e999", "too large"),
        ("strings", "a,,b", "missing"),
        ("strings", "['aa'a', 'b']", "a quote"),
        ("strings", "['a, 'b', 'c']", "a quote"),
        ("strings", "[a', 'b']", "a quote"),
        ("strings", "['a' 'b']", "a quote"),
        ("strings", "['a', 'b'", "a quote"),
        ("strings", "'a',\n'b']", "a quote"),
        ("type", "float[1, 224x224]", "'224x224' is neither"),
    ],
)
def test_an_unclear_entry_is_refused(kind, text, message):
    with pytest.raises(EditError, match=message):
        parse_attribute_text(text, kind)


def test_a_sparse_attribute_holds_what_is_not_zero():
    edit = SetAttributes("y", {"a": np.array([[0, 2.0], [0, 0]])}, kinds={"a": "sparse_tensor"})
    sparse = as_proto(applied(edit, parse(CUSTOM))).graph.node[0].attribute[0].sparse_tensor
    assert (sparse.dims, onnx.numpy_helper.to_array(sparse.indices).tolist()) == ([2, 2], [1])


def test_the_kind_of_a_free_attribute_follows_from_its_looks():
    texts = ("3", "0.5", "1, 2", "[1, 2.5]", "fast mode", "[a, b]", "int64 [1]")
    assert " ".join(map(guess_attribute_kind, texts)) == "int float ints floats string strings tensor"
    assert guess_attribute_kind("−0.5") == "float"
    assert attribute_kind(make_attribute("a", [1, 2.5])) == "floats"


@pytest.mark.parametrize(
    "text", ["N,3,?,224", "[N, 3, -1, 224]", "Nx3x?x224", "N 3 ? 224", "('N', 3, None, 224)"]
)
def test_shapes_are_taken_as_people_type_them(text):
    assert str(parse_shape(text)) == "N × 3 × ? × 224"


@pytest.mark.parametrize("text", ["1,,2", "[1, 2", "1.5", "-2", "1 3, 4", "1xheightxwidth"])
def test_an_unclear_shape_is_refused(text):
    with pytest.raises(EditError):
        parse_shape(text)


@pytest.mark.parametrize(
    "text",
    ["1,3,224x224", "1 × 3 × 224X224", "1 3 224x224", "1e3", "1,1e-3", "1,32k", "1_000", "1,3,HxW",
     "N 3, 224", "batch=1,3", "N\uff0c3", "[1, null]", "1,3,1,024"],
)  # fmt: skip
def test_a_mistyped_size_does_not_become_a_symbol(text):
    with pytest.raises(EditError, match=r"neither one size nor a plain symbol|between thousands"):
        parse_shape(text)


@pytest.mark.parametrize("symbol", ["224x224", "1e3", "idx0", "batch size", "2*n", "past + 1", "Min(a, 1)"])
@pytest.mark.parametrize("others", [(), (Dim(3),)])
def test_a_symbol_is_shown_so_that_it_types_back(symbol, others):
    dims = (Dim(symbol=symbol), *others)
    typed = parse_type(str(Type(TensorType(1, Shape(dims))))).tensor.shape.dims
    assert [(dim.size, dim.symbol) for dim in typed] == [(dim.size, dim.symbol) for dim in dims]


def test_a_node_in_a_function_can_refer_to_its_attribute():
    model = applied(SetAttributes("leak", references={"alpha": "slope"}), parse(SCALED))
    assert run(model, X)["y"].tolist() == [-2, 1]
    with pytest.raises(EditError, match="Only a node in a function"):
        SetAttributes("a", references={"alpha": "slope"}).apply(parse(LEAKY))


@pytest.mark.parametrize(
    ("node", "bodies", "expected"),
    [
        ("y = If(c)", ["then_branch", "else_branch"], 0),
        ("y = Loop(n, c, x)", ["body"], [-8, 1]),
        ("y = Scan<num_scan_inputs = 1>(x)", ["body"], [-8, 1]),
    ],
)
def test_a_new_body_runs(node, bodies, expected):
    shape = "[2]" if expected else ""
    model = parse(f"g (float[2] x) => (float{shape} y) <bool c = {{1}}, int64 n = {{2}}> {{ {node} }}")
    for name in bodies:
        model = applied(AddBody("y", name), model, valid=name == bodies[-1])
    assert run(model, X)["y"].tolist() == expected
