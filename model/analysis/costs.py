"""The cost of each node, estimated without a run: the weights that it reads, and its multiply-adds."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from onnxgraft.model.execution.dim_sizes import SIZE_PRESETS, DimSizes
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import constant_of, find_constant, required_inputs
from onnxgraft.model.graph.records import Graph, Model, Node
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.graph.types import fixed_shape, tensor_type
from onnxgraft.model.inference.infer import infer_types
from onnxgraft.model.inference.types import Types
from onnxgraft.model.operators import traits

Dims = tuple[int, ...]
_GEMMS = traits.Operators("Gemm com.microsoft::FusedGemm")


class Cost(NamedTuple):
    weight_bytes: int
    multiply_adds: int | None  # None if a shape is not known; 0 for operators that are not products


def infer_at_sizes(model: Model, sizes: Mapping[str, int]) -> Types:
    """Infer types with each input fixed to the shape that a run would try first."""
    dim_sizes, required = DimSizes(model, sizes, SIZE_PRESETS[0]), required_inputs(model)
    inputs = []
    for info in model.graph.inputs:
        if info in required and info.type and info.type.tensor:
            info = replace(info, type=tensor_type(info.type.tensor.element, dim_sizes.shape(info)))
        inputs.append(info)
    return infer_types(replace(model, graph=replace(model.graph, inputs=tuple(inputs))))


def node_costs(model: Model, types: Types) -> dict[int, Cost]:
    """The cost of each node, by id. A shared weight counts for each of its readers.

    Multiply-adds cover all calls of a function, but only one iteration of a loop.
    """
    call_counts = _count_calls(model)
    costs = {}
    for site in all_sites(model):
        calls = call_counts[site.root.graph]
        for node in site.graph.nodes:
            if not constant_of(node):
                per_call = _multiply_adds(site, node, types)
                costs[node.id] = Cost(_weight_bytes(site, node), per_call and per_call * calls)
    return costs


def _count_calls(model: Model) -> Counter[Graph]:
    """How often the main graph and each function are entered in one run."""
    functions = {function.key: function for function in model.functions}
    total: Counter[Graph] = Counter()
    level = Counter({model.graph: 1})
    for _ in range(len(functions) + 1):  # only recursion goes deeper
        total.update(level)
        callers, level = level, Counter()
        for caller, count in callers.items():
            for node in find_all(caller, Node):
                if node.key in functions:
                    level[functions[node.key]] += count
    return total


def _weight_bytes(site: Site, node: Node) -> int:
    weights = (find_constant(site, name) for name in set(node.inputs))
    return sum(weight.byte_size for weight in weights if weight)


class _UnknownShapeError(Exception):
    """A formula needs a shape that is not fully known."""


def _multiply_adds(site: Site, node: Node, types: Types) -> int | None:
    def shape_of(name: str) -> Dims:
        owner = site.owner(name) or site
        inferred = types.inferred_in(owner, name)
        for type_ in (inferred, types.of(site, name)):
            shape = fixed_shape(type_)
            if shape is not None:
                return shape
        raise _UnknownShapeError

    try:
        return _apply_formula(node, shape_of)
    except (_UnknownShapeError, IndexError):  # a broken node may lack an input or a dimension
        return None


def _apply_formula(node: Node, shape_of: Callable[[str], Dims]) -> int:
    inputs, outputs = node.inputs, node.outputs

    def size_of(name: str) -> int:
        return math.prod(shape_of(name))

    if node in traits.MATRIX_MULTIPLYING:
        return size_of(outputs[0]) * shape_of(inputs[0])[-1]
    if node in _GEMMS:
        return size_of(inputs[0]) * shape_of(outputs[0])[-1]
    if node in traits.CONVOLVING and (layout := traits.weight_layout(node)):
        return size_of(outputs[0]) * math.prod(shape_of(inputs[layout.slot])[1:])
    if node.is_op("ConvTranspose"):
        return size_of(inputs[0]) * math.prod(shape_of(inputs[1])[1:])
    if node in traits.RECURRENT:
        steps_times_batch = math.prod(shape_of(inputs[0])[:2])
        return steps_times_batch * (size_of(inputs[1]) + size_of(inputs[2]))
    if node.is_op("Attention"):
        key_length = shape_of(inputs[1])[-2]
        return (size_of(inputs[0]) + size_of(outputs[0])) * key_length
    return 0
