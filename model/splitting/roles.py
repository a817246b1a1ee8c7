"""What each node of a model is to a split: a *main* node lives in one stage, and any other may be repeated.

Main nodes compute data. The others prepare weights, or work out shapes, masks and positions.
"""

import math
from collections.abc import Hashable
from enum import IntEnum

from onnxgraft.model.analysis.costs import infer_at_sizes
from onnxgraft.model.execution.random_nodes import find_random_nodes
from onnxgraft.model.files.sources import LARGE_BYTES
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import constant_of
from onnxgraft.model.graph.function_calls import reachable_functions
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.reachability import unused_nodes, upstream
from onnxgraft.model.graph.records import Graph, Model, Node, Tensor, domain_key
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import dims_of, element_info, fixed_size
from onnxgraft.model.inference.infer import infer_certain_types
from onnxgraft.model.operators import traits
from onnxgraft.model.operators.element_types import is_float_type

Weights = dict[Hashable, int]  # the bytes of each weight, by its name or else by itself

_UNKNOWN_SIZE = 16  # is assumed for an axis whose size depends on the data
_UNTYPED_BYTES = 1 << 40  # make a value the last resort for a cut, since no sure type can be declared for it


class Kind(IntEnum):
    """What a value depends on. Each kind may also depend on those before it."""

    CONSTANT = 0
    SIZES = 1  # the shapes of values
    INDICES = 2  # integer inputs, before any layer has read them
    DATA = 3


class Roles:
    """The roles in a model's main graph.

    Attributes:
        nodes: The nodes that the outputs need, in topological order.
        main: Those of them that must run exactly once.
        layers: The main nodes that have a matrix of weights.
        looked_up: The values that lead to a look-up in such a matrix, as token ids do.
    """

    def __init__(self, model: Model) -> None:
        self.site = site = main_site(model)
        self.index = index = site.index
        self._types, self._sized_types = infer_certain_types(model), infer_at_sizes(model, {})
        unused = set(unused_nodes(index, ()))
        self.nodes = [node for node in sort_topologically(site.graph).nodes if node not in unused]
        self.main: set[Node] = set()
        self.layers: set[Node] = set()
        self.kinds = {name: Kind.DATA if self._is_float(name) else Kind.INDICES for name in index.inputs}
        self.kinds |= dict.fromkeys(index.weights, Kind.CONSTANT)
        self._weights: dict[str, Weights] = {
            name: {name: weight.byte_size} for name, weight in index.weights.items()
        }
        self._random = set(find_random_nodes(model))
        for node in progress.cancellable(self.nodes):
            self._classify(node)
        lookups = [node for node in self.layers if Kind.DATA not in map(self.kinds.get, reads(node))]
        indices = [name for node in lookups for name in reads(node)]
        preparing = upstream(index, indices, avoiding=traits.SHAPE_READING)
        self.looked_up = set(indices).union(*map(reads, preparing))

    def weights_of(self, node: Node) -> Weights:
        """The weights that a node holds, or reads directly or through nodes that are not main ones."""
        if node in traits.SHAPE_READING:
            return {}
        if weight := constant_of(node):
            return {node.outputs[0]: weight.byte_size}
        weights: Weights = {}
        if node.attributes or self.site.callee(node):
            model = self.site.model
            called = reachable_functions(model, [Graph(nodes=(node,))])
            holders = [node, *(model.function_table.definitions(key)[-1] for key in called)]
            weights = {tensor: tensor.byte_size for holder in holders for tensor in find_all(holder, Tensor)}
        for name in reads(node):
            weights |= self._weights.get(name, {})
        return weights

    def weight_bytes(self, constant: str) -> int:
        """The bytes of the weights from which a constant value is computed."""
        return sum(self._weights[constant].values())

    def data_read_by(self, node: Node) -> list[str]:
        """What a main node reads. A DequantizeLinear goes with its reader, so its input counts instead."""
        names = []
        for name in reads(node):
            while (producer := self.producer(name)) and _is_dequantizer(producer):
                name = producer.inputs[0]
            names.append(name)
        return names

    def producer(self, name: str) -> Node | None:
        return next(iter(self.index.producers.get(name, ())), None)

    def byte_size(self, name: str) -> int:
        """A value's size, at the sizes of inputs that a run would try first."""
        type_ = self._types.of(self.site, name)
        if not type_ or not type_.tensor or not type_.is_complete:
            return _UNTYPED_BYTES
        dims = dims_of(self._sized_types.inferred_in(self.site, name)) or dims_of(type_) or ()
        count = math.prod(fixed_size(dim) or _UNKNOWN_SIZE for dim in dims)
        return max(1, count * element_info(type_.tensor.element).bits // 8)

    def _classify(self, node: Node) -> None:
        kind = max((self.kinds[name] for name in reads(node)), default=Kind.CONSTANT)
        has_matrix = any(self.kinds[name] is Kind.CONSTANT and self._is_matrix(name) for name in reads(node))
        is_opaque = any(node.bodies()) or bool(self.site.callee(node))
        is_custom = bool(domain_key(node.domain)) and not _is_dequantizer(node)
        if node in traits.SHAPE_READING:
            kind = Kind.SIZES
        elif is_opaque or is_custom or node in self._random or (has_matrix and kind is Kind.INDICES):
            kind = Kind.DATA
        self.kinds |= dict.fromkeys(writes(node), kind)
        if kind is Kind.CONSTANT:
            self._weights |= dict.fromkeys(writes(node), self.weights_of(node))
            return
        large = {weight: size for weight, size in self.weights_of(node).items() if size >= LARGE_BYTES}
        if kind is Kind.DATA and not _is_dequantizer(node):
            self.main.add(node)
            is_read_indirectly = any(
                self.kinds[name] is Kind.SIZES and self._weights[name] for name in reads(node)
            )
            if has_matrix or is_read_indirectly or (is_opaque and large):
                self.layers.add(node)
        else:  # such as a table of positions that is cut to size
            self._weights |= dict.fromkeys(writes(node), large)

    def _is_float(self, name: str) -> bool:
        """Whether a value holds floats, or may."""
        type_ = self._types.of(self.site, name)
        return not (type_ and type_.tensor) or is_float_type(type_.tensor.element)

    def _is_matrix(self, name: str) -> bool:
        return sum(fixed_size(dim) != 1 for dim in dims_of(self._types.of(self.site, name)) or ()) > 1


def _is_dequantizer(node: Node) -> bool:
    return node.op_type == "DequantizeLinear" and bool(node.inputs)
