import csv
import io
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import skimage as ski
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import skfacebayes as sfb
from skfacebayes import _batch
from skfacebayes._cli import main

FACE = sfb.Face(
    (119.5, 129.5), (60, 60), (90, 100, 150, 160), "frontal", 0, 0, 1, 0.7, 5
)
TEMPLATE = np.array(
    [(51.6963, 38.2946), (51.5014, 73.5318), (71.7366, 56.0252),
     (92.3655, 41.5493), (92.2041, 70.7299)]
)  # fmt: skip


def make_face_with_landmarks(points):
    return replace(FACE, landmarks=tuple(map(tuple, points.tolist())))


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", "f2", "f8", "?"])
@pytest.mark.parametrize("channels", [(), (1,), (4,)])
def test_crop_at_unit_scale_equals_slice(dtype, channels):
    image = np.random.default_rng(0).integers(0, 9, (40, 50, *channels)).astype(dtype)
    crops = sfb.crop_faces(image, [(10, 20, 30, 40)], (30, 30), margin=0.25)
    assert_array_equal(crops, image[None, 5:35, 15:45], strict=True)
    assert sfb.crop_faces(image, [], (7, 9)).shape == (0, 7, 9, *channels)


def test_channel_axis_is_preserved(portrait):
    channels_first = sfb.crop_faces(portrait.transpose(2, 0, 1), FACE, channel_axis=0)
    assert_array_equal(
        channels_first.transpose(0, 2, 3, 1), sfb.crop_faces(portrait, FACE)
    )


def test_tilt_is_undone(portrait):
    rotated = ski.transform.rotate(portrait, 40, center=FACE.centroid[::-1])
    tilted, upright = replace(FACE, tilt=40), sfb.crop_faces(portrait / 255, FACE)
    assert np.abs(sfb.crop_faces(rotated, tilted) - upright).mean() < 0.01
    assert_array_equal(
        sfb.crop_faces(rotated, tilted, align=False), sfb.crop_faces(rotated, FACE)
    )


def test_warp_with_transform_equals_crop(portrait):
    face, image = replace(FACE, tilt=-70), portrait / 255
    (transform,) = sfb.crop_transforms(face, (100, 120))
    expected = ski.transform.warp(image, transform, output_shape=(100, 120))
    assert_allclose(sfb.crop_faces(image, face, (100, 120))[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "scale", "shift"),
    [
        # InsightFace's squares. 896 is a multiple of both 112 and 128.
        ((112, 112), 1, (0, 0)),
        ((224, 224), 2, (0, 0)),
        ((896, 896), 8, (0, 0)),
        ((128, 128), 1, (0, 8)),
        ((256, 256), 2, (0, 16)),
        ((512, 512), 4, (0, 32)),
        # Any other shape resizes the 112x112 crop to its longer side, and centres it.
        ((168, 168), 1.5, (0.25, 0.25)),
        ((112, 96), 1, (0, -8)),
        ((128, 224), 2, (-47.5, 0.5)),
    ],
)
def test_arcface_is_the_least_squares_fit_to_the_template(shape, scale, shift):
    noise = np.random.default_rng(0).normal(0, 3, (5, 2))
    points = ski.transform.SimilarityTransform(scale=2, rotation=2)(TEMPLATE) + noise
    face = make_face_with_landmarks(points)
    (transform,) = sfb.crop_transforms(face, shape, align="arcface")
    expected = ski.transform.SimilarityTransform.from_estimate(
        points[:, ::-1], (TEMPLATE * scale + shift)[:, ::-1]
    )
    assert_allclose(transform.inverse.params, expected.params, atol=1e-9)


def test_arcface_margin_scales_about_the_centre_of_the_crop():
    face = make_face_with_landmarks(TEMPLATE)
    (transform,) = sfb.crop_transforms(face, (128, 128), margin=0.5, align="arcface")
    assert transform.scale == pytest.approx(2)
    assert_allclose(transform([(63.5, 63.5)]), [(55.5, 63.5)])


def test_arcface_requires_five_landmarks():
    with pytest.raises(ValueError, match="five"):
        sfb.crop_transforms(make_face_with_landmarks(TEMPLATE[:3]), align="arcface")


def test_arcface_without_landmarks_uses_the_box(face):
    (transform,) = sfb.crop_transforms(replace(face, landmarks=None), align="arcface")
    astronauts_eyes = [(103, 101), (147, 103)]
    assert_allclose(transform.inverse(astronauts_eyes), TEMPLATE[:2, ::-1], atol=7)


@pytest.mark.parametrize("side", [50, 93, 170, 430])
def test_downscaling_does_not_shift_or_alias(side):
    rows, cols = np.indices((600, 600))
    box = [(80, 70, 80 + side, 70 + side)]
    stripes = sfb.crop_faces(cols % 2 * 1.0, box, (20, 20), margin=0)
    assert np.ptp(stripes) < 0.03
    ramp = sfb.crop_faces(rows * 1.0, box, (20, 20), margin=0)[0, :, 0]
    assert_allclose(ramp, 79.5 + (np.arange(20) + 0.5) * side / 20, atol=0.1)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_padding_outside_the_image(portrait, mode):
    (crop,) = sfb.crop_faces(
        portrait, (-5, 260, 25, 290), (30, 30), margin=0, mode=mode
    )
    assert_array_equal(
        crop, np.pad(portrait[:25, 260:], ((5, 0), (0, 10), (0, 0)), mode)
    )


@pytest.mark.parametrize("radius", [1e4, 1e12, 1e30])
def test_box_much_larger_than_the_image(radius):
    image, box = np.full((60, 80), 7, np.uint8), (-radius, -radius, radius, radius)
    crops = sfb.crop_faces(image, box, (8, 8), mode="edge")
    assert_array_equal(crops, np.full((1, 8, 8), 7))


def test_only_the_needed_chunks_are_read():
    loaded_chunks = []

    def load_chunk(block_id):
        loaded_chunks.append(block_id)
        return np.ones((500, 500), np.uint8)

    image = da.map_blocks(
        load_chunk, chunks=((500,) * 4,) * 2, meta=np.empty((0, 0), "u1")
    )
    assert sfb.crop_faces(image, (600, 1100, 800, 1300)).all()
    assert loaded_chunks == [(1, 2)]


@pytest.mark.parametrize(
    "option", [{"shape": 9}, {"margin": -1}, {"align": "eyes"}, {"mode": "wrap"}]
)
def test_invalid_arguments(portrait, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}`"):
        sfb.crop_faces(portrait, [], **option)


@pytest.mark.parametrize(("n_points", "column"), [(5, "right_eye"), (2, "landmark2")])
def test_table_lists_landmarks_and_crop_paths(
    portrait, tmp_path, monkeypatch, n_points, column
):
    face = make_face_with_landmarks(TEMPLATE[:n_points] + 60)
    monkeypatch.setattr(_batch, "detect_faces", lambda *_, **__: [face])
    monkeypatch.chdir(tmp_path)
    Image.fromarray(portrait).save("a.png")
    align = "arcface" if n_points == 5 else True
    options = "--crop out --crop-size 64x48 --crop-margin 0.1 --output tables/t.csv"
    options += " --crop-align arcface" * (n_points == 5)
    for _ in range(2):
        assert main(["detect", "a.png", *options.split()]) == 0
    (row,) = csv.DictReader(io.StringIO((tmp_path / "tables/t.csv").read_text()))
    assert (row[f"{column}_row"], row[f"{column}_col"]) == ("111.5", "133.5")
    assert row["crop"] == "../out/a_face1-2.png"
    assert_array_equal(
        sfb.read_image(tmp_path / "tables" / row["crop"]),
        sfb.crop_faces(portrait, face, (64, 48), margin=0.1, align=align)[0],
    )
