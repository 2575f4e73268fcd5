import shutil
from pathlib import Path

import numpy as np
import pytest
from annotation_files import (
    BOX,
    COLS,
    PIXELS,
    ROWS,
    YOLO_BOX,
    get_boxes,
    write_file,
    write_files,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skfacebayes import Annotation, read_boxes, read_image, write_boxes

CAT_AND_DOG = f"0 {YOLO_BOX}\n1 0.1 0.1 0.1 0.1\n"
NAMES = "names: [cat, dog]\n"
WRONG_NAMES = "names: [dog, cat]\n"
DATASET = {"images/a.png": PIXELS, "labels/a.txt": CAT_AND_DOG}
TRAIN_SPLIT = {"images/train/a.png": PIXELS, "labels/train/a.txt": CAT_AND_DOG}


def add_prefix(prefix, files):
    return {f"{prefix}/{name}": content for name, content in files.items()}


# Each has the paths that must return the cat in a.png and nothing else, and the files.
LAYOUTS = {
    "named YAML": (
        ["z.yaml"],
        DATASET | {"z.yaml": NAMES, "data.yaml": f"train: images\n{WRONG_NAMES}"},
    ),
    "sibling YAML": (
        ["data.yaml", ".", "labels"],
        DATASET | {"data.yaml": f"train: images\n{NAMES}", "coco.yaml": WRONG_NAMES},
    ),
    "parent YAML of another dataset": (
        ["set", "set/images"],
        add_prefix("set", DATASET | {"classes.txt": "cat\ndog\n"})
        | {"data.yaml": f"train: other/images\n{WRONG_NAMES}"},
    ),
    "nearest class file": (
        ["set"],
        add_prefix("set", DATASET | {"labels/classes.txt": "cat\ndog\n"})
        | {"set/classes.txt": "dog\ncat\n", "compose.yaml": "a: 1\n---\nb: 2"},
    ),
    "unlisted split": (
        ["data.yaml", "."],
        TRAIN_SPLIT
        | {"images/test/b.png": PIXELS, "labels/test/b.txt": CAT_AND_DOG}
        | {"data.yaml": f"train: images/train\nval: images/train\ntest:\n{NAMES}"},
    ),
    "listed split without labels": (
        ["data.yaml"],
        TRAIN_SPLIT
        | {"images/test/b.png": PIXELS}
        | {"data.yaml": f"train: [images/train]\ntest: images/test\n{NAMES}"},
    ),
    "subdirectory without labels": (
        [".", "images", "labels/train"],
        TRAIN_SPLIT | {"images/test/b.png": PIXELS, "classes.txt": "cat\ndog"},
    ),
    "relative root": (
        ["configs/pets.yaml"],
        add_prefix("pets", TRAIN_SPLIT)
        | {"configs/pets.yaml": f"path: ../pets\nval: images/train\n{NAMES}"},
    ),
    "root on another machine": (
        ["dataset.yaml", "."],
        TRAIN_SPLIT
        | {"dataset.yaml": f"path: /content/pets\ntrain: ./images/train/\n{NAMES}"},
    ),
    "split on another machine": (
        ["data.yaml"],
        TRAIN_SPLIT | {"data.yaml": f"train: D:\\pets\\images\\train\n{NAMES}"},
    ),
    "Roboflow": (
        ["data.yaml", ".", "train", "train/labels"],
        add_prefix("train", DATASET)
        | {
            "data.yaml": "train: ../train/images\nval: ../valid/images\n"
            f"test: ../test/images\n\nnc: 2\n{NAMES}\nroboflow:\n  version: 1\n",
            "README.roboflow.txt": "Pets - v1",
        },
    ),
    "split that contains images and labels": (
        ["data.yaml"],
        add_prefix("train", DATASET) | {"data.yaml": f"train: train\n{NAMES}"},
    ),
    "splits without YAML": (
        [".", "train"],
        add_prefix("train", DATASET) | {"classes.txt": "cat\ndog"},
    ),
    "labelImg": (
        ["."],
        {"a.png": PIXELS, "a.txt": CAT_AND_DOG, "classes.txt": "cat\ndog\n"},
    ),
    "labelImg in images": (
        [".", "images"],
        add_prefix(
            "images", {"a.png": PIXELS, "a.txt": CAT_AND_DOG, "classes.txt": "cat\ndog"}
        ),
    ),
    "labelImg with a save directory": (
        [".", "labels"],
        {"a.png": PIXELS, "labels/a.txt": CAT_AND_DOG, "labels/classes.txt": "cat"},
    ),
    "CVAT YOLO 1.1": (
        [".", "obj_train_data"],
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
            "obj.names": "cat\ndog\n",
            "train.txt": "data/obj_train_data/a.png\n",
            "obj_train_data/a.png": PIXELS,
            "obj_train_data/a.txt": CAT_AND_DOG,
        },
    ),
    "CVAT Ultralytics": (
        ["data.yaml", ".", "labels/train"],
        TRAIN_SPLIT
        | {
            "data.yaml": "names:\n  0: cat\n  1: dog\npath: .\ntrain: train.txt\n",
            "train.txt": "data/images/train/a.png\n",
        },
    ),
    "image list": (
        ["data.yaml"],
        DATASET
        | {"images/b.png": PIXELS, "labels/b.txt": CAT_AND_DOG}
        | {"data.yaml": f"val: val.txt\n{NAMES}", "val.txt": "./images/a.png\n"},
    ),
}


@pytest.mark.parametrize(("paths", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout(paths, files):
    write_files(files)
    for path in paths:
        assert get_boxes(read_boxes(path, "cat")) == {"a.png": [BOX]}, path
        assert get_boxes(read_boxes(Path(path).absolute(), "cat")) == {"a.png": [BOX]}


def test_parent_yaml_must_list_the_directory():
    write_files(add_prefix("set", DATASET))
    for splits in ("", "train: other/images\n"):
        write_file("data.yaml", splits + NAMES)
        with pytest.raises(ValueError, match=r"'0' \(1\), '1' \(1\)"):
            read_boxes("set", "cat")


def test_each_directory_has_its_own_class_file():
    write_files({"1/a.png": PIXELS, "1/a.txt": CAT_AND_DOG, "1/classes.txt": "cat"})
    write_files({"2/b.png": PIXELS, "2/b.txt": f"1 {YOLO_BOX}"})
    write_file("2/classes.txt", "dog\ncat")
    assert get_boxes(read_boxes(".", "cat")) == {"a.png": [BOX], "b.png": [BOX]}


def test_conflicting_yamls_are_rejected():
    write_files(DATASET | {"a.yaml": NAMES, "b.yaml": WRONG_NAMES})
    with pytest.raises(ValueError, match=r"a\.yaml and .*b\.yaml"):
        read_boxes(".", "cat")


def test_skipped_splits_are_logged(caplog):
    write_files(TRAIN_SPLIT | {"images/test/b.png": PIXELS})
    write_file("data.yaml", "train: images/train\nval: typo\ntest: images/test\n")
    assert get_boxes(read_boxes("data.yaml", 0)) == {"a.png": [BOX]}
    missing, unlabelled = caplog.messages
    assert "typo" in missing and "no label files" in unlabelled


def test_directory_without_labels_is_rejected():
    write_files({"a.png": PIXELS, "notes.txt": "3 cats"})
    with pytest.raises(ValueError, match="no image with a YOLO label file"):
        read_boxes(".")


def test_image_without_labels_in_a_labelled_split_is_background():
    write_files(TRAIN_SPLIT | {"images/val/b.png": PIXELS, "images/val/c.png": PIXELS})
    write_files({"labels/val/b.txt": "", "data.yaml": "names: [no, yes]"})
    background = {"b.png": [], "c.png": []}
    assert get_boxes(read_boxes("data.yaml", "no")) == {"a.png": [BOX], **background}
    assert get_boxes(read_boxes("images/val")) == background
    write_files({"images/val/empty/d.png": PIXELS, "data.yaml": "val: images/val"})
    assert get_boxes(read_boxes("data.yaml")) == background | {"d.png": []}


def test_keypoints_are_skipped():
    write_files(TRAIN_SPLIT | {"data.yaml": "names: {1: cat}\nkpt_shape: [2, 2]"})
    write_file("labels/train/a.txt", f"1 {YOLO_BOX} 0.1 0.1 0.9 0.9")
    assert get_boxes(read_boxes("labels/train", "cat")) == {"a.png": [BOX]}


@pytest.mark.parametrize(
    "vertices",
    [
        "0.2 0.166667 0.7 0.5 0.5 0.666667",
        ".2 .166667 .7 .166667 .7 .666667 .2 .666667",
        ".2 .3 .5 .166667 .7 .6 .3 .666667",
        ".2 .166667 .7 .166667 .7 .666667 .2 .666667 .2 .166667",
    ],
)
@pytest.mark.parametrize("classes", [{"classes.txt": "cat"}, {"data.yaml": NAMES}])
def test_polygon_becomes_its_bounding_box(vertices, classes):
    write_files({"images/a.png": PIXELS, "labels/a.txt": f"0 {vertices}"} | classes)
    (annotation,) = read_boxes(".", "cat")
    assert_array_equal(annotation.boxes, [BOX])
    assert np.isnan(annotation.tilts).all()


@pytest.mark.parametrize("tilt", [-40, 15])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0]])
def test_oriented_box_becomes_a_box_and_a_tilt(tilt, order):
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    offsets = np.array([(-25, -15), (25, -15), (25, 15), (-25, 15)])[order]
    # The y axis points down, so a counter-clockwise rotation decreases y on the right.
    corners = (offsets @ [[cos, -sin], [sin, cos]] + (45, 25)) / (COLS, ROWS)
    line = "0 " + " ".join(f"{value:.6f}" for value in corners.flat)
    write_files({"images/a.png": PIXELS, "labels/a.txt": line})
    (annotation,) = read_boxes(".")
    assert_allclose(annotation.boxes, [BOX])
    assert_allclose(annotation.tilts, [tilt])


def test_export_has_only_image_formats_that_ultralytics_reads():
    sources = [*map(write_file, ["a.gif", "b.ppm", "c.tga", "d.jfif", "e.webp"])]
    sources.append(
        shutil.copy(Path(__file__).parents[1] / "data/sideways.heic", "f.heic")
    )
    sources.append(shutil.copy("a.gif", "g.jpg"))
    write_boxes("y", map(Annotation, [*sources, PIXELS / 255]), "yolo")
    copies = sorted(Path("y/images").iterdir())
    expected = "a.png b.png c.png d.jpg e.webp f.png g.png image.png"
    assert [path.name for path in copies] == expected.split()
    for source, copy in zip(sources, copies, strict=False):
        with Image.open(copy) as image:
            assert image.format == Image.registered_extensions()[copy.suffix]
        assert_array_equal(read_image(copy), read_image(source))
    assert_allclose(read_image(copies[-1]) / 65535, PIXELS / 255, atol=1e-4)
