"""`skfacebayes evaluate`."""

import csv
from pathlib import Path

import numpy as np
import pytest
import skimage as ski
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main


@pytest.fixture(autouse=True)
def ground_truth(tmp_path, monkeypatch, portrait):
    """Annotate a region without a face, and leave the face unannotated."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portrait).save("=a.png")
    sfb.write_boxes("t.json", [sfb.Annotation("=a.png", [(190, 5, 230, 45)])])


def test_rate_is_printed_and_plotted(capsys):
    Image.fromarray(ski.data.brick()[:99]).save("wall.png")
    Path("t.csv").write_text(
        "image,min_row,min_col,max_row,max_col\n"
        "=a.png,68,74,168,174\nwall.png,0,0,30,30\n"
    )
    assert main(["evaluate", "t.csv", "--false-alarms", "0", "--plot", "c.png"]) == 0
    assert "50.0% at 0 false alarms" in capsys.readouterr().out
    assert sfb.read_image("c.png").size


@pytest.mark.parametrize("sheet", ["sheet.png", "sheet.jpg"])
def test_mistakes_are_printed_written_and_drawn(sheet, capsys):
    for _ in range(2):
        assert (
            main(["evaluate", "t.json", "--mistakes", "m.csv", "--sheet", sheet]) == 0
        )
    output = capsys.readouterr().out
    assert "0.0% average precision" in output
    assert "Misses: 1\n  never found  =a.png  (190, 5, 230, 45)" in output
    assert "False alarms: 1\n  score " in output
    miss, alarm = csv.DictReader(Path("m.csv").read_text().splitlines())
    assert (miss["image"], miss["mistake"], miss["score"]) == ("./=a.png", "miss", "")
    assert alarm["mistake"] == "false alarm" and float(alarm["score"]) > 0
    pixels = sfb.read_image(sheet).astype(int)
    orange_rows, magenta_rows = (
        np.nonzero(np.abs(pixels - colour).max(axis=2) < 50)[0]
        for colour in [(255, 165, 0), (255, 0, 255)]
    )
    assert np.median(orange_rows) < len(pixels) / 2 < np.median(magenta_rows)


def test_edited_table_is_backed_up():
    assert main(["evaluate", "t.json", "--mistakes", "m.csv"]) == 0
    edited = Path("m.csv").read_bytes() + b"checked\n"
    Path("m.csv").write_bytes(edited)
    assert main(["evaluate", "t.json", "--mistakes", "m.csv"]) == 0
    assert Path("m.csv").read_bytes() != edited
    assert edited in [path.read_bytes() for path in Path().iterdir()]


def test_threshold_filters_the_mistakes(capsys):
    assert main(["evaluate", "t.json", "--threshold", "1000"]) == 0
    assert "False alarms: 0" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options",
    [
        "--sheet =a.png", "--plot =a.png", "--mistakes t.json", "--sheet s.gif",
        "--sheet s.png --plot s.png",
    ],
)  # fmt: skip
def test_other_files_are_not_replaced(options):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["evaluate", "t.json", *options.split()]) == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
