import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tiny_model import make_convolutional, make_layer

from skfacebayes._kernels import kernels
from skfacebayes._training.network import LayerConfig, Network
from skfacebayes._training.optimizer import sample_by_importance

ARCHITECTURES = [
    (),
    (LayerConfig(64, kernel_size=2),),
    (
        LayerConfig(32, kernel_size=3),
        LayerConfig(64, kernel_size=2, stride=2),
        LayerConfig(32),
    ),
]


def remove_zero_point(gradients):
    return gradients.astype(int) - 32


def flatten_windows(array):
    return array.reshape(len(array), -1)


@st.composite
def layer_batches(draw):
    """Draw a layer, its backward kernel, and a batch of inputs and output gradients."""
    rng, widths = draw(strategies.generators), st.sampled_from([32, 64, 96])
    input_shape = (*draw(strategies.shapes(1, 6)), draw(widths))
    field = [draw(st.integers(1, min(length, 3))) for length in input_shape[:2]]
    weight_shape = *field, input_shape[2], draw(widths)
    layer = make_layer(rng, weight_shape, draw(st.integers(1, 3)))
    backward = kernels.BackwardWeights(kernels.Weights(layer, *input_shape[:2]))
    backward.set_weights(layer.weights.reshape(-1, len(layer.bias)))
    n_windows = draw(st.sampled_from([16, 32, 112]))
    output_shape = layer.compute_output_shape(input_shape)
    inputs = draw(strategies.arrays(np.uint8, (n_windows, *input_shape), 0, 127))
    gradients = draw(strategies.arrays(np.uint8, (n_windows, *output_shape), 0, 63))
    return layer, backward, inputs, gradients


def iter_receptive_fields(layer, gradients):
    """Yield the slice of the inputs that each position reads, and its gradients."""
    rows, cols = layer.weights.shape[:2]
    for position in np.ndindex(gradients.shape[1:3]):
        row, col = np.multiply(position, layer.stride)
        field = np.s_[:, row : row + rows, col : col + cols]
        yield field, remove_zero_point(gradients[:, *position])


@given(layer_batches())
def test_parameter_gradients_of_a_layer_are_exact(batch):
    layer, backward, inputs, gradients = batch
    expected = sum(
        np.tensordot(inputs[field].astype(float), values, (0, 0))
        for field, values in iter_receptive_fields(layer, gradients)
    )
    weight_gradients, bias_gradients = backward.compute_gradients(
        flatten_windows(inputs), flatten_windows(gradients), 0.5, 4
    )
    # The sums are below 2**24, and the scales are powers of two.
    assert_array_equal(weight_gradients.reshape(expected.shape), 2 * expected)
    expected = remove_zero_point(gradients).sum(axis=(0, 1, 2)) / 2
    assert_array_equal(bias_gradients, expected)


@given(layer_batches(), strategies.generators, st.sampled_from([1e-5, 1e-3, 1]))
def test_input_gradients_of_a_layer(batch, rng, gain):
    layer, backward, inputs, gradients = batch
    exact = np.zeros(inputs.shape)
    for field, values in iter_receptive_fields(layer, gradients):
        exact[field] += gain * np.tensordot(values, layer.weights.astype(float), (1, 3))
    inputs, gradients, exact = map(flatten_windows, (inputs, gradients, exact))
    noise = rng.random(sum(inputs.shape), np.float32)
    actual, mean_magnitude = backward.backpropagate(inputs, gradients, gain, noise)
    dithered = exact + noise[np.add(*np.indices(inputs.shape))] - 0.5
    expected = dithered.clip(-32, 31) * ((inputs > 0) & (inputs < 127))
    assert_allclose(remove_zero_point(actual), expected, atol=0.501)
    assert mean_magnitude == pytest.approx(np.abs(exact[::8]).mean(), rel=1e-5)


def make_network(layers):
    """Return a network with non-zero biases, its predictor, and a batch of codes."""
    rng = np.random.default_rng(0)
    predictor = make_convolutional(rng, [1], (6, 7))
    network = Network(predictor, layers, 3, rng)
    for depth, bias in enumerate(network.parameters[2::2]):
        bias[:] = rng.normal(0, 0.2, bias.shape)
        network.quantize_layer(depth)
    shape = 16, predictor.n_parts, kernels.round_up_to_lanes(predictor.n_blocks)
    codes = rng.integers(0, 15, shape, np.uint8)
    return network, network.export_predictor(codes, np.ones(32)), codes


def compute_float_outputs(predictor, parameters, codes, masks):
    """Run a network in double precision. `masks` selects each layer's active inputs."""
    entries, weights, biases = parameters[0], parameters[1::2], parameters[2::2]
    outputs = []
    for index, window in enumerate(codes[..., : predictor.n_blocks]):
        sums = sum(table[part] for table, part in zip(entries, window, strict=True))
        for depth, layer in enumerate(predictor.layers):
            inputs = sums.ravel() * masks[depth][index]
            inputs = inputs.reshape(predictor.shapes[depth])
            filters = weights[depth].reshape(layer.weights.shape)
            sums = naive.convolve(inputs, filters, layer.stride) + biases[depth]
        outputs.append(sums.ravel())
    return np.array(outputs)


@pytest.mark.parametrize("layers", ARCHITECTURES)
def test_network_outputs_and_gradients_match_floating_point(layers):
    network, predictor, codes = make_network(layers)
    rng, parameters = np.random.default_rng(1), network.parameters
    outputs, inputs = network.forward(codes)
    # A sum near 0 may round to either sign, so both sides use the same masks.
    masks = [values > 0 for values in inputs]
    expected = compute_float_outputs(predictor, parameters, codes, masks)
    # Quantizing a layer's weights to 63 values changes its sums by about 4%.
    assert (outputs - expected).std() < 0.04 * (len(inputs) + 1) ** 0.5 * expected.std()

    output_gradients = rng.normal(size=outputs.shape)
    for _ in inputs:  # each pass calibrates the gradient scale of one more layer
        network.update_scales(network.backward(codes, inputs, output_gradients, rng))
    results = [
        network.backward(codes, inputs, output_gradients, rng) for _ in range(50)
    ]
    for index, parameter in enumerate(parameters):
        gradient = np.mean([result.gradients[index] for result in results], axis=0)
        assert gradient.shape == parameter.shape
        # With fixed masks, the outputs are linear in each parameter array.
        for step in (np.sign(gradient), *rng.normal(size=(3, *gradient.shape))):
            moved = [p + step if i == index else p for i, p in enumerate(parameters)]
            change = compute_float_outputs(predictor, moved, codes, masks) - expected
            assert (gradient * step).sum() == pytest.approx(
                (change * output_gradients).sum(),
                rel=0.03,
                abs=0.15 * float(np.linalg.norm(gradient)),
            )


@pytest.mark.parametrize("layers", ARCHITECTURES)
def test_an_exported_predictor_has_the_outputs_of_its_network(layers):
    network, _, codes = make_network(layers)
    scales = np.array([1, 0.1, 5])
    outputs, _ = kernels.Network(network.export_predictor(codes, scales)).forward(codes)
    assert_allclose(outputs, network.forward(codes)[0][:, :3] * scales, rtol=1e-6)


def test_importance_sampling_prefers_large_gradients_and_is_unbiased():
    rng = np.random.default_rng(0)
    gradients = np.geomspace(0.01, 1, 64)[:, None]
    frequencies, mean_weights = np.zeros((2, 64))
    for _ in range(2000):
        indices, weights = sample_by_importance(gradients, 0.5, rng)
        assert len(indices) == 32
        np.add.at(frequencies, indices, 1 / 2000)
        np.add.at(mean_weights, indices, weights[:, 0] / 2000)
    assert frequencies[0] < 0.1 and 0.95 < frequencies[-1] < 1.1
    # Each mean weight is a count of independent draws, divided by its expectation.
    assert (np.abs(mean_weights - 1) < 4 / np.sqrt(2000 * frequencies)).all()
