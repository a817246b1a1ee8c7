"""What is selected, in the graph that is being shown."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxgraft.model.graph.sites import Site


@dataclass(frozen=True)
class Selection:
    nodes: frozenset[int] = frozenset()  # ids
    values: frozenset[str] = frozenset()
    _picked: tuple[int | str, ...] = field(default=(), compare=False, repr=False)  # see `order`

    @staticmethod
    def of(*items: int | str) -> Selection:
        """The selection of these node ids and value names."""
        nodes = frozenset(item for item in items if isinstance(item, int))
        return Selection(nodes, frozenset(item for item in items if isinstance(item, str)), items)

    @property
    def order(self) -> tuple[int | str, ...]:
        """The node ids and value names, in the order in which the user picked them."""
        return self._picked or (*sorted(self.nodes), *sorted(self.values))

    def __len__(self) -> int:
        return len(self.nodes) + len(self.values)

    def __or__(self, other: Selection) -> Selection:
        return Selection.of(*dict.fromkeys(self.order + other.order)) if self else other

    def __xor__(self, other: Selection) -> Selection:
        if not self:
            return other
        shared = (self.nodes & other.nodes) | (self.values & other.values)
        return Selection.of(*(item for item in self.order + other.order if item not in shared))

    def restricted_to(self, site: Site) -> Selection:
        """This selection without the nodes that the graph does not have."""
        gone = self.nodes.difference(site.index.nodes)
        return Selection.of(*(item for item in self.order if item not in gone)) if gone else self

    def carried_over(self, before: Site, after: Site) -> Selection:
        """This selection in a later version of the graph. Renamed values stay, and deleted nodes go."""
        if not self.values:
            return self.restricted_to(after)
        items = (_later_name(item, before, after) if isinstance(item, str) else item for item in self.order)
        return Selection.of(*(item for item in items if item is not None)).restricted_to(after)


def _later_name(name: str, before: Site, after: Site) -> str | None:
    """What a value is called after an edit. It has no id, so it is found through the records that name it."""
    old, new = before.index, after.index
    if info := old.inputs.get(name) or old.outputs.get(name):
        interface = (*after.graph.inputs, *after.graph.outputs)
        if later := next((other.name for other in interface if other.id == info.id), None):
            return later
    if after.owner(name) or new.is_read(name):
        return name
    for node in (*old.producers.get(name, ()), *old.readers.get(name, ())):
        if later_node := new.nodes.get(node.id):
            later_names = later_node.inputs + later_node.outputs
            renamed = dict(zip(node.inputs + node.outputs, later_names, strict=False))
            if name in renamed:
                return renamed[name]
    return None
