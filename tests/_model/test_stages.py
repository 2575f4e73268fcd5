from dataclasses import replace
from typing import Annotated

import numpy as np
import pytest
from tiny_model import make_tiny_model

import skfacebayes as sfb
from skfacebayes._model.schema import Range
from skfacebayes._model.stages import Stage

MODEL = make_tiny_model()


def test_a_new_kind_of_stage_needs_only_its_class(monkeypatch, tmp_path, portrait):
    monkeypatch.setattr(Stage, "kinds", dict(Stage.kinds))

    class RowLimitStage(Stage, kind="row_limit"):
        max_row: Annotated[float, Range(0)]

        def run(self, candidates, pyramid, options):
            return candidates.compress(candidates["box"]["row"] < self.max_row)

    *selecting, suppression = MODEL.stages[:-2]
    stages = *selecting, RowLimitStage(max_row=100.5), suppression
    replace(MODEL, stages=stages).save(tmp_path / "model.npz")
    all_rows, limited_rows = (
        [face.centroid[0] for face in sfb.detect_faces(portrait, model=model)]
        for model in (MODEL, sfb.load_model(tmp_path / "model.npz"))
    )
    assert max(limited_rows) < 100 < max(all_rows)
    with pytest.raises(ValueError, match="`max_row` must be a number from 0"):
        RowLimitStage(max_row=-1)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([1], r"stages\[0\] is a CascadeStage: the first stage"),
        ([0, 0], r"stages\[1\] is a SlidingWindowStage: the first stage"),
        ([0, 8], r"stages\[1\] is a CalibrationStage: .* computes `log_ratio`"),
        (
            [0, 7, 10],
            r"stages\[1\] is a ScoringStage: .* CalibrationStage to come next",
        ),
        ([0, 9], r"stages\[1\] is a RescoringStage: .* computes `score`"),
        ([0, 10], r"stages\[1\] is a DuplicateSuppressionStage: .* computes `score`"),
        ([0, 7, 8, 11, 10], r"stages\[3\] is a LandmarkStage: it must follow all"),
    ],
)
def test_an_invalid_order_is_refused(indices, message):
    with pytest.raises(ValueError, match=message):
        replace(MODEL, stages=tuple(MODEL.stages[index] for index in indices))


def test_nms_by_log_ratio_must_follow_scoring():
    nms = MODEL.stages[3]
    with pytest.raises(ValueError, match=r"stages\[3\] .* computes `log_ratio`"):
        MODEL.replace_stage(nms, replace(nms, rank_by="log_ratio"))


def test_a_cascade_stage_must_have_an_output_for_each_view():
    stage = MODEL.stages[1]
    with pytest.raises(ValueError, match=r"stages\[1\] .* must have 5 outputs"):
        MODEL.replace_stage(stage, replace(stage, corrects_box=False))


@pytest.mark.parametrize("model", ["default", "paper-frontal", MODEL])
def test_an_image_smaller_than_any_window_has_no_candidates(model):
    assert sfb.detect_faces(np.eye(5), -np.inf, model=model) == []
