"""Generated models of any size."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8
NODES_PER_BLOCK = 10
_HEAVY_WIDTH = 500


def _build_block(prefix, x, weight):
    """Return the nodes of a residual block, and the name of its result."""
    nodes = []

    def node(op_type, *inputs, **attributes):
        name = f"{prefix}{op_type}"
        nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    centred = node("Sub", x, node("ReduceMean", x, axes=[-1]))
    gate = node("Sigmoid", node("MatMul", centred, weight))
    moved = node("Transpose", node("Relu", node("Mul", centred, gate)), perm=[0, 1])
    return nodes, node("Add", x, node("Tanh", node("Neg", moved)))


def _build_model(nodes, output, weights, functions=()):
    def info(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])

    graph = helper.make_graph(nodes, "generated", [info("x")], [info(output)], weights)
    opsets = [helper.make_opsetid("", 17)]
    if functions:
        opsets.append(helper.make_opsetid("local", 1))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def build_layered(node_count, *, as_calls=False):
    """Build a chain of blocks, ten to a layer and ten layers to a stage.

    With `as_calls`, each block is a function call, and the model has `node_count` nodes once inlined.
    """
    nodes, weights, value = [], [], "x"
    for number in range(node_count // NODES_PER_BLOCK):
        prefix = f"/stages.{number // 100}/layers.{number // 10 % 10}/blocks.{number % 10}/"
        weight = f"{prefix}weight"
        weights.append(numpy_helper.from_array(np.full((WIDTH, WIDTH), number % 7 / 9, np.float32), weight))
        if as_calls:
            nodes.append(helper.make_node("Block", [value, weight], [f"{prefix}y"], domain="local"))
            value = f"{prefix}y"
        else:
            block, value = _build_block(prefix, value, weight)
            nodes += block
    if not as_calls:
        return _build_model(nodes, value, weights)
    body, result = _build_block("", "x", "weight")
    opsets = [helper.make_opsetid("", 17)]
    function = helper.make_function("local", "Block", ["x", "weight"], [result], body, opsets)
    return _build_model(nodes, value, weights, [function])


def build_heavy(megabytes):
    """Build a chain of layers, each with a megabyte of weights. Only the first and the last are narrow."""
    rng, nodes, weights, value = np.random.default_rng(0), [], [], "x"
    for number, shape in enumerate(pairwise([WIDTH, *[_HEAVY_WIDTH] * (megabytes + 1), WIDTH])):
        array = rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
        weights.append(numpy_helper.from_array(array, f"w{number}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{number}"], [f"product{number}"]))
        value = f"layer{number}"
        nodes.append(helper.make_node("Tanh", [f"product{number}"], [value]))
    return _build_model(nodes, value, weights)


def build_calls(function_count):
    """Build a chain of calls, each of a function of its own, and with a weight of its own."""
    rng, nodes, weights, functions, value = np.random.default_rng(0), [], [], [], "x"
    for number in range(function_count):
        body = [
            helper.make_node("MatMul", ["x", "weight"], ["product"]),
            helper.make_node("Tanh", ["product"], ["change"]),
            helper.make_node("Add", ["x", "change"], ["y"]),
        ]
        name, opsets = f"Layer{number}", [helper.make_opsetid("", 17)]
        functions.append(helper.make_function("local", name, ["x", "weight"], ["y"], body, opsets))
        array = rng.standard_normal((WIDTH, WIDTH), np.float32) / 1000
        weights.append(numpy_helper.from_array(array, f"w{number}"))
        nodes.append(helper.make_node(name, [value, f"w{number}"], [f"layer{number}"], domain="local"))
        value = f"layer{number}"
    return _build_model(nodes, value, weights, functions)


def build_training_graph(node_count):
    """Build a forward chain, and a backward one that reads all its values, so that all are live at once."""
    half = node_count // 2
    forward = [
        helper.make_node("Tanh", [f"f{step - 1}" if step else "x"], [f"f{step}"]) for step in range(half)
    ]
    backward = [
        helper.make_node("Mul", [f"b{step + 1}" if step < half - 1 else "x", f"f{step}"], [f"b{step}"])
        for step in reversed(range(half))
    ]
    return _build_model(forward + backward, "b0", [])


def save_with_external_data(model, path, size):
    """Save the model with its weights enlarged to share a sparse data file of `size` bytes."""
    column_bytes = 4 * WIDTH
    columns = size // len(model.graph.initializer) // column_bytes
    length = columns * column_bytes
    data_file = path.with_name(f"{path.name}.data")
    for number, weight in enumerate(model.graph.initializer):
        weight.ClearField("raw_data")
        weight.dims[:] = WIDTH, columns
        weight.data_location = TensorProto.EXTERNAL
        for key, value in (("location", data_file.name), ("offset", number * length), ("length", length)):
            weight.external_data.add(key=key, value=str(value))
    with data_file.open("wb") as file:
        file.truncate(size)
    onnx.save(model, path)
