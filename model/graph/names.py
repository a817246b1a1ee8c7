"""Renaming values, making new names, and listing the names that must stay.

Only this file knows all the places in a model that can mention a value's name.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from onnxgraft.model.graph.codec import filter_shared, find_all, map_shared, replace_if_changed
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
    SparseTensor,
    Tensor,
    Training,
    ValueInfo,
)
from onnxgraft.model.graph.sites import Site, all_sites

Renames = Mapping[str, str]
G = TypeVar("G", bound=Graph)
Named = TypeVar("Named", ValueInfo, Tensor, Sharding, Annotation)


def rename_values(model: Model, plans: Mapping[GraphId, Renames]) -> Model:
    """Rename many values at once. A graph's plan covers its own values, also where its bodies read them."""
    main_plan = plans.get(model.graph.id, {})
    return replace_if_changed(
        model,
        graph=rename_in_graph(model.graph, {}, plans),
        functions=map_shared(model.functions, lambda function: rename_in_graph(function, {}, plans)),
        training=map_shared(model.training, lambda training: _rename_in_training(training, main_plan)),
    )


def rename_in_graph(graph: G, outer: Renames, plans: Mapping[GraphId, Renames]) -> G:
    """Apply the graph's own plan, and `outer`, the renames of the graphs that enclose it.

    Raises:
        EditError: The new name of a captured value would be hidden by a value of this graph.
    """
    index = index_of(graph)
    own_plan = plans.get(graph.id, {})
    renames = {old: new for old, new in outer.items() if not index.defines(old)}
    for old, new in renames.items():
        if index.defines(new) and own_plan.get(new, new) == new and index.is_read(old):
            raise EditError(
                f"The body {graph.name!r} cannot read {new!r} for {old!r}: rename its own {new!r} first."
            )
    renames |= own_plan
    affected = set(index.nodes_with_bodies)
    if renames:
        affected.update(index.gradients)
    elif not affected:
        return graph
    for table in (index.producers, index.readers):
        affected.update(*filter(None, map(table.get, renames)))

    def rename(record: Named) -> Named:
        return _rename_record(record, renames)

    def rename_sparse(sparse: SparseTensor) -> SparseTensor:
        return replace_if_changed(sparse, values=sparse.values and rename(sparse.values))

    def rename_annotation(annotation: Annotation) -> Annotation:
        parameters = _rename_entries(annotation.parameters, {}, renames)
        return replace_if_changed(rename(annotation), parameters=parameters)

    # These two lists can be long, so they are walked only if they have one of the names.
    initializers, value_info = graph.initializers, graph.value_info
    if not index.weights.keys().isdisjoint(renames):
        initializers = map_shared(initializers, rename)
    if not index.value_info_names.isdisjoint(renames):
        value_info = map_shared(value_info, rename)
    return replace_if_changed(
        with_nodes(graph, [rename_in_node(node, renames, plans) for node in affected]),
        inputs=map_shared(graph.inputs, rename),
        outputs=map_shared(graph.outputs, rename),
        initializers=initializers,
        sparse_initializers=map_shared(graph.sparse_initializers, rename_sparse),
        value_info=value_info,
        annotations=map_shared(graph.annotations, rename_annotation),
    )


def rename_in_node(node: Node, names: Renames, plans: Mapping[GraphId, Renames]) -> Node:
    """Rename the values that the node mentions. Its bodies also get their own `plans`."""
    if node.attributes:
        node = node.with_bodies(lambda body: rename_in_graph(body, names, plans))
        if is_gradient(node):
            attributes = map_shared(node.attributes, lambda attribute: _rename_in_strings(attribute, names))
            node = replace_if_changed(node, attributes=attributes)
    if node.devices:
        devices = map_shared(node.devices, lambda device: _rename_in_device(device, names))
        node = replace_if_changed(node, devices=devices)
    inputs, outputs = _rename_all(node.inputs, names), _rename_all(node.outputs, names)
    return replace_if_changed(node, inputs=inputs, outputs=outputs)


def _rename_all(values: tuple[str, ...], names: Renames) -> tuple[str, ...]:
    renamed = tuple(map(names.get, values, values))
    return values if renamed == values else renamed


def _rename_in_device(device: DeviceConfiguration, names: Renames) -> DeviceConfiguration:
    shardings = map_shared(device.shardings, lambda sharding: _rename_record(sharding, names))
    return replace_if_changed(device, shardings=shardings)


def _rename_record(record: Named, names: Renames) -> Named:
    return replace_if_changed(record, name=names[record.name]) if record.name in names else record


def _rename_in_strings(attribute: Attribute, names: Renames) -> Attribute:
    texts = {_to_bytes(old): _to_bytes(new) for old, new in names.items()}
    strings = map_shared(tuple(attribute.strings), lambda text: texts.get(text, text))
    return replace_if_changed(
        attribute, s=attribute.s and texts.get(attribute.s, attribute.s), strings=strings
    )


def _to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _rename_entries(entries: tuple[Entry, ...], keys: Renames, values: Renames) -> tuple[Entry, ...]:
    def rename(entry: Entry) -> Entry:
        key, value = keys.get(entry.key, entry.key), values.get(entry.value, entry.value)
        return replace_if_changed(entry, key=key, value=value)

    return map_shared(entries, rename)


def _rename_in_training(training: Training, names: Renames) -> Training:
    """Rename the main graph's values. The algorithm graph sees them; the initialization graph does not."""
    algorithm = training.algorithm
    names = {old: new for old, new in names.items() if not (algorithm and index_of(algorithm).defines(old))}
    return replace_if_changed(
        training,
        algorithm=algorithm and rename_in_graph(algorithm, names, {}),
        initialization_bindings=_rename_entries(training.initialization_bindings, names, {}),
        update_bindings=_rename_entries(training.update_bindings, names, names),
    )


def drop_value_info(graph: G, names: Collection[str]) -> G:
    """Remove the `value_info` and quantization annotations of these values, in the graph and its bodies."""
    if not names:
        return graph

    def drop_in_body(body: Graph) -> Graph:
        return drop_value_info(body, {name for name in names if not index_of(body).defines(name)})

    index = index_of(graph)
    value_info = graph.value_info
    if not index.value_info_names.isdisjoint(names):
        value_info = filter_shared(value_info, lambda info: info.name not in names)
    return replace_if_changed(
        with_nodes(graph, [node.with_bodies(drop_in_body) for node in index.nodes_with_bodies]),
        value_info=value_info,
        annotations=filter_shared(graph.annotations, lambda annotation: annotation.name not in names),
    )


def training_names(model: Model) -> Iterator[str]:
    """The names that the model's training information defines or reads, in the main graph's namespace."""
    for training in model.training:
        for entry in training.initialization_bindings:
            yield entry.key
        for entry in training.update_bindings:
            yield from (entry.key, entry.value)
        if training.algorithm:
            for graph in find_all(training.algorithm, Graph):
                index = index_of(graph)
                yield from (*index.defined_names(), *index.free_names)


def externally_used_names(site: Site) -> set[str]:
    """The values that quantization annotations or training need, even if no node reads them."""
    names = {entry.value for annotation in site.graph.annotations for entry in annotation.parameters}
    if site.is_main:
        names.update(training_names(site.model))
    return names


def fixed_names(site: Site) -> set[str]:
    """The values that must keep their names: the graph's outputs and the externally used values."""
    return {*site.index.outputs, *externally_used_names(site)}


def protected_names(site: Site) -> set[str]:
    """The values to keep even if nothing reads them: externally used ones, and inputs that can be fed."""
    return externally_used_names(site).union(_protected_inputs(site))


def is_protected(site: Site, name: str) -> bool:
    """Whether a name is among the `protected_names`. It takes no longer for many inputs."""
    return name in _protected_inputs(site) or name in externally_used_names(site)


def _protected_inputs(site: Site) -> Collection[str]:
    return () if site.is_main and site.model.lists_weights_as_inputs else site.index.inputs


class FreshNames:
    """Hands out names that no value and no node has, in any scope."""

    def __init__(self, model: Model) -> None:
        self._taken = set(training_names(model))
        self._counts: dict[str, int] = {}
        # One graph usually has nearly all the names, so its index is consulted instead of copied.
        indexes = (site.index for site in all_sites(model))
        *others, self._largest = sorted(indexes, key=lambda index: len(index.graph.nodes))
        for index in others:
            self._taken.update(
                index.defined_names(), index.free_names, index.nodes_by_name, index.value_info_names
            )

    def __contains__(self, name: str) -> bool:
        return name in self._taken or self._largest.mentions(name)

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def take(self, wanted: str) -> str:
        """Reserve and return `wanted` if it is free, and otherwise `wanted` with a number."""
        if not wanted or wanted in self:
            return self.take_numbered(wanted)
        self._taken.add(wanted)
        return wanted

    def take_numbered(self, stem: str) -> str:
        """Reserve and return the next free name of `stem_1`, `stem_2` and so on."""
        count = self._counts.get(stem, 0) + 1
        while f"{stem}_{count}" in self:
            count += 1
        self._counts[stem] = count
        self._taken.add(name := f"{stem}_{count}")
        return name
