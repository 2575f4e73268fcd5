"""`skfacebayes fit`."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import load_model
from .._io.directories import FileFinder
from .._io.image_reader import NamedImage, PageReader
from .._model.model import BUNDLED_MODELS
from .._utils.atomic import check_replaceable
from .._utils.validation import require
from .options import BOXES_HELP, add_box_options, create_parser, read_annotations

_DESCRIPTION = f"""Train a detector for faces or any other object.

Pass crops of the object with --faces, or annotated images with --boxes. Outside
their boxes, the images serve as negative examples. The model's class, which
`detect --format` exports, is that of the boxes or --label.

{BOXES_HELP}"""
_EXAMPLES = """skfacebayes fit cars.npz --faces cars --nonfaces streets --label car
skfacebayes fit cats.npz --boxes cats.csv --nonfaces rooms --seed 1
skfacebayes fit dogs.npz --boxes export/instances.json --label dog"""
_CROP_STEM = re.compile(r"(.+)_face\d+")  # as `detect --crop` writes it


def add_parser(subparsers: Any) -> None:
    parser = create_parser(subparsers, "fit", _DESCRIPTION, _EXAMPLES, run)
    add = parser.add_argument
    add_positives = parser.add_mutually_exclusive_group(required=True).add_argument
    paths: dict[str, Any] = {"type": Path, "nargs": "+", "metavar": "PATH"}
    add("output", type=Path, metavar="MODEL", help="the .npz file to write")
    add_positives("--faces", **paths, help="crops: directories, images or .npy stacks")
    add_positives("--boxes", type=Path, metavar="BOXES", help="annotated images")
    add("--nonfaces", **paths, default=[], help="scenes or patches without the object")
    add("--recipe", choices=BUNDLED_MODELS, default="default", help="default: default")
    add("--prior", type=float, help="objects expected per megapixel (default: 4)")
    add("--no-mirror", action="store_true", help="the mirror image is another object")
    add("--seed", type=int, default=0, help="the random seed (default: 0)")
    add_box_options(parser)


def _find_files(paths: list[Path]) -> list[Path]:
    files, finder = [], FileFinder()
    for path in paths:
        matches = list(finder.find_files(path)) if path.is_dir() else [path]
        require(matches and path.exists(), f"there are no image files at {path}")
        files += matches
    finder.log_skipped()
    return files


def _read_stack(path: Path) -> Iterator[NamedImage]:
    try:
        for index, image in enumerate(np.lib.format.open_memmap(path, "r")):
            yield NamedImage(image, f"image {index} of {path}")
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a stack of images: {error}") from None


def _read_images(paths: list[Path]) -> Iterator[NamedImage]:
    for path in paths:
        if path.suffix.lower() == ".npy":
            yield from _read_stack(path)
            continue
        match = _CROP_STEM.fullmatch(path.stem)
        source_path = path.parent / match[1] if match else None
        with PageReader(path) as pages:
            for index, page in enumerate(pages):
                name = f"{path}, page {index}" if index else str(path)
                yield NamedImage(page.pixels, name, source_path)


def _is_model(path: Path) -> bool:
    try:
        load_model(path)
    except ValueError:
        return False
    return True


def run(options: argparse.Namespace) -> int:
    from .. import fit_model  # slow to import, and only this subcommand needs it

    check_replaceable(options.output, "a model", _is_model)
    faces: Any
    if options.boxes:
        faces, label = read_annotations(options), None  # they carry their label
    else:
        require(options.nonfaces, "--faces requires --nonfaces")
        require(not options.images, "--images requires --boxes")
        faces = _read_images(_find_files(options.faces))
        label = options.label and "+".join(options.label)
    model = fit_model(
        faces,
        _read_images(_find_files(options.nonfaces)),
        label=label,
        recipe=options.recipe,
        prior=options.prior,
        mirror=not options.no_mirror,
        rng=options.seed,
        workers=options.workers,
    )
    model.save(options.output)
    print(model.summary)
    return 0
