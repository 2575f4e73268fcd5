"""Shot boundary detection by cross-correlation of thumbnails."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from .._image.arrays import load_array, move_channels_last, validate_image

_THUMBNAIL_SIZE = 40
_SAMPLES_PER_CELL = 4  # along each axis
_MAX_SHIFT = 5  # between two frames of one shot, in thumbnail pixels
_MIN_CORRELATION = 0.45
_MIN_CONTRAST = 0.004  # standard deviation over mean brightness
_TILE_SIZE = 4
_MIN_TILE_CORRELATION = 0.6
_MIN_MATCHING_FRACTION = 0.25  # of the tiles
_TILE_NORM_EPSILON = 1e-3  # so that a flat tile correlates with nothing


def _crop_template(thumbnail: np.ndarray) -> np.ndarray:
    return thumbnail[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]


def _apply_high_pass(thumbnail: np.ndarray) -> np.ndarray:
    """Remove the low frequencies that unrelated scenes share, such as a bright sky."""
    from scipy.ndimage import uniform_filter  # slow to import

    return thumbnail - uniform_filter(thumbnail, 9)


def compute_thumbnail(image: ArrayLike, channel_axis: int | None) -> np.ndarray | None:
    """Return a thumbnail with a mean brightness of 1, or None if `image` is blank."""
    array, axis = validate_image(image, channel_axis)
    pixels = move_channels_last(np.ma.filled(load_array(array), 0), axis)
    if not pixels.size:
        return None
    count = _THUMBNAIL_SIZE * _SAMPLES_PER_CELL
    rows, cols = (np.arange(count) * length // count for length in pixels.shape[:2])
    samples = pixels[..., 1 if pixels.shape[2] > 2 else 0][rows[:, None], cols]
    cells = samples.reshape((_THUMBNAIL_SIZE, _SAMPLES_PER_CELL) * 2)
    means = cells.mean((1, 3), float)
    contrast, brightness = (
        _crop_template(_apply_high_pass(means)).std(),
        np.abs(means).mean(),
    )
    return means / brightness if contrast > _MIN_CONTRAST * brightness else None


def _normalize_tiles(thumbnails: np.ndarray) -> np.ndarray:
    """Return unit-norm tiles, indexed by row, column, thumbnail and tile position."""
    tiles = thumbnails.reshape(-1, *(_THUMBNAIL_SIZE // _TILE_SIZE, _TILE_SIZE) * 2)
    tiles = tiles.transpose(2, 4, 0, 1, 3).astype(np.float32, order="C")
    # Without row and column means, the edge of a letterbox is no evidence.
    tiles -= tiles.mean(axis=0)
    tiles -= tiles.mean(axis=1, keepdims=True)
    return tiles / (np.linalg.norm(tiles, axis=(0, 1)) + _TILE_NORM_EPSILON)


def _compute_matching_fraction(previous: np.ndarray, current: np.ndarray) -> float:
    """Return the largest fraction of tiles that correlate at a common shift."""
    shifted = sliding_window_view(np.pad(previous, _MAX_SHIFT, "edge"), current.shape)
    correlations = (_normalize_tiles(shifted) * _normalize_tiles(current)).sum((0, 1))
    return float((correlations >= _MIN_TILE_CORRELATION).mean(axis=(1, 2)).max())


def is_shot_boundary(previous: np.ndarray | None, current: np.ndarray | None) -> bool:
    """Return whether two thumbnails are uncorrelated, both in tiles and as a whole.

    Tiles still match beside a large occluder, and the whole tolerates blur and zoom.
    """
    if previous is None or current is None:
        return False
    if _compute_matching_fraction(previous, current) >= _MIN_MATCHING_FRACTION:
        return False
    from skimage.feature import match_template  # slow to import

    template = _crop_template(_apply_high_pass(current))
    correlation = match_template(_apply_high_pass(previous), template).max()
    return bool(correlation < _MIN_CORRELATION)
