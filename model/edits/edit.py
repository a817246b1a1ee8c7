"""The one road for every change."""

import dataclasses
import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnxgraft.model.analysis.interface import raised_versions
from onnxgraft.model.graph.collector import uncollected
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.references import NodeRef


class Edit(ABC):
    """A change, as plain data: the same value serves the window, the command line and Python.

    An edit holds names and references but no ids, and its result depends on nothing except the model and its
    own fields, so it replays exactly in another process.
    """

    notes_warn: typing.ClassVar[bool] = True  # or else they tell what was gained
    sets_version: typing.ClassVar[str] = ""  # the one that it is asked to set, as `raised_versions` names it

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "apply" in vars(cls):
            cls.apply = uncollected()(cls.apply)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        """Take copies, so that the edit is as immutable as it looks. A lone item counts as a list of one."""
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if isinstance(value, Mapping):
                object.__setattr__(self, field.name, dict(value))
            elif typing.get_origin(field.type) is Sequence or str(field.type).startswith("Sequence["):
                object.__setattr__(
                    self, field.name, (value,) if isinstance(value, str | NodeRef) else tuple(value)
                )

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """The changed model. The given one is never altered.

        Raises:
            EditError: The edit does not fit this model. The message says why.
        """

    @abstractmethod
    def describe(self) -> str:
        """A few words for the history."""

    def notes(self, before: Model, after: Model) -> list[str]:
        """What the user should be told about the result. It may be slow."""
        return []

    def all_notes(self, before: Model, after: Model) -> list[str]:
        """Its notes, and the versions that it raised unasked."""
        return [*self.notes(before, after), *raised_versions(before, after, [self.sets_version])]


@dataclasses.dataclass(frozen=True)
class Batch(Edit):
    """Several edits as one step. If one is refused, so is the whole."""

    edits: Sequence[Edit]
    title: str = ""

    def apply(self, model: Model) -> Model:
        for edit in self.edits:
            model = edit.apply(model)
        return model

    def describe(self) -> str:
        return self.title or ", ".join(edit.describe() for edit in self.edits) or "Do nothing"

    def notes(self, before: Model, after: Model) -> list[str]:
        notes = []
        for edit in self.edits:
            with suppress(EditError):  # a later step need not fit the model before them all
                notes += edit.notes(before, after)
        return notes
