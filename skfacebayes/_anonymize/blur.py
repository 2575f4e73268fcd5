"""Masking faces with a mosaic, an ellipse or a solid rectangle."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._detection.face import Face, Faces, as_faces
from .._image.arrays import cast_to_dtype, convert_colour, copy_as_canvas
from .._utils.validation import check_number, require
from .policy import compute_mask_scale

STYLES = "mosaic", "ellipse", "solid"
_CELLS_PER_SIDE = 4
_MAX_FACE_ELONGATION = 2  # of a tight box; longer boxes are other objects
_EQUAL_AREA_SCALE = 2 / math.sqrt(math.pi)  # an ellipse's axes over a rectangle's sides
_FEATHER_WIDTH = 0.2  # outside the ellipse, as a fraction of its radius
_ROWS_PER_BLOCK = 64  # limits the size of floating-point temporaries


def _expand_to_square(face: Face) -> Face:
    """Return the window of a tight box, which is narrower than the head."""
    if max(face.size) > _MAX_FACE_ELONGATION * min(face.size):
        return face
    return replace(face, size=(max(face.size),) * 2)


def _project_sides(face: Face) -> np.ndarray:
    """Return the rotated box's height and width, projected on each image axis."""
    angle = math.radians(face.tilt)
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    return np.array([[cos, sin], [sin, cos]]) * face.size


def _compute_mask_size(face: Face, enlarge: float | None) -> np.ndarray:
    """Return the extent that bounds the rotated box and the enlarged, round head."""
    projections = _project_sides(face)
    scale = enlarge or compute_mask_scale(face)
    head_size = np.maximum(np.hypot(*projections.T), face.size) * scale
    return np.maximum(head_size, projections.sum(axis=1))


def _compute_cell_edges(
    face: Face, size: np.ndarray, shape: tuple[int, ...], cell_count: int = 1
) -> list[np.ndarray]:
    """Return the row edges and column edges of a mask's cells, clipped to `shape`."""
    steps = np.linspace(-0.5, 0.5, cell_count + 1)[:, None]
    edges = np.rint(np.add(face.centroid, 0.5) + steps * size).clip(0, shape[:2])
    return [np.unique(axis_edges) for axis_edges in edges.astype(int).T]


def _split_into_cells(
    canvas: np.ndarray, row_edges: np.ndarray, col_edges: np.ndarray
) -> list[np.ndarray]:
    return [
        canvas[row_edges[row] : row_edges[row + 1], col_edges[col] : col_edges[col + 1]]
        for row, col in np.ndindex(len(row_edges) - 1, len(col_edges) - 1)
    ]


def _compute_mean_colour(cell: np.ndarray) -> np.ndarray:
    # Two reductions over the first axis are faster than one over both.
    return cell.mean(axis=0, dtype=float).mean(axis=0)


def _compute_linear_weights(positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the interpolation weights of cell centres, of shape (positions, cells)."""
    centres = (edges[1:] + edges[:-1] - 1) / 2
    return np.column_stack(
        [np.interp(positions, centres, basis) for basis in np.eye(len(centres))]
    )


def _fill_ellipse(canvas: np.ndarray, face: Face, size: np.ndarray) -> None:
    """Fill an ellipse by interpolating the mosaic's means, which reveals no more."""
    row_edges, col_edges = _compute_cell_edges(
        face, size, canvas.shape, _CELLS_PER_SIDE
    )
    cells = _split_into_cells(canvas, row_edges, col_edges)
    if not cells:
        return
    means = np.ma.masked_invalid(np.ma.array(list(map(_compute_mean_colour, cells))))
    colours = np.where(means.mask, np.ma.filled(means.mean(axis=0), 0), means)
    colours = colours.reshape(len(row_edges) - 1, len(col_edges) - 1, -1)

    circumscribing_axes = _project_sides(face).sum(axis=1) * math.sqrt(2)
    axes = np.maximum(size * _EQUAL_AREA_SCALE, circumscribing_axes)
    bounds = _compute_cell_edges(face, axes * (1 + _FEATHER_WIDTH), canvas.shape)
    all_rows, cols = (np.arange(*axis_bounds) for axis_bounds in bounds)
    row_colours = _compute_linear_weights(cols, col_edges) @ colours
    x = 2 * (cols - face.centroid[1]) / axes[1]
    for rows in np.array_split(all_rows, math.ceil(len(all_rows) / _ROWS_PER_BLOCK)):
        y = 2 * (rows[:, None] - face.centroid[0]) / axes[0]
        image_weight = ((np.hypot(y, x) - 1) / _FEATHER_WIDTH).clip(0, 1)[..., None]
        fill = np.tensordot(_compute_linear_weights(rows, row_edges), row_colours, 1)
        block = np.ma.getdata(canvas)[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1]
        blended = np.where(image_weight > 0, fill + image_weight * (block - fill), fill)
        np.copyto(block, cast_to_dtype(blended, block.dtype), where=image_weight < 1)


def blur_faces(
    image: ArrayLike,
    faces: Faces,
    *,
    style: str = "mosaic",
    enlarge: float | None = None,
    channel_axis: int | None = -1,
) -> np.ndarray:
    """Mask each face, leaving at most 4x4 mean colours of it, whatever its size.

    Only the given faces are masked, and every detector misses some. For privacy, take
    them from `find_faces_to_blur`, and inspect the result.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        The image in which the faces were detected. An alpha channel is masked too.
    faces : Face, box or iterable of them
        Detections, or plain ``(min_row, min_col, max_row, max_col)``.
    style : {"mosaic", "ellipse", "solid"}, optional
        A mosaic of 4x4 cells; the same colours interpolated in a feathered ellipse of
        at least the same area; or a black rectangle.
    enlarge : float, optional
        The side of the mask over the side of the box. The default includes hair and
        ears, and is slightly lower for a large face. It also first expands a box to a
        square, unless the box is over twice as long as wide.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    ndarray
        A copy of `image`, with the same shape and dtype.

    Examples
    --------
    >>> from skimage import data
    >>> blurred = blur_faces(data.astronaut(), [(70, 175, 170, 275)], style="solid")
    >>> int(blurred[70:170, 175:275].max())
    0
    """
    require(style in STYLES, f"`style` must be one of {STYLES}, not {style!r}")
    if enlarge is not None:
        check_number("enlarge", enlarge, 1, 100)
    result, canvas = copy_as_canvas(image, channel_axis)
    is_solid = style == "solid" and canvas.size
    black = convert_colour(canvas, np.zeros(3)) if is_solid else None
    faces = as_faces(faces, canvas.shape)
    windows = faces if enlarge else map(_expand_to_square, faces)
    # Largest last, so that a false positive inside a face leaves no finer cells there.
    for face in sorted(windows, key=lambda face: face.size):
        size = _compute_mask_size(face, enlarge)
        if style == "ellipse":
            _fill_ellipse(canvas, face, size)
            continue
        edges = _compute_cell_edges(face, size, canvas.shape, _CELLS_PER_SIDE)
        for cell in _split_into_cells(canvas, *edges):
            cell[0] = _compute_mean_colour(cell) if black is None else black
            cell[1:] = cell[0]
    return result


def clear_transparent_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` with zeros wherever the alpha channel, if any, is 0."""
    if pixels.ndim < 3 or pixels.shape[2] not in (2, 4):
        return pixels
    return np.where(pixels[..., -1:] == 0, pixels.dtype.type(0), pixels)
