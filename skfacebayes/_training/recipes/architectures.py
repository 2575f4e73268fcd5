"""Adapting the architectures of predictors to the shape of the object."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..basis import Architecture, make_coder
from ..dataset import Dataset

_MAX_WINDOW_SIDE = 120


def adapt_architecture(
    dataset: Dataset,
    *,
    face_height: float,
    window_side: int,
    subregion_side: int,
    stride: int,
    **fields: Any,
) -> Architecture:
    """Adapt the sizes for a square face to the aspect and context of `dataset`."""
    aspect = dataset.aspect
    height = face_height / aspect ** (0.25 if aspect > 1 else 0.75)
    height = min(height, _MAX_WINDOW_SIDE / max(aspect, 1))
    context = min(window_side / face_height, dataset.context + 0.05)

    def round_to_strides(length: float) -> int:
        n_strides = max(round(length / stride), subregion_side // stride + 1)
        return min(n_strides * stride, _MAX_WINDOW_SIDE)

    return Architecture(
        rows=round_to_strides(height * context),
        cols=round_to_strides(height * aspect * context),
        face_height=height,
        subregion_side=subregion_side,
        stride=stride,
        colour=dataset.colour,
        **fields,
    )


def make_sliding_architecture(
    dataset: Dataset, *, face_height: float, window_side: int
) -> Architecture:
    """Code four coefficients of each 3x3 subregion, as two codes of 16 values."""
    coder = make_coder(
        [(0, 1), (2, 3)], (4, 4), local_energy_weight=16, energy_floor=64
    )
    return adapt_architecture(
        dataset,
        face_height=face_height,
        window_side=window_side,
        subregion_side=3,
        stride=1,
        coder=coder,
    )


def make_block_architecture(
    dataset: Dataset,
    *,
    face_height: float,
    window_side: int,
    block_side: int,
    border_blocks: int = 0,
    fft: bool = False,
) -> Architecture:
    """Code the coefficients of a block in pairs, each in 15 bins of which one is zero.

    The context border is reduced to what the images of `dataset` show.
    """
    n_pairs = (block_side**2 - 1) // 2
    coder = make_coder(
        np.arange(2 * n_pairs).reshape(-1, 2),
        (15, 15),
        local_energy_weight=4,
        window_energy_weight=12,
        energy_floor=64,
    )
    architecture = adapt_architecture(
        dataset,
        face_height=face_height,
        window_side=window_side,
        subregion_side=block_side,
        stride=block_side,
        coder=coder,
        fft=fft,
        edge_spread=1.3,
    )
    visible = ((dataset.context + 0.05) * face_height - window_side) / (2 * block_side)
    max_border = (min(architecture.rows, architecture.cols) // block_side - 1) // 2
    border_blocks = int(max(min(border_blocks, visible, max_border), 0))
    return replace(architecture, border_blocks=border_blocks)
