"""Rectangles as rows of left, top, right and bottom, and finding those in view."""

import numpy as np

from onnxgraft.gui.layout.graph import Bools, Floats, Ints

Area = tuple[float, float, float, float]

_TALL = 400  # pixels


class Areas:
    """Sorted by their tops, so that a search costs what is on those rows. The few tall ones are all tried."""

    def __init__(self, areas: Floats) -> None:
        is_tall = areas[:, 3] - areas[:, 1] > _TALL
        self._order = np.argsort(np.where(is_tall, np.inf, areas[:, 1]), kind="stable")
        self._areas = np.asfortranarray(areas[self._order])
        self._short = len(areas) - int(is_tall.sum())

    def within(self, area: Area) -> Ints:
        """The numbers of those that touch the area, ascending."""
        first, last = np.searchsorted(self._areas[: self._short, 1], [area[1] - _TALL, area[3] + 1])
        stretches = slice(first, last), slice(self._short, None)
        found = [self._order[each][touching(self._areas[each], area)] for each in stretches]
        return np.sort(np.concatenate(found))


def corners(rects: Floats) -> Floats:
    return np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]])


def areas_of(curves: Floats) -> Floats:
    points = curves.transpose(1, 0, 2)
    return np.hstack([np.minimum.reduce([*points]), np.maximum.reduce([*points])])


def touching(areas: Floats, area: Area) -> Bools:
    left, top, right, bottom = area
    return (areas[:, 1] <= bottom) & (areas[:, 3] >= top) & (areas[:, 0] <= right) & (areas[:, 2] >= left)


def contains(outer: Area, inner: Area) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def bounds_of(areas: Floats) -> Area:
    if not len(areas):
        return 0.0, 0.0, 1.0, 1.0
    return (
        float(areas[:, 0].min()),
        float(areas[:, 1].min()),
        float(areas[:, 2].max()),
        float(areas[:, 3].max()),
    )


def distances(polylines: Floats, point: Floats) -> Floats:
    starts, steps = polylines[:, :-1], np.diff(polylines, axis=1)
    along = ((point - starts) * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=2), 1e-9)
    nearest = starts + along.clip(0, 1)[..., None] * steps
    return np.asarray(np.linalg.norm(nearest - point, axis=2).min(axis=1))
