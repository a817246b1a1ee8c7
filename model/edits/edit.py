"""The one road for every change."""

from abc import ABC, abstractmethod

from onnxgraft.model.graph.records import Model


class Edit(ABC):
    """A change, as plain data: the same value serves the window, the command line and Python.

    An edit holds names and references but no ids, and its result depends on nothing except the model and its
    own fields, so it replays exactly in another process.
    """

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """The changed model. The given one is never altered.

        Raises:
            EditError: The edit does not fit this model. The message says why.
        """

    @abstractmethod
    def describe(self) -> str:
        """A few words for the history."""
