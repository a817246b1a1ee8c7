"""A second canvas, for the model that an overlay compares with. The two scroll, zoom and select together."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHBoxLayout, QLayout, QSplitter

from onnxgraft.gui.canvas.badges import build_marks
from onnxgraft.gui.canvas.camera import Camera
from onnxgraft.gui.canvas.controller import SceneController
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.legend import colour_keys
from onnxgraft.gui.canvas.scene import Hit, Scene
from onnxgraft.gui.canvas.view import Canvas
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.overlay import Counterpart
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.layout.graph import Floats
from onnxgraft.gui.layout.pins import top_centres
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Surface, Text, clear_layout

if TYPE_CHECKING:
    from onnxgraft.model.analysis.diff.twins import GraphTwin

_NEAR = 60.0  # within this distance of the middle of the view, cards count about equally


class SideBySide(QSplitter):
    """Holds a document's canvas and, for as long as the overlay has a counterpart, that one's to its left."""

    def __init__(self, document: Document, canvas: Canvas, controller: SceneController) -> None:
        super().__init__(handleWidth=1, childrenCollapsible=False)
        self._document, self._canvas, self._controller = document, canvas, controller
        self.other: CounterpartCanvas | None = None
        self.addWidget(canvas)
        document.overlay_changed.connect(self._follow_overlay)

    def _follow_overlay(self) -> None:
        overlay = self._document.overlay
        counterpart = overlay.counterpart if overlay else None
        if counterpart and not self.other:
            self.other = CounterpartCanvas(self._document, self._canvas, self._controller)
            self.insertWidget(0, self.other)
            self.setSizes([self.width()] * 2)
        if self.other:
            self.other.setVisible(bool(counterpart))
            self.other.set_counterpart(counterpart)


class CounterpartCanvas(Canvas):
    """Shows the twin of the graph on the `main` canvas, grouped in the same way. It edits nothing."""

    def __init__(self, document: Document, main: Canvas, controller: SceneController) -> None:
        super().__init__()
        self.setFocusProxy(main)  # keys are for the model that can be edited
        self._document, self._main, self._controller = document, main, controller
        self._counterpart: Counterpart | None = None
        self._twin: GraphTwin | None = None  # of the graph in `_paired_with`
        self._paired_with: Scene | None = None  # the main scene that this one was made for
        self._places = np.zeros((2, 0, 2))  # where each pair of twin cards is: here, and on the main canvas
        self._is_following = False  # so that the canvas which follows does not lead in turn
        self.drawing, self._inferring = LatestTask(self), LatestTask(self, can_wait=True)
        legend = Surface("floating", self)
        legend.move(12, 12)
        self._legend = QHBoxLayout(legend)
        self._legend.setContentsMargins(10, 6, 10, 6)
        self._legend.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        controller.view_state_changed.connect(self._redraw)
        document.selection_changed.connect(self._follow_selection)
        main.camera_changed.connect(self._follow_main)
        self.camera_changed.connect(self._lead_main)
        self.picked.connect(self._pick_twins)
        self.activated.connect(self._activate_twin)

    def set_counterpart(self, counterpart: Counterpart | None) -> None:
        from onnxgraft.model.inference.infer import infer_types

        earlier, self._counterpart, self._paired_with = self._counterpart, counterpart, None
        if counterpart:
            clear_layout(self._legend)
            for widget in (Text(counterpart.overlay.title), *colour_keys(counterpart.overlay)):
                self._legend.addWidget(widget)
            if not earlier or earlier.model is not counterpart.model:
                self._inferring.request(lambda: infer_types(counterpart.model), self.set_types)
        self._redraw()

    def _redraw(self) -> None:
        main, counterpart = self._main.scene, self._counterpart
        if not counterpart or not main or main is self._paired_with:
            return
        twin = counterpart.twins.get(main.site.graph.id)
        if not twin:
            self.drawing.cancel()
            self.scene, self._paired_with, self.placeholder = None, None, "It has no such graph."
            self.minimap.hide()
            self.update()
            return
        view_state, fonts, shown = main.view_state, canvas_fonts(), self.scene
        view_state = replace(
            view_state,
            focus=frozenset(twin.nodes[at] for at in view_state.focus if at in twin.nodes),
            shown_quantizers=frozenset(
                twin.nodes[at] for at in view_state.shown_quantizers if at in twin.nodes
            ),
        )

        def build() -> tuple[Scene, Floats]:
            is_same = shown and shown.site.graph is twin.site.graph and shown.view_state == view_state
            scene = shown if shown and is_same else Scene(twin.site, fonts, view_state)
            return scene, _twin_places(scene, main, twin)

        def show(outcome: tuple[Scene, Floats]) -> None:
            scene, self._places = outcome
            self._paired_with, self._twin, self.is_stale = None, twin, False
            self.selection = Selection()
            self.set_scene(scene, self.camera)
            self.set_marks(build_marks(scene, (), counterpart.overlay))
            self._paired_with = main
            self._follow_selection()
            self._follow_main()

        self.drawing.request(build, show)

    def _follow_selection(self) -> None:
        if self.scene and self._twin:
            selection, twins = self._document.selection, self._twin.nodes
            nodes = (twins[node_id] for node_id in selection.nodes if node_id in twins)
            self.set_selection(Selection.of(*nodes, *selection.values).restricted_to(self.scene.site))

    def _pick_twins(self, selection: Selection) -> None:
        if self._twin:
            nodes = (new for new, old in self._twin.nodes.items() if old in selection.nodes)
            self._document.select(Selection.of(*nodes, *selection.values))
            self.set_selection(selection)  # with what has no twin

    def _activate_twin(self, hit: Hit) -> None:
        """Expand or collapse a group on both sides, or enter the bodies of a node and of its twin."""
        if isinstance(hit.item, tuple):
            self._controller.activate(Hit(hit.item))
        elif self._twin and not (hit.row and hit.row.value):
            for new, old in self._twin.nodes.items():
                if old == hit.item:
                    self._controller.activate(Hit(new, row=hit.row))
                    return

    def _follow_main(self) -> None:
        self._move_along(self._main, self, self._places[::-1])

    def _lead_main(self) -> None:
        self._move_along(self, self._main, self._places)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._is_following = True
        super().resizeEvent(event)
        self._is_following = False
        self._follow_main()

    def _move_along(self, leader: Canvas, follower: Canvas, places: Floats) -> None:
        """Put the twins of the cards in the middle of the leader into the middle of the follower."""
        if self._is_following or not self._paired_with or self._paired_with is not self._main.scene:
            return
        middle = np.array(leader.camera.to_scene(QPointF(leader.width(), leader.height()) / 2))
        if places.size:
            # Nearer cards count for more, so that the follower glides where the layouts differ.
            weights = (((places[0] - middle) ** 2).sum(axis=1) + _NEAR**2) ** -3
            middle += np.average(places[1] - places[0], axis=0, weights=weights)
        x, y = middle.tolist()
        self._is_following = True
        follower.move_camera(Camera.centred(x, y, leader.camera.zoom, follower.size()))
        self._is_following = False


def _twin_places(scene: Scene, main: Scene, twin: GraphTwin) -> Floats:
    """(2, pairs, 2): the place of each card that both scenes have, in the one and in the other."""
    cards = {(card.kind, card.item): number for number, card in enumerate(scene.diagram.cards)}
    pairs = []
    for number, card in enumerate(main.diagram.cards):
        item = twin.nodes.get(card.item) if isinstance(card.item, int) else card.item
        if item is not None and (card.kind, item) in cards:
            pairs.append((cards[card.kind, item], number))
    here, there = np.array(pairs, int).reshape(-1, 2).T
    return np.stack([top_centres(scene.layout.rects[here]), top_centres(main.layout.rects[there])])
