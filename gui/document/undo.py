"""What the undo stack holds: whole versions of a document."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtGui import QUndoCommand, QUndoStack

from onnxgraft.gui.document.snapshot import Snapshot
from onnxgraft.model import Model

if TYPE_CHECKING:
    from onnxgraft.model import Edit


class HistoryStep(NamedTuple):
    edit: Edit
    before: Model
    after: Model


class SnapshotCommand(QUndoCommand):
    """The only undo command. It swaps two snapshots, so no edit needs an inverse."""

    def __init__(
        self, restore: Callable[[Snapshot], None], what: Edit | str, before: Snapshot, after: Snapshot
    ) -> None:
        """`what` is the edit, or a title for a step that changes only the drawing."""
        super().__init__(what if isinstance(what, str) else " ".join(what.describe().split()))
        self.step = None if isinstance(what, str) else HistoryStep(what, before.model, after.model)
        self._restore, self._before, self._after = restore, before, after

    def redo(self) -> None:
        self._restore(self._after)

    def undo(self) -> None:
        self._restore(self._before)


def steps_of(stack: QUndoStack) -> list[HistoryStep]:
    """The edits that are on the stack and not undone."""
    commands = map(stack.command, range(stack.index()))
    return [command.step for command in commands if isinstance(command, SnapshotCommand) and command.step]


def edits_since(version: Model | None, opened: Model, steps: list[HistoryStep]) -> list[Edit] | None:
    """The edits after this version, or None if it is not on the way that the steps take from `opened`."""
    models = [opened, *(step.after for step in steps)]
    return [step.edit for step in steps[models.index(version) :]] if version in models else None
