"""`skfacebayes evaluate`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from .. import Annotation, Face, detect_faces
from .._batch import map_images
from .._evaluation.metrics import match_detections
from .._evaluation.report import (
    EvaluationReport,
    check_plot_path,
    check_sheet_path,
    check_table_path,
)
from .._utils.validation import check_number, require
from .options import (
    BOXES_HELP,
    add_box_options,
    add_search_options,
    check_distinct_paths,
    create_parser,
    get_search_options,
    read_annotations,
)

_DESCRIPTION = f"""Print a model's detection rate, average precision and worst mistakes.

{BOXES_HELP}"""
_EXAMPLES = """skfacebayes evaluate truth.csv --sheet mistakes.png
skfacebayes evaluate cars.csv --model cars.npz --false-alarms 0 6 --plot curve.png"""


def add_parser(subparsers: Any) -> None:
    parser = create_parser(subparsers, "evaluate", _DESCRIPTION, _EXAMPLES, run)
    add = parser.add_argument
    add("boxes", type=Path, metavar="BOXES", help="the ground truth")
    add("--false-alarms", type=int, nargs="+", default=[0, 1, 10, 100], metavar="N",
        help="the counts at which to print the rate (default: 0 1 10 100)")  # fmt: skip
    add("--threshold", type=float, default=0.0,
        help="the score at which mistakes are listed (default: 0)")  # fmt: skip
    add("--min-iou", type=float, default=0.3, metavar="IOU",
        help="the minimum intersection over union (default: 0.3)")  # fmt: skip
    add("--plot", type=Path, metavar="FILE", help="plot the curve; needs matplotlib")
    add("--mistakes", type=Path, metavar="CSV", help="write every miss and false alarm")
    add("--sheet", type=Path, metavar="FILE", help="draw the worst, as PNG or JPEG")
    add_box_options(parser)
    add_search_options(parser)


def _check_options(options: argparse.Namespace) -> None:
    check_number("false-alarms", min(options.false_alarms), 0)
    check_number("threshold", options.threshold)
    check_number("min-iou", options.min_iou, 1e-6, 1)
    check_distinct_paths(options, "plot", "mistakes", "sheet")
    if options.plot:
        check_plot_path(options.plot)
    if options.mistakes:
        check_table_path(options.mistakes)
    if options.sheet:
        check_sheet_path(options.sheet)


def run(options: argparse.Namespace) -> int:
    _check_options(options)
    search_options, annotations = get_search_options(options), read_annotations(options)
    boxes = [annotation.boxes for annotation in annotations]
    ignore = [annotation.ignore for annotation in annotations]
    require(
        not np.concatenate(ignore).all(),
        f"{options.boxes} has no box that is not ignored",
    )

    def detect_image(annotation: Annotation, workers: int) -> list[Face]:
        image = annotation.read()
        return detect_faces(image, -np.inf, workers=workers, **search_options)

    with map_images(detect_image, annotations, options.workers) as detections:
        matching = match_detections(detections, boxes, ignore, options.min_iou)
    report = EvaluationReport(matching, annotations, options.threshold)
    print(*report.format_lines(options.false_alarms), sep="\n")
    if options.plot:
        report.write_plot(options.plot)
    if options.mistakes:
        report.write_table(options.mistakes)
    if options.sheet:
        report.write_sheet(options.sheet)
    return 0
