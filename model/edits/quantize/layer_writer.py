"""The nodes that a layer becomes, in each precision."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from onnxgraft.model.edits.quantize.layers import Kind, Layer
from onnxgraft.model.edits.quantize.placement import Grid
from onnxgraft.model.edits.quantize.rounding import BLOCK, spread_along
from onnxgraft.model.edits.quantize.targets import TargetRules
from onnxgraft.model.edits.quantize.weights import QuantizedWeight
from onnxgraft.model.edits.rewrite.rules.dequantizing.smoothing import SMOOTHING
from onnxgraft.model.edits.support.node_writer import NodeWriter
from onnxgraft.model.files.arrays import Array, to_array
from onnxgraft.model.graph.codec import filter_shared
from onnxgraft.model.graph.records import Node, Tensor
from onnxgraft.model.operators.element_types import FLOAT

_SMALLEST_PEAK = 1e-20  # what a row of zeros is divided by


class LayerWriter:
    """Rewrites the layers of one graph, in order. Each method adds nodes, and gives the layer's own.

    Args:
        borrowed: The weights that this graph shares with others, if it is a body.

    Attributes:
        new_inputs: By node id, the slots of later nodes that are to read a corrected bias.
    """

    def __init__(self, writer: NodeWriter, rules: TargetRules, borrowed: Collection[Tensor]) -> None:
        self._writer, self._rules, self._borrowed = writer, rules, borrowed
        self._shared: dict[tuple[object, ...], list[str]] = {}
        self.new_inputs: dict[int, tuple[int, str]] = {}

    def write_weights_only(self, layer: Layer, node: Node, weight: QuantizedWeight, is_int4: bool) -> Node:
        """The layer in float, on a weight that is stored in integers."""
        dequantize = self._dequantize_blocks if is_int4 else self._dequantize_channels
        (name,) = self._share(
            ("weight", weight.codes, layer.is_transposed), lambda: [dequantize(layer, weight)]
        )
        return self._with_bias(layer, _with_weight(layer, node, name), weight)

    def write_static(self, layer: Layer, node: Node, weight: QuantizedWeight, grid: Grid) -> Node:
        """The layer on a dequantized weight and bias. Its input is left for a Q/DQ pair to `grid`."""
        node = with_input(node, 0, self._smooth(node.inputs[0], weight))
        (name,) = self._share(("static", weight.codes), lambda: [self._add_dequantize(layer, weight)])
        node = _with_weight(layer, node, name)
        bias = _correct_bias(layer, weight)
        if bias is None or node.is_op("MatMul") or self._rules.propagates:
            return self._with_bias(layer, node, weight)
        writer, scales = self._writer, to_array(weight.scales) * np.float32(grid.scale)
        steps = np.rint(bias.ravel() / np.maximum(scales, np.finfo(np.float32).tiny).astype(np.float64))
        codes = writer.add_constant("bias", steps.clip(-(2**30), 2**30).astype(np.int32))
        return with_input(
            node, 2, writer.add("DequantizeLinear", codes, writer.add_constant("bias_scale", scales), axis=0)
        )

    def write_dynamic(self, layer: Layer, node: Node, weight: QuantizedWeight) -> Node:
        """A product in integers, with a scale for each row of its input."""
        writer, source = self._writer, self._smooth(node.inputs[0], weight)
        peaks, integers, scale, zero_point = self._share(
            ("rows", source), lambda: self._quantize_rows(source)
        )
        inputs = integers, self._add_codes(layer, weight), zero_point
        sums = writer.take_name("sums")
        writer.nodes.append(
            replace(node, op_type="MatMulInteger", inputs=inputs, outputs=(sums,), attributes=())
        )
        scales = writer.add("Mul", scale, writer.add_weight("scale", weight.scales))
        writer.add("Mul", writer.add("Mul", writer.add("Cast", sums, to=FLOAT), scales), peaks)
        if node.is_op("MatMul"):
            self._with_bias(layer, node, weight)
        elif (bias := _correct_bias(layer, weight)) is not None:
            writer.add("Add", writer.nodes[-1].outputs[0], writer.add_constant("bias", bias))
        return replace(writer.nodes.pop(), outputs=node.outputs)

    def write_table(self, layer: Layer, node: Node, weight: QuantizedWeight, is_int4: bool) -> Node:
        """A Gather of integers, which are then scaled. So the table is never held in float."""
        writer, indices = self._writer, node.inputs[1]
        if self._rules.needs_dequantize and not is_int4 and weight.divisors is None:
            return with_input(node, 0, self._add_dequantize(layer, weight))

        def look_up(suffix: str, table: Tensor) -> str:
            return writer.add("Gather", writer.add_weight(suffix, table), indices)

        rows = writer.take_name("rows")
        table = writer.add_weight("weight", weight.codes)
        writer.nodes.append(replace(node, inputs=(table, indices), outputs=(rows,), attributes=()))
        rows = writer.add("Cast", rows, to=FLOAT)
        if weight.zero_points:
            sixteen = writer.add_constant("sixteen", 16.0)
            upper = writer.add("Floor", writer.add("Div", rows, sixteen))
            lower = writer.add("Sub", rows, writer.add("Mul", upper, sixteen))
            blocks = writer.add_constant("blocks", np.arange(layer.weight.dims[1], dtype=np.int32) // BLOCK)
            zero_points, scales = (
                writer.add("Gather", writer.add("Cast", look_up(suffix, grid), to=FLOAT), blocks, axis=-1)
                for suffix, grid in (("zero_point", weight.zero_points), ("scale", weight.scales))
            )
            codes = writer.add("Concat", lower, upper, axis=-1)
            writer.add("Mul", writer.add("Sub", codes, zero_points), scales)
        else:
            column = replace(weight.scales, dims=(layer.output_count, 1))
            self._smooth(writer.add("Mul", rows, look_up("scale", column)), weight)
        return replace(writer.nodes.pop(), outputs=node.outputs)

    def _share(self, key: tuple[object, ...], write: Callable[[], list[str]]) -> list[str]:
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]

    def _smooth(self, name: str, weight: QuantizedWeight) -> str:
        divisors, writer = weight.divisors, self._writer
        if divisors is None:
            return name
        key = "smooth", name, id(divisors)
        return self._share(
            key, lambda: [writer.add("Mul", name, writer.add_constant(SMOOTHING, 1 / divisors))]
        )[0]

    def _quantize_rows(self, name: str) -> list[str]:
        """Divide each row by its peak, so that the one scale of DynamicQuantizeLinear suits them all."""
        writer = self._writer
        peaks = writer.add_with_axes("ReduceMax", writer.add("Abs", name), [-1], keepdims=1)
        peaks = writer.add("Max", peaks, writer.add_constant("smallest_peak", _SMALLEST_PEAK))
        outputs = [writer.take_name(suffix) for suffix in ("input", "input_scale", "input_zero_point")]
        writer.add("DynamicQuantizeLinear", writer.add("Div", name, peaks), output=outputs[0])
        writer.nodes[-1] = replace(writer.nodes[-1], outputs=tuple(outputs))
        return [peaks, *outputs]

    def _add_codes(self, layer: Layer, weight: QuantizedWeight) -> str:
        """The 8-bit codes, laid out as the rewritten node reads them."""
        name = self._writer.add_weight("weight", weight.codes)
        return self._writer.add("Transpose", name, perm=[1, 0]) if _needs_transpose(layer, weight) else name

    def _add_dequantize(self, layer: Layer, weight: QuantizedWeight) -> str:
        writer = self._writer
        scales = writer.add_weight("scale", weight.scales)
        zero_points = writer.add_constant("zero_point", np.zeros(weight.scales.dims, np.int8))
        axis = 1 - weight.axis if _needs_transpose(layer, weight) else weight.axis
        return writer.add("DequantizeLinear", self._add_codes(layer, weight), scales, zero_points, axis=axis)

    def _dequantize_channels(self, layer: Layer, weight: QuantizedWeight) -> str:
        """onnxruntime folds a Cast and a Mul as it loads, but computes a DequantizeLinear in every run."""
        if self._rules.needs_dequantize:
            return self._add_dequantize(layer, weight)
        writer = self._writer
        axis = 1 - weight.axis if _needs_transpose(layer, weight) else weight.axis
        scales = spread_along(to_array(weight.scales), axis, len(weight.codes.dims))
        floats = writer.add("Cast", self._add_codes(layer, weight), to=FLOAT)
        floats = writer.add("Mul", floats, writer.add_constant("scale", scales))
        if weight.divisors is None:
            return floats
        balance = spread_along(1 / weight.divisors, 1 - axis, len(weight.codes.dims))
        return writer.add("Mul", floats, writer.add_constant(SMOOTHING, balance))

    def _dequantize_blocks(self, layer: Layer, weight: QuantizedWeight) -> str:
        writer = self._writer
        inputs = [writer.add_weight("weight", weight.codes), writer.add_weight("scale", weight.scales)]
        inputs += [writer.add_weight("zero_point", weight.zero_points)] if weight.zero_points else []
        matrix = writer.add("DequantizeLinear", *inputs, axis=0, block_size=BLOCK)
        if layer.kind is Kind.PRODUCT:
            # onnxruntime would fuse the product, and then fail to find an outer graph's weight.
            return writer.add("Sum", matrix) if layer.weight in self._borrowed else matrix
        shape = writer.add_constant("shape", list(layer.weight.dims))
        return writer.add("Reshape", writer.add("Transpose", matrix, perm=[1, 0]), shape)

    def _with_bias(self, layer: Layer, node: Node, weight: QuantizedWeight) -> Node:
        """The node with its bias corrected. That of a MatMul is corrected in the Add behind it."""
        bias = None if weight.shift is None else _correct_bias(layer, weight)
        if bias is None:
            return node
        name = self._writer.add_constant("bias", bias)
        if layer.bias and layer.bias.reader is not layer.node:
            self.new_inputs[layer.bias.reader.id] = layer.bias.slot, name
            return node
        return with_input(node, 2, name)


def with_input(node: Node, slot: int, name: str) -> Node:
    return replace(node, inputs=(*node.inputs[:slot], name, *node.inputs[slot + 1 :]))


def _with_weight(layer: Layer, node: Node, name: str) -> Node:
    if layer.kind is Kind.PRODUCT:
        node = replace(node, attributes=filter_shared(node.attributes, lambda old: old.name != "transB"))
    return with_input(node, layer.slot, name)


def _needs_transpose(layer: Layer, weight: QuantizedWeight) -> bool:
    return weight.axis == 0 if layer.kind is Kind.PRODUCT else layer.is_transposed


def _correct_bias(layer: Layer, weight: QuantizedWeight) -> Array | None:
    """The layer's bias, less what the rounding adds to its outputs on average."""
    bias = to_array(layer.bias.tensor) if layer.bias else None
    if weight.shift is None:
        return bias
    corrected: Array = ((0 if bias is None else bias) - weight.shift).astype(np.float32)
    return corrected
