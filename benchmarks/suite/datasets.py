"""Synthetic test images, and the annotated datasets that the environment names."""

import csv
import math
import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage as ski

import skfacebayes as sfb

SHAPES = {
    "thumbnail": (64, 64),
    "VGA": (480, 640),
    "1 MP": (866, 1155),
    "12 MP": (3000, 4000),
    "100 MP": (8660, 11547),
}
CONTENTS = "photo", "empty", "texture", "text", "crowd"

# A path starts with the suffix of an environment variable; see `resolve_path`.
DATASETS = {
    "WIDER FACE": "PHOTOS/wider.csv",
    "MAFA": "PHOTOS/masks.csv",
    "FairFace": "PHOTOS/closeups.csv",
    "HELEN": "PHOTOS/landmarks.csv",
    "pets": "PHOTOS/pets_test.csv",
    "FDDB": "DATA/test/fddb/folds1-2.csv",
    "cars": "DATA/test/uiuc_cars/single_scale.csv",
    **{
        name: f"DATA/test/pointing04/{name}.csv"
        for name in ("yaw00", "yaw15", "yaw30", "yaw45", "profile")
    },
    **{name: f"CMU_MIT/{name}.csv" for name in ("paper125", "mit20", "rotated50")},
}


class MissingDataError(NotImplementedError):
    """A data directory is not configured. asv skips on `NotImplementedError`."""


class Sample(NamedTuple):
    """An image or its path, and one item per ground-truth box in each other field."""

    image: np.ndarray | Path
    boxes: np.ndarray
    ignore: np.ndarray
    landmarks: np.ndarray
    rows: list[dict[str, str]]  # of the dataset's CSV file

    @classmethod
    def from_annotation(cls, annotation: sfb.Annotation, rows: list[dict]) -> Sample:
        fields = annotation.boxes, annotation.ignore, annotation.landmarks
        return cls(annotation.image, *fields, rows)

    @property
    def heights(self) -> np.ndarray:
        return self.boxes[:, 2] - self.boxes[:, 0]

    def load(self) -> Sample:
        """Return the sample with its file decoded to RGB."""
        if not isinstance(self.image, Path):
            return self
        image = sfb.read_image(self.image)
        return self._replace(image=image if image.ndim == 3 else np.dstack([image] * 3))


def get_stride() -> int:
    """Return N, where one image in N of each dataset is used."""
    return int(os.environ.get("SKFACEBAYES_EVERY", "1"))


def resolve_path(path: str) -> Path:
    """Expand ``NAME/file`` to ``$SKFACEBAYES_NAME/file``."""
    root, _, relative_path = path.partition("/")
    if not (directory := os.environ.get(f"SKFACEBAYES_{root}")):
        raise MissingDataError(f"SKFACEBAYES_{root} is not set")
    return Path(directory, relative_path)


@cache
def read_dataset(name: str) -> list[Sample]:
    """Read the annotations of one of `DATASETS`, or of the subset "portraits"."""
    if name == "portraits":
        fddb = read_dataset("FDDB")
        return [s for s in fddb if len(s.boxes) == 1 and s.heights[0] > 90]
    path, rows = resolve_path(DATASETS[name]), defaultdict(list)
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            rows[(path.parent / row["image"]).resolve()].append(row)
    return [
        Sample.from_annotation(annotation, rows[annotation.image.resolve()])
        for annotation in sfb.read_boxes(path)[:: get_stride()]
    ]


def _make_tile(content: str) -> np.ndarray:
    if content == "photo":
        names = "astronaut", "coffee", "rocket", "chelsea"
        return np.hstack([getattr(ski.data, name)()[:300] for name in names])
    if content == "crowd":  # a thousand faces of 32 pixels in 3 megapixels
        return ski.data.astronaut()[30:195:3, 142:307:3]
    grey = {"empty": ski.data.moon, "texture": ski.data.gravel, "text": ski.data.page}
    return ski.color.gray2rgb(grey[content]())


def make_mosaic(shape: tuple[int, int], content: str = "photo") -> np.ndarray:
    """Tile scikit-image's images to uint8 RGB of `shape`. A thumbnail is a portrait."""
    if shape == SHAPES["thumbnail"]:
        return np.ascontiguousarray(ski.data.astronaut()[:256:4, 96:352:4])
    tile = _make_tile(content)[: shape[0]]
    repeats = (math.ceil(n / side) for n, side in zip(shape, tile.shape, strict=False))
    return np.ascontiguousarray(np.tile(tile, (*repeats, 1))[: shape[0], : shape[1]])
