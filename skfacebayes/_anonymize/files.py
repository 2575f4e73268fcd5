"""Anonymizing an image or video file."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._detection.face import Face
from .._io.processing import Detections, Detector, PageWriter, process_file
from .._tracking.tracking import LostTrack
from .._utils.atomic import OutputDirectory
from .blur import blur_faces, clear_transparent_pixels
from .policy import CONFIDENT_SCORE
from .review import FacesByPage, create_review_detector, round_face
from .search import find_faces_to_blur, track_faces_to_blur


@dataclass
class AnonymizationResult:
    """The copy that `anonymize_file` wrote, and where to check it for missed faces."""

    path: Path
    page_count: int = 0
    box_count: int = 0
    has_confident_face: bool = False
    empty_pages: list[int] = field(default_factory=list)
    lost_tracks: list[LostTrack] = field(default_factory=list)


def _mask_faces(pixels: np.ndarray, faces: list[Face], style: str) -> np.ndarray:
    masked = blur_faces(pixels, map(round_face, faces), style=style)
    return clear_transparent_pixels(masked)


def anonymize_file(
    path: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    *,
    style: str = "mosaic",
    boxes: FacesByPage | None = None,
    callback: Callable[[Detections, PageWriter], None] | None = None,
    **detect_options: Any,
) -> AnonymizationResult:
    """Write a copy of an image or video with its faces masked and no metadata.

    This is ``skfacebayes detect --blur`` for one file; see :doc:`/blurring`. Every page
    or frame is searched. Faces can still be missed, so inspect the copy.

    Parameters
    ----------
    path : path-like
        An image file that `read_image` reads, or a :doc:`video </video>`.
    output_directory : path-like
        Created if necessary. The copy appears there once it is complete, with the
        original's name, which is numbered if it exists. The suffix changes if the
        format does, as for HEIC.
    style : {"mosaic", "ellipse", "solid"}, optional
        As in `blur_faces`.
    boxes : dict, optional
        The faces or plain boxes to mask, by page or frame index, instead of a search.
        Every index must be present; use an empty list for a page with no face.
    callback : callable, optional
        Called as ``callback(detections, writer)`` for each page or frame.
        ``detections`` has the index ``page``, the masked ``faces`` and, in a video,
        the ``time`` in seconds. ``writer`` is for the command's other outputs.
    **detect_options
        Keywords of `find_faces_to_blur`, such as ``threshold``, ``min_size`` and
        ``workers``.

    Returns
    -------
    AnonymizationResult
        With these attributes:

        path : pathlib.Path
            The copy.
        page_count, box_count : int
            The number of pages or frames, and of masked boxes in all of them.
        has_confident_face : bool
            False if every box may be a false alarm.
        empty_pages : list of int
            The pages of an image file in which nothing was masked.
        lost_tracks : list of named tuple
            Each interval of a video after a track ended inside the frame with no shot
            boundary: ``track``, ``first_frame``, ``last_frame``, ``start_seconds``,
            ``end_seconds`` and the last ``bbox``.

    Raises
    ------
    OSError, ValueError
        If the file cannot be read, the copy cannot be written, or `boxes` does not
        match the file. No copy is left.

    Examples
    --------
    >>> import tempfile
    >>> from skimage import data, io
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     io.imsave(f"{directory}/eileen.png", data.astronaut()[:256, 100:350])
    ...     result = anonymize_file(f"{directory}/eileen.png", f"{directory}/public")
    >>> result.path.name, result.has_confident_face
    ('eileen.png', True)
    """
    path = Path(path)
    result, suffix = AnonymizationResult(path), path.suffix
    if boxes is not None:
        detector = create_review_detector(path, boxes)
    else:
        on_track_lost = result.lost_tracks.append
        detector = Detector(
            lambda _, page: find_faces_to_blur(page.pixels, **detect_options),
            partial(track_faces_to_blur, on_track_lost=on_track_lost, **detect_options),
        )

    def write_page(detections: Detections, writer: PageWriter) -> None:
        nonlocal suffix
        faces, suffix = detections.faces, writer.copy_suffix
        writer.write_copy(copy_path, partial(_mask_faces, faces=faces, style=style))
        result.page_count += 1
        result.box_count += len(faces)
        # A given box has a score of NaN, and counts as confident.
        result.has_confident_face |= not all(f.score < CONFIDENT_SCORE for f in faces)
        if not faces and detections.time is None:
            result.empty_pages.append(detections.page)
        if callback:
            callback(detections, writer)

    with OutputDirectory(Path(output_directory)) as directory:
        copy_path = directory.make_temporary_path()
        process_file(path, detector, write_page)
        result.path = directory.commit(copy_path, Path(path.stem), suffix)
    result.lost_tracks.sort(key=lambda lost_track: lost_track.first_frame)
    return result
