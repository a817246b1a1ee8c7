"""Which errors an edit has brought into a model."""

from collections import Counter
from collections.abc import Hashable, Sequence

from onnxgraft.model import worker
from onnxgraft.model.analysis.checks import kinds
from onnxgraft.model.analysis.checks.check import check, find_problems
from onnxgraft.model.analysis.checks.onnx_checker import checker_complaint
from onnxgraft.model.analysis.checks.problem import Problem
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import main_site


def check_result(before: Model, after: Model) -> tuple[list[Problem], list[Problem]]:
    """The problems of `after`, and the errors among them that `before` did not have.

    A new complaint of onnx's full checker counts as such an error too. It is stricter than `check`.
    """
    complaint = _full_complaint(after)
    # The full check includes the plain one.
    problems = find_problems(after, lambda model, _: complaint and checker_complaint(model))
    errors = [problem for problem in problems if problem.is_error]
    if errors:
        errors = _not_among(errors, [problem for problem in check(before) if problem.is_error])
    if not errors and complaint and not _full_complaint(before):
        errors = [kinds.CHECKER.report(f"onnx's checker says: {complaint}.", main_site(after))]
    return problems, errors


def _not_among(errors: list[Problem], old_errors: Sequence[Problem]) -> list[Problem]:
    """An old error may have moved to a new node, so a kind has new ones only if there are more of it."""
    if not old_errors:
        return errors
    grown = Counter(error.kind for error in errors) - Counter(error.kind for error in old_errors)
    # The checker is asked only once no other error is left, so its complaint may be an old one.
    del grown[kinds.CHECKER.id]
    known = set(map(_subject, old_errors))
    return [error for error in errors if error.kind in grown and _subject(error) not in known]


def _subject(problem: Problem) -> Hashable:
    return problem.kind, tuple(node.id for node in problem.nodes) or problem.values


def _full_complaint(model: Model) -> str:
    try:
        return checker_complaint(model, is_full=True)
    except worker.WorkerError as error:
        return str(error)
