"""The final classifier (equation 15), and the stages that evaluate it."""

from functools import cached_property, partial
from typing import Annotated

import numpy as np

from ..._geometry.rotated_boxes import mirror_left_facing
from ..._image.pyramid import Pyramid
from ..._utils.parallel import map_batches
from ..._utils.validation import require
from ..options import SearchOptions
from ..predictor import Evidence, Predictor
from ..schema import Range, Record
from .base import Stage

# Larger jobs have less overhead, and smaller ones balance the threads better.
_MIN_JOB_WINDOWS, _MAX_JOB_WINDOWS, _N_JOBS = 12, 96, 8


class ClassifierTerm(Record):
    """One summand of a `Classifier`.

    Attributes
    ----------
    predictor : Predictor
        It has an output for each view that does not look left; other windows are
        mirrored.
    threshold : float, optional
        The value that the best view's partial sum must exceed after this term.
    """

    predictor: Predictor
    threshold: float | None = None


class Classifier(Record):
    """Sum the outputs of predictors. The best view's sum is the log-ratio.

    Attributes
    ----------
    terms : tuple of ClassifierTerm
    """

    terms: tuple[ClassifierTerm, ...]

    def validate(self) -> None:
        require(
            len({predictor.n_outputs for predictor in self.predictors}) == 1,
            "`terms` must have predictors, all with the same number of outputs",
        )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return tuple(term.predictor for term in self.terms)

    @cached_property
    def has_thresholds(self) -> bool:
        return any(term.threshold is not None for term in self.terms)

    def _sum_outputs(
        self, pyramid: Pyramid, boxes: np.ndarray, prune: bool
    ) -> np.ndarray:
        """Return the (n_boxes, n_views) sums, which are -inf if pruned."""
        sums = np.zeros((len(boxes), self.terms[0].predictor.n_outputs))
        is_active: np.ndarray | slice = slice(None)
        active_boxes = boxes
        for term in self.terms:
            if len(active_boxes):
                sums[is_active] += term.predictor.predict(pyramid, active_boxes)
            if prune and term.threshold is not None:
                is_active = sums.max(axis=1) > term.threshold
                sums[~is_active], active_boxes = -np.inf, boxes.compress(is_active)
        return sums

    def compute_log_ratios(
        self, pyramid: Pyramid, boxes: np.ndarray, workers: int, prune: bool = False
    ) -> np.ndarray:
        """Return the log-ratios. With `prune`, those below a threshold are -inf."""
        sum_outputs = partial(self._sum_outputs, pyramid, prune=prune)
        log_ratios = np.empty(len(boxes))
        for indices in pyramid.iter_tiles(boxes):
            batch = boxes[indices]
            job_size = min(
                max(len(batch) // _N_JOBS, _MIN_JOB_WINDOWS), _MAX_JOB_WINDOWS
            )
            sums = map_batches(sum_outputs, batch, job_size, workers)
            log_ratios[indices] = np.maximum.reduce(sums, axis=1)
        return log_ratios

    def compute_evidence(self, pyramid: Pyramid, box: np.ndarray) -> list[Evidence]:
        """Attribute the log-ratio of one window to the subregions of each term."""
        pyramid.load_tile_at(box)
        view = int(self._sum_outputs(pyramid, box, prune=False).argmax())
        return [p.compute_evidence(pyramid, box, view) for p in self.predictors]


class ScoringStage(Stage, kind="scoring"):
    """Compute each candidate's log-ratio.

    Attributes
    ----------
    classifier : Classifier
    prunes_by_score_bound : bool
        Whether a candidate is skipped if no log-ratio could raise its calibrated score
        to the search's threshold. The calibration stage must come next.
    """

    provides = frozenset({"log_ratio"})

    classifier: Classifier
    prunes_by_score_bound: bool = False

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return self.classifier.predictors

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        if self.prunes_by_score_bound:
            assert options.calibration
            candidates = options.calibration.prune_by_score_bound(candidates, options)
        boxes = candidates["box"]
        mirror_left_facing(boxes, options.yaws[candidates["view"]])
        prune = self.classifier.has_thresholds and not options.exhaustive
        candidates["log_ratio"] = log_ratios = self.classifier.compute_log_ratios(
            pyramid, boxes, options.workers, prune
        )
        return candidates.compress(log_ratios > -np.inf) if prune else candidates


class RescoringStage(Stage, kind="rescoring"):
    """Score low-confidence candidates again, in a window of another size.

    The score then follows the mean of the two log-ratios, which depends less on the
    framing. `Face.log_ratio` remains the first.

    Attributes
    ----------
    classifier : Classifier
    zoom : float
        The size of the second window, relative to the first.
    confident_log_ratio : float
        Candidates with at least this log-ratio are not rescored.
    max_increase : float
        The mean is limited to the first log-ratio plus this, so that candidates which
        cannot reach the search's threshold are skipped.
    """

    requires = frozenset({"score"})

    classifier: Classifier
    zoom: Annotated[float, Range(0.5, 2)]
    confident_log_ratio: float
    max_increase: Annotated[float, Range(0)]

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return self.classifier.predictors

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        assert options.calibration
        compute_scores = options.calibration.compute_scores
        bounds = compute_scores(candidates, options, self.max_increase)
        is_uncertain = candidates["log_ratio"] < self.confident_log_ratio
        (indices,) = (is_uncertain & (bounds >= options.threshold)).nonzero()
        if not len(indices):
            return candidates
        rescored = candidates.take(indices)
        boxes = rescored["box"].copy()
        boxes["size"] *= self.zoom
        second = self.classifier.compute_log_ratios(pyramid, boxes, options.workers)
        first = rescored["log_ratio"]
        first += np.minimum((second - first) / 2, self.max_increase)
        candidates["score"][indices] = compute_scores(rescored, options)
        return candidates
