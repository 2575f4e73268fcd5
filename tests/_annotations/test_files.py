"""The behaviour of `read_boxes` and `write_boxes` that all formats share."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from annotation_files import (
    BOX,
    COLS,
    PIXELS,
    ROWS,
    YOLO_BOX,
    get_boxes,
    make_coco,
    make_voc,
    make_voc_object,
    write_file,
    write_files,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skfacebayes import Annotation, fit_model, read_boxes, write_boxes
from skfacebayes._cli import main

OUTPUT_PATHS = {
    "csv": "t.csv", "xyxy": "t.csv", "xywh": "t.csv",
    "coco": "t.json", "voc": "voc", "yolo": "yolo",
}  # fmt: skip


@st.composite
def annotation_fields(draw):
    """Draw the keywords of an annotation, with boxes in hundredths of a pixel."""
    box_count = draw(st.integers(0, 4))

    def draw_per_box(values):
        return draw(st.lists(values, min_size=box_count, max_size=box_count))

    def draw_interval(length):
        start = draw(st.integers(0, 100 * length - 200))
        return start / 100, draw(st.integers(start + 200, 100 * length)) / 100

    numbers = st.floats(-180, 180) | st.just(np.nan)
    points = st.lists(st.tuples(numbers, numbers), min_size=2, max_size=2)
    return {
        "boxes": [
            np.ravel([draw_interval(ROWS), draw_interval(COLS)], "F")
            for _ in range(box_count)
        ],
        "ignore": draw_per_box(st.booleans()),
        **{name: draw_per_box(numbers) for name in ("yaws", "tilts", "scores")},
        "probabilities": draw_per_box(st.floats(0, 1)),
        "landmarks": np.reshape(draw_per_box(points), (box_count, 2, 2)),
    }


@pytest.mark.parametrize("format", OUTPUT_PATHS)
@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    images=st.lists(annotation_fields(), min_size=1, max_size=3),
    stem=st.text("ab=+@&;,'# é猫", max_size=5),
    label=st.sampled_from(["cat", "no", "007", "a, b: <é> & =1"]),
)
def test_round_trip(format, images, stem, label):
    stored_fields = {"voc": [], "yolo": [], "coco": ["landmarks"]}.get(
        format, ["scores", "probabilities", "landmarks", "yaws", "tilts"]
    )
    with tempfile.TemporaryDirectory() as directory:
        written = [
            Annotation(write_file(f"{directory}/{stem}x{index}.png"), **fields)
            for index, fields in enumerate(images)
        ]
        path = Path(directory, OUTPUT_PATHS[format])
        write_boxes(path, written, format, label=label)
        for old, new in zip(written, read_boxes(path, label), strict=True):
            has_same_name = new.image.name == old.image.name.lstrip()
            assert has_same_name or new.image.samefile(old.image)
            assert new.label == label
            assert_array_equal(new.read(), PIXELS)
            assert_array_equal(new.ignore, old.ignore)
            boxes = np.rint(old.boxes) if format == "voc" else old.boxes
            assert_allclose(new.boxes, boxes)
            for name in stored_fields if len(old.boxes) else []:
                assert_allclose(getattr(new, name), getattr(old, name), atol=1e-8)
            if format == "coco":
                assert_array_equal(new.scores, old.probabilities)


@pytest.mark.parametrize(
    ("format", "file", "expected"),
    [
        ("xyxy", "t.csv", "image,xmin,ymin,xmax,ymax,label,ignore\na.png,20,10,70,40,"),
        ("xywh", "t.csv", "image,x,y,width,height,label,ignore\na.png,20,10,50,30,"),
        ("voc", "voc/Annotations/a.xml", "<xmin>21</xmin><ymin>11</ymin><xmax>70<"),
        ("yolo", "yolo/labels/a.txt", "00.450000000.416666670.500000000.50000000"),
    ],
)
def test_written_coordinates(format, file, expected):
    write_boxes(OUTPUT_PATHS[format], [Annotation(write_file("a.png"), [BOX])], format)
    assert "".join(expected.split()) in "".join(Path(file).read_text().split())


@pytest.mark.parametrize(
    ("path", "image", "file", "content"),
    [
        ("t.csv", "a.png", "t.csv", "Image;X;Y;W;H\r\na.png;20;10;50,0;30"),
        ("t.csv", "a.png", "t.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n"
         "C:\\Users\\me\\a.png,100,60,cat,20,10,70,40"),
        ("t.json", "a.png", "t.json", make_coco({}).encode("utf-16")),
        ("t.json", "images/a.png", "t.json", "\ufeff" + make_coco({"image_id": "7"})),
        ("annotations/instances_val.json", "val/a.png",
         "annotations/instances_val.json",
         make_coco({"bbox": ["20", "10", "50", "30"]})),
        (".", "a.png", "a.xml",
         make_voc(make_voc_object(extra=make_voc_object(xmin=30)))),
        ("v", "v/JPEGImages/a.png", "v/Annotations/a.xml",
         make_voc(make_voc_object(xmin=" 21.0\n"))),
        ("Annotations", "a.png", "Annotations/a.XML",
         make_voc(make_voc_object(), filename="old.png")),
        (".", "images/a.png", "labels/a.xml", make_voc(make_voc_object())),
        ("a.xml", "a.png", "a.xml", make_voc(make_voc_object()).encode("utf-16")),
        (".", "images/a.png", "labels/a.txt", f"\ufeff\r\n3.0\t{YOLO_BOX} \r\n\r\n"),
        ("y", "y/images/val/a.png", "y/labels/val/a.txt", f"0 {YOLO_BOX} 0.9"),
        ("labels", "images/a.png", "labels/a.txt", f"0 {YOLO_BOX}".replace(".", ",")),
    ],
    ids=lambda value: ascii(value)[:24],
)  # fmt: skip
def test_file_variants_have_the_same_box(path, image, file, content):
    resource_fork = Path(file).with_name("._" + Path(file).name)
    write_files({image: PIXELS, file: content, resource_fork: b"\xff"})
    (annotation,) = read_boxes(path)
    assert (annotation.image, annotation.boxes.tolist()) == (Path(image), [BOX])


def write_cat_and_dogs(dog_height):
    """Write one cat and two dogs as t.csv, t.json, a.xml and y/."""
    coco_dog = {"category_id": 2, "bbox": [1, 1, 5, dog_height]}
    voc_dog = make_voc_object("dog", ymin=41 - dog_height)
    write_files(
        {
            "a.png": PIXELS,
            "t.csv": "image,x,y,w,h,class\na.png,20,10,50,30,cat"
            + f"\na.png,1,1,5,{dog_height},dog" * 2,
            "t.json": make_coco({}, coco_dog, coco_dog),
            "a.xml": make_voc(make_voc_object(), voc_dog, voc_dog),
            "y/images/a.png": PIXELS,
            "y/labels/classes.txt": "dog\r\ncat\r\n",
            "y/labels/a.txt": f"1 {YOLO_BOX}" + f"\n0 .5 .5 .1 {dog_height / ROWS}" * 2,
        }
    )


@pytest.mark.parametrize("path", ["t.csv", "t.json", "a.xml", "y"])
def test_several_classes_require_a_label(path, capsys):
    write_cat_and_dogs(dog_height=5)
    for command in (["evaluate"], ["fit", "m.npz", "--boxes"]):
        for options in ([], ["--label", "cow"]):
            assert main([*command, path, *options]) == 2
            assert "'cat' (1), 'dog' (2)" in capsys.readouterr().err
    assert get_boxes(read_boxes(path, "cat")) == {"a.png": [BOX]}
    (merged,) = read_boxes(path, ["cat", "dog"])
    assert (len(merged.boxes), merged.label) == (3, "cat+dog")


@pytest.mark.parametrize("path", ["t.csv", "t.json", "a.xml", "y"])
def test_empty_box_is_an_error_only_in_the_selected_class(path):
    write_cat_and_dogs(dog_height=0)
    assert get_boxes(read_boxes(path, "cat")) == {"a.png": [BOX]}
    with pytest.raises(ValueError, match=r"(line 3|\[1\]|object 2|line 2): .*height"):
        read_boxes(path, "dog")


@pytest.mark.parametrize("variant", ["Cat", "cat.", "\uff43\uff41\uff54"])
def test_misspelled_label_does_not_become_background(variant):
    objects = make_voc_object("cat"), make_voc_object(variant)
    write_files({"a.png": PIXELS, "a.xml": make_voc(*objects)})
    with pytest.raises(ValueError, match=f"{variant!r}, which may be a misspelling"):
        read_boxes(".", "cat")
    assert len(read_boxes(".", ["cat", variant])[0].boxes) == 2


def test_single_letter_labels_are_case_sensitive():
    objects = make_voc_object("a"), make_voc_object("A")
    write_files({"a.png": PIXELS, "a.xml": make_voc(*objects)})
    assert len(read_boxes(".", "a")[0].boxes) == 1


def test_label_is_normalized():
    objects = make_voc_object("bl\u00e9"), make_voc_object("ble\u0301")
    write_files({"a.png": PIXELS, "a.xml": make_voc(*objects)})
    assert len(read_boxes(".", "ble\u0301")[0].boxes) == 2


@pytest.mark.parametrize("format", OUTPUT_PATHS)
@pytest.mark.parametrize(("label", "expected"), [("cat", "cat"), (None, "object")])
def test_default_label_is_that_of_the_annotations(format, label, expected):
    annotation = Annotation(write_file("a.png"), [BOX], label=label)
    write_boxes(OUTPUT_PATHS[format], [annotation], format)
    assert read_boxes(OUTPUT_PATHS[format])[0].label == expected


def test_different_labels_are_not_merged_by_default():
    pets = [Annotation(write_file(f"{n}.png"), [BOX], label=n) for n in ("cat", "dog")]
    with pytest.raises(ValueError, match=r"\['cat', 'dog'\]"):
        write_boxes("t.csv", pets)
    write_boxes("t.csv", pets, label="pet")
    assert [annotation.label for annotation in read_boxes("t.csv")] == ["pet", "pet"]


XML_WITH_ENTITY = (
    "<!DOCTYPE a [<!ENTITY e {}>]><annotation><filename>&e;</filename></annotation>"
)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("t.csv", "image,x,y,w,h\na.png,.1,.1,.5,.5", "fractions"),
        ("t.csv", "image,x,y,w,h\na.png,1,1,-5,5", "line 2: .*width"),
        ("t.csv", "image,left,top", "xmin,ymin"),
        ("t.json", '{\n"images": [,]}', "line 2 column 12"),
        ("t.json", "[" * 100_000, "recursion|Expecting"),
        ("t.json", "[]", "no list `images`"),
        ("t.json", make_coco({}, {"bbox": [1, 2, 3]}), r"annotations\[1\]: `bbox`"),
        ("t.json", make_coco({"bbox": [1, 2, 3, None]}), "`bbox` must be a number"),
        ("t.json", make_coco({"image_id": 8}), r"annotations\[0\]: its `image_id` 8"),
        ("t.json", make_coco({"category_id": None}), "no `category_id`"),
        ("t.json", make_coco(file_name="b.png"), r"images\[0\]: there is no image b"),
        ("a.xml", "<annotation>\n<object></annotation>", "not XML.*line 2"),
        ("a.xml", "<annotations/>", "not VOC"),
        ("a.xml", make_voc(make_voc_object(), make_voc_object(xmin="")),
         "object 2: `xmin`"),
        ("a.xml", make_voc(make_voc_object(xmin=80)), "object 1: .*must be positive"),
        ("a.xml", XML_WITH_ENTITY.format('"a.png"'), "entities"),
        ("a.xml", XML_WITH_ENTITY.format('SYSTEM "a.png"'), "entities"),
        ("labels/a.txt", "\n0 45 25 50 30", "line 2: .*fractions"),
        ("labels/a.txt", "0 .5 .5 .5", "line 1: .*height"),
        ("labels/a.txt", f"0 {YOLO_BOX} .1 .1 .1", "line 1: .*height"),
        ("labels/a.txt", "0 .7 .7 .2 .2 .65 .65 .75 .65 .7 .75", "line 1: .*kpt_shape"),
        ("labels/a.txt", f"cat {YOLO_BOX}", "line 1: .*'cat'"),
        ("labels/a.txt", "0".encode("utf-16"), "line 1: not UTF-8"),
        ("labels/b.txt", f"0 {YOLO_BOX}", "no image"),
        ("data.yaml", "names: [", "(?s)not YAML.*line 1"),
    ],
    ids=lambda value: ascii(value)[:24],
)  # fmt: skip
def test_error_names_the_file_and_the_position(file, content, message):
    write_files({"a.png": PIXELS, "images/a.png": PIXELS, "labels/a.txt": ""})
    write_file(file, content)
    with pytest.raises(ValueError, match=message) as error:
        read_boxes("." if file.endswith(".txt") else file)
    assert str(error.value).startswith(str(Path(file)))


@pytest.mark.parametrize("path", ["t.json", "t.csv", "v", "y", "y/labels", "flat"])
def test_image_directory_can_be_given(path):
    write_files(
        {
            "other/a.png": PIXELS,
            "t.json": make_coco({}),
            "t.csv": "file,x,y,w,h\na.png,20,10,50,30",
            "v/a.xml": make_voc(make_voc_object()),
            "y/labels/a.txt": f"0 {YOLO_BOX}",
            "flat/a.txt": f"0 {YOLO_BOX}",
        }
    )
    (annotation,) = read_boxes(path, images="other")
    assert get_boxes([annotation]) == {"a.png": [BOX]} and not annotation.ignore.any()


def test_size_without_exif_orientation_is_rejected_by_every_function():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save("a.jpg", exif=exif)
    size = f"<size><width>{COLS}</width><height>{ROWS}</height></size>"
    write_files(
        {
            "t.json": make_coco({}, file_name="a.jpg"),
            "a.xml": make_voc(size, make_voc_object()),
            "t.csv": f"file,width,height,x,y,w,h\na.jpg,{COLS},{ROWS},20,10,50,30",
        }
    )
    annotation = Annotation("a.jpg", [BOX], shape=(ROWS, COLS))
    message = r"a\.jpg has \(100, 60\).*EXIF"
    for path in ("t.json", "a.xml", "t.csv"):
        with pytest.raises(ValueError, match=message):
            read_boxes(path)
    for format in OUTPUT_PATHS:
        with pytest.raises(ValueError, match=message):
            write_boxes("output", [annotation], format)
    with pytest.raises(ValueError, match=message):
        annotation.read()
    with pytest.raises(ValueError, match=message):
        fit_model([annotation])
    write_boxes("upright.json", [Annotation("a.jpg", [BOX])])
    assert read_boxes("upright.json")[0].shape == (COLS, ROWS)


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_directory_export_of_duplicate_names_pages_and_arrays(format):
    grey16 = PIXELS[..., 0] * np.uint16(200)
    tifffile.imwrite("scan.tif", np.stack([grey16 * 0, grey16]))
    sources = [*map(write_file, ["1/a.png", "2/A.bmp", "classes.png"]), PIXELS]
    written = [Annotation(source, [(-5, 20, 40, 170)]) for source in sources]
    write_boxes(format, [*written, Annotation("scan.tif", page=1)], format)
    shutil.rmtree("1")
    *others, page = read_boxes(format)
    assert [item.boxes.tolist() for item in others] == [[[0, 20, 40, COLS]]] * 4
    assert_array_equal([item.read() for item in others], [PIXELS] * 4)
    assert_array_equal(page.read(), grey16)


@pytest.mark.parametrize("format", OUTPUT_PATHS)
def test_failed_write_leaves_no_file(format):
    valid = Annotation(write_file("a.png"), [BOX])
    invalid = Annotation(PIXELS, [(70, 0, 80, 9)])
    with pytest.raises(ValueError, match=r"arrays|outside"):
        write_boxes(OUTPUT_PATHS[format], [valid, invalid], format)
    with pytest.raises(ValueError, match="`label`"):
        write_boxes(OUTPUT_PATHS[format], [valid], format, label="=1+1")
    assert list(Path().iterdir()) == [Path("a.png")]


def test_non_empty_directory_is_rejected():
    with pytest.raises(FileExistsError, match="new or empty"):
        write_boxes(".", [Annotation(write_file("a.png"))], "yolo")
