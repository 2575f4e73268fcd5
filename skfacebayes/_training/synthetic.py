"""Synthetic backgrounds, which supplement a small set of non-faces.

A few smooth patches teach a model that any texture is the object, and contain too few
false alarms to calibrate its score.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._image.planes import ImagePlanes
from .dataset import BackgroundSet, Dataset
from .loading import CachedImage, ImageCache, build_cache_pyramid

_SIDE = 256
_MIN_BACKGROUND_PIXELS = 3e6
_VALIDATION_FRACTION = 0.3
_LAYER_SCALES = 40, 30, 22, 16, 11, 7, 4  # the size of each layer's shapes, in pixels


def _make_noise(
    scales: np.ndarray, is_smooth: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return noise of unit variance, in blobs or rectangles of the size `scales`."""

    def make_interpolation_matrix(scale: float) -> np.ndarray:
        knots = rng.uniform(0, _SIDE, int(_SIDE / scale) + 2).astype(np.float32)
        squares = (np.arange(_SIDE, dtype=np.float32)[:, None] - knots) ** 2
        excess = squares - squares.min(axis=1, keepdims=True)
        weights = np.exp(-(excess / float(scale) ** 2).clip(0, 20))
        weights = weights if is_smooth else (excess == 0).astype(np.float32)
        return weights / np.linalg.norm(weights, axis=1, keepdims=True)

    vertical, horizontal = map(make_interpolation_matrix, scales)
    noise = rng.standard_normal((vertical.shape[1], horizontal.shape[1]), np.float32)
    return vertical @ noise @ horizontal.T


def _warp_noise(noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shift the rows or the columns along a random curve."""
    indices = np.arange(_SIDE)
    phases = indices * rng.uniform(0.01, 0.08) + rng.uniform(0, 2 * np.pi)
    shifts = (rng.normal(0, 0.7) + rng.normal(0, 0.7) * np.sin(phases)).cumsum()
    rows = sliding_window_view(np.hstack([noise, noise]), _SIDE, axis=1)
    warped = rows[indices, np.rint(shifts).astype(int) % _SIDE]
    return warped.T if rng.random() < 0.5 else warped


def _render_background(rng: np.random.Generator) -> np.ndarray:
    """Composite layers of ever smaller shaded shapes into a (3, M, N) image."""
    image, sparsity = np.zeros((3, _SIDE, _SIDE), np.float32), rng.uniform(0.4, 3)
    for layer, scale in enumerate(_LAYER_SCALES):
        scales = scale * np.exp(rng.normal(0, 0.45, 2))
        height = _make_noise(scales, rng.random() < 0.7, rng)
        contrast = rng.uniform(0.1, 0.6)
        shading = contrast * _make_noise(scales * rng.uniform(0.4, 1.5), True, rng)
        texture = _make_noise(np.exp(rng.uniform(0, 2.3, 2)), rng.random() < 0.8, rng)
        shading += rng.uniform(0, 0.8) ** 2 * texture
        if rng.random() < 0.6:
            height, shading = _warp_noise(height, rng), _warp_noise(shading, rng)
        height -= 0.1 + sparsity * layer / len(_LAYER_SCALES)
        alpha = (height * rng.uniform(1, scale) + 0.5).clip(0, 1) if layer else 1
        colour = (rng.normal(0, 0.7) + rng.normal(0, 0.2, (3, 1, 1))).astype("f4")
        image += alpha * (colour + shading - image)
    return image


def generate_backgrounds(
    cache: ImageCache, images: list[CachedImage], rng: np.random.Generator
) -> range:
    """Add to `cache` the background that its `images` lack, and return the indices."""
    scenes = [entry.image for entry in images if entry.context is None]
    n_pixels = cache.map_pyramid().shapes[scenes].prod(axis=1).sum()
    n_images = max(int((_MIN_BACKGROUND_PIXELS - n_pixels) / _SIDE**2), 0)
    for _ in range(n_images):
        cache.append(build_cache_pyramid(ImagePlanes(_render_background(rng), 0))[0])
    return range(len(images), len(images) + n_images)


def add_synthetic_images(dataset: Dataset, images: range) -> Dataset:
    """Divide the synthetic `images` between the training and validation splits."""

    def add_images(backgrounds: BackgroundSet, added: range) -> BackgroundSet:
        regions = [backgrounds.regions, *[(0, 0, _SIDE, _SIDE)] * len(added)]
        indices = np.array([*backgrounds.images.tolist(), *added])
        return replace(backgrounds, images=indices, regions=np.vstack(regions))

    split = round(_VALIDATION_FRACTION * len(images))
    return dataset._replace(
        backgrounds=add_images(dataset.backgrounds, images[split:]),
        validation_backgrounds=add_images(
            dataset.validation_backgrounds, images[:split]
        ),
        synthetic_images=images,
    )
