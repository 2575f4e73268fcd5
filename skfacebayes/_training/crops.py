"""Extracting training crops from annotated images."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._detection.face import Faces, as_faces, get_window_box
from .._geometry.rotated_boxes import make_rotated_boxes
from .._image.planes import ImagePlanes
from .._image.pyramid import build_pyramid
from .._kernels import kernels
from .._utils.validation import check_number, require


def extract_crops(
    image: ArrayLike,
    boxes: Faces,
    shape: tuple[int, int] = (64, 64),
    *,
    margin: int = 0,
    tilts: ArrayLike | None = None,
    channel_axis: int | None = -1,
) -> np.ndarray:
    """Extract aligned greyscale crops for `fit_model`.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        A photograph.
    boxes : Face, box or iterable of them
        The objects, as detections or ``(min_row, min_col, max_row, max_col)``. A box
        with another aspect ratio than `shape` keeps its centre and its area.
    shape : (int, int), optional
        The rows and columns that each box becomes.
    margin : int, optional
        Pixels of context on each side; about 3/8 of the box makes the best models.
        Pass ``box=(margin, margin, margin + rows, margin + cols)`` to `fit_model`.
        Outside the photograph, its edge pixels are repeated.
    tilts : float or (n,) array_like, optional
        Each object's counter-clockwise tilt in degrees, which is undone. By default it
        is a `Face`'s own, and 0 for a plain box.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    (n, rows + 2 * margin, cols + 2 * margin) ndarray of uint8

    Examples
    --------
    >>> from skimage import data
    >>> extract_crops(data.astronaut(), [(70, 175, 170, 275)], margin=24).shape
    (1, 112, 112)
    """
    faces = as_faces(boxes, name="`boxes`")
    corners = np.reshape([get_window_box(face) for face in faces], (-1, 4))
    require(np.shape(shape) == (2,), f"`shape` must be rows and columns, not {shape!r}")
    for length in shape:
        check_number("shape", length, 1, 256, integer=True)
    check_number("margin", margin, 0, 96, integer=True)
    if tilts is None:
        tilts = [face.tilt for face in faces]
    angles = np.radians(np.asarray(tilts, float))
    require(
        angles.shape in ((), (len(corners),)) and np.isfinite(angles).all(),
        "`tilts` must be one angle, or one for each box",
    )
    planes = ImagePlanes(image, channel_axis)
    centres, sides = (
        (corners[:, :2] + corners[:, 2:]) / 2,
        corners[:, 2:] - corners[:, :2],
    )
    require(
        0 not in planes.shape
        and (corners[:, 2:] > 0).all()
        and (corners[:, :2] < planes.shape).all(),
        f"`boxes` must overlap the image, which has {planes.shape} rows and columns",
    )

    heights = np.sqrt(sides.prod(axis=1) * shape[0] / shape[1])
    windows = make_rotated_boxes(centres[:, 0], centres[:, 1], heights, angles)
    padded = shape[0] + 2 * margin, shape[1] + 2 * margin
    sampler, pyramid = kernels.WindowSampler(shape[0], *padded), build_pyramid(planes)
    crops = np.empty((len(windows), *padded), np.uint8)
    for indices in pyramid.iter_tiles(windows):
        crops[indices] = sampler.sample(pyramid.kernel, windows[indices])
    return crops
