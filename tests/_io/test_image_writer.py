import io
import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from skfacebayes._io.icc import sanitize_profile
from skfacebayes._io.image_reader import Encoding, Page, PageReader
from skfacebayes._io.image_writer import ImageWriter

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def create_tagged_profile(major_version):
    """Return Adobe RGB with "Secret" in its header, text tags and a private tag."""
    profile = imagecodecs.cms_profile("adobergb")
    count = int.from_bytes(profile[128:132])
    entries = list(struct.iter_unpack(">4sII", profile[132 : 132 + 12 * count]))
    signatures = b"desc", b"cprt", b"dmdd", b"mmod"
    entries = [entry for entry in entries if entry[0] not in signatures]
    text = b"text\0\0\0\0Secret\0\0"
    entries += [(signature, len(profile), len(text)) for signature in signatures]
    table = len(entries).to_bytes(4) + b"".join(
        struct.pack(">4sII", signature, offset + 48, size)
        for signature, offset, size in entries
    )
    body = profile[132 + 12 * count :] + text
    data = bytearray(profile[:128] + table.ljust(4 + 12 * count + 48, b"\0") + body)
    data[:4], data[8], data[48:54] = len(data).to_bytes(4), major_version, b"Secret"
    return bytes(data)


def convert_to_srgb(pixels, profile):
    image = Image.fromarray(pixels)
    return np.array(ImageCms.profileToProfile(image, io.BytesIO(profile), SRGB_PROFILE))


@pytest.mark.parametrize("major_version", [2, 4])
@pytest.mark.parametrize("name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_profile_keeps_only_its_colorimetry(tmp_path, scene, name, major_version):
    original = create_tagged_profile(major_version)
    with ImageWriter(tmp_path / "a", Encoding(name)) as writer:
        writer.write(Page(scene, original))
    with PageReader(tmp_path / "a") as reader:
        profile = reader.read().profile
    assert b"Secret" not in profile and b"mmod" not in profile
    description = ImageCms.getProfileDescription(io.BytesIO(profile))
    assert description.strip() == "Colour profile"
    expected = convert_to_srgb(scene, original)
    assert np.abs(expected - 1.0 * scene).max() > 9
    assert_array_equal(convert_to_srgb(scene, profile), expected)


@pytest.mark.parametrize("size", [0, 100, 140])
def test_truncated_profile_is_dropped(size):
    assert sanitize_profile(SRGB_PROFILE.tobytes()[:size]) is None


def test_gif_may_become_transparent_after_its_first_frame(tmp_path):
    frames = np.full((3, 8, 8, 4), 255, np.uint8)
    frames[0, 0, :, :3] = 0
    frames[1, :, :2] = frames[2, :, 5:] = 0
    with ImageWriter(tmp_path / "a.gif", Encoding("GIF"), len(frames)) as writer:
        for frame in frames:
            writer.write(Page(frame))
    with PageReader(tmp_path / "a.gif") as reader:
        assert_array_equal([page.pixels for page in reader], frames)


def test_short_write_raises(run_python):
    pytest.importorskip("resource")
    output = run_python("""
        import pathlib, resource, numpy as np
        from skfacebayes._io.image_writer import SUFFIXES, ImageWriter
        from skfacebayes._io.image_reader import Encoding, Page

        page = Page(np.random.default_rng(0).integers(0, 256, (64, 64, 3), "u1"))
        path, unlimited = pathlib.Path("a"), resource.getrlimit(resource.RLIMIT_FSIZE)

        def write_image(name):
            with ImageWriter(path, Encoding(name)) as writer:
                writer.write(page)

        for name in SUFFIXES:
            write_image(name)
            limit = path.stat().st_size - 10
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, unlimited[1]))
            try:
                write_image(name)
            except OSError:
                print("raised")
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    """)
    assert output.split() == ["raised"] * 10
