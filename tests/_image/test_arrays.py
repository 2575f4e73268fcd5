import numpy as np
import pytest
import skimage as ski
from naive import assert_same_faces
from PIL import Image

import skfacebayes as sfb


def add_hot_pixels(image):
    image = image.astype(np.uint16) * 16
    rng = np.random.default_rng(0)
    rows, cols = (rng.integers(length, size=30) for length in image.shape[:2])
    image[rows, cols] = 65535
    return image


def add_opaque_alpha(image):
    return np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda image: image.repeat(2, axis=1)[:, ::2],
    "reversed": lambda image: image[::-1].copy()[::-1],
    "big-endian": lambda image: image.astype(">u2"),
    "unaligned": lambda image: np.frombuffer(
        b"\0" + image.astype("u2").tobytes(), "u2", offset=1
    ).reshape(image.shape),
    "rgba": add_opaque_alpha,
    "one frame": lambda image: image[None],
    "pillow": Image.fromarray,
}
RANGES = {
    **{
        code: lambda image, code=code: image.astype(code)
        for code in [*"hiIqQefdg", ">f4", ">i8"]
    },
    "0 to 1": lambda image: image / 255,
    "12 bits": lambda image: image.astype(np.uint16) * 16,
    "signed": lambda image: (image.astype(int) - 128).astype(np.int8),
    "standardised": lambda image: (image - image.mean()) / image.std(),
    "tiny": lambda image: image * 1e-30,
    "huge offset": lambda image: image + 1e12,
    "huge": lambda image: image * 1e300,
    "dim": lambda image: image // 8,
    "low contrast": lambda image: image // 6 + 200,
    "hot pixels": add_hot_pixels,
    "grey": ski.color.rgb2gray,
    "palette": lambda image: Image.fromarray(image).quantize(),
    "cmyk": lambda image: Image.fromarray(image).convert("CMYK"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_detections_are_independent_of_memory_layout(portrait, name):
    assert sfb.detect_faces(LAYOUTS[name](portrait), -np.inf) == sfb.detect_faces(
        portrait, -np.inf
    )


@pytest.mark.parametrize("name", RANGES)
def test_detections_are_independent_of_dtype_and_range(portrait, face, name):
    image = RANGES[name](portrait)
    original = np.array(image)
    assert_same_faces(sfb.detect_faces(image), [face])
    np.testing.assert_array_equal(image, original)


@pytest.mark.parametrize("axis", [0, 1, 2, -2, -3])
def test_any_channel_axis(portrait, face, axis):
    assert sfb.detect_faces(np.moveaxis(portrait, -1, axis), channel_axis=axis) == [
        face
    ]


def test_greyscale_representations_are_equivalent(portrait):
    grey = portrait[..., 1]
    expected = sfb.detect_faces(grey, channel_axis=None)
    assert len(expected) == 1
    for image in (
        grey[..., None],
        grey[None],
        add_opaque_alpha(grey),
        np.dstack([grey] * 3),
    ):
        assert sfb.detect_faces(image) == expected
    assert sfb.detect_faces(grey, channel_axis=0) == expected


def test_small_face_on_large_dark_background(astronaut):
    image = np.random.default_rng(0).integers(0, 3, (1500, 2000), np.uint8)
    image[700:760, 900:960] = astronaut[30:210:3, 135:315:3, 1]
    (face,) = sfb.detect_faces(image)
    assert face.centroid == pytest.approx((729, 930), abs=4)


@pytest.mark.parametrize(
    "shape", [(0, 0), (0, 9, 3), (1, 1), (1, 500), (500, 2), (8, 8, 3), (1, 1, 1)]
)
def test_tiny_images_have_no_faces(shape):
    assert sfb.detect_faces(np.random.default_rng(0).random(shape), -np.inf) == []


@pytest.mark.parametrize("value", [0, 0.5, True, np.uint8(255)])
def test_constant_images_have_no_faces(value):
    assert sfb.detect_faces(np.full((90, 90), value), -np.inf) == []


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [np.s_[-1, 3], np.s_[:]])
def test_non_finite_pixels_are_rejected(portrait, value, index):
    image = portrait.astype(np.float32)
    image[index] = value
    with pytest.raises(ValueError, match="nan_to_num"):
        sfb.detect_faces(image)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((2, 40, 40, 3)), "one at a time"),
        (np.zeros((5, 40, 40)), "one at a time"),
        (np.zeros((3, 40, 40)), "channel_axis"),
        (np.zeros(40), "2-D"),
        (np.zeros((40, 40), complex), "integers or floats"),
        ("photo.jpg", "read_image"),
        (None, "integers or floats"),
    ],
)
def test_invalid_image_error_message(image, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sfb.detect_faces(image)
