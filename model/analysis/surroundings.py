"""Sets of nodes that make a large graph easier to read: a neighbourhood, and the arithmetic on shapes."""

from collections.abc import Iterable

from onnxgraft.model.graph.constants import elements, find_constant
from onnxgraft.model.graph.index import Index, reads, writes
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site

_MOST_READERS = 12
_MAX_RANK = 16  # a longer constant is data
# Given short lists of numbers, these give a short list.
_SIZE_KEEPING = {
    "Abs", "Add", "Cast", "Ceil", "Concat", "Div", "Equal", "Floor", "Gather", "Greater", "Identity", "Less",
    "Max", "Min", "Mod", "Mul", "Neg", "Not", "Pow", "Reciprocal", "ReduceProd", "Reshape", "Slice", "Split",
    "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip


def neighbourhood(index: Index, centre: Iterable[Node], steps: int) -> set[Node]:
    """The nodes, and those up to so many steps before and after them."""
    found = set(centre)
    above, below = set(found), set(found)
    for _ in range(steps):
        above = {it for node in above for name in reads(node) for it in index.producers.get(name, ())}
        below = {
            it
            for node in below
            for name in writes(node)
            for it in index.readers.get(name, ())[:_MOST_READERS]
        }
        found |= above | below
    return found


def shape_arithmetic(site: Site) -> set[Node]:
    """The nodes that work out sizes and axes, as opposed to data. None of them makes an output."""
    found: set[Node] = set()
    short: set[str] = set()
    ranks: set[str] = set()  # lengths of short values

    def is_short(name: str) -> bool:
        return name in short or bool((weight := find_constant(site, name)) and weight.count <= _MAX_RANK)

    for node in site.graph.nodes:
        if node.op_type in ("Shape", "Size"):
            ranks.update(node.outputs if short.issuperset(node.inputs) else ())
        elif node.op_type == "ConstantOfShape":
            if not all(name in ranks or _is_rank(site, name) for name in node.inputs):
                continue
        elif node.op_type not in _SIZE_KEEPING or not all(map(is_short, reads(node))):
            continue
        short.update(node.outputs)
        if site.index.outputs.keys().isdisjoint(node.outputs):
            found.add(node)
    return found


def _is_rank(site: Site, name: str) -> bool:
    values = (weight := find_constant(site, name)) and elements(weight, 1)
    return bool(values and isinstance(values[0], int) and values[0] <= _MAX_RANK)
