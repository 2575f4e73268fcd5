"""Sparse coding and quantization: from a subregion's coefficients to its codes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated

import numpy as np

from .._kernels import kernels
from .._utils.validation import check_number, require
from .schema import Array, Range, Record

EDGE_UNIT = 2**16  # the fixed-point scale of `edges`
MAX_ENERGY = int(kernels.MAX_ENERGY)
MAX_MEMBERS = int(kernels.MAX_MEMBERS)
MAX_PARTS = 16
MAX_BINS = 16
MAX_SPARSE_GROUP_SIZE = 2  # so that a sum of squares fits in 31 bits
MAX_SPARSE_CODES = 2**23
MAX_DENSE_CODES = 2**15  # without sparse groups, codes are built in 16 bits


class Coder(Record):
    """Quantize coefficients into discrete codes (the paper's sections 4.8 and 4.9).

    Attributes
    ----------
    members : (n_parts, n_members) int32 array
        A subregion has one code for each part, made from these coefficients.
    groups : (n_members,) int32 array
        The group of each member, in ascending order from 0.
    n_bins : (n_members,) int32 array
        The number of bins of each member.
    edges : (n_coefficients, n_edges) int16 array
        The bin edges, relative to the subregion's contrast.
    n_fixed_groups : int
        The number of leading groups that are always coded. The remaining groups are
        sparse, and have one or two members each.
    n_selected_groups : int
        The number of sparse groups that are coded: those with the largest responses.
    encodes_largest : bool
        Whether the code also identifies the sparse group with the largest response.
    local_energy_weight, window_energy_weight, energy_floor : int
        The contrast is the sum of `local_energy_weight` sixteenths of the subregion's
        energy (the L1 norm of its coefficients), `window_energy_weight` sixteenths of
        the window's mean energy, and `energy_floor`.
    """

    members: Annotated[np.ndarray, Array(np.int32, 2)]
    groups: Annotated[np.ndarray, Array(np.int32, 1)]
    n_bins: Annotated[np.ndarray, Array(np.int32, 1)]
    edges: Annotated[np.ndarray, Array(np.int16, 2)]
    n_fixed_groups: Annotated[int, Range(0)]
    n_selected_groups: Annotated[int, Range(0)]
    encodes_largest: bool
    local_energy_weight: Annotated[int, Range(0, 16)]
    window_energy_weight: Annotated[int, Range(0, 16)]
    energy_floor: Annotated[int, Range(0, MAX_ENERGY)]

    def validate(self) -> None:
        n_parts, n_members = self.members.shape
        check_number("len(members)", n_parts, 1, MAX_PARTS)
        check_number("members.shape[1]", n_members, 1, MAX_MEMBERS)
        require(
            len(self.groups) == len(self.n_bins) == n_members,
            "`groups` and `n_bins` must have an item for each column of `members`",
        )
        require(
            self.members.min() >= 0 and self.members.max() < len(self.edges),
            "`members` must index the rows of `edges`",
        )
        require(
            self.groups[0] == 0 and set(np.diff(self.groups)) <= {0, 1},
            "`groups` must start at 0 and increase by at most 1",
        )
        max_bins = min(MAX_BINS, self.edges.shape[1] + 1)
        require(
            self.n_bins.min() >= 2 and self.n_bins.max() <= max_bins,
            f"`n_bins` must be from 2 to {max_bins}",
        )
        check_number("n_fixed_groups", self.n_fixed_groups, 0, self.groups[-1] + 1)
        group_sizes, n_sparse = np.bincount(self.groups), self.n_sparse_groups
        require(
            (group_sizes[self.n_fixed_groups :] <= MAX_SPARSE_GROUP_SIZE).all(),
            f"a sparse group has at most {MAX_SPARSE_GROUP_SIZE} members",
        )
        n_selected = self.n_selected_groups
        check_number("n_selected_groups", n_selected, min(n_sparse, 1), n_sparse)
        require(
            n_sparse or not self.encodes_largest,
            "`encodes_largest` requires a sparse group",
        )
        max_codes = MAX_SPARSE_CODES if n_sparse else MAX_DENSE_CODES
        check_number("n_codes", self.n_codes, 1, max_codes)

    @property
    def n_sparse_groups(self) -> int:
        return int(self.groups[-1]) + 1 - self.n_fixed_groups

    @cached_property
    def _codes_per_selection(self) -> np.ndarray:
        """The number of codes of each bit mask of sparse groups, first group on top."""
        n_sparse = self.n_sparse_groups
        bits = np.arange(2**n_sparse)[:, None] >> np.arange(n_sparse)[::-1] & 1
        is_coded = np.hstack([np.ones((len(bits), self.n_fixed_groups), int), bits])
        counts = np.where(is_coded[:, self.groups], self.n_bins, 1.0).prod(axis=1)
        counts *= self.n_selected_groups if self.encodes_largest else 1
        return np.where(bits.sum(axis=1) == self.n_selected_groups, counts, 0)

    @property
    def code_offsets(self) -> np.ndarray:
        """The first code of each selection of sparse groups."""
        return self._codes_per_selection.cumsum() - self._codes_per_selection

    @cached_property
    def n_codes(self) -> int:
        return int(self._codes_per_selection.sum())

    @cached_property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.n_codes - 1)

    @cached_property
    def kernel(self) -> kernels.Quantizer:
        return kernels.Quantizer(self)

    def compute_contrasts(self, values: np.ndarray) -> np.ndarray:
        """Return the unit of `edges` for (n_windows, n_subregions, n) coefficients."""
        n_windows, n_subregions, n_values = values.shape
        shape = n_windows, n_values, kernels.round_up_to_lanes(n_subregions)
        padded = np.zeros(shape, np.int16)
        padded[..., :n_subregions] = values.swapaxes(1, 2).clip(-MAX_ENERGY, MAX_ENERGY)
        contrasts = self.kernel.compute_contrasts(padded, n_subregions)
        return contrasts[:, :n_subregions].clip(1) / EDGE_UNIT

    def iter_members(self, values: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield each member's index, its `n_bins`, and the subregions that code it."""
        starts = np.flatnonzero(np.diff(self.groups, prepend=-1))
        n_coded = self.n_fixed_groups + self.n_selected_groups
        for members in self.members:
            squares = values[..., members].astype(float) ** 2
            responses = np.add.reduceat(squares, starts, axis=-1)
            responses[..., : self.n_fixed_groups] = np.inf
            ranks = (-responses).argsort(axis=-1, kind="stable").argsort(axis=-1)
            for k, n_bins, group in zip(members, self.n_bins, self.groups, strict=True):
                yield k, n_bins, ranks[..., group] < n_coded
