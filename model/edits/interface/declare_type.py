"""Changing what a model states about types, without touching a node."""

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.support.declared_types import update_declared_types
from onnxgraft.model.graph.codec import find_all, map_records, map_shared, replace_if_changed
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.gc import gc_paused
from onnxgraft.model.graph.lookup import find_value, not_found_error
from onnxgraft.model.graph.records import Function, Model, ValueInfo
from onnxgraft.model.graph.references import Scope
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import Dim, Shape, Type, parse_type, types_conflict
from onnxgraft.model.inference.infer import infer_certain_types

# A symbol within an expression: `past`, but not `floor`, in `floor(past + 1)`.
_SYMBOL = re.compile(r"(?<![\w.])[^\W\d][\w.]*+(?!\()")
_OPERATOR = re.compile(r"[-+*/(,]")  # tells an expression from a name with spaces in it


@dataclass(frozen=True)
class DeclareType(Edit):
    """Declare the type of an input or an output, given as text. Nothing is cast or reshaped.

    Declarations that follow from an input are corrected. A type that an output cannot have is refused.
    """

    value: str
    type: str
    _: KW_ONLY
    scope: Scope | str | None = None

    @gc_paused()
    def apply(self, model: Model) -> Model:
        site, wanted = find_value(model, self.value, self.scope), parse_type(self.type)
        graph, is_input = site.graph, self.value in site.index.inputs
        if isinstance(graph, Function) or not (is_input or self.value in site.index.outputs):
            raise EditError(f"{self.value!r} is not an input or an output of the model or of a body.")
        if site.is_main and not wanted.is_complete:
            raise EditError(f"The model's inputs and outputs need a shape too, such as {wanted}[batch, 3].")
        actual = self._actual_type(site)
        if actual and types_conflict(wanted, actual):
            raise EditError(f"{self.value!r} is {actual}, so it cannot be declared as {wanted}.")

        def declare(info: ValueInfo) -> ValueInfo:
            if info.name != self.value or str(info.type) == str(wanted):
                return info
            return replace(info, type=_keep_denotations(info.type, wanted))

        inputs, outputs = map_shared(graph.inputs, declare), map_shared(graph.outputs, declare)
        after = site.with_graph(replace_if_changed(graph, inputs=inputs, outputs=outputs))
        return update_declared_types(model, after) if is_input and after is not model else after

    def _actual_type(self, site: Site) -> Type | None:
        """The type of a constant, or the inferred type of an output. A plain input has none of its own."""
        constant = find_constant(site, self.value)
        if constant:
            return constant.type
        if self.value in site.index.inputs:
            return None
        return infer_certain_types(site.model).inferred.get(site.graph.id, {}).get(self.value)

    def describe(self) -> str:
        return f"Declare {self.value} as {self.type}"


def _keep_denotations(old: Type | None, new: Type) -> Type:
    """Put the new type into the old one's records, so that its denotations and unknown fields stay."""
    if not old or not old.tensor or not new.tensor:
        return new
    shape = new.tensor.shape
    if shape and old.tensor.shape and len(shape.dims) == len(old.tensor.shape.dims):
        pairs = zip(old.tensor.shape.dims, shape.dims, strict=True)
        shape = Shape(tuple(replace(was, size=now.size, symbol=now.symbol) for was, now in pairs))
    return replace(old, tensor=replace(old.tensor, element=new.tensor.element, shape=shape))


@dataclass(frozen=True)
class RenameDimension(Edit):
    """Rename a symbolic dimension in every declared type, expressions such as `past + 1` included.

    Renaming to a name that is in use declares that the two sizes are equal.
    """

    old: str
    new: str

    @gc_paused()
    def apply(self, model: Model) -> Model:
        if self.old not in _iter_symbols(model):
            raise not_found_error("dimension", self.old, dimension_symbols(model))
        if not re.search(r"[^\W\d]", self.new):
            raise EditError("A dimension's name needs a letter. To fix its size, change the input shapes.")
        if self.new == self.old:
            return model
        return map_records(model, Dim, self._rename_in)

    def describe(self) -> str:
        return f"Rename the dimension {self.old} to {self.new}"

    def _rename_in(self, dim: Dim) -> Dim:
        if dim.symbol == self.old:
            return replace(dim, symbol=self.new)
        if not dim.symbol or self.old not in dim.symbol or not _OPERATOR.search(dim.symbol):
            return dim
        operand = f"({self.new})" if _OPERATOR.search(self.new) else self.new
        expression = _SYMBOL.sub(lambda match: operand if match[0] == self.old else match[0], dim.symbol)
        return dim if expression == dim.symbol else replace(dim, symbol=expression)


def dimension_symbols(model: Model) -> list[str]:
    """The names of all symbolic dimensions, with those of the model's inputs and outputs first."""
    return list(dict.fromkeys(_iter_symbols(model)))


def _iter_symbols(model: Model) -> Iterator[str]:
    for record in (*model.graph.inputs, *model.graph.outputs, model):
        yield from (dim.symbol for dim in find_all(record, Dim) if dim.symbol)
