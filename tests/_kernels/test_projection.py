import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pyramids import make_pyramid
from scipy import ndimage as ndi
from tiny_model import make_additive

import skfacebayes as sfb
from skfacebayes._geometry.rotated_boxes import make_rotated_boxes
from skfacebayes._model.additive import AdditivePredictor
from skfacebayes._model.projection import FourierProjector, normalize_halves
from skfacebayes._training.basis import convert_to_fft


@given(
    st.data(),
    strategies.images(30),
    strategies.coders(),
    strategies.shapes(2, 8),
    st.sampled_from([(3, 1), (4, 1), (4, 2), (6, 2), (3, 3), (4, 4), (8, 4)]),
)
def test_direct_projection(data, image, coder, positions, geometry):
    size, stride = geometry
    n_parts = len(coder.members)
    basis = data.draw(strategies.arrays(np.int8, (9, size, size), -3, 3))
    predictor = AdditivePredictor(
        rows=(positions[0] - 1) * stride + size,
        cols=(positions[1] - 1) * stride + size,
        face_height=10.0,
        stride=stride,
        basis=basis.astype(np.float32),
        fft=False,
        colour=False,
        normalization="none",
        coder=coder,
        tables=data.draw(strategies.tables((n_parts, *positions), coder.n_codes)),
    )
    pyramid = make_pyramid([image])
    boxes = make_rotated_boxes(15, 15, 11, tilt=0.3)
    windows = predictor.sample_windows(pyramid, boxes)
    expected = naive.project(windows.luma[0], basis, stride).astype(int)
    projected = predictor.projector.project_windows(windows.luma)[0, :9]
    assert_array_equal(projected[:, predictor.subregions], expected.transpose(2, 0, 1))
    codes = predictor.compute_code_map(pyramid, boxes).reshape(n_parts, -1)
    assert_array_equal(codes, naive.encode(coder, expected.reshape(-1, 9)))
    window_codes = predictor.encode_windows(windows)[0, predictor.columns]
    assert_array_equal(window_codes.flat, codes.flat)


def test_a_stride_that_splits_pixel_pairs_is_rejected():
    with pytest.raises(ValueError, match="odd `stride`"):
        make_additive(np.random.default_rng(0), 1, side=6, stride=3)


@given(strategies.images(8, 39), strategies.arrays(np.float32, (5, 8, 8), -2, 2))
def test_fourier_projection(pixels, basis):
    expected = naive.project(pixels, basis).reshape(-1, 5).T
    projector = FourierProjector(basis, pixels.shape, 1, "none")
    (projected,) = projector.project_windows(pixels[None])
    assert_allclose(projected[:5, : expected.shape[1]], expected, atol=0.52)


@given(
    strategies.arrays(float, (40, 40), -100, 100),
    strategies.arrays(np.float32, (4, 8, 8), -2, 2),
)
def test_strided_fourier_projection_is_exact_for_low_frequencies(noise, basis):
    pixels = ndi.gaussian_filter(noise, 4, mode="wrap")
    pixels *= 250 / (np.abs(pixels).max() + 1)
    expected = naive.project(pixels, basis, 2).reshape(-1, 4).T
    projector = FourierProjector(basis, (40, 40), 2, "none")
    (projected,) = projector.project_windows(pixels[None])
    assert_allclose(projected[:, : expected.shape[1]], expected, atol=1.5)


@given(strategies.images(4, 70), st.sampled_from([1, 100, 256]))
def test_each_half_is_normalized_inside_the_ellipse(pixels, divisor):
    pixels = pixels // np.int16(divisor)  # the variance is then high, low or zero
    down, right = np.meshgrid(*(np.linspace(-1, 1, n) for n in pixels.shape))
    on_face, middle = (down**2 + right**2 <= 1).T, pixels.shape[1] // 2
    _, normalized = normalize_halves(np.stack([255 - pixels, pixels]))
    for half in (np.s_[:, :middle], np.s_[:, middle:]):
        face = pixels[half][on_face[half]]
        expected = (pixels[half] - face.mean()) * 32 / max(face.std(), 1)
        assert_allclose(normalized[half], expected, rtol=1e-6)


@given(strategies.convolutional_predictors(), strategies.generators)
def test_block_projection(predictor, rng):
    windows = rng.integers(0, 256, (3, *predictor.window), np.int16)
    projected = predictor.projector.project_windows(windows)
    for window, coefficients in zip(windows, projected, strict=True):
        expected = naive.project(window, predictor.basis, predictor.stride)
        assert_allclose(
            coefficients[:5, : predictor.n_blocks],
            expected.reshape(-1, 5).T,
            rtol=0,
            atol=0.51 if predictor.fft else 0,
        )


def test_conversion_to_fft_approximates_the_integer_filters():
    direct = sfb.load_model("default").levels[3]
    converted = convert_to_fft(direct)
    assert converted.fft and not direct.fft
    windows = np.random.default_rng(0).integers(0, 256, (3, *direct.window), np.int16)
    used = np.s_[:, : len(direct.basis), : direct.n_blocks]
    expected = direct.projector.project_windows(windows)[used]
    errors = converted.projector.project_windows(windows)[used] - expected
    assert (errors.std(axis=(0, 2)) < 0.05 * expected.std(axis=(0, 2))).all()
