"""Carrying out a float16 plan: converters are Casts, and weights are converted only as they are saved."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxgraft.model.edits.passes.precision.cast_scheme import CastScheme
from onnxgraft.model.edits.passes.precision.constant_ranges import MASK, float_chunks
from onnxgraft.model.edits.passes.precision.dataflow import Port, Value
from onnxgraft.model.edits.passes.precision.float16_plan import Float16Plan
from onnxgraft.model.files.arrays import raw_elements
from onnxgraft.model.files.storage_plan import with_data
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import replace_if_changed
from onnxgraft.model.graph.records import Tensor
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.operators.element_types import FLOAT, FLOAT16


class Float16Casts(CastScheme):
    """The scheme for float16. Its types are the element types float32 and float16."""

    original = FLOAT

    def __init__(self, plan: Float16Plan) -> None:
        self._plan = plan

    def covers(self, site: Site, name: str) -> bool:
        return self._plan.flow.element(site, name) == FLOAT

    def type_at(self, port: Port) -> int:
        return FLOAT16 if port in self._plan.float16_ports else FLOAT

    def stored_type_for(self, port: Port) -> int:
        return FLOAT16 if port in self._plan.upcast_ports else self.type_at(port)

    def convert_constant(self, value: Value, tensor: Tensor, type_: int) -> Tensor:
        data = _Float16Data(raw_elements(tensor), tensor.byte_size // 2, value in self._plan.masks)
        return replace_if_changed(with_data(tensor, data), element=FLOAT16)


@dataclass(frozen=True, eq=False)
class _Float16Data(wire.Payload):
    """Float32 data that is converted as it is read. A mask's huge numbers become `MASK`."""

    source: bytes | wire.Payload
    size: int
    is_mask: bool

    def chunks(self) -> Iterator[bytes]:
        import numpy as np

        for values in float_chunks(self.source):
            if self.is_mask:
                values = np.where(np.isfinite(values), values.clip(-MASK, MASK), values)
            yield values.astype("<f2").tobytes()
