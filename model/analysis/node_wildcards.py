"""Choosing nodes by a wildcard on their names, or by their module."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from onnxgraft.model.analysis.modules.name_scopes import module_path_of
from onnxgraft.model.analysis.modules.tree import module_tree
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.formatting import quote_list
from onnxgraft.model.graph.lookup import find_node, find_site, not_found_error
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.graph.progress import cancellable
from onnxgraft.model.graph.records import Model, Node
from onnxgraft.model.graph.references import NodeRef, Scope
from onnxgraft.model.graph.sites import Site, all_sites


def find_nodes(
    model: Model,
    wanted: Iterable[NodeRef | str],
    scope: Scope | str | None = None,
    suits: Callable[[Site, Node], object] = lambda site, node: True,
) -> list[tuple[Site, Node]]:
    """The nodes that references, names and patterns mean, each once and with its graph.

    A name means one node, as for `find_node`. Other text is a module's path or unique ending, or a glob on
    names or paths. It means those of its nodes, in the scope and its bodies, that `suits` accepts.

    Raises:
        EditError: An entry means no node, or several modules.
    """
    matcher = _Matcher(list(all_sites(model) if scope is None else find_site(model, scope).inward()))
    found: dict[Node, Site] = {}
    for entry in wanted:
        if isinstance(entry, NodeRef) or matcher.find_named(entry):
            site, node = find_node(model, entry, scope)
            found[node] = site
            continue
        matches = [node for node in matcher.find_matching(entry) if suits(matcher.sites[node], node)]
        if not matches:
            raise EditError(f"{entry!r} has no node that this applies to.")
        found |= {node: matcher.sites[node] for node in matches}
    return [(site, node) for node, site in found.items()]


def match_nodes(model: Model, patterns: Iterable[str]) -> set[int]:
    """The ids of the nodes that the patterns mean. Unlike in `find_nodes`, a name counts in every graph."""
    matcher = _Matcher(list(all_sites(model)))
    return {node.id for text in patterns for node in matcher.find_named(text) or matcher.find_matching(text)}


def with_inner_nodes(model: Model, ids: Iterable[int]) -> set[int]:
    """These node ids, and those of the nodes in their bodies at any depth."""
    found = set(ids)
    for site in all_sites(model) if found else ():
        if site.holder and site.holder.id in found:
            found.update(site.index.nodes)
    return found


class _Matcher:
    """Finds nodes in some graphs. What takes a pass over all nodes is made on first use."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._graphs = sites

    @cached_property
    def sites(self) -> dict[Node, Site]:
        return {node: site for site in self._graphs for node in site.graph.nodes}

    @cached_property
    def modules(self) -> dict[str, set[Node]]:
        """Each module's nodes: those that state its path, and those that the canvas groups with them."""
        modules: dict[str, set[Node]] = {}
        for node in self.sites:
            words = ".".join(module_path_of(node) or ()).split(".")
            for depth in range(1, len(words) + 1):
                modules.setdefault(".".join(words[:depth]), set()).add(node)
        for site in self._graphs:
            for module in module_tree(site.graph).walk():
                modules.setdefault(".".join(module.path), set()).update(module.nodes)
        modules.pop("", None)
        return modules

    def find_named(self, name: str) -> list[Node]:
        """The nodes that have this name, or an output of this name."""
        indexes = [site.index for site in self._graphs]
        tables = [table for index in indexes for table in (index.nodes_by_name, index.producers)]
        return [node for table in tables for node in table.get(name, ())]

    def find_matching(self, pattern: str) -> list[Node]:
        """The nodes of a glob on names, or else of a module, or else of a glob on the ends of paths."""
        if nodes := [node for node in cancellable(self.sites) if fnmatchcase(label_of(node), pattern)]:
            return nodes
        # Exporters separate the parts of a path with slashes, dots or both, so either may be typed.
        wanted = pattern.replace("/", ".").strip(".")
        endings = [path for path in self.modules if path.endswith(f".{wanted}")]
        paths = [wanted] if wanted in self.modules else endings
        if len(paths) > 1:
            raise EditError(
                f"{pattern!r} fits more than one module: {quote_list(paths)}. "
                "Give more of the path, or a glob."
            )
        paths = paths or [path for path in self.modules if fnmatchcase(f".{path}", f"*.{wanted}")]
        if not paths:
            raise not_found_error("node or module", pattern, self._list_names())
        members = set[Node]().union(*(self.modules[path] for path in paths))
        return [node for node in self.sites if node in members]

    def _list_names(self) -> list[str]:
        names = [name for node in self.sites for name in (node.name, *node.outputs) if name]
        return [*self.modules, *names]
