"""An image and the boxes of its objects."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL.JpegImagePlugin import JpegImageFile

from .._detection.face import Face
from .._geometry.boxes import as_boxes
from .._image.display import apply_orientation, read_orientation
from .._io.image_reader import read_image
from .._utils.validation import check_number, require


def _validate_per_box(name: str, values: Any, box_count: int) -> np.ndarray:
    """Return `values` as a (box_count,) float array; None gives NaN."""
    array = np.full(box_count, np.nan) if values is None else np.array(values, float)
    require(
        array.shape == (box_count,) and not np.isinf(array).any(),
        f"`{name}` must hold one value for each of the {box_count} boxes",
    )
    return array


def _validate_landmarks(landmarks: Any, box_count: int) -> np.ndarray:
    array = np.array(() if landmarks is None else landmarks, float)
    if array.ndim < 3 and not array.size:
        return np.empty((box_count, 0, 2))
    require(
        array.ndim == 3
        and array.shape[::2] == (box_count, 2)
        and not np.isinf(array).any(),
        f"`landmarks` must have the shape ({box_count}, k, 2), not {array.shape}",
    )
    array[np.isnan(array).any(axis=2)] = np.nan
    return array


def _validate_tight_boxes(boxes: Any, box_count: int) -> np.ndarray:
    array = np.full((box_count, 4), np.nan) if boxes is None else np.array(boxes, float)
    require(
        array.shape == (box_count, 4),
        f"`tight_boxes` must have the shape ({box_count}, 4), not {array.shape}",
    )
    is_missing = np.isnan(array).any(axis=1)
    array[is_missing] = np.nan
    as_boxes("`tight_boxes`", array[~is_missing])
    return array


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Annotation:
    """An image with the boxes of its objects, as `read_boxes` returns them.

    Each parameter becomes an attribute. The per-box parameters become read-only
    arrays, in which NaN is a missing value.

    Parameters
    ----------
    image : path-like or (M, N[, C]) array_like
        The image, or its file. `read` returns the pixels of either.
    boxes : (n, 4) array_like or list of Face, optional
        Half-open ``(min_row, min_col, max_row, max_col)``. Faces also supply the
        defaults of `yaws`, `tilts`, `landmarks`, `scores` and `probabilities`.
    ignore : (n,) array_like of bool, optional
        The boxes that count neither as objects nor as background.
    yaws : (n,) array_like, optional
        In degrees, positive toward the image's right.
    sideless : (n,) array_like of bool, optional
        The yaws whose sign is unknown. `fit_model` rejects them.
    tilts : (n,) array_like, optional
        The counter-clockwise rotation of each box about its centre, in degrees.
    landmarks : (n, k, 2) array_like, optional
        Rows and columns, with pixel centres at integers. By default, k is 0.
    tight_boxes : (n, 4) array_like, optional
        Axis-aligned boxes, if `boxes` are the windows that `fit_model` should align
        the objects in. The model then learns to report these as `Face.bbox`.
    scores : (n,) array_like, optional
        A detector's confidence in each box, on any scale.
    probabilities : (n,) array_like, optional
        The same confidence, from 0 to 1.
    label : str, optional
        The class of the objects. It is the default of `fit_model` and `write_boxes`.
    page : int, optional
        The zero-based index of the page or frame in the file.
    shape : (int, int), optional
        The rows and columns of the image on which the boxes were drawn. A file of
        another shape is rejected wherever it is used.

    Examples
    --------
    >>> from skimage import data
    >>> annotation = Annotation(data.astronaut(), [(70, 175, 170, 275)], tilts=[-3])
    >>> annotation.read().shape, annotation.ignore, annotation.yaws
    ((512, 512, 3), array([False]), array([nan]))
    """

    image: Path | np.ndarray
    boxes: np.ndarray
    ignore: np.ndarray
    yaws: np.ndarray
    sideless: np.ndarray
    tilts: np.ndarray
    landmarks: np.ndarray
    tight_boxes: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    label: str | None
    page: int | None
    shape: tuple[int, int] | None

    def __init__(
        self,
        image: str | os.PathLike[str] | ArrayLike,
        boxes: Any = (),
        *,
        ignore: ArrayLike | None = None,
        yaws: ArrayLike | None = None,
        sideless: ArrayLike | None = None,
        tilts: ArrayLike | None = None,
        landmarks: Any = None,
        tight_boxes: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        label: str | None = None,
        page: int | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        items = boxes if hasattr(boxes, "__array__") else list(boxes)
        if isinstance(items, list) and all(isinstance(item, Face) for item in items):
            yaws = [face.yaw for face in items] if yaws is None else yaws
            tilts = [face.tilt for face in items] if tilts is None else tilts
            if scores is None and probabilities is None:
                probabilities = [face.probability for face in items]
            scores = [face.score for face in items] if scores is None else scores
            if landmarks is None and all(face.landmarks for face in items):
                landmarks = [face.landmarks for face in items]
        corners = as_boxes("`boxes`", items).copy()
        count = len(corners)
        arrays = {
            "boxes": corners,
            "ignore": _validate_per_box("ignore", ignore, count) > 0,
            "yaws": _validate_per_box("yaws", yaws, count),
            "sideless": _validate_per_box("sideless", sideless, count) > 0,
            "tilts": _validate_per_box("tilts", tilts, count),
            "landmarks": _validate_landmarks(landmarks, count),
            "tight_boxes": _validate_tight_boxes(tight_boxes, count),
            "scores": _validate_per_box("scores", scores, count),
            "probabilities": _validate_per_box("probabilities", probabilities, count),
        }
        for array in arrays.values():
            array.flags.writeable = False
        require(
            not (np.abs(arrays["probabilities"] - 0.5) > 0.5).any(),
            "`probabilities` must be from 0 to 1",
        )
        require(
            label is None or (isinstance(label, str) and label),
            f"`label` must be a non-empty string or None, not {label!r}",
        )

        source: Path | np.ndarray
        if isinstance(image, str | os.PathLike):
            source = Path(image)
        else:
            source = image if np.ma.isMaskedArray(image) else np.asarray(image)
            require(
                source.ndim in (2, 3), "`image` must be a path, or a 2-D or 3-D array"
            )
            require(page is None, "`page` must be None if `image` is an array")
            shape = source.shape
        if page is not None:
            check_number("page", page, 0, integer=True)
            page = int(page)
        if shape is not None:
            require(len(shape) in (2, 3), f"`shape` must be (rows, cols), not {shape}")
            for length in shape[:2]:
                check_number("shape", length, 1, integer=True)
            shape = int(shape[0]), int(shape[1])
        vars(self).update(arrays, image=source, label=label, page=page, shape=shape)

    @property
    def name(self) -> str:
        """The file and page, or the array's shape, for messages."""
        if isinstance(self.image, np.ndarray):
            return f"an array of shape {self.image.shape}"
        return f"{self.image}, page {self.page}" if self.page else str(self.image)

    def _check_shape(self, actual: tuple[int, ...]) -> None:
        if self.shape is None or self.shape == actual:
            return
        cause = (
            "was annotated without its EXIF orientation, or rotated afterwards"
            if self.shape == actual[::-1]
            else "was resized afterwards, or is another image"
        )
        raise ValueError(
            f"{self.name} has {actual} rows and columns, but its boxes were drawn on "
            f"{self.shape}: it {cause}"
        )

    def read(self) -> np.ndarray:
        """Return the pixels. A file is read with `read_image` at each call."""
        if isinstance(self.image, np.ndarray):
            return self.image
        pixels = read_image(self.image, self.page)
        self._check_shape(pixels.shape[:2])
        return pixels

    def read_shape(self) -> tuple[int, ...]:
        """Return ``read().shape[:2]``, from the header alone for a JPEG file."""
        if isinstance(self.image, np.ndarray) or self.page:
            return self.read().shape[:2]
        try:
            with JpegImageFile(self.image) as image:
                stored = np.empty((image.height, image.width, 0))
                shape = apply_orientation(stored, read_orientation(image)).shape[:2]
        except SyntaxError, OSError:  # another format, or an error that `read` reports
            return self.read().shape[:2]
        self._check_shape(shape)
        return shape

    def __repr__(self) -> str:
        return f"<Annotation of {self.name}, with {len(self.boxes)} boxes>"
