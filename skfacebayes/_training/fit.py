"""Training a model, from the caller's examples to calibrated scores."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .._model.model import FaceModel
from .._utils.parallel import count_workers
from .._utils.validation import check_number, require
from .calibration import DEFAULT_PRIOR, calibrate_model
from .context import TrainingContext, sample_systematically
from .counting import CountingConfig
from .dataset import Dataset
from .loading import ImageCache, load_faces, load_nonfaces
from .preprocessing import build_dataset, measure_objects
from .progress import Progress
from .recipes import RECIPES
from .stages import Recipe, fit_stages
from .synthetic import add_synthetic_images, generate_backgrounds
from .variations import vary_backgrounds, vary_faces


def fit_model(
    faces: Iterable[Any],
    nonfaces: Iterable[Any] = (),
    *,
    recipe: str = "default",
    box: Sequence[float] | None = None,
    views: str | Iterable[str] | None = None,
    groups: Iterable[Hashable] | None = None,
    prior: float | None = None,
    label: str | None = None,
    mirror: bool = True,
    channel_axis: int | None = -1,
    rng: int | np.random.Generator | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
) -> FaceModel:
    """Train a detector for faces or any other rigid object.

    The examples are read once, into a temporary file, so they need not fit in memory.
    A validation split determines the thresholds, the calibration and the figures in
    the model's `summary`. The model uses colour if most objects and most scenes have
    it, and regresses any landmarks that the annotations have. See :doc:`/training`.

    Parameters
    ----------
    faces : iterable of Annotation, or stack or iterable of images
        At least 20 objects, at most four times as long as wide: in photographs, as
        `read_boxes` returns them, or as aligned crops. Outside its boxes, a photograph
        counts as non-faces. A tuple ``(image, boxes)`` stands for an `Annotation`.
    nonfaces : stack or iterable of images, optional
        Scenes of any size without the object, or patches the size of the crops. An
        item may also be an `Annotation` or a tuple ``(image, boxes)``, whose boxes are
        excluded. Crops need non-faces, and annotated photographs do not.
    recipe : {"default", "paper-frontal", "paper-profile"}, optional
        The discriminatively trained model, or one of the paper's two counted ones.
    box : (min_row, min_col, max_row, max_col), optional
        Where the object lies in each crop, if the crops are padded with context.
    views : {"frontal", "half", "profile"} or iterable of them, optional
        The view of each item of `faces` that has no yaws of its own; such turned faces
        must look right. By default all are frontal.
    groups : iterable, optional
        A label for each item of `faces`, such as its person. No group is divided
        between the splits. By default each photograph is a group, if there are 12.
    prior : float, optional
        Objects expected per megapixel searched, for which scores are log-odds. The
        default is 4, or about one in a 640x480 image.
    label : str, optional
        The name of the class, which exports use. By default it is the one label that
        the annotations have, or else "face".
    mirror : bool, optional
        Whether an object's mirror image is an example too.
    channel_axis : int or None, optional
        The axis of the channels in arrays. A 2-D image is always greyscale.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same model, for any `workers`.
    workers : int, optional
        The number of threads; by default, as many as the process may use.
    progress : bool, optional
        Whether to show progress and the summary; by default, only on a terminal.
    checkpoints : path-like, optional
        A directory that stores each finished stage. A later call with the same data,
        settings and `rng` seed resumes from there, and returns the same model.

    Returns
    -------
    FaceModel

    Examples
    --------
    >>> from skimage import data
    >>> crops = data.lfw_subset()
    >>> model = fit_model(crops[:100], crops[100:], rng=0)
    >>> model.views
    ('frontal',)
    """
    require(
        isinstance(recipe, str) and recipe in RECIPES,
        f"`recipe` must be one of {tuple(RECIPES)}, not {recipe!r}",
    )
    require(
        label is None or (isinstance(label, str) and label.strip()),
        f"`label` must be a non-empty string, not {label!r}",
    )
    prior = DEFAULT_PRIOR if prior is None else prior
    check_number("prior", prior, 1e-6, 1e6)
    workers = count_workers(workers)
    if directory := None if checkpoints is None else Path(checkpoints):
        require(rng is not None, "`checkpoints` requires a seed as `rng`")
        directory.mkdir(parents=True, exist_ok=True)
    # Training spawns generators, which the caller's own may not support.
    rng = np.random.default_rng(np.random.default_rng(rng).integers(2**63))

    # BLAS threads would oversubscribe the processors, and change the rounding.
    with (
        threadpool_limits(1),
        tempfile.TemporaryFile() as file,
        closing(Progress(progress)) as bars,
    ):
        bars.start_step("reading")
        cache = ImageCache(file)
        positives = load_faces(cache, faces, box, channel_axis, workers)
        height, width = measure_objects(positives)
        negatives = load_nonfaces(cache, nonfaces, height * width, channel_axis)
        synthetic = generate_backgrounds(cache, positives + negatives, rng)
        dataset = build_dataset(
            cache, positives, negatives, views=views, groups=groups, rng=rng
        )
        dataset = add_synthetic_images(dataset, synthetic)
        labels = {entry.annotation.label for entry in positives} - {None}
        label = label or (labels.pop() if len(labels) == 1 else "face")

        config = RECIPES[recipe](dataset)
        context = _make_context(config, dataset, bool(mirror), rng, workers, bars)
        model = fit_stages(config, context, directory, prior=float(prior), label=label)
        model = calibrate_model(model, context, config.score_offset)
        bars.write_summary(model.summary)
    return model


def _list_view_yaws(yaws: np.ndarray, mirror: bool) -> np.ndarray:
    """Return the distinct yaws: the non-negative ones, then the negative ones."""
    known = yaws[~np.isnan(yaws)]
    views = np.unique(np.append(known, -known) if mirror else known).astype(np.int32)
    return np.append(views[views >= 0], views[views < 0][::-1])


def _make_context(
    recipe: Recipe,
    dataset: Dataset,
    mirror: bool,
    rng: np.random.Generator,
    workers: int,
    progress: Progress,
) -> TrainingContext:
    faces, backgrounds = dataset.faces, dataset.backgrounds
    for config in recipe.stages:
        if isinstance(config, CountingConfig):
            progress.start_step("variations")
            backgrounds = vary_backgrounds(backgrounds, rng, workers)
            n = config.n_cascade_variations
            faces = faces.take(sample_systematically(np.ones(len(faces)), n, rng))
            faces = vary_faces(config.assign_view(faces), backgrounds, rng, workers)
    return TrainingContext(
        dataset=dataset,
        faces=faces,
        backgrounds=backgrounds,
        yaws=_list_view_yaws(faces.yaws, mirror),
        min_size=recipe.settings["min_size"],
        mirror=mirror,
        rng=rng,
        workers=workers,
        progress=progress,
    )
