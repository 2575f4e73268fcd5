"""A model: an ordered list of stages, and the settings that they share."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated

import numpy as np

from .._utils.parallel import count_workers
from .._utils.validation import MAX_VALUE, check_number, describe_error, require
from .options import SearchOptions
from .predictor import Predictor
from .schema import Array, Range, Record
from .serialization import read_record, write_record
from .stages import (
    CalibrationStage,
    Classifier,
    DuplicateSuppressionStage,
    Overlap,
    ScoringStage,
    SlidingWindowStage,
    Stage,
)
from .views import VIEW_YAWS, ViewSelection

BUNDLED_MODELS = ("default", "paper-frontal", "paper-profile")
MIN_FACE_SIZE = 12
MAX_LEVELS = 16
MAX_STAGES = 48


class FaceModel(Record):
    """A trained detector, as returned by `fit_model` and `load_model`.

    Models are immutable, thread-safe and picklable.

    Attributes
    ----------
    views : tuple of str
        The views that it detects, out of "frontal", "half" and "profile".
    colour : bool
        Whether it uses chroma. Every model accepts greyscale images too.
    aspect : float
        The width of its boxes divided by their height.
    min_size, max_size, max_tilt : float
        Its defaults for `detect_faces`.
    prior : float
        The expected objects per megapixel, for which scores are log-odds.
    label : str
        The name of the class that it detects, which exports use.
    summary : str
        Its results on the validation split of `fit_model`.

    Notes
    -----
    The other attributes are described in :doc:`/model_format`, and may change.
    """

    stages: tuple[Stage, ...]
    yaws: Annotated[np.ndarray, Array(np.int32, 1)]
    yaw_tolerance: Annotated[float, Range(0, 180)] = 40.0
    aspect: Annotated[float, Range(1 / 8, 8)]
    min_size: Annotated[float, Range(MIN_FACE_SIZE)]
    max_size: Annotated[float, Range(MIN_FACE_SIZE, math.inf)]
    max_tilt: Annotated[float, Range(0, 180)]
    threshold_relaxation: Annotated[float, Range(0, 1000)] = 1.0
    max_relaxation_ratio: Annotated[float, Range(1, 1000)] = 4.0
    prior: Annotated[float, Range(1 / MAX_VALUE)]
    label: str = "face"
    summary: str = ""

    def validate(self) -> None:
        check_number("max_size", self.max_size, self.min_size)
        require(
            set(np.abs(self.yaws)) <= set(VIEW_YAWS.values())
            and len(set(self.yaws)) == len(self.yaws),
            f"`yaws` must be distinct, and of the magnitudes {(*VIEW_YAWS.values(),)}",
        )
        self._check_stages()
        check_number("len(levels)", len(self.levels), 1, MAX_LEVELS)
        require(
            self._is_similar_view[self.sliding_window.views].any(axis=0).all(),
            "the sliding window must have an output for each view, or a similar one",
        )

    def _check_stages(self) -> None:
        check_number("len(stages)", len(self.stages), 1, MAX_STAGES)
        available: set[str] = set()
        for index, stage in enumerate(self.stages):
            successor = next(iter(self.stages[index + 1 :]), None)
            try:
                require(
                    isinstance(stage, SlidingWindowStage) == (index == 0),
                    "the first stage, and no other, must be a SlidingWindowStage",
                )
                require(
                    not stage.is_attribute or not successor or successor.is_attribute,
                    "it must follow all stages that select candidates",
                )
                require(
                    not getattr(stage, "prunes_by_score_bound", False)
                    or successor is self._calibration is not None,
                    "`prunes_by_score_bound` requires a CalibrationStage to come next",
                )
                stage.check_context(len(self.yaws), available)
            except ValueError as error:
                name = type(stage).__name__
                raise ValueError(f"stages[{index}] is a {name}: {error}") from None
            available |= stage.provides

    def find_stages[Kind: Stage](self, stage_type: type[Kind]) -> list[Kind]:
        """Return the stages that are instances of `stage_type`."""
        return [stage for stage in self.stages if isinstance(stage, stage_type)]

    def replace_stage(self, old: Stage, new: Stage) -> FaceModel:
        """Return a copy of the model that has the stage `new` instead of `old`."""
        stages = tuple(new if stage is old else stage for stage in self.stages)
        return replace(self, stages=stages)

    @cached_property
    def sliding_window(self) -> SlidingWindowStage:
        return self.find_stages(SlidingWindowStage)[0]

    @property
    def classifier(self) -> Classifier:
        """The classifier that computes `Face.log_ratio`."""
        return self.find_stages(ScoringStage)[-1].classifier

    @cached_property
    def _calibration(self) -> CalibrationStage | None:
        return next(reversed(self.find_stages(CalibrationStage)), None)

    @property
    def levels(self) -> tuple[Predictor, ...]:
        """The predictors of the sliding window, the cascade and the classifier."""
        stages = [stage for stage in self.stages if stage.is_pointwise]
        stages += self.find_stages(ScoringStage)[-1:]
        return tuple(predictor for stage in stages for predictor in stage.predictors)

    @cached_property
    def colour(self) -> bool:
        return any(p.colour for stage in self.stages for p in stage.predictors)

    @cached_property
    def view_names(self) -> list[str]:
        """The name of each of `yaws`."""
        names = {yaw: name for name, yaw in VIEW_YAWS.items()}
        return [names[abs(yaw)] for yaw in self.yaws.tolist()]

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(name for name in VIEW_YAWS if name in self.view_names)

    @cached_property
    def _is_similar_view(self) -> np.ndarray:
        return np.abs(self.yaws[:, None] - self.yaws) <= self.yaw_tolerance

    @cached_property
    def _all_views(self) -> ViewSelection:
        return self._select_views(self.views)

    def _select_views(self, views: str | Iterable[str]) -> ViewSelection:
        is_collection = np.iterable(views) and not isinstance(views, str)
        names = list(views) if is_collection else [views]
        require(
            names and all(isinstance(n, str) and n in self.views for n in names),
            f"`views` must be one or several of {self.views}, not {views!r}",
        )
        selected = np.array([name in names for name in self.view_names])
        # A view that has no output of its own is detected by those of similar views.
        output_views, has_no_output = self.sliding_window.views, selected.copy()
        has_no_output[output_views] = False
        is_needed = selected | (self._is_similar_view @ has_no_output)
        return ViewSelection(
            selected=selected,
            plausible=self._is_similar_view @ selected,
            unrestricted=np.ones(len(selected), bool),
            sliding_window_outputs=np.flatnonzero(is_needed[output_views]).astype("i4"),
        )

    def make_options(
        self,
        threshold: float = -math.inf,
        *,
        views: str | Iterable[str] | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        max_tilt: float | None = None,
        exhaustive: bool = False,
        workers: int | None = 1,
        cascade_margin: float = 0.0,
        duplicate_overlap: Overlap | None = None,
    ) -> SearchOptions:
        """Validate the arguments of a search, and replace None by the defaults."""
        check_number("threshold", threshold)
        if min_size is not None:
            check_number("min_size", min_size, MIN_FACE_SIZE)
        if max_size is not None:
            check_number("max_size", max_size, min_size or MIN_FACE_SIZE)
        if max_tilt is not None:
            check_number("max_tilt", max_tilt, 0, 180)
        calibration = self._calibration
        reports_undersized = (
            min_size is None
            and calibration
            and calibration.undersize_weight is not None
        )
        min_size = float(min_size or min(self.min_size, max_size or math.inf))
        if max_size is None:
            max_size = self.max_size if self.max_size >= min_size else math.inf
        return SearchOptions(
            threshold=threshold,
            views=self._all_views if views is None else self._select_views(views),
            min_size=min_size,
            min_reported_size=MIN_FACE_SIZE if reports_undersized else min_size,
            max_size=float(max_size),
            max_tilt=float(self.max_tilt if max_tilt is None else max_tilt),
            exhaustive=bool(exhaustive),
            workers=count_workers(workers),
            cascade_margin=cascade_margin,
            duplicate_overlap=duplicate_overlap,
            yaws=self.yaws,
            aspect=self.aspect,
            relaxation_weight=self.threshold_relaxation,
            max_relaxation_ratio=self.max_relaxation_ratio,
            bypasses_cascade=bool(
                exhaustive and self.sliding_window.cascade_is_optional
            ),
            calibration=calibration,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `load_model` reads.

        Parameters
        ----------
        path : path-like
            Used as given; ``.npz`` is the usual suffix. An existing file is replaced
            atomically.
        """
        write_record(path, self)

    def __repr__(self) -> str:
        return (
            f"<FaceModel: {len(self.levels)} levels, views {'/'.join(self.views)}, "
            f"aspect {self.aspect:.3g}, from {self.min_size:.3g} px, "
            f"tilt to {self.max_tilt:g} degrees, prior {self.prior:.3g} per megapixel>"
        )


def _read_model(path: str | os.PathLike[str]) -> FaceModel:
    with open(path, "rb") as file:
        try:
            model = read_record(file, FaceModel)
            *_, last = (stage for stage in model.stages if not stage.is_attribute)
            require(
                isinstance(last, DuplicateSuppressionStage),
                "its `stages` do not end with a DuplicateSuppressionStage",
            )
        # zipfile, zlib and NumPy report corrupt data with many types of exception.
        except Exception as error:
            message = (
                f"{os.fspath(path)} is not a usable model: {describe_error(error)}"
            )
            raise ValueError(message) from error
    return model


@cache
def _load_bundled_model(name: str) -> FaceModel:
    return _read_model(Path(__file__).parents[1] / "models" / f"{name}.npz")


def load_model(name_or_path: str | os.PathLike[str]) -> FaceModel:
    """Load a bundled model, or one written by `FaceModel.save`.

    Parameters
    ----------
    name_or_path : str or path-like
        "default", "paper-frontal", "paper-profile", or a file.

    Returns
    -------
    FaceModel

    Raises
    ------
    ValueError
        If the file is corrupt, not a model, too large or from a newer release. Every
        array is validated, and no code from the file is run.

    Examples
    --------
    >>> load_model("default").views
    ('frontal', 'half', 'profile')
    """
    expected = f"a model file or one of {', '.join(map(repr, BUNDLED_MODELS))}"
    if not isinstance(name_or_path, str | os.PathLike):
        raise TypeError(f"`name_or_path` must be {expected}, not {name_or_path!r}")
    if name_or_path in BUNDLED_MODELS:
        return _load_bundled_model(name_or_path)
    if not os.path.exists(name_or_path):
        raise FileNotFoundError(f"{os.fspath(name_or_path)!r} is not {expected}")
    return _read_model(name_or_path)


def as_model(model: FaceModel | str) -> FaceModel:
    """Validate the `model` argument of a public function, and return the model."""
    if isinstance(model, FaceModel):
        return model
    if isinstance(model, str) and model in BUNDLED_MODELS:
        return _load_bundled_model(model)
    error_type = ValueError if isinstance(model, str) else TypeError
    raise error_type(
        f"`model` must be a FaceModel or one of {', '.join(map(repr, BUNDLED_MODELS))}"
        f", not {model!r}; open a model file with load_model(path)"
    )
