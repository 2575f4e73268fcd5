from pathlib import Path

import pytest
from annotation_files import (
    BOX,
    PIXELS,
    get_boxes,
    make_voc,
    make_voc_object,
    write_file,
    write_files,
)

from skfacebayes import Annotation, read_boxes, write_boxes


def test_difficult_object_is_ignored_and_unannotated_image_is_omitted():
    difficult = make_voc_object(extra="<difficult>1</difficult>")
    write_files(dict.fromkeys(["a.png", "b.png", "unannotated.png"], PIXELS))
    write_file("a.xml", make_voc(make_voc_object(), difficult))
    write_file("b.xml", make_voc(filename="b.png"))
    annotations = read_boxes(".")
    assert get_boxes(annotations) == {"a.png": [BOX, BOX], "b.png": []}
    assert annotations[0].ignore.tolist() == [False, True]


def test_coordinate_0_is_the_image_edge():
    objects = make_voc_object(xmin=0), make_voc_object(xmin=1)
    write_files({"a.png": PIXELS, "a.xml": make_voc(*objects)})
    assert read_boxes(".")[0].boxes[:, 1].tolist() == [0, 0]


@pytest.mark.parametrize("box", ["", "<bndbox/>", "<bndbox><xmin/><ymin/></bndbox>"])
def test_object_without_coordinates_is_an_error_only_if_selected(box):
    sky = f"<object><name>sky</name>{box}</object>"
    write_files({"a.png": PIXELS, "a.xml": make_voc(make_voc_object(), sky)})
    assert get_boxes(read_boxes(".", "cat")) == {"a.png": [BOX]}
    with pytest.raises(ValueError, match="object 2: a box's width and height"):
        read_boxes(".", "sky")


def test_two_files_cannot_describe_one_image():
    write_files({"a.png": PIXELS, "a.xml": make_voc(), "a (1).xml": make_voc()})
    with pytest.raises(ValueError, match=r"a \(1\)\.xml describes a\.png too"):
        read_boxes(".")


def test_fiftyone_export():
    header = (
        "<folder></folder><path></path><source><database></database></source>"
        "<size><width>100</width><height>60</height><depth>3</depth></size>"
    )
    cat = make_voc_object(xmin=20, ymin=10, extra="<difficult></difficult>")
    write_files({"data/a.png": PIXELS, "labels/a.xml": make_voc(header, cat)})
    assert get_boxes(read_boxes(".")) == {"a.png": [BOX]}


def test_cvat_export_with_rotation():
    source = (
        "<source><database>Unknown</database><annotation>Unknown</annotation>"
        "<image>Unknown</image></source>"
    )
    attributes = (
        "<attributes><attribute><name>rotation</name><value>30.0</value></attribute>"
        "</attributes>"
    )
    cat = make_voc_object(xmin=20.0, ymin=10.0, extra=attributes)
    write_files(
        {
            "JPEGImages/a.png": PIXELS,
            "Annotations/a.xml": make_voc(source, cat),
            "ImageSets/Main/default.txt": "a\n",
            "labelmap.txt": "# label:color_rgb:parts:actions\ncat:::\n",
        }
    )
    (annotation,) = read_boxes(".")
    assert (annotation.boxes.tolist(), annotation.tilts.tolist()) == ([BOX], [-30])


def test_image_set_lists_the_ids_of_the_export():
    images = map(write_file, ["1/a.JPEG", "2/a.jpg"])
    write_boxes("voc", [Annotation(image, [BOX]) for image in images], "voc")
    assert Path("voc/ImageSets/Main/trainval.txt").read_bytes() == b"a\na-2\n"
    for image_id in ("a", "a-2"):
        assert Path(f"voc/Annotations/{image_id}.xml").is_file()
        assert Path(f"voc/JPEGImages/{image_id}.jpg").is_file()
