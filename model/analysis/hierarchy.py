"""A graph's nodes as a tree of modules, from their names and from the PyTorch exporter's metadata."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from weakref import WeakKeyDictionary

from onnxgraft.model.graph.constants import constant_of
from onnxgraft.model.graph.index import Index, index_of, reads
from onnxgraft.model.graph.records import Graph, Node

Path = tuple[str, ...]

MAX_DEPTH = 12
_LEAST, _MOST_LOOSE = 3, 8  # nodes
_PRELUDE = "(prelude)"
_SCOPES = "pkg.torch.onnx.name_scopes"
_WORD = re.compile(r"[^.]+(?:\.\d+(?=\.|$))*")  # an index belongs to the word before it: layers.0

_built: WeakKeyDictionary[Index, Module] = WeakKeyDictionary()


@dataclass(eq=False)
class Module:
    """`path` tells which module this is in another version of the graph. The root's is empty."""

    path: Path
    label: str = ""
    children: list[Module] = field(default_factory=list)
    own: list[Node] = field(default_factory=list)  # those that are in none of the children

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for module in self.walk() for node in module.own]

    @cached_property
    def size(self) -> int:
        """Its nodes, not counting Constants."""
        return sum(each.size for each in self.children) + sum(it.op_type != "Constant" for it in self.own)

    @cached_property
    def homes(self) -> dict[int, Module]:
        """By node id, the innermost module."""
        return {node.id: module for module in self.walk() for node in module.own}

    def walk(self) -> Iterator[Module]:
        """This module, then all in it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def around(self, path: Path) -> list[Module]:
        """The modules below this one that lead to a path, outermost first."""
        inner = next((each for each in self.children if path[: len(each.path)] == each.path), None)
        return [inner, *inner.around(path)] if inner else []


def modules_of(graph: Graph) -> Module:
    """The root. It has no children if the names show no hierarchy. Linear, and kept with the index."""
    index = index_of(graph)
    if index not in _built:
        _built[index] = _tree(graph.nodes, _paths(index))
    return _built[index]


def weight_count(index: Index, nodes: Iterable[Node]) -> int:
    """The elements of the weights that the nodes read or hold, each counted once."""
    names, held = set[str](), 0
    for node in nodes:
        names.update(node.inputs)
        if node.op_type == "Constant" and (weight := constant_of(node)):
            held += weight.count
    weights = index.weights
    return held + sum(weights[name].count for name in names if name in weights)


def _stated_path(node: Node) -> Path | None:
    for entry in node.metadata:
        if entry.key == _SCOPES:
            return _from_scopes(entry.value.rpartition(",")[0])
    for name in (node.name, *node.outputs[:1]):
        if "/" in name:
            return _from_slashes(name.partition(";")[0].rpartition("/")[0])
    return tuple(_WORD.findall(node.name)[:-1][:MAX_DEPTH]) or None if "." in node.name else None


@lru_cache(1 << 14)
def _from_slashes(text: str) -> Path:
    return tuple(filter(None, text.split("/")))[:MAX_DEPTH]


@lru_cache(1 << 14)
def _from_scopes(text: str) -> Path | None:
    """Each scope spells out those around it. A list that does not start at the model is a placeholder."""
    scopes = re.findall(r"'([^']*)'", text)
    if scopes[:1] != [""]:
        return None
    return tuple(inner.removeprefix(f"{outer}.") for outer, inner in pairwise(scopes))[:MAX_DEPTH]


def _paths(index: Index) -> dict[Node, Path]:
    """A node without a path joins the module that holds all its neighbours, and a Constant its readers'."""
    nodes = index.graph.nodes
    stated = {node: _stated_path(node) for node in nodes if node.op_type != "Constant"}
    distinct = {path for path in stated.values() if path is not None}
    if len(distinct) < 2:
        return dict.fromkeys(nodes, ())
    calls = {path: _in_its_call(path, distinct) for path in distinct}
    paths = {node: calls[path] for node, path in stated.items() if path is not None}
    for start in [node for node, path in stated.items() if path is None]:
        if start not in paths:
            paths |= _adopted(index, start, stated, calls)
    for node in nodes:
        if node not in stated:
            readers = [paths.get(it, ()) for name in node.outputs for it in index.readers.get(name, ())]
            paths[node] = readers[0] if len(readers) == 1 else _shared(readers)
    return paths


def _in_its_call(path: Path, known: set[Path]) -> Path:
    """For a module that is called again, PyTorch numbers the last word only: a/b_2 lies in a_2."""
    if path and (count := re.search(r"_\d+$", path[-1])):
        for at in reversed(range(len(path) - 1)):
            if (outer := (*path[:at], path[at] + count[0])) in known:
                return (*outer, *path[at + 1 :])
    return path


def _adopted(
    index: Index, start: Node, stated: dict[Node, Path | None], calls: dict[Path, Path]
) -> dict[Node, Path]:
    """One path for all the pathless nodes that hang together. What leads nowhere stays at the top."""
    members, seen, neighbours, is_read = [start], {start}, set[Path](), False
    for node in members:
        before = [it for name in reads(node) for it in index.producers.get(name, ()) if it in stated]
        after = [it for name in node.outputs for it in index.readers.get(name, ()) if it in stated]
        is_read |= any(stated[it] is not None for it in after)
        for other in (*before, *after):
            if (path := stated[other]) is not None:
                neighbours.add(calls[path])
            elif other not in seen:
                seen.add(other)
                members.append(other)
    return dict.fromkeys(members, _shared(list(neighbours)) if is_read else ())


def _shared(paths: list[Path]) -> Path:
    first, last = min(paths, default=()), max(paths, default=())
    return first[: next((at for at, word in enumerate(first) if word != last[at]), len(first))]


def _tree(nodes: tuple[Node, ...], paths: dict[Node, Path]) -> Module:
    modules = {(): Module(())}

    def module(path: Path) -> Module:
        if path not in modules:
            modules[path] = Module(path, path[-1])
            module(path[:-1]).children.append(modules[path])
        return modules[path]

    for node in nodes:
        (modules.get(paths[node]) or module(paths[node])).own.append(node)
    root = _simplified(modules[()])
    return Module((), "", root.children, root.own)


def _simplified(module: Module) -> Module:
    """A tiny module is no group, and one that holds just another is that other."""
    children, own = [], module.own
    for child in map(_simplified, module.children):
        if child.size >= _LEAST:
            children.append(child)
        else:
            own += child.own
    if len(children) == 1 and not any(node.op_type != "Constant" for node in own):
        only = children[0]
        return Module(only.path, f"{module.label}/{only.label}", only.children, only.own + own)
    if len(children) > 1 and len(own) > _MOST_LOOSE:
        prelude = Module((*module.path, _PRELUDE), _PRELUDE, own=_leading(own, children))
        if prelude.size > _MOST_LOOSE:
            moved = set(prelude.own)
            children, own = [prelude, *children], [node for node in own if node not in moved]
    return Module(module.path, module.label, children, own)


def _leading(own: list[Node], children: list[Module]) -> list[Node]:
    """What prepares masks and positions before any child runs. Loose, it would fill the first page."""
    later = {name for child in children for node in child.nodes for name in node.outputs}
    found = []
    for node in own:
        if node.op_type != "Constant" and _stated_path(node) is not None and later.isdisjoint(reads(node)):
            found.append(node)
        elif node.op_type != "Constant":
            later.update(node.outputs)
    return found
