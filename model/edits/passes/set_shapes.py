"""Changing the shapes of inputs, and all that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from onnxgraft.model.analysis.checks.unfit_nodes import remember_unfit_nodes
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.passes.shape_change import (
    ShapeChange,
    batch_axes,
    declare_input_shapes,
    shapes_with_batch,
)
from onnxgraft.model.edits.passes.size_fixes import SizeFixes, confirm_size_fixes, fix_hardcoded_sizes
from onnxgraft.model.edits.support.preview import preview
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import join_words, pluralize
from onnxgraft.model.graph.lookup import not_found_error
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import all_sites, main_site
from onnxgraft.model.graph.types import (
    Dim,
    dims_of,
    parse_shape,
    shape_text,
    substitute_symbols,
)
from onnxgraft.model.inference.infer import Inference, infer
from onnxgraft.model.inference.input_shapes import Shapes

_SHOWN = 2  # nodes in a note


@dataclass(frozen=True)
class SetShapes(ModelPass):
    """Give inputs new shapes, and bring the declared shapes that follow from them up to date.

    Args:
        shapes: Input to its shape: `[1, 3, "h", "w"]`, or as text, `1,3,h,w`.
        dims: Symbolic dimension of the inputs to its size, or to another symbol.
        batch: A size or a symbol for the first input's first axis, and the axes of others that match it.
        repair: Make the nodes that hard-code an old size, such as a Reshape, follow the new one. Without it,
            they are only named, and are no reason to refuse.
    """

    shapes: Mapping[str, str | Sequence[int | str]] = field(default_factory=dict)
    _: KW_ONLY
    dims: Mapping[str, int | str] = field(default_factory=dict)
    batch: int | str | None = None
    repair: bool = True

    def transform(self, model: Model) -> Result:
        shapes = self.changed_shapes(model)
        if not shapes:
            return Result(model)
        preview(lambda: declare_input_shapes(model, shapes))
        resize = _Resize(model, shapes, self.repair)
        unfit = resize.unfit or resize.try_running()
        warnings = _describe_repairs(model, resize.fixes) if self.repair else []
        if warnings and unfit is None:
            warnings.append("The repairs could not be tried, so check the outputs at the new sizes.")
        elif warnings and not resize.change.is_batch_only:
            warnings.append("Which sizes were meant to follow is a guess, so look at the repaired nodes.")
        return Result(remember_unfit_nodes(model, resize.after, unfit or {}), warnings)

    def accepts_errors(self, result: Result) -> bool:
        return self.force or (not self.repair and bool(result.model.unfit_nodes))

    def changed_shapes(self, model: Model) -> Shapes:
        """The new shapes of the inputs that change."""
        inputs = main_site(model).index.inputs
        old = {name: dims for name, info in inputs.items() if (dims := dims_of(info.type)) is not None}
        symbols = [dim.symbol for dims in old.values() for dim in dims if dim.symbol]
        for symbol in self.dims:
            if symbol not in symbols:
                raise not_found_error("symbolic dimension of an input", symbol, symbols)
        new = dict(old)
        if self.batch is not None:
            axes = batch_axes(model)
            if not axes:
                raise EditError("No input has an axis that could be the batch size. Give the whole shape.")
            new |= shapes_with_batch(model, axes, _parse_dim(self.batch))
        for name, shape in self.shapes.items():
            if name not in inputs:
                raise not_found_error("input", name, inputs)
            type_ = inputs[name].type
            if not type_ or not type_.tensor:
                raise EditError(f"The input {name!r} is {type_ or 'untyped'}, and only a tensor has a shape.")
            new[name] = parse_shape(shape).dims if isinstance(shape, str) else tuple(map(_parse_dim, shape))
        sizes = {symbol: _parse_dim(size) for symbol, size in self.dims.items()}
        new = {name: tuple(substitute_symbols(dim, sizes) for dim in dims) for name, dims in new.items()}
        return {
            name: dims
            for name, dims in new.items()
            if name not in old or shape_text(dims) != shape_text(old[name])
        }

    def describe(self) -> str:
        parts = [f"{name} to {value}" for name, value in (*self.shapes.items(), *self.dims.items())]
        if self.batch is not None:
            parts.append(f"the batch size to {self.batch}")
        return f"Set {parts[0]}" if len(parts) == 1 else "Set the input shapes"


def _parse_dim(size: int | str) -> Dim:
    match parse_shape(str(size)).dims:
        case [dim]:
            return dim
    raise EditError(f"{size!r} is not one size, such as 4, or one symbol, such as N.")


class _Resize:
    """A model taken to new input shapes, by inference alone.

    Attributes:
        after: The model with the new shapes, repaired if that was asked for.
        fixes: By node id, the old sizes that a node hard-coded.
        unfit: By node id, why a node cannot run at the new sizes.
    """

    def __init__(self, before: Model, shapes: Shapes, repair: bool) -> None:
        self._before, self._repair = before, repair
        self.change = ShapeChange(before, shapes)
        model = declare_input_shapes(before, shapes)
        fixes, self._old_batch = self.change.find_size_fixes(), self.change.old_batch
        if not fixes and _mismatches(infer(model)):
            # Whatever a model declares, it may have been exported with one sample.
            fixes, self._old_batch = self.change.find_size_fixes(presumed_batch=1), 1
        self.fixes = confirm_size_fixes(model, fixes)
        if repair:
            model = fix_hardcoded_sizes(model, self.fixes)
        inference = infer(model)
        self.after = self.change.update_declarations(inference)
        # While a hard-coded size is left, mismatches would only be its consequences.
        self.unfit = self._unrepaired_nodes() or self._new_mismatches(inference)

    def _unrepaired_nodes(self) -> dict[int, str]:
        fault = "hard-codes an old size and cannot be repaired" if self._repair else "hard-codes an old size"
        unfit = {}
        for node_id, fixes in self.fixes.items():
            left = [fix for fix in fixes if fix.slot is None or not self._repair]
            if left:
                unfit[node_id] = f"{fault}: it {left[0].reason}"
        return unfit

    def _new_mismatches(self, inference: Inference) -> dict[int, str]:
        mismatches = _mismatches(inference)
        old = _mismatches(infer(self._before)) if mismatches else {}
        return {
            node_id: f"does not fit its inputs: {mismatch}"
            for node_id, mismatch in mismatches.items()
            if node_id not in old
        }

    def _takes_any_batch_unrepaired(self) -> bool:
        inputs = main_site(self.after).index.inputs
        batches = [(dims_of(inputs[name].type) or ())[axis:] for name, axis in self.change.batch_axes.items()]
        return (
            not self.fixes and not self.change.reaches_past_batch and all(dims[0].symbol for dims in batches)
        )

    def _try_batch(self, old_batch: int) -> Mapping[int, str] | None:
        from onnxgraft.model.edits.passes.size_trials import BATCH_SYMBOL, try_batch

        axes = self.change.batch_axes
        single = declare_input_shapes(self._before, shapes_with_batch(self._before, axes, Dim(old_batch)))

        def resize(batch: Dim) -> "_Resize":
            return _Resize(single, shapes_with_batch(single, axes, batch), self._repair)

        if not self.fixes:
            symbolic = self if self._takes_any_batch_unrepaired() else resize(Dim(symbol=BATCH_SYMBOL))
            if symbolic._takes_any_batch_unrepaired():  # then one load serves for both sides
                return try_batch(symbolic.after, symbolic.after, axes, old_batch)
        return try_batch(single, resize(Dim(2 * old_batch)).after, axes, old_batch)

    def try_running(self) -> Mapping[int, str] | None:
        """Find unfit nodes by runs, since shapes cannot show all that counts on a size.

        Returns None if the model cannot be run.
        """
        from onnxgraft.model.edits.passes.size_trials import try_sizes

        unfit = self._try_batch(self._old_batch) if self._old_batch and self.change.batch_axes else None
        if not unfit and self.change.reaches_past_batch:
            unfit = try_sizes(self._before, self.after)
        if not unfit:
            return unfit
        # A run may blame a node that only its own copy of the model has. The last node then stands for it.
        present = {node.id for site in all_sites(self.after) for node in site.graph.nodes}
        last = self.after.graph.nodes[-1].id
        return {node_id if node_id in present else last: reason for node_id, reason in unfit.items()}


def _mismatches(inference: Inference) -> dict[int, str]:
    """By node id, how a node does not fit the shapes of its inputs."""
    reasons = {found.node.id: inference.node_facts[found.node.id].mismatch for found in inference.problems}
    return {node_id: reason for node_id, reason in reasons.items() if reason}


def _describe_repairs(model: Model, fixes: SizeFixes) -> list[str]:
    repaired = []
    for site in all_sites(model):
        for node in site.graph.nodes:
            repairs = [fix for fix in fixes.get(node.id, ()) if fix.slot is not None]
            if repairs:
                repaired.append(f"{node}{site.where} ({repairs[-1].reason})")
    if not repaired:
        return []
    count = pluralize(len(repaired), "node")
    return [f"Repaired {count} that hard-coded an old size: {join_words(repaired, _SHOWN)}."]
