"""Calibrating a model's scores to log-odds on the validation split."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from .._evaluation.metrics import compute_curve
from .._geometry.boxes import compute_iou
from .._geometry.rotated_boxes import WINDOW_GRID, to_axis_aligned
from .._model.model import FaceModel
from .._model.stages import CalibrationStage, DuplicateSuppressionStage
from .._model.stages.base import run_stages
from .._utils.validation import require
from .context import TrainingContext
from .dataset import FaceSet
from .mining import search_backgrounds

DEFAULT_PRIOR = 4.0
_MIN_IOU = 0.4
# Of positive trials. A small validation split is searched repeatedly, on random grids.
_MIN_TRIALS, _MAX_TRIALS = 400, 4000


def _score_faces(
    model: FaceModel, faces: FaceSet, rng: np.random.Generator
) -> np.ndarray:
    """Search a randomly offset grid around each face. Return its score, or -inf."""
    options = replace(model.make_options(), max_size=np.inf)
    stages = [s for s in model.stages if not isinstance(s, DuplicateSuppressionStage)]
    spacing = model.sliding_window.spacing
    scales = spacing.scale_step ** np.arange(-1, 2)
    tilts: np.ndarray = np.radians(spacing.list_tilts(options.max_tilt))
    face_height = model.sliding_window.predictor.face_height

    def score_face(face: np.ndarray, offsets: np.ndarray) -> float:
        down, right, scale_phase = offsets
        grids = np.zeros(len(scales), WINDOW_GRID)
        grids["box"] = face
        grids["rows"] = grids["cols"] = round(face_height / 2) + 2
        grids["image_rows"], grids["image_cols"] = faces.pyramid.shapes[face["image"]]
        centres, pitch = grids["box"], face["size"] / face_height
        centres["size"] *= scales * spacing.scale_step**scale_phase
        centres["row"] += down * pitch
        centres["col"] += right * pitch
        tilt_errors: np.ndarray = tilts - face["tilt"]
        centres["tilt"] = tilts[np.cos(tilt_errors).argmax()]
        min_size = min(options.min_size, float(face["size"]))
        min_reported_size = min(options.min_reported_size, min_size)
        search = replace(
            options, min_size=min_size, min_reported_size=min_reported_size
        )
        candidates = run_stages(stages, grids, faces.pyramid, search)
        iou = compute_iou(
            to_axis_aligned(candidates["box"], model.aspect),
            to_axis_aligned(face.reshape(1), model.aspect),
        )
        return candidates["score"][iou >= _MIN_IOU].max(initial=-np.inf)

    offsets = rng.uniform(-0.5, 0.5, (len(faces), 3))
    return np.array(list(map(score_face, faces.boxes, offsets, strict=True)))


def fit_log_odds(
    positives: np.ndarray, negatives: np.ndarray, positive_weight: float
) -> tuple[float, float]:
    """Return the slope and intercept of a weighted logistic regression on scores.

    Platt's smoothed labels keep the slope finite for separable scores. They add one
    wrong label to each class, and both must have the weight of a positive: with little
    background, all positives together weigh less than one negative.
    """
    scores = np.concatenate([positives, negatives])
    counts = n_positives, n_negatives = len(positives), len(negatives)
    positive_label = (n_positives + 1) / (n_positives + 2)
    negative_label = min(positive_weight, 1) / (n_negatives + 2)
    labels = np.repeat([positive_label, negative_label], counts)
    total_weight = positive_weight * n_positives + n_negatives
    weights = np.repeat([positive_weight, 1], counts) / total_weight
    mean, std = scores.mean(), scores.std() + 1e-9
    design = np.stack([(scores - mean) / std, np.ones(len(scores))], axis=1)

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ coefficients
        gradient = (weights * (special.expit(logits) - labels)) @ design
        return weights @ (np.logaddexp(0, logits) - labels * logits), gradient

    bounds = (0.01, None), (None, None)
    result = optimize.minimize(compute_loss, (1, 0), jac=True, bounds=bounds, tol=1e-12)
    slope, intercept = result.x
    return slope / std, intercept - slope * mean / std


def calibrate_model(
    model: FaceModel, context: TrainingContext, score_offset: float
) -> FaceModel:
    """Rescale the scores to log-odds under the model's prior, and add its summary."""
    context.progress.start_step("calibration")
    dataset, rng = context.dataset, context.rng
    faces, backgrounds = dataset.validation_faces, dataset.validation_backgrounds
    min_height = min(model.min_size, np.median(faces.heights))
    indices = np.flatnonzero(faces.heights >= min_height)
    n_trials = int(np.clip(len(indices), _MIN_TRIALS, _MAX_TRIALS))
    trials = faces.take(np.resize(rng.permutation(indices), n_trials))
    detector = replace(
        model, stages=tuple(s for s in model.stages if not s.is_attribute)
    )
    positives = _score_faces(detector, trials, rng)
    positives = positives[positives > -np.inf]
    negatives, _ = search_backgrounds(detector, backgrounds, context.workers)
    require(
        len(positives),
        "the model detects no object of the validation split; `faces` must be one "
        "class of object, framed consistently, and `nonfaces` must not contain it",
    )
    require(
        len(negatives),
        "the background of the validation split is too uniform to calibrate the "
        "score; add scenes with more detail to `nonfaces`",
    )
    weight = DEFAULT_PRIOR * backgrounds.megapixels / n_trials
    slope, intercept = fit_log_odds(positives, negatives["score"], weight)
    intercept += np.log(model.prior / DEFAULT_PRIOR) + score_offset

    real = backgrounds.take(~np.isin(backgrounds.images, dataset.synthetic_images))
    is_real = np.isin(negatives["box"]["image"], real.images)
    scores = (
        np.concatenate([positives, negatives["score"][is_real]]) * slope + intercept
    )
    curve = compute_curve(scores, np.arange(len(scores)) < len(positives), n_trials)
    rate, n_false_alarms = curve.at_threshold(0)
    summary = (
        f"Validation split: {min(len(indices), n_trials)} objects and "
        f"{real.megapixels:.2f} megapixels of background. At the default threshold: "
        f"{rate:.1%} found, {n_false_alarms} false alarms. At any threshold: "
        f"{curve.rates[-1]:.1%} found."
    )
    if dataset.synthetic_images:
        summary += " Synthetic images supplemented the background."
    (stage,) = model.find_stages(CalibrationStage)
    model = model.replace_stage(stage, stage.rescale(float(slope), float(intercept)))
    return replace(model, summary=summary)
