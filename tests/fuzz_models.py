"""Mutate a model file. Each mutant must be refused clearly, or detect without harm.

    python tests/fuzz_models.py COUNT [MODEL]

Run it on a build with bounds checks and AddressSanitizer; see doc/contributing.rst.
"""

import collections
import contextlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import skimage as ski
from tiny_model import DATA, make_convolutional

import skfacebayes as sfb
from skfacebayes._model.stages import Stage

FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4 = (DATA / f"format_{n}.npz" for n in range(1, 5))
STRINGS = "none", "halves", "neighbours", "screens", "first_stage", "verdict"
STRINGS += "cascade_score", "log_ratio", *Stage.kinds


def mutate_bytes(data, rng):
    data = bytearray(data)
    if rng.random() < 0.2:
        return data[: rng.integers(len(data))]
    for _ in range(rng.integers(1, 6)):
        start = rng.choice([0, len(data) - 9000])  # the directory is at the end
        data[rng.integers(max(start, 0), len(data))] = rng.integers(256)
    return data


def mutate_array(array, rng):
    array, kind = array.copy(), rng.integers(8)
    if kind == 0 and array.dtype.kind != "U":
        with np.errstate(invalid="ignore"):  # infinity has no integer
            return array.astype(rng.choice([*"bBhHilfd?", ">i4", "U3", "c8", "O"]))
    if kind == 1 and array.ndim:
        axis = rng.integers(array.ndim)
        length = rng.choice([0, 1, array.shape[axis] - 1, array.shape[axis] + 1])
        return array.take(np.arange(length), axis, mode="wrap")
    if kind == 2:
        return [array.ravel(), array.T, array[None]][rng.integers(3)]
    if array.dtype.kind == "f":
        values = [np.nan, np.inf, 0, -1, 1e-8, 0.5, 3, 100, 9e8, -9e8]
    elif array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        nearby = int(array.max()) + rng.integers(-2, 3, 4)
        values = [
            v
            for v in (limits.min, limits.max, -1, 0, 1, 2, 16, 64, *nearby.tolist())
            if limits.min <= v <= limits.max
        ]
    else:
        values = [True, False] if array.dtype == bool else STRINGS
    value = values[rng.integers(len(values))]
    if not array.ndim:
        return np.array(value)
    array.flat[slice(None) if kind == 3 else rng.integers(array.size)] = value
    return array


def reshape_predictors(model, rng):
    """Substitute predictors of unusual shapes, which no single mutation can reach."""

    def choose(*values):
        return values[rng.integers(len(values))]

    def reshape(record):
        if hasattr(record, "classifier"):
            terms = tuple(map(reshape, record.classifier.terms))
            return replace(record, classifier=replace(record.classifier, terms=terms))
        hidden_layers = [
            (*rng.integers(1, 5, 2).tolist(), choose(32, 96, 512), choose(1, 2, 16))
            for _ in range(rng.integers(4))
        ]
        if hasattr(record, "predictor"):
            with contextlib.suppress(ValueError):  # the shape is invalid
                predictor = make_convolutional(
                    rng,
                    [1] * record.predictor.n_outputs,
                    (choose(1, 2, 3, 4, 11), choose(1, 2, 3, 8, 33)),
                    side=choose(1, 2, 3, 4, 7, 16, 64),
                    fft=choose(False, True),
                    colour=choose(False, True),
                    width=choose(32, 64, 512),
                    hidden_layers=hidden_layers,
                    border_blocks=choose(0, 0, 1, 3),
                )
                return replace(record, predictor=predictor)
        return record

    return replace(model, stages=(model.stages[0], *map(reshape, model.stages[1:])))


def fuzz_model(count, source=FORMAT_4):
    """Count the mutants that were refused and those that ran."""
    rng, outcomes = np.random.default_rng(0), collections.Counter()
    image = ski.data.astronaut()[50:200:4, 150:300:4]
    with np.load(source) as file:
        original = dict(file)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "mutant.npz"
        for _ in range(count):
            kind = rng.random()
            if kind < 0.05:
                reshape_predictors(sfb.load_model(source), rng).save(path)
            elif kind < 0.25:
                path.write_bytes(mutate_bytes(Path(source).read_bytes(), rng))
            else:
                arrays = dict(original)
                for name in rng.choice(list(arrays), rng.integers(1, 3), replace=False):
                    arrays[name] = mutate_array(arrays[name], rng)
                    if rng.random() < 0.05:
                        del arrays[name]
                np.savez(path, **arrays)
            try:
                model = sfb.load_model(path)
            except ValueError as error:
                assert "mutant.npz is not a usable model" in str(error)
                outcomes["refused"] += 1
                continue
            for face in sfb.detect_faces(
                image, -np.inf, model=model, max_tilt=30, workers=1
            ):
                assert np.isfinite([face.score, *face.centroid, *face.size]).all()
                assert np.isfinite([face.tilt, *np.ravel(face.landmarks or ())]).all()
                assert np.isfinite(face.tight_box or ()).all()
                assert image[face.slice].size
            outcomes["ran"] += 1
    return outcomes


if __name__ == "__main__":
    print(dict(fuzz_model(int(sys.argv[1]), *sys.argv[2:])))
