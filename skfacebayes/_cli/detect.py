"""`skfacebayes detect`."""

import argparse
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from .._annotations.csv_format import CONVENTIONS
from .._annotations.detection_tables import is_detection_table
from .._anonymize.blur import STYLES
from .._anonymize.review import read_review
from .._batch import DATASET_FORMATS, Batch, BatchOptions
from .._detection.crops import MARGIN, check_framing
from .._io import VIDEO_SUFFIXES
from .._io.directories import IMAGE_SUFFIXES, FileFinder
from .._io.processing import is_video
from .._utils.atomic import check_new_directory, check_replaceable, check_writable
from .._utils.validation import check_number, require
from .options import (
    add_search_options,
    check_distinct_paths,
    create_parser,
    get_search_options,
    normalize_path,
)

logger = logging.getLogger(__name__)

_DESCRIPTION = """Detect faces in images and videos, and print one row for each.

Directories are searched recursively, and files on every page or frame. An
unreadable file is reported and skipped, and the exit status is then 1. No image
is ever replaced: a name that exists gets a number."""
_EXAMPLES = """skfacebayes detect photo.jpg --draw annotated
skfacebayes detect holiday --crop faces --crop-size 256 --output faces.csv
skfacebayes detect holiday --format yolo --output dataset
skfacebayes detect street clip.mp4 --blur public
skfacebayes detect street clip.mp4 --blur corrected --boxes public_boxes.csv"""
_ALIGNMENTS: dict[str, bool | str] = {
    "upright": True,
    "arcface": "arcface",
    "none": False,
}
_CSV_SUFFIXES = ".csv", ".txt", ""
_FORMAT_BY_SUFFIX = {".jsonl": "jsonl", ".json": "coco"} | dict.fromkeys(
    _CSV_SUFFIXES, "csv"
)


def _parse_crop_size(text: str) -> tuple[int, int] | None:
    if text == "original":
        return None
    match = re.fullmatch(r"(\d+)(?:\s*[x,]\s*(\d+))?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected N, ROWSxCOLS or original: {text}")
    return int(match[1]), int(match[2] or match[1])


def add_parser(subparsers: Any) -> None:
    parser = create_parser(subparsers, "detect", _DESCRIPTION, _EXAMPLES, run)
    # fmt: off
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="files or directories")
    add("--threshold", type=float, help="minimum score, a log-odds (default: 0)")
    add("--format", choices=[*CONVENTIONS, "jsonl", *DATASET_FORMATS],
        help="default: csv, or jsonl or coco for an --output in .jsonl or .json. xyxy "
        "and xywh are CSV with those columns")
    add("--output", type=Path, metavar="PATH",
        help="write the table here, with image paths relative to it; for voc and "
        "yolo, a new directory, which receives copies of the images")
    add("--draw", type=Path, metavar="DIR", help="write copies with the boxes drawn")

    add = parser.add_argument_group("crops").add_argument
    add("--crop", type=Path, metavar="DIR", help="write each face as an image")
    add("--crop-size", type=_parse_crop_size, default="112", metavar="SIZE",
        help="N, ROWSxCOLS, or original for no scaling (default: 112)")
    add("--crop-margin", type=float, metavar="FRACTION",
        help=f"added on each side (default: {MARGIN}, or 0 for arcface)")
    add("--crop-align", choices=_ALIGNMENTS, default="upright", help="default: upright")

    add = parser.add_argument_group("blurring").add_argument
    add("--blur", type=Path, metavar="DIR",
        help="write copies with each head masked and no metadata, into a new or empty "
        "directory. The search then includes small and low-confidence faces at any "
        "tilt. Faces can still be missed")
    add("--blur-style", choices=STYLES, default="mosaic", help="default: mosaic")
    add("--review", type=Path, metavar="CSV",
        help="a new file for the boxes (default: DIR_boxes.csv)")
    add("--boxes", type=Path, metavar="CSV",
        help="do not search; use the boxes in this file, which must list every input "
        "and have no box for another file")
    # fmt: on
    add_search_options(parser)


def _check_dataset(options: argparse.Namespace, inputs: Collection[Path]) -> None:
    option, output = f"--format {options.format}", options.output
    video = next(filter(is_video, inputs), None)
    require(not video, f"{option} cannot describe a video such as {video}; use csv")
    if options.format == "coco":
        return
    require(output, f"{option} writes a directory; name it with --output")
    require(
        not options.blur,
        f"{option} copies the images unblurred, so it cannot be used with --blur",
    )
    check_new_directory(output)
    others = filter(None, (options.draw, options.crop, options.review))
    require(
        not any(path.resolve().is_relative_to(output.resolve()) for path in others),
        f"{option} needs {output} to itself; put the other outputs elsewhere",
    )


def _iter_files(directory: Path) -> Iterator[Path]:
    """Yield every file and symbolic link under `directory`."""
    for path in directory.iterdir():
        is_directory = path.is_dir(follow_symlinks=False)
        yield from _iter_files(path) if is_directory else [path]


def _check_blur_directory(options: argparse.Namespace, stems: Collection[Path]) -> None:
    """Require that the `--blur` directory will contain only this run's copies."""
    directory, subdirectories = options.blur, {Path(), *(stem.parent for stem in stems)}
    rule = f"--blur must contain only this run's blurred copies, but {directory}"
    normalized = normalize_path(directory)
    for option in "output", "review", "draw", "crop":
        if path := getattr(options, option):
            is_directory = option in ("draw", "crop")
            paths = [path / name for name in subdirectories] if is_directory else [path]
            require(
                not any(normalize_path(p).is_relative_to(normalized) for p in paths),
                f"{rule} would also receive the output of --{option}",
            )
    if directory.exists() and (path := next(_iter_files(directory), None)):
        raise ValueError(
            f"{rule} already contains {path}; name a new or empty directory"
        )


def _check_new_file(path: Path, option: str) -> None:
    require(not path.is_file(), f"cannot write {path}: it exists; change {option}")
    path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)


def _prepare_outputs(options: argparse.Namespace, stems: dict[Path, Path]) -> None:
    """Refuse an output that could lose a file or expose a face, and set defaults."""
    output, review = options.output, options.review
    if options.blur and not review and not options.boxes:
        directory = options.blur
        directory = directory.resolve() if directory.name in ("", "..") else directory
        options.review = directory.parent / f"{directory.name}_boxes.csv"
    check_distinct_paths(options, "output", "review", "boxes")
    suffix = output.suffix.lower() if output else ""
    options.format = options.format or _FORMAT_BY_SUFFIX.get(suffix)
    if options.format in DATASET_FORMATS:
        _check_dataset(options, stems)
    if options.blur:
        _check_blur_directory(options, stems.values())
    if review:
        _check_new_file(review, "--review")
        require(
            review.suffix.lower() in _CSV_SUFFIXES,
            f"--review writes CSV, so name it *.csv, not {review}",
        )
    if output and options.format == "coco":
        _check_new_file(output, "--output")
    elif output and options.format not in DATASET_FORMATS:
        output.parent.mkdir(parents=True, exist_ok=True)
        check_replaceable(output, "a table", is_detection_table)
    require(
        options.format,
        f"--output {output} has an unknown suffix; use .csv, .jsonl or .json, or "
        "pass --format",
    )


def run(options: argparse.Namespace) -> int:
    check_number("threshold", options.threshold or 0)
    search_options = get_search_options(options)
    align = _ALIGNMENTS[options.crop_align]
    margin = check_framing(options.crop_size or (1, 1), options.crop_margin, align)
    exit_status = 0

    def report_error(error: object) -> None:
        nonlocal exit_status
        exit_status = 1
        logger.error("%s", error)

    directories = {
        option: path
        for option in ("draw", "crop", "blur")
        if (path := getattr(options, option))
    }
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    finder = FileFinder(report_error, suffixes, directories.values())
    stems = finder.expand_paths(options.images)
    boxes = read_review(options.boxes, stems) if options.boxes else {}
    _prepare_outputs(options, stems)
    batch_options = BatchOptions(
        search=search_options,
        threshold=options.threshold,
        workers=options.workers,
        boxes=boxes,
        directories=directories,
        output=options.output,
        format=options.format,
        review=options.review,
        blur_style=options.blur_style,
        crop_size=options.crop_size,
        crop_margin=margin,
        crop_align=align,
    )
    Batch(batch_options, options.signals, report_error).run(stems)
    finder.log_skipped()
    return exit_status
