"""Which detections to mask, and the mask's size. See `benchmarks/compare.py blur`.

Each table is interpolated linearly, and is constant beyond its ends.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .._detection.face import Face
from .._geometry.rotated_boxes import make_rotated_boxes
from .._model.stages import Overlap

SEARCH_DEFAULTS = {"min_size": 12, "max_tilt": 180}
CASCADE_MARGIN = 0.6  # lowers the cascade's thresholds, trading time for recall

# The minimum score of a box is the sum of the first three tables, capped at this
# value, plus the remaining tables.
MAX_BASE_SCORE = -0.4
SCORE_BY_SIZE = {12: -3.2, 24: -2.1, 40: -1.4}  # by box height in pixels
# By box height over the image's geometric mean side. A small box has many positions
# at which to be a false positive, and a large false positive spoils the image.
PENALTY_BY_RELATIVE_SIZE = {
    0.004: 2.5, 0.01: 0.7, 0.03: 0.0, 0.06: 0.0, 0.15: 1.6, 0.4: 5.0,
}  # fmt: skip
# By the number of confident faces, if there are any. Beside one or two, a low-scoring
# box is usually a hand.
PENALTY_BY_FACE_COUNT = {2: 0.9, 4: 0.0}
PENALTY_BY_TILT = {45: 0.0, 90: 4.6}  # by degrees from the image's dominant tilt
# By box height, if there is no confident face: tiny faces mostly occur in crowds.
ISOLATION_PENALTY_BY_SIZE = {16: 3.1, 32: 0.3, 100: 0.0}
# By the number of confident faces of half to twice the box's height.
PENALTY_BY_SIMILAR_COUNT = {0: 0.0, 1: -0.3, 4: -1.2}

UPRIGHT_PRIOR = 1.5  # keeps a low-scoring false positive from setting the dominant tilt
CONFIDENT_SCORE = 2.0
MIN_TRACK_SCORE = -0.5  # to start a track, which extends a mask to other frames
PAD_SECONDS = 0.25  # before a track's first detection, and after its last

# Looser than the detector's, since a half-occluded face needs its own mask.
DUPLICATE_OVERLAP = Overlap(iou_threshold=0.35, iom_threshold=0.85, max_tilt=180.0)
MASK_SCALE_BY_SIZE = {12: 1.9, 40: 1.8, 100: 1.75, 200: 1.6}  # mask side over box side


def _interpolate_table(
    table: Mapping[float, float] | Mapping[int, float], x: float
) -> float:
    return float(np.interp(x, list(table), list(table.values())))


def compute_candidate_threshold() -> float:
    """Return the score below which no box is ever selected."""
    tables = (
        SCORE_BY_SIZE,
        PENALTY_BY_RELATIVE_SIZE,
        PENALTY_BY_TILT,
        PENALTY_BY_SIMILAR_COUNT,
    )
    return sum(min(table.values()) for table in tables)


def compute_mask_scale(face: Face) -> float:
    """Return the side of the mask over the side of the box of `face`."""
    return _interpolate_table(MASK_SCALE_BY_SIZE, face.size[0])


def _compute_tilt_penalty(face: Face, dominant_tilt: float) -> float:
    difference = abs(math.remainder(face.tilt - dominant_tilt, 360))
    return _interpolate_table(PENALTY_BY_TILT, difference)


def compute_min_score(
    face: Face, shape: Sequence[int], dominant_tilt: float = 0, confident_count: int = 0
) -> float:
    """Return the minimum score of `face`, before the isolation or crowd term."""
    height = face.size[0]
    relative_size = height / math.sqrt(shape[0] * shape[1])
    score = _interpolate_table(SCORE_BY_SIZE, height)
    score += _interpolate_table(PENALTY_BY_RELATIVE_SIZE, relative_size)
    if confident_count:
        score += _interpolate_table(PENALTY_BY_FACE_COUNT, confident_count)
    return min(score, MAX_BASE_SCORE) + _compute_tilt_penalty(face, dominant_tilt)


def suppress_duplicates(faces: list[Face]) -> list[Face]:
    """Return `faces` without those that an earlier one overlaps."""
    if not faces:
        return []
    rows, cols, heights, widths = np.transpose(
        [face.centroid + face.size for face in faces]
    )
    cluster_indices = DUPLICATE_OVERLAP.assign_clusters(
        make_rotated_boxes(rows, cols, heights), widths[0] / heights[0]
    )
    return [face for index, face in enumerate(faces) if cluster_indices[index] == index]


def _find_likely_faces(candidates: list[Face]) -> list[Face]:
    return suppress_duplicates([face for face in candidates if face.score > 0])


def estimate_dominant_tilt(candidates: list[Face]) -> int:
    """Return the multiple of 90 degrees with the highest total of positive scores."""
    votes = np.array([UPRIGHT_PRIOR, 0, 0, 0])
    for face in _find_likely_faces(candidates):
        votes[round(face.tilt / 90) % 4] += face.score
    return 90 * int(votes.argmax())


def select_faces(candidates: list[Face], shape: Sequence[int]) -> list[Face]:
    """Return the faces to mask in an image of `shape`, by descending score.

    `candidates` is sorted likewise, and may hold one face at several tilts.
    """
    tilt = estimate_dominant_tilt(candidates)
    confident_heights = np.sort(
        [
            face.size[0]
            for face in _find_likely_faces(candidates)
            if face.score >= CONFIDENT_SCORE
        ]
    )

    def is_selected(face: Face) -> bool:
        height, confident_count = face.size[0], len(confident_heights)
        if confident_count:
            start, stop = confident_heights.searchsorted([height / 2, height * 2])
            penalty = _interpolate_table(PENALTY_BY_SIMILAR_COUNT, int(stop - start))
        else:
            penalty = _interpolate_table(ISOLATION_PENALTY_BY_SIZE, height)
        min_score = compute_min_score(face, shape, tilt, confident_count)
        return face.score >= min_score + penalty

    selected = sorted(
        filter(is_selected, candidates),
        key=lambda face: _compute_tilt_penalty(face, tilt) - face.score,
    )
    return sorted(suppress_duplicates(selected), key=lambda face: -face.score)
