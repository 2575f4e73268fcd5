"""`detect` lets the JPEG decoder downscale images that are searched for large faces."""

import json

import numpy as np
import pytest
import skimage as ski
from naive import compute_iou
from numpy.testing import assert_allclose
from PIL import Image
from tiny_model import make_tiny_model

import skfacebayes as sfb
from skfacebayes._cli import main
from skfacebayes._detection import downscaled
from skfacebayes._io.image_reader import PageReader, Reduction


def save_image(path, pixels, orientation=1, mode="RGB"):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).convert(mode).save(path, exif=exif, quality=95)
    return path


def make_detector(model, min_size, max_size=None):
    keywords = {"model": model, "min_size": min_size, "max_size": max_size}
    return downscaled.DownscaledDetector(-np.inf, keywords)


@pytest.fixture
def searched_shapes(monkeypatch):
    """Record the shape of each downscaled image that is searched."""
    shapes, run_model = [], downscaled.run_model

    def record_shape(model, pixels, options):
        shapes.append(pixels.shape[:2])
        return run_model(model, pixels, options)

    monkeypatch.setattr(downscaled, "run_model", record_shape)
    return shapes


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("factor", "mode"), [(2, "RGB"), (4, "L"), (8, "CMYK")])
def test_a_downscaled_page_maps_to_the_original(tmp_path, orientation, factor, mode):
    pixels = np.zeros((75, 101, 3), np.uint8)
    pixels[16:32, 48:80] = 255
    path = save_image(tmp_path / "a.jpg", pixels, orientation, mode)
    with PageReader(path, factor) as pages:
        page = pages.read()
    original = sfb.read_image(path)
    assert (page.reduction.factor, page.shape) == (factor, original.shape[:2])

    def find_centre(image):
        return np.argwhere(np.atleast_3d(image)[..., 0] > 128).mean(axis=0) + 0.5

    assert_allclose(
        find_centre(page.pixels) * factor - page.reduction.overhang,
        find_centre(original),
    )


@pytest.mark.parametrize(
    ("name", "shape", "factor"),
    [("a.png", (64, 64), None), ("a.jpg", (1, 90), None), ("a.jpg", (5, 90), 4)],
)
def test_other_formats_and_thin_images_are_downscaled_less(
    tmp_path, name, shape, factor
):
    with PageReader(save_image(tmp_path / name, np.zeros(shape, np.uint8)), 8) as pages:
        page = pages.read()
    assert (page.reduction and page.reduction.factor, page.shape) == (factor, shape)


def test_a_downscaled_search_gives_the_faces_and_scores_of_a_full_one(portrait):
    """Windows from 80 pixels on are sampled from the first halving or a later one."""
    model, small = make_tiny_model(), portrait[..., 1].copy()
    small[:20, :20], small[-20:, -20:] = 0, 255  # so that both have one range
    original = small.repeat(2, 0).repeat(2, 1)
    expected = sfb.detect_faces(
        original, -np.inf, model=model, min_size=80, max_size=200
    )
    actual = make_detector(model, 80, 200).detect(
        small, Reduction(2, (0, 0), original.shape), 1
    )
    assert [face.bbox for face in actual] == [face.bbox for face in expected] != []
    for name in ("centroid", "size", "landmarks", "tight_box", "tilt", "score"):
        assert_allclose(
            *([getattr(f, name) for f in faces] for faces in (actual, expected))
        )


@pytest.mark.parametrize(
    ("model", "min_size", "factor"),
    [
        ("default", None, 1),
        ("default", 59, 1),
        ("default", 60, 2),
        ("default", 120, 4),
        ("default", 1000, 8),
        ("paper-frontal", 60, 1),
        ("paper-frontal", 120, 2),
    ],
)
def test_min_size_determines_the_factor(model, min_size, factor):
    assert make_detector(sfb.load_model(model), min_size).max_factor == factor


@pytest.fixture
def jpeg_path(tmp_path, portrait):
    large = ski.transform.rescale(portrait, 3, channel_axis=-1, preserve_range=True)
    return save_image(tmp_path / "a.jpg", np.rot90(large[3:, 1:].astype(np.uint8)), 6)


def test_the_command_reports_in_the_originals_pixels(
    jpeg_path, capsys, searched_shapes
):
    (face,) = sfb.detect_faces(sfb.read_image(jpeg_path), min_size=130)
    assert main(["detect", str(jpeg_path), "--min-size=130", "--format=jsonl"]) == 0
    row = json.loads(capsys.readouterr().out)
    assert searched_shapes == [(180, 210)]
    box = [row[name] for name in ("min_row", "min_col", "max_row", "max_col")]
    assert compute_iou(box, face.bbox) > 0.85
    assert_allclose([row["nose_row"], row["nose_col"]], face.landmarks[2], atol=6)


def test_exports_have_the_originals_shape(jpeg_path, capsys, searched_shapes):
    assert main(["detect", str(jpeg_path), "--min-size=240", "--format=coco"]) == 0
    (image,) = json.loads(capsys.readouterr().out)["images"]
    assert searched_shapes and (image["height"], image["width"]) == (717, 839)


@pytest.mark.parametrize("option", ["--draw", "--crop", "--blur"])
def test_copies_and_crops_come_from_the_full_resolution(
    jpeg_path, searched_shapes, option
):
    directory = jpeg_path.parent / "out"
    assert (
        main(["detect", str(jpeg_path), "--min-size=240", option, str(directory)]) == 0
    )
    assert list(directory.glob("*.jpg")) and not searched_shapes
