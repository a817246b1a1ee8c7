"""Values that are known without running: initializers, and the outputs of Constant nodes."""

import struct
from collections.abc import Iterable, Iterator, Sequence, Set

from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import decode, encode, replace_if_changed
from onnxgraft.model.graph.index import G
from onnxgraft.model.graph.long_lists import LongList
from onnxgraft.model.graph.names import is_protected
from onnxgraft.model.graph.records import Attribute, Model, Node, SparseTensor, Tensor, ValueInfo, Weight
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import element_info

FLOAT, INT64, STRING = 1, 7, 8  # TensorProto.DataType
ANY_TYPE_CONSTANT_OPSET = 9  # before this opset, a Constant node holds only floats
_TENSOR_ATTRIBUTE, _SPARSE_ATTRIBUTE = 4, 11  # AttributeProto.AttributeType
# The numbers of the TensorProto fields that hold elements.
FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA = 4, 5, 6, 7, 9, 10, 11
DATA_FIELDS = {FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA}

_STRUCT_FORMATS = {
    "float32": "f", "float64": "d", "float16": "e", "bool": "?", "int8": "b", "uint8": "B",
    "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q",
}  # fmt: skip

Scalar = float | int | bool | str


def constant_of(node: Node) -> Weight | None:
    """The tensor that a Constant node holds, in whichever attribute.

    None for other nodes, and for a Constant whose value refers to an attribute of its function.
    """
    if not node.is_op("Constant") or len(node.attributes) != 1 or len(node.outputs) != 1 or node.inputs:
        return None
    value = node.attributes[0]
    if value.reference:
        return None
    dims = (len(value.floats or value.ints or value.strings),) if value.name.endswith("s") else ()
    if value.name in ("value_float", "value_floats"):
        return _number_tensor(FLOAT, dims, value.floats if dims else (0.0 if value.f is None else value.f,))
    if value.name in ("value_int", "value_ints"):
        return _number_tensor(INT64, dims, value.ints if dims else (value.i or 0,))
    if value.name in ("value_string", "value_strings"):
        return string_tensor(dims, value.strings if dims else (value.s or b"",))
    return value.t or value.sparse_tensor


def _number_tensor(code: int, dims: tuple[int, ...], numbers: Sequence[float]) -> Tensor:
    data = _PackedNumbers(numbers, _STRUCT_FORMATS[element_info(code).name])
    return Tensor(element=code, dims=dims, raw_data=data if isinstance(numbers, LongList) else data.pack())


class _PackedNumbers(wire.Payload):
    """A list of numbers as raw data. A long list is decoded only when this is read."""

    def __init__(self, numbers: Sequence[float], letter: str) -> None:
        self._numbers, self._format = numbers, f"<{len(numbers)}{letter}"
        self.size = struct.calcsize(self._format)

    def pack(self) -> bytes:
        return struct.pack(self._format, *self._numbers)

    def chunks(self) -> Iterator[bytes]:
        yield self.pack()


def string_tensor(dims: tuple[int, ...], texts: Iterable[bytes]) -> Tensor:
    return Tensor(element=STRING, dims=dims, strings=texts if isinstance(texts, LongList) else tuple(texts))


def make_constant_node(weight: Weight, output: str = "") -> Node:
    """A Constant node that produces the weight. Its output is `output`, or else the weight's name."""
    if isinstance(weight, Tensor):
        attribute = Attribute("value", _TENSOR_ATTRIBUTE, t=weight)
    else:
        attribute = Attribute("sparse_value", _SPARSE_ATTRIBUTE, sparse_tensor=weight)
    return Node("Constant", outputs=(output or weight.name,), attributes=(attribute,))


def rename_weight(weight: Weight, name: str) -> Weight:
    if isinstance(weight, Tensor):
        return replace_if_changed(weight, name=name)
    return replace_if_changed(weight, values=weight.values and replace_if_changed(weight.values, name=name))


def find_constant(site: Site, name: str) -> Weight | None:
    """The initializer or Constant that a name refers to at this site, in its graph or an outer one."""
    owner = site.owner(name)
    if owner is None:
        return None
    producers = owner.index.producers.get(name, ())
    if producers:
        return constant_of(producers[0]) if len(producers) == 1 else None
    return owner.index.weights.get(name)


def data_fields(tensor: Tensor) -> Iterator[wire.Field]:
    """The wire fields that hold the tensor's elements: `raw_data`, or the list for its element type."""
    return (field for field in wire.split(encode(tensor)) if field[0] >> 3 in DATA_FIELDS)


def without_data(tensor: Tensor) -> Tensor:
    """The tensor with neither its elements nor its external data entries."""
    fields = (field for field in wire.split(encode(tensor)) if field[0] >> 3 not in DATA_FIELDS)
    return replace_if_changed(decode(Tensor, wire.join(fields)), external_data=(), data_location=0)


def small_elements(weight: Weight, limit: int) -> list[Scalar] | None:
    """The weight's elements, decoded without numpy and without reading a file.

    None if there are more than `limit`, if they are not in memory, or if `struct` lacks their type.
    """
    if not isinstance(weight, Tensor) or weight.data_location or not 0 <= weight.count <= limit:
        return None
    if weight.strings:
        if isinstance(weight.strings, LongList) or len(weight.strings) != weight.count:
            return None
        return [text.decode("utf-8", "backslashreplace") for text in weight.strings]
    letter = _STRUCT_FORMATS.get(element_info(weight.element).name, "")
    elements: list[Scalar] = []
    for tag, _, body in data_fields(weight):
        if not isinstance(body, bytes) or not letter:
            return None
        if tag >> 3 in (RAW_DATA, FLOAT_DATA, DOUBLE_DATA):
            whole_elements = body[: len(body) - len(body) % struct.calcsize(letter)]
            elements += (number for (number,) in struct.iter_unpack(f"<{letter}", whole_elements))
        else:
            # The integer lists also hold narrower types, such as float16, by their bits.
            try:
                words = [number.to_bytes(8, "little", signed=True) for number in wire.read_integers(body)]
            except wire.WireError:
                return None
            elements += (struct.unpack_from(f"<{letter}", word)[0] for word in words)
    return elements if len(elements) == weight.count else None


def fixed_elements(site: Site, name: str, limit: int) -> list[Scalar] | None:
    """The elements of a small weight or Constant, unless callers can feed another value for it."""
    owner, weight = site.owner(name), find_constant(site, name)
    return small_elements(weight, limit) if owner and weight and not is_protected(owner, name) else None


def required_inputs(model: Model) -> list[ValueInfo]:
    """The inputs that a caller must feed: those without an initializer as their default."""
    weight_names = {weight.name for weight in model.graph.weights}
    return [info for info in model.graph.inputs if info.name not in weight_names]


def feedable_names(site: Site) -> Set[str]:
    """The inputs that a caller may feed. Before IR 4, initializers are listed as inputs but are constants."""
    index = site.index
    if site.is_main and site.model.lists_weights_as_inputs:
        return index.inputs.keys() - index.weights.keys()
    return index.inputs.keys()


def local_constants(site: Site) -> Iterator[tuple[str, Weight]]:
    """The name and tensor of the graph's own initializers, then of its Constant nodes."""
    yield from site.index.weights.items()
    for node in site.graph.nodes:
        if node.op_type == "Constant" and (weight := constant_of(node)):  # the first test only saves a call
            yield node.outputs[0], weight


def with_weights(graph: G, weights: Sequence[Weight]) -> G:
    """The graph with exactly these initializers. ONNX lists the dense and the sparse ones apart."""
    dense = tuple(weight for weight in weights if isinstance(weight, Tensor))
    sparse = tuple(weight for weight in weights if isinstance(weight, SparseTensor))
    return replace_if_changed(
        graph,
        initializers=graph.initializers if dense == graph.initializers else dense,
        sparse_initializers=graph.sparse_initializers if sparse == graph.sparse_initializers else sparse,
    )
