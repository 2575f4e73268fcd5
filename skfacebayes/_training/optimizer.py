"""Optimizing a convolutional predictor: Muon for hidden weights, Adam for the rest.

Muon (Jordan et al., 2024) orthogonalizes the momentum of a weight matrix.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels import kernels
from .._model.convolutional import ConvolutionalPredictor
from .basis import convert_to_fft, initialize_convolutional
from .context import TrainingContext, sample_systematically
from .network import BackwardResult, Network
from .tasks import ConvolutionalConfig, LossGradient, Task

_MOMENTUM = 0.92
_TABLE_LEARNING_RATE = 0.015
_ADAM_LEARNING_RATE = 0.003
_WARMUP_STEPS = 50
_DECAY_FRACTION = 0.8  # of the steps, over which the learning rate decreases to 0
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_N_SHARDS = 2  # of each batch; fixed, so that sums do not depend on `workers`
_RESAMPLING_INTERVAL = 200_000  # in windows


def orthogonalize_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return a matrix with the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    # The iteration needs only the small Gram matrix.
    gram, (a, b, c) = matrix @ matrix.T, _NEWTON_SCHULZ
    product = identity = np.eye(len(gram), dtype=np.float32)
    for _ in range(5):
        factor = a * identity + b * gram + c * (gram @ gram)
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix


class Optimizer:
    """The state of `n_steps` updates. Threads may update different parameters."""

    def __init__(
        self, parameters: list[np.ndarray], n_steps: int, config: ConvolutionalConfig
    ) -> None:
        self._parameters, self._n_steps, self._config = parameters, n_steps, config
        self._means = [np.zeros_like(array) for array in parameters]
        self._squares = [np.zeros_like(array) for array in parameters]

    def update_parameter(self, index: int, gradient: np.ndarray, step: int) -> None:
        values, mean = self._parameters[index], self._means[index]
        decay = (1 - step / self._n_steps) / _DECAY_FRACTION
        schedule = min((step + 1) / _WARMUP_STEPS, 1, decay)
        if index % 2 and index < len(self._parameters) - 2:  # hidden weights
            mean *= _MOMENTUM
            mean += gradient
            rate = schedule * self._config.learning_rate
            values *= 1 - rate * self._config.weight_decay
            values -= rate * orthogonalize_matrix(gradient + _MOMENTUM * mean)
        else:
            squares = self._squares[index]
            mean += 0.1 * (gradient - mean)
            squares += 0.01 * (gradient * gradient - squares)
            rate = schedule * (_ADAM_LEARNING_RATE if index else _TABLE_LEARNING_RATE)
            if not index:
                values *= 1 - rate * self._config.weight_decay
            rate *= (1 - 0.99 ** (step + 1)) ** 0.5
            values -= rate * mean / (np.sqrt(squares) + 1e-7)


class _Shard(NamedTuple):
    examples: np.ndarray
    codes: np.ndarray
    compute_gradient: LossGradient
    rng: np.random.Generator


def sample_by_importance(
    gradient: np.ndarray, fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a `fraction` of the rows by their norm, with weights that avoid bias."""
    multiple = kernels.BACKWARD_BATCH_SIZE
    n = max(round(fraction * len(gradient) / multiple), 1) * multiple
    weights = np.linalg.norm(gradient, axis=1) + 1e-6
    for _ in range(4):  # cap the weights, so that few rows are sampled twice
        weights = np.minimum(weights, weights.sum() / n)
    indices = sample_systematically(weights, n, rng)
    return indices, weights.sum() / n / weights[indices, None]


def train_convolutional(
    context: TrainingContext, config: ConvolutionalConfig, task: Task
) -> ConvolutionalPredictor:
    """Train a predictor on `task`."""
    rng, boxes = context.rng, context.sample_face_boxes(config.jitter)
    predictor = initialize_convolutional(
        config.architecture, config.n_table_channels, context.faces.pyramid, boxes
    )
    network = Network(predictor, config.hidden_layers, task.n_outputs, rng)
    shard_size = config.batch_size // _N_SHARDS
    n_steps = max(config.n_windows // config.batch_size, 1)
    optimizer = Optimizer(network.parameters, n_steps, config)
    period = max(min(_RESAMPLING_INTERVAL // config.batch_size, n_steps // 16), 1)
    # The largest layers are updated first, so that threads finish together.
    depths = np.argsort([-array.size for array in network.parameters[1::2]]).tolist()

    def iter_examples() -> Iterator[tuple[np.ndarray, np.random.Generator]]:
        while True:
            for examples in task.sample_examples(period * _N_SHARDS, shard_size, rng):
                yield examples, rng.spawn(1)[0]

    def make_shard(examples: np.ndarray, rng: np.random.Generator) -> _Shard:
        return _Shard(examples, *task.make_batch(predictor, examples, rng), rng)

    def run_shard(shard: Future[_Shard]) -> tuple[BackwardResult, np.ndarray]:
        _, codes, compute_gradient, rng = shard.result()
        outputs, inputs = network.forward(codes)
        gradient = compute_gradient(outputs)
        rows, weights = sample_by_importance(gradient, config.backward_fraction, rng)
        inputs = [values.take(rows, axis=0) for values in inputs]
        result = network.backward(codes[rows], inputs, gradient[rows] * weights, rng)
        return result, gradient

    def update_layer(
        results: tuple[BackwardResult, ...], step: int, depth: int
    ) -> None:
        for index in range(0 if depth == 0 else 2 * depth + 1, 2 * depth + 3):
            first, *others = (result.gradients[index] for result in results)
            optimizer.update_parameter(index, sum(others, first), step)
        network.quantize_layer(depth)

    with ThreadPoolExecutor(min(context.workers, _N_SHARDS)) as pool:
        shards = (pool.submit(make_shard, *job) for job in iter_examples())
        next_batch = [next(shards), next(shards)]
        for step in range(n_steps):
            batch, passes = next_batch, pool.map(run_shard, next_batch)
            # A thread that would be idle prepares a shard of the next batch.
            next_batch = [next(shards)]
            results, gradients = zip(*passes, strict=True)
            network.update_scales(results[0])
            updates = pool.map(partial(update_layer, results, step), depths)
            next_batch.append(next(shards))
            for shard, gradient in zip(batch, gradients, strict=True):
                task.record_errors(shard.result().examples, gradient)
            list(updates)
            context.progress.advance(1 / n_steps)

    (examples,) = task.sample_examples(1, shard_size, rng)
    codes, _ = task.make_batch(predictor, examples, rng)
    face_codes = codes[: int(shard_size * task.positive_fraction)]
    predictor = network.export_predictor(face_codes, task.output_scales)
    return convert_to_fft(predictor) if config.architecture.fft else predictor
