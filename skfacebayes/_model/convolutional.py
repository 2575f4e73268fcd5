"""The predictor that passes its sums of table rows through convolutional layers."""

import math
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._image.pyramid import Pyramid
from .._kernels import kernels
from .._utils.parallel import map_batches
from .._utils.validation import check_number, require
from .predictor import N_CHROMA_CODES, Evidence, Predictor, Windows
from .projection import CosineProjector
from .schema import Array, Range, Record

N_BRIGHTNESS_CODES = 60
MAX_CHANNELS = 512
MAX_ACTIVATIONS = 2**17  # of one window in one layer, so that sums fit in 32 bits
MAX_PRODUCTS = 2**27  # of one window in all layers
_INTEGRATION_STEPS = 16
_BRIGHTNESS_FLOOR = 2  # in grey levels; smaller deviations are mostly noise
_BATCH_PIXELS = 2**17  # a larger batch would not fit in the cache


class Layer(Record):
    """A quantized convolution without padding.

    Attributes
    ----------
    weights : (kernel_rows, kernel_cols, n_inputs, n_outputs) int8 array
        From -31 to 31.
    stride : int
    bias : (n_outputs,) int32 array
    gain : (n_outputs,) float32 array
        An output is ``gain * (bias + weighted sum)``. In every layer but the last, it
        is then rounded and clipped to 0..127.
    """

    weights: Annotated[np.ndarray, Array(np.int8, 4)]
    stride: Annotated[int, Range(1, 16)]
    bias: Annotated[np.ndarray, Array(np.int32, 1)]
    gain: Annotated[np.ndarray, Array(np.float32, 1)]

    def validate(self) -> None:
        n_inputs, n_outputs = self.weights.shape[2:]
        max_weight = int(np.abs(self.weights, dtype=np.int16).max())
        check_number("abs(weights).max()", max_weight, 0, kernels.MAX_LAYER_WEIGHT)
        check_number("weights.shape[3]", n_outputs, 1, MAX_CHANNELS)
        require(
            len(self.bias) == len(self.gain) == n_outputs,
            "`bias` and `gain` must have an item for each output channel",
        )
        require(
            n_inputs % kernels.CHANNEL_BLOCK == 0,
            f"`weights.shape[2]` must be a multiple of {kernels.CHANNEL_BLOCK}",
        )

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the rows, columns and channels for an input of `shape`."""
        rows, cols, n_inputs, n_outputs = self.weights.shape
        require(
            n_inputs == shape[2] and rows <= shape[0] and cols <= shape[1],
            f"`weights` of shape {self.weights.shape} must fit the input {shape}",
        )
        step = self.stride
        return (shape[0] - rows) // step + 1, (shape[1] - cols) // step + 1, n_outputs

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs for one window, before rounding and clipping."""
        patches = sliding_window_view(inputs, self.weights.shape[:3])
        patches = patches[:: self.stride, :: self.stride, 0]
        return (np.tensordot(patches, self.weights, 3) + self.bias) * self.gain

    def backpropagate(self, gradient: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return the gradient at an input of `shape`, from that at the output."""
        result = np.zeros(shape)
        rows, cols = gradient.shape[:2]
        for row, col in np.ndindex(self.weights.shape[:2]):
            taps = result[row :: self.stride, col :: self.stride][:rows, :cols]
            taps += (gradient * self.gain) @ self.weights[row, col].T
        return result


class ConvolutionalPredictor(Predictor, kind="convolutional"):
    """Sum a table row for each code of a block, and apply layers to the sums.

    The subregions are blocks that tile the window. The last filter of `basis` sums a
    block, which gives one more code, from 0 to 59: its brightness relative to the
    window. With `fft`, each filter is a multiple of a DCT basis function.

    Attributes
    ----------
    border_blocks : int
        The width of the context border in blocks. Its samples are two pixels apart,
        because the surroundings of a face need less detail than the face.
    entries : (n_parts, n_codes, n_channels) int8 array
        The rows for the codes of a block are summed, and clipped to 0..127.
    layers : tuple of Layer
        The last one has an output of 1x1, whose channels are the predictor's outputs.
    mean_gradients : (n_rows, n_cols, n_channels) float32 array
        The gradient of the first output at the sums, averaged over faces. Only
        `~skfacebayes.inspection.position_distribution` reads it.
    """

    border_blocks: Annotated[int, Range(0)]
    entries: Annotated[np.ndarray, Array(np.int8, 3)]
    layers: tuple[Layer, ...]
    mean_gradients: Annotated[np.ndarray, Array(np.float32, 3)]

    def validate(self) -> None:
        super().validate()
        require(
            self.stride == self.basis.shape[1]
            and not any(length % self.stride for length in self.window),
            "the blocks of a convolutional predictor must tile its window",
        )
        max_border = (min(self.positions) - 1) // 2
        check_number("border_blocks", self.border_blocks, 0, max_border)
        require(
            len(self.basis) == len(self.coder.edges) + 1,
            "`basis` must contain the coder's filters, and one for the brightness",
        )
        n_parts, n_codes, n_channels = self.entries.shape
        min_codes = max(self.coder.n_codes, N_BRIGHTNESS_CODES)
        require(n_parts == self.n_parts, f"`entries` must have {self.n_parts} parts")
        check_number("entries.shape[1]", n_codes, min_codes, 256)
        check_number("entries.shape[2]", n_channels, 1, MAX_CHANNELS)
        check_number("len(layers)", len(self.layers), 1, kernels.MAX_LAYERS)
        require(self.shapes[-1][:2] == (1, 1), "the last layer's output must be 1x1")
        require(
            max(map(math.prod, self.shapes)) <= MAX_ACTIVATIONS,
            f"a window has at most {MAX_ACTIVATIONS} activations in each layer",
        )
        outputs = zip(self.layers, self.shapes[1:], strict=True)
        require(
            sum(layer.weights.size * rows * cols for layer, (rows, cols, _) in outputs)
            <= MAX_PRODUCTS,
            f"a window takes at most {MAX_PRODUCTS} multiplications",
        )
        require(
            self.mean_gradients.shape == self.shapes[0],
            f"`mean_gradients` must have the shape {self.shapes[0]}",
        )

    @property
    def border(self) -> int:
        return self.border_blocks * self.stride

    @property
    def n_parts(self) -> int:
        return len(self.coder.members) + (3 if self.colour else 1)

    @property
    def n_codes(self) -> int:
        return self.entries.shape[1]

    @property
    def n_outputs(self) -> int:
        return self.shapes[-1][2]

    @cached_property
    def n_blocks(self) -> int:
        return self.positions[0] * self.positions[1]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The rows, columns and channels of the table sums, then of each layer."""
        shapes: list[tuple[int, ...]] = [(*self.positions, self.entries.shape[2])]
        for layer in self.layers:
            shapes.append(layer.compute_output_shape(shapes[-1]))
        return shapes

    @cached_property
    def projector(self) -> Any:
        if self.fft:
            return CosineProjector(self.basis)
        return kernels.DirectProjector(self)

    @property
    def _brightness_floor(self) -> int:
        return _BRIGHTNESS_FLOOR * self.stride**2

    @cached_property
    def _scorer(self) -> kernels.BlockScorer:
        return kernels.BlockScorer(
            self,
            None if self.fft else self.projector,
            self._chroma_sampler if self.colour else None,
            kernels.Network(self),
            self._brightness_floor,
        )

    def encode_windows(self, windows: Windows) -> np.ndarray:
        """Return (n_windows, n_parts, n) codes, with `n_blocks` padded to `n`."""
        luma, chroma = windows
        return kernels.encode_blocks(
            self.coder.kernel,
            self.projector.project_windows(luma),
            self.n_blocks,
            self._brightness_floor,
            None if chroma is None else chroma.reshape(-1, self.n_blocks),
        )

    def _predict_with_fft(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        luma = self._luma_sampler.sample(pyramid.kernel, boxes)
        coefficients = self.projector.project_windows(luma)
        return self._scorer.score(pyramid.kernel, boxes, coefficients)

    def predict(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        if not self.fft or not len(boxes):
            return self._scorer.score(pyramid.kernel, boxes)
        batch_size = _BATCH_PIXELS // (self.rows * self.cols)
        return map_batches(partial(self._predict_with_fft, pyramid), boxes, batch_size)

    def compute_code_map(self, pyramid: Pyramid, box: np.ndarray) -> np.ndarray:
        codes = self.encode(pyramid, box)[0, :, : self.n_blocks]
        return codes.reshape(-1, *self.positions)

    def compute_position_terms(self, part: int, code: int) -> np.ndarray:
        counts = [self.coder.n_codes] * len(self.coder.members)
        counts += [N_BRIGHTNESS_CODES, N_CHROMA_CODES - 1, N_CHROMA_CODES - 1]
        table = self.entries[part, : counts[part]].astype(float)
        return self.mean_gradients @ (self.entries[part, code] - table.mean(axis=0))

    def sum_table_rows(self, codes: np.ndarray) -> np.ndarray:
        """Return the input of the first layer for the codes of one window."""
        rows = self.entries[np.arange(self.n_parts)[:, None], codes[:, : self.n_blocks]]
        sums = rows.sum(axis=0, dtype=float).reshape(self.shapes[0])
        return sums.clip(0, kernels.MAX_ACTIVATION)

    def compute_input_gradients(self, sums: np.ndarray, output: int) -> np.ndarray:
        """Return the gradient of one output at the result of `sum_table_rows`."""
        limit, inputs = kernels.MAX_ACTIVATION, [sums]
        for layer in self.layers[:-1]:
            inputs.append(layer.forward(np.rint(inputs[-1]).clip(0, limit)))
        gradient = np.eye(self.n_outputs)[None, None, output]
        for layer, values in zip(self.layers[::-1], inputs[::-1], strict=True):
            input_gradient = layer.backpropagate(gradient, values.shape)
            gradient = input_gradient * ((values > 0) & (values < limit))
        return input_gradient

    def compute_evidence(
        self, pyramid: Pyramid, box: np.ndarray, output: int
    ) -> Evidence:
        """Attribute one output of one window to its blocks, by integrated gradients.

        The baseline has the window's mean sums in every block, and its output is
        shared equally. Plain gradients would vanish, since a clear face saturates.
        """
        sums = self.sum_table_rows(self.encode(pyramid, box)[0])
        deviations = sums - sums.mean(axis=(0, 1))
        steps = (np.arange(_INTEGRATION_STEPS) + 0.5) / _INTEGRATION_STEPS
        gradients = [
            self.compute_input_gradients(sums - step * deviations, output)
            for step in steps
        ]
        terms = (np.mean(gradients, axis=0) * deviations).sum(axis=2).ravel()
        terms += (self.predict(pyramid, box)[0, output] - terms.sum()) / len(terms)
        return Evidence(self.centres, self.sides, terms)
