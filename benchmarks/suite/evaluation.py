"""Run a detector on a dataset, and compute metrics from its detections."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

import skfacebayes as sfb
from skfacebayes._evaluation.metrics import (
    FALSE_ALARM,
    IGNORED,
    compute_curve,
    match_boxes,
)
from skfacebayes._geometry.boxes import compute_iou

from .datasets import MissingDataError, Sample, get_stride, read_dataset

MIN_IOU = 0.3

type Transform = Callable[[Sample], Sample]
type Metric = Callable[[Detector], float]


class Detections(NamedTuple):
    """The detections in one image, by descending score."""

    boxes: np.ndarray  # (n, 4), as `Face.bbox`
    scores: np.ndarray
    landmarks: np.ndarray | None = None  # (n, 5, 2), as `Face.landmarks`
    faces: Iterable[sfb.Face] = ()  # empty for a peer


def compute_blur_mask(shape: tuple[int, ...], faces: Any, **options: Any) -> np.ndarray:
    """Return the pixels that `blur_faces` would replace."""
    white = np.full(shape[:2], 255, np.uint8)
    return sfb.blur_faces(white, faces, style="solid", **options) == 0


class Detector:
    """`detect_faces` on one thread, with `options`. The peers subclass it."""

    threshold, min_threshold = 0.0, -math.inf  # the default; that of a full curve
    runtime, is_thread_safe, accepts_options = "", True, True

    def __init__(self, name: str = "skfacebayes", model: Any = None, **options: Any):
        model = model or os.environ.get("SKFACEBAYES_MODEL", "default")
        self.model = sfb.load_model(model) if isinstance(model, str) else model
        self.name, self.options = name, {"model": self.model, "workers": 1, **options}

    def __call__(self, image: np.ndarray) -> object:
        """Make the call that is timed: a detection at the default threshold."""
        return sfb.detect_faces(image, **self.options)

    def detect(self, image: np.ndarray, threshold: float, **options: Any) -> Detections:
        faces = sfb.detect_faces(image, threshold, **self.options | options)
        boxes = np.reshape([face.bbox for face in faces], (-1, 4))
        scores = np.array([face.score for face in faces])
        return Detections(boxes, scores, np.array([f.landmarks for f in faces]), faces)

    def mask_faces(self, image: np.ndarray, quarter_turns: int) -> np.ndarray:
        """Return the pixels that anonymization replaces if the input is rotated."""
        image = np.ascontiguousarray(np.rot90(image, quarter_turns))
        faces = sfb.find_faces_to_blur(image, **self.options)
        return np.rot90(compute_blur_mask(image.shape, faces), -quarter_turns)


class Target(NamedTuple):
    """A ground-truth box that is not ignored, and the detection that matches it."""

    sample: Sample
    box_index: int
    detections: Detections
    match_index: int | None  # at any threshold

    @property
    def row(self) -> dict[str, str]:
        return self.sample.rows[self.box_index]

    @property
    def height(self) -> float:
        return self.sample.heights[self.box_index]

    def is_detected(self, threshold: float) -> bool:
        index = self.match_index
        return index is not None and self.detections.scores[index] >= threshold


def compute_mean(values: Iterable[float]) -> float:
    """Return the mean of `values`, or NaN if there are none."""
    array = np.fromiter(values, float)
    return float(array.mean()) if len(array) else math.nan


@dataclass(frozen=True)
class Evaluation:
    """Each sample with its detections. Recall and average precision are in percent."""

    results: list[tuple[Sample, Detections]]
    threshold: float

    @cached_property
    def matches(self) -> list[np.ndarray]:
        """Per image and detection: a box index, `FALSE_ALARM` or `IGNORED`."""
        return [
            match_boxes(d.boxes, s.boxes, s.ignore, MIN_IOU) for s, d in self.results
        ]

    @cached_property
    def targets(self) -> list[Target]:
        targets = []
        for (sample, detections), matches in zip(
            self.results, self.matches, strict=True
        ):
            match_indices = {box: index for index, box in enumerate(matches.tolist())}
            targets += [
                Target(sample, box, detections, match_indices.get(box))
                for box in np.flatnonzero(~sample.ignore).tolist()
            ]
        return targets

    @cached_property
    def scores(self) -> np.ndarray:
        return np.concatenate([detections.scores for _, detections in self.results])

    @cached_property
    def curve(self) -> sfb.DetectionCurve:
        return self._compute_curve(self.matches, len(self.targets))

    def _compute_curve(self, matches: list, n_targets: int) -> sfb.DetectionCurve:
        flat = np.concatenate(matches)
        counted = flat != IGNORED
        return compute_curve(self.scores[counted], flat[counted] >= 0, n_targets)

    def compute_recall(self, select: Callable[[Target], Any] | None = None) -> float:
        """Return the recall of the selected targets at the default threshold."""
        targets = filter(select, self.targets)
        return 100 * compute_mean(t.is_detected(self.threshold) for t in targets)

    def count_false_alarms(self) -> int:
        is_false_alarm = np.concatenate(self.matches) == FALSE_ALARM
        return int((self.scores[is_false_alarm] >= self.threshold).sum())

    def compute_recall_at(self, false_alarms: float) -> float:
        """`false_alarms` is for the full dataset, and is scaled to its subsample."""
        return 100 * self.curve.rate_at(false_alarms / get_stride())

    def find_threshold(self, false_alarms: float) -> float:
        """Return the lowest threshold within `false_alarms`, scaled likewise."""
        is_within = self.curve.false_alarms <= false_alarms / get_stride()
        return self.curve.thresholds[is_within][-1]

    def compute_official_ap(self, tier: str, min_iou: float) -> float:
        """Follow WIDER FACE's protocol, where only the best overlap can match."""
        inclusive = 0, 0, 1, 1  # the protocol counts both end pixels of a side
        all_matches, n_targets = [], 0
        for sample, detections in self.results:
            in_tier = [row[tier] == "1" for row in sample.rows]
            boxes = detections.boxes + inclusive
            ious = compute_iou(boxes[:, None], sample.boxes + inclusive)
            matches = np.full(len(boxes), FALSE_ALARM)
            for index in np.flatnonzero((ious >= min_iou).any(axis=1)):
                if not in_tier[best := ious[index].argmax()]:
                    matches[index] = IGNORED
                elif best not in matches:
                    matches[index] = best
            all_matches.append(matches)
            n_targets += sum(in_tier)
        return 100 * self._compute_curve(all_matches, n_targets).average_precision

    def rank_by_log_ratio(self) -> Evaluation:
        results = []
        for sample, detections in self.results:
            log_ratios = np.array([face.log_ratio for face in detections.faces])
            order = np.argsort(-log_ratios, kind="stable")
            ranked = Detections(detections.boxes[order], log_ratios[order])
            results.append((sample, ranked))
        return Evaluation(results, self.threshold)


def map_samples[Result](
    function: Callable[[Sample], Result], samples: list[Sample], detector: Detector
) -> list[Result]:
    """Load each sample and call `function` on it, in threads if `detector` allows."""
    workers = os.process_cpu_count() if detector.is_thread_safe else 1
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda sample: function(sample.load()), samples))


def evaluate_samples(
    detector: Detector,
    samples: list[Sample],
    transform: Transform | None = None,
    **options: Any,
) -> Evaluation:
    def detect_sample(sample: Sample) -> tuple[Sample, Detections]:
        sample = transform(sample) if transform else sample
        detections = detector.detect(sample.image, detector.min_threshold, **options)
        return sample._replace(image=None), detections  # releases the pixels

    return Evaluation(map_samples(detect_sample, samples, detector), detector.threshold)


@cache
def evaluate_dataset(
    detector: Detector, dataset: str, transform: Transform | None, **options: Any
) -> Evaluation:
    return evaluate_samples(detector, read_dataset(dataset), transform, **options)


def make_metric(
    dataset: str,
    function: Callable[..., float],
    *arguments: Any,
    transform: Transform | None = None,
    **options: Any,
) -> Metric:
    """Return the metric ``function(evaluation, *arguments)`` of a detector."""

    def compute_metric(detector: Detector) -> float:
        accepted = options if detector.accepts_options else {}
        evaluation = evaluate_dataset(detector, dataset, transform, **accepted)
        return function(evaluation, *arguments)

    return compute_metric


class _MetricBenchmark:
    """An asv benchmark with one parameter value for each of `metrics`.

    Each subclass defines `setup_cache`, because asv keys the cache by source line.
    """

    metrics: dict[str, Metric]
    param_names, timeout, unit = ("metric",), 3600, "percent"

    def __init_subclass__(cls) -> None:
        cls.params = [list(cls.metrics)]

    def compute_metrics(self) -> dict[str, float]:
        detector, values = Detector(), {}
        for label, metric in self.metrics.items():
            try:
                values[label] = round(float(metric(detector)), 3)
            except MissingDataError:
                values[label] = math.nan  # asv reports NaN as skipped
        return values

    def track_metric(self, values: dict[str, float], label: str) -> float:
        return values[label]
