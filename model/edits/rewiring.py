"""Making one value stand in for another, while outputs keep their names.

Callers of a model depend on its outputs' names and order, so every edit that takes a producer away goes
through `substitute`.
"""

from collections.abc import Mapping
from dataclasses import replace

from onnxgraft.model.graph.codec import updated
from onnxgraft.model.graph.index import index_of
from onnxgraft.model.graph.names import renamed, training_names, undescribed
from onnxgraft.model.graph.order import is_sorted, sorted_graph
from onnxgraft.model.graph.records import Graph, Model, Node
from onnxgraft.model.graph.sites import Site


def substitute(site: Site, graph: Graph, standins: Mapping[str, str]) -> Model:
    """The model with `graph`, a version of the site's that no longer defines the keys of `standins`.

    Whatever read one of those values reads its stand-in. Where it was an output, the stand-in's producer
    takes the name, and only where ONNX does not allow that is an Identity added.
    """
    index = index_of(graph)
    trained = set(training_names(site.model)) if site.is_main else set()
    fixed = {*index.inputs, *index.outputs, *trained}
    names: dict[str, str] = {}
    identities = []
    for old in dict.fromkeys(name for name in (*graph.output_names, *sorted(trained)) if name in standins):
        new = standins[old]
        shadowed = any(body.index.defines(old) for body in list(site.inward())[1:])
        if index.defines(new) and new not in fixed and new not in names and not shadowed:
            names[new] = old
        else:
            identities.append(Node("Identity", (new,), (old,)))
    names |= {old: names.get(new, new) for old, new in standins.items() if old not in fixed}
    graph = undescribed(graph, names.keys() & standins.keys() | set(names.values()) & standins.keys())
    graph = renamed(replace(graph, nodes=(*graph.nodes, *identities)), {}, {graph.id: names})
    return site.with_graph(sorted_graph(graph) if is_sorted(site.graph) else updated(graph))
