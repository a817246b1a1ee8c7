"""The nodes that some values depend on, and the nodes that depend on them."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import filterfalse
from typing import Protocol

from onnxgraft.model.graph import progress
from onnxgraft.model.graph.index import Index, reads, writes
from onnxgraft.model.graph.nodes import has_no_outputs
from onnxgraft.model.graph.records import Node


class NodeSet(Protocol):
    """A set of nodes, or of operators."""

    def __contains__(self, node: Node, /) -> bool: ...


def upstream(
    index: Index, values: Iterable[str], stop: Collection[str] = (), *, avoiding: NodeSet = ()
) -> set[Node]:
    """The nodes needed to compute these values, given those in `stop` and the outputs of `avoiding`."""
    found: set[Node] = set()
    todo = list(values)
    while todo:
        name = todo.pop()
        if name in stop:
            continue
        for node in index.producers.get(name, ()):
            if node not in found and node not in avoiding:
                found.add(node)
                todo += reads(node)
                if not len(found) % progress.ITEMS_PER_CHECK:
                    progress.check_cancelled()
    return found


def downstream(index: Index, values: Iterable[str], *, avoiding: NodeSet = ()) -> set[Node]:
    """The nodes that depend on these values, other than through the nodes in `avoiding`."""
    found: set[Node] = set()
    todo = list(values)
    while todo:
        for node in index.readers.get(todo.pop(), ()):
            if node not in found and node not in avoiding:
                found.add(node)
                todo += writes(node)
    return found


def unused_nodes(index: Index, pinned: Iterable[str]) -> list[Node]:
    """The nodes that no graph output, no `pinned` value and no node without outputs depends on."""
    needed = {*index.outputs, *pinned}
    nodes = index.graph.nodes
    if index.is_sorted:
        unused = _dead_ends(index, needed)
        return list(filter(unused.__contains__, nodes)) if unused else []
    for node in filter(has_no_outputs, nodes):
        needed.update(reads(node))
    used = upstream(index, needed)
    return [node for node in nodes if node not in used and not has_no_outputs(node)]


def _dead_ends(index: Index, needed: set[str]) -> set[Node]:
    """The nodes that lead only to values which nothing reads. It visits no others, and so misses a cycle."""
    todo = [name for name in filterfalse(index.readers.__contains__, index.producers) if name not in needed]
    unread, lost_readers = set(todo), Counter[str]()
    found: set[Node] = set()
    while todo:
        for node in index.producers.get(todo.pop(), ()):
            if node in found or not unread.issuperset(writes(node)):
                continue
            found.add(node)
            for name in reads(node):
                lost_readers[name] += 1
                if lost_readers[name] == len(index.readers[name]) and name not in needed:
                    unread.add(name)
                    todo.append(name)
    return found
