"""Small models at a given opset, and an outside judge for every opset."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support import oracle

NEWEST = onnx.defs.onnx_opset_version()


def model_at(opset, text, ir_version=10):
    """A ModelProto from a graph, and any functions after it. A function starts with `def`."""
    if opset > NEWEST:
        pytest.skip(f"this onnx has no opset {opset}")
    imports = f'opset_import: ["": {opset}, "local": 1]'
    text = text.replace("def ", f'<domain: "local", {imports}> ')
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, {imports}> g {text}")


def make_feeds(model, given=None):
    """Numbers of both signs for each input that is not given. A size that is not fixed is 5."""
    random, feeds = np.random.default_rng(0), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value or 5 for dim in tensor.shape.dim]
        if given and info.name in given:
            feeds[info.name] = np.asarray(given[info.name]).astype(dtype)
        elif dtype.kind == "f":
            feeds[info.name] = np.asarray(random.normal(0, 3, shape), dtype)
        else:
            feeds[info.name] = random.integers(-100, 100, shape).astype(dtype)
    return feeds


def evaluate(model, feeds):
    """The outputs by onnxruntime or, if it lacks the opset or a kernel, by onnx's reference evaluator."""
    try:
        return list(oracle.run(model, feeds).values())
    except Exception as error:
        if not re.search(
            "NOT_IMPLEMENTED|official support|under development|Unsupported model IR", str(error)
        ):
            raise
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)
