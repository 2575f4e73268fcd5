"""Quantization-aware training of a convolutional predictor: parameters and gradients.

The forward pass uses the integer kernels of detection, so the predictor learns to
tolerate their rounding.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._kernels import kernels
from .._model.convolutional import N_BRIGHTNESS_CODES, ConvolutionalPredictor, Layer
from .._model.predictor import N_CHROMA_CODES
from .basis import make_zero_layer

_MAX_ENTRY = 127
_TARGET_SATURATION = 3e-4  # the fraction of a layer's inputs at their maximum
_WEIGHT_CLIP = 4  # in multiples of a layer's root mean square
_TARGET_GRADIENT = 2.5  # the mean magnitude of quantized gradients


class LayerConfig(NamedTuple):
    """The shape of a layer. Without a `kernel_size`, it is fully connected."""

    n_channels: int
    kernel_size: int | None = None
    stride: int = 1


class BackwardResult(NamedTuple):
    """The gradients of a batch, and the statistics that quantization adapts to."""

    gradients: list[np.ndarray]  # of each parameter
    saturation: list[float]  # of each layer's inputs
    gradient_magnitudes: list[float]  # the mean at each layer's inputs


def _make_zero_layers(
    shape: tuple[int, ...], configs: Sequence[LayerConfig]
) -> tuple[Layer, ...]:
    layers = []
    for n_channels, kernel_size, stride in configs:
        kernel = [min(kernel_size or length, length) for length in shape[:2]]
        layers.append(make_zero_layer((*kernel, shape[2], n_channels), stride))
        shape = layers[-1].compute_output_shape(shape)
    return tuple(layers)


def _initialize_entries(
    predictor: ConvolutionalPredictor, rng: np.random.Generator
) -> np.ndarray:
    """Make each table a random linear function of the bins that its codes encode."""
    coder, entries = predictor.coder, np.zeros(predictor.entries.shape, np.float32)
    parts: list[tuple[Any, float]] = [
        (coder.n_bins, 0.45 / (1 + i) ** 0.5) for i in range(len(coder.members))
    ]
    parts += [([N_BRIGHTNESS_CODES], 0.6), *[([N_CHROMA_CODES - 1], 0.5)] * 2]
    for table, (n_bins, std) in zip(entries, parts, strict=False):
        bins = np.indices(tuple(n_bins)).reshape(len(n_bins), -1).T
        values = ((bins + 0.5) / n_bins - 0.5) * 3.5
        table[: len(values)] = values @ rng.normal(
            0, std, (len(n_bins), table.shape[1])
        )
    return entries


class Network:
    """The tables and layers of a predictor in training.

    Attributes
    ----------
    parameters : list of float32 arrays
        The tables, then the weights and the bias of each layer.
    """

    def __init__(
        self,
        predictor: ConvolutionalPredictor,
        hidden_layers: Sequence[LayerConfig],
        n_outputs: int,
        rng: np.random.Generator,
    ) -> None:
        block = kernels.CHANNEL_BLOCK
        output_layer = LayerConfig(-(-n_outputs // block) * block)
        layers = _make_zero_layers(predictor.shapes[0], (*hidden_layers, output_layer))
        self._predictor = replace(predictor, layers=layers)
        self._kernel = kernels.Network(self._predictor)
        self._backward_kernels = list(map(kernels.BackwardWeights, self._kernel.layers))
        self.parameters = [_initialize_entries(predictor, rng)]
        for layer in layers:
            shape = layer.weights[..., 0].size, len(layer.bias)
            std = np.sqrt(2 / shape[0]) * (0.1 if layer is layers[-1] else 1)
            weights = rng.normal(0, std, shape).astype(np.float32)
            self.parameters += [weights, np.zeros(shape[1], np.float32)]

        # The real value of one integer step, for each layer.
        input_scales = np.full(len(layers), 6 / kernels.MAX_ACTIVATION)
        self._input_scales = np.append(input_scales, 1)
        self._weight_scales = np.ones(len(layers))
        self._gradient_scales = np.full(len(layers), 1e-3)
        self._quantized: list[Any] = [None] * len(layers)
        for depth in range(len(layers)):
            self.quantize_layer(depth)

    def quantize_layer(self, depth: int) -> None:
        """Copy a layer's parameters to the kernels. Layer 0 includes the tables."""
        input_scale = float(self._input_scales[depth])
        if depth == 0:
            entries, limit = self.parameters[0], _MAX_ENTRY * input_scale
            entries.clip(-limit, limit, out=entries)
            self._kernel.tables[:] = np.rint(entries / input_scale)
        weights, bias = self.parameters[2 * depth + 1 : 2 * depth + 3]
        limit = _WEIGHT_CLIP * float(np.linalg.norm(weights)) / weights.size**0.5
        if depth == len(self._quantized) - 1:  # the outputs differ in scale
            limit = float(np.abs(weights).max())
        self._weight_scales[depth] = scale = limit / kernels.MAX_LAYER_WEIGHT
        weights.clip(-limit, limit, out=weights)
        gain = scale * input_scale / self._input_scales[depth + 1]
        self._quantized[depth] = quantized = (
            np.rint(weights * (1 / scale)).astype(np.int8),
            np.rint(bias / (scale * input_scale)).astype(np.int32),
            np.full(len(bias), gain, np.float32),
        )
        self._kernel.layers[depth].set_parameters(*quantized)
        self._backward_kernels[depth].set_weights(quantized[0])

    def forward(self, codes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the outputs, and the inputs of each layer."""
        return self._kernel.forward(codes)

    def backward(
        self,
        codes: np.ndarray,
        inputs: list[np.ndarray],
        output_gradient: np.ndarray,
        rng: np.random.Generator,
    ) -> BackwardResult:
        """Backpropagate in bytes, with stochastic rounding."""
        zero_point = kernels.GRADIENT_ZERO_POINT
        scale = float(np.abs(output_gradient).max() + 1e-9) / (zero_point - 1)
        noise = rng.random(output_gradient.shape)
        gradient = (output_gradient / scale + noise + zero_point).astype(np.uint8)
        result = BackwardResult([], [], [])
        for depth in reversed(range(len(inputs))):
            kernel, values = self._backward_kernels[depth], inputs[depth]
            result.gradients[:0] = kernel.compute_gradients(
                values, gradient, scale, self._input_scales[depth]
            )
            product_scale = scale * self._weight_scales[depth]
            scale = float(self._gradient_scales[depth])
            dither = rng.random(sum(values.shape), np.float32)
            gradient, magnitude = kernel.backpropagate(
                values, gradient, product_scale / scale, dither
            )
            result.gradient_magnitudes.insert(0, magnitude * scale)
            is_saturated = values[::16] == kernels.MAX_ACTIVATION
            result.saturation.insert(
                0, np.count_nonzero(is_saturated) / is_saturated.size
            )
        sums = kernels.aligned_zeros(self.parameters[0].shape, np.float32)
        gradient = gradient.reshape(len(codes), -1, sums.shape[2])
        kernels.accumulate_table_gradients(codes, gradient, sums)
        result.gradients.insert(0, sums * scale)
        return result

    def update_scales(self, result: BackwardResult) -> None:
        """Adapt the quantization to a batch. Every layer must then be requantized."""
        excess = np.log(np.array(result.saturation) / _TARGET_SATURATION + 0.3)
        self._input_scales[:-1] *= np.exp(0.005 * excess)
        magnitudes = np.array(result.gradient_magnitudes)
        self._gradient_scales = magnitudes / _TARGET_GRADIENT + 1e-12

    def export_predictor(
        self, face_codes: np.ndarray, output_scales: np.ndarray
    ) -> ConvolutionalPredictor:
        """Return the predictor, with its first outputs multiplied by `output_scales`.

        `face_codes` is a sample of positives, for the mean gradients.
        """
        pairs = zip(self._predictor.layers, self._quantized, strict=True)
        *layers, last = (
            replace(layer, weights=w.reshape(layer.weights.shape), bias=bias, gain=gain)
            for layer, (w, bias, gain) in pairs
        )
        n = len(output_scales)
        last = replace(
            last,
            weights=last.weights[..., :n].copy(),
            bias=last.bias[:n],
            gain=(last.gain[:n] * output_scales).astype(np.float32),
        )
        entries = self._kernel.tables.copy()
        predictor = replace(self._predictor, entries=entries, layers=(*layers, last))
        gradients = [
            predictor.compute_input_gradients(sums, 0) * (sums > 0)
            for sums in map(predictor.sum_table_rows, face_codes)
        ]
        mean = np.mean(gradients, axis=0).astype(np.float32)
        return replace(predictor, mean_gradients=mean)
