"""Builders of small annotation files, all of which describe the same box."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

ROWS, COLS = 60, 100
PIXELS = np.random.default_rng(0).integers(256, size=(ROWS, COLS, 3), dtype=np.uint8)
BOX = [10, 20, 40, 70]
YOLO_BOX = "0.45 0.416667 0.5 0.5"


def write_file(name, content=PIXELS):
    """Write text, bytes or an image."""
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_files(contents):
    for name, content in contents.items():
        write_file(name, content)


def get_boxes(annotations):
    """Return the boxes of each image, by its file name."""
    boxes = {item.image.name: item.boxes.tolist() for item in annotations}
    assert len(boxes) == len(annotations)
    return boxes


def make_coco(*objects, **image_fields):
    image = {"id": 7, "file_name": "a.png", "height": ROWS, "width": COLS}
    defaults = {"image_id": 7, "category_id": 1, "bbox": [20, 10, 50, 30]}
    names = "all", "cat", "dog"
    return json.dumps(
        {
            "images": [image | image_fields],
            "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
            "annotations": [defaults | fields for fields in objects],
        }
    )


def make_voc(*children, filename="a.png"):
    return (
        f"<annotation><filename>{filename}</filename>{''.join(children)}</annotation>"
    )


def make_voc_object(name="cat", xmin=21, ymin=11, extra=""):
    box = f"<xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>70</xmax><ymax>40</ymax>"
    return f"<object><name>{name}</name>{extra}<bndbox>{box}</bndbox></object>"
