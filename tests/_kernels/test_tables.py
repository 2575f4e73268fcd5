import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from skfacebayes._kernels import kernels

MAX_OUTPUTS = 16


@given(
    st.data(),
    strategies.shapes(1, 11, 3),
    st.sampled_from([200, 5000, 70000]),
    st.booleans(),
)
def test_entry_sums(data, shape, n_codes, clustered):
    tables = data.draw(strategies.tables(shape, n_codes, clustered))
    dtype = np.min_scalar_type(n_codes)
    codes = data.draw(strategies.arrays(dtype, (4, *shape), 0, n_codes - 1))
    sources = np.flatnonzero(tables.used).astype(np.int32)
    expected = [tables.compute_terms(window).sum(axis=(0, 1, 2)) for window in codes]
    sums = tables.sum_entries(codes.reshape(4, -1), sources)
    assert_allclose(sums, expected, atol=1e-8)


@pytest.mark.parametrize("n_outputs", [1, 4, 7, 8, MAX_OUTPUTS])
@given(st.data(), strategies.arrays(np.uint8, (1, 4), 0, 9))
def test_a_weight_update_is_an_adagrad_step(n_outputs, data, codes):
    shape = 40, kernels.get_weight_row_width(n_outputs)
    weights = data.draw(strategies.arrays(np.float32, shape, 2**-6, 2**-3))
    starts = np.arange(0, 40, 10, dtype=np.int32)
    mask = np.array([1, 0, 1, 1], np.uint8)
    label = data.draw(st.integers(0, n_outputs))  # the last is the background
    target = np.eye(n_outputs + 1, dtype=np.float32)[label]
    rows, expected = (starts + codes[0])[mask > 0], weights.astype(float)
    logits = expected[rows, :n_outputs].sum(axis=0) / 0.75
    gradient = (special.softmax([*logits, 0]) - target)[:-1]
    step = 0.75 * gradient + 0.25 * gradient.sum()
    expected[rows, -1] += gradient @ gradient
    expected[rows, :n_outputs] -= 0.1 * step / np.sqrt(expected[rows, -1:])
    kernels.update_table_weights(
        weights,
        codes,
        sources=np.arange(4, dtype=np.int32),
        starts=starts,
        targets=target[None],
        order=np.zeros(1, np.int64),
        dropout_mask=mask,
        mask_offsets=np.zeros(1, np.int64),
        keep_probability=0.75,
        learning_rate=0.1,
    )
    assert_allclose(weights, expected, atol=1e-5)


def test_too_many_outputs_are_rejected():
    with pytest.raises(ValueError, match=f"at most {MAX_OUTPUTS} outputs"):
        kernels.get_weight_row_width(MAX_OUTPUTS + 1)


@given(
    strategies.generators,
    strategies.shapes(1, 5),
    st.integers(1, 40),
    st.sampled_from([32, 64, 96]),
    st.sampled_from([1, 7, 60]),
)
def test_table_gradients_accumulate_exactly(rng, shape, n_blocks, n_channels, n_codes):
    """With one code every block hits the same row; with 60 most rows stay unchanged."""
    n_windows, n_parts = shape
    entries = rng.integers(-99, 99, (n_parts, n_codes, n_channels)).astype(np.float32)
    pitch = kernels.round_up_to_lanes(n_blocks)
    codes = rng.integers(0, n_codes, (*shape, pitch), np.uint8)
    gradients = rng.integers(-32, 32, (n_windows, n_blocks, n_channels))
    one_hot = np.eye(n_codes)[codes[..., :n_blocks]]
    increments = np.einsum("wpbk,wbc->pkc", one_hot, gradients)
    expected = entries + increments
    kernels.accumulate_table_gradients(
        codes, (gradients + 32).astype(np.uint8), entries
    )
    assert increments.any()
    assert_array_equal(entries, expected)
