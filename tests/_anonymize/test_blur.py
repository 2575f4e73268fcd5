from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skfacebayes as sfb
from skfacebayes._anonymize.blur import clear_transparent_pixels

STYLES = "mosaic", "ellipse", "solid"
NOISE = np.random.default_rng(0).random((120, 130, 3))
BOX = 40, 40, 80, 80


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("enlarge", [1, 2])
def test_result_depends_only_on_cell_means(style, enlarge):
    permuted = NOISE.copy()
    permuted[40:80, 40:80] = (
        NOISE[40:80, 40:80].reshape(4, 10, 40, 3)[:, ::-1].reshape(40, 40, 3)
    )
    first, second = (
        sfb.blur_faces(image, BOX, style=style, enlarge=enlarge)
        for image in (NOISE, permuted)
    )
    np.testing.assert_allclose(first, second, atol=1e-12)
    assert (first != NOISE).all(axis=2).sum() >= (40 * enlarge) ** 2
    assert_array_equal(first[:, -10:], NOISE[:, -10:])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "?"])
def test_any_dtype_and_a_box_on_the_border_are_accepted(style, dtype):
    image = (NOISE[..., 0] * 3).astype(int).astype(dtype)
    result = sfb.blur_faces(image, [(-20, 110, 20, 150), (60, 0, 61, 1)], style=style)
    assert result.dtype == image.dtype
    assert result[:20, 110:].std() < image[:20, 110:].std() / 3


def test_rotated_box_is_masked_to_its_corners(face):
    tilted = replace(face, centroid=(60, 60), size=(40, 40), tilt=45)
    changed = sfb.blur_faces(NOISE, tilted, enlarge=1) != NOISE
    assert changed[33:88, 33:88].all()


def test_unknown_style_is_rejected():
    with pytest.raises(ValueError, match="`style`"):
        sfb.blur_faces(NOISE, BOX, style="gaussian")


def test_colour_under_fully_transparent_pixels_is_cleared():
    pixels = np.array([[[9, 0], [9, 1]]], np.uint16)
    expected = np.array([[[0, 0], [9, 1]]], np.uint16)
    assert_array_equal(clear_transparent_pixels(pixels), expected, strict=True)
