import naive
import numpy as np
import pytest
import skimage as ski
from pyramids import make_pyramid

import skfacebayes as sfb
from skfacebayes._geometry.rotated_boxes import make_rotated_boxes
from skfacebayes._image.planes import ImagePlanes


def normalize_halves(window):
    down, right = np.meshgrid(
        *(np.linspace(-1, 1, n) for n in window.shape), indexing="ij"
    )
    on_face, result = down**2 + right**2 <= 1, window.astype(float)
    for half in (np.s_[:, : len(window) // 2], np.s_[:, len(window) // 2 :]):
        pixels = window[half][on_face[half]]
        result[half] = (window[half] - pixels.mean()) / pixels.std() * 32
    return result


def evaluate_equation_15(model, pyramid, box):
    total = 0
    for level in model.classifier.predictors:
        (window,) = level.sample_windows(pyramid, box).luma
        frontal = level.normalization == "halves"
        values = np.rint(
            naive.project(normalize_halves(window) if frontal else window, level.basis)
        )
        if not frontal:
            padded = np.pad(values[..., 0], 8, "edge")
            values[..., 0] += (
                -(
                    padded[:-16, 8:-8]
                    + padded[16:, 8:-8]
                    + padded[8:-8, :-16]
                    + padded[8:-8, 16:]
                )
                // 4
            )
        (q1,) = naive.encode(
            level.coder, values.reshape(-1, len(level.basis)).astype(int)
        )
        tables = level.tables
        appearance = tables.appearance[q1].sum(dtype=int)
        position = tables.entries[tables.cells.ravel(), tables.clusters[q1], 0].sum(
            dtype=int
        )
        total += (appearance + position) * tables.scale[0]
    return total


@pytest.mark.parametrize(
    ("name", "image_name"),
    [("paper-frontal", "astronaut"), ("paper-profile", "camera")],
)
def test_the_log_ratio_is_equation_15(name, image_name):
    image = getattr(ski.data, image_name)()
    face = sfb.detect_faces(image, -np.inf, model=name)[0]
    box = make_rotated_boxes(*np.add(face.centroid, 0.5), face.size[0])
    box["stretch"] = -1 if face.yaw < 0 else 1
    expected = evaluate_equation_15(
        sfb.load_model(name), make_pyramid([ImagePlanes(image).to_grey()]), box
    )
    # Single precision may round a coefficient across an edge, and so change a code.
    assert face.log_ratio == pytest.approx(expected, abs=8)
    assert abs(expected) > 100


def test_the_frontal_model_has_the_papers_structure():
    model = sfb.load_model("paper-frontal")
    assert [level.window for level in model.classifier.predictors] == [
        (21, 21),
        (37, 37),
        (64, 64),
    ]
    for level in model.classifier.predictors:
        assert (level.basis.shape, level.stride, level.fft) == ((12, 16, 16), 1, True)
        assert level.coder.n_codes == 3_854_020
        assert len(level.tables.entries) <= 16 * 16
        assert 19_000 < level.tables.clusters.max() <= 20_000
        assert np.count_nonzero(level.tables.clusters) == 300_000
    sizes = model.sliding_window.spacing.list_sizes((1000, 1000), model.make_options())
    assert (len(sizes), sizes[0], round(sizes[-1])) == (17, 18, 337)


def test_the_profile_model_has_the_papers_code():
    for level in sfb.load_model("paper-profile").classifier.predictors:
        assert len(level.basis) == 13
        assert level.coder.n_codes == 3 * 495 * 2**4 * 4


def test_the_frontal_model_finds_the_astronaut(astronaut):
    (face,) = sfb.detect_faces(astronaut, model="paper-frontal")
    assert naive.compute_iou(face.bbox, naive.FACE_WINDOW) > 0.6


def test_profiles_are_searched_both_ways():
    image = ski.data.camera()[60:260, 130:330]
    right, left = (
        sfb.detect_faces(variant, -np.inf, model="paper-profile", min_size=50)[0]
        for variant in (image, image[:, ::-1])
    )
    assert (right.yaw, left.yaw) == (80, -80)


def test_pruning_keeps_the_exhaustive_searchs_face(astronaut):
    options = {
        "image": astronaut[40:200, 150:300],
        "model": "paper-frontal",
        "min_size": 85,
        "max_size": 110,
    }
    (exhaustive,), (pruned,) = (
        sfb.detect_faces(**options, exhaustive=e) for e in (True, False)
    )
    assert exhaustive == pruned
