import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main


@pytest.fixture(autouse=True)
def input_image(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portrait).save("a.png")


def test_copy_has_no_face_and_equals_the_commands():
    calls = []
    result = sfb.anonymize_file(
        "a.png", "out", callback=lambda *args: calls.append(args)
    )
    assert result.path == Path("out/a.png") and os.listdir("out") == ["a.png"]
    assert result.has_confident_face and result.page_count == 1
    assert [len(detections.faces) for detections, _ in calls] == [result.box_count]
    assert sfb.detect_faces(sfb.read_image(result.path)) == []
    assert main(["detect", "a.png", "--blur", "command"]) == 0
    assert Path("command/a.png").read_bytes() == result.path.read_bytes()


def test_original_is_never_replaced():
    original = Path("a.png").read_bytes()
    assert sfb.anonymize_file("a.png", ".", boxes={0: []}).path == Path("a-2.png")
    assert Path("a.png").read_bytes() == original


def test_given_boxes_are_masked_page_by_page(portrait):
    tifffile.imwrite("a.tif", np.stack([portrait] * 2))
    box = 10, 10, 40, 50
    result = sfb.anonymize_file("a.tif", "out", style="solid", boxes={0: [], 1: [box]})
    assert (result.page_count, result.box_count, result.empty_pages) == (2, 1, [0])
    expected = [portrait, sfb.blur_faces(portrait, box, style="solid")]
    assert_array_equal(tifffile.imread(result.path, key=[0, 1]), expected)


def test_colour_under_transparent_pixels_is_erased(portrait):
    Image.fromarray(np.dstack([portrait, portrait[..., 0] * 0])).save("b.png")
    result = sfb.anonymize_file("b.png", "out", boxes={0: []})
    assert not sfb.read_image(result.path).any()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"boxes": {}}, ValueError, "does not list it"),
        ({"boxes": {0: [], -1: [(0, 0, 9, 9)]}}, ValueError, "its page -1"),
        ({"boxes": [(0, 0, 9, 9)]}, TypeError, "`boxes` must be a dict"),
        ({"boxes": {0: []}, "style": "fog"}, ValueError, "`style`"),
        ({"min_size": 1}, ValueError, "`min_size`"),
    ],
)
def test_invalid_argument_leaves_no_file(options, error, cause):
    with pytest.raises(error, match=cause):
        sfb.anonymize_file("a.png", "out", **options)
    assert not list(Path().glob("out/*"))
