"""Which slots of a model are to hold float16, and why the other nodes stay in float32."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any

from onnxgraft.model.edits.passes.precision.attention_masks import Mask, MaskFinder
from onnxgraft.model.edits.passes.precision.constant_ranges import LARGEST, TINY, ConstantRanges
from onnxgraft.model.edits.passes.precision.dataflow import LINK, Dataflow, Port, Step, Value
from onnxgraft.model.edits.passes.precision.float16_operators import (
    ANGLE_READING,
    BOX_HANDLING,
    FLOAT32_ONLY,
    PRODUCTS,
    RANGE_KEEPING,
    RESCALING,
    STEERING_SLOTS,
    TYPED_BY_ATTRIBUTE,
)
from onnxgraft.model.edits.passes.precision.float16_range import RangeAnalysis, Risk
from onnxgraft.model.graph.constants import ANY_TYPE_CONSTANT_OPSET, required_inputs
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.graph.types import dims_of, element_info
from onnxgraft.model.operators.element_types import FLOAT
from onnxgraft.model.operators.traits import CASTING, SHAPE_READING, Operators

_NEAR_OVERFLOW = LARGEST / 4  # real inputs may give larger numbers than made-up ones
_SMALLEST_SAFE_EPSILON = 2 * TINY
# These stay in float32 if their inputs do. In float16, a quotient of two tiny numbers would be 0 / 0.
_FOLLOWING = (RANGE_KEEPING - CASTING - Operators(LINK)) | Operators("Div Log")
_TAKING_ANY_TYPE = TYPED_BY_ATTRIBUTE | SHAPE_READING | Operators(LINK)


class KeepReason(Enum):
    """Why a step stays in float32. Each value completes "3 nodes …"."""

    ASKED = "as asked"
    NOT_CHOSEN = "outside the selection"
    OPERATOR = "whose operators need it"
    STEERING = "of positions, sizes and scales"
    UPCAST = "behind the model's own Casts to float32"
    LARGE = "of norms, sums and other large values"
    INTEGER = "of arithmetic on integers"
    EXTREME = "with numbers that float16 cannot hold"
    OVERFLOW = "that came near overflow in a trial run"
    BESIDE = "beside those"


class Float16Plan:
    """The choice between float16 and float32 for each slot of a model.

    Args:
        chosen: The steps that may be converted, or None for all.
        asked: The steps that the user wants kept in float32.
        converts_io: Whether the model's inputs and outputs are converted too.
        peaks: The largest magnitudes that values were seen to reach.

    Attributes:
        float16_ports: The slots that are to hold float16.
        upcast_ports: Slots that read float32, from a weight that can be stored in float16 all the same.
        kept: The steps that stay in float32, each with the first reason that was found.
        masks: The constants whose huge numbers become `MASK`.
        float32_io: The inputs and outputs that were to be converted, but must not be.
    """

    def __init__(
        self,
        flow: Dataflow,
        chosen: Collection[Step] | None,
        asked: Collection[Step],
        converts_io: bool,
        peaks: Mapping[Value, float],
    ) -> None:
        self.flow = flow
        self.constants = ConstantRanges(flow)
        self.kept: dict[Step, KeepReason] = {}
        able = list(map(_float16_ports, flow.steps))
        for step, ports in zip(flow.steps, able, strict=True):
            if step in asked:
                self.kept[step] = KeepReason.ASKED
            elif chosen is not None and step not in chosen:
                self.kept[step] = KeepReason.NOT_CHOSEN
            elif _needs_float32(step, ports) and step.op_type not in SHAPE_READING:
                self.kept[step] = KeepReason.OPERATOR
        self._steering = self._keep_upstream(self._find_sizes()) | self._keep_angles()
        self._boxes = self._keep_boxes()
        self.masks: set[Value] = set()
        self._mask_steps: set[Step] = set()
        self._risks = self._keep_risky()
        self._overflowing = self._keep_overflowing(peaks)
        self._keep_followers()
        self.upcast_ports: set[Port] = set()
        self._keep_constant_sources()
        self.float16_ports = set().union(
            *(ports for step, ports in zip(flow.steps, able, strict=True) if step not in self.kept)
        )
        self.float32_io: list[str] = []
        if converts_io:
            self._convert_io()

    def _keep(self, steps: Iterable[Step], reason: KeepReason) -> None:
        for step in steps:
            self.kept.setdefault(step, reason)

    def _find_sizes(self) -> Iterator[Value]:
        """The values that end up as a size, a scale or an index. Casts to integers are kept on the way."""
        for step in self.flow.steps_of({*STEERING_SLOTS, *CASTING}):
            yield from filter(None, map(step.input, STEERING_SLOTS.get(step.op_type, ())))
            if step.op_type in CASTING and step.data and not step.makes:
                target = element_info(self.flow.element(step.site, step.node.outputs[0])).name
                if "int" in target:
                    self._keep([step], KeepReason.STEERING)
                    yield from step.data
                elif target not in ("bool", "float16"):
                    self._keep([step], KeepReason.OPERATOR)

    def _keep_angles(self) -> set[Value]:
        """Keep what computes or reads an angle. Gives the values behind the angles, like a time step."""
        steps = self.flow.steps_of(ANGLE_READING)
        self._keep(steps, KeepReason.STEERING)
        angles = {value for step in steps for value in step.data}
        return self._keep_upstream(angles) - angles

    def _keep_boxes(self) -> set[Value]:
        """Keep what decodes the boxes for an NMS, and what is done with them after it. Gives those values."""
        flow = self.flow
        todo = [value for step in flow.steps_of({"NonMaxSuppression"}) if (value := step.input(0))]
        boxes = set(todo)
        for goes_back in (True, False):
            while todo:
                value = todo.pop()
                for step in [flow.producers.get(value)] if goes_back else flow.readers[value]:
                    if step and step.op_type in BOX_HANDLING:
                        self._keep([step], KeepReason.STEERING)
                        values = step.data if goes_back else step.makes.values()
                        fresh = {value for value in values if not self.constants.is_fixed(value)} - boxes
                        boxes |= fresh
                        todo += fresh
            todo = list(boxes)
        return boxes

    def _keep_upstream(self, values: Iterable[Value]) -> set[Value]:
        """Keep what computes these values, back to the trained layers. Gives all the values on the way."""
        todo = list(values)
        passed = set(todo)
        while todo:
            step = self.flow.producers.get(todo.pop())
            if not step or (step.op_type in PRODUCTS and any(map(self.constants.is_learned, step.data))):
                continue
            self._keep([step], KeepReason.STEERING)
            if step.op_type not in RESCALING:
                fresh = set(step.data) - passed
                passed |= fresh
                todo += fresh
        return passed

    def _keep_risky(self) -> dict[Value, Risk]:
        """Keep the steps that the range analysis asks for, and settle the masks. Gives the risky values.

        A mask can be float16 only if every step on its way is. Otherwise it is a huge number like any other,
        which adds risks, and those may rule out more masks.
        """
        finder = MaskFinder(self.flow, self.constants)
        masks = [mask for mask in finder.find_masks() if self.kept.keys().isdisjoint(mask.steps)]
        while True:
            masked: set[Value | Step] = set()
            for mask in masks:
                masked.update(mask.constants, mask.steps)
            ranges = RangeAnalysis(self.flow, self.constants, masked)
            sound = [mask for mask in masks if not _meets_risk(mask, ranges, finder)]
            if len(sound) == len(masks):
                break
            masks = sound
        self.masks = {value for mask in masks for value in mask.constants}
        for step, risk in ranges.steps.items():
            self._keep([step], KeepReason[risk.name])
        self._mask_steps = {step for mask in masks for step in mask.steps}
        return ranges.values

    def _keep_overflowing(self, peaks: Mapping[Value, float]) -> set[Value]:
        """Keep the steps that make, move or read a value that was seen to be large. Gives those values."""
        producers = self.flow.producers
        todo = [value for value, peak in peaks.items() if peak > _NEAR_OVERFLOW]
        todo = [value for value in todo if producers[value] not in self._mask_steps]
        large = set(todo)
        while todo:
            value = todo.pop()
            readers = [step for step in self.flow.readers[value] if step.op_type not in SHAPE_READING]
            self._keep([producers[value], *readers], KeepReason.OVERFLOW)
            moved = {
                made for step in readers if step.op_type in RANGE_KEEPING for made in step.makes.values()
            }
            todo += moved - large
            large |= moved
        return large

    def _keep_followers(self) -> None:
        """Keep the `_FOLLOWING` steps whose inputs, apart from constants, all come from kept steps."""
        for step in self.flow.steps_of(_FOLLOWING):
            if step not in self._mask_steps:
                varying = [value for value in step.data if not self.constants.is_fixed(value)]
                if varying and all(self.flow.producers.get(value) in self.kept for value in varying):
                    self._keep([step], KeepReason.BESIDE)

    def _keep_constant_sources(self) -> None:
        """Let constants reach a kept step unrounded. Only large weights that float16 can hold are rounded."""
        for step in reversed(self.flow.steps):
            reason = self.kept.get(step)
            if not reason:
                continue
            is_for_range = reason is KeepReason.OVERFLOW or reason.name in Risk.__members__
            for port, value in step.reads.items():
                if is_for_range and step.op_type in PRODUCTS and self._is_ordinary_weight(step, value):
                    self.upcast_ports.add(port)
                elif self.constants.is_fixed(value) and (producer := self.flow.producers.get(value)):
                    self._keep([producer], reason if reason is KeepReason.ASKED else KeepReason.BESIDE)

    def _is_ordinary_weight(self, step: Step, value: Value) -> bool:
        is_in_range = value not in self._risks and value not in self.constants.too_small_for(step)
        return is_in_range and self.constants.is_large_weight(value)

    def _convert_io(self) -> None:
        """Convert the model's inputs and outputs, except for inputs that are sizes and outputs at risk."""
        model = self.flow.model
        graph, site = model.graph, main_site(model)
        fed = {info.name for info in required_inputs(model)}
        for slot, info in enumerate(graph.inputs):
            is_list = all(dim.size == 1 for dim in (dims_of(info.type) or ())[1:])
            is_size = is_list and (graph.id, info.name) in self._steering
            if info.name in fed and self.flow.element(site, info.name) == FLOAT:
                self._convert_io_slot(Port(graph.id, False, slot), info.name, is_size)
        staying = set(self.float32_io)
        for slot, name in enumerate(graph.output_names):
            if self.flow.element(site, name) == FLOAT:
                value = graph.id, name
                is_risky = self._risks.get(value, Risk.NONE) >= Risk.INTEGER or value in self._overflowing
                must_stay = is_risky or value in self._boxes or name in staying
                self._convert_io_slot(Port(graph.id, True, slot), name, must_stay)

    def _convert_io_slot(self, port: Port, name: str, must_stay: bool) -> None:
        if must_stay:
            self.float32_io.append(name)
        else:
            self.float16_ports.add(port)

    def list_out_of_range(self) -> list[str]:
        """The names of the constants that stay float32 because float16 cannot hold them."""
        own = self.constants.own
        return [
            name
            for (graph, name), sizes in own.items()
            if sizes.largest > LARGEST and (graph, name) not in self.masks
        ]


def _meets_risk(mask: Mask, ranges: RangeAnalysis, finder: MaskFinder) -> bool:
    """Whether a step on the mask's way also reads a risky value, and so has to stay in float32."""
    others = (value for step in mask.steps for value in step.data if value not in mask.values)
    return any(value in ranges.values and not finder.is_indicator(value) for value in others)


def _needs_float32(step: Step, able: Sequence[Port]) -> bool:
    """Whether the step's operator, its attributes or an unknown type rule out float16 in the `able` slots."""
    node = step.node
    if step.op_type == LINK:
        return not step.is_typed
    if not step.op_type or not step.is_typed or step.op_type in FLOAT32_ONLY:
        return True
    if step.op_type in TYPED_BY_ATTRIBUTE:
        is_old = step.opset < ANY_TYPE_CONSTANT_OPSET
        return any(attribute.reference for attribute in node.attributes) or (is_old and bool(step.makes))
    if step.op_type == "BatchNormalization" and (epsilon := node.attribute("epsilon")):
        return (epsilon.f or 0) < _SMALLEST_SAFE_EPSILON
    if step.op_type.startswith("Scatter") and (reduction := node.attribute("reduction")):
        return reduction.s != b"none"  # onnxruntime cannot add up scattered float16
    return bool(step.reads or step.makes) and not able


def _float16_ports(step: Step) -> list[Port]:
    """The step's float32 slots that can hold float16."""
    ports = [*step.reads, *step.makes]
    if not ports or step.op_type in _TAKING_ANY_TYPE:
        return ports
    node = step.node
    able = _float16_slots(step.op_type, step.opset, len(node.inputs), len(node.outputs))
    if len(able) == len(node.inputs) + len(node.outputs):
        return ports
    return [port for port in ports if (port.is_read, port.slot) in able]


@cache
def _float16_slots(op_type: str, opset: int, input_count: int, output_count: int) -> set[tuple[bool, int]]:
    """The slots that the schema allows to be float16, each as whether it is an input, and its number."""
    import onnx

    if not onnx.defs.has(op_type, opset):
        return set()
    schema = onnx.defs.get_schema(op_type, opset)
    able = {
        rule.type_param_str for rule in schema.type_constraints if "tensor(float16)" in rule.allowed_type_strs
    }
    inputs, outputs = _slot_types(schema.inputs, input_count), _slot_types(schema.outputs, output_count)
    if any(name in able and name not in inputs for name in outputs):
        return set()  # the schema does not say which type such an output takes
    steering = STEERING_SLOTS.get(op_type, ())
    read = {(True, slot) for slot, name in enumerate(inputs) if name in able and slot not in steering}
    return read | {(False, slot) for slot, name in enumerate(outputs) if name in able}


def _slot_types(parameters: Sequence[Any], count: int) -> list[str]:
    """The schema's type name for each of so many slots. The last parameter may be variadic."""
    if not parameters:
        return []
    return [parameters[min(slot, len(parameters) - 1)].type_str for slot in range(count)]
