"""Keeps a canvas in step with a document: rebuilds the scene in the background, and holds the view still."""

from PySide6.QtCore import QObject

from onnxgraft.gui.canvas.camera import Camera
from onnxgraft.gui.canvas.lettering import lettering
from onnxgraft.gui.canvas.marks import marks_for
from onnxgraft.gui.canvas.scene import Hit, Scene
from onnxgraft.gui.canvas.view import Canvas
from onnxgraft.gui.document import Document
from onnxgraft.gui.jobs import Latest
from onnxgraft.gui.layout import Layout
from onnxgraft.model.graph.records import Graph, GraphId

_REMEMBERED = 6  # layouts


class Stage(QObject):
    def __init__(self, document: Document, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._document, self._canvas = document, canvas
        self.drawing = Latest()
        # Recent layouts, newest last, so that undo puts every box back where it was.
        self._layouts: dict[Graph, Layout] = {}
        self._left: dict[GraphId, tuple[Scene, Camera]] = {}
        self._reveals = False
        canvas.placeholder = f"Opening {document.path.name}…"
        canvas.picked.connect(document.select)
        canvas.activated.connect(self._activate)
        canvas.painted.connect(self._analyse)
        document.site_changed.connect(self._redraw)
        document.selection_changed.connect(self._select)
        document.facts.types_changed.connect(lambda: canvas.set_types(document.facts.types))
        document.facts.problems_changed.connect(self._mark)
        document.reveal_requested.connect(self._reveal)

    def tidy(self) -> None:
        """Lay out afresh. Edits only make room, which can leave gaps."""
        shown = self._document.site.graph.id
        self._layouts = {graph: layout for graph, layout in self._layouts.items() if graph.id is not shown}
        self._redraw()

    def _redraw(self) -> None:
        site, faces = self._document.site, lettering()
        versions = [layout for graph, layout in self._layouts.items() if graph.id is site.graph.id]
        previous = self._layouts.get(site.graph) or (versions[-1] if versions else None)
        # A click on the graph that is being left would select something that is not there.
        scene = self._canvas.scene
        self._canvas.is_stale = not scene or scene.site.graph.id is not site.graph.id
        self.drawing.request(lambda: Scene(site, faces, previous), self._show)

    def _show(self, scene: Scene) -> None:
        canvas, graph = self._canvas, scene.site.graph
        self._layouts.pop(graph, None)
        self._layouts = dict([*self._layouts.items(), (graph, scene.layout)][-_REMEMBERED:])
        if canvas.scene:
            self._left[canvas.scene.site.graph.id] = canvas.scene, canvas.camera
        camera = None
        if graph.id in self._left:
            old, camera = self._left.pop(graph.id)
            dx, dy = scene.shift_from(old, camera.area(canvas.size()))
            camera = Camera(camera.x + dx, camera.y + dy, camera.zoom)
        canvas.is_stale = False
        canvas.selection = self._document.selection
        canvas.set_scene(scene, camera)
        self._mark()
        if self._reveals:
            self._reveal()

    def _analyse(self) -> None:
        """Only once the drawing is up: threads that compete for the interpreter make the window stutter."""
        if not self.drawing.is_busy:
            self._document.facts.follow(self._document.model)

    def _mark(self) -> None:
        if self._canvas.scene:
            self._canvas.set_marks(marks_for(self._canvas.scene, self._document.facts.problems))

    def _select(self) -> None:
        if not self._canvas.is_stale:
            self._canvas.set_selection(self._document.selection)

    def _reveal(self) -> None:
        scene = self._canvas.scene
        self._reveals = not scene or scene.site.graph is not self._document.site.graph
        if not self._reveals:
            self._canvas.reveal()

    def _activate(self, hit: Hit) -> None:
        site = self._document.site
        if isinstance(hit.item, str):
            if (owner := site.owner(hit.item)) and owner is not site:
                self._document.show(owner, self._document.selection)
        elif (node := site.index.nodes.get(hit.item)) and (interiors := site.interiors(node)):
            self._document.enter(interiors[(hit.row and hit.row.interior) or 0])
