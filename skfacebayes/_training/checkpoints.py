"""The state of training after each stage, and its storage for resuming a run."""

import hashlib
import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from .._model.schema import Record
from .._model.serialization import FORMAT_VERSION, read_record, write_record
from .._model.stages import Stage
from .dataset import Dataset

_FINGERPRINT_OCTAVE = 4


class Checkpoint(Record):
    """The fields of a `TrainingState`, and the state of the generator as JSON."""

    stages: tuple[Stage, ...]
    mining_stages: tuple[Stage, ...]
    log_ratio_scale: float
    generator_state: str


def get_generator_state(rng: np.random.Generator) -> str:
    seed_sequence: Any = rng.bit_generator.seed_seq
    return json.dumps([rng.bit_generator.state, seed_sequence.n_children_spawned])


def set_generator_state(rng: np.random.Generator, state: str) -> None:
    """Advance `rng` to a later state of a generator that had the same seed."""
    seed_sequence: Any = rng.bit_generator.seed_seq
    rng.bit_generator.state, n_spawned = json.loads(state)
    seed_sequence.spawn(n_spawned - seed_sequence.n_children_spawned)


class CheckpointStore:
    """A directory of checkpoints, each named by a hash of all that determines it.

    A run with other data, settings or earlier stages therefore never resumes from
    them, and a run that changes only later stages does.
    """

    def __init__(self, directory: Path, dataset: Dataset, *settings: Any) -> None:
        self._directory, self._hash = directory, hashlib.sha256()
        faces, backgrounds = dataset.faces, dataset.backgrounds
        arrays = [value for name, value in vars(faces).items() if name != "pyramid"]
        arrays += [backgrounds.regions, *backgrounds.excluded_boxes.values()]
        for image in range(len(faces.pyramid.layout)):
            arrays.append(faces.pyramid.get_octave(_FINGERPRINT_OCTAVE, image))
        for array in arrays:
            self._hash.update(array.tobytes())
        self.add_to_key((FORMAT_VERSION, settings))

    def add_to_key(self, config: Any) -> None:
        """Advance to the checkpoint that also depends on `config`."""
        self._hash.update(pickle.dumps(config))

    @property
    def _path(self) -> Path:
        return self._directory / f"{self._hash.hexdigest()[:24]}.npz"

    def load(self) -> Checkpoint | None:
        if not self._path.exists():
            return None
        with open(self._path, "rb") as file:
            return read_record(file, Checkpoint)

    def save(self, checkpoint: Checkpoint) -> None:
        write_record(self._path, checkpoint)
