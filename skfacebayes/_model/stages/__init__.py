"""The kinds of stage. Importing a subclass of `Stage` registers its kind."""

# ruff: noqa: F401

from .base import Stage
from .box_regression import BoxRegressionStage
from .calibration import CalibrationStage
from .cascade import BoxLimitStage, CascadeStage
from .landmarks import LandmarkStage
from .nms import DuplicateSuppressionStage, NmsStage, Overlap
from .scoring import Classifier, ClassifierTerm, RescoringStage, ScoringStage
from .sliding_window import SlidingWindowStage, WindowSpacing
