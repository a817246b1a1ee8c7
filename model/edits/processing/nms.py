"""Non-maximum suppression: from a detector's candidates to a list of boxes, best first."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.processing.detectors import Detector
from onnxgraft.model.edits.processing.fitting import Fitter
from onnxgraft.model.edits.processing.output_tensors import make_type
from onnxgraft.model.edits.processing.picture_inputs import find_picture_input, list_picture_inputs
from onnxgraft.model.edits.processing.step_writer import StepWriter
from onnxgraft.model.edits.support import step_descriptions
from onnxgraft.model.graph.formatting import quote_list
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Model, ValueInfo
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.graph.types import Dim
from onnxgraft.model.operators.element_types import FLOAT, INT64

_NO_LIMIT = 2**31 - 1


class _Output(NamedTuple):
    name: str
    spare_name: str  # for when an input or another output has the name. YOLO's input is `images`.
    element: int
    sentence: str


_OUTPUTS = (
    _Output("boxes", "nms_boxes", FLOAT, step_descriptions.BOXES),
    _Output("scores", "nms_scores", FLOAT, "The score of each box, best first."),
    _Output("classes", "nms_classes", INT64, "The class of each box."),
    _Output("images", "image_indices", INT64, "The place in the batch of each box's picture."),
)


class NmsOptions(NamedTuple):
    iou: float
    score: float
    max_per_class: int | None
    is_centred: bool
    is_relative: bool


def add_nms(model: Model, detector: Detector, options: NmsOptions) -> Result:
    """Put the four outputs of NMS in the place of the detector's."""
    writer = StepWriter(model, "postprocess")
    sources = detector.boxes.name, detector.scores.name
    names, own_values = _make_room(writer, sources)
    boxes, scores = (own_values.get(name, name) for name in sources)
    candidates = _write_candidates(writer, detector, boxes, scores)
    corners = _write_corners(writer, candidates[0]) if options.is_centred else candidates[0]
    values = _write_selection(writer, corners, candidates[1], detector.classes, options)

    pixels = "the network's pixels"
    if options.is_relative or list_picture_inputs(model):
        picture = find_picture_input(model)
        fitter = Fitter(writer, picture.fitting, picture.name, picture.height_axis)
        if options.is_relative:
            values[0] = fitter.to_pixels(values[0])
        if picture.fitting.takes_any_size:
            values[0], pixels = fitter.map_back(values[0]), "the pixels of the picture as it is fed"

    count = writer.new_symbol("detections")
    old_outputs, outputs = main_site(model).index.outputs, []
    for output, name, value in zip(_OUTPUTS, names, values, strict=True):
        dims = (count, Dim(4)) if output is _OUTPUTS[0] else (count,)
        info = replace(old_outputs.get(name) or ValueInfo(name), type=make_type(output.element, *dims))
        outputs.append(step_descriptions.add_line(info, output.sentence, own_values.get(name, "")))
        writer.name_value(value, name)
    writer.replace_outputs({scores: [], boxes: outputs})
    summary = [detector.describe(), f"The outputs are {quote_list(names)}, with corners in {pixels}."]
    warnings = [
        f"The model has another {output.name!r}, so that output is called {name!r}."
        for output, name in zip(_OUTPUTS[:3], names, strict=False)
        if name != output.name
    ]
    if detector.spare_numbers:
        warnings.append(f"The {detector.spare_numbers:,} numbers after each box's scores are left out.")
    return Result(writer.close(), warnings, summary)


def _make_room(writer: StepWriter, replaced: tuple[str, str]) -> tuple[list[str], dict[str, str]]:
    """The outputs' names, and the new name of each inner value that had one of them."""
    index = main_site(writer.model).index
    names, own_values = [], {}
    for output in _OUTPUTS:
        name = output.name
        if name in index.inputs or (name in index.outputs and name not in replaced):
            name = FreshNames(writer.model).take(output.spare_name)
        elif index.defines(name):
            own_values[name] = writer.set_aside(name, "raw")
        names.append(name)
    return names, own_values


def _write_candidates(writer: StepWriter, detector: Detector, boxes: str, scores: str) -> tuple[str, str]:
    """Bring them into the form that ONNX takes: batch × boxes × 4, and batch × classes × boxes."""
    boxes = writer.cast(boxes, detector.boxes.element, FLOAT)
    if detector.is_head:
        head, axis = boxes, 2 if detector.has_boxes_in_rows else 1
        first_score = 4 + detector.has_objectness
        boxes = writer.slice(head, 0, 4, axis)
        scores = writer.slice(head, first_score, first_score + detector.classes, axis)
        if detector.has_objectness:
            scores = writer.add("Mul", scores, writer.slice(head, 4, 5, axis))
    else:
        scores = writer.cast(scores, detector.scores.element, FLOAT)
        if len(detector.boxes.dims) == 4:
            boxes = writer.add_with_axes("Squeeze", boxes, [2])
        if len(detector.scores.dims) == 2:
            scores = writer.add_with_axes("Unsqueeze", scores, [1])
    if not detector.has_boxes_in_rows:
        boxes = writer.add("Transpose", boxes, perm=[0, 2, 1])
    if detector.has_scores_in_rows:
        scores = writer.add("Transpose", scores, perm=[0, 2, 1])
    return boxes, scores


def _write_corners(writer: StepWriter, boxes: str) -> str:
    centres, halves = writer.slice(boxes, 0, 2, 2), writer.add("Mul", writer.slice(boxes, 2, 4, 2), 0.5)
    return writer.add(
        "Concat", writer.add("Sub", centres, halves), writer.add("Add", centres, halves), axis=2
    )


def _write_selection(
    writer: StepWriter, boxes: str, scores: str, classes: int, options: NmsOptions
) -> list[str]:
    """The boxes, scores, classes and pictures that are kept. A box counts for its best class only."""
    add = writer.add
    if classes > 1:
        is_best = add("Equal", add("ArgMax", scores, axis=1), np.arange(classes, dtype=np.int64)[:, None])
        scores = add("Where", is_best, scores, -1.0)
    limits = [options.max_per_class or _NO_LIMIT], [float(options.iou)], [float(options.score)]
    kept = add("NonMaxSuppression", boxes, scores, *limits)  # rows of a picture, a class and a box
    best, order = writer.add_node(
        "TopK", [add("GatherND", scores, kept), writer.sizes(kept, 0)], [None, None], axis=0
    )
    kept = add("Gather", kept, order)
    corners = add("GatherND", boxes, add("Gather", kept, [0, 2], axis=1))
    return [corners, best, add("Gather", kept, 1, axis=1), add("Gather", kept, 0, axis=1)]
