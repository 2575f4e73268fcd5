"""The default recipe, in one size for few objects and one for thousands."""

import math
from dataclasses import replace

import numpy as np

from ..._model.model import MIN_FACE_SIZE
from ..._model.stages import (
    BoxLimitStage,
    CalibrationStage,
    DuplicateSuppressionStage,
    NmsStage,
    Overlap,
    WindowSpacing,
)
from ..augmentation import Augmentation, Jitter
from ..dataset import Dataset
from ..logistic import AdditiveConfig
from ..network import LayerConfig
from ..stages import (
    BoxRegressionConfig,
    CascadeConfig,
    LandmarkConfig,
    NmsConfig,
    Recipe,
    RepeatedCascadeConfig,
    RescoringConfig,
    ScoringConfig,
    SlidingWindowConfig,
)
from ..tasks import ConvolutionalConfig
from .architectures import make_block_architecture, make_sliding_architecture

_MIN_LARGE_DATASET = 5000  # objects
_AUGMENTATION = Augmentation(
    truncation=0.07,
    tight_crop=0.03,
    occlusion=0.08,
    lighting=0.35,
    blur=0.1,
    noise=0.1,
    greyscale=0.15,
    tint=0.02,
    hue_rotation=0.08,
)


def make_default_recipe(dataset: Dataset) -> Recipe:
    is_large = len(dataset.faces) >= _MIN_LARGE_DATASET
    return make_large_recipe(dataset) if is_large else make_small_recipe(dataset)


def _choose_min_size(dataset: Dataset, limit: float) -> float:
    return float(np.clip(0.75 * np.median(dataset.faces.heights), MIN_FACE_SIZE, limit))


def _make_nms(iou_threshold: float) -> NmsStage:
    return NmsStage(
        rank_by="cascade_score",
        overlap=Overlap(iou_threshold=iou_threshold, iom_threshold=1.0, max_tilt=45.0),
        temperature=2.0,
        averages_boxes=True,
    )


def _make_duplicate_suppression(iom_threshold: float) -> DuplicateSuppressionStage:
    overlap = Overlap(iou_threshold=0.25, iom_threshold=iom_threshold, max_tilt=180.0)
    return DuplicateSuppressionStage(overlap=overlap)


def _make_landmark_configs(
    dataset: Dataset, n_windows: int, n_iterations: int
) -> list[LandmarkConfig]:
    """Return one configuration if `dataset` has landmarks, or else none."""
    if not len(dataset.mean_shape):
        return []
    predictor = ConvolutionalConfig(
        architecture=make_block_architecture(
            dataset, face_height=44, window_side=52, block_side=4
        ),
        jitter=Jitter(shift=0.03, scale=0.06, tilt=6, doubled_fraction=0.2),
        augmentation=replace(
            _AUGMENTATION, truncation=0.03, tight_crop=0.02, greyscale=0.25
        ),
        hidden_layers=(
            LayerConfig(32, kernel_size=2),
            LayerConfig(64, kernel_size=2, stride=2),
            LayerConfig(64, kernel_size=3),
            LayerConfig(128),
        ),
        n_windows=n_windows,
        batch_size=256,
        backward_fraction=1,
    )
    return [LandmarkConfig(predictor=predictor, n_iterations=n_iterations)]


def _make_box_configs(dataset: Dataset, n_windows: int) -> list[BoxRegressionConfig]:
    """Return one configuration if `dataset` has tight boxes, or else none."""
    if np.isnan(dataset.faces.tight_boxes).all():
        return []
    predictor = ConvolutionalConfig(
        architecture=make_block_architecture(
            dataset, face_height=32, window_side=48, block_side=4, border_blocks=1
        ),
        jitter=Jitter(
            shift=0.05, scale=0.1, tilt=8, stretch=0.05, doubled_fraction=0.1
        ),
        augmentation=replace(
            _AUGMENTATION, truncation=0.03, tight_crop=0.02, occlusion=0.03
        ),
        hidden_layers=(
            LayerConfig(32, kernel_size=2),
            LayerConfig(64, kernel_size=2, stride=2),
            *[LayerConfig(64, kernel_size=2)] * 2,
            LayerConfig(128),
        ),
        n_windows=n_windows,
        batch_size=256,
        backward_fraction=1,
    )
    return [BoxRegressionConfig(predictor=predictor)]


def make_small_recipe(dataset: Dataset) -> Recipe:
    """Return dense windows and narrow layers, which train in seconds.

    Few examples cannot train accurate box corrections, so NMS follows the classifier.
    """
    faces = dataset.faces
    n_windows = 45_000 + 130 * len(faces)
    n_views = len(set(np.nan_to_num(np.abs(faces.yaws))))
    tilts = np.abs(np.angle(np.exp(1j * faces.boxes["tilt"]), deg=True))
    augmentation = replace(_AUGMENTATION, truncation=0.04, tight_crop=0, occlusion=0.04)
    sliding = AdditiveConfig(
        architecture=make_sliding_architecture(dataset, face_height=11, window_side=15),
        jitter=Jitter(shift=0.035, scale=0.07, tilt=9),
        augmentation=replace(augmentation, lighting=0.2),
        n_windows=n_windows,
        dropout=0.1,
    )
    cascade = ConvolutionalConfig(
        architecture=make_block_architecture(
            dataset, face_height=15, window_side=21, block_side=3
        ),
        jitter=Jitter(shift=0.05, scale=0.1, tilt=9),
        augmentation=augmentation,
        hidden_layers=(LayerConfig(32, kernel_size=2), LayerConfig(32)),
        n_negatives=n_windows // 2,
        n_windows=n_views * n_windows,  # no other stage distinguishes the views
        batch_size=256,
    )
    classifier = replace(
        cascade,
        architecture=make_block_architecture(
            dataset, face_height=24, window_side=32, block_side=4, fft=True
        ),
        jitter=Jitter(shift=0.035, scale=0.07, tilt=6),
        hidden_layers=(LayerConfig(32, kernel_size=2), LayerConfig(64)),
        n_windows=2 * n_windows,
    )
    spacing = WindowSpacing(
        scale_step=2 ** (1 / 3),
        first_step=0.4,
        oblique_step=0.0,
        tilt_step=30,
        max_size_ratio=1.1,
        max_image_ratio=1.6,
    )
    return Recipe(
        stages=(
            SlidingWindowConfig(
                predictor=sliding, max_tables=256, spacing=spacing, pass_rate=0.015
            ),
            CascadeConfig(predictor=cascade, pass_rate=0.1, rejects_other_views=True),
            BoxLimitStage(size_tolerance=spacing.scale_step, edge_margin=0.125),
            ScoringConfig(predictor=classifier),
            replace(_make_nms(0.5), rank_by="log_ratio"),
            CalibrationStage(
                log_ratio_weight=1.0,
                cascade_weight=0.4,
                support_weight=0.3,
                size_weight=2.0,
                size_cap=96.0,
            ),
            _make_duplicate_suppression(0.7),
            *_make_landmark_configs(dataset, n_windows, n_iterations=2),
            *_make_box_configs(dataset, n_windows),
        ),
        settings={
            "min_size": _choose_min_size(dataset, 24),
            "max_size": math.inf,
            "max_tilt": round(np.quantile(tilts, 0.9)),
        },
        score_offset=1.0,  # a few examples vary less than new objects do
    )


def make_large_recipe(dataset: Dataset) -> Recipe:
    """Return the recipe of the bundled model: ever deeper predictors on fewer windows.

    The upright sliding window tolerates tilt. For equal training time, many small
    kernels classify better than few large ones. The cascade sees the context of a
    face, so the final classifier spends its resolution on the face itself.
    """
    n = min(len(dataset.faces), 80_000)
    augmentation = replace(_AUGMENTATION, overexposure=0.03)
    sliding = AdditiveConfig(
        architecture=make_sliding_architecture(dataset, face_height=6, window_side=12),
        jitter=Jitter(shift=0.04, scale=0.11, tilt=13, uniform_tilt_fraction=0.2),
        augmentation=replace(
            augmentation, truncation=0.04, occlusion=0.04, lighting=0.2
        ),
        n_windows=30 * n,
        dropout=0,
    )
    coarse = ConvolutionalConfig(
        architecture=make_block_architecture(
            dataset, face_height=12, window_side=16, block_side=4, border_blocks=1
        ),
        jitter=Jitter(shift=0.09, scale=0.18, tilt=13, uniform_tilt_fraction=0.2),
        augmentation=augmentation,
        hidden_layers=(LayerConfig(32, kernel_size=2), LayerConfig(64)),
        n_negatives=50 * n,
        n_windows=260 * n,
        proposal_probability=0.85,
        batch_size=1024,
        learning_rate=0.012,
        correction_weight=0.1,
    )
    medium = replace(
        coarse,
        architecture=make_block_architecture(
            dataset, face_height=19, window_side=28, block_side=4, border_blocks=1
        ),
        jitter=Jitter(
            shift=0.065,
            scale=0.11,
            tilt=11,
            doubled_fraction=0.1,
            uniform_tilt_fraction=0.1,
        ),
        hidden_layers=(
            LayerConfig(32, kernel_size=2),
            LayerConfig(64, kernel_size=2, stride=2),
            LayerConfig(64, kernel_size=2),
            LayerConfig(96),
        ),
        n_negatives=40 * n,
        n_windows=280 * n,
        batch_size=768,
    )
    fine = ConvolutionalConfig(
        architecture=make_block_architecture(
            dataset, face_height=21, window_side=33, block_side=3, border_blocks=3
        ),
        jitter=Jitter(
            shift=0.045,
            scale=0.08,
            tilt=8,
            doubled_fraction=0.12,
            uniform_tilt_fraction=0.03,
        ),
        augmentation=augmentation,
        hidden_layers=(
            LayerConfig(32, kernel_size=2),
            LayerConfig(64, kernel_size=2, stride=2),
            *[LayerConfig(64, kernel_size=2)] * 2,
            LayerConfig(96),
        ),
        n_negatives=18 * n,
        n_windows=280 * n,
        proposal_probability=0.85,
        batch_size=640,
    )
    classifier = ConvolutionalConfig(
        architecture=make_block_architecture(
            dataset,
            face_height=48,
            window_side=48,
            block_side=4,
            border_blocks=1,
            fft=True,
        ),
        jitter=Jitter(shift=0.035, scale=0.065, tilt=6, doubled_fraction=0.15),
        proposal_jitter=Jitter(shift=0.03, scale=0.07, tilt=7, stretch=0.1),
        augmentation=replace(
            augmentation, tight_crop=0.04, context_swap=0.12, lighting=0.3
        ),
        hidden_layers=(
            *[LayerConfig(64, kernel_size=2)] * 2,
            LayerConfig(96, kernel_size=2, stride=2),
            *[LayerConfig(96, kernel_size=2)] * 3,
            LayerConfig(128),
        ),
        n_negatives=13 * n,
        n_windows=310 * n,
        proposal_probability=0.85,
        positive_fraction=0.28,
        max_error=0.25,
        batch_size=1216,
        learning_rate=0.02,
    )
    spacing = WindowSpacing(
        scale_step=2**0.5,
        first_step=0.6,
        oblique_step=0.0,
        tilt_step=90,
        max_size_ratio=1.25,
        max_image_ratio=2.0,
    )
    return Recipe(
        stages=(
            SlidingWindowConfig(
                predictor=sliding,
                max_tables=256,
                spacing=spacing,
                peaks_only=True,
                pass_rate=0.055,
                threshold_margin=-0.1,
            ),
            CascadeConfig(
                predictor=coarse, carry=0.3, pass_rate=0.18, threshold_margin=0.3
            ),
            CascadeConfig(
                predictor=medium, carry=0.3, pass_rate=0.175, threshold_margin=0.3
            ),
            NmsConfig(_make_nms(0.55), mining_iou_threshold=0.62),
            CascadeConfig(
                predictor=fine,
                carry=0.4,
                rejects_other_views=True,
                pass_rate=0.36,
                threshold_margin=0.6,
            ),
            NmsConfig(_make_nms(0.7), mining_iou_threshold=0.7),
            RepeatedCascadeConfig(carry=0.7),
            _make_nms(0.7),
            BoxLimitStage(size_tolerance=1.15, edge_margin=0.125),
            ScoringConfig(predictor=classifier, prunes_by_score_bound=True),
            CalibrationStage(
                log_ratio_weight=1.0,
                cascade_weight=0.35,
                support_weight=1.0,
                size_weight=1.8,
                size_cap=48.0,
                undersize_weight=15.0,
                max_log_ratio_excess=4.0,
            ),
            RescoringConfig(zoom=1.2, confident_log_ratio=2.0, max_increase=1.5),
            _make_duplicate_suppression(0.85),
            # The cascade aligns boxes well enough for one iteration.
            *_make_landmark_configs(dataset, 50 * n, n_iterations=1),
            *_make_box_configs(dataset, 50 * n),
        ),
        settings={
            "min_size": _choose_min_size(dataset, 20),
            "max_size": math.inf,
            "max_tilt": 45,
            "threshold_relaxation": 0.6,
        },
        mining_settings={"threshold_relaxation": 1.0, "max_relaxation_ratio": 2.5},
    )
