"""Stages that reject candidates before the final classifier scores them."""

from typing import Annotated

import numpy as np

from ..._geometry.rotated_boxes import CANDIDATE, N_CORRECTIONS, concatenate_records
from ..._image.pyramid import Pyramid
from ..._kernels import kernels
from ..._utils.validation import require
from ..options import SearchOptions
from ..predictor import Predictor
from ..schema import Range
from .base import Stage


class CascadeStage(Stage, kind="cascade"):
    """Update each candidate's cascade score and view, and reject low scores.

    Attributes
    ----------
    predictor : Predictor
        It has an output for each view and, with `corrects_box`, four more: the shift
        down and right in sizes, and the change in log size and in tilt (radians).
    threshold : float, optional
        The cascade score that a candidate must exceed. Without one, all pass.
    carry : float
        The cascade score becomes `carry` times itself, plus the best view's output.
    corrects_box : bool
        Whether the corrections are applied to the candidates that pass.
    max_correction : float
        The limit on the magnitude of each correction.
    rejects_other_views : bool
        Whether a candidate is rejected if its best view is unlike the requested ones.
    """

    is_pointwise = True

    predictor: Predictor
    threshold: float | None
    carry: Annotated[float, Range(0, 1)]
    corrects_box: bool
    max_correction: Annotated[float, Range(0, 1)]
    rejects_other_views: bool

    def check_context(self, n_views: int, available: set[str]) -> None:
        expected = n_views + N_CORRECTIONS * self.corrects_box
        require(
            self.predictor.n_outputs == expected,
            f"`predictor` must have {expected} outputs",
        )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (self.predictor,)

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        bypassing, views = None, options.views
        if options.bypasses_cascade:
            bypassing = candidates.compress(candidates["support"] == 0)
            candidates = candidates.compress(candidates["support"] > 0)
        accepted = kernels.apply_cascade_stage(
            candidates,
            self.predictor.predict(pyramid, candidates["box"]),
            views.selected,
            views.plausible if self.rejects_other_views else views.unrestricted,
            options.relaxation,
            threshold=options.adjust_threshold(self.threshold),
            carry=self.carry,
            corrects_box=self.corrects_box,
            max_correction=self.max_correction,
        )
        if bypassing is None:
            return accepted
        return concatenate_records([accepted, bypassing], CANDIDATE)


class BoxLimitStage(Stage, kind="box_limit"):
    """Reject candidates that corrections moved out of the size range or the image.

    Attributes
    ----------
    size_tolerance : float
        A size that exceeds a limit by less than this ratio is clipped to the limit.
    edge_margin : float
        The distance, in sizes, that a box's centre may lie outside the image.
    """

    size_tolerance: Annotated[float, Range(1.01, 2)]
    edge_margin: Annotated[float, Range(0, 1)]

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        return kernels.clip_to_limits(
            candidates,
            pyramid.shapes,
            min_size=options.min_reported_size,
            max_size=options.max_size,
            size_tolerance=self.size_tolerance,
            edge_margin=self.edge_margin,
        )
