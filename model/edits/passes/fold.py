"""Computing ahead of time what would come out the same in every run."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.clean import clean_up, describe_savings
from onnxgraft.model.edits.passes.constant_folding import ConstantFolder, growth_budget
from onnxgraft.model.edits.passes.driver import NodeFilter, PassDriver, any_node
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.rewrite.rule import Rule, RuleSet
from onnxgraft.model.edits.rewrite.rules.disputed_nodes import RESPELLINGS
from onnxgraft.model.edits.rewrite.rules.no_ops import INFERRED_NO_OPS
from onnxgraft.model.edits.rewrite.stand_ins import StandIns
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.edits.support.inline_body import inline_branches
from onnxgraft.model.edits.support.preconditions import refuse_broken
from onnxgraft.model.graph.codec import encode, filter_shared, replace_if_changed
from onnxgraft.model.graph.constants import constant_of, fixed_elements
from onnxgraft.model.graph.formatting import join_words
from onnxgraft.model.graph.nodes import has_no_outputs
from onnxgraft.model.graph.records import (
    Function,
    Model,
    Node,
    Tensor,
    domain_key,
)
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.operators.traits import NEVER_FOLDED

_MAX_ROUNDS = 12  # a large weight that was folded, or a branch that was taken, can make more known


@dataclass(frozen=True)
class Fold(ModelPass):
    """Clean up, and replace what depends only on constants and fixed shapes with its result.

    An If with a known condition becomes its branch, and equal nodes become one. Random operators, weights
    that can be overridden and quantization stay, and so does what would make the file much larger.
    """

    def transform(self, model: Model) -> Result:
        return fold(model)

    def describe(self) -> str:
        return "Fold constants"


def fold(model: Model, budget: int | None = None, rules: Iterable[Rule] = ()) -> Result:
    """Fold, with another `budget` for the bytes that the model may grow by, and with further `rules`."""
    refuse_broken(model)
    driver = PassDriver(model, trust_symbols=False)
    clean_up(driver)
    folder = ConstantFolder(driver, budget or growth_budget(driver.model))
    for _ in driver.rounds(_MAX_ROUNDS):
        folder.run()
        driver.apply_rules(RuleSet(*INFERRED_NO_OPS, *RESPELLINGS, *rules))
        driver.run_pass(inline_known_branches)
        driver.restart(driver.model)  # the branches brought their own names
        clean_up(driver)
        driver.run_pass(merge_equal_nodes)
    driver.run_pass(move_constants_to_initializers)
    return Result(driver.model, warn_of_respellings(driver), describe_savings(model, driver.model))


def warn_of_respellings(driver: PassDriver) -> list[str]:
    respelled = [str(note.node) for note in driver.applied if note.rule in RESPELLINGS]
    if not respelled:
        return []
    nodes = join_words(respelled, 3)
    return [f"Runtimes differ on what {nodes} would do. It was rewritten to do what onnxruntime does."]


def inline_known_branches(site: Site, may_change: NodeFilter = any_node) -> Model:
    """Replace each If whose condition is a constant with the branch that it takes."""
    branches = {}
    for node in site.index.nodes_with_bodies:
        condition = fixed_elements(site, node.inputs[0], 1) if node.is_op("If") and node.inputs else None
        if condition and may_change(site, node):
            branches[node] = "then" if condition[0] else "else"
    return inline_branches(site, branches) if branches else site.model


def merge_equal_nodes(site: Site, may_change: NodeFilter = any_node) -> Model:
    """Of nodes that do the same to the same values, keep the first."""
    draft = Draft(site, "merged")
    stand_ins = StandIns(draft)
    earliest: dict[Hashable, Node] = {}  # by operator and inputs, which tell most nodes apart at little cost
    firsts: dict[Hashable, Node] = {}
    equal_values: dict[str, str] = {}
    for node in sort_topologically(site.graph).nodes:
        inputs = tuple(map(equal_values.get, node.inputs, node.inputs))
        similar = earliest.setdefault((node.op_type, inputs), node)
        if similar is node or not _is_mergeable(node):
            continue
        firsts.setdefault((inputs, _signature(similar)), similar)
        first = firsts.setdefault((inputs, _signature(node)), node)
        if first is not node and stand_ins.can_bypass(node, first.outputs) and may_change(site, node):
            equal_values.update(zip(node.outputs, first.outputs, strict=True))
            stand_ins.bypass(node, first.outputs)
    return draft.close() if draft.changes_values else site.model


def _signature(node: Node) -> Hashable:
    return node.key, tuple(map(bool, node.outputs)), frozenset(map(encode, node.attributes))


def _is_mergeable(node: Node) -> bool:
    """Whether the node is a standard one whose outputs follow from its inputs and attributes alone."""
    if domain_key(node.domain) or node in NEVER_FOLDED:
        return False
    return bool(node.inputs) and not has_no_outputs(node) and not any(node.bodies())


def move_constants_to_initializers(site: Site, may_change: NodeFilter = any_node) -> Model:
    if isinstance(site.graph, Function) or site.model.lists_weights_as_inputs:
        return site.model
    weights: dict[Node, Tensor] = {}
    for node in site.graph.nodes:
        weight = constant_of(node)
        if (
            isinstance(weight, Tensor)
            and node.outputs[0] not in site.index.outputs
            and may_change(site, node)
        ):
            weights[node] = replace_if_changed(weight, name=node.outputs[0])
    if not weights:
        return site.model
    nodes = filter_shared(site.graph.nodes, lambda node: node not in weights)
    initializers = (*site.graph.initializers, *weights.values())
    return site.with_graph(replace_if_changed(site.graph, nodes=nodes, initializers=initializers))
