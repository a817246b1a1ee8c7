"""Which functions call which, and what a call's attributes mean inside."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from onnxgraft.model.graph.codec import R, find_all, rewrite, updated
from onnxgraft.model.graph.records import Attribute, Function, FunctionKey, Graph, Model, Node


def reachable(model: Model, graphs: Iterable[Graph]) -> set[FunctionKey]:
    """The functions that these graphs call, at any depth."""
    functions = {each.key: each for each in model.functions}
    found: set[FunctionKey] = set()
    todo = list(graphs) if functions else []
    while todo:
        called = {node.key for node in find_all(todo.pop(), Node)} & functions.keys() - found
        found |= called
        todo += (functions[key] for key in called)
    return found


def training_graphs(model: Model) -> list[Graph]:
    return [graph for each in model.training for graph in (each.initialization, each.algorithm) if graph]


def references(nodes: Iterable[Node]) -> dict[str, int]:
    """The function attributes that the nodes refer to, with their kinds."""
    found = (each for node in nodes for each in find_all(node, Attribute))
    return {each.reference: each.kind for each in found if each.reference}


def arguments(function: Function, call: Node) -> dict[str, Attribute]:
    return {each.name: each for each in (*function.defaults, *call.attributes)}


def bound(
    record: R, values: Mapping[str, Attribute | None], copy: Callable[[Graph], Graph] = lambda graph: graph
) -> R:
    """With each reference that is in `values` replaced by its value, or dropped if that is None."""

    def bind(node: Node) -> Node:
        if not any(each.reference in values for each in node.attributes):
            return node
        attributes = []
        for each in node.attributes:
            if each.reference not in values:
                attributes.append(each)
            elif value := values[each.reference]:
                attributes.append(
                    replace(
                        value,
                        name=each.name,
                        g=value.g and copy(value.g),
                        graphs=tuple(map(copy, value.graphs)),
                    )
                )
        return updated(node, attributes=tuple(attributes))

    return rewrite(record, Node, bind)
