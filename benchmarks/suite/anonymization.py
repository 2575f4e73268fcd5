"""Recall, stray coverage and cost of anonymization, in images and in video."""

# ruff: noqa: RUF012 (asv is configured by class attributes)

import contextlib
import io
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from skfacebayes._anonymize.search import track_faces_to_blur
from skfacebayes._cli import main
from skfacebayes._geometry.boxes import intersects_image

from .datasets import MissingDataError, Sample, read_dataset
from .evaluation import (
    Detector,
    _MetricBenchmark,
    compute_blur_mask,
    compute_mean,
    map_samples,
)
from .transforms import make_rng, rescale

_MIN_COVERAGE = 0.9  # of the box of a face that counts as masked
_FRAME_RATE = 30
_NOISE_SIGMA = 6
_VIEW_FRACTION = 0.8  # of the sides of the image that a clip pans over


def _are_masked(mask: np.ndarray, boxes: np.ndarray) -> list[bool]:
    corners = np.rint(boxes).astype(int).clip(0)
    regions = (mask[top:bottom, left:right] for top, left, bottom, right in corners)
    return [region.sum() >= _MIN_COVERAGE * region.size for region in regions]


@cache
def _evaluate_masks(detector: Detector, dataset: str, scale: int) -> dict[str, float]:
    """Anonymize each image; those of FDDB are rotated by random quarter turns."""

    def evaluate_mask(sample: Sample) -> dict[str, list]:
        quarter_turns = make_rng(sample).integers(4) if dataset == "FDDB" else 0
        image, boxes, ignore, *_ = rescale(sample, scale)
        mask = detector.mask_faces(image, quarter_turns)
        visible = [box for box in boxes if intersects_image(box, mask.shape)]
        background = ~compute_blur_mask(mask.shape, visible, enlarge=2)
        sizes = (boxes[:, 2:] - boxes[:, :2]).mean(axis=1)
        is_small = ignore & (sizes >= 12) & (sizes < 24)
        return {
            "masked from 40 px": _are_masked(mask, boxes[~ignore & (sizes >= 40)]),
            "masked from 24 px": _are_masked(mask, boxes[~ignore]),
            "masked from 12 to 24 px": _are_masked(mask, boxes[is_small]),
            "stray coverage": [mask[background].sum() / max(background.sum(), 1)],
        }

    values = defaultdict(list)
    for result in map_samples(evaluate_mask, read_dataset(dataset), detector):
        for statistic, items in result.items():
            values[statistic] += items
    return {statistic: 100 * compute_mean(values[statistic]) for statistic in values}


def _get_statistic(dataset: str, scale: int, name: str, detector: Detector) -> float:
    return _evaluate_masks(detector, dataset, scale)[name]


class Masking(_MetricBenchmark):
    """Faces masked, and the area masked outside every box enlarged twice."""

    metrics = {
        f"{dataset} x{scale}, {name}": partial(_get_statistic, dataset, scale, name)
        for dataset, scale, names in [
            ("FDDB", 1, ["masked from 40 px"]),
            ("FDDB", 4, ["masked from 40 px"]),
            ("WIDER FACE", 1, ["masked from 24 px", "masked from 12 to 24 px"]),
        ]
        for name in (*names, "stray coverage")
    }

    def setup_cache(self) -> dict[str, float]:
        return self.compute_metrics()


def _pan_over_image(
    image: np.ndarray, n_frames: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the origin and the noisy pixels of a view that moves across `image`."""
    shape = 2 * np.rint(np.multiply(image.shape[:2], _VIEW_FRACTION / 2)).astype(int)
    centre = (image.shape[:2] - shape) / 2
    travel = centre * rng.uniform(0.3, 1, 2) * rng.choice([-1, 1], 2)
    for origin in np.linspace(centre - travel, centre + travel, n_frames).astype(int):
        view = image[origin[0] :, origin[1] :][: shape[0], : shape[1]]
        noisy = view + _NOISE_SIGMA * rng.standard_normal(view.shape, np.float32)
        yield origin, np.rint(noisy).clip(0, 255).astype(np.uint8)


class VideoMasking:
    unit, timeout = "percent", 3600

    def setup(self) -> None:
        self.samples = read_dataset("WIDER FACE")[::20]

    def track_masked_faces(self) -> float:
        """Pan over photographs, and count each visible face in each frame."""
        is_masked = []
        for sample in self.samples:
            pan = _pan_over_image(sample.load().image, 45, make_rng(sample))
            origins, frames = zip(*pan, strict=True)
            timed = ((index / _FRAME_RATE, frame) for index, frame in enumerate(frames))
            shape = frames[0].shape[:2]
            for origin, faces in zip(origins, track_faces_to_blur(timed), strict=True):
                boxes = sample.boxes[~sample.ignore] - np.tile(origin, 2)
                is_visible = ((boxes[:, :2] >= 0) & (boxes[:, 2:] <= shape)).all(axis=1)
                mask = compute_blur_mask(shape, faces)
                is_masked += _are_masked(mask, boxes[is_visible])
        return round(100 * compute_mean(is_masked), 3)


def _generate_720p_frames(samples: list[Sample], n_frames: int) -> Iterator[np.ndarray]:
    rng, shot_length = np.random.default_rng(0), 90
    for start in range(0, n_frames, shot_length):
        image = Image.fromarray(samples[rng.integers(len(samples))].load().image)
        image = np.asarray(ImageOps.fit(image, (1600, 900)))
        pan = _pan_over_image(image, min(n_frames - start, shot_length), rng)
        yield from (frame for _, frame in pan)


def _write_video(path: str, frames: Iterable[np.ndarray]) -> None:
    import av

    with av.open(path, "w") as container:
        options = {"crf": "28", "preset": "veryfast"}
        stream = container.add_stream("libx264", _FRAME_RATE, options)
        stream.cctx.height, stream.cctx.width = 720, 1280
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


class VideoCommand:
    """``detect --blur`` on 720p video of crowds, on all cores."""

    params, param_names = [[100, 1000]], ("n_frames",)
    number, repeat, rounds, warmup_time, timeout = 1, 1, 1, 0, 1800

    def setup_cache(self) -> None:
        with contextlib.suppress(MissingDataError):
            for n_frames in self.params[0]:
                frames = _generate_720p_frames(read_dataset("WIDER FACE"), n_frames)
                _write_video(f"{n_frames}.mp4", frames)

    def setup(self, n_frames: int) -> None:
        if not Path(f"{n_frames}.mp4").exists():
            raise NotImplementedError

    def time_blur(self, n_frames: int) -> None:
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.redirect_stdout(io.StringIO()),
        ):
            output = f"{directory}/copies"  # the review file is written beside it
            assert main(["detect", f"{n_frames}.mp4", "--blur", output]) == 0

    def peakmem_blur(self, n_frames: int) -> None:
        self.time_blur(n_frames)
