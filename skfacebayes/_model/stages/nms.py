"""Non-maximum suppression (NMS)."""

import math
from typing import Annotated, Literal

import numpy as np

from ..._image.pyramid import Pyramid
from ..._kernels import kernels
from ..._utils.validation import require
from ..options import SearchOptions
from ..schema import Range, Record
from .base import Stage


class Overlap(Record):
    """The condition under which a box suppresses another of 1/16 to 4 times its size.

    Attributes
    ----------
    iou_threshold, iom_threshold : float
        The intersection over the union, or over the smaller area, exceeds this.
    max_tilt : float
        The tilts also differ by at most this many degrees.
    """

    iou_threshold: Annotated[float, Range(0.01, 1)]
    iom_threshold: Annotated[float, Range(0.01, 1)]
    max_tilt: Annotated[float, Range(0, 180)]

    def assign_clusters(self, boxes: np.ndarray, aspect: float) -> np.ndarray:
        """Return the index of the box that suppresses each box, or its own index.

        `boxes` is sorted by descending score.
        """
        max_tilt = math.radians(self.max_tilt)
        return kernels.assign_clusters(
            boxes, aspect, self.iou_threshold, self.iom_threshold, max_tilt
        )


class NmsStage(Stage, kind="nms"):
    """Merge each cluster of overlapping candidates into its best one.

    The support of the result is the weighted sum of its members' support.

    Attributes
    ----------
    rank_by : {"cascade_score", "log_ratio"}
        The field that ranks the candidates.
    overlap : Overlap
    temperature : float
        The difference from the best score at which a member's weight is 1/e.
    averages_boxes : bool
        Whether the result moves to the weighted mean box of its members.
    """

    rank_by: Literal["cascade_score", "log_ratio"]
    overlap: Overlap
    temperature: Annotated[float, Range(1e-3)]
    averages_boxes: bool

    def check_context(self, n_views: int, available: set[str]) -> None:
        require(
            self.rank_by in available,
            f"it must follow a stage that computes `{self.rank_by}`",
        )

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        if len(candidates) < 2:
            return candidates
        candidates = kernels.sort_descending(candidates, candidates[self.rank_by])
        clusters = self.overlap.assign_clusters(candidates["box"], options.aspect)
        scores = candidates[self.rank_by]
        return kernels.merge_clusters(
            candidates, scores, clusters, self.temperature, self.averages_boxes
        )


class DuplicateSuppressionStage(Stage, kind="duplicate_suppression"):
    """Keep the best candidate of each face if it reaches the search's threshold.

    The result is sorted by descending score.

    Attributes
    ----------
    overlap : Overlap
    """

    requires = frozenset({"score"})

    overlap: Overlap

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        candidates = candidates.compress(candidates["score"] >= options.threshold)
        if len(candidates) < 2:
            return candidates
        candidates = kernels.sort_descending(candidates, candidates["score"])
        overlap = options.duplicate_overlap or self.overlap
        clusters = overlap.assign_clusters(candidates["box"], options.aspect)
        return candidates.compress(clusters == np.arange(len(candidates)))
