"""The definitions and conversions of standard operators. This runs in the child."""

from collections.abc import Sequence
from typing import Any


def definition(node: bytes, types: Sequence[bytes], opset: int) -> bytes:
    """The node's operator as a function with its attributes' defaults, or nothing if it has no definition."""
    import onnx

    proto = onnx.NodeProto.FromString(node)
    domain = "" if proto.domain == "ai.onnx" else proto.domain
    if not onnx.defs.has(proto.op_type, opset, domain):
        return b""
    schema: Any = onnx.defs.get_schema(proto.op_type, opset, domain)
    fixed = schema.function_opset_versions
    if not (versions := fixed or schema.context_dependent_function_opset_versions):
        return b""
    version = max((each for each in versions if each <= opset), default=min(versions))
    if fixed:
        data = schema.get_function_with_opset_version(version)
    else:
        data = schema.get_context_dependent_function_with_opset_version(version, node, list(types))
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise ValueError("onnx has no definition for these input types and attributes")
    del function.attribute_proto[:]
    function.attribute_proto.extend(
        it.default_value for it in schema.attributes.values() if it.default_value.name
    )
    return function.SerializeToString()


def upgraded(model: bytes, opset: int) -> bytes:
    import onnx

    return onnx.version_converter.convert_version(
        onnx.ModelProto.FromString(model), opset
    ).SerializeToString()
