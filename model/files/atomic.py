"""Replacing a file so that a failure, at any moment, leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from onnxgraft.model.files.sources import sources_at
from onnxgraft.model.graph.errors import FileError


def check_writable(path: Path) -> None:
    """Refuse what a rename would replace without complaint, or would fail on only after the work."""
    if not path.parent.is_dir():
        raise FileError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise FileError(
            f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}."
        )
    if path.exists() and not os.access(path, os.W_OK):
        raise FileError(f"Cannot write {path}: it is read-only.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` when the block ends well. A link is replaced, not followed."""
    temporary = path.with_name(f".onnxgraft-{os.urandom(6).hex()}.tmp")
    try:
        check_writable(path)
        try:
            with temporary.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error


def _replace(temporary: Path, path: Path) -> None:
    try:
        temporary.replace(path)
    except PermissionError:  # Windows will not replace a file that is open, and undo still needs its bytes
        for source in sources_at(path):
            source.spill()
        temporary.replace(path)
