"""A detection, and its conversion from and to plain boxes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._geometry.boxes import as_boxes, intersects_image, round_box
from .._utils.validation import require

type Box = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True, repr=False)
class Face:
    """One detection. It is immutable and picklable, and compares by value.

    Attributes
    ----------
    centroid : (float, float)
        The row and column of the centre of the window, which is the rotated box that
        crops, masks and `min_size` use. Pixel centres are integers, as in
        `skimage.measure.regionprops`.
    size : (float, float)
        The height and width of the window, before any clipping or tilt.
    bbox : (int, int, int, int)
        `tight_box` rounded and clipped to the image, as the half-open
        ``(min_row, min_col, max_row, max_col)``. Without one, it is the upright window.
    view : {"frontal", "half", "profile"}
        The out-of-plane rotation of the head.
    yaw : float
        The nominal yaw of `view` in degrees: 0, 40 or 80, positive toward the image's
        right (after undoing `tilt`).
    tilt : float
        Degrees counter-clockwise, as in `skimage.transform.rotate`.
    score : float
        The log-odds that this is a face, under the model's prior.
    probability : float
        The same as a probability.
    log_ratio : float
        The output of the final classifier, before calibration. For the paper's models
        it is equation 15.
    landmarks : tuple of (float, float), or None
        Rows and columns as for `centroid`, not clipped to the image: the eyes, the tip
        of the nose and the corners of the mouth. Of each pair, the first is on the
        viewer's left of the upright face. None if the model has no landmarks.
    track : int or None
        From `track_faces`, an identifier that one face keeps from frame to frame.
    window_tilt : float or None
        The tilt of the window that `log_ratio` is for. Landmarks then refine `tilt`.
    tight_box : (float, float, float, float) or None
        The regressed, axis-aligned box from forehead to chin and from cheek to cheek,
        before rounding and clipping. None if the model has no box regression.
    """

    centroid: tuple[float, float]
    size: tuple[float, float]
    bbox: tuple[int, int, int, int]
    view: str
    yaw: float
    tilt: float
    score: float
    probability: float
    log_ratio: float
    landmarks: tuple[tuple[float, float], ...] | None = None
    track: int | None = None
    window_tilt: float | None = None
    tight_box: Box | None = None

    @property
    def start(self) -> tuple[int, int]:
        """The first row and column of `bbox`, for `skimage.draw.rectangle`."""
        return self.bbox[:2]

    @property
    def extent(self) -> tuple[int, int]:
        """The number of rows and columns in `bbox`."""
        return self.bbox[2] - self.bbox[0], self.bbox[3] - self.bbox[1]

    @property
    def slice(self) -> tuple[slice, slice]:
        """The rows and columns of `bbox`, so that ``image[face.slice]`` is the face."""
        return slice(*self.bbox[::2]), slice(*self.bbox[1::2])

    def __repr__(self) -> str:
        track = "" if self.track is None else f", track={self.track}"
        return (
            f"Face(bbox={self.bbox}, view={self.view!r}, yaw={self.yaw:.0f}, "
            f"tilt={round(self.tilt)}, score={self.score:.2f}, "
            f"probability={self.probability:.3f}{track})"
        )


Faces = Face | Iterable[Face | ArrayLike] | ArrayLike


def get_window_box(face: Face) -> Box:
    """Return the corners of the window of `face`, ignoring its tilt."""
    (row, col), (height, width) = face.centroid, face.size
    top, left = row + 0.5 - height / 2, col + 0.5 - width / 2
    return top, left, top + height, left + width


def _compute_window_fields(window: Sequence[float]) -> dict[str, Any]:
    top, left, bottom, right = window
    centroid = (top + bottom - 1) / 2, (left + right - 1) / 2
    return {"centroid": centroid, "size": (bottom - top, right - left)}


def move_face(face: Face, window: Sequence[float], shape: Sequence[float]) -> Face:
    """Return `face` with the corners `window`, in an image of `shape`.

    Its tight box is translated and scaled with the window.
    """
    fields, box = _compute_window_fields(window), window
    if face.tight_box:
        offsets = np.reshape(face.tight_box, (2, 2)) - get_window_box(face)[:2]
        corners = offsets * np.divide(fields["size"], face.size) + window[:2]
        fields["tight_box"] = box = tuple(corners.ravel().tolist())
    return replace(face, bbox=round_box(box, shape), **fields)


def make_unscored_face(
    window: Sequence[float], shape: Sequence[float], tilt: float = 0.0
) -> Face:
    """Return a plain box as a face whose scores are NaN."""
    require(
        intersects_image(window, shape),
        f"the box {tuple(window)} lies outside the image, which boxes must overlap; "
        "they are (min_row, min_col, max_row, max_col)",
    )
    fields = _compute_window_fields(window)
    fields |= dict.fromkeys(("score", "probability", "log_ratio"), math.nan)
    bbox = round_box(window, shape)
    return Face(bbox=bbox, view="frontal", yaw=0.0, tilt=tilt, **fields)


def as_faces(
    faces: Faces, shape: Sequence[float] = (math.inf, math.inf), name: str = "`faces`"
) -> list[Face]:
    """Validate one or several faces or plain boxes in an image of `shape`."""
    values: Any = np.asarray(faces) if hasattr(faces, "__array__") else faces
    items = list(values) if np.iterable(values) else [values]
    if items and isinstance(items[0], Real):
        items = [items]
    rows = [item for item in items if not isinstance(item, Face)]
    boxes = as_boxes(name, rows).tolist()
    require(len(boxes) == len(rows), f"{name} contains an empty row")
    converted = (make_unscored_face(box, shape) for box in boxes)
    return [item if isinstance(item, Face) else next(converted) for item in items]
