"""The base class of predictors, which map windows to outputs."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from .._image.pyramid import Pyramid
from .._kernels import kernels
from .._utils.validation import check_number, require
from .coder import Coder
from .schema import Array, Range, Record

MAX_WINDOW_SIDE = 128
MAX_FILTERS = 32
MAX_FILTER_WEIGHT = 64  # of a direct filter, so that two products fit in 16 bits
N_CHROMA_CODES = 16


class Windows(NamedTuple):
    """The sampled pixels of a batch of windows."""

    luma: np.ndarray  # (n, rows, cols) int16
    chroma: np.ndarray | None  # (n, *positions) uint16: a blue and a red byte


class Evidence(NamedTuple):
    """The contribution of each subregion of one window to one output."""

    centres: np.ndarray  # (n, 2): offsets down and right of the centre, in sizes
    sides: np.ndarray  # (n, 2): height and width, in sizes
    terms: np.ndarray  # (n,): their sum is the output


class Predictor(Record, ABC):
    """Project the subregions of a window, code them, and look the codes up in tables.

    Attributes
    ----------
    rows, cols : int
        The window's shape in pixels.
    face_height : float
        The height of the face in the window's pixels.
    stride : int
        The distance between subregions.
    basis : (n_filters, side, side) float32 array
        The filters that subregions are projected on.
    fft : bool
        Whether `scipy.fft` projects. Otherwise the filters are small integers, which
        are applied directly.
    colour : bool
        Whether each subregion has two more codes, from 0 to 14, for the blue and red
        chroma at its centre. Grey is 7.
    coder : Coder
    """

    kinds: ClassVar = {}

    rows: Annotated[int, Range(4, MAX_WINDOW_SIDE)]
    cols: Annotated[int, Range(4, MAX_WINDOW_SIDE)]
    face_height: Annotated[float, Range(2, MAX_WINDOW_SIDE)]
    stride: Annotated[int, Range(1)]
    basis: Annotated[np.ndarray, Array(np.float32, 3)]
    fft: bool
    colour: bool
    coder: Coder

    def validate(self) -> None:
        n_filters, side, width = self.basis.shape
        require(side == width, "`basis` must contain square filters")
        check_number("len(basis)", n_filters, 1, MAX_FILTERS)
        check_number("basis.shape[1]", side, self.stride, min(self.window))
        if self.fft:
            return
        require(
            not any(length % self.stride for length in (*self.window, side)),
            "`stride` must divide the sides of the window and of direct filters",
        )
        require(
            self.stride % 2 == 0 or self.stride in (1, side),
            "an odd `stride` must be 1, or the side of the direct filters",
        )
        require(
            np.abs(self.basis).max() <= MAX_FILTER_WEIGHT,
            f"direct filters must have weights of at most {MAX_FILTER_WEIGHT}",
        )

    @property
    @abstractmethod
    def n_parts(self) -> int:
        """The number of codes of each subregion."""

    @property
    @abstractmethod
    def n_codes(self) -> int:
        """The number of values that a code can take."""

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @abstractmethod
    def predict(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        """Return the (n_boxes, n_outputs) float64 outputs of the windows at `boxes`."""

    @abstractmethod
    def encode_windows(self, windows: Windows) -> np.ndarray:
        """Return the codes of `windows`, in the layout that the tables are read in."""

    @abstractmethod
    def compute_code_map(self, pyramid: Pyramid, box: np.ndarray) -> np.ndarray:
        """Return the (n_parts, *positions) codes of one window."""

    @abstractmethod
    def compute_position_terms(self, part: int, code: int) -> np.ndarray:
        """Return the contribution of `code` to the first output at each position."""

    @abstractmethod
    def compute_evidence(
        self, pyramid: Pyramid, box: np.ndarray, output: int
    ) -> Evidence:
        """Attribute one output of one window to its subregions."""

    def encode(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        """Return the codes of the windows at `boxes`, as `encode_windows` does."""
        return self.encode_windows(self.sample_windows(pyramid, boxes))

    @property
    def window(self) -> tuple[int, int]:
        return self.rows, self.cols

    @cached_property
    def positions(self) -> tuple[int, int]:
        """The number of rows and columns of subregions."""
        side, stride = self.basis.shape[1], self.stride
        return (self.rows - side) // stride + 1, (self.cols - side) // stride + 1

    @property
    def border(self) -> int:
        """The width of the context border, whose samples are two pixels apart."""
        return 0

    @cached_property
    def _corners(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last sample of each subregion, from the window's centre."""
        points = kernels.compute_sample_points(*self.window, self.border)
        points = np.moveaxis(points, 0, 2)
        points = points - points[-1, -1] / 2
        row, col = np.indices(self.positions).reshape(2, -1) * self.stride
        last = self.basis.shape[1] - 1
        return points[row, col], points[row + last, col + last]

    @property
    def centres(self) -> np.ndarray:
        """The offset of each subregion, down and right of the centre, in sizes."""
        first, last = self._corners
        return (first + last) / 2 / self.face_height

    @property
    def sides(self) -> np.ndarray:
        """The height and width of each subregion, in sizes."""
        (first, last), side = self._corners, self.basis.shape[1]
        spacing = (last - first) / max(side - 1, 1)
        return side * spacing.clip(1) / self.face_height

    @cached_property
    def _luma_sampler(self) -> kernels.WindowSampler:
        return kernels.WindowSampler(self.face_height, *self.window, self.border)

    @cached_property
    def _chroma_sampler(self) -> kernels.WindowSampler:
        height, border = self.face_height / self.stride, self.border // self.stride
        return kernels.WindowSampler(height, *self.positions, border, on_chroma=True)

    def _sample_chroma(
        self, pyramid: Pyramid, boxes: np.ndarray, limits: np.ndarray | None = None
    ) -> np.ndarray | None:
        if not self.colour:
            return None
        samples = self._chroma_sampler.sample(pyramid.kernel, boxes, limits)
        return samples.view(np.uint16)

    def sample_windows(
        self, pyramid: Pyramid, boxes: np.ndarray, limits: np.ndarray | None = None
    ) -> Windows:
        """Return the window at each box.

        The (n_boxes, 4) `limits` simulate image borders at these distances from the
        centre, in sizes: up, down, left and right.
        """
        return Windows(
            self._luma_sampler.sample(pyramid.kernel, boxes, limits),
            self._sample_chroma(pyramid, boxes, limits),
        )
