"""`detect --blur` on image files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb
from skfacebayes._anonymize import files
from skfacebayes._cli import main


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(portrait).save("in/=a.png")
    Image.new("RGB", (40, 30)).save("in/blank.png")


@pytest.mark.parametrize("quarter_turns", range(4))
def test_large_and_small_faces_are_hidden_in_every_orientation(
    portrait, face, quarter_turns
):
    image, faces = portrait.copy(), sfb.label_faces(portrait.shape, face) > 0
    image[:48, -56:] = Image.fromarray(portrait).reduce(5)
    faces[16:32, -39:-23] = True
    image, faces = np.rot90(image, quarter_turns), np.rot90(faces, quarter_turns)
    Image.fromarray(image).save("a.png")
    assert main(["detect", "a.png", "--blur", "out", "--blur-style", "solid"]) == 0
    copy = sfb.read_image("out/a.png")
    assert not copy[faces].any() and (copy == image).mean() > 0.4


def test_an_unedited_review_gives_the_same_copies():
    assert main(["detect", "in", "--blur", "a"]) == 0
    assert main(["detect", "in", "--blur", "b", "--boxes", "a_boxes.csv"]) == 0
    for name in "=a.png", "blank.png":
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()


def test_boxes_can_be_removed_and_added(portrait):
    assert main(["detect", "in", "--blur", "a", "--review", "t/r.csv"]) == 0
    header, *rows = Path("t/r.csv").read_text().splitlines()
    rows = [row for row in rows if ",,," in row] + ["../in/=a.png,200,10,230,40"]
    edited = "\ufeff" + "\r\n".join([header, *rows]).replace(",", ";")
    Path("t/r.csv").write_bytes(edited.encode())
    assert main(["detect", "in", "--blur", "b", "--boxes", "t/r.csv"]) == 0
    assert_array_equal(
        sfb.read_image("b/=a.png"), sfb.blur_faces(portrait, (200, 10, 230, 40))
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("in/blank.png,,,,,", "does not list it"),
        ("in/=a.png,300,0,320,20,", "outside"),
        ("in/=a.png,,,,,\nin/=a.png,9,9,50,50,1", "its page 1"),
    ],
)
def test_image_with_mismatched_boxes_gets_no_copy(capsys, row, cause):
    Path("t.csv").write_text(f"image,min_row,min_col,max_row,max_col,page\n{row}")
    assert main(["detect", "in/=a.png", "--blur", "out", "--boxes", "t.csv"]) == 1
    assert cause in capsys.readouterr().err and not any(Path("out").iterdir())


def test_existing_review_file_is_kept():
    Path("out_boxes.csv").write_text("manual edits")
    assert main(["detect", "in/blank.png", "--blur", "out"]) == 0
    assert Path("out_boxes.csv").read_text() == "manual edits"
    assert "in/blank.png" in Path("out_boxes-2.csv").read_text()


def test_false_positives_do_not_suppress_the_warning(capsys, monkeypatch, face):
    weak_faces = [replace(face, score=-1.0)]
    monkeypatch.setattr(files, "find_faces_to_blur", lambda *_, **__: weak_faces)
    assert main(["detect", "in/=a.png", "--blur", "out"]) == 0
    assert "=a.png" in capsys.readouterr().err.partition("No confident face")[2]


@pytest.mark.parametrize("ink", [0, 255])
def test_face_in_the_alpha_channel_is_hidden(portrait, ink):
    grey = np.array(Image.fromarray(portrait).convert("L"))
    alpha = grey if ink else 255 - grey
    Image.fromarray(np.dstack([np.full_like(portrait, ink), alpha])).save("a.png")
    assert main(["detect", "a.png", "--blur", "out"]) == 0

    def count_visible_faces(path):
        with Image.open(path) as image:
            backgrounds = [Image.new("RGBA", image.size, c) for c in ("black", "white")]
            composites = [Image.alpha_composite(b, image) for b in backgrounds]
        return sum(len(sfb.detect_faces(composite)) for composite in composites)

    assert count_visible_faces("a.png") == 1 and count_visible_faces("out/a.png") == 0
