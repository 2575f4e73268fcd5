import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skimage as ski
from numpy.testing import assert_allclose, assert_array_equal

import skfacebayes as sfb

BOX = sfb.Face((29.5, 39.5), (20.0, 40.0), (20, 20, 40, 60), "frontal", 0, 0, 1, 0.7, 5)


def draw_mask(face, shape=(60, 80), **options):
    return sfb.draw_faces(np.zeros((*shape, 3), np.uint8), face, **options)[..., 1] > 0


def make_outline_mask(inset=0, width=1):
    """Return the border of `BOX`, `inset` pixels inside it."""
    mask = np.zeros((60, 80), bool)
    box = mask[20 + inset : 40 - inset, 20 + inset : 60 - inset]
    box[:] = True
    box[width:-width, width:-width] = False
    return mask


@pytest.mark.parametrize("width", [1, 3])
def test_upright_outline_is_the_border_of_bbox(width):
    assert_array_equal(draw_mask(BOX, width=width), make_outline_mask(width=width))


def test_positive_tilt_is_counter_clockwise():
    rows, cols = np.nonzero(draw_mask(replace(BOX, tilt=25)))
    assert cols[rows.argmin()] > 45 and cols[rows.argmax()] < 35


@pytest.mark.parametrize("tilt", [10, 25, 45, 90, -120, 180])
def test_tilted_outline_is_closed_and_encloses_the_box(tilt):
    outline = draw_mask(replace(BOX, tilt=tilt))
    regions = ski.measure.label(~outline, connectivity=1)
    assert regions.max() == 2
    assert (regions == regions[30, 40]).sum() == pytest.approx(18 * 38, rel=0.05)


def test_clipped_outline_equals_a_slice_of_the_full_outline():
    face = replace(BOX, tilt=25, yaw=40)
    shifted = replace(face, centroid=(4.5, 9.5))
    expected = draw_mask(face, width=2)[25:40, 30:70]
    assert_array_equal(draw_mask(shifted, (15, 40), width=2), expected)


@pytest.mark.parametrize("side", [1e5, 1e12])
@pytest.mark.parametrize("tilt", [0, 90])
def test_cost_is_independent_of_the_size_outside_the_image(side, tilt):
    # The box's top left corner is at (10, 20), and the rest lies outside the image.
    centroid = 10 + (side - 1) / 2, 20 + (side - 1) / 2
    face = replace(
        BOX, centroid=centroid, size=(side, side), bbox=(10, 20, 60, 80), tilt=tilt
    )
    draw_mask(BOX)  # imports skimage.draw
    tracemalloc.start()
    try:
        mask = draw_mask(face)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    expected = np.zeros((50, 70), bool)
    expected[10:12, 20:] = expected[10:, 20:22] = True
    assert_array_equal(mask[:50, :70], expected)
    assert peak_bytes < 500_000


@pytest.mark.parametrize(("yaw", "bars"), [(80, [20, 56, 59]), (-40, [20, 23, 59])])
def test_double_bar_marks_the_yaw_direction(yaw, bars):
    assert np.flatnonzero(draw_mask(replace(BOX, yaw=yaw))[30]).tolist() == bars


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "u8", "f4", "f8", "?"])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_draw_writes_only_the_outline_in_any_dtype(dtype, channels):
    image = np.zeros((60, 80, *channels), dtype)
    image[::2] = 1 if dtype == "?" else 2
    image[0, 0] = 1 if dtype == "?" else 9
    image.flags.writeable = False
    high = {"u1": 255, "?": 1}.get(dtype, 9)
    expected = image.copy()
    pixels = np.atleast_3d(expected)
    n_channels = pixels.shape[2]
    if n_channels < 3:
        pixels[make_outline_mask()] = high
        pixels[make_outline_mask(inset=1)] = (0, high)[:n_channels]
    else:
        pixels[make_outline_mask()] = (0, high, 0, high)[:n_channels]
    assert_array_equal(sfb.draw_faces(image, [BOX]), expected, strict=True)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "u8", "f4", "f8", "?"])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_blur_writes_only_the_cell_means_in_any_dtype(dtype, channels):
    stop = 2 if dtype == "?" else 256
    image = np.random.default_rng(0).integers(stop, size=(60, 80, *channels))
    image = image.astype(dtype)
    image.flags.writeable = False
    result = sfb.blur_faces(image, [BOX], enlarge=1)
    outside = sfb.label_faces(image.shape, BOX) == 0
    assert_array_equal(result[outside], image[outside], strict=True)

    cells, source = (x[BOX.slice].reshape(4, 5, 4, 10, -1) for x in (result, image))
    assert (cells == cells[:, :1, :, :1]).all()
    tolerance = 1e-4 if image.dtype.kind == "f" else 1  # integers are truncated
    means = source.mean(axis=(1, 3), dtype=float)
    assert_allclose(cells[:, 0, :, 0], means, atol=tolerance)


def test_lines_contrast_with_white_and_use_the_image_range():
    assert sfb.draw_faces(np.ones((60, 80)), BOX).min() == 0
    image = np.full((3, 60, 80), 4095, np.uint16)
    assert sfb.draw_faces(image, BOX, color=(1, 0, 0), channel_axis=0)[
        :, 20, 20
    ].tolist() == [4095, 0, 0]


def test_labels_follow_the_order_of_the_faces():
    other = replace(BOX, bbox=(30, 50, 50, 70))
    labels = sfb.label_faces((60, 80, 3), [BOX, other])
    assert [region.bbox for region in ski.measure.regionprops(labels)] == [
        BOX.bbox,
        other.bbox,
    ]
    assert labels[35, 55] == 1


def test_blurred_face_has_16_colours_and_is_not_detected(portrait, face):
    inner = replace(face, size=(20.0, 20.0))
    blurred = sfb.blur_faces(portrait, [face, inner])
    assert len(np.unique(blurred[face.slice].reshape(-1, 3), axis=0)) <= 16
    assert sfb.detect_faces(blurred) == []


def test_invalid_arguments(portrait):
    with pytest.raises(TypeError, match="`faces`"):
        sfb.draw_faces(portrait, [{"box": (0, 0, 9, 9)}])
    with pytest.raises(ValueError, match="`color`"):
        sfb.draw_faces(portrait, [], color=(255, 0, 0))
    with pytest.raises(ValueError, match="`shape`"):
        sfb.label_faces(portrait, [])


@pytest.mark.parametrize(
    "shape", [(3, 60, 80), (60, 3, 80), (1, 60, 80, 4), (60, 80, 9)]
)
def test_labels_omit_the_channel_axis(shape):
    assert_array_equal(sfb.label_faces(shape, BOX), sfb.label_faces((60, 80), BOX))


def test_labels_reject_face_outside_shape():
    with pytest.raises(ValueError, match="outside"):
        sfb.label_faces((10, 80), BOX)


@pytest.fixture
def masked_image():
    pixels = np.full((60, 80), 7, np.int16)
    pixels[::2, ::2] = -9999
    return np.ma.masked_equal(pixels, -9999)


def test_draw_unmasks_only_the_outline_and_ignores_masked_values(masked_image):
    expected = masked_image.copy()
    expected[make_outline_mask()] = 7
    expected[make_outline_mask(inset=1)] = 0
    result = sfb.draw_faces(masked_image, BOX)
    assert_array_equal(result.mask, expected.mask)
    assert_array_equal(result.data, expected.data)
    assert masked_image.mask[::2, ::2].all()


def test_blur_unmasks_only_the_box_and_ignores_masked_values(masked_image):
    expected = masked_image.copy()
    expected[BOX.slice] = 7
    result = sfb.blur_faces(masked_image, BOX, enlarge=1)
    assert_array_equal(result.mask, expected.mask)
    assert_array_equal(result.data, expected.data)
    assert masked_image.mask[::2, ::2].all()


@pytest.mark.parametrize(
    "function",
    [
        sfb.draw_faces,
        sfb.blur_faces,
        sfb.crop_faces,
        sfb.extract_crops,
        lambda image, faces: sfb.label_faces(image.shape, faces),
    ],
)
def test_faces_and_plain_boxes_are_equivalent(portrait, function):
    expected, box = function(portrait, [BOX]), BOX.bbox
    for faces in BOX, box, [box], np.array([box]), iter([box]), pd.DataFrame([box]):
        assert_array_equal(function(portrait, faces), expected)
    assert_array_equal(function(portrait, [box, BOX]), function(portrait, [BOX, BOX]))
    for invalid in (
        [(9, 9, 0, 20)],
        [(*box, 0.5)],
        [(500, 0, 520, 20)],
        [box, (1, 2)],
        [()],
    ):
        with pytest.raises(ValueError, match=r"faces|boxes"):
            function(portrait, invalid)


def test_ground_truth_may_be_faces():
    assert sfb.evaluate_detections([[BOX]], [[BOX]]).at_threshold(0) == (1, 0)


def test_extract_crops_uses_the_tilt_of_a_face(portrait):
    assert_array_equal(
        sfb.extract_crops(portrait, replace(BOX, tilt=30)),
        sfb.extract_crops(portrait, [BOX.bbox], tilts=30),
    )


def test_landmarks_are_dots():
    face = replace(BOX, landmarks=((25.0, 30.0), (33.2, 48.9), (-9.0, 200.0)))
    assert np.argwhere(draw_mask(face) & ~draw_mask(BOX))[0].tolist() == [25, 30]
    assert draw_mask(face)[33, 49] and (draw_mask(face) & ~draw_mask(BOX)).sum() < 9
    image = np.zeros((60, 80))
    assert_array_equal(
        sfb.draw_faces(image, face, landmarks=False), sfb.draw_faces(image, BOX)
    )
