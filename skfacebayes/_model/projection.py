"""Projection of every subregion of a window with `scipy.fft` (section 4.7)."""

from functools import cache
from typing import Literal

import numpy as np
from scipy import fft

from .._kernels import kernels

Normalization = Literal["none", "halves", "neighbours"]
_NORMALIZED_STD = 32  # of each half of a window


@cache
def _make_face_mask(rows: int, cols: int) -> np.ndarray:
    """Return 1 in the inscribed ellipse of a window, and 0 outside it."""
    down, right = np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, cols)
    return (down**2 + right**2 <= 1).astype(np.int16)


def normalize_halves(windows: np.ndarray) -> np.ndarray:
    """Normalize each half of the face in 8-bit `windows` (section 4.12)."""
    windows = np.ascontiguousarray(windows, np.int16)
    mask, middle = _make_face_mask(*windows.shape[1:]), windows.shape[2] // 2
    result = np.empty(windows.shape, np.float32)
    for half in (np.s_[..., :middle], np.s_[..., middle:]):
        kernels.normalize_windows(
            windows[half], mask[half], _NORMALIZED_STD, result[half]
        )
    return result


def _subtract_neighbours(planes: np.ndarray, distance: int) -> np.ndarray:
    """Subtract the mean of the four values `distance` away, clamped to the plane."""
    result = planes.astype(np.int32) * 4
    for axis in (1, 2):
        for offset in (-distance, distance):
            index = np.arange(planes.shape[axis]) + offset
            result -= planes.take(index, axis, mode="clip")
    return (result // 4).clip(-(2**15) + 1, 2**15 - 1)


class FourierProjector:
    """Correlate windows with filters by multiplying their spectra.

    With a stride, only the frequencies that the coarser grid represents are inverted.
    That low-pass filters the basis slightly, in training and detection alike.
    """

    def __init__(
        self,
        basis: np.ndarray,
        window: tuple[int, int],
        stride: int,
        normalization: Normalization,
    ) -> None:
        self._normalization = normalization
        side = basis.shape[1]
        self._neighbour_distance = max(side // 2 // stride, 1)
        self._positions = [(length - side) // stride + 1 for length in window]
        self.row_pitch = self._positions[1]
        band_shape = [
            fft.next_fast_len(-(-length // stride), real=True) for length in window
        ]
        self._shape = [length * stride for length in band_shape]
        rows, cols = (fft.ifftshift(np.arange(n) - n // 2) for n in band_shape)
        width = self._shape[1]
        self._band = rows[:, None] % self._shape[0] * width + cols % width

        # Responses are real, so one complex transform inverts two.
        spectra = fft.fft2(
            np.pad(basis, [(0, len(basis) % 2), (0, 0), (0, 0)]), self._shape
        )
        spectra = spectra.reshape(len(spectra), -1).conj()[:, self._band] / stride**2
        if stride > 1:  # the highest frequency of an even band has no conjugate in it
            spectra *= (2 * rows[:, None] != -len(rows)) & (2 * cols != -len(cols))
        self._spectra = np.ascontiguousarray(
            spectra[::2] + 1j * spectra[1::2], np.complex64
        )

    def project_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return (n_windows, n_filters, n_subregions) int16 coefficients, padded."""
        if self._normalization == "halves":
            windows = normalize_halves(windows)
        spectra = fft.fft2(
            windows.astype(np.float32, copy=False), self._shape, workers=1
        )
        if spectra.shape[1:] != self._band.shape:
            spectra = spectra.reshape(len(windows), -1).take(self._band, axis=1)
        pairs = fft.ifft2(spectra[:, None] * self._spectra, overwrite_x=True, workers=1)
        rows, cols = self._positions
        result = kernels.unpack_responses(pairs.view(np.float32), rows, cols)
        if self._normalization == "neighbours":
            first = result[:, 0, : rows * cols]
            planes = _subtract_neighbours(
                first.reshape(-1, rows, cols), self._neighbour_distance
            )
            first[:] = planes.reshape(first.shape)
        return result


class CosineProjector:
    """Project the blocks that tile windows on basis functions of the DCT."""

    def __init__(self, basis: np.ndarray) -> None:
        self._side = basis.shape[1]
        spectra = fft.dctn(basis, axes=(1, 2), norm="ortho").reshape(len(basis), -1)
        self._frequencies = np.abs(spectra).argmax(axis=1).astype(np.int64)
        self._gains = spectra[np.arange(len(basis)), self._frequencies]

    def project_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return (n_windows, n_filters, n_blocks) int16 coefficients, padded."""
        blocks = kernels.split_blocks(windows, self._side)
        spectra = fft.dctn(
            blocks, axes=(1, 2), norm="ortho", overwrite_x=True, workers=1
        )
        spectra = spectra.reshape(len(blocks), self._side**2, -1)
        return kernels.select_responses(spectra, self._frequencies, self._gains)
