"""Lining up a model with one that kept just one of its branches, and so ignores the input that chose it."""

from itertools import islice, product
from typing import Any

from onnxgraft.model.execution.dim_sizes import SAMPLE_RATE, sizes_or_symbols
from onnxgraft.model.execution.input_usage import InputUsage
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.reachability import upstream
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.graph.types import element_info, tensor_in
from onnxgraft.model.verification.criteria import Criteria
from onnxgraft.model.verification.evidence import Evidence
from onnxgraft.model.verification.gaps import find_ignored_inputs
from onnxgraft.model.verification.paired_run import PairedRun
from onnxgraft.model.verification.trials.trial import Trial
from onnxgraft.model.verification.value_pairing import ValuePairing

_MAX_CHOICES = 8


def find_kept_branch(paired: PairedRun, pairing: ValuePairing, criteria: Criteria) -> dict[str, Any]:
    """Values for the first model's own switches under which it agrees with the second, if there are any."""
    switches = {name: values for name, values in _find_switches(pairing).items() if name not in paired.given}
    if not switches:
        return {}
    for values in islice(product(*switches.values()), _MAX_CHOICES):
        choice = dict(zip(switches, values, strict=True))
        evidence = Evidence(paired, pairing, criteria)
        evidence.run_trials([Trial("", choice)])
        if evidence.first_runs and not evidence.witness:
            return choice
    return {}


def _count_ifs(model: Model) -> int:
    return sum(node.is_op("If") for node in find_all(model, Node))


def _find_switches(pairing: ValuePairing) -> dict[str, list[Any]]:
    """The single flags and numbers that steer an If in the first model only, with values to try.

    If the second model still has all the Ifs, it kept no branch, and merely ignores the input.
    """
    site, ignored = main_site(pairing.models[0]), find_ignored_inputs(pairing)
    if not ignored or _count_ifs(pairing.models[1]) >= _count_ifs(site.model):
        return {}
    conditions = [node.inputs[0] for node in site.index.nodes_with_bodies if node.is_op("If") and node.inputs]
    steering = {*conditions, *(name for node in upstream(site.index, conditions) for name in reads(node))}
    switches: dict[str, list[Any]] = {}
    for info in required_inputs(site.model):
        tensor = tensor_in(info.type)
        if not tensor or info.name not in ignored or info.name not in steering:
            continue
        if tensor.shape and any(size != 1 for size in sizes_or_symbols(info)):
            continue
        usage, type_name = InputUsage(site, info.name), element_info(tensor.element).name
        if type_name == "bool":
            switches[info.name] = [True, False]
        elif "int" in type_name:
            numbers = [16000, 8000] if usage.name_matches(SAMPLE_RATE) else [0, 1, 2]
            switches[info.name] = list(dict.fromkeys([usage.compared_integer or numbers[0], *numbers]))
    return switches
