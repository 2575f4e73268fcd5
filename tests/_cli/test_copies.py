"""The image files that `detect` writes: every page, in the original's format."""

import csv
import io
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageSequence

import skfacebayes as sfb
from skfacebayes._cli import main
from skfacebayes._io import image_writer
from skfacebayes._io.icc import sanitize_profile
from skfacebayes._io.image_reader import Encoding, Page, PageReader

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
OPTIONS = ["--blur", "blur", "--draw", "draw", "--crop", "crop"]
OPTIONS += ["--crop-size", "original", "--crop-margin", "0", "--crop-align", "none"]
OPTIONS += ["--max-tilt", "45"]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def face(portrait):
    return sfb.detect_faces(portrait, min_size=40, max_tilt=45)[0]


def run_detect(name):
    assert main(["detect", name, *OPTIONS, "--threshold", "0", "--min-size", "40"]) == 0
    return [next(Path(directory).iterdir()) for directory in ("blur", "draw", "crop")]


def read_page_column(capsys):
    return [row["page"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_format_and_profile_are_kept_and_other_metadata_is_removed(portrait, suffix):
    exif, original = Image.Exif(), Path(f"a{suffix}")
    exif[0x010F] = "SecretCamera"
    Image.fromarray(portrait).save(original, icc_profile=PROFILE, exif=exif)
    assert b"Secret" in original.read_bytes()
    for path in run_detect(original.name):
        with Image.open(path) as image:
            assert path.suffix == suffix
            assert image.format == Image.registered_extensions()[suffix]
            assert image.info["icc_profile"] == sanitize_profile(PROFILE)
        assert b"Secret" not in path.read_bytes()
        assert path.stat().st_size < 2 * original.stat().st_size


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".avif", ".gif"])
def test_transparency_is_kept(portrait, suffix):
    pixels = np.dstack([portrait, np.full(portrait.shape[:2], 255, np.uint8)])
    pixels[:, -16:, 3] = 0
    Image.fromarray(pixels).save(f"a{suffix}")
    for path in run_detect(f"a{suffix}")[:2]:
        assert path.suffix == suffix
        assert np.abs(sfb.read_image(path)[-1, :, 3] - 1.0 * pixels[-1, :, 3]).max() < 9


@pytest.mark.parametrize("suffix", [".webp", ".bmp", ".ppm", ".jp2", ".tga"])
def test_lossless_input_gives_lossless_output(portrait, window_slice, suffix):
    Image.fromarray(portrait).save(f"a{suffix}", lossless=True)
    crop = run_detect(f"a{suffix}")[2]
    assert crop.suffix == suffix
    assert_array_equal(sfb.read_image(crop), portrait[window_slice])


def test_16_bit_colour_and_its_profile_are_kept(portrait, window_slice):
    pixels = portrait.astype("u2") * 16
    with image_writer.ImageWriter(Path("a.png"), Encoding("PNG")) as writer:
        writer.write(Page(pixels, PROFILE))
    crop = run_detect("a.png")[2]
    assert_array_equal(imagecodecs.png_decode(crop.read_bytes()), pixels[window_slice])
    with Image.open(crop) as image:
        assert image.info["icc_profile"] == sanitize_profile(PROFILE)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pbm"])
def test_bilevel_input_gives_bilevel_output(portrait, suffix):
    Image.fromarray(portrait[..., 1] > 99).save(f"a{suffix}")
    assert main(["detect", f"a{suffix}", "--draw", "draw", "--threshold", "inf"]) == 0
    with Image.open(f"draw/a{suffix}") as image:
        assert_array_equal(np.array(image), portrait[..., 1] > 99, strict=True)


def test_heic_becomes_an_upright_jpeg_with_its_profile(portrait):
    shutil.copy(Path(__file__).parents[1] / "data/sideways.heic", "a.HEIC")
    copy = run_detect(".")[0]
    assert copy.name == "a.jpg" and b"Secret" not in copy.read_bytes()
    with Image.open(copy) as image, PageReader("a.HEIC") as original:
        assert image.size == portrait.shape[1::-1]
        assert image.info["icc_profile"] == sanitize_profile(original.read().profile)


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif"])
def test_every_page_is_searched_and_copied(capsys, portrait, suffix):
    first, *other_frames = map(
        Image.fromarray, [portrait * 0, portrait, portrait[:, ::-1]]
    )
    timing = {"duration": [40, 120, 250], "loop": 3}
    first.save(f"a{suffix}", save_all=True, append_images=other_frames, **timing)
    blurred, drawn, _ = run_detect(f"a{suffix}")
    assert read_page_column(capsys) == ["1", "2"]
    assert sorted(path.name for path in Path("crop").iterdir()) == [
        f"a_page{page}_face1{suffix}" for page in (1, 2)
    ]
    for path, expected in (blurred, [0, 0, 0]), (drawn, [0, 1, 1]):
        with PageReader(path) as pages:
            assert [len(sfb.detect_faces(page.pixels)) for page in pages] == expected
    if suffix != ".tif":
        with PageReader(blurred) as pages, PageReader(f"a{suffix}") as original:
            assert [page.milliseconds for page in pages] == timing["duration"]
            assert pages.encoding == original.encoding


def test_default_image_of_an_apng_is_a_page(portrait):
    default_image, *frames = map(
        Image.fromarray, [portrait, portrait * 0, portrait[:, ::-1]]
    )
    default_image.save("a.png", save_all=True, append_images=frames, default_image=True)
    with Image.open(run_detect("a.png")[0]) as image:
        assert image.default_image
        faces = [sfb.detect_faces(frame) for frame in ImageSequence.Iterator(image)]
    assert faces == [[], [], []]


def test_previews_are_not_pages_and_are_not_copied(capsys, portrait):
    preview = Image.fromarray(portrait[::2, ::2])
    Image.fromarray(portrait).save(
        "a.jpg", "MPO", save_all=True, append_images=[preview]
    )
    with tifffile.TiffWriter("b.tif") as tiff:
        tiff.write(np.array(preview), subfiletype=1)
        tiff.write(portrait)
    assert_array_equal(sfb.read_image("b.tif"), portrait)
    assert main(["detect", ".", "--blur", "blur", "--threshold", "0"]) == 0
    assert read_page_column(capsys) == ["0", "0"]
    for name, expected_format in ("a.jpg", "JPEG"), ("b.tif", "TIFF"):
        with Image.open(f"blur/{name}") as image:
            assert (image.format, getattr(image, "n_frames", 1)) == (expected_format, 1)
            assert image.size == portrait.shape[1::-1]


def test_animation_above_the_pixel_limit_gets_no_copy(capsys, monkeypatch):
    monkeypatch.setattr(image_writer, "MAX_ANIMATION_PIXELS", 150)
    other_frames = [Image.new("L", (10, 10), 99)]
    Image.new("L", (10, 10)).save("a.gif", save_all=True, append_images=other_frames)
    assert main(["detect", "a.gif", "--blur", "blur"]) == 1
    assert "limit" in capsys.readouterr().err and not any(Path("blur").iterdir())
