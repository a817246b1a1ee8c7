"""The edit that cleans, folds, simplifies and fuses."""

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnxgraft.model.analysis.checks.schemas import schema_problems
from onnxgraft.model.analysis.node_wildcards import find_nodes, match_nodes, with_inner_nodes
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.apply_rules import UserRules
from onnxgraft.model.edits.passes.clean import describe_savings
from onnxgraft.model.edits.passes.driver import PassDriver
from onnxgraft.model.edits.passes.fold import warn_of_respellings
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.passes.optimize import steps
from onnxgraft.model.edits.passes.optimize.catalog import catalog, find_entry
from onnxgraft.model.edits.passes.optimize.report import OptimizeResult, list_near_misses, list_places
from onnxgraft.model.edits.passes.optimize.stages import Stages
from onnxgraft.model.edits.passes.optimize.steps import Step
from onnxgraft.model.edits.rewrite.rule import DocumentedFunction, RuleSet
from onnxgraft.model.edits.support.preconditions import refuse_broken
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import join_words, pluralize
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import all_sites, main_site
from onnxgraft.model.inference.infer import warm_up

AT = "@"  # between a rule and the node at which it is skipped


@dataclass(frozen=True, kw_only=True)
class Optimize(ModelPass):
    """Clean, fold, simplify and fuse, until no rule changes anything. `onnxgraft rules` lists the rules.

    Args:
        opset: Convert to this opset first. A later one has more operators to fuse to.
        contrib: Also fuse to onnxruntime's own operators, of the domain `com.microsoft`.
        only: Apply just these rules.
        skip: Leave these rules out. `RULE@PATTERN` does so only at some nodes.
        nodes: Change only these, with their bodies and those of `modules`. By default, the whole model.
        modules: Modules, globs on names, or names.
        keep_nodes: Leave these as they are. They are given like `nodes` or `modules`.
        rules: Your own rules, which run first and then in turn with the others. A recipe cannot hold them.
    """

    sets_version = "opset"

    opset: int | None = None
    contrib: bool = False
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    nodes: Sequence[NodeRef | str] = ()
    modules: Sequence[str] = ()
    keep_nodes: Sequence[NodeRef | str] = ()
    rules: Sequence[RuleSet] = ()
    scope: Scope | str | None = None

    def transform(self, model: Model) -> OptimizeResult:
        enabled = self._enabled_rules()
        warm_up()
        refuse_broken(model)
        driver = PassDriver(model, trust_symbols=False)
        driver.permits = _Permissions(self, driver).permit
        driver.may_slow_down = self.opset is not None or bool(self.only)
        warnings = list(self._convert_opset(driver))
        user_rules = UserRules(driver, self.rules)
        stages = Stages(driver, enabled, user_rules)
        stages.run()
        if driver.model.functions:
            _fuse_across_calls(driver, stages)
        warnings += warn_of_respellings(driver)
        if stages.is_exhausted:
            warnings.append("The rules were stopped before they were done. Optimizing again may gain more.")
        summary = [*describe_savings(model, driver.model), *user_rules.describe()]
        places, near_misses = list_places(driver), list_near_misses(driver)
        warnings += self._warn_of_idle_fusions(
            {note.rule.name for note in (*driver.applied, *driver.declined)}
        )
        return OptimizeResult(driver.model, warnings, summary, places=places, near_misses=near_misses)

    def _enabled_rules(self) -> set[DocumentedFunction]:
        entries = list(map(find_entry, self.only))
        for entry in entries:
            if entry.stage == "contrib" and not self.contrib:
                raise EditError(
                    f"{entry.rule.name} writes onnxruntime's own operators, so it needs --contrib."
                )
        entries = entries or [
            entry for entry in catalog().values() if self.contrib or entry.stage != "contrib"
        ]
        skipped = {find_entry(name).rule for name in self.skip if AT not in name}
        return {entry.rule for entry in entries} - skipped

    def _warn_of_idle_fusions(self, busy: Collection[str]) -> list[str]:
        idle = [name for name in self.only if name not in busy and catalog()[name].fuses]
        if not idle:
            return []
        return [
            f"{join_words(idle)} found nothing. Fusions look for the simplified form, "
            "so try --skip for the rules that you do not want, in place of --only."
        ]

    def _convert_opset(self, driver: PassDriver) -> Sequence[str]:
        """Convert to the wanted opset, if there is one, and return the warnings."""
        if self.opset is None:
            return ()
        from onnxgraft.model.edits.passes.opset.convert_opset import ConvertOpset

        before = driver.model
        result: Result = ConvertOpset(self.opset).transform(before)
        driver.restart(result.model)
        driver.trace_origins(before)
        return result.warnings

    def describe(self) -> str:
        if self.nodes:
            return f"Optimize {pluralize(len(self.nodes), 'node')}"
        return "Optimize" if self.opset is None else f"Optimize at opset {self.opset}"


class _Permissions:
    """Which nodes an edit's rules may change. A new node counts as the one that it was made for."""

    def __init__(self, edit: Optimize, driver: PassDriver) -> None:
        model = driver.model
        self._driver: PassDriver = weakref.proxy(driver)  # which holds this; a cycle would keep its model
        chosen = {node.id for _, node in find_nodes(model, edit.nodes, edit.scope)}
        self._chosen = with_inner_nodes(model, chosen | match_nodes(model, edit.modules))
        references = [node for node in edit.keep_nodes if isinstance(node, NodeRef)]
        kept = {node.id for _, node in find_nodes(model, references, edit.scope)}
        kept |= match_nodes(model, (text for text in edit.keep_nodes if isinstance(text, str)))
        self._kept = with_inner_nodes(model, kept)
        patterns: dict[DocumentedFunction, list[str]] = {}
        for name, separator, pattern in (text.partition(AT) for text in edit.skip):
            if separator:
                patterns.setdefault(find_entry(name).rule, []).append(pattern)
        self._faulty = {problem.nodes[0].id for problem in schema_problems(model) if problem.is_error}
        self._skipped = {rule: match_nodes(model, listed) for rule, listed in patterns.items()}
        # Inlined nodes count as their call, so one that is to be left out would no longer be.
        left_out = self._kept.union(self._faulty, *self._skipped.values())
        in_functions = (site for site in all_sites(model) if not site.root.is_main)
        self._may_inline = all(left_out.isdisjoint(site.index.nodes) for site in in_functions)

    def permit(self, rule: DocumentedFunction | None, node: Node) -> bool:
        """Rules get no faulty node, since they rely on the inputs and attributes that it should have."""
        if not isinstance(rule, Step) and node.id in self._driver.known.misfits:
            return False
        if not (self._chosen or self._kept or self._skipped or self._faulty):
            return True
        if rule is steps.inline_functions and not self._may_inline:
            return False
        origin = self._driver.origin(node).id
        if origin in self._kept or (self._chosen and origin not in self._chosen):
            return False
        if not isinstance(rule, Step) and origin in self._faulty:
            return False
        return not (rule and self._skipped and origin in self._skipped.get(rule, ()))


def _fuse_across_calls(driver: PassDriver, stages: Stages) -> None:
    """Inline the functions and optimize again. Unless that leads to another fusion, take it all back."""
    checkpoint, known_notes = driver.checkpoint(), len(driver.applied)
    try:
        if not stages.take_step(steps.inline_functions):
            return
    except EditError:  # a function calls itself, or the calls would expand to too many nodes
        driver.restore(checkpoint)
        return
    if main_site(driver.model).opset("") == main_site(checkpoint.model).opset(""):  # a function may raise it
        stages.run()
    entries = (catalog().get(note.rule.name) for note in driver.applied[known_notes:])
    if not any(entry is None or entry.fuses for entry in entries):  # a user's rule counts as a fusion
        driver.restore(checkpoint)
