"""Checks on a drawing that share no code with the layout. Rects are rows of left, top, width and height.

Only insides count: boxes may touch, and an edge may end on a border or run along it.
"""

import numpy as np

TOLERANCE = 1e-6


def overlapping_boxes(rects) -> int:
    """How many pairs of boxes overlap."""
    low, high = _insides(rects)
    return sum(int(np.count_nonzero(first < second)) for first, second in _meeting(low, high, low, high))


def edges_through_boxes(rects, polylines) -> int:
    """How many of the polylines, each (k, 2) points, pass through a box."""
    low, high = _insides(rects)
    lines = [np.asarray(line, float).reshape(-1, 2) for line in polylines]
    if not lines:
        return 0
    starts = np.concatenate([line[:-1] for line in lines])
    ends = np.concatenate([line[1:] for line in lines])
    owners = np.repeat(np.arange(len(lines)), [len(line[1:]) for line in lines])

    guilty = set()
    for segment, box in _meeting(np.minimum(starts, ends), np.maximum(starts, ends), low, high):
        # The bounds overlap, so the segment misses only if all four corners lie on one side of it.
        dx, dy = (ends[segment] - starts[segment]).T
        cx, cy = ((low[box] + high[box]) / 2 - starts[segment]).T
        half_width, half_height = ((high[box] - low[box]) / 2).T
        hit = abs(dx * cy - dy * cx) <= abs(dx) * half_height + abs(dy) * half_width
        guilty.update(owners[segment[hit]].tolist())
    return len(guilty)


def crossings(routes) -> int:
    """At how many places edges of different values cross. A route is a value and (k, 2) points."""
    if not routes:
        return 0
    starts, ends = (
        np.concatenate([line[part] for _, line in routes]) for part in (slice(-1), slice(1, None))
    )
    values = np.repeat(
        np.unique([value for value, _ in routes], return_inverse=True)[1],
        [len(line) - 1 for _, line in routes],
    )
    low, high, places = np.minimum(starts, ends), np.maximum(starts, ends), set()

    def cross(first, second):
        return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]

    # Long lanes go on the asking side, where they do not widen every search.
    bent = np.flatnonzero(starts[:, 0] != ends[:, 0])
    for one, other in _meeting(low, high, low[bent], high[bent]):
        other = bent[other]
        along, across, apart = (
            ends[one] - starts[one],
            ends[other] - starts[other],
            starts[other] - starts[one],
        )
        with np.errstate(all="ignore"):
            t, u = cross(apart, across) / cross(along, across), cross(apart, along) / cross(along, across)
        meet = (values[one] != values[other]) & (t >= 0) & (t < 1) & (u >= 0) & (u < 1)
        places.update(map(tuple, (starts[one][meet] + t[meet, None] * along[meet]).round(3).tolist()))
    return len(places)


def _insides(rects):
    rects = np.asarray(rects, float).reshape(-1, 4)
    return rects[:, :2] + TOLERANCE, rects[:, :2] + rects[:, 2:] - TOLERANCE


def _meeting(low, high, box_low, box_high, batch=1_000_000):
    """Batches of index pairs: a rectangle from `low` to `high`, and a box that it meets."""
    by_top = np.argsort(box_low[:, 1])
    first = np.searchsorted(np.maximum.accumulate(box_high[by_top, 1]), low[:, 1])
    counts = np.maximum(np.searchsorted(box_low[by_top, 1], high[:, 1], side="right") - first, 0)
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // batch)) + 1
    for chunk in np.split(np.arange(len(low)), cuts):
        sizes = counts[chunk]
        rect = np.repeat(chunk, sizes)
        box = by_top[first[rect] + np.arange(len(rect)) - np.repeat(np.cumsum(sizes) - sizes, sizes)]
        for axis in (0, 1):
            meets = (low[rect, axis] <= box_high[box, axis]) & (box_low[box, axis] <= high[rect, axis])
            rect, box = rect[meets], box[meets]
        yield rect, box
