"""Times finding a 10-node pattern in 100,000 nodes, beside opening that model. Exits with 1 if it is slower.

.venv/bin/python tests/benchmarks/similar.py
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from onnxgraft.model import find_similar, load, pattern_of

BLOCKS, RUNS = 10_000, 3


def blocks(like_the_first):
    """Layer normalizations in a row, each with a Relu. The unlike ones differ in the node compared last."""
    nodes, weights, x = [], [], "x"
    for at in range(BLOCKS):
        ops = [
            ("ReduceMean" if like_the_first(at) else "ReduceMax", x), ("Sub", x, 0), ("Pow", 1, "two"),
            ("ReduceMean", 2), ("Add", 3, "epsilon"), ("Sqrt", 4), ("Div", 1, 5),
            ("Mul", 6, f"scale{at}"), ("Add", f"bias{at}", 7), ("Relu", 8),
        ]  # fmt: skip
        for step, (op, *inputs) in enumerate(ops):
            names = [each if isinstance(each, str) else f"/{at}/{each}_out" for each in inputs]
            axes = {"axes": [-1]} if op.startswith("Reduce") else {}
            nodes.append(make_node(op, names, [x := f"/{at}/{step}_out"], f"/{at}/{step}", **axes))
        weights += [(f"{name}{at}", np.full(32, at)) for name in ("scale", "bias")]
    weights += [("two", 2), ("epsilon", 1e-5)]
    tensors = [onnx.numpy_helper.from_array(np.asarray(it, np.float32), name) for name, it in weights]
    ends = [[make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 32])] for name in ("x", x)]
    return make_model(make_graph(nodes, "g", *ends, tensors), opset_imports=[make_opsetid("", 13)])


def measured(path, pattern):
    """Processor time. The search builds the graph's index, as it must on a model that was just opened."""
    gc.collect()
    start = time.process_time()
    model = load(path)
    opened = time.process_time()
    count = len(find_similar(model, pattern))
    return opened - start, time.process_time() - opened, count


def main():
    print("| Blocks that match | Opening | Finding | Ratio |\n|---|---|---|---|")
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        for like_the_first in (lambda at: True, lambda at: at % 100 == 0):
            onnx.save(blocks(like_the_first), path := Path(folder, "model.onnx"))
            pattern = pattern_of(load(path), [f"/0/{step}" for step in range(10)])
            opening, finding, count = np.median([measured(path, pattern) for _ in range(RUNS)], axis=0)
            worst = max(worst, ratio := finding / opening)
            print(f"| {count:,.0f} of {BLOCKS:,} | {opening:.2f} s | {finding:.2f} s | {ratio:.2f} |")
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
