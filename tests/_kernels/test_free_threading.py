import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_equal
from tiny_model import make_layer, make_tiny_model

import skfacebayes as sfb
from skfacebayes._kernels import SUPPORTED, kernels

N_THREADS = 6


def assert_thread_safe(make_function, inputs):
    """Check that simultaneous calls of a new function return the sequential results."""
    expected = list(map(make_function(), inputs))
    function, barrier = make_function(), Barrier(N_THREADS, timeout=60)

    def call_together(argument):
        barrier.wait()
        return function(argument)

    with ThreadPoolExecutor(N_THREADS) as pool:
        assert_equal(list(pool.map(call_together, inputs)), expected)


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading"
)
@pytest.mark.parametrize("name", SUPPORTED)
def test_importing_the_kernels_leaves_the_gil_disabled(run_python, name):
    code = """
        import sys
        from skfacebayes._kernels import kernels
        print(sys._is_gil_enabled())
    """
    environment = {**os.environ, "SKFACEBAYES_SIMD": name}
    environment.pop("PYTHON_GIL", None)
    assert run_python(code, env=environment).strip() == "False"


@pytest.mark.parametrize("name", ["tiny", "default", "paper-frontal"])
def test_threads_share_a_model_from_its_first_use(tmp_path, portrait, name):
    path = tmp_path / "model.npz"
    (make_tiny_model() if name == "tiny" else sfb.load_model(name)).save(path)

    def make_detector():
        model = sfb.load_model(path)

        def detect(image):
            faces = sfb.detect_faces(image, -np.inf, model=model, workers=1)
            assert faces
            return [(face.centroid, face.size, face.score) for face in faces]

        return detect

    images = [portrait[n::2, n::2] for n in range(2 * N_THREADS)]
    assert_thread_safe(make_detector, images)


def test_threads_share_backward_weights():
    rng = np.random.default_rng(0)
    layer = make_layer(rng, (3, 3, 64, 64))
    noise = rng.random(2**13, np.float32)

    def make_backward_pass():
        backward = kernels.BackwardWeights(kernels.Weights(layer, 8, 8))
        backward.set_weights(layer.weights.reshape(-1, 64))
        return lambda batch: (
            backward.backpropagate(*batch, 1e-3, noise),
            backward.compute_gradients(*batch, 1, 1),
        )

    shapes = (256, 8 * 8 * 64), (256, 6 * 6 * 64)
    batches = [
        [rng.integers(0, 64, shape, np.uint8) for shape in shapes]
        for _ in range(2 * N_THREADS)
    ]
    assert_thread_safe(make_backward_pass, batches)
