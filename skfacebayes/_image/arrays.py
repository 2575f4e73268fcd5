"""Validate an `image` argument, and access it as an array of any dtype and layout."""

import io
import os
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageFile

from .._utils.validation import check_number
from .display import apply_orientation, convert_to_plain_array, read_orientation

MAX_CHANNELS = 4
_LUMA_WEIGHTS = 0.299, 0.587, 0.114


def _decode_16_bit_png(file: IO[bytes]) -> np.ndarray:
    import imagecodecs  # slow to import

    file.seek(0)
    data = file.read()
    orientation = read_orientation(Image.open(io.BytesIO(data), formats=["PNG"]))
    return apply_orientation(imagecodecs.png_decode(data), orientation)


def pillow_to_array(image: Image.Image) -> np.ndarray:
    """Return upright greyscale or RGB pixels, with alpha if `image` has any.

    Pillow misreads many TIFFs and truncates a colour PNG to 8 bits, so those are
    decoded from their file, unless Pillow has already loaded the pixels.
    """
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.fp:
        if image.format == "TIFF":
            from .tiff import decode_page, open_tiff  # slow to import

            return decode_page(open_tiff(image.fp).pages[image.tell()].aspage())[0]
        is_still_png = image.format == "PNG" and getattr(image, "n_frames", 1) == 1
        if is_still_png and ";16" in str(image.tile[0].args):
            return _decode_16_bit_png(image.fp)
    image.load()
    return apply_orientation(convert_to_plain_array(image), read_orientation(image))


def validate_image(image: Any, channel_axis: int | None) -> tuple[Any, int | None]:
    """Return `image` as a 2-D or 3-D array-like, and its channel axis or None.

    A lazy array is not loaded. The returned axis is non-negative.
    """
    if isinstance(image, str | bytes | os.PathLike):
        raise TypeError("`image` must be an array; open a file with read_image(path)")
    if isinstance(image, Image.Image):
        image, channel_axis = pillow_to_array(image), -1
    has_numpy_dtype = isinstance(getattr(image, "dtype", None), np.dtype)
    if not has_numpy_dtype or hasattr(image, "iloc"):  # pandas indexes by label
        image = np.asarray(image)
    if image.dtype.kind not in "buif":
        raise TypeError(f"`image` must contain integers or floats, not {image.dtype}")
    if channel_axis is not None:
        check_number("channel_axis", channel_axis, -3, 3, integer=True)

    shape = image.shape
    if len(shape) == 2:
        return image, None
    axis = None if channel_axis is None or not shape else channel_axis % len(shape)
    if (
        axis is not None
        and len(shape) == 3
        and channel_axis != 3
        and 1 <= shape[axis] <= MAX_CHANNELS
    ):
        return image, axis
    if len(shape) in (3, 4) and shape[0] == 1:  # a single frame, such as a GIF's
        return validate_image(image[0], axis - 1 if axis else None)
    raise ValueError(
        f"`image` must be 2-D, or 3-D with 1 to {MAX_CHANNELS} channels along "
        f"`channel_axis`; got shape {shape} with channel_axis={channel_axis}. "
        f"For a stack of images, pass them one at a time."
    )


def load_array(array: Any) -> np.ndarray:
    """Load an array into memory, with the mask that Dask's `__array__` drops."""
    return np.asanyarray(array.compute() if hasattr(array, "compute") else array)


def get_image_shape(image: ArrayLike, channel_axis: int | None) -> tuple[int, ...]:
    """Return the number of rows and columns of `image`."""
    array, axis = validate_image(image, channel_axis)
    return tuple(length for index, length in enumerate(array.shape) if index != axis)


def move_channels_last(pixels: np.ndarray, axis: int | None) -> np.ndarray:
    """Return a (rows, cols, channels) view of `pixels`."""
    return pixels[..., None] if axis is None else np.moveaxis(pixels, axis, -1)


def cast_to_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round float `values`, which are within the range of `dtype`, to that dtype."""
    if dtype.kind in "iu":  # the largest 64-bit integers round up as floats
        values = np.rint(values).clip(None, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
    return (values >= 0.5 if dtype.kind == "b" else values).astype(dtype)


def copy_as_canvas(
    image: ArrayLike, channel_axis: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of `image`, and a (rows, cols, channels) view of the copy."""
    array, axis = validate_image(image, channel_axis)
    loaded = load_array(array)
    copy = np.array(loaded)
    if isinstance(loaded, np.ma.MaskedArray):  # views share only a full, soft mask
        copy = np.ma.array(
            copy, mask=np.ma.getmaskarray(loaded).copy(), fill_value=loaded.fill_value
        )
    original_shape = getattr(image, "shape", copy.shape)
    return copy.reshape(original_shape), move_channels_last(copy, axis)


def convert_colour(canvas: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Convert `rgb`, in [0, 1], to an opaque pixel in the range of `canvas`."""
    n_channels = canvas.shape[-1]
    n_colours = 1 if n_channels < 3 else 3
    if canvas.dtype == np.uint8:
        low, high = 0.0, 255.0
    else:
        unmasked = np.ma.compressed(canvas[..., :n_colours])
        low = float(np.nanmin(unmasked, initial=0))
        high = float(np.nanmax(unmasked, initial=1))
    if n_colours == 1:
        # Mid-grey has too little contrast, so a hue maps to white or black.
        rgb = np.array([float(rgb @ _LUMA_WEIGHTS > 0.1) if np.ptp(rgb) else rgb[0]])
    pixel = low + rgb * (high - low)
    if n_channels > n_colours:
        pixel = np.append(pixel, max(np.ma.filled(canvas[..., -1], 0).max(), high))
    return cast_to_dtype(pixel.astype(float), canvas.dtype)
