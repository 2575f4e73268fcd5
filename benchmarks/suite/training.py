"""Cost and accuracy of models that are trained on little data."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import skimage as ski
from PIL import Image, ImageOps
from scipy import ndimage

import skfacebayes as sfb

from .datasets import Sample, read_dataset, resolve_path
from .evaluation import Detector, Metric, _MetricBenchmark, evaluate_samples

_STATISTICS = "seconds", "recall", "recall at 0", "false alarm count"

# The arguments of `fit_model`, and the test set.
type Task = tuple[tuple[Any, ...], list[Sample]]


def _make_samples(*annotations: sfb.Annotation) -> list[Sample]:
    return [Sample.from_annotation(annotation, []) for annotation in annotations]


def _load_coins() -> Task:
    """Segment the coins by watershed, and test on a mirrored, enlarged copy."""
    image = ski.data.coins()
    markers = (image < 30) + 2 * (image > 150)
    mask = ski.segmentation.watershed(ski.filters.sobel(image), markers) == 2
    regions = ski.measure.regionprops(ndimage.label(ndimage.binary_fill_holes(mask))[0])
    boxes = np.array([region.bbox for region in regions if region.area > 400])
    test_image, test_boxes = ski.transform.rescale(image[:, ::-1], 1.3), boxes * 1.3
    test_boxes[:, [1, 3]] = test_image.shape[1] - test_boxes[:, [3, 1]]
    test_set = _make_samples(sfb.Annotation(test_image, test_boxes))
    return ([sfb.Annotation(image, boxes)],), test_set


def _load_lfw_subset() -> Task:
    crops = ski.data.lfw_subset()
    astronaut = sfb.Annotation(ski.data.astronaut(), [(70, 175, 170, 275)])
    return (crops[:100], crops[100:]), _make_samples(astronaut)


def _load_cars() -> Task:
    directory = resolve_path("DATA/train/uiuc_cars")
    stacks = tuple(np.load(directory / f"{name}.npy") for name in ("cars", "noncars"))
    return stacks, read_dataset("cars")


def _annotate_eyes(portrait: sfb.Annotation) -> sfb.Annotation:
    """Rescale `portrait` to an eye distance of 60 pixels, and box each eye."""
    eyes = portrait.landmarks[0, :2] + 0.5
    scale = 60 / np.linalg.norm(eyes[0] - eyes[1])
    image = np.asarray(ImageOps.scale(Image.fromarray(portrait.read()), float(scale)))
    return sfb.Annotation(image, np.tile(eyes * scale, 2) + np.repeat([-20, 20], 2))


@cache
def _load_eyes() -> Task:
    training_set = sfb.read_boxes(resolve_path("PHOTOS/train.csv"))
    order = np.random.default_rng(0).permutation(len(training_set))
    portraits = [
        item
        for item in (training_set[index] for index in order)
        if "helen" in item.image.parts and item.ignore.tolist() == [False]
    ]
    annotations = [_annotate_eyes(portrait) for portrait in portraits[:75]]
    return (annotations[:15],), _make_samples(*annotations[15:])


@cache
def _run_task(load_task: Callable[[], Task], seed: int) -> dict[str, float]:
    arguments, test_set = load_task()
    start = time.perf_counter()
    detector = Detector(model=sfb.fit_model(*arguments, rng=seed, progress=False))
    seconds = time.perf_counter() - start
    evaluation = evaluate_samples(detector, test_set)
    recalls = evaluation.compute_recall(), evaluation.compute_recall_at(0)
    values = seconds, *recalls, evaluation.count_false_alarms()
    return dict(zip(_STATISTICS, values, strict=True))


def _make_task_metrics(
    label: str, load_task: Callable[[], Task], n_seeds: int
) -> dict[str, Metric]:
    return {
        f"{label}, seed {seed}, {name}": (
            lambda _, seed=seed, name=name: _run_task(load_task, seed)[name]
        )
        for seed in range(n_seeds)
        for name in _STATISTICS
    }


class SmallModels(_MetricBenchmark):
    """Training time, and recall and false alarms at the default threshold."""

    unit = "value"
    metrics = (
        _make_task_metrics("coins", _load_coins, 1)
        | _make_task_metrics("lfw_subset", _load_lfw_subset, 10)
        | _make_task_metrics("cars", _load_cars, 5)
        | _make_task_metrics("eyes", _load_eyes, 4)
    )

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


class Fitting:
    number, repeat, rounds, warmup_time = 1, 1, 1, 0

    def setup(self) -> None:
        self.crops, _ = _load_lfw_subset()

    def time_fit_model(self) -> None:
        sfb.fit_model(*self.crops, rng=0)

    def peakmem_fit_model(self) -> None:
        self.time_fit_model()
