"""The one table behind every list under the canvas: problems, differences, matches, values and figures.

A page gives it a list of its own records, and a function that makes the cells of one. Cells are made only for
the rows that come into view, so a list needs no cap and costs the same to show however long it is.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from PySide6.QtCore import QAbstractTableModel, QEvent, QModelIndex, QPersistentModelIndex, QRect, Qt, Signal
from PySide6.QtGui import QIcon, QMouseEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QHeaderView, QStyle, QStyleOptionViewItem, QTableView

from onnxgraft.gui import theme
from onnxgraft.gui.eliding import elide_quoted
from onnxgraft.gui.widgets import ElidingDelegate, Link, texts_around, tooltip
from onnxgraft.model.graph.formatting import make_printable

R = TypeVar("R")
Index = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
_ROOT = QModelIndex()
_ROW_PADDING = 8  # pixels above and below the text, together
_BESIDE_TEXT = 48  # pixels of a cell, for its icon and padding
_BESIDE_LINK = 24  # pixels
_BESIDE_COLUMNS = 28  # pixels, for margins and the scroll bar
_MAX_LINES = 4  # of a row that wraps


class Column(NamedTuple):
    heading: str = ""
    width: int | None = None  # in pixels; None takes what the other columns leave, and 0 fits its links
    is_numeric: bool = False  # aligned right
    sort_key: Callable[[Any], Any] | None = None  # of a row; with one, a click on the heading sorts


class Cell(NamedTuple):
    text: str = ""
    detail: str = ""  # a second line
    tip: str = ""  # by default, the text and the detail
    icon: QIcon | None = None
    colour: str = ""  # the name of one of the theme's, such as "muted" or "error"
    is_bold: bool = False
    is_checked: bool | None = None  # None: it has no check box
    link: Callable[[], object] | None = None  # makes the text a link that calls this


class TableModel(QAbstractTableModel, Generic[R]):
    """Rows of any type, with captions above and below them. A caption is one cell across all columns."""

    toggled = Signal(object)  # the row whose check box was clicked

    def __init__(self, columns: Sequence[Column], make_cells: Callable[[R], Sequence[Cell]]) -> None:
        super().__init__()
        self.columns, self._make_cells = columns, make_cells
        self.rows: Sequence[R] = ()
        self._above: Sequence[Cell] = ()
        self._below: Sequence[Cell] = ()
        self._cells: dict[int, list[Cell]] = {}  # by position, for the rows that have been asked for

    def set_rows(self, rows: Sequence[R], above: Sequence[Cell] = (), below: Sequence[Cell] = ()) -> None:
        self.beginResetModel()
        self.rows, self._above, self._below, self._cells = rows, above, below, {}
        self.endResetModel()

    def row_at(self, position: int) -> R | None:
        """The row at a position in the table, or None if a caption or nothing is there."""
        position -= len(self._above)
        return self.rows[position] if 0 <= position < len(self.rows) else None

    def cells_at(self, position: int) -> list[Cell]:
        if position not in self._cells:
            after_above = position - len(self._above)
            if after_above < 0:
                self._cells[position] = [self._above[position]]
            elif after_above < len(self.rows):
                self._cells[position] = list(self._make_cells(self.rows[after_above]))
            else:
                self._cells[position] = [self._below[after_above - len(self.rows)]]
        return self._cells[position]

    def _cell(self, index: Index) -> Cell:
        """An index from before the last `set_rows` can be past the end."""
        cells = self.cells_at(index.row()) if 0 <= index.row() < self.rowCount() else []
        return cells[index.column()] if index.column() < len(cells) else Cell()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self._above) + len(self.rows) + len(self._below)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == _Role.TextAlignmentRole:
            return _alignment(self.columns[section])
        return self.columns[section].heading if role == _Role.DisplayRole else None

    def data(self, index: Index, role: int = _Role.DisplayRole) -> Any:
        cell = self._cell(index)
        match role:
            case _Role.DisplayRole if not cell.link:
                return _display_text(cell)
            case _Role.ToolTipRole if cell.text:
                return tooltip(cell.tip) if cell.tip else tooltip(*filter(None, (cell.text, cell.detail)))
            case _Role.DecorationRole:
                return cell.icon
            case _Role.ForegroundRole if cell.colour:
                return getattr(theme.current(), cell.colour)
            case _Role.FontRole if cell.is_bold:
                return theme.font(12, bold=True)
            case _Role.CheckStateRole if cell.is_checked is not None:
                return Qt.CheckState.Checked if cell.is_checked else Qt.CheckState.Unchecked
            case _Role.TextAlignmentRole:
                return _alignment(self.columns[index.column()])
        return None

    def flags(self, index: Index) -> Qt.ItemFlag:
        if not index.isValid():
            return Qt.ItemFlag.NoItemFlags
        if self.row_at(index.row()) is None:
            return Qt.ItemFlag.ItemIsEnabled
        # Qt offers a check box only where `data` gives a state, so no cell has to be made here.
        return Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable | Qt.ItemFlag.ItemIsUserCheckable

    def setData(self, index: Index, value: Any, role: int = _Role.EditRole) -> bool:
        cell = self._cell(index)
        if role != _Role.CheckStateRole or cell.is_checked is None:
            return False
        self.cells_at(index.row())[index.column()] = cell._replace(is_checked=not cell.is_checked)
        self.dataChanged.emit(index, index)
        self.toggled.emit(self.row_at(index.row()))
        return True

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if column >= 0 and (key := self.columns[column].sort_key):
            rows = sorted(self.rows, key=key, reverse=order == Qt.SortOrder.DescendingOrder)
            self.set_rows(rows, self._above, self._below)


class Table(QTableView, Generic[R]):
    """A `TableModel` as a list of whole rows. It has a header if any column has a heading."""

    chosen = Signal(object)  # a row, by a click or by Enter
    current_changed = Signal(object)  # the row that the mouse or the keys have moved to

    def __init__(
        self,
        name: str,
        columns: Sequence[Column],
        make_cells: Callable[[R], Sequence[Cell]],
        *,
        wraps: bool = False,
    ) -> None:
        """`name` is for screen readers. With `wraps`, the first column may take several lines."""
        super().__init__(showGrid=False, wordWrap=wraps)
        self.hovered_row = -1
        self._measured: set[int] = set()  # the rows whose height suits `_measured_width`
        self._measured_width = 0
        self.contents = TableModel(columns, make_cells)
        self.contents.setParent(self)
        self.setModel(self.contents)
        self.setAccessibleName(name)
        self.setItemDelegate(_RowDelegate(self))
        self.setMouseTracking(True)
        self.setMinimumHeight(24)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.SingleSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideRight if wraps else Qt.TextElideMode.ElideMiddle)
        self._set_up_headers(columns)
        self.clicked.connect(self._choose)
        self.activated.connect(self._choose)
        self.contents.modelReset.connect(self._on_reset)
        self.verticalScrollBar().valueChanged.connect(self._prepare_rows)

    def _set_up_headers(self, columns: Sequence[Column]) -> None:
        side, top = self.verticalHeader(), self.horizontalHeader()
        side.hide()
        side.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        side.setMinimumSectionSize(0)
        side.setDefaultSectionSize(self.fontMetrics().height() + _ROW_PADDING)
        is_sortable = any(column.sort_key for column in columns)
        top.setVisible(any(column.heading for column in columns))
        top.setHighlightSections(False)
        top.setSectionsClickable(is_sortable)
        top.setMinimumSectionSize(0)
        # Qt would ask of every row whether it is selected, to find out whether a whole column is.
        top.setSelectionModel(type(self.selectionModel())(self.contents, self))
        self.setSortingEnabled(is_sortable)
        for position, column in enumerate(columns):
            if column.width is None:
                top.setSectionResizeMode(position, QHeaderView.ResizeMode.Stretch)
            else:
                top.resizeSection(position, column.width)

    @property
    def rows(self) -> Sequence[R]:
        return self.contents.rows

    @property
    def current(self) -> R | None:
        return self.contents.row_at(self.currentIndex().row())

    def set_rows(
        self,
        rows: Sequence[R],
        *,
        above: Sequence[Cell] = (),
        below: Sequence[Cell] = (),
        keeps_place: bool = False,
    ) -> None:
        """Show other rows, between captions. With `keeps_place`, scrolling and the current position stay."""
        scrolled, current = self.verticalScrollBar().value(), self.currentIndex()
        position, column = current.row(), current.column()
        self.contents.set_rows(rows, above, below)
        if keeps_place:
            self.setCurrentIndex(self.contents.index(position, column))
        self.updateGeometries()  # the scroll bar's range
        self.verticalScrollBar().setValue(scrolled if keeps_place else 0)

    def fit_first_column(self, least: int, most: int) -> None:
        """Make the first column as wide as the rows near the top need, within these bounds."""
        positions = range(min(self.contents.rowCount(), 200))
        texts = (
            _display_text(self.contents.cells_at(position)[0])
            for position in positions
            if self.contents.row_at(position) is not None
        )
        widest = max(map(self.fontMetrics().horizontalAdvance, texts), default=0)
        self.setColumnWidth(0, min(max(widest + _BESIDE_TEXT, least), most))

    def currentChanged(self, current: Index, previous: Index) -> None:
        super().currentChanged(current, previous)
        if current.row() != previous.row() and self.current is not None:
            self.current_changed.emit(self.current)

    def keyboardSearch(self, search: str) -> None:
        """Do nothing. Qt would make the cells of every row to find the text."""

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        self._hover(self.rowAt(round(event.position().y())))

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self._hover(-1)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._prepare_rows()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._fit_headings()
        self._prepare_rows()

    def _fit_headings(self) -> None:
        """Give each heading the room that it needs in this font, which is known once the style applies."""
        top, least = self.horizontalHeader(), 0
        for position, column in enumerate(self.contents.columns):
            if column.heading and not self.isColumnHidden(position):
                width = top.sectionSizeHint(position)
                if column.width:
                    width = max(width, top.sectionSize(position))
                    top.resizeSection(position, width)
                least += width
        if least:
            self.setMinimumWidth(max(self.minimumWidth(), least + _BESIDE_COLUMNS))

    def _hover(self, position: int) -> None:
        if position != self.hovered_row:
            self.hovered_row = position
            self.viewport().update()

    def _choose(self, index: QModelIndex) -> None:
        row = self.contents.row_at(index.row())
        if row is not None:
            self.chosen.emit(row)

    def _on_reset(self) -> None:
        self.clearSpans()
        self._measured.clear()
        for position, column in enumerate(self.contents.columns):
            if column.width == 0:
                self.setColumnWidth(position, 0)
        self._prepare_rows()

    def _prepare_rows(self) -> None:
        """Give the rows in view their links, and their heights to all that one key can scroll to."""
        if not self.isVisible() or not self.contents.rowCount():
            return
        count, first = self.contents.rowCount(), max(0, self.rowAt(0))
        screenful = self.viewport().height() // self.verticalHeader().defaultSectionSize() + 2
        for position in range(first, min(count, first + screenful)):
            self._add_links(position)
        if self.columnWidth(0) != self._measured_width:
            self._measured, self._measured_width = set(), self.columnWidth(0)
        nearby = range(max(0, first - screenful), min(count, first + 2 * screenful))
        for position in {*nearby, *range(max(0, count - screenful), count)} - self._measured:
            self._measured.add(position)
            self._measure(position)

    def _add_links(self, position: int) -> None:
        for column, cell in enumerate(self.contents.cells_at(position)):
            index = self.contents.index(position, column)
            if cell.link and not self.indexWidget(index):
                link = Link(cell.text, cell.link, cell.tip)
                self.setIndexWidget(index, link)
                width = link.sizeHint().width() + _BESIDE_LINK
                self.setColumnWidth(column, max(width, self.columnWidth(column)))

    def _measure(self, position: int) -> None:
        columns, metrics = len(self.contents.columns), self.fontMetrics()
        cell, width = self.contents.cells_at(position)[0], self._measured_width
        if self.contents.row_at(position) is None and columns > 1:
            self.setSpan(position, 0, 1, columns)
            width = self.viewport().width()
        height = metrics.height() + (metrics.lineSpacing() if cell.detail else 0)
        if self.wordWrap():
            text = elide_quoted(_display_text(cell), texts_around(self.contents.index(position, 0)))
            room = QRect(0, 0, max(1, width - _BESIDE_TEXT), 0)
            needed = metrics.boundingRect(room, Qt.TextFlag.TextWordWrap, text).height()
            height = max(height, min(needed, _MAX_LINES * metrics.lineSpacing()))
        self.setRowHeight(position, height + _ROW_PADDING)


class _RowDelegate(ElidingDelegate):
    """Highlights the whole row under the pointer. A QTableView would highlight one cell."""

    def __init__(self, table: Table[Any]) -> None:
        super().__init__(table)
        self._table = table

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        option.state &= ~QStyle.StateFlag.State_MouseOver
        if index.row() == self._table.hovered_row and self._table.contents.row_at(index.row()) is not None:
            option.state |= QStyle.StateFlag.State_MouseOver

    def fit_text(self, option: QStyleOptionViewItem, index: Index) -> str:
        if self._table.textElideMode() == Qt.TextElideMode.ElideMiddle:
            return super().fit_text(option, index)
        return elide_quoted(option.text, texts_around(index))  # a sentence, which Qt wraps or cuts at its end


def _display_text(cell: Cell) -> str:
    text = make_printable(cell.text)
    return f"{text}\n{make_printable(cell.detail)}" if cell.detail else text


def _alignment(column: Column) -> Qt.AlignmentFlag:
    side = Qt.AlignmentFlag.AlignRight if column.is_numeric else Qt.AlignmentFlag.AlignLeft
    return side | Qt.AlignmentFlag.AlignVCenter
