"""Changes to one graph, gathered and then made at once.

A `Draft` keeps two promises, so that no edit has to: the graph's outputs keep their names and their order
whatever happens to their producers, and a topologically sorted graph stays sorted.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxgraft.model.edits.support.handover import Handover, plan_handover
from onnxgraft.model.edits.support.preconditions import check_new_nodes
from onnxgraft.model.edits.support.shadowed_names import rename_shadowed
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.codec import map_shared, replace_if_changed
from onnxgraft.model.graph.constants import make_constant_node
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import index_of, reads, splice_nodes, writes
from onnxgraft.model.graph.names import (
    FreshNames,
    drop_value_info,
    rename_in_graph,
    rename_in_node,
)
from onnxgraft.model.graph.records import (
    Annotation,
    Attribute,
    Graph,
    Model,
    Node,
    SparseTensor,
    Tensor,
    ValueInfo,
    Weight,
)
from onnxgraft.model.graph.sites import Site, main_site
from onnxgraft.model.graph.topological_sort import find_cycles, is_sorted, sort_topologically
from onnxgraft.model.graph.types import Type, types_conflict


class Draft:
    """Collects nodes to add, nodes to remove and values to replace. `close` gives the new model.

    New nodes are inserted at a cursor, which starts at the end of the graph. `remove`, `swap`,
    `insert_after` and `walk` move it.

    Args:
        purpose: The start of the names of new nodes and values, such as `adapt`.
        about: The value being worked on, which follows `purpose` in those names.
        names: Pass these to share them between drafts, or to free some. By default, those of the model.
    """

    def __init__(self, site: Site, purpose: str, about: str = "", names: FreshNames | None = None) -> None:
        self.site = site
        self.types: dict[str, Type] = {}  # the types of checked nodes' outputs, filled in by `close`
        self._names = names
        self._stem = "_".join(filter(None, (purpose, about)))
        self._index = site.index
        self._positions = self._index.positions
        self._cursor = len(site.graph.nodes)  # new nodes go before this position
        self._added: dict[Node, int] = {}  # each new node, with the position that it goes before
        self._to_check: list[Node] = []
        self._to_walk: list[Node] = []  # new nodes that `walk` has not seen yet
        self._new_producers: dict[str, Node] = {}
        self._removed: set[Node] = set()
        self._weights: dict[str, Weight] = {}
        self._replacements: dict[str, str] = {}  # old value to new value
        self._inputs: dict[str, ValueInfo] = {}
        self._outputs: list[ValueInfo] = []
        self._descriptions: list[ValueInfo | Annotation] = []
        self._imports: dict[str, int] = {}

    @property
    def names(self) -> FreshNames:
        """The source of unused names. It is made on first use, since many drafts need none."""
        self._names = self._names or FreshNames(self.site.model)
        return self._names

    def temporary(self) -> str:
        """Take an unused name for a new value."""
        return self.names.take_numbered(self._stem)

    def op(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Iterable[Attribute] = (),
        domain: str = "",
    ) -> Node:
        """Make and add a node. `close` checks it against its schema."""
        node = self._make_node(op_type, inputs, outputs, domain)
        return self.add(replace(node, attributes=tuple(attributes)), check=True)

    def add(self, node: Node, *, check: bool = False) -> Node:
        """Add a node that already has its final names. With `check`, `close` checks it against its schema."""
        for name in writes(node):
            if self._defines(name):
                raise EditError(f"Cannot add {node}: there already is a value {name!r}.")
            self._new_producers[name] = node
        self._added[node] = self._cursor
        self._to_walk.append(node)
        if check:
            self._to_check.append(node)
        return node

    def add_weight(self, weight: Weight) -> None:
        """Add an initializer, or a Constant node if this graph may not have initializers."""
        if self._defines(weight.name):
            raise EditError(f"Cannot add the weight {weight.name!r}: there already is a value of that name.")
        if self.site.allows_initializers:
            self._weights[weight.name] = weight
        else:
            self.add(make_constant_node(weight))

    def remove(self, node: Node) -> None:
        """Remove a node, and move the cursor to where it was."""
        self._removed.add(node)
        self._cursor = self._added[node] if node in self._added else self._positions[node.id]

    def insert_after(self, values: Iterable[str]) -> None:
        """Move the cursor to just after the last producer of these values."""
        producers = self._index.producers
        ends = [self._positions[node.id] + 1 for name in values for node in producers.get(name, ())]
        self._cursor = max(ends, default=0)

    def insert_at(self, position: int | None) -> None:
        """Move the cursor to before the node at this position. With None, or past the last, to the end."""
        end = len(self.site.graph.nodes)
        self._cursor = position if position is not None and 0 <= position < end else end

    def swap(self, node: Node) -> None:
        """Put a changed node in the place of the one with the same id. It is not checked."""
        self.remove(self._index.nodes[node.id])
        self._new_producers |= dict.fromkeys(writes(node), node)
        self._added[node] = self._cursor

    def replace(self, old: str, new: str) -> None:
        """Make the readers of `old` read `new`. While `old` has a producer, new nodes still read `old`."""
        if old != new:
            self._replacements[old] = new

    def input(self, info: ValueInfo) -> None:
        """Append an input to the graph."""
        self._inputs[info.name] = info

    def output(self, name: str, type_: Type | None = None) -> None:
        """Append an output to the graph."""
        self._outputs.append(ValueInfo(name, type_))

    def describe(self, descriptions: Iterable[ValueInfo | Annotation]) -> None:
        """Add `value_info` entries and quantization annotations."""
        self._descriptions += descriptions

    def require(self, domain: str, version: int) -> None:
        """Import the domain at this version, unless the model imports it already."""
        self._imports[domain] = version

    def import_for(self, domain: str, min_version: int) -> None:
        """Import a new node's domain: at the main graph's version, or else at `min_version` or later."""
        if self.site.opset(domain) is None:
            fallback = min_version if domain else max(min_version, _default_opset(self.site.model))
            self._imports.setdefault(domain, main_site(self.site.model).opset(domain) or fallback)

    def imports(self, domain: str) -> bool:
        """Whether this draft has been asked to import the domain."""
        return domain in self._imports

    @property
    def changes(self) -> Changes:
        """What has been gathered so far."""
        added = {node: position for node, position in self._added.items() if node not in self._removed}
        old = sorted(self._removed - self._added.keys(), key=lambda node: self._positions[node.id])
        return Changes(self._stem, added, old, self._weights, self._replacements, self._outputs)

    @property
    def changes_values(self) -> bool:
        """Whether any node that was already in the graph may get other inputs."""
        return bool(self._replacements or self._removed)

    def walk(self) -> Iterator[Node]:
        """Yield the nodes in topological order, with the cursor at each. Nodes added meanwhile come too."""
        stack = list(self.site.graph.nodes[::-1])
        done: set[Node] = set()
        path: dict[Node, None] = {}  # the nodes that wait for their producers, as an ordered set
        while stack or self._to_walk:
            stack += self._to_walk[::-1]
            self._to_walk.clear()
            node = stack[-1]
            if node in done or node in self._removed:
                stack.pop()
                continue
            pending = [producer for producer in self._dependencies(node) if producer not in done]
            if pending:
                path[node] = None
                for producer in pending:
                    if producer in path:
                        waiting = list(path)
                        raise _cycle_error(waiting[waiting.index(producer) :][::-1])
                stack += pending[::-1]
            else:
                path.pop(node, None)
                done.add(stack.pop())
                self._cursor = self._added[node] if node in self._added else self._positions[node.id]
                progress.report(len(done), len(self.site.graph.nodes) + len(self._added))
                yield node

    def close(self) -> Model:
        """Make all the changes, and return the new model.

        Raises:
            EditError: A checked node does not fit its schema, or the changes would make a cycle.
        """
        site = self.site
        replacements = {old: self._resolve(old) for old in self._replacements}
        interface = (*self._inputs, *(info.name for info in self._outputs))
        handover = plan_handover(site, replacements, interface, self._defines, self._take_name)
        identities = [self._make_node("Identity", [source], [old]) for old, source in handover.copies.items()]
        self._check_nodes(identities, replacements)
        graph = _append(self._build_graph(replacements, handover), nodes=identities, outputs=self._outputs)

        def update_type(output: ValueInfo) -> ValueInfo:
            inferred = self.types.get(replacements.get(output.name, output.name))
            return _with_output_type(output, inferred, is_redirected=output.name in handover.displaced)

        graph = replace_if_changed(graph, outputs=map_shared(graph.outputs, update_type))
        if is_sorted(site.graph):
            graph = sort_topologically(graph)
        cycles = find_cycles(graph)
        if cycles and not find_cycles(site.graph):
            raise _cycle_error(cycles[0])
        model = _with_imports(site.in_model(site.with_graph(graph)), self._imports)
        return rename_shadowed(site.model, model, site)

    def _take_name(self, wanted: str) -> str:
        return self.names.take(wanted)

    def _make_node(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], domain: str = ""
    ) -> Node:
        self.names.reserve(outputs)
        if not domain:
            self.import_for("", 1)
        name = self.names.take_numbered(f"{self._stem}_{op_type}")
        return Node(op_type, tuple(inputs), tuple(outputs), name, domain=domain)

    def _dependencies(self, node: Node) -> Iterator[Node]:
        """The producers of what the node will read once the replacements are made."""
        for name in reads(node):
            if node not in self._added or not self._defines(name):
                name = self._resolve(name)
            yield from self._producers(name)

    def _producers(self, name: str) -> list[Node]:
        nodes = [node for node in self._index.producers.get(name, ()) if node not in self._removed]
        added = self._new_producers.get(name)
        if added and added not in self._removed:
            nodes.append(added)
        return nodes

    def _defines(self, name: str) -> bool:
        """Whether the graph has this value, counting the nodes added and removed so far."""
        index, added = self._index, self._new_producers.get(name)
        return (
            not self._removed.issuperset(index.producers.get(name, ()))
            or (added is not None and added not in self._removed)
            or name in self._weights
            or name in self._inputs
            or name in index.inputs
            or name in index.weights
        )

    def _resolve(self, name: str) -> str:
        """The value that finally replaces this one. A replacement may itself be removed and replaced."""
        seen = {name}
        name = self._replacements.get(name, name)
        while name in self._replacements and not self._defines(name):
            if name in seen:
                raise EditError(f"Nothing can stand in for {name!r}: the replacements form a cycle.")
            seen.add(name)
            name = self._replacements[name]
        return name

    def _check_nodes(self, identities: list[Node], replacements: dict[str, str]) -> None:
        """Check the new nodes against their schemas, and note the types of their outputs."""
        nodes = [node for node in self._to_check if node not in self._removed]
        for identity in identities:
            # It may read a name that no value has yet, so it is checked on the replacement's present name.
            source = replacements[identity.outputs[0]]
            nodes.append(replace(identity, inputs=(source,), outputs=(self.temporary(),)))
        if nodes:
            opsets = self.site.in_model(_with_imports(self.site, self._imports)).opsets
            self.types |= check_new_nodes(self.site, nodes, self._weights, opsets)

    def _build_graph(self, replacements: dict[str, str], handover: Handover) -> Graph:
        """Make the graph with all additions, removals and replacements, not yet sorted."""
        kept, displaced, heirs, _ = handover
        # Where the replacement keeps its name, readers are redirected at once, and so change only once.
        renamed_later = {*heirs, *displaced}
        gone = {old for old in replacements if not self._defines(old)}
        redirects = {
            old: new
            for old, new in replacements.items()
            if old not in gone or not (old in kept or new in renamed_later)
        }
        graph = self._splice(redirects)
        if displaced:
            renamed = rename_in_graph(graph, {}, {graph.id: displaced})
            graph = replace_if_changed(renamed, outputs=graph.outputs)

        index = index_of(graph)
        if graph.value_info or graph.annotations or index.nodes_with_bodies:
            lost = {name for node in self._removed for name in writes(node) if not self._defines(name)}
            graph = drop_value_info(graph, {name for name in lost if name in gone or not index.is_read(name)})

        renames = dict(heirs)
        for old, new in replacements.items():
            if old in gone and old not in kept:
                new = displaced.get(new, new)
                renames[old] = heirs.get(new, new)
        return rename_in_graph(graph, {}, {graph.id: renames})

    def _splice(self, redirects: dict[str, str]) -> Graph:
        """Add and remove nodes, add weights and inputs, and redirect the inputs of the old nodes."""
        index = self._index
        readers = {node for old in redirects for node in index.readers.get(old, ())} - self._removed
        swaps: dict[Node, Node | None] = {node: _redirect_inputs(node, redirects) for node in readers}
        swaps |= {node: None for node in self._removed if index.nodes.get(node.id) is node}
        insertions: dict[int, list[Node]] = {}
        for node, position in self._added.items():
            if node not in self._removed:
                insertions.setdefault(position, []).append(node)

        weights = self._weights.values()
        dense = [weight for weight in weights if isinstance(weight, Tensor)]
        inputs = list(self._inputs.values())
        if self.site.model.lists_weights_as_inputs:
            inputs += (ValueInfo(weight.name, weight.type) for weight in dense)
        return _append(
            splice_nodes(self.site.graph, swaps, insertions),
            inputs=inputs,
            initializers=dense,
            sparse_initializers=[weight for weight in weights if isinstance(weight, SparseTensor)],
            value_info=[record for record in self._descriptions if isinstance(record, ValueInfo)],
            annotations=[record for record in self._descriptions if isinstance(record, Annotation)],
        )


class Changes(NamedTuple):
    """The contents of a draft, for reading."""

    stem: str  # of new names
    added: Mapping[Node, int]  # each new node, with the position that it goes before
    removed: Sequence[Node]
    weights: Mapping[str, Weight]
    replacements: Mapping[str, str]
    outputs: Sequence[ValueInfo]


def _with_output_type(output: ValueInfo, inferred: Type | None, *, is_redirected: bool) -> ValueInfo:
    """Give an output its new producer's type, if the old one is absent, wrong, or that of another value."""
    if not inferred:
        return output
    if not output.type or (is_redirected and inferred.is_complete) or types_conflict(output.type, inferred):
        return replace(output, type=inferred)
    return output


def _append(graph: Graph, **additions: Sequence[object]) -> Graph:
    """Append items to the graph's fields of these names."""
    fields = {field: (*getattr(graph, field), *items) for field, items in additions.items() if items}
    return replace_if_changed(graph, **fields)


def _with_imports(site: Site, imports: dict[str, int]) -> Model:
    for domain, version in imports.items():
        site = site.in_model(site.with_opset(domain, version))
    return site.model


def _redirect_inputs(node: Node, redirects: dict[str, str]) -> Node:
    """Rename what the node and its bodies read, but not what it writes."""
    return replace_if_changed(rename_in_node(node, redirects, {}), outputs=node.outputs)


def _cycle_error(cycle: Sequence[Node]) -> EditError:
    return EditError(f"That would make a cycle: {', then '.join(map(str, cycle))}, and back.")


def _default_opset(model: Model) -> int:
    """The opset for a model's first standard operator: the one that came out with its IR version."""
    if model.ir_version >= 8:
        return 18
    return 14 if model.ir_version >= 7 else 8
