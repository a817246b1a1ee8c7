"""Running and verifying."""

from onnxgraft.gui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
