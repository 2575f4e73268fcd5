"""How `fit_model` loads and splits its examples, up to the start of training."""

from dataclasses import replace

import numpy as np
import pytest
import skimage as ski
from PIL import Image

import skfacebayes as sfb
from skfacebayes._cli import main
from skfacebayes._geometry.rotated_boxes import get_centres
from skfacebayes._training import recipes, synthetic
from skfacebayes._training.splitting import encode_groups

LFW = ski.util.img_as_ubyte(ski.data.lfw_subset())
FACES, PATCHES = LFW[:100], LFW[100:]
BOXES = [(row, col, row + 25, col + 25) for row in (10, 60) for col in (10, 60)]
IMAGES = np.random.default_rng(0).integers(256, size=(20, 100, 100), dtype=np.uint8)


class DatasetBuilt(Exception):
    pass


@pytest.fixture(autouse=True)
def stop_before_training(monkeypatch):
    def recipe(dataset):
        raise DatasetBuilt(dataset)

    monkeypatch.setitem(recipes.RECIPES, "default", recipe)
    monkeypatch.setattr(synthetic, "_MIN_BACKGROUND_PIXELS", 0.5e6)


def build_dataset(*arguments, function=sfb.fit_model, **options):
    with pytest.raises(DatasetBuilt) as raised:
        function(*arguments, **options)
    return raised.value.args[0]


def get_split_images(dataset):
    return (faces.boxes["image"] for faces in (dataset.faces, dataset.validation_faces))


def sample_luma(dataset):
    predictor = sfb.load_model("paper-frontal").classifier.predictors[0]
    return predictor.sample_windows(
        dataset.faces.pyramid, dataset.faces.boxes
    ).luma.astype(int)


def test_a_group_is_not_divided():
    """Ten people have ten crops each, labelled in two types. One crop is blank."""
    groups = [(int, np.int64)[index // 10 % 2](index % 10) for index in range(100)]
    dataset = build_dataset([np.zeros((25, 25)), *FACES[1:]], PATCHES, groups=groups)
    training, validation = (set(images % 10) for images in get_split_images(dataset))
    assert (len(training), len(validation), training & validation) == (8, 2, set())
    assert len(dataset.faces) + len(dataset.validation_faces) == 99


def test_a_group_with_most_of_the_objects_is_trained_on():
    for seed in range(6):
        dataset = build_dataset(FACES, PATCHES, groups=np.arange(100) < 10, rng=seed)
        assert len(dataset.faces) == 90


@pytest.mark.parametrize(
    "labels",
    [
        [1, np.int64(1), "1", 1.0],
        ["a", np.str_("a"), "b", "a"],
        [(1, "a"), (np.uint8(1), "a"), (1, "b"), [1, "a"]],
        np.array([[1, 2], [1, 2], [2, 1], [1, 2]]),
        np.array([np.nan, np.nan, 0, np.nan]),
    ],
)
def test_groups_are_compared_by_value(labels):
    assert encode_groups(labels, 4).tolist() == [0, 0, 1, 0]


def test_an_annotated_image_is_not_divided():
    dataset = build_dataset(
        [sfb.Annotation(annotation, BOXES) for annotation in IMAGES]
    )
    training, validation = map(set, get_split_images(dataset))
    assert (len(training), len(validation)) == (17, 3)
    assert validation == set(dataset.validation_backgrounds.images) - set(
        dataset.synthetic_images
    )
    assert not validation & set(dataset.backgrounds.images)


def test_crops_stay_with_the_image_that_they_were_cut_from():
    annotations = [(annotation, BOXES) for annotation in IMAGES]
    crops = np.vstack(
        [sfb.extract_crops(*item, (25, 25), margin=9) for item in annotations]
    )
    dataset = build_dataset(crops, annotations, box=(9, 9, 34, 34))
    training, validation = (set(images // 4) for images in get_split_images(dataset))
    assert (len(training), len(validation)) == (17, 3)
    assert validation == set(dataset.validation_backgrounds.images[:3] - len(crops))


def test_files_of_crops_stay_with_their_image(tmp_path):
    for index, crop in enumerate(FACES[:60]):
        Image.fromarray(crop).save(tmp_path / f"{index // 3:02}_face{index % 3}.png")
    np.save(tmp_path / "patches.npy", PATCHES)
    arguments = "fit", tmp_path / "m", "--faces", tmp_path, "--nonfaces"
    dataset = build_dataset(
        [*map(str, arguments), f"{tmp_path}/patches.npy"], function=main
    )
    training, validation = (set(images // 3) for images in get_split_images(dataset))
    assert (len(training), len(validation)) == (17, 3)


def test_one_image_is_split_by_region():
    corners = np.indices((5, 5)).reshape(2, -1).T * 60 + 10
    annotation = sfb.Annotation(
        ski.data.grass()[:300, :300], np.c_[corners, corners + 30]
    )
    dataset = build_dataset(annotation)
    regions = dataset.validation_backgrounds.get_regions(0)
    for faces, is_validation in (
        (dataset.faces, False),
        (dataset.validation_faces, True),
    ):
        centres = get_centres(faces.boxes)[:, None]
        inside = ((centres > regions[:, :2]) & (centres < regions[:, 2:])).all(axis=2)
        assert len(faces) and (inside.any(axis=1) == is_validation).all()


def test_only_a_small_background_gets_synthetic_images():
    small = build_dataset(FACES, PATCHES)
    training, validation = (
        set(small.backgrounds.images),
        set(small.validation_backgrounds.images),
    )
    assert {(i in training, i in validation) for i in small.synthetic_images} == {
        (True, False),
        (False, True),
    }
    assert not build_dataset(FACES, [ski.data.grass()] * 2).synthetic_images


@pytest.mark.parametrize(
    ("in_faces", "in_scenes"), [(True, True), (True, False), (False, True)]
)
def test_colour_is_used_if_both_kinds_of_example_have_it(
    astronaut, in_faces, in_scenes
):
    grey = astronaut[..., [1, 1, 1]]
    faces = [(astronaut if in_faces else grey)[70:170, 175:275]] * 20
    scenes = [astronaut if in_scenes else grey]
    assert build_dataset(faces, scenes).colour == (in_faces and in_scenes)


def test_crops_may_differ_in_shape():
    crops = [crop[:, : 19 + index % 3] for index, crop in enumerate(FACES)]
    assert build_dataset(crops, PATCHES).aspect == pytest.approx(20 / 25)


def test_any_container_gives_the_same_examples():
    def reuse_buffer(stack):
        buffer = np.empty_like(stack[0])
        for buffer[:] in stack:
            yield buffer

    faces, patches = (np.stack([a, a // 2, a // 3], axis=-1) for a in (FACES, PATCHES))
    expected = build_dataset(faces, patches, rng=0)
    first = [np.moveaxis(stack, -1, 1) for stack in (faces, patches)]
    for dataset in (
        build_dataset(*first, channel_axis=1, rng=0),
        build_dataset(*map(list, first), channel_axis=0, rng=0),
        build_dataset(reuse_buffer(faces), reuse_buffer(patches), rng=0, workers=3),
    ):
        assert dataset.colour
        np.testing.assert_array_equal(sample_luma(dataset), sample_luma(expected))


@pytest.mark.parametrize("annotated", [False, True])
def test_masked_pixels_are_not_read(annotated):
    def load_with_masked(value):
        stack = np.ma.masked_array(FACES.astype(float))
        stack[:, 5:9] = value
        stack[:, 5:9] = np.ma.masked
        annotations = (sfb.Annotation(crop, [(0, 0, 25, 25)]) for crop in stack)
        return sample_luma(
            build_dataset(annotations if annotated else stack, PATCHES, rng=0)
        )

    np.testing.assert_array_equal(load_with_masked(np.nan), load_with_masked(1e6))


def test_a_file_has_its_channels_last_whatever_the_arrays_have(tmp_path, astronaut):
    Image.fromarray(astronaut).save(tmp_path / "a.bmp")
    scenes = [sfb.Annotation(tmp_path / "a.bmp")]
    dataset = build_dataset(FACES[:, None], scenes, channel_axis=1)
    assert dataset.backgrounds.pyramid.shapes[100].tolist() == [512, 512]


def test_tilts_come_from_landmarks_unless_they_are_given():
    def annotate(annotation, angle, **fields):
        down = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        points = 22 + np.outer([-8, 8], down)
        return sfb.Annotation(annotation, BOXES[:1], landmarks=[points], **fields)

    annotations = [
        annotate(annotation, 20 * (-1) ** i) for i, annotation in enumerate(IMAGES)
    ]
    dataset = build_dataset([*annotations, annotate(IMAGES[0], 0, tilts=[1])])
    boxes = np.sort(
        np.r_[dataset.faces.boxes, dataset.validation_faces.boxes], order="image"
    )
    np.testing.assert_allclose(
        np.degrees(boxes["tilt"]), [20, -20] * 10 + [1], atol=0.1
    )


@pytest.mark.parametrize(
    ("right", "left"), [("80.0", "-80.0"), ("Right", "left"), ("80", "\u221280")]
)
def test_a_table_gives_views_and_tilts(tmp_path, right, left):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    lines = ["image,min_row,min_col,max_row,max_col,view,yaw,tilt"]
    lines += [f"a.png,10,10,35,35,profile,{right},"] * 20
    lines += [f"a.png,60,60,85,85,profile,{left},180"] * 20
    (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
    np.save(tmp_path / "patches.npy", PATCHES)
    arguments = f"{tmp_path}/m", "--boxes", f"{tmp_path}/t.csv", "--nonfaces"
    dataset = build_dataset(
        ["fit", *arguments, f"{tmp_path}/patches.npy"], function=main
    )
    assert {
        (box["row"], yaw, round(np.degrees(box["tilt"])))
        for faces in (dataset.faces, dataset.validation_faces)
        for box, yaw in zip(faces.boxes, faces.yaws, strict=True)
    } == {(22.5, 80, 0), (72.5, -80, 180)}


def annotate_landmarks(*points):
    annotation = sfb.Annotation(IMAGES[0], BOXES, landmarks=[points] * 4)
    return [replace(annotation, image=image) for image in IMAGES]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"faces": FACES[:5]}, "at least 20 boxes or crops"),
        ({"faces": np.zeros((50, 25, 25))}, "not blank"),
        ({"faces": FACES[:, :8, :8]}, "at least 12 pixels"),
        ({"faces": np.tile(FACES, (1, 5, 1))}, "at most 4 times"),
        ({"faces": [(IMAGES[0], [(100, 0, 130, 30)])]}, "item 0 .* must overlap"),
        ({"faces": annotate_landmarks((9, 9), (np.nan, 9))}, r"landmarks \[1\]"),
        (
            {"faces": annotate_landmarks((9, 9)) + annotate_landmarks((9, 9), (5, 5))},
            "number of landmarks",
        ),
        ({"faces": FACES[0]}, "item 0 of `faces`"),
        ({"faces": "directory"}, "open files with read_image"),
        ({"nonfaces": []}, "`nonfaces` must contain a scene"),
        ({"nonfaces": [(PATCHES[0], [(5, 5, 1, 1)])]}, "item 0 of `nonfaces`"),
        ({"box": (0, 0, 30, 30)}, "`box`"),
        ({"views": ["frontal"]}, "`views`"),
        ({"views": "side"}, "`views` must be among"),
        ({"groups": [1] * 100}, "two or more `groups`"),
        ({"groups": [1, 2]}, "`groups`"),
        ({"recipe": "best"}, "`recipe`"),
        ({"prior": 0}, "`prior`"),
    ],
)
def test_unusable_data_gets_advice(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sfb.fit_model(**{"faces": FACES, "nonfaces": PATCHES, **arguments})
