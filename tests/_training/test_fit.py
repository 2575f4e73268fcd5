"""Complete training runs."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import skimage as ski
from naive import FACE_WINDOW, compute_iou
from scipy import ndimage as ndi
from threadpoolctl import threadpool_limits

import skfacebayes as sfb
from skfacebayes._model.stages import CascadeStage
from skfacebayes._training import recipes
from skfacebayes._training.counting import CountingConfig
from skfacebayes._training.recipes.default import make_large_recipe
from skfacebayes._training.stages import CascadeConfig, SlidingWindowConfig

LFW = ski.data.lfw_subset()
FACES, PATCHES = LFW[:100], LFW[100:]
SIGN_BOX = 26, 26, 54, 54


def make_texture(rng, *shape):
    return 0.5 + ndi.gaussian_filter(rng.normal(size=shape), 2, axes=(0, 1))


def make_flag(rng):
    """A flag of 24x48 pixels, with landmarks on its pole, its tip and a loose patch.

    Its tight box ends with the patch, so its width is from 19 to 44 pixels.
    """
    image, (row, col) = make_texture(rng, 110, 150), rng.integers(10, 70, 2)
    patch = col + rng.integers(10, 36)
    image[row : row + 24, col : col + 6] = 0
    image[row : row + 8, col + 6 : col + 48] = 1
    image[row + 14 : row + 21, patch : patch + 9] = 0.1
    points = (row + 23, col + 2.5), (row + 3.5, col + 47), (row + 17, patch + 4)
    box = row, col, row + 24, col + 48
    tight_box = row, col, row + 24, patch + 9
    return sfb.Annotation(
        image,
        [box],
        tilts=[0],
        landmarks=[points],
        tight_boxes=[tight_box],
        label="flag",
    )


def make_sign(rng, yaw=0):
    """A sign of 28x28 pixels whose bar shows the turn."""
    image, pattern = make_texture(rng, 80, 80), np.pad(np.full((22, 22), 0.9), 3)
    pattern[6:10, 6:22] = 0.1
    start = {0: 11, 40: 16, 80: 20}[abs(yaw)]
    pattern[13:25, start : start + 6] = 0.1
    image[26:54, 26:54] = pattern[:, ::-1] if yaw < 0 else pattern
    return image


def assert_same_model(first, second, directory):
    first.save(directory / "a")
    second.save(directory / "b")
    with np.load(directory / "a") as a, np.load(directory / "b") as b:
        np.testing.assert_equal(dict(a), dict(b))


@pytest.fixture(scope="module")
def checkpoint_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def small_model(checkpoint_directory):
    return sfb.fit_model(
        FACES, PATCHES, rng=0, workers=2, checkpoints=checkpoint_directory
    )


def test_a_hundred_small_crops_find_the_astronaut(astronaut, small_model):
    best, *others = sfb.detect_faces(astronaut, model=small_model)
    assert compute_iou(best.bbox, FACE_WINDOW) > 0.75 and len(others) <= 3
    assert best.landmarks is None and small_model.max_tilt == 0
    assert "15 objects and 0.01 megapixels" in small_model.summary


def test_a_grey_model_ignores_colour(astronaut, small_model):
    grey = astronaut @ [0.2125, 0.7154, 0.0721]
    first, second = (
        sfb.detect_faces(image, model=small_model)[0] for image in (astronaut, grey)
    )
    assert not small_model.colour and compute_iou(first.bbox, second.bbox) > 0.85


def test_the_same_seed_gives_the_same_model_for_any_workers(small_model, tmp_path):
    crops = (np.ma.masked_invalid(crop[None]) for crop in FACES)
    with threadpool_limits(1):  # as on a machine with one core
        repeated_model = sfb.fit_model(
            crops, list(PATCHES), channel_axis=0, rng=0, workers=1
        )
    assert_same_model(small_model, repeated_model, tmp_path)


def test_a_resumed_run_trains_only_the_missing_stage(
    small_model, checkpoint_directory, tmp_path, monkeypatch
):
    directory = shutil.copytree(checkpoint_directory, tmp_path / "checkpoints")
    paths = sorted(directory.iterdir(), key=lambda path: path.stat().st_size)
    assert len(paths) == 3
    paths[-1].unlink()
    for config in SlidingWindowConfig, CascadeConfig:
        monkeypatch.setattr(config, "fit", lambda *_: pytest.fail("trained again"))
    resumed = sfb.fit_model(FACES, PATCHES, rng=0, checkpoints=directory)
    assert_same_model(small_model, resumed, tmp_path)


@pytest.mark.parametrize(
    "change", [{"rng": 1}, {"mirror": False}, {"faces": FACES[:, :, ::-1]}]
)
@pytest.mark.usefixtures("small_model")
def test_another_run_ignores_the_checkpoints(checkpoint_directory, monkeypatch, change):
    def interrupt(*_):
        raise InterruptedError

    monkeypatch.setattr(SlidingWindowConfig, "fit", interrupt)
    arguments = {"faces": FACES, "nonfaces": PATCHES, "rng": 0} | change
    with pytest.raises(InterruptedError):
        sfb.fit_model(**arguments, checkpoints=checkpoint_directory)


def test_a_higher_prior_raises_scores_and_changes_nothing_else(
    astronaut, small_model, capsys
):
    high_prior = sfb.fit_model(
        FACES, PATCHES, prior=400, label="head", rng=0, progress=True
    )
    assert (small_model.label, high_prior.label) == ("face", "head")
    assert high_prior.summary in capsys.readouterr().err
    assert (small_model.prior, high_prior.prior) == (4, 400)
    original, raised = (
        sfb.detect_faces(astronaut, -np.inf, model=model)
        for model in (small_model, high_prior)
    )
    assert [(f.bbox, f.log_ratio) for f in raised] == [
        (f.bbox, f.log_ratio) for f in original
    ]
    assert raised[0].score - original[0].score == pytest.approx(np.log(100), abs=1e-3)


def test_several_views_are_distinguished_in_both_directions():
    rng = np.random.default_rng(0)
    yaws, views = [0, 40, 80] * 25, ["frontal", "half", "profile"] * 25
    annotations = [(make_sign(rng, yaw), [SIGN_BOX]) for yaw in yaws]
    crops = [image[16:64, 16:64] for image, _ in annotations]
    model = sfb.fit_model(crops, annotations, box=(10, 10, 38, 38), views=views, rng=0)
    assert model.views == ("frontal", "half", "profile")
    for yaw in (0, 40, 80, -40, -80):
        (detected,) = sfb.detect_faces(make_sign(rng, yaw), model=model)
        assert detected.yaw == yaw and compute_iou(detected.bbox, SIGN_BOX) > 0.7


@pytest.mark.parametrize("shape", [(160, 40), (40, 160)])
def test_crops_of_the_most_elongated_shapes(shape):
    rng = np.random.default_rng(0)
    pattern = ski.transform.resize(rng.random(np.floor_divide(shape, 10)), shape)

    crops = [pattern + rng.normal(0, 0.05, shape) for _ in range(20)]
    model = sfb.fit_model(
        crops, [make_texture(rng, 240, 240) for _ in range(4)], mirror=False, rng=0
    )
    image, box = make_texture(rng, 240, 240), (30, 50, 30 + shape[0], 50 + shape[1])
    image[box[0] : box[2], box[1] : box[3]] = pattern
    assert model.aspect == shape[1] / shape[0]
    assert compute_iou(sfb.detect_faces(image, model=model)[0].bbox, box) > 0.7


class TestAnnotatedFlags:
    @pytest.fixture(scope="class")
    @staticmethod
    def model():
        """A third of the flags have no landmarks, and a third lack the first."""
        rng = np.random.default_rng(0)
        annotations = [make_flag(rng) for _ in range(60)]
        annotations[::3] = [
            sfb.Annotation(item.image, item.boxes) for item in annotations[::3]
        ]
        annotations[1::3] = [
            replace(item, landmarks=item.landmarks + np.array([[np.nan], [0], [0]]))
            for item in annotations[1::3]
        ]
        return sfb.fit_model(annotations, mirror=False, rng=0)

    @pytest.fixture
    def annotations(self):
        rng = np.random.default_rng(1)
        return [make_flag(rng) for _ in range(15)]

    def test_they_are_found_at_the_default_threshold(self, model, annotations):
        model = replace(model, stages=model.stages[:-1])  # report the windows
        detected = [sfb.detect_faces(item.image, model=model) for item in annotations]
        boxes = [item.boxes for item in annotations]
        curve = sfb.evaluate_detections(detected, boxes, min_iou=0.6)
        assert (model.aspect, *curve.at_threshold()) == (2, 1, 0)

    def test_the_model_takes_their_label(self, model):
        assert model.label == "flag"

    def test_their_mirror_images_score_less(self, model, annotations):
        original, mirrored = (
            [
                face.score
                for item in annotations
                for face in sfb.detect_faces(item.image[:, ::step], model=model)
            ]
            for step in (1, -1)
        )
        assert np.median(original) > max(mirrored, default=0) + 2

    def test_their_landmarks_are_regressed(self, model, annotations):
        offsets = [
            sfb.detect_faces(item.image, model=model)[0].landmarks - item.landmarks[0]
            for item in annotations
        ]
        assert (np.linalg.norm(offsets, axis=2).mean(axis=0) < 1.5).all()

    def test_their_tight_boxes_are_regressed(self, model, annotations):
        errors = [
            sfb.detect_faces(item.image, model=model)[0].tight_box - item.tight_boxes[0]
            for item in annotations
        ]
        assert (np.abs(errors).mean(axis=0) < 1.5).all()


def test_objects_that_lie_at_any_angle_are_searched_so():
    rng = np.random.default_rng(0)

    def make_rotated_sign(angle):
        image = ski.transform.rotate(make_sign(rng), angle, mode="reflect")
        down = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        points = 39.5 + np.outer([-6, 10], down)
        return sfb.Annotation(image, [SIGN_BOX], landmarks=[points])

    model = sfb.fit_model(
        [make_rotated_sign(a) for a in rng.uniform(-180, 180, 40)], rng=0
    )
    for annotation in map(make_rotated_sign, range(0, 360, 50)):
        (detected,) = sfb.detect_faces(annotation.image, model=model)
        assert np.abs(detected.landmarks - annotation.landmarks[0]).max() < 2


def test_colour_distinguishes_objects_that_are_alike_in_grey():
    rng = np.random.default_rng(0)

    def make_example():
        """Two signs, of which the red one is the object."""
        greys = np.hstack([make_sign(rng), make_sign(rng)])
        image, col = greys[..., None] + 0.2 * (make_texture(rng, 80, 160, 3) - 0.5), 80
        col *= rng.integers(2)
        image[26:54, 26 + col : 54 + col] += 0.25, -0.09, 0
        image[26:54, 106 - col : 134 - col] -= 0.25, -0.09, 0
        return image, [np.add(SIGN_BOX, (0, col, 0, col))]

    model = sfb.fit_model([make_example() for _ in range(30)], rng=0)
    assert model.colour
    for image, (box,) in (make_example() for _ in range(6)):
        (detected,) = sfb.detect_faces(image, model=model)
        assert compute_iou(detected.bbox, box) > 0.7


@pytest.mark.parametrize("recipe", ["paper-frontal", "paper-profile"])
def test_the_papers_recipes(recipe, monkeypatch, astronaut):
    make_recipe = recipes.RECIPES[recipe]

    def make_quick_recipe(dataset):
        original = make_recipe(dataset)
        stages = tuple(
            replace(stage, n_variations=16, n_estimated_codes=3000, n_clusters=200)
            if isinstance(stage, CountingConfig)
            else stage
            for stage in original.stages
        )
        return replace(original, stages=stages)

    monkeypatch.setitem(recipes.RECIPES, recipe, make_quick_recipe)
    crops = [ski.transform.resize(crop, (64, 64)) for crop in FACES]
    model = sfb.fit_model(
        crops,
        [ski.data.coffee(), ski.data.rocket(), ski.data.grass()],
        recipe=recipe,
        rng=0,
    )
    assert model.views == (recipe.removeprefix("paper-"),)
    assert 100 < model.classifier.predictors[-1].tables.clusters.max() <= 200
    assert (
        compute_iou(sfb.detect_faces(astronaut, model=model)[0].bbox, FACE_WINDOW) > 0.7
    )


def test_the_default_models_recipe_on_few_faces(monkeypatch):
    def reduce_batch_size(stage):
        if not hasattr(getattr(stage, "predictor", None), "batch_size"):
            return stage
        return replace(stage, predictor=replace(stage.predictor, batch_size=64))

    def make_recipe(dataset):
        recipe = make_large_recipe(dataset)
        return replace(recipe, stages=tuple(map(reduce_batch_size, recipe.stages)))

    monkeypatch.setitem(recipes.RECIPES, "default", make_recipe)
    model, bundled = (
        sfb.fit_model(FACES[:80], PATCHES[:80], rng=0),
        sfb.load_model("default"),
    )
    *_, first, repeated = model.find_stages(CascadeStage)
    assert repeated.predictor is first.predictor and repeated.threshold is None
    # These crops have no landmarks or tight boxes, which the last two stages need.
    assert list(map(type, model.stages)) == list(map(type, bundled.stages[:-2]))
    assert vars(model.sliding_window.spacing) == vars(bundled.sliding_window.spacing)
    assert model.threshold_relaxation == bundled.threshold_relaxation

    def compute_best_score(crop):
        faces = sfb.detect_faces(np.pad(crop, 12, "symmetric"), -np.inf, model=model)
        scores = [f.score for f in faces if compute_iou(f.bbox, (12, 12, 37, 37)) > 0.5]
        return max(scores, default=-np.inf)

    positives, negatives = (
        np.array(list(map(compute_best_score, crops[80:])))
        for crops in (FACES, PATCHES)
    )
    assert (positives > negatives.max()).mean() >= 0.75
