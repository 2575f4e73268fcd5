"""Finding the faces to mask in an image or a video, according to `policy`."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._detection.detect import detect_candidates, detect_faces
from .._detection.face import Face
from .._image.arrays import (
    get_image_shape,
    load_array,
    move_channels_last,
    validate_image,
)
from .._tracking.tracking import (
    FRAME_RATE,
    MAX_GAP,
    MIN_MARGIN,
    Detection,
    LostTrack,
    TimedFrames,
    Tracker,
    detect_with_margins,
    run_tracker,
)
from . import policy


def _apply_defaults(search: dict[str, Any]) -> dict[str, Any]:
    explicit = {name: value for name, value in search.items() if value is not None}
    defaults = policy.SEARCH_DEFAULTS
    min_size = min(defaults["min_size"], explicit.get("max_size", math.inf))
    return search | defaults | {"min_size": min_size} | explicit


def find_candidates_to_blur(
    image: ArrayLike, threshold: float, **search: Any
) -> list[Face]:
    """Detect with lower cascade thresholds, keeping each tilt of a face.

    Otherwise a false positive at another tilt could suppress a low-scoring face.
    """
    return detect_candidates(
        image,
        threshold,
        cascade_margin=policy.CASCADE_MARGIN,
        duplicate_overlap=replace(policy.DUPLICATE_OVERLAP, max_tilt=60.0),
        **search,
    )


def _iter_alpha_renderings(image: Any, axis: int | None) -> Iterator[np.ndarray]:
    """Yield the greyscale images in which a varying alpha channel can show a face."""
    if axis is None or image.shape[axis] not in (2, 4):
        return
    pixels = move_channels_last(np.ma.filled(load_array(image), 0), axis)
    alpha = np.nan_to_num(pixels[..., -1].astype(np.float32))
    if not alpha.size or alpha.min() == alpha.max():
        return
    grey = np.nan_to_num(pixels[..., :-1].mean(axis=-1, dtype=np.float32))
    white = max(grey.max(), alpha.max())
    opacity = alpha / np.abs(alpha).max()
    yield opacity
    yield 1 - opacity
    yield opacity * grey  # composited on black
    yield opacity * grey + (1 - opacity) * white


def find_faces_to_blur(
    image: ArrayLike, threshold: float | None = None, **search: Any
) -> list[Face]:
    """Find the faces to mask in an image, as ``detect --blur`` does.

    This searches from 12 pixels and at every tilt, which takes many times as long as
    `detect_faces` does by default. It keeps faces with a probability below one half,
    but requires a higher score of a tiny box, and of one whose tilt differs from that
    of the other faces.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        An image in any orientation. If it has an alpha channel, that channel and the
        composites on black and on white are searched too.
    threshold : float, optional
        A single minimum score for all sizes and tilts, instead of those rules.
    **search
        Keyword arguments of `detect_faces`.

    Returns
    -------
    list of Face
        By descending score, for `blur_faces`. Some faces can still be missed.

    Examples
    --------
    >>> from skimage import data
    >>> upside_down = data.astronaut()[255::-1, 350:100:-1]
    >>> abs(find_faces_to_blur(upside_down)[0].tilt) > 160
    True
    """
    array, axis = validate_image(image, search.get("channel_axis", -1))
    shape = get_image_shape(array, axis)
    search = _apply_defaults(search) | {"channel_axis": axis}

    def find_faces(rendering: ArrayLike) -> list[Face]:
        if threshold is not None:
            return detect_faces(rendering, threshold, **search)
        min_score = policy.compute_candidate_threshold()
        candidates = find_candidates_to_blur(rendering, min_score, **search)
        return policy.select_faces(candidates, shape)

    faces = find_faces(array)
    for rendering in _iter_alpha_renderings(array, axis):
        faces += _exclude_duplicates(find_faces(rendering), faces)
    return sorted(faces, key=lambda face: -face.score)


def _exclude_duplicates(faces: list[Face], preferred: list[Face]) -> list[Face]:
    """Return those of `faces` that overlap no earlier one and none of `preferred`."""
    known = set(preferred)
    unique = policy.suppress_duplicates(preferred + faces)
    return [face for face in unique if face not in known]


def _detect_by_policy(frame: ArrayLike, **search: Any) -> list[Detection]:
    """Return the faces of `find_faces_to_blur` as mandatory, and others for tracks."""
    shape = get_image_shape(frame, search["channel_axis"])
    threshold = policy.compute_candidate_threshold()
    candidates = find_candidates_to_blur(frame, threshold, **search)
    tilt = policy.estimate_dominant_tilt(candidates)

    def compute_margin(face: Face) -> float:
        min_score = policy.compute_min_score(face, shape, tilt)
        return face.score - max(min_score, policy.MIN_TRACK_SCORE)

    selected = policy.select_faces(candidates, shape)
    trackable = [face for face in candidates if compute_margin(face) >= MIN_MARGIN]
    return [
        *(Detection(face, compute_margin(face), True) for face in selected),
        *(
            Detection(face, compute_margin(face))
            for face in _exclude_duplicates(trackable, selected)
        ),
    ]


def _detect_by_threshold(frame: ArrayLike, **search: Any) -> list[Detection]:
    return [
        Detection(face, margin, is_mandatory=margin >= 0)
        for face, margin, _ in detect_with_margins(frame, **search)
    ]


def track_faces_to_blur(
    frames: TimedFrames,
    threshold: float | None = None,
    *,
    on_track_lost: Callable[[LostTrack], None] | None = None,
    workers: int | None = None,
    **search: Any,
) -> Generator[list[Face]]:
    """Yield the faces to mask in each frame.

    They cover those that `find_faces_to_blur` returns for the frame, and tracks add
    the frames in which a face is missed. A face with no track has `Face.track` None.
    """
    search = _apply_defaults(search)
    if threshold is None:
        detector = partial(_detect_by_policy, **search)
    else:
        detector = partial(_detect_by_threshold, threshold=threshold, **search)
    pad = FRAME_RATE * policy.PAD_SECONDS
    # The box of a low-scoring detection often bounds only part of the face.
    tracker = Tracker(
        MAX_GAP + pad, MAX_GAP, pad, expand_boxes=True, on_track_lost=on_track_lost
    )
    return run_tracker(tracker, frames, detector, workers)
