"""How names that must stay, such as those of outputs, pass from replaced values to their replacements."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.names import externally_used_names
from onnxgraft.model.graph.sites import Site


class Handover(NamedTuple):
    kept: set[str]
    """The names that must stay, of values that are replaced."""
    displaced: dict[str, str]
    """A new name for each of those values that is still produced."""
    heirs: dict[str, str]
    """The replacements that are renamed, each with the name that it takes."""
    copies: dict[str, str]
    """Each name whose replacement cannot be renamed, with the value that an Identity has to copy to it."""


def plan_handover(
    site: Site,
    replacements: Mapping[str, str],
    new_interface: Iterable[str],
    defines: Callable[[str], bool],
    take_name: Callable[[str], str],
) -> Handover:
    """Decide how each replaced value whose name must stay passes that name to its replacement.

    Args:
        new_interface: The inputs and outputs that the graph gains.
        defines: Whether the changed graph has a value.
    """
    index, external = site.index, externally_used_names(site)
    kept = {old: replacements[old] for old in (*index.outputs, *sorted(external)) if old in replacements}
    handover = Handover(set(kept), {}, {}, {})
    for old in filter(defines, kept):
        if old in index.inputs:
            raise EditError(f"Cannot replace {old!r}: it is both an input and an output.")
        handover.displaced[old] = take_name(f"{old}_original")

    fixed = {*new_interface, *index.inputs, *index.outputs, *external}
    _, *bodies = site.inward()
    for old, new in kept.items():
        source = handover.displaced.get(new, new)
        can_be_renamed = defines(new) and source not in fixed and source not in handover.heirs
        if can_be_renamed and not any(body.index.defines(old) for body in bodies):
            handover.heirs[source] = old
        else:
            handover.copies[old] = handover.heirs.get(source, source)
    return handover
