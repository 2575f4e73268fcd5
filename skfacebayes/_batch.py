"""Detecting faces in many files in parallel, and writing the outputs in order."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ._annotations.detection_tables import (
    DatasetExport,
    DetectionTable,
    TableWriteError,
)
from ._anonymize.files import AnonymizationResult, anonymize_file
from ._anonymize.review import FacesByPage, ReviewTable, create_review_detector
from ._detection.crops import crop_faces
from ._detection.detect import detect_faces
from ._detection.downscaled import DownscaledDetector
from ._detection.face import Face, get_window_box, make_unscored_face
from ._drawing.draw import draw_faces
from ._geometry.boxes import round_box
from ._io.image_reader import Page
from ._io.processing import Detections, Detector, PageWriter, is_video, process_file
from ._tracking.tracking import track_video
from ._utils.atomic import OutputDirectory, SignalGuard
from ._utils.parallel import count_workers, map_ordered
from ._utils.validation import describe_error

logger = logging.getLogger(__name__)

DATASET_FORMATS = "coco", "voc", "yolo"
_TQDM_OPTIONS: dict[str, Any] = {"disable": None, "delay": 0.5, "leave": False}

type _Commit = Callable[[], Path]


@contextmanager
def map_images[Item, Result](
    function: Callable[[Item, int], Result],
    items: Collection[Item],
    workers: int | None,
) -> Iterator[Iterable[Result]]:
    """Map `function(item, thread_count)` in parallel, in order, with a progress bar.

    All calls have returned when the `with` block exits.
    """
    thread_count = count_workers(workers)
    concurrency = max(min(thread_count, len(items)), 1)
    results = map_ordered(
        lambda item: function(item, thread_count // concurrency), items, concurrency
    )
    with (
        closing(results),
        tqdm(results, total=len(items), unit=" images", **_TQDM_OPTIONS) as progress,
    ):
        yield progress


@dataclass(frozen=True)
class BatchOptions:
    """The search and the outputs of a batch, named as in `skfacebayes detect`."""

    search: dict[str, Any]  # keywords of `detect_faces`, with a loaded `model`
    threshold: float | None
    workers: int | None
    boxes: dict[Path, FacesByPage]  # if not empty, these replace the search
    directories: dict[str, Path]  # by output: "draw", "crop" or "blur"
    output: Path | None
    format: str
    review: Path | None
    blur_style: str
    crop_size: tuple[int, int] | None
    crop_margin: float
    crop_align: bool | str


@dataclass
class _Job:
    """One input file, and its results that are not committed yet."""

    path: Path
    stem: Path  # relative to an output directory
    pages: list[tuple[Detections, list[_Commit]]] = field(default_factory=list)
    drawing: Path | None = None
    copy_suffix: str = ""
    anonymized: AnonymizationResult | None = None
    error: Exception | None = None


def _crop_face(face: Face, options: BatchOptions, pixels: np.ndarray) -> np.ndarray:
    shape, margin, align = options.crop_size, options.crop_margin, options.crop_align
    if shape is None:
        if not align:  # an integer box needs no interpolation
            window = round_box(get_window_box(face), pixels.shape)
            face = make_unscored_face(window, pixels.shape)
        rows, cols = (max(round(n) + 2 * round(n * margin), 1) for n in face.size)
        shape = rows, cols
    return crop_faces(pixels, face, shape, margin=margin, align=align)[0]


def _log_blur_summary(results: dict[Path, AnonymizationResult]) -> None:
    empty, unconfident, lost = [], [], []
    for path, result in results.items():
        if not result.box_count:
            empty.append(str(path))
        elif result.empty_pages:
            empty.append(f"{path}, page {', '.join(map(str, result.empty_pages))}")
        if result.box_count and not result.has_confident_face:
            unconfident.append(str(path))
        lost += [
            f"{path}, frames {track.first_frame}-{track.last_frame} "
            f"({track.start_seconds:.1f}-{track.end_seconds:.1f} s): "
            f"track {track.track}, last at {track.bbox}"
            for track in result.lost_tracks
        ]
    for heading, lines in (
        ("No face was found, and nothing was blurred, in:", empty),
        ("No confident face was found, so all boxes may be false, in:", unconfident),
        ("A track ended inside the frame, so its face may be visible, in:", lost),
    ):
        if lines:
            logger.warning("%s", "\n  ".join([heading, *lines]))
    logger.warning("Faces can be missed. Inspect each copy before you share it.")


class Batch:
    """One run over many files. `on_error` receives the message for each failed file.

    Worker threads write temporary files. The main thread commits them in input order,
    with signals deferred, so that the tables list every committed output.
    """

    def __init__(
        self,
        options: BatchOptions,
        signals: SignalGuard,
        on_error: Callable[[str], None],
    ) -> None:
        self._options, self._signals, self._on_error = options, signals, on_error
        self._downscaled = DownscaledDetector(options.threshold or 0, options.search)
        self._directories: dict[str, OutputDirectory] = {}
        self._table: DetectionTable | DatasetExport
        self._review: ReviewTable | None = None
        self._anonymized: dict[Path, AnonymizationResult] = {}
        self._file_count = self._page_count = 0

    def run(self, stems: dict[Path, Path]) -> None:
        """Process each file in `stems`, whose outputs are named after its value."""
        options, is_complete = self._options, False
        with ExitStack() as stack:
            for option, path in options.directories.items():
                self._directories[option] = stack.enter_context(OutputDirectory(path))
            self._table = self._open_table()
            stack.push(self._table)
            if options.review:
                self._review = stack.enter_context(ReviewTable(options.review))
            try:
                inputs = stems.items()
                with map_images(self._start_job, inputs, options.workers) as jobs:
                    for job in jobs:
                        self._finish_job(job)
                is_complete = True
            finally:
                with self._signals.defer(), stack:
                    self._commit_tables(is_complete)

    def _open_table(self) -> DetectionTable | DatasetExport:
        path, format = self._options.output, self._options.format
        if format in DATASET_FORMATS:
            return DatasetExport(path, format, self._options.search["model"].label)
        return DetectionTable(path, format)

    def _create_detector(self, path: Path, workers: int) -> Detector:
        if self._options.boxes:
            return create_review_detector(path, self._options.boxes[path])
        threshold = self._options.threshold or 0
        keywords: dict[str, Any] = {"threshold": threshold, "workers": workers}
        keywords |= self._options.search

        def detect_page(index: int, page: Page) -> list[Face]:
            if page.reduction:
                return self._downscaled.detect(page.pixels, page.reduction, workers)
            return detect_faces(page.pixels, **keywords)

        track_frames = partial(track_video, **keywords)
        return Detector(
            detect_page, track_frames, max_factor=self._downscaled.max_factor
        )

    def _stage_page(
        self, job: _Job, detections: Detections, writer: PageWriter
    ) -> None:
        """Write the drawing and the crops of one page to temporary files."""
        self._signals.check()
        job.copy_suffix = writer.copy_suffix
        if directory := self._directories.get("draw"):
            path = job.drawing = job.drawing or directory.make_temporary_path()
            writer.write_copy(path, partial(draw_faces, faces=detections.faces))
        crops: list[_Commit] = []
        if directory := self._directories.get("crop"):
            for number, face in enumerate(detections.faces, 1):
                path = directory.make_temporary_path()
                writer.write_crop(path, partial(_crop_face, face, self._options))
                suffix, tag = writer.crop_suffix, f"{writer.tag}_face{number}"
                crops.append(partial(directory.commit, path, job.stem, suffix, tag))
        job.pages.append((detections, crops))

    def _process_job(
        self, job: _Job, workers: int, callback: Callable[..., None]
    ) -> None:
        if directory := self._directories.get("blur"):
            job.anonymized = anonymize_file(
                job.path,
                directory.make_temporary_path(),
                style=self._options.blur_style,
                boxes=self._options.boxes.get(job.path),
                callback=callback,
                threshold=self._options.threshold,
                workers=workers,
                **self._options.search,
            )
        else:
            detector = self._create_detector(job.path, workers)
            needs_pixels = bool(self._directories)
            process_file(job.path, detector, callback, needs_pixels=needs_pixels)

    def _start_job(self, path_and_stem: tuple[Path, Path], workers: int) -> _Job:
        """Process an image, in any thread. A video waits for `_finish_job`."""
        job = _Job(*path_and_stem)
        if not is_video(job.path):
            try:
                self._process_job(job, workers, partial(self._stage_page, job))
            except Exception as error:  # codecs raise many types
                job.error = error
        return job

    def _process_video(self, job: _Job) -> None:
        """Process a video on all cores, committing each frame's rows and crops."""
        progress = tqdm(desc=job.path.name, unit="s", unit_scale=True, **_TQDM_OPTIONS)

        def commit_frame(detections: Detections, writer: PageWriter) -> None:
            self._stage_page(job, detections, writer)
            with self._signals.defer():
                self._commit_pages(job)
            time, progress.total = detections.time or 0, detections.duration or None
            progress.update(min(time, progress.total or time) - progress.n)

        with progress:
            self._process_job(job, count_workers(self._options.workers), commit_frame)

    def _finish_job(self, job: _Job) -> None:
        try:
            if job.error:
                raise job.error
            if is_video(job.path):
                self._process_video(job)
            with self._signals.defer():
                self._commit_pages(job)
                self._commit_copies(job)
        except TableWriteError, BrokenPipeError:
            raise
        except Exception as error:
            is_named = isinstance(error, OSError) and str(job.path) in str(error)
            prefix = "" if is_named else f"{job.path}: "
            self._on_error(prefix + describe_error(error))
            if job.drawing:
                job.drawing.unlink(missing_ok=True)
            if self._review:
                self._review.discard_rows()

    def _commit_pages(self, job: _Job) -> None:
        for detections, crops in job.pages:
            crop_paths = [commit() for commit in crops]
            self._page_count += 1
            self._table.add(job.path, detections, crop_paths)
            if self._review:
                self._review.add(job.path, detections)
            elif not self._table.has_reader and not self._directories:
                raise BrokenPipeError  # the rows are the only output
        job.pages.clear()

    def _commit_copies(self, job: _Job) -> None:
        if job.drawing:
            self._directories["draw"].commit(job.drawing, job.stem, job.copy_suffix)
        if result := job.anonymized:
            directory, count = self._directories["blur"], result.box_count
            copy = directory.commit(result.path, job.stem, job.copy_suffix)
            self._anonymized[job.path] = result
            frames = f" over {result.page_count} frames" if is_video(job.path) else ""
            logger.info("%s: %d blurred%s in %s", job.path, count, frames, copy)
        if self._review:
            self._review.keep_rows()
        self._file_count += 1

    def _commit_tables(self, is_complete: bool) -> None:
        """Save the tables. Only a complete run replaces an existing one."""
        if self._anonymized:
            _log_blur_summary(self._anonymized)
        if self._review and self._file_count:
            self._review.discard_rows()
            if path := self._review.commit(replace=False):
                logger.info("To correct the copies, edit %s and use --boxes.", path)
        output = self._options.output
        if self._page_count:
            is_complete &= self._file_count > 0
            path = self._table.commit(replace=is_complete)
            if path and not (is_complete and path == output):
                logger.warning("The results of this run are in %s.", path)
        elif output:
            logger.warning("No file was processed, so %s was not written.", output)
