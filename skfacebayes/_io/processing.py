"""Running a detector over the pages of an image file or the frames of a video."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._detection.face import Face
from .._utils.validation import require
from . import VIDEO_SUFFIXES
from .image_reader import Encoding, Page, PageReader
from .image_writer import ImageWriter, select_suffix

type TimedFrames = Iterable[tuple[float, np.ndarray]]
type Renderer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Detector:
    """The source of a file's faces."""

    detect_page: Callable[[int, Page], list[Face]]
    track_frames: Callable[[TimedFrames], Generator[list[Face]]]
    check_page_count: Callable[[int], None] = lambda page_count: None
    max_factor: int = 1  # by which the decoder may downscale a page


class Detections(NamedTuple):
    """The faces in one page or video frame."""

    page: int
    faces: list[Face]
    shape: tuple[int, ...]
    time: float | None = None  # in seconds; None in an image file
    duration: float = 0  # of the whole video in seconds; 0 if unknown


class PageWriter(NamedTuple):
    """Writes files from one page or frame, given a path and a `Renderer`.

    `write_copy` appends to a file that is complete when `process_file` returns.
    """

    write_copy: Callable[[Path, Renderer], None]
    copy_suffix: str
    write_crop: Callable[[Path, Renderer], None]
    crop_suffix: str
    tag: str  # identifies the page in a crop's file name


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def process_file(
    path: Path,
    detector: Detector,
    callback: Callable[[Detections, PageWriter], None],
    *,
    needs_pixels: bool = True,
) -> None:
    """Call `callback` for each page or frame in order, without retaining any.

    Without `needs_pixels`, decoding is faster, and the writer must not be used.
    """
    iter_pages = _iter_video_frames if is_video(path) else _iter_image_pages
    with ExitStack() as stack:
        for detections, writer in iter_pages(path, detector, needs_pixels, stack):
            callback(detections, writer)


def _write_crop(page: Page, encoding: Encoding, path: Path, render: Renderer) -> None:
    with ImageWriter(path, encoding) as writer:
        writer.write(replace(page, pixels=render(page.pixels)))


def _iter_image_pages(
    path: Path, detector: Detector, needs_pixels: bool, stack: ExitStack
) -> Iterator[tuple[Detections, PageWriter]]:
    max_factor = 1 if needs_pixels else detector.max_factor
    reader = stack.enter_context(PageReader(path, max_factor))
    encoding, page_count = reader.encoding, len(reader)
    detector.check_page_count(page_count)
    suffix = select_suffix(encoding, path.suffix)

    @cache
    def open_copy(copy_path: Path) -> ImageWriter:
        return stack.enter_context(ImageWriter(copy_path, encoding, page_count))

    def write_copy(copy_path: Path, render: Renderer) -> None:
        open_copy(copy_path).write(replace(page, pixels=render(page.pixels)))

    for index, page in enumerate(reader):
        detections = Detections(index, detector.detect_page(index, page), page.shape)
        write_crop = partial(_write_crop, page, encoding)
        tag = f"_page{index}" if page_count > 1 else ""
        yield detections, PageWriter(write_copy, suffix, write_crop, suffix, tag)


def _iter_video_frames(
    path: Path, detector: Detector, needs_pixels: bool, stack: ExitStack
) -> Iterator[tuple[Detections, PageWriter]]:
    require(find_spec("av"), "a video needs PyAV: pip install 'skfacebayes[video]'")
    from .video_reader import VideoReader
    from .video_writer import VideoWriter

    reader = stack.enter_context(VideoReader(path))
    # The tracker reads ahead. Decoding twice costs less than buffering those frames.
    frames = iter(stack.enter_context(VideoReader(path)) if needs_pixels else ())
    shapes_and_times: deque[tuple[tuple[int, ...], float]] = deque()

    def read_ahead() -> Iterator[tuple[float, np.ndarray]]:
        for frame in reader:
            shapes_and_times.append((frame.pixels.shape[:2], frame.seconds))
            yield frame.seconds, frame.sdr_pixels

    @cache
    def open_copy(copy_path: Path) -> VideoWriter:
        return stack.enter_context(VideoWriter(copy_path, reader))

    def write_copy(copy_path: Path, render: Renderer) -> None:
        open_copy(copy_path).write(frame._replace(pixels=render(frame.pixels)))

    def write_crop(crop_path: Path, render: Renderer) -> None:
        _write_crop(Page(frame.sdr_pixels), Encoding("JPEG"), crop_path, render)

    tracked = stack.enter_context(closing(detector.track_frames(read_ahead())))
    for index, faces in enumerate(tracked):
        if needs_pixels:
            frame = next(frames)
        yield (
            Detections(index, faces, *shapes_and_times.popleft(), reader.duration),
            PageWriter(write_copy, path.suffix, write_crop, ".jpg", f"_frame{index}"),
        )
    detector.check_page_count(index + 1)
