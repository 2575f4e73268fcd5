"""Random changes to the geometry and the pixels of training windows.

Positives and negatives get the same augmentation, so it carries no label information.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._geometry.rotated_boxes import N_CORRECTIONS, apply_inverse_corrections
from .._kernels import kernels
from .._model.predictor import Predictor, Windows

_MAX_UNIFORM_TILT = 55  # degrees

# The luma and any chroma of a batch, each with the face height in its own pixels.
type _Planes = list[tuple[np.ndarray, float]]


@dataclass(frozen=True, kw_only=True)
class Jitter:
    """Standard deviations of a box's error: in sizes, log size and degrees."""

    shift: float
    scale: float
    tilt: float
    stretch: float = 0.06
    doubled_fraction: float = 0  # of the boxes, whose errors are twice as large
    uniform_tilt_fraction: float = 0  # of the boxes, with any tilt up to 55 degrees

    def apply(self, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Jitter `boxes` in place, and return the corrections that restore them."""
        n = len(boxes)
        boxes["stretch"] *= np.exp(rng.normal(0, self.stretch, n))
        std = self.shift, self.shift, self.scale, np.radians(self.tilt)
        corrections = rng.normal(size=(n, N_CORRECTIONS)).clip(-2.5, 2.5) * std
        corrections[sample_indices(n, self.doubled_fraction, rng)] *= 2
        tilted = sample_indices(n, self.uniform_tilt_fraction, rng)
        corrections[tilted, 3] = rng.uniform(-1, 1, len(tilted))
        corrections[tilted, 3] *= np.radians(_MAX_UNIFORM_TILT)
        apply_inverse_corrections(boxes, corrections)
        return corrections


def sample_indices(n: int, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Select each of `n` indices with `probability`."""
    return np.flatnonzero(rng.random(n) < probability)


def sample_uniform(
    n: int, low: float, high: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (n, 1, 1) values, which broadcast over a stack of images."""
    return rng.uniform(low, high, (n, 1, 1)).astype(np.float32)


def make_coordinates(
    stack: np.ndarray, face_height: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column offsets from the centre of the images, in sizes."""
    down, right = (
        (np.arange(n, dtype=np.float32) - (n - 1) / 2) / np.float32(face_height)
        for n in stack.shape[1:]
    )
    return down[:, None], right


def make_disk_mask(down: np.ndarray, right: np.ndarray, sharpness: float) -> np.ndarray:
    """Return a soft mask of the unit disk."""
    return ((1 - down**2 - right**2) * sharpness + 0.5).clip(0, 1)


def adjust_lighting(
    stack: np.ndarray, face_height: float, rng: np.random.Generator
) -> np.ndarray:
    """Vary the gamma, gain and illumination gradient of luma from 0 to 255."""
    n, (down, right) = len(stack), make_coordinates(stack, face_height)
    logs = np.log(stack + 1)
    gamma = np.exp(sample_uniform(n, -0.5, 0.6, rng))
    logs *= gamma
    attenuation = 2.4 * sample_uniform(n, 0, 1, rng) ** 4 + math.log(256) * (gamma - 1)
    vertical = down * sample_uniform(n, -0.3, 0.3, rng)
    logs += vertical - attenuation + right * sample_uniform(n, -0.4, 0.4, rng)
    return np.exp(logs, out=logs)


def _add_overexposure(
    stack: np.ndarray, face_height: float, rng: np.random.Generator
) -> np.ndarray:
    n, deviations = len(stack), stack - stack.mean(axis=(1, 2), keepdims=True)
    gain = sample_uniform(n, 0.5, 1.6, rng)
    return deviations * gain + sample_uniform(n, 170, 240, rng)


def _add_blur(
    stack: np.ndarray, face_height: float, rng: np.random.Generator
) -> np.ndarray:
    n, n_rows, n_cols = stack.shape
    sigmas = sample_uniform(n, 0.015, 0.085, rng) * face_height

    def make_filter_matrices(length: int) -> np.ndarray:
        offsets = np.arange(length, dtype=np.float32)
        variances = (sigmas * sample_uniform(n, 0.7, 1.2, rng)) ** 2
        squares = (offsets[:, None] - offsets) ** 2 / variances
        weights = np.exp(-0.5 * np.minimum(squares, 30))
        return weights / weights.sum(axis=2, keepdims=True)

    return make_filter_matrices(n_rows) @ stack @ make_filter_matrices(n_cols).mT


def _add_noise(
    stack: np.ndarray, face_height: float, rng: np.random.Generator
) -> np.ndarray:
    # A coarser window averages out more of an image's noise.
    std = sample_uniform(len(stack), 0, 1, rng) ** 2 * np.float32(face_height / 3)
    return stack + rng.standard_normal(stack.shape[1:], np.float32) * std


def _decode_chroma(chroma: np.ndarray) -> np.ndarray:
    """Return pairs of bytes as linear complex values, in which a cast is an offset."""
    values = np.ascontiguousarray(chroma).view(np.uint8).astype(np.float32)
    values = (values - kernels.NEUTRAL_CHROMA) / (kernels.NEUTRAL_CHROMA + 1)
    return (values / (1 - np.abs(values))).view(np.complex64)


def _encode_chroma(chroma: np.ndarray) -> np.ndarray:
    neutral, values = kernels.NEUTRAL_CHROMA, chroma.view(np.float32)
    values = neutral + 0.5 + neutral * values / (1 + np.abs(values))
    return np.minimum(values, 2 * neutral - 1).astype(np.uint8).view(np.uint16)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The probability of each change to a window's pixels."""

    truncation: float = 0.0  # by one border of the image
    tight_crop: float = 0.0  # by all four
    occlusion: float = 0.0
    context_swap: float = 0.0  # with another window
    lighting: float = 0.0
    overexposure: float = 0.0
    blur: float = 0.0
    noise: float = 0.0
    greyscale: float = 0.0
    tint: float = 0.0  # one chroma throughout, as in sepia
    hue_rotation: float = 0.0  # by any angle, with a strong cast; others get mild ones

    def sample_limits(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return the `limits` of `Predictor.sample_windows` for `n` windows."""
        limits = np.full((n, 4), np.inf)
        truncated = sample_indices(n, self.truncation, rng)
        cropped = sample_indices(n, self.tight_crop, rng)
        distances = rng.uniform(0.05, 0.8, len(truncated))
        limits[truncated, rng.integers(4, size=len(truncated))] = distances
        radii = rng.uniform(0.25, 0.6, (len(cropped), 1))
        limits[cropped] = radii + rng.normal(0, 0.05, (len(cropped), 4))
        return limits

    def _swap_context(self, planes: _Planes, rng: np.random.Generator) -> None:
        """Replace all but the centre, so that examples are not memorized by context."""
        n_windows = len(planes[0][0])
        indices = sample_indices(n_windows, self.context_swap, rng)
        sources = rng.integers(n_windows, size=len(indices))
        height = sample_uniform(len(indices), 0.5, 0.8, rng)
        width = sample_uniform(len(indices), 0.42, 0.7, rng)
        for stack, face_height in planes:
            down, right = make_coordinates(stack, face_height)
            mask, context = (
                make_disk_mask(down / height, right / width, 3),
                stack[sources],
            )
            stack[indices] = context + mask * (stack[indices] - context)

    def _add_occlusion(self, planes: _Planes, rng: np.random.Generator) -> None:
        """Occlude one side with an ellipse cut from another window, flipped."""
        n_windows = len(planes[0][0])
        indices = sample_indices(n_windows, self.occlusion, rng)
        sources = rng.integers(n_windows, size=len(indices))
        angle, gap, length, width = (
            sample_uniform(len(indices), low, high, rng)
            for low, high in [(0, 2 * np.pi), (0, 0.3), (0.3, 0.9), (0.12, 0.8)]
        )
        cos, sin = np.cos(angle), np.sin(angle)
        for stack, face_height in planes:
            down, right = make_coordinates(stack, face_height)
            radial = down * (cos / length) + (right * sin - gap - length) / length
            tangential = right * (cos / width) - down * (sin / width)
            mask, original = make_disk_mask(radial, tangential, 8), stack[indices]
            stack[indices] = original + mask * (stack[sources, ::-1] - original)

    def _adjust_chroma(self, chroma: np.ndarray, rng: np.random.Generator) -> None:
        n = len(chroma)
        max_angle, cast = np.full((n, 1, 1), 0.2, "f4"), np.full((n, 1, 1), 0.12, "f4")
        rotated = sample_indices(n, self.hue_rotation, rng)
        tinted = sample_indices(n, self.tint, rng)
        gain = np.exp(sample_uniform(n, -0.45, 0.3, rng))
        max_angle[rotated], cast[rotated] = np.pi, 1.2
        gain[tinted], cast[tinted] = 0.1, 0.5
        chroma *= gain * np.exp(1j * max_angle * sample_uniform(n, -1, 1, rng))
        chroma += cast * rng.standard_normal((n, 1, 2), np.float32).view(np.complex64)
        chroma[sample_indices(n, self.greyscale, rng)] = 0

    def apply(
        self, predictor: Predictor, windows: Windows, rng: np.random.Generator
    ) -> Windows:
        """Return the augmented `windows`, whose luma is modified in place."""
        luma, face_height = windows.luma, predictor.face_height
        planes = [(luma, face_height)]
        if windows.chroma is not None:
            chroma = _decode_chroma(windows.chroma)
            planes.append((chroma, face_height / predictor.stride))
        self._swap_context(planes, rng)
        self._add_occlusion(planes, rng)
        for probability, transform in (
            (self.lighting, adjust_lighting),
            (self.overexposure, _add_overexposure),
            (self.blur, _add_blur),
            (self.noise, _add_noise),
        ):
            indices = sample_indices(len(luma), probability, rng)
            result = transform(luma[indices].astype(np.float32), face_height, rng)
            result += 0.5
            luma[indices] = result.clip(0, 255, out=result)
        if windows.chroma is None:
            return windows
        self._adjust_chroma(chroma, rng)
        return Windows(luma, _encode_chroma(chroma))
