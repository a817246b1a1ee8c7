"""The search field, and the list of results that drops from it."""

from collections.abc import Callable

from PySide6.QtCore import QPoint, QSize, Qt, Signal
from PySide6.QtGui import QFocusEvent, QIcon, QKeyEvent
from PySide6.QtWidgets import QLineEdit, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.lettering import printable
from onnxgraft.gui.document import Document
from onnxgraft.gui.jobs import Latest
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.widgets import Surface, Text
from onnxgraft.model.analysis.search import Match, search
from onnxgraft.model.graph.sites import site_of

_LIMIT, _ROWS, _WIDTH = 200, 12, 560


class Search(QLineEdit):
    finished = Signal()

    def __init__(self, window: QWidget, document: Callable[[], Document | None]) -> None:
        super().__init__(placeholderText="Search nodes, values and operators")
        self.setMinimumWidth(90)
        self.setMaximumWidth(320)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.addAction(QIcon(str(theme.ICONS / "search.svg")), QLineEdit.ActionPosition.LeadingPosition)
        self._document = document
        self._matches: list[Match] = []
        self._goes_when_found = False
        self.searching = Latest()
        self.results = QTreeWidget(columnCount=2)
        self.results.setHeaderHidden(True)
        self.results.setRootIsDecorated(False)
        self.results.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.results.setColumnWidth(0, 150)
        self.results.setFocusProxy(self)
        self.results.itemClicked.connect(self._go)
        self._count = Text(role="muted")
        self._count.setContentsMargins(8, 3, 8, 3)
        self._popup = Surface("floating", window)
        self._popup.setFocusProxy(self)
        self._popup.hide()
        layout = QVBoxLayout(self._popup)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.setSpacing(0)
        layout.addWidget(self.results)
        layout.addWidget(self._count)
        self.textEdited.connect(self._search)

    def sizeHint(self) -> QSize:
        return QSize(
            90, super().sizeHint().height()
        )  # it grows; asking for more would hide it in a narrow window

    def start(self) -> None:
        self.setFocus()
        self.selectAll()

    def _search(self) -> None:
        document, query = self._document(), self.text()
        if document and query.strip():
            model = document.model
            self.searching.request(lambda: search(model, query, _LIMIT), self._list)
        else:
            self._dismiss()

    def _list(self, found: tuple[list[Match], int]) -> None:
        self._matches, total = found
        self.results.clear()
        for site, item in self._matches:
            kind, name = (
                ("value", item)
                if isinstance(item, str)
                else (item.op_type, item.name or "".join(item.outputs[:1]))
            )
            QTreeWidgetItem(
                self.results,
                [printable(kind), printable(name + ("" if site.is_main else f"  in {site.title}"))],
            )
        shown = len(self._matches)
        self._count.setText(
            f"{total:,} found" + f", the best {shown} shown" * (shown < total) if total else "Nothing found"
        )
        self.results.setVisible(bool(shown))
        self.results.setFixedHeight(min(shown, _ROWS) * max(0, self.results.sizeHintForRow(0)) + 2)
        self._step(0)
        corner = self.mapTo(self.window(), QPoint(self.width() - _WIDTH, self.height() + 4))
        self._popup.setFixedWidth(_WIDTH)
        self._popup.show()
        self._popup.adjustSize()
        self._popup.move(max(0, corner.x()), corner.y())
        self._popup.raise_()
        if self._goes_when_found:
            self._go()

    def _step(self, by: int) -> None:
        if self._matches:
            at = (max(0, self.results.currentIndex().row()) + by) % len(self._matches)
            self.results.setCurrentIndex(self.results.model().index(at, 0))

    def _go(self) -> None:
        self._goes_when_found = self.searching.is_busy
        document = self._document()
        if document and self._matches and self._popup.isVisible() and not self._goes_when_found:
            found, item = self._matches[self.results.currentIndex().row()]
            site = site_of(document.model, found.graph.id)
            if site and (isinstance(item, str) or item.id in site.index.nodes):
                document.show(site, Selection.of(item if isinstance(item, str) else item.id))
            self.finished.emit()

    def _dismiss(self) -> None:
        self.searching.cancel()
        self._matches, self._goes_when_found = [], False
        self._popup.hide()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        match event.key():
            case Qt.Key.Key_Down | Qt.Key.Key_Up:
                self._step(1 if event.key() == Qt.Key.Key_Down else -1)
            case Qt.Key.Key_Return | Qt.Key.Key_Enter:
                self._go()
            case Qt.Key.Key_Escape:
                self.finished.emit()
            case _:
                super().keyPressEvent(event)

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self._search()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self._dismiss()
