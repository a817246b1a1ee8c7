"""An ONNX model as frozen records, one class for each protobuf message.

Versions of a model share every record that an edit left alone, so `is` tells whether something changed.
Names cannot serve as identities, because real files have nameless nodes and repeated names. Instead, nodes,
graphs, inputs and outputs have an `id`, which `dataclasses.replace` keeps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxgraft.model.graph.codec import map_shared, replace_if_changed
from onnxgraft.model.graph.record_class import Record, proto_field, record_class
from onnxgraft.model.graph.types import Type, element_info, tensor_type
from onnxgraft.model.graph.wire import FIXED32, LENGTH_DELIMITED, VARINT, Payload

new_id = itertools.count(1).__next__

FunctionKey = tuple[str, str, str]  # domain, name, overload
EXTERNAL = 1  # TensorProto.DataLocation


def domain_key(domain: str) -> str:
    """The domain in one spelling: the standard domain is "" whether or not it is written "ai.onnx"."""
    return "" if domain == "ai.onnx" else domain


@record_class
class Entry(Record):
    """A key and its value (StringStringEntryProto)."""

    SHARED_BELOW = 16384  # exporters give many nodes the same stack trace

    key: str = proto_field(1, "")
    value: str = proto_field(2, "")


@record_class
class Opset(Record):
    domain: str = proto_field(1, "")
    version: int = proto_field(2, 0)


@record_class
class Tensor(Record):
    LIST_TAGS = (6 << 3 | LENGTH_DELIMITED,)  # strings

    name: str = proto_field(8, "")
    element: int = proto_field(2, 0)
    dims: tuple[int, ...] = proto_field(1, ())
    raw_data: bytes | Payload | None = proto_field(9, None)
    external_data: tuple[Entry, ...] = proto_field(13, ())
    data_location: int = proto_field(14, 0)
    # The bytes that `external_data` pointed to when the model was opened. They stay with the tensor.
    external_payload: Payload | None = None
    doc: str = proto_field(12, "")
    metadata: tuple[Entry, ...] = proto_field(16, ())
    strings: Sequence[bytes] = proto_field(6, ())  # a tuple, or a `LongList`

    @property
    def type(self) -> Type:
        return tensor_type(self.element, self.dims)

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def byte_size(self) -> int:
        """The size of the elements as raw data."""
        return max(0, (self.count * element_info(self.element).bits + 7) // 8)


@record_class
class SparseTensor(Record):
    values: Tensor | None = proto_field(1, None)
    indices: Tensor | None = proto_field(2, None)
    dims: tuple[int, ...] = proto_field(3, ())

    @property
    def name(self) -> str:
        return self.values.name if self.values else ""

    @property
    def element(self) -> int:
        return self.values.element if self.values else 0

    @property
    def type(self) -> Type:
        return tensor_type(self.element, self.dims)

    @property
    def count(self) -> int:
        return self.values.count if self.values else 0

    @property
    def byte_size(self) -> int:
        return sum(part.byte_size for part in (self.values, self.indices) if part)


Weight = Tensor | SparseTensor  # an initializer, or a tensor in an attribute


@record_class
class ValueInfo(Record):
    name: str = proto_field(1, "")
    type: Type | None = proto_field(2, None)
    doc: str = proto_field(3, "")
    metadata: tuple[Entry, ...] = proto_field(4, ())
    id: int = field(default_factory=new_id)


@record_class
class Attribute(Record):
    LIST_TAGS = (7 << 3 | FIXED32, 8 << 3 | VARINT, 9 << 3 | LENGTH_DELIMITED)  # floats, ints and strings
    KEPT_ITEMS = 256  # as many as the inspector shows, which never reads a file
    SHARED_BELOW = 200

    name: str = proto_field(1, "")
    kind: int = proto_field(20, 0)
    f: float | None = proto_field(2, None)
    i: int | None = proto_field(3, None)
    s: bytes | None = proto_field(4, None)
    t: Tensor | None = proto_field(5, None)
    g: Graph | None = proto_field(6, None)
    # Each of these three is a tuple, or a `LongList`.
    floats: Sequence[float] = proto_field(7, ())
    ints: Sequence[int] = proto_field(8, ())
    strings: Sequence[bytes] = proto_field(9, ())
    tensors: tuple[Tensor, ...] = proto_field(10, ())
    graphs: tuple[Graph, ...] = proto_field(11, ())
    tp: Type | None = proto_field(14, None)
    type_protos: tuple[Type, ...] = proto_field(15, ())
    reference: str = proto_field(21, "")  # `ref_attr_name`: the function's attribute that gives the value
    sparse_tensor: SparseTensor | None = proto_field(22, None)
    sparse_tensors: tuple[SparseTensor, ...] = proto_field(23, ())

    def is_shareable(self) -> bool:
        return not self.g and not self.graphs

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.g, *self.graphs) if self.g else self.graphs


@record_class
class Sharding(Record):
    """How a value is split over devices (ShardingSpecProto). Only the value's name matters here."""

    name: str = proto_field(1, "")


@record_class
class DeviceConfiguration(Record):
    """A node's part in a multi-device configuration (NodeDeviceConfigurationProto)."""

    shardings: tuple[Sharding, ...] = proto_field(2, ())


@record_class
class Node(Record):
    """An operator applied to values. An empty name among the inputs or outputs is an omitted slot."""

    op_type: str = proto_field(4, "")
    inputs: tuple[str, ...] = proto_field(1, ())
    outputs: tuple[str, ...] = proto_field(2, ())
    name: str = proto_field(3, "")
    attributes: tuple[Attribute, ...] = proto_field(5, ())
    doc: str = proto_field(6, "")
    domain: str = proto_field(7, "")
    overload: str = proto_field(8, "")
    metadata: tuple[Entry, ...] = proto_field(9, ())
    devices: tuple[DeviceConfiguration, ...] = proto_field(10, ())
    id: int = field(default_factory=new_id)

    @property
    def key(self) -> FunctionKey:
        """The node's full operator name. It equals the `key` of the local function that the node calls."""
        return domain_key(self.domain), self.op_type, self.overload

    def is_op(self, op_type: str) -> bool:
        """Whether the node has this operator of the standard domain."""
        return self.op_type == op_type and not domain_key(self.domain)

    def attribute(self, name: str) -> Attribute | None:
        for attribute in self.attributes:
            if attribute.name == name:
                return attribute
        return None

    def bodies(self) -> Iterator[tuple[str, Graph]]:
        """The graphs in the node's attributes, each after the name of its attribute."""
        for attribute in self.attributes:
            if attribute.g or attribute.graphs:
                yield from ((attribute.name, body) for body in attribute.bodies)

    def with_bodies(self, change: Callable[[Graph], Graph]) -> Node:
        """Apply `change` to each of the node's bodies. Returns the same node if none changed."""

        def change_bodies(attribute: Attribute) -> Attribute:
            if not attribute.bodies:
                return attribute
            single = attribute.g and change(attribute.g)
            return replace_if_changed(attribute, g=single, graphs=map_shared(attribute.graphs, change))

        return replace_if_changed(self, attributes=map_shared(self.attributes, change_bodies))

    def __str__(self) -> str:
        if self.name:
            return f"{self.op_type} {self.name!r}"
        output = next(filter(None, self.outputs), None)
        return f"the {self.op_type} that makes {output!r}" if output else f"a nameless {self.op_type}"


@record_class
class Annotation(Record):
    """The names of the scale and zero point of a quantized value (TensorAnnotation)."""

    name: str = proto_field(1, "")
    parameters: tuple[Entry, ...] = proto_field(2, ())


class GraphId:
    """The identity that all versions of one graph share. It also caches results for the latest versions."""

    __slots__ = ("indexes", "inferred")

    def __init__(self) -> None:
        self.indexes: tuple[Any, ...] = ()
        self.inferred: tuple[Any, ...] = ()


@record_class
class Graph(Record):
    name: str = proto_field(2, "")
    nodes: tuple[Node, ...] = proto_field(1, ())
    inputs: tuple[ValueInfo, ...] = proto_field(11, ())
    outputs: tuple[ValueInfo, ...] = proto_field(12, ())
    initializers: tuple[Tensor, ...] = proto_field(5, ())
    sparse_initializers: tuple[SparseTensor, ...] = proto_field(15, ())
    value_info: tuple[ValueInfo, ...] = proto_field(13, ())
    annotations: tuple[Annotation, ...] = proto_field(14, ())
    doc: str = proto_field(10, "")
    metadata: tuple[Entry, ...] = proto_field(16, ())
    id: GraphId = field(default_factory=GraphId)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(info.name for info in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(info.name for info in self.outputs)

    @property
    def weights(self) -> tuple[Weight, ...]:
        return (*self.initializers, *self.sparse_initializers)


@record_class
class Function(Graph):
    """A local function. It is a `Graph` with other field numbers, so that every edit works inside it."""

    name: str = proto_field(1, "")
    nodes: tuple[Node, ...] = proto_field(7, ())
    inputs: tuple[ValueInfo, ...] = proto_field(4, (), bare_name=True)
    outputs: tuple[ValueInfo, ...] = proto_field(5, (), bare_name=True)
    value_info: tuple[ValueInfo, ...] = proto_field(12, ())
    doc: str = proto_field(8, "")
    metadata: tuple[Entry, ...] = proto_field(14, ())
    parameters: tuple[str, ...] = proto_field(6, ())  # the names of its attributes without a default
    defaults: tuple[Attribute, ...] = proto_field(11, ())  # its attributes with a default
    opsets: tuple[Opset, ...] = proto_field(9, ())
    domain: str = proto_field(10, "")
    overload: str = proto_field(13, "")
    # A FunctionProto has none of these fields, so they stay empty.
    initializers: tuple[Tensor, ...] = ()
    sparse_initializers: tuple[SparseTensor, ...] = ()
    annotations: tuple[Annotation, ...] = ()

    @property
    def key(self) -> FunctionKey:
        return domain_key(self.domain), self.name, self.overload


class FunctionTable:
    """Finds a model's functions by their keys. Versions of a model with the same functions share one."""

    def __init__(self, functions: tuple[Function, ...] = ()) -> None:
        self.functions = functions

    def definitions(self, key: FunctionKey) -> list[Function]:
        """The functions with this key, in the model's order. Only a broken model has several."""
        return [self.functions[position] for position in self._positions.get(key, ())]

    def with_function(self, old: Function, new: Function) -> FunctionTable:
        """The table with one function replaced. Unless its key changes, the others are not read again."""
        functions = list(self.functions)
        for position in self._positions.get(old.key, ()):
            if functions[position] is old:
                functions[position] = new
        table = FunctionTable(tuple(functions))
        if new.key == old.key:
            table._positions = self._positions
        return table

    @cached_property
    def _positions(self) -> dict[FunctionKey, list[int]]:
        positions: dict[FunctionKey, list[int]] = {}
        for position, function in enumerate(self.functions):
            positions.setdefault(function.key, []).append(position)
        return positions


@record_class
class Training(Record):
    """The graphs that train the model (TrainingInfoProto)."""

    initialization: Graph | None = proto_field(1, None)
    algorithm: Graph | None = proto_field(2, None)
    initialization_bindings: tuple[Entry, ...] = proto_field(3, ())
    update_bindings: tuple[Entry, ...] = proto_field(4, ())


@dataclass(frozen=True, slots=True, eq=False)
class UnfitNode:
    """A node that counts on sizes which the inputs no longer have. See `analysis/checks/unfit_nodes.py`."""

    node: Node
    reason: str
    sizes: frozenset[object]  # what was known of its inputs
    sound_at: tuple[object, ...]  # the sizes of the model's inputs at which it is right


NO_GRAPH = Graph()  # stands in for a graph that the file lacks


@record_class
class Model(Record):
    """An immutable ONNX model whose weights stay on disk. Safe to read from any thread."""

    graph: Graph = proto_field(7, NO_GRAPH)
    ir_version: int = proto_field(1, 0)
    opsets: tuple[Opset, ...] = proto_field(8, ())
    functions: tuple[Function, ...] = proto_field(25, ())
    producer: str = proto_field(2, "")
    producer_version: str = proto_field(3, "")
    domain: str = proto_field(4, "")
    version: int = proto_field(5, 0)
    doc: str = proto_field(6, "")
    metadata: tuple[Entry, ...] = proto_field(14, ())
    training: tuple[Training, ...] = proto_field(20, ())
    # The main graph as it was opened. Its inputs and outputs match the current ones by id.
    opened: Graph = NO_GRAPH
    unfit_nodes: tuple[UnfitNode, ...] = ()  # never saved
    function_table: FunctionTable = field(default_factory=FunctionTable)

    def __post_init__(self) -> None:
        if self.function_table.functions is not self.functions:
            object.__setattr__(self, "function_table", FunctionTable(self.functions))

    @property
    def lists_weights_as_inputs(self) -> bool:
        """Whether initializers must be listed as inputs. Before IR 4 they are, and yet they are constants."""
        return self.ir_version < 4

    def __repr__(self) -> str:
        return f"<Model {self.graph.name!r}, {len(self.graph.nodes)} nodes>"
