"""What a model seems to be for, so that a form can open filled in. It infers and runs nothing."""

import json
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from onnxgraft.model.edits.processing.detectors import COCO_HEADS
from onnxgraft.model.edits.processing.picture_inputs import list_picture_inputs
from onnxgraft.model.edits.processing.presets import PRESETS
from onnxgraft.model.edits.support import step_descriptions
from onnxgraft.model.execution.class_scores import IMAGENET_CLASSES
from onnxgraft.model.execution.input_usage import name_matches
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.records import Model, ValueInfo
from onnxgraft.model.graph.types import dims_of, fixed_size

_LEAST_CANDIDATES = 1000  # of a detector
_LEAST_VOCABULARY = 1000


class Task(Enum):
    CLASSES = auto()
    EMBEDDING = auto()
    NEXT_TOKEN = auto()
    BOXES = auto()


def suggest_task(model: Model, output: str = "") -> Task:
    """The likeliest use of an output, by default the first."""
    info = _find_output(model, output)
    sizes = _list_sizes(info) if info else []
    if not info or len(sizes) != 3:
        return Task.CLASSES
    if list_picture_inputs(model) and _is_detector(model, info):
        return Task.BOXES
    if not name_matches(info.name, "logits?|softmax|probs?"):
        return Task.EMBEDDING
    is_generating = not list_picture_inputs(model) and (sizes[2] or 0) >= _LEAST_VOCABULARY
    return Task.NEXT_TOKEN if is_generating else Task.CLASSES


def suggest_preset(model: Model, folder: Path) -> str:
    """The name of the likeliest preset for a model in this folder, or nothing."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return _match_preset(json.loads((folder / "preprocessor_config.json").read_bytes()))
    if any("vit" in tensor.name.split(".") for tensor in model.graph.initializers):
        return "inception"  # Hugging Face's ViT, whose pictures go from -1 to 1
    info = _find_output(model, "")
    if not info:
        return ""
    has_head = len(model.graph.outputs) == 1 and suggest_task(model) is Task.BOXES
    if _is_from_ultralytics(model, "detect|segment|pose|obb") or has_head:
        return "yolo"
    if any(step_descriptions.find_line(output, step_descriptions.BOXES) for output in model.graph.outputs):
        return "yolo"
    has_classes = any(size in IMAGENET_CLASSES for size in _list_sizes(info)[1:2])
    is_planar = any(not picture.has_channels_last for picture in list_picture_inputs(model)[:1])
    return "imagenet" if has_classes and is_planar and not _is_from_ultralytics(model, "classify") else ""


def _match_preset(config: dict[str, Any]) -> str:
    """The preset that does what the settings of a Hugging Face image processor say, or nothing."""
    if not config.get("do_normalize", True):
        return ""
    crops = bool(config.get("do_center_crop") or config.get("crop_pct"))
    numbers = _round_channels(config["image_mean"], config["image_std"])
    for name, preset in PRESETS.items():
        is_fitted_alike = bool(preset.crop_share) == crops and not preset.letterbox
        if is_fitted_alike and _round_channels(preset.mean, preset.std) == numbers:
            return name
    return ""


def _round_channels(*lists: Sequence[float]) -> list[list[float]]:
    """Each list for three channels, as one number stands for all."""
    return [[round(number, 3) for number in [*numbers] * 3][:3] for numbers in lists]


def ends_in_softmax(model: Model, output: str = "") -> bool:
    info = _find_output(model, output)
    producers = index_of(model.graph).producers.get(info.name, ()) if info else ()
    return any(node.is_op("Softmax") for node in producers)


def _find_output(model: Model, name: str) -> ValueInfo | None:
    return next((info for info in model.graph.outputs if name in ("", info.name)), None)


def _list_sizes(info: ValueInfo) -> list[int | None]:
    return list(map(fixed_size, dims_of(info.type) or ()))


def _is_from_ultralytics(model: Model, tasks: str) -> bool:
    return any(entry.key == "task" and name_matches(entry.value, tasks) for entry in model.metadata)


def _is_detector(model: Model, info: ValueInfo) -> bool:
    if _is_from_ultralytics(model, "detect|segment|pose"):
        return True
    if any(4 in _list_sizes(output)[1:] for output in model.graph.outputs):
        return True
    is_sequence = name_matches(info.name, "hidden|features?|embeds|embeddings?|logits?|softmax")
    has_candidates = any((size or 0) >= _LEAST_CANDIDATES or size in COCO_HEADS for size in _list_sizes(info))
    return not is_sequence and (has_candidates or list_picture_inputs(model)[0].fitting.letterbox)
