"""The paper's classifier, estimated by counting (sections 4.11 and 5.2)."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage as ndi
from scipy import sparse

from .._geometry.rotated_boxes import (
    ROTATED_BOX,
    concatenate_records,
    mirror_left_facing,
)
from .._model.additive import AdditivePredictor, Tables
from .._model.stages import Classifier, ClassifierTerm, ScoringStage, Stage
from .._model.views import VIEW_YAWS
from .._utils.parallel import map_ordered
from .augmentation import Jitter
from .basis import Architecture, initialize_additive
from .context import TrainingContext
from .dataset import FaceSet
from .mining import mine_windows
from .stages import StageConfig, TrainingState
from .variations import vary_faces

ENTRY_SCALE = 1 / 12  # in natural logarithms
_CLUSTERING_DIMENSIONS = 24  # principal components
_BATCH_WINDOWS = 256
_BATCH_POINTS = 48  # so that their distances to all centres fit in the cache
_BATCH_FACES = 8
_PIXEL_VARIATIONS = 8  # of each face; the other variations are geometric


@dataclass(frozen=True, kw_only=True)
class CountingConfig(StageConfig):
    """The training of a `ScoringStage` whose tables are counted, as in the paper."""

    architectures: tuple[Architecture, ...]  # one for each resolution level
    jitter: Jitter
    view: str  # of every face, whatever its label
    n_cascade_variations: int  # in total, held in memory to train the earlier stages
    # The paper fixes these three values, and leaves the others open.
    n_variations: int = 120
    n_estimated_codes: int = 300_000
    n_clusters: int = 20_000
    appearance_prior: float = 3.0  # the pseudocount of each code in the rarer class
    position_prior: float = 8.0  # a pseudocount, spread over each code's positions
    position_sigma: float = 0.4  # smooths the positional distributions, in cells
    n_bootstrap_rounds: int = 3
    hard_fraction: float = 0.05  # of the negatives, which each round counts again
    hard_weight: int = 8

    def assign_view(self, faces: FaceSet) -> FaceSet:
        yaw = float(VIEW_YAWS[self.view])
        return replace(faces, yaws=np.where(faces.yaws < 0, -yaw, yaw))

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        faces, rng = self.assign_view(context.dataset.faces), context.rng
        n = min(len(faces) * self.n_variations // 4, 120_000)
        mined, yaws, _ = mine_windows(context, state.make_mining_model(), n)
        mirror_left_facing(mined, yaws)
        mined = mined.take(rng.permutation(len(mined))[:n])
        easy = context.sample_negatives(n // 8)
        negatives = concatenate_records([mined, easy], ROTATED_BOX)

        levels = []
        for number, architecture in enumerate(self.architectures, 1):
            context.progress.start_step(f"counting {number}", 2)
            levels.append(_count_level(context, self, architecture, faces, negatives))
        context.progress.start_step("hard negatives", self.n_bootstrap_rounds)
        for _ in range(self.n_bootstrap_rounds):
            _count_hard_negatives(context, self, levels, negatives)
            context.progress.advance(1)

        classifier = _make_classifier(levels)
        sample = negatives.take(rng.permutation(len(negatives))[:2000])
        pyramid = context.backgrounds.pyramid
        log_ratios = classifier.compute_log_ratios(pyramid, sample, context.workers)
        state.log_ratio_scale = 0.9 * float(log_ratios.std()) + 1
        return ScoringStage(classifier=classifier)


@dataclass(frozen=True)
class RescaledConfig(StageConfig):
    """A stage with one field that is given in units of the log-ratios' spread.

    Counted log-ratios grow with the number of subregions.
    """

    stage: Stage
    field_name: str

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        value = getattr(self.stage, self.field_name) * state.log_ratio_scale
        return replace(self.stage, **{self.field_name: value})


def count_codes(
    predictor: AdditivePredictor, batches: Iterable[np.ndarray]
) -> np.ndarray:
    """Return the histogram of the codes in `batches` of encoded windows."""
    counts = np.zeros(predictor.n_codes, np.int64)
    for codes in batches:
        np.add.at(counts, codes[:, predictor.used_columns].ravel(), 1)
    return counts


def _find_most_frequent(counts: np.ndarray, n: int) -> np.ndarray:
    """Return at most `n` codes that occurred, by descending count."""
    return np.argsort(-counts, kind="stable")[: min(n, np.count_nonzero(counts))]


def count_positions(
    predictor: AdditivePredictor, batches: Iterable[np.ndarray], codes: np.ndarray
) -> np.ndarray:
    """Return the (len(codes), n_cells) histogram of the positions of `codes`."""
    cells = predictor.tables.cells[predictor.tables.used]
    n_cells = cells.max() + 1
    offsets = np.full(predictor.n_codes, len(codes) * n_cells, np.int32)
    offsets[codes] = np.arange(len(codes)) * n_cells
    counts = np.zeros((len(codes) + 1) * n_cells, np.uint32)
    for batch in batches:
        indices = offsets[batch[:, predictor.used_columns]] + cells
        np.add.at(counts, indices.ravel(), np.uint32(1))
    return counts.reshape(-1, n_cells)[:-1]


def _compute_cluster_means(
    points: np.ndarray, labels: np.ndarray, weights: np.ndarray, n: int
) -> np.ndarray:
    fractions = weights / np.bincount(labels, weights)[labels]
    entries = fractions.astype(np.float32), (labels, np.arange(len(labels)))
    return sparse.csr_array(entries, shape=(n, len(labels))) @ points


def _cluster_points(
    points: np.ndarray, weights: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return labels from two iterations of weighted k-means."""
    if len(points) <= n:
        return np.arange(len(points))
    sample = points[rng.permutation(len(points))[:20_000]]
    sample -= sample.mean(axis=0)
    points = points @ np.linalg.eigh(sample.T @ sample)[1][:, -_CLUSTERING_DIMENSIONS:]
    # With a homogeneous coordinate, the nearest centre has the largest dot product.
    ones = np.ones((len(points), 1), np.float32)
    points = np.hstack([points - points.mean(axis=0), ones])
    probabilities = weights / weights.sum()
    centres = points[rng.choice(len(points), n, replace=False, p=probabilities)]
    batches = np.array_split(points, -(-len(points) // _BATCH_POINTS))
    for _ in range(2):
        centres[:, -1] = -0.5 * (centres[:, :-1] ** 2).sum(axis=1)
        labels = np.concatenate([(b @ centres.T).argmax(axis=1) for b in batches])
        is_used = np.bincount(labels, minlength=n) > 0
        centres[is_used] = _compute_cluster_means(points, labels, weights, n)[is_used]
    return labels


def _quantize_log_ratios(log_ratios: np.ndarray) -> np.ndarray:
    return np.rint(log_ratios / ENTRY_SCALE).clip(-127, 127).astype(np.int8)


def _estimate_appearance(
    face_counts: np.ndarray, nonface_counts: np.ndarray, prior: float
) -> np.ndarray:
    """Return log P(q1 | face) - log P(q1 | non-face), which is 0 for an unseen code."""
    n_faces, n_nonfaces = face_counts.sum(), nonface_counts.sum()
    floor = prior / min(n_faces, n_nonfaces)
    ratios = (face_counts / n_faces + floor) / (nonface_counts / n_nonfaces + floor)
    return _quantize_log_ratios(np.log(ratios))


def estimate_tables(
    cells: np.ndarray,
    face_counts: np.ndarray,
    nonface_counts: np.ndarray,
    position_counts: np.ndarray,
    config: CountingConfig,
    rng: np.random.Generator,
) -> Tables:
    """Return the terms of equation 15."""
    shape = -1, len(np.unique(cells[0, :, 0])), len(np.unique(cells[0, 0]))
    areas = np.bincount(cells.ravel()).astype(np.float32)

    # P(pos' | q1, face) over the uniform P(pos' | non-face), smoothed.
    ratios = position_counts.astype(np.float32) * (areas.sum() / areas)
    sigmas = 0, config.position_sigma, config.position_sigma
    ratios = ndi.gaussian_filter(ratios.reshape(shape), sigmas, mode="nearest")
    ratios = ratios.reshape(len(ratios), -1) + np.float32(config.position_prior)
    ratios /= (ratios @ (areas / areas.sum()))[:, None]

    codes = _find_most_frequent(face_counts, config.n_estimated_codes)
    weights = np.sqrt(face_counts[codes])
    labels = _cluster_points(np.sqrt(ratios), weights, config.n_clusters, rng)
    labels = np.unique(labels, return_inverse=True)[1]
    means = _compute_cluster_means(ratios, labels, weights, int(labels.max()) + 1)
    clusters = np.zeros(len(face_counts), np.uint16)  # cluster 0 is uniform
    clusters[codes] = labels + 1
    entries = np.pad(_quantize_log_ratios(np.log(means)), ((1, 0), (0, 0)))
    prior = config.appearance_prior
    return Tables(
        cells=cells,
        entries=np.ascontiguousarray(entries.T[..., None]),
        scale=np.full(1, ENTRY_SCALE),
        bias=np.zeros(1),
        clusters=clusters,
        appearance=_estimate_appearance(face_counts, nonface_counts, prior),
    )


@dataclass
class _CountedLevel:
    predictor: AdditivePredictor
    face_counts: np.ndarray
    nonface_counts: np.ndarray


def _make_classifier(levels: list[_CountedLevel]) -> Classifier:
    terms = (ClassifierTerm(predictor=level.predictor) for level in levels)
    return Classifier(terms=tuple(terms))


def _encode_variations(
    context: TrainingContext,
    config: CountingConfig,
    predictor: AdditivePredictor,
    faces: FaceSet,
    seed: int,
) -> Generator[np.ndarray]:
    """Yield the codes of every variation of `faces`, in batches."""
    n_boxes = max(config.n_variations // _PIXEL_VARIATIONS, 1)

    def encode_batch(job: tuple[int, np.random.Generator]) -> np.ndarray:
        start, rng = job
        indices = np.arange(start, min(start + _BATCH_FACES, len(faces)))
        batch = faces.take(indices.repeat(_PIXEL_VARIATIONS))
        varied = vary_faces(batch, context.backgrounds, rng, workers=1)
        indices = np.arange(len(varied)).repeat(n_boxes)
        windows = varied.sample_windows(
            indices, config.jitter, rng, mirror=context.mirror, face_right=True
        )
        return predictor.encode(varied.pyramid, windows.boxes)

    starts = range(0, len(faces), _BATCH_FACES)
    jobs = zip(starts, np.random.default_rng(seed).spawn(len(starts)), strict=True)
    for codes in map_ordered(encode_batch, jobs, context.workers):
        context.progress.advance(1 / len(starts))
        yield codes


def _count_negatives(
    context: TrainingContext, predictor: AdditivePredictor, boxes: np.ndarray
) -> np.ndarray:
    batches = np.array_split(boxes, -(-len(boxes) // _BATCH_WINDOWS))
    encode = partial(predictor.encode, context.backgrounds.pyramid)
    with closing(map_ordered(encode, batches, context.workers)) as encoded:
        return count_codes(predictor, encoded)


def _count_level(
    context: TrainingContext,
    config: CountingConfig,
    architecture: Architecture,
    faces: FaceSet,
    negatives: np.ndarray,
) -> _CountedLevel:
    boxes = context.sample_face_boxes(config.jitter, face_right=True)
    predictor = initialize_additive(architecture, context.faces.pyramid, boxes)
    # Two passes over the same variations, as only frequent codes have positions.
    seed = int(context.rng.integers(2**63))
    encode_faces = partial(_encode_variations, context, config, predictor, faces, seed)
    with closing(encode_faces()) as encoded:
        face_counts = count_codes(predictor, encoded)
    codes = _find_most_frequent(face_counts, config.n_estimated_codes)
    with closing(encode_faces()) as encoded:
        position_counts = count_positions(predictor, encoded, codes)
    counts = face_counts, _count_negatives(context, predictor, negatives)
    cells = predictor.tables.cells
    tables = estimate_tables(cells, *counts, position_counts, config, context.rng)
    return _CountedLevel(replace(predictor, tables=tables), *counts)


def _count_hard_negatives(
    context: TrainingContext,
    config: CountingConfig,
    levels: list[_CountedLevel],
    negatives: np.ndarray,
) -> None:
    """Count the highest-scoring `negatives` again, and update `levels` in place."""
    classifier, pyramid = _make_classifier(levels), context.backgrounds.pyramid
    log_ratios = classifier.compute_log_ratios(pyramid, negatives, context.workers)
    threshold = np.quantile(log_ratios, 1 - config.hard_fraction)
    hardest = negatives.compress(log_ratios >= threshold)
    for level in levels:
        counts = _count_negatives(context, level.predictor, hardest)
        level.nonface_counts += config.hard_weight * counts
        appearance = _estimate_appearance(
            level.face_counts, level.nonface_counts, config.appearance_prior
        )
        tables = replace(level.predictor.tables, appearance=appearance)
        level.predictor = replace(level.predictor, tables=tables)
