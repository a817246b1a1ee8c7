"""Making it safe for a task to import modules that define Qt classes.

Before Python 3.12, PySide keeps what it knows of each class in one hash table, which the window's thread
reads without the interpreter's lock. If another thread makes that table grow just then, the program crashes.
"""

import sys
from functools import cache

from PySide6.QtCore import QPoint

_MOST_CLASSES = 2400  # over twice what Qt, pyqtgraph and the window define together


@cache
def make_room_for_qt_classes() -> None:
    """Grow the table, which never shrinks. Call this on the window's thread, before such a task starts."""
    if sys.version_info < (3, 12):
        placeholders = [type("Placeholder", (QPoint,), {}) for _ in range(_MOST_CLASSES)]
        placeholders.clear()  # only now, since the table grows only while all of them exist
