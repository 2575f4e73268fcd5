"""The stage that combines a candidate's features into the log-odds of a face."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np

from ..._image.pyramid import Pyramid
from ..._kernels import kernels
from ..options import SearchOptions
from ..schema import Range
from .base import Stage


class CalibrationStage(Stage, kind="calibration"):
    """Compute the score: a weighted sum of features, plus an offset.

    Attributes
    ----------
    log_ratio_weight, cascade_weight : float
        The weights of the log-ratio and of the cascade score.
    support_weight : float
        The weight of ``log(1 + support)``.
    size_weight, size_cap : float
        The weight of ``log(min(size, size_cap))``. Small windows are numerous and
        ambiguous, so size counts for as long as it adds detail.
    undersize_weight : float, optional
        The weight of ``log(min(size / min_size, 1))``. The cascade detects some faces
        below the searched sizes. With this weight, a search without an explicit
        `min_size` lowers their scores instead of rejecting them.
    offset : float
    max_log_ratio_excess : float, optional
        The log-ratio is limited to the cascade score plus this. That bounds the score
        before the scoring stage runs.
    """

    requires = frozenset({"log_ratio"})
    provides = frozenset({"score"})

    log_ratio_weight: float
    cascade_weight: float
    support_weight: float
    size_weight: float
    size_cap: Annotated[float, Range(1)]
    undersize_weight: Annotated[float | None, Range(0)] = None
    offset: float = 0.0
    max_log_ratio_excess: Annotated[float | None, Range(0)] = None

    def compute_scores(
        self, candidates: np.ndarray, options: SearchOptions, increase: float = 0
    ) -> np.ndarray:
        """Return the scores that log-ratios higher by `increase` would have."""
        factor = options.downscale_factor
        if factor != 1:
            candidates = candidates.copy()
            candidates["box"]["size"] *= factor
        min_size = options.min_size * factor
        return kernels.compute_calibrated_scores(candidates, self, min_size, increase)

    def prune_by_score_bound(
        self, candidates: np.ndarray, options: SearchOptions
    ) -> np.ndarray:
        """Return the candidates that some log-ratio would raise to the threshold."""
        if self.max_log_ratio_excess is None:
            return candidates
        bounds = self.compute_scores(candidates, options, np.inf)
        return candidates.compress(bounds >= options.threshold)

    def rescale(self, slope: float, intercept: float) -> Self:
        """Return the stage whose scores are ``slope * score + intercept``."""
        weights = {
            spec.name: slope * value
            for spec in self.field_specs
            if spec.name.endswith("_weight") and (value := getattr(self, spec.name))
        }
        return replace(self, **weights, offset=intercept + slope * self.offset)

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        candidates["score"] = self.compute_scores(candidates, options)
        return candidates
