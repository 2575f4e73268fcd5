"""`detect --format` for the formats of other tools."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main


@pytest.fixture(autouse=True)
def input_images(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portrait).save("a.png")
    tifffile.imwrite("b.tif", np.stack([portrait * 0, portrait]))


@pytest.mark.parametrize(
    ("options", "image_count"),
    [
        ("out/t.csv --format xyxy", 2), ("out/t.csv --format xywh", 2),
        ("out/t.json", 3), ("out --format voc", 3), ("out/y --format yolo", 3),
    ],
)  # fmt: skip
def test_evaluate_reads_the_export(options, image_count, portrait, capsys):
    output = options.split()[0]
    assert main(["detect", "a.png", "b.tif", "--output", *options.split()]) == 0
    (face,) = sfb.detect_faces(portrait)
    boxes = np.vstack([item.boxes for item in sfb.read_boxes(output)])
    assert boxes.tolist() == [list(face.bbox)] * 2
    assert main(["evaluate", output]) == 0
    report = capsys.readouterr().out
    assert f"2 objects in {image_count} images" in report
    assert "100.0% with 0 false alarms" in report


def test_coco_is_printed_despite_a_corrupt_file(capsys, face):
    Path("c.png").write_bytes(b"no")
    assert main(["detect", "a.png", "c.png", "--format", "coco"]) == 1
    dataset = json.loads(capsys.readouterr().out)
    assert [image["file_name"] for image in dataset["images"]] == ["a.png"]
    assert dataset["annotations"][0]["score"] == pytest.approx(face.probability)
    assert 0.5 < dataset["annotations"][0]["score"] <= 1
    assert dataset["categories"][0]["name"] == "face"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--format yolo", "--output"),
        ("--format voc --output .", "new or empty"),
        ("--format voc --output a.png/v", "not a writable directory"),
        ("--format yolo --output y --blur public", "unblurred"),
        ("--format yolo --output y --draw y/drawn", "to itself"),
        ("--format coco --output b.tif", "exists"),
        ("clip.mp4 --format coco", "video"),
    ],
)
def test_invalid_options_fail_before_any_output(options, cause, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["detect", "a.png", *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
