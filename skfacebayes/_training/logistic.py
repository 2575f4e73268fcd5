"""Training the tables of an additive predictor by logistic regression.

Counting treats subregions as independent, and so overcounts correlated evidence.
Optimizing the same entries jointly rejects far more background.
"""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._geometry.rotated_boxes import ROTATED_BOX, concatenate_records
from .._kernels import kernels
from .._model.additive import NO_TABLE, AdditivePredictor, Tables
from .._model.stages.sliding_window import MAX_ENTRY
from .._utils.parallel import map_ordered
from .basis import initialize_additive
from .context import (
    POSITIVE_FRACTION,
    PredictorConfig,
    TrainingContext,
    make_view_targets,
    sample_systematically,
)

_BATCH_SIZE = 2048
_LEARNING_RATE = 0.9
_TYPICAL_MAX_ENTRY = 31  # finer quantization gains nothing, and compresses less


@dataclass(frozen=True, kw_only=True)
class AdditiveConfig(PredictorConfig):
    """The training of an additive predictor."""

    n_windows: int  # to train on, with repeats
    dropout: float


def _sample_batch(
    context: TrainingContext,
    predictor: AdditivePredictor,
    config: AdditiveConfig,
    yaws: np.ndarray,
    negatives: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes and the targets of a batch."""
    n_positives = int(_BATCH_SIZE * POSITIVE_FRACTION)
    faces = sample_systematically(context.face_weights, n_positives, rng)
    indices = np.sort(rng.integers(len(negatives), size=_BATCH_SIZE - n_positives))
    positives = context.faces.sample_windows(
        faces, config.jitter, rng, mirror=context.mirror
    )
    boxes = context.jitter_proposals(negatives.take(indices), config, rng)
    codes = context.encode_batch(predictor, config, positives.boxes, boxes, rng)
    return codes, make_view_targets(positives.yaws, yaws, _BATCH_SIZE)


def _optimize_entries(
    context: TrainingContext,
    predictor: AdditivePredictor,
    config: AdditiveConfig,
    yaws: np.ndarray,
    negatives: np.ndarray,
) -> np.ndarray:
    """Return the (n_cells, n_codes, len(yaws)) real entries that AdaGrad reaches."""
    cells, n_codes, rng = predictor.tables.cells, predictor.n_codes, context.rng
    offsets, n_cells = cells[predictor.tables.used] * np.int32(n_codes), cells.max() + 1
    shape = n_cells * n_codes, kernels.get_weight_row_width(len(yaws))
    weights = kernels.aligned_zeros(shape, np.float32)
    weights[:, -1] = 4  # the initial accumulator, so that rare codes take small steps
    mask = (rng.random(2**16 + len(offsets)) >= config.dropout).astype(np.uint8)
    n_batches = max(config.n_windows // _BATCH_SIZE, 8)
    sample = partial(_sample_batch, context, predictor, config, yaws, negatives)
    batches = map_ordered(sample, rng.spawn(n_batches), context.workers)
    with closing(batches):
        for step, (codes, targets) in enumerate(batches):
            kernels.update_table_weights(
                weights,
                codes,
                predictor.used_columns,
                offsets,
                targets,
                order=rng.permutation(_BATCH_SIZE),
                dropout_mask=mask,
                mask_offsets=rng.integers(2**16, size=_BATCH_SIZE),
                keep_probability=1 - config.dropout,
                learning_rate=_LEARNING_RATE
                * (1 - step / n_batches)
                / np.sqrt(len(offsets)),
            )
            context.progress.advance(1 / n_batches)
    return weights[:, : len(yaws)].reshape(n_cells, n_codes, len(yaws))


def _set_entries(
    predictor: AdditivePredictor, entries: np.ndarray
) -> AdditivePredictor:
    """Quantize real `entries` to signed bytes."""
    largest = np.quantile(np.abs(entries), 0.9999, axis=(0, 1)).astype(float)
    scale = largest / _TYPICAL_MAX_ENTRY + 1e-8
    tables = Tables(
        cells=predictor.tables.cells,
        entries=np.rint(entries / scale).clip(-127, 127).astype(np.int8),
        scale=scale,
        bias=np.zeros_like(scale),
    )
    return replace(predictor, tables=tables)


def _set_unsigned_entries(
    predictor: AdditivePredictor, entries: np.ndarray
) -> AdditivePredictor:
    """Quantize real `entries` to the five bits of the sliding-window kernel."""
    cells, ranges = predictor.tables.cells, np.ptp(entries, axis=1)
    scale = float(np.quantile(ranges, 0.99)) / MAX_ENTRY + 1e-8
    zero_points = entries.min(axis=1, keepdims=True)
    zero_points += (ranges[:, None] - scale * MAX_ENTRY).clip(0) / 2
    rounded = np.rint((entries - zero_points) / scale).clip(0, MAX_ENTRY)
    tables = Tables(
        cells=cells,
        entries=rounded.astype(np.int8),
        scale=np.full(entries.shape[2], scale),
        bias=zero_points[cells[predictor.tables.used], 0].sum(axis=0, dtype=float),
    )
    return replace(predictor, tables=tables)


def _prune_tables(
    predictor: AdditivePredictor, entries: np.ndarray, codes: np.ndarray, n: int
) -> AdditivePredictor:
    """Keep the `n` tables whose entries have the largest variance over `codes`."""
    tables = predictor.tables
    terms = entries[tables.cells[tables.used], codes[:, predictor.used_columns]]
    kept = np.sort(np.argsort(-terms.var(axis=0).sum(axis=1), kind="stable")[:n])
    cells = np.full_like(tables.cells, NO_TABLE)
    cells.flat[np.flatnonzero(tables.used)[kept]] = np.arange(len(kept))
    return replace(predictor, tables=replace(tables, cells=cells))


def train_additive(
    context: TrainingContext, config: AdditiveConfig, negatives: np.ndarray
) -> AdditivePredictor:
    """Train a predictor with an output for each view."""
    boxes = context.sample_face_boxes(config.jitter)
    predictor = initialize_additive(config.architecture, context.faces.pyramid, boxes)
    entries = _optimize_entries(context, predictor, config, context.yaws, negatives)
    return _set_entries(predictor, entries)


def train_sliding_window(
    context: TrainingContext, config: AdditiveConfig, yaws: np.ndarray, n_tables: int
) -> AdditivePredictor:
    """Train on random negatives, then on hard ones, then with only `n_tables`."""
    context.progress.start_step("sliding window", 3)
    boxes = context.sample_face_boxes(config.jitter)
    predictor = initialize_additive(config.architecture, context.faces.pyramid, boxes)
    short = replace(config, n_windows=config.n_windows // 3)
    easy = context.sample_negatives(config.n_windows // 4)
    entries = _optimize_entries(context, predictor, short, yaws, easy)
    bootstrap = _set_entries(predictor, entries)

    def select_hardest(boxes: np.ndarray) -> np.ndarray:
        scores = bootstrap.predict(context.backgrounds.pyramid, boxes).max(axis=1)
        return boxes.compress(scores >= np.quantile(scores, 0.93))

    pools = (context.sample_negatives(len(easy)) for _ in range(12))
    hard = map_ordered(select_hardest, pools, context.workers)
    negatives = concatenate_records([easy[::10], *hard], ROTATED_BOX)
    entries = _optimize_entries(context, predictor, short, yaws, negatives)
    codes, _ = _sample_batch(context, predictor, config, yaws, negatives, context.rng)
    predictor = _prune_tables(predictor, entries, codes, n_tables)
    entries = _optimize_entries(context, predictor, config, yaws, negatives)
    return _set_unsigned_entries(predictor, entries)
