"""Times finding a 10-node pattern in 100,000 nodes, beside opening that model.

Run it as `python tests/benchmarks/pattern_search.py`. It exits with 1 if finding takes twice as long.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

from onnxgraft.model import find_similar, load, pattern_of

BLOCKS, RUNS = 10_000, 3


def build_block(number, x, first_operator):
    """Build a decomposed layer normalization and a Relu. An int input is the result of that step."""
    steps = [
        (first_operator, x), ("Sub", x, 0), ("Pow", 1, "two"),
        ("ReduceMean", 2), ("Add", 3, "epsilon"), ("Sqrt", 4), ("Div", 1, 5),
        ("Mul", 6, f"scale{number}"), ("Add", f"bias{number}", 7), ("Relu", 8),
    ]  # fmt: skip
    nodes = []
    for step, (operator, *inputs) in enumerate(steps):
        names = [source if isinstance(source, str) else f"/{number}/{source}_out" for source in inputs]
        axes = {"axes": [-1]} if operator.startswith("Reduce") else {}
        nodes.append(make_node(operator, names, [f"/{number}/{step}_out"], f"/{number}/{step}", **axes))
    return nodes


def build_model(match_every):
    """Build a chain of blocks. Those that do not match differ only in the node that is compared last."""
    nodes, weights, value = [], {}, "x"
    for number in range(BLOCKS):
        nodes += build_block(number, value, "ReduceMax" if number % match_every else "ReduceMean")
        value = nodes[-1].output[0]
        weights[f"scale{number}"] = weights[f"bias{number}"] = np.full(32, number)
    weights |= {"two": 2, "epsilon": 1e-5}
    tensors = [from_array(np.asarray(values, np.float32), name) for name, values in weights.items()]
    inputs = [make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 32])]
    outputs = [make_tensor_value_info(value, onnx.TensorProto.FLOAT, [1, 32])]
    return make_model(make_graph(nodes, "g", inputs, outputs, tensors), opset_imports=[make_opsetid("", 13)])


def time_search(path, pattern):
    """Return the processor time of opening and of searching, and the number of matches.

    The search includes building the graph's index, as it must on a model that was just opened.
    """
    gc.collect()
    start = time.process_time()
    model = load(path)
    opened = time.process_time()
    count = len(find_similar(model, pattern))
    return opened - start, time.process_time() - opened, count


def main():
    print("| Blocks that match | Finding, as a share of opening |\n|---|---|")
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for match_every in (1, 100):
            onnx.save(build_model(match_every), path)
            pattern = pattern_of(load(path), [f"/0/{step}" for step in range(10)])
            opening, finding, count = np.median([time_search(path, pattern) for _ in range(RUNS)], axis=0)
            shares.append(finding / opening)
            print(f"| {count:,.0f} of {BLOCKS:,} | {shares[-1]:.2f} |")
    return int(max(shares) > 2)


if __name__ == "__main__":
    sys.exit(main())
