"""Operators for onnx's reference evaluator that compute with PyTorch's CUDA kernels, in their inputs' type.

So float16 products go through cuBLAS and cuDNN, with PyTorch's defaults. The evaluator still moves data, and
does the arithmetic whose result IEEE 754 fixes. Nothing here uses onnxgraft.
"""

from collections import Counter

import torch
from onnx.reference.op_run import OpRun
from torch.nn import functional

KERNELS = []
half_calls = Counter()  # by operator, how often a kernel got float16


def kernel(op_type):
    """Register a function of CUDA tensors and attributes as this operator."""

    def register(function):
        def run(self, *inputs, **attributes):
            tensors = [None if array is None else torch.tensor(array, device="cuda") for array in inputs]
            half_calls[op_type] += tensors[0].dtype == torch.float16
            return (function(*tensors, **attributes).to(tensors[0].dtype).cpu().numpy(),)

        KERNELS.append(type(op_type, (OpRun,), {"_run": run}))
        return function

    return register


for name in ("Erf", "Exp", "Log", "MatMul", "Pow", "Sigmoid", "Tanh"):
    kernel(name)(getattr(torch, name.lower()))


@kernel("Gemm")
def multiply_and_add(a, b, c=None, *, alpha, beta, transA, transB):
    a, b = a.T if transA else a, b.T if transB else b
    return torch.addmm(a.new_zeros(()) if c is None else c, a, b, alpha=alpha, beta=beta)


def read_window(x, *, auto_pad, strides, pads, dilations, group, **_):
    """A convolution's attributes as PyTorch's keywords. It pads both ends of an axis alike."""
    rank = x.ndim - 2
    pads = list(pads or [0] * 2 * rank)
    assert auto_pad in ("NOTSET", "VALID") and pads[:rank] == pads[rank:]
    return {"stride": strides or 1, "padding": pads[:rank], "dilation": dilations or 1, "groups": group}


@kernel("Conv")
def convolve(x, weight, bias=None, **attributes):
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, **read_window(x, **attributes))


@kernel("ConvTranspose")
def convolve_transposed(x, weight, bias=None, *, output_padding, output_shape, **attributes):
    assert not output_shape
    function = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    return function(x, weight, bias, output_padding=output_padding or 0, **read_window(x, **attributes))


@kernel("BatchNormalization")
def normalize_batch(x, scale, bias, mean, variance, *, epsilon, **_):
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


@kernel("LayerNormalization")
def normalize_layer(x, scale, bias=None, *, axis, epsilon, **_):
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


@kernel("Softmax")
def take_softmax(x, *, axis):
    """As from opset 13. An older Softmax is the same over the last axis."""
    return torch.softmax(x, axis)


@kernel("ReduceMean")
def take_mean(x, given_axes=None, *, axes=None, keepdims, **_):
    return x.mean(axes if given_axes is None else given_axes.tolist(), bool(keepdims))


@kernel("ReduceSum")
def take_sum(x, given_axes=None, *, axes=None, keepdims, **_):
    return x.sum(axes if given_axes is None else given_axes.tolist(), bool(keepdims))


@kernel("GlobalAveragePool")
def pool_globally(x):
    return x.mean(tuple(range(2, x.ndim)), keepdim=True)
