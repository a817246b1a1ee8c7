"""The pieces that the inspector's pages are made of.

A page is filled afresh for each selection and after each edit, but with the widgets of the pages before:
making and styling them is what takes the time.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise
from math import inf
from typing import TYPE_CHECKING, TypeVar, cast

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QVBoxLayout, QWidget
from shiboken6 import delete

from onnxgraft.gui.document.document import Document
from onnxgraft.gui.panels.inspector.field import Field
from onnxgraft.gui.panels.page import RunAction
from onnxgraft.gui.widgets import Link, Surface, Text, tooltip
from onnxgraft.model.graph.formatting import make_printable

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import EditDialog
    from onnxgraft.model import Edit

T = TypeVar("T")
W = TypeVar("W", bound=QWidget)
Key = tuple[str, str, int]  # a heading, a label, and which of those that share both

ASIDE = "(aside)"  # the label of a link under a field
_FIRST_ITEMS = 24  # of a section, until the user asks for more
_LABEL_WIDTH, _FIELD_HEIGHT = 104, 26  # pixels


class _OutOfTimeError(Exception):
    pass


class Form(Surface):
    """A page of labelled rows."""

    finished = Signal()  # the keyboard should go back to the canvas
    field_entered = Signal()  # the user has typed into a field and pressed Enter
    expanded = Signal()  # the user asked to see more
    tensor_requested = Signal(object)  # a TensorRef, for the Tensor page

    def __init__(self, document: Document, run_action: RunAction) -> None:
        super().__init__("panel")
        self.document, self._run_action = document, run_action
        self.controls: dict[Key, QWidget] = {}  # what takes the keyboard
        self._heading = ""
        self._label_uses: Counter[tuple[str, str]] = Counter()
        self._expansions: Counter[Hashable] = Counter()
        self._live: list[tuple[Text | Link, Callable[[], str]]] = []
        self._kinds: dict[QWidget, Hashable] = {}  # of every widget that was ever made
        self._spare: defaultdict[Hashable, deque[QWidget]] = defaultdict(deque)
        self._reserved: dict[Key, QWidget] = {}
        self._used: set[QWidget] = set()
        self._deadline, self._count_before_page = inf, 0
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(14, 12, 14, 12)
        self._column.addStretch()
        self._grid = QGridLayout()

    def fill(self, page: Callable[[Form], None], *, is_same_subject: bool, seconds: float = inf) -> bool:
        """Have `page` add its rows. Returns whether it got to its end.

        After `seconds`, the page is cut off where a new widget would have to be made. For the same subject,
        the focused control keeps its place and the keyboard: on the canvas, Backspace would delete the node.
        """
        focus, before = self.window().focusWidget(), self._used
        focused = {
            key: control
            for key, control in self.controls.items()
            if (control.focusProxy() or control) is focus
        }
        if not is_same_subject:
            self._expansions.clear()
            if self.isAncestorOf(focus):
                self.finished.emit()
        self._clear(focused if is_same_subject else {})
        self._column.setEnabled(False)  # or it would lay out again for each widget that is shown
        self._deadline, self._count_before_page = time.monotonic() + seconds, len(self._kinds)
        is_whole = False
        with suppress(_OutOfTimeError):
            page(self)
            is_whole = True
        if is_same_subject and self.isAncestorOf(focus) and self._used.isdisjoint(focused.values()):
            self.finished.emit()
        for widget in before ^ self._used:
            widget.setVisible(widget in self._used)
        for one, other in pairwise(self._tab_stops()):
            self.setTabOrder(one, other)
        self._column.setEnabled(True)
        self._column.activate()
        return is_whole

    def _tab_stops(self) -> Iterator[QWidget]:
        """The order for the Tab key: under each heading, the fields first, and then the links under them."""
        for _, keys in groupby(self.controls, key=lambda key: key[0]):
            yield from (self.controls[key] for key in sorted(keys, key=lambda key: key[1] == ASIDE))

    def _clear(self, focused: dict[Key, QWidget]) -> None:
        """Make all widgets spare. One that is `focused` is reused only under the key that it had."""
        self.controls, self._live, self._used, self._heading, self._reserved = {}, [], set(), "", focused
        self._label_uses.clear()
        self._spare.clear()
        for widget, kind in self._kinds.items():
            if widget not in focused.values():
                self._spare[kind].append(widget)
        delete(self._grid)
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(12)
        self._grid.setVerticalSpacing(5)
        self._grid.setColumnMinimumWidth(0, 48)
        self._grid.setColumnStretch(1, 1)
        self._column.insertLayout(0, self._grid)

    def widget(self, kind: Hashable, make: Callable[[], W], control: str | None = None) -> W:
        """A spare widget of this kind, or a new one. `control` is its label, if it takes the keyboard."""
        key = self._heading, control or "", self._label_uses[self._heading, control or ""]
        widget = self._reserved.get(key) if control is not None else None
        if not widget or self._kinds[widget] != kind:
            widget = self._spare[kind].popleft() if self._spare[kind] else self._make_in_time(make)
        if widget not in self._kinds:
            self._kinds[widget] = kind
            widget.setParent(self)
        if control is not None:
            self.controls[key] = widget
            self._label_uses[key[:2]] += 1
        self._used.add(widget)
        return cast("W", widget)

    def _make_in_time(self, make: Callable[[], W]) -> W:
        has_made_one = len(self._kinds) > self._count_before_page  # so that every attempt gets further
        if has_made_one and time.monotonic() > self._deadline:
            raise _OutOfTimeError
        return make()

    @property
    def fields(self) -> list[Field]:
        return [control for control in self.controls.values() if isinstance(control, Field)]

    def add_title(self, text: str, aside: str = "") -> None:
        line = _side_by_side(self.label(aside))
        line.insertWidget(0, self.text(make_printable(text), "title"), 1)
        line.setContentsMargins(0, 0, 0, 4)
        self.add_wide(line)

    def add_heading(self, text: str, link: str = "", clicked: Callable[[], object] | None = None) -> None:
        """Add a heading, with a link at its right if `link` has a text."""
        self._heading = text
        heading = self.widget("heading", partial(Text, role="heading"))
        line = _side_by_side(heading)
        heading.setText(text.upper())
        if link and clicked:
            line.addStretch()
            line.addWidget(self.link(link, clicked), 0, Qt.AlignmentFlag.AlignBottom)
        self.add_wide(line)

    def add_wide(self, item: QWidget | QHBoxLayout) -> None:
        """Add a row across both columns."""
        self._place(item, self._grid.rowCount(), 0)

    def add_row(self, label: str, value: QWidget | QHBoxLayout | str, tip: str = "") -> None:
        """Add a label and a value. A label that is too long for its column gets a line of its own."""
        row = self._grid.rowCount()
        if self.fontMetrics().horizontalAdvance(label) > _LABEL_WIDTH:
            self.add_wide(self.label(label, tip))
            row += 1
        elif label:
            caption = self.label(label, tip, height=_FIELD_HEIGHT if isinstance(value, Field) else 0)
            self._grid.addWidget(caption, row, 0, Qt.AlignmentFlag.AlignTop)
        self._place(self.text(value) if isinstance(value, str) else value, row, 1)

    def _place(self, item: QWidget | QHBoxLayout, row: int, column: int) -> None:
        if isinstance(item, QHBoxLayout):
            self._grid.addLayout(item, row, column, 1, 2 - column)
        else:
            alignment = Qt.AlignmentFlag.AlignLeft if isinstance(item, Link) else Qt.AlignmentFlag(0)
            self._grid.addWidget(item, row, column, 1, 2 - column, alignment)

    def text(self, text: str = "", role: str = "", tip: str = "") -> Text:
        """A text that wraps."""
        widget = self.widget((Text, role), partial(Text, role=role, wrap=True))
        widget.setText(text)
        widget.setToolTip(tip and tooltip(tip))
        return widget

    def label(self, text: str, tip: str = "", height: int = 0) -> Link:
        """One line of muted text."""
        label = self.widget(("label", height), partial(Link, "", None))
        label.configure(text, None, tip)
        if height:
            label.setFixedHeight(height)
        return label

    def add_field(
        self,
        label: str,
        text: str,
        edit: Callable[[str], Edit],
        placeholder: str = "",
        tip: str = "",
        choices: Sequence[str] = (),
    ) -> Field:
        def make() -> Field:
            field = Field(self.document)
            field.finished.connect(self.finished)
            field.entered.connect(self.field_entered)
            return field.add_arrow() if choices else field

        field = self.widget((Field, bool(choices)), make, label)
        field.configure(text, edit, placeholder)
        field.line.setAccessibleName(make_printable(label))
        if choices:
            field.complete_from(lambda: choices)
        self.add_row(label, field, tip)
        return field

    def link(self, text: str, clicked: Callable[[], object], tip: str = "") -> Link:
        link = self.widget(Link, partial(Link, "", clicked), text)
        link.configure(text, clicked, tip)
        return link

    def add_links(self, label: str, links: dict[str, Callable[[], object]]) -> None:
        """Add several links on one line."""
        line = _side_by_side(*(self.link(text, clicked) for text, clicked in links.items()))
        line.addStretch()
        self.add_row(label, line)

    def times_expanded(self, topic: Hashable) -> int:
        """How often the user has asked for more of a topic, since the subject was selected."""
        return self._expansions[topic]

    def add_more_link(self, topic: Hashable, text: str) -> None:
        def expand() -> None:
            self._expansions[topic] += 1
            self.expanded.emit()

        self.add_wide(self.link(text, expand))

    def action(self, action_id: str) -> Callable[[], object]:
        """A handler for a link, which triggers an action of the menus."""
        return partial(self._run_action, action_id)

    def dialog(self, make: Callable[[QWidget, Document], EditDialog]) -> Callable[[], object]:
        """A handler for a link, which opens a dialog after the queued work."""
        window, document = self.window(), self.document
        return lambda: document.when_idle(lambda: make(window, document).start())

    def keep_current(self, widget: Text | Link, text: Callable[[], str]) -> QWidget:
        """Have `refresh` update a text, so that it follows inference without the page being filled again."""
        widget.setText(text())
        self._live.append((widget, text))
        return widget

    def refresh(self) -> None:
        for widget, text in self._live:
            widget.setText(text())

    def add_section(
        self, heading: str, items: Iterable[T], link: str = "", clicked: Callable[[], object] | None = None
    ) -> Iterator[T]:
        """Add a heading, unless it would stand alone, and yield the items to add rows for, up to a limit."""
        items = list(items)
        if items or link:
            self.add_heading(heading, link, clicked)
        limit = _FIRST_ITEMS * 4 ** self.times_expanded(heading)
        yield from items[:limit]
        if len(items) > limit:
            self.add_more_link(heading, f"and {len(items) - limit:,} more")


def _side_by_side(*widgets: QWidget) -> QHBoxLayout:
    line = QHBoxLayout()
    line.setContentsMargins(0, 0, 0, 0)
    line.setSpacing(12)
    for widget in widgets:
        line.addWidget(widget)
    return line
