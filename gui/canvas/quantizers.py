"""The nodes that only quantize or dequantize, and so are drawn without a card.

A Q/DQ pair is a mark on the wires that it feeds, and what dequantizes a weight is part of that weight's row.
"""

from __future__ import annotations

from collections.abc import Iterable, Set

from onnxgraft.model.analysis.precision import TRACED_OPERATORS, Quantized, trace_quantized
from onnxgraft.model.graph.index import reads
from onnxgraft.model.graph.records import Node
from onnxgraft.model.graph.sites import Site


class HiddenQuantizers:
    """The hidden nodes of one graph. Only what has changed since an `earlier` version is looked at again.

    Args:
        shown: The ids of the nodes that keep their cards all the same, or None if all do.

    Attributes:
        values: What each value is made from, if hidden nodes make it and others read it.
        ids: Those of the hidden nodes.
        changed: The names whose entry in `values` differs from the earlier one.
    """

    def __init__(self, site: Site, shown: Set[int] | None, earlier: HiddenQuantizers | None = None) -> None:
        self._site, self._shown = site, shown
        self.values: dict[str, Quantized] = earlier.values.copy() if earlier else {}
        self.ids: set[int] = earlier.ids.copy() if earlier else set()
        index = site.index
        if earlier and earlier._shown == shown:
            before = earlier._site.index
            touched = index.names_touched_since(before).union(index.free_names, before.free_names)
            names = self._names_near(touched)
        else:
            names = {*self.values, *self._find_candidates()}
        old = {name: self.values.pop(name) for name in names & self.values.keys()}
        self.ids.difference_update(node.id for found in old.values() for node in found.nodes)
        new = {name: found for name in names if (found := self._trace(name))}
        self.values |= new
        self.ids.update(node.id for found in new.values() for node in found.nodes)
        self.changed = [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]

    def origin(self, name: str) -> str:
        """The value that is drawn for this one: itself, or what the hidden nodes make it from."""
        found = self.values.get(name)
        return found.source if found else name

    def source_of(self, node: Node) -> str:
        """The value or the weight on which a hidden node is drawn."""
        return next(self.values[name].source for name in self.aliases(node.outputs[0]) if name in self.values)

    def aliases(self, name: str) -> list[str]:
        """A value, and all that hidden nodes make from it."""
        names = [name]
        if self.ids:
            for known in names:  # the list grows meanwhile
                readers = self._site.index.readers.get(known, ())
                names += (node.outputs[0] for node in readers if node.id in self.ids)
        return names

    def readers(self, name: str) -> list[Node]:
        """The nodes with cards that read a value, directly or through hidden nodes."""
        readers = self._site.index.readers
        return [
            node for alias in self.aliases(name) for node in readers.get(alias, ()) if node.id not in self.ids
        ]

    def inputs_of(self, nodes: Iterable[Node]) -> list[str]:
        """The values that these nodes read, and whose wires start at none of them."""
        drawn = [node for node in nodes if node.id not in self.ids]
        made = {name for node in drawn for name in node.outputs}
        return list(
            dict.fromkeys(name for node in drawn for name in reads(node) if self.origin(name) not in made)
        )

    def parts_in(self, site: Site, nodes: Iterable[Node], with_shared: bool) -> set[Node]:
        """As `_parts_of`, in the graph that the document shows. The canvas can be a moment behind that."""
        if not self.ids or site.graph.id is not self._site.graph.id:
            return set()
        return HiddenQuantizers(site, self._shown, self)._parts_of(nodes, with_shared=with_shared)

    def _parts_of(self, nodes: Iterable[Node], *, with_shared: bool) -> set[Node]:
        """The hidden nodes that belong to these: those of their weights, and the pairs between them.

        Args:
            with_shared: Include those that the rest of the graph needs too.
        """
        index, chosen = self._site.index, set(nodes)
        parts = set[Node]()
        for node in chosen:
            for found in filter(None, map(self.values.get, node.inputs)):
                if found.weight or not chosen.isdisjoint(index.producers.get(found.source, ())):
                    parts.update(found.nodes)

        def is_shared(part: Node) -> bool:
            name = part.outputs[0]
            others = (reader for reader in index.readers.get(name, ()) if reader not in chosen)
            return name in index.outputs or any(other not in parts or is_shared(other) for other in others)

        return {part for part in parts if with_shared or not is_shared(part)}

    def _find_candidates(self) -> Iterable[str]:
        nodes = () if self._shown is None else self._site.graph.nodes
        return (name for node in nodes if node.op_type in TRACED_OPERATORS for name in node.outputs)

    def _names_near(self, touched: set[str]) -> set[str]:
        """These values, and all that are tied to them by nodes which could be hidden."""
        index, names, todo = self._site.index, set(touched), list(touched)
        for name in todo:  # the list grows meanwhile
            for node in (*index.producers.get(name, ()), *index.readers.get(name, ())):
                if node.op_type in TRACED_OPERATORS:
                    further = {*node.inputs[:1], *node.outputs} - names
                    names |= further
                    todo += further
        return names

    def _trace(self, name: str) -> Quantized | None:
        """What a value is made from, if its nodes can be hidden. All that share one Q are hidden, or none."""
        site, index = self._site, self._site.index
        found = trace_quantized(site, name) if self._shown is not None else None
        if not found or trace_quantized(site, found.source):  # one wire has room for one mark
            return None
        first, *rest = found.nodes
        if rest and first.outputs[0] in index.outputs:
            return None
        lasts = index.readers[first.outputs[0]] if rest else (first,)
        return found if all(self._can_hide(first, last) for last in (*lasts, *rest[1:])) else None

    def _can_hide(self, first: Node, last: Node) -> bool:
        """Whether `last` ends a way from `first` that a wire or a row can show, and that is not opened."""
        index = self._site.index
        found = trace_quantized(self._site, last.outputs[0]) if last.outputs else None
        if not found or found.nodes[0] is not first or not index.is_read(last.outputs[0]):
            return False
        is_opened = self._shown and not self._shown.isdisjoint((first.id, last.id))
        return not is_opened and not (found.weight and last.outputs[0] in index.outputs)
