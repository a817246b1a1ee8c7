"""What a caller of the model has to change, compared with the file as it was opened."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from onnxgraft.model.graph.constants import required_inputs
from onnxgraft.model.graph.records import Model, ValueInfo, domain_key


@dataclass(frozen=True)
class InterfaceChange:
    """A change to one input or output. `old` is None if it was added, and `new` is None if it is gone."""

    side: str  # "input" or "output"
    old: str | None
    new: str | None
    message: str

    def __str__(self) -> str:
        return self.message


def interface_changes(model: Model) -> list[InterfaceChange]:
    """Each input and output that was added, removed, renamed, retyped or moved since the model was opened."""
    opened = Model(model.opened)
    return [
        *_changes("input", required_inputs(opened), required_inputs(model)),
        *_changes("output", opened.graph.outputs, model.graph.outputs),
    ]


def describe_raised_versions(before: Model, after: Model, asked: Collection[str] = ()) -> list[str]:
    """A sentence for each IR version or opset that an edit raised, except those that the user `asked` for.

    An edit may need a higher version for its new nodes, and whoever deploys the model must know that.
    """
    old_opsets = {domain_key(opset.domain): opset.version for opset in before.opsets}
    versions = [("IR version", before.ir_version, after.ir_version)]
    for opset in after.opsets:
        old_version = old_opsets.get(domain_key(opset.domain), opset.version)
        versions.append((f"{opset.domain} opset".strip(), old_version, opset.version))
    return [
        f"The {name} was raised from {old} to {new}."
        for name, old, new in versions
        if new > old and name not in asked
    ]


def _changes(side: str, before: Sequence[ValueInfo], after: Sequence[ValueInfo]) -> Iterator[InterfaceChange]:
    old_ids = {info.id for info in before}
    by_id = {info.id: position for position, info in enumerate(after)}
    # To a caller, a value that was removed and added again under its name is the same one.
    by_name = {info.name: position for position, info in enumerate(after) if info.id not in old_ids}
    matched = set()
    for old_position, old in enumerate(before):
        position = by_id.get(old.id, by_name.get(old.name))
        if position is None:
            yield InterfaceChange(side, old.name, None, f"The {side} {old.name!r} is gone.")
            continue
        matched.add(position)
        new = after[position]
        clauses = []
        if new.name != old.name:
            clauses.append(f"is now called {new.name!r}")
        if new.type is not old.type and str(new.type) != str(old.type):
            clauses.append(f"is now {new.type or 'untyped'}, not {old.type or 'untyped'}")
        if position != old_position:
            clauses.append(f"has moved from position {old_position} to {position}")
        if clauses:
            message = f"The {side} {old.name!r} {', and '.join(clauses)}."
            yield InterfaceChange(side, old.name, new.name, message)
    for position, new in enumerate(after):
        if position not in matched:
            message = f"There is a new {side} {new.name!r}, {new.type or 'untyped'}."
            yield InterfaceChange(side, None, new.name, message)
