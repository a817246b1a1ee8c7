"""Asking onnx and onnxruntime about one node. These functions run in the worker, and speak in plain data."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxgraft.model.inference.plain_type import Container, PlainType

if TYPE_CHECKING:
    import onnx


class Operand(NamedTuple):
    """A named tensor or other value. Its symbolic sizes are text."""

    name: str
    type: PlainType
    content: bytes | None = None


class Answer(NamedTuple):
    types: tuple[PlainType, ...] = ()  # of the outputs that are not omitted
    complaint: str = ""  # what onnx objects to
    is_refused: bool = False  # whether onnxruntime objects too

    @property
    def is_complete(self) -> bool:
        return not self.complaint and all(type_.element or type_.containers for type_ in self.types)


def infer_outputs(node_model: bytes, operands: Sequence[Operand]) -> Answer:
    """The output types by onnx, or else by onnxruntime, which knows its own operators too."""
    answer = infer_by_onnx(node_model, operands)
    if answer.is_complete:
        return answer
    model, types, complaint = _with_operands(node_model, operands), answer.types, answer.complaint
    try:
        outputs = _open_session(model.SerializeToString()).get_outputs()
    except Exception as error:  # onnxruntime's errors share no base class
        lacks_means = "NOT_IMPLEMENTED" in str(error) or "xternal" in str(error)
        if not complaint:
            return Answer(tuple(map(_better_type, types, _types_by_constraint(model, operands))))
        return Answer((), complaint, not lacks_means)
    # If onnx is stricter than onnxruntime, neither is sure of the shape.
    return Answer(tuple(_runtime_type(output, with_shape=not complaint) for output in outputs), complaint)


def infer_by_onnx(node_model: bytes, operands: Sequence[Operand]) -> Answer:
    import onnx

    model = _with_operands(node_model, operands)
    try:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        return Answer(tuple(_plain_type(output.type) for output in inferred.graph.output))
    except Exception as error:  # C++ errors arrive as anything
        return Answer((), describe_error(error))


def evaluate_node(node_model: bytes, operands: Sequence[Operand]) -> tuple[Operand, ...] | None:
    """The outputs that are not omitted, or None if onnxruntime cannot give them as arrays."""
    import numpy as np
    import onnx

    types = tuple(Operand(operand.name, PlainType(operand.type.element)) for operand in operands)
    try:
        feeds = {operand.name: onnx.numpy_helper.to_array(_tensor(operand)) for operand in operands}
        arrays = _shared_session(node_model, types).run(None, feeds)
    except Exception:
        return None
    if not all(isinstance(array, np.ndarray) and array.dtype != object for array in arrays):
        return None
    tensors = map(onnx.numpy_helper.from_array, arrays)
    return tuple(Operand("", PlainType(t.data_type, tuple(t.dims)), t.raw_data) for t in tensors)


def evaluate_model(model: bytes) -> bytes:
    """The one output of a model without inputs, as a TensorProto."""
    import onnx

    (array,) = _open_session(model).run(None, {})
    return onnx.numpy_helper.from_array(array).SerializeToString()


def describe_error(error: Exception) -> str:
    """One of onnx's errors, without its tags."""
    text = re.sub(r"\[\w+Error\]|\(op_type:[^)]*\):|Inference error\(s\):", "", str(error))
    return " ".join(text.split())[:400].rstrip(".")


def _better_type(inferred: PlainType, by_constraint: PlainType) -> PlainType:
    return inferred if inferred.element or inferred.containers else by_constraint


def _types_by_constraint(model: onnx.ModelProto, operands: Sequence[Operand]) -> list[PlainType]:
    """For old operators that have no inference: an output has the type of an input with its constraint."""
    import onnx

    node = model.graph.node[0]
    version = next((opset.version for opset in model.opset_import if opset.domain == node.domain), 0)
    try:
        schema = onnx.defs.get_schema(node.op_type, version, node.domain)
    except (onnx.defs.SchemaError, TypeError):
        return [PlainType()] * len(model.graph.output)
    given = {
        operand.name: PlainType(operand.type.element, None, operand.type.containers) for operand in operands
    }
    bound = {
        slot.type_str: given[name] for slot, name in zip(schema.inputs, node.input, strict=False) if name
    }
    constraints = [slot.type_str if slot.is_homogeneous else "" for slot in schema.outputs] + [""] * len(
        node.output
    )
    return [bound.get(tag, PlainType()) for tag, name in zip(constraints, node.output, strict=False) if name]


@lru_cache(256)
def _shared_session(node_model: bytes, types: tuple[Operand, ...]) -> Any:
    return _open_session(_with_operands(node_model, types).SerializeToString())


def _open_session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _with_operands(node_model: bytes, operands: Sequence[Operand]) -> onnx.ModelProto:
    import onnx

    model = onnx.ModelProto.FromString(node_model)
    for operand in operands:
        if operand.content is None:
            _write_type(operand.type, model.graph.input.add(name=operand.name).type)
        else:
            model.graph.initializer.append(_tensor(operand))
    return model


def _tensor(operand: Operand) -> onnx.TensorProto:
    import onnx

    element, dims, _ = operand.type
    return onnx.TensorProto(name=operand.name, data_type=element, dims=dims, raw_data=operand.content)


def _write_type(type_: PlainType, proto: Any) -> None:
    field = "tensor_type"
    for kind, *details in type_.containers:
        if kind == "opaque":
            proto.opaque_type.domain, proto.opaque_type.name = details
            return
        if kind == "sparse":
            field = "sparse_tensor_type"
        elif kind == "map":
            proto.map_type.key_type = details[0]
            proto = proto.map_type.value_type
        else:
            proto = getattr(proto, f"{kind}_type").elem_type
    tensor = getattr(proto, field)
    tensor.elem_type = type_.element
    if type_.dims is not None:
        tensor.shape.SetInParent()
    for size in type_.dims or ():
        dim = tensor.shape.dim.add()
        if size is not None:
            setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)


def _plain_type(proto: Any) -> PlainType:
    containers: list[Container] = []
    while (field := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        inner = getattr(proto, field)
        containers.append(("map", inner.key_type) if field == "map_type" else (field.removesuffix("_type"),))
        proto = inner.value_type if field == "map_type" else inner.elem_type
    if field is None:
        return PlainType()
    if field == "opaque_type":
        opaque = proto.opaque_type
        return PlainType(containers=(*containers, ("opaque", opaque.domain, opaque.name)))
    if field == "sparse_tensor_type":
        containers.append(("sparse",))
    tensor = getattr(proto, field)
    dims = tuple(map(_plain_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return PlainType(tensor.elem_type, dims, tuple(containers))


def _plain_dim(dim: Any) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None


def _runtime_type(output: Any, *, with_shape: bool) -> PlainType:
    import onnx

    codes: Mapping[str, int] = dict(onnx.TensorProto.DataType.items())
    element = codes.get(output.type.removeprefix("tensor(")[:-1].upper(), 0)
    # onnxruntime shows a scalar just as it does an unknown rank.
    return PlainType(element, tuple(output.shape) if element and with_shape and output.shape else None)
