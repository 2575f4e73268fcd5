import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tiny_model import make_coder

from skfacebayes._kernels import kernels
from skfacebayes._model.convolutional import N_BRIGHTNESS_CODES

max_values = st.sampled_from([5, 300, 32767])


@given(st.data(), strategies.coders(), st.integers(1, 69), max_values)
def test_subregion_codes(data, coder, n, max_value):
    shape = 1, 9, kernels.round_up_to_lanes(n)
    values = data.draw(strategies.arrays(np.int16, shape, -max_value, max_value))
    codes = np.empty((1, len(coder.members), values.shape[2]), coder.dtype)
    coder.kernel.encode(values, 1, n, n, codes)
    expected = naive.encode(coder, values[0, :, :n].T.astype(int))
    assert_array_equal(codes[0, :, :n], expected)


@given(
    st.data(),
    strategies.coders().filter(lambda coder: coder.n_codes <= 256),
    st.integers(1, 69),
    max_values,
    st.booleans(),
)
def test_block_codes(data, coder, n, max_value, colour):
    shape = 2, 10, kernels.round_up_to_lanes(n)
    values = data.draw(strategies.arrays(np.int16, shape, -max_value, max_value))
    values[:, 9] = np.abs(values[:, 9])
    chroma = data.draw(strategies.arrays(np.uint8, (2, n, 2), 0, 239))
    packed = chroma.view(np.uint16)[..., 0] if colour else None
    codes = kernels.encode_blocks(coder.kernel, values, n, 32, packed)[..., :n]
    n_parts = len(coder.members)
    for window, coefficients in enumerate(values[..., :n].astype(int)):
        expected = naive.encode(coder, coefficients[:9].T)
        assert_array_equal(codes[window, :n_parts], expected)

        brightness = codes[window, n_parts]
        deviations = coefficients[9] - coefficients[9].sum() // n
        knee = 2 * (np.abs(deviations).sum() // n + 32)
        expected = naive.apply_softsign(deviations, knee)
        assert_allclose(4.0 * brightness + 1.5, expected, rtol=0, atol=2.001)
        assert brightness.max() < N_BRIGHTNESS_CODES

        expected = (chroma[window].T >> 4)[: 2 * colour]
        assert_array_equal(codes[window, n_parts + 1 :], expected)


def test_a_sparse_group_whose_response_could_overflow_is_rejected():
    with pytest.raises(ValueError, match="sparse group has at most 2 members"):
        make_coder(
            np.random.default_rng(0),
            members=np.array([[0, 1, 2]], np.int32),
            groups=np.zeros(3, np.int32),
            n_bins=np.full(3, 2, np.int32),
            n_fixed_groups=0,
            n_selected_groups=1,
        )
