"""Matching mined candidates to faces, for the next stage to train on."""

import numpy as np
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skfacebayes._geometry.rotated_boxes import (
    CANDIDATE,
    apply_inverse_corrections,
    compute_corrections,
    make_rotated_boxes,
)
from skfacebayes._training.dataset import FaceSet
from skfacebayes._training.mining import PositiveProposals


@given(
    strategies.rotated_boxes(5),
    strategies.arrays(float, (5, 4), -1, 1),
    st.sampled_from([-1.1, 1]),
)
def test_corrections_undo_a_displacement(targets, corrections, stretch):
    targets["stretch"] = stretch
    boxes = targets.copy()
    apply_inverse_corrections(boxes, corrections)
    assert_allclose(compute_corrections(targets, boxes), corrections, atol=1e-9)


def test_a_proposal_matches_its_face_in_position_and_tilt():
    faces = FaceSet(
        pyramid=None,
        boxes=make_rotated_boxes(50, [50, 100, 50], 40, image=[0, 0, 1]),
        yaws=np.zeros(3),
        has_tilt=np.ones(3, bool),
        heights=np.full(3, 40),
        tight_boxes=np.full((3, 4), np.nan),
        landmarks=np.empty((3, 0), complex),
    )
    candidates = np.zeros(6, CANDIDATE)
    candidates["box"] = make_rotated_boxes(
        50, [104, 53, 47, 75, 99, 50], 40, [0, 0, 0, 0, 3, 0], [0, 0, 0, 0, 0, 2]
    )
    proposals, rng = (
        PositiveProposals.match(candidates, faces, 1),
        np.random.default_rng(0),
    )
    indices = np.arange(300) % 3
    selected, sampled = proposals.sample(indices, 1, rng)
    pairs = set(zip(indices[selected], sampled["box"]["col"], strict=True))
    assert pairs == {(0, 53), (0, 47), (1, 104)} and len(selected) == 200
    assert 70 < len(proposals.sample(indices, 0.5, rng)[0]) < 130
