"""The measurements of benchmark.py that need a process of their own.

`measures.py FUNCTION ARGUMENT ...` calls a function of this file, and prints its result as JSON. Imports are
inside the functions, so that no measurement pays for the memory of another's modules.
"""

import gc
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid")
_PEAK, _CURRENT = "VmHWM:", "VmRSS:"  # resident memory, in /proc/PID/status


def parse_megabytes(status, field=_PEAK):
    """Return a field of the text of /proc/PID/status, in MB."""
    return int(status.partition(field)[2].split()[0]) * 1024 / 1e6


def _read_memory(pid="self", field=_PEAK):
    return parse_megabytes(Path(f"/proc/{pid}/status").read_text(), field)


def _time_in_ms(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def _open_window(path=None, *, flat=False):
    """Return a Driver of a new window, with the model at `path` open and checked."""
    from onnxgraft.gui import app
    from support.driver import Driver

    app.get_application()
    user = Driver(app.Window(remembers_files=False, flat=flat))
    user.window.resize(1600, 1000)
    user.settle()
    if path:
        user.open(Path(path)).settle(analysis=True)
    return user


def _sample_activations(user):
    nodes = [node for node in user.graph.nodes if node.op_type in _ACTIVATIONS]
    return random.Random(0).sample(nodes, min(len(nodes), 20))


def _show_node(user, node, analysis=True):
    from onnxgraft.gui.document.selection import Selection

    user.document.show(user.document.site, Selection.of(node.id))
    user.settle(analysis=analysis)


def time_operations(path, path_with_calls, out):
    """Return the seconds that each operation takes on a model that has just been opened."""
    from onnxgraft import model as api
    from onnxgraft.gui import app
    from onnxgraft.gui.canvas.fonts import canvas_fonts
    from onnxgraft.gui.canvas.scene import Scene
    from onnxgraft.model.graph.gc import gc_paused
    from onnxgraft.model.graph.sites import main_site

    app.get_application(headless=True)
    api.check(api.load(path_with_calls))  # starts the worker

    def load():
        return api.load(path)

    def load_reversed():
        model = load()
        return replace(model, graph=replace(model.graph, nodes=model.graph.nodes[::-1]))

    def load_renamed():
        return api.Rename(values={"x": "input"}).apply(load())

    @gc_paused()  # as in the window
    def lay_out(model):
        return Scene(main_site(model), canvas_fonts())

    def extract_first_half(model):
        middle = model.graph.nodes[len(model.graph.nodes) // 2]
        return api.Extract(outputs=[middle.outputs[0]]).apply(model)

    operations = {
        "Open": (lambda: path, api.load),
        "Layout": (load, lay_out),
        "Sort": (load_reversed, api.Sort().apply),
        "Extract": (load, extract_first_half),
        "Inline": (lambda: api.load(path_with_calls), api.InlineFunctions().apply),
        "Check": (load, api.check),
        "Save": (load_renamed, lambda model: api.save(model, out)),
        "Diff": (lambda: (load(), load_renamed()), lambda pair: api.diff(*pair)),
    }
    seconds = {}
    for name, (prepare, operate) in operations.items():
        prepared = prepare()
        gc.collect()  # otherwise the operation pays for a collection that preparing has made due
        seconds[name] = _time_in_ms(operate, prepared) / 1000
    return seconds


def time_frames(path):
    """Pan at several zoom levels, then zoom out and back, with the canvas alone at 1600 × 1000.

    Returns the 95th percentile of the frames and the time to draw the whole graph, in ms, and the peak MB.
    """
    from PySide6.QtCore import QPointF

    from support.driver import spin

    canvas = _open_window(path, flat=True).canvas
    canvas.setParent(None)
    canvas.setGeometry(0, 0, 1600, 1000)
    canvas.show()
    spin(500)

    def pan_down():
        canvas.move_camera(canvas.camera.panned(QPointF(0, -25)))
        canvas.repaint()

    def zoom_by(factor):
        canvas.zoom_by(factor)
        canvas.repaint()

    times = []
    for zoom in (1, 0.7, 0.5, 0.3, 0.15, 0.05):
        canvas.zoom_to(zoom)
        areas = canvas.scene.card_areas
        canvas.centre_on(*areas[len(areas) // 2, :2].tolist())
        times += [_time_in_ms(pan_down) for _ in range(60)]
    canvas.zoom_to(1)
    times += [_time_in_ms(zoom_by, factor) for factor in [0.85] * 60 + [1 / 0.85] * 55]
    canvas.fit()
    whole_graph = statistics.median(_time_in_ms(canvas.repaint) for _ in range(9))
    return statistics.quantiles(times, n=20)[-1], whole_graph, _read_memory()


def _open_editor(path, view):
    """Return a Driver with the model open in this view, and with the recovery journal on as in real use."""
    from onnxgraft.gui.canvas.view_state import ArithmeticDisplay
    from onnxgraft.gui.files.recovery import Recovery

    user = _open_window(flat=view == "ungrouped")
    user.journals = tempfile.TemporaryDirectory()
    user.recovery = Recovery(user.window.workspace, user.window.reloader, Path(user.journals.name))
    user.open(Path(path)).settle(analysis=True)
    controller = user.tab.controller
    if view == "all groups expanded":
        controller.expand_groups()
    elif view == "shape arithmetic hidden":
        controller.set_view_state(replace(controller.view_state, arithmetic=ArithmeticDisplay.HIDDEN))
    user.settle()
    return user


def _time_action(user, action, *, checks=False):
    """Return the ms until the result of `action` is on the screen, and until the action is done.

    With `checks`, it is done once the window shows the new version's shapes and problems.
    """
    from PySide6.QtCore import QEvent, QEventLoop, QObject

    from support.driver import spin, wait_until

    document, model_before, loop = user.document, user.document.model, QEventLoop()

    class FrameWatcher(QObject):
        shown_at = None

        def eventFilter(self, window, event):
            if event.type() != QEvent.Type.UpdateRequest:
                return False
            window.event(event)  # paints all that is due, and hands it to the screen
            if not self.shown_at and user.canvas.scene.site.model is not model_before:
                self.shown_at = time.perf_counter()
                loop.quit()
            return True

    spin(200)  # the least time between two actions of a person
    watcher, checked = FrameWatcher(), []

    def note_problems():
        if document.model is not model_before:
            checked.append(document.model)

    document.analysis.problems_changed.connect(note_problems)
    user.window.installEventFilter(watcher)
    start = time.perf_counter()
    action()
    loop.exec()
    user.window.removeEventFilter(watcher)
    wait_until(lambda: not document.task, 600)
    wait_until(lambda: checked or not checks, 600)
    done_at = time.perf_counter()
    document.analysis.problems_changed.disconnect(note_problems)
    # An edit is timed with the window at rest, and its undo while the edit is still being checked.
    user.settle(analysis=checks or not document.stack.canUndo())
    return 1000 * (watcher.shown_at - start), 1000 * (done_at - start)


def time_edits(path, view):
    """Return the median ms from asking for each kind of edit until its result is on the screen."""
    from onnxgraft import model as api

    user = _open_editor(path, view)
    edits = {
        "Rename": lambda value: api.Rename(values={value: "renamed"}),
        "Delete": lambda value: api.Delete([value], with_weights=True),
        "Delete and reconnect": lambda value: api.Delete([value], reconnect=True, with_weights=True),
        "Add a node": lambda value: api.AddNode("Neg", [value]),
        "Splice a node in": lambda value: api.AddNode("Neg", [value], splice=True),
    }
    times = {name: [] for name in (*edits, "Undo")}
    for node in _sample_activations(user)[:5]:
        _show_node(user, node)
        for name, make_edit in edits.items():
            times[name].append(_time_action(user, partial(user.document.apply, make_edit(node.outputs[0]))))
            times["Undo"].append(_time_action(user, user.document.undo))
    return {name: statistics.median(shown for shown, _ in pairs) for name, pairs in times.items()}


def time_type_changing_edits(path, node_count):
    """Return the median ms until shown and until checked, for each kind of edit that may change a type."""
    from onnxgraft import model as api

    user = _open_editor(path, "grouped")
    edits = {
        "Bypass a Transpose": lambda value: api.Delete([value], reconnect=True, with_weights=True),
        "Rewire": lambda value: api.Connect(value, 0, user.graph.inputs[0].name),
        "Set an attribute": lambda value: api.SetAttributes([value], {"perm": None}),
        "Make an output": lambda value: api.Expose([value]),
    }
    symbol = user.graph.inputs[0].type.tensor.shape.dims[0].symbol
    edits["Fix the batch size"] = lambda _: api.SetShapes(dims={symbol: 2})
    edits["Rename the batch size"] = lambda _: api.RenameDimension(symbol, "rows")
    times = {name: [] for name in edits}
    transposes = [node for node in user.graph.nodes if node.op_type == "Transpose"]
    for node in random.Random(0).sample(transposes, int(node_count)):
        _show_node(user, node)
        for name, make_edit in edits.items():
            apply = partial(user.document.apply, make_edit(node.outputs[0]))
            times[name].append(_time_action(user, apply, checks=True))
            _time_action(user, user.document.undo)
    return {name: list(map(statistics.median, zip(*pairs, strict=True))) for name, pairs in times.items()}


def measure_layout_stability(path):
    """Return the share of visible nodes that stay put, or shift down together, after single edits."""
    from onnxgraft import model as api

    user = _open_window(path, flat=True)
    canvas = user.canvas

    def screen_positions():
        transform = canvas.camera.transform()
        return {key: transform.map(*canvas.scene.place(key)) for key in canvas.scene.diagram.numbers}

    kept = total = 0
    for step, node in enumerate(_sample_activations(user)):
        _show_node(user, node, analysis=False)
        before = screen_positions()
        visible_cards = canvas.scene.cards_in(canvas.camera.area(canvas.size()))
        visible_keys = [canvas.scene.diagram.boxes[card].key for card in visible_cards]
        value = node.outputs[0]
        edit = api.AddNode("Neg", [value], splice=True) if step % 2 else api.Delete([value], reconnect=True)
        user.document.apply(edit)
        user.settle()
        after = screen_positions()
        moves = Counter(
            (round(after[key][0] - before[key][0]), round(after[key][1] - before[key][1]))
            for key in visible_keys
            if key in after
        )
        shifted_together = max((count for (dx, dy), count in moves.items() if dy and not dx), default=0)
        kept += moves[0, 0] + shifted_together
        total += moves.total()
    return kept / total


def measure_memory_growth(path):
    """Return the MB that 1,000 edits add to the window's process."""
    from onnxgraft import model as api

    user = _open_window(path)
    before, chance = _read_memory(field=_CURRENT), random.Random(0)
    for step in range(1000):
        value = chance.choice(user.graph.nodes).outputs[0]
        edit = api.AddNode("Identity", [value]) if step % 2 else api.Rename(values={value: f"v{step}"})
        user.document.apply(edit)
        user.settle()
    assert user.document.stack.count() == 1000
    user.settle(analysis=True)
    return _read_memory(field=_CURRENT) - before


def measure_freezes(path, out):
    """Open, check, save and run a model, while a 1 ms timer ticks.

    Returns the peak MB of the window and of its worker, and the longest gap between ticks in ms.
    """
    from PySide6.QtCore import QTimer

    from onnxgraft.model import worker

    user, ticks = _open_window(), []
    timer = QTimer(interval=1)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    user.open(Path(path)).settle(analysis=True)
    user.document.save(Path(out), lambda _: None, sys.exit)
    user.settle()
    user.window.menus.actions["run.run"].trigger()
    user.settle(analysis=True)
    longest = max(later - earlier for earlier, later in itertools.pairwise(ticks))
    return _read_memory(), _read_memory(worker.call(os.getpid)), 1000 * longest


def take_freeze_tour(path, extra=""):
    """Return the longest freeze of each step of a Tour."""
    from freeze_tour import Tour

    return Tour(_open_window()).take(path, extra)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
