"""The model's inputs, outputs, bodies and functions, each one click away."""

import re
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.lettering import printable
from onnxgraft.gui.document import Document
from onnxgraft.gui.selection import Selection
from onnxgraft.gui.widgets import tooltip
from onnxgraft.model.analysis.summary import fed_inputs
from onnxgraft.model.graph.records import ValueInfo
from onnxgraft.model.graph.sites import Site, all_sites, main_site

_OPEN_UP_TO = 12  # entries
_MAX_ENTRIES = 2000


class _Entry(NamedTuple):
    text: str
    aside: str
    tip: str
    site: Site
    selection: Selection


class Outline(QTreeWidget):
    finished = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__(columnCount=2)
        self.setHeaderHidden(True)
        self.setIndentation(16)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setExpandsOnDoubleClick(False)
        self.setAutoScroll(False)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self._document = document
        self._sections: dict[str, list[_Entry]] = {}
        self.itemClicked.connect(self._go)
        self.itemActivated.connect(self._go)
        document.site_changed.connect(self._rebuild)
        document.selection_changed.connect(self._mark)

    def _rebuild(self) -> None:
        model = self._document.model
        main, *others = all_sites(model)
        sections = {
            "Inputs": [_value_entry(main_site(model), info) for info in fed_inputs(model)],
            "Outputs": [_value_entry(main, info) for info in model.graph.outputs],
            "Bodies": [_graph_entry(site) for site in others if site.parent],
            "Functions": [_graph_entry(site) for site in others if not site.parent],
        }
        tops = filter(None, map(self.topLevelItem, range(self.topLevelItemCount())))
        was_open = {item.text(0): item.isExpanded() for item in tops}
        scrolled = self.verticalScrollBar().value()
        self.clear()
        self._sections = {title: entries for title, entries in sections.items() if entries}
        for title, entries in self._sections.items():
            top = _item(self.invisibleRootItem(), title, f"{len(entries):,}")
            top.setFlags(Qt.ItemFlag.ItemIsEnabled)
            for entry in entries[:_MAX_ENTRIES]:
                _item(top, entry.text, entry.aside).setToolTip(0, entry.tip)
            top.setExpanded(was_open.get(title, len(entries) <= _OPEN_UP_TO))
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def _mark(self) -> None:
        document = self._document
        self.clearSelection()
        for section, entries in enumerate(self._sections.values()):
            for at, entry in enumerate(entries[:_MAX_ENTRIES]):
                if entry.site.graph is document.site.graph and entry.selection in (
                    Selection(),
                    document.selection,
                ):
                    self.setCurrentIndex(self.model().index(at, 0, self.model().index(section, 0)))

    def _go(self, item: QTreeWidgetItem) -> None:
        if top := item.parent():
            entry = self._sections[top.text(0)][top.indexOfChild(item)]
            self._document.show(entry.site, entry.selection)
            self.finished.emit()
        else:
            item.setExpanded(not item.isExpanded())


def _item(parent: QTreeWidgetItem, text: str, aside: str) -> QTreeWidgetItem:
    item = QTreeWidgetItem(parent, [printable(text), aside])
    item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    item.setForeground(1, theme.named("light").edge)  # a grey that reads on both themes
    item.setFont(1, theme.font(11))
    return item


def _value_entry(site: Site, info: ValueInfo) -> _Entry:
    described = str(info.type or "?")
    kind = re.split(r"[ <\[]", described)[0]
    return _Entry(info.name, kind, tooltip(info.name, described), site, Selection.of(info.name))


def _graph_entry(site: Site) -> _Entry:
    depth = len(list(site.outward())) - 2
    return _Entry(
        "  " * depth + site.title, f"{len(site.graph.nodes):,}", tooltip(site.label), site, Selection()
    )
