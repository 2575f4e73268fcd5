import numpy as np
import pytest

import skfacebayes as sfb
from skfacebayes._evaluation.metrics import match_detections

A, B, C = (0, 0, 10, 10), (20, 20, 30, 30), (50, 50, 60, 60)


def make_box(index, size=10):
    return [0, 100 * index, size, 100 * index + size]


def test_duplicates_are_false_alarms_and_ignored_boxes_are_not_counted():
    detections = [[(*A, 5), (*A, 4), (*B, 3)], [(*C, 2), (*A, 1)], []]
    curve = sfb.evaluate_detections(
        detections, [[A, B], [A], [B]], ignore=[[0, 1], [0], [0]]
    )
    assert curve.thresholds.tolist() == [np.inf, 5, 4, 2, 1]
    assert curve.false_alarms.tolist() == [0, 0, 1, 2, 2]
    assert (curve.rate_at(1), curve.rate_at(2)) == (1 / 3, 2 / 3)
    assert (curve.at_threshold(3), curve.at_threshold(9)) == ((1 / 3, 1), (0, 0))


def test_tied_scores_share_a_threshold():
    assert sfb.evaluate_detections([[(*A, 1), (*C, 1)]], [[A]]).rate_at(0) == 0


def test_detection_matches_the_box_with_the_highest_iou():
    curve = sfb.evaluate_detections(
        [[(0, 3, 10, 13, 2), (0, -3, 10, 7, 1)]], [[A, (0, 4, 10, 14)]]
    )
    assert curve.rate_at(0) == 1


def test_faces_and_empty_detections(face):
    assert sfb.evaluate_detections([[face]], [[face.bbox]], min_iou=1).rate_at(0) == 1
    assert sfb.evaluate_detections([[]], [[A]]).rate_at(9) == 0


def test_average_precision_is_interpolated():
    detections = [(*make_box(n), -rank) for rank, n in enumerate([0, 9, 8, 1, 2, 7])]
    truth = [[make_box(n) for n in range(4)]]
    curve = sfb.evaluate_detections([detections], truth)
    assert curve.average_precision == pytest.approx((1 + 3 / 5 + 3 / 5 + 0) / 4)
    assert sfb.evaluate_detections([[]], truth).average_precision == 0


def test_mistakes_are_sorted_and_agree_with_the_curve():
    truth = [make_box(n, 30 if n == 4 else 10) for n in range(7)]
    scores = [(0, 5), (0, 2), (1, -1), (2, -3), (7, 4), (8, -2), (6, 9)]
    detections = [(*make_box(n), score) for n, score in scores]
    ignore = [[], [0, 0, 0, 0, 0, 1, 1]]
    matching = match_detections([[], detections], [[], truth], ignore, 0.3)
    assert matching.list_false_alarms(0) == [(1, make_box(7), 4), (1, make_box(0), 2)]
    assert matching.list_misses(0) == [
        (1, make_box(4, 30), -np.inf),
        (1, make_box(3), -np.inf),
        (1, make_box(2), -3),
        (1, make_box(1), -1),
    ]
    assert matching.compute_curve().at_threshold(0) == (1 / 5, 2)


@pytest.mark.parametrize(
    ("detections", "boxes", "message"),
    [
        ([[]], [[A], []], "1 images"),
        ([[A]], [[A]], "score"),
        ([[(*A, np.nan)]], [[A]], "NaN"),
        ([[]], [[]], "at least one"),
    ],
)
def test_invalid_input(detections, boxes, message):
    with pytest.raises(ValueError, match=message):
        sfb.evaluate_detections(detections, boxes)
