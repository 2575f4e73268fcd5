"""Fitting a predictor's basis and quantizer to the object (sections 4.7 to 4.9)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, special

from .._image.pyramid import Pyramid
from .._kernels import kernels
from .._model.additive import AdditivePredictor, Tables
from .._model.coder import MAX_ENERGY, Coder
from .._model.convolutional import N_BRIGHTNESS_CODES, ConvolutionalPredictor, Layer
from .._model.predictor import Predictor
from .._model.projection import Normalization, normalize_halves

_FFT_GAIN = 8  # keeps the coefficients of a 16x16 subregion in 16 bits, with fractions


def make_coder(members: Any, n_bins: Any, groups: Any = None, **fields: Any) -> Coder:
    """Return a coder whose edges are yet to be fitted.

    Without `groups`, every member is coded. By default the contrast is constant, so
    the edges are absolute.
    """
    defaults: dict[str, Any] = {
        "n_fixed_groups": len(n_bins),
        "n_selected_groups": 0,
        "encodes_largest": False,
        "local_energy_weight": 0,
        "window_energy_weight": 0,
        "energy_floor": MAX_ENERGY,
    }
    return Coder(
        members=np.array(members, np.int32),
        groups=np.array(groups or range(len(n_bins)), np.int32),
        n_bins=np.array(n_bins, np.int32),
        edges=np.zeros((np.max(members) + 1, max(n_bins) - 1), np.int16),
        **defaults | fields,
    )


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The hyperparameters of a predictor. `Predictor` documents most of them."""

    rows: int
    cols: int
    face_height: float
    subregion_side: int
    stride: int
    coder: Coder
    fft: bool = False
    colour: bool = False
    border_blocks: int = 0
    normalization: Normalization = "none"
    pooling: float = 1  # the positions along each axis that share a table
    edge_spread: float = 1  # moves the edges outward, in quantiles of a Gaussian
    edge_scale: float = 1  # multiplies the edges


def _compute_principal_components(
    windows: np.ndarray, architecture: Architecture
) -> np.ndarray:
    side, n = architecture.subregion_side, len(architecture.coder.edges)
    if architecture.normalization == "halves":
        windows = normalize_halves(windows)
    step = max(side // 3, 1)
    patches = sliding_window_view(windows, (side, side), (1, 2))[:, ::step, ::step]
    patches = patches.reshape(-1, side * side).astype(float)
    if architecture.coder.local_energy_weight:  # codes ignore brightness and contrast
        patches -= patches.mean(axis=1, keepdims=True)
        patches /= patches.std(axis=1, keepdims=True) + 2
    vectors = np.linalg.eigh(patches.T @ patches)[1].T[::-1][:n]
    largest = np.abs(vectors).argmax(axis=1)
    return vectors * np.sign(vectors[np.arange(n), largest])[:, None]


def _quantize_components(vectors: np.ndarray) -> np.ndarray:
    """Round filters so that each sums to 0 and no response overflows."""
    exact = vectors * (128 / np.abs(vectors).sum(axis=1).max())
    rounded = np.floor(exact)
    ranks = (rounded - exact).argsort(axis=1).argsort(axis=1)
    return rounded + (ranks < -rounded.sum(axis=1, keepdims=True))


def _make_integer_cosines(side: int, n: int) -> np.ndarray:
    """Return the `n` lowest AC filters of the DCT, rounded so that each sums to 0."""
    cosines = fft.dct(np.eye(side), norm="ortho", axis=0)
    orders = sorted(np.ndindex(side, side), key=lambda p: (np.hypot(*p), min(p)))[1:]
    vectors = np.array(
        [np.outer(cosines[i], cosines[j]).ravel() for i, j in orders[:n]]
    )
    for gain in np.arange(240 / np.abs(vectors).sum(axis=1).max(), 0, -0.25):
        rounded = np.rint(vectors * gain)
        if not rounded.sum(axis=1).any():
            break
    return rounded


def _fit_edges[Kind: Predictor](
    predictor: Kind, architecture: Architecture, coefficients: np.ndarray
) -> Kind:
    """Place the edges at quantiles of (n_windows, n_filters, n) `coefficients`."""
    coder = predictor.coder
    values = coefficients[:, : len(coder.edges)].swapaxes(1, 2)
    relative = values / coder.compute_contrasts(values)[..., None]
    edges = np.zeros_like(coder.edges)
    for k, n_bins, is_coded in coder.iter_members(values):
        if n_bins > 2 and is_coded.any():  # two bins encode the sign
            z_scores = special.ndtri(np.arange(1, n_bins) / n_bins)
            levels = special.ndtr(z_scores * architecture.edge_spread)
            quantiles = np.quantile(relative[is_coded, k], levels)
            quantiles *= architecture.edge_scale
            edges[k, : n_bins - 1] = quantiles.clip(-(2**15), 2**15 - 1)
    return replace(predictor, coder=replace(coder, edges=edges))


def _make_cells(architecture: Architecture) -> np.ndarray:
    """Return `Tables.cells`, in which neighbouring positions may share a table."""
    window = np.array([architecture.rows, architecture.cols])
    lengths = (window - architecture.subregion_side) // architecture.stride + 1
    counts = [max(round(n / architecture.pooling), 1) for n in lengths.tolist()]
    row, col = (
        (2 * np.arange(n) + 1) * count // (2 * n)
        for n, count in zip(lengths, counts, strict=True)
    )
    parts = np.arange(len(architecture.coder.members) + 2 * architecture.colour)
    cells = (parts[:, None, None] * counts[0] + row[:, None]) * counts[1] + col
    return cells.astype(np.int32)


def _sample_luma(
    architecture: Architecture, pyramid: Pyramid, boxes: np.ndarray
) -> np.ndarray:
    rows, cols = architecture.rows, architecture.cols
    border = architecture.border_blocks * architecture.stride
    sampler = kernels.WindowSampler(architecture.face_height, rows, cols, border)
    return sampler.sample(pyramid.kernel, boxes[: 2**21 // (rows * cols)])


def _make_fields(architecture: Architecture, filters: np.ndarray) -> dict[str, Any]:
    """Return the fields that all predictors have, except `fft`."""
    side = architecture.subregion_side
    basis = np.ascontiguousarray(filters.reshape(-1, side, side), np.float32)
    names = "rows", "cols", "face_height", "stride", "colour", "coder"
    return {name: getattr(architecture, name) for name in names} | {"basis": basis}


def initialize_additive(
    architecture: Architecture, pyramid: Pyramid, boxes: np.ndarray
) -> AdditivePredictor:
    """Return a predictor with empty tables, and codes that suit the faces `boxes`."""
    windows = _sample_luma(architecture, pyramid, boxes)
    vectors = _compute_principal_components(windows, architecture)
    filters = vectors * _FFT_GAIN if architecture.fft else _quantize_components(vectors)
    cells, n_codes = _make_cells(architecture), architecture.coder.n_codes
    predictor = AdditivePredictor(
        **_make_fields(architecture, filters),
        fft=architecture.fft,
        normalization=architecture.normalization,
        tables=Tables(
            cells=cells,
            entries=np.zeros((cells.max() + 1, 1, 1), np.int8),
            scale=np.ones(1),
            bias=np.zeros(1),
            clusters=np.zeros(n_codes, np.uint16),
            appearance=np.zeros(n_codes, np.int8),
        ),
    )
    coefficients = predictor.projector.project_windows(windows)
    coefficients = coefficients[..., predictor.subregions.ravel()]
    return _fit_edges(predictor, architecture, coefficients)


def make_zero_layer(shape: tuple[int, ...], stride: int = 1) -> Layer:
    """Return a layer with zero weights of `shape`."""
    return Layer(
        weights=np.zeros(shape, np.int8),
        stride=stride,
        bias=np.zeros(shape[-1], np.int32),
        gain=np.zeros(shape[-1], np.float32),
    )


def initialize_convolutional(
    architecture: Architecture, n_channels: int, pyramid: Pyramid, boxes: np.ndarray
) -> ConvolutionalPredictor:
    """Return a predictor as `initialize_additive` does, with rows of `n_channels`.

    It projects directly, which trains faster, until `convert_to_fft` is applied.
    """
    side, coder = architecture.subregion_side, architecture.coder
    filters = [_make_integer_cosines(side, len(coder.edges)), np.ones(side**2)]
    n_parts = len(coder.members) + (3 if architecture.colour else 1)
    n_codes = max(coder.n_codes, N_BRIGHTNESS_CODES)
    shape = architecture.rows // side, architecture.cols // side, n_channels
    predictor = ConvolutionalPredictor(
        **_make_fields(architecture, np.vstack(filters)),
        fft=False,
        border_blocks=architecture.border_blocks,
        entries=np.zeros((n_parts, n_codes, n_channels), np.int8),
        layers=(make_zero_layer((*shape, 1)),),
        mean_gradients=np.zeros(shape, np.float32),
    )
    windows = _sample_luma(architecture, pyramid, boxes)
    values = predictor.projector.project_windows(windows)[..., : predictor.n_blocks]
    # Symmetric samples centre the middle bin on 0.
    return _fit_edges(predictor, architecture, np.vstack([values, -values]))


def convert_to_fft(predictor: ConvolutionalPredictor) -> ConvolutionalPredictor:
    """Replace the rounded cosines by exact ones, which `scipy.fft` projects on."""
    spectra = fft.dctn(predictor.basis, axes=(1, 2), norm="ortho")
    spectra *= np.abs(spectra) == np.abs(spectra).max(axis=(1, 2), keepdims=True)
    basis = fft.idctn(spectra, axes=(1, 2), norm="ortho")
    return replace(predictor, fft=True, basis=basis)
