"""The default model on difficult images, colour casts and landmarks."""

import io

import numpy as np
import pytest
import scipy.fft
import skimage as ski
from naive import FACE_WINDOW, compute_iou
from PIL import Image, ImageFilter

import skfacebayes as sfb
from skfacebayes._cli import main

# The astronaut's eyes, nose and corners of the mouth, model-labelled.
LANDMARKS = np.array([[100, 203], [103, 247], [127, 224], [139, 202], [141, 245]])
SIDE = FACE_WINDOW[2] - FACE_WINDOW[0]


def compute_mean_error(landmarks, expected=LANDMARKS):
    return np.linalg.norm(landmarks - expected, axis=1).mean() / SIDE


def test_scipy_fft_projects_the_windows_of_the_final_classifier(
    monkeypatch, portrait, face
):
    dctn = scipy.fft.dctn

    def transform_without_detail(blocks, **options):
        spectra = dctn(blocks, **options)
        spectra[:, 1:] = spectra[:, :, 1:] = 0
        return spectra

    monkeypatch.setattr(scipy.fft, "dctn", transform_without_detail)
    candidates = sfb.detect_faces(portrait, -np.inf)
    assert max(candidate.log_ratio for candidate in candidates) < face.log_ratio - 3


def test_a_face_below_the_sizes_searched_scores_lower_unless_requested(portrait):
    small = np.pad(Image.fromarray(portrait).reduce(6), [(30, 30), (30, 30), (0, 0)])
    (default,), (requested,) = (
        sfb.detect_faces(small),
        sfb.detect_faces(small, min_size=12),
    )
    assert compute_iou(default.bbox, requested.bbox) > 0.7 and default.size[0] < 19
    assert default.score < requested.score - 1
    limited = sfb.detect_faces(small, -np.inf, min_size=20)
    assert all(face.size[0] >= 20 for face in limited)


def test_a_face_that_exceeds_the_image(astronaut):
    tight = Image.fromarray(astronaut[91:155, 193:257]).resize((256, 256))
    (face,) = sfb.detect_faces(tight)
    assert compute_iou(face.bbox, (0, 0, 256, 256)) > 0.8


def test_an_enlarged_portrait_shows_one_face_and_nothing_else(astronaut):
    head, file = Image.fromarray(astronaut[40:200, 145:305]), io.BytesIO()
    head.resize((2400, 2400), Image.Resampling.BICUBIC).save(file, "JPEG", quality=95)
    (face,) = sfb.detect_faces(sfb.read_image(file))
    assert compute_iou(np.divide(face.bbox, 15) + (40, 145) * 2, FACE_WINDOW) > 0.6


def test_a_blurred_portrait_shows_one_face_and_nothing_else(astronaut):
    blurred = Image.fromarray(astronaut).filter(ImageFilter.GaussianBlur(5))
    (face,) = sfb.detect_faces(blurred)
    assert compute_iou(face.bbox, FACE_WINDOW) > 0.6


def run_blur_command(pixels, directory):
    Image.fromarray(pixels).save(directory / "a.png")
    assert (
        main(["detect", str(directory / "a.png"), "--blur", str(directory / "out")])
        == 0
    )
    return sfb.read_image(directory / "out" / "a.png")


def test_blurring_hides_a_face_that_is_upside_down(astronaut, tmp_path):
    image = astronaut[:240, 100:360]
    blurred_image = np.rot90(run_blur_command(np.rot90(image, 2), tmp_path), 2)
    face = np.s_[
        FACE_WINDOW[0] : FACE_WINDOW[2], FACE_WINDOW[1] - 100 : FACE_WINDOW[3] - 100
    ]
    assert (blurred_image[face] != image[face]).any(axis=2).mean() > 0.9


def test_blurring_hides_nothing_in_gravel(tmp_path, capsys):
    gravel = ski.data.gravel()
    np.testing.assert_array_equal(run_blur_command(gravel, tmp_path), gravel)
    assert "no face" in capsys.readouterr().err.lower()


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda rgb: rgb * [1, 0.3, 0.3], id="red"),
        pytest.param(lambda rgb: rgb * [0.3, 1, 0.3], id="green"),
        pytest.param(lambda rgb: rgb * [0.3, 0.3, 1], id="blue"),
        pytest.param(lambda rgb: rgb * [1, 0.3, 1], id="magenta"),
        pytest.param(lambda rgb: rgb * [1, 0.7, 0.3], id="amber"),
        pytest.param(lambda rgb: rgb[..., ::-1], id="swapped"),
        pytest.param(ski.color.rgb2gray, id="grey"),
        pytest.param(lambda rgb: rgb[..., [1, 1, 1]], id="grey as RGB"),
    ],
)
def test_a_face_and_its_landmarks_in_any_light(astronaut, transform):
    (face,) = sfb.detect_faces(transform(astronaut))
    assert compute_iou(face.bbox, FACE_WINDOW) > 0.7
    assert compute_mean_error(face.landmarks) < 0.035


def test_grey_gives_the_same_faces_in_one_channel_and_in_three(portrait):
    single, triple = portrait[..., 1], portrait[..., [1, 1, 1]]
    assert sfb.detect_faces(single, -np.inf) == sfb.detect_faces(triple, -np.inf) != []


def test_five_landmarks_lie_on_the_astronaut_and_her_mirror_image(astronaut):
    (face,), (mirrored,) = map(sfb.detect_faces, (astronaut, astronaut[:, ::-1]))
    assert compute_mean_error(face.landmarks) < 0.03
    swapped = (LANDMARKS * [1, -1] + [0, 511])[[1, 0, 2, 4, 3]]
    assert compute_mean_error(mirrored.landmarks, swapped) < 0.03


@pytest.mark.parametrize("angle", [-135, -40, 0, 20, 45, 100, 180])
def test_landmarks_rotate_with_the_face_and_give_its_tilt(astronaut, angle):
    rotated = ski.transform.rotate(astronaut[:240, 104:344], angle)
    (face,) = sfb.detect_faces(rotated, max_tilt=180)
    points = (face.landmarks @ np.array([1, 1j])) - (119.5 + 119.5j)
    upright = points * np.exp(-1j * np.radians(angle)) + (119.5 + 223.5j)
    assert compute_mean_error(np.column_stack([upright.real, upright.imag])) < 0.035
    eyes, mouth = points[:2], points[3:]
    axis = mouth.mean() - eyes.mean() - 1j * (eyes[1] - eyes[0])
    assert abs(np.angle(axis * np.exp(-1j * np.radians(face.tilt)), deg=True)) < 2


def test_landmarks_stay_on_a_profile():
    (face,) = sfb.detect_faces(ski.data.camera())
    rows, cols = np.transpose(face.landmarks)
    assert (
        np.abs(np.subtract(face.landmarks, face.centroid)) < 0.6 * face.size[0]
    ).all()
    assert rows[:2].max() < rows[2] < rows[3:].min()
    assert cols[2] > cols[[0, 3]].max()  # he looks to the right
