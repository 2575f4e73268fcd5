"""Visualizing the internals of a model. Every function works for every model.

`level` indexes ``model.levels``, the predictors of a model. An *additive* predictor, as
in the paper, sums a table entry for each code and position. A *convolutional* one, as
in the default model, divides its window into blocks, sums a table row for each code of
a block, and applies layers to the sums. Its subregions are these blocks.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._detection.face import Face
from ._geometry.rotated_boxes import (
    get_centres,
    make_rotated_boxes,
    mirror_left_facing,
    translate_boxes,
)
from ._image.planes import ImagePlanes
from ._image.pyramid import Pyramid, build_pyramid
from ._model.convolutional import ConvolutionalPredictor
from ._model.model import MIN_FACE_SIZE, FaceModel, as_model
from ._model.predictor import Predictor
from ._model.projection import normalize_halves
from ._model.stages import CascadeStage
from ._utils.parallel import count_workers, map_batches
from ._utils.validation import check_number, require

__all__ = [
    "Reconstruction",
    "basis_images",
    "evidence_map",
    "face_codes",
    "position_distribution",
    "reconstruct",
    "score_map",
]

_BATCH_SIZE = 256
_ALIGNMENT_STD = 0.1  # in sizes


def _get_predictor(model: FaceModel | str, level: int | None) -> Predictor:
    levels = as_model(model).levels
    if level is None:
        return max(levels, key=lambda level: (level.fft, level.face_height))
    check_number("level", level, -len(levels), len(levels) - 1, integer=True)
    return levels[level]


def _build_pyramid(image: ArrayLike, channel_axis: int | None, colour: bool) -> Pyramid:
    planes = ImagePlanes(image, channel_axis)
    require(0 not in planes.shape, "`image` must not be empty")
    return build_pyramid(planes, colour)


def _get_window(face: Face) -> np.ndarray:
    if not isinstance(face, Face):
        raise TypeError(f"`face` must be one Face from detect_faces, not {face!r}")
    row, col = face.centroid
    tilt = face.tilt if face.window_tilt is None else face.window_tilt
    box = make_rotated_boxes(row + 0.5, col + 0.5, face.size[0], math.radians(tilt))
    mirror_left_facing(box, face.yaw)
    return box


def _compute_alignment_penalties(
    model: FaceModel, pyramid: Pyramid, boxes: np.ndarray, workers: int
) -> np.ndarray:
    """Return the Gaussian negative log-likelihood of each box's predicted shift."""
    penalties, n_views = np.zeros(len(boxes)), len(model.yaws)
    stages = [stage for stage in model.find_stages(CascadeStage) if stage.corrects_box]
    for indices in pyramid.iter_tiles(boxes) if stages else ():
        predict = partial(stages[-1].predictor.predict, pyramid)
        outputs = map_batches(predict, boxes[indices], _BATCH_SIZE, workers)
        shifts = outputs[:, n_views : n_views + 2] / _ALIGNMENT_STD
        penalties[indices] = (shifts**2).sum(axis=1) / 2
    return penalties


def score_map(
    image: ArrayLike,
    size: float,
    *,
    model: FaceModel | str = "default",
    step: int | None = None,
    channel_axis: int | None = -1,
    workers: int | None = None,
) -> np.ndarray:
    """Compute the log-ratio that a face of one size is centred at each position.

    If a model's cascade corrects boxes, its classifier tolerates shifts of almost half
    a face. The map then subtracts ``(shift / 0.1) ** 2 / 2``, for the shift in sizes
    that the cascade predicts. For the paper's models, it is equation 15 alone.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        The image.
    size : float
        The height of the face's box in pixels.
    model : FaceModel or str, optional
        The detector. No window is rejected, and the best view counts.
    step : int, optional
        Pixels between windows; by default a twelfth of `size`.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.
    workers : int, optional
        The number of threads.

    Returns
    -------
    (M, N) ndarray of float32
        At each pixel, the value of the upright window centred nearest to it.
    """
    model, workers = as_model(model), count_workers(workers)
    check_number("size", size, MIN_FACE_SIZE, 1e6)
    step = round(size / 12) if step is None else step
    check_number("step", step, 1, integer=True)
    pyramid = _build_pyramid(image, channel_axis, model.colour)
    rows, cols = (np.arange(length) // step for length in pyramid.shapes[0])
    grid = (np.indices((rows[-1] + 1, cols[-1] + 1)) + 0.5) * step
    boxes = make_rotated_boxes(grid[0], grid[1], size)
    penalties = _compute_alignment_penalties(model, pyramid, boxes, workers)
    log_ratios = []
    for sign in (1, -1) if model.yaws.min() < 0 else (1,):
        mirror_left_facing(boxes, sign)
        log_ratios.append(model.classifier.compute_log_ratios(pyramid, boxes, workers))
    scores = (np.max(log_ratios, axis=0) - penalties).astype(np.float32)
    return scores.reshape(grid.shape[1:])[rows][:, cols]


def evidence_map(
    image: ArrayLike,
    face: Face,
    *,
    model: FaceModel | str = "default",
    channel_axis: int | None = -1,
) -> np.ndarray:
    """Attribute a detection to its subregions (the paper's section 4.6.4).

    Parameters
    ----------
    image : (M, N[, C]) array_like
        The image that the face was detected in.
    face : Face
        The detection.
    model : FaceModel or str, optional
        The model that detected it.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    (M, N) ndarray of float64
        Each subregion's term, spread evenly over its pixels. Subregions outside the
        image count at its edge, so the map sums to ``face.log_ratio``.

    Notes
    -----
    For an additive predictor, a term is the sum of the subregion's table entries. For a
    convolutional one, it is the block's integrated gradient from a window whose blocks
    are all equal, plus an equal share of that window's output. It therefore depends on
    the other blocks: occluding one changes every term.

    Examples
    --------
    >>> from skimage import data
    >>> from skfacebayes import detect_faces
    >>> image = data.astronaut()
    >>> (face,) = detect_faces(image)
    >>> math.isclose(evidence_map(image, face).sum(), face.log_ratio)
    True
    """
    model, box = as_model(model), _get_window(face)
    pyramid = _build_pyramid(image, channel_axis, model.colour)
    levels, shape = model.classifier.compute_evidence(pyramid, box), pyramid.shapes[0]
    is_sideways = math.cos(2 * box["tilt"][0]) < 0
    starts, stops = [], []
    for level in levels:
        subregions = box.repeat(len(level.centres))
        translate_boxes(subregions, *level.centres.T)
        sides = level.sides[:, ::-1] if is_sideways else level.sides
        centres, half = get_centres(subregions), sides * face.size[0] / 2
        starts.append(np.rint(centres - half).clip(0, shape - 1))
        stops.append(np.rint(centres + half).clip(starts[-1] + 1, shape))
    first, stop = np.vstack(starts).astype(int), np.vstack(stops).astype(int)
    density = np.concatenate([level.terms for level in levels])
    density /= (stop - first).prod(axis=1)

    # The integral image of the corners fills all rectangles in one pass.
    origin, end = first.min(axis=0), stop.max(axis=0)
    corners = np.zeros(end - origin + 1)
    for rows, row_sign in ((first, 1), (stop, -1)):
        for cols, col_sign in ((first, 1), (stop, -1)):
            index = rows[:, 0] - origin[0], cols[:, 1] - origin[1]
            np.add.at(corners, index, density * row_sign * col_sign)
    evidence = np.zeros(shape)
    evidence[origin[0] : end[0], origin[1] : end[1]] = corners.cumsum(0).cumsum(1)[
        :-1, :-1
    ]
    return evidence


def basis_images(
    model: FaceModel | str = "default", *, level: int | None = None
) -> np.ndarray:
    """Return the filters that a predictor projects subregions on (section 4.7).

    An additive predictor's are principal components. A convolutional one's are those
    of the DCT by ascending frequency, and then a constant one for the brightness.

    Parameters
    ----------
    model : FaceModel or str, optional
        The detector.
    level : int, optional
        An index into ``model.levels``. By default, the finest predictor that
        `scipy.fft` projects.

    Returns
    -------
    (n, side, side) ndarray
        The filters, each of unit length.

    Examples
    --------
    >>> basis_images("paper-frontal").shape
    (12, 16, 16)
    """
    basis = _get_predictor(model, level).basis
    return basis / np.linalg.norm(basis, axis=(1, 2), keepdims=True).clip(1e-9)


def face_codes(
    image: ArrayLike,
    face: Face,
    *,
    model: FaceModel | str = "default",
    level: int | None = None,
    channel_axis: int | None = -1,
) -> np.ndarray:
    """Compute the code of each subregion of a detection (the paper's q1).

    Parameters
    ----------
    image : (M, N[, C]) array_like
        The image that the face was detected in.
    face : Face
        The detection. It is rotated upright, and mirrored if it looks left.
    model : FaceModel or str, optional
        The detector.
    level : int, optional
        As in `basis_images`.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    (n_parts, n_rows, n_cols) ndarray
        A subregion has a code for each part of the basis. A convolutional predictor
        adds the brightness, from 0 (darker than the window) to 59. A colour predictor
        ends with the blue and the red chroma, from 0 to 14, with 7 for grey.
    """
    predictor, box = _get_predictor(model, level), _get_window(face)
    pyramid = _build_pyramid(image, channel_axis, predictor.colour)
    pyramid.load_tile_at(box)
    return predictor.compute_code_map(pyramid, box)


def position_distribution(
    code: int,
    *,
    model: FaceModel | str = "default",
    level: int | None = None,
    part: int = 0,
) -> np.ndarray:
    """Compute where in the window a code indicates a face (section 4.11).

    The result is the softmax, over positions, of the code's contribution to the
    predictor's first output. For the paper's counted tables, that is P(pos | q2, face).
    Other predictors are trained discriminatively, so theirs is not a frequency. In a
    convolutional predictor, the contribution depends on the whole window, so it is
    averaged over the training faces, relative to the other codes of the part. One code
    contributes little, so that result is nearly uniform.

    Parameters
    ----------
    code : int
        A code, as from `face_codes`.
    model : FaceModel or str, optional
        The detector.
    level : int, optional
        As in `basis_images`.
    part : int, optional
        Which of a subregion's codes it is.

    Returns
    -------
    (n_rows, n_cols) ndarray
        Probabilities that sum to 1.
    """
    predictor = _get_predictor(model, level)
    check_number("code", code, 0, predictor.n_codes - 1, integer=True)
    check_number("part", part, 0, predictor.n_parts - 1, integer=True)
    terms = predictor.compute_position_terms(part, code)
    odds = np.exp(terms - terms.max())
    return odds / odds.sum()


class Reconstruction(NamedTuple):
    """An image after each step of coding, as returned by `reconstruct`."""

    original: np.ndarray
    projected: np.ndarray
    sparse: np.ndarray
    quantized: np.ndarray

    @property
    def errors(self) -> dict[str, float]:
        """The mean squared error after each step."""
        steps = zip(self._fields[1:], self[1:], strict=True)
        return {
            name: float(np.mean((step - self.original) ** 2)) for name, step in steps
        }


def reconstruct(
    image: ArrayLike,
    *,
    model: FaceModel | str = "default",
    level: int | None = None,
    channel_axis: int | None = -1,
) -> Reconstruction:
    """Reconstruct an image after projection, sparse coding and quantization (figure 3).

    The image is treated as one window and cut into subregions that do not overlap.
    A quantizer's bin is shown as the mean of the values that fall in it. Where
    codes ignore a subregion's brightness or contrast, the result keeps them.

    The paper's sparse coding drops the groups of coefficients that respond least. A
    convolutional predictor drops each coefficient that falls in the bin around zero.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        A face, best at the predictor's size: 64 pixels for "paper-frontal", and 48 for
        the default model.
    model : FaceModel or str, optional
        The detector.
    level : int, optional
        As in `basis_images`.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    Reconstruction
        Greyscale images on a scale of 255, cropped to whole subregions.
    """
    predictor = _get_predictor(model, level)
    coder, side = predictor.coder, predictor.basis.shape[1]
    grey = ImagePlanes(image, channel_axis).to_grey()
    rows, cols = grey.shape[0] // side, grey.shape[1] // side
    require(
        rows and cols and min(grey.shape) >= 4,
        f"`image` must be at least {max(side, 4)} pixels on each side",
    )
    original = grey[: rows * side, : cols * side].astype(float)
    encodes_brightness = getattr(predictor, "normalization", None) == "halves"
    if encodes_brightness:
        original = normalize_halves(original[None])[0].astype(float)
    blocks = (
        original.reshape(rows, side, cols, side).swapaxes(1, 2).reshape(rows * cols, -1)
    )
    brightness = 0 if encodes_brightness else blocks.mean(axis=1, keepdims=True)

    filters = predictor.basis[: len(coder.edges)].reshape(-1, side * side)
    values = (blocks - brightness) @ filters.T
    contrast = coder.compute_contrasts(values[None])[0]
    sparse, quantized = np.zeros_like(values), np.zeros_like(values)
    for k, n_bins, is_coded in coder.iter_members(values):
        relative = values[is_coded, k] / contrast[is_coded]
        edges = coder.edges[k, : n_bins - 1]
        bins = (relative[:, None] > edges).sum(axis=1)
        means = np.bincount(bins, relative) / np.bincount(bins).clip(1)
        sparse[is_coded, k] = values[is_coded, k]
        if isinstance(predictor, ConvolutionalPredictor):
            zero = np.count_nonzero(edges < 0)
            sparse[is_coded, k] *= bins != zero
            means[zero : zero + 1] = 0
        quantized[is_coded, k] = means[bins] * contrast[is_coded]

    def synthesize_image(coefficients: np.ndarray) -> np.ndarray:
        pixels = coefficients @ np.linalg.pinv(filters).T + brightness
        return (
            pixels.reshape(rows, cols, side, side)
            .swapaxes(1, 2)
            .reshape(original.shape)
        )

    return Reconstruction(
        original,
        synthesize_image(values),
        synthesize_image(sparse),
        synthesize_image(quantized),
    )
