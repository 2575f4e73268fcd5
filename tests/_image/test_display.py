import io
import struct

import numpy as np
import pytest
from naive import assert_same_faces
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb


def save_rotated(portrait, path, exif):
    Image.fromarray(np.rot90(portrait)).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_is_applied_to_pillow_images(tmp_path, portrait, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_rotated(portrait, tmp_path / f"phone.{suffix}", exif)
    array = sfb.read_image(path)
    (face,) = sfb.detect_faces(array)
    with Image.open(path) as image:
        assert sfb.detect_faces(image) == [face]
        for function in sfb.draw_faces, sfb.blur_faces:
            assert_array_equal(function(image, face), function(array, face))
        assert_array_equal(
            sfb.extract_crops(image, [face.bbox]), sfb.extract_crops(array, [face.bbox])
        )


def test_orientation_is_read_despite_malformed_tag(tmp_path, portrait, face):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_as_text = struct.pack("<HHI4s", 0x011B, 2, 4, b"300")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2)
    exif += orientation + resolution_as_text + bytes(4)
    image = sfb.read_image(save_rotated(portrait, tmp_path / "a.jpg", exif))
    assert_same_faces(sfb.detect_faces(image), [face])


def test_corrupt_exif_is_ignored(tmp_path, portrait):
    path = save_rotated(portrait, tmp_path / "a.png", b"Exif\0\0not a directory")
    assert_array_equal(sfb.read_image(path), np.rot90(portrait))


def test_transparent_colour_becomes_alpha():
    file = io.BytesIO()
    Image.fromarray(np.uint8([[0, 7]])).save(file, "PNG", transparency=7)
    assert sfb.draw_faces(Image.open(file), []).tolist() == [[[0, 255], [7, 0]]]
