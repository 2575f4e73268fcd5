"""Reporting an evaluation as text, a table, a contact sheet and a plot."""

import itertools
import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from .._annotations.annotation import Annotation
from .._annotations.csv_format import BOX_COLUMNS, format_csv_row
from .._annotations.image_files import get_relative_path
from .._utils.atomic import check_replaceable, open_atomic
from .._utils.validation import require
from .metrics import Matching, Mistake

_TITLES = {"miss": "Misses", "false alarm": "False alarms"}
_COLOURS = {"miss": "orange", "false alarm": "magenta"}
_MAX_PRINTED, _MAX_DRAWN = 10, 80  # mistakes of each kind
_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_PLOT_FORMATS_WITH_METADATA = "png", "pdf", "svg", "eps", "ps"
# These identify an existing file as an earlier report, which may be replaced.
_TABLE_HEADER = format_csv_row(["image", *BOX_COLUMNS, "page", "mistake", "score"])
_SHEET_SIGNATURE = "skfacebayes contact sheet"
_PLOT_SIGNATURE = "skfacebayes evaluate"


def _check_signature(path: Path, description: str, signature: str) -> None:
    check_replaceable(
        path, description, lambda existing: signature.encode() in existing.read_bytes()
    )


def _get_plot_format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


def check_table_path(path: Path) -> None:
    _check_signature(path, "a table of mistakes", _TABLE_HEADER)


def check_sheet_path(path: Path) -> None:
    require(
        path.suffix.lower() in _SHEET_FORMATS,
        f"cannot write {path}: its suffix must be .png or .jpg",
    )
    _check_signature(path, "a contact sheet", _SHEET_SIGNATURE)


def check_plot_path(path: Path) -> None:
    require(find_spec("matplotlib"), "a plot needs matplotlib: pip install matplotlib")
    from matplotlib.backend_bases import FigureCanvasBase

    require(
        _get_plot_format(path) in FigureCanvasBase.get_supported_filetypes(),
        f"cannot write {path}: its suffix must be one such as .png, .pdf or .svg",
    )
    _check_signature(path, "a plot", _PLOT_SIGNATURE)


def _format_score(mistake: Mistake) -> str:
    return f"score {mistake.score:.1f}" if mistake.score > -math.inf else "never found"


class EvaluationReport:
    """The curve of a matching, and its mistakes at `threshold`, worst first."""

    def __init__(
        self, matching: Matching, annotations: Sequence[Annotation], threshold: float
    ) -> None:
        self._annotations = annotations
        self._threshold = threshold
        self._curve = matching.compute_curve()
        self._mistakes = {
            "miss": matching.list_misses(threshold),
            "false alarm": matching.list_false_alarms(threshold),
        }

    def _format_title(self, kind: str, limit: int) -> str:
        count = len(self._mistakes[kind])
        truncation = f", of which the worst {limit}" if count > limit else ""
        return f"{_TITLES[kind]}: {count}{truncation}"

    def format_lines(self, false_alarm_counts: Sequence[int]) -> Iterator[str]:
        """Yield the detection rates, the average precision and the worst mistakes."""
        curve, threshold = self._curve, self._threshold
        yield f"{curve.n_faces} objects in {len(self._annotations)} images"
        for count in false_alarm_counts:
            yield f"{curve.rate_at(count):.1%} at {count} false alarms"
        rate, count = curve.at_threshold(threshold)
        setting = f"threshold {threshold:g}" if threshold else "the default threshold"
        yield f"{rate:.1%} with {count} false alarms at {setting}"
        yield f"{curve.average_precision:.1%} average precision"
        for kind, mistakes in self._mistakes.items():
            yield f"\n{self._format_title(kind, _MAX_PRINTED)}"
            for mistake in mistakes[:_MAX_PRINTED]:
                name = self._annotations[mistake.image_index].name
                name = name if name.isprintable() else repr(name)
                box = tuple(map(round, mistake.box))
                yield f"  {_format_score(mistake):<11}  {name}  {box}"

    def write_table(self, path: Path) -> None:
        """Write every mistake as CSV, with image paths relative to `path`."""
        directory, lines = path.parent.resolve(), [_TABLE_HEADER]
        for kind, mistakes in self._mistakes.items():
            for image_index, box, score in mistakes:
                annotation = self._annotations[image_index]
                row = (
                    get_relative_path(Path(str(annotation.image)), directory),
                    *(round(value, 2) for value in box),
                    annotation.page,
                    kind,
                    round(score, 2) if score > -math.inf else None,
                )
                lines.append(format_csv_row(row))
        with open_atomic(path, backup=True) as file:
            file.write("".join(lines).encode(errors="surrogateescape"))

    def write_sheet(self, path: Path) -> None:
        """Draw the worst mistakes of each kind on a contact sheet."""
        # Importing these would slow the start of every command.
        from PIL.PngImagePlugin import PngInfo

        from .._drawing.contact_sheet import draw_tile, make_contact_sheet

        worst = {kind: items[:_MAX_DRAWN] for kind, items in self._mistakes.items()}
        # Sorted by image, so that each image is decoded once.
        keys = sorted(
            (mistake.image_index, kind, rank)
            for kind, mistakes in worst.items()
            for rank, mistake in enumerate(mistakes)
        )
        tiles = {}
        for image_index, group in itertools.groupby(keys, lambda key: key[0]):
            annotation = self._annotations[image_index]
            pixels = annotation.read()
            for _, kind, rank in group:
                mistake = worst[kind][rank]
                caption = _format_score(mistake), Path(annotation.name).name
                tiles[kind, rank] = draw_tile(
                    pixels, mistake.box, _COLOURS[kind], annotation.boxes, caption
                )
        sections = {
            self._format_title(kind, _MAX_DRAWN): [
                tiles[kind, rank] for rank in range(len(mistakes))
            ]
            for kind, mistakes in worst.items()
        }
        (png_info := PngInfo()).add_text("Software", _SHEET_SIGNATURE)
        with open_atomic(path) as file:
            make_contact_sheet(sections).save(
                file,
                _SHEET_FORMATS[path.suffix.lower()],
                pnginfo=png_info,
                comment=_SHEET_SIGNATURE,
                quality=90,
            )

    def write_plot(self, path: Path) -> None:
        """Plot the detection rate against the number of false alarms."""
        from matplotlib.figure import Figure  # an optional dependency

        figure = Figure(layout="constrained")
        axes = figure.add_subplot(xlabel="false alarms", ylabel="detection rate (%)")
        axes.step(self._curve.false_alarms, 100 * self._curve.rates, where="post")
        axes.set_xscale("symlog", linthresh=1)
        axes.set(xlim=(0, None), ylim=(0, 101))
        axes.grid()
        plot_format = _get_plot_format(path)
        has_metadata = plot_format in _PLOT_FORMATS_WITH_METADATA
        metadata = {"Creator": _PLOT_SIGNATURE} if has_metadata else None
        with open_atomic(path) as file:
            figure.savefig(file, format=plot_format, metadata=metadata)
