"""Removing what is unused, does nothing or is there twice."""

from collections.abc import Hashable
from dataclasses import dataclass

from onnxgraft.model.analysis.summary import summarize
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.driver import NodeFilter, PassDriver, any_node
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.rewrite.rules.no_ops import EVIDENT_NO_OPS
from onnxgraft.model.edits.rewrite.stand_ins import names_in_bodies
from onnxgraft.model.edits.support.dead_code import (
    remove_uncalled_functions,
    remove_unread_constants,
    remove_unused,
)
from onnxgraft.model.edits.support.deduplicate import group_equal_tensors
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.edits.support.preconditions import refuse_broken
from onnxgraft.model.graph.constants import local_constants
from onnxgraft.model.graph.formatting import as_sentence, bytes_text
from onnxgraft.model.graph.names import protected_names
from onnxgraft.model.graph.records import Model, Tensor
from onnxgraft.model.graph.sites import Site

_LISTED_OPERATORS = 5


@dataclass(frozen=True)
class Clean(ModelPass):
    """Remove unused nodes, weights and functions, nodes that only pass a value on, and duplicate weights."""

    def transform(self, model: Model) -> Result:
        refuse_broken(model)
        driver = PassDriver(model)
        clean_up(driver)
        return self.report(model, driver.model)

    def report(self, before: Model, after: Model) -> Result:
        return Result(after, summary=describe_savings(before, after))

    def describe(self) -> str:
        return "Clean up"


def clean_up(driver: PassDriver) -> None:
    """Run the passes of `Clean`."""
    driver.run_pass(remove_unused)
    driver.apply_rules(EVIDENT_NO_OPS)
    driver.run_pass(merge_duplicate_weights)
    remove_all_uncalled_functions(driver)


def remove_all_uncalled_functions(driver: PassDriver) -> None:
    if driver.model.functions:
        keys = {function.key for function in driver.model.functions}
        driver.model = remove_uncalled_functions(driver.model, keys)


def merge_duplicate_weights(site: Site, may_change: NodeFilter = any_node) -> Model:
    """Of equal weights and Constants, keep the first. `may_change` is asked about their readers."""
    must_stay = {*protected_names(site), *site.index.outputs, *names_in_bodies(site)}
    must_stay.update(annotation.name for annotation in site.graph.annotations)
    by_type: dict[Hashable, dict[str, Tensor]] = {}
    for name, weight in local_constants(site):
        if isinstance(weight, Tensor) and weight.byte_size and name not in must_stay:
            by_type.setdefault((weight.element, weight.dims), {})[name] = weight
    draft, duplicates = Draft(site, "shared"), []
    for tensors in by_type.values():
        for first, *others in group_equal_tensors(tensors):
            for name in others:
                if all(may_change(site, reader) for reader in site.index.readers.get(name, ())):
                    duplicates.append(name)
                    draft.replace(name, first)
    if not duplicates:
        return site.model
    return remove_unread_constants(site.in_model(draft.close()), duplicates)


def describe_savings(before: Model, after: Model) -> list[str]:
    """A line on how the counts and the size changed, and which operators went; none if nothing changed."""
    new, old = summarize(after), summarize(before)  # an index is patched from the one last asked for
    figures = (
        ("nodes", f"{old.operators.total():,}", f"{new.operators.total():,}"),
        ("weights", f"{old.tensors:,}", f"{new.tensors:,}"),
        ("functions", f"{len(before.functions):,}", f"{len(after.functions):,}"),
        ("weight data", bytes_text(old.weight_bytes), bytes_text(new.weight_bytes)),
    )
    changes = [f"{what} from {was} to {now}" for what, was, now in figures if was != now]
    if not changes:
        return []
    line = as_sentence(", ".join(changes))
    gone = (old.operators - new.operators).most_common(_LISTED_OPERATORS)
    if gone:
        counts = ", ".join(f"{count:,} {name}" for name, count in gone)
        line += f" Gone: {counts}{'…' if len(gone) == _LISTED_OPERATORS else '.'}"
    return [line]
