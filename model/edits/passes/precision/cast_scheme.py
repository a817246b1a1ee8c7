"""What all changes of precision share whose types are element types and whose converters are Casts."""

from dataclasses import replace

from onnxgraft.model.edits.passes.precision.constant_ranges import held_tensor
from onnxgraft.model.edits.passes.precision.converters import ConversionScheme
from onnxgraft.model.edits.passes.precision.float16_operators import TYPED_BY_ATTRIBUTE
from onnxgraft.model.edits.support.make_attribute import make_attribute
from onnxgraft.model.graph.codec import map_shared, replace_if_changed
from onnxgraft.model.graph.constants import make_constant_node
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site


class CastScheme(ConversionScheme[int]):
    def element_of(self, type_: int) -> int:
        return type_

    def make_converter(self, source: str, target: str, old: int, new: int, names: FreshNames) -> list[Node]:
        return [Node("Cast", (source,), (target,), names.take_numbered("Cast"), (make_attribute("to", new),))]

    def takes_any_type(self, node: Node) -> bool:
        return node.is_op("Cast") or super().takes_any_type(node)

    def is_typed_by_attribute(self, node: Node) -> bool:
        return node in TYPED_BY_ATTRIBUTE

    def retype_node(self, site: Site, node: Node, type_: int) -> Node | None:
        if node.is_op("Cast"):
            attributes = map_shared(
                node.attributes, lambda old: replace(old, i=type_) if old.name == "to" else old
            )
            return replace(node, attributes=attributes)
        tensor = held_tensor(node)
        converted = tensor and self.convert_constant((site.graph.id, node.outputs[0]), tensor, type_)
        if not converted:
            return None
        return replace_if_changed(node, attributes=make_constant_node(converted).attributes)
