"""Convert an image of any dtype and range to 8-bit greyscale and chroma planes."""

import math
from typing import Any

import numpy as np

from .._kernels import kernels
from .._utils.validation import require
from .arrays import validate_image
from .blocks import Block, BlockReader

_CELL_SIZE = kernels.CHROMA_CELL_SIZE
_NOT_FINITE_MESSAGE = (
    "`image` contains NaN or infinite pixels; mask them with numpy.ma.masked_invalid, "
    "or replace them with numpy.nan_to_num"
)

# A sample is a sorted row of five neighbouring pixels; this column is its median.
_MEDIAN = 2
_MAX_SAMPLES = 2**20
_MIN_CLUSTER_SAMPLES = 64  # fewer would underestimate the range of the content
# Fractions of the current estimate of the intensity range.
_MIN_CLUSTER_GAP = 1 / 8
_MAX_UNIFORM_SPREAD = 1 / 32
_MAX_UNIFORM_NOISE = 1 / 16
_MIN_CONTENT_SPREAD = 1 / 3


def _compute_sampling_step(shape: tuple[int, int]) -> int:
    """Return a grid spacing at which a face of the usual minimum size is sampled."""
    area = shape[0] * shape[1]
    return max(min(math.isqrt(area) // 24, 16), 2, math.isqrt(area // _MAX_SAMPLES))


def _compute_spread(samples: np.ndarray) -> float:
    """Return the range of the medians of `samples`, which are sorted by median."""
    return samples[-1, _MEDIAN] - samples[0, _MEDIAN]


def _is_uniform(cluster: np.ndarray, content: np.ndarray, total_spread: float) -> bool:
    """Return whether `cluster` has one intensity, except where it borders `content`."""
    if _compute_spread(cluster) > _MAX_UNIFORM_SPREAD * total_spread:
        return False
    noise = _MAX_UNIFORM_NOISE * total_spread
    low, high = content[0, _MEDIAN] - noise, content[-1, _MEDIAN] + noise
    deviates = np.abs(cluster - cluster[:, _MEDIAN, None]) > noise
    return not (deviates & ((cluster < low) | (cluster > high))).any()


def _trim_uniform_clusters(samples: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Split sorted `samples` at `splits`, and drop uniform clusters at either end."""
    clusters = np.split(samples, splits)
    spreads = [
        _compute_spread(cluster) if len(cluster) >= _MIN_CLUSTER_SAMPLES else 0
        for cluster in clusters
    ]
    if not max(spreads):
        return samples
    content, total_spread = clusters[np.argmax(spreads)], _compute_spread(samples)
    retained = [
        index
        for index, cluster in enumerate(clusters)
        if cluster is content or not _is_uniform(cluster, content, total_spread)
    ]
    edges = [0, *splits, len(samples)]
    return samples[edges[retained[0]] : edges[retained[-1] + 1]]


def _estimate_intensity_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum intensity of (n, 5) `samples`, without outliers.

    Medians exclude hot pixels. A uniform area far from all other intensities, such as
    a saturated patch, is also excluded if it would compress them into a few grey
    levels. A small, bright face on a dark background is not uniform, so it counts.
    """
    samples = samples[: kernels.sort_samples(samples)]
    if not len(samples):
        return 0.0, 0.0
    while True:
        medians = samples[:, _MEDIAN].copy()
        medians.sort()
        low, high = float(medians[0]), float(medians[-1])
        is_gap = medians[1:] - medians[:-1] > _MIN_CLUSTER_GAP * (high - low)
        if not is_gap.any():
            return low, high
        samples = samples[samples[:, _MEDIAN].argsort()]
        samples = _trim_uniform_clusters(samples, np.flatnonzero(is_gap) + 1)
        if _compute_spread(samples) >= _MIN_CONTENT_SPREAD * (high - low):
            return low, high


def _fill_masked(block: Block, value: float) -> np.ndarray:
    """Return the pixels of `block`, with `value` where they are masked."""
    if block.mask is None:
        return block.pixels
    filled = np.where(block.mask, np.float64(value), block.pixels)
    return np.ascontiguousarray(filled, float)


def _merge_cell_sums(
    partial_sums: list[tuple[int, int, np.ndarray]], shape: tuple[int, ...]
) -> np.ndarray:
    """Add each block's (first cell row, first cell column, sums), in a fixed order."""
    total = np.zeros((shape[0], 3, shape[1]), np.float32)
    for top, left, sums in sorted(partial_sums, key=lambda item: item[:2]):
        n_rows, _, n_cols = sums.shape
        total[top : top + n_rows, :, left : left + n_cols] += sums
    return total


class ImagePlanes:
    """Read an array-like image block by block, as 8-bit greyscale and chroma.

    Its intensity range maps to 0 to 255, and masked pixels to mid-grey.
    """

    def __init__(
        self, image: Any, channel_axis: int | None = -1, workers: int = 1
    ) -> None:
        image, axis = validate_image(image, channel_axis)
        self._reader = BlockReader(image, axis, workers)
        self.workers = workers
        self.has_colour: bool = axis is not None and image.shape[axis] >= 3
        self.shape: tuple[int, int] = self._reader.shape
        self._low, high = _estimate_intensity_range(self._sample_intensities())
        self._midpoint = self._low / 2 + high / 2
        self.is_constant = not high > self._low
        self._gain = 0.0 if self.is_constant else 255 / (high - self._low)

    def _sample_intensities(self) -> np.ndarray:
        """Return five neighbouring intensities per grid point, NaN where masked."""
        (n_rows, n_cols), step = self.shape, _compute_sampling_step(self.shape)
        samples = np.empty((math.ceil(n_rows / step), math.ceil(n_cols / step), 5))

        def sample_block(block: Block) -> None:
            pixels = _fill_masked(block, np.nan)
            kernels.sample_greys(
                pixels, block.top, block.left, n_rows, n_cols, step, samples
            )

        self._reader.for_each_block(sample_block, self._reader.full_region)
        return samples.reshape(-1, 5)

    def read_region(
        self,
        out: np.ndarray,
        top: int = 0,
        left: int = 0,
        chroma: np.ndarray | None = None,
    ) -> None:
        """Fill `out` with the grey levels of the region that starts at `top`, `left`.

        `chroma`, if given, receives two bytes for each cell of the region.
        """
        # A chunk boundary may split a cell, so its sums are quantized after all blocks.
        partial_sums: list[tuple[int, int, np.ndarray]] = []

        def convert_block(block: Block) -> None:
            pixels = _fill_masked(block, self._midpoint)
            row, col = block.top - top, block.left - left
            target = out[row:, col:]
            is_finite = kernels.scale_to_bytes(pixels, self._low, self._gain, target)
            require(is_finite, _NOT_FINITE_MESSAGE)
            if chroma is None:
                return
            cell_row, row_offset = divmod(row, _CELL_SIZE)
            cell_col, col_offset = divmod(col, _CELL_SIZE)
            sums = kernels.sum_chroma_cells(
                pixels, row_offset, col_offset, self._low, self._gain
            )
            if self._reader.is_chunked:
                partial_sums.append((cell_row, cell_col, sums))
            else:
                kernels.quantize_chroma(sums, chroma[cell_row:, cell_col:])

        region = slice(top, top + out.shape[0]), slice(left, left + out.shape[1])
        self._reader.for_each_block(convert_block, region)
        if chroma is not None and partial_sums:
            sums = _merge_cell_sums(partial_sums, chroma.shape)
            kernels.quantize_chroma(sums, chroma)

    def to_grey(self) -> np.ndarray:
        """Return the normalized image as (rows, cols) uint8."""
        out = np.empty(self.shape, np.uint8)
        self.read_region(out)
        return out

    def to_channels(self) -> np.ndarray:
        """Return the normalized image as (rows, cols, 1 or 3) uint8."""
        out = np.empty((*self.shape, 3 if self.has_colour else 1), np.uint8)

        def convert_block(block: Block) -> None:
            pixels = _fill_masked(block, self._midpoint)[..., : out.shape[2]]
            require(np.isfinite(pixels).all(), _NOT_FINITE_MESSAGE)
            scaled = np.rint((pixels - np.float64(self._low)) * self._gain).clip(0, 255)
            out[block.top :, block.left :][: len(pixels), : pixels.shape[1]] = scaled

        self._reader.for_each_block(convert_block, self._reader.full_region)
        return out
