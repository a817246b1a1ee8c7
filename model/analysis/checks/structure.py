"""The problems that the wiring alone shows. Finding them is quick, and needs no onnx."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnxgraft.model.analysis.checks import kinds
from onnxgraft.model.analysis.checks.problem import Problem
from onnxgraft.model.files.external_data import ExternalData
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.formatting import as_sentence, join_words, pluralize, quote_list
from onnxgraft.model.graph.names import externally_used_names, protected_names
from onnxgraft.model.graph.progress import cancellable
from onnxgraft.model.graph.reachability import unused_nodes
from onnxgraft.model.graph.records import Function, Model, Node, Tensor, ValueInfo, domain_key
from onnxgraft.model.graph.sites import Site, all_sites, main_site, root_sites
from onnxgraft.model.graph.topological_sort import dependency_edges, find_cycles
from onnxgraft.model.operators.traits import ONNX_DOMAINS


def structural_problems(model: Model) -> Iterator[Problem]:
    for site in all_sites(model):
        obstacles = list(obstacles_to_order(site))
        yield from obstacles
        if not obstacles:
            yield from _disorder(site)
        # With a value missing, all that fed it looks unused, and removing that would be no repair.
        if not obstacles and not site.root.index.free_names:
            yield from _unused(site)
        yield from _repeated_node_names(site)
        yield from _outer_names(site)
    for site in root_sites(model):
        yield from _missing_imports(site)
    yield from _interface(main_site(model))
    yield from _unreadable_external_data(model)


def obstacles_to_order(site: Site) -> Iterator[Problem]:
    """What leaves a graph without a topological order: two producers, missing values and cycles."""
    index, graph = site.index, site.graph
    inputs, weights = Counter(graph.input_names), Counter(weight.name for weight in graph.weights)
    suspects = [name for name, nodes in index.producers.items() if len(nodes) > 1]
    for name in cancellable(dict.fromkeys(filter(None, (*inputs, *weights, *suspects)))):
        nodes = index.producers.get(name, ())
        if len(nodes) + max(inputs.get(name, 0), weights.get(name, 0)) > 1:
            makers = ["an input"] * inputs[name] + ["a weight"] * weights[name] + list(map(str, nodes))
            message = f"{name!r} has {len(makers)} producers: {join_words(makers)}."
            is_listed_twice = not nodes and inputs[name] < 2
            yield kinds.TWO_PRODUCERS.report(message, site, nodes, [name], is_harmless=is_listed_twice)
    for name in index.free_names:
        nodes = tuple(node for node in index.readers.get(name, ()) if name in node.inputs)
        users = list(map(str, nodes)) + (["the graph's output"] if name in index.outputs else [])
        if users and not site.owner(name):
            verb = "needs" if len(users) == 1 else "need"
            message = f"Nothing produces {name!r}, which {join_words(users)} {verb}."
            yield kinds.MISSING_VALUE.report(message, site, nodes, [name])
    for cycle in find_cycles(graph):
        path = ", then ".join(map(str, cycle))
        yield kinds.CYCLE.report(f"A cycle runs through {path}, and back.", site, cycle)


def _disorder(site: Site) -> Iterator[Problem]:
    if site.index.is_sorted:
        return
    nodes = site.graph.nodes
    pairs = sorted(
        (reader, producer) for producer, reader in dependency_edges(site.graph) if reader < producer
    )
    early = tuple(dict.fromkeys(nodes[reader] for reader, _ in pairs))
    more = f", and {pluralize(len(early) - 1, 'more node')} too early" if len(early) > 1 else ""
    message = as_sentence(f"{early[0]} is listed before {nodes[pairs[0][1]]}, which it reads from{more}")
    yield kinds.ORDER.report(message, site, early)


def _unused(site: Site) -> Iterator[Problem]:
    index, needed = site.index, protected_names(site)
    if nodes := unused_nodes(index, externally_used_names(site)):
        yield kinds.UNUSED_NODE.report(
            f"No output needs {join_words(map(str, nodes[::-1]), 3)}.", site, nodes
        )
    if names := [name for name in index.weights if not index.is_read(name) and name not in needed]:
        noun = "weights" if len(names) > 1 else "weight"
        yield kinds.UNUSED_WEIGHT.report(f"Nothing reads the {noun} {quote_list(names)}.", site, values=names)
    if names := unread_inputs(site) if site.is_main else []:
        noun = "inputs" if len(names) > 1 else "input"
        yield kinds.UNUSED_INPUT.report(f"Nothing reads the {noun} {quote_list(names)}.", site, values=names)


def unread_inputs(site: Site) -> list[str]:
    """The inputs that a caller must feed although nothing reads them."""
    index = site.index
    needed = index.weights.keys() | externally_used_names(site)
    return [name for name in index.inputs if not index.is_read(name) and name not in needed]


def _repeated_node_names(site: Site) -> Iterator[Problem]:
    for name, namesakes in site.index.nodes_by_name.items():
        if len(namesakes) == 1:
            continue
        # onnxruntime turns Constant nodes into initializers before it looks at names.
        nodes = [node for node in namesakes if not node.is_op("Constant")]
        if len(nodes) > 1:
            nodes.sort(key=lambda node: site.index.positions[node.id])
            message = f"{len(nodes)} nodes are named {name!r}, which onnxruntime refuses."
            is_renamed_by_inlining = isinstance(site.root.graph, Function)
            yield kinds.REPEATED_NODE_NAME.report(message, site, nodes, is_harmless=is_renamed_by_inlining)


def _outer_names(site: Site) -> Iterator[Problem]:
    index = site.index
    for name in index.outputs if site.parent else ():
        if not index.defines(name) and site.owner(name):
            message = (
                f"The body returns the outer value {name!r} directly; ONNX needs an Identity in between."
            )
            yield kinds.OUTER_OUTPUT.report(message, site, values=[name])
    for name in shadowing_names(site, index.producers):
        nodes = index.producers[name]
        message = as_sentence(f"{nodes[0]} makes {name!r}, but an outer graph already has that name")
        yield kinds.SHADOWED_VALUE.report(message, site, nodes, [name])
    for name in shadowing_names(site, index.weights):
        message = f"The weight {name!r} has the name of an outer value, and runtimes may read either one."
        yield kinds.SHADOWED_WEIGHT.report(message, site, values=[name])


def shadowing_names(site: Site, names: Iterable[str]) -> list[str]:
    """Those of a body's names that an outer graph has defined by the time the body runs."""
    return [name for name in names if _is_defined_before(site, name)] if site.parent else []


def _is_defined_before(site: Site, name: str) -> bool:
    if not site.parent or not site.holder:
        return False
    index = site.parent.index
    return (
        name in index.inputs
        or name in index.weights
        or any(
            index.positions[node.id] < index.positions[site.holder.id]
            for node in index.producers.get(name, ())
        )
        or _is_defined_before(site.parent, name)
    )


def _missing_imports(root: Site) -> Iterator[Problem]:
    users: dict[str, tuple[Site, Node]] = {}
    for site in root.inward():
        for node in site.graph.nodes:
            if node.domain not in users:
                users.setdefault(domain_key(node.domain), (site, node))
    for domain, (site, node) in users.items():
        if root.opset(domain) is None and root.model.ir_version >= 3:
            message = as_sentence(f"{node} is from the domain {domain or 'ai.onnx'!r}, which is not imported")
            # The version of a standard domain decides what its operators mean, so it cannot be guessed.
            is_guessable = domain not in ONNX_DOMAINS or main_site(root.model).opset(domain) is not None
            yield kinds.MISSING_IMPORT.report(message, site, [node], can_repair=is_guessable)


def _interface(site: Site) -> Iterator[Problem]:
    inputs = site.index.inputs
    unlisted = [weight.name for weight in site.graph.initializers if weight.name not in inputs]
    if unlisted and site.model.lists_weights_as_inputs:
        message = (
            f"IR {site.model.ir_version} needs weights to be listed as inputs too: {quote_list(unlisted)}."
        )
        yield kinds.UNLISTED_WEIGHT.report(message, site, values=unlisted)
    for info in site.graph.inputs:
        if lack := lacking_part(info):
            yield kinds.UNTYPED_INPUT.report(
                f"The input {info.name!r} has no {lack}.", site, values=[info.name]
            )


def lacking_part(info: ValueInfo) -> str:
    """What the type of a model's input or output lacks for onnx's checker: "type", "rank" or nothing."""
    if info.type and info.type.is_complete:
        return ""
    return "rank" if info.type and info.type.tensor and info.type.tensor.element else "type"


def _unreadable_external_data(model: Model) -> Iterator[Problem]:
    names_by_error: dict[str, list[str]] = {}
    for tensor in find_all(model, Tensor):
        data = tensor.external_payload
        if isinstance(data, ExternalData) and data.read_error:
            names_by_error.setdefault(data.read_error, []).append(tensor.name)
    site = main_site(model)
    for error, names in names_by_error.items():
        yield kinds.EXTERNAL_DATA.report(error, site, values=filter(site.index.defines, names))
