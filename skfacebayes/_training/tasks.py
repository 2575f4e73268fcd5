"""The training tasks of convolutional predictors: their batches and their losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import optimize

from .._geometry.rotated_boxes import (
    N_CORRECTIONS,
    as_complex,
    compute_corrections,
    encode_boxes,
    get_centres,
    snap_to_axes,
)
from .._model.predictor import Predictor
from .context import (
    POSITIVE_FRACTION,
    PredictorConfig,
    TrainingContext,
    encode_augmented,
    make_view_targets,
    sample_systematically,
)
from .dataset import FaceWindows
from .mining import MinedWindows
from .network import LayerConfig

_CORRECTION_SCALES = np.array([0.05, 0.05, 0.1, 0.15])  # errors of equal loss
_LANDMARK_SCALE = 0.05
_BOX_SCALES = np.array([0.05, 0.05, 0.1, 0.1])  # errors that cost a similar IoU

type LossGradient = Callable[[np.ndarray], np.ndarray]  # a function of the outputs


@dataclass(frozen=True, kw_only=True)
class ConvolutionalConfig(PredictorConfig):
    """The layers and the training of a convolutional predictor."""

    n_table_channels: int = 32
    hidden_layers: tuple[LayerConfig, ...]
    n_windows: int  # to train on, with repeats
    batch_size: int
    learning_rate: float = 0.018
    weight_decay: float = 0.04
    correction_weight: float = 0.25  # in the loss
    backward_fraction: float = 0.5  # of a batch, which is backpropagated
    proposal_probability: float = 0  # that a positive is a mined box
    positive_fraction: float = POSITIVE_FRACTION
    # Examples are sampled by their error up to this; larger ones are often label noise.
    max_error: float = 0.5


class Task(Protocol):
    """A source of batches, each with the gradient of its loss."""

    output_scales: np.ndarray  # of the outputs that the predictor keeps
    n_outputs: int  # including auxiliary ones
    positive_fraction: float  # of a batch, which starts with the positives

    def sample_examples(
        self, n_batches: int, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (n_batches, size) indices of examples."""

    def make_batch(
        self, predictor: Predictor, examples: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, LossGradient]:
        """Return the codes of `examples`, and the gradient of their loss."""

    def record_errors(self, examples: np.ndarray, gradient: np.ndarray) -> None:
        """Update the sampling weights after a forward pass."""


def _compute_correction_gradient(
    outputs: np.ndarray, windows: FaceWindows, has_tilt: np.ndarray
) -> np.ndarray:
    """Return the gradient of the Huber loss. An assumed tilt has a lower weight."""
    errors = outputs - windows.corrections / _CORRECTION_SCALES
    errors[~has_tilt, 3] *= 0.3
    return errors.clip(-1, 1)


class ClassificationTask:
    """Classify mined windows by view or as background, and regress corrections.

    Examples are sampled more often the larger their recent error. For the final
    classifier (`is_final`), all faces look right and share one output, and the
    corrections are only an auxiliary loss.
    """

    def __init__(
        self,
        context: TrainingContext,
        config: ConvolutionalConfig,
        mined: MinedWindows,
        *,
        is_final: bool,
    ) -> None:
        self._context, self._config, self._mined = context, config, mined
        self._is_final, self.positive_fraction = is_final, config.positive_fraction
        self._views = np.zeros(1) if is_final else context.yaws
        self.output_scales = np.ones(len(self._views))
        if not is_final:
            self.output_scales = np.append(self.output_scales, _CORRECTION_SCALES)
        self.n_outputs = len(self._views) + N_CORRECTIONS
        self._positive_errors = np.full(len(context.faces), 0.3)
        self._negative_errors = np.full(len(mined.negatives), 0.1)

    def sample_examples(
        self, n_batches: int, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        limit, n_positives = self._config.max_error, int(size * self.positive_fraction)
        positive_weights = 0.2 + self._positive_errors.clip(0, limit)
        classes = (
            (self._context.face_weights * positive_weights, n_positives),
            (0.04 + self._negative_errors.clip(0, limit), size - n_positives),
        )
        return np.hstack(
            [
                sample_systematically(weights, n_batches * n, rng).reshape(n_batches, n)
                for weights, n in classes
            ]
        )

    def _split_examples(self, examples: np.ndarray) -> list[np.ndarray]:
        return np.split(examples, [int(len(examples) * self.positive_fraction)])

    def _sample_positives(
        self, indices: np.ndarray, rng: np.random.Generator
    ) -> FaceWindows:
        """Mix jittered boxes with mined ones, whose errors are more realistic."""
        context, config, faces = self._context, self._config, self._context.faces
        windows = faces.sample_windows(
            indices,
            config.jitter,
            rng,
            mirror=context.mirror,
            face_right=self._is_final,
        )
        replaced, proposals = self._mined.positives.sample(
            indices, config.proposal_probability, rng
        )
        yaws = context.yaws[proposals["view"]] if self._is_final else None
        boxes = context.jitter_proposals(proposals["box"], config, rng, yaws)
        targets = indices[replaced]
        windows.boxes[replaced] = boxes
        windows.corrections[replaced] = compute_corrections(faces.boxes[targets], boxes)
        windows.yaws[replaced] = faces.yaws[targets] * np.sign(boxes["stretch"])
        return windows

    def make_batch(
        self, predictor: Predictor, examples: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, LossGradient]:
        context, config, mined = self._context, self._config, self._mined
        positives, negatives = self._split_examples(examples)
        windows = self._sample_positives(positives, rng)
        yaws = mined.negative_yaws[negatives] if self._is_final else None
        boxes = context.jitter_proposals(
            mined.negatives.take(negatives), config, rng, yaws
        )
        codes = context.encode_batch(predictor, config, windows.boxes, boxes, rng)
        targets = make_view_targets(windows.yaws, self._views, len(examples))
        n_views = len(self._views)

        def compute_gradient(outputs: np.ndarray) -> np.ndarray:
            odds = np.ones_like(targets)
            odds[:, :-1] = np.exp(outputs[:, :n_views].clip(-40, 40))
            correct_odds = odds * targets
            errors = odds / odds.sum(axis=1, keepdims=True)
            errors -= correct_odds / correct_odds.sum(axis=1, keepdims=True)
            gradient = np.zeros_like(outputs)
            gradient[:, :n_views] = errors[:, :-1]
            corrections = np.s_[: len(positives), n_views : self.n_outputs]
            gradient[corrections] = config.correction_weight * (
                _compute_correction_gradient(
                    outputs[corrections], windows, context.faces.has_tilt[positives]
                )
            )
            return gradient

        return codes, compute_gradient

    def record_errors(self, examples: np.ndarray, gradient: np.ndarray) -> None:
        errors = np.abs(gradient[:, : len(self._views)].sum(axis=1))
        for means, rate, indices, new in zip(
            (self._positive_errors, self._negative_errors),
            (0.3, 0.6),
            self._split_examples(examples),
            self._split_examples(errors),
            strict=True,
        ):
            means[indices] += rate * (new - means[indices])


def _find_mirror_permutation(mean_shape: np.ndarray) -> np.ndarray | None:
    """Return the landmark that each becomes in a mirror, if the shape is symmetric."""
    distances = np.abs(mean_shape[:, None] - mean_shape.conj())
    rows, permutation = optimize.linear_sum_assignment(distances)
    return permutation if distances[rows, permutation].max() < 0.15 else None


class LandmarkTask:
    """Regress the corrections and the landmarks of the faces that have landmarks."""

    positive_fraction = 1.0

    def __init__(self, context: TrainingContext, config: ConvolutionalConfig) -> None:
        faces, shape = context.faces, context.dataset.mean_shape
        self._faces = faces.take(np.isfinite(faces.landmarks).any(axis=1))
        self._config, self._mean_shape = config, shape
        self._permutation = _find_mirror_permutation(shape) if context.mirror else None
        scales = np.full(2 * len(shape), _LANDMARK_SCALE)
        self.output_scales = np.append(_CORRECTION_SCALES, scales)
        self.n_outputs = len(self.output_scales)

    def sample_examples(
        self, n_batches: int, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        # Annotations are accurate to about a pixel, which favours large faces.
        weights = np.minimum(self._faces.heights, 500)
        return sample_systematically(weights, n_batches * size, rng).reshape(-1, size)

    def make_batch(
        self, predictor: Predictor, examples: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, LossGradient]:
        faces, config = self._faces, self._config
        mirror = self._permutation is not None
        windows = faces.sample_windows(examples, config.jitter, rng, mirror=mirror)
        boxes, sources = windows.boxes, [(faces.pyramid, windows.boxes)]
        codes = encode_augmented(predictor, sources, config.augmentation, rng)
        points = faces.landmarks[examples] - as_complex(get_centres(boxes))[:, None]
        points *= (np.exp(-1j * boxes["tilt"]) / boxes["size"])[:, None]
        points.imag /= boxes["stretch"][:, None]
        if mirror:
            is_mirrored = boxes["stretch"] < 0
            points[is_mirrored] = points[is_mirrored][:, self._permutation]
        targets = (points - self._mean_shape).view(float) / _LANDMARK_SCALE

        def compute_gradient(outputs: np.ndarray) -> np.ndarray:
            gradient = np.zeros_like(outputs)
            gradient[:, :N_CORRECTIONS] = config.correction_weight * (
                _compute_correction_gradient(
                    outputs[:, :N_CORRECTIONS], windows, faces.has_tilt[examples]
                )
            )
            # Nearly the L1 loss, which is robust to inaccurate annotations.
            offsets = np.s_[:, N_CORRECTIONS : self.n_outputs]
            errors = np.nan_to_num(5 * (outputs[offsets] - targets))
            gradient[offsets] = errors.clip(-1, 1)
            return gradient

        return codes, compute_gradient

    def record_errors(self, examples: np.ndarray, gradient: np.ndarray) -> None:
        pass


class BoxRegressionTask:
    """Regress the tight boxes of the faces that have one."""

    positive_fraction = 1.0
    output_scales = _BOX_SCALES
    n_outputs = len(_BOX_SCALES)

    def __init__(self, context: TrainingContext, config: ConvolutionalConfig) -> None:
        self._context, self._config = context, config
        has_box = np.isfinite(context.faces.tight_boxes[:, 0])
        (self._indices,) = has_box.nonzero()

    def sample_examples(
        self, n_batches: int, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        weights = self._context.face_weights[self._indices]
        indices = sample_systematically(weights, n_batches * size, rng)
        return self._indices[indices].reshape(-1, size)

    def make_batch(
        self, predictor: Predictor, examples: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, LossGradient]:
        faces, config, mirror = self._context.faces, self._config, self._context.mirror
        windows = faces.sample_windows(
            examples, config.jitter, rng, mirror=mirror
        ).boxes
        snap_to_axes(windows)
        sources = [(faces.pyramid, windows)]
        codes = encode_augmented(predictor, sources, config.augmentation, rng)
        targets = encode_boxes(faces.tight_boxes[examples], windows) / _BOX_SCALES

        def compute_gradient(outputs: np.ndarray) -> np.ndarray:
            gradient = np.zeros_like(outputs)
            errors = outputs[:, : self.n_outputs] - targets
            gradient[:, : self.n_outputs] = (2 * errors).clip(-1, 1)  # Huber loss
            return gradient

        return codes, compute_gradient

    def record_errors(self, examples: np.ndarray, gradient: np.ndarray) -> None:
        pass
