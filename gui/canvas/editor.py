"""Editing on the canvas: what a press takes hold of, where a new node goes, and the clipboard."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from PySide6.QtCore import QEvent, QPointF, QRectF
from PySide6.QtGui import QMouseEvent

from onnxgraft import model as api
from onnxgraft.gui.canvas.card_painter import CardPainter
from onnxgraft.gui.canvas.cards import HEADER_HEIGHT, NO_SLOT, Card, CardKind
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.gestures import ADD_TO_SELECTION_KEYS, DragGesture, Gesture
from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.gui.canvas.view import Canvas
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selected import Selected
from onnxgraft.gui.layout import Pin
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.model import Model
from onnxgraft.model.graph.constants import find_constant, required_inputs
from onnxgraft.model.graph.formatting import join_words
from onnxgraft.model.graph.names import FreshNames

if TYPE_CHECKING:
    from onnxgraft.gui.canvas.operator_palette import OperatorPalette
    from onnxgraft.model import Edit
    from onnxgraft.model.inference.types import Types
    from onnxgraft.model.operators.search import OperatorChoice

_MAX_ARRANGED = 40  # pasted nodes; more are laid out
_MAX_READ_VALUES = 64  # of the selection, by a new node
_BELOW = 44  # pixels between a card and one that is added under it


class ClipboardContent(NamedTuple):
    part: Model
    places: Sequence[tuple[float, float] | None]  # of its nodes, if they are to keep their arrangement
    pointer: QPointF | None  # where it was at the time


class _Edge(NamedTuple):
    value: str
    ends: list[tuple[int | str, int]]  # each a node's id or an output's name, and a slot; a group has several


class _PaletteDrag(DragGesture):
    """An operator on its way from the palette."""

    def __init__(self, canvas: Canvas, event: QMouseEvent, choice: OperatorChoice) -> None:
        super().__init__(canvas, event)
        self.choice, self.is_drag = choice, True

    def drag(self, position: QPointF) -> None:
        pass

    def paint(self, card_painter: CardPainter) -> None:
        edge, (x, y) = self.canvas.edge_at(self.position), self.point
        self.paint_target_link(card_painter, edge)
        width = canvas_fonts().title.width(self.choice.name) + 20
        card_painter.card(
            Card(CardKind.NODE, 0, self.choice.name, category="other"),
            QRectF(x - width / 2, y - HEADER_HEIGHT / 2, width, HEADER_HEIGHT),
        )
        self.paint_hint(
            card_painter, "" if edge is None else "Splice into this edge", card_painter.theme.accent
        )


def _iter_picked_values(selected: Selected) -> Iterator[str]:
    """The values that the selection stands for, in the order in which they were picked.

    A node stands for its first output. A selection with a whole group stands for the values that leave it.
    """
    nodes, leaving = selected.site.index.nodes, set(selected.values) if selected.has_group else None
    for item in selected.selection.order:
        if isinstance(item, str):
            yield item
        elif leaving is None:
            yield from filter(None, nodes[item].outputs[:1])
        elif not nodes[item].is_op("Constant"):
            yield from filter(leaving.__contains__, nodes[item].outputs)


def _copy(scene: Scene | None, types: Types, pointer: QPointF | None, selected: Selected) -> ClipboardContent:
    from onnxgraft.model.edits.basic.paste import copy_nodes

    nodes = selected.part()
    places = [scene.place(node.id) if scene else None for node in nodes[: _MAX_ARRANGED + 1]]
    keeps_arrangement = len(nodes) <= _MAX_ARRANGED and all(
        place is not None or node.is_op("Constant") or node.id not in selected.selection.nodes
        for place, node in zip(places, nodes, strict=True)
    )
    part = copy_nodes(selected.site, nodes, types)
    return ClipboardContent(part, places if keeps_arrangement else [], pointer)


def _change_operator(operator: str, selected: Selected) -> Edit:
    site = selected.site
    return api.ChangeOperator(list(map(site.reference, selected.nodes)), operator, scope=site.scope)


class CanvasEditor:
    clipboard: ClassVar[ClipboardContent | None] = None  # one for all tabs

    def __init__(self, document: Document, canvas: Canvas) -> None:
        self._document, self._canvas = document, canvas
        self._fetching, self.picking = LatestTask(canvas), LatestTask(canvas)
        canvas.edit_gesture_at = self._gesture_at
        document.analysis.problems_changed.connect(self._fetch_schemas)

    @cached_property
    def palette(self) -> OperatorPalette:
        from onnxgraft.gui.canvas.operator_palette import OperatorPalette

        palette = OperatorPalette(self._canvas)
        palette.dragged.connect(self._on_palette_dragged)
        return palette

    def _fetch_schemas(self) -> None:
        """Fetch the operators' schemas after the first checks, because wiring cannot wait for them."""
        from onnxgraft.model.operators import schemas

        if not schemas.is_ready():
            self._fetching.request(schemas.catalogue, lambda _: None)

    def _gesture_at(self, press: QMouseEvent) -> Gesture | None:
        """The edit that a press starts: wiring at a port, or moving a card or frame."""
        from onnxgraft.gui.canvas.move_gesture import MoveGesture
        from onnxgraft.gui.canvas.wire_gesture import WireGesture

        canvas, document = self._canvas, self._document
        # What is on the screen can be a moment behind the model.
        if (
            press.modifiers() & ADD_TO_SELECTION_KEYS
            or not canvas.scene
            or canvas.scene.site.graph is not document.site.graph
        ):
            return None
        port = canvas.port_at(press.position())
        if port and not (port.is_input and port.wire.slot == NO_SLOT):
            return WireGesture(canvas, press, document, port, self._add_reader)
        hit = canvas.hit(press.position())
        if hit and (hit.card is not None or hit.module):
            return MoveGesture(canvas, press, document, hit)
        return None

    @property
    def _pointer(self) -> QPointF:
        """Where the pointer is on the canvas, or else the middle of the canvas."""
        pointer, rect = self._canvas.pointer, QRectF(self._canvas.rect())
        return pointer if pointer and rect.contains(pointer) else rect.center()

    def _pin_at(self, position: QPointF) -> Pin | None:
        x, y = self._canvas.camera.to_scene(position)
        scene = self._canvas.scene
        return scene.pin(x, y - HEADER_HEIGHT / 2)._replace(gives_way=True) if scene else None

    def _edge_under_pointer(self) -> _Edge | None:
        canvas = self._canvas
        hit = canvas.hit(canvas.pointer) if canvas.pointer else None
        if not canvas.pointer or (hit and hit.card is not None):
            return None
        link = hit.link if hit and hit.link is not None else canvas.edge_at(canvas.pointer)
        edge = None if link is None else self._edge_of(link)
        return edge if edge and edge.ends else None

    def add_node(self, *, branches: bool = False) -> None:
        """Open the palette to add a node.

        It goes in after the one selected thing, unless it `branches` off there, and reads several. With no
        selection, it goes into the edge under the pointer, or else where the pointer is.
        """
        selected = self._document.selected
        self.picking.answer(
            lambda: list(islice(_iter_picked_values(selected), _MAX_READ_VALUES)),
            partial(self._offer_adding, branches=branches),
            is_slow=selected.is_large,
        )

    def _offer_adding(self, values: list[str], *, branches: bool) -> None:
        site, pointer = self._document.site, self._pointer
        if len(values) == 1 and site.index.is_read(values[0]) and not branches:
            purpose = f"Insert a node after {values[0]}"
            add = partial(self._add, values, self._pin_under(values[0]), splice=True)
        elif values:
            purpose = f"Add a node that reads {join_words(values, 2)}"
            add = partial(self._add, values, self._pin_under(values[-1]))
        elif edge := self._edge_under_pointer():
            purpose = f"Splice a node into {edge.value}"
            add = partial(self._splice, edge)
        else:
            purpose = "Add a node, or drag one onto an edge"
            add = partial(self._add, [], self._pin_at(pointer))
        self.palette.start(site, pointer.toPoint(), purpose, add, can_drag=True)

    def _add_reader(self, value: str) -> None:
        add = partial(self._add, [value], self._pin_at(self._pointer))
        self.palette.start(
            self._document.site,
            self._pointer.toPoint(),
            f"Add a node that reads {value}",
            add,
            can_drag=False,
        )

    def _pin_under(self, value: str) -> Pin | None:
        """A place under the value's card, if that was placed by hand. Otherwise the layout finds one."""
        scene = self._canvas.scene
        cards = scene.cards_of(value) if scene else []
        if not scene or not cards:
            return None
        box = scene.diagram.boxes[cards[0]]
        pin = scene.pins.get(box.key)
        return pin._replace(y=pin.y + box.height + _BELOW, gives_way=True) if pin else None

    def _add(
        self, values: list[str], pin: Pin | None, choice: OperatorChoice, *, splice: bool = False
    ) -> None:
        inputs = values[: choice.max_inputs]
        edit = api.AddNode(
            choice.operator, inputs, splice=splice and bool(inputs), scope=self._document.site.scope
        )
        self._document.apply(edit, new_at=[pin])

    def _edge_of(self, link: int) -> _Edge:
        scene = self._canvas.scene
        assert scene
        wire, card = scene.diagram.wire(link), int(scene.link_cards[link, 1])
        item, ends = scene.diagram.cards[card].item, list[tuple[int | str, int]]()
        if not isinstance(item, tuple):
            ends = [] if wire.slot == NO_SLOT else [(item, wire.slot)]
        elif not wire.others:
            for node in scene.diagram.groups[card].nodes:
                ends += ((node.id, slot) for slot, name in enumerate(node.inputs) if name == wire.value)
        return _Edge(wire.value, ends)

    def _splice(self, edge: _Edge, choice: OperatorChoice) -> None:
        """Put a new node into one edge. The value's other readers keep reading it."""
        site = self._document.site
        names = FreshNames(site.model)
        name = names.take_numbered(choice.name)
        output = names.take(f"{name}_output")
        add = api.AddNode(choice.operator, [edge.value], outputs=[output], name=name, scope=site.scope)
        self._apply_in_edge(edge, add, output)

    def _apply_in_edge(self, edge: _Edge, add: Edit, output: str) -> None:
        """Apply an edit that adds nodes, and lead their `output` to where the edge ends."""
        from onnxgraft.gui.canvas.wire_gesture import connect_edit

        site = self._document.site
        if all(isinstance(reader, str) or reader in site.index.nodes for reader, _ in edge.ends):
            connects = (connect_edit(site, reader, slot, output) for reader, slot in edge.ends)
            self._document.apply(api.Batch([add, *connects], add.describe()), new_at=[])

    def _on_palette_dragged(self, choice: OperatorChoice, event: QMouseEvent) -> None:
        canvas = self._canvas
        if not canvas.scene:
            return
        if event.type() != QEvent.Type.MouseButtonRelease:
            if not canvas.gesture:
                canvas.set_gesture(_PaletteDrag(canvas, event, choice))
            canvas.mouseMoveEvent(event)
            return
        canvas.set_gesture(None)
        if (link := canvas.edge_at(event.position())) is not None:
            self._splice(self._edge_of(link), choice)
        elif QRectF(canvas.rect()).contains(event.position()):
            self._add([], self._pin_at(event.position()), choice)

    def change_operator(self) -> None:
        document, site = self._document, self._document.site

        def change(choice: OperatorChoice) -> None:
            document.apply_to_selected(partial(_change_operator, choice.operator))

        operators = dict.fromkeys(node.op_type for node in document.selected.one_of_each_operator)
        purpose = f"Change {join_words(operators, 3)} to"
        self._canvas.setFocus()
        self.palette.start(site, self._pointer.toPoint(), purpose, change, can_drag=False)

    def copy(self) -> None:
        work = partial(_copy, self._canvas.scene, self._document.analysis.types, self._canvas.pointer)
        CanvasEditor.clipboard = None  # so that no other tab pastes the old content meanwhile
        self._document.with_selected(work, partial(setattr, CanvasEditor, "clipboard"))

    def paste(self) -> None:
        """Paste into the selected value, into the edge under the pointer, or else at the pointer."""
        self._document.when_idle(self._paste)  # a copy may be under way

    def _paste(self) -> None:
        content, document = CanvasEditor.clipboard, self._document
        if not content:
            return
        site, values = document.site, document.selection.values
        edit = api.Paste(content.part, scope=site.scope)
        value, edge = min(values) if len(values) == len(document.selection) == 1 else "", None
        # An edge that a cut has moved under the resting pointer is not meant.
        if not value and self._canvas.pointer != content.pointer and (edge := self._edge_under_pointer()):
            value = edge.value
        has_ends = required_inputs(content.part) and content.part.graph.outputs
        if not (value and has_ends and site.owner(value)) or find_constant(site, value):
            document.apply(edit, new_at=self._pins_for(content))
        elif edge:
            output = FreshNames(site.model).take("pasted_output")
            self._apply_in_edge(edge, replace(edit, input=value, output=output), output)
        else:
            document.apply(replace(edit, input=value, splice=True), new_at=[])

    def _pins_for(self, content: ClipboardContent) -> list[Pin | None]:
        """Places for the copied nodes as they were arranged, with the topmost at the pointer."""
        pins: list[Pin | None] = []
        origin = self._pin_at(self._pointer)
        if origin and any(content.places) and self._canvas.pointer:
            top_x, top_y = min(filter(None, content.places), key=lambda place: place[1])
            for place in content.places:
                pins.append(
                    place and origin._replace(x=origin.x + place[0] - top_x, y=origin.y + place[1] - top_y)
                )
        return pins

    def duplicate(self) -> None:
        selected, types = self._document.selected, self._document.analysis.types

        def make_edit() -> Edit:
            edit = api.Paste(_copy(None, types, None, selected).part, scope=selected.site.scope)
            return api.Batch([edit], edit.describe().replace("Paste", "Duplicate"))

        self._document.apply_made(make_edit, new_at=[])
