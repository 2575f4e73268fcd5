"""Accuracy of the bundled models. `compare.py` applies these metrics to peers."""

# ruff: noqa: RUF012 (asv is configured by class attributes)

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import skimage as ski

import skfacebayes as sfb

from . import transforms
from .datasets import read_dataset
from .evaluation import (
    IGNORED,
    Detector,
    Evaluation,
    Metric,
    Target,
    _MetricBenchmark,
    compute_mean,
    evaluate_dataset,
    make_metric,
)

_GREY = {"transform": transforms.convert_to_grey}
_PAPER = {"model": "paper-frontal"}
_RACES = (
    "Black", "East Asian", "Indian", "Latino_Hispanic", "Middle Eastern",
    "Southeast Asian", "White",
)  # fmt: skip
_SKIN_TONES = "I", "II", "III", "IV", "V", "VI", "I and II", "V and VI"
_ATTRIBUTES = {
    "blur": ("sharp", "blurred", "strongly blurred"),
    "occlusion": ("not occluded", "partly occluded", "heavily occluded"),
    "pose": ("typical pose", "atypical pose"),
}
_PORTRAIT_TRANSFORMS = {
    "unchanged": None,
    "cropped around the centre": transforms.crop_face,
    "rotated 40 degrees": transforms.rotate_40_degrees,
    "channels scaled": transforms.scale_channels,
    "red and blue swapped": transforms.swap_red_and_blue,
    "dark, with a white patch": transforms.darken_with_white_patch,
    "behind a cage": transforms.draw_cage,
    "behind a fence": transforms.draw_fence,
}


def _compute_log_ratio_recall(evaluation: Evaluation, false_alarms: float) -> float:
    return evaluation.rank_by_log_ratio().compute_recall_at(false_alarms)


def make_curve_metrics(
    label: str,
    dataset: str,
    *limits: float,
    function: Callable[..., float] = Evaluation.compute_recall_at,
    **options: Any,
) -> dict[str, Metric]:
    """Return the recall at each of `limits` false alarms."""
    return {
        f"{label}, at {limit}": make_metric(dataset, function, limit, **options)
        for limit in limits
    }


def _make_recall_metrics(
    label: str, dataset: str, *limits: float, **options: Any
) -> dict[str, Metric]:
    """Return the recall at `limits`, and the results at the default threshold."""
    metric = partial(make_metric, dataset, **options)
    return make_curve_metrics(label, dataset, *limits, **options) | {
        f"{label}, default threshold": metric(Evaluation.compute_recall),
        f"{label}, false alarm count": metric(Evaluation.count_false_alarms),
    }


def _make_paper_metrics(dataset: str, *limits: float) -> dict[str, Metric]:
    by_log_ratio = _PAPER | {"function": _compute_log_ratio_recall}
    return {
        **make_curve_metrics(dataset, dataset, *limits, **_PAPER),
        **make_curve_metrics(
            f"{dataset} by log_ratio", dataset, *limits, **by_log_ratio
        ),
    }


def _compute_yaw_sign_accuracy(evaluation: Evaluation) -> float:
    threshold = evaluation.find_threshold(25)
    return 100 * compute_mean(
        target.detections.faces[target.match_index].yaw * float(target.row["yaw"]) > 0
        for target in evaluation.targets
        if target.is_detected(threshold) and target.detections.faces
    )


class Recall(_MetricBenchmark):
    """Recall at a number of false alarms, and at the default threshold."""

    metrics = (
        _make_recall_metrics("WIDER FACE", "WIDER FACE", 80, 807)
        | _make_recall_metrics("WIDER FACE in grey", "WIDER FACE", 80, 807, **_GREY)
        | _make_recall_metrics("FDDB", "FDDB", 20, 200)
        | _make_recall_metrics("MAFA", "MAFA", 10, 50)
    )

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class AveragePrecision(_MetricBenchmark):
    """WIDER FACE's official average precision."""

    metrics = {
        f"{tier}, IoU {min_iou}{suffix}": make_metric(
            "WIDER FACE", Evaluation.compute_official_ap, tier, min_iou, **options
        )
        for suffix, options in {"": {}, ", min_size=12": {"min_size": 12}}.items()
        for min_iou in (0.5, 0.75)
        for tier in ("easy", "medium", "hard")
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


def _has_value(column: str, value: str, target: Target) -> bool:
    return target.row[column] == value


def _has_height(low: float, high: float, target: Target) -> bool:
    return low <= target.height < high


def _has_skin_tone(tones: list[str], target: Target) -> bool:
    is_clear = target.row["occlusion"] == "0" and target.row["blur"] != "2"
    return is_clear and target.height >= 32 and target.row["skin"] in tones


def _make_subgroup_metrics() -> dict[str, Metric]:
    groups = {}
    for race in _RACES:
        groups["FairFace", race] = partial(_has_value, "race", race)
    for tones in _SKIN_TONES:
        select = partial(_has_skin_tone, tones.split(" and "))
        groups["WIDER FACE", f"skin tone {tones}"] = select
    for low, high in (0, 32), (32, 48), (48, 96), (96, math.inf):
        groups["WIDER FACE", f"{low} to {high} px"] = partial(_has_height, low, high)
    for column, labels in _ATTRIBUTES.items():
        for value, label in enumerate(labels):
            groups["WIDER FACE", label] = partial(_has_value, column, str(value))
    return {
        f"{dataset}, {label}": make_metric(dataset, Evaluation.compute_recall, select)
        for (dataset, label), select in groups.items()
    }


class Subgroups(_MetricBenchmark):
    """Recall at the default threshold by race, skin tone, size and attribute."""

    metrics = _make_subgroup_metrics()

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class Robustness(_MetricBenchmark):
    """Recall at the default threshold on FDDB's single faces above 90 pixels."""

    metrics = {
        label: make_metric("portraits", Evaluation.compute_recall, transform=transform)
        for label, transform in _PORTRAIT_TRANSFORMS.items()
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


def _compute_false_alarm_rate(evaluation: Evaluation) -> float:
    return 100 * evaluation.count_false_alarms() / len(evaluation.results)


class FalseAlarms(_MetricBenchmark):
    """False alarms per 100 images at the default threshold."""

    unit = "per 100 images"
    metrics = {
        label: make_metric(dataset, _compute_false_alarm_rate, transform=transform)
        for label, dataset, transform in [
            ("pets", "pets", None),
            ("portraits", "portraits", None),
            ("portraits enlarged 6 times", "portraits", transforms.upscale_6_times),
            ("portraits blurred", "portraits", transforms.blur_image),
        ]
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class Yaw(_MetricBenchmark):
    """Recall on Pointing'04, whose squares a peer's box on a profile often misses."""

    metrics = {
        label: metric
        for name in ("yaw00", "yaw15", "yaw30", "yaw45", "profile")
        for label, metric in _make_recall_metrics(name, name, 1).items()
    } | {
        "profile, correct yaw sign": make_metric("profile", _compute_yaw_sign_accuracy)
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


def _compute_landmark_error(evaluation: Evaluation) -> float:
    return 100 * compute_mean(
        np.linalg.norm(
            detections.landmarks[match_index] - sample.landmarks[box_index], axis=1
        ).mean()
        / sample.heights[box_index]
        for sample, box_index, detections, match_index in evaluation.targets
        if match_index is not None
    )


class Landmarks(_MetricBenchmark):
    """The mean landmark error on HELEN, in percent of the box's side."""

    metrics = {
        label: make_metric("HELEN", _compute_landmark_error, **options)
        for label, options in {
            "original size": {},
            "face at 100 px": {"transform": transforms.downscale_face_to_100_px},
            "grey": _GREY,
            "any angle": {"transform": transforms.rotate_randomly, "max_tilt": 180},
        }.items()
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


def _summarize_bin(evaluation: Evaluation, bin_index: int, statistic: str) -> float:
    matches = np.concatenate(evaluation.matches)
    probabilities = np.array(
        [face.probability for _, result in evaluation.results for face in result.faces]
    )
    selected = (np.minimum(probabilities // 0.2, 4) == bin_index) & (matches != IGNORED)
    return {
        "mean probability": 100 * compute_mean(probabilities[selected]),
        "precision": 100 * compute_mean(matches[selected] >= 0),
        "detection count": selected.sum(),
    }[statistic]


class Calibration(_MetricBenchmark):
    """`Face.probability` against precision, in five equal bins."""

    metrics = {
        f"{dataset}, bin {index}, {statistic}": make_metric(
            dataset, _summarize_bin, index, statistic
        )
        for dataset in ("WIDER FACE", "FDDB")
        for index in range(5)
        for statistic in ("mean probability", "precision", "detection count")
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class CmuMit(_MetricBenchmark):
    """Recall on CMU+MIT, which is for reporting and never for tuning."""

    metrics = {
        **_make_recall_metrics("upright", "paper125", 1, 33, 88),
        **_make_recall_metrics("rotated", "rotated50", 10, max_tilt=180),
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


def _count_crop_detections(detector: Detector, exhaustive: bool) -> int:
    """Search around every fifth face of FDDB, at the log-ratio of 20 false alarms."""
    evaluation = evaluate_dataset(detector, "FDDB", None, **_PAPER)
    threshold = evaluation.rank_by_log_ratio().find_threshold(20)
    options = _PAPER | {"min_size": 48, "max_size": 70, "exhaustive": exhaustive}
    boxes = [(s, box) for s in read_dataset("FDDB") for box in s.boxes[s.heights >= 18]]
    count = 0
    for sample, box in boxes[::5]:
        (crop,) = sfb.extract_crops(sample.load().image, [box], margin=8)
        faces = sfb.detect_faces(crop, -math.inf, **options)
        count += any(face.log_ratio >= threshold for face in faces)
    return count


class Paper(_MetricBenchmark):
    """Recall of the paper's models. Pointing'04 uses the sizes of its table 3."""

    metrics = {
        **_make_paper_metrics("paper125", 1, 33, 88, math.inf),
        **_make_paper_metrics("mit20", 3, 12),
        **_make_paper_metrics("FDDB", 20, 200),
        **{
            f"{name}, at 1": make_metric(
                name,
                Evaluation.compute_recall_at,
                1,
                min_size=22,
                max_size=235,
                **_PAPER,
            )
            for name in ("yaw00", "yaw15", "yaw30")
        },
        **make_curve_metrics("profile", "profile", 25, model="paper-profile"),
        "profile, correct yaw sign": make_metric(
            "profile", _compute_yaw_sign_accuracy, model="paper-profile"
        ),
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class Pruning(_MetricBenchmark):
    """The faces that "paper-frontal" detects with and without its cascade."""

    unit = "faces"
    metrics = {
        "pruned": partial(_count_crop_detections, exhaustive=False),
        "exhaustive": partial(_count_crop_detections, exhaustive=True),
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


@cache
def _disable_alignment(detector: Detector) -> Detector:
    stages = tuple(
        replace(stage, max_correction=0) if hasattr(stage, "max_correction") else stage
        for stage in detector.model.stages
    )
    return Detector(model=replace(detector.model, stages=stages))


def _make_ablation_metrics() -> dict[str, Metric]:
    make_metrics = partial(make_curve_metrics, min_size=18)
    metrics = {}
    for label, options in {
        "complete": {},
        "grey": _GREY,
        "by log_ratio": {"function": _compute_log_ratio_recall},
        "frontal only": {"views": "frontal"},
        "upright only": {"max_tilt": 0},
    }.items():
        metrics |= make_metrics(label, "FDDB", 20, 200, **options)
    for label, metric in make_metrics("no alignment", "FDDB", 20, 200).items():
        metrics[label] = lambda detector, metric=metric: metric(
            _disable_alignment(detector)
        )
    return metrics


class Ablation(_MetricBenchmark):
    """Recall on FDDB from 18 pixels, with one feature of the model disabled."""

    metrics = _make_ablation_metrics()

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class LfwSubset:
    unit, timeout = "percent", 300

    def track_accuracy(self) -> float:
        """Classify scikit-image's 25-pixel crops, of which the first 100 are faces."""
        crops = ski.data.lfw_subset()
        is_face = [bool(sfb.detect_faces(crop, min_size=18)) for crop in crops]
        return 100 * float(np.mean(is_face == (np.arange(len(crops)) < 100)))
