"""The review file: a CSV of the masked boxes, to be corrected and applied again."""

import os
from collections.abc import Collection, Generator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._annotations.csv_format import BOX_COLUMNS, read_csv
from .._annotations.detection_tables import TableWriter
from .._detection.face import (
    Face,
    Faces,
    as_faces,
    get_window_box,
    make_unscored_face,
    move_face,
)
from .._io.image_reader import Page
from .._io.processing import Detections, Detector, TimedFrames, is_video
from .._utils.validation import require

type FacesByPage = Mapping[int | None, Faces]

_COLUMNS = "image", *BOX_COLUMNS, "tilt", "page", "score"
_UNBOUNDED_SHAPE = np.inf, np.inf


def _round_box_and_tilt(face: Face) -> list[float]:
    return [round(value, 1) for value in (*get_window_box(face), face.tilt)]


def round_face(face: Face) -> Face:
    """Round as the review file does, so that an unedited one reproduces the copy."""
    *box, tilt = _round_box_and_tilt(face)
    return move_face(replace(face, tilt=tilt), box, face.bbox[2:])


class ReviewTable(TableWriter):
    """A review file, which lists only the files for which `keep_rows` was called."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._has_header, self._kept_size = False, 0

    def add(self, path: Path, detections: Detections) -> None:
        if not self._has_header:
            self._write_rows([_COLUMNS])
            self._has_header = True
        page = detections.page
        # The row with no box keeps a page listed when all its boxes are deleted.
        self._write_rows([[path, *[None] * 5, page, None]])
        self._write_rows(
            [path, *_round_box_and_tilt(face), page, round(face.score, 1)]
            for face in detections.faces
        )

    def keep_rows(self) -> None:
        if self._pending:
            self._kept_size = self._stream.tell()

    def discard_rows(self) -> None:
        """Remove the rows added since `keep_rows`."""
        if self._pending and not self._has_failed:
            self._stream.truncate(self._stream.seek(self._kept_size))
            self._has_header = self._kept_size > 0


def read_review(path: Path, inputs: Collection[Path]) -> dict[Path, FacesByPage]:
    """Return the boxes of each of `inputs`, refusing a box for any other file."""
    real_paths = {file: os.path.realpath(file) for file in inputs}
    faces: dict[str, dict[int | None, list[Face]]] = {
        real_path: {} for real_path in real_paths.values()
    }
    for record in read_csv(path, None):
        boxes, real_path = record.select_boxes(), os.path.realpath(record.path)
        if real_path in faces:
            faces[real_path].setdefault(record.page, []).extend(
                make_unscored_face(box.box, _UNBOUNDED_SHAPE, np.nan_to_num(box.tilt))
                for box in boxes
            )
        elif boxes:
            raise ValueError(
                f"{path} has a box for {record.path}, which is not an input of this "
                "run. Rows must name originals, not copies; add the file to the "
                "inputs, or correct or delete its rows"
            )
    return {file: faces[real_path] for file, real_path in real_paths.items()}


def create_review_detector(path: Path, boxes: FacesByPage) -> Detector:
    """Return a detector that yields `boxes`, and raises unless they match the file.

    The key None stands for the only page of a single-page image.
    """
    if not isinstance(boxes, Mapping):
        raise TypeError(f"`boxes` must be a dict by page, not {type(boxes).__name__}")
    missing_page_message = (
        "`boxes` (--boxes) has a row with no `page`, which is required in a video "
        "(the frame index) and in an image with several pages"
    )
    require(None not in boxes or not is_video(path), missing_page_message)

    def check_page_count(page_count: int) -> None:
        require(None not in boxes or page_count == 1, missing_page_message)
        for index in boxes:
            require(
                index is None or index in range(page_count),
                f"`boxes` (--boxes) lists its page {index!r}, but its last is "
                f"{page_count - 1}",
            )

    def get_faces(index: int, page: Page) -> list[Face]:
        keys = [key for key in (index, None) if key in boxes]
        require(
            keys,
            f"`boxes` (--boxes) does not list {f'page {index}' if boxes else 'it'}; "
            "add its boxes, or a row with no box if it shows no face",
        )
        return [
            make_unscored_face(get_window_box(face), page.shape, face.tilt)
            for key in keys
            for face in as_faces(boxes[key])
        ]

    def iter_frame_faces(frames: TimedFrames) -> Generator[list[Face]]:
        for index, (_, pixels) in enumerate(frames):
            yield get_faces(index, Page(pixels))

    return Detector(get_faces, iter_frame_faces, check_page_count)
