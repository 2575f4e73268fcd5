"""The paper's synthetic variations of the training images (section 5.1).

Only pixels are varied here. `Jitter` varies the geometry when a window is sampled.
"""

from dataclasses import replace

import numpy as np

from .._geometry.rotated_boxes import make_rotated_boxes, mirror_left_facing
from .._image.pyramid import Pyramid
from .._kernels import kernels
from .._utils.parallel import map_parallel
from .augmentation import (
    adjust_lighting,
    make_coordinates,
    make_disk_mask,
    sample_indices,
    sample_uniform,
)
from .dataset import BackgroundSet, FaceSet
from .loading import PADDED_SIDE

_BATCH_SIZE = 128
_MAX_BACKGROUND_PIXELS = 500e6  # held in memory, before variations
_DOWNSCALE_PROBABILITY = 0.4
_LIGHTING_PROBABILITY = 0.5
_NOISE_PROBABILITY = 0.25
_BACKGROUND_SWAP_PROBABILITY = 0.3


def _vary_pixels(
    stack: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    """Return bytes with random lighting and noise, for faces and backgrounds alike."""
    indices = sample_indices(len(stack), _LIGHTING_PROBABILITY, rng)
    stack[indices] = adjust_lighting(stack[indices], size, rng)
    indices = sample_indices(len(stack), _NOISE_PROBABILITY, rng)
    noise = rng.standard_normal(stack.shape[1:], np.float32)
    max_std = stack[indices].std(axis=(1, 2), keepdims=True) / 8 + 1
    stack[indices] += noise * max_std * sample_uniform(len(indices), 0, 1, rng) ** 2
    return (stack + 0.5).clip(0, 255).astype(np.uint8)


def vary_backgrounds(
    backgrounds: BackgroundSet, rng: np.random.Generator, workers: int
) -> BackgroundSet:
    """Return a sample of the images, and at least one variation of each."""
    images = rng.permutation(np.unique(backgrounds.images))
    areas = backgrounds.pyramid.shapes[images].prod(axis=1).cumsum()
    images = images[: max(areas.searchsorted(_MAX_BACKGROUND_PIXELS), 1)]
    n_copies = int(np.clip(20e6 // areas[len(images) - 1], 2, 8))
    sources = np.tile(images, n_copies).tolist()
    pyramid = Pyramid.allocate(backgrounds.pyramid.shapes[sources])
    generators = rng.spawn(len(sources))

    def render_image(index: int) -> None:
        image = backgrounds.pyramid.get_octave(0, sources[index])
        if index >= len(images):
            stack = image[None].astype(np.float32)
            (image,) = _vary_pixels(stack, len(image), generators[index])
        pyramid.get_octave(0, index)[:] = image

    map_parallel(render_image, range(len(sources)), workers)
    pyramid.compute_octaves()
    regions = [backgrounds.get_regions(image) for image in sources]
    boxes = backgrounds.excluded_boxes
    return BackgroundSet(
        pyramid=pyramid,
        images=np.repeat(np.arange(len(sources)), list(map(len, regions))),
        regions=np.vstack(regions),
        excluded_boxes={i: boxes[k] for i, k in enumerate(sources) if k in boxes},
    )


def _render_faces(
    faces: FaceSet, height: float, backgrounds: BackgroundSet, rng: np.random.Generator
) -> np.ndarray:
    """Return a padded crop of each face: upright, looking right and `height` high."""
    side, boxes = round(height * PADDED_SIDE), faces.boxes.copy()
    sampler = kernels.WindowSampler(height, side, side)
    mirror_left_facing(boxes, faces.yaws)
    stack = sampler.sample(faces.pyramid.kernel, boxes).astype(np.float32)
    indices = sample_indices(len(faces), _BACKGROUND_SWAP_PROBABILITY, rng)
    boxes = backgrounds.sample_boxes(4 * len(indices) + 64, height, 1, rng)
    boxes = np.resize(rng.permutation(boxes), len(indices))
    background = sampler.sample(backgrounds.pyramid.kernel, boxes)
    down, right = make_coordinates(stack, height)
    head = make_disk_mask(down / 0.75, right / 0.62, 3)
    stack[indices] = background + head * (stack[indices] - background)
    return _vary_pixels(stack, height, rng)


def vary_faces(
    faces: FaceSet, backgrounds: BackgroundSet, rng: np.random.Generator, workers: int
) -> FaceSet:
    """Return one variation of each face."""
    n_batches = -(-len(faces) // _BATCH_SIZE)
    size = min(float(np.median(faces.boxes["size"])), 64)
    is_small = rng.random(n_batches) < _DOWNSCALE_PROBABILITY
    low = np.where(is_small, min(15, size), size / 2 if size > 48 else size)
    high = np.where(is_small, min(32, size), size)
    heights = np.exp(rng.uniform(np.log(low), np.log(high)))
    heights = heights.repeat(_BATCH_SIZE)[: len(faces)]
    sides = np.rint(heights * PADDED_SIDE).astype(int)
    pyramid = Pyramid.allocate(np.column_stack([sides, sides]))
    generators = rng.spawn(n_batches)

    def render_batch(batch: int) -> None:
        start = batch * _BATCH_SIZE
        subset = faces.take(np.arange(start, min(start + _BATCH_SIZE, len(faces))))
        height = float(heights[start])
        stack = _render_faces(subset, height, backgrounds, generators[batch])
        for index, image in enumerate(stack, start):
            pyramid.get_octave(0, index)[:] = image

    map_parallel(render_batch, range(n_batches), workers)
    pyramid.compute_octaves()
    images = np.arange(len(faces))
    boxes = make_rotated_boxes(sides / 2, sides / 2, heights, image=images)
    return replace(
        faces, pyramid=pyramid, boxes=boxes, yaws=np.abs(faces.yaws), heights=heights
    )
