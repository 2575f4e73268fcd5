"""Locating the image files of a dataset, and copying them into an export."""

import itertools
import os
import re
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

import numpy as np
import skimage as ski

from .._io.image_reader import Encoding, Page, PageReader
from .._io.image_writer import SUFFIXES, ImageWriter
from .._utils.validation import require
from .annotation import Annotation
from .records import ImageRecord

# A URL, or Label Studio's reference to its local storage.
_URL_PREFIX = re.compile(r"^(\w{2,}://|/data/local-files/?\?d=)")
# Ultralytics and OpenCV decode every variant of these without optional packages.
_PORTABLE_FORMATS = "JPEG", "PNG", "WEBP", "BMP"


def list_files(directory: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Yield the non-hidden files with `suffixes`, recursively and following links."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from list_files(path, suffixes)
        elif path.suffix.lower() in suffixes:
            yield path


def get_parent(directory: Path) -> Path:
    """Return the parent directory, also of ``.`` and ``..``."""
    return directory / ".." if directory.name in ("", "..") else directory.parent


def get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, which must already be resolved."""
    resolved = path.parent.resolve() / path.name
    if resolved.drive != directory.drive:
        return resolved.as_posix()
    return Path(os.path.relpath(resolved, directory)).as_posix()


def find_path(names: Iterable[str], directories: Sequence[Path]) -> Path | None:
    """Return the first of `names` that exists in one of `directories`.

    Windows path separators and both Unicode normalization forms are accepted.
    """
    for name in names:
        posix = name.replace("\\", "/")
        normalized = (unicodedata.normalize(form, posix) for form in ("NFC", "NFD"))
        for variant in dict.fromkeys([name, posix, *normalized]):
            for directory in directories:
                if os.path.exists(directory / variant):
                    return directory / variant
    return None


def list_path_tails(name: str, external_prefix: str = "/") -> list[str]:
    """Return the trailing subpaths of a path on another machine, longest first.

    That is a URL, an absolute path, or one that starts with the regular expression
    `external_prefix`.
    """
    name = _URL_PREFIX.sub("/", name)
    tails = []
    for path in map(PureWindowsPath, (name, unquote(name.partition("?")[0]))):
        if path.root or re.match(external_prefix, path.as_posix()):
            parts = [part for part in path.parts[1:] if part != ".."]
            tails += [parts[start:] for start in range(len(parts))]
    return ["/".join(tail) for tail in sorted(tails, key=len, reverse=True)]


class ImageIndex:
    """Resolves the image names in one annotation file, with one record per page."""

    def __init__(self, directories: Sequence[Path], external_prefix: str = "/") -> None:
        self._directories = directories
        self._external_prefix = external_prefix
        self._paths: dict[str, Path] = {}
        self._external_names: dict[Path, str] = {}
        self._records: dict[tuple[str, int | None], ImageRecord] = {}

    def find_image(self, name: str) -> Path:
        path = find_path([name], self._directories)
        if path is None:
            tails = list_path_tails(name, self._external_prefix)
            if path := find_path(tails, self._directories):
                previous = self._external_names.setdefault(path, name)
                require(
                    PureWindowsPath(previous) == PureWindowsPath(name),
                    f"neither {previous} nor {name} exists, and {path} matches both",
                )
        if path is None or not path.is_file():
            searched = " or ".join(map(str, filter(Path.is_dir, self._directories)))
            raise ValueError(
                f"there is no image {name} in {searched or self._directories[0]}"
            )
        return path

    def get_record(self, name: str, page: int | None) -> ImageRecord:
        """Return the record of a page, which is created at the first call."""
        if name not in self._paths:
            self._paths[name] = self.find_image(name)
        path = self._paths[name]
        key = os.path.abspath(path), page
        return self._records.setdefault(key, ImageRecord(path, page))

    @property
    def records(self) -> list[ImageRecord]:
        return list(self._records.values())


def _get_portable_suffix(annotation: Annotation) -> str | None:
    """Return the suffix for a byte copy of the image, or None if it needs encoding."""
    if not isinstance(annotation.image, Path):
        return None
    with PageReader(annotation.image) as pages:
        image_format = pages.encoding.format
        is_portable = (
            len(pages) == 1
            and image_format in _PORTABLE_FORMATS
            and annotation.image.suffix.lower() in SUFFIXES[image_format]
        )
    return SUFFIXES[image_format][0] if is_portable else None


def _convert_to_png_dtype(pixels: np.ndarray) -> np.ndarray:
    """Scale any dtype but uint8 and uint16 to uint16, from [0, 1] or its own range."""
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    in_range = min(values.min(), 0), max(values.max(), 1)
    return ski.exposure.rescale_intensity(values, in_range, np.uint16)


def _copy_image(annotation: Annotation, directory: Path, stem: str) -> Path:
    if suffix := _get_portable_suffix(annotation):
        return shutil.copyfile(str(annotation.image), directory / f"{stem}{suffix}")
    pixels = _convert_to_png_dtype(np.asarray(annotation.read()))
    with ImageWriter(path := directory / f"{stem}.png", Encoding("PNG")) as writer:
        writer.write(Page(pixels))
    return path


def _get_stem(annotation: Annotation) -> str:
    stem = annotation.image.stem if isinstance(annotation.image, Path) else ""
    stem = "".join(c if c.isprintable() and c != "\\" else "_" for c in stem)
    stem = stem.lstrip(". ").rstrip() or "image"
    return f"{stem}_page{annotation.page}" if annotation.page else stem


def export_images(
    annotations: Iterable[Annotation], directory: Path, reserved: Iterable[str] = ()
) -> Iterator[tuple[Annotation, Path, tuple[int, ...], np.ndarray]]:
    """Copy each image into `directory`, with a unique stem that is not `reserved`.

    Yield its annotation, the path of its copy, its shape and its clipped boxes.
    """
    directory.mkdir()
    used_stems = set(reserved)
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    for annotation in annotations:
        stem = base_stem = _get_stem(annotation)
        while stem.casefold() in used_stems:
            stem = f"{base_stem}-{next(counters[base_stem])}"
        used_stems.add(stem.casefold())
        shape = annotation.shape or annotation.read_shape()
        boxes = annotation.boxes.clip(0, shape * 2)
        require(
            (boxes[:, 2:] > boxes[:, :2]).all(),
            f"{annotation.name}: a box lies outside the image",
        )
        yield annotation, _copy_image(annotation, directory, stem), shape, boxes
