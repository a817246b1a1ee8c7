"""Finding every place in a model that has a pattern's operators, wiring and attributes.

The pattern's nodes are put in an order in which each touches an earlier one. From a candidate for the first
(the anchor), each next node is a look-up in the index, and the only choices are among readers and among the
orders of commutative inputs. networkx's general matcher has neither short cut, and is far slower.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from onnxgraft.model.analysis.patterns.equality import (
    differing_attributes,
    is_same_constant,
    operands,
    resolve_constant,
    used_outputs,
)
from onnxgraft.model.analysis.patterns.pattern import Constraint, Pattern
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.constants import feedable_names
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import index_of, writes
from onnxgraft.model.graph.names import fixed_names
from onnxgraft.model.graph.records import Attribute, Function, Model, Node
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.operators import traits
from onnxgraft.model.operators.value_text import attribute_text, weight_text

LEFT_OUT = "It was left out."  # the obstacle of a match that the user skips
_MAX_PERMUTED = 5  # inputs; a commutative node with more must have them in the pattern's order
_MAX_CHOICES = 200_000  # that are tried from one anchor before the search gives up
_MAX_MAPPINGS = 24  # from one anchor, among which a replaceable one is looked for


@dataclass(frozen=True, eq=False)
class PatternMatch:
    """One place that matches a pattern. `obstacle` says why it cannot be replaced, and is empty if it can."""

    site: Site
    nodes: Mapping[Node, Node]  # from the pattern's nodes to the model's; the anchor comes first
    values: Mapping[str, str]  # from the pattern's names to the model's
    obstacle: str = ""

    @property
    def anchor(self) -> Node:
        """The model's node for the pattern's last node."""
        return next(iter(self.nodes.values()))

    def __str__(self) -> str:
        return f"{self.anchor}{self.site.where}"


def find_matches(model: Model, pattern: Pattern, skipped: Collection[int] = ()) -> list[PatternMatch]:
    """Find all matches in all graphs, including those that cannot be replaced.

    A match gets an obstacle if it overlaps an earlier replaceable one, or has a node whose id is `skipped`.
    """
    steps = _plan_steps(pattern)
    matches: list[PatternMatch] = []
    for site in all_sites(model):
        matches += _GraphSearch(site, pattern, steps, skipped).matches()
    return matches


class _Step:
    """One node of the pattern, and the value `via` which the search reaches it from an earlier step."""

    def __init__(self, pattern: Pattern, node: Node, via: str) -> None:
        self.node, self.via = node, via
        self.is_producer = via in node.outputs  # of `via`; otherwise it is a reader
        self.has_bodies = any(node.bodies())
        self.arity = len(operands(node))
        self.slots = (*operands(node), *used_outputs(pattern.site, node))
        self.commutes = node in traits.COMMUTATIVE and self.arity <= _MAX_PERMUTED
        self.loose_attributes = pattern.loose_attributes(node)


def _plan_steps(pattern: Pattern) -> list[_Step]:
    """Order the pattern's nodes for the search. Producers go before readers, as they leave no choice."""
    steps: dict[Node, _Step] = {}
    anchor = pattern.nodes[-1]
    producers = [(anchor, "")]
    reached: list[str] = []  # values whose readers come next
    readers_left = {name: readers.copy() for name, readers in pattern.readers.items()}
    while producers or reached:
        if producers:
            node, via = producers.pop()
        elif readers_left.get(reached[-1]):
            node, via = readers_left[reached[-1]].pop(), reached[-1]
        else:
            reached.pop()
            continue
        if node in steps:
            continue
        progress.check_cancelled()
        steps[node] = _Step(pattern, node, via)
        for name in steps[node].slots:
            if name in pattern.producers:
                producers.append((pattern.producers[name], name))
            if name not in pattern.constants:
                reached.append(name)
    for node in pattern.nodes:
        if node not in steps:
            raise EditError(f"A pattern must be in one piece, and nothing joins {node} to {anchor}.")
    return list(steps.values())


class _GraphSearch:
    """The search for one pattern in one graph."""

    def __init__(self, site: Site, pattern: Pattern, steps: list[_Step], skipped: Collection[int]) -> None:
        self._site, self._index, self._pattern = site, site.index, pattern
        self._steps, self._skipped = steps, skipped
        self._producer_types = {name: node.op_type for name, node in pattern.producers.items()}
        self._inner_values = [name for name in pattern.producers if name not in pattern.outputs]
        self._exact_constants = pattern.constants.keys() - pattern.wildcards
        self._claimed: dict[Node, PatternMatch] = {}  # the nodes of the replaceable matches so far
        # Equal attributes are one object in a model that was read, so most comparisons are made only once.
        self._attributes_agree: dict[tuple[_Step, tuple[Attribute, ...]], bool] = {}

    def matches(self) -> Iterator[PatternMatch]:
        nodes, op_type = self._site.graph.nodes, self._steps[0].node.op_type
        seen: set[frozenset[Node]] = set()
        for done, anchor in enumerate(nodes):
            if not done % 1024:
                progress.report(done, len(nodes))
            if anchor.op_type == op_type and (match := self._best_match(anchor, seen)):
                members = frozenset(match.nodes.values())
                seen.add(members)
                if not match.obstacle:
                    self._claimed.update(dict.fromkeys(members, match))
                yield match

    def _best_match(self, anchor: Node, seen: set[frozenset[Node]]) -> PatternMatch | None:
        """The best match at an anchor, unless its nodes were `seen` from another anchor.

        A replaceable match is best. Where inputs can swap, the pattern's first should be data, not a weight.
        """
        inputs = self._pattern.inputs
        fallbacks = []
        for nodes, values in itertools.islice(self._mappings(anchor), _MAX_MAPPINGS):
            members = frozenset(nodes.values())
            if members in seen:
                return None
            match = PatternMatch(self._site, nodes, values, self._find_obstacle(members, values))
            starts_with_weight = inputs and resolve_constant(self._site, values.get(inputs[0], ""))
            if not match.obstacle and not starts_with_weight:
                return match
            fallbacks.append(match)
        return min(fallbacks, key=lambda match: bool(match.obstacle), default=None)

    def _mappings(self, anchor: Node) -> Iterator[tuple[dict[Node, Node], dict[str, str]]]:
        """Each way to map the pattern's nodes and values onto the graph from this anchor, by backtracking."""
        steps, index = self._steps, self._index
        nodes: dict[Node, Node] = {}  # from the model's to the pattern's
        values = {"": ""}
        # Each choice has how many nodes and values were mapped before it, and the node to try next with its
        # values in the order of the step's slots.
        choices = [(0, 1, anchor, slots) for slots in reversed(self._slot_orders(steps[0], anchor))]
        for _ in range(_MAX_CHOICES):
            if not choices:
                return
            node_count, value_count, node, slots = choices.pop()
            while len(nodes) > node_count:
                nodes.popitem()
            while len(values) > value_count:
                values.popitem()
            step = steps[len(nodes)]
            while self._bind_values(step, slots, values):
                nodes[node] = step.node
                if len(nodes) == len(steps):
                    yield dict(zip(nodes.values(), nodes, strict=True)), values.copy()
                    break
                if not len(nodes) % progress.ITEMS_PER_CHECK:
                    progress.check_cancelled()
                step = steps[len(nodes)]
                table = index.producers if step.is_producer else index.readers
                options = [
                    (candidate, order)
                    for candidate in table.get(values[step.via], ())
                    if candidate.op_type == step.node.op_type and candidate not in nodes
                    for order in self._slot_orders(step, candidate)
                ]
                if not options:
                    break
                for node, slots in options[:0:-1]:
                    choices.append((len(nodes), len(values), node, slots))
                node, slots = options[0]
        raise EditError(f"The pattern can be laid over {anchor} in too many ways. Use a smaller one.")

    def _slot_orders(self, step: _Step, node: Node) -> list[tuple[str, ...]]:
        """The orders in which a node's values can fill the step's slots. Empty if the node does not fit."""
        wanted = step.node
        # The spellings are compared first, since that is faster than making the keys.
        if (node.domain != wanted.domain or node.overload != wanted.overload) and node.key != wanted.key:
            return []
        if wanted.attributes or node.attributes:
            key = (step, node.attributes)
            if key not in self._attributes_agree:
                differing = differing_attributes(self._site, wanted, node, step.loose_attributes)
                self._attributes_agree[key] = not any(differing)
            if not self._attributes_agree[key]:
                return []
        inputs, outputs = node.inputs, node.outputs
        if step.has_bodies or "" in inputs or "" in outputs or len(outputs) > 1:
            inputs, outputs = operands(node), used_outputs(self._site, node)
        if len(inputs) != step.arity or len(inputs) + len(outputs) != len(step.slots):
            return []
        if step.commutes:
            return [order + outputs for order in itertools.permutations(inputs)]
        return [inputs + outputs]

    def _bind_values(self, step: _Step, slots: tuple[str, ...], values: dict[str, str]) -> bool:
        """Add the step's values to `values`. Returns False if one contradicts what is already there."""
        for pattern_name, name in zip(step.slots, slots, strict=True):
            bound = values.get(pattern_name)
            if bound is not None:
                if bound == name or self._are_equal_constants(pattern_name, bound, name):
                    continue
                return False
            if pattern_name in self._producer_types:
                # Looking at the producer now ends a wrong order of inputs at once.
                producers = self._index.producers.get(name)
                if not producers or producers[0].op_type != self._producer_types[pattern_name]:
                    return False
            elif not name or not self._can_bind_input(pattern_name, name):
                return False
            values[pattern_name] = name
        return True

    def _can_bind_input(self, pattern_name: str, name: str) -> bool:
        """Whether a value of the graph fits an input or a constant of the pattern."""
        if pattern_name in self._exact_constants:
            return is_same_constant(self._pattern.constants[pattern_name], resolve_constant(self._site, name))
        if pattern_name not in self._pattern.wildcards or resolve_constant(self._site, name):
            return True
        root = self._site.root
        return (
            isinstance(root.graph, Function) and name in root.index.inputs
        )  # functions get weights as inputs

    def _are_equal_constants(self, pattern_name: str, first: str, second: str) -> bool:
        """Whether two values can both stand for one of the pattern's, because they are equal constants."""
        if pattern_name in self._producer_types:
            return False
        constant = resolve_constant(self._site, first)
        return bool(constant) and is_same_constant(
            constant, resolve_constant(self._site, second), tolerance=0
        )

    def _find_obstacle(self, members: frozenset[Node], values: dict[str, str]) -> str:
        """Why these nodes cannot be replaced, or "" if they can."""
        index, pattern = self._index, self._pattern
        if self._skipped and any(node.id in self._skipped for node in members):
            return LEFT_OUT
        for pattern_name in self._inner_values:
            name = values[pattern_name]
            if name in self._fixed_names:
                return f"Its inner value {name!r} is needed outside the graph."
            for reader in index.readers.get(name, ()):
                if reader not in members:
                    return f"Its inner value {name!r} is read by {reader}."
        for name in filter(None, map(values.get, pattern.inputs)):
            if not members.isdisjoint(index.producers.get(name, ())):
                return f"It makes {name!r}, which the pattern takes as an input."
        if self._feedable_weights:
            feedable = self._feedable_weights.intersection(map(values.get, self._exact_constants))
            if feedable:
                return f"Its constant {min(feedable)!r} is also an input, so callers may change it."
        if len(pattern.outputs) > 1 and (node := self._find_reentry(members)):
            return f"A path leaves it and comes back, through {node}."
        if not self._claimed.keys().isdisjoint(members):
            shared = min(self._claimed.keys() & members, key=str)
            return f"It overlaps the match at {self._claimed[shared].anchor}."
        return ""

    @cached_property
    def _fixed_names(self) -> set[str]:
        return fixed_names(self._site)

    @cached_property
    def _feedable_weights(self) -> set[str]:
        root = self._site.root
        return root.index.weights.keys() & feedable_names(root)

    @cached_property
    def _topological_positions(self) -> dict[int, int]:
        return index_of(sort_topologically(self._site.graph)).positions

    def _find_reentry(self, members: frozenset[Node]) -> Node | None:
        """An outside node that depends on the members and feeds them. It must come before their last one."""
        positions = self._topological_positions
        end = max(positions[node.id] for node in members)
        queue, seen = sorted(members, key=str), set(members)
        for node in queue:  # the list grows meanwhile
            for name in writes(node):
                for reader in self._index.readers.get(name, ()):
                    if reader in members and node not in members:
                        return node
                    if reader not in seen and positions[reader.id] < end:
                        seen.add(reader)
                        queue.append(reader)
        return None


def describe_nearest_miss(model: Model, pattern: Pattern) -> str:
    """Say why a pattern has no match, by the first place that would match if everything were loosened."""
    constraints = pattern.constraints(model)
    loosened = Pattern(pattern.model, [*pattern.loose, *(constraint.name for constraint in constraints)])
    if matches := find_matches(model, loosened):
        match = matches[0]
        for constraint in constraints:
            name = constraint.name
            if name not in pattern.loose and (difference := _describe_difference(pattern, match, constraint)):
                return f"The nearest is at {match}, where {name!r} is {difference}. It can be loosened."
    present = {node.op_type for site in all_sites(model) for node in site.graph.nodes}
    absent = sorted({node.op_type for node in pattern.nodes} - present)
    return f"The model has no {absent[0]}." if absent else "The model has its operators, but wired otherwise."


def _describe_difference(pattern: Pattern, match: PatternMatch, constraint: Constraint) -> str:
    """What the match has in place of the constraint's value, or "" if it agrees."""
    if constraint.attribute:
        name, node = constraint.attribute.name, match.nodes[constraint.node]
        if name not in differing_attributes(match.site, node, constraint.node, ()):
            return ""
        return f"{_attribute_or_default(node, name)}, not {_attribute_or_default(constraint.node, name)}"
    actual = resolve_constant(match.site, match.values[constraint.name])
    expected = pattern.constants[constraint.name]
    if not actual:
        return "not a constant"
    if is_same_constant(expected, actual):
        return ""
    actual_text, expected_text = weight_text(actual), weight_text(expected)
    return f"{actual_text}, not {expected_text}" if actual_text != expected_text else "of other values"


def _attribute_or_default(node: Node, name: str) -> str:
    attribute = node.attribute(name)
    return attribute_text(attribute) if attribute else "the default"


def with_obstacle(match: PatternMatch, obstacle: str) -> PatternMatch:
    """The match with this obstacle, unless it already has one."""
    return match if match.obstacle or not obstacle else replace(match, obstacle=obstacle)
