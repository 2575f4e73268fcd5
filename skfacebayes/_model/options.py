"""The options of one search, which every stage receives."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._kernels import kernels
from .views import ViewSelection

if TYPE_CHECKING:
    from .stages import CalibrationStage, Overlap


@dataclass(kw_only=True)
class SearchOptions:
    """The caller's arguments, completed by `FaceModel.make_options`."""

    threshold: float
    views: ViewSelection
    min_size: float  # of the sliding windows
    min_reported_size: float  # the cascade may correct a box to below `min_size`
    max_size: float
    max_tilt: float
    exhaustive: bool
    workers: int
    cascade_margin: float  # is subtracted from the thresholds of the cascade
    duplicate_overlap: Overlap | None  # replaces that of the last NMS
    downscale_factor: int = 1  # of the image; scores refer to the original sizes

    # The properties of the model that several stages read.
    yaws: np.ndarray
    aspect: float
    relaxation_weight: float
    max_relaxation_ratio: float
    bypasses_cascade: bool  # whether every window reaches the scoring stage
    calibration: CalibrationStage | None  # None while the model is in training

    @cached_property
    def relaxation(self) -> kernels.ThresholdRelaxation:
        """The decrease of the cascade's thresholds, as a function of a box's size."""
        return kernels.ThresholdRelaxation(
            self.min_size, self.relaxation_weight, self.max_relaxation_ratio
        )

    def adjust_threshold(self, threshold: float | None) -> float:
        """Return the effective threshold of a sliding-window or cascade stage."""
        if threshold is None or (self.exhaustive and not self.bypasses_cascade):
            return -np.inf
        return threshold - self.cascade_margin
