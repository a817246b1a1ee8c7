"""Keeps a canvas in step with a document: rebuilds the scene in the background, and holds the view still."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Enum, auto

from PySide6.QtCore import QObject, Qt, Signal

from onnxgraft.gui.canvas.badges import build_marks
from onnxgraft.gui.canvas.camera import Camera
from onnxgraft.gui.canvas.cards import CardKind
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.scene import Hit, Scene
from onnxgraft.gui.canvas.view import Canvas
from onnxgraft.gui.canvas.view_state import (
    DEFAULT_FOCUS_REACH,
    ArithmeticDisplay,
    CardDetails,
    ViewState,
    initial_view_state,
)
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.tasks import EDIT_PAUSE, FRAME_PAUSE, LatestTask, pause_background
from onnxgraft.model.analysis.modules.tree import module_tree
from onnxgraft.model.graph.records import GraphId

_MAX_SMALL_FOCUS = 12  # nodes
_MAX_MARKED_AT_ONCE = 10_000  # problems and coloured nodes; more are placed in the background
_MAX_RECENT_SCENES, _MAX_RECENT_CARDS = 8, 250_000


class DrawPhase(Enum):
    """How far the latest change has come on its way to the screen."""

    LAYING_OUT = auto()  # a task is building its scene
    PAINTING = auto()  # the canvas has the scene, and has yet to paint it
    SHOWN = auto()


class _CameraMove(Enum):
    HOLD = auto()  # what is on the screen stays where it is
    TO_SELECTION = auto()  # as HOLD, and then the selection is brought into view
    TO_TOP = auto()


@dataclass
class _Transition:
    """What is asked of the next scene. The requests add up until a scene is shown, which uses them up."""

    camera: _CameraMove = _CameraMove.HOLD
    anchor: Hashable = None  # the key of the card or frame to hold still, rather than whatever is in view
    lays_out_afresh: bool = False  # rather than keeping the boxes where they were


class SceneController(QObject):
    view_state_changed = Signal()
    weight_activated = Signal()  # by a double click, which has selected it

    def __init__(self, document: Document, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._document, self._canvas = document, canvas
        self.drawing, self.marking = LatestTask(self), LatestTask(self)
        self._scene_phase = DrawPhase.SHOWN  # of the scene that the canvas has
        self._transition = _Transition()
        self._recent: list[Scene] = []  # newest last, so that undo is instant and puts every box back
        self._preview: Scene | None = None  # that of an edit which is not done yet; undo never needs it
        self._last_views: dict[GraphId, tuple[Scene, Camera]] = {}  # for coming back to a graph
        self._view_states: dict[GraphId, ViewState] = {}
        self._may_group = self._hides_quantizers = True
        self._details = CardDetails()
        canvas.placeholder = f"Opening {document.path.name}…"
        canvas.picked.connect(document.select)
        canvas.camera_changed.connect(lambda: pause_background(FRAME_PAUSE))
        canvas.activated.connect(self.activate)
        canvas.painted.connect(self._on_painted)
        canvas.painted.connect(self._start_analysis, Qt.ConnectionType.QueuedConnection)
        document.site_changed.connect(self._redraw)
        document.drawn_changed.connect(self._redraw)
        document.selection_changed.connect(self._update_selection)
        document.analysis.types_changed.connect(lambda: canvas.set_types(document.analysis.shown_types))
        document.analysis.problems_changed.connect(self._update_marks)
        document.analysis.remarks_changed.connect(self._update_marks)
        document.target.changed.connect(self._update_marks)
        document.overlay_changed.connect(self._update_marks)
        document.reveal_requested.connect(self._reveal_selection)

    @property
    def phase(self) -> DrawPhase:
        return DrawPhase.LAYING_OUT if self.drawing.is_busy else self._scene_phase

    @property
    def view_state(self) -> ViewState:
        """How the shown graph is grouped and filtered."""
        return self._view_states.get(self._document.site.graph.id, ViewState())

    def set_view_state(self, view_state: ViewState, anchor: Hashable = None) -> None:
        """Show more or less. The card or frame with the key `anchor` stays where it is on the screen."""
        if view_state != self.view_state:
            self._view_states[self._document.site.graph.id] = view_state
            self._transition.anchor, self._transition.lays_out_afresh = anchor, True
            self._redraw()
            self.view_state_changed.emit()

    def set_grouped(self, is_grouped: bool) -> None:
        """Turn groups on or off for the shown graph, and for those that have not been shown yet."""
        self._may_group = is_grouped
        if self._canvas.scene:
            graph = self._document.site.graph
            expanded = self.view_state.expanded or initial_view_state(graph, may_group=is_grouped).expanded
            self._transition.camera = self._move_to_selection_if_any()
            self.set_view_state(replace(self.view_state, is_grouped=is_grouped, expanded=expanded))

    def hide_quantizers(self, hides: bool = True) -> None:
        """Collapse all Q/DQ nodes or give them cards: in the shown graph, and in those not shown yet."""
        self._hides_quantizers = hides
        if self._canvas.scene:
            self.set_view_state(
                replace(self.view_state, hides_quantizers=hides, shown_quantizers=frozenset())
            )

    def show_details(self, details: CardDetails) -> None:
        """Show names or attributes on the cards of every graph."""
        self._details = details
        if self._canvas.scene:
            self.set_view_state(replace(self.view_state, details=details))
        for graph_id, view_state in self._view_states.items():
            self._view_states[graph_id] = replace(view_state, details=details)

    def toggle_focus(self) -> None:
        """Show only the neighbourhood of the selection, or the whole graph again."""
        selection = self._document.selection
        if self.view_state.focus:
            focus: frozenset[int] = frozenset()
        else:
            focus = selection.nodes.union(*map(self._nodes_at, selection.values))
        if len(focus) > _MAX_SMALL_FOCUS:  # a large focus is shown from its top, with direct neighbours only
            self._transition.camera, reach = _CameraMove.TO_TOP, 1
        else:
            self._transition.camera, reach = self._move_to_selection_if_any(), DEFAULT_FOCUS_REACH
        self.set_view_state(replace(self.view_state, focus=focus, reach=reach))

    def cycle_arithmetic(self) -> None:
        displays = list(ArithmeticDisplay)
        following = displays[(displays.index(self.view_state.arithmetic) + 1) % len(displays)]
        self.set_view_state(replace(self.view_state, arithmetic=following))

    def expand_groups(self) -> None:
        """Expand the selected groups by one level or, if no node is selected, every group."""
        paths = self._selected_groups() - self.view_state.expanded
        if self._document.selection.nodes:
            paths = {path for path in paths if not any(path[:end] in paths for end in range(len(path)))}
        self._toggle_groups(paths)

    def collapse_groups(self) -> None:
        """Collapse the selected groups, else those around the selected nodes or, if there are none, all."""
        nodes, expanded = self._document.selection.nodes, self.view_state.expanded
        paths = self._selected_groups() & expanded
        if nodes and not paths:
            for module in module_tree(self._document.site.graph).modules_containing(nodes):
                if module.path in expanded and any(node.id in nodes for node in module.own_nodes):
                    paths.add(module.path)
        self._toggle_groups(paths)

    def tidy(self) -> None:
        """Lay out afresh. Edits only make room, which can leave gaps."""
        self._transition.lays_out_afresh, self._recent = True, []
        self._document.move(dict.fromkeys(self._document.pins))
        self._redraw()

    def activate(self, hit: Hit) -> None:
        """Act on a double click: expand a group or a pair, enter a body or function, or show a weight."""
        if hit.pair:
            self.set_view_state(self.view_state.with_cards_for(hit.pair))
        elif isinstance(hit.item, tuple):
            self.set_view_state(self.view_state.toggled(hit.item), hit.item)
        elif hit.row and hit.row.value:
            self._document.select(Selection.of(hit.row.value))
            self.weight_activated.emit()
        elif isinstance(hit.item, int):
            self._activate_node(hit.item, (hit.row and hit.row.interior) or 0)
        else:
            self._activate_value(hit.item, hit.card)

    def _activate_node(self, node_id: int, interior: int) -> None:
        site = self._document.site
        node = site.index.nodes.get(node_id)
        if node and (enterable := site.enterable_sites(node)):
            self._document.enter(enterable[interior])
        elif node and node.is_op("Constant"):
            self.weight_activated.emit()

    def _activate_value(self, name: str, card: int | None) -> None:
        site, scene = self._document.site, self._canvas.scene
        owner = site.owner(name)
        if scene and card is not None and scene.diagram.cards[card].kind is CardKind.BEYOND:
            self.set_view_state(replace(self.view_state, focus=self.view_state.focus | self._nodes_at(name)))
        elif owner and owner is not site:
            self._document.show(owner, self._document.selection)
        elif name in site.index.weights:
            self.weight_activated.emit()

    def _nodes_at(self, name: str) -> set[int]:
        """The ids of the nodes that produce or read a value."""
        index, scene = self._document.site.index, self._canvas.scene
        beyond_pairs = scene.diagram.quantizers.readers(name) if scene else ()
        return {
            node.id
            for node in (*index.producers.get(name, ()), *(beyond_pairs or index.readers.get(name, ())))
        }

    def _selected_groups(self) -> set[tuple[str, ...]]:
        """The paths of the groups whose nodes are all selected or, if no node is selected, of all groups."""
        root, nodes = module_tree(self._document.site.graph), self._document.selection.nodes
        if not nodes:
            return {module.path for module in root.walk() if module.path}
        return {
            module.path for module in root.modules_containing(nodes) if module.path and module.ids <= nodes
        }

    def _toggle_groups(self, paths: set[tuple[str, ...]]) -> None:
        anchor = min(paths, key=len) if paths and self._document.selection.nodes else None
        self.set_view_state(replace(self.view_state, expanded=self.view_state.expanded ^ paths), anchor)

    def _move_to_selection_if_any(self) -> _CameraMove:
        return _CameraMove.TO_SELECTION if self._document.selection else _CameraMove.HOLD

    def _redraw(self) -> None:
        """Show a recent scene if one fits exactly, and otherwise build one from the nearest."""
        (site, pins), canvas = self._document.drawn, self._canvas
        graph, view_state = site.graph, self._view_states.get(site.graph.id)
        pause_background(EDIT_PAUSE)
        # A click on the graph that is being left would select something that is not there.
        canvas.is_stale = not canvas.scene or canvas.scene.site.graph.id is not graph.id
        versions = [scene for scene in self._recent if scene.site.graph.id is graph.id]
        if view_state and versions:
            view_state = view_state.follow_focus(versions[-1].site, site)
        alike = [scene for scene in versions if scene.site.graph is graph and scene.view_state == view_state]
        for scene in alike:
            if scene.site.model is site.model and scene.pins == pins:
                self.drawing.cancel()
                self._show(scene)
                return
        earlier = next(reversed(alike or versions), None)
        fonts, may_group, hides = canvas_fonts(), self._may_group, self._hides_quantizers
        details = self._details
        afresh = self._transition.lays_out_afresh and not alike

        def build() -> Scene:
            chosen = view_state or replace(
                initial_view_state(graph, may_group=may_group), hides_quantizers=hides, details=details
            )
            if earlier and not alike:
                chosen = chosen.reveal_regrouped(earlier.site, site)
            return Scene(site, fonts, chosen, pins, earlier, afresh=afresh)

        self.drawing.request(build, self._show)
        if earlier:
            self.drawing.wait_briefly()

    def _show(self, scene: Scene) -> None:
        canvas = self._canvas
        transition, self._transition = self._transition, _Transition()
        self._remember(scene)
        if canvas.scene:
            self._last_views[canvas.scene.site.graph.id] = canvas.scene, canvas.camera
            self._scene_phase = DrawPhase.PAINTING
        last_view, camera = self._last_views.pop(scene.site.graph.id, None), None
        if last_view and transition.camera is not _CameraMove.TO_TOP:
            camera = self._hold_camera(scene, *last_view, transition.anchor)
        # With an anchor, the user is looking at that.
        keeps_selection = camera and transition.anchor is None and canvas.shows_selection(canvas.size())
        canvas.is_stale = False
        self._document.hidden_parts = scene.diagram.quantizers.parts_in
        canvas.selection = self._document.selection
        canvas.set_scene(scene, camera)
        if keeps_selection:
            canvas.pan_to_selection()
        self._update_marks()
        self.view_state_changed.emit()
        if transition.camera is _CameraMove.TO_SELECTION:
            self._reveal_selection()

    def _remember(self, scene: Scene) -> None:
        room = _MAX_RECENT_CARDS // max(1, len(scene.diagram.cards))
        count = min(_MAX_RECENT_SCENES, max(2, room))
        others = [recent for recent in self._recent if recent not in (scene, self._preview)]
        self._recent = [*others, scene][-count:]
        self._preview = None if scene.site.model is self._document.model else scene
        self._view_states[scene.site.graph.id] = scene.view_state

    def _hold_camera(self, scene: Scene, old: Scene, camera: Camera, anchor: Hashable) -> Camera | None:
        """The camera that shows the anchor, or else what was in view, where `camera` showed it in `old`."""
        shift = scene.displacement(old, anchor) or scene.shift_from(old, camera.area(self._canvas.size()))
        return Camera(camera.x + shift[0], camera.y + shift[1], camera.zoom) if shift else None

    def _reveal_selection(self) -> None:
        """Bring the selection into view, once there is a scene in which nothing hides it."""
        scene, site = self._canvas.scene, self._document.site
        if not scene or scene.site.graph is not site.graph or scene.view_state != self.view_state:
            self._transition.camera = _CameraMove.TO_SELECTION  # the right scene is on its way
            return
        arithmetic = scene.diagram.arithmetic.ids if scene.diagram.arithmetic else set()
        revealing = self.view_state.reveal_selection(
            site, self._document.selection, arithmetic, scene.diagram.quantizers.ids
        )
        if revealing == self.view_state:
            self._transition.camera = _CameraMove.HOLD
            self._canvas.reveal()
        else:
            self._transition.camera = _CameraMove.TO_SELECTION
            self.set_view_state(revealing)

    def _on_painted(self) -> None:
        self._scene_phase = DrawPhase.SHOWN

    def _start_analysis(self) -> None:
        """Analyse only once the drawing is up: threads that compete for the interpreter make it stutter."""
        if self.phase is not DrawPhase.LAYING_OUT:
            self._document.analysis.follow(self._document.model)

    def _update_marks(self) -> None:
        if scene := self._canvas.scene:
            marked = [*self._document.problems, *self._document.analysis.remarks]
            overlay = self._document.overlay
            count = len(marked)
            if overlay:  # a call takes the colour of what is in its function
                count += sum(len(graph.nodes) for graph in (scene.site.graph, *scene.site.model.functions))
            self.marking.answer(
                lambda: build_marks(scene, marked, overlay),
                self._canvas.set_marks,
                is_slow=count > _MAX_MARKED_AT_ONCE,
            )

    def _update_selection(self) -> None:
        if self.phase is not DrawPhase.LAYING_OUT and self._canvas.selection != self._document.selection:
            self._canvas.set_selection(self._document.selection)
