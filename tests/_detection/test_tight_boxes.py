"""The default model's regressed boxes, and the functions that use them."""

from dataclasses import replace

import numpy as np
import pytest
import skimage as ski
from naive import compute_iou
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main
from skfacebayes._detection.face import get_window_box

# The astronaut's and the photographer's faces, model-labelled by SCRFD-2.5G.
TIGHT_BOX = 56, 180, 179, 271
PROFILE_BOX = 114, 197, 197, 259


@pytest.mark.parametrize("quarter_turns", range(4))
def test_the_box_is_tight_at_any_quarter_turn(astronaut, quarter_turns):
    labels = sfb.label_faces(astronaut.shape, TIGHT_BOX)
    (region,) = ski.measure.regionprops(np.rot90(labels, quarter_turns))
    (face,) = sfb.detect_faces(np.rot90(astronaut, quarter_turns), max_tilt=180)
    assert compute_iou(face.bbox, region.bbox) > 0.85


def test_the_box_of_a_profile_is_tight():
    (face,) = sfb.detect_faces(ski.data.camera())
    assert (
        compute_iou(face.bbox, PROFILE_BOX)
        > 0.8
        > compute_iou(get_window_box(face), PROFILE_BOX)
    )


def test_a_tilted_face_is_drawn_as_its_axis_aligned_box(portrait):
    (face,) = sfb.detect_faces(ski.transform.rotate(portrait, 30))
    assert face.tilt > 20
    canvas = np.zeros(portrait.shape, np.uint8)
    drawing = sfb.draw_faces(canvas, replace(face, yaw=0), width=1, landmarks=False)
    expected = np.zeros(portrait.shape[:2], bool)
    expected[face.slice] = True
    expected[face.slice][1:-1, 1:-1] = False
    np.testing.assert_array_equal(drawing.any(axis=2), expected)


def test_crops_and_masks_use_the_window(portrait, face):
    moved = replace(face, bbox=(0, 0, 9, 9), tight_box=(0.0, 0.0, 9.0, 9.0))
    for function in sfb.blur_faces, lambda *given: sfb.crop_faces(*given, (32, 32)):
        np.testing.assert_array_equal(
            function(portrait, moved), function(portrait, face)
        )


@pytest.mark.parametrize(
    ("name", "angle"), [("astronaut", 0), ("astronaut", 35), ("camera", 0)]
)
def test_a_tight_box_masks_as_much_as_its_window(name, angle):
    image = ski.transform.rotate(getattr(ski.data, name)(), angle, center=(224, 150))
    face = sfb.detect_faces(image)[0]
    by_window, by_box = (
        sfb.blur_faces(np.ones(image.shape[:2]), given, style="solid") == 0
        for given in (face, face.bbox)
    )
    assert by_box[by_window].mean() > 0.9 and by_box.sum() >= 0.95 * by_window.sum()


def test_a_long_box_is_not_expanded_to_a_square():
    masked = sfb.blur_faces(np.ones((300, 300)), (140, 100, 160, 200), style="solid")
    assert (masked == 0).any(axis=1).sum() < 40


def test_a_track_keeps_the_shape_of_the_box(portrait, face):
    for (tracked,) in sfb.track_faces([portrait] * 3):
        assert tracked.bbox == face.bbox
        assert tracked.tight_box == pytest.approx(face.tight_box)


def test_the_table_has_the_box_and_the_review_file_has_the_window(
    tmp_path, portrait, face
):
    Image.fromarray(portrait).save(tmp_path / "a.png")
    table, review = tmp_path / "table.csv", tmp_path / "review.csv"
    arguments = "--output", table, "--blur", tmp_path / "out", "--review", review
    assert main(["detect", *map(str, (tmp_path / "a.png", *arguments))]) == 0
    (box, *_), (window, *_) = (
        sfb.read_boxes(path)[0].boxes for path in (table, review)
    )
    assert compute_iou(box, face.bbox) > 0.9 > compute_iou(window, face.bbox)
    assert window[2] - window[0] == pytest.approx(window[3] - window[1], abs=0.2)


@pytest.mark.parametrize(
    "boxes", [[(0, 0, 9, 9)] * 2, [(0, 0, 0, 9)], [(0, 0, 9, np.inf)]]
)
def test_invalid_tight_boxes_are_refused(boxes):
    with pytest.raises(ValueError, match="`tight_boxes` must"):
        sfb.Annotation(np.eye(20), [(0, 0, 9, 9)], tight_boxes=boxes)
