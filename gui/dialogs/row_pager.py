"""Rows of widgets in a grid, a page at a time. A model may have thousands of inputs, and widgets are slow."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QLayout, QWidget

from onnxgraft.gui.widgets import Dropdown

T = TypeVar("T")
PAGE_ROWS = 20


def add_paged_rows(
    grid: QGridLayout,
    rows: Sequence[T],
    add_row: Callable[[T, int], None],
    *,
    lines: int = 1,
    shown: int = 0,
    size: int = PAGE_ROWS,
) -> None:
    """Add rows at the end of a grid, under a choice of pages if they are many.

    Args:
        add_row: Puts a row's widgets into the grid, from this line on. It is called when the row's page is
            first shown. The widgets then stay, with what the user has typed.
        lines: How many lines of the grid a row takes.
        shown: The position of a row that is to be on the first page shown.
        size: How many rows a page has.
    """
    first_line = grid.rowCount() + 1

    def add_page(page: int) -> None:
        for place, row in enumerate(rows[page * size : (page + 1) * size]):
            add_row(row, first_line + place * lines)

    if len(rows) <= size:
        add_page(0)
        return
    pager = RowPager(grid, range(0, len(rows), size), add_page, shown // size)
    grid.addWidget(pager, first_line - 1, 1, Qt.AlignmentFlag.AlignLeft)
    grid.setRowMinimumHeight(first_line + size * lines - 1, 0)  # so that later rows go below a full page


class RowPager(Dropdown):
    """Chooses which page's widgets are visible. All pages share the same lines of the grid."""

    def __init__(self, grid: QGridLayout, starts: range, add_page: Callable[[int], None], page: int) -> None:
        super().__init__(accessibleName="Rows shown")
        self._grid, self._add_page = grid, add_page
        self._pages: dict[int, list[QWidget]] = {}
        self._shown = self._widgets_of(page)
        count, size = starts.stop, starts.step
        self.addItems([f"{start + 1:,} to {min(start + size, count):,} of {count:,}" for start in starts])
        self.setCurrentIndex(page)
        self.currentIndexChanged.connect(self._turn_to)

    def _widgets_of(self, page: int) -> list[QWidget]:
        if page not in self._pages:
            known = self._grid.count()
            self._add_page(page)
            self._pages[page] = list(_widgets_in(self._grid, known))
        return self._pages[page]

    def _turn_to(self, page: int) -> None:
        for widget in self._shown:
            widget.hide()
        self._shown = self._widgets_of(page)
        for widget in self._shown:
            widget.show()
        tab_stops = (widget for widget in self._shown if widget.focusPolicy() & Qt.FocusPolicy.TabFocus)
        for one, other in pairwise((self, *tab_stops)):
            self.setTabOrder(one, other)


def _widgets_in(layout: QLayout, start: int = 0) -> Iterator[QWidget]:
    for item in filter(None, map(layout.itemAt, range(start, layout.count()))):
        if widget := item.widget():
            yield widget
        elif inner := item.layout():
            yield from _widgets_in(inner)
