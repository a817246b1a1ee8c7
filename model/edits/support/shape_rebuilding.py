"""Computing what a Shape node gives from other values, so that its input need not be kept for its sake."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnxgraft.model.edits.support.node_writer import NodeWriter
from onnxgraft.model.files.arrays import from_array
from onnxgraft.model.graph.constants import ANY_TYPE_CONSTANT_OPSET, make_constant_node
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.inference.infer import infer
from onnxgraft.model.inference.input_shapes import Trust
from onnxgraft.model.inference.symbolic_dims import Origin, Size, origin_of

_Axis = tuple[str, int]  # a value, and one of its axes


def blank_numbers(name: str) -> str:
    """The name with each number as 0, so that it is the same for every layer."""
    return re.sub(r"\d+", "0", name)


def find_siblings(name: str, others: Iterable[str]) -> list[str]:
    """Those names that differ from this one only in their numbers, as the caches of two layers do."""
    return [other for other in others if other != name and blank_numbers(other) == blank_numbers(name)]


class ShapeRebuilder:
    """Rewrites the Shape and Size nodes of one graph.

    Sizes with one symbol count as equal. Files reuse symbols for unrelated sizes, so offer as sources only
    values that have to do with the node's input.
    """

    def __init__(self, site: Site) -> None:
        self._site, self._names = site, FreshNames(site.model)
        self._inference = infer(site.model, trust=Trust.DECLARATIONS)

    def rebuild(self, node: Node, sources: Sequence[str]) -> list[Node]:
        """Nodes that give the node's output and read only `sources`, or none if these lack a size."""
        result = self._inference.abstract(self._site.graph.id, node.outputs[0])
        sizes, dims = result.sizes, self._dims_of(node.inputs[0])
        if sizes is None or any(origin_of(size) > Origin.INVENTED for size in sizes):
            return []
        for source in sources:
            if dims and None not in dims and self._dims_of(source) == dims:
                return [replace(node, inputs=(source,))]
        if (self._site.opset("") or 0) < ANY_TYPE_CONSTANT_OPSET:
            return []
        if result.data is not None:
            return [replace(make_constant_node(from_array(result.data), node.outputs[0]), name=node.name)]
        return self._gather_sizes(node, sizes, sources) if node.is_op("Shape") else []

    def _dims_of(self, name: str) -> Sequence[Size | None]:
        return self._inference.abstract(self._site.graph.id, name).dims or ()

    def _gather_sizes(self, node: Node, sizes: Sequence[Size], sources: Sequence[str]) -> list[Node]:
        """Nodes that put a shape together, size by size."""
        axes: dict[Size, _Axis] = {}
        for source in sources:
            dims = self._dims_of(source)
            for axis, size in enumerate(dims):
                if size is not None and dims.count(size) == 1:
                    axes.setdefault(size, (source, axis))
        addends = [[size] if isinstance(size, int) else _find_addends(size, axes) for size in sizes]
        if not all(addends):
            return []
        writer = _ShapeWriter(self._names, self._site.opset("") or 0, node.outputs[0])
        add = writer.add
        shapes: dict[str, str] = {}

        def add_number(number: int) -> str:
            import numpy as np

            return add("Constant", value=np.array([number], np.int64))

        def add_size(size: Size) -> str:
            if isinstance(size, int):
                return add_number(size)
            source, axis = axes[size]
            shapes[source] = shapes.get(source) or add("Shape", source)
            return add("Gather", shapes[source], add_number(axis))

        parts = [add("Add", *map(add_size, terms)) if terms[1:] else add_size(terms[0]) for terms in addends]
        if parts[1:]:
            add("Concat", *parts, axis=0)
        *nodes, last = (replace(new, metadata=node.metadata) for new in writer.nodes)
        return [*nodes, replace(last, outputs=node.outputs, name=node.name)]


class _ShapeWriter(NodeWriter):
    """Each node has the name of its output."""

    def _name_node(self, op_type: str) -> str:
        return self.names.take_numbered(f"{self._stem}_{op_type}")

    def _name_output(self, node: str, slot: int) -> str:
        return node


def _find_addends(size: Size, known: Mapping[Size, _Axis]) -> list[Size]:
    """The size if it is known, or else two known ones that add up to it, such as a cache's and a step's."""
    if size in known:
        return [size]
    return next(([part, size - part] for part in known if size - part in known), [])
