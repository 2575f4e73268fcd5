"""Writing pages in the encoding of the file that they were read from.

Only the pixels, the ICC profile's colorimetry and an animation's timing are written.
"""

import io
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, PngImagePlugin

from .._utils.validation import require
from .icc import sanitize_profile
from .image_reader import Encoding, Page

# The suffixes of each output format. The first is the default.
SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png", ".apng"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "PPM": (".pnm", ".pbm", ".pgm", ".ppm", ".pfm"),
    "JPEG2000": (".jp2",),
    "TGA": (".tga",),
}
MAX_ANIMATION_PIXELS = 2**29  # Pillow's encoders hold every frame in memory

_JPEG_QUALITY = 92
_PNG_COMPRESSION_LEVEL = 3
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": _JPEG_QUALITY},
    "PNG": {"compress_level": _PNG_COMPRESSION_LEVEL},
    "WEBP": {"quality": 85},
    "AVIF": {"quality": 75, "speed": 8},
}
_PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk
_BIGTIFF_THRESHOLD = 2**31  # half of classic TIFF's limit, as later pages may be larger
_GIF_TRANSPARENT_INDEX = 255
_GIF_RESTORE_BACKGROUND = 2  # the disposal method that clears each frame


def select_suffix(encoding: Encoding, original_suffix: str) -> str:
    """Return `original_suffix` if it suits `encoding`, else the format's default."""
    suffixes = SUFFIXES[encoding.format]
    return original_suffix if original_suffix.lower() in suffixes else suffixes[0]


def _convert_bit_depth(page: Page) -> np.ndarray:
    """Return the pixels as booleans, or scaled from `page.bits` to their dtype."""
    pixels = page.pixels
    if page.bits == 1 and pixels.ndim == 2:
        return pixels > 127
    if page.bits and page.bits > 8 and pixels.dtype.kind in "iu":
        return pixels << (8 * pixels.itemsize - page.bits)
    return pixels


def _write_tiff_page(tiff: Any, page: Page, encoding: Encoding) -> None:
    pixels = _convert_bit_depth(page)
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    has_alpha = channel_count in (2, 4)
    is_lossy = not encoding.lossless and pixels.dtype == np.uint8 and not has_alpha
    tiff.write(
        pixels,
        photometric="rgb" if channel_count > 2 else "minisblack",
        planarconfig="contig" if channel_count > 1 else None,
        extrasamples=["unassalpha"] if has_alpha else None,
        compression="jpeg" if is_lossy else "zlib",
        compressionargs={"level": _JPEG_QUALITY} if is_lossy else None,
        iccprofile=page.profile,
        metadata=None,
        software=False,
    )


def _encode_16_bit_png(page: Page) -> bytes:
    import imagecodecs  # Pillow cannot write 16-bit colour

    pixels = np.ascontiguousarray(page.pixels)
    data = bytes(imagecodecs.png_encode(pixels, _PNG_COMPRESSION_LEVEL))
    chunk = io.BytesIO()
    if page.profile:
        PngImagePlugin.putchunk(chunk, b"iCCP", b"ICC\0\0", zlib.compress(page.profile))
    return data[:_PNG_HEADER_SIZE] + chunk.getvalue() + data[_PNG_HEADER_SIZE:]


def _quantize_gif_frame(frame: Image.Image) -> Image.Image:
    """Return a palette image that reserves its last index for transparent pixels."""
    indexed = frame.convert("RGB").quantize(_GIF_TRANSPARENT_INDEX)
    indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
    is_transparent = np.array(frame.convert("RGBA").getchannel("A")) == 0
    indexed.paste(_GIF_TRANSPARENT_INDEX, mask=Image.fromarray(is_transparent))
    return indexed


def _encode_pages(pages: list[Page], encoding: Encoding) -> bytes:
    pixels = pages[0].pixels
    if encoding.format == "PNG" and pixels.dtype == np.uint16 and pixels.ndim == 3:
        return _encode_16_bit_png(pages[0])

    frames = [Image.fromarray(_convert_bit_depth(page)) for page in pages]
    options = _ENCODER_OPTIONS.get(encoding.format, {}) | {
        "lossless": encoding.lossless
    }
    if pages[0].profile:
        options["icc_profile"] = pages[0].profile
    has_alpha = any(frame.has_transparency_data for frame in frames)
    if encoding.format == "GIF" and has_alpha:
        frames = [_quantize_gif_frame(frame) for frame in frames]
        # Optimizing would drop the index from opaque frames, which then never clear.
        options |= {
            "transparency": _GIF_TRANSPARENT_INDEX,
            "disposal": _GIF_RESTORE_BACKGROUND,
            "optimize": False,
        }
    if len(frames) > 1:
        animated_pages = pages[1:] if encoding.has_default_image else pages
        options |= {
            "save_all": True,
            "append_images": frames[1:],
            "duration": [page.milliseconds for page in animated_pages],
            "default_image": encoding.has_default_image,
        }
        if encoding.loop is not None:
            options["loop"] = encoding.loop
    # Pillow ignores a short write to a file descriptor, so it encodes in memory.
    buffer = io.BytesIO()
    frames[0].save(buffer, encoding.format, **options)
    return buffer.getvalue()


class ImageWriter:
    """Context manager that writes `page_count` pages, finishing the file on exit."""

    def __init__(self, path: Path, encoding: Encoding, page_count: int = 1) -> None:
        self._path, self._encoding, self._page_count = path, encoding, page_count
        self._tiff: Any = None  # only TIFF is written page by page
        self._buffered_pages: list[Page] = []

    def __enter__(self) -> Self:
        return self

    def write(self, page: Page) -> None:
        """Append `page` to the file."""
        page = replace(page, profile=page.profile and sanitize_profile(page.profile))
        if self._encoding.format != "TIFF":
            pixel_count = self._page_count * page.pixels.shape[0] * page.pixels.shape[1]
            require(
                pixel_count <= MAX_ANIMATION_PIXELS,
                f"the animation's {pixel_count:,} pixels exceed the limit of "
                f"{MAX_ANIMATION_PIXELS:,} for a copy",
            )
            self._buffered_pages.append(page)
            return
        if self._tiff is None:
            import tifffile  # slow to import

            is_large = self._page_count * page.pixels.nbytes > _BIGTIFF_THRESHOLD
            self._tiff = tifffile.TiffWriter(self._path, bigtiff=is_large, ome=False)
        _write_tiff_page(self._tiff, page, self._encoding)

    def __exit__(self, exc_type: type | None, *exc_info: object) -> None:
        if self._tiff is not None:
            self._tiff.close()
        if exc_type is None and self._buffered_pages:
            self._path.write_bytes(_encode_pages(self._buffered_pages, self._encoding))
