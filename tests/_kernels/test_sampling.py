import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pyramids import make_pyramid
from tiny_model import make_additive

from skfacebayes._geometry.rotated_boxes import get_centres, make_rotated_boxes
from skfacebayes._image import pyramid as pyramid_module
from skfacebayes._image.planes import ImagePlanes
from skfacebayes._image.pyramid import CHROMA_OCTAVE, Pyramid, build_pyramid
from skfacebayes._kernels import kernels

FACE_HEIGHT = 10
NEUTRAL_CHROMA = 120
GREY_TOLERANCE = 2.8  # for 7-bit interpolation weights, on noise
BOX_FIELDS = ["row", "col", "size", "tilt", "stretch"]
EXTREME_VALUES = [np.nan, np.inf, -np.inf, 1e300, -1e12]


def scale_boxes(boxes, factor):
    for field in ("row", "col", "size"):
        boxes[field] *= factor


def sample_grey(pyramid, boxes, shape, border=0, borders=None):
    sampler = kernels.WindowSampler(FACE_HEIGHT, *shape, border)
    (window,) = sampler.sample(pyramid.kernel, boxes, borders)
    return window


def sample_chroma(pyramid, boxes, shape, borders=None):
    """Return one window's chroma bytes, by row, column and channel."""
    sampler = kernels.WindowSampler(FACE_HEIGHT, *shape, on_chroma=True)
    (pairs,) = sampler.sample(pyramid.kernel, boxes, borders)
    return pairs.copy().view(np.uint8).reshape(*shape, 2)


def assert_nearest(samples, chroma, points):
    """Check nearest-neighbour samples. A point between two cells may take either."""
    matches = np.zeros(points.shape[1:], bool)
    for corner in np.ndindex(2, 2):
        shifted = points + (np.reshape(corner, (2, 1, 1)) - 0.5) * 0.004
        expected = [naive.sample(chroma[..., i], shifted, order=0) for i in (0, 1)]
        matches |= (samples == np.dstack(expected)).all(axis=2)
    assert matches.all()


@given(
    st.tuples(strategies.images(), strategies.images(16)),
    strategies.rotated_boxes(1, centres=(-20, 90), sizes=(9, 15), tilts=(-4, 4)),
    st.sampled_from([-1, 1.1]),
    strategies.shapes(1, 39),
    st.integers(0, 1),
    st.integers(0, 6),
)
def test_grey_sampling(images, boxes, stretch, shape, octave, border):
    border = min(border, (min(shape) - 1) // 2)
    pyramid = make_pyramid(images)
    boxes["image"], boxes["stretch"] = 1, stretch
    points = naive.compute_points(boxes[0], FACE_HEIGHT, shape, border)
    expected = naive.sample(pyramid.get_octave(octave, 1), points)
    scale_boxes(boxes, 2**octave)
    window = sample_grey(pyramid, boxes, shape, border)
    assert_allclose(window, expected, atol=GREY_TOLERANCE)


@given(
    strategies.images(),
    strategies.rotated_boxes(3, centres=(-20, 90), sizes=(9, 15), tilts=(0, 0)),
    st.sampled_from([-1, 1.1]),
    strategies.shapes(1, 128),
    st.integers(0, 40),
)
def test_axis_aligned_sampling(image, boxes, stretch, shape, border):
    border = min(border, (min(shape) - 1) // 2)
    pyramid = make_pyramid([image])
    boxes["stretch"] = stretch
    sampler = kernels.WindowSampler(FACE_HEIGHT, *shape, border)
    for box, window in zip(boxes, sampler.sample(pyramid.kernel, boxes), strict=True):
        points = naive.compute_points(box, FACE_HEIGHT, shape, border)
        assert_allclose(window, naive.sample(image, points), atol=GREY_TOLERANCE)


@given(
    strategies.colour_pyramids(64, 150),
    strategies.rotated_boxes(1, centres=(-5, 40), sizes=(9, 15), tilts=(-4, 4)),
    st.sampled_from([-1, 1.1]),
    strategies.shapes(1, 25),
    st.integers(CHROMA_OCTAVE, CHROMA_OCTAVE + 1),
)
def test_chroma_sampling(pyramid, boxes, stretch, shape, octave):
    boxes["stretch"] = stretch
    points = naive.compute_points(boxes[0], FACE_HEIGHT, shape)
    scale_boxes(boxes, 2**octave)
    window = sample_chroma(pyramid, boxes, shape)
    assert_nearest(window, pyramid.get_chroma(octave), points)


def test_grey_images_have_neutral_chroma_with_one_or_three_channels(portrait):
    grey = portrait[..., 1]
    pyramid = build_pyramid(ImagePlanes(np.dstack([grey] * 3)), colour=True)
    assert (pyramid.get_chroma(CHROMA_OCTAVE) == NEUTRAL_CHROMA).all()
    pyramid = build_pyramid(ImagePlanes(grey), colour=True)
    window = sample_chroma(pyramid, make_rotated_boxes(9, 9, 40), (5, 9))
    assert (window == NEUTRAL_CHROMA).all()


@given(
    strategies.colour_pyramids(64, 90),
    strategies.rotated_boxes(1, centres=(1, 15), sizes=(9, 15), tilts=(-4, 4)),
    strategies.arrays(float, (1, 4), 0, 1.5),
    strategies.shapes(1, 25),
)
def test_borders_crop_the_image(pyramid, boxes, borders, shape):
    offsets = boxes["size"] * borders.reshape(2, 2) * [-1, 1]
    limits = (offsets.T + get_centres(boxes))[..., None, None]
    points = naive.compute_points(boxes[0], FACE_HEIGHT, shape).clip(*limits)
    window = sample_grey(pyramid, boxes, shape, borders=borders)
    expected = naive.sample(pyramid.get_octave(0), points)
    assert_allclose(window, expected, atol=GREY_TOLERANCE)
    scale_boxes(boxes, 2**CHROMA_OCTAVE)
    window = sample_chroma(pyramid, boxes, shape, borders)
    assert_nearest(window, pyramid.get_chroma(CHROMA_OCTAVE), points)


@pytest.mark.parametrize("value", EXTREME_VALUES)
@pytest.mark.parametrize("field", BOX_FIELDS)
def test_extreme_boxes_read_only_their_grey_plane(value, field):
    images = [np.zeros((40, 40), np.uint8), np.full((30, 20), 9, np.uint8)]
    boxes = make_rotated_boxes(10, 10, 12, image=1)
    boxes[field] = value
    assert (sample_grey(make_pyramid(images), boxes, (16, 16)) == 9).all()


@pytest.mark.parametrize("value", EXTREME_VALUES)
@pytest.mark.parametrize("field", [*BOX_FIELDS, "borders"])
def test_extreme_boxes_read_only_their_chroma_plane(value, field):
    pyramid = Pyramid.allocate([(40, 40), (30, 20)], colour=True)
    pyramid.pixels[:] = 0
    for octave in range(CHROMA_OCTAVE, pyramid.layout.shape[1]):
        pyramid.get_chroma(octave, 1)[:] = 9
    boxes, borders = make_rotated_boxes(10, 10, 12, image=1), None
    if field == "borders":
        borders = np.full((1, 4), value)
    else:
        boxes[field] = value
    assert (sample_chroma(pyramid, boxes, (16, 16), borders) == 9).all()


@given(
    strategies.colour_pyramids(30),
    strategies.generators,
    st.sampled_from([(3, 1), (4, 2)]),
)
def test_an_additive_predictor_samples_chroma_at_each_subregion(pyramid, rng, geometry):
    predictor = make_additive(rng, 1, (5, 4), *geometry)
    boxes = make_rotated_boxes(15.3, 14.2, 2 * predictor.face_height, tilt=0.4)
    face_height = predictor.face_height / predictor.stride
    points = naive.compute_points(boxes[0], face_height, (5, 4)) / 4
    codes = np.dstack(predictor.compute_code_map(pyramid, boxes)[-2:])
    assert_nearest(codes, pyramid.get_chroma(CHROMA_OCTAVE) >> 4, points)


@pytest.mark.parametrize("n_tiled_octaves", [1, 2, 3, 4])
def test_a_tiled_pyramid_gives_the_same_samples(
    monkeypatch, astronaut, n_tiled_octaves
):
    image = ImagePlanes(astronaut[:501, :443])
    whole = build_pyramid(image, colour=True)
    max_pixels = 2**18 >> 2 * n_tiled_octaves
    monkeypatch.setattr(pyramid_module, "TILE_SIDE", 128)
    monkeypatch.setattr(pyramid_module, "TILE_MARGIN", 16)
    monkeypatch.setattr(pyramid_module, "MAX_UNTILED_PIXELS", max_pixels)
    tiled = build_pyramid(image, colour=True)
    assert isinstance(tiled, pyramid_module.TiledPyramid)
    rng = np.random.default_rng(0)
    rows, cols = rng.uniform(0, 500, (2, 300))
    boxes = make_rotated_boxes(rows, cols, 2 ** rng.uniform(3, 9, 300), 0.3)
    for on_chroma in (False, True):
        sampler = kernels.WindowSampler(FACE_HEIGHT, 8, 8, on_chroma=on_chroma)
        for indices in tiled.iter_tiles(boxes):
            assert_array_equal(
                sampler.sample(tiled.kernel, boxes[indices]),
                sampler.sample(whole.kernel, boxes[indices]),
            )
