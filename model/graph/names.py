"""Every place where a value's name lives. Nothing outside this file needs to know them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from onnxgraft.model.graph.codec import find_all, kept, mapped, updated
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import index_of, is_gradient, with_nodes
from onnxgraft.model.graph.records import (
    Annotation,
    Attribute,
    DeviceConfiguration,
    Entry,
    Graph,
    GraphId,
    Model,
    Node,
    Sharding,
    Tensor,
    Training,
    ValueInfo,
)
from onnxgraft.model.graph.sites import Site, all_sites

Renames = Mapping[str, str]
G = TypeVar("G", bound=Graph)
Named = TypeVar("Named", ValueInfo, Tensor, Sharding, Annotation)


def rename_values(model: Model, plans: Mapping[GraphId, Renames]) -> Model:
    """Rename all at once. Each plan is for the values of one graph, and reaches the bodies that see them."""
    return updated(
        model,
        graph=renamed(model.graph, {}, plans),
        functions=mapped(model.functions, lambda function: renamed(function, {}, plans)),
        training=mapped(model.training, lambda each: _renamed_training(each, plans.get(model.graph.id, {}))),
    )


def renamed(graph: G, outer: Renames, plans: Mapping[GraphId, Renames]) -> G:
    """The graph under `outer`, the renames of the scopes around it, and under its own plan."""
    index = index_of(graph)
    own = plans.get(graph.id, {})
    names = {old: new for old, new in outer.items() if not index.defines(old)}
    for old, new in names.items():
        if index.defines(new) and own.get(new, new) == new and index.is_read(old):
            raise EditError(
                f"The body {graph.name!r} cannot read {new!r} for {old!r}: rename its own {new!r} first."
            )
    names |= own
    affected = {
        node for name in names for table in (index.producers, index.readers) for node in table.get(name, ())
    }
    affected.update(index.holders, index.gradients if names else ())
    if not names and not affected:
        return graph

    def named(record: Named) -> Named:
        return _named(record, names)

    def annotation(each: Annotation) -> Annotation:
        return updated(named(each), parameters=_renamed_entries(each.parameters, {}, names))

    return updated(
        with_nodes(graph, [renamed_node(node, names, plans) for node in affected]),
        inputs=mapped(graph.inputs, named),
        outputs=mapped(graph.outputs, named),
        initializers=graph.initializers
        if index.weights.keys().isdisjoint(names)
        else mapped(graph.initializers, named),
        sparse_initializers=mapped(
            graph.sparse_initializers, lambda each: updated(each, values=each.values and named(each.values))
        ),
        value_info=graph.value_info if index.described.isdisjoint(names) else mapped(graph.value_info, named),
        annotations=mapped(graph.annotations, annotation),
    )


def renamed_node(node: Node, names: Renames, plans: Mapping[GraphId, Renames]) -> Node:
    node = node.with_bodies(lambda body: renamed(body, names, plans))
    if is_gradient(node):
        node = updated(node, attributes=mapped(node.attributes, lambda each: _renamed_text(each, names)))

    def device(each: DeviceConfiguration) -> DeviceConfiguration:
        return updated(each, shardings=mapped(each.shardings, lambda sharding: _named(sharding, names)))

    return updated(
        node,
        inputs=mapped(node.inputs, lambda name: names.get(name, name)),
        outputs=mapped(node.outputs, lambda name: names.get(name, name)),
        devices=mapped(node.devices, device),
    )


def _named(record: Named, names: Renames) -> Named:
    return updated(record, name=names[record.name]) if record.name in names else record


def _renamed_text(attribute: Attribute, names: Renames) -> Attribute:
    texts = {_encoded(old): _encoded(new) for old, new in names.items()}
    strings = mapped(attribute.strings, lambda text: texts.get(text, text))
    return updated(attribute, s=attribute.s and texts.get(attribute.s, attribute.s), strings=strings)


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _renamed_entries(entries: tuple[Entry, ...], keys: Renames, values: Renames) -> tuple[Entry, ...]:
    return mapped(
        entries, lambda it: updated(it, key=keys.get(it.key, it.key), value=values.get(it.value, it.value))
    )


def _renamed_training(training: Training, names: Renames) -> Training:
    """The algorithm continues the main graph. The initialization graph stands alone."""
    algorithm = training.algorithm
    names = {old: new for old, new in names.items() if not (algorithm and index_of(algorithm).defines(old))}
    return updated(
        training,
        algorithm=algorithm and renamed(algorithm, names, {}),
        initialization_bindings=_renamed_entries(training.initialization_bindings, names, {}),
        update_bindings=_renamed_entries(training.update_bindings, names, names),
    )


def undescribed(graph: G, names: Collection[str]) -> G:
    """The graph without what it and its bodies say about these values: `value_info` and annotations."""
    if not names:
        return graph

    def body(body: Graph) -> Graph:
        return undescribed(body, {name for name in names if not index_of(body).defines(name)})

    index = index_of(graph)
    is_described = not index.described.isdisjoint(names)
    return updated(
        with_nodes(graph, [node.with_bodies(body) for node in index.holders]),
        value_info=kept(graph.value_info, lambda it: it.name not in names)
        if is_described
        else graph.value_info,
        annotations=kept(graph.annotations, lambda each: each.name not in names),
    )


def _annotation_reads(graph: Graph) -> set[str]:
    """Weights that no node may read, but that quantization annotations need."""
    return {entry.value for each in graph.annotations for entry in each.parameters}


def training_names(model: Model) -> Iterator[str]:
    """The names that training defines or needs, in the main graph's namespace."""
    for training in model.training:
        yield from (entry.key for entry in training.initialization_bindings)
        yield from (name for entry in training.update_bindings for name in (entry.key, entry.value))
        for graph in find_all(training.algorithm, Graph) if training.algorithm else ():
            yield from (*index_of(graph).defined(), *index_of(graph).free)


def pinned_names(site: Site) -> set[str]:
    """Values that something other than a node or an output needs."""
    return _annotation_reads(site.graph) | set(training_names(site.model) if site.is_main else ())


def promised_names(site: Site) -> set[str]:
    """Values whose names something outside the graph's nodes counts on."""
    return {*site.index.outputs, *pinned_names(site)}


def kept_even_unread(site: Site) -> set[str]:
    """Values that are needed without a reader: pinned ones, and those that callers may feed."""
    can_be_fed = not site.model.lists_weights_as_inputs or not site.is_main
    return pinned_names(site).union(site.index.inputs if can_be_fed else ())


class FreshNames:
    """Hands out names that no value and no node has, in any scope."""

    def __init__(self, model: Model) -> None:
        self._taken = set(training_names(model))
        self._counts: dict[str, int] = {}
        # Nearly all of a model is usually in one graph. That one is asked, not copied.
        *others, self._largest = sorted(
            (it.index for it in all_sites(model)), key=lambda it: len(it.graph.nodes)
        )
        for index in others:
            self._taken.update(index.defined(), index.free, index.named, index.described)

    def __contains__(self, name: str) -> bool:
        return name in self._taken or self._largest.mentions(name)

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def like(self, wanted: str) -> str:
        """The name itself if it is free, else with a counter."""
        if not wanted or wanted in self:
            return self.numbered(wanted)
        self._taken.add(wanted)
        return wanted

    def numbered(self, stem: str) -> str:
        count = self._counts.get(stem, 0) + 1
        while f"{stem}_{count}" in self:
            count += 1
        self._counts[stem] = count
        return self.like(f"{stem}_{count}")
