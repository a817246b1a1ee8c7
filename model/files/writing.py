"""Saving: the side file first and the model last, so that the old model is whole until the new one is."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from onnxgraft.model.files import text
from onnxgraft.model.files.atomic import check_writable, replacing, start_flushing
from onnxgraft.model.files.reading import read
from onnxgraft.model.files.sides import home_of, side_data, side_faults
from onnxgraft.model.files.sources import sources_at, stamp_of
from onnxgraft.model.files.storage import SidePlan, embedded, movable
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.collector import uncollected
from onnxgraft.model.graph.errors import CancelledError, FileError
from onnxgraft.model.graph.limits import MAX_FILE
from onnxgraft.model.graph.records import Model

_FLUSH_EVERY = 8 << 20  # bytes


@uncollected()
def save(model: Model, path: str | os.PathLike[str], *, external_data: bool | None = None) -> list[str]:
    """Write the model, and return the warnings that its user should see.

    The extension picks a text format; any other name is written as binary. `path` may be the file that the
    model came from: this and every earlier version of the model stay usable.

    Args:
        external_data: True moves weights of 1 KiB or more to a side file, and False brings all inside.
            None leaves each where it is, unless the file would pass 2 GiB.

    Raises:
        FileError: The model could not be written. Every file is as it was.
    """
    try:
        home = home_of(Path(path))
        check_writable(home)
        own = _side_paths(model) | _side_paths(Model(model.opened))
        if home.resolve() in own:
            raise FileError(f"Cannot write {path}: it holds this model's weights.")
        plan, content, warnings = _planned(model, home, external_data)
        if syntax := text.syntax_of(home):
            content, dropped = text.render(wire.whole(content), syntax)
            if dropped:
                warnings.append(f"The {home.suffix} format has no place for some {', '.join(dropped)}.")
        replaced = _side_files_of(home) - own
        if home.is_symlink():
            warnings.append(f"{home.name} was a link and is now a file. What it led to is unchanged.")
        faults = [f"{fault} The references to it are saved as they were." for fault in side_faults(model)]
        _write(plan, home, content)
    except text.TextError as error:
        raise FileError(f"Cannot write {path}: {error}. Save it as .onnx instead.") from error
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error
    # The save has succeeded, and it is too late to cancel. What follows only spares disk space.
    with suppress(OSError, FileError, CancelledError):
        if plan.is_needed:
            plan.remember()
        if replaced:
            warnings += _remove(replaced - _side_paths(read(home)))
    return warnings + faults


def _planned(model: Model, home: Path, external_data: bool | None) -> tuple[SidePlan, wire.Body, list[str]]:
    if external_data is False:
        model = embedded(model)
    plan = SidePlan(model, home, movable(model) if external_data else set())
    if wire.size_of(content := encode(plan.model)) <= MAX_FILE:
        return plan, content, []
    if external_data is None:
        plan = SidePlan(model, home, movable(model))
        if wire.size_of(content := encode(plan.model)) <= MAX_FILE:
            return (
                plan,
                content,
                [f"One ONNX file cannot pass 2 GiB, so the weights are in {plan.path.name}."],
            )
    advice = "save it with external data" if external_data is False else "that is even without its weights"
    raise FileError(f"Cannot write {home}: the model is past the 2 GiB limit of one ONNX file; {advice}.")


def _write(plan: SidePlan, home: Path, content: wire.Body) -> None:
    total, done = plan.size + wire.size_of(content), 0

    def pour(chunks: Iterable[bytes], path: Path) -> None:
        nonlocal done
        flushed = done
        with replacing(path, like=home) as file:
            for chunk in chunks:
                done += file.write(chunk)
                if done - flushed > _FLUSH_EVERY:
                    flushed = done
                    start_flushing(file)
                progress.report(done, total)

    before = stamp_of(home)
    try:
        if plan.is_needed:
            pour(plan.chunks(), plan.path)
        pour(wire.chunks(content), home)
    except BaseException:
        # An interrupt can come just after the model was replaced, and then it needs its side file.
        if plan.is_needed and stamp_of(home) == before:
            plan.path.unlink(missing_ok=True)
        raise


def _side_paths(model: Model) -> set[Path]:
    """The side files that the model was opened with."""
    return {data.placements[0].span.source.path for data in side_data(model) if data.placements}


def _side_files_of(home: Path) -> set[Path]:
    """The side files that the model now at `home` uses and that are named after it."""
    pattern = re.compile(rf"{re.escape(home.name)}(\.\d+)?\.data")
    named = {path for path in home.parent.iterdir() if pattern.fullmatch(path.name)}
    with suppress(FileError):
        return named and named & _side_paths(read(home))
    return set()


def _remove(paths: set[Path]) -> Iterator[str]:
    for path in sorted(paths):
        for source in sources_at(path):
            source.hold()
        path.unlink()
        yield f"{path.name} was removed with the model that it belonged to."
