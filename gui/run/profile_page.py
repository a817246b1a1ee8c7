"""The Profile page: what each node costs, as a table, a chart by operator and colour on the canvas."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QSplitter

from onnxgraft.gui import theme
from onnxgraft.gui.document.heat import share_overlay
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.eliding import elide
from onnxgraft.gui.panels.page import PageContext
from onnxgraft.gui.run.page import RunResultPage
from onnxgraft.gui.table import Cell, Column, Table
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.tensors.plots import Plot
from onnxgraft.gui.widgets import Dropdown
from onnxgraft.model.graph.formatting import bytes_text, count_text
from onnxgraft.model.verification.profile import Profile, ProfileRow, estimate, profile

_AXIS_WIDTH = 140  # pixels
_MAX_BARS = 8
_MAX_SUMMED_AT_ONCE = 5000  # rows; more are summed in the background
_OUT_OF_DATE = " (out of date)"


class _Measure(NamedTuple):
    heading: str
    field: str  # of a ProfileRow
    format: Callable[[float], str]
    width: int  # of its column

    def amount(self, row: ProfileRow) -> float | None:
        """The row's cost by this measure, or None if that is not known."""
        amount: float | None = getattr(row, self.field)
        return amount

    def sort_key(self, row: ProfileRow) -> float:
        amount = self.amount(row)
        return -1 if amount is None else amount

    def cell(self, row: ProfileRow) -> Cell:
        amount = self.amount(row)
        if amount is None:
            return Cell("?")
        return Cell(self.format(amount) if amount else "")


_TIME = _Measure("Time", "seconds", lambda time: f"{time * 1000:,.{3 if time < 0.01 else 1}f} ms", 88)
_WEIGHTS = _Measure("Weights", "weight_bytes", lambda size: bytes_text(int(size)), 92)
_MULTIPLY_ADDS = _Measure("Multiply-adds", "multiply_adds", lambda count: count_text(int(count)), 114)
_MEASURES = _TIME, _WEIGHTS, _MULTIPLY_ADDS
_NAME_COLUMNS = (
    Column("Node", sort_key=attrgetter("name")),
    Column("Operator", 144, sort_key=attrgetter("op_type")),
)
_MEASURE_COLUMNS = [
    Column(measure.heading, measure.width, is_numeric=True, sort_key=measure.sort_key)
    for measure in _MEASURES
]


class _Bar(NamedTuple):
    operator: str
    share: float
    caption: str


class _OperatorChart(Plot):
    def __init__(self) -> None:
        super().__init__("Share by operator", "left")
        self.bars: list[_Bar] = []
        self.box.invertY()
        self.axis.linkToView(self.box)
        self.axis.setWidth(_AXIS_WIDTH)
        self.restyle()

    def show_bars(self, bars: list[_Bar]) -> None:
        self.bars = bars
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        self.box.clear()
        colours, font, shares = theme.current(), theme.font(11), [bar.share for bar in self.bars]
        places, no_pen = list(range(len(shares))), pg.mkPen(None)
        self.box.addItem(
            pg.BarGraphItem(x0=0, y=places, width=shares, height=0.6, brush=colours.accent, pen=no_pen)
        )
        metrics, ticks = QFontMetrics(font), []
        for place, bar in enumerate(self.bars):
            caption = pg.TextItem(bar.caption, colours.muted, anchor=(0, 0.5))
            self.box.addItem(caption)
            caption.setFont(font)
            caption.setPos(bar.share, place)
            # A label that is wider than the axis would not be drawn at all.
            ticks.append((place, elide(bar.operator, _AXIS_WIDTH - 12, metrics.horizontalAdvance)))
        self.axis.setTicks([ticks])
        self.axis.setStyle(tickFont=font, tickLength=0)
        self.box.setRange(xRange=(0, 3 * max(shares, default=1)), yRange=(-0.6, _MAX_BARS - 0.4), padding=0)


class ProfilePage(RunResultPage):
    title = "Profile"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self._profile = Profile([])
        self._runs, self._summing = True, LatestTask(self)
        self.measure = Dropdown()
        self.measure.addItems([measure.heading for measure in _MEASURES])
        self.measure.activated.connect(lambda: self._show_profile())
        self.links.insertWidget(0, self.measure)
        self.table: Table[ProfileRow] = Table(
            "Costs by node", [*_NAME_COLUMNS, *_MEASURE_COLUMNS], _make_cells
        )
        self.table.chosen.connect(lambda row: self.reveal_node(row.node))
        self.chart = _OperatorChart()
        splitter = QSplitter(handleWidth=1, childrenCollapsible=False)
        splitter.addWidget(self.table)
        splitter.addWidget(self.chart)
        splitter.setSizes([640, 300])
        self.column.addWidget(splitter, 1)
        self.document.site_changed.connect(self._mark_overlay)

    def run_again(self) -> None:
        self.profile(runs=self._runs)

    def clear(self) -> None:
        self._profile = Profile([])
        self._show_profile()

    def profile(self, *, runs: bool = True) -> None:
        """Time each node or, without `runs`, only count its weights and multiply-adds."""
        self._runs = runs

        def done(result: Profile) -> None:
            assert self.model
            self._profile = result
            self.table.setColumnHidden(_column_of(_TIME), not runs)
            untimed = _MULTIPLY_ADDS if any(map(_MULTIPLY_ADDS.amount, result.rows)) else _WEIGHTS
            self.measure.setCurrentIndex(_MEASURES.index(_TIME if runs else untimed))
            if result.seen:
                self.document.analysis.show_observed(self.model, result.seen)
            self._show_profile()
            self.set_headline(str(result), detail=result.note)

        self.start_run("Profiling" if runs else "Estimating", profile if runs else estimate, done, request=())

    def _show_profile(self) -> None:
        measure = _MEASURES[self.measure.currentIndex()]
        self.table.set_rows(self._profile.rows)
        self.table.sortByColumn(_column_of(measure), Qt.SortOrder.DescendingOrder)
        is_slow = len(self._profile.rows) > _MAX_SUMMED_AT_ONCE
        self._summing.answer(
            partial(_find_shares, self._profile, measure), self._show_shares, is_slow=is_slow
        )

    def _show_shares(self, shares: tuple[list[_Bar], Overlay | None]) -> None:
        bars, overlay = shares
        self.chart.show_bars(bars)
        self.hide_overlay()
        self.overlay = overlay
        self._mark_overlay()
        self.show_overlay()

    def _mark_overlay(self) -> None:
        """Have the legend say whether the colours are for an earlier version of the model."""
        if self.overlay and self.overlay.title.endswith(_OUT_OF_DATE) == self.is_current:
            was_shown, title = self.is_overlay_shown, self.overlay.title.removesuffix(_OUT_OF_DATE)
            self.overlay = replace(self.overlay, title=title if self.is_current else title + _OUT_OF_DATE)
            if was_shown:
                self.show_overlay()


def _column_of(measure: _Measure) -> int:
    return len(_NAME_COLUMNS) + _MEASURES.index(measure)


def _make_cells(row: ProfileRow) -> list[Cell]:
    return [Cell(row.name), Cell(row.op_type), *(measure.cell(row) for measure in _MEASURES)]


def _find_shares(costs: Profile, measure: _Measure) -> tuple[list[_Bar], Overlay | None]:
    """The share of each operator, and that of each node."""
    sums = costs.by_operator(measure.field)
    total = sum(amount for _, amount in sums)
    bars = [
        _Bar(operator, amount / total, f"{measure.format(amount)}  {amount / total:.0%}")
        for operator, amount in sums[:_MAX_BARS]
    ]
    return bars, _make_overlay(costs.rows, measure, total)


def _make_overlay(rows: list[ProfileRow], measure: _Measure, total: float) -> Overlay | None:
    amounts = {row.node.id: amount for row in rows if row.node and (amount := measure.amount(row))}
    if not amounts:
        return None
    title = f"Share of {measure.heading.lower()}"
    return share_overlay(title, amounts, total, lambda amount: f"{measure.heading}: {measure.format(amount)}")
