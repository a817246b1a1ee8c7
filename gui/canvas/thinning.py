"""For looking at a huge scene from afar: fewer shapes that light the same pixels."""

import numpy as np

from onnxgraft.gui.canvas.areas import Area, Areas, bounds_of
from onnxgraft.gui.layout.graph import Floats, Ints

_FEW = 3000
_FIRST_ZOOM, _STEP = 1 / 32, 3


class Thinned:
    def __init__(self, areas: Floats, kinds: Ints | None = None) -> None:
        """Shapes of different `kinds` never stand in for each other."""
        self._levels = [(np.inf, np.arange(len(areas)), Areas(areas))]
        left, top, right, bottom = bounds_of(areas)
        zoom, kept = _FIRST_ZOOM, self._levels[0][1]
        while len(kept) > _FEW and (bottom - top + right - left) * zoom > 100:
            # The minimap stretches a narrow drawing, so x keeps the detail that it can show.
            scale = np.array([max(zoom, min(0.15, 80 / max(1, right - left))), zoom] * 2)
            kept = kept[distinct(areas[kept], scale, 0 if kinds is None else kinds[kept])]
            self._levels.append((zoom, kept, Areas(areas[kept])))
            zoom /= _STEP

    def within(self, area: Area, zoom: float = np.inf) -> Ints:
        """Without a zoom, every shape that touches the area, ascending."""
        _, kept, areas = next(level for level in reversed(self._levels) if zoom <= level[0])
        return kept[areas.within(area)]


def distinct(shapes: Floats, scale: Floats, kinds: Ints | int = 0) -> Ints:
    """Of shapes of four numbers each, one for each set that falls on the same pixels."""
    cells = (shapes * scale).astype(np.int64)
    keys = (
        cells[:, 1] * 0x9E3779B97F4A7C1
        + cells[:, 3] * 0x2545F4914F6CDD1
        + (cells[:, 0] << 24)
        + (cells[:, 2] << 6)
        + kinds
    )
    return np.sort(np.unique(keys, return_index=True)[1])
