"""One set of inputs that Verify tries."""

from dataclasses import dataclass

from onnxgraft.model.execution.input_generation import Feeds


@dataclass(frozen=True, eq=False)
class Trial:
    """Inputs for the first model, with a `label` that says in plain words what is special.

    Args:
        is_comparable: If false, the outputs are partly arbitrary, and only a new NaN or Inf counts.
        has_long_past: Whether the caches that the model gives are nearly all what it was fed.
        gap: What stays uncovered even if the trial's outputs are compared.
        gap_if_skipped: What stays uncovered if they are not.
    """

    label: str
    feeds: Feeds
    is_comparable: bool = True
    has_long_past: bool = False
    gap: str = ""
    gap_if_skipped: str = ""
