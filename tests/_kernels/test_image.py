from unittest import mock

import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pyramids import make_pyramid

from skfacebayes._image import blocks
from skfacebayes._image.planes import ImagePlanes
from skfacebayes._image.pyramid import CHROMA_OCTAVE, Pyramid, build_pyramid
from skfacebayes._kernels import kernels

GREY_WEIGHTS = np.array([77, 150, 29]) / 256
pixel_dtypes = st.sampled_from(["u1", "u2", "f4", "f8"])


class ChunkedArray(np.ndarray):
    """An array that accepts a `chunks` attribute, like Zarr's."""


@given(st.data(), pixel_dtypes, st.integers(1, 4))
def test_grey_scaling_and_sample_medians(data, dtype, n_channels):
    shape = *data.draw(strategies.shapes(5, 89)), n_channels
    image = data.draw(strategies.arrays(dtype, shape, 0, 255))
    grey = image[..., :3] @ GREY_WEIGHTS if n_channels > 2 else image[..., 0]
    out = np.empty(grey.shape, np.uint8)
    assert kernels.scale_to_bytes(image, 30, 1.5, out)
    assert_allclose(out, ((grey - 30.0) * 1.5).clip(0, 255), atol=0.501)
    samples = np.empty((*-(-np.array(grey.shape) // 7), 5))
    kernels.sample_greys(image, 0, 0, *grey.shape, 7, samples)
    assert kernels.sort_samples(samples.reshape(-1, 5)) == samples.size // 5
    for (i, j), median in np.ndenumerate(samples[..., 2]):
        row, col = min(7 * i, len(grey) - 5), min(7 * j, grey.shape[1] - 5)
        assert median == pytest.approx(np.median(grey[row:, col:].diagonal()[:5]))


@given(st.data(), st.sampled_from([65, 66, 67, 129, 130, 131, 200]))
def test_grey_scaling_of_long_rgb_byte_rows(data, n_cols):
    image = data.draw(strategies.arrays(np.uint8, (2, n_cols, 3), 0, 255))
    out = np.empty((2, n_cols), np.uint8)
    kernels.scale_to_bytes(image, 3, 1.01, out)
    assert_allclose(out, ((image @ GREY_WEIGHTS - 3) * 1.01).clip(0, 255), atol=0.501)


@given(strategies.images(16, 150))
def test_grey_downsampling(image):
    pyramid = make_pyramid([image])
    assert_array_equal(pyramid.get_octave(1), naive.downsample(image))


@given(strategies.colour_pyramids(64, 150))
def test_colour_downsampling(pyramid):
    for octave in range(CHROMA_OCTAVE + 1, pyramid.layout.shape[1]):
        for get_plane in pyramid.get_chroma, pyramid.get_octave:
            expected = naive.downsample(get_plane(octave - 1))
            assert_array_equal(get_plane(octave), expected)


@given(strategies.shapes(1, 300), strategies.generators, st.integers(0, 1))
def test_downsampling_in_bands_gives_the_same_pyramid(shape, rng, first):
    whole, banded = (Pyramid.allocate(shape, True, 5) for _ in range(2))
    whole.pixels[:] = banded.pixels[:] = rng.integers(0, 240, len(whole.pixels))
    whole.compute_octaves(first)
    with mock.patch("skfacebayes._image.pyramid._BAND_PIXELS", 1):
        banded.compute_octaves(first, workers=2)
    assert_array_equal(banded.pixels, whole.pixels)


@given(st.data(), pixel_dtypes, st.integers(3, 4), strategies.shapes(0, 3))
def test_cell_sums(data, dtype, n_channels, offset):
    shape = *data.draw(strategies.shapes(1, 70)), n_channels
    block = data.draw(strategies.arrays(dtype, shape, 0, 255))
    sums = kernels.sum_chroma_cells(block, *offset, 30, 1.5)
    assert_allclose(sums, naive.sum_cells((block - 30.0) * 1.5, *offset), atol=0.01)


@given(strategies.shapes(1, 70), strategies.generators, st.integers(0, 3))
def test_cell_sums_of_cell_aligned_rgb_bytes(shape, rng, top):
    block = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
    sums = kernels.sum_chroma_cells(block, top, 0, 30, 1.5)
    assert_allclose(sums, naive.sum_cells((block - 30.0) * 1.5, top, 0), atol=0.01)


@given(st.data(), st.integers(1, 5), st.integers(1, 70))
def test_chroma_quantization(data, rows, cols):
    sums = data.draw(strategies.arrays(np.float32, (rows, 3, cols), -500, 5000))
    out = np.empty((rows, cols, 2), np.uint8)
    kernels.quantize_chroma(sums, out)
    assert_allclose(out, naive.compute_chroma(sums), atol=0.501)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_extreme_sums_give_valid_chroma_codes(value):
    sums, out = np.zeros((3, 3, 40), np.float32), np.full((3, 40, 2), 255, np.uint8)
    sums[range(3), range(3)] = value
    kernels.quantize_chroma(sums, out)
    assert out.max() >> 4 < 15


@given(
    strategies.generators,
    strategies.shapes(16, 70),
    st.sampled_from(["u1", "u2", "i2", ">i4", "f2", "f4", "f8"]),
    st.none() | strategies.shapes(3, 30),
)
def test_chroma_is_independent_of_chunks_and_dtype(rng, shape, dtype, chunks):
    image = rng.integers(0, 256, (*shape, 3), np.uint8)
    image[:5, :5], image[-9:, -9:] = 255, 0  # so that the range is 0 to 255
    array = (image * (1 if dtype == "u1" else 4.0)).astype(dtype).view(ChunkedArray)
    array.chunks = chunks and (*chunks, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK_PIXELS", 16 * 16)
        patch.setattr(blocks, "_BLOCK_SIDE", 2)
        patch.setattr(blocks, "_MAX_CACHED_BYTES", 0)
        pyramid = build_pyramid(ImagePlanes(array), colour=True)
    expected = naive.compute_chroma(naive.sum_cells(image))
    assert_allclose(pyramid.get_chroma(CHROMA_OCTAVE), expected, atol=0.51)
