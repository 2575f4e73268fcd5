"""Draw detections on an image, or as a label image."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._detection.face import Face, Faces, as_faces
from .._image.arrays import MAX_CHANNELS, convert_colour, copy_as_canvas
from .._utils.validation import check_number, require

_MIN_DRAWN_TILT = 10  # degrees; a less tilted face is drawn as its `bbox`
_SIZE_PER_LINE_WIDTH = 48


def _compute_outline_depth(
    face: Face, line_width: int, shape: Sequence[int]
) -> tuple[tuple[slice, ...], np.ndarray]:
    """Return the region of an image of `shape` that `face` covers, and a depth map.

    The depth is each pixel's rounded distance inward from the box's edge or from the
    bar of a turned face. It is negative outside the box.
    """
    if face.tight_box or abs(face.tilt) < _MIN_DRAWN_TILT:
        half_sides = (np.array(face.extent) - 1) / 2
        centre, tilt = face.start + half_sides, 0.0
    else:
        half_sides = (np.array(face.size) - 1) / 2
        centre, tilt = np.array(face.centroid), math.radians(face.tilt)
    cos, sin = math.cos(tilt), math.sin(tilt)
    radii = np.abs([[cos, sin], [sin, cos]]) @ (half_sides + 1)
    bounds = np.clip([centre - radii, centre + radii + 1], 0, shape[:2]).astype(int)
    region = tuple(map(slice, *bounds.tolist(), strict=True))

    rows, cols = np.ogrid[region]
    rows, cols = rows - centre[0], cols - centre[1]
    down, right = rows * cos + cols * sin, cols * cos - rows * sin
    half_height, half_width = half_sides
    depth = np.rint(np.minimum(half_height - np.abs(down), half_width - np.abs(right)))
    if face.yaw:
        bar_offset = max(half_width - 2 * line_width - 1, 0)
        bar_depth = np.rint(bar_offset - np.sign(face.yaw) * right)
        np.minimum(depth, bar_depth, out=depth, where=bar_depth >= 0)
    return region, depth


def draw_faces(
    image: ArrayLike,
    faces: Faces,
    *,
    color: Sequence[float] = (0, 1, 0),
    width: int | None = None,
    landmarks: bool = True,
    channel_axis: int | None = -1,
) -> np.ndarray:
    """Draw a box on each face, with a double bar at the front of a turned one.

    The box is `Face.bbox`. If the model has no box regression, it is instead rotated
    with a face that is tilted by 10 degrees or more.

    Parameters
    ----------
    image : (M, N[, C]) array_like
        The image in which the faces were detected.
    faces : Face, box or iterable of them
        Detections, or plain ``(min_row, min_col, max_row, max_col)``.
    color : (float, float, float), optional
        Red, green and blue from 0 to 1, scaled to the image's range. On a greyscale
        image, a hue is drawn as white with a black inner border for contrast.
    width : int, optional
        The line width in pixels. By default it is proportional to the face's size.
    landmarks : bool, optional
        Whether to draw a dot on each landmark.
    channel_axis : int or None, optional
        The axis of the channels. A 2-D array is always greyscale.

    Returns
    -------
    ndarray
        A copy of `image`, with the same shape and dtype.

    Examples
    --------
    >>> from skimage import data
    >>> from skfacebayes import detect_faces
    >>> image = data.astronaut()
    >>> draw_faces(image, detect_faces(image)).shape
    (512, 512, 3)
    """
    from skimage.draw import disk  # slow to import

    rgb = np.asarray(color)
    require(
        rgb.shape == (3,)
        and rgb.dtype.kind in "iuf"
        and 0 <= rgb.min() <= rgb.max() <= 1,
        f"`color` must be red, green and blue from 0 to 1, not {color!r}",
    )
    if width is not None:
        check_number("width", width, 1, 1000, integer=True)
    result, canvas = copy_as_canvas(image, channel_axis)
    face_list = as_faces(faces, canvas.shape)
    if not face_list or not canvas.size:
        return result
    line_colour = convert_colour(canvas, rgb)
    needs_border = canvas.shape[-1] < 3 and np.ptp(rgb) > 0
    border_colour = convert_colour(canvas, np.zeros(3)) if needs_border else None

    for face in reversed(face_list):
        visible_size = min(face.size[0], max(canvas.shape[:2]))
        line_width = width or max(round(visible_size / _SIZE_PER_LINE_WIDTH), 1)
        region, depth = _compute_outline_depth(face, line_width, canvas.shape)
        if needs_border:
            canvas[region][depth == line_width] = border_colour
        canvas[region][(depth >= 0) & (depth < line_width)] = line_colour
        radius = 1.25 * line_width - 0.25
        for point in face.landmarks if landmarks and face.landmarks else ():
            if needs_border:
                canvas[disk(point, radius + 1, shape=canvas.shape)] = border_colour
            canvas[disk(point, radius, shape=canvas.shape)] = line_colour
    return result


def label_faces(shape: Sequence[int], faces: Faces) -> np.ndarray:
    """Return a label image, for `skimage.measure.regionprops`, overlays and masks.

    Parameters
    ----------
    shape : tuple of int
        The image's shape. An axis of up to 4 channels may be anywhere in it.
    faces : Face, box or iterable of them
        Detections, or plain ``(min_row, min_col, max_row, max_col)``. Where boxes
        overlap, the earlier face takes precedence.

    Returns
    -------
    (M, N) ndarray of int32
        ``i + 1`` in the `bbox` of ``faces[i]``, and 0 elsewhere.

    Examples
    --------
    >>> from skimage import data
    >>> from skfacebayes import detect_faces
    >>> image = data.astronaut()
    >>> int(label_faces(image.shape, detect_faces(image)).max())
    1
    """
    require(
        np.ndim(shape) == 1 and len(shape) >= 2,
        "`shape` must be the image's rows and columns, such as image.shape",
    )
    lengths = list(shape)
    # No face fits in so few rows or columns, so a short axis is not spatial.
    while len(lengths) > 2 and min(lengths) <= MAX_CHANNELS:
        del lengths[max(i for i, n in enumerate(lengths) if n <= MAX_CHANNELS)]
    labels = np.zeros(lengths[:2], np.int32)
    for label, face in reversed(list(enumerate(as_faces(faces, lengths), 1))):
        require(
            labels[face.slice].size,
            f"the face at {face.bbox} lies outside a `shape` of {tuple(shape)}",
        )
        labels[face.slice] = label
    return labels
