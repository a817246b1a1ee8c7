"""The histogram and the heatmap."""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor

from onnxgraft.gui import theme
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.tensors.slice import TensorSlice
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.files.statistics import Statistics

_NON_FINITE = (255, 0, 255, 255)  # NaN and Inf, in a colour that no scale has
_MAX_DRAWABLE = 1e150  # pyqtgraph squares its ranges
_AXIS_PLACES = {"left": (0, 0), "bottom": (1, 1), "right": (0, 4)}  # of the axis, as a row and a column


class Plot(pg.GraphicsLayoutWidget):  # type: ignore[misc]
    """A box and one axis, in the colours of the theme, which it follows.

    A PlotItem would take 40 ms to make three more axes and the widgets of a menu.
    """

    _theme: theme.Theme | None = None  # as of the last change of style

    def __init__(self, name: str, side: str, *, zooms: bool = False) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.ci.setContentsMargins(0, 0, 0, 0)
        self.ci.setSpacing(0)
        self.box = pg.ViewBox(enableMenu=False, enableMouse=zooms)
        self.axis = pg.AxisItem(side)
        self.addItem(self.box, 0, 1)
        self.addItem(self.axis, *_AXIS_PLACES[side])

    def restyle(self) -> None:
        colours = theme.current()
        self.setBackground(colours.panel)
        self.axis.setPen(colours.border)
        self.axis.setTextPen(colours.muted)
        self.axis.setStyle(tickFont=theme.font(10), tickLength=3, maxTickLevel=0)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # Each new parent of the plot, or of a widget around it, is a change of style too.
        if event.type() == QEvent.Type.StyleChange and self.parent() and self._theme != theme.current():
            self._theme = theme.current()
            self.restyle()


class TwoAxisPlot(Plot):
    """A plot with a vertical `axis`, and a `bottom_axis` that has a caption."""

    def __init__(self, name: str, caption: str, *, zooms: bool = False) -> None:
        super().__init__(name, "left", zooms=zooms)
        self.caption = caption
        self.bottom_axis = pg.AxisItem("bottom")
        self.bottom_axis.enableAutoSIPrefix(False)
        self.ci.setContentsMargins(4, 8, 12, 6)
        self.addItem(self.bottom_axis, 1, 1)
        self.axis.setWidth(44)
        for axis in (self.axis, self.bottom_axis):
            axis.linkToView(self.box)

    def restyle(self) -> None:
        super().restyle()
        colours = theme.current()
        self.bottom_axis.setPen(colours.border)
        self.bottom_axis.setTextPen(colours.muted)
        self.bottom_axis.setStyle(tickFont=theme.font(10), tickLength=3, maxTickLevel=0)
        self.bottom_axis.label.setFont(theme.font(11))
        self.bottom_axis.setLabel(self.caption, color=colours.muted.name())


class Histogram(Plot):
    def __init__(self) -> None:
        super().__init__("Histogram", "bottom")
        self.axis.linkToView(self.box)
        self.setToolTip("Bars are as high as the square root of their counts, so that rare values show.")
        self.bars = pg.BarGraphItem(x0=[], width=1, height=[], pen=pg.mkPen(None))
        self.box.addItem(self.bars)
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        self.bars.setOpts(brush=theme.current().accent)

    def show_statistics(self, statistics: Statistics) -> None:
        self.show_counts(np.array(statistics.edges or (0, 1)), np.array(statistics.heights or (0,)))

    def show_counts(self, edges: Array, counts: Array) -> None:
        edges, heights = np.clip(edges, -_MAX_DRAWABLE, _MAX_DRAWABLE), np.sqrt(counts)
        top = heights.max() or 1
        heights = np.where(heights, np.maximum(heights, top / 40), 0)
        self.bars.setOpts(x0=edges[:-1] + np.diff(edges) * 0.075, width=np.diff(edges) * 0.85, height=heights)
        self.box.setXRange(edges[0], edges[-1], padding=max(0.06, (8 / len(heights) - 1) / 2))
        self.box.setYRange(0, top * 1.05, padding=0)


class Heatmap(Plot):
    """A slice as colours. Zooming in draws the cells in view afresh, down to single ones."""

    pointed = Signal(int, int)  # the row and column under the pointer
    picked = Signal(int, int)

    def __init__(self) -> None:
        super().__init__("Heatmap", "right", zooms=True)
        self.drawing = LatestTask(self)
        self._slice = TensorSlice(np.zeros(0), [None])
        self._levels = 0.0, 1.0
        self.ci.setContentsMargins(8, 6, 0, 6)
        self.box.invertY()
        self.whole, self.detail, self._scale = (pg.ImageItem(axisOrder="row-major") for _ in range(3))
        self.box.addItem(self.whole)
        self.box.addItem(self.detail)
        strip = pg.ViewBox(enableMenu=False, enableMouse=False, defaultPadding=0)
        self.addItem(strip, 0, 3)
        strip.addItem(self._scale)
        strip.setFixedWidth(8)
        self.ci.layout.setColumnFixedWidth(2, 6)
        self.axis.setWidth(44)
        self.box.sigRangeChangedManually.connect(lambda: self._draw(self.detail))
        self.box.sigResized.connect(lambda: self._draw(self.whole))
        self.scene().sigMouseMoved.connect(lambda point: self._emit_cell(self.pointed, point))
        self.scene().sigMouseClicked.connect(self._on_clicked)
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        self._recolour()

    def show_slice(self, tensor_slice: TensorSlice, statistics: Statistics) -> None:
        is_alike = (tensor_slice.rows, tensor_slice.columns) == (self._slice.rows, self._slice.columns)
        self._slice = tensor_slice
        self._levels = _colour_range(statistics)
        if not is_alike:
            self.whole.clear()
            self.box.setLimits(
                xMin=0,
                xMax=tensor_slice.columns or 1,
                yMin=0,
                yMax=tensor_slice.rows or 1,
                minXRange=1,
                minYRange=1,
            )
            self._fit()
        self._recolour()

    def _fit(self) -> None:
        self.box.setRange(QRectF(0, 0, self._slice.columns or 1, self._slice.rows or 1), padding=0)

    def _recolour(self) -> None:
        colours, (low, high) = theme.current(), self._levels
        if low < 0 < high:
            stops = [colours.accent, colours.field, colours.error]
        elif high <= 0:
            stops = [colours.accent, colours.field]
        else:
            stops = [colours.field, colours.accent]
        scale = pg.ColorMap(None, [QColor(stop) for stop in stops])
        self._lookup = scale.getLookupTable(nPts=255, alpha=True)
        self._scale.setImage(self._lookup[:, None], autoLevels=False)
        self.axis.setRange(low, high)
        self.detail.clear()
        self._draw(self.whole)

    def _draw(self, item: Any) -> None:
        tensor_slice, levels, lookup = self._slice, self._levels, self._lookup
        everything = (0, tensor_slice.columns), (0, tensor_slice.rows)
        across, down = everything if item is self.whole else self.box.viewRange()
        columns = _cell_range(across, tensor_slice.columns, self.box.width())
        rows = _cell_range(down, tensor_slice.rows, self.box.height())

        def done(picture: Array) -> None:
            item.setImage(picture, autoLevels=False)
            item.setRect(
                QRectF(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
            )
            if item is self.whole and tuple(map(tuple, self.box.viewRange())) != everything:
                self._draw(self.detail)

        if rows and columns:
            self.drawing.request(
                lambda: _colour_peaks(tensor_slice.peaks(rows, columns), levels, lookup), done
            )
        else:
            self.drawing.cancel()

    def _on_clicked(self, click: Any) -> None:
        if click.double():
            self._fit()
            self.detail.clear()
        else:
            self._emit_cell(self.picked, click.scenePos())

    def _emit_cell(self, signal: Any, point: QPointF) -> None:
        cell = self.box.mapSceneToView(point)
        row, column = math.floor(cell.y()), math.floor(cell.x())
        if self._slice.has(row, column):
            signal.emit(row, column)


def _colour_range(statistics: Statistics) -> tuple[float, float]:
    """The values at the two ends of the colour scale. A few outliers must not wash out the rest."""
    mean, reach = statistics.mean or 0.0, 5 * (statistics.deviation or 0.0)
    low = max(float(statistics.low or 0), mean - reach)
    high = min(float(statistics.high or 0), mean + reach)
    if low < 0 < high:  # zero gets the neutral colour
        high = max(-low, high)
        low = -high
    elif not low < high:  # all values are equal: scale from zero to them, or from 0 to 1
        low, high = min(low, 0), max(high, 0) or float(not low)
    return max(low, -_MAX_DRAWABLE), min(high, _MAX_DRAWABLE)


def _cell_range(shown: tuple[float, float], size: int, pixels: float) -> range:
    """The cells in view, in steps of at least a pixel."""
    start, stop = max(0, math.floor(shown[0])), min(size, math.ceil(shown[1]))
    return range(start, stop, max(1, math.ceil((stop - start) / max(1, pixels))))


def _colour_peaks(peaks: Any, levels: tuple[float, float], lookup: Array) -> Array:
    numbers = peaks.filled(0)
    shades = np.interp(np.nan_to_num(numbers), levels, (0, len(lookup) - 1))
    picture: Array = lookup[shades.round().astype(int)]
    picture[~np.isfinite(numbers)] = _NON_FINITE
    picture[np.ma.getmaskarray(peaks)] = 0
    return picture
