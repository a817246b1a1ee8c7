"""Find and replace, and recipes."""

from onnxgraft.gui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
