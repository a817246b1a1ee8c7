"""Finding out what a piece of arithmetic computes by trying it on numbers, however it is spelled.

A formula is all that follows from one value, its source, by elementwise arithmetic and by means and sums over
one set of axes. So each row of the source, which is what one mean covers, is treated alone and like every
other, and a few short rows can stand for a tensor of any shape. The operators are smooth, so a formula that
agrees with a function on well-spread numbers is that function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.model.edits.rewrite.match import RuleMatch
from onnxgraft.model.edits.rewrite.node_view import DeclinedError, NodeView, Size
from onnxgraft.model.edits.rewrite.rules.operands import reduced_axes
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.operators.element_types import BFLOAT16, DOUBLE, FLOAT, FLOAT16
from onnxgraft.model.operators.traits import NUMPY_BROADCASTING_SINCE

ELEMENTS = (FLOAT, FLOAT16, BFLOAT16)  # the fused operators compute in float32, so doubles would lose digits

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Cast": np.positive,
    "Div": np.divide,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Max": np.maximum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
_REDUCTIONS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")
_RESHAPING = ("Reshape", "Unsqueeze")
_OPERATORS = (*_ELEMENTWISE, *_REDUCTIONS, *_RESHAPING)
# The way from a source to a root leads through no other activation.
_BEFORE_A_ROOT = tuple(name for name in _OPERATORS if name not in ("Erf", "Sigmoid", "Tanh"))
_MAX_NODES = 48  # of a formula, and of the search for its source


class Value(NamedTuple):
    """What a formula gives for the probe."""

    numbers: Array  # [rows, elements of a row], or [rows, 1] for a statistic
    element: int
    nodes: frozenset[NodeView] = frozenset()  # all that compute it from the source
    parameters: frozenset[str] = frozenset()  # the weights that they read
    has_all_axes: bool = True  # not so for a statistic that was made without `keepdims`


@dataclass
class Formula:
    """The values that follow from a source, if that holds the rows of `probe`.

    Args:
        with_statistics: Whether it may reduce, and read weights. Otherwise it is elementwise.
    """

    root: NodeView
    source: str
    probe: Array
    with_statistics: bool = False
    axes: tuple[int, ...] = ()  # that a row spans
    values: dict[str, Value] = field(default_factory=dict)  # in topological order
    parameters: dict[str, Array] = field(default_factory=dict)  # a row that stands in for each weight

    def __post_init__(self) -> None:
        self.shape = self.root.shape(self.source)
        self.element = self.root.element_if_known(self.source)
        self.values[self.source] = Value(self.probe, self.element)
        todo = [self.source] if self.element in ELEMENTS else []
        with np.errstate(all="ignore"):
            while todo and len(self.values) < _MAX_NODES:
                for view in self.root.readers(todo.pop(0), *_OPERATORS):
                    if view.outputs[0] not in self.values and (value := self._evaluate(view)):
                        self.values[view.outputs[0]] = value._replace(nodes=value.nodes | {view})
                        # A reduction settles the axes, by which an earlier operand may be a parameter.
                        todo += self.values if view.operator in _REDUCTIONS else view.outputs

    def results(self) -> Iterator[tuple[str, Value]]:
        """The values that depend on the root and have the source's type and shape, the latest first."""
        made = self.values.get(self.root.outputs[0])
        for name, value in reversed(self.values.items()) if made else ():
            is_like_source = value.element == self.element and value.numbers.shape == self.probe.shape
            if made and is_like_source and made.nodes <= value.nodes:
                yield name, value

    def _evaluate(self, view: NodeView) -> Value | None:
        if view.operator in _ELEMENTWISE:
            return self._evaluate_elementwise(view)
        data = self.values.get(view.input(0))
        if data is None or not self.with_statistics or not self.shape:
            return None
        if view.operator in _REDUCTIONS:
            return self._reduce(view, data, self.shape)
        is_statistic = data.numbers.shape[1] == 1
        return data._replace(has_all_axes=True) if is_statistic and self._restores_axes(view) else None

    def _evaluate_elementwise(self, view: NodeView) -> Value | None:
        known = [self.values[name] for name in view.node.inputs if name in self.values]
        first = known[0]
        element = view.attribute("to") if view.operator == "Cast" else first.element
        # Doubles inside a 16-bit formula are an exporter's habit. Inside a float32 one, they are meant.
        inner = (FLOAT,) if self.element == FLOAT else (self.element, FLOAT, DOUBLE)
        if element not in inner or len({value.has_all_axes for value in known}) > 1:
            return None
        operands = [self._read_operand(view, name, first.has_all_axes) for name in view.node.inputs]
        numbers = [operand for operand in operands if operand is not None]
        if len(numbers) < len(operands) or not _is_smooth(view, numbers):
            return None
        nodes = frozenset().union(*(value.nodes for value in known))
        parameters = frozenset(self.parameters.keys() & view.node.inputs)
        parameters = parameters.union(*(value.parameters for value in known))
        return Value(_ELEMENTWISE[view.operator](*numbers), element, nodes, parameters, first.has_all_axes)

    def _read_operand(self, view: NodeView, name: str, has_all_axes: bool) -> Array | None:
        """The numbers of a known value, a constant with one element, or a parameter."""
        if name in self.values:
            return self.values[name].numbers
        shape = view.shape(name)
        rank = len(self.shape or ()) - (0 if has_all_axes else len(self.axes))
        if shape is None or len(shape) > rank:
            return None
        if set(shape) <= {1} and (scalar := view.constant(name)) is not None:
            return scalar.astype(float).reshape(())
        if name not in self.parameters and has_all_axes and self._is_parameter(name, shape):
            random = Random(len(self.parameters))
            self.parameters[name] = np.array([random.uniform(0.5, 2) for _ in range(self.probe.shape[1])])
        return self.parameters.get(name) if has_all_axes else None

    def _is_parameter(self, name: str, shape: Sequence[Size]) -> bool:
        """Whether an outside value varies only within a row, and does not widen the source."""
        if not self.axes or not self.shape:
            return False
        if len(shape) == len(self.shape) and not find_constant(self.root.site, name):
            return False  # it may be a statistic that is yet to be evaluated
        for axis, size in enumerate(shape, len(self.shape) - len(shape)):
            wanted = self.shape[axis]
            fits = isinstance(size, int) and (size == wanted or not isinstance(wanted, int))
            if size != 1 and not (axis in self.axes and fits):
                return False
        return True

    def _reduce(self, view: NodeView, data: Value, shape: Sequence[Size]) -> Value | None:
        is_pool = view.operator == "GlobalAveragePool"
        axes = tuple(range(2, len(shape)) if is_pool else reduced_axes(view) or ())
        if not axes or self.axes not in ((), axes) or data.numbers.shape != self.probe.shape:
            return None
        numbers = data.numbers.mean(axis=1, keepdims=True)
        for size in (shape[axis] for axis in axes) if view.operator == "ReduceSum" else ():
            if not isinstance(size, int):
                return None
            numbers = numbers * size
        self.axes = axes
        return data._replace(numbers=numbers, has_all_axes=bool(view.attribute("keepdims", 1)))

    def _restores_axes(self, view: NodeView) -> bool:
        """Whether a statistic is reshaped to the source's shape, with 1 for the axes of a row."""
        source, shape = self.shape or (), view.shape(view.outputs[0]) or ()
        if len(shape) != len(source) or any(shape[axis] != 1 for axis in self.axes):
            return False
        others = (axis for axis in range(len(source)) if axis not in self.axes)
        # One size follows from the others, since the count of elements stays.
        return sum(shape[axis] is None or shape[axis] != source[axis] for axis in others) <= 1


def _is_smooth(view: NodeView, operands: Sequence[Array]) -> bool:
    """Whether the node has no kink that the probe could miss. Clamping a variance at 0 is none."""
    if view.operator not in ("Max", "Relu"):
        return True
    statistics = [operand for operand in operands if operand.ndim == 2 and operand.shape[1] == 1]
    zeros = [operand for operand in operands if not operand.ndim and operand == 0]
    return len(statistics) == 1 and len(zeros) == len(operands) - 1 == int(view.operator == "Max")


def find_sources(root: NodeView) -> Iterator[str]:
    """The values before a node that could be the source of a formula with it, the nearest first.

    Such a value is read twice, on the way to the root and for the result, or is cast to be read so.
    """
    if root.opset < NUMPY_BROADCASTING_SINCE:
        return
    queue, cast = [root.input(0)], set()
    for name in queue:
        producer = root.producer_of(name, *_BEFORE_A_ROOT)
        readers = root.readers(name, *_OPERATORS)
        if name in cast or len(readers) > 1:
            yield name
            if not producer or producer.operator not in ("Cast", "Sub"):
                continue
            if producer.operator == "Cast":
                cast.add(producer.input(0))
        if producer and len(queue) < _MAX_NODES:
            for operand in producer.node.inputs[: 2 if producer.operator in _ELEMENTWISE else 1]:
                if operand not in queue and not find_constant(root.site, operand):
                    queue.append(operand)


class Span(NamedTuple):
    """The nodes that compute `output` from `source`."""

    source: str
    output: str
    nodes: Sequence[NodeView]

    @staticmethod
    def of(formula: Formula, output: str) -> Span:
        positions = formula.root.site.index.positions
        nodes = sorted(formula.values[output].nodes, key=lambda view: positions[view.node.id])
        return Span(formula.source, output, nodes)

    def other_use(self) -> str:
        """Why one of the nodes would stay if they were fused, as the end of a sentence; else nothing."""
        inner = (view for view in self.nodes if view.outputs[0] != self.output)
        return next(filter(None, (view.other_use(*self.nodes) for view in inner)), "")

    @property
    def merit(self) -> tuple[bool, int]:
        """A key by which spans that can be fused sort last, and the longest of those at the end."""
        return not self.other_use(), len(self.nodes)

    def require_unshared(self) -> None:
        if reason := self.other_use():
            raise DeclinedError(reason)

    def fuse(self, match: RuleMatch, operator: str, *inputs: str, **attributes: Any) -> None:
        """Replace the nodes with one, which is the anchor with the new operator in its name."""
        old_type, name = match.node.op_type, match.node.name
        match.take_over(*self.nodes)
        match.become(operator, *inputs, **attributes)
        match.set_outputs(self.output)
        if old_type in name:
            renamed = match.node.op_type.join(name.rsplit(old_type, 1))
            match.node = replace(match.node, name=match.names.take(renamed))
