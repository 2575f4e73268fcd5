"""Reading and writing annotation files of any format."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from .._utils.atomic import create_directory_atomic, open_atomic
from .._utils.validation import require
from .annotation import Annotation
from .coco import format_coco, read_coco
from .csv_format import CONVENTIONS, FORMULA_START, format_csv, read_csv
from .image_files import get_relative_path, list_files
from .records import ImageRecord, normalize_label
from .voc import find_xml_directory, read_voc, write_voc
from .yolo import YAML_SUFFIXES, has_label_directory, read_yolo, write_yolo

_READERS = {
    ".json": read_coco,
    ".xml": read_voc,
    **dict.fromkeys(YAML_SUFFIXES, read_yolo),
}
_DIRECTORY_WRITERS = {"voc": write_voc, "yolo": write_yolo}
_FORMATS = *CONVENTIONS, "coco", *_DIRECTORY_WRITERS
_FORMAT_BY_SUFFIX = {".csv": "csv", ".json": "coco"}


def _read_records(path: Path, image_directory: Path | None) -> list[ImageRecord]:
    if not path.is_dir():
        return _READERS.get(path.suffix.lower(), read_csv)(path, image_directory)
    xml_files = list_files(find_xml_directory(path), [".xml"])
    is_voc = not has_label_directory(path) and any(xml_files)
    return (read_voc if is_voc else read_yolo)(path, image_directory)


def _merge_first_pages(images: list[ImageRecord]) -> list[ImageRecord]:
    """Merge the record of a file without a page index with that of its page 0."""
    merged: dict[tuple[str, int], ImageRecord] = {}
    for image in images:
        first = merged.setdefault((os.path.abspath(image.path), image.page or 0), image)
        if first is not image:
            first.boxes += image.boxes
    return list(merged.values())


def _fold_label(label: str) -> str:
    """Remove typing variations. Single letters keep their case, as classes of text."""
    label = unicodedata.normalize("NFKC", label)
    return label.casefold().rstrip(".,;") if len(label) > 1 else label


def _select_labels(
    path: Path, images: list[ImageRecord], requested: list[str] | None
) -> list[str]:
    """Return the `requested` labels after validation, or else the file's only one."""
    records = [record for image in images for record in image.boxes]
    counts = Counter(record.label for record in records)
    present = sorted(label for label in counts if label is not None)
    listing = ", ".join(f"{label!r} ({counts[label]})" for label in present)
    if requested is None:
        require(
            len(present) < 2,
            f"{path} has boxes of {len(present)} classes; select one with `label` "
            f"(--label): {listing}",
        )
        return present
    require(requested, "`label` must name a class")
    absent = set(requested) - set(present)
    if absent and not all(record.ignore for record in records):
        raise ValueError(
            f"{path} has no box of the class {min(absent)!r}; "
            + (f"its classes are {listing}" if present else "it names no class")
        )
    folded = set(map(_fold_label, requested))
    for other in present:
        require(
            other in requested or _fold_label(other) not in folded,
            f"{path} also has the class {other!r}, which may be a misspelling of a "
            f"selected one; select it too, or rename it: {listing}",
        )
    return list(dict.fromkeys(requested))


def _check_shapes(annotations: Iterable[Annotation]) -> None:
    """Reject an image whose shape differs from the one that its boxes refer to."""
    for annotation in annotations:
        if annotation.shape:
            annotation.read_shape()


def read_boxes(
    path: str | os.PathLike[str],
    label: str | int | Iterable[str | int] | None = None,
    *,
    images: str | os.PathLike[str] | None = None,
) -> list[Annotation]:
    """Read the boxes that a labelling tool or a spreadsheet has saved.

    Parameters
    ----------
    path : path-like
        A CSV file, COCO's ``.json``, YOLO's ``.yaml``, or a Pascal VOC or YOLO
        directory. See :doc:`/box_files`.
    label : str or list of str, optional
        The class to read, or several to merge. It is required if the file has more
        than one. Objects of other classes become background.
    images : path-like, optional
        The directory of the images, if it is not the format's usual one.

    Returns
    -------
    list of Annotation
        One for each image or page, including those without objects. Its `label` is
        the class, or the merged classes joined by ``+``.

    Raises
    ------
    ValueError
        If a file is malformed, an image is missing or does not have its recorded
        size, or the class is ambiguous. The message names the file and the position.
    """
    path = Path(path)
    records = _read_records(path, None if images is None else Path(images))
    requested = [label] if isinstance(label, str | int) else label
    labels = _select_labels(
        path, records, None if requested is None else [*map(normalize_label, requested)]
    )
    annotations = [image.to_annotation(labels) for image in _merge_first_pages(records)]
    _check_shapes(annotations)
    return annotations


def write_boxes(
    path: str | os.PathLike[str],
    annotations: Iterable[Annotation],
    format: str | None = None,
    *,
    label: str | None = None,
) -> None:
    """Write boxes for `read_boxes`, a labelling tool or another detector.

    The output appears only when it is complete. See :doc:`/box_files` for the fields
    that each format stores.

    Parameters
    ----------
    path : path-like
        For CSV and COCO, a file, which is replaced and has relative image paths. For
        VOC and YOLO, a new or empty directory, into which the images are copied.
    annotations : iterable of Annotation
        The images and their boxes. Only VOC and YOLO accept images that are arrays.
    format : {"csv", "xyxy", "xywh", "coco", "voc", "yolo"}, optional
        The first three are CSV, with the columns ``min_row,min_col,max_row,max_col``,
        ``xmin,ymin,xmax,ymax`` or ``x,y,width,height``. It is inferred from a `path`
        that ends in ``.csv`` or ``.json``.
    label : str, optional
        The name of the class. The default is the annotations' `label`, or "object".

    Examples
    --------
    >>> import tempfile
    >>> from skimage import data
    >>> annotation = Annotation(data.astronaut(), [(70, 175, 170, 275)], label="face")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_boxes(directory, [annotation], "yolo")
    ...     read_boxes(directory, "face")[0].boxes
    array([[ 70., 175., 170., 275.]])
    """
    path = Path(path)
    name = format or _FORMAT_BY_SUFFIX.get(path.suffix.lower(), "")
    require(name in _FORMATS, f"`format` must be one of {_FORMATS}, not {format!r}")
    items = [annotations] if isinstance(annotations, Annotation) else list(annotations)
    if not all(isinstance(item, Annotation) for item in items):
        raise TypeError("`annotations` must hold Annotation(image, boxes) records")
    require(items, "`annotations` is empty")
    if label is None:
        labels = sorted({item.label for item in items if item.label}) or ["object"]
        require(
            len(labels) == 1,
            f"`annotations` has the labels {labels}; merge them by passing `label`",
        )
        label = labels[0]
    require(
        isinstance(label, str) and label.strip() and label.isprintable(),
        f"`label` must be a non-empty printable string, not {label!r}",
    )
    require(
        not FORMULA_START.match(label),
        f"`label` must not start like a spreadsheet formula, as {label!r} does",
    )
    _check_shapes(items)
    if name in _DIRECTORY_WRITERS:
        with create_directory_atomic(path) as directory:
            _DIRECTORY_WRITERS[name](directory, items, label)
        return

    image_paths = [item.image for item in items if isinstance(item.image, Path)]
    require(
        len(image_paths) == len(items),
        "CSV and COCO store image paths, so the images must be files and not arrays",
    )
    directory = path.parent.resolve()
    image_names = [get_relative_path(image, directory) for image in image_paths]
    with open_atomic(path) as file:
        if name == "coco":
            text = format_coco(items, image_names, label)
        else:
            text = format_csv(items, image_names, label, CONVENTIONS[name])
        file.write(text.encode())
