"""Temporary files and folders that a later process removes if their owner is killed.

The owner holds a lock on each, which the system drops however the process ends.
"""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

_FILE, _FOLDER = ".onnxgraft-{}.tmp", "onnxgraft-run-{}"
_TOKEN = "[0-9a-f]{12}"
_WITHOUT_LOCKS = 86_400  # seconds after which one counts as abandoned on Windows


@contextmanager
def temporary_file_in(folder: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """An empty file, open for writing. It may be closed and renamed; otherwise it is removed afterwards."""
    for path in _new_paths(folder, _FILE):
        with ExitStack() as stack:
            stack.callback(_remove, path)
            file = path.open("xb")
            stack.callback(_close, file.close)
            stack.enter_context(_locked(file, wait=True))
            if path.exists():
                yield path, file
                return


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder in the system's temporary one, which is removed afterwards."""
    for path in _new_paths(Path(tempfile.gettempdir()), _FOLDER):
        try:
            path.mkdir(mode=0o700)
            with _locked(path, wait=True):
                if path.exists():
                    yield path
                    return
        finally:
            _remove(path)


def _new_paths(folder: Path, template: str) -> Iterator[Path]:
    """Sweep the folder, and give names. Another process may sweep a new file away before it is locked."""
    _sweep(folder, template)
    while True:
        yield folder / template.format(os.urandom(6).hex())


def _sweep(folder: Path, template: str) -> None:
    pattern = re.compile(re.escape(template).replace(re.escape("{}"), _TOKEN))
    with suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(folder)):  # noqa: PTH208 - folders can be huge
            with suppress(OSError):
                _remove_if_abandoned(folder / name)


def _remove_if_abandoned(path: Path) -> None:
    if path.is_symlink() or not (path.is_file() or path.is_dir()):
        return
    if sys.platform == "win32":
        if time.time() - path.stat().st_mtime > _WITHOUT_LOCKS:
            _remove(path)
    elif path.stat().st_uid == os.geteuid():
        with _locked(path, wait=False) as is_held:
            if is_held:
                _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextmanager
def _locked(target: Path | IO[bytes], *, wait: bool) -> Iterator[bool]:
    """Hold the lock, and say whether that worked: another process may have it, or there may be no locks."""
    is_held = False
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                handle = _open_for_locking(target)
                stack.callback(_close, partial(os.close, handle))
                fcntl.flock(handle, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_held = True
        yield is_held


def _open_for_locking(target: Path | IO[bytes]) -> int:
    """NFS locks only what is open for writing, and SMB then refuses writes through any other opening."""
    if isinstance(target, Path):
        return os.open(target, os.O_RDONLY if target.is_dir() else os.O_RDWR)
    return os.dup(target.fileno())


def _close(close: Callable[[], None]) -> None:
    with suppress(OSError):  # the work is done or has failed by now, and this must not change which
        close()
