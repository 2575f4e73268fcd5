import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb

BOXES = [(1, 2, 30, 40), (5, 5, 9, 9)]


@pytest.mark.parametrize("boxes", [(), BOXES])
def test_defaults_have_one_value_per_box(boxes):
    item, count = sfb.Annotation("a.png", boxes), len(boxes)
    assert (item.boxes.shape, item.boxes.dtype) == ((count, 4), float)
    assert item.landmarks.shape == (count, 0, 2)
    assert item.label is None
    assert_array_equal(
        [item.yaws, item.tilts, item.scores, item.probabilities],
        np.full((4, count), np.nan),
    )
    assert_array_equal(
        [item.ignore, item.sideless], np.zeros((2, count), bool), strict=True
    )


def test_read_returns_the_array_or_the_page(portrait):
    tifffile.imwrite("a.tif", np.stack([portrait * 0, portrait]))
    assert_array_equal(sfb.Annotation("a.tif", page=1).read(), portrait)
    assert sfb.Annotation("a.tif", page=1).read_shape() == portrait.shape[:2]
    assert sfb.Annotation(portrait).read() is portrait


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_shape_applies_the_exif_orientation(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("L", (30, 20)).save(name, exif=exif)
    expected = (30, 20) if orientation >= 5 else (20, 30)
    assert sfb.Annotation(name).read_shape() == sfb.read_image(name).shape == expected


def test_faces_supply_pose_and_score(portrait, face):
    with_landmarks = replace(face, landmarks=((1, 2), (3, 4)))
    item = sfb.Annotation(portrait, [with_landmarks], yaws=[7])
    assert_array_equal(item.boxes, [face.bbox])
    assert_array_equal(item.landmarks, [[(1, 2), (3, 4)]])
    assert [*item.yaws, *item.tilts, *item.scores] == [7, face.tilt, face.score]
    assert item.probabilities.tolist() == [face.probability]


def test_annotation_is_immutable_and_copies_its_arguments():
    boxes = np.array(BOXES, float)
    item = sfb.Annotation("a.png", boxes)
    boxes[0] = 0
    assert_array_equal(pickle.loads(pickle.dumps(item)).boxes, BOXES)
    assert replace(item, ignore=[0, 1]).ignore.tolist() == [False, True]
    with pytest.raises(FrozenInstanceError):
        item.page = 1
    with pytest.raises(ValueError, match="read-only"):
        item.boxes[0] = 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("image", [1, 2]), ("boxes", [(9, 9, 1, 1)]), ("ignore", [True]),
        ("yaws", [0, np.inf]), ("tilts", 3), ("landmarks", np.zeros((2, 5, 3))),
        ("page", -1), ("shape", (0, 5)), ("probabilities", [0, 2]), ("label", ""),
    ],
)  # fmt: skip
def test_error_names_the_invalid_argument(name, value):
    with pytest.raises(ValueError, match=f"`{name}`"):
        sfb.Annotation(**{"image": "a.png", "boxes": BOXES, name: value})
