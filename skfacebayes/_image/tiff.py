"""Decode a TIFF page to the pixels that a viewer displays."""

from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .._utils.validation import require
from .display import apply_orientation, convert_to_plain_array

JPEG_COMPRESSIONS = COMPRESSION.JPEG, COMPRESSION.OJPEG
_PILLOW_MODES = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}


def _invert_samples(samples: np.ndarray, bits: int) -> np.ndarray:
    if samples.dtype.kind == "f":
        return np.max(samples, initial=1, where=np.isfinite(samples)) - samples
    is_unsigned = samples.dtype.kind == "u"
    return samples.dtype.type(2**bits - 1 if is_unsigned else -1) - samples


def _decode_colours(
    page: Any, samples: np.ndarray, bits: int
) -> tuple[np.ndarray, int]:
    """Return greyscale or RGB pixels, and the number of samples per pixel used."""
    has_tag = "PhotometricInterpretation" in page.tags
    photometric = page.photometric if has_tag else PHOTOMETRIC.MINISBLACK
    if photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        n_colours = 3 if samples.shape[-1] >= 3 else 1  # GIS software tags RGB as grey
        colours = samples[..., :n_colours]
        if photometric == PHOTOMETRIC.MINISWHITE:
            colours = _invert_samples(colours, bits)
        return colours, n_colours
    if photometric == PHOTOMETRIC.PALETTE:
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return palette.astype(np.uint8)[samples[..., 0]], 1
    is_jpeg = page.compression in JPEG_COMPRESSIONS  # its decoder converts to RGB
    if photometric == PHOTOMETRIC.RGB or (photometric == PHOTOMETRIC.YCBCR and is_jpeg):
        return samples[..., :3], 3
    require(
        photometric in _PILLOW_MODES and bits in (8, 16),
        f"photometric interpretation {getattr(photometric, 'name', photometric)} with "
        f"{bits} bits per sample is not supported; save it as RGB",
    )
    mode = _PILLOW_MODES[photometric]
    n_colours = Image.getmodebands(mode)
    high_bytes = (samples[..., :n_colours] >> (bits - 8)).astype(np.uint8)
    image = Image.frombytes(mode, samples.shape[1::-1], high_bytes.tobytes())
    image.info["icc_profile"] = page.iccprofile
    scale = samples.dtype.type(1 if bits == 8 else 257)
    return convert_to_plain_array(image) * scale, n_colours


def _unpremultiply_alpha(
    colours: np.ndarray, alpha: np.ndarray, bits: int
) -> np.ndarray:
    is_float = alpha.dtype.kind == "f"
    opaque = 1 if is_float else 2**bits - 1
    straight = colours * (opaque / np.where(alpha > 0, alpha, np.inf))
    if not is_float:
        straight = np.rint(straight).clip(0, opaque)
    return straight.astype(colours.dtype)


def open_tiff(file: IO[bytes]) -> tifffile.TiffFile:
    """Open `file` regardless of its name and position. The caller closes it."""
    return tifffile.TiffFile(file, name="image.tif", offset=0)


def decode_page(page: Any) -> tuple[np.ndarray, int]:
    """Return upright greyscale or RGB pixels, with any alpha, and their bit depth."""
    n_planes, _, n_rows, n_cols, n_interleaved = page.shaped
    samples = page.asarray().reshape(n_planes, n_rows, n_cols, n_interleaved)
    samples = np.moveaxis(samples, 0, 2).reshape(n_rows, n_cols, -1)
    require(
        samples.dtype.kind in "buif", f"samples of {samples.dtype} are not supported"
    )
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    pixels, n_colours = _decode_colours(page, samples, bits)

    # ExtraSamples describes the last samples. Bands other than alpha are dropped.
    extra_samples = page.extrasamples[::-1][: samples.shape[-1] - n_colours]
    if extra_samples and extra_samples[-1] != EXTRASAMPLE.UNSPECIFIED:
        alpha = samples[..., n_colours, None]
        if extra_samples[-1] == EXTRASAMPLE.ASSOCALPHA:
            pixels = _unpremultiply_alpha(pixels, alpha, bits)
        pixels = np.dstack([pixels, alpha])
    if page.photometric == PHOTOMETRIC.PALETTE:
        bits = 8
    elif bits < 8:
        pixels = pixels * np.uint8(255 // (2**bits - 1))
    pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    return apply_orientation(pixels, page.tags.valueof("Orientation")), bits
