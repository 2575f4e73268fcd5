"""The stage that regresses the landmarks of the final detections."""

from functools import cached_property, partial
from typing import Annotated

import numpy as np

from ..._geometry.rotated_boxes import (
    N_CORRECTIONS,
    append_fields,
    as_complex,
    estimate_tilts,
)
from ..._image.pyramid import Pyramid
from ..._kernels import kernels
from ..._utils.parallel import map_batches
from ..._utils.validation import require
from ..options import SearchOptions
from ..predictor import Predictor
from ..schema import Array, Range
from .base import Stage

_JOB_FACES = 8


class LandmarkStage(Stage, kind="landmarks"):
    """Append the fields ``landmarks``, as ``row + 1j * col``, and ``tilt``.

    Attributes
    ----------
    predictor : Predictor
        Its outputs are the four corrections of a `CascadeStage`, then the offset of
        each landmark from `mean_shape`: down and right, in sizes.
    mean_shape : (n_landmarks, 2) float64 array
        The mean landmarks of an upright face, relative to its centre. If there are
        several, a face's tilt is the rotation that best aligns them with its own.
    n_iterations : int
        Each iteration after the first starts from the corrected box.
    """

    is_attribute = True

    predictor: Predictor
    mean_shape: Annotated[np.ndarray, Array(np.float64, 2)]
    n_iterations: Annotated[int, Range(1, 8)]

    def validate(self) -> None:
        require(
            self.mean_shape.shape[1] == 2
            and self.predictor.n_outputs == N_CORRECTIONS + self.mean_shape.size,
            "`predictor` must output the corrections, and two outputs for each "
            "(row, col) of `mean_shape`",
        )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (self.predictor,)

    @cached_property
    def _template(self) -> np.ndarray:
        return as_complex(self.mean_shape)

    def _regress_batch(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        """Return the landmarks. Further iterations correct `boxes` in place."""
        outputs = self.predictor.predict(pyramid, boxes)
        for _ in range(self.n_iterations - 1):
            kernels.apply_corrections(boxes, outputs)
            outputs = self.predictor.predict(pyramid, boxes)
        return kernels.decode_landmarks(boxes, outputs, self.mean_shape)

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        boxes, regress = candidates["box"].copy(), partial(self._regress_batch, pyramid)
        boxes["stretch"] = 1  # mirroring would swap the left and right landmarks
        points = np.empty((len(boxes), len(self.mean_shape)), complex)
        for indices in pyramid.iter_tiles(boxes) if len(boxes) else ():
            batch = boxes[indices]
            points[indices] = map_batches(regress, batch, _JOB_FACES, options.workers)
            boxes[indices] = batch
        has_tilt = len(self.mean_shape) > 1
        tilts = estimate_tilts(points, self._template) if has_tilt else boxes["tilt"]
        return append_fields(candidates, landmarks=points, tilt=tilts)
