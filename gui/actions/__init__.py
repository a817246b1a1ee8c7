"""Private: all that a user can ask for, as one table that feeds the menus, the toolbar and the palette."""

from onnxgraft.gui.actions import (
    changing,
    files,
    grafting,
    interface,
    jobs,
    replacing,
    running,
    tensors,
    viewing,
)
from onnxgraft.gui.actions.base import Action

_FAMILIES = files, changing, viewing, jobs, grafting, interface, running, tensors, replacing

ACTIONS = sorted((action for each in _FAMILIES for action in each.ACTIONS), key=lambda action: action.place)

__all__ = ["ACTIONS", "Action"]
