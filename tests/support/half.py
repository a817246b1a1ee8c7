"""Running a model with its float16 values really held in float16, as a GPU does.

onnxruntime's CPU computes float16 in float32 and drops pairs of Casts, so it hides overflow. onnx's reference
evaluator does not. Its products are replaced here by ones that add up in float32 and round once, which is
what GPU kernels do, and is a hundred times faster in numpy. Nothing here uses onnxgraft.
"""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from support import oracle


class _InOnnxruntime(OpRun):
    """One node in float32, with its result rounded to the type of its first input."""

    def _run(self, *inputs, **_):
        node = self.onnx_node
        given = {
            name: value.astype(np.float32) if value.dtype == np.float16 else value
            for name, value in zip(node.input, inputs, strict=True)
            if name
        }
        graph = onnx.GraphProto(name="node", node=[node])
        for name, value in given.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, value.shape))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        opsets = [onnx.helper.make_opsetid("", self.run_params["opsets"][""])]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
        values = oracle.run(model, given)
        return tuple(values[name].astype(inputs[0].dtype) if name else np.zeros(0) for name in node.output)


# The others accumulate in float32 in real kernels too, or are slow in the reference evaluator.
_KERNELS = (
    "AveragePool BatchNormalization Conv ConvTranspose Erf Gemm GlobalAveragePool LSTM MatMul MaxPool Resize"
)
_FAST = [type(name, (_InOnnxruntime,), {}) for name in _KERNELS.split()]


def run_in_float16(model, feeds):
    """The outputs by name. `model` is a ModelProto."""
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    feeds = {
        name: value.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name, value in feeds.items()
    }
    evaluator = ReferenceEvaluator(model, new_ops=_FAST)
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


def signal_to_noise(actual, expected):
    """Signal to noise, in dB. NaN if a number is not finite."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if not np.isfinite(actual).all():
        return np.nan
    noise = ((actual - expected) ** 2).sum()
    return 10 * np.log10((expected**2).sum() / noise) if noise else np.inf
