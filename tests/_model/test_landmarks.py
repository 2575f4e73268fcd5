from dataclasses import replace

import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import structured_to_unstructured as as_rows
from numpy.testing import assert_allclose
from tiny_model import make_convolutional, make_tiny_model

import skfacebayes as sfb
from skfacebayes._geometry.rotated_boxes import (
    CANDIDATE,
    apply_inverse_corrections,
    as_complex,
    estimate_tilts,
    get_centres,
    make_rotated_boxes,
    translate_boxes,
)
from skfacebayes._image import pyramid as _pyramid
from skfacebayes._kernels import kernels
from skfacebayes._model.stages import LandmarkStage


def compute_points(boxes, offsets):
    """Return complex points for (n_boxes, n_landmarks, 2) offsets."""
    points = boxes.repeat(offsets.shape[1])
    translate_boxes(points, *offsets.reshape(-1, 2).T)
    return as_complex(get_centres(points)).reshape(len(boxes), -1)


@given(
    strategies.rotated_boxes(7, tilts=(-4, 4)), strategies.arrays(float, (7, 9), -2, 2)
)
def test_corrections_undo_a_displacement_of_up_to_1(boxes, outputs):
    moved = boxes.copy()
    apply_inverse_corrections(moved, outputs[:, :4].clip(-1, 1))
    kernels.apply_corrections(moved, outputs)
    assert_allclose(as_rows(moved), as_rows(boxes), atol=1e-9)


@given(st.data(), strategies.rotated_boxes(7, tilts=(-4, 4)), st.integers(1, 6))
def test_landmarks_lie_along_the_axes_of_the_box(data, boxes, n):
    mean_shape = data.draw(strategies.arrays(float, (n, 2), -1, 1))
    outputs = data.draw(strategies.arrays(float, (7, 4 + 2 * n), -1, 1))
    expected = compute_points(boxes, mean_shape + outputs[:, 4:].reshape(7, n, 2))
    assert_allclose(
        kernels.decode_landmarks(boxes, outputs, mean_shape), expected, atol=1e-9
    )


@given(
    strategies.rotated_boxes(7, tilts=(-3, 3)), strategies.generators, st.integers(2, 6)
)
def test_the_tilt_of_landmarks_is_that_of_their_box(boxes, rng, n):
    mean_shape = rng.normal(size=(n, 2))
    points = compute_points(boxes, np.tile(mean_shape, (7, 1, 1)))
    assert_allclose(
        estimate_tilts(points, as_complex(mean_shape)), boxes["tilt"], atol=1e-9
    )


@given(
    strategies.colour_pyramids(30),
    strategies.generators,
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_each_iteration_starts_from_the_corrected_box(pyramid, rng, n_iterations, n):
    predictor, mean_shape = (
        make_convolutional(rng, [0.1] * (4 + 2 * n)),
        rng.normal(size=(n, 2)),
    )
    boxes = make_rotated_boxes(*rng.uniform(10, 40, (3, 5)), rng.uniform(-3, 3, 5))
    mirrored = np.zeros(len(boxes), CANDIDATE)
    mirrored["box"], mirrored["score"] = boxes, rng.random(len(boxes))
    mirrored["box"]["stretch"] = -1  # which must not swap left and right landmarks
    stage = LandmarkStage(
        predictor=predictor, mean_shape=mean_shape, n_iterations=n_iterations
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_pyramid, "TILE_SIDE", rng.choice([16, 4096]))
        result = stage.run(mirrored, pyramid, sfb.load_model("default").make_options())
    points, tilts = result["landmarks"], result["tilt"]
    assert result[list(CANDIDATE.names)].tolist() == mirrored.tolist()

    for _ in range(n_iterations - 1):
        kernels.apply_corrections(boxes, predictor.predict(pyramid, boxes))
    offsets = predictor.predict(pyramid, boxes)[:, 4:].reshape(5, n, 2)
    assert_allclose(points, compute_points(boxes, mean_shape + offsets), atol=1e-9)
    assert_allclose(
        tilts,
        estimate_tilts(points, as_complex(mean_shape)) if n > 1 else boxes["tilt"],
    )


def test_landmarks_change_only_the_tilt_of_a_face(portrait):
    model = make_tiny_model()
    with_landmarks, without_landmarks = (
        sfb.detect_faces(portrait, model=variant)
        for variant in (
            model,
            replace(model, stages=(*model.stages[:-2], model.stages[-1])),
        )
    )
    assert {np.shape(face.landmarks) for face in with_landmarks} == {(3, 2)}
    assert [
        replace(f, landmarks=None, tilt=f.window_tilt) for f in with_landmarks
    ] == without_landmarks


def test_the_predictor_needs_an_output_for_each_coordinate():
    with pytest.raises(ValueError, match="two outputs for each"):
        replace(make_tiny_model().stages[-2], mean_shape=np.zeros((4, 2)))


@pytest.mark.parametrize("model", ["paper-frontal", "paper-profile"])
def test_the_papers_models_give_no_landmarks(portrait, model):
    faces = sfb.detect_faces(portrait, -np.inf, model=model, min_size=60)
    assert {face.landmarks for face in faces} == {None}
