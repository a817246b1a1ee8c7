"""Moving around."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxgraft.gui.actions.base import Action, on_tab
from onnxgraft.gui.canvas.diagram import Kind

if TYPE_CHECKING:
    pass


# fmt: off
ACTIONS = (
    Action("View1", "Zoom &in", "+; =; Ctrl++; Ctrl+=", on_tab(lambda t: t.canvas.zoom_by(1.25))),
    Action("View1", "Zoom &out", "-; Ctrl+-", on_tab(lambda t: t.canvas.zoom_by(0.8))),
    Action("View1", "&Actual size", "0; Ctrl+0", on_tab(lambda t: t.canvas.zoom_to(1))),
    Action("View1", "&Fit the graph", "F", on_tab(lambda t: t.canvas.fit()), in_context_menu=True),
    Action("View2", "Go to the &top", "Home", on_tab(lambda t: t.canvas.look_at_end(Kind.INPUT))),
    Action("View2", "Go to the &bottom", "End", on_tab(lambda t: t.canvas.look_at_end(Kind.OUTPUT))),
    Action("View2", "Go to the &selection", "S", on_tab(lambda t: t.canvas.reveal()), lambda d: d.selection),
    Action("View2", "Show or hide the e&xecution order", "N", on_tab(lambda t: t.canvas.toggle_order())),
    Action("View2", "Tidy the &layout", "Ctrl+L", on_tab(lambda t: t.stage.tidy())),
    Action("View3", "&Next tab", "Ctrl+Tab; Ctrl+PgDown", lambda w: w.cycle_tabs(1)),
    Action("View3", "&Previous tab", "Ctrl+Shift+Tab; Ctrl+PgUp", lambda w: w.cycle_tabs(-1)),
)
# fmt: on
