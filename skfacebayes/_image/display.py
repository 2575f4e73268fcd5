"""Convert stored pixels to displayed ones: colour mode and orientation."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image


def _select_plain_mode(image: Image.Image) -> str:
    if image.mode.startswith(("I", "F")):
        return image.mode
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return mode + "A" if image.has_transparency_data else mode


def _convert_cmyk_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms  # slow to import

    srgb = ImageCms.createProfile("sRGB")
    try:
        converted = ImageCms.profileToProfile(
            image, io.BytesIO(profile), srgb, outputMode="RGB"
        )
    except ImageCms.PyCMSError:  # viewers also ignore an invalid profile
        return image
    return converted or image


def convert_to_plain_array(image: Image.Image) -> np.ndarray:
    """Convert any Pillow mode to a greyscale or RGB array, with optional alpha."""
    mode = _select_plain_mode(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _convert_cmyk_to_srgb(image, profile)
    return np.array(image if image.mode == mode else image.convert(mode))


def apply_orientation(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """Apply an EXIF or TIFF `orientation`. An invalid value is ignored."""
    if orientation in range(2, 9) and pixels.ndim == 3 and pixels.size:
        # NumPy copies packed pixels several times faster than separate channels.
        packed = np.ascontiguousarray(pixels).view(f"V{pixels[0, 0].nbytes}")[..., 0]
        return apply_orientation(packed, orientation)[..., None].view(pixels.dtype)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)


def read_orientation(image: Image.Image) -> int:
    """Read the orientation tag alone.

    `ImageOps.exif_transpose` raises if any other tag is malformed.
    """
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    # Corrupt EXIF raises many exception types, and viewers still display the image.
    except Exception:
        return 1
