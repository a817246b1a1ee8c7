"""Colours, fonts and icons."""

import tomllib
from dataclasses import dataclass
from functools import cache
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QGuiApplication, QIcon, QImage, QPainter, QPalette, QPixmap
from PySide6.QtWidgets import QApplication

from onnxgraft import resources

CHOICES = ("system", "light", "dark")
ICONS = resources.FOLDER / "icons"


@dataclass(frozen=True, eq=False)
class Theme:
    panel: QColor
    canvas: QColor
    card: QColor
    field: QColor
    border: QColor
    grid: QColor
    text: QColor
    muted: QColor
    faint: QColor
    edge: QColor
    accent: QColor
    tint: QColor
    error: QColor
    warning: QColor
    success: QColor
    categories: dict[str, QColor]


@cache
def named(name: str) -> Theme:
    tables = tomllib.loads((resources.FOLDER / "themes.toml").read_text(encoding="utf-8"))
    colours, categories = (
        {key: QColor(code) for key, code in tables[table].items()} for table in (name, "categories")
    )
    return Theme(**colours, categories=categories)


_current = "light"


def current() -> Theme:
    return named(_current)


def apply(choice: str) -> None:
    """Restyle the whole application."""
    global _current
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    _current = choice if choice in ("light", "dark") else "dark" if system_is_dark else "light"
    theme, role = current(), QPalette.ColorRole
    palette = QPalette(theme.panel, theme.panel)
    for colour, roles in (
        (theme.text, (role.WindowText, role.Text, role.ButtonText, role.HighlightedText)),
        (theme.panel, (role.Base,)),
        (theme.tint, (role.Highlight,)),
        (theme.accent, (role.Link, role.Accent)),
        (theme.muted, (role.PlaceholderText,)),
    ):
        for each in roles:
            palette.setColor(each, colour)
    sheet = Template((resources.FOLDER / "window.qss").read_text(encoding="utf-8"))
    colours = {key: value.name() for key, value in vars(theme).items() if isinstance(value, QColor)}
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    application.setPalette(palette)
    application.setStyleSheet(sheet.substitute(colours, icons=ICONS.as_posix()))


def font(pixels: int, *, bold: bool = False) -> QFont:
    """Unhinted, so that text keeps its width at every zoom."""
    font = QFont(QGuiApplication.font())
    font.setPixelSize(pixels)
    font.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    return font


def icon(name: str) -> QIcon:
    """A line icon in the colour of text."""
    result = QIcon()
    for mode, colour in ((QIcon.Mode.Normal, current().text), (QIcon.Mode.Disabled, current().faint)):
        image = QImage(str(ICONS / f"{name}.svg"))
        with QPainter(image) as painter:
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
            painter.fillRect(image.rect(), colour)
        result.addPixmap(QPixmap.fromImage(image), mode)
    return result


def logo() -> QIcon:
    return QIcon(str(ICONS / "onnxgraft.svg"))
