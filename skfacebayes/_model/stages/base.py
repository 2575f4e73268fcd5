"""The interface of a stage, and the loop that runs a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import ClassVar

import numpy as np

from ..._geometry.rotated_boxes import CANDIDATE, concatenate_records
from ..._image.pyramid import Pyramid
from ..._utils.parallel import map_parallel, split_batches
from ..._utils.validation import require
from ..options import SearchOptions
from ..predictor import Predictor
from ..schema import Record

_JOB_CANDIDATES = 40


class Stage(Record, ABC):
    """One step of detection, which takes and returns an array of candidates."""

    kinds: ClassVar = {}

    # A pointwise stage treats each candidate independently. `run_stages` loads the
    # tiles for it and distributes it over threads; other stages do so themselves.
    is_pointwise: ClassVar[bool] = False
    # An attribute stage appends fields to the final detections, so it comes last.
    is_attribute: ClassVar[bool] = False
    # The scores that earlier stages must have computed, and those that this computes.
    requires: ClassVar[frozenset[str]] = frozenset()
    provides: ClassVar[frozenset[str]] = frozenset()

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        """The predictors that the stage evaluates."""
        return ()

    def check_context(self, n_views: int, available: set[str]) -> None:
        """Raise `ValueError` unless the stage suits its position in a model.

        `available` names the scores that the earlier stages provide.
        """
        missing = ", ".join(sorted(self.requires - available))
        require(not missing, f"it must follow a stage that computes `{missing}`")

    def split_jobs(self, candidates: np.ndarray) -> list[np.ndarray]:
        """Split the input of a pointwise stage, independently of `workers`."""
        return split_batches(candidates, _JOB_CANDIDATES)

    @abstractmethod
    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        """Return the remaining candidates. The input may be modified."""


def _run_sequentially(
    stages: Sequence[Stage],
    pyramid: Pyramid,
    options: SearchOptions,
    candidates: np.ndarray,
) -> np.ndarray:
    for stage in stages:
        candidates = stage.run(candidates, pyramid, options)
    return candidates


def run_stages(
    stages: Sequence[Stage], grids: np.ndarray, pyramid: Pyramid, options: SearchOptions
) -> np.ndarray:
    """Run `stages`, of which the first expands the window `grids` into candidates.

    Consecutive pointwise stages run as one job, so they load each tile only once.
    """
    candidates = grids
    for is_pointwise, members in groupby(stages, attrgetter("is_pointwise")):
        group = list(members)
        run_group = partial(_run_sequentially, group, pyramid, options)
        if not is_pointwise:
            candidates = run_group(candidates)
            continue
        results = []
        for indices in pyramid.iter_tiles(candidates["box"]):
            jobs = group[0].split_jobs(candidates[indices])
            results += map_parallel(run_group, jobs, options.workers)
        candidates = concatenate_records(results, CANDIDATE)
    return candidates
