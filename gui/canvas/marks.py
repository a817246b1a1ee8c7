"""Problems as marks on a scene: a badge on each card that has one, and the edges of cycles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.model import Problem
from onnxgraft.model.graph.records import Function
from onnxgraft.model.graph.sites import Site, calls_of


@dataclass(frozen=True)
class Marks:
    cards: Mapping[int, Sequence[Problem]] = field(default_factory=dict)  # errors first
    cycle_links: Sequence[int] = ()


def marks_for(scene: Scene, problems: Sequence[Problem]) -> Marks:
    cards: dict[int, list[Problem]] = {}
    steps: set[tuple[int, int]] = set()
    for problem in problems:
        for item in _items(scene.site, problem):
            for card in scene.cards_by_item.get(item, ()):
                cards.setdefault(card, []).append(problem)
        if problem.kind == "cycle":
            ids = [node.id for node in problem.nodes]
            steps.update(zip(ids, ids[1:] + ids[:1], strict=True))
    items = [card.item for card in scene.diagram.cards]
    links = enumerate(scene.diagram.links if steps else ())
    return Marks(cards, [at for at, link in links if (items[link.source], items[link.target]) in steps])


def _items(shown: Site, problem: Problem) -> Iterator[int | str]:
    """What has the problem in this graph, or the node that leads to it."""
    if problem.site.graph.id is shown.graph.id:
        yield from (node.id for node in problem.nodes)
        for name in problem.values if not problem.nodes else ():
            yield from (
                (name,)
                if name in shown.index.outputs
                else [it.id for it in shown.index.producers.get(name, ())] or (name,)
            )
        return
    for site in problem.site.outward():
        if site.parent and site.holder and site.parent.graph.id is shown.graph.id:
            yield site.holder.id
    if isinstance(function := problem.site.root.graph, Function):
        yield from (node.id for site, node in calls_of(shown.model, function) if site.graph is shown.graph)
