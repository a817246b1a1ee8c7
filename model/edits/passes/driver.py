"""The one loop behind every pass over a model.

A graph pass is a function from a `Site` to a model. The driver takes it to the main graph, every function and
every body, repeats it to a fixpoint, reports progress, prunes what it leaves unused, and keeps the notes.
A set of rules runs as such a pass.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from onnxgraft.model.analysis.checks.check import node_problems
from onnxgraft.model.edits.passes.specialization import specialize
from onnxgraft.model.edits.rewrite.computed_weights import ComputedWeights
from onnxgraft.model.edits.rewrite.known_values import KnownValues
from onnxgraft.model.edits.rewrite.match import RuleMatch
from onnxgraft.model.edits.rewrite.node_view import DeclinedError
from onnxgraft.model.edits.rewrite.rule import DocumentedFunction, Rule, RuleSet
from onnxgraft.model.edits.rewrite.settled_nodes import SettledNodes
from onnxgraft.model.edits.rewrite.sweep import Sweep
from onnxgraft.model.edits.support.dead_code import remove_newly_unused
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.index import Index, reads, writes
from onnxgraft.model.graph.names import FreshNames
from onnxgraft.model.graph.nodes import operator_name
from onnxgraft.model.graph.records import GraphId, Model, Node
from onnxgraft.model.graph.sites import Site, all_sites
from onnxgraft.model.graph.topological_sort import sort_topologically

GraphPass = Callable[[Site], Model]
NodeFilter = Callable[[Site, Node], bool]
Change = tuple[DocumentedFunction, list[Node]]  # a rule and the nodes that it rewrote, with the anchor last


def any_node(site: Site, node: Node) -> bool:
    """The filter that every node passes."""
    return True


class RuleNote(NamedTuple):
    """A rule rewrote a node, or declined to for this reason."""

    rule: DocumentedFunction
    node: Node  # as it was before any rule rewrote it
    graph: GraphId
    reason: str = ""
    absorbed: Sequence[Node] = ()  # the other nodes that went with it


class Checkpoint(NamedTuple):
    model: Model
    applied: list[RuleNote]
    declined: dict[int, dict[Rule, RuleNote]]


class NodeRefusedError(Exception):
    """A rule that had to succeed declined a node. The message is its reason."""

    def __init__(self, site: Site, node: Node, cause: DeclinedError) -> None:
        super().__init__(str(cause).rstrip("."))
        self.site, self.node, self.parameter = site, node, cause.parameter


class PassDriver:
    """Holds a model between passes, with what is known of its values. The options are `KnownValues`'."""

    def __init__(self, model: Model, *, use_shapes: bool = True, trust_symbols: bool = True) -> None:
        self.weights = ComputedWeights(model)
        self.applied: list[RuleNote] = []
        # Whether a rule may rewrite a node. With None for the rule: whether a pattern may include the node.
        self.permits: Callable[[DocumentedFunction | None, Node], bool] = lambda rule, node: True
        self.may_slow_down = True  # whether rules may write what runs slower in onnxruntime
        self._declined: dict[int, dict[Rule, RuleNote]] = {}  # by node id
        self._settled: dict[RuleSet, SettledNodes] = {}
        self._origins: dict[int, Node] = {}  # by the id of a node that was added
        self._originals: dict[int, Node] = {}  # by the id of a node that was rewritten or copied
        self.is_at_fixpoint = False  # whether the last of the `rounds` changed nothing
        self._first = model
        # A pass ends by comparing with the first model, which would by then have to be indexed again.
        self._first_indexes = [site.index for site in all_sites(model)]
        self._options = {"use_shapes": use_shapes, "trust_symbols": trust_symbols}
        self.restart(model)

    def restart(self, model: Model) -> None:
        """Go on from this model, with a new inference. That is a must if it has names not from `names`."""
        self.model = model
        self.known = KnownValues(model, **self._options)
        self._find_names = cache(partial(FreshNames, model))

    @property
    def names(self) -> FreshNames:
        """The source of new names. It hands out none that `known` may have seen."""
        return self._find_names()

    def checkpoint(self) -> Checkpoint:
        declined = {node_id: dict(notes) for node_id, notes in self._declined.items()}
        return Checkpoint(self.model, list(self.applied), declined)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go back to an earlier model and its notes."""
        model, self.applied, self._declined = checkpoint
        self.restart(model)

    def rounds(self, limit: int) -> Iterator[int]:
        """Count rounds until one leaves the model as it was. Each starts with a new inference."""
        for number in range(limit):
            before = self.model
            if before is not self.known.model:
                self.restart(before)
            yield number
            self.is_at_fixpoint = self.model is before
            if self.is_at_fixpoint:
                return

    def run_pass(
        self, graph_pass: GraphPass, graphs: Collection[GraphId] | None = None, *, prune: bool = False
    ) -> None:
        """Run a pass on every graph, or on just these. If it raises, the model stays as it was.

        Bodies come before the graphs that hold them, so those do not count reads that their bodies have lost.
        With `prune`, nodes and weights go that the pass left unused.
        """
        model = self.model
        sites = [site for site in all_sites(model) if graphs is None or site.graph.id in graphs]
        for done, old_site in enumerate(reversed(sites)):
            progress.report(done, len(sites))
            site = old_site.find_in(model)
            if site is None:  # it went with the node that held it
                continue
            model = graph_pass(site)
            if prune and model is not site.model:
                model = remove_newly_unused(site, model)
        self.model = model

    def apply_rules(self, rules: RuleSet, where: NodeFilter | None = None) -> None:
        """Rewrite each node, or each that passes `where`, by the first rule that helps it."""
        self._run_rules(rules, where, is_required=False)

    def remember_misses(self, rules: RuleSet) -> None:
        """Try these rules at a node again only once something near it has changed. Each sweep then infers."""
        self._settled[rules] = SettledNodes()

    def require_rules(
        self, rules: RuleSet, where: NodeFilter | None = None, *, may_copy_functions: bool = True
    ) -> None:
        """Apply rules that must not decline. If one does in a function, that is specialized for its calls.

        Raises:
            NodeRefusedError: A rule declined, and specializing did not help.
        """
        while True:
            try:
                self._run_rules(rules, where, is_required=True)
                return
            except NodeRefusedError as refusal:
                root = refusal.site.root.in_model(self.model)
                specialized = specialize(root, refusal.parameter, self._originals)
                if specialized is None:
                    raise
                if len(specialized.functions) > len(self.model.functions) and not may_copy_functions:
                    raise
                self.model = self.known.model = specialized

    @property
    def declined(self) -> list[RuleNote]:
        """Why rules left nodes as they are, as of the last sweep that tried each node."""
        return [note for notes in self._declined.values() for note in notes.values()]

    def original(self, node: Node) -> Node:
        """What a node was before any rule rewrote it."""
        return self._originals.get(node.id, node)

    def origin(self, node: Node) -> Node:
        """The node of the first model that this one is, or was made for."""
        return self._origins.get(node.id) or self.original(node)

    def trace_origins(self, before: Model) -> None:
        """Find the origins of the nodes that a pass without rules has added since this version.

        A new node comes from the old one that made its output, or else from where its reader comes from.
        """
        old_indexes = {site.graph.id: site.index for site in all_sites(before)}
        for site in all_sites(self.model):
            old = old_indexes.get(site.graph.id)
            if old and site.index.nodes.keys() <= old.nodes.keys():
                continue
            for node in reversed(sort_topologically(site.graph).nodes):
                if old and node.id in old.nodes:
                    continue
                sources = (
                    [source for name in writes(node) for source in old.producers.get(name, ())] if old else []
                )
                sources += (reader for name in writes(node) for reader in site.index.readers.get(name, ()))
                if source := next(iter(sources), site.holder):
                    self._origins[node.id] = self.origin(source)

    def apply_step(self, step: DocumentedFunction, run: Callable[[NodeFilter], None]) -> None:
        """Run graph passes, and note them as a rule. They must ask the filter just before each change."""
        changed: dict[GraphId, tuple[Index, list[Change]]] = {}

        def may_change(site: Site, node: Node) -> bool:
            is_permitted = self.permits(step, node)
            if is_permitted:
                changed.setdefault(site.graph.id, (site.index, []))[1].append((step, [node]))
            return is_permitted

        before = self.model
        run(may_change)
        if self.model is not before:
            self.trace_origins(before)
            indexes = {site.graph.id: site.index for site in all_sites(self.model)}
            for graph, (index, changes) in changed.items():
                self.applied += self._note_changes(index, indexes.get(graph), changes)

    def first_new_problem(self) -> str:
        """The first thing that is wrong with a node and was not at the start, or nothing."""
        problems = node_problems(self.model)
        if not problems:
            return ""
        faulty = {problem.nodes[0].id for problem in node_problems(self._first)}
        for problem in problems:
            if self.original(problem.nodes[0]).id not in faulty:
                return problem.message
        return ""

    def _run_rules(self, rules: RuleSet, where: NodeFilter | None, is_required: bool) -> None:
        applied: list[RuleNote] = []  # these count only if the whole pass succeeds
        self.run_pass(partial(self._sweep, rules, where, is_required, applied))
        self.applied += applied

    def _sweep(
        self, rules: RuleSet, where: NodeFilter | None, is_required: bool, applied: list[RuleNote], site: Site
    ) -> Model:
        """Try the rules on the nodes of one graph, and make all their changes at once."""
        nodes = sort_topologically(site.graph).nodes
        anchors = [node for node in rules.select_anchors(nodes) if where is None or where(site, node)]
        # Once a body has been rewritten in this sweep, the inference is that of an earlier version.
        settled = (
            self._settled.get(rules) if anchors and site.is_main and site.model is self.known.model else None
        )
        if settled:
            settled.move_to(site.index, self.known.inference())
            anchors = [node for node in anchors if node not in settled]
        if not anchors:
            return site.model
        draft = Draft(site, "rewritten", names=self.names)
        is_editable = partial(self.permits, None)
        sweep = Sweep(draft, self.known, self.weights, is_editable, may_slow_down=self.may_slow_down)
        changes: list[Change] = []
        leaves_unused = False
        for done, node in enumerate(anchors):
            progress.report(done, len(anchors))
            if node.id in sweep.rewritten:
                continue
            sweep.seen, sweep.findings, sweep.is_answer_local = [], {}, True
            if rewrite := self._try_rules(rules, sweep, node, is_required):
                rule, match = rewrite
                changes.append((rule, match.old_nodes))
                leaves_unused |= match.drops_reads
            elif settled and sweep.is_answer_local:
                settled.add(node, sweep.seen)
        if not changes:
            return site.model
        model = remove_newly_unused(site, draft.close()) if leaves_unused else draft.close()
        after = site.find_in(model)
        applied += self._note_changes(sweep.index, after.index if after else None, changes)
        return model

    def _try_rules(
        self, rules: RuleSet, sweep: Sweep, node: Node, is_required: bool
    ) -> tuple[Rule, RuleMatch] | None:
        """Rewrite a node by the first rule that helps it, and note why those before it declined."""
        site, original = sweep.draft.site, self.original(node)
        for rule in rules.for_operator(operator_name(node)):
            if not self.permits(rule, node):
                continue
            if node.id in self._declined:
                self._declined[node.id].pop(rule, None)
            match = rule.match_class(sweep, node, original)
            try:
                rule.function(match)
                new_nodes = match.commit() if match.has_changes else None
            except DeclinedError as error:
                if is_required:
                    raise NodeRefusedError(site, original, error) from None
                note = RuleNote(rule, original, site.graph.id, str(error))
                self._declined.setdefault(node.id, {})[rule] = note
                continue
            if new_nodes is not None:
                self._originals[node.id] = original
                self._origins |= dict.fromkeys((new.id for new in new_nodes), self.origin(node))
                self._declined.pop(node.id, None)
                return rule, match
        return None

    def _note_changes(self, before: Index, after: Index | None, changes: Sequence[Change]) -> list[RuleNote]:
        """A note for each change to a graph, which may be gone afterwards."""
        remaining = after.nodes if after else {}
        seen = {node for _, nodes in changes for node in nodes}
        notes = []
        for rule, nodes in changes:
            *absorbed, anchor = todo = list(nodes)
            while todo:
                for name in reads(todo.pop()):
                    for producer in before.producers.get(name, ()):
                        if producer.id not in remaining and producer not in seen:
                            seen.add(producer)
                            absorbed.append(producer)
                            todo.append(producer)
            notes.append(RuleNote(rule, self.original(anchor), before.graph.id, absorbed=absorbed))
        return notes
