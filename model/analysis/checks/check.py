"""Everything that is wrong with a model, all at once."""

from collections.abc import Callable

from onnxgraft.model import worker
from onnxgraft.model.analysis.checks import kinds
from onnxgraft.model.analysis.checks.onnx_checker import checker_complaint
from onnxgraft.model.analysis.checks.problem import Problem
from onnxgraft.model.analysis.checks.schemas import schema_problems
from onnxgraft.model.analysis.checks.structure import structural_problems
from onnxgraft.model.analysis.checks.type_conflicts import declaration_problems, mismatch_problems
from onnxgraft.model.analysis.checks.unfit_nodes import unfit_node_problems
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.gc import gc_paused
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.inference.infer import InferenceError, infer, warm_up
from onnxgraft.model.inference.input_shapes import Trust
from onnxgraft.model.inference.types import Types


def check(model: Model) -> list[Problem]:
    """The model's problems, errors first. Custom operators are not among them."""
    return find_problems(model, lambda model, _: checker_complaint(model))


@gc_paused()
def find_problems(model: Model, ask_checker: Callable[[Model, list[Problem]], str]) -> list[Problem]:
    """`ask_checker` gets the warnings, and gives the complaint of onnx's checker.

    It is called last, and only if nothing else is wrong.
    """
    problems = list(structural_problems(model))
    progress.report(1, 3)
    try:
        faults, types = _check_nodes(model)
        progress.report(2, 3)
        problems += (*faults, *declaration_problems(model, types))
        faulty = {node.id for problem in faults if problem.is_error for node in problem.nodes}
        problems += (problem for problem in unfit_node_problems(model) if problem.nodes[0].id not in faulty)
        is_explained = any(p.is_error or p.kind == kinds.UNPORTABLE_OPERATOR.id for p in problems)
        if not is_explained and (complaint := ask_checker(model, problems.copy())):
            problems.append(kinds.CHECKER.report(f"onnx's checker says: {complaint}.", main_site(model)))
        elif types.failure:
            raise worker.WorkerError(types.failure)
    except (worker.WorkerError, FileError) as error:
        message = f"The operators could not be checked: {str(error).removesuffix('.')}."
        problems.append(kinds.CHECKER.report(message, main_site(model)))
    return sorted(problems, key=lambda problem: not problem.is_error)


def node_problems(model: Model) -> list[Problem]:
    """The nodes that do not fit their schema or their inputs."""
    return _check_nodes(model)[0]


def _check_nodes(model: Model) -> tuple[list[Problem], Types]:
    warm_up()
    problems = list(schema_problems(model))
    try:
        inference = infer(model, trust=Trust.DEFAULTS)
    except InferenceError as error:
        return problems, Types(failure=error.reason)
    return problems + mismatch_problems(
        inference, {problem.nodes[0].id for problem in problems}
    ), inference.types
