"""Rebuild a bundled model from a directory of training data.

    python tools/build_models.py default PHOTOS
    python tools/build_models.py paper-frontal CROPS

The layouts are described in doc/contributing.rst.
"""

import argparse
import csv
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import skfacebayes as sfb
from skfacebayes._geometry.rotated_boxes import as_complex
from skfacebayes._model.model import BUNDLED_MODELS

CROP_BOX = 24, 24, 88, 88
TIGHT_COLUMNS = "tight_top", "tight_left", "tight_bottom", "tight_right"
# Counting encodes 120 variations of each face, so the paper's models take fewer faces.
N_PAPER_FACES = 2400
# Per megapixel. Most validation faces are easy portraits, so the prior is higher than
# the 4 or 5 faces of an everyday scene, which include hard ones.
PRIOR = 8


def read_rows(path: Path) -> list[dict[str, str]]:
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def complete_annotation(
    annotation: sfb.Annotation, rows: list[dict[str, str]]
) -> sfb.Annotation:
    """Add the tight boxes of `rows`, and tilts and yaws from any landmarks.

    Only the landmarks that a data set's authors annotated are kept as targets.
    """
    if not len(annotation.boxes):
        return annotation
    left_eye, right_eye, nose, *corners = as_complex(annotation.landmarks).T
    eyes, mouth = (left_eye + right_eye) / 2, np.mean(corners, axis=0)
    tilts = np.angle(mouth - eyes - 1j * (right_eye - left_eye))
    upright = np.exp(-1j * tilts)
    # As a head turns, the nose moves sideways and the eyes converge.
    sine = ((nose - (eyes + mouth) / 2) * upright).imag / 0.45
    cosine = ((right_eye - left_eye) * upright).imag.clip(0) / 0.95
    is_exact = np.array([row["landmarks"] == "authors" for row in rows])
    boxes = np.array([[row[c] or "nan" for c in TIGHT_COLUMNS] for row in rows], float)
    boxes[(boxes[:, 2:] <= boxes[:, :2]).any(axis=1)] = np.nan
    return replace(
        annotation,
        yaws=np.degrees(np.arctan2(sine, cosine)),
        tilts=np.degrees(tilts),
        landmarks=np.where(is_exact[:, None, None], annotation.landmarks, np.nan),
        tight_boxes=boxes,
    )


def load_photographs(data: Path) -> dict[str, Any]:
    """Return the arguments of `fit_model` for the default model."""
    table, rows = data / "train.csv", defaultdict(list)
    for row in read_rows(table):
        rows[data / row["image"]].append(row)
    annotations = sfb.read_boxes(table)
    faces = [complete_annotation(item, rows[Path(item.name)]) for item in annotations]
    return {"faces": faces, "prior": PRIOR}


def load_crops(data: Path, view: str) -> dict[str, Any]:
    """Return the arguments of `fit_model` for one of the paper's models."""
    rows = [row for row in read_rows(data / "faces.csv") if row["view"] == view]
    order = np.random.default_rng(0).permutation(len(rows))
    rows = [rows[index] for index in order[:N_PAPER_FACES]]
    scenery = map(sfb.read_image, sorted((data / "scenery").iterdir()))
    return {
        "faces": (sfb.read_image(data / row["image"]) for row in rows),
        "nonfaces": itertools.chain(scenery, sfb.read_boxes(data / "people.csv")),
        "box": CROP_BOX,
        "groups": [row["photo"] for row in rows],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe", choices=BUNDLED_MODELS)
    parser.add_argument("data", type=Path)
    models = Path(__file__).parents[1] / "skfacebayes" / "models"
    parser.add_argument("--output", type=Path, default=models)
    parser.add_argument("--checkpoints", type=Path, help="a directory to resume from")
    options = parser.parse_args()
    if options.recipe == "default":
        examples = load_photographs(options.data)
    else:
        examples = load_crops(options.data, options.recipe.removeprefix("paper-"))
    model = sfb.fit_model(
        **examples,
        recipe=options.recipe,
        rng=0,
        progress=True,
        checkpoints=options.checkpoints,
    )
    model.save(options.output / f"{options.recipe}.npz")


if __name__ == "__main__":
    main()
