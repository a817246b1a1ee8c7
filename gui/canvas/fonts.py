"""The canvas's fonts, and text widths that any thread can ask for."""

from collections.abc import Iterable
from functools import cache, lru_cache

from PySide6.QtGui import QFontMetricsF

from onnxgraft.gui import theme
from onnxgraft.gui.eliding import elide

_MEASURED = "".join(filter(str.isprintable, map(chr, range(256)))) + "…›−•"  # other letters count as wide


class MeasuredFont:
    """A font with a table of widths, because Qt's font engines belong to the thread that made them."""

    def __init__(self, pixels: int, *, bold: bool = False) -> None:
        self.font = theme.font(pixels, bold=bold)
        metrics = QFontMetricsF(self.font)
        self._widths = {letter: metrics.horizontalAdvance(letter) for letter in _MEASURED}
        self._widest = pixels * 1.1
        self.ascent = metrics.ascent()
        self.baseline = metrics.capHeight() / 2  # how far the baseline lies below the middle of a line
        self.width = lru_cache(4096)(self._width)

    def _width(self, text: str) -> float:
        widths, widest = self._widths, self._widest
        return sum([widths.get(letter, widest) for letter in text])

    def elide(self, text: str, width: float, peers: Iterable[str] = ()) -> str:
        return elide(text, width, self.width, peers)


class CanvasFonts:
    """The fonts of cards' titles, of their other text, and of the labels on edges."""

    def __init__(self) -> None:
        self.title = MeasuredFont(12, bold=True)
        self.detail = MeasuredFont(11)
        self.label = MeasuredFont(10)


@cache
def canvas_fonts() -> CanvasFonts:
    """The one set of fonts. The first call must be made on the window's thread."""
    return CanvasFonts()
