"""Selecting the validation split."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from .._geometry.rotated_boxes import as_complex, get_centres, make_rotated_boxes
from .._utils.validation import require
from .dataset import BackgroundSet, FaceSet
from .loading import CachedImage

MIN_REGIONS = 12  # fewer scenes are divided into regions, so that they can be split


def _make_hashable(label: Any) -> Hashable:
    """Return a key that is equal for labels of equal value."""
    if isinstance(label, np.ndarray):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(map(_make_hashable, label))
    if isinstance(label, float | np.floating) and np.isnan(label):
        return None  # NaN would differ from itself
    return label if isinstance(label, Hashable) else repr(label)


def encode_groups(groups: Iterable[Hashable], n_items: int) -> np.ndarray:
    """Return an integer for each label, equal for equal labels."""
    codes: dict[Hashable, int] = {}
    result = [codes.setdefault(_make_hashable(label), len(codes)) for label in groups]
    require(len(result) == n_items, f"`groups` must label each of the {n_items} items")
    return np.array(result)


def _find_regions(boxes: np.ndarray, backgrounds: BackgroundSet) -> np.ndarray:
    """Return the index of the nearest region in the image of each box."""
    starts = backgrounds.images.searchsorted(boxes["image"])
    stops = backgrounds.images.searchsorted(boxes["image"], "right")
    regions, points = backgrounds.regions, as_complex(get_centres(boxes))
    centres = as_complex((regions[:, :2] + regions[:, 2:]) / 2)
    for i in np.flatnonzero(stops - starts > 1):
        starts[i] += np.abs(centres[starts[i] : stops[i]] - points[i]).argmin()
    return starts


def group_regions(
    backgrounds: BackgroundSet,
    face_images: list[CachedImage],
    nonface_images: list[CachedImage],
    groups: Iterable[Hashable] | None,
) -> np.ndarray:
    """Return the group of each region. No group is divided between the splits."""
    n_items = len(face_images)
    region_groups = np.arange(len(backgrounds.images)) + n_items
    excluded = [entry.annotation.boxes for entry in nonface_images]
    boxes = np.vstack([np.empty((0, 4)), *excluded])
    sources = [entry.source or entry.image for entry in face_images]
    if groups is not None:
        item_groups = encode_groups(groups, n_items)
    elif any(entry.context is None for entry in face_images):
        return region_groups
    elif len(boxes) == n_items:  # the crops were cut from these boxes, in order
        images = [e.image for e in nonface_images for _ in e.annotation.boxes]
        row, col = (boxes[:, :2] + boxes[:, 2:]).T / 2
        centres = make_rotated_boxes(row, col, 1, image=images)
        item_groups = region_groups[_find_regions(centres, backgrounds)]
    elif MIN_REGIONS <= len(set(sources)) < len(sources):
        item_groups = encode_groups(sources, n_items)
    else:
        return region_groups
    is_item = backgrounds.images < n_items
    region_groups[is_item] = item_groups[backgrounds.images[is_item]]
    return region_groups


def split_validation(
    faces: FaceSet,
    backgrounds: BackgroundSet,
    region_groups: np.ndarray,
    is_scene: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the faces and of the regions in the validation split."""
    face_regions = _find_regions(faces.boxes, backgrounds)
    face_groups, counts = np.unique(region_groups[face_regions], return_counts=True)
    require(
        len(face_groups) >= 2,
        "the objects must lie in two or more `groups`, or parts of an image",
    )
    # A group that contains most of the faces is needed for training.
    strata = (
        face_groups[counts <= len(faces) / 2],
        np.setdiff1d(region_groups, face_groups),
    )
    fraction = float(np.clip(4000 / len(faces), 0.04, 0.15))
    selected = [rng.permutation(s)[: max(round(fraction * len(s)), 1)] for s in strata]
    mask = np.isin(region_groups, np.concatenate(selected))
    if not (mask & is_scene).any():
        mask[rng.choice(np.flatnonzero(is_scene))] = True
    return mask[face_regions], mask
