import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skfacebayes._geometry.rotated_boxes import (
    decode_boxes,
    encode_boxes,
    make_rotated_boxes,
    snap_to_axes,
)

BOX = np.array([[10.0, 30.0, 70.0, 70.0]])  # 60x40, centred on (40, 50)


def test_targets_follow_the_axes_of_the_window():
    windows = make_rotated_boxes(30, 45, 50, np.radians([10, 80, 0]))
    windows["stretch"][2] = -1.25
    snap_to_axes(windows)
    targets = encode_boxes(BOX.repeat(3, axis=0), windows)
    assert_allclose(targets[:, :2], [(0.2, 0.1), (0.1, -0.2), (0.2, -0.08)])
    assert_allclose(np.exp(targets[:, 2:]), [(1.2, 0.8), (0.8, 1.2), (1.2, 0.64)])


@given(st.floats(0, 80), st.floats(0, 80), st.floats(30, 200), st.floats(-7, 7))
def test_decoding_inverts_encoding(row, col, size, tilt):
    window = make_rotated_boxes(row, col, size, tilt)
    snap_to_axes(window)
    assert_allclose(decode_boxes(encode_boxes(BOX, window), window), BOX)
