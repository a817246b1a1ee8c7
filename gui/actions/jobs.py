"""Jobs on the whole model."""

from onnxgraft.gui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
