"""The motion model of one face. Time is in frames at 30 frames per second."""

import bisect
from dataclasses import replace

import numpy as np

from .._detection.face import Face, move_face
from .._geometry.boxes import intersects_image

_TIME_CONSTANT = 4.0  # of the exponential weights
_HISTORY_DURATION = 4 * _TIME_CONSTANT
_VELOCITY_REGULARIZATION = 0.5
_MAX_CORRECTION = 0.12  # of a detection by smoothing, in box heights; this limits lag


def get_state(face: Face) -> np.ndarray:
    """Return the state vector (row, column, height, width) of `face`."""
    return np.array([*face.centroid, *face.size])


class Track:
    """The recent detections of one face, in frames of `shape`."""

    def __init__(self, shape: tuple[int, ...], shot_index: int) -> None:
        self.shape, self.shot_index = shape, shot_index
        self.id: int | None = None  # assigned on confirmation
        self.hit_count = 0  # detections with a non-negative margin
        self.miss_count = 0  # frames since the last detection
        self.is_active = True
        self.times: list[float] = []
        self.faces: list[Face] = []
        self._states = np.empty((0, 4))

    def add_detection(self, time: float, face: Face) -> None:
        self.times.append(time)
        self.faces.append(face)
        self._states = np.vstack([self._states, get_state(face)])
        self.miss_count = 0

    def prune_history(self, time: float) -> None:
        """Drop the detections that have no influence at `time` or later."""
        latest = self.times[max(bisect.bisect(self.times, time) - 1, 0)]
        count = bisect.bisect_left(self.times, latest - _HISTORY_DURATION)
        del self.times[:count], self.faces[:count]
        self._states = self._states[count:]

    def _fit_line(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the state and velocity at detection `index`, by local regression."""
        offsets = np.subtract(self.times, self.times[index])
        weights = np.exp(-np.abs(offsets) / _TIME_CONSTANT)
        mean_offset = weights @ offsets / weights.sum()
        mean_state = weights @ self._states / weights.sum()
        moments = weights * (offsets - mean_offset)
        variance = moments @ offsets + _VELOCITY_REGULARIZATION
        velocity = moments @ self._states / variance
        velocity[2:] = 0  # a trend in size is mostly noise
        detected = self._states[index]
        correction = mean_state - mean_offset * velocity - detected
        limit = _MAX_CORRECTION * detected[2]
        return detected + correction.clip(-limit, limit), velocity

    def estimate_state(self, time: float) -> np.ndarray:
        """Interpolate or extrapolate the state at `time`."""
        next_index = bisect.bisect_left(self.times, time)
        index = min(next_index, len(self.times) - 1)
        state, velocity = self._fit_line(index)
        if 0 < next_index == index and time < self.times[index]:
            interval = self.times[index] - self.times[index - 1]
            velocity = (state - self._fit_line(index - 1)[0]) / interval
        return state + velocity * (time - self.times[index])

    def estimate_face(self, time: float, expand_box: bool) -> Face | None:
        """Return the nearest detection moved to `time`, or None outside the frame.

        With `expand_box`, the box has the largest size in the history, and contains
        the detection at `time`, if there is one.
        """
        state = self.estimate_state(time)
        index = int(np.abs(np.subtract(self.times, time)).argmin())
        face, is_detected = self.faces[index], self.times[index] == time
        shift = state[:2] - face.centroid
        if expand_box:
            scale = 1 + 2 * np.abs(shift / face.size).max() if is_detected else 1
            largest = self._states[:, 2:].max(axis=0)
            state[2:] = np.maximum(largest, np.multiply(scale, face.size))
        centre, half_size = state[:2] + 0.5, state[2:] / 2
        box = [*(centre - half_size).tolist(), *(centre + half_size).tolist()]
        if not is_detected and not intersects_image(box, self.shape):
            return None
        if face.landmarks and not is_detected:
            landmarks = np.add(face.landmarks, shift).tolist()
            face = replace(face, landmarks=tuple(map(tuple, landmarks)))
        return move_face(replace(face, track=self.id), box, self.shape)
