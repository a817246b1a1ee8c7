"""The parts of an edit that need no document: running it in a task, and wording what came of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from onnxgraft.gui.tasks import call_on_main_thread, yield_to_ui
from onnxgraft.model import Model
from onnxgraft.model.analysis.modules.tree import module_tree
from onnxgraft.model.edits.support.preview import previewed_by
from onnxgraft.model.graph.sites import all_sites

if TYPE_CHECKING:
    from onnxgraft.model import Edit
    from onnxgraft.model.edits.edit import Result

_MAX_UNPREVIEWED = 200  # nodes; an edit of so small a model is drawn only once its types are inferred


class News(NamedTuple):
    text: str
    is_warning: bool


def build_indexes(model: Model) -> Model:
    """Build the indexes in the background, before the window's thread asks for them."""
    for site in all_sites(model):
        index = site.index
        _ = index.free_names, index.nodes, index.is_sorted, index.nodes_by_name, index.gradients
    for module in module_tree(model.graph).children:
        _ = module.ids
    return model


def run_edit(
    edit: Edit, model: Model, tried: tuple[Model, Result] | None, show_preview: Callable[[Model], None]
) -> Result:
    """Run the edit, unless it was `tried` on this model. `show_preview` is called on the window's thread."""

    def post_preview(preview: Model) -> None:
        if len(preview.graph.nodes) > _MAX_UNPREVIEWED:
            call_on_main_thread(partial(show_preview, build_indexes(preview)))
            yield_to_ui()

    with previewed_by(post_preview):
        result = tried[1] if tried and tried[0] is model else edit.run(model)
    build_indexes(result.model)
    return result


def news_of(edit: Edit, before: Model, result: Result) -> News:
    """What to tell the user of an edit's result. The text is empty if the canvas says it all."""
    if result.model is before:
        outcome = "nothing was changed" if result.warnings else "there was nothing to change"
        return News(" ".join([f"{edit.describe()}: {outcome}.", *result.notes]), bool(result.warnings))
    warnings = [*result.warnings, *edit.version_warnings(before, result.model)]
    return News(" ".join([*result.summary, *warnings]), bool(warnings))
