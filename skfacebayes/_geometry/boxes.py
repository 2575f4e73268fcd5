"""Axis-aligned boxes, as rows of (min_row, min_col, max_row, max_col)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._utils.validation import require


def as_boxes(name: str, boxes: Any) -> np.ndarray:
    """Validate faces or plain rows, and return them as an (n, 4) array."""
    message = f"{name} must be faces or rows of (min_row, min_col, max_row, max_col)"
    try:
        if not hasattr(boxes, "__array__"):
            boxes = [getattr(box, "bbox", box) for box in boxes]
        array = np.asarray(boxes, float)
    except (TypeError, ValueError) as error:
        raise type(error)(message) from None
    array = array if array.size else np.empty((0, 4))
    require(
        array.shape[1:] == (4,)
        and np.isfinite(array).all()
        and (array[:, 2:] > array[:, :2]).all(),
        f"{message}, with an area",
    )
    return array


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the intersection over union of two arrays of boxes, which broadcast."""
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = sides.clip(0).prod(axis=-1)
    area_a, area_b = ((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (a, b))
    return intersection / (area_a + area_b - intersection)


def intersects_image(box: Sequence[float], shape: Sequence[float]) -> bool:
    """Return whether `box` overlaps an image of `shape`."""
    return min(box[2:]) > 0 and box[0] < shape[0] and box[1] < shape[1]


def round_box(box: Sequence[float], shape: Sequence[Any]) -> tuple[int, int, int, int]:
    """Round `box` and clip it to an image of `shape`, keeping at least one pixel."""
    rows, cols = shape[:2]
    top, left, bottom, right = map(round, box)
    top, left = max(min(top, rows - 1), 0), max(min(left, cols - 1), 0)
    return top, left, max(min(bottom, rows), top + 1), max(min(right, cols), left + 1)
