"""The one routine that draws a scene: for the window, the minimap and exported pictures alike."""

from dataclasses import dataclass, field

import numpy as np
import shiboken6
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from onnxgraft.gui.canvas.diagram import HEADER, PADDING, ROW, TALL_PILL, Card, Kind
from onnxgraft.gui.canvas.labels import Labels
from onnxgraft.gui.canvas.lettering import Face, lettering
from onnxgraft.gui.canvas.marks import Marks
from onnxgraft.gui.canvas.scene import Area, Highlight, Scene, areas_of, touching
from onnxgraft.gui.layout import flatten
from onnxgraft.gui.layout.graph import Floats, Ints
from onnxgraft.gui.theme import Theme

CARDS_FROM, ROWS_FROM, LABELS_FROM = 0.25, 0.45, 0.6  # zoom
_RADIUS = 6.0
_NO_PEN, _NO_BRUSH = Qt.PenStyle.NoPen, Qt.BrushStyle.NoBrush
_WHITE = QColor("white")


@dataclass
class Painting:
    """Draws in scene coordinates; the caller sets the painter's transform and background."""

    painter: QPainter
    scene: Scene
    theme: Theme
    lit: Highlight
    labels: Labels | None = None
    marks: Marks = field(default_factory=Marks)
    shows_order: bool = False

    def paint(self, area: Area, zoom: float) -> None:
        margin = 10
        area = area[0] - margin, area[1] - margin, area[2] + margin, area[3] + margin
        cards, curves = self.scene.cards_in(area), self.scene.curves_in(area)
        self.painter.setRenderHint(QPainter.RenderHint.Antialiasing, zoom >= CARDS_FROM)
        if zoom < CARDS_FROM:
            self._overview(cards, curves)
            self._badges(cards, zoom)
            return
        self._edges(curves, area, zoom)
        if self.labels and zoom >= LABELS_FROM:
            self._labels(self.labels, area)
        for at in cards.tolist():
            self._card(
                self.scene.diagram.cards[at], QRectF(*self.scene.layout.rects[at]), self.lit.cards[at], zoom
            )
        self._ports(area)
        if self.shows_order:
            self._order(cards)
        self._badges(cards, zoom)

    def _overview(self, cards: Ints, curves: Ints) -> None:
        """Batched rectangles and hairlines, each pixel's worth drawn once."""
        painter, scene, theme = self.painter, self.scene, self.theme
        scale = np.abs([painter.transform().m11(), painter.transform().m22()] * 2)
        for colour, pieces in ((theme.faint, scene.layout.curves[curves]), (theme.accent, self.lit.curves)):
            painter.setPen(QPen(colour, 0))
            draw_lines(painter, _distinct(pieces[:, ::3].reshape(-1, 4), scale))
        painter.setPen(_NO_PEN)
        codes = scene.category_codes[cards]
        groups = [
            (theme.categories.get(name, theme.edge), cards[codes == code])
            for code, name in enumerate(scene.categories)
        ]
        for colour, chosen in (*groups, (theme.accent, cards[self.lit.cards[cards]])):
            rects = _distinct(scene.layout.rects[chosen], scale)
            rects[:, 2:] = np.maximum(rects[:, 2:], 1.01 / scale[2:])
            painter.setBrush(colour)
            draw_rects(painter, rects)

    def _edges(self, curves: Ints, area: Area, zoom: float) -> None:
        painter, layout, lit = self.painter, self.scene.layout, self.lit
        captured = self.scene.is_capture[layout.curve_links[curves]]
        ends = touching(np.hstack([layout.ends, layout.ends]), area)
        dots = touching(np.hstack([layout.junctions, layout.junctions]), area)
        # Wide pens cost up to ten times a hairline, so only close-ups get them.
        width = 1.2 if zoom >= LABELS_FROM else 0
        for chosen, style in ((~captured, Qt.PenStyle.SolidLine), (captured, Qt.PenStyle.DashLine)):
            painter.setPen(QPen(self.theme.edge, width, style, Qt.PenCapStyle.FlatCap))
            self._strokes(layout.curves[curves[chosen]], area, smooth=bool(width))
        cycles = layout.curves_of(np.array(self.marks.cycle_links, int))
        for pieces, colour in ((cycles, self.theme.error), (lit.curves, self.theme.accent)):
            painter.setPen(QPen(colour, 2 / min(zoom, 1), Qt.PenStyle.SolidLine, Qt.PenCapStyle.FlatCap))
            self._strokes(pieces[touching(areas_of(pieces), area)], area, smooth=True)
        painter.setPen(_NO_PEN)
        for is_lit, colour in ((False, self.theme.edge), (True, self.theme.accent)):
            painter.setBrush(colour)
            for x, y in layout.ends[ends & (lit.links == is_lit)].tolist():
                painter.drawConvexPolygon([QPointF(x - 3.6, y - 7), QPointF(x + 3.6, y - 7), QPointF(x, y)])
            for x, y in layout.junctions[dots & (lit.links[layout.junction_links] == is_lit)].tolist():
                painter.drawEllipse(QPointF(x, y), 2.8, 2.8)

    def _strokes(self, curves: Floats, area: Area, *, smooth: bool) -> None:
        is_straight = (curves[:, :, 0] == curves[:, :1, 0]).all(axis=1)
        lines = curves[is_straight][:, ::3].reshape(-1, 4)
        lines[:, 1::2] = lines[:, 1::2].clip(area[1], area[3])  # a lane can be a mile long
        draw_lines(self.painter, lines)
        if not smooth:
            points = flatten(curves[~is_straight], 8)
            draw_lines(self.painter, np.concatenate([points[:, :-1], points[:, 1:]], axis=2).reshape(-1, 4))
            return
        self.painter.setBrush(_NO_BRUSH)
        for x, y, *rest in curves[~is_straight].reshape(-1, 8).tolist():
            path = QPainterPath(QPointF(x, y))
            path.cubicTo(*rest)
            self.painter.drawPath(path)

    def _labels(self, labels: Labels, area: Area) -> None:
        wires, ends = self.scene.diagram.wires, self.scene.layout.starts
        shown = touching(np.hstack([ends, ends]), (-np.inf, area[1] - 20, np.inf, area[3]))
        lit = {wires[link].value for link in np.flatnonzero(shown & self.lit.links).tolist()}
        ground = self.painter.background()
        for text, x, y, value in labels.within(area):
            self.painter.fillRect(QRectF(x - 2, y - 6, lettering().label.width(text) + 4, 12), ground)
            self._text(lettering().label, self.theme.accent if value in lit else self.theme.muted, text, x, y)

    def _card(self, card: Card, rect: QRectF, is_selected: bool, zoom: float) -> None:
        radius = _RADIUS if card.kind in (Kind.NODE, Kind.WEIGHT) else rect.height() / 2
        if card.kind is Kind.NODE:
            self._node(card, rect, zoom)
        else:
            self._pill(card, rect, radius)
        if is_selected:
            self._shape(
                rect.adjusted(-3, -3, 3, 3), radius + 3, None, QPen(self.theme.accent, 2 / min(zoom, 1))
            )

    def _pill(self, card: Card, rect: QRectF, radius: float) -> None:
        theme, faces = self.theme, lettering()
        is_missing = card.kind is Kind.MISSING
        style = Qt.PenStyle.DashLine if is_missing or card.kind is Kind.OUTER else Qt.PenStyle.SolidLine
        self._shape(rect, radius, theme.card, QPen(theme.error if is_missing else theme.edge, 1, style))
        title, detail = faces.title.width(card.title), faces.detail.width(card.detail)
        x, y = rect.center().x(), rect.center().y()
        if rect.height() == TALL_PILL:
            places = (x - title / 2, y - 7.5), (x - detail / 2, y + 8)
        else:
            half = (title + (detail and detail + faces.detail.width("  "))) / 2
            places = (x - half, y), (x + half - detail, y)
        self._text(faces.title, theme.text, card.title, *places[0])
        self._text(faces.detail, theme.error if is_missing else theme.muted, card.detail, *places[1])

    def _node(self, card: Card, rect: QRectF, zoom: float) -> None:
        theme, faces = self.theme, lettering()
        colour = theme.categories[card.category]
        header = QRectF(rect.x(), rect.y(), rect.width(), HEADER)
        if card.rows:
            outline = QPen(theme.border, 1)
            if card.rows[0].interior is not None:
                self._shape(rect.translated(3, 3), _RADIUS, theme.card, QPen(theme.faint, 1))
            self._shape(rect.adjusted(0.5, 0.5, -0.5, -0.5), _RADIUS, theme.card, outline)
            self.painter.fillRect(header.adjusted(0, HEADER / 2, 0, 0), colour)
        self._shape(header, _RADIUS, colour, None)
        left, right = rect.left() + PADDING, rect.right() - PADDING
        self._text(faces.title, _WHITE, card.title, left, header.center().y())
        for line, row in enumerate(card.rows if zoom >= ROWS_FROM else ()):
            y = header.bottom() + 2 + (line + 0.5) * ROW
            if row.value in self.lit.values:
                self._shape(QRectF(rect.x() + 3, y - ROW / 2, rect.width() - 6, ROW), 4, theme.tint, None)
            self._text(faces.detail, theme.muted, row.label, left, y)
            ink = theme.text if row.interior is None else theme.accent
            self._text(faces.detail, ink, row.text, right - faces.detail.width(row.text), y)

    def _order(self, cards: Ints) -> None:
        """Each node's place in the file, which is the order in which a sorted graph runs."""
        face, positions = lettering().label, self.scene.site.index.positions
        for at in cards.tolist():
            if isinstance(item := self.scene.diagram.cards[at].item, int):
                text, (left, top, _, _) = str(positions[item]), self.scene.card_areas[at]
                chip = QRectF(left - 8, top - 8, max(16, face.width(text) + 10), 14)
                self._shape(chip, 7, self.theme.card, QPen(self.theme.edge, 1))
                self._text(
                    face, self.theme.text, text, chip.center().x() - face.width(text) / 2, chip.center().y()
                )

    def _badges(self, cards: Ints, zoom: float) -> None:
        """They shrink less than the drawing, so that they can be found from afar."""
        if not self.marks.cards:
            return
        self.painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for at in np.intersect1d(cards, list(self.marks.cards))[:500].tolist():
            _, top, right, _ = self.scene.card_areas[at]
            colour = self.theme.error if self.marks.cards[at][0].is_error else self.theme.warning
            draw_badge(self.painter, QPointF(right - 2, top + 2), max(8, 5 / zoom), colour, self.theme.panel)

    def _ports(self, area: Area) -> None:
        layout, owners = self.scene.layout, self.lit.cards[self.scene.link_cards]
        ports = np.vstack([layout.starts[owners[:, 0]], layout.ends[owners[:, 1]]])
        self.painter.setPen(QPen(self.theme.accent, 1.5))
        self.painter.setBrush(self.theme.card)
        for x, y in ports[touching(np.hstack([ports, ports]), area)].tolist():
            self.painter.drawEllipse(QPointF(x, y), 3.5, 3.5)

    def _shape(self, rect: QRectF, radius: float, fill: QColor | None, outline: QPen | None) -> None:
        self.painter.setPen(_NO_PEN if outline is None else outline)
        self.painter.setBrush(_NO_BRUSH if fill is None else fill)
        self.painter.drawRoundedRect(rect, radius, radius)

    def _text(self, face: Face, colour: QColor, text: str, x: float, middle: float) -> None:
        self.painter.setFont(face.font)
        self.painter.setPen(colour)
        self.painter.drawText(QPointF(x, middle + face.baseline), text)


def draw_badge(painter: QPainter, centre: QPointF, radius: float, colour: QColor, ink: QColor) -> None:
    painter.setPen(QPen(ink, radius / 8))
    painter.setBrush(colour)
    painter.drawEllipse(centre, radius, radius)
    painter.setPen(QPen(ink, radius / 4, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
    painter.drawLine(centre - QPointF(0, 0.45 * radius), centre + QPointF(0, 0.08 * radius))
    painter.drawPoint(centre + QPointF(0, 0.48 * radius))


def _distinct(shapes: Floats, scale: Floats) -> Floats:
    """Shapes of four numbers each, without those that would fall on the same pixels as another."""
    if len(shapes) < 2000:
        return shapes
    keys = (shapes * scale).astype(np.int64) @ np.array([1, 1 << 16, 1 << 32, 1 << 48])
    return shapes[np.unique(keys, return_index=True)[1]]


# Handing Qt the array's own memory is many times faster than a list of Python objects.
def draw_rects(painter: QPainter, rects: Floats) -> None:
    if len(rects := np.ascontiguousarray(rects, np.float64)):
        painter.drawRects(shiboken6.wrapInstance(rects.ctypes.data, QRectF), len(rects))  # type: ignore[call-overload]


def draw_lines(painter: QPainter, lines: Floats) -> None:
    if len(lines := np.ascontiguousarray(lines, np.float64)):
        painter.drawLines(shiboken6.wrapInstance(lines.ctypes.data, QLineF), len(lines))  # type: ignore[call-overload]
