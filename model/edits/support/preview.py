"""Showing an edit before its types are settled.

An edit changes the graph in a millisecond, and then infers what lies downstream to keep declarations true.
In a huge model that can be most of it, or all if it has not been inferred yet. The canvas need not wait.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from onnxgraft.model.graph.records import Model

_viewer: ContextVar[Callable[[Model], None] | None] = ContextVar("viewer", default=None)


@contextmanager
def previewed_by(viewer: Callable[[Model], None]) -> Iterator[None]:
    """Hand previews to `viewer`. They are only for show: the edit may yet go further, or be refused."""
    token = _viewer.set(viewer)
    try:
        yield
    finally:
        _viewer.reset(token)


def preview(draft: Callable[[], Model]) -> None:
    """Show the model as it stands. An edit calls this before slow work that will change few nodes or none."""
    if viewer := _viewer.get():
        viewer(draft())
