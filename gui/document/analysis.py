"""What is worked out about a document's model in the background: its summary, types and problems.

The old results stay until the new ones are there, so that nothing flickers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from onnxgraft.gui.tasks import LatestTask, call_on_main_thread
from onnxgraft.model import Model, Problem
from onnxgraft.model.analysis.summary import Summary, summarize
from onnxgraft.model.graph.records import GraphId
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.types import Type
from onnxgraft.model.inference.types import Types

ObservedTypes = Mapping[GraphId, Mapping[str, Type]]
_MAX_QUICKLY_CHECKED = 5000  # nodes; a larger model's problems are shown before onnx's checker answers
_REMEMBERED = 3  # versions, so that undo and redo need no new check


@dataclass(frozen=True, eq=False)
class _TypesWithObserved(Types):
    """The shapes that a run has shown go before the inferred ones.

    The element types stay the model's, since onnxruntime's CPU computes most float16 nodes in float32.
    """

    observed: ObservedTypes = field(default_factory=dict)

    def of(self, site: Site, name: str) -> Type | None:
        inferred = super().of(site, name)
        for place in (site, site.owner(name) or site):
            if found := self.observed.get(place.graph.id, {}).get(name):
                if found.tensor and inferred and inferred.tensor and inferred.tensor.element:
                    return replace(found, tensor=replace(found.tensor, element=inferred.tensor.element))
                return found
        return inferred


class _Found(NamedTuple):
    model: Model
    summary: Summary
    types: Types
    problems: list[Problem]


class LiveAnalysis(QObject):
    types_changed = Signal()  # and the summary
    problems_changed = Signal()
    remarks_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.types = Types()
        self.summary: Summary | None = None
        self.problems: list[Problem] = []
        self.checked: Model | None = None  # the model that has just those problems
        self.remarks: list[Problem] = []  # what a page has to say of nodes; cards and the inspector show it
        self._model: Model | None = None
        self._is_stopped = False
        self._work = LatestTask(self, can_wait=True)
        self._recent: list[_Found] = []
        self._observed: tuple[Model, ObservedTypes] | None = None

    @property
    def shows_observed(self) -> bool:
        """Whether `shown_types` has the shapes of a run."""
        return self._observed is not None and self._observed[0] is self._model

    @property
    def shown_types(self) -> Types:
        """With the real shapes, if this very model was run. No edit may use those."""
        if self._observed and self.shows_observed:
            return _TypesWithObserved(**vars(self.types), observed=self._observed[1])
        return self.types

    def show_observed(self, model: Model, observed: ObservedTypes) -> None:
        """Show the shapes of a run whenever `model` is the current version."""
        if model is self._model or not self.shows_observed:
            self._observed = model, observed
            self.types_changed.emit()

    def clear_observed(self) -> None:
        self._observed = None
        self.types_changed.emit()

    def set_remarks(self, remarks: list[Problem]) -> None:
        if remarks != self.remarks:
            self.remarks = remarks
            self.remarks_changed.emit()

    def is_current_for(self, model: Model) -> bool:
        return self._model is model and not self._work.is_busy

    def follow(self, model: Model) -> None:
        if model is self._model or self._is_stopped:
            return
        self._model = model
        if known := next((found for found in self._recent if found.model is model), None):
            self._work.cancel()
            self._finish(known)
            return
        self._work.request(partial(self._analyse, model), self._finish)

    def _analyse(self, model: Model) -> _Found:
        """Runs in the background, and hands each part to the window as soon as it is known."""
        from onnxgraft.model.analysis.checks.check import find_problems  # too slow for the window's thread
        from onnxgraft.model.analysis.checks.onnx_checker import checker_complaint
        from onnxgraft.model.inference.infer import infer_types

        def post(show: Callable[[], None]) -> None:
            call_on_main_thread(lambda: show() if self._model is model and self._work.will_answer else None)

        def ask_checker(model: Model, warnings: list[Problem]) -> str:
            if summary.operators.total() > _MAX_QUICKLY_CHECKED:
                post(partial(self._set_early_problems, warnings))
            return checker_complaint(model)

        summary, types = summarize(model), infer_types(model)
        post(partial(self._set_types, summary, types))
        return _Found(model, summary, types, find_problems(model, ask_checker))

    def _set_early_problems(self, problems: list[Problem]) -> None:
        """Show all problems but what onnx's checker may add. Its last complaint stays until then."""
        from onnxgraft.model.analysis.checks.kinds import CHECKER

        complaints = [problem for problem in self.problems if problem.kind == CHECKER.id]
        self.checked, self.problems = None, [*complaints, *problems]
        self.problems_changed.emit()

    def stop(self) -> None:
        self._model, self._is_stopped = None, True
        self._work.cancel()

    def _finish(self, found: _Found) -> None:
        if not found.types.failure:  # which may be a matter of chance
            self._recent = [found, *(older for older in self._recent if older is not found)][:_REMEMBERED]
        self.checked, self.problems = found.model, found.problems
        self.problems_changed.emit()
        if self.types is not found.types:
            self._set_types(found.summary, found.types)

    def _set_types(self, summary: Summary, types: Types) -> None:
        self.summary, self.types = summary, types
        self.types_changed.emit()
