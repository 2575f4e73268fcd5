"""A recipe, and the training of each kind of stage that it lists."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._model.model import FaceModel
from .._model.predictor import Predictor
from .._model.stages import (
    BoxRegressionStage,
    CascadeStage,
    Classifier,
    ClassifierTerm,
    LandmarkStage,
    NmsStage,
    RescoringStage,
    ScoringStage,
    SlidingWindowStage,
    Stage,
    WindowSpacing,
)
from .._model.views import VIEW_YAWS
from .checkpoints import (
    Checkpoint,
    CheckpointStore,
    get_generator_state,
    set_generator_state,
)
from .context import TrainingContext
from .logistic import AdditiveConfig, train_additive, train_sliding_window
from .mining import mine_windows, search_backgrounds
from .optimizer import train_convolutional
from .tasks import (
    BoxRegressionTask,
    ClassificationTask,
    ConvolutionalConfig,
    LandmarkTask,
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The stages of a model in order, each as itself or as its training configuration.

    Attributes
    ----------
    stages : tuple of Stage or StageConfig
    settings : dict
        The other fields of the `FaceModel` that the data does not determine.
    mining_settings : dict
        The `settings` that differ while negatives are mined and thresholds chosen.
    score_offset : float
        Added to the calibrated log-odds, if new objects will be harder than those of
        the validation split.
    """

    stages: tuple[Stage | StageConfig, ...]
    settings: dict[str, Any]
    mining_settings: dict[str, Any] = field(default_factory=dict)
    score_offset: float = 0


@dataclass
class TrainingState:
    """The stages that have been trained so far."""

    mining_settings: dict[str, Any]  # all the fields of a model but `stages`
    stages: list[Stage] = field(default_factory=list)
    # The stages that produce the training windows of the next one.
    mining_stages: list[Stage] = field(default_factory=list)
    log_ratio_scale: float = 1

    def make_mining_model(self, *added: Stage) -> FaceModel:
        return FaceModel(stages=(*self.mining_stages, *added), **self.mining_settings)

    def make_checkpoint(self, rng: np.random.Generator) -> Checkpoint:
        return Checkpoint(
            stages=tuple(self.stages),
            mining_stages=tuple(self.mining_stages),
            log_ratio_scale=self.log_ratio_scale,
            generator_state=get_generator_state(rng),
        )

    def restore_checkpoint(
        self, checkpoint: Checkpoint, rng: np.random.Generator
    ) -> None:
        self.stages = list(checkpoint.stages)
        self.mining_stages = list(checkpoint.mining_stages)
        self.log_ratio_scale = checkpoint.log_ratio_scale
        set_generator_state(rng, checkpoint.generator_state)


class StageConfig(ABC):
    """The training configuration of one stage."""

    @abstractmethod
    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        """Return the stage. If it affects mining, add it to `state.mining_stages`."""


@dataclass(frozen=True, kw_only=True)
class _ThresholdConfig(StageConfig):
    pass_rate: float  # of the validation negatives, during mining
    threshold_margin: float = 0  # by which the model's threshold is lower than that

    def _set_threshold[Kind: (SlidingWindowStage, CascadeStage)](
        self, stage: Kind, scores: np.ndarray, state: TrainingState
    ) -> Kind:
        """Choose the threshold from the `scores` of negatives, if there are enough."""
        if len(scores) * self.pass_rate < 10:
            state.mining_stages.append(stage)
            return stage
        threshold = float(np.quantile(scores, 1 - self.pass_rate))
        state.mining_stages.append(replace(stage, threshold=threshold))
        return replace(stage, threshold=threshold - self.threshold_margin)


@dataclass(frozen=True, kw_only=True)
class SlidingWindowConfig(_ThresholdConfig):
    """The training of a `SlidingWindowStage`."""

    predictor: AdditiveConfig
    max_tables: int
    spacing: WindowSpacing
    peaks_only: bool = False
    cascade_is_optional: bool = False

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        # A half view needs no output if there are frontal and profile ones.
        yaws = context.yaws
        is_half = np.abs(yaws) == VIEW_YAWS["half"]
        is_covered = is_half & (0 in yaws) & np.isin(2 * yaws, yaws)
        views = np.flatnonzero(~is_covered).astype(np.int32)
        stage = SlidingWindowStage(
            predictor=train_sliding_window(
                context, self.predictor, yaws[views], self.max_tables
            ),
            spacing=self.spacing,
            views=views,
            threshold=None,
            tilt_penalty=1.0,
            peaks_only=self.peaks_only,
            cascade_is_optional=self.cascade_is_optional,
        )
        validation = context.dataset.validation_backgrounds
        boxes = context.sample_negatives(200_000, validation)
        relaxation = state.make_mining_model(stage).make_options().relaxation
        scores = stage.predictor.predict(validation.pyramid, boxes).max(axis=1)
        scores += relaxation.compute_offsets(boxes)
        return self._set_threshold(stage, scores, state)


@dataclass(frozen=True, kw_only=True)
class CascadeConfig(_ThresholdConfig):
    """The training of a `CascadeStage`. A convolutional one corrects boxes."""

    predictor: AdditiveConfig | ConvolutionalConfig
    carry: float = 0.5
    rejects_other_views: bool = False

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        model, config = state.make_mining_model(), self.predictor
        mined = mine_windows(context, model, config.n_negatives)
        context.progress.start_step(f"cascade {len(model.levels)}")
        predictor: Predictor
        if isinstance(config, ConvolutionalConfig):
            task = ClassificationTask(context, config, mined, is_final=False)
            predictor = train_convolutional(context, config, task)
        else:
            predictor = train_additive(context, config, mined.negatives)
        stage = CascadeStage(
            predictor=predictor,
            threshold=None,
            carry=self.carry,
            corrects_box=isinstance(config, ConvolutionalConfig),
            max_correction=1.0,
            rejects_other_views=self.rejects_other_views,
        )
        validation, options = (
            context.dataset.validation_backgrounds,
            model.make_options(),
        )
        negatives, _ = search_backgrounds(model, validation, context.workers)
        indices = context.rng.permutation(len(negatives))[:20_000]
        negatives = negatives.take(np.sort(indices))
        scores = stage.run(negatives, validation.pyramid, options)["cascade_score"]
        scores += options.relaxation.compute_offsets(negatives["box"])
        return self._set_threshold(stage, scores, state)


@dataclass(frozen=True, kw_only=True)
class RepeatedCascadeConfig(StageConfig):
    """The last cascade stage again, on the boxes that it corrected, with no threshold.

    Many false alarms are misaligned windows, which then merge with their face.
    """

    carry: float

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        *_, last = (s for s in state.stages if isinstance(s, CascadeStage))
        return replace(last, threshold=None, carry=self.carry)


@dataclass(frozen=True)
class NmsConfig(StageConfig):
    """An `NmsStage` that mining runs too, with its own IoU threshold."""

    stage: NmsStage
    mining_iou_threshold: float

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        overlap = replace(self.stage.overlap, iou_threshold=self.mining_iou_threshold)
        state.mining_stages.append(replace(self.stage, overlap=overlap))
        return self.stage


@dataclass(frozen=True, kw_only=True)
class ScoringConfig(StageConfig):
    """The training of a `ScoringStage` with one convolutional predictor."""

    predictor: ConvolutionalConfig
    prunes_by_score_bound: bool = False

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        config = self.predictor
        mined = mine_windows(context, state.make_mining_model(), config.n_negatives)
        context.progress.start_step("classifier")
        task = ClassificationTask(context, config, mined, is_final=True)
        term = ClassifierTerm(predictor=train_convolutional(context, config, task))
        return ScoringStage(
            classifier=Classifier(terms=(term,)),
            prunes_by_score_bound=self.prunes_by_score_bound,
        )


@dataclass(frozen=True, kw_only=True)
class RescoringConfig(StageConfig):
    """A `RescoringStage` with the classifier of the scoring stage."""

    zoom: float
    confident_log_ratio: float
    max_increase: float

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        *_, scoring = (s for s in state.stages if isinstance(s, ScoringStage))
        return RescoringStage(classifier=scoring.classifier, **vars(self))


@dataclass(frozen=True, kw_only=True)
class LandmarkConfig(StageConfig):
    """The training of a `LandmarkStage`."""

    predictor: ConvolutionalConfig
    n_iterations: int

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        context.progress.start_step("landmarks")
        task = LandmarkTask(context, self.predictor)
        return LandmarkStage(
            predictor=train_convolutional(context, self.predictor, task),
            mean_shape=context.dataset.mean_shape.view(float).reshape(-1, 2),
            n_iterations=self.n_iterations,
        )


@dataclass(frozen=True, kw_only=True)
class BoxRegressionConfig(StageConfig):
    """The training of a `BoxRegressionStage`."""

    predictor: ConvolutionalConfig

    def fit(self, context: TrainingContext, state: TrainingState) -> Stage:
        context.progress.start_step("tight boxes")
        task = BoxRegressionTask(context, self.predictor)
        predictor = train_convolutional(context, self.predictor, task)
        return BoxRegressionStage(predictor=predictor)


def fit_stages(
    recipe: Recipe,
    context: TrainingContext,
    checkpoint_directory: Path | None,
    **fields: Any,
) -> FaceModel:
    """Train the stages of `recipe` in order, and return a model with `fields`."""
    fields |= recipe.settings | {"yaws": context.yaws, "aspect": context.dataset.aspect}
    state, rng = TrainingState(fields | recipe.mining_settings), context.rng
    store = checkpoint_directory and CheckpointStore(
        checkpoint_directory,
        context.dataset,
        recipe.settings | recipe.mining_settings,
        context.mirror,
        get_generator_state(rng),
    )
    for item in recipe.stages:
        if store:
            store.add_to_key(item)
        if store and (checkpoint := store.load()):
            state.restore_checkpoint(checkpoint, rng)
        elif isinstance(item, Stage):
            state.stages.append(item)
        else:
            state.stages.append(item.fit(context, state))
            if store:
                store.save(state.make_checkpoint(rng))
    return FaceModel(stages=tuple(state.stages), **fields)
