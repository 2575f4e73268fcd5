import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import skimage as ski
from naive import FACE_WINDOW, compute_iou
from scipy import special

import skfacebayes as sfb
from skfacebayes._model.stages import Overlap
from skfacebayes.inspection import evidence_map


def test_finds_the_astronaut_alone(astronaut):
    (face,) = sfb.detect_faces(astronaut)
    assert compute_iou(face.bbox, FACE_WINDOW) > 0.75
    assert (face.view, face.yaw) == ("frontal", 0)
    assert abs(face.tilt) < 10
    assert face.probability == pytest.approx(special.expit(face.score))
    assert face.probability > 0.99


@pytest.mark.parametrize("name", ["coffee", "rocket", "brick", "grass", "page", "moon"])
def test_finds_nothing_in_scenery(name):
    assert sfb.detect_faces(getattr(ski.data, name)()) == []


def test_a_face_is_a_plain_value(portrait, face):
    assert pickle.loads(pickle.dumps(face)) == face == sfb.detect_faces(portrait)[0]
    assert len({face, dataclasses.replace(face)}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        face.score = 0
    assert list(pd.DataFrame([face])) == [
        field.name for field in dataclasses.fields(face)
    ]
    assert f"bbox={face.bbox}" in repr(face)


def test_the_box_agrees_with_scikit_image(portrait, face):
    mask = np.zeros(portrait.shape[:2], int)
    mask[tuple(ski.draw.rectangle(face.start, extent=face.extent))] = 1
    (region,) = ski.measure.regionprops(mask)
    assert (region.bbox, region.slice) == (face.bbox, face.slice)
    assert face.bbox == pytest.approx(face.tight_box, abs=0.5)


def test_without_box_regression_the_box_is_the_window(portrait, face):
    model = sfb.load_model("default")
    model = dataclasses.replace(model, stages=model.stages[:-1])
    (window,) = sfb.detect_faces(portrait, model=model)
    (region,) = ski.measure.regionprops(sfb.label_faces(portrait.shape, window))
    assert region.centroid == pytest.approx(window.centroid, abs=0.5)
    assert window.extent == pytest.approx(window.size, abs=1)
    assert window == dataclasses.replace(face, bbox=window.bbox, tight_box=None)


def test_raising_the_threshold_only_removes_faces(astronaut):
    all_faces = sfb.detect_faces(astronaut, -np.inf)
    assert len(all_faces) > 2
    assert all_faces == sorted(all_faces, key=lambda face: -face.score)
    for count, face in enumerate(all_faces[:12], 1):
        assert sfb.detect_faces(astronaut, face.score) == all_faces[:count]
    assert sfb.detect_faces(astronaut, np.inf) == []


def test_a_low_confidence_face_is_scored_by_the_mean_of_two_windows(astronaut):
    model = sfb.load_model("default")
    *earlier, calibration, rescoring, suppression = model.stages[:-2]
    calibration = dataclasses.replace(calibration, max_log_ratio_excess=None)
    # So that rescoring does not decide which of a face's windows is reported.
    disjoint = Overlap(iou_threshold=1.0, iom_threshold=1.0, max_tilt=0.0)
    suppression = dataclasses.replace(suppression, overlap=disjoint)

    def detect_with(*stages):
        variant = dataclasses.replace(model, stages=(*earlier, *stages, suppression))
        faces = sfb.detect_faces(astronaut, -np.inf, model=variant)
        return {face.centroid: face for face in faces}

    once, twice = detect_with(calibration), detect_with(calibration, rescoring)
    changes = []
    for face in once.values():
        larger = dataclasses.replace(face, size=np.multiply(face.size, rescoring.zoom))
        change = (evidence_map(astronaut, larger).sum() - face.log_ratio) / 2
        is_rescored = face.log_ratio < rescoring.confident_log_ratio
        changes.append(min(change, rescoring.max_increase) * is_rescored)
    assert 0 in changes and min(changes) < 0 < max(changes)
    actual = [twice[centroid].score - face.score for centroid, face in once.items()]
    expected = np.multiply(changes, calibration.log_ratio_weight)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("angle", "max_tilt"), [(25, None), (-40, None), (90, 180), (-130, 180), (180, 180)]
)
def test_tilt_is_that_of_rotate(portrait, face, angle, max_tilt):
    rotated = ski.transform.rotate(portrait, angle, resize=True)
    (detected,) = sfb.detect_faces(rotated, max_tilt=max_tilt)
    assert abs((detected.tilt - face.tilt - angle + 180) % 360 - 180) < 8


def test_an_upright_search_skips_a_sideways_face(portrait):
    assert sfb.detect_faces(np.rot90(portrait), max_tilt=0) == []


@pytest.mark.parametrize("size", [94, 102, 110])
def test_equal_size_limits_still_leave_a_size_to_search(astronaut, size):
    (face,) = sfb.detect_faces(astronaut, min_size=size, max_size=size)
    assert face.size == (size, size)


def test_yaw_follows_the_way_that_a_face_looks():
    image = ski.data.camera()  # the photographer is turned well to the right
    (right,), (left,) = sfb.detect_faces(image), sfb.detect_faces(image[:, ::-1])
    # About 60 degrees, which is between two views.
    assert (right.view, right.yaw) in [("half", 40), ("profile", 80)]
    assert (left.view, left.yaw) in [("half", -40), ("profile", -80)]


def test_views_narrow_the_search(portrait):
    assert [face.view for face in sfb.detect_faces(portrait, views="frontal")] == [
        "frontal"
    ]
    assert sfb.detect_faces(portrait, views=["profile"]) == []


def test_size_limits_hold(astronaut):
    assert sfb.detect_faces(astronaut, max_size=50) == []
    assert sfb.detect_faces(astronaut, min_size=200) == []
    sizes = [
        face.size[0]
        for face in sfb.detect_faces(astronaut, -np.inf, min_size=60, max_size=98)
    ]
    assert 60 <= min(sizes) <= max(sizes) == 98


@pytest.mark.parametrize(
    "region",
    [
        np.s_[68:168, 174:274],
        np.s_[80:160, 184:264],
        np.s_[:, 200:],
        np.s_[90:],
        np.s_[:, :250],
    ],
)
def test_tight_crops_and_truncated_faces(astronaut, region):
    image = astronaut[region]
    (face,) = sfb.detect_faces(image)
    assert min(face.bbox) >= 0 and image[face.slice].shape[:2] == face.extent
    assert 75 < face.size[0] < 120


def count_faces_by_tile(astronaut, **options):
    """Count the faces detected on each head of an 8x9 crowd."""
    head = ski.transform.rescale(astronaut[50:185, 170:280], 1 / 3, channel_axis=-1)
    counts = np.zeros((8, 9), int)
    for face in sfb.detect_faces(np.tile(head, (8, 9, 1)), **options):
        counts[tuple(np.floor_divide(face.centroid, head.shape[:2]).astype(int))] += 1
    return counts


@pytest.mark.parametrize("exhaustive", [False, True])
def test_neighbours_in_a_crowd_stay_apart(astronaut, exhaustive):
    assert (count_faces_by_tile(astronaut, exhaustive=exhaustive) == 1).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("threshold", np.nan),
        ("threshold", "0"),
        ("threshold", None),
        ("model", "yunet"),
        ("model", 3),
        ("views", "side"),
        ("views", []),
        ("views", 1),
        ("max_tilt", 181),
        ("max_tilt", -1),
        ("min_size", 2),
        ("min_size", (24, 24)),
        ("max_size", 5),
        ("workers", 0),
        ("workers", 1.5),
        ("channel_axis", 7),
        ("channel_axis", "last"),
    ],
)
def test_a_bad_argument_is_named(portrait, name, value):
    with pytest.raises((TypeError, ValueError), match=f"`{name}` must be"):
        sfb.detect_faces(portrait, **{name: value})


def test_detection_does_not_import_training_or_plotting(run_python):
    output = run_python("""
        import sys, numpy as np, skfacebayes as sfb
        image = np.eye(64)
        sfb.draw_faces(image, sfb.detect_faces(image, -np.inf))
        unexpected = {"matplotlib", "skfacebayes._training", "tqdm"}
        print(sorted(unexpected & set(sys.modules)))
        print(sfb._model.model._load_bundled_model.cache_info().currsize)
    """)
    assert output.split() == ["[]", "1"]
