"""Dragging cards to another place. A node that nothing is wired to can be dropped into an edge."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QMouseEvent

from onnxgraft.gui.canvas.brushes import Brush
from onnxgraft.gui.canvas.gestures import Carry
from onnxgraft.gui.canvas.view import Canvas
from onnxgraft.gui.canvas.wiring import connection
from onnxgraft.gui.document import Document
from onnxgraft.gui.layout.pinning import tops
from onnxgraft.model import Batch
from onnxgraft.model.graph.records import Node

_MOST_GHOSTS = 300


class Move(Carry):
    def __init__(self, canvas: Canvas, press: QMouseEvent, document: Document, card: int) -> None:
        super().__init__(canvas, press)
        self._document, self._card = document, card
        lit = canvas.lit
        self._cards = np.flatnonzero(lit.cards) if lit and lit.cards[card] else np.array([card])
        self._loose = self._loose_node()
        self._edge: int | None = None

    def _loose_node(self) -> Node | None:
        index, item = self.scene.site.index, self.scene.diagram.cards[self._card].item
        node = index.nodes[item] if isinstance(item, int) and len(self._cards) == 1 else None
        is_loose = (
            node and node.inputs[:1] == ("",) and node.outputs and not any(map(index.is_read, node.outputs))
        )
        return node if is_loose else None

    def drag(self, position: QPointF) -> None:
        self._edge = self.canvas.edge_at(position) if self._loose else None

    def drop(self) -> None:
        scene, diagram = self.scene, self.scene.diagram
        if self._edge is not None and (node := self._loose):
            wire, reader = diagram.wire(self._edge), diagram.cards[scene.link_cards[self._edge, 1]]
            edits = [
                connection(scene.site, node.id, 0, wire.value),
                connection(scene.site, reader.item, wire.slot, node.outputs[0]),
            ]
            self._document.apply(Batch(edits, f"Splice in {node.op_type}"), pins={node.id: None})
            return
        places = tops(scene.layout.rects[self._cards]) + np.subtract(self.point, self.start)
        pin = scene.pin(places[0, 0], places[0, 1], self._cards)
        keys = (diagram.boxes[at].key for at in self._cards.tolist())
        self._document.move(
            {key: pin._replace(x=x, y=y) for key, (x, y) in zip(keys, places.tolist(), strict=True)}
        )

    def paint(self, brush: Brush) -> None:
        if not self.is_drag:
            return
        self.light_edge(brush, self._edge)
        shift, rects = np.subtract(self.point, self.start).tolist(), self.scene.layout.rects
        nearest = self._cards[abs(rects[self._cards, 1] - rects[self._card, 1]).argsort()[:_MOST_GHOSTS]]
        brush.painter.setOpacity(0.75)
        for at in nearest.tolist():
            brush.card(self.scene.diagram.cards[at], QRectF(*rects[at]).translated(*shift))
        brush.painter.setOpacity(1)
        self.say(brush, "Splice into this edge" * (self._edge is not None), brush.theme.accent)
