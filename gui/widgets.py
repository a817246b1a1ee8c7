"""Small widgets that show users' text as text. Left alone, Qt would render a name like <b> as markup."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from PySide6.QtCore import (
    QAbstractItemModel,
    QEvent,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    QSize,
    Qt,
    QTimer,
)
from PySide6.QtGui import QColor, QIcon, QKeyEvent, QPainter, QPaintEvent, QPixmap
from PySide6.QtWidgets import (
    QAbstractButton,
    QComboBox,
    QFrame,
    QGridLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QListView,
    QMenu,
    QMessageBox,
    QSizePolicy,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from onnxgraft.gui import theme
from onnxgraft.gui.eliding import elide
from onnxgraft.model.graph.formatting import make_printable

_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})  # `html` is slow to import
_MAX_SHOWN = 2000  # characters
_ARROW_EXTRA = QSize(6, 0)  # the style sheet's arrow is wider than the one that Qt leaves room for
_PEER_ROWS = 12  # above and below a row of a list
_LINE_SEPARATOR = "\u2028"  # which Qt puts in place of an item's line breaks


def tooltip(*lines: str) -> str:
    body = "<br>".join(make_printable(line[:_MAX_SHOWN]).translate(_MARKUP) for line in lines)
    return f"<p style='white-space: pre-wrap'>{body}</p>"


def escape_mnemonics(text: str) -> str:
    """Make text safe for tabs, menus and buttons, where & marks a shortcut."""
    return make_printable(text).replace("&", "&&")


class Surface(QFrame):
    """A background that the style sheet knows by name."""

    def __init__(self, name: str, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setObjectName(name)


class Text(QLabel):
    """A label of plain text. `role` picks its style, and with `wrap` it takes the width that it is given."""

    def __init__(self, text: str = "", role: str = "", *, wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setIndent(0)
        if wrap:
            self.setWordWrap(True)
            self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
            self.setMinimumWidth(40)
        self.setText(text)

    def set_role(self, role: str) -> None:
        if role != self.property("role"):
            self.setProperty("role", role)
            self.style().polish(self)

    def setText(self, text: str) -> None:
        text = text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}…"
        super().setText(re.sub(r"\S{27,}", _make_breakable, text) if self.wordWrap() else text)


def _make_breakable(word: re.Match[str]) -> str:
    """Put zero-width spaces into a long name. Qt wraps only between words, and a panel is narrow."""
    return "\u200b".join(re.findall(r".{1,25}[._/](?=\w)|.{1,26}", word[0]))


class Link(QAbstractButton):
    """One line that can be clicked, shortened when there is no room."""

    def __init__(self, text: str, clicked: Callable[[], object] | None, tip: str = "") -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus if clicked else Qt.FocusPolicy.NoFocus)
        if clicked:
            self.setCursor(Qt.CursorShape.PointingHandCursor)
            self.clicked.connect(self._call_handler)
        self.configure(text, clicked, tip)

    def configure(self, text: str, clicked: Callable[[], object] | None, tip: str = "") -> None:
        self._on_click, self._tip = clicked, tip
        self.setText(text)

    def _call_handler(self) -> None:
        if self._on_click:
            self._on_click()

    def setText(self, text: str) -> None:
        self.label = make_printable(text[:_MAX_SHOWN])
        self.setAccessibleName(self.label)
        self.setToolTip(tooltip(*self._tip.split("\n")) if self._tip else tooltip(text))
        self.updateGeometry()
        self.update()

    @property
    def shown_text(self) -> str:
        return elide(self.label, self.width(), self.fontMetrics().horizontalAdvance, self._peers())

    def _peers(self) -> Iterator[str]:
        if parent := self.parentWidget():
            yield from (link.label for link in parent.findChildren(Link) if link.isVisible())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.click()
        else:
            super().keyPressEvent(event)

    def sizeHint(self) -> QSize:
        return QSize(self.fontMetrics().horizontalAdvance(self.label) + 2, self.fontMetrics().height() + 2)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint().boundedTo(QSize(24, 100))

    def paintEvent(self, event: QPaintEvent) -> None:
        font, colours = self.font(), theme.current()
        colour = colours.accent if self._on_click else colours.muted
        font.setUnderline(
            bool(self._on_click) and self.isEnabled() and (self.underMouse() or self.hasFocus())
        )
        with QPainter(self) as painter:
            painter.setFont(font)
            painter.setPen(colour if self.isEnabled() else colours.faint)
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, self.shown_text)


class NameLine(QLineEdit):
    """A line edit that, without the focus, elides long text rather than cutting through a letter."""

    def __init__(self, text: str = "", *, placeholderText: str = "") -> None:
        super().__init__(placeholderText=placeholderText, maxLength=2**31 - 1)  # Qt would cut it short
        self.setText(text)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self.hasFocus():
            return
        inside = self.rect().adjusted(9, 3, -9 - 22 * len(self.actions()), -3)
        text, metrics = self.text(), self.fontMetrics()
        if self.cursorPosition():
            short = elide(text, inside.width(), metrics.horizontalAdvance)
        else:  # it is read from its start, as a list of numbers is
            short = metrics.elidedText(text[:_MAX_SHOWN], Qt.TextElideMode.ElideRight, inside.width())
        if short != text:
            with QPainter(self) as painter:
                painter.fillRect(inside.adjusted(-4, 0, 4, 0), theme.current().field)
                painter.drawText(inside, Qt.AlignmentFlag.AlignVCenter, short)


class ElidingDelegate(QStyledItemDelegate):
    """Shortens the items of a list so that they still differ from those above and below them."""

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        option = QStyleOptionViewItem(option)
        self.initStyleOption(option, index)
        option.text = self.fit_text(option, index)
        option.widget.style().drawControl(
            QStyle.ControlElement.CE_ItemViewItem, option, painter, option.widget
        )

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        size = super().sizeHint(option, index)
        if isinstance(self.parent(), QListView):  # which would make its rows wider than itself
            size.setWidth(0)
        return size

    def fit_text(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> str:
        """The text that is drawn for an item."""
        view, style = option.widget, option.widget.style()
        room = style.subElementRect(QStyle.SubElement.SE_ItemViewItemText, option, view).width()
        room -= 2 * (style.pixelMetric(QStyle.PixelMetric.PM_FocusFrameHMargin, option, view) + 1)
        return _LINE_SEPARATOR.join(
            elide(line, room, option.fontMetrics.horizontalAdvance, texts_around(index))
            for line in option.text.split(_LINE_SEPARATOR)
        )


def texts_around(index: QModelIndex | QPersistentModelIndex) -> Iterator[str]:
    """The lines of text in an item's column, in the rows near it."""
    for row in range(max(0, index.row() - _PEER_ROWS), index.row() + _PEER_ROWS + 1):
        yield from str(index.sibling(row, index.column()).data() or "").splitlines()


class Menu(QMenu):
    """A menu in which a letter picks its item. Qt would take the letter as one of the canvas's keys."""

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride:
            event.accept()
            return True
        return super().event(event)


def best_match(rows: QAbstractItemModel, text: str) -> QModelIndex | None:
    """The row that is this text, else the first that starts with it, else the first that has it."""
    for rule in (Qt.MatchFlag.MatchFixedString, Qt.MatchFlag.MatchStartsWith, Qt.MatchFlag.MatchContains):
        if found := rows.match(rows.index(0, 0), Qt.ItemDataRole.DisplayRole, text, 1, rule):
            return found[0]
    return None


class Dropdown(QComboBox):
    """While its list is open, typing any part of a row picks that row, unless Esc follows."""

    def __init__(self, **properties: Any) -> None:
        super().__init__(**properties)
        self._typed = ""
        self.activated.connect(self._forget_typing)

    def sizeHint(self) -> QSize:
        return super().sizeHint() + _ARROW_EXTRA

    def minimumSizeHint(self) -> QSize:
        return super().minimumSizeHint() + _ARROW_EXTRA

    def showPopup(self) -> None:
        self._typed = ""
        super().showPopup()
        self.view().installEventFilter(self)

    def hidePopup(self) -> None:
        row = self.view().currentIndex().row()
        super().hidePopup()
        if self._typed:  # Enter and a click choose by themselves, just after this
            QTimer.singleShot(0, self, lambda: self._choose_typed(row))

    def _forget_typing(self) -> None:
        self._typed = ""

    def _choose_typed(self, row: int) -> None:
        typed, self._typed = self._typed, ""
        if typed and row != self.currentIndex():
            self.setCurrentIndex(row)
            self.activated.emit(row)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QKeyEvent) or event.type() != QEvent.Type.KeyPress:
            return False
        if event.key() == Qt.Key.Key_Escape:
            self._typed = ""
        elif event.key() == Qt.Key.Key_Tab:
            self.hidePopup()
            return True
        elif event.text() and event.text().isprintable() and (self._typed + event.text()).strip():
            self._search(event.text())
            return True
        return False

    def _search(self, letter: str) -> None:
        """Mark the row for what has been typed. A letter after which no row fits starts a new word."""
        for typed in (self._typed + letter, letter):
            row = best_match(self.model(), typed)
            if row and row.flags() & Qt.ItemFlag.ItemIsEnabled:
                self._typed = typed
                self.view().setCurrentIndex(row)
                return


def message_box(parent: QWidget, headline: str, details: str) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.NoIcon, "onnxgraft", headline, parent=parent)
    box.setInformativeText(details)
    box.setTextFormat(Qt.TextFormat.PlainText)
    grid = box.layout()
    if isinstance(grid, QGridLayout):
        grid.setContentsMargins(6, 16, 18, 16)
        grid.setColumnMinimumWidth(grid.columnCount() - 1, 400)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return box


def confirm(parent: QWidget, headline: str, details: str, verb: str = "") -> bool:
    """Ask a question to which Enter says no. `verb` takes the place of Yes."""
    box = message_box(parent, headline, details)
    box.setStandardButtons(QMessageBox.StandardButton.Yes | QMessageBox.StandardButton.Cancel)
    if verb:
        box.button(QMessageBox.StandardButton.Yes).setText(verb)
    box.setDefaultButton(QMessageBox.StandardButton.Cancel)
    return box.exec() == QMessageBox.StandardButton.Yes


def swatch(colour: QColor | str, side: int) -> QIcon:
    """A square of one colour, which stays that colour in a selected row."""
    picture, icon = QPixmap(side, side), QIcon()
    picture.fill(QColor(colour))
    for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):
        icon.addPixmap(picture, mode)
    return icon


def clear_layout(layout: QLayout) -> None:
    while item := layout.takeAt(0):
        if widget := item.widget():
            widget.hide()
            widget.deleteLater()
