"""Reading image files with Pillow, tifffile and pillow-heif, up to a pixel limit.

tifffile and pillow-heif are imported only for a file that needs them.
"""

from __future__ import annotations

import io
import operator
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, Self

import numpy as np
from PIL import Image

from .._image.arrays import pillow_to_array
from .._image.display import apply_orientation, read_orientation
from .._utils.validation import check_number, describe_error, require

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

MAX_PIXELS = 2**28
_PILLOW_DEFAULT_LIMIT = 2**30 // 4 // 3
# Pillow's AVIF decoder accepts only half of `Image.MAX_IMAGE_PIXELS`.
_PILLOW_RAISED_LIMIT = 2 * MAX_PIXELS

_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"
# Raster formats only: Pillow passes some others to an external program.
_PILLOW_FORMATS = (
    "JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "PPM", "JPEG2000", "QOI", "PSD", "SGI",
    "PCX", "ICO", "TGA",
)  # fmt: skip
# In other formats, Pillow's frames are previews or layers.
_ANIMATED_FORMATS = "PNG", "GIF", "WEBP", "AVIF"
# These are written only if there is no alpha channel or ICC profile to preserve.
_PLAIN_FORMATS = "BMP", "PPM", "JPEG2000", "TGA"

_pillow_limit_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pillow_limit_lock.acquire,
        after_in_parent=_pillow_limit_lock.release,
        after_in_child=_pillow_limit_lock.release,
    )


class Reduction(NamedTuple):
    """The downscaling that a decoder applied, in upright rows and columns."""

    factor: int
    # Full-size pixels by which the first downscaled pixel extends beyond the image.
    overhang: tuple[int, int]
    shape: tuple[int, ...]  # at full size


@dataclass(frozen=True)
class Page:
    """One upright page or frame, with the metadata that a copy preserves."""

    pixels: np.ndarray
    profile: bytes | None = None  # ICC
    bits: int | None = None  # per sample in the file, if fewer than the dtype's
    milliseconds: float = 0  # duration of an animation frame
    reduction: Reduction | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows and columns at full size."""
        return self.reduction.shape if self.reduction else self.pixels.shape[:2]


@dataclass(frozen=True)
class NamedImage:
    """An image array with a name for error messages."""

    pixels: np.ndarray
    name: str
    source_path: Path | None = None  # equal for all crops of one image


@dataclass(frozen=True)
class Encoding:
    """The file format and encoder settings for a copy of an image file."""

    format: str
    lossless: bool = True  # for the formats that support both
    loop: int | None = None
    has_default_image: bool = False  # an APNG's first page, outside the animation


def check_pixel_count(pixel_count: int) -> None:
    """Raise `ValueError` above `MAX_PIXELS`, or above a custom Pillow limit."""
    limit, pillow_limit = MAX_PIXELS, Image.MAX_IMAGE_PIXELS
    if pillow_limit is not None and pillow_limit != _PILLOW_DEFAULT_LIMIT:
        limit = min(limit, 2 * pillow_limit)  # up to twice its limit, Pillow only warns
    require(
        pixel_count <= limit, f"{pixel_count:,} pixels exceed the limit of {limit:,}"
    )


@contextmanager
def _override_pillow_limit() -> Iterator[None]:
    """Suspend Pillow's default limit, which large cameras exceed, but no custom one.

    Pillow has no per-call limit, so this changes and restores the global one.
    """
    with _pillow_limit_lock:
        is_default = Image.MAX_IMAGE_PIXELS == _PILLOW_DEFAULT_LIMIT
        if is_default:
            Image.MAX_IMAGE_PIXELS = _PILLOW_RAISED_LIMIT
        try:
            yield
        finally:
            if is_default and Image.MAX_IMAGE_PIXELS == _PILLOW_RAISED_LIMIT:
                Image.MAX_IMAGE_PIXELS = _PILLOW_DEFAULT_LIMIT


def _filter_profile(profile: bytes | None) -> bytes | None:
    """Return None for a CMYK or Lab profile, whose pixels are decoded to sRGB."""
    applies = isinstance(profile, bytes) and profile[16:20] not in (b"CMYK", b"Lab ")
    return profile if applies else None


def _is_lossless_webp(file: BinaryIO) -> bool:
    file.seek(0)
    first_chunk = re.search(b"VP8[L ]", file.read())
    return first_chunk is not None and first_chunk[0] == b"VP8L"


def _request_reduction(image: Image.Image, max_factor: int) -> Reduction | None:
    """Configure the decoder to downscale by up to `max_factor`. Only JPEG's can."""
    cols, rows = image.size
    draft = image.draft(None, (max(cols // max_factor, 1), max(rows // max_factor, 1)))
    factor = round(cols / draft[1][2]) if draft else 1
    if factor == 1:
        return None
    # The last stored row and column overhang, and the orientation may put them first.
    orientation = read_orientation(image)
    shape = apply_orientation(np.empty((rows, cols, 0)), orientation).shape[:2]
    origin = apply_orientation(np.array([[1, 0], [0, 0]]), orientation)
    top, left = (np.argwhere(origin)[0] * (np.negative(shape) % factor)).tolist()
    return Reduction(factor, (top, left), shape)


def _select_output_format(image: Image.Image) -> str:
    name = str(image.format)
    if name in ("JPEG", "MPO"):
        return "JPEG"
    is_plain = not (image.has_transparency_data or image.info.get("icc_profile"))
    if name in _ANIMATED_FORMATS or (name in _PLAIN_FORMATS and is_plain):
        return name
    return "PNG"


class _PillowDecoder:
    """Decoder for `_PILLOW_FORMATS`."""

    requires_page_index = False

    def __init__(self, file: BinaryIO, max_factor: int) -> None:
        try:
            with _override_pillow_limit():
                self._image = image = Image.open(file, formats=_PILLOW_FORMATS)
        except Image.UnidentifiedImageError:
            raise ValueError("not an image in a supported format") from None
        check_pixel_count(image.width * image.height)
        self._reduction = (
            _request_reduction(image, max_factor) if max_factor > 1 else None
        )
        is_animated = image.format in _ANIMATED_FORMATS
        self.page_count = getattr(image, "n_frames", 1) if is_animated else 1
        self.encoding = Encoding(
            _select_output_format(image),
            lossless=image.format != "WEBP" or _is_lossless_webp(file),
            loop=image.info.get("loop"),
            has_default_image=bool(image.info.get("default_image")),
        )

    def read(self, index: int) -> Page:
        image = self._image
        limit = _PILLOW_DEFAULT_LIMIT // (2 if image.format == "AVIF" else 1)
        is_large = image.width * image.height > limit
        with _override_pillow_limit() if is_large else nullcontext():
            if self.page_count > 1:
                image.seek(index)
                check_pixel_count(image.width * image.height)  # GIF frames can grow
            pixels = pillow_to_array(image)
        return Page(
            pixels,
            _filter_profile(image.info.get("icc_profile")),
            bits=1 if image.mode == "1" else None,
            milliseconds=image.info.get("duration", 0),
            reduction=self._reduction,
        )


class _TiffDecoder:
    """Decoder for TIFF and BigTIFF."""

    def __init__(self, file: BinaryIO) -> None:
        from .._image.tiff import JPEG_COMPRESSIONS, open_tiff

        self._tiff = tiff = open_tiff(file)
        self._check_complete()
        # tifffile stores an array such as (M, N, 2) as M pages, each 2 pixels wide.
        first = tiff.pages.first
        shape = tiff.series[0].shape if tiff.is_shaped and first.imagewidth <= 4 else ()
        self._has_page_per_row = len(shape) == 3 and shape[1:] == first.shape
        self._indices = [0] if self._has_page_per_row else self._find_page_indices()
        self.page_count = len(self._indices)
        self.requires_page_index = self.page_count > 1
        is_lossy = self._get_page(0).compression in JPEG_COMPRESSIONS
        self.encoding = Encoding("TIFF", lossless=not is_lossy)

    def _check_complete(self) -> None:
        """Raise `ValueError` if tifffile would silently read only part of the file."""
        tiff, handle = self._tiff, self._tiff.filehandle
        require(len(tiff.pages), "the file is truncated and has no page")
        handle.seek(tiff.pages.next_page_offset or 0)
        require(
            not any(handle.read(tiff.tiff.offsetsize)),
            f"the file is corrupt or truncated after {len(tiff.pages)} of its pages",
        )
        is_stack = len(tiff.pages) == 1 and (tiff.is_imagej or tiff.is_shaped)
        require(
            tiff.pages.first.imagedepth == 1
            and not (is_stack and tiff.series[0].is_truncated),
            "the file stores a stack in one page; save it with one page per image",
        )

    def _find_page_indices(self) -> list[int]:
        pages = (page.aspage() for page in self._tiff.pages)
        indices = [
            index
            for index, page in enumerate(pages)
            if not (page.is_reduced or page.is_mask)
        ]
        require(
            indices or not self._tiff.pages.first.subifds,
            "the only page is a preview, as in a camera raw file",
        )
        return indices or [0]

    def _get_page(self, index: int) -> Any:
        return self._tiff.pages[self._indices[index]].aspage()

    def read(self, index: int) -> Page:
        from tifffile import COMPRESSION

        from .._image.tiff import decode_page

        if self._has_page_per_row:
            series = self._tiff.series[0]
            check_pixel_count(series.shape[0] * series.shape[1])
            return Page(series.asarray())
        page = self._get_page(index)
        check_pixel_count(max(page.imagelength * page.imagewidth, page.size // 4))
        ends = map(operator.add, page.dataoffsets, page.databytecounts, strict=False)
        require(
            page.compression == COMPRESSION.NONE
            or max(ends) <= self._tiff.filehandle.size,
            "the file is truncated",
        )
        pixels, bits = decode_page(page)
        return Page(
            pixels,
            _filter_profile(page.iccprofile),
            bits if bits < 8 * pixels.itemsize else None,
        )


class _HeifDecoder:
    """Decoder for HEIC. Page 0 is the primary image; libheif applies orientations."""

    requires_page_index = False

    def __init__(self, file: BinaryIO) -> None:
        self._data = file.read()
        images = self._parse_headers()
        self.page_count = len(images)
        # Few programs open HEIC, so a copy uses a common format that can hold it.
        still_format = "JPEG" if images[0].mode in ("L", "RGB") else "PNG"
        self.encoding = Encoding("TIFF" if self.page_count > 1 else still_format)

    def _parse_headers(self) -> list[Any]:
        """Return new `HeifImage` objects, because each caches its decoded pixels."""
        import pillow_heif

        images = pillow_heif.open_heif(self._data, convert_hdr_to_8bit=False)
        return sorted(images, key=lambda image: not image.info["primary"])

    def read(self, index: int) -> Page:
        image = self._parse_headers()[index]
        check_pixel_count(image.size[0] * image.size[1])
        return Page(np.array(image), _filter_profile(image.info.get("icc_profile")))


def _create_decoder(
    file: BinaryIO, max_factor: int
) -> _PillowDecoder | _TiffDecoder | _HeifDecoder:
    """Return the decoder that matches the signature of `file`.

    Each has `read(index)`, `encoding`, `page_count`, which excludes previews, and
    `requires_page_index`, which is true if the file has no default page.
    """
    file.seek(0)
    header = file.read(32)
    file.seek(0)
    if header.startswith(_TIFF_SIGNATURES):
        return _TiffDecoder(file)
    is_avif = b"avi" in header  # AVIF shares the generic HEIF brands
    if header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS and not is_avif:
        return _HeifDecoder(file)
    return _PillowDecoder(file, max_factor)


def _make_seekable(source: Any) -> BinaryIO:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise TypeError(
            "`path` must be a path, bytes or a file opened in binary mode, not "
            + type(source).__name__
        )
    is_seekable = hasattr(source, "seekable") and source.seekable()
    return source if is_seekable else io.BytesIO(source.read())


class PageReader:
    """Context manager that decodes the pages or frames of a file one at a time.

    A JPEG is downscaled during decoding by a power of 2, up to `max_factor`.
    """

    def __init__(self, source: Source, max_factor: int = 1) -> None:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(source, "rb"))
            name = getattr(source, "name", None)
            self._name = name if isinstance(name, str) else "the image"
            file = _make_seekable(source)
            with self._wrap_errors():
                self._decoder = _create_decoder(file, max_factor)
            self._exit_stack = stack.pop_all()
        self.encoding = self._decoder.encoding

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        # Decoders raise many exception types for corrupt input.
        except Exception as error:
            raise OSError(
                f"cannot read {self._name}: {describe_error(error)}"
            ) from error

    def __len__(self) -> int:
        return self._decoder.page_count

    def __iter__(self) -> Iterator[Page]:
        return map(self.read, range(len(self)))

    def read(self, page: int | None = None) -> Page:
        """Decode the page with index `page`, or the file's default page."""
        if page is None:
            is_valid = not self._decoder.requires_page_index
        else:
            check_number("page", page, 0, integer=True)
            is_valid = page < len(self)
        with self._wrap_errors():
            require(
                is_valid,
                f"it has {len(self)} page{'s' if len(self) > 1 else ''}; `page` must "
                f"be from 0 to {len(self) - 1}, not {page}",
            )
            return self._decoder.read(int(page or 0))


def read_image(path: Source, page: int | None = None) -> np.ndarray:
    """Read an image as a viewer displays it.

    Unlike `skimage.io.imread`, this applies the EXIF orientation and converts
    palette and CMYK images to RGB.

    Parameters
    ----------
    path : path-like, bytes or binary file
        A JPEG, PNG, TIFF, HEIC, WebP, AVIF, GIF, BMP, Netpbm, JPEG 2000, QOI, PSD, SGI,
        PCX, ICO or TGA file of at most 268 megapixels per page. An open file is read
        from its start, if it is seekable, and is left open.
    page : int, optional
        The index of the page or frame. Required for a multi-page TIFF; for an
        animation, the default is the first frame.

    Returns
    -------
    (M, N) or (M, N, C) ndarray
        Greyscale, greyscale with alpha, RGB or RGBA.

    Raises
    ------
    OSError
        If the file is missing, corrupt, too large or not an image, or if `page` is
        out of range.
    """
    with PageReader(path) as reader:
        return reader.read(page).pixels
