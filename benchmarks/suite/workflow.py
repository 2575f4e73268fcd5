"""Time of the operations around detection."""

import contextlib
import io
import tempfile
from pathlib import Path

from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main

from .datasets import SHAPES, make_mosaic


class Workflow:
    def setup(self) -> None:
        self.image = make_mosaic(SHAPES["VGA"])
        self.faces = sfb.detect_faces(self.image)
        self.directory = tempfile.TemporaryDirectory()
        Image.fromarray(self.image).save(Path(self.directory.name, "image.jpg"))
        sfb.draw_faces(self.image, self.faces)

    def teardown(self) -> None:
        self.directory.cleanup()

    def time_draw_faces(self) -> None:
        sfb.draw_faces(self.image, self.faces)

    def time_score_map(self) -> None:
        sfb.inspection.score_map(self.image, 96, workers=1)

    def time_evidence_map(self) -> None:
        sfb.inspection.evidence_map(self.image, self.faces[0])

    def time_command(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["detect", self.directory.name]) == 0


class Loading:
    params, param_names = [["default", "paper-frontal", "paper-profile"]], ("model",)

    def time_load_model(self, name: str) -> None:
        sfb.load_model(Path(sfb.__file__).parent / "models" / f"{name}.npz")


def timeraw_first_detection() -> tuple[str, str]:
    setup = "import numpy, scipy.fft, skimage.data; image = skimage.data.astronaut()"
    return "import skfacebayes; skfacebayes.detect_faces(image)", setup
