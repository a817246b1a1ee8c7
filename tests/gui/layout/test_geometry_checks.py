"""The layout's tests are only as good as these checks are at finding faults."""

import pytest

from support.geometry import edges_through_boxes, overlapping_boxes


def test_boxes_may_touch_but_not_overlap():
    assert overlapping_boxes([(0, 0, 10, 10), (10, 0, 10, 10), (0, 10, 10, 10)]) == 0
    assert overlapping_boxes([(0, 0, 10, 100), (20, 5, 5, 5), (9, 90, 10, 10), (2, 50, 2, 2)]) == 2


@pytest.mark.parametrize(
    ("line", "hits"),
    [
        ([(5, -5), (5, 15)], 1),
        ([(-5, 5), (15, 5)], 1),
        ([(4, 4), (5, 5), (6, 6)], 1),
        ([(-5, 5.1), (5.1, -5)], 1),
        ([(-5, 4.9), (4.9, -5)], 0),
        ([(5, -5), (5, 0)], 0),
        ([(0, -5), (0, 15)], 0),
    ],
)
def test_an_edge_counts_when_it_enters_a_box(line, hits):
    assert edges_through_boxes([(0, 0, 10, 10)], [line]) == hits
