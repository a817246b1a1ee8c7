"""Making a model give what its caller wants in the end: an embedding, classes or boxes."""

from dataclasses import dataclass, fields, replace

import numpy as np

from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.processing import pooling
from onnxgraft.model.edits.processing.detectors import LAYOUTS, find_detector
from onnxgraft.model.edits.processing.nms import NmsOptions, add_nms
from onnxgraft.model.edits.processing.output_tensors import OutputTensor, find_output_tensor, make_type
from onnxgraft.model.edits.processing.picture_inputs import list_picture_inputs
from onnxgraft.model.edits.processing.step_writer import (
    INDEXING_OPSET,
    StepWriter,
    raise_opset,
)
from onnxgraft.model.edits.processing.suggestions import ends_in_softmax
from onnxgraft.model.edits.support import step_descriptions
from onnxgraft.model.files.arrays import dtype_of
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import join_words
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Model, ValueInfo
from onnxgraft.model.graph.types import Dim, element_info, fixed_size
from onnxgraft.model.operators.element_types import FLOAT, INT64
from onnxgraft.model.operators.traits import (
    BROADCASTING,
    FULL_BROADCASTING_SINCE,
    NUMPY_BROADCASTING_SINCE,
    SOFTMAX_ONE_AXIS_SINCE,
    Operators,
)

BOX_FORMATS = ("centre", "corners")
_NMS_FIELDS = {
    "iou",
    "score",
    "boxes",
    "scores",
    "layout",
    "objectness",
    "box_format",
    "relative",
    "max_per_class",
}
_K_AS_INPUT = 10  # an opset
_LEAST_NORM = 1e-12  # as in PyTorch
_AXES_KEEPING = BROADCASTING | Operators(
    "Cast DequantizeLinear Identity QuantizeLinear Relu Sigmoid Softmax Tanh"
)


@dataclass(frozen=True, kw_only=True)
class Postprocess(ModelPass):
    """Add steps behind an output, in the order of the fields. The result takes the output's name and place.

    Args:
        output: By default the first.
        last_token: Of batch × tokens × features, keep the last token that is not padding.
        mean_pool: Average the tokens that are not padding.
        mask: The input that marks the tokens. By default it is found.
        normalize: Scale to an L2 norm of 1.
        top_k: Give so many of the best values, and then their indices as `<output>_indices`.
        axis: That of the classes or features. By default the last, or the channels of a map.
        nms: Instead of those steps, give `boxes`, `scores`, `classes` and `images`, best first.
        iou: A box is dropped if it overlaps a better one of its class by more.
        score: A box needs more than this.
        boxes: With `scores`, separate outputs in place of a YOLO head. By default they are found.
        layout: Whether the boxes are the head's `columns` or its `rows`. By default it is found.
        objectness: Whether the head's fifth number multiplies its scores. By default it is found.
        box_format: `centre` and size, the default for a head, or `corners`, that for separate outputs.
        relative: The model's boxes go from 0 to 1, and are turned into pixels.
    """

    output: str = ""
    last_token: bool = False
    mean_pool: bool = False
    mask: str = ""
    normalize: bool = False
    softmax: bool = False
    argmax: bool = False
    top_k: int | None = None
    axis: int | None = None
    nms: bool = False
    iou: float = 0.45
    score: float = 0.25
    boxes: str = ""
    scores: str = ""
    layout: str = ""
    objectness: bool | None = None
    box_format: str = ""
    relative: bool = False
    max_per_class: int | None = None

    def transform(self, model: Model) -> Result:
        self._refuse_conflicts()
        needs_indexing = self.nms or self.last_token or self.mean_pool
        least_opset = FULL_BROADCASTING_SINCE if self.normalize else NUMPY_BROADCASTING_SINCE
        raised = raise_opset(model, INDEXING_OPSET if needs_indexing else least_opset)
        return raised.followed_by(self._add_nms(raised.model) if self.nms else self._add_steps(raised.model))

    def describe(self) -> str:
        return f"Add {join_words(self._list_steps() or ['post-processing'])}"

    def _list_steps(self) -> list[str]:
        steps = {
            "the last token": self.last_token,
            "mean pooling": self.mean_pool,
            "L2 normalisation": self.normalize,
            "softmax": self.softmax,
            "argmax": self.argmax,
            f"top-{self.top_k}": self.top_k is not None,
            "NMS": self.nms,
        }
        return [step for step, is_wanted in steps.items() if is_wanted]

    def _refuse_conflicts(self) -> None:
        given = {field.name for field in fields(self) if getattr(self, field.name) != field.default}
        given -= {"force", "output", "nms"}
        if idle := sorted(given - _NMS_FIELDS if self.nms else given & _NMS_FIELDS):
            flag = f"--{idle[0].replace('_', '-')}"
            raise EditError(f"{flag} does not go with --nms." if self.nms else f"{flag} needs --nms.")
        if not self._list_steps():
            raise EditError(
                "Nothing to add. "
                "Give --last-token, --mean-pool, --normalize, --softmax, --argmax, --top-k or --nms."
            )
        if self.last_token and self.mean_pool:
            raise EditError("Take either the last token or the mean of all, not both.")
        if self.argmax and self.top_k is not None:
            raise EditError("Take either the argmax or the top k, not both.")
        if self.mask and not self.last_token and not self.mean_pool:
            raise EditError("--mask needs --last-token or --mean-pool.")

    def _add_nms(self, model: Model) -> Result:
        if not 0 <= self.iou <= 1 or not 0 <= self.score <= 1:
            raise EditError("The IoU and the least score must be from 0 to 1.")
        if self.max_per_class is not None and not 0 < self.max_per_class < 2**31:
            raise EditError("The most boxes of a class must be from 1 to 2 billion.")
        for title, text, choices in (
            ("layout", self.layout, LAYOUTS),
            ("box format", self.box_format, BOX_FORMATS),
        ):
            if text not in ("", *choices):
                raise EditError(f"The {title} is {' or '.join(choices)}, not {text!r}.")
        detector = find_detector(model, self.output, self.boxes, self.scores, self.layout, self.objectness)
        is_centred = self.box_format == "centre" if self.box_format else detector.is_head
        options = NmsOptions(self.iou, self.score, self.max_per_class, is_centred, self.relative)
        return add_nms(model, detector, options)

    def _add_steps(self, model: Model) -> Result:
        output = find_output_tensor(model, self.output)
        if not output.is_float and (self.mean_pool or self.normalize or self.softmax):
            raise EditError(f"{output}, but pooling, normalising and softmax need floats.")
        steps = _Steps(model, output)
        if self.last_token or self.mean_pool:
            steps.pool(self.mask, takes_mean=self.mean_pool)
        if self.normalize or self.softmax or self.argmax or self.top_k is not None:
            steps.choose_axis(self.axis)
        if self.normalize:
            steps.normalize()
        if self.softmax:
            steps.softmax(is_first=not self.normalize)
        if self.argmax:
            steps.argmax()
        if self.top_k is not None:
            steps.top_k(self.top_k)
        return steps.close(join_words(self._list_steps()))


class _Steps:
    """A chain of nodes behind one output, with the type of its last value."""

    def __init__(self, model: Model, output: OutputTensor) -> None:
        self._model, self._output = model, output
        self._writer = StepWriter(model, "postprocess")
        self._inner = self._value = self._writer.set_aside(output.name, "raw")
        self._element = self._final_element = output.element
        self._dims, self._axis = list(output.dims), 0
        self._indices = ""
        self._remarks: list[str] = []
        self._warnings: list[str] = []

    def _widen(self) -> None:
        """Go on in float32 from a narrower type, in which sums overflow and close scores become equal."""
        if element_info(self._element).bits < 32:
            self._value, self._element = self._writer.cast(self._value, self._element, FLOAT), FLOAT

    def pool(self, mask_name: str, *, takes_mean: bool) -> None:
        if len(self._dims) != 3:
            raise EditError(f"{self._output}, but a sequence is batch × tokens × features.")
        mask = pooling.find_mask(self._model, self._output, mask_name)
        if mask:
            self._remarks.append(f"without the padding that {mask.name!r} marks")
        elif len(list_picture_inputs(self._model)) < len(required_inputs(self._model)):
            self._warnings.append(
                f"No input is a mask for {self._output.name!r}, so padding counts as tokens."
            )
        if takes_mean:
            self._widen()
            self._value = pooling.write_mean(self._writer, self._value, self._element, mask)
        else:
            self._value = pooling.write_last_token(self._writer, self._value, mask)
        del self._dims[1]

    def choose_axis(self, axis: int | None) -> None:
        rank = len(self._dims)
        if axis is None:
            axis = 1 if rank > 3 and not _has_channels_last(self._model, self._output) else -1
        if not -rank <= axis < rank:
            raise EditError(f"There is no axis {axis} in {make_type(self._final_element, *self._dims)}.")
        self._axis = axis % rank
        if fixed_size(self._dims[self._axis]) == 1:
            raise EditError(
                f"{self._output}, with just one number along axis {self._axis}, so every result would be "
                "the same. Give another axis with --axis."
            )
        if rank > 2:
            self._remarks.append(f"along axis {self._axis}")
        self._widen()

    def normalize(self) -> None:
        norm = self._writer.add_with_axes("ReduceL2", self._value, [self._axis], keepdims=1)
        norm = self._writer.add("Max", norm, np.array(_LEAST_NORM, dtype_of(self._element)))
        self._value = self._writer.add("Div", self._value, norm)

    def softmax(self, *, is_first: bool) -> None:
        if is_first and ends_in_softmax(self._model, self._output.name):
            self._warnings.append(
                f"{self._output.name!r} comes from a Softmax already. A second one flattens it."
            )
        add, last = self._writer.add, len(self._dims) - 1
        if self._axis == last or self._writer.opset >= SOFTMAX_ONE_AXIS_SINCE:
            self._value = add("Softmax", self._value, axis=self._axis)
            return
        order = list(range(last + 1))
        order[self._axis], order[last] = last, self._axis
        shares = add("Softmax", add("Transpose", self._value, perm=order), axis=last)
        self._value = add("Transpose", shares, perm=order)

    def argmax(self) -> None:
        self._value = self._writer.add("ArgMax", self._value, axis=self._axis, keepdims=0)
        self._element = self._final_element = INT64
        del self._dims[self._axis]

    def top_k(self, count: int) -> None:
        most = fixed_size(self._dims[self._axis]) or 2**31
        if not 0 < count <= most:
            raise EditError(f"{self._output}, so k must be from 1 to {most:,}.")
        if self._writer.opset >= _K_AS_INPUT:
            outputs = self._writer.add_node("TopK", [self._value, [count]], [None, None], axis=self._axis)
        else:
            outputs = self._writer.add_node("TopK", [self._value], [None, None], axis=self._axis, k=count)
        self._value, self._indices = outputs
        self._dims[self._axis] = Dim(count)

    def close(self, steps: str) -> Result:
        writer, name = self._writer, self._output.name
        writer.name_value(writer.cast(self._value, self._element, self._final_element), name)
        type_, done = make_type(self._final_element, *self._dims), ", ".join([steps, *self._remarks])
        outputs = [
            step_descriptions.add_line(replace(self._output.info, type=type_), f"After {done}.", self._inner)
        ]
        summary = [f"{name!r} is {type_}, after {done}."]
        if self._indices:
            indices = ValueInfo(
                FreshNames(writer.model).take(f"{name}_indices"), make_type(INT64, *self._dims)
            )
            writer.name_value(self._indices, indices.name)
            outputs.append(indices)
            summary.append(f"Its indices are {indices.name!r}.")
        writer.replace_outputs({self._inner: outputs})
        return Result(writer.close(), self._warnings, summary)


def _has_channels_last(model: Model, output: OutputTensor) -> bool:
    """Whether a map has its classes last, going by the node that last arranged its axes, or by its sizes."""
    producers, name, passed = index_of(model.graph).producers, output.name, set()
    while name in producers and name not in passed:
        passed.add(name)
        node = producers[name][0]
        if node.is_op("Transpose") and (order := node.attribute("perm")):
            return order.ints[-1:] == (1,)
        if node.is_op("MatMul") or node.is_op("Conv"):
            return node.is_op("MatMul")
        if node not in _AXES_KEEPING:
            break
        name = next((read for read in node.inputs if read in producers), "")
    first, middle, last = (output.sizes[axis] for axis in (1, 2, -1))
    return first == middle != last
