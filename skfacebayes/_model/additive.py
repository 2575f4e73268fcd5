"""The paper's predictor, whose outputs are sums of table entries."""

from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np

from .._image.pyramid import Pyramid
from .._kernels import kernels
from .._utils.parallel import map_batches
from .._utils.validation import check_number, require
from .predictor import N_CHROMA_CODES, Evidence, Predictor, Windows
from .projection import FourierProjector, Normalization
from .schema import Array, Record

MAX_OUTPUTS = int(kernels.MAX_OUTPUTS)
NO_TABLE = -1  # in `Tables.cells`
_FFT_BATCH_COEFFICIENTS = 2**17  # a larger batch would not fit in the cache
_BATCH_CODES = 2**19


class Tables(Record):
    """The contribution of each code at each position to the outputs of a window.

    Attributes
    ----------
    cells : (n_parts, n_rows, n_cols) int32 array
        The table of each part and position, or -1 for none. Neighbouring positions
        may share a table.
    entries : (n_cells, n_patterns, n_outputs) int8 array
        The tables. A pattern is a code or, with `clusters`, the code's cluster.
    scale, bias : (n_outputs,) float64 array
        An output is `scale` times the sum of its entries, plus `bias`.
    clusters : (n_codes,) uint16 array, optional
        The pattern of each code (the paper's q2).
    appearance : (n_codes,) int8 array, optional
        With `clusters`, the position-independent entry of each code.
    """

    cells: Annotated[np.ndarray, Array(np.int32, 3)]
    entries: Annotated[np.ndarray, Array(np.int8, 3)]
    scale: Annotated[np.ndarray, Array(np.float64, 1)]
    bias: Annotated[np.ndarray, Array(np.float64, 1)]
    clusters: Annotated[np.ndarray | None, Array(np.uint16, 1)] = None
    appearance: Annotated[np.ndarray | None, Array(np.int8, 1)] = None

    def validate(self) -> None:
        n_cells, n_patterns, n_outputs = self.entries.shape
        max_outputs = MAX_OUTPUTS if self.clusters is None else 1
        check_number("entries.shape[2]", n_outputs, 1, max_outputs)
        require(
            len(self.scale) == len(self.bias) == n_outputs,
            "`scale` and `bias` must have an item for each output",
        )
        require(self.scale.min() > 1e-9, "`scale` must be positive")
        require(
            self.cells.min() >= NO_TABLE and NO_TABLE < self.cells.max() < n_cells,
            "`cells` must index `entries`, and use at least one table",
        )
        require(
            np.shape(self.clusters) == np.shape(self.appearance),  # type: ignore[arg-type]
            "`clusters` and `appearance` must have the same length",
        )
        require(
            self.clusters is None or self.clusters.max() < n_patterns,
            "`clusters` must index `entries`",
        )

    @property
    def n_codes(self) -> int:
        return self.entries.shape[1] if self.clusters is None else len(self.clusters)

    @cached_property
    def used(self) -> np.ndarray:
        """The mask of the parts and positions that have a table."""
        return self.cells != NO_TABLE

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self.cells[self.used] * np.int32(self.entries.shape[1])

    @cached_property
    def _unsigned_entries(self) -> np.ndarray:
        """The entries plus 128, padded so that a vector load stays in bounds."""
        return np.pad(self.entries.view(np.uint8).ravel() ^ 128, (0, MAX_OUTPUTS))

    def sum_entries(self, codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the outputs for rows of `codes`, whose `columns` have tables."""
        if self.clusters is None or self.appearance is None:
            entries = self._unsigned_entries
            return kernels.sum_entries(
                codes, columns, self._offsets, entries, self.scale, self.bias
            )
        entries = self.entries.ravel()
        sums = kernels.sum_clustered_entries(
            codes, columns, self._offsets, entries, self.clusters, self.appearance
        )
        return sums * self.scale + self.bias

    def compute_terms(self, codes: np.ndarray) -> np.ndarray:
        """Return the contribution of each code of one window, with a share of bias."""
        if self.clusters is None or self.appearance is None:
            entries = self.entries[self.cells, codes].astype(int)
        else:
            entries = self.entries[self.cells, self.clusters[codes]].astype(int)
            entries += self.appearance[codes][..., None]
        terms = entries * self.scale + self.bias / self.used.sum()
        return np.where(self.used[..., None], terms, 0)


class AdditivePredictor(Predictor, kind="additive"):
    """Sum one table entry for each code and position.

    Attributes
    ----------
    normalization : {"none", "halves", "neighbours"}
        With `fft`: normalize the window's halves (section 4.12), or replace the first
        coefficient by its difference from neighbouring subregions (section 7).
    tables : Tables
    """

    normalization: Normalization
    tables: Tables

    def validate(self) -> None:
        super().validate()
        require(
            len(self.basis) == len(self.coder.edges),
            "`basis` must have a filter for each row of `coder.edges`",
        )
        require(
            self.fft or self.normalization == "none",
            f"`normalization` {self.normalization!r} requires `fft`",
        )
        require(
            self.tables.cells.shape == (self.n_parts, *self.positions),
            "`tables.cells` must match the coder's parts and the window's positions",
        )
        require(
            self.tables.n_codes == self.n_codes,
            f"`tables` must have the coder's {self.n_codes} codes",
        )
        require(
            not self.colour or self.n_codes >= N_CHROMA_CODES,
            f"`colour` requires tables of at least {N_CHROMA_CODES} codes",
        )

    @property
    def n_parts(self) -> int:
        return len(self.coder.members) + (2 if self.colour else 0)

    @property
    def n_codes(self) -> int:
        return self.coder.n_codes

    @property
    def n_outputs(self) -> int:
        return self.tables.entries.shape[2]

    @cached_property
    def projector(self) -> Any:
        if self.fft:
            return FourierProjector(
                self.basis, self.window, self.stride, self.normalization
            )
        return kernels.DirectProjector(self)

    @cached_property
    def subregions(self) -> np.ndarray:
        """The index of each position along the last axis of the coefficients."""
        row, col = np.indices(self.positions, np.int32)
        return row * self.projector.row_pitch + col

    @cached_property
    def _pitch(self) -> int:
        return kernels.round_up_to_lanes(int(self.subregions[-1, -1]) + 1)

    @cached_property
    def columns(self) -> np.ndarray:
        """The index of each part and position along the last axis of the codes."""
        parts = np.arange(self.n_parts, dtype=np.int32)
        return parts[:, None, None] * self._pitch + self.subregions

    @cached_property
    def used_columns(self) -> np.ndarray:
        """The `columns` that have a table."""
        return self.columns[self.tables.used]

    def _allocate_codes(self, n_windows: int, chroma: np.ndarray | None) -> np.ndarray:
        """Return (n_windows, n_parts, pitch) codes, with those of `chroma` set."""
        codes = np.empty((n_windows, self.n_parts, self._pitch), self.coder.dtype)
        if chroma is not None:
            codes[:, -2, self.subregions] = chroma >> 4 & 15
            codes[:, -1, self.subregions] = chroma >> 12
        return codes

    def encode_windows(self, windows: Windows) -> np.ndarray:
        codes = self._allocate_codes(len(windows.luma), windows.chroma)
        coefficients = self.projector.project_windows(windows.luma)
        row_pitch = self.projector.row_pitch
        self.coder.kernel.encode(coefficients, *self.positions, row_pitch, codes)
        return codes.reshape(len(codes), self.n_parts * self._pitch)

    def encode(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        if self.fft and len(boxes):
            size = max(_FFT_BATCH_COEFFICIENTS // (self._pitch * len(self.basis)), 1)
            return map_batches(partial(super().encode, pyramid), boxes, size)
        codes = self._allocate_codes(len(boxes), self._sample_chroma(pyramid, boxes))
        if len(boxes):
            self.projector.encode(pyramid.kernel, boxes, self.coder.kernel, codes)
        return codes.reshape(len(boxes), self.n_parts * self._pitch)

    def predict(self, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
        def predict_batch(batch: np.ndarray) -> np.ndarray:
            codes = self.encode(pyramid, batch)
            return self.tables.sum_entries(codes, self.used_columns)

        batch_size = max(_BATCH_CODES // self.columns.size, 1)
        return map_batches(predict_batch, boxes, batch_size)

    def compute_code_map(self, pyramid: Pyramid, box: np.ndarray) -> np.ndarray:
        return self.encode(pyramid, box)[0, self.columns]

    def compute_position_terms(self, part: int, code: int) -> np.ndarray:
        codes = np.full(self.tables.cells.shape, code)
        return self.tables.compute_terms(codes)[part, ..., 0]

    def compute_evidence(
        self, pyramid: Pyramid, box: np.ndarray, output: int
    ) -> Evidence:
        terms = self.tables.compute_terms(self.compute_code_map(pyramid, box))
        return Evidence(
            self.centres, self.sides, terms[..., output].sum(axis=0).ravel()
        )
