"""Generated models of any size."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8
BLOCK = 10  # nodes


def _block(prefix, x, weight):
    def node(op_type, *inputs, **attributes):
        name = f"{prefix}{op_type}"
        nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    nodes = []
    centred = node("Sub", x, node("ReduceMean", x, axes=[-1]))
    gate = node("Sigmoid", node("MatMul", centred, weight))
    moved = node("Transpose", node("Relu", node("Mul", centred, gate)), perm=[0, 1])
    return nodes, node("Add", x, node("Tanh", node("Neg", moved)))


def _model(nodes, output, weights, functions=()):
    def info(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])

    graph = helper.make_graph(nodes, "generated", [info("x")], [info(output)], weights)
    opsets = [helper.make_opsetid("", 17), *[helper.make_opsetid("local", 1)] * bool(functions)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def layered(count, *, as_calls=False):
    """Blocks, ten to a layer and ten layers to a stage. As calls, it has `count` nodes once inlined."""
    nodes, weights, value = [], [], "x"
    for at in range(count // BLOCK):
        prefix = f"/stages.{at // 100}/layers.{at // 10 % 10}/blocks.{at % 10}/"
        weights.append(
            numpy_helper.from_array(np.full((WIDTH, WIDTH), at % 7 / 9, np.float32), f"{prefix}weight")
        )
        if as_calls:
            nodes.append(
                helper.make_node("Block", [value, weights[-1].name], [value := f"{prefix}y"], domain="local")
            )
        else:
            block, value = _block(prefix, value, weights[-1].name)
            nodes += block
    body, result = _block("", "x", "weight")
    function = helper.make_function(
        "local", "Block", ["x", "weight"], [result], body, [helper.make_opsetid("", 17)]
    )
    return _model(nodes, value, weights, [function] * as_calls)


def training(count):
    """A forward chain, and a backward one that reads each of its values, so that all are live at once."""
    half = count // 2
    forward = [helper.make_node("Tanh", [f"f{at - 1}" if at else "x"], [f"f{at}"]) for at in range(half)]
    backward = [
        helper.make_node("Mul", [f"b{at + 1}" if at < half - 1 else "x", f"f{at}"], [f"b{at}"])
        for at in reversed(range(half))
    ]
    return _model(forward + backward, "b0", [])


def save_with_side_file(model, path, size):
    """With each weight claiming its share of a sparse side file of `size` bytes."""
    share = size // len(model.graph.initializer) // (4 * WIDTH) * (4 * WIDTH)
    for at, weight in enumerate(model.graph.initializer):
        weight.ClearField("raw_data")
        weight.dims[:] = WIDTH, share // (4 * WIDTH)
        weight.data_location = TensorProto.EXTERNAL
        for key, value in (("location", f"{path.name}.data"), ("offset", at * share), ("length", share)):
            weight.external_data.add(key=key, value=str(value))
    with path.with_name(f"{path.name}.data").open("wb") as file:
        file.truncate(size)
    onnx.save(model, path)
