"""The first stage, which evaluates a small predictor at every window."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Annotated

import numpy as np

from ..._geometry.rotated_boxes import CANDIDATE, WINDOW_GRID, concatenate_records
from ..._image.pyramid import Pyramid, get_max_grid_side
from ..._kernels import kernels
from ..._utils.validation import require
from ..additive import AdditivePredictor
from ..options import SearchOptions
from ..predictor import Predictor
from ..schema import Array, Range, Record
from .base import Stage

# The limits of the kernel's registers and 16-bit sums.
N_CODES = 16
MAX_ENTRY = 31
MAX_TABLES = 512
MAX_SIDE = 64
_MAX_BIAS_RANGE = 8192  # in units of the entries

_JOB_WINDOWS = 2**16  # a few milliseconds of work


class WindowSpacing(Record):
    """The sizes and tilts of the sliding windows.

    Attributes
    ----------
    scale_step : float
        The ratio of consecutive sizes.
    first_step : float
        The number of steps from `min_size` up to the first size. Cascade stages that
        correct boxes cover the sizes below it.
    oblique_step : float
        The number of steps by which sizes are larger at tilts that are not multiples
        of 90 degrees. Such windows cost less, and lie between the upright sizes.
    tilt_step : int
        The difference of consecutive tilts in degrees. It divides 360.
    max_size_ratio, max_image_ratio : float
        No size exceeds `max_size` times the first, or the largest box that fits in
        the image times the second: a tight crop is smaller than its face's box.
    """

    scale_step: Annotated[float, Range(1.05, 2)]
    first_step: Annotated[float, Range(0, 1)]
    oblique_step: Annotated[float, Range(0, 1)]
    tilt_step: Annotated[int, Range(5, 180)]
    max_size_ratio: Annotated[float, Range(1, 2)]
    max_image_ratio: Annotated[float, Range(0.5, 4)]

    def validate(self) -> None:
        require(360 % self.tilt_step == 0, "`tilt_step` must divide 360")

    def list_sizes(self, shape: Sequence[int], options: SearchOptions) -> list[float]:
        """Return the sizes of the upright windows in an image of `shape`."""
        first = options.min_size * self.scale_step**self.first_step
        last = min(
            options.max_size * self.max_size_ratio,
            self.max_image_ratio * min(shape[0], shape[1] / options.aspect),
        )
        if last < first:
            return []
        n_sizes = int(math.log(last / first, self.scale_step)) + 1
        return [first * self.scale_step**step for step in range(n_sizes)]

    def list_tilts(self, max_tilt: float) -> list[int]:
        """Return the distinct tilts in degrees that cover `max_tilt` either way."""
        n_steps = math.ceil(max_tilt / self.tilt_step - 0.5)
        steps = range(-n_steps, n_steps + 1)[-360 // self.tilt_step :]
        return [self.tilt_step * step for step in steps]


class SlidingWindowStage(Stage, kind="sliding_window"):
    """Score every window, and return those above a threshold as candidates.

    Attributes
    ----------
    predictor : AdditivePredictor
        It has 16 codes, and entries from 0 to 31.
    spacing : WindowSpacing
    views : (n_outputs,) int32 array
        The view of each output, as an index into the model's `yaws`.
    threshold : float, optional
        The score that a window must exceed. Without one, every window passes.
    tilt_penalty : float
        The threshold increases by this times ``abs(sin(2 * tilt))``: oblique faces
        are rare, and upright windows detect the less oblique ones.
    peaks_only : bool
        Whether a window must also score higher than its eight neighbours.
    cascade_is_optional : bool
        Whether an exhaustive search passes every window, in every view, directly to
        the scoring stage. Otherwise the cascade still selects views and corrects boxes.
    """

    is_pointwise = True
    provides = frozenset({"cascade_score"})

    predictor: AdditivePredictor
    spacing: WindowSpacing
    views: Annotated[np.ndarray, Array(np.int32, 1)]
    threshold: float | None
    tilt_penalty: Annotated[float, Range(0, 1000)]
    peaks_only: bool
    cascade_is_optional: bool

    def validate(self) -> None:
        predictor, tables = self.predictor, self.predictor.tables
        requirements = {
            "have an output for each of `views`": predictor.n_outputs
            == len(self.views),
            "not use `fft`": not predictor.fft,
            "have a `stride` of 1": predictor.stride == 1,
            f"have sides up to {MAX_SIDE}": max(predictor.window) <= MAX_SIDE,
            f"have a `face_height` up to {MAX_SIDE // 2}": (
                predictor.face_height <= MAX_SIDE // 2
            ),
            f"have {N_CODES} codes": predictor.n_codes == N_CODES,
            "have no `window_energy_weight`": not predictor.coder.window_energy_weight,
            "have no `clusters`": tables.clusters is None,
            f"use at most {MAX_TABLES} tables": tables.used.sum() <= MAX_TABLES,
            f"have entries from 0 to {MAX_ENTRY}": (
                0 <= tables.entries.min() <= tables.entries.max() <= MAX_ENTRY
            ),
            "have one `scale` for all outputs": np.ptp(tables.scale) == 0,
            f"have biases within {_MAX_BIAS_RANGE} times `scale` of each other": (
                np.ptp(tables.bias) < _MAX_BIAS_RANGE * tables.scale[0]
            ),
        }
        for requirement, is_met in requirements.items():
            require(is_met, f"the sliding window's `predictor` must {requirement}")

    def check_context(self, n_views: int, available: set[str]) -> None:
        require(set(self.views) <= set(range(n_views)), "`views` must index `yaws`")

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (self.predictor,)

    @cached_property
    def _kernel(self) -> kernels.SlidingWindowTables:
        return kernels.SlidingWindowTables(self.predictor, self.views)

    def plan_grids(
        self,
        shape: Sequence[int],
        options: SearchOptions,
        image: int = 0,
        rotation: float = 0,
    ) -> np.ndarray:
        """Return this stage's input for one image: window grids that cover it.

        `rotation` is added to every tilt, in radians.
        """
        face_height, max_side = self.predictor.face_height, get_max_grid_side(shape)

        def plan_combinations(sizes: list[float], tilts: list[int]) -> np.ndarray:
            angles = [math.radians(tilt) + rotation for tilt in tilts]
            return kernels.plan_window_grids(
                shape, sizes, angles, face_height, image, max_side
            )

        sizes = self.spacing.list_sizes(shape, options)
        tilts = self.spacing.list_tilts(options.max_tilt)
        grids = [plan_combinations(sizes, [tilt for tilt in tilts if tilt % 90 == 0])]
        if oblique_tilts := [tilt for tilt in tilts if tilt % 90]:
            ratio = self.spacing.scale_step**self.spacing.oblique_step
            grids.append(
                plan_combinations([size * ratio for size in sizes], oblique_tilts)
            )
        return concatenate_records(grids, WINDOW_GRID)

    def split_jobs(self, candidates: np.ndarray) -> list[np.ndarray]:
        """Split window grids. The last jobs are shorter, so threads end together."""
        rows, cols = candidates["rows"], candidates["cols"]
        total = int(np.dot(rows, cols))
        if total <= 2 * _JOB_WINDOWS:
            return [candidates]
        tail = _JOB_WINDOWS >> np.arange(1, 7)
        remaining = np.append(tail, range(0, total, _JOB_WINDOWS))
        splits = np.searchsorted((rows * cols).cumsum(), total - remaining)
        return np.split(candidates, np.unique(splits[splits > 0]))

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        scan = partial(
            self._kernel.find_candidates,
            pyramid.kernel,
            candidates,
            options.views.sliding_window_outputs,
            options.relaxation,
            tilt_penalty=self.tilt_penalty,
            peaks_only=self.peaks_only,
        )
        accepted = scan(threshold=options.adjust_threshold(self.threshold))
        if not options.bypasses_cascade:
            return accepted
        # Calibration saw only the support of accepted windows, so the others add none.
        views = np.flatnonzero(options.views.selected)
        bypassing = scan(threshold=-np.inf).repeat(len(views))
        bypassing["view"], bypassing["support"] = np.resize(views, len(bypassing)), 0
        return concatenate_records([accepted, bypassing], CANDIDATE)
