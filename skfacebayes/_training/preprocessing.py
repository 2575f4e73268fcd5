"""Building a `Dataset` from the annotations of the cached images."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from .._geometry.rotated_boxes import (
    as_complex,
    estimate_tilts,
    get_centres,
    make_rotated_boxes,
)
from .._image.pyramid import Pyramid
from .._model.views import VIEW_YAWS, find_nearest_view
from .._utils.validation import require
from .dataset import BackgroundSet, Dataset, FaceSet
from .loading import CachedImage, ImageCache
from .splitting import MIN_REGIONS, group_regions, split_validation

MIN_FACES = 20
MAX_ELONGATION = 4
_MIN_POSITIVE_SIDE = 8  # smaller objects are ignored


def _parse_views(views: str | Iterable[str] | None, n_items: int) -> np.ndarray:
    """Return the yaw of each item, or NaN without `views`."""
    if views is None:
        return np.full(n_items, np.nan)
    names = [views] * n_items if isinstance(views, str) else list(views)
    require(len(names) == n_items, f"`views` must label each of the {n_items} items")
    for name in names:
        require(
            name in VIEW_YAWS, f"`views` must be among {tuple(VIEW_YAWS)}, not {name!r}"
        )
    return np.array([VIEW_YAWS[name] for name in names], float)


def _quantize_yaws(yaws: np.ndarray) -> np.ndarray:
    """Round yaws to those of the views. If none is known, all are frontal."""
    if np.isnan(yaws).all():
        return np.zeros(len(yaws))
    return np.sign(yaws) * [VIEW_YAWS[find_nearest_view(yaw)] for yaw in yaws.tolist()]


def _is_positive(entry: CachedImage) -> np.ndarray:
    boxes = entry.annotation.boxes
    is_large = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _MIN_POSITIVE_SIDE
    return is_large & ~entry.annotation.ignore


def measure_objects(images: list[CachedImage]) -> tuple[float, float]:
    """Validate the positive boxes, and return their typical height and width."""
    positives = (entry.annotation.boxes[_is_positive(entry)] for entry in images)
    boxes = np.vstack([np.empty((0, 4)), *positives])
    require(
        len(boxes) >= MIN_FACES,
        f"`faces` must contain at least {MIN_FACES} boxes or crops that are not blank, "
        f"and 100 or more work better; it has {len(boxes)}",
    )
    heights, widths = (boxes[:, 2:] - boxes[:, :2]).T
    aspect = float(np.median(widths / heights))
    require(
        1 / MAX_ELONGATION <= aspect <= MAX_ELONGATION,
        f"the object must be at most {MAX_ELONGATION} times as long as wide; its width "
        f"is {aspect:.2f} times its height",
    )
    height = float(np.median(heights))
    return height, height * aspect


def _collect_landmarks(images: list[CachedImage]) -> np.ndarray:
    """Return the landmarks of every box, as complex numbers in the cached pixels."""
    arrays = [(entry.annotation.landmarks + 0.5) * entry.scale for entry in images]
    counts = {array.shape[1] for array in arrays if array.size}
    require(
        len(counts) <= 1, f"`faces` must agree on the number of landmarks: {counts}"
    )
    n_landmarks = max(counts, default=0)
    return np.vstack(
        [
            as_complex(array)
            if array.shape[1] == n_landmarks
            else np.full((len(array), n_landmarks), np.nan, complex)
            for array in arrays
        ]
    )


def _collect_faces(
    pyramid: Pyramid, images: list[CachedImage], default_yaws: np.ndarray, aspect: float
) -> FaceSet:
    """Return the positives. `default_yaws` has an item for each image."""
    boxes, tight_boxes, tilts, yaws = (
        np.concatenate([getattr(entry.annotation, name) for entry in images])
        for name in ("boxes", "tight_boxes", "tilts", "yaws")
    )
    counts = [len(entry.annotation.boxes) for entry in images]
    scales = np.repeat([entry.scale for entry in images], counts)
    indices = np.repeat([entry.image for entry in images], counts)
    # A box of another aspect ratio keeps its centre and its area.
    heights = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / aspect)
    row, col = (boxes[:, :2] + boxes[:, 2:]).T / 2 * scales
    angles = np.radians(np.nan_to_num(tilts))
    faces = FaceSet(
        pyramid=pyramid,
        boxes=make_rotated_boxes(row, col, heights * scales, angles, indices),
        yaws=np.where(np.isnan(yaws), np.repeat(default_yaws, counts), yaws),
        has_tilt=~np.isnan(tilts),
        heights=heights,
        landmarks=_collect_landmarks(images),
        tight_boxes=tight_boxes * scales[:, None],
    ).take(np.concatenate([_is_positive(entry) for entry in images]))
    return replace(faces, yaws=_quantize_yaws(faces.yaws))


def _check_landmarks(faces: FaceSet) -> None:
    missing = np.flatnonzero(np.isnan(faces.landmarks).all(axis=0))
    require(
        not len(missing),
        f"landmarks {missing.tolist()} (counted from 0) are annotated on too few "
        "objects to be learned; annotate more, or omit them",
    )


def _rotate_to_symmetry(points: np.ndarray) -> np.ndarray:
    """Rotate complex points to the angle at which they best match their reflection."""
    rotated = np.exp(1j * np.radians(np.arange(180)))[:, None] * points
    distances = np.abs(rotated[:, None] - rotated.conj()[..., None])
    return rotated[distances.min(axis=2).sum(axis=1).argmin()]


def _infer_tilts(faces: FaceSet) -> tuple[FaceSet, np.ndarray]:
    """Estimate missing tilts from landmarks. Return the faces and the mean shape."""
    boxes, has_tilt = faces.boxes.copy(), faces.has_tilt.copy()
    points = faces.landmarks - as_complex(get_centres(boxes))[:, None]
    points /= boxes["size"][:, None]

    def compute_mean_shape() -> np.ndarray:
        return np.nanmean(points * np.exp(-1j * boxes["tilt"])[:, None], axis=0)

    mean_shape = np.empty(0, complex)
    if np.isfinite(faces.landmarks).any():
        _check_landmarks(faces)
        mean_shape = compute_mean_shape()
    if len(mean_shape) > 1:
        mask = ~has_tilt & np.isfinite(points).all(axis=1)
        tilts = estimate_tilts(points[mask], mean_shape)
        if mask.any() and not has_tilt.any() and abs(np.exp(1j * tilts).mean()) < 0.5:
            # No orientation dominates, so choose one that mirroring preserves.
            shape = (points[mask] * np.exp(-1j * tilts)[:, None]).mean(axis=0)
            tilts = estimate_tilts(points[mask], _rotate_to_symmetry(shape))
        boxes["tilt"][mask], has_tilt[mask] = tilts, True
        mean_shape = compute_mean_shape()
    has_tilt |= not has_tilt.any()  # without any tilt, the objects are upright
    return replace(faces, boxes=boxes, has_tilt=has_tilt), mean_shape


def _collect_backgrounds(pyramid: Pyramid, images: list[CachedImage]) -> BackgroundSet:
    """Return each scene, whole or as a grid of regions, and the box of each crop."""
    scenes = [entry for entry in images if entry.context is None]
    require(scenes, "`nonfaces` must contain a scene or patches that are not blank")
    n_annotated = sum(_is_positive(entry).any() for entry in scenes)
    indices, regions, excluded = [], [], {}
    for entry in images:
        boxes = entry.annotation.boxes * entry.scale
        if len(boxes):
            excluded[entry.image] = boxes
        if entry.context is None:
            n_similar = n_annotated if _is_positive(entry).any() else len(scenes)
            n_cells = math.ceil(math.sqrt(MIN_REGIONS / max(n_similar, 1)))
            cells = np.indices((n_cells, n_cells)).reshape(2, -1).T
            fractions = np.hstack([cells, cells + 1]) / n_cells
            regions.append(fractions * np.tile(pyramid.shapes[entry.image], 2))
        else:  # the context of a crop may contain other objects
            regions.append(boxes)
        indices += [entry.image] * len(regions[-1])
    return BackgroundSet(
        pyramid=pyramid,
        images=np.array(indices),
        regions=np.vstack(regions),
        excluded_boxes=excluded,
    )


def build_dataset(
    cache: ImageCache,
    face_images: list[CachedImage],
    nonface_images: list[CachedImage],
    *,
    views: str | Iterable[str] | None,
    groups: Iterable[Hashable] | None,
    rng: np.random.Generator,
) -> Dataset:
    """Collect and split the data. The cache starts with the two lists, in order."""
    pyramid, images = cache.map_pyramid(), face_images + nonface_images
    height, width = measure_objects(face_images)
    default_yaws, aspect = _parse_views(views, len(face_images)), width / height
    faces = _collect_faces(pyramid, face_images, default_yaws, aspect)
    faces, mean_shape = _infer_tilts(faces)
    backgrounds = _collect_backgrounds(pyramid, images)
    is_scene = np.array([entry.context is None for entry in images])[backgrounds.images]
    require(
        backgrounds.areas[is_scene].sum()
        >= MIN_FACES * np.median(faces.boxes["size"]) ** 2 * aspect,
        f"`nonfaces` must have the area of {MIN_FACES} crops or more",
    )

    region_groups = group_regions(backgrounds, face_images, nonface_images, groups)
    face_mask, region_mask = split_validation(
        faces, backgrounds, region_groups, is_scene, rng
    )
    if len(mean_shape):
        _check_landmarks(faces.take(~face_mask))

    # If only one class had colour, the model would classify by its presence.
    has_colour = np.array(cache.has_colour)
    classes = faces.boxes["image"], backgrounds.images[is_scene]
    return Dataset(
        faces=faces.take(~face_mask),
        backgrounds=backgrounds.take(~region_mask),
        validation_faces=faces.take(face_mask),
        validation_backgrounds=backgrounds.take(region_mask & is_scene),
        aspect=aspect,
        context=float(np.median([entry.context or np.inf for entry in face_images])),
        colour=all(has_colour[indices].mean() >= 0.5 for indices in classes),
        mean_shape=mean_shape,
    )
