"""The options that the subcommands share."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._annotations.annotation import Annotation
from .._model.model import BUNDLED_MODELS, load_model
from .._model.views import VIEW_YAWS
from .._utils.validation import require

BOXES_HELP = """\
BOXES is COCO's .json, YOLO's .yaml, a Pascal VOC or YOLO directory, or a CSV with
the columns image,min_row,min_col,max_row,max_col (or xmin,ymin,xmax,ymax;
x,y,width,height). Image paths are relative to the CSV, and a row without a box is
an image without objects."""


def create_parser(
    subparsers: Any, name: str, description: str, examples: str, run: Callable[..., int]
) -> argparse.ArgumentParser:
    """Add a subcommand whose options are passed to `run`, and return its parser."""
    parser = subparsers.add_parser(
        name,
        help=description.splitlines()[0],
        description=description,
        epilog="examples:\n" + "\n".join(f"  {line}" for line in examples.splitlines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    parser.add_argument(
        "--workers", type=int, metavar="N", help="threads (default: all cores)"
    )
    return parser


def add_search_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search (defaults: the model's own)").add_argument
    add(
        "--model",
        default="default",
        help=f"a model file, or one of {', '.join(BUNDLED_MODELS)}",
    )
    add("--views", metavar="LIST", help=f"a subset of {','.join(VIEW_YAWS)}")
    add("--max-tilt", type=float, metavar="DEGREES", help="from 0 (upright) to 180")
    add("--min-size", type=float, metavar="PIXELS", help="minimum face height")
    add("--max-size", type=float, metavar="PIXELS", help="maximum face height")


def get_search_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return keywords for `detect_faces`, validated before any image is read."""
    model = load_model(options.model)
    keywords = {
        "views": options.views and options.views.replace(",", " ").split(),
        "max_tilt": options.max_tilt,
        "min_size": options.min_size,
        "max_size": options.max_size,
    }
    model.make_options(workers=options.workers, **keywords)
    return keywords | {"model": model}


def add_box_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("boxes").add_argument
    add(
        "--label",
        action="append",
        metavar="CLASS",
        help="the class to use, if there are several; repeat it to merge classes",
    )
    add(
        "--images",
        type=Path,
        metavar="DIRECTORY",
        help="the directory of the images, if it is not the format's usual one",
    )


def read_annotations(options: argparse.Namespace) -> list[Annotation]:
    from .. import read_boxes  # its parsers would slow the start of `detect`

    return read_boxes(options.boxes, options.label, images=options.images)


def normalize_path(path: Path) -> Path:
    # Any system can mount a case-insensitive file system.
    return Path(os.path.realpath(path).casefold())


def check_distinct_paths(options: argparse.Namespace, *names: str) -> None:
    """Require that no two of the options `names` refer to the same file."""
    paths = [normalize_path(path) for name in names if (path := getattr(options, name))]
    require(
        len(set(paths)) == len(paths),
        f"--{', --'.join(names[:-1])} and --{names[-1]} must name different files",
    )
