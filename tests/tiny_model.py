"""Random predictors, and a tiny model that has every kind of stage.

    python tests/tiny_model.py

writes that model and its detections as the fixture of the current format. Once a
release has saved the format, its fixture never changes.
"""

import json
import math
from pathlib import Path

import numpy as np
import skimage as ski
from scipy import fft

import skfacebayes as sfb
from skfacebayes._model.additive import NO_TABLE, AdditivePredictor, Tables
from skfacebayes._model.coder import Coder
from skfacebayes._model.convolutional import (
    N_BRIGHTNESS_CODES,
    ConvolutionalPredictor,
    Layer,
)
from skfacebayes._model.serialization import FORMAT_VERSION
from skfacebayes._model.stages import (
    BoxLimitStage,
    BoxRegressionStage,
    CalibrationStage,
    CascadeStage,
    Classifier,
    ClassifierTerm,
    DuplicateSuppressionStage,
    LandmarkStage,
    NmsStage,
    Overlap,
    RescoringStage,
    ScoringStage,
    SlidingWindowStage,
    WindowSpacing,
)

DATA = Path(__file__).parent / "data"
YAWS = np.array([0, 40, -40, 80, -80], np.int32)


def make_coder(rng, **changes):
    """Code four coefficients in two parts of 16 codes."""
    fields = {
        "members": np.array([[0, 1], [2, 3]], np.int32),
        "groups": np.array([0, 1], np.int32),
        "n_bins": np.array([4, 4], np.int32),
        "edges": np.sort(rng.integers(-15000, 15000, (4, 3), np.int16)),
        "n_fixed_groups": 2,
        "n_selected_groups": 0,
        "encodes_largest": False,
        "local_energy_weight": 16,
        "window_energy_weight": 0,
        "energy_floor": 64,
    }
    return Coder(**fields | changes)


def make_cosine_filters(rng, side):
    """Return multiples of four filters of the DCT, then the constant one."""
    indices = [*rng.integers(1, side * side, 4), 0]
    spectra = np.eye(side * side)[indices] * rng.uniform(2, 4, (5, 1))
    return fft.idctn(spectra.reshape(5, side, side), axes=(1, 2), norm="ortho")


def make_integer_filters(rng, side):
    """Return four filters of small integers that sum to 0, then the constant one."""
    filters = rng.integers(-2, 3, (4, side, side))
    return [*(filters - filters[:, ::-1, ::-1]), np.ones((side, side))]


def make_layer(rng, shape, stride=1, std=60):
    """Return a layer whose outputs have about the deviation `std`."""
    scale = 50 * 18 * math.sqrt(math.prod(shape[:3]))
    return Layer(
        weights=rng.integers(-31, 32, shape, np.int8),
        stride=stride,
        bias=rng.normal(0, scale / 4, shape[3]).astype(np.int32),
        gain=(rng.uniform(0.5, 1.5, shape[3]) * std / scale).astype(np.float32),
    )


def make_convolutional(
    rng,
    output_stds,
    blocks=(3, 3),
    side=4,
    *,
    fft=False,
    colour=True,
    width=32,
    hidden_layers=(),
    border_blocks=0,
):
    """Return a predictor with an output for each of `output_stds`.

    Each of the `hidden_layers` is given as (rows, cols, n_channels, stride).
    """
    shape = sums = (*blocks, width)
    layers = []
    for rows, cols, n_channels, stride in hidden_layers:
        kernel = min(rows, shape[0]), min(cols, shape[1]), shape[2]
        layers.append(make_layer(rng, (*kernel, n_channels), stride))
        shape = layers[-1].compute_output_shape(shape)
    layers.append(
        make_layer(rng, (*shape, len(output_stds)), std=np.array(output_stds))
    )
    entries = rng.normal(10, 35, (5 if colour else 3, N_BRIGHTNESS_CODES, width))
    return ConvolutionalPredictor(
        rows=blocks[0] * side,
        cols=blocks[1] * side,
        face_height=0.8 * blocks[0] * side,
        stride=side,
        basis=np.array(
            (make_cosine_filters if fft else make_integer_filters)(rng, side),
            np.float32,
        ),
        fft=fft,
        colour=colour,
        coder=make_coder(rng, local_energy_weight=4, window_energy_weight=12),
        border_blocks=border_blocks,
        entries=entries.clip(-128, 127).astype(np.int8),
        layers=tuple(layers),
        mean_gradients=rng.normal(0, 0.003, sums).astype(np.float32),
    )


def make_additive(rng, n_outputs, positions=(6, 7), side=3, stride=1, *, colour=True):
    """Return a predictor that, with a stride of 1, can be a sliding window."""
    cells = rng.integers(NO_TABLE, 12, (4 if colour else 2, *positions), np.int32)
    cells.flat[0] = 0
    entries = rng.integers(0, 32, (12, 16, n_outputs), np.int8)
    bias = -0.02 * entries[cells[cells != NO_TABLE]].mean(axis=1).sum(axis=0)
    rows, cols = ((length - 1) * stride + side for length in positions)
    return AdditivePredictor(
        rows=rows,
        cols=cols,
        face_height=0.75 * rows,
        stride=stride,
        basis=np.array(make_integer_filters(rng, side)[:4], np.float32),
        fft=False,
        colour=colour,
        normalization="none",
        coder=make_coder(rng),
        tables=Tables(
            cells=cells, entries=entries, scale=np.full(n_outputs, 0.02), bias=bias
        ),
    )


def _make_counted(rng):
    """Return a predictor like those of the paper's classifier."""
    sparse = make_coder(
        rng, n_fixed_groups=0, n_selected_groups=1, encodes_largest=True
    )
    return AdditivePredictor(
        rows=12,
        cols=12,
        face_height=12,
        stride=2,
        basis=rng.normal(0, 1, (4, 4, 4)).astype(np.float32),
        fft=True,
        colour=False,
        normalization="halves",
        coder=sparse,
        tables=Tables(
            cells=rng.integers(0, 9, (2, 5, 5), np.int32),
            entries=rng.integers(-99, 99, (9, 3, 1), np.int8),
            scale=np.full(1, 0.002),
            bias=np.zeros(1),
            clusters=rng.integers(0, 3, sparse.n_codes, np.uint16),
            appearance=rng.integers(-9, 9, sparse.n_codes, np.int8),
        ),
    )


def _make_cascade_stage(predictor):
    return CascadeStage(
        predictor=predictor,
        threshold=0.5,
        carry=0.3,
        corrects_box=predictor.n_outputs > len(YAWS),
        max_correction=0.2,
        rejects_other_views=True,
    )


def _make_nms_stage(iou_threshold):
    return NmsStage(
        rank_by="cascade_score",
        overlap=Overlap(iou_threshold=iou_threshold, iom_threshold=1.0, max_tilt=45.0),
        temperature=2.0,
        averages_boxes=True,
    )


def make_tiny_model():
    """Return an untrained model, which detects faces everywhere."""
    rng = np.random.default_rng(0)
    stds, hidden = [1] * len(YAWS) + [0.05] * 4, [(2, 2, 32, 1)]
    sliding, first, second, third, counted, final, landmarks, boxes = (
        make_additive(rng, len(YAWS)),
        make_convolutional(rng, stds, (4, 3), side=3, hidden_layers=hidden),
        make_additive(rng, len(YAWS), side=4, stride=2),
        make_convolutional(rng, stds, colour=False, border_blocks=1),
        _make_counted(rng),
        make_convolutional(rng, [2], (4, 4), fft=True, hidden_layers=[(2, 2, 32, 2)]),
        make_convolutional(rng, [0.03] * 10, hidden_layers=hidden),
        make_convolutional(rng, [0.05] * 4, hidden_layers=hidden),
    )
    classifier = Classifier(
        terms=(
            ClassifierTerm(predictor=counted, threshold=-9.0),
            ClassifierTerm(predictor=final),
        )
    )
    stages = (
        SlidingWindowStage(
            predictor=sliding,
            spacing=WindowSpacing(
                scale_step=1.4,
                first_step=0.4,
                oblique_step=0.0,
                tilt_step=90,
                max_size_ratio=1.1,
                max_image_ratio=2.0,
            ),
            views=np.arange(len(YAWS), dtype=np.int32),
            threshold=1.0,
            tilt_penalty=0.0,
            peaks_only=True,
            cascade_is_optional=False,
        ),
        _make_cascade_stage(first),
        _make_cascade_stage(second),
        _make_nms_stage(0.5),
        _make_cascade_stage(third),
        _make_nms_stage(0.4),
        BoxLimitStage(size_tolerance=1.3, edge_margin=0.125),
        ScoringStage(classifier=classifier, prunes_by_score_bound=True),
        CalibrationStage(
            log_ratio_weight=1.0,
            cascade_weight=0.7,
            support_weight=0.3,
            size_weight=0.5,
            size_cap=48.0,
            undersize_weight=2.0,
            offset=-2.0,
        ),
        RescoringStage(
            classifier=classifier, zoom=1.2, confident_log_ratio=9.0, max_increase=0.5
        ),
        DuplicateSuppressionStage(
            overlap=Overlap(iou_threshold=0.25, iom_threshold=0.9, max_tilt=180.0)
        ),
        LandmarkStage(
            predictor=landmarks,
            mean_shape=np.array([[-0.2, -0.2], [-0.2, 0.2], [0.25, 0]]),
            n_iterations=2,
        ),
        BoxRegressionStage(predictor=boxes),
    )
    return sfb.FaceModel(
        stages=stages,
        yaws=YAWS,
        aspect=1.0,
        min_size=24.0,
        max_size=math.inf,
        max_tilt=45.0,
        threshold_relaxation=0.5,
        prior=1.0,
        summary="Random tables.",
    )


def compute_fingerprint(model):
    """Return every number of a model's best detections in one image."""
    faces = sfb.detect_faces(ski.data.astronaut()[:240, 100:380], -np.inf, model=model)
    rows = [
        [
            *f.centroid,
            *f.size,
            f.yaw,
            f.tilt,
            f.score,
            f.log_ratio,
            *np.ravel(f.landmarks),
            *(f.tight_box or ()),
        ]
        for f in faces[:8]
    ]
    return np.round(rows, 4).tolist()


if __name__ == "__main__":
    path = DATA / f"format_{FORMAT_VERSION}.npz"
    make_tiny_model().save(path)
    lines = ",\n".join(map(json.dumps, compute_fingerprint(sfb.load_model(path))))
    path.with_suffix(".json").write_text(f"[\n{lines}\n]\n")
