import dataclasses
import io
import itertools
import json
import os
import pickle
import re
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import skimage as ski
from fuzz_models import FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, fuzz_model
from pyramids import make_pyramid
from tiny_model import compute_fingerprint, make_tiny_model

import skfacebayes as sfb
from skfacebayes._model.model import BUNDLED_MODELS
from skfacebayes._model.schema import Record
from skfacebayes._model.serialization import FORMAT_VERSION
from skfacebayes._model.stages import CascadeStage
from skfacebayes._model.stages.base import run_stages


@pytest.fixture(scope="module")
def migrated_path(tmp_path_factory):
    """The model of `FORMAT_1`, saved in the current format."""
    path = tmp_path_factory.mktemp("models") / "current.npz"
    sfb.load_model(FORMAT_1).save(path)
    return path


def iter_values(value, name=""):
    """Yield every number, string and array of a model, with the path to it."""
    if isinstance(value, Record):
        for field in dataclasses.fields(value):
            yield from iter_values(getattr(value, field.name), f"{name}.{field.name}")
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from iter_values(item, f"{name}.{index}")
    else:
        yield name, value


def test_format_1_opens_and_detects_as_it_did(portrait):
    expected = json.loads(FORMAT_1.with_suffix(".json").read_text())
    actual = sfb.detect_faces(portrait, -np.inf, model=sfb.load_model(FORMAT_1))[
        : len(expected)
    ]
    np.testing.assert_allclose(
        [[*f.bbox, f.score] for f in actual], expected, atol=0.05
    )


@pytest.mark.parametrize("path", [FORMAT_2, FORMAT_3, FORMAT_4], ids=["2", "3", "4"])
def test_later_formats_open_and_detect_as_they_did(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    actual = compute_fingerprint(sfb.load_model(path))
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("name", ["aligned", "unaligned"])
def test_the_migration_changes_no_detection(tmp_path, name):
    """The expected faces are those that release 0.1.0 detected in the same pixels."""
    with np.load(FORMAT_1) as file:
        arrays = dict(file)
    if name == "unaligned":  # as the paper's models are: no outputs for corrections
        arrays["aligns"] = False
        for level, part in itertools.product((1, 2, 3), ("entries", "scale", "bias")):
            key = f"levels.{level}.tables.{part}"
            arrays[key] = arrays[key][..., :1]
    np.savez(tmp_path / "old.npz", **arrays)
    model = sfb.load_model(tmp_path / "old.npz")
    pixels = ski.data.astronaut()[:240, 100:380, 1]
    options = model.make_options(max_tilt=30, max_size=110)
    grids = model.sliding_window.plan_grids(pixels.shape, options)
    actual = run_stages(model.stages, grids, make_pyramid([pixels]), options)[:8]
    columns = [actual["box"][field] for field in ("row", "col", "size", "tilt")]
    expected = json.loads(FORMAT_1.with_name("format_1_faces.json").read_text())[name]
    np.testing.assert_allclose(
        np.column_stack([*columns, actual["score"]]), expected, atol=2e-3
    )


def test_the_migration_keeps_every_value():
    renamed = {
        "face": "face_height",
        "coder.n_levels": "coder.n_bins",
        "coder.n_always": "coder.n_fixed_groups",
        "coder.n_kept": "coder.n_selected_groups",
        "coder.marks_largest": "coder.encodes_largest",
        "coder.own_share": "coder.local_energy_weight",
        "coder.window_share": "coder.window_energy_weight",
    }
    model = sfb.load_model(FORMAT_1)
    cascade = model.sliding_window, *model.find_stages(CascadeStage)
    records = *cascade, *model.classifier.terms
    with np.load(FORMAT_1) as old:
        assert len(records) == 8 and len(cascade) == old["n_screens"]
        for index, record in enumerate(records):
            prefix = f"levels.{index}."
            names = [key.removeprefix(prefix) for key in old if key.startswith(prefix)]
            expected = {f".{renamed.get(n, n)}": old[prefix + n] for n in names}
            threshold = expected.pop(".threshold")
            assert record.threshold == (None if threshold == -1e9 else threshold)
            actual = {k: v for k, v in iter_values(record.predictor) if v is not None}
            np.testing.assert_equal(actual, expected | {".colour": False})
        for name in ("yaws", "aspect", "min_size", "max_tilt", "prior", "summary"):
            np.testing.assert_equal(getattr(model, name), old[name])
    assert model.max_size == np.inf


def test_format_3_migrates_to_the_model_that_it_was_saved_from():
    model = sfb.load_model(FORMAT_4)
    without_boxes = dataclasses.replace(model, stages=model.stages[:-1])
    np.testing.assert_equal(
        dict(iter_values(sfb.load_model(FORMAT_3))), dict(iter_values(without_boxes))
    )


def test_a_file_has_every_field_and_stores_each_predictor_once(tmp_path):
    model, path = make_tiny_model(), tmp_path / "tiny.npz"
    model.save(path)
    loaded = sfb.load_model(path)
    np.testing.assert_equal(dict(iter_values(loaded)), dict(iter_values(model)))
    assert loaded.stages[7].predictors == loaded.stages[9].predictors  # by identity
    with np.load(path) as file, np.load(FORMAT_4) as fixture:
        assert file["skfacebayes_format"] == FORMAT_VERSION
        assert set(file) == set(fixture)
        names = [name for name in file if re.fullmatch(r"predictors.\d+.kind", name)]
        kinds = [file[name] for name in names]
        assert kinds == ["additive", "convolutional"] * 3 + ["convolutional"] * 2


def test_the_default_model_shares_the_predictor_of_its_repeated_stage():
    *_, first, repeated = sfb.load_model("default").find_stages(CascadeStage)
    assert first.predictor is repeated.predictor


def load_modified(source, directory, name, value):
    with np.load(source) as file:
        assert name in file
        np.savez(directory / "modified.npz", **{**file, name: value})
    return sfb.load_model(directory / "modified.npz")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("threshold_relaxation", 0.0),
        ("max_relaxation_ratio", 1.0),
        ("stages.0.spacing.scale_step", 1.4),
        ("stages.0.spacing.first_step", 0.0),
        ("stages.0.spacing.oblique_step", 0.0),
        ("stages.0.spacing.tilt_step", 20),
        ("stages.0.spacing.max_size_ratio", 2.0),
        ("stages.0.spacing.max_image_ratio", 0.5),
        ("stages.0.tilt_penalty", 9.0),
        ("stages.0.peaks_only", False),
        ("stages.1.carry", 0.0),
        ("stages.1.max_correction", 0.0),
        ("stages.5.overlap.iou_threshold", 0.9),
        ("stages.5.temperature", 20.0),
        ("stages.5.averages_boxes", False),
        ("stages.5.rank_by", "cascade_score"),
        ("stages.6.edge_margin", 0.0),
        ("stages.6.size_tolerance", 1.01),
        ("stages.8.size_cap", 30.0),
        ("stages.9.overlap.iom_threshold", 0.1),
    ],
)
def test_a_field_of_a_trained_model_affects_detections(
    tmp_path, migrated_path, portrait, name, value
):
    models = (
        sfb.load_model(FORMAT_1),
        load_modified(migrated_path, tmp_path, name, value),
    )
    before, after = (
        sfb.detect_faces(
            portrait[70:200], -np.inf, model=model, max_tilt=30, max_size=90
        )
        for model in models
    )
    assert [] != after != before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stages.4.threshold", 4.5),
        ("stages.4.carry", 1.0),
        ("stages.4.max_correction", 0.0),
        ("stages.5.overlap.iou_threshold", 0.9),
        ("stages.8.cascade_weight", 0.0),
        ("stages.9.zoom", 0.8),
        ("stages.9.confident_log_ratio", -9.0),
        ("stages.9.max_increase", 0.0),
        ("stages.11.n_iterations", 1),
        ("stages.11.mean_shape", np.eye(3, 2)),
    ],
)
def test_a_field_of_a_late_stage_affects_detections(tmp_path, name, value):
    before = compute_fingerprint(sfb.load_model(FORMAT_4))
    after = compute_fingerprint(load_modified(FORMAT_4, tmp_path, name, value))
    assert [] != after != before


@pytest.mark.parametrize(
    ("source", "name", "value", "message"),
    [
        (FORMAT_3, "merging.ranked_by", "first_stage", "cannot be 'first_stage'"),
        (FORMAT_4, "predictors.4.kind", "other", "'other', which a newer"),
        (FORMAT_4, "stages.3.kind", "other", "'other', which a newer"),
        (FORMAT_4, "stages.1.predictor", 8, "stages.1.predictor.* from 0 to 7"),
        (FORMAT_4, "stages.0.predictor", 1, "`predictor` must be a.*AdditivePredictor"),
        (FORMAT_4, "stages.1.carry", 2.0, "`carry` must be a number from 0 to 1"),
    ],
)
def test_an_invalid_field_is_refused(tmp_path, source, name, value, message):
    with pytest.raises(ValueError, match=message):
        load_modified(source, tmp_path, name, value)


def test_a_model_without_its_last_stages_is_refused(tmp_path):
    model = make_tiny_model()
    dataclasses.replace(model, stages=model.stages[:9]).save(tmp_path / "partial.npz")
    with pytest.raises(ValueError, match="do not end with a DuplicateSuppressionStage"):
        sfb.load_model(tmp_path / "partial.npz")


@pytest.mark.parametrize("name", [FORMAT_1, FORMAT_2, FORMAT_3, "paper-profile"])
def test_saving_and_pickling_keep_the_model(tmp_path, portrait, name):
    model = sfb.load_model(name)
    expected = sfb.detect_faces(portrait, -np.inf, model=model)
    model.save(tmp_path / "no suffix")
    for copy in (
        sfb.load_model(tmp_path / "no suffix"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert sfb.detect_faces(portrait, -np.inf, model=copy) == expected != []
        assert (repr(copy), copy.summary) == (repr(model), model.summary)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez_compressed", fail)
    with pytest.raises(OSError, match="disk full"):
        sfb.load_model(FORMAT_1).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"skfacebayes_format": FORMAT_VERSION + 1}, "newer"),
        ({"skfacebayes_format": 0}, "skfacebayes_format"),
        ({"aligns": 1}, "`aligns` must be a bool"),
        ({"n_screens": 9}, "lacks `levels.8.threshold`"),
        ({"levels.2.extra": 1}, "unknown arrays"),
        ({"grid.tilt_step": 10}, "unknown arrays: grid.tilt_step"),
        ({"aspect": np.array([Path("code")])}, "has the dtype object"),
        ({"aspect": np.nan}, "aspect"),
        ({"extra": 1}, "unknown arrays: extra"),
        ({"extra": np.broadcast_to(np.uint8(0), 2**28)}, "limit of 256 MiB"),
    ],
)
def test_bad_contents_are_refused(tmp_path, changes, message):
    with np.load(FORMAT_1) as file:
        np.savez_compressed(tmp_path / "bad.npz", **{**file, **changes})
    with pytest.raises(ValueError, match=message):
        sfb.load_model(tmp_path / "bad.npz")


def test_foreign_and_missing_files(tmp_path):
    np.savez(tmp_path / "other.npz", a=1)
    with pytest.raises(ValueError, match="did not write it"):
        sfb.load_model(tmp_path / "other.npz")
    with pytest.raises(FileNotFoundError, match="paper-frontal"):
        sfb.load_model("paper")


def test_a_header_cannot_claim_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)}
    )
    with zipfile.ZipFile(tmp_path / "claim.npz", "w") as archive:
        archive.writestr("skfacebayes_format.npy", header.getvalue())
    with pytest.raises(ValueError, match="smaller than requested"):
        sfb.load_model(tmp_path / "claim.npz")


@pytest.mark.parametrize("source", [FORMAT_1, FORMAT_3, FORMAT_4], ids=["1", "3", "4"])
def test_mutants_are_refused_or_harmless(source):
    outcomes = fuzz_model(300, source)
    assert outcomes["refused"] > 100 and outcomes["ran"] > 20


def test_the_bundled_files_are_the_named_models_within_their_size_budgets():
    directory = Path(sfb.__file__).parent / "models"
    megabytes = {file.stem: file.stat().st_size / 1e6 for file in directory.iterdir()}
    assert set(megabytes) == set(BUNDLED_MODELS)
    assert round(megabytes["default"], 1) == 0.8  # as the model card states
    assert megabytes["paper-frontal"] + megabytes["paper-profile"] <= 25


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_saving_to_a_named_pipe_does_not_replace_it(tmp_path):
    model, pipe = sfb.load_model("default"), tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        model.save(pipe)
        (tmp_path / "copy.npz").write_bytes(received.result())
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    assert sfb.load_model(tmp_path / "copy.npz").summary == model.summary
