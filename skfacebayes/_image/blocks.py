"""Read an array-like image block by block, in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._utils.parallel import map_parallel
from .arrays import load_array

_KERNEL_DTYPES = [np.dtype(code) for code in ("u1", "u2", "f4", "f8")]
_BLOCK_SIDE = 2048
_BLOCK_PIXELS = 1024 * 2048
_ALIGNMENT = 16  # in rows, so that no block boundary splits a chroma cell
_MAX_WORKERS = 2  # each may allocate a block of floats
_MAX_CACHED_BYTES = 2**26  # a chunked array up to this size is computed once

type Region = tuple[slice, slice]


class Block(NamedTuple):
    """A region of an image: contiguous, channels last, in a dtype of the kernels."""

    pixels: np.ndarray
    mask: np.ndarray | None  # true where a value is missing
    top: int
    left: int


def _make_block(pixels: np.ndarray, top: int, left: int) -> Block:
    mask, dtype = getattr(pixels, "mask", None), pixels.dtype.newbyteorder("=")
    pixels = np.ascontiguousarray(pixels, dtype if dtype in _KERNEL_DTYPES else float)
    return Block(
        pixels if pixels.flags.aligned else pixels.copy(),
        mask if mask is not None and mask.any() else None,
        top,
        left,
    )


def _group_chunks(
    chunks: int | Iterable[int], length: int, max_group_length: int
) -> list[int]:
    """Return the start index of each group of consecutive chunks along an axis."""
    if isinstance(chunks, Iterable):  # Dask lists every chunk's length, Zarr only one
        stops: Iterable[int] = itertools.accumulate(chunks)
    else:
        stops = range(chunks, length + chunks, chunks)
    starts = [0]
    for start, stop in itertools.pairwise(stops):
        if stop - starts[-1] > max_group_length:
            starts.append(start)
    return starts


def _split_slice(span: slice, boundaries: Iterable[int]) -> list[slice]:
    inner = (index for index in boundaries if span.start < index < span.stop)
    return [
        slice(*pair) for pair in itertools.pairwise([span.start, *inner, span.stop])
    ]


def _split_region(
    rows: slice, cols: slice, max_width: int | None = None
) -> list[Region]:
    """Split a region into blocks of at most `_BLOCK_PIXELS` pixels."""
    width = min(
        max(cols.stop - cols.start, 1), max_width or _BLOCK_PIXELS // _ALIGNMENT
    )
    height = _BLOCK_PIXELS // width // _ALIGNMENT * _ALIGNMENT
    return [
        (
            slice(top, min(top + height, rows.stop)),
            slice(left, min(left + width, cols.stop)),
        )
        for top in range(rows.start, rows.stop, height)
        for left in range(cols.start, cols.stop, width)
    ]


class BlockReader:
    """Read regions of an image, loading each of its chunks once per region."""

    def __init__(self, image: Any, channel_axis: int | None, workers: int) -> None:
        self._image, self._channel_axis = image, channel_axis
        self._workers = min(workers, _MAX_WORKERS)
        self._spatial_axes = row_axis, col_axis = [
            axis for axis in range(len(image.shape)) if axis != channel_axis
        ]
        self.shape: tuple[int, int] = image.shape[row_axis], image.shape[col_axis]
        self.full_region = slice(0, self.shape[0]), slice(0, self.shape[1])
        self._chunk_starts: tuple[list[int], list[int]] | None = None
        if chunks := getattr(image, "chunks", None):
            starts = (
                _group_chunks(chunks[row_axis], self.shape[0], _BLOCK_SIDE // 2),
                _group_chunks(chunks[col_axis], self.shape[1], _BLOCK_SIDE),
            )
            n_bytes = math.prod(image.shape) * image.dtype.itemsize
            if n_bytes <= _MAX_CACHED_BYTES or starts == ([0], [0]):
                self._image = load_array(image)
            else:
                self._chunk_starts = starts
        # Most images fit in one block, which is then converted only once.
        self._cached_block: Block | None = None
        if not self.is_chunked and 0 < math.prod(self.shape) <= _BLOCK_PIXELS:
            self._cached_block = _make_block(self._read_pixels(*self.full_region), 0, 0)

    @property
    def is_chunked(self) -> bool:
        """Whether blocks follow the array's chunks, and so may be unaligned."""
        return self._chunk_starts is not None

    def _plan_reads(self, rows: slice, cols: slice) -> list[Region]:
        """Split a region into subregions that each take one read."""
        if self._chunk_starts:
            row_starts, col_starts = self._chunk_starts
            spans = _split_slice(rows, row_starts), _split_slice(cols, col_starts)
            return list(itertools.product(*spans))
        is_ndarray = isinstance(self._image, np.ndarray)  # fastest in whole rows
        return _split_region(rows, cols, None if is_ndarray else _BLOCK_SIDE)

    def _read_pixels(self, rows: slice, cols: slice) -> np.ndarray:
        if self._channel_axis is None:
            return load_array(self._image[rows, cols])[..., None]
        index = [rows, cols]
        index.insert(self._channel_axis, slice(None))
        pixels = load_array(self._image[tuple(index)])
        return pixels.transpose(*self._spatial_axes, self._channel_axis)

    def for_each_block(self, function: Callable[[Block], None], region: Region) -> None:
        """Call `function` on each block of `region`, possibly from several threads."""

        def process_subregion(subregion: Region) -> None:
            pixels = self._read_pixels(*subregion)
            top, left = subregion[0].start, subregion[1].start
            if not self.is_chunked:  # only a chunk can be larger than a block
                function(_make_block(pixels, top, left))
                return
            extent = slice(0, pixels.shape[0]), slice(0, pixels.shape[1])
            for rows, cols in _split_region(*extent):
                origin = top + rows.start, left + cols.start
                function(_make_block(pixels[rows, cols], *origin))

        if self._cached_block and region == self.full_region:
            function(self._cached_block)
        else:
            map_parallel(process_subregion, self._plan_reads(*region), self._workers)
