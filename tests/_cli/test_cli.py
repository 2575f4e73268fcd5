import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import skimage as ski
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main

HEADER = "image,min_row,min_col,max_row,max_col"


@pytest.fixture(autouse=True)
def input_images(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x010F] = "SecretCamera"
    Image.fromarray(portrait).save("in/a.png")
    Image.fromarray(portrait).save("in/sub/B é.JPG", exif=exif, comment="SecretComment")
    Image.fromarray(ski.data.brick()[:99]).save("in/wall.png")
    Path("in/notes.txt").write_text("not an image")


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*.*")
    )


def test_csv_and_json_lines_have_the_same_rows(capsys, face):
    assert main(["detect", "in"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [Path(row["image"]).name for row in rows] == ["a.png", "B é.JPG"]
    assert tuple(int(rows[0][name]) for name in HEADER.split(",")[1:]) == face.bbox
    assert main(["detect", "in", "--format", "jsonl", "--workers", "1"]) == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert [
        {name: "" if value is None else str(value) for name, value in line.items()}
        for line in lines
    ] == rows


def test_crops_and_drawings(portrait, face):
    assert main(["detect", "in", "--crop", "crops", "--draw", "in/drawn"]) == 0
    assert list_files("crops") == ["a_face1.png", "sub/B é_face1.JPG"]
    np.testing.assert_array_equal(
        sfb.read_image("crops/a_face1.png"), sfb.crop_faces(portrait, face)[0]
    )
    np.testing.assert_array_equal(
        sfb.read_image("in/drawn/a.png"), sfb.draw_faces(portrait, face)
    )


def test_outputs_never_replace_a_file():
    before = Path("in/a.png").read_bytes()
    Path("in/sub/a.png").write_bytes(before)
    for _ in range(2):
        assert main(["detect", "in/a.png", "in/sub/a.png", "--draw", "in"]) == 0
    assert Path("in/a.png").read_bytes() == before
    assert len(list(Path("in").glob("a*.png"))) == 5


def test_blur_reports_and_drops_metadata(capsys):
    assert main(["detect", "in", "--blur", "out"]) == 0
    report = capsys.readouterr().err
    assert "wall.png: 0 blurred" in report and "can be missed" in report
    assert "wall.png" in report.partition("No face was found")[2]
    assert b"Secret" in Path("in/sub/B é.JPG").read_bytes()
    assert b"Secret" not in Path("out/sub/B é.JPG").read_bytes()
    assert sfb.detect_faces(sfb.read_image("out/a.png")) == []


def test_unreadable_files_are_reported_and_skipped(capsys):
    Path("in/0.jpg").write_bytes(b"junk")
    Image.fromarray(np.full((40, 40), np.nan, np.float32)).save("in/nan.tif")
    assert main(["detect", "in", "missing.png"]) == 1
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 3
    assert all(name in err for name in ("0.jpg", "nan.tif", "missing.png"))


def test_formula_like_file_name_is_escaped(capsys):
    Path("in/a.png").rename("=1+1.png")
    main(["detect", "=1+1.png"])
    assert capsys.readouterr().out.splitlines()[1].startswith("./=1+1.png,")


@pytest.mark.parametrize(
    "option", [["--views", "side"], ["--min-size", "1"], ["--model", "in/a.png"]]
)
def test_invalid_option_fails_before_any_output(capsys, option):
    assert main(["detect", "in", *option]) == 2
    out, err = capsys.readouterr()
    assert not out and len(err.splitlines()) == 1


@pytest.mark.parametrize("command", [[], ["detect"], ["fit"], ["evaluate"]])
def test_help_has_an_example(capsys, command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    assert "skfacebayes " in capsys.readouterr().out.partition("example")[2]
