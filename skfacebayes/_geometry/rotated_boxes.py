"""Rotated boxes, which locate windows in images.

Rotated boxes, and the candidates and window grids that contain one, are structured
arrays whose fields the kernels declare. Select from them with `take` or `compress`,
and join them with `concatenate_records`: NumPy's other methods copy field by field.
"""

from cmath import phase
from collections.abc import Iterable
from functools import cache
from operator import mul

import numpy as np
from numpy.typing import ArrayLike

from .._kernels import kernels

ROTATED_BOX: np.dtype = kernels.ROTATED_BOX
CANDIDATE: np.dtype = kernels.CANDIDATE
WINDOW_GRID: np.dtype = kernels.WINDOW_GRID

# A correction is a shift down and right (in sizes), and a change of log size and tilt.
N_CORRECTIONS: int = kernels.N_CORRECTIONS
_MAX_BOX_OUTPUT = 2  # so that a decoded box is finite and near its window


def make_rotated_boxes(
    row: ArrayLike,
    col: ArrayLike,
    size: ArrayLike,
    tilt: ArrayLike = 0.0,
    image: ArrayLike = 0,
) -> np.ndarray:
    """Broadcast the fields into a flat array of rotated boxes."""
    boxes = np.empty(np.broadcast(row, col, size, tilt, image).shape, ROTATED_BOX)
    boxes["image"], boxes["row"], boxes["col"] = image, row, col
    boxes["size"], boxes["tilt"], boxes["stretch"] = size, tilt, 1
    return boxes.ravel()


def concatenate_records(parts: Iterable[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Concatenate any number of flat arrays of one structured `dtype`."""
    arrays = list(map(np.ascontiguousarray, parts))
    if len(arrays) == 1:
        return arrays[0]
    data = bytearray().join(array.view(np.uint8).data for array in arrays)
    return np.frombuffer(data, dtype)


@cache
def _extend_dtype(dtype: np.dtype, *fields: tuple) -> tuple[np.dtype, np.dtype]:
    """Return the extended dtype, and one that views the old fields as raw bytes."""
    raw_field = "original", f"V{dtype.itemsize}"
    return np.dtype([*dtype.descr, *fields]), np.dtype([raw_field, *fields])


def append_fields(records: np.ndarray, **values: np.ndarray) -> np.ndarray:
    """Return a copy of the structured array `records` with further fields."""
    fields = [(name, array.dtype, array.shape[1:]) for name, array in values.items()]
    dtype, raw_dtype = _extend_dtype(records.dtype, *fields)
    result = np.empty(len(records), raw_dtype)
    result["original"] = records.view(raw_dtype[0])
    for name, array in values.items():
        result[name] = array
    return result.view(dtype)


def get_centres(boxes: np.ndarray) -> np.ndarray:
    """Return the (row, col) of each box."""
    return np.column_stack([boxes["row"], boxes["col"]])


def to_axis_aligned(boxes: np.ndarray, aspect: float) -> np.ndarray:
    """Return (min_row, min_col, max_row, max_col) of each box, ignoring its tilt."""
    centres, half = get_centres(boxes), boxes["size"][:, None] * (0.5, aspect / 2)
    return np.hstack([centres - half, centres + half])


def mirror_left_facing(boxes: np.ndarray, yaws: np.ndarray | float) -> None:
    """Mirror in place the boxes whose yaw is negative, so that all look right."""
    boxes["stretch"] = np.where(np.less(yaws, 0), -1.0, 1.0)


def translate_boxes(boxes: np.ndarray, down: np.ndarray, right: np.ndarray) -> None:
    """Move boxes in place along their own axes, by multiples of their size."""
    cos, sin = np.cos(boxes["tilt"]), np.sin(boxes["tilt"])
    down = down * boxes["size"]
    right = right * boxes["size"] * boxes["stretch"]
    boxes["row"] += down * cos - right * sin
    boxes["col"] += down * sin + right * cos


def compute_corrections(targets: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the (n, 4) corrections that move `boxes` onto `targets`."""
    offsets = targets["row"] - boxes["row"] + 1j * (targets["col"] - boxes["col"])
    offsets *= np.exp(-1j * boxes["tilt"]) / boxes["size"]
    tilts = (targets["tilt"] - boxes["tilt"] + np.pi) % (2 * np.pi) - np.pi
    return np.column_stack(
        [
            offsets.real,
            offsets.imag / boxes["stretch"],
            np.log(targets["size"] / boxes["size"]),
            tilts * np.sign(boxes["stretch"]),
        ]
    )


def apply_inverse_corrections(boxes: np.ndarray, corrections: np.ndarray) -> None:
    """Move boxes in place, so that `corrections` would restore them."""
    down, right, log_size, tilt = corrections.T
    boxes["tilt"] -= tilt * np.sign(boxes["stretch"])
    boxes["size"] /= np.exp(log_size)
    translate_boxes(boxes, -down, -right)


def snap_to_axes(windows: np.ndarray) -> None:
    """Round tilts in place to the nearest quarter turn."""
    windows["tilt"] = np.rint(windows["tilt"] / (np.pi / 2)) * (np.pi / 2)


def encode_boxes(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the (n, 4) regression targets of axis-aligned boxes in snapped windows.

    They are the offset of the centre and the log height and width, in sizes and along
    the axes of the window.
    """
    to_window = np.exp(-1j * windows["tilt"]) / windows["size"]
    first, last = as_complex(boxes.reshape(-1, 2, 2)).T
    centres = ((first + last) / 2 - as_complex(get_centres(windows))) * to_window
    sides = (last - first) * to_window
    centres.imag /= windows["stretch"]
    sides.imag /= windows["stretch"]
    log_sides = np.log(np.abs([sides.real, sides.imag]))
    return np.column_stack([centres.real, centres.imag, *log_sides])


def decode_boxes(outputs: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Invert `encode_boxes`, for windows that are not stretched or mirrored."""
    outputs = outputs.clip(-_MAX_BOX_OUTPUT, _MAX_BOX_OUTPUT)
    outputs[:, 2:] = np.exp(outputs[:, 2:]) / 2
    to_image = np.exp(1j * windows["tilt"]) * windows["size"]
    boxes = (outputs.view(complex) * to_image[:, None]).view(float)
    centres, half = boxes[:, :2] + get_centres(windows), np.abs(boxes[:, 2:])
    return np.hstack([centres - half, centres + half])


def as_complex(points: np.ndarray) -> np.ndarray:
    """Return (row, col) pairs as ``row + 1j * col``, which a rotation multiplies."""
    return np.ascontiguousarray(points, float).view(complex)[..., 0]


def estimate_tilts(points: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Return the least-squares rotation from `template` to each row of `points`.

    Both are complex.
    """
    # Most images have few faces, for which these loops are faster than NumPy's calls.
    reference = template.tolist()
    centre = sum(reference) / len(reference)
    weights = [(point - centre).conjugate() for point in reference]
    sums = (sum(map(mul, row, weights, strict=True)) for row in points.tolist())
    return np.array(list(map(phase, sums)))
