"""The tags that tell a card's precision, and the marks of Q/DQ pairs.

Like labels, they are not part of the layout, and are worked out only for what comes into view.
"""

from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.model.analysis.modules.tree import Module
from onnxgraft.model.analysis.precision import Precision, precision_of
from onnxgraft.model.graph.types import element_info
from onnxgraft.model.inference.types import Types
from onnxgraft.model.operators import traits

_MAX_TAGGED = 500  # nodes of a group, or inputs of a node; more would take too long to look through


class PrecisionTags:
    def __init__(self, scene: Scene, types: Types) -> None:
        self._scene, self._types = scene, types
        self._tags: dict[int, str] = {}

    def of(self, card: int) -> str:
        """The tag of the card with this number, or nothing if it is all float32."""
        if card not in self._tags:
            site, item = self._scene.site, self._scene.diagram.cards[card].item
            if isinstance(item, int):
                node = site.index.nodes[item]
                precision = None if len(node.inputs) > _MAX_TAGGED else precision_of(site, node, self._types)
                self._tags[card] = precision.tag if precision else ""
            else:
                module = self._scene.diagram.groups.get(card)
                self._tags[card] = self._of_group(module) if module else ""
        return self._tags[card]

    def _of_group(self, module: Module) -> str:
        """The precisions of a group's layers that have weights."""
        if module.size > _MAX_TAGGED:
            return ""
        site, found = self._scene.site, set[Precision | None]()
        for node in module.nodes:
            if node in traits.CONVOLVING or node in traits.MATRIX_MULTIPLYING or node.is_op("Gemm"):
                precision = precision_of(site, node, self._types)
                if precision or not self._scene.diagram.card_factory.constants.keys().isdisjoint(node.inputs):
                    found.add(precision)
        tags = sorted(precision.tag if precision else "fp32" for precision in found)
        return " · ".join(tags) if any(found) else ""


def mark_text(element: int) -> str:
    """A quantized type in the few letters that fit between two ports, such as `u8`."""
    name, bits = element_info(element)
    return f"{name[0]}{bits}"
