"""Hypothesis strategies for arrays, candidates and parts of models."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from tiny_model import make_convolutional

from skfacebayes._geometry.rotated_boxes import CANDIDATE, make_rotated_boxes
from skfacebayes._image.planes import ImagePlanes
from skfacebayes._image.pyramid import build_pyramid
from skfacebayes._model.additive import NO_TABLE, Tables
from skfacebayes._model.coder import MAX_SPARSE_GROUP_SIZE, Coder

generators = st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def arrays(draw, dtype, shape, low, high):
    """Draw an array with ties, constant runs and extremes, with or without noise.

    Hypothesis draws a few elements of a large array and fills the rest with one value.
    That would hide a wrong index, so in half of the arrays noise replaces that value.
    """
    dtype = np.dtype(dtype)
    limits = {"min_value": low, "max_value": high}
    array = draw(hnp.arrays(dtype, shape, elements=limits))
    if draw(st.booleans()):
        return array
    values, counts = np.unique(array, return_counts=True)
    rng, is_fill = draw(generators), array == values[counts.argmax()]
    if dtype.kind == "f":
        array[is_fill] = rng.uniform(low, high, is_fill.sum())
    else:
        array[is_fill] = rng.integers(low, high, is_fill.sum(), endpoint=True)
    return array


def shapes(min_side, max_side, ndim=2):
    return st.tuples(*[st.integers(min_side, max_side)] * ndim)


def images(min_side=1, max_side=70):
    return arrays(np.uint8, shapes(min_side, max_side), 0, 255)


@st.composite
def colour_pyramids(draw, min_side=1, max_side=70):
    """Draw the pyramid of a noise image whose chroma varies from cell to cell."""
    rng, shape = draw(generators), draw(shapes(min_side, max_side))
    hues = rng.random((*shape, 3)).repeat(3, 0).repeat(3, 1)[: shape[0], : shape[1]]
    return build_pyramid(ImagePlanes(hues * rng.random((*shape, 1))), colour=True)


@st.composite
def rotated_boxes(draw, n, centres=(-20, 120), sizes=(8, 150), tilts=(-1, 1)):
    ranges = centres, centres, sizes, tilts
    return make_rotated_boxes(*(draw(arrays(float, n, *limits)) for limits in ranges))


@st.composite
def candidates(draw, n):
    result = np.zeros(n, CANDIDATE)
    result["box"] = draw(rotated_boxes(n))
    for field in ("cascade_score", "log_ratio"):
        result[field] = draw(arrays(float, n, -3, 3))
    result["support"] = draw(arrays(float, n, 1, 2))
    return result


@st.composite
def coders(draw):
    """Draw a coder of nine coefficients."""
    fixed_sizes = draw(st.lists(st.integers(1, 3), max_size=2))
    sparse_size = st.integers(1, MAX_SPARSE_GROUP_SIZE)
    min_sparse = 0 if fixed_sizes else 1
    sizes = fixed_sizes + draw(st.lists(sparse_size, min_size=min_sparse, max_size=5))
    groups = np.repeat(range(len(sizes)), sizes)[:7]
    n_members, n_fixed_groups = len(groups), len(fixed_sizes)
    n_sparse_groups = int(groups[-1]) + 1 - n_fixed_groups
    return Coder(
        members=draw(arrays(np.int32, (draw(st.integers(1, 3)), n_members), 0, 8)),
        groups=groups.astype(np.int32),
        n_bins=draw(arrays(np.int32, n_members, 2, 4)),
        edges=np.sort(draw(arrays(np.int16, (9, 3), -9000, 9000))),
        n_fixed_groups=n_fixed_groups,
        n_selected_groups=draw(st.integers(min(n_sparse_groups, 1), n_sparse_groups)),
        encodes_largest=n_sparse_groups > 0 and draw(st.booleans()),
        local_energy_weight=draw(st.integers(0, 16)),
        window_energy_weight=draw(st.integers(0, 16)),
        energy_floor=draw(st.sampled_from([0, 50, 32767])),
    )


@st.composite
def tables(draw, shape, n_codes, clustered=False):
    n_outputs, n_rows = (1, 7) if clustered else (draw(st.integers(1, 16)), n_codes)
    cells = draw(arrays(np.int32, shape, NO_TABLE, 2))
    cells.flat[0] = 0
    return Tables(
        cells=cells,
        entries=draw(arrays(np.int8, (3, n_rows, n_outputs), -128, 127)),
        scale=draw(arrays(float, n_outputs, 0.1, 1)),
        bias=draw(arrays(float, n_outputs, -3, 3)),
        clusters=draw(arrays(np.uint16, n_codes, 0, 6)) if clustered else None,
        appearance=draw(arrays(np.int8, n_codes, -128, 127)) if clustered else None,
    )


@st.composite
def convolutional_predictors(draw):
    lengths, widths = st.integers(1, 3), st.sampled_from([32, 64, 96])
    layers = st.tuples(lengths, lengths, widths, lengths)
    blocks = draw(shapes(2, 7))
    return make_convolutional(
        draw(generators),
        output_stds=[3] * draw(st.sampled_from([1, 9, 32, 33])),
        blocks=blocks,
        border_blocks=draw(st.integers(0, (min(blocks) - 1) // 2)),
        side=draw(st.sampled_from([2, 3, 4, 5])),
        fft=draw(st.booleans()),
        colour=draw(st.booleans()),
        width=draw(widths),
        hidden_layers=draw(st.lists(layers, max_size=3)),
    )
