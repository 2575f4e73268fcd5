from dataclasses import replace

import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tiny_model import make_convolutional, make_layer

from skfacebayes._geometry.rotated_boxes import make_rotated_boxes
from skfacebayes._kernels import kernels
from skfacebayes._model.convolutional import N_BRIGHTNESS_CODES

BOXES = make_rotated_boxes(15, 17, 21, tilt=0.3)
predictors = strategies.convolutional_predictors()
pyramids = strategies.colour_pyramids(30)


def make_codes(rng, predictor, n_windows):
    """Return padded codes, and the same codes by window, part, row and column."""
    shape = n_windows, predictor.n_parts
    pitch = kernels.round_up_to_lanes(predictor.n_blocks)
    codes = rng.integers(0, predictor.n_codes, (*shape, pitch), np.uint8)
    return codes, codes[..., : predictor.n_blocks].reshape(*shape, *predictor.positions)


def score_codes(predictor, codes):
    return kernels.Network(predictor).forward(codes)[0]


@given(predictors, strategies.generators, st.sampled_from([0, 1, 7, 8, 9, 19]))
def test_network_outputs(predictor, rng, n_windows):
    codes, code_maps = make_codes(rng, predictor, n_windows)
    expected = [naive.compute_preactivations(predictor, maps)[-1] for maps in code_maps]
    expected = np.reshape(expected, (n_windows, predictor.n_outputs))
    assert_array_equal(score_codes(predictor, codes), expected)


@given(predictors, pyramids, strategies.rotated_boxes(8))
def test_boxes_and_sampled_windows_have_the_same_outputs(predictor, pyramid, boxes):
    # Upright and upside-down windows take the axis-aligned fast path.
    boxes["tilt"][:4], boxes["stretch"][::2] = (0, 0, 0, np.pi), -1
    codes = predictor.encode_windows(predictor.sample_windows(pyramid, boxes))
    assert_array_equal(predictor.predict(pyramid, boxes), score_codes(predictor, codes))


@given(pyramids, strategies.generators, st.booleans())
def test_outputs_are_independent_of_the_batch(pyramid, rng, fft):
    predictor = make_convolutional(rng, [1, 1], (12, 12), 8, fft=fft)
    boxes = make_rotated_boxes(*rng.uniform(10, 40, (3, 17)))
    expected = [predictor.predict(pyramid, box[None])[0] for box in boxes]
    assert_array_equal(predictor.predict(pyramid, boxes), expected)
    assert predictor.predict(pyramid, boxes[:0]).shape == (0, 2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("weight", [4, 5, 8, 9, 16, 17, 31])
def test_maximal_inputs_overflow_no_partial_sum(weight, sign):
    """Small weights are accumulated longer in 16 bits, and large ones may come last."""
    rng = np.random.default_rng(0)
    predictor = make_convolutional(rng, [1, 1])
    weights = np.zeros_like(predictor.layers[0].weights)
    weights[1:, :, :, 1] = sign * weight
    predictor = replace(
        predictor,
        entries=np.full_like(predictor.entries, 127),
        layers=(replace(predictor.layers[0], weights=weights),),
    )
    codes, (code_map,) = make_codes(rng, predictor, 1)
    expected = naive.compute_preactivations(predictor, code_map)[-1]
    assert_array_equal(score_codes(predictor, codes).ravel(), expected.ravel())


@pytest.mark.parametrize("weight", [-31, 31])
def test_maximal_products_do_not_saturate(weight):
    rng = np.random.default_rng(0)
    predictor = make_convolutional(rng, [1], (7, 7), width=96)
    (layer,) = predictor.layers
    layer = replace(layer, weights=np.full_like(layer.weights, weight))
    entries = np.full_like(predictor.entries, 127)
    predictor = replace(predictor, entries=entries, layers=(layer,))
    codes, _ = make_codes(rng, predictor, 1)
    expected = (7 * 7 * 96 * 127 * weight + layer.bias) * layer.gain
    assert_allclose(score_codes(predictor, codes)[0], expected, rtol=1e-6)


@given(predictors, strategies.generators)
def test_input_gradients_match_a_directional_derivative(predictor, rng):
    (codes,), (code_map,) = make_codes(rng, predictor, 1)
    sums, *preactivations = naive.compute_preactivations(predictor, code_map)
    inputs = predictor.sum_table_rows(codes)
    assert_array_equal(inputs, sums.clip(0, 127))
    tangent = direction = rng.normal(size=sums.shape)
    for layer, values in zip(predictor.layers, preactivations, strict=True):
        derivative = naive.convolve(tangent, layer.weights, layer.stride) * layer.gain
        tangent = derivative * ((values > 0) & (values < 127))
    gradients = predictor.compute_input_gradients(inputs, predictor.n_outputs - 1)
    expected = derivative[0, 0, -1]
    assert (gradients * direction).sum() == pytest.approx(expected, abs=1e-6)


@given(pyramids, strategies.generators)
def test_evidence_of_a_linear_network_is_its_weighted_deviations(pyramid, rng):
    predictor = make_convolutional(rng, [3])
    (layer,) = predictor.layers
    code_map = predictor.compute_code_map(pyramid, BOXES)
    inputs = naive.compute_preactivations(predictor, code_map)[0].clip(0, 127)
    deviations = inputs - inputs.mean(axis=(0, 1))
    expected = (deviations * layer.weights[..., 0] * layer.gain).sum(axis=2).ravel()
    terms = predictor.compute_evidence(pyramid, BOXES, 0).terms
    assert_allclose(terms - terms.mean(), expected - expected.mean(), atol=1e-6)


@given(predictors, pyramids)
def test_evidence_sums_to_the_output_and_tiles_the_window(predictor, pyramid):
    output = predictor.n_outputs - 1
    evidence = predictor.compute_evidence(pyramid, BOXES, output)
    expected = predictor.predict(pyramid, BOXES)[0, output]
    assert evidence.terms.sum() == pytest.approx(expected)
    (unit_box,) = make_rotated_boxes(0, 0, 1)
    face_height, stride = predictor.face_height, predictor.stride
    points = naive.compute_points(
        unit_box, face_height, predictor.window, predictor.border
    )
    blocks = points.reshape(2, -1, stride, predictor.positions[1], stride)
    centres = blocks.mean(axis=(2, 4)).reshape(2, -1).T
    assert_allclose(evidence.centres, centres, atol=1e-12)
    area = np.prod(np.add(predictor.window, 2 * predictor.border)) / face_height**2
    assert evidence.sides.prod(axis=1).sum() == pytest.approx(area)


@pytest.mark.parametrize(
    ("part", "n_codes"), [(0, 16), (2, N_BRIGHTNESS_CODES), (4, 15)]
)
def test_position_terms_are_relative_to_the_mean_of_their_part(part, n_codes):
    predictor = make_convolutional(np.random.default_rng(0), [1])
    terms = [predictor.compute_position_terms(part, code) for code in range(n_codes)]
    assert_allclose(np.mean(terms, axis=0), 0, atol=1e-9)
    difference = predictor.entries[part, 1].astype(float) - predictor.entries[part, 0]
    expected = predictor.mean_gradients @ difference
    assert_allclose(terms[1] - terms[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 48}, "multiple of 32"),
        ({"hidden_layers": [(2, 2, 40, 1)]}, "multiple of 32"),
        ({"hidden_layers": [(1, 1, 32, 1)] * 16}, r"len\(layers\)"),
        ({"blocks": (64, 64), "side": 2, "width": 64}, "activations in each layer"),
        ({"blocks": (32, 32), "hidden_layers": [(1, 1, 256, 1)]}, "activations in"),
        ({"blocks": (32, 32), "hidden_layers": [(16, 16, 64, 1)]}, "multiplications"),
    ],
)
def test_a_predictor_beyond_the_kernel_limits_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        make_convolutional(np.random.default_rng(0), [1], **options)


@pytest.mark.parametrize("weight", [-128, -32, 32])
def test_a_weight_that_could_overflow_is_rejected(weight):
    layer = make_layer(np.random.default_rng(0), (1, 1, 32, 1))
    with pytest.raises(ValueError, match=r"abs\(weights\).*31"):
        replace(layer, weights=np.full_like(layer.weights, weight))


def test_inconsistent_fields_are_rejected():
    rng = np.random.default_rng(0)
    predictor = make_convolutional(rng, [1])
    large_coder = replace(
        predictor.coder,
        n_bins=np.array([8, 8], np.int32),
        edges=np.zeros((4, 7), np.int16),
    )
    for changes, message in [
        ({"coder": large_coder}, r"entries\.shape\[1\]"),
        ({"entries": predictor.entries[:, :59].copy()}, r"entries\.shape\[1\]"),
        ({"colour": False}, "`entries`"),
        ({"basis": predictor.basis[:4]}, "one for the brightness"),
        ({"border_blocks": 2}, "border_blocks"),
        ({"stride": 2}, "must tile"),
        ({"rows": 13, "fft": True}, "must tile"),
        ({"rows": 8}, "must fit the input"),
        ({"rows": 16}, "must be 1x1"),
        ({"layers": (make_layer(rng, (3, 3, 64, 1)),)}, "must fit the input"),
        ({"layers": ()}, "layers"),
        ({"mean_gradients": predictor.mean_gradients[:2]}, "mean_gradients"),
    ]:
        with pytest.raises(ValueError, match=message):
            replace(predictor, **changes)
