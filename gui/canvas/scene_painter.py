"""The one routine that draws a scene: for the window, the minimap and exported pictures alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from onnxgraft.gui.canvas.background import frame_shades, paint_background
from onnxgraft.gui.canvas.badges import NO_LEVEL, Marks
from onnxgraft.gui.canvas.card_painter import (
    MIN_ZOOM_FOR_CARDS,
    MIN_ZOOM_FOR_LABELS,
    MIN_ZOOM_FOR_ROWS,
    NO_BRUSH,
    NO_PEN,
    CardPainter,
    draw_badge,
    draw_lines,
    draw_rects,
)
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.labels import Labels
from onnxgraft.gui.canvas.level_of_detail import distinct_shapes
from onnxgraft.gui.canvas.rects import Area, areas_of_curves, indices_touching, to_qrect
from onnxgraft.gui.canvas.scene import Highlight, Scene
from onnxgraft.gui.canvas.sprites import CardAppearance, SpriteCache
from onnxgraft.gui.canvas.tags import mark_text
from onnxgraft.gui.layout import flatten
from onnxgraft.gui.layout.graph import Bools, Floats, Ints
from onnxgraft.gui.theme import Theme

_MARGIN = 10  # around the area, for arrowheads, rings and badges of what lies just outside it
_MAX_CARDS_WITH_PORTS = 12  # if more are selected, their ports are not shown
_MAX_BADGES = 500
_MAX_SMOOTH = 500  # curves on screen; more than this merge into a band anyway
_MIN_THINNED = 2000  # fewer lines or rectangles than this are all drawn
_SOLID, _DASHED = Qt.PenStyle.SolidLine, Qt.PenStyle.DashLine


@dataclass
class ScenePainter:
    """Draws in scene coordinates. The caller sets the painter's transform and background."""

    painter: QPainter
    scene: Scene
    theme: Theme
    highlight: Highlight
    labels: Labels | None = None
    marks: Marks = field(default_factory=Marks)
    shows_order: bool = False  # whether each node shows its position in the file
    sprites: SpriteCache | None = None  # given only on screen, where drawing snaps to whole pixels

    def paint(self, area: Area, zoom: float) -> None:
        """Paint an area with the detail that suits this zoom. At 0, frames are left out too."""
        left, top, right, bottom = area
        area = left - _MARGIN, top - _MARGIN, right + _MARGIN, bottom + _MARGIN
        scene, painter = self.scene, self.painter
        card_painter = CardPainter(painter, self.theme, zoom, self.highlight.values)
        frames = indices_touching(scene.frame_areas, area).tolist() if zoom else []
        if self.sprites:
            paint_background(card_painter, scene, area)
        elif zoom:  # one on top of the other, since a picture's viewer would show seams between pieces
            for rect, colour in frame_shades(card_painter, scene, area):
                painter.fillRect(rect, colour)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, zoom >= MIN_ZOOM_FOR_CARDS)
        # Frames are cut off a little past the view, since outlining a very long shape is slow.
        view = to_qrect(area).adjusted(-20, -20, 20, 20)
        tints = self.marks.tints
        colours = {frame: tints.frame_colour(frame) if tints else None for frame in frames}
        for frame, tint in colours.items():
            card_painter.frame(QRectF(*scene.layout.frames[frame]) & view, self.highlight.frames[frame], tint)

        if zoom < MIN_ZOOM_FOR_CARDS:
            self._paint_overview(area)
        else:
            half_pixel = 0.5 / painter.deviceTransform().m11() if self.sprites else 0
            painter.translate(half_pixel, 0)  # so that vertical edges run through the middle of their pixels
            self._paint_edges(area, zoom)
            painter.translate(-half_pixel, 0)
            for frame, tint in colours.items():
                title = scene.diagram.frame_modules[frame].label
                card_painter.frame_title(title, QRectF(*scene.layout.frames[frame]), tint)
            if self.labels and zoom >= MIN_ZOOM_FOR_LABELS:
                self._paint_labels(card_painter, self.labels, area)
            cards = scene.cards_in(area)
            self._paint_cards(card_painter, cards, area)
            if zoom >= MIN_ZOOM_FOR_ROWS:
                self._paint_pair_marks(card_painter, area)
            if self.labels and zoom >= MIN_ZOOM_FOR_LABELS:
                self._paint_tags(card_painter, self.labels, cards)
        self._paint_badges(area, zoom)

    def _paint_overview(self, area: Area) -> None:
        """Paint hairlines and plain rectangles in batches, with only one of those that share their pixels."""
        painter, scene, theme = self.painter, self.scene, self.theme
        transform = painter.transform()
        scale = transform.m11(), transform.m22()
        factors = np.abs(scale * 2)
        for edges, colour in ((scene.edges, theme.faint), (self.highlight.edges, theme.accent)):
            if edges:
                painter.setPen(QPen(colour, 0))
                draw_lines(painter, _thin_lines(edges.overview_lines(area, scale), area, factors))
        painter.setPen(NO_PEN)
        for colour, cards in self._batch_by_colour(scene.cards_in(area, scale)):
            rects = _thin_out(scene.layout.rects[cards], factors)
            rects[:, 2:] = np.maximum(rects[:, 2:], 1.01 / factors[2:])  # at least one pixel
            painter.setBrush(colour)
            draw_rects(painter, rects)

    def _batch_by_colour(self, cards: Ints) -> Iterator[tuple[QColor, Ints]]:
        """Yield colours with their cards. Those that matter most come last, so that they lie on top."""
        scene, theme, tints = self.scene, self.theme, self.marks.tints
        if tints:
            yield theme.border, cards
            for level, colour in enumerate(tints.colours):
                yield colour, np.flatnonzero(tints.levels == level)
        else:
            codes, is_faded = scene.category_codes[cards], scene.is_faded[cards]
            yield theme.border, cards[is_faded]
            for name, code in sorted(scene.categories.items()):
                yield theme.categories.get(name, theme.edge), cards[(codes == code) & ~is_faded]
        yield theme.accent, np.flatnonzero(self.highlight.cards | self.highlight.partly)

    def _paint_edges(self, area: Area, zoom: float) -> None:
        painter, scene, theme = self.painter, self.scene, self.theme
        curves, links, junctions, junction_links = scene.edges.within(area)
        is_capture, is_faded = scene.diagram.is_capture[links], scene.is_faded[scene.link_cards[links, 0]]
        # Wide pens cost up to ten times a hairline, so only close-ups get them.
        is_close_up = zoom >= MIN_ZOOM_FOR_LABELS
        for is_chosen, colour, style in (
            (is_faded, theme.border, _SOLID),
            (~is_faded & ~is_capture, theme.edge, _SOLID),
            (~is_faded & is_capture, theme.edge, _DASHED),
        ):
            if is_chosen.any():
                painter.setPen(QPen(colour, 1.2 if is_close_up else 0, style, Qt.PenCapStyle.FlatCap))
                self._stroke(curves[is_chosen], area, smooth=is_close_up)
        selected = self.highlight.edges.within(area).curves if self.highlight.edges else curves[:0]
        for marked, colour in ((self.marks.cycle_curves, theme.error), (selected, theme.accent)):
            if len(marked):
                painter.setPen(QPen(colour, 2 / min(zoom, 1), _SOLID, Qt.PenCapStyle.FlatCap))
                self._stroke(marked[indices_touching(areas_of_curves(marked), area)], area, smooth=True)
        if zoom >= MIN_ZOOM_FOR_ROWS:
            painter.setPen(NO_PEN)
            arriving = indices_touching(scene.layout.ends, area)
            for x, y in self._in_link_colours(scene.layout.ends[arriving], arriving):  # arrowheads
                painter.drawConvexPolygon([QPointF(x - 3.6, y - 7), QPointF(x + 3.6, y - 7), QPointF(x, y)])
            for x, y in self._in_link_colours(junctions, junction_links):
                painter.drawEllipse(QPointF(x, y), 2.8, 2.8)

    def _in_link_colours(self, points: Floats, links: Ints) -> Iterator[list[float]]:
        """Yield each point while the painter's brush has the colour of its link."""
        is_selected = self.highlight.links[links]
        is_faded = self.scene.is_faded[self.scene.link_cards[links, 0]]
        for is_chosen, colour in (
            (is_faded & ~is_selected, self.theme.border),
            (~is_faded & ~is_selected, self.theme.edge),
            (is_selected, self.theme.accent),
        ):
            self.painter.setBrush(colour)
            yield from points[is_chosen].tolist()

    def _stroke(self, curves: Floats, area: Area, *, smooth: bool) -> None:
        """Draw curves with the current pen. Only a few `smooth` ones go one by one, and others in batches."""
        painter = self.painter
        _, top, _, bottom = area
        is_vertical = (curves[:, :, 0] == curves[:, :1, 0]).all(axis=1)
        lines = _chords(curves[is_vertical])
        lines[:, 1::2] = lines[:, 1::2].clip(top, bottom)  # a lane can be very long
        if self.sprites:  # on screen, whole pixels are far quicker, and antialiasing would only blur lines
            pen = painter.pen()
            pixels = pen.widthF() * painter.deviceTransform().m11()
            pen.setWidth(round(pixels) if pixels >= 1.5 else 0)
            pen.setCosmetic(True)
            painter.setPen(pen)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, not self.sprites)
        draw_lines(painter, lines)

        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        bent = curves[~is_vertical]
        if not smooth or (self.sprites and len(bent) > _MAX_SMOOTH):
            points = flatten(bent, 8)
            starts, ends = points[:, :-1], points[:, 1:]
            is_seen = _lies_between_sides(starts[..., 0], ends[..., 0], area)
            lines = np.hstack([starts[is_seen], ends[is_seen]])
            draw_lines(painter, _thin_lines(lines, area, np.full(4, painter.transform().m11())))
            return
        painter.setBrush(NO_BRUSH)
        for x, y, *rest in bent.reshape(-1, 8).tolist():
            path = QPainterPath(QPointF(x, y))
            path.cubicTo(*rest)
            painter.drawPath(path)

    def _paint_labels(self, card_painter: CardPainter, labels: Labels, area: Area) -> None:
        font, background = canvas_fonts().label, self.painter.background()
        for label in labels.within(area):
            text, x, y = label.text, label.x, label.y
            if label.is_crossed:
                self.painter.fillRect(QRectF(x - 2, y - 6, font.width(text) + 4, 12), background)
            colour = self.theme.accent if self.highlight.links[label.link] else self.theme.muted
            card_painter.text(font, colour, text, x, y)

    def _paint_pair_marks(self, card_painter: CardPainter, area: Area) -> None:
        for link, mark in self.scene.pair_marks(area):
            value, *_, pair = self.scene.diagram.wire(link)
            assert pair
            is_selected = value in self.highlight.values
            card_painter.capsule(mark_text(pair.element), to_qrect(mark), is_selected=is_selected)

    def _paint_tags(self, card_painter: CardPainter, labels: Labels, cards: Ints) -> None:
        """Tag the cards with their precision, on the top right corner or beside the badge there."""
        overlaid = self.marks.tints.tags if self.marks.tints else {}
        for card, (_, top, right, _) in zip(
            cards.tolist(), self.scene.card_areas[cards].tolist(), strict=True
        ):
            if tag := overlaid.get(card) or labels.precisions.of(card):
                end = right - 12 if card in self.marks.cards else right + 18
                card_painter.chip(tag, end, top - 8, ends_at_x=True)

    def _paint_cards(self, card_painter: CardPainter, numbers: Ints, area: Area) -> None:
        appearances = self._appearances(numbers)
        if self.sprites:
            self.sprites.draw(card_painter, appearances)
        else:
            for card, rect, colour, is_faded in appearances:
                card_painter.card(card, QRectF(*rect), colour, is_faded=is_faded)

        # Over the cards go selection rings, selected and open ports, and positions in the file.
        selected = set(numbers[self.highlight.cards[numbers]].tolist())
        partly_selected = set(numbers[self.highlight.partly[numbers]].tolist())
        shows_ports = card_painter.zoom >= MIN_ZOOM_FOR_LABELS and len(selected) <= _MAX_CARDS_WITH_PORTS
        for number, (card, rect, _, _) in zip(numbers.tolist(), appearances, strict=True):
            is_selected = number in selected
            if is_selected or number in partly_selected:
                card_painter.selection_ring(card, QRectF(*rect), _SOLID if is_selected else _DASHED)
            if (is_selected and shows_ports) or "" in [wire.value for wire in card.inputs]:
                for port in self.scene.ports(number, left=area[0], right=area[2]):
                    if is_selected or not port.wire.value:
                        card_painter.port(
                            port.x, port.y, self.theme.accent if is_selected else self.theme.edge
                        )
            if self.shows_order and isinstance(card.item, int):
                card_painter.chip(str(self.scene.site.index.positions[card.item]), rect[0] - 8, rect[1] - 8)

    def _appearances(self, numbers: Ints) -> list[CardAppearance]:
        """How these cards look. Under an overlay, a card has its level's colour, or fades if it has none."""
        scene, tints = self.scene, self.marks.tints
        cards = map(scene.diagram.cards.__getitem__, numbers.tolist())
        rects = scene.layout.rects[numbers].tolist()
        if not tints:
            return list(zip(cards, rects, repeat(None), scene.is_faded[numbers].tolist()))
        return [
            (card, rect, None, True) if level == NO_LEVEL else (card, rect, tints.colours[level], False)
            for card, rect, level in zip(cards, rects, tints.levels[numbers].tolist(), strict=True)
        ]

    def _paint_badges(self, area: Area, zoom: float) -> None:
        """Mark the cards with problems. Badges shrink less than the drawing, to be found from afar."""
        marked = np.array(list(self.marks.cards), int)
        in_view = marked[indices_touching(self.scene.card_areas[marked], area)]
        self.painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for card in in_view[:_MAX_BADGES].tolist():
            _, top, right, _ = self.scene.card_areas[card]
            colour = self.theme.error if self.marks.cards[card][0].is_error else self.theme.warning
            draw_badge(self.painter, QPointF(right - 2, top + 2), max(8, 5 / zoom), colour, self.theme.panel)


def _chords(curves: Floats) -> Floats:
    """The straight line from the start of each curve to its end."""
    return curves[:, ::3].reshape(-1, 4)


def _lies_between_sides(xs: Floats, other_xs: Floats, area: Area) -> Bools:
    """Whether any part of each line, from one x to the other, lies between the area's sides."""
    left, _, right, _ = area
    return np.asarray((np.maximum(xs, other_xs) >= left) & (np.minimum(xs, other_xs) <= right))


def _thin_lines(lines: Floats, area: Area, factors: Floats) -> Floats:
    """Thin out what is in view of many lines. Those of a wide fan differ mostly far beyond the view."""
    if len(lines) < _MAX_SMOOTH:
        return lines
    return _thin_out(_cut_to(lines, area), factors, _MAX_SMOOTH)


def _cut_to(lines: Floats, area: Area) -> Floats:
    """The parts of the lines that lie between the area's left and right sides."""
    left, _, right, _ = area
    lines = lines[_lies_between_sides(lines[:, 0], lines[:, 2], area)]
    xs, ys = lines[:, ::2], lines[:, 1::2]
    runs, rises = np.diff(xs), np.diff(ys)
    slopes = np.divide(rises, runs, out=np.zeros_like(rises), where=runs != 0)
    cut_xs = xs.clip(left, right)
    return np.stack([cut_xs, ys + (cut_xs - xs) * slopes], axis=2).reshape(-1, 4)


def _thin_out(shapes: Floats, factors: Floats, least: int = _MIN_THINNED) -> Floats:
    return shapes if len(shapes) < least else shapes[distinct_shapes(shapes, factors)]
