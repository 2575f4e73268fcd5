import gc
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuzz_models import FORMAT_2

import skfacebayes as sfb
from skfacebayes._kernels import SUPPORTED

SETUP = """
        import numpy as np, skimage as ski, skfacebayes as sfb
        images = [np.tile(ski.data.astronaut(), (2, 2, 1))[n:] for n in range(4)]
        def detect(image, model="default"):
            return sfb.detect_faces(image, -np.inf, model=model, workers=2)
"""
requires_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs fork and signals"
)


def test_workers_change_nothing(astronaut):
    image = np.tile(astronaut, (3, 3, 1))
    first, *others = (sfb.detect_faces(image, -np.inf, workers=n) for n in (1, 2, 7))
    assert others == [first, first] and len(first) >= 9


def test_threads_share_a_model(astronaut):
    images = [astronaut[n:, n:] for n in range(24)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(sfb.detect_faces, images)) == list(
            map(sfb.detect_faces, images)
        )


def test_instruction_sets_agree(run_python):
    code = (
        SETUP
        + f"""
        for model in "default", sfb.load_model({str(FORMAT_2)!r}):
            faces = detect(images[0][:600], model)
            print([(f.centroid, f.score, f.landmarks, f.tight_box) for f in faces])
        print([f.log_ratio for f in detect(images[0][:250], "paper-frontal")])
        print(sfb._kernels.INSTRUCTION_SET)
    """
    )
    output = [
        run_python(code, env={**os.environ, "SKFACEBAYES_SIMD": name}).splitlines()
        for name in SUPPORTED
    ]
    assert [lines.pop() for lines in output] == SUPPORTED
    assert output == [output[0]] * len(SUPPORTED)


def test_instruction_sets_agree_on_gradients(run_python):
    code = f"""
        import hashlib, numpy as np, skfacebayes as sfb
        from skfacebayes._training.network import LayerConfig, Network
        rng = np.random.default_rng(0)
        predictor = sfb.load_model({str(FORMAT_2)!r}).classifier.predictors[-1]
        network = Network(predictor, [LayerConfig(64, kernel_size=2)], 3, rng)
        codes = rng.integers(0, 15, (80, predictor.n_parts, 32), np.uint8)
        outputs, inputs = network.forward(codes)
        arrays = outputs, *network.backward(codes, inputs, outputs, rng).gradients
        print([hashlib.sha256(array).hexdigest() for array in arrays])
    """
    output = {
        run_python(code, env={**os.environ, "SKFACEBAYES_SIMD": name})
        for name in SUPPORTED
    }
    assert len(output) == 1


@pytest.mark.parametrize(
    "method", [pytest.param("fork", marks=requires_posix), "spawn"]
)
def test_child_processes_agree(run_python, method):
    assert "True" in run_python(
        SETUP
        + f"""
        if __name__ == "__main__":
            import multiprocessing
            expected = list(map(detect, images))
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                print(pool.map(detect, images) == expected)
    """
    )


def test_joblib_agrees(run_python):
    assert "True" in run_python(
        SETUP
        + """
        from joblib import Parallel, delayed
        model = sfb.load_model("default")
        faces = Parallel(2)(delayed(detect)(image, model) for image in images)
        print(faces == list(map(detect, images)))
    """
    )


def test_the_dask_recipe(run_python):
    output = run_python(
        SETUP
        + """
        def detect_file(path, model):
            return sfb.detect_faces(sfb.read_image(path), model=model, workers=1)

        def identify_copy(path, model):
            import os
            return os.getpid(), id(model)

        if __name__ == "__main__":
            from distributed import Client, LocalCluster
            from PIL import Image
            paths = [f"{n}.bmp" for n in range(4)]
            for path, image in zip(paths, images):
                Image.fromarray(image).save(path)
            model = sfb.load_model("default")
            options = dict(n_workers=2, threads_per_worker=1)
            options |= dict(host="127.0.0.1", dashboard_address=None)
            with LocalCluster(**options) as cluster, Client(cluster) as client:
                shared = client.scatter(model, broadcast=True, hash=False)
                faces = client.gather(client.map(detect_file, paths, model=shared))
                futures = client.map(identify_copy, range(40), model=shared)
                copies = client.gather(futures)
            print(faces == [detect_file(path, model) for path in paths])
            print(len(set(copies)))
    """
    )
    assert output.split() == ["True", "2"]


@requires_posix
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        "sfb.detect_faces(np.tile(images[0], (4, 4, 1)), min_size=12, workers=workers)",
        "fit(crops[:100].repeat(9, 0), crops[100:], workers=workers)",
    ],
)
def test_an_interrupt_stops_long_work_early(run_python, call, workers):
    """The work after the signal is counted in calls, since tests time nothing."""
    output = run_python(
        SETUP
        + f"""
        import itertools, signal, threading
        from skfacebayes._model.predictor import Predictor
        from skfacebayes._model.convolutional import ConvolutionalPredictor
        workers, crops, fit = {workers}, ski.data.lfw_subset(), sfb.fit_model
        signal.signal(signal.SIGINT, signal.default_int_handler)
        calls = itertools.count()
        def count_calls(method):
            def call(*arguments):
                if next(calls) == 10:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return method(*arguments)
            return call
        Predictor.sample_windows = count_calls(Predictor.sample_windows)
        predict = count_calls(ConvolutionalPredictor.predict)
        ConvolutionalPredictor.predict = predict
        try:
            {call}
        except KeyboardInterrupt:
            print(next(calls), threading.active_count())
    """
    )
    calls, threads = map(int, output.split())
    assert calls < 80 and threads == 1


def test_an_interrupt_between_training_batches_stops_the_threads(run_python):
    """The traceback references the batch generator, so it must be closed explicitly."""
    output = run_python(
        SETUP
        + """
        import threading
        from skfacebayes._kernels import kernels
        def raise_interrupt(*arguments, **options):
            raise KeyboardInterrupt
        kernels.update_table_weights = raise_interrupt
        crops = ski.data.lfw_subset()
        try:
            sfb.fit_model(crops[:100].repeat(9, 0), crops[100:], workers=2)
        except KeyboardInterrupt:
            print(threading.active_count())
    """
    )
    assert output.split() == ["1"]


def test_memory_is_flat_over_many_calls(portrait):
    def measure_traced_memory(n):
        for index in range(n):
            sfb.detect_faces(portrait[index % 50 :: 4, ::4])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    growth = -measure_traced_memory(100) + measure_traced_memory(500)
    tracemalloc.stop()
    assert growth < 20_000
