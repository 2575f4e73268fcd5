"""Reference implementations of the kernels, and comparisons that tests share."""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage as ndi

FACE_WINDOW = 68, 174, 168, 274  # the square window on the astronaut's face


def compute_iou(a, b):
    rows = max(min(a[2], b[2]) - max(a[0], b[0]), 0)
    cols = max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return rows * cols / (areas - rows * cols)


def assert_same_faces(actual, expected):
    """Apply the manual's tolerance for another dtype, range or lossy encoding."""
    assert len(actual) == len(expected) > 0
    for face, reference in zip(actual, expected, strict=True):
        assert compute_iou(face.bbox, reference.bbox) > 0.8
        assert abs(face.score - reference.score) < 0.25 * reference.score + 1


def compute_offsets(n, border):
    """Return `n` centred offsets, of which the outer `border` have a step of 2."""
    offsets = np.cumsum([0] + [2] * border + [1] * (n - 1 - 2 * border) + [2] * border)
    return offsets - offsets[-1] / 2


def compute_points(box, face_height, shape, border=0):
    """Return the image rows and columns of a window's samples."""
    row, col, size, tilt, stretch = box[["row", "col", "size", "tilt", "stretch"]]
    offsets = (compute_offsets(n, border) for n in shape)
    down, right = np.meshgrid(*offsets, indexing="ij")
    down, right = down * size / face_height, right * stretch * size / face_height
    rows = row + down * np.cos(tilt) - right * np.sin(tilt)
    cols = col + down * np.sin(tilt) + right * np.cos(tilt)
    return np.array([rows, cols])


def sample(image, points, order=1):
    """Interpolate `image`, whose pixel edges are at integer coordinates."""
    return ndi.map_coordinates(
        image.astype(float), points - 0.5, order=order, mode="nearest"
    )


def project(pixels, basis, stride=1):
    """Return coefficients by row, column and filter."""
    subregions = sliding_window_view(pixels.astype(float), basis.shape[1:])
    return np.einsum("rcij,kij->rck", subregions[::stride, ::stride], basis)


def encode(coder, coefficients):
    """Encode one window's integer coefficients, given by subregion and filter."""
    energies = np.minimum(np.abs(coefficients).sum(axis=1), 32767)
    window_term = int(energies.mean()) * coder.window_energy_weight // 16
    local_terms = energies * coder.local_energy_weight // 16
    contrasts = np.minimum(local_terms + window_term + coder.energy_floor, 32767)
    groups, n_bins = coder.groups.tolist(), coder.n_bins.tolist()
    fixed = range(coder.n_fixed_groups)
    sparse = range(coder.n_fixed_groups, groups[-1] + 1)
    n_largest = coder.n_selected_groups if coder.encodes_largest else 1

    code_offsets, n_codes = {}, 0
    selections = list(itertools.combinations(sparse, coder.n_selected_groups))
    for selected in reversed(selections):
        code_offsets[selected] = n_codes
        is_coded = np.isin(groups, (*fixed, *selected))
        n_codes += math.prod(itertools.compress(n_bins, is_coded)) * n_largest
    assert n_codes == coder.n_codes

    codes = np.zeros((len(coder.members), len(coefficients)), int)
    for part, subregion in np.ndindex(codes.shape):
        members = coder.members[part]
        values = coefficients[subregion, members]
        response = np.bincount(groups, values**2.0)
        ranked = sorted(sparse, key=(-response).__getitem__)[: coder.n_selected_groups]
        selected, code = tuple(sorted(ranked)), 0
        for k, value, n, group in zip(members, values, n_bins, groups, strict=True):
            if group in (*fixed, *selected):
                edges = coder.edges[k, : n - 1].astype(int) * contrasts[subregion]
                code = code * n + np.count_nonzero(value > edges // 65536)
        if coder.encodes_largest:
            code = code * n_largest + selected.index(ranked[0])
        codes[part, subregion] = code_offsets[selected] + code
    return codes


def downsample(pixels):
    """Average blocks of 2x2 pixels, which may have channels."""
    padding = [(0, n % 2 * (axis < 2)) for axis, n in enumerate(pixels.shape)]
    even = np.pad(pixels, padding, "edge").astype(int)
    return (sum(even[row::2, col::2] for row, col in np.ndindex(2, 2)) + 2) // 4


def sum_cells(pixels, top=0, left=0):
    """Sum 4x4 cells by row, channel and column, for pixels that start inside one."""
    rows, cols = np.indices(pixels.shape[:2]) + np.reshape([top, left], (2, 1, 1))
    sums = np.zeros((rows.max() // 4 + 1, cols.max() // 4 + 1, 3))
    np.add.at(sums, (rows // 4, cols // 4), pixels[..., :3])
    return sums.swapaxes(1, 2)


def apply_softsign(values, knee):
    """Return values in the range of chroma bytes, unrounded."""
    return np.clip(120 + 120 * values / (np.abs(values) + knee), 0, 239)


def compute_chroma(sums):
    red, green, blue = sums.swapaxes(0, 1).astype(float)
    grey = (77 * red + 150 * green + 29 * blue) / 256
    knee = 0.22 * (grey.clip(0) + 256)
    return np.dstack([apply_softsign(channel - grey, knee) for channel in (blue, red)])


def convolve(inputs, weights, stride):
    """Apply `weights` of shape (rows, cols, n_inputs, n_outputs) to one window."""
    rows, cols = weights.shape[:2]
    return np.array(
        [
            [
                np.tensordot(inputs[row : row + rows, col : col + cols], weights, 3)
                for col in range(0, inputs.shape[1] - cols + 1, stride)
            ]
            for row in range(0, inputs.shape[0] - rows + 1, stride)
        ]
    )


def compute_preactivations(predictor, codes):
    """Return one window's sums of table rows, then each layer's unclipped outputs."""
    rows = [table[part] for table, part in zip(predictor.entries, codes, strict=True)]
    results = [np.sum(rows, axis=0, dtype=int)]
    for layer in predictor.layers:
        inputs = np.floor(results[-1] + np.float32(0.5)).clip(0, 127).astype(int)
        sums = convolve(inputs, layer.weights, layer.stride) + layer.bias
        results.append(sums.astype(np.float32) * layer.gain)
    return results
