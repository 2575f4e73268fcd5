"""COCO's JSON format."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.validation import require
from .annotation import Annotation
from .csv_format import FACE_LANDMARKS, get_landmark_names
from .image_files import ImageIndex, get_parent
from .records import (
    BoxRecord,
    ImageRecord,
    check_pixel_units,
    convert_from_xywh,
    convert_to_xywh,
    locate_errors,
    parse_cvat_rotation,
    parse_number,
)

type Entry = dict[str, Any]

_VISIBLE = 2  # a keypoint's visibility flag; 0 means unlabelled
# `FACE_LANDMARKS` has the viewer's left and right, and COCO has the subject's.
_FACE_KEYPOINTS = "right_eye", "left_eye", "nose", "mouth_right", "mouth_left"


def _iter_entries(path: Path, dataset: Any, key: str) -> Iterator[tuple[str, Entry]]:
    """Yield the position and the value of each entry in the list ``dataset[key]``."""
    entries = dataset.get(key) if isinstance(dataset, dict) else None
    if not isinstance(entries, list):
        raise ValueError(f"{path}: it has no list `{key}`, which COCO requires")
    for index, entry in enumerate(entries):
        require(isinstance(entry, dict), f"{path}, {key}[{index}]: not an object")
        yield f"{key}[{index}]", entry


def _get_text(entry: Entry, key: str) -> str:
    require(entry.get(key) is not None, f"it has no `{key}`")
    return str(entry[key])


def _parse_value(key: str, value: Any) -> float:
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return float(value) if is_number else parse_number(key, str(value))


def _get_numbers(entry: Entry, key: str) -> list[float]:
    values = entry.get(key) or []
    require(isinstance(values, list), f"`{key}` must be a list of numbers")
    return [_parse_value(key, value) for value in values]


def _get_integer(entry: Entry, key: str) -> int:
    value = _parse_value(key, entry.get(key) or 0)
    require(
        value >= 0 and value.is_integer(),
        f"`{key}` must be a non-negative integer, not {value:g}",
    )
    return int(value)


def _register_id[Value](entry: Entry, value: Value, by_id: dict[str, Value]) -> None:
    entry_id = _get_text(entry, "id")
    require(entry_id not in by_id, f"its `id` {entry_id} is a duplicate")
    by_id[entry_id] = value


def _resolve_id[Value](entry: Entry, key: str, by_id: dict[str, Value]) -> Value:
    entry_id = _get_text(entry, key)
    require(entry_id in by_id, f"its `{key}` {entry_id} is not defined")
    return by_id[entry_id]


def _parse_box(entry: Entry, label: str, location: str) -> BoxRecord:
    bbox = _get_numbers(entry, "bbox") or [0] * 4
    require(len(bbox) == 4, "`bbox` must be [x, y, width, height]")
    keypoints = _get_numbers(entry, "keypoints")
    require(len(keypoints) % 3 == 0, "`keypoints` must be triples of x, y and a flag")
    triples = np.reshape(keypoints, (-1, 3))
    score, attributes = entry.get("score"), entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return BoxRecord(
        location,
        convert_from_xywh(*bbox),
        label,
        ignore=_get_integer(entry, "iscrowd") + _get_integer(entry, "ignore") > 0,
        tilt=parse_cvat_rotation(str(rotation)),
        landmarks=np.where(triples[:, 2:], triples[:, 1::-1], np.nan).ravel().tolist(),
        score=math.nan if score is None else _parse_value("score", score),
    )


def _list_image_directories(path: Path) -> list[Path]:
    """Return the usual image directories, such as ../val for instances_val.json."""
    split, roots = path.stem.rpartition("_")[2], [path.parent]
    if path.parent.resolve().name.lower() == "annotations":
        roots.append(get_parent(path.parent))
    names = "", f"images/{split}", split, "images", "data"
    return [root / name for root in roots for name in names]


def read_coco(path: Path, image_directory: Path | None) -> list[ImageRecord]:
    with locate_errors(path):
        dataset = json.loads(path.read_bytes())
    directories = (
        [image_directory] if image_directory else _list_image_directories(path)
    )
    # Label Studio writes the path from its temporary directory to its storage, or
    # inserts the project's number.
    index = ImageIndex(directories, external_prefix=r"\.\./|images/\d+/")
    images: dict[str, ImageRecord] = {}
    for position, entry in _iter_entries(path, dataset, "images"):
        with locate_errors(path, position):
            page = None if entry.get("page") is None else _get_integer(entry, "page")
            image = index.get_record(_get_text(entry, "file_name"), page)
            shape = _get_integer(entry, "height"), _get_integer(entry, "width")
            image.shape = shape if all(shape) else image.shape
            _register_id(entry, image, images)
    labels: dict[str, str] = {}
    for position, entry in _iter_entries(path, dataset, "categories"):
        with locate_errors(path, position):
            _register_id(entry, _get_text(entry, "name"), labels)
    for position, entry in _iter_entries(path, dataset, "annotations"):
        with locate_errors(path, position) as location:
            box = _parse_box(entry, _resolve_id(entry, "category_id", labels), location)
            _resolve_id(entry, "image_id", images).boxes.append(box)
    with locate_errors(path):
        require(images, "it lists no image")
        check_pixel_units(index.records)
    return index.records


def _compute_scores(annotations: Sequence[Annotation]) -> Iterator[np.ndarray]:
    """Yield the scores of each annotation in [0, 1], or NaN where it has none.

    A box's probability is used if it has one. The other scores are treated as
    log-odds if any of them is outside [0, 1], which preserves their order.
    """
    are_log_odds = any(
        (np.abs(annotation.scores - 0.5) > 0.5)[
            np.isnan(annotation.probabilities)
        ].any()
        for annotation in annotations
    )
    for annotation in annotations:
        scores, probabilities = annotation.scores, annotation.probabilities
        if are_log_odds:
            scores = (1 + np.tanh(scores / 2)) / 2  # the logistic function
        yield np.where(np.isnan(probabilities), scores, probabilities)


def _format_objects(
    annotation: Annotation, scores: np.ndarray, keypoint_count: int
) -> Iterator[Entry]:
    for index, box in enumerate(annotation.boxes.tolist()):
        bbox = convert_to_xywh(box)
        entry = {
            "category_id": 1,
            "bbox": bbox,
            "area": bbox[2] * bbox[3],
            "iscrowd": int(annotation.ignore[index]),
            "segmentation": [],
        }
        if not np.isnan(scores[index]):
            entry["score"] = scores[index]
        if keypoint_count:
            points, triples = annotation.landmarks[index], np.zeros((keypoint_count, 3))
            labelled = np.flatnonzero(np.isfinite(points[:, 0]))
            triples[labelled] = np.insert(points[labelled, ::-1], 2, _VISIBLE, axis=1)
            entry["keypoints"] = triples.ravel().tolist()
            entry["num_keypoints"] = len(labelled)
        yield entry


def format_coco(
    annotations: Sequence[Annotation], names: Sequence[str], label: str
) -> str:
    """Return the JSON text of a dataset whose images have the file names `names`."""
    keypoint_count = max(annotation.landmarks.shape[1] for annotation in annotations)
    images: list[Entry] = []
    objects: list[Entry] = []
    for image_id, (annotation, name, scores) in enumerate(
        zip(annotations, names, _compute_scores(annotations), strict=True), 1
    ):
        height, width = annotation.shape or annotation.read_shape()
        image = {"id": image_id, "file_name": name, "width": width, "height": height}
        if annotation.page is not None:
            image["page"] = annotation.page
        images.append(image)
        for entry in _format_objects(annotation, scores, keypoint_count):
            objects.append({"id": len(objects) + 1, "image_id": image_id, **entry})
    category = {"id": 1, "name": label, "supercategory": label}
    if keypoint_count:
        keypoints = get_landmark_names(keypoint_count)
        category["keypoints"] = (
            _FACE_KEYPOINTS if keypoints == FACE_LANDMARKS else keypoints
        )
        category["skeleton"] = []
    lists = {"images": images, "annotations": objects, "categories": [category]}
    return json.dumps({"info": {}, "licenses": [], **lists}) + "\n"
