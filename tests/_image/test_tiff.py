import numpy as np
import pytest
import tifffile
from naive import assert_same_faces
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main

RGB = {"photometric": "rgb"}
# A function of the portrait's RGB and green channel, and options for tifffile.imwrite.
SAMPLE_FORMATS = {
    "big-endian": (lambda rgb, g: g.astype("i2") * 100, {"byteorder": ">"}),
    "big-endian deflated floats": (
        lambda rgb, g: g.astype("f4"),
        {"byteorder": ">", "compression": "zlib", "predictor": True},
    ),
    "int8": (lambda rgb, g: (g - 128.0).astype("i1"), {}),
    "uint32": (lambda rgb, g: g.astype("u4") << 24, {}),
    "float16": (lambda rgb, g: (g / 255).astype("f2"), {}),
    "float64 colour": (lambda rgb, g: rgb / 255, RGB),
    "8 bits in 16": (lambda rgb, g: rgb.astype("u2"), RGB),
    "12 bits in 16": (lambda rgb, g: rgb.astype("u2") * 16, RGB),
    "tiled LZW": (lambda rgb, g: rgb, {**RGB, "tile": (64, 64), "compression": "lzw"}),
    "BigTIFF": (lambda rgb, g: g, {"bigtiff": True}),
    "alpha": (lambda rgb, g: np.dstack([rgb, g]), RGB),
    "grey and alpha": (lambda rgb, g: np.dstack([g, g // 2]), {"extrasamples": [2]}),
    "two channels as slices": (lambda rgb, g: np.dstack([g, g // 2]), {}),
    "colour as grey bands": (
        lambda rgb, g: rgb,
        {"photometric": "minisblack", "planarconfig": "contig"},
    ),
}


def assert_read_and_copied(path, pixels, face):
    image = sfb.read_image(path)
    assert_array_equal(image, pixels, strict=True)
    assert_same_faces(sfb.detect_faces(image), [face])
    assert main(["detect", str(path), "--blur", str(path.parent / "out")]) == 0
    copy = sfb.read_image(path.parent / "out" / path.name)
    assert_array_equal(copy[:, -5:], pixels[:, -5:], strict=True)
    assert sfb.detect_faces(copy) == []


@pytest.mark.parametrize("name", SAMPLE_FORMATS)
def test_sample_formats(tmp_path, portrait, face, name):
    make_pixels, options = SAMPLE_FORMATS[name]
    pixels = make_pixels(portrait, portrait[..., 1])
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert_read_and_copied(tmp_path / "a.tif", pixels, face)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_min_is_white(tmp_path, portrait, face, dtype):
    pixels = portrait[..., 1].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", ~pixels, photometric="miniswhite")
    assert_read_and_copied(tmp_path / "a.tif", pixels, face)
    with Image.open(tmp_path / "a.tif") as image:
        assert_array_equal(sfb.draw_faces(image, []), pixels)


def test_planar(tmp_path, portrait, face):
    pixels = portrait.astype("u2") * 200
    planes = np.moveaxis(pixels, -1, 0)
    tifffile.imwrite(tmp_path / "a.tif", planes, **RGB, planarconfig="separate")
    assert_read_and_copied(tmp_path / "a.tif", pixels, face)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("P", None), ("1", "group4"), ("CMYK", "tiff_lzw"), ("YCbCr", None),
        ("YCbCr", "jpeg"), ("RGB", "jpeg"), ("LAB", None), ("LA", "packbits"),
    ],
)  # fmt: skip
def test_modes_saved_by_pillow(tmp_path, portrait, mode, compression):
    image = Image.fromarray(portrait).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    expected = np.array(image.convert({"1": "L", "LA": "LA"}.get(mode, "RGB")), int)
    error = np.abs(sfb.read_image(tmp_path / "a.tif") - expected).mean()
    assert error <= (5 if compression == "jpeg" else 0)


def test_premultiplied_alpha_is_undone(tmp_path):
    stored = np.uint8([[[10, 20, 30, 51], [0, 0, 0, 0]]])
    tifffile.imwrite(tmp_path / "a.tif", stored, **RGB, extrasamples=["assocalpha"])
    assert sfb.read_image(tmp_path / "a.tif").tolist() == [
        [[50, 100, 150, 51], [0] * 4]
    ]


def test_multi_page_file_requires_page(tmp_path):
    stack = np.arange(5 * 8 * 9, dtype="u2").reshape(5, 8, 9)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True)
    assert_array_equal(sfb.read_image(tmp_path / "a.tif", page=3), stack[3])
    for page in None, 5:
        with pytest.raises(OSError, match=r"a\.tif: it has 5 pages.*0 to 4"):
            sfb.read_image(tmp_path / "a.tif", page)


@pytest.mark.parametrize("options", [{"truncate": True}, {"volumetric": True}])
def test_stack_in_one_page_is_rejected(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 16, 16), "u1"), **options)
    with pytest.raises(OSError, match="stack"):
        sfb.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "zlib", "jpeg", "lzw"])
@pytest.mark.parametrize("n_pages", [1, 2])
def test_truncated_file_is_rejected(tmp_path, portrait, compression, n_pages):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.stack([portrait] * n_pages), compression=compression)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 5])
    with pytest.raises(OSError, match=r"a\.tif"):
        sfb.read_image(path, page=0)


def test_pixel_limit_is_checked_from_the_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), "u1"), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for name in "ImageWidth", "ImageLength":
            tiff.pages.first.tags[name].overwrite(60_000)
    with pytest.raises(OSError, match="limit"):
        sfb.read_image(tmp_path / "a.tif")
