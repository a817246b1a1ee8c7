"""Opening, saving and closing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from onnxgraft.gui.actions.base import Action
from onnxgraft.gui.filing import Filing
from onnxgraft.gui.tab import Tab

if TYPE_CHECKING:
    from onnxgraft.gui.window import Window


def _on_file(run: Callable[[Filing, Tab], object]) -> Callable[[Window], object]:
    return lambda window: window.tab and run(window.filing, window.tab)


# fmt: off
ACTIONS = (
    Action("File1", "&Open…", "Ctrl+O", lambda w: w.filing.browse(), None, "Open"),
    Action("File2", "&Save", "Ctrl+S", _on_file(Filing.save), button="Save"),
    Action("File2", "Save &as…", "Ctrl+Shift+S", _on_file(Filing.save_as)),
    Action("File3", "Re&load", "F5", _on_file(Filing.reload), lambda d: d.has_file),
    Action("File3", "&Close tab", "Ctrl+W", _on_file(Filing.close), None),
    Action("File3", "&Quit", "Ctrl+Q", lambda w: w.close(), None),
)
# fmt: on
