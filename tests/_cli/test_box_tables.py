"""Round trips of the tables that `detect` writes."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from skfacebayes import read_boxes
from skfacebayes._cli import main

HEADER = "image,min_row,min_col,max_row,max_col"


@pytest.fixture(autouse=True)
def input_image(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portrait).save("a.png")


def read_table(*lines):
    Path("t.csv").write_bytes("\n".join(lines).encode())
    return read_boxes(Path("t.csv"))


@pytest.mark.parametrize(
    "following_rows",
    [
        ["a.png,5,5,9,9,"],
        ["a.png", ""],
        ['a.png,5,5,9,9,7 inch"', "a.png,6,6,9,9,"],
        ["a.png,5,5,9,9,"] * 20_000,
    ],
    ids=["to the end", "an empty image", "closed by another", "long"],
)
def test_unclosed_quote_error_names_its_line(following_rows):
    with pytest.raises(ValueError, match=r"line 3: a quote .* not closed"):
        read_table(
            f"{HEADER},note", "a.png,1,1,9,9,", 'a.png,1,2,3,4,"tall', *following_rows
        )


def test_quoted_cell_may_span_lines():
    rows = 'a.png,1,2,3,4,"left, in front\nof the door"', 'a.png,5,5,9,9,7" tall'
    assert len(read_table(f"{HEADER},note", *rows)[0].boxes) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="these file names are invalid")
@pytest.mark.parametrize(
    "name",
    [
        "a\rb.png",
        "a\nb.png",
        "a;=1+1.png",
        "a\t@b.png",
        '"a,b.png',
        " a.png",
        "a\\b.png",
    ],
)
def test_special_characters_in_file_names_round_trip(name):
    Path("a.png").rename(name)
    assert main(["detect", name, "--output", "t.csv"]) == 0
    assert read_boxes(Path("t.csv"))[0].image.samefile(name)
    text = Path("t.csv").read_bytes().decode()
    for delimiter in ",;\t":
        _, row = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        assert not any(cell.startswith(("=", "@")) for cell in row)


def test_evaluate_reads_table_from_another_directory(capsys, portrait):
    tifffile.imwrite("b.tif", np.stack([portrait * 0, portrait]))
    for _ in range(2):
        assert main(["detect", "a.png", "b.tif", "--output", "out/faces.csv"]) == 0
    assert not capsys.readouterr().out
    table = read_boxes(Path("out/faces.csv"))
    assert [(entry.image.as_posix(), entry.page) for entry in table] == [
        ("out/../a.png", 0),
        ("out/../b.tif", 1),
    ]
    assert main(["evaluate", "out/faces.csv"]) == 0
    assert "100.0% with 0 false alarms" in capsys.readouterr().out


def test_output_suffix_selects_json_lines():
    for _ in range(2):
        assert main(["detect", "a.png", "--output", "out/faces.jsonl"]) == 0
    assert json.loads(Path("out/faces.jsonl").read_text())["image"] == "../a.png"


def test_fit_requires_yaw_for_a_non_frontal_view(capsys):
    read_table(f"{HEADER},view", "a.png,70,70,170,170,half")
    assert main(["fit", "m.npz", "--boxes", "t.csv"]) == 2
    message = capsys.readouterr().err
    assert "a.png" in message and "`yaw`" in message
