"""The recipes of the paper's two models."""

from typing import Any

import numpy as np

from ..._model.coder import Coder
from ..._model.projection import Normalization
from ..._model.stages import (
    BoxLimitStage,
    CalibrationStage,
    DuplicateSuppressionStage,
    NmsStage,
    Overlap,
    WindowSpacing,
)
from ..._utils.validation import require
from ..augmentation import Jitter
from ..basis import Architecture, make_coder
from ..counting import CountingConfig, RescaledConfig
from ..dataset import Dataset
from ..logistic import AdditiveConfig
from ..stages import CascadeConfig, Recipe, SlidingWindowConfig, StageConfig
from .architectures import adapt_architecture, make_sliding_architecture

_SPACING = WindowSpacing(
    scale_step=3 ** (1 / 6),
    first_step=0.0,
    oblique_step=0.0,
    tilt_step=30,
    max_size_ratio=1.06,
    max_image_ratio=1.6,
)


def _make_cascade(dataset: Dataset) -> list[StageConfig]:
    """Return additive stages that reject windows without moving them off the grid."""
    dataset = dataset._replace(colour=False)
    n_windows = int(np.clip(400 * len(dataset.faces), 60_000, 3_000_000))
    sliding = AdditiveConfig(
        architecture=make_sliding_architecture(dataset, face_height=14, window_side=16),
        jitter=Jitter(shift=0.025, scale=0.06, tilt=6),
        n_windows=n_windows // 2,
        dropout=0,
    )
    # Each of six coefficients is negative, near zero or positive.
    coder = make_coder(
        [range(6)],
        (3,) * 6,
        local_energy_weight=8,
        window_energy_weight=8,
        energy_floor=32,
    )
    coarse, fine = (
        AdditiveConfig(
            architecture=adapt_architecture(
                dataset,
                face_height=face_height,
                window_side=face_height + 4,
                subregion_side=4,
                stride=2,
                coder=coder,
            ),
            jitter=sliding.jitter,
            n_windows=n_windows,
            n_negatives=n_windows // 6,
            dropout=0.1,
        )
        for face_height in (18, 28)
    )
    return [
        SlidingWindowConfig(
            predictor=sliding,
            max_tables=288,
            spacing=_SPACING,
            cascade_is_optional=True,
            pass_rate=0.01,
        ),
        CascadeConfig(predictor=coarse, pass_rate=0.1),
        CascadeConfig(predictor=fine, pass_rate=0.15, rejects_other_views=True),
    ]


def _make_recipe(
    dataset: Dataset,
    coder: Coder,
    normalization: Normalization,
    edge_scale: float,
    **counting_fields: Any,
) -> Recipe:
    """Return three counted resolution levels of a 64x64 window, after a cascade."""
    require(
        abs(dataset.aspect - 1) <= 0.05,
        f"the paper's recipes need square boxes, not the aspect {dataset.aspect:.2f}",
    )
    architectures = tuple(
        Architecture(
            rows=round(side),
            cols=round(side),
            face_height=side,
            subregion_side=16,
            stride=1,
            coder=coder,
            fft=True,
            normalization=normalization,
            pooling=max((round(side) - 15) / 16, 1),  # at most 16x16 positions
            edge_scale=edge_scale,
        )
        for side in (64 * (1 / 3), 64 * 3**-0.5, 64)
    )
    counting = CountingConfig(
        architectures=architectures,
        jitter=Jitter(shift=0.016, scale=0.04, tilt=4, stretch=0.03),
        n_cascade_variations=int(np.clip(16 * len(dataset.faces), 4000, 40_000)),
        **counting_fields,
    )
    nms = NmsStage(
        rank_by="log_ratio",
        overlap=Overlap(iou_threshold=0.5, iom_threshold=1.0, max_tilt=25.0),
        temperature=1.0,
        averages_boxes=False,
    )
    calibration = CalibrationStage(
        log_ratio_weight=1.0,
        cascade_weight=0.0,
        support_weight=1.5,
        size_weight=0.0,
        size_cap=96.0,
    )
    same_face = Overlap(iou_threshold=0.25, iom_threshold=0.75, max_tilt=180.0)
    return Recipe(
        stages=(
            *_make_cascade(dataset),
            BoxLimitStage(size_tolerance=_SPACING.scale_step, edge_margin=0.125),
            counting,
            RescaledConfig(nms, "temperature"),
            RescaledConfig(calibration, "support_weight"),
            DuplicateSuppressionStage(overlap=same_face),
        ),
        # The paper searches 17 sizes.
        settings={"min_size": 18, "max_size": 18 * 3 ** (16 / 6), "max_tilt": 0},
    )


def make_frontal_recipe(dataset: Dataset) -> Recipe:
    """Follow sections 4 and 5. These numbers of bins give 3,854,020 codes."""
    coder = make_coder(
        [range(12)],
        n_bins=(5, 7, 5, 4, 4, 4, 4, 4, 3, 3, 3, 3),
        groups=(0, 1, 2, 3, 4, 5, 6, 6, 7, 7, 8, 8),
        n_fixed_groups=1,
        n_selected_groups=5,
    )
    return _make_recipe(dataset, coder, "halves", edge_scale=0.6, view="frontal")


def make_profile_recipe(dataset: Dataset) -> Recipe:
    """Follow section 7: the intensity difference in 3 bins, and the largest 4 of 12."""
    coder = make_coder(
        [range(13)],
        n_bins=(3, *(2,) * 12),
        n_fixed_groups=1,
        n_selected_groups=4,
        encodes_largest=True,
    )
    # One cluster for every 15 codes, as section 4.11 has for frontal faces.
    return _make_recipe(
        dataset, coder, "neighbours", edge_scale=1, view="profile", n_clusters=6336
    )
