"""Time and memory of detection: CPU time on one thread, except in `Workers`."""

import time
import tracemalloc
from typing import Any

import numpy as np

import skfacebayes as sfb

from .datasets import CONTENTS, SHAPES, make_mosaic

SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "upright frontal": {"views": "frontal", "max_tilt": 0},
    "any tilt": {"max_tilt": 180},
    "from 60 px": {"min_size": 60},
    "paper-frontal": {"model": "paper-frontal"},
    "paper-profile": {"model": "paper-profile"},
}


class _Detection:
    timeout, timer = 180, time.process_time

    def prepare_call(self, image: np.ndarray, **options: Any) -> None:
        self.image, self.options = image, {"workers": 1, **options}
        sfb.detect_faces(make_mosaic(SHAPES["thumbnail"]), **self.options)

    def time_detect(self, *params: object) -> None:
        sfb.detect_faces(self.image, **self.options)

    def peakmem_detect(self, *params: object) -> None:
        sfb.detect_faces(self.image, **self.options)


class Size(_Detection):
    params, param_names = [list(SHAPES)], ("size",)

    def setup(self, size: str) -> None:
        self.prepare_call(make_mosaic(SHAPES[size]))


class Setting(_Detection):
    params, param_names = [list(SETTINGS)], ("setting",)

    def setup(self, setting: str) -> None:
        self.prepare_call(make_mosaic(SHAPES["VGA"]), **SETTINGS[setting])


class Content(_Detection):
    params, param_names = [list(CONTENTS)], ("content",)

    def setup(self, content: str) -> None:
        self.prepare_call(make_mosaic((1500, 2000), content))


class PixelFormat(_Detection):
    params, param_names = [["rgb", "grey", "float64"]], ("pixel_format",)

    def setup(self, pixel_format: str) -> None:
        image = make_mosaic(SHAPES["12 MP"])
        if pixel_format == "grey":
            image = image[..., 1].copy()
        self.prepare_call(image / 255 if pixel_format == "float64" else image)


class Strip(_Detection):
    params, param_names = [[100_000, 1_000_000], [None, 180]], ("length", "max_tilt")

    def setup(self, length: int, max_tilt: int | None) -> None:
        self.prepare_call(make_mosaic((24, length), "texture"), max_tilt=max_tilt)


class Workers(_Detection):
    params, param_names, timer = [[1, 2]], ("workers",), time.perf_counter

    def setup(self, workers: int) -> None:
        self.prepare_call(make_mosaic(SHAPES["12 MP"]), workers=workers)


class WorkingMemory:
    unit, timeout = "bytes", 180

    def track_100_megapixels(self) -> int:
        """The peak allocation on all cores, excluding the image itself."""
        image, model = make_mosaic(SHAPES["100 MP"]), sfb.load_model("default")
        tracemalloc.start()
        sfb.detect_faces(image, model=model)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes
