"""Crop faces to a common size and alignment."""

from __future__ import annotations

import cmath
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._image.arrays import (
    cast_to_dtype,
    get_image_shape,
    load_array,
    move_channels_last,
    validate_image,
)
from .._utils.validation import check_number, require
from .face import Face, Faces, as_faces

if TYPE_CHECKING:
    from skimage.transform import SimilarityTransform

MARGIN = 0.25
_MAX_SIDE = 2**14
_MODES = "constant", "edge"
_ARCFACE_SIDE = 112
_ARCFACE_LANDMARKS = (
    (51.6963, 38.2946), (51.5014, 73.5318), (71.7366, 56.0252),
    (92.3655, 41.5493), (92.2041, 70.7299),
)  # fmt: skip
# The box of a face with those landmarks.
_ARCFACE_BOX_SIDE, _ARCFACE_BOX_CENTRE = 95, (63, 56)
# InsightFace's second layout shifts the template right in a larger square.
_ARCFACE_WIDE_SIDE, _ARCFACE_WIDE_SHIFT = 128, 8


def _to_complex(points: ArrayLike) -> Any:
    """Convert (row, col) to x + iy, in which a similarity is a product and a sum."""
    return np.asarray(points) @ (1j, 1)


def _fit_template(face: Face) -> tuple[complex, complex]:
    """Return the `scale` and `offset` that map the ArcFace template onto `face`."""
    if face.landmarks is None:
        tilt = math.radians(face.tilt)
        scale = cmath.rect(np.mean(face.size) / _ARCFACE_BOX_SIDE, -tilt)
        centre, template_centre = _to_complex([face.centroid, _ARCFACE_BOX_CENTRE])
        return scale, centre - scale * template_centre
    require(
        np.shape(face.landmarks) == (5, 2) and np.ptp(face.landmarks, axis=0).any(),
        f'align="arcface" needs five distinct landmarks, not {face.landmarks}',
    )
    landmarks, template = _to_complex([face.landmarks, _ARCFACE_LANDMARKS])
    # Like InsightFace, minimize the squared error in the crop, not in the image.
    centred = landmarks - landmarks.mean()
    scale = np.vdot(centred, centred) / np.vdot(centred, template)
    return scale, landmarks.mean() - scale * template.mean()


def _locate_crop_in_template(shape: tuple[int, int]) -> tuple[float, complex]:
    """Return the pixel size and the centre of a crop, in template coordinates."""
    side = max(shape)
    centre = (side - 1) / 2 * (1 + 1j)
    # InsightFace scales the template about the centre of the first pixel.
    if shape[0] == shape[1] and side % _ARCFACE_SIDE == 0:
        return _ARCFACE_SIDE / side, centre * _ARCFACE_SIDE / side
    if shape[0] == shape[1] and side % _ARCFACE_WIDE_SIDE == 0:
        pixel_size = _ARCFACE_WIDE_SIDE / side
        return pixel_size, centre * pixel_size - _ARCFACE_WIDE_SHIFT
    return _ARCFACE_SIDE / side, (_ARCFACE_SIDE - 1) / 2 * (1 + 1j)


def check_framing(
    shape: tuple[int, int], margin: float | None, align: bool | str
) -> float:
    """Validate the geometry of a crop, and return `margin` or its default."""
    require(np.shape(shape) == (2,), f"`shape` must be rows and columns, not {shape!r}")
    for length in shape:
        check_number("shape", length, 1, _MAX_SIDE, integer=True)
    require(
        align in (True, False, "arcface"),
        f'`align` must be True, False or "arcface", not {align!r}',
    )
    if margin is None:
        margin = 0 if align == "arcface" else MARGIN
    check_number("margin", margin, -0.4, 10)
    return margin


def crop_transforms(
    faces: Faces,
    shape: tuple[int, int] = (112, 112),
    *,
    margin: float | None = None,
    align: bool | str = True,
) -> list[SimilarityTransform]:
    """Return the transform of each crop of `crop_faces` with the same arguments.

    Returns
    -------
    list of skimage.transform.SimilarityTransform
        Each maps the crop's ``(col, row)`` to the image's, as `skimage.transform.warp`
        expects. Its ``inverse`` maps points such as landmarks into the crop.

    Examples
    --------
    >>> (transform,) = crop_transforms([(10, 20, 50, 60)], (40, 40), margin=0)
    >>> transform([(0, 0)]).tolist()
    [[20.0, 10.0]]
    """
    from skimage.transform import SimilarityTransform  # slow to import

    margin = check_framing(shape, margin, align)
    transforms = []
    for face in as_faces(faces):
        # `step` is the displacement in the image of one column of the crop.
        if align == "arcface":
            scale, offset = _fit_template(face)
            pixel_size, template_centre = _locate_crop_in_template(shape)
            step, centre = scale * pixel_size, scale * template_centre + offset
        else:
            tilt = math.radians(face.tilt) if align else 0
            step = cmath.rect(max(np.divide(face.size, shape)), -tilt)
            centre = _to_complex(face.centroid)
        step *= 1 + 2 * margin
        origin = centre - step * _to_complex(np.subtract(shape, 1) / 2)
        matrix = [
            [step.real, -step.imag, origin.real],
            [step.imag, step.real, origin.imag],
        ]
        transforms.append(SimilarityTransform(np.array([*matrix, [0, 0, 1]])))
    return transforms


def _average_blocks(pixels: np.ndarray, side: int) -> np.ndarray:
    """Downscale by the integer factor `side`, without a float copy of `pixels`."""
    for _ in range(2):
        starts = range(0, len(pixels), side)
        means = [pixels[i : i + side].mean(axis=0, dtype=float) for i in starts]
        pixels = np.stack(means, axis=1)
    return pixels


def _resample_region(
    image: Any, axis: int | None, points: np.ndarray, step: float
) -> np.ndarray:
    """Sample `image` with anti-aliasing at (2, rows, cols) `points`, `step` apart."""
    from scipy import ndimage  # slow to import

    support = 2 * step + 2
    bounds = points.min(axis=(1, 2)) - support, points.max(axis=(1, 2)) + support + 1
    starts, stops = np.clip(bounds, 0, get_image_shape(image, axis)).astype(int)
    region = list(map(slice, starts.tolist(), stops.tolist(), strict=True))
    if axis is not None:
        region.insert(axis, slice(None))
    pixels = np.ma.filled(load_array(image[tuple(region)]), 0)
    pixels = move_channels_last(pixels, axis)

    # A wide Gaussian is slow, so block averaging does most of a large reduction.
    factor = max(int(step / 3), 1)
    pixels = _average_blocks(pixels, factor) if factor > 1 else pixels.astype(float)
    sigma = math.sqrt(max((step / factor) ** 2 - 1, 0)) / 2
    smoothed = ndimage.gaussian_filter(pixels, (sigma, sigma, 0), mode="nearest")
    coordinates = (points - starts[:, None, None] + 0.5) / factor - 0.5
    return np.dstack(
        [
            ndimage.map_coordinates(channel, coordinates, order=1, mode="nearest")
            for channel in np.moveaxis(smoothed, -1, 0)
        ]
    )


def crop_faces(
    image: ArrayLike,
    faces: Faces,
    shape: tuple[int, int] = (112, 112),
    *,
    margin: float | None = None,
    align: bool | str = True,
    mode: str = "constant",
    channel_axis: int | None = -1,
) -> np.ndarray:
    """Crop faces upright and at one size, with anti-aliasing.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        The image in which the faces were detected. Of a memory-mapped, Zarr or Dask
        array, only the regions around the faces are read. Masked pixels count as 0.
    faces : Face, box or iterable of them
        Detections, or plain ``(min_row, min_col, max_row, max_col)``.
    shape : (int, int), optional
        Each crop's rows and columns. A face is never stretched: the crop shows more
        around it in one direction instead.
    margin : float, optional
        The padding on each side of the box, as a fraction of its side: 0.25 by default.
        With ``align="arcface"`` it is added around the template, and 0 by default.
    align : bool or "arcface", optional
        Whether to undo each face's tilt. ``"arcface"`` fits the five landmarks to the
        template that ArcFace models expect. For a square `shape` whose side is a
        multiple of 112 or 128, the transform equals InsightFace's. For any other, the
        112x112 template is scaled to the longer side and centred. A face without
        landmarks is aligned by its box and tilt, which is less accurate.
    mode : {"constant", "edge"}, optional
        Whether to fill the area outside the image with 0 or with the nearest pixel.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    (n, rows, cols[, C]) ndarray
        The crops, each with the image's dtype and its channels on the same axis.

    See Also
    --------
    crop_transforms : The transform from each crop to the image.
    extract_crops : Greyscale crops for training.

    Examples
    --------
    >>> from skimage import data
    >>> from skfacebayes import detect_faces
    >>> image = data.astronaut()
    >>> crop_faces(image, detect_faces(image), align="arcface").shape
    (1, 112, 112, 3)
    """
    require(mode in _MODES, f"`mode` must be one of {_MODES}, not {mode!r}")
    array, axis = validate_image(image, channel_axis)
    image_shape = get_image_shape(array, axis)
    transforms = crop_transforms(
        as_faces(faces, image_shape), shape, margin=margin, align=align
    )
    n_channels = 1 if axis is None else array.shape[axis]
    crops = np.empty((len(transforms), *shape, n_channels), array.dtype)
    grid, max_index = np.indices(shape), np.subtract(image_shape, 1)[:, None, None]
    for crop, transform in zip(crops, transforms, strict=True):
        points = transform(grid[::-1].reshape(2, -1).T).T[::-1].reshape(grid.shape)
        clipped = points.clip(0, max_index)
        pixels = _resample_region(array, axis, clipped, float(transform.scale))
        if mode == "constant":
            pixels[(np.abs(points - clipped) > 0.5).any(axis=0)] = 0
        crop[:] = cast_to_dtype(pixels, crops.dtype)
    if axis is None:
        return crops[..., 0]
    return np.ascontiguousarray(np.moveaxis(crops, -1, axis + 1))
