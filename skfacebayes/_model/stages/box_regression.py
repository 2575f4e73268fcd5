"""The stage that regresses the tight, axis-aligned boxes of the final detections."""

from functools import partial

import numpy as np

from ..._geometry.rotated_boxes import append_fields, decode_boxes, snap_to_axes
from ..._image.pyramid import Pyramid
from ..._utils.parallel import map_batches
from ..._utils.validation import require
from ..options import SearchOptions
from ..predictor import Predictor
from .base import Stage

_JOB_FACES = 16


class BoxRegressionStage(Stage, kind="box_regression"):
    """Append the field ``tight_box``, as (min_row, min_col, max_row, max_col).

    The window is rotated only by quarter turns. The predictor therefore sees the
    remaining tilt, which an axis-aligned box depends on.

    Attributes
    ----------
    predictor : Predictor
        Its four outputs are the offset of the box's centre, down and right in sizes,
        and the logarithms of its height and width in sizes, along the window's axes.
    """

    is_attribute = True

    predictor: Predictor

    def validate(self) -> None:
        require(self.predictor.n_outputs == 4, "`predictor` must have 4 outputs")

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (self.predictor,)

    def run(
        self, candidates: np.ndarray, pyramid: Pyramid, options: SearchOptions
    ) -> np.ndarray:
        windows = candidates["box"].copy()
        windows["stretch"] = 1
        snap_to_axes(windows)
        predict = partial(self.predictor.predict, pyramid)
        outputs = np.empty((len(windows), 4))
        for indices in pyramid.iter_tiles(windows) if len(windows) else ():
            batch = windows[indices]
            outputs[indices] = map_batches(predict, batch, _JOB_FACES, options.workers)
        return append_fields(candidates, tight_box=decode_boxes(outputs, windows))
