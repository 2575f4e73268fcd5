"""Matching detections to ground-truth boxes, and the detection curve."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._detection.face import Face
from .._geometry.boxes import as_boxes, compute_iou
from .._utils.validation import check_number, require

FALSE_ALARM, IGNORED = -1, -2  # the match indices of detections that match no object


@dataclass(frozen=True, eq=False)
class DetectionCurve:
    """Detection rate against false alarms, as `evaluate_detections` returns it.

    Attributes
    ----------
    thresholds : (n,) ndarray
        Infinity, and then the distinct scores in descending order.
    rates : (n,) ndarray
        The fraction of the faces that is detected at each threshold.
    false_alarms : (n,) ndarray
        The number of false alarms in all images at each threshold.
    n_faces : int
        The number of ground-truth boxes that are not ignored.
    """

    thresholds: np.ndarray
    rates: np.ndarray
    false_alarms: np.ndarray
    n_faces: int

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve, from 0 to 1.

        Precision is interpolated at every recall, as in Pascal VOC since 2010.
        """
        true_positives = self.rates[1:] * self.n_faces
        precisions = true_positives / (true_positives + self.false_alarms[1:])
        interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
        return float(np.diff(self.rates) @ interpolated)

    def rate_at(self, false_alarms: float) -> float:
        """Return the maximum detection rate with at most `false_alarms`."""
        check_number("false_alarms", false_alarms, 0)
        return float(self.rates[self.false_alarms <= false_alarms].max())

    def at_threshold(self, threshold: float = 0.0) -> tuple[float, int]:
        """Return the detection rate and the number of false alarms at `threshold`."""
        check_number("threshold", threshold)
        index = np.count_nonzero(self.thresholds >= threshold) - 1
        return float(self.rates[index]), int(self.false_alarms[index])


def match_boxes(
    detected: np.ndarray, truth: np.ndarray, ignore: np.ndarray, min_iou: float
) -> np.ndarray:
    """Return each detected box's index in `truth`, or FALSE_ALARM or IGNORED.

    Matching is greedy, so `detected` must be sorted by descending score.
    """
    matches = np.full(len(detected), FALSE_ALARM)
    is_unmatched = ~ignore
    for index in range(len(detected) if len(truth) else 0):
        ious = compute_iou(detected[index], truth)
        if (ious[is_unmatched] >= min_iou).any():
            matches[index] = np.argmax(ious * is_unmatched)
            is_unmatched[matches[index]] = False
        elif (ious[ignore] >= min_iou).any():
            matches[index] = IGNORED
    return matches


def compute_curve(
    scores: np.ndarray, is_true_positive: np.ndarray, n_faces: int
) -> DetectionCurve:
    order = np.argsort(-scores, kind="stable")
    scores, is_true_positive = scores[order], is_true_positive[order]
    is_last_of_tie = scores != np.append(scores[1:], np.nan)
    return DetectionCurve(
        np.append(np.inf, scores[is_last_of_tie]),
        np.append(0, is_true_positive.cumsum()[is_last_of_tie]) / n_faces,
        np.append(0, (~is_true_positive).cumsum()[is_last_of_tie]),
        n_faces,
    )


class Mistake(NamedTuple):
    """A false alarm, or a miss with the score of its match (-inf if it has none)."""

    image_index: int
    box: list[float]
    score: float


@dataclass(frozen=True)
class Matching:
    """The arguments and the result of `match_boxes` for each image."""

    detections: list[np.ndarray]  # (n, 5): box and score
    truths: list[np.ndarray]
    ignore: list[np.ndarray]
    matches: list[np.ndarray]

    def compute_curve(self) -> DetectionCurve:
        scores = np.concatenate(self.detections)[:, 4]
        matches = np.concatenate(self.matches)
        n_faces = int(np.count_nonzero(~np.concatenate(self.ignore)))
        is_counted = matches != IGNORED
        return compute_curve(scores[is_counted], matches[is_counted] >= 0, n_faces)

    def list_false_alarms(self, threshold: float) -> list[Mistake]:
        """Return the false alarms at `threshold`, by descending score."""
        mistakes = [
            Mistake(index, box, score)
            for index, detections in enumerate(self.detections)
            for *box, score in detections[self.matches[index] == FALSE_ALARM].tolist()
            if score >= threshold
        ]
        return sorted(mistakes, key=lambda mistake: -mistake.score)

    def list_misses(self, threshold: float) -> list[Mistake]:
        """Return the misses at `threshold`, by ascending score, tallest first."""
        mistakes = []
        for index, truth in enumerate(self.truths):
            matches, scores = self.matches[index], np.full(len(truth), -np.inf)
            scores[matches[matches >= 0]] = self.detections[index][matches >= 0, 4]
            is_missed = (scores < threshold) | np.isneginf(scores)
            mistakes += [
                Mistake(index, truth[row].tolist(), float(scores[row]))
                for row in np.flatnonzero(is_missed & ~self.ignore[index])
            ]
        return sorted(
            mistakes, key=lambda miss: (miss.score, miss.box[0] - miss.box[2])
        )


def _validate_detections(index: int, detections: Any) -> np.ndarray:
    """Return one image's detections as rows of box and score, by descending score."""
    rows = [(*d.bbox, d.score) if isinstance(d, Face) else d for d in detections]
    array = np.array(rows, float) if rows else np.empty((0, 5))
    require(
        array.shape[1:] == (5,) and not np.isnan(array).any(),
        f"item {index} of `detections` must be a list of Face, or rows of "
        "(min_row, min_col, max_row, max_col, score) without NaN",
    )
    return array[np.lexsort((*array[:, :4].T, -array[:, 4]))]


def match_detections(
    detections: Iterable[Sequence[Face] | ArrayLike],
    boxes: Iterable[ArrayLike],
    ignore: Iterable[ArrayLike] | None,
    min_iou: float,
) -> Matching:
    """Validate the arguments of `evaluate_detections`, and match every image."""
    check_number("min_iou", min_iou, 1e-6, 1)
    arrays = [_validate_detections(i, item) for i, item in enumerate(detections)]
    truths = [as_boxes(f"item {i} of `boxes`", item) for i, item in enumerate(boxes)]
    flags = [np.zeros(len(truth)) for truth in truths] if ignore is None else ignore
    masks = [np.asarray(item, bool) for item in flags]
    require(
        len(arrays) == len(truths),
        f"`detections` has {len(arrays)} images and `boxes` has {len(truths)}",
    )
    require(
        [mask.shape for mask in masks] == [(len(truth),) for truth in truths],
        "`ignore` must hold one flag for each of `boxes`",
    )
    require(
        not all(mask.all() for mask in masks),
        "`boxes` must hold at least one box that is not ignored",
    )
    matches = [
        match_boxes(array[:, :4], truth, mask, min_iou)
        for array, truth, mask in zip(arrays, truths, masks, strict=True)
    ]
    return Matching(arrays, truths, masks, matches)


def evaluate_detections(
    detections: Iterable[Sequence[Face] | ArrayLike],
    boxes: Iterable[ArrayLike],
    *,
    ignore: Iterable[ArrayLike] | None = None,
    min_iou: float = 0.3,
) -> DetectionCurve:
    """Compute the detection rate against the number of false alarms.

    In order of descending score, each detection is matched to the unmatched
    ground-truth box with which it has the highest intersection over union (IoU). A
    detection without a match, including a duplicate, is a false alarm unless it
    overlaps an ignored box.

    Parameters
    ----------
    detections : iterable
        For each image, its list of `Face`, or rows of
        ``(min_row, min_col, max_row, max_col, score)``. Detect with
        ``threshold=-np.inf`` to obtain the whole curve.
    boxes : iterable of (n, 4) array_like
        For each image, its ground truth as ``(min_row, min_col, max_row, max_col)``.
    ignore : iterable of (n,) array_like of bool, optional
        For each image, the boxes that count neither as detected nor as missed.
    min_iou : float, optional
        The minimum IoU of a match. The default is low, because detectors and datasets
        define a face's box differently.

    Returns
    -------
    DetectionCurve

    Examples
    --------
    >>> detections = [[(0, 0, 10, 10, 2.0), (50, 50, 60, 60, 1.0)]]
    >>> boxes = [[(1, 1, 11, 11), (20, 20, 30, 30)]]
    >>> curve = evaluate_detections(detections, boxes)
    >>> curve.at_threshold(0), curve.average_precision
    ((0.5, 1), 0.5)
    """
    return match_detections(detections, boxes, ignore, min_iou).compute_curve()
