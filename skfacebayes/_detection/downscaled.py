"""Detection in an image that its decoder has downscaled, in original coordinates."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._model.additive import AdditivePredictor
from .detect import run_model
from .face import Face, get_window_box, move_face

# The factor, the padding before the first row and column, and the original shape.
type Reduction = tuple[int, tuple[int, ...], tuple[int, ...]]

_JPEG_FACTORS = 8, 4, 2
_MIN_DOWNSCALED_SIZE = 30  # below this, chroma and landmarks lose accuracy
# A window is sampled from a coarser octave while that has this share of its resolution.
_MIN_SAMPLED_RESOLUTION = 0.8


def _upscale_face(face: Face, reduction: Reduction) -> Face:
    factor, padding, shape = reduction
    box = np.reshape(get_window_box(face), (2, 2)) * factor - padding
    if face.landmarks:
        points = (np.add(face.landmarks, 0.5) * factor - padding - 0.5).tolist()
        face = replace(face, landmarks=tuple(map(tuple, points)))
    return move_face(face, box.ravel().tolist(), shape)


class DownscaledDetector:
    """`detect_faces`, with `keywords` whose sizes refer to the original image.

    Attributes
    ----------
    max_factor : int
        The largest downscaling factor that keeps the resolution that the model needs.
    """

    def __init__(self, threshold: float, keywords: dict[str, Any]) -> None:
        keywords = dict(keywords)
        self._model = model = keywords.pop("model")
        self._options = model.make_options(threshold, **keywords)
        # Convolutional predictors are trained on faces of all sizes.
        additive = [p for p in model.levels if isinstance(p, AdditivePredictor)]
        resolution = _MIN_SAMPLED_RESOLUTION * max(p.face_height for p in additive)
        min_size = max(_MIN_DOWNSCALED_SIZE, model.min_size, resolution)
        factors = (f for f in _JPEG_FACTORS if self._options.min_size >= f * min_size)
        self.max_factor = next(factors, 1)

    def detect(
        self, pixels: np.ndarray, reduction: Reduction, workers: int
    ) -> list[Face]:
        """Return the faces in the downscaled `pixels`."""
        factor = reduction[0]
        min_size = self._options.min_size / factor
        options = replace(
            self._options,
            min_size=min_size,
            min_reported_size=min_size,
            max_size=self._options.max_size / factor,
            downscale_factor=factor,
            workers=workers,
        )
        faces = run_model(self._model, pixels, options)
        return [_upscale_face(face, reduction) for face in faces]
