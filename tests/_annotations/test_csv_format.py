import json
from pathlib import Path

import numpy as np
import pytest
from annotation_files import BOX, COLS, ROWS, get_boxes, write_file
from numpy.testing import assert_allclose, assert_array_equal

from skfacebayes import read_boxes, write_boxes
from skfacebayes._annotations.csv_format import format_csv_row

HEADER = "image,min_row,min_col,max_row,max_col"
VIA_HEADER = (
    "filename,file_size,file_attributes,region_count,region_id,"
    "region_shape_attributes,region_attributes\n"
)


@pytest.fixture(autouse=True)
def image(working_directory):
    write_file("in/a.png")


def read_table(text, label=None):
    return read_boxes(write_file("t.csv", text), label)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}\r\nin/a.png,1.5,2,30,40\r\n,,,,\r\n",
        "My boxes\n\nImage;Min Row;min_col;max_row;max_col;note\n"
        "in\\a.png;1,5;2;30;40;a,b\n",
        "min_col\tmin_row\timage\tmax_row\tmax_col\tignore\n"
        " 2 \t1.5\tin/a.png\t3e1\t40\tFALSE",
    ],
)
def test_spreadsheet_dialects(text):
    (annotation,) = read_table(text)
    assert annotation.image == Path("in/a.png")
    assert annotation.boxes.tolist() == [[1.5, 2, 30, 40]]
    assert annotation.ignore.tolist() == [False]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b'in/a.png,1,2,"1,234",40', "thousands"), (b"in/a.png,1,2,,40", "max_row"),
        (b"in/a.png,9,2,3,40", "positive"), (b"in/a.png,1,5,2,30,40", "more cells"),
        (b"in/b.png,1,2,30,40", "no image"), (b"in/\xe9.png,1,2,30,40", "UTF-8"),
        (b"../other/in/a.png,1,2,30,40", "no image"),
    ],
)  # fmt: skip
def test_error_names_the_line_and_the_cause(row, cause):
    with pytest.raises(ValueError, match=f"line 2: .*{cause}"):
        read_table(HEADER.encode() + b"\n" + row)


def test_box_above_the_header_is_rejected():
    with pytest.raises(ValueError, match="line 1 has a box above the header"):
        read_table(f"in/a.png,1,2,30,40\n{HEADER}\nin/a.png,5,6,30,40")


def test_file_name_may_be_decomposed():
    write_file("in/B \u00e9.JPG")
    (annotation,) = read_table(f"{HEADER}\nin/B e\u0301.JPG,1,2,3,4")
    assert annotation.image.samefile("in/B \u00e9.JPG")


def test_empty_page_is_page_0():
    (annotation,) = read_table(f"{HEADER},page\nin/a.png,1,2,3,4,\nin/a.png,5,6,7,8,0")
    assert len(annotation.boxes) == 2


@pytest.mark.parametrize(
    ("columns", "values", "shape"),
    [
        ("width,height,x,y,w,h", "100,60,20,10,50,30", (ROWS, COLS)),
        ("x,y,w,h,width,height", "20,10,50,30,100,60", (ROWS, COLS)),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "100,60,20,10,50,30",
         (ROWS, COLS)),
        ("x,y,width,height,image_width,image_height", "20,10,50,30,100,60",
         (ROWS, COLS)),
        ("width,height,xmin,ymin,xmax,ymax", "100,60,20,10,70,40", (ROWS, COLS)),
        ("width,height,xmin,ymin,xmax,ymax", "50,30,20,10,70,40", None),
        ("x,y,width,height", "20,10,50,30", None),
    ],
)  # fmt: skip
def test_image_size_is_distinguished_from_box_size(columns, values, shape):
    (annotation,) = read_table(f"filename,{columns}\nin/a.png,{values}")
    assert (annotation.boxes.tolist(), annotation.shape) == ([BOX], shape)


def test_yaws_tilts_and_landmarks():
    annotations = read_table(
        f"{HEADER},view,yaw,tilt,b_col,a_row,a_col,b_row,c_row\n"
        "in/a.png,1,1,9,9,half,left,5,4,1,2,3,x\nin/a.png,1,1,9,9,,-12,,NA,1,2,3\n"
        "in/a.png,1,1,9,9,profile\nin/a.png,1,1,9,9,frontal,left\nin/a.png,1,1,9,9",
    )
    write_boxes("t.csv", annotations)
    (annotation,) = read_boxes("t.csv")
    assert_array_equal(annotation.yaws, [-40, -12, 80, 0, np.nan])
    assert_array_equal(annotation.sideless, [0, 0, 1, 0, 0])
    assert_array_equal(annotation.tilts[:2], [5, np.nan])
    assert_array_equal(
        annotation.landmarks[:2], [[(1, 2), (3, 4)], [(1, 2), [np.nan] * 2]]
    )


def format_via_row(region, attributes, name="in/a.png"):
    cells = name, 18123, "{}", 1, 0, json.dumps(region), json.dumps(attributes)
    return format_csv_row(cells)


VIA_RECTANGLE = {"name": "rect", "x": 20, "y": 10, "width": 50, "height": 30}


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        (VIA_RECTANGLE, BOX),
        ({"name": "polygon", "all_points_x": [20, 70, 30],
          "all_points_y": [15, 10, 40]}, BOX),
        ({"name": "ellipse", "cx": 45, "cy": 25, "rx": 15, "ry": 25,
          "theta": np.pi / 2}, BOX),
        ({"name": "circle", "cx": 45, "cy": 25, "r": 15}, [10, 30, 40, 60]),
    ],
)  # fmt: skip
def test_via_region_shapes(region, expected):
    (annotation,) = read_table(VIA_HEADER + format_via_row(region, {}))
    assert_allclose(annotation.boxes, [expected])
    assert annotation.label is None


@pytest.mark.parametrize(
    "attributes",
    [{"Class": "cat", "note": "x"}, {"pet": "cat"}, {"pet": {"cat": True}}],
)
@pytest.mark.parametrize("prefix", ["", "#"])
def test_via_classes_and_image_without_regions(attributes, prefix):
    write_file("b.png")
    rows = [
        format_via_row(VIA_RECTANGLE, attributes),
        format_via_row({"name": "point", "cx": 5, "cy": 5}, {"pet": "flea"}),
        format_via_row({}, {}, "b.png"),
    ]
    annotations = read_table(prefix + VIA_HEADER + "".join(rows), "cat")
    assert get_boxes(annotations) == {"a.png": [BOX], "b.png": []}


@pytest.mark.parametrize("region", [[1], {"name": "rect"}, VIA_RECTANGLE | {"x": None}])
def test_invalid_via_region(region):
    with pytest.raises(ValueError, match=r"line 2: .*VIA"):
        read_table(VIA_HEADER + format_via_row(region, {}))


def test_utf_16_with_a_byte_order_mark_is_read():
    text = f"\ufeff{HEADER}\r\nin/a.png,10,20,40,70\r\n"
    write_file("t.txt", text.replace(",", "\t").encode("utf-16-le"))
    assert read_boxes("t.txt")[0].boxes.tolist() == [[10, 20, 40, 70]]
