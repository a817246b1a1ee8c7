"""What two models' outputs are held to, which depends on the precision that the models compute in."""

import math
from collections import Counter
from dataclasses import astuple, dataclass, replace
from typing import Literal, NamedTuple

from onnxgraft.model.arguments import checked_class
from onnxgraft.model.execution.compare import Tolerance
from onnxgraft.model.execution.target_names import TargetName
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.errors import OnnxgraftError
from onnxgraft.model.graph.formatting import join_words
from onnxgraft.model.graph.records import Model, Node, Tensor
from onnxgraft.model.graph.types import element_info, tensor_in

Precision = Literal["same", "narrower", "quantized"]
_QUANTIZED_WORDS = "Quant", "quantize", "QLinear", "Integer", "NBits", "Bnb4", "QAttention", "QGemm", "QMoE"
_BYTE_TYPES = "int8", "uint8", "int4", "uint4"
_FEW_ELEMENTS = 256  # a tensor of bytes that is larger counts as a quantized weight, whatever reads it


@checked_class
@dataclass(frozen=True)
class Budget:
    """Limits on the error of each output, over all trials together. A budget without any is false.

    Args:
        min_snr: The signal-to-noise ratio, in dB.
        min_cosine: The cosine of the angle between the two models' outputs.
        min_top1: For logits, the share of the predictions in which both models rank the same class first.
    """

    min_snr: float | None = None
    min_cosine: float | None = None
    min_top1: float | None = None

    def __post_init__(self) -> None:
        if self.min_snr is not None and not math.isfinite(self.min_snr):
            raise OnnxgraftError("The least SNR must be a finite number of decibels, such as 40.")
        if self.min_cosine is not None and not -1 <= self.min_cosine <= 1:
            raise OnnxgraftError("The least cosine must be between -1 and 1, such as 0.999.")
        if self.min_top1 is not None and not 0 <= self.min_top1 <= 1:
            raise OnnxgraftError("The least top-1 agreement is a share between 0 and 1, such as 0.99.")

    def __bool__(self) -> bool:
        return any(limit is not None for limit in astuple(self))

    def __str__(self) -> str:
        limits = []
        if self.min_snr is not None:
            limits.append(f"an SNR of {self.min_snr:g} dB")
        if self.min_cosine is not None:
            limits.append(f"a cosine of {self.min_cosine:g}")
        if self.min_top1 is not None:
            limits.append(f"a top-1 agreement of {self.min_top1 * 100:g}%")
        return join_words(limits or ["no limit"])


class NoiseLimits(NamedTuple):
    """The noise that sound models of some precision stay within.

    Args:
        snr: Over all trials, in dB.
        trial_snr: In each trial, so that a fault which only one trial shows is not averaged away.
        equal_share: Of the elements of an output that holds indices or flags.
        probability_error: An error that a Sigmoid's output may always have, since it is often all but zero.
    """

    snr: float
    trial_snr: float
    equal_share: float
    probability_error: float


_OTHER_RUNTIME_LIMITS = NoiseLimits(60, 50, 0.999, 1e-4)  # which has its own Exp, Erf and order of sums
_FLOAT16_LIMITS = NoiseLimits(25, 18, 0.9, 0.005)
_COARSE_FLOAT_LIMITS = NoiseLimits(15, 8, 0.8, 0.02)  # bfloat16 and narrower
_QUANTIZED_LIMITS = NoiseLimits(8, 0, 0.6, 0.02)


@dataclass(frozen=True)
class Criteria:
    """Outputs have to meet all that is set.

    Args:
        tolerance: For each element.
        budget: The user's.
        noise: The usual limits for the precision. They apply if neither of the others is set.
    """

    precision: Precision
    tolerance: Tolerance | None
    budget: Budget
    noise: NoiseLimits | None

    @property
    def is_exact(self) -> bool:
        """Whether both models compute in full precision and are held to that."""
        return not self.noise and not self.budget

    def without_top1(self) -> "Criteria":
        """For an output that ranks nothing. If top-1 agreement was all the budget, the usual limits apply."""
        budget = replace(self.budget, min_top1=None)
        tolerance = self.tolerance or (None if budget or self.noise else Tolerance())
        return replace(self, budget=budget, tolerance=tolerance)

    @property
    def for_inner_values(self) -> Tolerance:
        """The tolerance by which a value inside the models counts as different."""
        if self.tolerance:
            return self.tolerance
        if self.budget.min_snr is not None:
            return Tolerance(min_snr=self.budget.min_snr)
        return Tolerance(min_snr=self.noise.snr if self.noise else None)

    def __str__(self) -> str:
        opening = {
            "same": "The models have the same precision",
            "narrower": "The models differ in the width of their floats",
            "quantized": "The models differ in what is quantized",
        }[self.precision]
        limits = []
        if self.tolerance:
            limits.append("each element is held to the tolerance")
        if self.budget:
            limits.append(f"each output is held to {self.budget}")
        if not limits and self.noise:
            limits.append(f"each output is held to an SNR of {self.noise.snr:g} dB")
        return f"{opening}, and {join_words(limits)}."


def choose_criteria(
    first: Model, second: Model, tolerance: Tolerance, budget: Budget | None, target: TargetName | None = None
) -> Criteria:
    """The criteria that fit the pair, of which the second may run on a target.

    A tolerance or a budget that is given replaces the usual limits.
    """
    floats = [_find_narrow_floats(model) for model in (first, second)]
    quantized = [count_quantized(model) for model in (first, second)]
    is_on_npu = bool(target and target.computes_in_float16)
    if is_on_npu:
        floats[1].add("float16")
    narrow = floats[0] | floats[1]
    precision: Precision = "narrower" if floats[0] != floats[1] else "same"
    noise = None
    if quantized[0] != quantized[1]:
        precision, noise = "quantized", _QUANTIZED_LIMITS
    elif is_on_npu and quantized[1]:  # its scales are rounded too, which moves most steps
        noise = _QUANTIZED_LIMITS
    elif narrow - {"float16"}:
        noise = _COARSE_FLOAT_LIMITS
    elif narrow or quantized[0]:  # the least change in the order of a sum moves some roundings by a step
        noise = _FLOAT16_LIMITS
    elif target:
        noise = _OTHER_RUNTIME_LIMITS
    is_elementwise = tolerance != Tolerance() or not (noise or budget)
    return Criteria(precision, tolerance if is_elementwise else None, budget or Budget(), noise)


def _find_narrow_floats(model: Model) -> set[str]:
    """The float types of under 32 bits that the model takes, stores or casts to."""
    elements = {tensor.element for tensor in find_all(model, Tensor)}
    for node in find_all(model, Node):
        target = node.attribute("to") if node.is_op("Cast") else None
        elements.add((target.i or 0) if target else 0)
    for info in model.graph.inputs:
        declared = tensor_in(info.type)
        elements.add(declared.element if declared else 0)
    return {name for name, bits in map(element_info, elements) if "float" in name and bits < 32}


def quantizes_dynamically(model: Model) -> bool:
    """Whether the model may round each element by a scale that it takes from all the others."""
    if not count_quantized(model):
        return False
    words = "DynamicQuant", "ReduceMax", "NBits"
    return any(word in node.op_type for node in find_all(model, Node) for word in words)


def count_quantized(model: Model) -> Counter[str]:
    """How often each quantized operator occurs, and how many weights are stored in bytes."""
    nodes = list(find_all(model, Node))
    operators = Counter(node.op_type for node in nodes)
    unpacked = {name for node in nodes if node.op_type in ("Cast", "Gather") for name in node.inputs[:1]}
    counts = Counter(
        {name: count for name, count in operators.items() if any(word in name for word in _QUANTIZED_WORDS)}
    )
    for tensor in find_all(model, Tensor):
        name = element_info(tensor.element).name
        is_weight = tensor.count > _FEW_ELEMENTS or (len(tensor.dims) > 1 and tensor.name in unpacked)
        # Exporters store causal masks as uint8, so those count only beside quantized operators.
        if name in _BYTE_TYPES and is_weight and (counts or name != "uint8"):
            counts[name] += 1
    return counts
