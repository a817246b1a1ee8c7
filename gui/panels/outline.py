"""The model's inputs, outputs, modules, operators, weights, bodies and functions, each one click away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import cast

from PySide6.QtCore import QPoint, Qt, QTimer, Signal
from PySide6.QtGui import QContextMenuEvent, QFont
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem
from shiboken6 import delete

from onnxgraft.gui import theme
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.panels.outline_model import Key, OutlineContents, OutlineRow, RowCommand
from onnxgraft.gui.panels.page import RunAction
from onnxgraft.gui.tasks import DebounceTimer, LatestTask
from onnxgraft.gui.widgets import ElidingDelegate, tooltip
from onnxgraft.model.analysis.modules.tree import module_tree
from onnxgraft.model.graph.formatting import make_printable
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.sites import all_sites

_MAX_LISTED_AT_ONCE = 3000  # nodes, weights and inputs; a larger model is listed in the background
_ROWS_MEASURED = 100  # around those in view, for the width of the second column


def _is_small(model: Model) -> bool:
    graphs = (site.graph for site in all_sites(model))
    sizes = (len(graph.nodes) + len(graph.initializers) + len(graph.inputs) for graph in graphs)
    return all(total <= _MAX_LISTED_AT_ONCE for total in accumulate(sizes))


class _Item(QTreeWidgetItem):
    def __init__(self, row: OutlineRow, small: QFont) -> None:
        super().__init__([make_printable(row.text), row.aside])
        self.row = row
        grey = theme.named("light").edge  # legible on both themes
        self.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.setForeground(1, grey)
        self.setFont(1, small)
        if row.tip:
            self.setToolTip(0, tooltip(*row.tip))
        if row.children is None:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
        if not row.site:
            self.setFlags(Qt.ItemFlag.ItemIsEnabled)
            if isinstance(row.key[-1], RowCommand):
                self.setForeground(0, grey)

    def can_show(self, row: OutlineRow) -> bool:
        """Whether the item would look the same if it were made for this row."""
        old = self.row
        has_same_texts = (old.key, old.text, old.aside, old.tip) == (row.key, row.text, row.aside, row.tip)
        return has_same_texts and (old.children is None) == (row.children is None)


class Outline(QTreeWidget):
    finished = Signal()  # the keyboard should go back to the canvas
    menu_requested = Signal(QPoint)  # on the screen

    def __init__(self, document: Document, run_action: RunAction) -> None:
        super().__init__(columnCount=2)
        self.setHeaderHidden(True)
        self.setIndentation(14)
        self.setUniformRowHeights(True)
        self.setItemDelegateForColumn(0, ElidingDelegate(self))
        self.setExpandsOnDoubleClick(False)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.header().setResizeContentsPrecision(_ROWS_MEASURED)
        self._document, self._run_action = document, run_action
        self._contents = OutlineContents()
        self._items: dict[Key, _Item] = {}
        self.listing, self.update_timer = LatestTask(self), DebounceTimer(self, self._list_in_background)
        self.itemClicked.connect(self._activate)
        self.itemActivated.connect(self._activate)
        self.itemExpanded.connect(self._on_toggled)
        self.itemCollapsed.connect(self._on_toggled)
        document.site_changed.connect(self._relist)
        document.selection_changed.connect(self._follow_selection)

    def _relist(self) -> None:
        if _is_small(self._document.model):
            self.update_timer.stop()
            self.listing.cancel()
            self._fill(self._contents.rows(self._document.site))
        else:
            self.update_timer.request()

    def _relist_soon(self) -> None:
        """List again, but not while Qt is still working on the item that was clicked."""
        QTimer.singleShot(0, self, self._relist)

    def _list_in_background(self) -> None:
        self.listing.request(partial(self._contents.rows, self._document.site), self._fill)

    @property
    def is_busy(self) -> bool:
        return self.update_timer.isActive() or self.listing.is_busy

    def _fill(self, rows: list[OutlineRow]) -> None:
        scrolled, current = self.verticalScrollBar().value(), self.currentItem()
        key = current.row.key if isinstance(current, _Item) else ()
        self.blockSignals(True)
        self._items = {}
        self._update_items(None, rows, theme.font(11))
        if key in self._items:
            self.setCurrentItem(self._items[key])
        self.blockSignals(False)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)
        self._highlight_selection()

    def _update_items(self, parent: _Item | None, rows: Sequence[OutlineRow], small: QFont) -> None:
        """Make the parent's items show these rows. Those that do already are kept, since most do."""
        # `invisibleRootItem` is unsafe: PySide leaks its children, and its wrapper outlives the tree.
        count = parent.childCount if parent else self.topLevelItemCount
        item_at = parent.child if parent else self.topLevelItem
        insert = parent.insertChild if parent else self.insertTopLevelItem
        by_key = {row.key: row for row in rows}
        for position in reversed(range(count())):
            item = cast("_Item", item_at(position))
            if item.row.key not in by_key or not item.can_show(by_key[item.row.key]):
                delete(item)
        for position, row in enumerate(rows):
            item = cast("_Item", item_at(position))
            if not item or item.row.key != row.key:
                insert(position, item := _Item(row, small))
            item.row, self._items[row.key] = row, item
            if row.children or item.childCount():
                self._update_items(item, row.children or (), small)
                item.setExpanded(True)
        while count() > len(rows):  # those that a new order has passed over
            delete(cast("_Item", item_at(len(rows))))

    def _on_toggled(self, item: _Item) -> None:
        self._contents = self._contents.with_open(item.row.key, item.isExpanded())
        if item.row.children is None:
            self._relist_soon()

    def _enclosing_modules(self) -> list[Key]:
        """The keys of the modules that hold all selected nodes, outermost first."""
        graph, ids = self._document.site.graph, self._document.selection.nodes
        keys: list[Key] = []
        inner = module_tree(graph).children if ids else []
        while module := next((child for child in inner if ids <= child.ids), None):
            keys.append(("Modules", graph.id, module.path))
            inner = module.children
        return keys

    def _follow_selection(self) -> None:
        """Open the way to the selection's module, wherever the user has not closed it."""
        on_the_way = self._contents.on_the_way.union(self._enclosing_modules()[:-1])
        if on_the_way != self._contents.on_the_way:
            self._contents = replace(self._contents, on_the_way=on_the_way)
            self.update_timer.request()
        elif not self.update_timer.isActive():  # a new list is highlighted anyway
            self._highlight_selection()

    def _highlight_selection(self) -> None:
        """Highlight the selected value, else the module that holds the selection, else the shown graph."""
        graph, selection = self._document.site.graph, self._document.selection
        names = selection.values if len(selection) == 1 else ()
        keys: list[Key] = [
            *((title, graph.id, name) for title in ("Inputs", "Outputs", "Weights") for name in names),
            *reversed(self._enclosing_modules()),
            (graph.id,),
        ]
        self.clearSelection()
        if item := next(filter(None, map(self._items.get, keys)), None):
            item.setSelected(True)

    def _activate(self, item: _Item) -> None:
        row, document = item.row, self._document
        if row.site:
            if site := row.site.find_in(document.model):
                document.show(site, row.selection())
            self.finished.emit()
        elif row.key[-1] is RowCommand.ADD_INPUT:
            document.show(document.trail[0])
            self._run_action("interface.add_input")
        elif row.key[-1] is RowCommand.SHOW_MORE:
            self._contents = self._contents.with_more_of(row.key[:-1])
            self._relist_soon()
        elif row.key[-1] is RowCommand.CHANGE_ORDER:
            self._contents = self._contents.with_next_order()
            self._relist_soon()
        else:
            item.setExpanded(not item.isExpanded())

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        item = self.itemAt(event.pos())
        if isinstance(item, _Item) and item.row.site:
            self._activate(item)
            self.menu_requested.emit(event.globalPos())
