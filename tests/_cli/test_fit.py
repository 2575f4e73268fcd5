"""`skfacebayes fit`."""

from pathlib import Path

import numpy as np
import pytest
import skimage as ski
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main


@pytest.fixture(autouse=True)
def input_images(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(portrait).save("in/a.png")
    Image.fromarray(ski.data.brick()[:99]).save("in/wall.png")


def test_fit_from_one_annotated_image(capsys):
    coins = ski.data.coins()
    markers = (coins < 30) + 2 * (coins > 150)
    mask = ski.segmentation.watershed(ski.filters.sobel(coins), markers) == 2
    regions = ski.measure.regionprops(ski.measure.label(mask))
    boxes = [region.bbox for region in regions if region.area > 400]
    sfb.write_boxes("coins", [sfb.Annotation(coins, boxes, label="coin")], "yolo")
    assert main(["fit", "in/a.png", "--boxes", "coins"]) == 2
    assert main(["fit", "m.npz", "--boxes", "coins"]) == 0
    model = sfb.load_model("m.npz")
    assert model.summary in capsys.readouterr().out
    transformed = ski.transform.rescale(coins[:, ::-1], 1.3)
    detections = sfb.detect_faces(transformed, model=model)
    assert len(boxes) == 24 and abs(len(detections) - 24) <= 1
    for format, output in [("coco", "t.json"), ("voc", "voc"), ("yolo", "yolo")]:
        options = f"--model m.npz --format {format} --output {output}"
        assert main(["detect", "coins/images", *options.split()]) == 0
        assert sfb.read_boxes(output)[0].label == model.label == "coin"


def test_fit_from_the_crops_of_detect(portrait, face):
    Path("many").mkdir()
    for index in range(24):
        size = 150 + 5 * index, 130 + 4 * index
        Image.fromarray(portrait).resize(size).save(f"many/{index}.png")
    assert main(["detect", "many", "--crop", "crops", "--crop-size", "original"]) == 0
    np.save("patches.npy", ski.data.lfw_subset()[100:])
    options = "--faces crops --nonfaces patches.npy in/wall.png --label astronaut"
    assert main(["fit", "m.npz", *options.split()]) == 0
    model = sfb.load_model("m.npz")
    best = sfb.detect_faces(portrait, model=model)[0]
    assert best.centroid == pytest.approx(face.centroid, abs=12)
    assert model.label == "astronaut"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--faces in/a.png --nonfaces in", "at least 20 boxes or crops"),
        ("--faces in/a.png tiny.png --nonfaces in", "tiny.png is unusable"),
        ("--faces in/a.png nan.npy --nonfaces in", "image 1 of nan.npy is unusable"),
        ("--faces faces.npy --nonfaces in nan.npy", "image 1 of nan.npy is unusable"),
        ("--boxes t.csv", "wall.png is unusable: its boxes must overlap"),
        ("--faces in", "--nonfaces"),
        ("--faces in --nonfaces in --images in", "--boxes"),
    ],
)
def test_error_names_the_invalid_input(capsys, options, cause):
    faces = ski.data.lfw_subset()[:20]
    np.save("faces.npy", faces)
    np.save("nan.npy", [faces[0], np.where(np.eye(25), np.nan, faces[1])])
    Image.fromarray(ski.data.brick()[:8, :8]).save("tiny.png")
    Path("t.csv").write_text(
        "image,min_row,min_col,max_row,max_col\n"
        "in/a.png,0,0,30,30\nin/wall.png,200,0,230,30"
    )
    assert main(["fit", "m.npz", *options.split()]) == 2
    assert cause in capsys.readouterr().err
