import json

import numpy as np
import pytest
from annotation_files import (
    BOX,
    COLS,
    PIXELS,
    get_boxes,
    make_coco,
    write_file,
    write_files,
)
from numpy.testing import assert_allclose, assert_array_equal
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import expit

from skfacebayes import Annotation, read_boxes, write_boxes


def test_pycocotools_reads_the_export():
    points = [[(15, 30), (np.nan, np.nan)]] * 2
    first = Annotation(
        write_file("in/a.png"), [BOX, BOX], ignore=[0, 1], landmarks=points
    )
    write_boxes("t.json", [first, Annotation(write_file("b.png"))], label="cat")
    dataset = COCO("t.json")
    images = [(image["file_name"], image["width"]) for image in dataset.imgs.values()]
    assert images == [("in/a.png", COLS), ("b.png", COLS)]
    ids = dataset.getAnnIds(1, dataset.getCatIds("cat"), iscrowd=False)
    (entry,) = dataset.loadAnns(ids)
    assert (entry["bbox"], entry["area"]) == ([20, 10, 50, 30], 1500)
    assert entry["keypoints"] == [30, 15, 2, 0, 0, 0]
    assert len(dataset.loadRes([entry | {"score": 1}]).anns) == 1


def test_pycocotools_evaluates_the_exported_scores():
    image, false_alarm = write_file("a.png"), [45, 0, 55, 10]
    write_boxes("truth.json", [Annotation(image, [BOX])])
    write_boxes("t.json", [Annotation(image, [BOX, false_alarm], scores=[-3, 12])])
    truth = COCO("truth.json")
    results = truth.loadRes(COCO("t.json").dataset["annotations"])
    evaluation = COCOeval(truth, results, "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"scores": [0.5, 1]}, [0.5, 1]),
        ({"scores": [0.5, -2]}, expit([0.5, -2])),
        ({"scores": [0.5, 1], "probabilities": [0.6, 0.7]}, [0.6, 0.7]),
        ({}, [np.nan, np.nan]),
    ],
)
def test_score_is_from_0_to_1(fields, expected):
    write_boxes("t.json", [Annotation(write_file("a.png"), [BOX, BOX], **fields)])
    assert_allclose(read_boxes("t.json")[0].scores, expected)


def test_keypoints_have_the_subjects_left_and_right(portrait, face):
    write_boxes("t.json", [Annotation(write_file("a.png", portrait), [face])])
    dataset = COCO("t.json")
    x = dict(
        zip(
            dataset.cats[1]["keypoints"], dataset.anns[1]["keypoints"][::3], strict=True
        )
    )
    assert x["right_eye"] < x["nose"] < x["left_eye"]
    assert x["mouth_right"] < x["mouth_left"]
    assert_array_equal(read_boxes("t.json")[0].landmarks, [face.landmarks])


def test_crowd_is_ignored():
    write_files({"a.png": PIXELS, "t.json": make_coco({}, {"iscrowd": 1})})
    (annotation,) = read_boxes("t.json")
    assert get_boxes([annotation]) == {"a.png": [BOX, BOX]}
    assert annotation.ignore.tolist() == [False, True]


def test_object_of_another_class_needs_no_bbox():
    dog = {"category_id": 2, "bbox": []}
    write_files({"a.png": PIXELS, "t.json": make_coco({}, dog)})
    assert get_boxes(read_boxes("t.json", "cat")) == {"a.png": [BOX]}


def test_cvat_rotation_is_a_clockwise_tilt():
    objects = [{"attributes": {"rotation": angle}} for angle in (90.0, 350.0, 0.0)]
    write_files({"a.png": PIXELS, "t.json": make_coco(*objects)})
    (annotation,) = read_boxes("t.json")
    assert_array_equal(annotation.tilts, [-90, 10, np.nan])
    assert_array_equal(annotation.boxes, [BOX] * 3)


@pytest.mark.parametrize(
    "file_name",
    [
        "..\\..\\media\\upload\\4\\a b.png",
        "../../home/me/.local/share/label-studio/media/upload/4/a b.png",
        "/data/upload/4/a%20b.png",
        "/data/local-files/?d=a%20b.png",
        "/data/local-files/?d=pets/a%20b.png",
        "/data/local-files/?d=pets%2Fa%20b.png",
        "/data/local-files/?d=pets%5Ca%20b.png",
        "images/4/a b.png",
        "s3://bucket/pets/a b.png",
        "https://storage.example/pets/a%20b.png?signature=x/y",
    ],
)
def test_label_studio_storage_path(file_name):
    write_file("images/a b.png")
    write_file("result.json", make_coco({}, file_name=file_name))
    assert get_boxes(read_boxes("result.json")) == {"a b.png": [BOX]}


def test_two_storage_paths_cannot_match_one_image():
    dataset = json.loads(make_coco({}, file_name="../upload/4/a.png"))
    dataset["images"].append({"id": 8, "file_name": "../upload/5/a.png"})
    write_files({"images/a.png": PIXELS, "t.json": json.dumps(dataset)})
    with pytest.raises(ValueError, match=r"images\[1\].*matches both"):
        read_boxes("t.json")
