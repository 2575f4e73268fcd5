import io
import tempfile
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
from naive import assert_same_faces
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb

DATA = Path(__file__).parents[1] / "data"


def encode_image(pixels, image_format, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "BMP"])
def test_read_from_bytes_files_and_streams(portrait, image_format):
    data = encode_image(portrait, image_format)
    stream = SimpleNamespace(read=io.BytesIO(data).read)
    for source in data, bytearray(data), memoryview(data), io.BytesIO(data), stream:
        assert_array_equal(sfb.read_image(source), portrait)
    for open_temporary in tempfile.TemporaryFile, tempfile.SpooledTemporaryFile:
        with open_temporary() as file:
            file.write(data)
            assert_array_equal(sfb.read_image(file), portrait)
            assert not file.closed


@pytest.mark.parametrize("source", [io.StringIO("a"), 3, np.zeros((9, 9))])
def test_invalid_source_error_message(source):
    with pytest.raises(TypeError, match="binary mode"):
        sfb.read_image(source)


def test_formats_with_executable_content_are_rejected(portrait):
    eps = encode_image(portrait[:8, :8], "EPS")
    fields = {(3, 60): b"\1\0", (3, 20): b"\0\10", (3, 30): b"\0\10", (3, 120): b"\5"}
    iptc = b"".join(
        bytes([0x1C, *tag]) + len(value).to_bytes(2) + value
        for tag, value in {**fields, (8, 10): eps}.items()
    )
    assert Image.open(io.BytesIO(iptc)).format == "IPTC"
    for data in eps, iptc:
        with pytest.raises(OSError, match="not an image in a supported format"):
            sfb.read_image(data)


@pytest.mark.parametrize("n_channels", [2, 3, 4])
def test_colour_png_keeps_16_bits(n_channels):
    pixels = np.random.default_rng(0).integers(
        2**16, size=(9, 7, n_channels), dtype="u2"
    )
    data = imagecodecs.png_encode(pixels)
    assert_array_equal(sfb.read_image(data), pixels, strict=True)
    assert_array_equal(sfb.draw_faces(Image.open(io.BytesIO(data)), []), pixels)


@pytest.mark.parametrize(
    ("name", "max_value"), [("sideways", 255), ("ten_bits", 65535)]
)
def test_heic(portrait, face, name, max_value):
    image = sfb.read_image(DATA / f"{name}.heic")
    assert np.abs(image / max_value - portrait / 255).mean() < 0.03
    assert_same_faces(sfb.detect_faces(image), [face])


def test_truncated_heic_is_rejected():
    with pytest.raises(OSError, match="cannot read"):
        sfb.read_image((DATA / "sideways.heic").read_bytes()[:-2000])


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP"])
def test_page_selects_animation_frame(image_format):
    later_frames = [Image.new("L", (9, 9), level) for level in (100, 200)]
    first_frame = np.zeros((9, 9), np.uint8)
    data = encode_image(
        first_frame,
        image_format,
        save_all=True,
        append_images=later_frames,
        lossless=True,
    )
    levels = [sfb.read_image(data, page).flat[0] for page in (None, 0, 2, 1)]
    assert levels == [0, 0, 200, 100]
    with pytest.raises(OSError, match="3 pages"):
        sfb.read_image(data, page=3)
