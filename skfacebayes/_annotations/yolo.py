"""YOLO's format: one text file per image, with normalized coordinates."""

import functools
import itertools
import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from .._io.directories import IMAGE_SUFFIXES
from .._utils.validation import require
from .annotation import Annotation
from .image_files import (
    ImageIndex,
    export_images,
    find_path,
    list_files,
    list_path_tails,
)
from .records import BoxRecord, ImageRecord, locate_errors, parse_number

logger = logging.getLogger(__name__)

YAML_SUFFIXES = ".yaml", ".yml"
_IGNORE_LABEL = "ignore"  # the format has no ignore flag, so a class represents it
_CLASS_FILES = "classes.txt", "obj.names", "_darknet.labels"
_SPLIT_KEYS = "train", "val", "valid", "validation", "test"
_NAMES_KEY = re.compile(rb"\bnames['\"]?\s*:")
_LABEL_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+([ \t]+[-\d.,e]+){4}")
_RANGE_TOLERANCE = 0.01  # of a normalized coordinate, as in Ultralytics
_RECTANGLE_TOLERANCE = 0.01  # of the diagonal, for the corners of an oriented box


def _read_lines(path: Path) -> list[str]:
    with locate_errors(path):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]


@dataclass(frozen=True)
class _Config:
    """The contents of a dataset's YAML file, or of a class file."""

    path: Path
    names: dict[str, str]  # by class index
    has_keypoints: bool | None = None  # unknown without a YAML file
    root: str = ""
    splits: tuple[str, ...] = ()

    def find_split(self, split: str) -> Path | None:
        """Return the image directory or the image list that `split` refers to."""
        # The root is often absolute or relative to a directory of another machine.
        roots = self.path.parent / self.root, Path(self.root)
        root = next(filter(os.path.isdir, roots), self.path.parent)
        # Roboflow writes ../train/images for a directory beside the YAML file.
        names = [split, split.removeprefix("../"), *list_path_tails(split)]
        return find_path(names, [root])

    @functools.cached_property
    def image_directories(self) -> set[Path]:
        """The resolved directories of the images in all splits."""
        directories = set()
        for split in filter(None, map(self.find_split, self.splits)):
            directories |= {path.parent for path in _list_images(split, self.path)}
        return {directory.resolve() for directory in directories}


def _read_yaml(path: Path) -> _Config:
    try:
        with locate_errors(path):
            # This loader leaves every scalar a string: a class may be named "no".
            document = yaml.load(path.read_text("utf-8-sig"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: not YAML: {error}") from None
    fields = document if isinstance(document, dict) else {}
    names = fields.get("names")
    if not isinstance(names, dict):
        names = dict(enumerate(names)) if isinstance(names, list) else {}
    values = (fields.get(key) for key in _SPLIT_KEYS)
    splits = itertools.chain(*(v if isinstance(v, list) else [v] for v in values))
    return _Config(
        path,
        {str(index): name for index, name in names.items() if isinstance(name, str)},
        has_keypoints="kpt_shape" in fields,
        root=root if isinstance(root := fields.get("path"), str) else "",
        splits=tuple(
            split
            for split in splits
            if isinstance(split, str) and split not in ("", "~", "null")
        ),
    )


def _read_yamls(directory: Path) -> list[_Config]:
    """Read the YAML files in `directory` that define class names."""
    paths = (p for p in directory.glob("[!.]*") if p.suffix.lower() in YAML_SUFFIXES)
    return [_read_yaml(p) for p in sorted(paths) if _NAMES_KEY.search(p.read_bytes())]


def _select_config(configs: list[_Config]) -> _Config | None:
    """Select among sibling YAML files by name; reject an ambiguous choice."""
    configs = [c for c in configs if c.path.stem in ("data", "dataset")] or configs
    for first, second in itertools.pairwise(configs):
        require(
            (first.names, first.splits) == (second.names, second.splits),
            f"{first.path} and {second.path} describe different datasets; name one",
        )
    return next(iter(configs), None)


def _read_class_file(directory: Path) -> _Config | None:
    for path in filter(Path.is_file, (directory / name for name in _CLASS_FILES)):
        lines = enumerate(_read_lines(path))
        return _Config(path, {str(index): name for index, name in lines if name})
    return None


def _find_config(
    read_yamls: Callable[[Path], list[_Config]],
    label_directory: Path,
    image_directory: Path,
    root: Path,
) -> _Config:
    """Return the nearest class definition, up to the parent of the dataset's `root`.

    A YAML file applies if it lists `image_directory`, or lists nothing and is within
    the dataset.
    """
    directory, root = Path(os.path.abspath(label_directory)), root.resolve()
    for parent in (directory, *directory.parents):
        is_within_dataset = parent.resolve().is_relative_to(root) or parent == directory
        configs = [
            config
            for config in read_yamls(parent)
            if image_directory.resolve() in config.image_directories
            or (is_within_dataset and not config.splits)
        ]
        if config := _select_config(configs) or _read_class_file(parent):
            return config
        if not is_within_dataset:
            break
    return _Config(root, {})


def _fit_rectangle(corners: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the size and tilt of a rotated rectangle, or None for another polygon.

    `corners` are (row, col) in pixels. The format does not define which corner is
    first, so the tilt is the equivalent one from -45 to 45 degrees.
    """
    if len(corners) != 4:
        return None
    a, b, c, d = corners @ [-1j, 1]
    error = max(abs(a + c - b - d), abs(abs(c - a) - abs(d - b)))
    if error > _RECTANGLE_TOLERANCE * abs(c - a):
        return None
    sides = (b - a + c - d) / 2, (d - a + c - b) / 2
    horizontal, vertical = sorted(sides, key=lambda side: abs(np.sin(np.angle(side))))
    tilt = round(math.remainder(np.angle(horizontal, deg=True), 180), 2)
    return np.abs([vertical, horizontal]), tilt or math.nan


def _resembles_keypoints(points: np.ndarray) -> bool:
    """Return whether `points` are a centre, a size and keypoints inside that box."""
    is_inside = (np.abs(points[1:] - points[0]) <= points[1] / 2).all(axis=1)
    return len(points) > 4 and not is_inside[0] and bool(is_inside[1:].all())


def _parse_box(
    line: str, config: _Config, shape: tuple[int, ...], location: str
) -> BoxRecord:
    """Parse a class index followed by a box, an oriented box or a polygon."""
    index, *values = (parse_number("each value", word) for word in line.split())
    require(
        index >= 0 and index.is_integer(),
        f"the class must be a non-negative integer, not {index:g}",
    )
    values = values[:4] if config.has_keypoints else values
    score = values.pop() if len(values) == 5 else math.nan
    require(
        len(values) >= 4 and len(values) % 2 == 0,
        "a line must hold a class, and then x centre, y centre, width and height, or "
        "a polygon's x and y pairs; keypoints need `kpt_shape` in a YAML file",
    )
    points, tilt = np.reshape(values, (-1, 2))[:, ::-1], math.nan
    if len(points) == 2:
        centre, size = points * shape
    elif rectangle := _fit_rectangle(points * shape):
        points = points.mean(axis=0)  # a rotated corner may be outside the image
        centre, (size, tilt) = points * shape, rectangle
    else:
        require(
            config.has_keypoints is not None or not _resembles_keypoints(points),
            "the line may be a polygon or a box with keypoints; add a data.yaml with "
            "`names`, and with `kpt_shape` for keypoints",
        )
        size = np.ptp(points, axis=0) * shape
        centre = points.min(axis=0) * shape + size / 2
    require(
        (np.abs(points - 0.5) <= 0.5 + _RANGE_TOLERANCE).all(),
        "the numbers after the class must be fractions of the image size, from 0 to 1",
    )
    # The usual six decimals leave an error of a few thousandths of a pixel.
    box = (np.round([*(centre - size / 2), *(centre + size / 2)], 2) + 0.0).tolist()
    label = config.names.get(str(int(index)), str(int(index)))
    ignore = label == _IGNORE_LABEL
    return BoxRecord(
        location, box, None if ignore else label, ignore, tilt=tilt, score=score
    )


class _Split(NamedTuple):
    """The images of one split, each with its label file or None."""

    path: Path
    root: Path  # of the dataset: the parent of labels/, if there is one
    label_files: dict[Path, Path | None]


def _swap_directory(path: Path, old: str, new: str) -> tuple[Path, Path] | None:
    """Replace the last component `old` of `path` with `new`.

    Return that component's parent and the new path, or None if it does not exist.
    """
    path = path if old in path.parts else Path(os.path.abspath(path))
    match = next((p for p in (path, *path.parents) if p.name == old), None)
    if match is None:
        return None
    swapped = match.with_name(new) / path.relative_to(match)
    return (match.parent, swapped) if swapped.is_dir() else None


def _list_label_files(directory: Path) -> Iterator[Path]:
    paths = list_files(directory, [".txt"]) if directory.is_dir() else ()
    return (path for path in paths if path.name not in _CLASS_FILES)


def has_label_directory(directory: Path) -> bool:
    return any(_list_label_files(directory / "labels"))


def _find_label_directory(image_directory: Path) -> tuple[Path, Path]:
    """Return the dataset's root and the label directory, which may hold the images."""
    swapped = _swap_directory(image_directory, "images", "labels")
    if swapped and any(_list_label_files(swapped[1])):
        return swapped
    return image_directory, image_directory


def _list_images(split: Path, yaml_path: Path) -> list[Path]:
    """Return the images in a directory, or those listed in a text file."""
    if split.is_dir():
        return list(list_files(split, IMAGE_SUFFIXES))
    # CVAT prefixes each path with data/, which its exports do not contain.
    index = ImageIndex([split.parent, yaml_path.parent], external_prefix="data/")
    lines = _read_lines(split)
    with locate_errors(split):
        return [index.find_image(line) for line in lines if line]


def _pair_directories(
    image_directory: Path, label_directory: Path
) -> dict[Path, Path | None]:
    """Return the label file of each image. Reject a label file without an image."""
    by_stem = {
        path.relative_to(label_directory).with_suffix(""): path
        for path in _list_label_files(label_directory)
    }
    label_files = {
        path: by_stem.get(path.relative_to(image_directory).with_suffix(""))
        for path in list_files(image_directory, IMAGE_SUFFIXES)
    }
    # Other text files, such as a README or an image list, are not label files.
    for path in sorted(set(by_stem.values()) - set(label_files.values())):
        require(
            not _LABEL_LINE.match(path.read_bytes()),
            f"{path}: no image in {image_directory} has its name",
        )
    return label_files


def _list_config_splits(config: _Config) -> Iterator[_Split]:
    find_label_directory = functools.cache(_find_label_directory)
    for name in config.splits:
        if (path := config.find_split(name)) is None:
            # Roboflow lists all three splits, even if one is not exported.
            logger.warning("Skipped %s in %s: it does not exist", name, config.path)
        elif path.is_dir():
            parts = _list_directory_splits(path, None)
            label_files = dict(item for p in parts for item in p.label_files.items())
            yield _Split(path, config.path.parent, label_files)
        else:
            label_files = {}
            for image in _list_images(path, config.path):
                file = find_label_directory(image.parent)[1] / f"{image.stem}.txt"
                label_files[image] = file if file.is_file() else None
            yield _Split(path, config.path.parent, label_files)


def _list_directory_splits(
    path: Path, image_directory: Path | None
) -> Iterator[_Split]:
    """Yield the splits of a directory: its own images, and each subdirectory's."""
    if has_label_directory(path):
        path = path / "labels"
    if swapped := _swap_directory(path, "labels", "images"):
        root, label_directory = swapped[0], path
        image_directory = image_directory or swapped[1]
    elif image_directory or path.name == "labels":
        root, label_directory = path.parent if path.name == "labels" else path, path
        image_directory = image_directory or root
    elif nested := sorted(path.glob("[!.]*/labels/")):  # train/labels, valid/labels
        for label_directory in nested:
            yield from _list_directory_splits(label_directory.parent, None)
        return
    else:
        image_directory = path
        root, label_directory = _find_label_directory(path)
    splits: dict[Path, _Split] = {}
    for image, file in _pair_directories(image_directory, label_directory).items():
        subdirectory = image.parent.relative_to(image_directory).parts[:1]
        split_path = image_directory.joinpath(*subdirectory)
        split = splits.setdefault(split_path, _Split(split_path, root, {}))
        split.label_files[image] = file
    yield from splits.values()


def _read_image_record(path: Path, label_file: Path, config: _Config) -> ImageRecord:
    image = ImageRecord(path)
    lines = _read_lines(label_file)
    shape = Annotation(path).read_shape() if any(lines) else ()
    for line_number, line in enumerate(lines, 1):
        if line:
            with locate_errors(label_file, f"line {line_number}") as location:
                image.boxes.append(_parse_box(line, config, shape, location))
    return image


def read_yolo(path: Path, image_directory: Path | None) -> list[ImageRecord]:
    """Read the dataset of a YAML file, or the one in a directory."""
    if path.is_dir():
        directory = path
        config = _select_config([c for c in _read_yamls(path) if c.splits])
    else:
        directory, config = path.parent, _read_yaml(path)
    if config and config.splits and not image_directory:
        splits = _list_config_splits(config)
    else:
        splits = _list_directory_splits(directory, image_directory)

    read_yamls = functools.cache(_read_yamls)
    find_config = functools.cache(functools.partial(_find_config, read_yamls))
    images: dict[str, ImageRecord] = {}  # by absolute path, since splits may overlap
    for split in splits:
        if not any(split.label_files.values()):
            logger.warning("Skipped %s: it has no label files", split.path)
            continue
        for image_path, label_file in split.label_files.items():
            if (key := os.path.abspath(image_path)) in images:
                continue
            if label_file is None:
                images[key] = ImageRecord(image_path)
            elif config and config.names:
                images[key] = _read_image_record(image_path, label_file, config)
            else:
                nearest = find_config(label_file.parent, image_path.parent, split.root)
                images[key] = _read_image_record(image_path, label_file, nearest)
    require(
        images,
        f"{path}: found no image with a YOLO label file or a VOC XML file; name the "
        "directory that holds them, or a COCO or CSV file",
    )
    return list(images.values())


def write_yolo(directory: Path, annotations: Iterable[Annotation], label: str) -> None:
    require(
        label != _IGNORE_LABEL,
        f"in YOLO, the `label` {_IGNORE_LABEL!r} is reserved for ignored boxes",
    )
    (directory / "labels").mkdir()
    names = {0: label}
    exported = export_images(annotations, directory / "images", reserved=["classes"])
    for annotation, image_path, shape, boxes in exported:
        starts, ends = (boxes.reshape(-1, 2, 2) / shape)[..., ::-1].swapaxes(0, 1)
        np.savetxt(
            directory / "labels" / f"{image_path.stem}.txt",
            np.column_stack([annotation.ignore, (starts + ends) / 2, ends - starts]),
            "%d %.8f %.8f %.8f %.8f",
        )
        if annotation.ignore.any():
            names[1] = _IGNORE_LABEL
    config = {"train": "images", "val": "images", "names": names}
    (directory / "data.yaml").write_text(yaml.safe_dump(config), "utf-8")
