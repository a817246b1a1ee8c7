"""Plain facts about operators, in one place.

Ask with the node, as in `node in traits.COMMUTATIVE`, so that its domain counts: another domain's `Add` is
not ONNX's. Operators outside the standard domain are spelled `domain::Name`. A set that is one feature's
policy, rather than a fact, stays with that feature as an `Operators` of its own.

This module imports neither onnx nor numpy, so both the window and the worker can use it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from onnxgraft.model.graph.records import Node, domain_key


class AnyNode(Protocol):
    """A `Node` or an `onnx.NodeProto`."""

    @property
    def op_type(self) -> str: ...

    @property
    def domain(self) -> str: ...


def _name(node: AnyNode) -> str:
    return f"{node.domain}::{node.op_type}" if domain_key(node.domain) else node.op_type


class Operators:
    """A set of operators, which can be asked for a node or for an operator's name."""

    def __init__(self, *names: str) -> None:
        """Each argument holds one name, or several with spaces between them."""
        self._names = frozenset(name for text in names for name in text.split())

    def __contains__(self, node: AnyNode | str) -> bool:
        return (node if isinstance(node, str | bytes) else _name(node)) in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def __or__(self, others: Operators) -> Operators:
        return Operators(*self, *others)

    def __sub__(self, others: Operators) -> Operators:
        return Operators(*self._names.difference(others))


def contrib(names: str) -> Operators:
    """These operators of onnxruntime's own domain."""
    return Operators(*(f"com.microsoft::{name}" for name in names.split()))


ONNX_DOMAINS = ("", "ai.onnx.ml")
# These are in the standard domain but not in the standard. onnxruntime runs them.
RUNTIME_ONLY = Operators(
    """Affine ATen ConstantFill Crop DynamicSlice GivenTensorFill GRUUnit ImageScaler MemcpyFromHost
    MemcpyToHost ParametricSoftplus Scale ScaledTanh SimplifiedLayerNormalization"""
)

# Elementwise operators

COMPARING = Operators("Equal Greater GreaterOrEqual Less LessOrEqual")
# All inputs are broadcast against each other.
BROADCASTING = COMPARING | Operators(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
)
# The inputs may come in any order.
COMMUTATIVE = Operators("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor")
CASTING = Operators("Cast CastLike")
# The first output has the element type and the shape of the first input.
TYPE_KEEPING = Operators(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Hardmax Identity LeakyRelu Log LogSoftmax Mish Neg Not Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
)
# Each element of the output follows from the inputs' elements at its place, once they are broadcast.
ELEMENTWISE = (BROADCASTING | TYPE_KEEPING | Operators("Cast IsInf IsNaN")) - Operators(
    "Dropout Hardmax LogSoftmax Softmax"
)

# Shapes and moving data

# The output holds all elements of the first input, in their order.
RESHAPING = Operators("Flatten Identity Reshape Squeeze Unsqueeze")
# Each element of an output is one of a data input, or is padding. Nothing is computed.
MOVING = RESHAPING | Operators(
    """Compress Concat DepthToSpace Expand Gather GatherElements GatherND Pad Slice SpaceToDepth Split Tile
    Transpose Trilu Where"""
)
# The output depends on the input's shape, and not on its elements.
SHAPE_READING = Operators("Shape Size")
# The size of an output depends on the elements of the data.
SIZED_BY_DATA = Operators("Compress NonZero Unique")
# The size of an output may depend on the elements of an input that holds floats.
SIZED_BY_FLOATS = Operators("OneHot Range Resize Upsample")
# The ends of a Slice that onnxruntime takes for "as far as it goes", in either direction.
OPEN_END_INT32, OPEN_END = 2**31 - 1, 2**63 - 1
OPEN_SLICE_ENDS = (OPEN_END_INT32, OPEN_END)

# Layers

REDUCING = Operators(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
NORMALIZING = Operators(
    """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LpNormalization
    MeanVarianceNormalization RMSNormalization"""
)
RECURRENT = Operators("GRU LSTM RNN")
# Forward convolutions, whose weight is laid out as [outputs, inputs per group, *kernel].
CONVOLVING = Operators("Conv ConvInteger QLinearConv") | contrib("FusedConv")
# Products of matrices, as numpy's `matmul` defines them.
MATRIX_MULTIPLYING = Operators("MatMul MatMulInteger QLinearMatMul") | contrib(
    "DynamicQuantizeMatMul FusedMatMul MatMulNBits"
)
QUANTIZING = Operators("DynamicQuantizeLinear QuantizeLinear")
# Q and DQ with a given scale. onnxruntime has its own two, which take more types at older opsets.
QUANTIZE = Operators("QuantizeLinear") | contrib("QuantizeLinear")
DEQUANTIZE = Operators("DequantizeLinear") | contrib("DequantizeLinear")
# The Q and DQ nodes that mark a value as quantized.
QUANTIZATION = QUANTIZING | QUANTIZE | DEQUANTIZE

# Control flow and chance

# The body runs many times, and takes inputs.
LOOPING = Operators("Loop Scan SequenceMap")
# These draw random numbers in every run. Dropout does so only if it trains: see `training_mode_slot`.
RANDOM_OPERATORS = Operators(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)
# These stay even if they read only constants: each run differs, or a runtime needs to see the quantization.
NEVER_FOLDED = RANDOM_OPERATORS | QUANTIZATION | Operators("Dropout")

# The opsets at which operators came or changed

NUMPY_BROADCASTING_SINCE = 7
FULL_BROADCASTING_SINCE = 8  # before it, Max, Mean, Min and Sum take only equal shapes
SLICE_INPUTS_SINCE = 10  # before it, the bounds are attributes, and there are no steps
CLIP_INPUTS_SINCE = 11  # before it, the bounds are attributes
SOFTMAX_ONE_AXIS_SINCE = 13  # before it, Softmax runs over all axes from `axis` on
HARD_SWISH_SINCE = 14
LAYER_NORM_SINCE = 17
GROUP_NORM_SINCE = 21  # the earlier one has a scale for each group, and is deprecated
RMS_NORM_SINCE = 23


def takes_axes_as_input(op_type: str, opset: int) -> bool:
    """Whether a Squeeze, an Unsqueeze or a reduction has its axes as an input, and not as an attribute."""
    return opset >= (13 if op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18)


# Input slots

_ONLY_FIRST_IS_DATA = (
    (MOVING - Operators("Concat Where"))
    | REDUCING
    | Operators("CastLike CumSum DequantizeLinear Dropout QuantizeLinear Resize TopK Upsample")
)
_DATA_SLOTS = dict.fromkeys(_ONLY_FIRST_IS_DATA, slice(1)) | {
    "If": slice(0),
    "Loop": slice(2, None),
    "Where": slice(1, None),
}
_BIAS_SLOTS = {
    "BatchNormalization": 2, "Conv": 2, "ConvTranspose": 2, "DeformConv": 3, "Gemm": 2,
    "GroupNormalization": 2, "GRU": 3, "InstanceNormalization": 2, "LayerNormalization": 2, "LSTM": 3,
    "RNN": 3,
}  # fmt: skip
_TRAINING_MODE_SLOTS = {"Dropout": 2, "com.microsoft::BitmaskDropout": 2, "com.microsoft::BiasDropout": 4}


def data_slots(node: AnyNode) -> slice:
    """The inputs that flow through the node. The others steer it: conditions, shapes, scales and indices."""
    return _DATA_SLOTS.get(_name(node), slice(None))


def bias_slot(node: AnyNode) -> int | None:
    """The input that is only added to the result, if the operator has one."""
    return _BIAS_SLOTS.get(_name(node))


def training_mode_slot(node: AnyNode) -> int | None:
    """The input that makes a dropout random when it is true."""
    return _TRAINING_MODE_SLOTS.get(_name(node))


class WeightLayout(NamedTuple):
    """Which input of a layer is its weight, and which axes of that count its channels."""

    slot: int
    input_axis: int  # in a forward convolution, it counts the channels of one group
    output_axis: int  # in a ConvTranspose, it counts the channels of one group


_WEIGHT_LAYOUTS = {
    "Conv": WeightLayout(1, 1, 0),
    "ConvInteger": WeightLayout(1, 1, 0),
    "QLinearConv": WeightLayout(3, 1, 0),
    "com.microsoft::FusedConv": WeightLayout(1, 1, 0),
    "ConvTranspose": WeightLayout(1, 0, 1),
    "Gemm": WeightLayout(1, -2, -1),
    "MatMul": WeightLayout(1, -2, -1),
    "MatMulInteger": WeightLayout(1, -2, -1),
    "QLinearMatMul": WeightLayout(3, -2, -1),
}


def weight_layout(node: Node) -> WeightLayout | None:
    """The layout of the weight of a convolution or a product of matrices; None for other operators."""
    if node.is_op("Gemm"):
        transposes = node.attribute("transB")
        if transposes and transposes.i:
            return WeightLayout(1, -1, -2)
    return _WEIGHT_LAYOUTS.get(_name(node))
