"""The records that every reader returns, and the parsing of their fields."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .._utils.validation import require
from .annotation import Annotation

MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_NUMBER = re.compile(
    r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII
)
_POSSIBLE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(slots=True)
class BoxRecord:
    """One box of any class. The fields are those of `Annotation`, for one box."""

    location: str  # the file and the position in it, for error messages
    box: Sequence[float]
    label: str | None = None  # None matches every class
    ignore: bool = False
    yaw: float = math.nan
    sideless: bool = False
    tilt: float = math.nan
    landmarks: Sequence[float] = ()  # row, col, row, col...
    score: float = math.nan
    probability: float = math.nan

    def __post_init__(self) -> None:
        self.label = self.label and normalize_label(self.label)


@dataclass
class ImageRecord:
    """One image or page, with its boxes of all classes, not yet validated."""

    path: Path
    page: int | None = None
    shape: tuple[int, int] | None = None
    boxes: list[BoxRecord] = field(default_factory=list)

    def select_boxes(self, labels: Collection[str] | None = None) -> list[BoxRecord]:
        """Return the boxes of `labels`, or all. Only these must have an area."""
        selected = [
            record
            for record in self.boxes
            if labels is None or record.label is None or record.label in labels
        ]
        for record in selected:
            top, left, bottom, right = record.box
            require(
                0 < bottom - top < math.inf and 0 < right - left < math.inf,
                f"{record.location}: a box's width and height must be positive and "
                f"finite, not {right - left:g} and {bottom - top:g}",
            )
        return selected

    def to_annotation(self, labels: Sequence[str] | None) -> Annotation:
        """Return the boxes of `labels`, merged into one class."""
        records = self.select_boxes(labels)
        point_count = max((len(record.landmarks) // 2 for record in records), default=0)
        landmarks = np.full((len(records), 2 * point_count), np.nan)
        for row, record in zip(landmarks, records, strict=True):
            row[: len(record.landmarks)] = record.landmarks
        return Annotation(
            self.path,
            [record.box for record in records],
            ignore=[record.ignore for record in records],
            yaws=[record.yaw for record in records],
            sideless=[record.sideless for record in records],
            tilts=[record.tilt for record in records],
            landmarks=landmarks.reshape(len(records), point_count, 2),
            scores=[record.score for record in records],
            probabilities=[record.probability for record in records],
            label="+".join(filter(None, labels or ())) or None,
            page=self.page,
            shape=self.shape,
        )


@contextmanager
def locate_errors(path: Path, position: str = "") -> Iterator[str]:
    """Prefix `path` and `position` to any parsing error. Yield that prefix."""
    location = f"{path}, {position}" if position else str(path)
    try:
        yield location
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{location}: nested beyond the recursion limit") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{location}: {error}") from None


def normalize_label(label: object) -> str:
    return unicodedata.normalize("NFC", str(label).strip())


def parse_number(name: str, text: str, delimiter: str | None = None) -> float:
    """Parse a number with a decimal point or comma.

    Given the `delimiter` of a table, reject a possible thousands separator.
    """
    text = text.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"`{name}` must be a number, not {text!r}")
    # Only a point in a comma-separated file is certainly a decimal separator.
    match = delimiter and _POSSIBLE_THOUSANDS.fullmatch(text)
    if match and (match[1], delimiter) != (".", ","):
        raise ValueError(
            f"`{name}` is {text!r}, which may be thousands or decimals; save numbers "
            "without a thousands separator and with at most two decimals"
        )
    return float(text.replace(",", "."))


def parse_flag(name: str, text: str) -> bool:
    word = text.lower()
    if word in ("yes", "true", "no", "false", "unspecified") or word in MISSING_VALUES:
        return word in ("yes", "true")
    return parse_number(name, text) > 0


def parse_cvat_rotation(text: str) -> float:
    """Return the tilt for CVAT's `rotation`, which is clockwise from 0 to 360 degrees.

    CVAT writes 0 for every box that was not rotated, so that is a missing value.
    """
    if text.lower() in MISSING_VALUES:
        return math.nan
    return -math.remainder(parse_number("rotation", text), 360) or math.nan


def convert_from_xywh(x: float, y: float, width: float, height: float) -> list[float]:
    return [y, x, round(y + height, 9), round(x + width, 9)]


def convert_to_xywh(box: Sequence[float]) -> list[float]:
    top, left, bottom, right = box
    return [left, top, round(right - left, 9), round(bottom - top, 9)]


def check_pixel_units(images: Sequence[ImageRecord]) -> None:
    """Reject coordinates that are evidently normalized by the image size."""
    corners = np.array([record.box for image in images for record in image.boxes])
    require(
        not corners.size or corners.max() > 1.01 or not (corners % 1).any(),
        "all its coordinates are fractions from 0 to 1; they must be in pixels",
    )
