"""Hard-negative mining: collecting the candidates that the stages so far accept."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .._geometry.boxes import compute_iou
from .._geometry.rotated_boxes import (
    CANDIDATE,
    ROTATED_BOX,
    WINDOW_GRID,
    compute_corrections,
    concatenate_records,
    to_axis_aligned,
)
from .._model.model import FaceModel
from .._model.options import SearchOptions
from .._model.stages import CascadeStage
from .._model.stages.base import run_stages
from .._utils.parallel import map_ordered
from .context import TrainingContext
from .dataset import BackgroundSet, FaceSet, group_by_image

_JOB_PIXELS = 4e6
# The `min_size` of each round, relative to the model's. Large windows are rare, but
# have detail that small ones lack; tiny ones resemble upscaled and blurred images.
_SIZE_RATIOS = 1.0, 0.2, 1.5, 0.55, 2.4, 1.15, 0.35, 1.9
_MAX_ROUNDS = 24
_THRESHOLD_MARGIN = 1.0  # of the last cascade stage
_MIN_PROPOSAL_IOU = 0.35
_MAX_PROPOSAL_TILT_ERROR = np.radians(50)


class PositiveProposals(NamedTuple):
    """The mined candidates that lie on each face of a `FaceSet`."""

    candidates: np.ndarray  # sorted by face
    offsets: np.ndarray  # (n_faces + 1,): the first candidate of each face

    @classmethod
    def match(cls, candidates: np.ndarray, faces: FaceSet, aspect: float) -> Self:
        """Assign each of `candidates` to the face that it overlaps most, if any."""
        boxes, matches = candidates["box"], np.full(len(candidates), -1)
        corners, targets = (to_axis_aligned(b, aspect) for b in (boxes, faces.boxes))
        faces_by_image = dict(group_by_image(faces.boxes))
        for image, indices in group_by_image(boxes):
            if (face_indices := faces_by_image.get(image)) is not None:
                iou = compute_iou(corners[indices, None], targets[face_indices])
                is_match = iou.max(axis=1) >= _MIN_PROPOSAL_IOU
                matches[indices[is_match]] = face_indices[iou.argmax(axis=1)[is_match]]
        tilt_errors = compute_corrections(faces.boxes.take(matches), boxes)[:, 3]
        matches[np.abs(tilt_errors) > _MAX_PROPOSAL_TILT_ERROR] = -1
        order = matches.argsort(kind="stable")[np.count_nonzero(matches < 0) :]
        offsets = matches[order].searchsorted(np.arange(len(faces) + 1))
        return cls(candidates.take(order), offsets)

    def sample(
        self, faces: np.ndarray, probability: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Select with `probability` each of the indices `faces` that has proposals.

        Return the selected positions in `faces`, and one proposal for each.
        """
        counts = self.offsets[faces + 1] - self.offsets[faces]
        (selected,) = np.nonzero((counts > 0) & (rng.random(len(faces)) < probability))
        indices = self.offsets[faces[selected]] + rng.integers(counts[selected])
        return selected, self.candidates.take(indices)


class MinedWindows(NamedTuple):
    """The training windows of the next stage."""

    negatives: np.ndarray  # rotated boxes
    negative_yaws: np.ndarray  # as the cascade classified them
    positives: PositiveProposals


def _plan_jobs(
    model: FaceModel,
    backgrounds: BackgroundSet,
    options: SearchOptions,
    rotation: float,
) -> Iterator[np.ndarray]:
    """Yield the window grids of a few images at a time."""
    images = np.unique(backgrounds.images)
    shapes = backgrounds.pyramid.shapes[images]
    jobs = shapes.prod(axis=1).cumsum() // _JOB_PIXELS
    for job in np.split(np.arange(len(images)), np.flatnonzero(np.diff(jobs)) + 1):
        grids = (
            model.sliding_window.plan_grids(shape, options, image, rotation)
            for shape, image in zip(
                shapes[job].tolist(), images[job].tolist(), strict=True
            )
        )
        yield concatenate_records(grids, WINDOW_GRID)


def search_backgrounds(
    model: FaceModel,
    backgrounds: BackgroundSet,
    workers: int,
    min_size: float | None = None,
    rotation: float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the false alarms of `model`, and its other candidates."""
    options = model.make_options()
    options = replace(options, min_size=min_size or options.min_size)

    def search_grids(grids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        candidates = run_stages(model.stages, grids, backgrounds.pyramid, options)
        is_negative = backgrounds.is_negative(candidates["box"], model.aspect)
        return candidates.compress(is_negative), candidates.compress(~is_negative)

    jobs = _plan_jobs(model, backgrounds, options, rotation)
    negatives, others = zip(*map_ordered(search_grids, jobs, workers), strict=True)
    return (
        concatenate_records(negatives, CANDIDATE),
        concatenate_records(others, CANDIDATE),
    )


def _relax_last_threshold(model: FaceModel) -> FaceModel:
    for stage in model.find_stages(CascadeStage)[-1:]:
        if stage.threshold is not None:
            relaxed = replace(stage, threshold=stage.threshold - _THRESHOLD_MARGIN)
            model = model.replace_stage(stage, relaxed)
    return model


def mine_windows(context: TrainingContext, model: FaceModel, n: int) -> MinedWindows:
    """Collect about `n` false alarms of `model`, in rounds with different grids."""
    context.progress.start_step("false alarms")
    backgrounds, rng = context.backgrounds, context.rng
    model, negatives, others = _relax_last_threshold(model), [], []
    for index in range(_MAX_ROUNDS):
        ratio = _SIZE_RATIOS[index % len(_SIZE_RATIOS)] * rng.uniform(0.9, 1.1)
        # Small windows are numerous, so they need a smaller fraction of the regions.
        order = rng.permutation(len(backgrounds.images))
        fraction = min(ratio**2.5, 1) * min(n / 250 / backgrounds.megapixels, 1)
        subset = backgrounds.take(np.sort(order[: math.ceil(fraction * len(order))]))
        # A second cycle means too little background, which rotation makes up for.
        is_repeat = index >= len(_SIZE_RATIOS)
        rotation = rng.uniform(-np.pi, np.pi) if is_repeat else rng.normal(0, 0.12)
        false_alarms, remaining = search_backgrounds(
            model, subset, context.workers, model.min_size * ratio, rotation
        )
        others.append(remaining)
        kept = np.sort(rng.permutation(len(false_alarms))[: n // 3])
        negatives.append(false_alarms.take(kept))
        context.progress.advance(len(kept) / n)
        if sum(map(len, negatives)) >= n and index >= 3:
            break
    hard = concatenate_records(negatives, CANDIDATE)
    # Random windows constrain the predictor where the cascade is confident.
    easy = context.sample_negatives(len(hard) // 40 + 2000)
    proposals = concatenate_records(others, CANDIDATE)
    hard_yaws: np.ndarray = model.yaws[hard["view"]]
    return MinedWindows(
        negatives=concatenate_records([hard["box"], easy], ROTATED_BOX),
        negative_yaws=np.append(hard_yaws, np.zeros(len(easy))),
        positives=PositiveProposals.match(proposals, context.faces, model.aspect),
    )
