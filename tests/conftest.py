import subprocess
import sys
import textwrap

import pytest
import skimage as ski
from hypothesis import settings

import skfacebayes as sfb
from skfacebayes._detection.face import get_window_box, make_unscored_face

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, database=None
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def astronaut():
    image = ski.data.astronaut()
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def portrait(astronaut):
    """The astronaut's head and shoulders, not square."""
    return astronaut[:240, 100:380]


@pytest.fixture(scope="session")
def face(portrait):
    (detection,) = sfb.detect_faces(portrait)
    return detection


@pytest.fixture
def window_slice(portrait, face):
    """The rows and columns of the window of `face`, which crops use."""
    return make_unscored_face(get_window_box(face), portrait.shape).slice


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new interpreter, outside the checkout, and return its output."""

    def run(code, **options):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        process = subprocess.run(
            [sys.executable, script],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=200,
            **options,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run
