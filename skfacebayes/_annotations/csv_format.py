"""CSV with one row per box, as spreadsheets and labelling tools save it."""

import codecs
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._model.views import VIEW_YAWS, find_nearest_view
from .._utils.validation import require
from .annotation import Annotation
from .image_files import ImageIndex
from .records import (
    MISSING_VALUES,
    BoxRecord,
    ImageRecord,
    check_pixel_units,
    convert_from_xywh,
    convert_to_xywh,
    locate_errors,
    parse_flag,
    parse_number,
)


class Convention(NamedTuple):
    """The four columns of a box, and the conversions from and to their values."""

    columns: Sequence[str]
    to_box: Callable[..., Sequence[float]]
    from_box: Callable[[Sequence[float]], Sequence[float]]


def _swap_axes(box: Sequence[float]) -> Sequence[float]:
    return box[1], box[0], box[3], box[2]


BOX_COLUMNS = "min_row", "min_col", "max_row", "max_col"
CONVENTIONS = {
    "csv": Convention(BOX_COLUMNS, lambda *box: box, tuple),
    "xyxy": Convention(
        ("xmin", "ymin", "xmax", "ymax"), lambda *box: _swap_axes(box), _swap_axes
    ),
    "xywh": Convention(
        ("x", "y", "width", "height"), convert_from_xywh, convert_to_xywh
    ),
}
FACE_LANDMARKS = "left_eye", "right_eye", "nose", "mouth_left", "mouth_right"

# The accepted headers of each column, by priority. A header is used only once, so
# `width` is the image's if the box has `w` or `bbox_width`.
_HEADERS = {
    "image": "image filename #filename file_name image_path image_name file path",
    "label": "label class class_name label_name category",
    "ignore": "ignore iscrowd difficult",
    "score": "score confidence",
    "xmin": "xmin x_min", "ymin": "ymin y_min",
    "xmax": "xmax x_max", "ymax": "ymax y_max",
    "x": "x bbox_x", "y": "y bbox_y",
    "width": "bbox_width w width", "height": "bbox_height h height",
    "image_width": "image_width width", "image_height": "image_height height",
}  # fmt: skip
_OPTIONAL_COLUMNS = (
    "label", "ignore", "view", "yaw", "tilt", "score", "probability", "page",
)  # fmt: skip
# The VGG Image Annotator (VIA) stores a region as JSON in two cells.
_VIA_COLUMNS = "region_shape_attributes", "region_attributes"
_VIA_CLASS_ATTRIBUTES = "label", "class", "category", "name", "type"
_YAW_SIGNS = {"left": -1.0, "right": 1.0}
_MIN_COLUMN_COUNT = 5
_UNCLOSED_QUOTE = 'a quote (") is not closed, so its cell includes the next lines'
FORMULA_START = re.compile(r"[\s=+\-@]")
# A spreadsheet may split a cell at these, and evaluate the remainder as a formula.
_CELL_SEPARATOR = re.compile(r"[;|\t\r\n]|\s[=+\-@]")


def get_landmark_names(landmark_count: int) -> Sequence[str]:
    if landmark_count == len(FACE_LANDMARKS):
        return FACE_LANDMARKS
    return [f"landmark{number}" for number in range(1, landmark_count + 1)]


def get_landmark_columns(landmark_count: int) -> list[str]:
    names = get_landmark_names(landmark_count)
    return [f"{name}_{axis}" for name in names for axis in ("row", "col")]


class _Row(NamedTuple):
    line_number: int  # of its first line
    cells: list[str]
    has_unclosed_quote: bool


def _split_rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Yield the non-empty rows."""
    # Only an unclosed quote can consume the empty line that is appended here.
    lines = [*io.StringIO(text, newline=""), "\n"]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for row in reader:
            # A later stray quote may close it, so also look for rows inside a cell.
            has_unclosed_quote = reader.line_num > line_number and (
                reader.line_num == len(lines)
                or any(
                    line.count(delimiter) + 1 >= _MIN_COLUMN_COUNT
                    for cell in row
                    for line in cell.splitlines()[1:]
                )
            )
            if any(cells := [cell.strip() for cell in row]):
                yield _Row(line_number, cells, has_unclosed_quote)
            line_number = reader.line_num + 1
    except csv.Error:  # a cell exceeds the field size limit
        yield _Row(line_number, [], has_unclosed_quote=True)


def _normalize_header(cells: list[str]) -> list[str]:
    headers = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
    columns: dict[str, str] = {}
    for column, accepted in _HEADERS.items():
        unused = (h for h in accepted.split() if h in headers and h not in columns)
        if header := next(unused, None):
            columns[header] = column
    return [columns.get(header, header) for header in headers]


def _compute_via_xywh(region: dict[str, Any]) -> tuple[float, float, float, float]:
    """Return the bounding box of a region of any shape."""
    match region:
        case {"x": x, "y": y, "width": width, "height": height}:
            return x, y, width, height
        case {"all_points_x": [_, *_] as xs, "all_points_y": [_, *_] as ys}:
            return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
        case {"cx": x, "cy": y}:  # an ellipse, a circle or a point
            rx, ry = (region.get(key, region.get("r", 0)) for key in ("rx", "ry"))
            cos, sin = (f(region.get("theta", 0)) for f in (math.cos, math.sin))
            dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
            return x - dx, y - dy, 2 * dx, 2 * dy
    raise ValueError(f"{region} is not one of VIA's region shapes")


def _get_via_label(attributes: dict[str, Any]) -> str:
    """Return the class attribute, or all the values if none is named like one."""
    by_name = {name.lower(): value for name, value in attributes.items()}
    class_values = [by_name[name] for name in _VIA_CLASS_ATTRIBUTES if name in by_name]
    words: list[str] = []
    for value in class_values[:1] or by_name.values():
        # A checkbox attribute maps each selected option to true.
        words += filter(value.get, value) if isinstance(value, dict) else [str(value)]
    return " ".join(words)


def _parse_via_region(
    shape_cell: str, attributes_cell: str
) -> tuple[list[float], str] | None:
    """Return a row's (x, y, width, height) and label, or None if it has no region."""
    try:
        region = json.loads(shape_cell or "{}")
        if not region:
            return None
        xywh = [float(value) for value in _compute_via_xywh(region)]
        return xywh, _get_via_label(json.loads(attributes_cell or "{}"))
    except (json.JSONDecodeError, TypeError, AttributeError) as error:
        raise ValueError(f"its region is not in VIA's JSON: {error}") from None


class _RowParser:
    """Parses the rows below a header. A `convention` of None is VIA's."""

    def __init__(
        self, columns: list[str], convention: Convention | None, delimiter: str
    ) -> None:
        self._columns = columns
        self._convention = convention
        self._delimiter = delimiter
        self._box_columns = convention.columns if convention else _VIA_COLUMNS
        stems = [name.removesuffix("_row") for name in columns if name.endswith("_row")]
        self._landmark_columns = [
            f"{stem}_{axis}"
            for stem in stems
            if f"{stem}_col" in columns and stem not in ("min", "max")
            for axis in ("row", "col")
        ]
        used = "image", *self._box_columns, *_OPTIONAL_COLUMNS, *self._landmark_columns
        for name in used:
            require(columns.count(name) <= 1, f"two columns are named `{name}`")

    def _map_cells(self, row: _Row) -> dict[str, str]:
        padding = [""] * len(self._columns)
        return dict(zip(self._columns, row.cells + padding, strict=False))

    def _parse_optional(self, cells: dict[str, str], name: str) -> float:
        text = cells.get(name, "")
        if text.lower() in MISSING_VALUES:
            return math.nan
        return parse_number(name, text, self._delimiter)

    def _parse_or_nan(self, cells: dict[str, str], name: str) -> float:
        """Parse a column that does not affect the box, and that may hold remarks."""
        with suppress(ValueError):
            return parse_number(name, cells.get(name, ""))
        return math.nan

    def _parse_page(self, cells: dict[str, str]) -> int | None:
        if math.isnan(page := self._parse_optional(cells, "page")):
            return None
        require(
            page >= 0 and page.is_integer(),
            f"`page` must be a non-negative integer, not {page:g}",
        )
        return int(page)

    def _parse_yaw(self, cells: dict[str, str]) -> tuple[float, bool]:
        """Return the yaw, and whether its sign is unknown."""
        view, side = cells.get("view", "").lower(), cells.get("yaw", "").lower()
        yaw = _YAW_SIGNS.get(side) or self._parse_optional(cells, "yaw")
        if view in MISSING_VALUES:
            return math.nan if side in _YAW_SIGNS else yaw, False
        require(
            view in VIEW_YAWS, f"`view` must be one of {tuple(VIEW_YAWS)}, not {view!r}"
        )
        magnitude = VIEW_YAWS[view]
        return -magnitude if yaw < 0 else magnitude, magnitude > 0 and not abs(yaw) > 0

    def _parse_box(self, cells: dict[str, str], location: str) -> BoxRecord | None:
        """Return the row's box, or None for an image without objects."""
        texts = {name: cells.get(name, "") for name in self._box_columns}
        if self._convention is None:
            region = _parse_via_region(*texts.values())
            return region and BoxRecord(
                location, convert_from_xywh(*region[0]), region[1]
            )
        if all(text.lower() in MISSING_VALUES for text in texts.values()):
            return None
        values = [parse_number(*item, self._delimiter) for item in texts.items()]
        probability = self._parse_or_nan(cells, "probability")
        return BoxRecord(
            location,
            self._convention.to_box(*values),
            cells.get("label"),
            parse_flag("ignore", cells.get("ignore", "")),
            *self._parse_yaw(cells),
            self._parse_optional(cells, "tilt"),
            [self._parse_optional(cells, name) for name in self._landmark_columns],
            self._parse_or_nan(cells, "score"),
            probability if 0 <= probability <= 1 else math.nan,
        )

    def _parse_image_shape(
        self, cells: dict[str, str], record: BoxRecord
    ) -> tuple[int, int] | None:
        """Return the image size in a row, unless those columns hold the box's size."""
        prefix = "image_" if "image_width" in cells else ""
        rows, cols = (
            self._parse_or_nan(cells, prefix + name) for name in ("height", "width")
        )
        top, left, bottom, right = record.box
        is_box_size = abs(bottom - top - rows) <= 1 and abs(right - left - cols) <= 1
        if is_box_size or not all(n > 1 and n.is_integer() for n in (rows, cols)):
            return None
        return int(rows), int(cols)

    def is_data_row(self, row: _Row) -> bool:
        """Return whether a row has numbers in the box columns, unlike a title."""
        cells = self._map_cells(row)
        values = (self._parse_or_nan(cells, name) for name in self._box_columns)
        return not any(map(math.isnan, values))

    def add_row(self, row: _Row, location: str, index: ImageIndex) -> None:
        require(not row.has_unclosed_quote, _UNCLOSED_QUOTE)
        extra_cells = row.cells[len(self._columns) :]
        require(not any(extra_cells), "it has more cells than the header")
        cells = self._map_cells(row)
        require(cells["image"], "`image` is empty")
        image = index.get_record(cells["image"], self._parse_page(cells))
        if record := self._parse_box(cells, location):
            image.boxes.append(record)
            image.shape = image.shape or self._parse_image_shape(cells, record)


def _create_parser(row: _Row, delimiter: str) -> _RowParser | None:
    """Return the parser for a header, or None if `row` is not a header."""
    if len(row.cells) < _MIN_COLUMN_COUNT:
        return None
    columns = _normalize_header(row.cells)
    for convention in (*CONVENTIONS.values(), None):
        box_columns = convention.columns if convention else _VIA_COLUMNS
        if {"image", *box_columns} <= set(columns):
            return _RowParser(columns, convention, delimiter)
    return None


def _find_header(text: str) -> tuple[_RowParser, Iterator[_Row]]:
    """Find the delimiter and the header. Return a parser and the data rows."""
    for delimiter in ",;\t|":
        rows, preceding_rows = _split_rows(text, delimiter), []
        for header in rows:
            if (parser := _create_parser(header, delimiter)) is None:
                preceding_rows.append(header)
                continue
            if header.has_unclosed_quote:
                raise ValueError(f"line {header.line_number}: {_UNCLOSED_QUOTE}")
            if misplaced := next(filter(parser.is_data_row, preceding_rows), None):
                raise ValueError(
                    f"line {misplaced.line_number} has a box above the header; move "
                    f"the header from line {header.line_number} to the top"
                )
            # The header is repeated where two tables were concatenated.
            return parser, (row for row in rows if row.cells != header.cells)
    choices = " or ".join(",".join(c.columns) for c in CONVENTIONS.values())
    raise ValueError(f"no line names the columns image and {choices}")


def read_csv(path: Path, image_directory: Path | None) -> list[ImageRecord]:
    data = path.read_bytes()
    # Excel's "Unicode Text" and a redirection in Windows PowerShell write UTF-16.
    encoding = "utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
    with locate_errors(path):
        parser, rows = _find_header(data.decode(encoding))
    index = ImageIndex([image_directory or path.parent])
    for row in rows:
        with locate_errors(path, f"line {row.line_number}") as location:
            parser.add_row(row, location, index)
    with locate_errors(path):
        require(index.records, "it has no rows below its header")
        check_pixel_units(index.records)
    return index.records


def format_csv_row(values: Sequence[Any]) -> str:
    """Return a line of CSV in which a spreadsheet evaluates no cell as a formula."""
    # The prefix ./ leaves a path equivalent.
    cells = [
        f"./{value}" if isinstance(value, str) and FORMULA_START.match(value) else value
        for value in values
    ]
    needs_quotes = any(_CELL_SEPARATOR.search(c) for c in cells if isinstance(c, str))
    line = io.StringIO()
    csv.writer(
        line,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL,
    ).writerow(cells)
    return line.getvalue()


def _format_cell(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() else round(float(value), 9)


def _format_boxes(
    annotation: Annotation, convention: Convention, landmark_columns: list[str]
) -> Iterator[dict[str, Any]]:
    for index, box in enumerate(annotation.boxes.tolist()):
        points = annotation.landmarks[index].flat
        row: dict[str, Any] = {
            **dict(zip(convention.columns, convention.from_box(box), strict=True)),
            **dict(zip(landmark_columns, points, strict=False)),
            "ignore": int(annotation.ignore[index]),
            "yaw": annotation.yaws[index],
            "tilt": annotation.tilts[index],
            "score": annotation.scores[index],
            "probability": annotation.probabilities[index],
        }
        if annotation.sideless[index]:
            row["view"] = find_nearest_view(row.pop("yaw"))
        yield {name: _format_cell(value) for name, value in row.items()}


def format_csv(
    annotations: Sequence[Annotation],
    names: Sequence[str],
    label: str,
    convention: Convention,
) -> str:
    """Return the CSV text of a dataset whose images have the file names `names`."""
    landmark_count = max(annotation.landmarks.shape[1] for annotation in annotations)
    landmark_columns = get_landmark_columns(landmark_count)
    rows: list[dict[str, Any]] = []
    for annotation, name in zip(annotations, names, strict=True):
        image = {"image": name, "page": annotation.page}
        boxes = _format_boxes(annotation, convention, landmark_columns)
        rows += [{**image, **box, "label": label} for box in boxes] or [image]
    filled = {name for row in rows for name, cell in row.items() if cell is not None}
    columns = ["image", *convention.columns]
    columns += [name for name in _OPTIONAL_COLUMNS if name in filled] + landmark_columns
    lines = (format_csv_row([row.get(name) for name in columns]) for row in rows)
    return format_csv_row(columns) + "".join(lines)
