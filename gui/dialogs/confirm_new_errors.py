"""Asking the user whether a pass may leave the model with new errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from onnxgraft.gui.widgets import confirm
from onnxgraft.model import Problem
from onnxgraft.model.graph.formatting import pluralize

if TYPE_CHECKING:
    from onnxgraft.model import Edit


def ask_to_accept_errors(parent: QWidget, edit: Edit, errors: Sequence[Problem]) -> bool:
    from onnxgraft.model.edits.edit import describe_problems

    headline = f"{edit.describe()}: the result has {pluralize(len(errors), 'new error')}. Apply it anyway?"
    details = describe_problems(errors, "\n\n")
    return confirm(
        parent, headline, f"{details}\n\nThe Problems panel will lead to each node.", "Apply anyway"
    )
