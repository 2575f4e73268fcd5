"""The training data: faces and background regions in one image pyramid."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._geometry.boxes import compute_iou
from .._geometry.rotated_boxes import get_centres, make_rotated_boxes, to_axis_aligned
from .._image.pyramid import Pyramid
from .augmentation import Jitter

_MAX_NEGATIVE_IOU = 0.25  # with any annotated box


class FaceWindows(NamedTuple):
    """Jittered windows on faces."""

    boxes: np.ndarray
    corrections: np.ndarray  # from each box to its face
    yaws: np.ndarray  # after any mirroring


@dataclass(frozen=True, kw_only=True)
class FaceSet:
    """Faces in a pyramid. Every other field has an item for each face."""

    pyramid: Pyramid
    boxes: np.ndarray
    yaws: np.ndarray  # of the nearest view, signed; NaN if unknown
    has_tilt: np.ndarray  # whether the box's tilt is known rather than assumed
    heights: np.ndarray  # in the original images, which the pyramid may downscale
    landmarks: np.ndarray  # (n, k) complex, as row + 1j * col; NaN if unknown
    tight_boxes: np.ndarray  # (n, 4), axis-aligned; NaN if unknown

    def __len__(self) -> int:
        return len(self.boxes)

    def take(self, indices: np.ndarray) -> Self:
        arrays = {k: v[indices] for k, v in vars(self).items() if k != "pyramid"}
        return replace(self, **arrays)

    def sample_windows(
        self,
        indices: np.ndarray,
        jitter: Jitter,
        rng: np.random.Generator,
        *,
        mirror: bool,
        face_right: bool = False,
    ) -> FaceWindows:
        """Return a window on each face. With `face_right`, none looks left."""
        boxes, yaws = self.boxes.take(indices), self.yaws[indices]
        is_mirrored = (rng.random(len(indices)) < 0.5) & mirror
        if face_right:
            is_mirrored = np.where(np.abs(yaws) > 0, yaws < 0, is_mirrored)
        boxes["stretch"][is_mirrored] = -1
        corrections = jitter.apply(boxes, rng)
        return FaceWindows(boxes, corrections, np.where(is_mirrored, -yaws, yaws))


def group_by_image(boxes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each image that has any of `boxes`, with their indices."""
    order = np.argsort(boxes["image"], kind="stable")
    images, starts = np.unique(boxes["image"][order], return_index=True)
    return zip(images.tolist(), np.split(order, starts)[1:], strict=True)


@dataclass(frozen=True, kw_only=True)
class BackgroundSet:
    """Regions of a pyramid's images that contain no face outside `excluded_boxes`."""

    pyramid: Pyramid
    images: np.ndarray  # of each region, in ascending order
    regions: np.ndarray  # (n, 4): where a window's centre may lie
    excluded_boxes: dict[int, np.ndarray] = field(default_factory=dict)  # by image

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, images=self.images[indices], regions=self.regions[indices])

    @property
    def areas(self) -> np.ndarray:
        return (self.regions[:, 2:] - self.regions[:, :2]).prod(axis=1)

    @property
    def megapixels(self) -> float:
        return float(self.areas.sum()) / 1e6

    def get_regions(self, image: int) -> np.ndarray:
        start, stop = self.images.searchsorted([image, image + 1])
        return self.regions[start:stop]

    def is_negative(self, boxes: np.ndarray, aspect: float) -> np.ndarray:
        """Return the mask of the boxes that lie in a region and on no excluded box."""
        mask, shapes = np.zeros(len(boxes), bool), self.pyramid.shapes
        centres, corners = get_centres(boxes), to_axis_aligned(boxes, aspect)
        for image, indices in group_by_image(boxes):
            regions = self.get_regions(image)
            points = centres[indices, None].clip(0, shapes[image])
            is_inside = (points >= regions[:, :2]) & (points <= regions[:, 2:])
            mask[indices] = (is_inside[..., 0] & is_inside[..., 1]).any(axis=1)
            if image in self.excluded_boxes:
                iou = compute_iou(corners[indices, None], self.excluded_boxes[image])
                mask[indices] &= iou.max(axis=1) < _MAX_NEGATIVE_IOU
        return mask

    def sample_boxes(
        self, n: int, min_size: float, aspect: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return up to `n` upright negative boxes, distributed as a search's are."""
        ends = self.areas.cumsum()
        indices = np.sort(np.searchsorted(ends, rng.random(n) * ends[-1]))
        images, regions = self.images[indices], self.regions[indices]
        row, col = rng.uniform(regions[:, :2], regions[:, 2:]).T
        max_size = self.pyramid.shapes[images].max(axis=1)
        size = np.minimum(min_size / np.sqrt(1 - rng.random(n)), max_size)
        boxes = make_rotated_boxes(row, col, size, image=images)
        return boxes.compress(self.is_negative(boxes, aspect))


class Dataset(NamedTuple):
    """The training and validation splits, and the properties that recipes adapt to."""

    faces: FaceSet
    backgrounds: BackgroundSet
    validation_faces: FaceSet
    validation_backgrounds: BackgroundSet
    aspect: float
    context: float  # the side of the visible area around a face, in boxes
    colour: bool
    mean_shape: np.ndarray  # (k,) complex: the landmarks of an upright face, in sizes
    synthetic_images: range = range(0)
