"""Each node against its operator's schema, or against the function that it calls.

onnx's checker stops at the first fault and does not say where it is, so nodes are checked one by one. Nodes
of one signature are checked once, in the worker.
"""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxgraft.model import worker
from onnxgraft.model.analysis.checks import kinds
from onnxgraft.model.analysis.checks.kinds import ProblemKind
from onnxgraft.model.analysis.checks.problem import Problem
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.attributes import kind_name
from onnxgraft.model.graph.formatting import as_sentence, pluralize
from onnxgraft.model.graph.records import Function, Model, Node, domain_key
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.operators.traits import ONNX_DOMAINS, RUNTIME_ONLY

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_Faults = Iterator[tuple[ProblemKind, str]]  # each with the rest of a sentence that starts with the node
_name_and_kind = attrgetter("name", "kind")


class _Signature(NamedTuple):
    """All of a node that a schema speaks of."""

    domain: str
    op_type: str
    version: int
    inputs: tuple[bool, ...]  # whether each slot is filled
    outputs: tuple[bool, ...]
    attributes: tuple[tuple[str, int], ...]  # names and kinds


def schema_problems(model: Model) -> Iterator[Problem]:
    functions = {function.key: function for function in model.functions}
    places: dict[_Signature, list[tuple[Site, list[Node]]]] = {}
    for site in all_sites(model):
        bad_calls: list[Problem] = []
        for nodes in _group_alike(site.graph.nodes):
            first = nodes[0]
            domain = domain_key(first.domain)
            if first.key in functions:
                bad_calls += _report(_call_faults(first, functions[first.key]), site, nodes)
            elif domain in ONNX_DOMAINS and (version := site.opset(domain)) is not None:
                inputs, outputs = tuple(map(bool, first.inputs)), tuple(map(bool, first.outputs))
                attributes = tuple(map(_name_and_kind, first.attributes))
                signature = _Signature(domain, first.op_type, version, inputs, outputs, attributes)
                places.setdefault(signature, []).append((site, nodes))
        yield from sorted(bad_calls, key=lambda problem: site.index.positions[problem.nodes[0].id])
    answers = worker.call(_check_signatures, list(places)) if places else []
    for found, faults in zip(places.values(), answers, strict=True):
        for site, nodes in found:
            yield from _report(faults, site, nodes)


def _group_alike(nodes: Sequence[Node]) -> Iterable[list[Node]]:
    """The nodes in groups that have one operator, and the same slots and kinds of attribute."""
    groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in progress.cancellable(nodes):
        inputs, outputs = node.inputs, node.outputs
        filled = tuple(map(bool, inputs + outputs)) if "" in inputs or "" in outputs else None
        attributes = tuple(map(_name_and_kind, node.attributes)) if node.attributes else ()
        key = node.op_type, node.domain, node.overload, len(inputs), len(outputs), filled, attributes
        groups[key].append(node)
    return groups.values()


def _report(faults: Iterable[tuple[ProblemKind, str]], site: Site, nodes: list[Node]) -> Iterator[Problem]:
    faults = list(faults)
    for node in nodes if faults else ():
        for kind, text in faults:
            yield kind.report(as_sentence(f"{node} {text}"), site, [node])


def _call_faults(node: Node, function: Function) -> _Faults:
    if len(node.inputs) > len(function.inputs):
        yield kinds.INPUT_COUNT, f"has {len(node.inputs)} inputs, but its function has {len(function.inputs)}"
    if len(node.outputs) > len(function.outputs):
        yield (
            kinds.OUTPUT_COUNT,
            f"has {len(node.outputs)} outputs, but its function has {len(function.outputs)}",
        )


# The rest runs in the worker.


def _check_signatures(signatures: Sequence[_Signature]) -> list[list[tuple[ProblemKind, str]]]:
    return [list(_signature_faults(signature)) for signature in signatures]


def _signature_faults(signature: _Signature) -> _Faults:
    import onnx

    domain, op_type, version = signature[:3]
    is_plausible = op_type.isascii() and 0 < version < 2**31
    if not is_plausible or not onnx.defs.has(op_type, version, domain):
        yield _explain_unknown(op_type, domain, version)
        return
    schema = onnx.defs.get_schema(op_type, version, domain)
    if schema.deprecated:
        yield kinds.UNKNOWN_OPERATOR, f"uses an operator that was withdrawn in opset {schema.since_version}"
        return
    yield from _slot_faults("input", signature.inputs, schema.inputs, schema.min_input, schema.max_input)
    yield from _slot_faults("output", signature.outputs, schema.outputs, schema.min_output, schema.max_output)
    yield from _attribute_faults(signature, schema)


def _explain_unknown(op_type: str, domain: str, version: int) -> tuple[ProblemKind, str]:
    import onnx

    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == domain]
    if op_type in RUNTIME_ONLY:
        return (
            kinds.UNPORTABLE_OPERATOR,
            "is not standard ONNX; onnxruntime has it, but other runtimes may not",
        )
    if version > max(schema.since_version for schema in schemas) + 1:
        return kinds.UNPORTABLE_OPERATOR, f"cannot be checked: opset {version} is newer than this onnx"
    if since := [schema.since_version for schema in schemas if schema.name == op_type]:
        return kinds.UNKNOWN_OPERATOR, f"needs opset {min(since)}, and opset {version} is imported"
    nearest = difflib.get_close_matches(op_type.title(), {schema.name for schema in schemas}, 1)
    return kinds.UNKNOWN_OPERATOR, "is not an ONNX operator" + (
        f"; the nearest is {nearest[0]}" if nearest else ""
    )


def _slot_faults(side: str, filled: Sequence[bool], formal: Sequence[Any], least: int, most: int) -> _Faults:
    kind = kinds.INPUT_COUNT if side == "input" else kinds.OUTPUT_COUNT
    if not least <= len(filled) <= most:
        wanted = f"at least {least}" if len(filled) < least else f"at most {most}"
        yield kind, f"has {pluralize(len(filled), side)}, but takes {least if least == most else wanted}"
        return
    for position, is_filled in enumerate(filled):
        slot = formal[min(position, len(formal) - 1)]
        if not is_filled and slot.option == slot.option.Single:
            yield kind, f"omits its required {side} {slot.name!r}"
        elif not is_filled and side == "input" and slot.option == slot.option.Variadic:
            yield kinds.EMPTY_INPUT, f"has an empty name among its {slot.name!r}, which can crash a runtime"


def _attribute_faults(signature: _Signature, schema: OpSchema) -> _Faults:
    formal: dict[str, Any] = schema.attributes
    seen = set()
    for name, kind in signature.attributes:
        if name in seen:
            yield kinds.ATTRIBUTE, f"has the attribute {name!r} twice"
        elif name in formal and kind != formal[name].type.value:
            given, wanted = kind_name(kind) or "undefined", kind_name(formal[name].type.value)
            yield kinds.ATTRIBUTE, f"has {name!r} as {given}, but it must be {wanted}"
        # onnx lets a LayerNormalization have any attribute, and any node those that start with `__`.
        elif name not in formal and not name.startswith("__") and schema.name != "LayerNormalization":
            yield (
                kinds.ATTRIBUTE,
                f"has the attribute {name!r}, which {schema.name} does not take at this opset",
            )
        seen.add(name)
    for name in sorted(formal.keys() - seen):
        if formal[name].required:
            yield kinds.ATTRIBUTE, f"lacks the required attribute {name!r}"
