"""Detecting and tracking faces in a sequence of frames."""

from __future__ import annotations

import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._detection.detect import detect_faces
from .._detection.face import Face
from .._image.arrays import get_image_shape, validate_image
from .._utils.parallel import count_workers, map_ordered
from .._utils.validation import check_number, require
from .shots import compute_thumbnail, is_shot_boundary
from .track import Track, get_state

FRAME_RATE = 30  # the tracker measures time in frames at this rate
MAX_GAP = FRAME_RATE // 2
MIN_MARGIN = -2.0  # from here to 0, a detection continues a track but starts none
_CONFIRMING_MARGIN = 3.0  # confirms a track in a single frame
_MAX_UNCONFIRMED_MISSES = 1

# The cost of a match is the distance in box heights plus the change of log height.
_GATE = 1.0
_GATE_GROWTH = 0.05  # per frame since the track's last detection
_MAX_GATE = 2.0
_NEGATIVE_MARGIN_GATE = 0.5


class Detection(NamedTuple):
    """A face that is input to the tracker."""

    face: Face
    margin: float  # its score minus the score that starts a track
    is_mandatory: bool = False  # output in its own frame even if it has no track


TimedFrames = Iterable[tuple[float, ArrayLike]]  # each with its time in seconds
FrameDetector = Callable[..., list[Detection]]


class Observation(NamedTuple):
    """The tracker's input for one frame."""

    time: float
    shape: tuple[int, ...]
    thumbnail: np.ndarray | None
    detections: list[Detection]


class LostTrack(NamedTuple):
    """The frames after a track ended inside the frame, with no shot boundary.

    They last until another track covers its position, or until the shot ends.
    """

    track: int
    first_frame: int
    last_frame: int
    start_seconds: float
    end_seconds: float
    bbox: tuple[int, int, int, int]  # of the last detection


class _BufferedFrame(NamedTuple):
    frame_index: int
    time: float
    shape: tuple[int, ...]
    shot_index: int
    mandatory: list[tuple[Face, Track | None]]


def _match_tracks(tracks: list[Track], observation: Observation) -> dict[int, Track]:
    """Return the track that each detection continues, by detection index."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    time, detections = observation.time, observation.detections
    if not tracks or not detections:
        return {}
    predicted = np.array([track.estimate_state(time) for track in tracks])[:, None]
    detected = np.array([get_state(detection.face) for detection in detections])
    offsets: np.ndarray = predicted[..., :2] - detected[:, :2]
    heights: np.ndarray = predicted[..., 2]
    detected_heights: np.ndarray = detected[:, 2]
    mean_heights: np.ndarray = (heights * detected_heights) ** 0.5
    log_ratios: np.ndarray = np.log(heights / detected_heights)
    costs: np.ndarray = np.linalg.norm(offsets, axis=-1) / mean_heights
    costs += abs(log_ratios)
    ages = np.array([[time - track.times[-1]] for track in tracks])
    gates = np.minimum(_GATE + _GATE_GROWTH * ages, _MAX_GATE)
    is_weak = [detection.margin < 0 for detection in detections]
    is_allowed = costs < np.where(is_weak, _NEGATIVE_MARGIN_GATE, gates)
    # Maximize similarity, so that two poor matches do not displace one good match.
    similarities = np.where(is_allowed, np.exp(-2 * costs - _GATE_GROWTH * ages), 0)
    pairs = zip(*linear_sum_assignment(similarities, maximize=True), strict=True)
    return {int(col): tracks[row] for row, col in pairs if is_allowed[row, col]}


@dataclass
class Tracker:
    """A single-use tracker. `track_faces` describes the first three parameters.

    `expand_boxes` is for `Track.estimate_face`. `on_track_lost` is called after the
    last frame of each `LostTrack`, and needs `lookahead` >= `max_gap`.
    """

    lookahead: float
    max_gap: float
    pad: float = 0
    expand_boxes: bool = False
    on_track_lost: Callable[[LostTrack], None] | None = None

    def __post_init__(self) -> None:
        self._tracks: list[Track] = []
        self._lost_tracks: dict[Track, LostTrack] = {}
        self._track_ids = itertools.count(1)
        self._shot_index = 0
        self._thumbnail: np.ndarray | None = None  # of the last non-blank frame

    def track(self, observations: Iterable[Observation]) -> Iterator[list[Face]]:
        """Yield each frame's faces, best first, with a delay of `lookahead`."""
        buffer: deque[_BufferedFrame] = deque()
        for frame_index, observation in enumerate(observations):
            time, shape, thumbnail, _ = observation
            self._update_shot(shape, thumbnail)
            tracks = self._update_tracks(observation)
            mandatory = [
                (detection.face, tracks.get(index))
                for index, detection in enumerate(observation.detections)
                if detection.is_mandatory
            ]
            buffer.append(
                _BufferedFrame(frame_index, time, shape, self._shot_index, mandatory)
            )
            while buffer and time - buffer[0].time >= self.lookahead:
                yield self._finalize_frame(buffer.popleft())
        for track in self._tracks:
            track.is_active = False
        yield from map(self._finalize_frame, buffer)
        for track in list(self._lost_tracks):
            self._report_lost_track(track)

    def _update_shot(
        self, shape: tuple[int, ...], thumbnail: np.ndarray | None
    ) -> None:
        """End the tracks at a shot boundary, or at a change of resolution."""
        self._shot_index += is_shot_boundary(self._thumbnail, thumbnail)
        for track in self._tracks:
            track.is_active &= (track.shot_index, track.shape) == (
                self._shot_index,
                shape,
            )
        if thumbnail is not None:
            self._thumbnail = thumbnail

    def _update_tracks(self, observation: Observation) -> dict[int, Track]:
        """Continue, start and end tracks. Return them by detection index."""
        active_tracks = [track for track in self._tracks if track.is_active]
        tracks = _match_tracks(active_tracks, observation)
        for track in active_tracks:
            track.miss_count += 1
        for index, (face, margin, _) in enumerate(observation.detections):
            if index not in tracks:
                if margin < 0:
                    continue
                tracks[index] = Track(observation.shape, self._shot_index)
                self._tracks.append(tracks[index])
            track = tracks[index]
            track.add_detection(observation.time, face)
            track.hit_count += margin >= 0
            if not track.id and (track.hit_count > 1 or margin >= _CONFIRMING_MARGIN):
                track.id = next(self._track_ids)
        for track in active_tracks:
            track.is_active = observation.time - track.times[-1] <= self.max_gap and (
                bool(track.id) or track.miss_count <= _MAX_UNCONFIRMED_MISSES
            )
        return tracks

    def _finalize_frame(self, frame: _BufferedFrame) -> list[Face]:
        """Return the faces of `frame`, and drop what later frames do not need."""
        faces, remaining_tracks, expired_tracks = [], [], []
        for track in self._tracks:
            is_same_shape = track.shape == frame.shape
            pad = self.pad if is_same_shape else 0
            if not track.is_active and frame.time > track.times[-1] + pad:
                expired_tracks.append(track)
                continue
            remaining_tracks.append(track)
            has_started = is_same_shape and frame.time >= track.times[0] - pad
            if track.id and track.shot_index == frame.shot_index and has_started:
                face = track.estimate_face(frame.time, self.expand_boxes)
                faces += [face] if face else []
            track.prune_history(frame.time)
        self._tracks = remaining_tracks
        if self.on_track_lost:
            self._update_lost_tracks(frame, expired_tracks, faces)
        faces += [face for face, track in frame.mandatory if not (track and track.id)]
        return sorted(faces, key=lambda face: -face.score)

    def _has_left_frame(self, track: Track) -> bool:
        """Return whether `track` ends on the frame's border, moving out of it."""
        end = track.estimate_state(track.times[-1] + self.pad)
        later = track.estimate_state(track.times[-1] + self.max_gap)
        centre = (np.array(track.shape) - 1) / 2
        is_on_border = np.abs(end[:2] - centre) + end[2:] / 2 > centre
        return bool((is_on_border & (np.abs(later[:2] - centre) > centre)).any())

    def _update_lost_tracks(
        self, frame: _BufferedFrame, expired_tracks: list[Track], faces: list[Face]
    ) -> None:
        def is_unmasked(track: Track) -> bool:
            position = np.divide(frame.shape, track.shape) * track.faces[-1].centroid
            return track.shot_index == frame.shot_index and not any(
                math.dist(face.centroid, position) < face.size[0] for face in faces
            )

        index, seconds = frame.frame_index, frame.time / FRAME_RATE
        for track, lost in list(self._lost_tracks.items()):
            if is_unmasked(track):
                self._lost_tracks[track] = lost._replace(
                    last_frame=index, end_seconds=seconds
                )
            else:
                self._report_lost_track(track)
        for track in expired_tracks:
            if track.id and is_unmasked(track) and not self._has_left_frame(track):
                self._lost_tracks[track] = LostTrack(
                    track.id, index, index, seconds, seconds, track.faces[-1].bbox
                )

    def _report_lost_track(self, track: Track) -> None:
        lost = self._lost_tracks.pop(track)
        if self.on_track_lost:
            self.on_track_lost(lost)


def detect_with_margins(
    image: ArrayLike, threshold: float, **options: Any
) -> list[Detection]:
    """Return the faces that can start a track at `threshold`, or continue one."""
    faces = detect_faces(image, threshold + MIN_MARGIN, **options)
    return [Detection(face, face.score - threshold) for face in faces]


def _observe_frame(
    time: float,
    frame: ArrayLike,
    detector: FrameDetector,
    channel_axis: int | None = -1,
) -> Observation:
    image, axis = validate_image(frame, channel_axis)
    return Observation(
        time,
        get_image_shape(image, axis),
        compute_thumbnail(image, axis),
        detector(image, channel_axis=axis),
    )


def track_faces(
    frames: Iterable[ArrayLike],
    threshold: float = 0.0,
    *,
    lookahead: int = MAX_GAP,
    max_gap: int = MAX_GAP,
    pad: int = 0,
    **search: Any,
) -> Iterator[list[Face]]:
    """Detect the faces in each frame, and track them across frames.

    Each face gets a `Face.track`, counted from 1, and a smoothed box. Short gaps are
    interpolated, and a low-scoring detection in a single frame is dropped. A shot
    boundary ends all tracks. No frame is retained, so memory use is constant.

    Parameters
    ----------
    frames : iterable of (M, N[, C]) array_like
        Images as `detect_faces` takes them, from a list, a stack or a stream.
    threshold : float, optional
        The score that starts a track if it is reached in two frames, or exceeded by 3
        in one. A score up to 2 lower continues a track.
    lookahead : int, optional
        The number of frames that are read ahead of the one whose faces are yielded.
        Use 0 for a live camera. Below `max_gap`, the box of a lost face is
        extrapolated until the gap is known to exceed `max_gap`.
    max_gap : int, optional
        The maximum number of consecutive frames in which a face may be missed and keep
        its track. The default is half a second at 30 frames per second.
    pad : int, optional
        The number of frames to add before and after each track, within its shot, as
        for blurring. At most `lookahead` are added before.
    **search
        Keyword arguments of `detect_faces`, such as ``min_size``.

    Yields
    ------
    list of Face
        For each frame in order, by descending score. In a frame where a face was
        missed, it has the scores, view and tilt of its nearest detection.

    Examples
    --------
    >>> from skimage import data
    >>> pan = (data.astronaut()[:256, left : left + 300] for left in range(60, 80, 5))
    >>> [[face.track for face in faces] for faces in track_faces(pan)]
    [[1], [1], [1], [1]]
    """
    check_number("threshold", threshold)
    for name, value in ("lookahead", lookahead), ("max_gap", max_gap), ("pad", pad):
        check_number(name, value, 0, integer=True)
    if isinstance(frames, str | bytes | os.PathLike):
        raise TypeError("`frames` must be images; decode a file with PyAV or imageio")
    shape = getattr(frames, "shape", None)
    require(
        shape is None or (len(shape) > 2 and min(shape[1:3]) > 4) or len(shape) > 3,
        f"`frames` must be a sequence of images, not one image of shape {shape}",
    )
    channel_axis = search.pop("channel_axis", -1)
    detector = partial(detect_with_margins, threshold=threshold, **search)
    return Tracker(lookahead, max_gap, pad).track(
        _observe_frame(index, frame, detector, channel_axis)
        for index, frame in enumerate(frames)
    )


def run_tracker(
    tracker: Tracker, frames: TimedFrames, detector: FrameDetector, workers: int | None
) -> Generator[list[Face]]:
    """Yield the tracked faces of each frame, with `detector` in `workers` threads."""

    def observe_frame(timed_frame: tuple[float, ArrayLike]) -> Observation:
        seconds, frame = timed_frame
        return _observe_frame(FRAME_RATE * seconds, frame, partial(detector, workers=1))

    observations = map_ordered(observe_frame, frames, count_workers(workers))
    with closing(observations):
        yield from tracker.track(observations)


def track_video(
    frames: TimedFrames, threshold: float, *, workers: int | None = None, **search: Any
) -> Generator[list[Face]]:
    """Run `track_faces` with its default durations, at any frame rate."""
    detector = partial(detect_with_margins, threshold=threshold, **search)
    return run_tracker(Tracker(MAX_GAP, MAX_GAP), frames, detector, workers)
