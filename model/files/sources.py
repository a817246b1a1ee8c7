"""The files that payloads are read from, long after the model was opened.

They are read with plain reads, because a memory-mapped file that is cut short kills the process. Each read
is checked against the file's first stamp, so that a file which another program has rewritten gives an error
rather than wrong weights. What had to be read for opening is checked against its checksum instead.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.wire import Payload

CHUNK_BYTES = 1 << 20
LARGE_BYTES = 1024  # tensor data of at least this size is a payload, and stays on disk
FileStamp = tuple[int, int, int]  # size, modification time and inode

_live: weakref.WeakSet[SourceFile] = weakref.WeakSet()
_live_lock = threading.Lock()


def _stamp(status: os.stat_result) -> FileStamp:
    return status.st_size, status.st_mtime_ns, status.st_ino


def stamp_of(path: Path) -> FileStamp | None:
    """The file's stamp, which changes when the file does. None if the file cannot be reached."""
    try:
        return _stamp(path.stat())
    except OSError:
        return None


class SourceFile:
    """One file as it was when first seen. Unless `hold` was called, it is opened again for each read."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.stamp = _stamp(self.path.stat())
        self.size = self.stamp[0]
        self.is_removed = False  # by one of our own saves
        self._held: IO[bytes] | None = None
        self._lock = threading.Lock()
        with _live_lock:
            _live.add(self)

    def is_in_place(self) -> bool:
        """Whether the path still leads to the unchanged file."""
        return stamp_of(self.path) == self.stamp

    def is_changed_by_others(self) -> bool:
        """Whether another program has rewritten the file, or put another in its place."""
        return not self.is_removed and stamp_of(self.path) not in (self.stamp, None)

    def hold(self) -> IO[bytes]:
        """Keep the file open, so that its bytes can be read even after it is replaced or removed."""
        with self._lock:
            return self._held or self._keep_open(self.path.open("rb"))

    def move_to_temporary(self) -> None:
        """Copy the bytes to a temporary file and close the original, for systems that lock open files."""
        original = self.hold()
        with self._lock:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as this source
            original.seek(0)
            shutil.copyfileobj(original, copy)
            copy.flush()
            self._check_unchanged(original)
            self.stamp = _stamp(os.fstat(self._keep_open(copy).fileno()))
            original.close()

    def _keep_open(self, file: IO[bytes]) -> IO[bytes]:
        self._held = file
        weakref.finalize(self, file.close)
        return file

    def chunks(self, offset: int, size: int, *, checks_stamp: bool = True) -> Iterator[bytes]:
        try:
            with ExitStack() as stack:
                opened_here = None if self._held else stack.enter_context(self.path.open("rb"))
                for start in range(offset, offset + size, CHUNK_BYTES):
                    with self._lock:
                        file = opened_here or self._held
                        assert file
                        file.seek(start)
                        chunk = file.read(min(CHUNK_BYTES, offset + size - start))
                        if checks_stamp:
                            self._check_unchanged(file)
                    yield chunk
        except OSError as error:
            raise FileError(f"Cannot read the weights in {self.path}: {error.strerror}.") from error

    def _check_unchanged(self, file: IO[bytes]) -> None:
        if _stamp(os.fstat(file.fileno())) != self.stamp:
            raise self.changed_error()

    def changed_error(self) -> FileError:
        return FileError(
            f"{self.path} was changed by another program after it was opened, so the data in it can no "
            "longer be trusted. Open the model again."
        )


def sources_at(path: Path) -> list[SourceFile]:
    """The `SourceFile` of every open model that depends on the file currently at `path`."""
    with _live_lock:
        sources = list(_live)
    real, stamp = path.resolve(), stamp_of(path)
    return [source for source in sources if source.path == real and source.stamp == stamp]


def remove_source_file(path: Path) -> None:
    """Remove a file, but keep its bytes readable for the open models that depend on it."""
    for source in sources_at(path):
        source.hold()
        source.is_removed = True
    path.unlink()


@dataclass(frozen=True, eq=False)
class FileSpan(Payload):
    """A range of bytes in a source file."""

    source: SourceFile
    offset: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        return self.source.chunks(self.offset, self.size)

    def read_start(self, size: int) -> bytes:
        return b"".join(self.source.chunks(self.offset, min(size, self.size)))


@dataclass(frozen=True, eq=False)
class CheckedSpan(Payload):
    """A small range whose checksum is known, so that it outlives a mere touch of its file."""

    source: SourceFile
    offset: int
    size: int
    checksum: int

    def chunks(self) -> Iterator[bytes]:
        data = b"".join(self.source.chunks(self.offset, self.size, checks_stamp=False))
        if zlib.crc32(data) != self.checksum:
            raise self.source.changed_error()
        yield data
