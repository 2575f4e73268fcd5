import struct
import zlib

import numpy as np
import pytest
from naive import assert_same_faces
from PIL import Image

import skfacebayes as sfb

# The transform from the upright image to the stored one, by EXIF orientation.
ORIENTATION_TRANSFORMS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("orientation", ORIENTATION_TRANSFORMS)
def test_exif_orientation(tmp_path, portrait, face, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(ORIENTATION_TRANSFORMS[orientation](portrait)).save(path, exif=exif)
    image = sfb.read_image(path)
    assert np.abs(image - portrait.astype(float)).mean() < 5
    assert_same_faces(sfb.detect_faces(image), [face])


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
        ("A B é.JPG", "L", {}),
        ("a.png", "P", {}),
        ("a.png", "P", {"transparency": bytes(range(256))}),
        ("a.png", "LA", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "I;16", {}),
        ("a.tif", "I;16", {}),
        ("a.tif", "CMYK", {}),
        ("a.tif", "F", {}),
        ("a.pgm", "L", {}),
        ("a.pgm", "I;16", {}),
        ("a.gif", "P", {}),
        ("a.bmp", "RGB", {}),
        ("a.webp", "RGB", {}),
    ],
)
def test_formats(tmp_path, portrait, face, name, mode, options):
    image = Image.fromarray(portrait)
    if mode == "I;16":
        image = Image.fromarray(np.array(image.convert("L"), np.uint16) * 257)
        image = image.convert("I") if name.endswith("pgm") else image
    else:
        image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(tmp_path / name, **options)
    assert_same_faces(sfb.detect_faces(sfb.read_image(tmp_path / name)), [face])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.gif", "a.webp"])
@pytest.mark.parametrize("fraction", [0, 0.6])
def test_error_names_the_truncated_file(tmp_path, portrait, name, fraction):
    path = tmp_path / name
    Image.fromarray(portrait).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(OSError, match=name):
        sfb.read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 200_000])
def test_pixel_limit_is_checked_from_the_header(tmp_path, side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "bomb.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    with pytest.raises(OSError, match=r"bomb\.png.*limit"):
        sfb.read_image(tmp_path / "bomb.png")


def test_200_megapixel_jpeg_is_read_and_pillow_limit_is_restored(tmp_path):
    Image.new("L", (16320, 12240), 7).save(tmp_path / "large.jpg")
    original_limit = Image.MAX_IMAGE_PIXELS
    assert sfb.read_image(tmp_path / "large.jpg").shape == (12240, 16320)
    assert original_limit == Image.MAX_IMAGE_PIXELS


def test_custom_pillow_limit_is_honoured(tmp_path, portrait, monkeypatch):
    Image.fromarray(portrait).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(OSError, match="limit"):
        sfb.read_image(tmp_path / "a.png")
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_48_megapixel_avif_is_read(tmp_path):
    image = Image.new("L", (8064, 6048), 99)
    image.save(tmp_path / "a.avif", speed=10, quality=20)
    assert sfb.read_image(tmp_path / "a.avif").shape[:2] == (6048, 8064)
