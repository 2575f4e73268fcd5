import numpy as np
import pytest
import skimage as ski
from tiny_model import make_tiny_model

import skfacebayes as sfb
from skfacebayes import inspection

parametrize_models = pytest.mark.parametrize(
    "model", ["default", "paper-frontal", "paper-profile"]
)


@parametrize_models
@pytest.mark.parametrize("angle", [0, 30])
def test_evidence_sums_to_the_log_ratio(model, angle):
    image = ski.transform.rotate(
        np.hstack(
            [
                ski.data.camera()[90:300, 330:130:-1],
                ski.data.astronaut()[80:290, 130:330, 1],
            ]
        ),
        angle,
    )
    faces = sfb.detect_faces(image, -np.inf, model=model, max_tilt=angle, min_size=40)[
        :4
    ]
    sums = [inspection.evidence_map(image, face, model=model).sum() for face in faces]
    assert sums == pytest.approx([face.log_ratio for face in faces]) != []


def test_evidence_sums_to_the_log_ratio_in_colour(portrait):
    model = make_tiny_model()
    faces = sfb.detect_faces(portrait, model=model, max_tilt=180)[:12]
    sums = [inspection.evidence_map(portrait, f, model=model).sum() for f in faces]
    assert sums == pytest.approx([face.log_ratio for face in faces]) != []


@pytest.mark.parametrize("level", range(len(make_tiny_model().levels)))
def test_every_kind_of_predictor_can_be_inspected(portrait, face, level):
    options = {"model": make_tiny_model(), "level": level}
    predictor = options["model"].levels[level]
    codes = inspection.face_codes(portrait, face, **options)
    assert codes.shape == (predictor.n_parts, *predictor.positions)
    for part, code in enumerate(codes[:, 1, 1]):
        distribution = inspection.position_distribution(code, part=part, **options)
        assert distribution.shape == predictor.positions
        assert distribution.sum() == pytest.approx(1)
    reconstruction = inspection.reconstruct(portrait[face.slice], **options)
    assert reconstruction.errors["projected"] < reconstruction.errors["quantized"]


def test_evidence_lies_on_the_face(portrait, face):
    evidence = inspection.evidence_map(portrait, face)
    on_face, is_covered = evidence[face.slice], np.abs(evidence) > 1e-12
    # The window spans 56 pixels, of which the face has 48.
    assert is_covered.sum() == pytest.approx((56 / 48) ** 2 * on_face.size, rel=0.15)
    context_mean = (evidence.sum() - on_face.sum()) / (is_covered.sum() - on_face.size)
    assert on_face.mean() > 2 * context_mean


@pytest.mark.parametrize("model", ["default", "paper-frontal"])
def test_the_score_map_peaks_on_the_face(portrait, face, model):
    scores = inspection.score_map(portrait, face.size[0], model=model)
    assert scores.shape == portrait.shape[:2]
    top = np.argwhere(scores >= 0.8 * scores.max())
    assert top.mean(axis=0) == pytest.approx((117.5, 123.5), abs=9)  # of FACE_WINDOW
    assert np.abs(top - face.centroid).max() < face.size[0] / 3


@parametrize_models
def test_the_basis_is_orthonormal(model):
    basis = inspection.basis_images(model)
    np.testing.assert_allclose(
        np.einsum("aij,bij->ab", basis, basis), np.eye(len(basis)), atol=1e-5
    )


@parametrize_models
def test_each_step_of_coding_adds_error(portrait, face, model):
    reconstruction = inspection.reconstruct(
        ski.transform.resize(portrait[face.slice], (64, 64)), model=model
    )
    errors = reconstruction.errors
    assert (
        0
        < errors["projected"]
        < errors["sparse"]
        < errors["quantized"]
        < reconstruction.original.var()
    )


@pytest.mark.parametrize(
    ("model", "image_name"),
    [
        ("default", "astronaut"),
        ("paper-frontal", "astronaut"),
        ("paper-profile", "camera"),
    ],
)
def test_a_faces_codes_are_likeliest_near_where_they_are(model, image_name):
    image = getattr(ski.data, image_name)()
    face = sfb.detect_faces(image, model=model)[0]
    codes = inspection.face_codes(image, face, model=model)[0]
    aligned, flipped = [], []
    for (row, col), code in list(np.ndenumerate(codes))[::7]:
        distribution = inspection.position_distribution(code, model=model)
        assert distribution.sum() == pytest.approx(1)
        aligned.append(distribution[row, col])
        flipped.append(distribution[::-1][row, col])
    assert np.mean(aligned) > max(1 / codes.size, np.mean(flipped))
