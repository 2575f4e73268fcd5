"""Pascal VOC's XML format, whose coordinates are one-based and inclusive."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import defusedxml.ElementTree

from .._geometry.boxes import round_box
from .._io.directories import IMAGE_SUFFIXES
from .._utils.validation import require
from .annotation import Annotation
from .image_files import ImageIndex, export_images, get_parent, list_files
from .records import (
    BoxRecord,
    ImageRecord,
    locate_errors,
    parse_cvat_rotation,
    parse_flag,
    parse_number,
)

_XML_DIRECTORIES = "annotations", "labels"
_IMAGE_DIRECTORIES = "", "JPEGImages", "images", "data"


def _parse_xml(path: Path) -> Element:
    try:
        root = defusedxml.ElementTree.fromstring(path.read_bytes())
    except defusedxml.DefusedXmlException:
        raise ValueError("it declares XML entities, which are not expanded") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"not XML: {error}") from None
    require(root.tag == "annotation", f"it holds <{root.tag}>, not VOC's <annotation>")
    return root


def _get_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _get_origin(root: Element) -> int:
    """Return the index of the first pixel: 0 for FiftyOne and CVAT, otherwise 1."""
    is_fiftyone = root.findtext("source/database") == ""
    is_cvat = _get_text(root, "source/annotation") == "Unknown"
    return 0 if is_fiftyone or is_cvat else 1


def _parse_box(element: Element, origin: int, location: str) -> BoxRecord:
    texts = {
        tag: _get_text(element, f"bndbox/{tag}")
        for tag in ("ymin", "xmin", "ymax", "xmax")
    }
    # An object without coordinates is an empty box, which matters only if selected.
    top, left, bottom, right = (
        parse_number(*item) if any(texts.values()) else 0 for item in texts.items()
    )
    # Many one-based tools write 0 for a box that touches the edge.
    start = [edge - origin if edge >= origin else min(edge, 0) for edge in (top, left)]
    rotation = _get_text(element, "attributes/attribute[name='rotation']/value")
    return BoxRecord(
        location,
        (*start, bottom, right),
        _get_text(element, "name"),
        ignore=parse_flag("difficult", _get_text(element, "difficult")),
        tilt=parse_cvat_rotation(rotation),
    )


def _group_images_by_stem(directory: Path) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for path in directory.glob("*"):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            by_stem[path.stem].append(path)
    return by_stem


class _ImageFinder:
    """Finds the image of each XML file below `xml_directory`."""

    def __init__(self, xml_directory: Path, image_directory: Path | None) -> None:
        bases = [xml_directory]
        if xml_directory.resolve().name.lower() in _XML_DIRECTORIES:
            bases.append(get_parent(xml_directory))
        defaults = [base / name for base in bases for name in _IMAGE_DIRECTORIES]
        self._xml_directory = xml_directory
        self._roots = [image_directory] if image_directory else defaults
        self._group_by_stem = functools.cache(_group_images_by_stem)

    def find_image(self, xml_path: Path, filename: str) -> Path:
        """Prefer the XML file's stem, because renaming leaves <filename> stale."""
        subdirectory = xml_path.parent.relative_to(self._xml_directory)
        directories = [root / subdirectory for root in self._roots]
        for directory in directories:
            matches = self._group_by_stem(directory).get(xml_path.stem, [])
            if len(matches) == 1:
                return matches[0]
        index = ImageIndex([*directories, *self._roots])
        return index.find_image(filename or xml_path.stem)


def find_xml_directory(directory: Path) -> Path:
    """Return the subdirectory that holds the XML files, or `directory` itself."""
    children = {path.name.lower(): path for path in directory.iterdir()}
    candidates = (children[name] for name in _XML_DIRECTORIES if name in children)
    return next(filter(Path.is_dir, candidates), directory)


def read_voc(path: Path, image_directory: Path | None) -> list[ImageRecord]:
    xml_directory = find_xml_directory(path) if path.is_dir() else path.parent
    finder = _ImageFinder(xml_directory, image_directory)
    images, xml_paths = [], dict[Path, Path]()
    for xml_path in list_files(xml_directory, [".xml"]) if path.is_dir() else [path]:
        with locate_errors(xml_path):
            root = _parse_xml(xml_path)
            image_path = finder.find_image(xml_path, _get_text(root, "filename"))
            previous = xml_paths.setdefault(image_path, xml_path)
            require(previous == xml_path, f"{previous} describes {image_path} too")
            rows, cols = (
                round(parse_number(tag, _get_text(root, f"size/{tag}") or "0"))
                for tag in ("height", "width")
            )
        shape, origin = (rows, cols) if min(rows, cols) > 0 else None, _get_origin(root)
        images.append(image := ImageRecord(image_path, shape=shape))
        for number, element in enumerate(root.iterfind("object"), 1):
            with locate_errors(xml_path, f"object {number}") as location:
                image.boxes.append(_parse_box(element, origin, location))
    return images


def _add_children(parent: Element, **children: Any) -> None:
    for tag, value in children.items():
        child = SubElement(parent, tag)
        if isinstance(value, dict):
            _add_children(child, **value)
        else:
            child.text = str(value)


def write_voc(directory: Path, annotations: Iterable[Annotation], label: str) -> None:
    (xml_directory := directory / "Annotations").mkdir()
    image_ids = []
    exported = export_images(annotations, directory / "JPEGImages")
    for annotation, image_path, shape, boxes in exported:
        root = Element("annotation")
        _add_children(
            root,
            folder="JPEGImages",
            filename=image_path.name,
            size={"width": shape[1], "height": shape[0], "depth": 3},
        )
        for index, box in enumerate(boxes.tolist()):
            top, left, bottom, right = round_box(box, shape)
            _add_children(
                SubElement(root, "object"),
                name=label,
                pose="Unspecified",
                truncated=int((boxes[index] != annotation.boxes[index]).any()),
                difficult=int(annotation.ignore[index]),
                bndbox={
                    "xmin": left + 1,
                    "ymin": top + 1,
                    "xmax": right,
                    "ymax": bottom,
                },
            )
        indent(root)
        (xml_directory / f"{image_path.stem}.xml").write_bytes(tostring(root) + b"\n")
        image_ids.append(image_path.stem)
    (image_sets := directory / "ImageSets" / "Main").mkdir(parents=True)
    (image_sets / "trainval.txt").write_bytes("\n".join([*image_ids, ""]).encode())
