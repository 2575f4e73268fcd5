"""Detecting the faces in an image."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._geometry.boxes import round_box
from .._image.planes import ImagePlanes
from .._image.pyramid import build_pyramid
from .._model.model import FaceModel, as_model
from .._model.options import SearchOptions
from .._model.stages.base import run_stages
from .._utils.parallel import share_thread_pool
from .face import Face


def detect_faces(
    image: ArrayLike,
    threshold: float = 0.0,
    *,
    model: FaceModel | str = "default",
    views: str | Iterable[str] | None = None,
    max_tilt: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    exhaustive: bool = False,
    channel_axis: int | None = -1,
    workers: int | None = None,
) -> list[Face]:
    """Detect the faces in an image, after Schneiderman and Kanade [1]_.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        Greyscale or RGB, of any dtype and range; alpha is ignored. A Pillow image works
        too. Memory-mapped, Zarr and Dask arrays are read a block at a time.
    threshold : float, optional
        The minimum `Face.score`, which is a log-odds: 0 keeps what is more likely a
        face than not. Raising it only removes faces; ``-np.inf`` keeps every
        candidate.
    model : FaceModel or {"default", "paper-frontal", "paper-profile"}, optional
        The detector. It provides the defaults for options that are None.
    views : {"frontal", "half", "profile"} or iterable of them, optional
        The out-of-plane rotations to search. The default model searches all.
    max_tilt : float, optional
        The in-plane rotation to search, in degrees each way: from 0 to 180. The default
        model searches to 45, which its upright windows cover.
    min_size, max_size : float, optional
        Limits on the window's height in pixels, at least 12. Time falls with the square
        of `min_size`. Without one, the default model searches from 20, and gives lower
        scores to any smaller faces that it detects.
    exhaustive : bool, optional
        Ignore the thresholds of the cascade. The paper's models then score every
        window. The default model scores the local maxima of its sliding-window stage,
        about one window in fifteen. This is up to a thousand times slower, and its
        memory grows with the image.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.
    workers : int, optional
        The number of threads; by default, as many as the process may use. The
        result does not depend on it.

    Returns
    -------
    list of Face
        Sorted by descending score.

    References
    ----------
    .. [1] H. Schneiderman and T. Kanade, "Probabilistic modeling of local appearance
           and spatial relationships for object recognition", CVPR 1998.

    Examples
    --------
    >>> from skimage import data
    >>> image = data.astronaut()
    >>> (face,) = detect_faces(image)
    >>> face.view
    'frontal'
    >>> image[face.slice].shape[:2] == face.extent
    True
    """
    return detect_candidates(
        image,
        threshold,
        model=model,
        channel_axis=channel_axis,
        views=views,
        max_tilt=max_tilt,
        min_size=min_size,
        max_size=max_size,
        exhaustive=exhaustive,
        workers=workers,
    )


def detect_candidates(
    image: ArrayLike,
    threshold: float,
    *,
    model: FaceModel | str = "default",
    channel_axis: int | None = -1,
    workers: int | None = None,
    **options: Any,
) -> list[Face]:
    """Detect faces with any of the `options` of `FaceModel.make_options`."""
    model = as_model(model)
    search = model.make_options(threshold, workers=workers, **options)
    return run_model(model, image, search, channel_axis)


def run_model(
    model: FaceModel,
    image: ArrayLike,
    options: SearchOptions,
    channel_axis: int | None = -1,
) -> list[Face]:
    """Run the stages of `model` on `image`."""
    with share_thread_pool(options.workers):
        planes = ImagePlanes(image, channel_axis, options.workers)
        if 0 in planes.shape:
            return []
        pyramid = build_pyramid(planes, model.colour)  # also rejects NaN pixels
        if planes.is_constant:
            return []
        grids = model.sliding_window.plan_grids(planes.shape, options)
        detections = run_stages(model.stages, grids, pyramid, options)
    return _make_faces(model, detections, planes.shape)


def _make_faces(
    model: FaceModel, detections: np.ndarray, shape: tuple[int, int]
) -> list[Face]:
    faces, yaws, names = [], model.yaws.tolist(), detections.dtype.names or ()
    for values in detections.tolist():
        fields = dict(zip(names, values, strict=True))
        _, row, col, height, window_tilt, _ = fields["box"]
        width, points = height * model.aspect, fields.get("landmarks")
        window = row - height / 2, col - width / 2, row + height / 2, col + width / 2
        if (tight_box := fields.get("tight_box")) is not None:
            tight_box = tuple(tight_box.tolist())
        if points is not None:
            points = tuple([(p.real - 0.5, p.imag - 0.5) for p in points.tolist()])
        face = Face(
            centroid=(row - 0.5, col - 0.5),
            size=(height, width),
            bbox=round_box(tight_box or window, shape),
            view=model.view_names[fields["view"]],
            yaw=float(yaws[fields["view"]]),
            tilt=math.remainder(math.degrees(fields.get("tilt", window_tilt)), 360),
            score=fields["score"],
            probability=(1 + math.tanh(fields["score"] / 2)) / 2,
            log_ratio=fields["log_ratio"],
            landmarks=points,
            window_tilt=math.remainder(math.degrees(window_tilt), 360),
            tight_box=tight_box,
        )
        faces.append(face)
    return faces
