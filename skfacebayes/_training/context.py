"""The state that all training steps share, and the sampling of their windows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._geometry.rotated_boxes import mirror_left_facing
from .._image.pyramid import Pyramid
from .._model.predictor import Predictor, Windows
from .._utils.validation import require
from .augmentation import Augmentation, Jitter
from .basis import Architecture
from .dataset import BackgroundSet, Dataset, FaceSet
from .progress import Progress

POSITIVE_FRACTION = 0.4  # of a batch
_PROPOSAL_JITTER = Jitter(shift=0.02, scale=0.04, tilt=3)


@dataclass(frozen=True, kw_only=True)
class PredictorConfig:
    """The architecture of a predictor, and the distribution of its training windows."""

    architecture: Architecture
    jitter: Jitter  # of a window on an annotated face
    proposal_jitter: Jitter = _PROPOSAL_JITTER  # of a mined one
    augmentation: Augmentation | None = None
    n_negatives: int = 0  # to mine


def sample_systematically(
    weights: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `n` shuffled indices, each as nearly as possible as often as weighted."""
    ends = weights.cumsum()
    indices = ends.searchsorted((np.arange(n) + rng.random()) * (ends[-1] / n))
    return rng.permutation(indices.clip(0, len(weights) - 1))


def encode_augmented(
    predictor: Predictor,
    sources: list[tuple[Pyramid, np.ndarray]],
    augmentation: Augmentation | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the codes of the windows of each pair of a pyramid and its boxes."""
    if augmentation is None:
        return np.vstack([predictor.encode(*source) for source in sources])
    batches = [
        predictor.sample_windows(
            pyramid, boxes, augmentation.sample_limits(len(boxes), rng)
        )
        for pyramid, boxes in sources
    ]
    luma, chroma = zip(*batches, strict=True)
    windows = Windows(np.vstack(luma), np.vstack(chroma) if predictor.colour else None)
    return predictor.encode_windows(augmentation.apply(predictor, windows, rng))


def make_view_targets(yaws: np.ndarray, views: np.ndarray, n: int) -> np.ndarray:
    """Return the (n, n_views + 1) mask of correct classes; the last is background.

    The first windows are faces with `yaws`. Any view is correct for a yaw of NaN.
    """
    distances = np.nan_to_num(np.abs(yaws[:, None] - views))
    targets = np.zeros((n, len(views) + 1), np.float32)
    targets[: len(yaws), :-1] = distances == distances.min(axis=1, keepdims=True)
    targets[len(yaws) :, -1] = 1
    return targets


@dataclass(frozen=True, kw_only=True)
class TrainingContext:
    """The data, settings and resources of one call of `fit_model`."""

    dataset: Dataset
    faces: FaceSet  # those of `dataset`, or the paper's variations of them
    backgrounds: BackgroundSet  # likewise
    yaws: np.ndarray  # of the model's views
    min_size: float
    mirror: bool
    rng: np.random.Generator
    workers: int
    progress: Progress

    @cached_property
    def face_weights(self) -> np.ndarray:
        """Sampling weights, which are low for faces too small to differ from blobs."""
        sizes = self.faces.heights / self.min_size
        return ((sizes - 0.5) * 2).clip(0.05, 1) ** 1.5

    def sample_face_boxes(self, jitter: Jitter, face_right: bool = False) -> np.ndarray:
        """Return enough boxes on faces to fit a basis and a quantizer."""
        indices = sample_systematically(self.face_weights, 2048, self.rng)
        return self.faces.sample_windows(
            indices, jitter, self.rng, mirror=self.mirror, face_right=face_right
        ).boxes

    def sample_negatives(
        self, n: int, backgrounds: BackgroundSet | None = None
    ) -> np.ndarray:
        """Return up to `n` random boxes, by default from the training backgrounds."""
        boxes = (backgrounds or self.backgrounds).sample_boxes(
            n, 0.9 * self.min_size, self.dataset.aspect, self.rng
        )
        require(len(boxes), "`nonfaces` must have background outside their boxes")
        return boxes

    def jitter_proposals(
        self,
        boxes: np.ndarray,
        config: PredictorConfig,
        rng: np.random.Generator,
        yaws: np.ndarray | None = None,
    ) -> np.ndarray:
        """Mirror and jitter mined `boxes` in place. Given `yaws`, none looks left."""
        signs = rng.choice((-1, 1) if self.mirror else (1,), len(boxes))
        mirror_left_facing(
            boxes, signs if yaws is None else np.where(yaws, yaws, signs)
        )
        config.proposal_jitter.apply(boxes, rng)
        return boxes

    def encode_batch(
        self,
        predictor: Predictor,
        config: PredictorConfig,
        positives: np.ndarray,
        negatives: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the augmented codes of the boxes `positives`, then `negatives`."""
        sources = [
            (self.faces.pyramid, positives),
            (self.backgrounds.pyramid, negatives),
        ]
        return encode_augmented(predictor, sources, config.augmentation, rng)
