"""Cuts links into legs, one for each frame that they pass through.

A value has one gate on each frame that it leaves or enters, and so one leg to that gate however many links
carry it. What lies directly in one frame is a level. Level 0 is outside all frames, and the members of a
level are its frames, then its boxes, then its gates.
"""

from typing import NamedTuple

import numpy as np

from onnxgraft.gui.layout.graph import BOTTOM, TOP, Ints


class Ways(NamedTuple):
    levels: Ints
    """That of each member."""
    gate_sides: Ints
    gate_links: Ints
    """For each gate, a link that goes through it."""
    legs: Ints
    """(legs, 4): links among the members of one level, which count from 0 there. They go by level."""
    leg_levels: Ints
    step_links: Ints
    """As in `Layout`."""
    step_legs: Ints


def nests_of(parents: list[int]) -> Ints:
    """Given the level around each frame: for each level, those around it and itself, padded with 0."""
    nests: list[tuple[int, ...]] = [()]
    for level, parent in enumerate(parents, 1):
        nests.append((*nests[parent], level))
    depth = max(map(len, nests))
    return np.array([nest + (0,) * (depth - len(nest)) for nest in nests], np.intp)


def find_ways(links: Ints, levels: Ints, nests: Ints) -> Ways:
    """`links` has a row for each field of `Link`. It and `levels` count the frames first, then the boxes."""
    source, source_port, target, target_port = links
    upper, lower = nests[levels[source]], nests[levels[target]]
    is_apart, depth = upper != lower, nests.shape[1]
    # Out of the frames around the source, into those around the target, and on to the target itself.
    stops = np.hstack([(upper * is_apart)[:, ::-1], lower * is_apart, np.full((len(source), 1), -1)])
    step_links, columns = stops.nonzero()
    crossed, enters = stops[step_links, columns], columns >= depth
    values = (source * (source_port.max(initial=0) + 1) + source_port)[step_links]
    keys = np.where(crossed < 0, ~step_links, (values * len(nests) + crossed) * 2 + enters)
    _, firsts, alike = np.unique(keys, return_index=True, return_inverse=True)

    # From here on a leg goes by the first step along it, and so does the gate at its end.
    leg_of = firsts[alike]
    (steps,) = (leg_of == np.arange(len(keys))).nonzero()
    gates = steps[crossed[steps] > 0]
    gate_levels, is_top = crossed[gates], enters[gates]
    members = np.concatenate([levels, gate_levels])
    places = _places(members)
    inside = np.array([gate_levels, places[len(levels) :], np.zeros_like(gates)])
    frames = gate_levels - 1
    outside = np.array([levels[frames], places[frames], _places(2 * frames + is_top)])

    # Rows of level, member and port.
    starts = np.array([levels[source], places[source], source_port])[:, step_links]
    ends = np.array([levels[target], places[target], target_port])[:, step_links]
    ends[:, gates], beyond = np.where(is_top, outside, inside), np.where(is_top, inside, outside)
    (through,) = (crossed > 0).nonzero()
    starts[:, through + 1] = beyond[:, gates.searchsorted(leg_of[through])]

    steps = steps[ends[0, steps].argsort(kind="stable")]
    numbers = np.empty_like(keys)
    numbers[steps] = np.arange(len(steps))
    legs = np.vstack([starts[1:], ends[1:]]).T[steps]
    sides = np.where(is_top, TOP, BOTTOM)
    return Ways(members, sides, step_links[gates], legs, ends[0, steps], step_links, numbers[leg_of])


def _places(groups: Ints) -> Ints:
    """For each, how many of its group come before it."""
    order, places = groups.argsort(kind="stable"), np.empty_like(groups)
    ascending = groups[order]
    places[order] = np.arange(len(groups)) - ascending.searchsorted(ascending)
    return places
