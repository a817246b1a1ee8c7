"""Looking at tensors, and comparing models."""

from onnxgraft.gui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
