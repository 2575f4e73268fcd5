"""Writing the detections of many files as a table or a dataset."""

import io
import itertools
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TextIO

from .._io.processing import Detections
from .._utils.atomic import PendingFile, is_stream
from .annotation import Annotation
from .csv_format import (
    CONVENTIONS,
    FACE_LANDMARKS,
    Convention,
    format_csv_row,
    get_landmark_columns,
)
from .image_files import get_relative_path

_COLUMNS_BEFORE_LANDMARKS = "score", "probability", "view", "yaw", "tilt", "page"
_COLUMNS_AFTER_LANDMARKS = "crop", "frame", "time", "track"
_FIXED_COLUMN_COUNT = 5 + len(_COLUMNS_BEFORE_LANDMARKS + _COLUMNS_AFTER_LANDMARKS)
_TEXT_OPTIONS: dict[str, Any] = {
    "encoding": "utf-8",
    "errors": "surrogateescape",
    "newline": "",
}


class TableWriteError(OSError):
    """A table could not be written. Unlike an input's error, this ends a batch."""


class TableWriter:
    """A table that is streamed to standard output, or to `path` once committed.

    In a file, paths are relative to that file. None and NaN are empty cells.
    """

    def __init__(self, path: Path | None) -> None:
        self.has_reader = True  # until a reader such as `head` closes the pipe
        self._path, self._has_failed = path, False
        self._pending: PendingFile | None = None
        self._directory: Path | None = None
        self._stream: TextIO = sys.stdout
        try:
            if path and is_stream(path):
                self._stream = path.open("w", **_TEXT_OPTIONS)
            elif path:
                self._pending = PendingFile(path)
                self._stream = io.TextIOWrapper(self._pending.file, **_TEXT_OPTIONS)
                self._directory = path.parent.resolve()
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pending:
            self._pending.close()
        elif self._path:
            with suppress(OSError):  # already handled in `_write_text`
                self._stream.close()

    def _write_text(self, text: str) -> None:
        if not self.has_reader or self._has_failed:
            return
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            self.has_reader = False
        except OSError as error:
            self._has_failed = True
            name = self._path or "standard output"
            raise TableWriteError(f"cannot write {name}: {error.strerror}") from None

    def _convert_cell(self, value: Any) -> Any:
        if isinstance(value, Path):
            directory = self._directory
            return get_relative_path(value, directory) if directory else str(value)
        return None if isinstance(value, float) and math.isnan(value) else value

    def _format_row(self, cells: list[Any]) -> str:
        return format_csv_row(cells)

    def _write_rows(self, rows: Iterable[Sequence[Any]]) -> None:
        converted = (list(map(self._convert_cell, row)) for row in rows)
        self._write_text("".join(map(self._format_row, converted)))

    def commit(self, *, replace: bool) -> Path | None:
        """Save the table, and return its path; None if streamed or incomplete.

        With `replace`, an existing table is replaced, after a backup if it may have
        been edited. Otherwise this one gets a numbered name.
        """
        if not self._pending or self._has_failed:
            return None
        if not replace:
            return self._pending.create()
        self._pending.replace(backup=True)
        return self._path


def _get_columns(convention: Convention, landmark_count: int) -> list[str]:
    return [
        "image",
        *convention.columns,
        *_COLUMNS_BEFORE_LANDMARKS,
        *get_landmark_columns(landmark_count or len(FACE_LANDMARKS)),
        *_COLUMNS_AFTER_LANDMARKS,
    ]


def is_detection_table(path: Path) -> bool:
    """Return whether the first line of a file has a `DetectionTable`'s columns."""
    with open(path, "rb") as file:
        line = file.readline(2**16).decode(errors="replace")
    names = re.findall(r'"(\w+)": ', line) or line.rstrip().split(",")
    landmark_count = (len(names) - _FIXED_COLUMN_COUNT) // 2
    return any(names == _get_columns(c, landmark_count) for c in CONVENTIONS.values())


class DetectionTable(TableWriter):
    """One row per face. The first face determines the landmark columns."""

    def __init__(self, path: Path | None, format: str) -> None:
        super().__init__(path)
        self._is_json = format == "jsonl"
        self._convention = CONVENTIONS["csv" if self._is_json else format]
        self._columns: list[str] = []

    def _format_row(self, cells: list[Any]) -> str:
        if self._is_json:
            return json.dumps(dict(zip(self._columns, cells, strict=True))) + "\n"
        return format_csv_row(cells)

    def _write_header_once(self, landmark_count: int) -> None:
        if not self._columns:
            self._columns = _get_columns(self._convention, landmark_count)
            self._write_text("" if self._is_json else format_csv_row(self._columns))

    def add(self, path: Path, detections: Detections, crops: list[Path]) -> None:
        time = None if detections.time is None else round(detections.time, 3)
        is_frame = time is not None
        rows = []
        for face, crop in itertools.zip_longest(detections.faces, crops):
            points = [round(x, 1) for point in face.landmarks or () for x in point]
            self._write_header_once(len(points) // 2)
            is_detected = not math.isnan(face.score)
            rows.append(
                [
                    path,
                    *self._convention.from_box(face.bbox),
                    round(face.score, 3),
                    round(face.probability, 4),
                    *((face.view, face.yaw) if is_detected else (None, None)),
                    round(face.tilt, 1),
                    None if is_frame else detections.page,
                    *(points or [None] * (len(self._columns) - _FIXED_COLUMN_COUNT)),
                    crop,
                    detections.page if is_frame else None,
                    time,
                    face.track,
                ]
            )
        self._write_rows(rows)

    def commit(self, *, replace: bool) -> Path | None:
        self._write_header_once(0)
        return super().commit(replace=replace)


class DatasetExport(TableWriter):
    """Detections as COCO, Pascal VOC or YOLO, which are written when committed."""

    def __init__(self, path: Path | None, format: str, label: str) -> None:
        super().__init__(path if format == "coco" else None)
        self._dataset_directory = None if format == "coco" else path
        self._format, self._label = format, label
        self._annotations: list[Annotation] = []

    def add(self, path: Path, detections: Detections, crops: list[Path]) -> None:
        page, faces, shape, *_ = detections
        self._annotations.append(Annotation(path, faces, page=page, shape=shape))

    def commit(self, *, replace: bool) -> Path | None:
        """Save the dataset, which never replaces a file, and return its path."""
        from .coco import format_coco
        from .files import write_boxes  # its parsers are slow to import

        annotations, directory = self._annotations, self._dataset_directory
        if directory:
            write_boxes(directory, annotations, self._format, label=self._label)
            return directory
        names = [self._convert_cell(annotation.image) for annotation in annotations]
        self._write_text(format_coco(annotations, names, self._label))
        return super().commit(replace=False)
