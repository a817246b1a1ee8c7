"""Inputs, functions and metadata."""

from onnxgraft.gui.actions.base import Action

ACTIONS: tuple[Action, ...] = ()
