"""Which local functions call which, and how a call's attributes are bound inside its function."""

import graphlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from onnxgraft.model.graph.codec import R, encode, find_all, map_records, replace_if_changed
from onnxgraft.model.graph.limits import MAX_CALL_DEPTH, MAX_NODES
from onnxgraft.model.graph.records import Attribute, Function, FunctionKey, Graph, Model, Node


def reachable_functions(model: Model, graphs: Iterable[Graph]) -> set[FunctionKey]:
    """The functions that these graphs call, at any depth."""
    found: set[FunctionKey] = set()
    todo = list(graphs) if model.functions else []
    while todo:
        for key in {node.key for node in find_all(todo.pop(), Node)} - found:
            if definitions := model.function_table.definitions(key):
                found.add(key)
                todo.append(definitions[-1])
    return found


def expansion_limit_reason(model: Model, keys: Collection[FunctionKey] | None = None) -> str:
    """Why inlining these functions (by default all) would pass a limit, or "" if it would not.

    Recursive functions are not reported here.
    """
    operators_in = {
        function.key: [node.key for node in find_all(function, Node)]
        for function in model.functions
        if keys is None or function.key in keys
    }
    if not operators_in:
        return ""
    callees = {key: operators_in.keys() & operators for key, operators in operators_in.items()}
    try:
        callees_first = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError:
        return ""
    sizes: dict[FunctionKey, int] = {}
    depths: dict[FunctionKey, int] = {}
    for key in callees_first:
        sizes[key] = sum(sizes.get(operator, 1) for operator in operators_in[key])
        depths[key] = 1 + max((depths[callee] for callee in callees[key]), default=0)
        if depths[key] > MAX_CALL_DEPTH:
            return f"functions call each other more than {MAX_CALL_DEPTH} deep, which is the limit"
    total = sum(sizes.get(node.key, 1) for node in find_all(model.graph, Node))
    if total > MAX_NODES:
        return f"functions expand to {total:,} nodes, and the limit is {MAX_NODES:,}"
    return ""


def training_graphs(model: Model) -> list[Graph]:
    return [graph for info in model.training for graph in (info.initialization, info.algorithm) if graph]


def attribute_references(nodes: Iterable[Node]) -> dict[str, int]:
    """The function attributes that the nodes refer to, each with its kind."""
    attributes = (attribute for node in nodes for attribute in find_all(node, Attribute))
    return {attribute.reference: attribute.kind for attribute in attributes if attribute.reference}


def call_attributes(function: Function, call: Node) -> dict[str, Attribute]:
    """The attributes that apply inside a call, by name: the call's own, or else the function's defaults."""
    return {attribute.name: attribute for attribute in (*function.defaults, *call.attributes)}


def bind_attributes(
    record: R, values: Mapping[str, Attribute | None], copy: Callable[[Graph], Graph] = lambda graph: graph
) -> R:
    """Replace each reference to an attribute in `values` with its value, or drop it if the value is None.

    A value that holds graphs may be used many times, so `copy` is applied to its graphs at each use.
    """

    def bind(node: Node) -> Node:
        if not any(attribute.reference in values for attribute in node.attributes):
            return node
        attributes = []
        for attribute in node.attributes:
            if attribute.reference not in values:
                attributes.append(attribute)
            elif value := values[attribute.reference]:
                graph, graphs = value.g and copy(value.g), tuple(map(copy, value.graphs))
                attributes.append(replace(value, name=attribute.name, g=graph, graphs=graphs))
        return replace_if_changed(node, attributes=tuple(attributes))

    return map_records(record, Node, bind)


def called_functions(model: Model, graph: Graph) -> tuple[Function, ...]:
    """The functions that the graph calls at any depth, in the model's order."""
    called = reachable_functions(model, [graph])
    return tuple(function for function in model.functions if function.key in called)


def common_call_attribute(
    function: Function, calls: Iterable[Node], name: str
) -> tuple[bool, Attribute | None]:
    """Whether all calls give the attribute `name` the same literal value, and the first call's value.

    Without any call, the function's default stands in.
    """
    first, *others = (call_attributes(function, call).get(name) for call in list(calls) or [Node()])
    encoded = first and encode(first)
    all_agree = all((other and encode(other)) == encoded for other in others)
    is_reference = bool(first and first.reference)
    return all_agree and not is_reference, first
