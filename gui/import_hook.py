"""PySide's hook on imports, which reads each module's source for a `__feature__` that we never use."""

import builtins
from importlib import import_module


def remove_import_hook() -> None:
    """Import Qt's core, which installs the hook, and put Python's own import back."""
    import_module("PySide6.QtCore")
    builtins.__import__ = getattr(builtins, "__orig_import__", builtins.__import__)
