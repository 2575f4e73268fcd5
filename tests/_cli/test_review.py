"""The summary and review file of `--blur`, and corrections with `--boxes`."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from video_files import write_video

import skfacebayes as sfb
from skfacebayes._cli import main

HEADER = "image,min_row,min_col,max_row,max_col,page"
WHITE = np.full((48, 64, 3), 255, np.uint8)


@pytest.fixture(autouse=True)
def input_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.png", "b.png":
        Image.fromarray(WHITE).save(name)


def apply_boxes(inputs, *rows, options=""):
    Path("t.csv").write_text("\n".join([HEADER, *rows]))
    arguments = f"detect {inputs} --boxes t.csv --blur out --blur-style solid {options}"
    return main(arguments.split())


@pytest.mark.parametrize("other", ["public/a.png", "b.png"], ids=["copy", "other"])
def test_box_for_a_file_outside_the_run_is_refused(capsys, other):
    assert main(["detect", "a.png", "--blur", "public"]) == 0
    assert apply_boxes("a.png", "a.png,,,,,0", f"{other},5,5,20,20,0") == 2
    assert f"{Path(other)}, which is not an input" in capsys.readouterr().err
    assert not Path("out").exists()


def test_box_for_a_missing_file_is_refused(capsys):
    assert apply_boxes("a.png", "a.png,,,,,0", "typo.png,5,5,20,20,0") == 2
    assert "typo.png" in capsys.readouterr().err


def test_rows_for_one_image_are_merged_across_spellings():
    rows = "a.png,2,2,8,8,0", "./a.png,2,50,8,56,", f"{Path.cwd()}/a.png,38,2,44,8,0"
    assert apply_boxes("a.png", *rows, "b.png,,,,,0") == 0
    copy = sfb.read_image("out/a.png")
    assert copy[[5, 5, 41, 41], [5, 53, 5, 53], 0].tolist() == [0, 0, 0, 255]


@pytest.mark.parametrize("name", ["a.mp4", "a.tif"])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([",,,,0", ",,,,1", "5,5,20,20,"], "no `page`"),
        (["5,5,20,20,", ",,,,0", ",,,,1"], "no `page`"),
        ([",,,,0", ",,,,1", "5,5,20,20,2"], "its page 2"),
        (["5,5,20,20,0"], "does not list page 1"),
        ([",,,,0", "100,5,120,20,1"], "outside the image"),
    ],
)
def test_row_that_matches_no_page_or_frame_is_refused(capsys, name, rows, cause):
    write_video("a.mp4", [WHITE] * 2)
    tifffile.imwrite("a.tif", np.stack([WHITE] * 2))
    assert apply_boxes(name, *(f"{name},{row}" for row in rows)) == 1
    assert cause in capsys.readouterr().err and not os.listdir("out")


def test_review_file_omits_a_video_that_fails_midway():
    write_video("a.mp4", [WHITE] * 3)
    rows = "a.mp4,,,,,0", "a.mp4,,,,,1", "a.png,,,,,", "b.png,,,,,"
    for inputs in "a.mp4 a.png b.png", "a.png a.mp4 b.png":
        assert apply_boxes(inputs, *rows, options="--review r.csv") == 1
        with open("r.csv") as file:
            assert [row["image"] for row in csv.DictReader(file)] == ["a.png", "b.png"]
        for path in "r.csv", "out/a.png", "out/b.png":
            os.remove(path)


def test_summary_names_every_lost_track(capsys, astronaut):
    visible = astronaut[::2, ::2]
    occluded = visible.copy()
    occluded[20:95, 80:145] = 150
    write_video("a.mp4", ([visible] * 4 + [occluded] * 16) * 2, range(0, 4000, 100))
    assert main(["detect", "a.mp4", "--blur", "out", "--threshold", "5"]) == 0
    summary = capsys.readouterr().err.partition("A track ended inside the frame")[2]
    lost_tracks = sfb.anonymize_file("a.mp4", "other", threshold=5).lost_tracks
    assert len(lost_tracks) == summary.count("a.mp4") == 2
    for track, (first, last) in zip(lost_tracks, [(4, 19), (24, 39)], strict=True):
        assert first <= track.first_frame < first + 9 < track.last_frame <= last
        assert f"a.mp4, frames {track.first_frame}-{track.last_frame} (" in summary


def test_summary_names_pages_with_no_face(capsys, portrait):
    tifffile.imwrite("a.tif", np.stack([portrait * 0, portrait, portrait * 0]))
    assert main(["detect", "a.tif", "--blur", "out", "--min-size", "40"]) == 0
    assert "a.tif, page 0, 2\n" in capsys.readouterr().err.partition("No face")[2]
