"""Writing a node as older opsets spell it. What is still not valid there is for the caller to refuse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onnxgraft.model.analysis.types.traces import fixed_elements
from onnxgraft.model.edits.draft import Draft
from onnxgraft.model.edits.parts.attributes import make_attribute
from onnxgraft.model.files.arrays import from_array
from onnxgraft.model.graph.codec import kept
from onnxgraft.model.graph.constants import FLOAT, constant_node, constant_of
from onnxgraft.model.graph.records import Node, Tensor
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import Dim

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The opset before which these inputs, from the second on, were attributes. The flag is for a scalar.
_WERE_ATTRIBUTES: dict[str, tuple[int, tuple[tuple[str, bool], ...]]] = {
    **dict.fromkeys((f"Reduce{each}" for each in _REDUCTIONS), (18, (("axes", False),))),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, (("axes", False),))),
    "Split": (13, (("split", False),)),
    "Dropout": (12, (("ratio", True),)),
    "Clip": (11, (("min", True), ("max", True))),
    "Pad": (11, (("pads", False), ("value", True))),
    "Slice": (10, (("starts", False), ("ends", False), ("axes", False), ("steps", False))),
    "TopK": (10, (("k", True),)),
    "Upsample": (9, (("scales", False),)),
}
# The opset that brought these choices. The checker does not read them, and onnxruntime takes them anyway.
_CHOICES_FROM = {
    ("Pad", b"wrap"): 19, ("Resize", b"half_pixel_symmetric"): 19,
    **{(kind, how): 18 for kind in ("ScatterElements", "ScatterND") for how in (b"max", b"min")},
}  # fmt: skip
_NEGATIVE_AXES_FROM = 11
_LONGEST = 1024  # list that becomes an attribute
_RENAMED_MODES = {b"linear": "bilinear", b"cubic": "bicubic"}

DimsOf = Callable[[str], tuple[Dim, ...] | None]


class NoOlderFormError(Exception):
    """Says why."""


def lower(draft: Draft, node: Node, old: int, new: int, dims_of: DimsOf) -> None:
    """Put the node's form at opset `new` in its place."""

    def crosses(opset: int) -> bool:
        return new < opset <= old

    kind, original = node.op_type, node
    dims = dims_of(node.inputs[0]) if node.inputs else None
    for each in node.attributes:
        if each.s and crosses(_CHOICES_FROM.get((kind, each.s), 0)):
            raise NoOlderFormError(f"the older one has no {each.name} {each.s.decode()!r}")
    unlike = (name for name in node.inputs[1:] if dims is None or dims_of(name) != dims)
    if kind in ("Max", "Mean", "Min", "Sum") and crosses(8) and any(unlike):
        raise NoOlderFormError("the older one does not broadcast")
    if (weight := constant_of(node)) and crosses(12):
        node = replace(node, attributes=constant_node(weight).attributes)
    if kind in _WERE_ATTRIBUTES and crosses(_WERE_ATTRIBUTES[kind][0]):
        node = _with_attributes(draft.site, node, _WERE_ATTRIBUTES[kind][1])
    node = _without_new_defaults(node, old, new)
    if crosses(_NEGATIVE_AXES_FROM) and kind not in ("Softmax", "LogSoftmax", "Hardmax"):
        node = _with_positive_axes(node, dims_of(node.outputs[0]) if kind == "Unsqueeze" else dims)
    if kind in ("Softmax", "LogSoftmax", "Hardmax") and crosses(13):
        axis = _integer(node, "axis", -1)
        if axis != -1 and not dims:
            raise NoOlderFormError("the older one takes only the last axis alone, and the rank is not known")
        node = _with(node, axis=len(dims) - 1 if dims else axis)
        if dims and axis % len(dims) < len(dims) - 1:
            draft.remove(original)
            _between_transposes(draft, node, axis, len(dims))
            return
    elif kind == "Split" and crosses(18) and node.attribute("num_outputs"):
        size = dims[_integer(node, "axis", 0)].size if dims else None
        if size is None or size % len(node.outputs):
            raise NoOlderFormError("its parts are not known to be equal")
        node = _with(node, num_outputs=None)
    elif kind == "Reshape" and crosses(14) and node.attribute("allowzero"):
        # A size of 0 is all that it changes, and only a constant shape can ask for one on purpose.
        if 0 in (fixed_elements(draft.site, node.inputs[1], _LONGEST) or ()):
            raise NoOlderFormError("it makes an empty tensor")
        node = _with(node, allowzero=None)
    elif kind == "GridSample" and crosses(20):
        if dims is None or len(dims) != 4:
            raise NoOlderFormError("it is not known to sample images of four axes")
        mode = node.attribute("mode")
        node = _with(node, mode=_RENAMED_MODES.get(mode.s or b"", mode.s)) if mode else node
    elif kind == "RoiAlign" and crosses(16):
        mode = node.attribute("coordinate_transformation_mode")
        if not mode or mode.s != b"output_half_pixel":
            raise NoOlderFormError("the older one does not shift by half a pixel")
        node = _with(node, coordinate_transformation_mode=None)
    elif crosses({"DFT": 20, "GroupNormalization": 21, "Resize": 11, "Scan": 9}.get(kind, 0)):
        raise NoOlderFormError("its meaning differs")
    needs_more = (kind == "Resize" and crosses(13)) or (kind == "Shape" and crosses(15) and node.attributes)
    if node is not original or needs_more:
        draft.remove(original)
        if needs_more:
            (_sliced_shape if kind == "Shape" else _with_all_inputs)(draft, node, new)
        else:
            draft.add(node)


def _with(node: Node, **values: object) -> Node:
    """With these attributes set, or dropped for None."""
    others = kept(node.attributes, lambda each: each.name not in values)
    made = (make_attribute(name, value) for name, value in values.items() if value is not None)
    return replace(node, attributes=(*others, *made))


def _integer(node: Node, name: str, default: int) -> int:
    found = node.attribute(name)
    if found and found.reference:
        raise NoOlderFormError(f"its {name!r} is given by each call of its function")
    return (found.i or 0) if found else default


def _with_attributes(site: Site, node: Node, slots: tuple[tuple[str, bool], ...]) -> Node:
    if any(node.inputs[len(slots) + 1 :]):
        return node
    values: dict[str, object] = {}
    for name, (attribute, is_scalar) in zip(node.inputs[1:], slots, strict=False):
        if name and (numbers := fixed_elements(site, name, _LONGEST)) is None:
            raise NoOlderFormError(f"its {attribute} would have to be constant; folding may make it so")
        if name and numbers and not (attribute == "steps" and set(numbers) == {1}):
            values[attribute] = numbers[0] if is_scalar else numbers
    return replace(_with(node, **values), inputs=node.inputs[:1]) if node.inputs[1:] else node


def _without_new_defaults(node: Node, old: int, new: int) -> Node:
    """An attribute that the older operator lacks can go if it only states the default."""
    import onnx

    if not node.attributes or not (onnx.defs.has(node.op_type, old) and onnx.defs.has(node.op_type, new)):
        return node
    now, then = (onnx.defs.get_schema(node.op_type, each).attributes for each in (old, new))
    gone: dict[str, object] = {}
    for each in node.attributes:
        if each.name in now and each.name not in then and not each.reference:
            default = now[each.name].default_value
            is_default = default.name and (each.i or 0, each.f or 0, each.s or b"") == (
                default.i,
                default.f,
                default.s,
            )
            is_idle = (each.name == "dilations" and set(each.ints) == {1}) or (
                each.name == "noop_with_empty_axes" and node.attribute("axes")
            )
            if is_default or is_idle:
                gone[each.name] = None
    return _with(node, **gone) if gone else node


def _with_positive_axes(node: Node, dims: tuple[Dim, ...] | None) -> Node:
    for each in node.attributes:
        axes = each.ints if each.name == "axes" else (each.i or 0,) * (each.name == "axis")
        if min(axes, default=0) < 0:
            if not dims:
                raise NoOlderFormError("it counts axes from the end, and the rank is not known")
            positive = [axis % len(dims) for axis in axes]
            node = _with(node, **{each.name: positive if each.name == "axes" else positive[0]})
    return node


def _between_transposes(draft: Draft, node: Node, axis: int, rank: int) -> None:
    """So that it finds this axis last."""
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    swap, given, made = [make_attribute("perm", order)], draft.temporary(), draft.temporary()
    draft.op("Transpose", node.inputs, [given], swap)
    draft.add(replace(node, inputs=(given,), outputs=(made,)))
    draft.op("Transpose", [made], node.outputs, swap)


def _with_all_inputs(draft: Draft, resize: Node, opset: int) -> None:
    """An older Resize takes an empty tensor for what it does not use."""
    inputs = [*resize.inputs, *[""] * (3 - len(resize.inputs))]
    for at in (1, 2):
        if not inputs[at]:
            inputs[at] = draft.temporary()
            draft.add_weight(Tensor(inputs[at], FLOAT, (0,)))
    draft.add(replace(resize, inputs=tuple(inputs)))


def _sliced_shape(draft: Draft, shape: Node, opset: int) -> None:
    bounds = {"starts": [_integer(shape, "start", 0)], "ends": [_integer(shape, "end", 2**63 - 1)]}
    inputs = list(draft.add(replace(shape, attributes=(), outputs=(draft.temporary(),))).outputs)
    if opset < 10:
        draft.op("Slice", inputs, shape.outputs, [make_attribute(*each) for each in bounds.items()])
        return
    for numbers in bounds.values():
        draft.add_weight(weight := from_array(numbers, draft.temporary()))
        inputs.append(weight.name)
    draft.add(Node("Slice", tuple(inputs), shape.outputs, draft.names.numbered("Slice")))
