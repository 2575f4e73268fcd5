import naive
import numpy as np
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.testing import assert_allclose, assert_array_equal
from tiny_model import make_tiny_model

from skfacebayes._geometry.rotated_boxes import (
    apply_inverse_corrections,
    concatenate_records,
    get_centres,
    to_axis_aligned,
)
from skfacebayes._kernels import kernels
from skfacebayes._model.stages import CalibrationStage

MODEL = make_tiny_model()


def assert_records_close(actual, expected):
    assert_allclose(*map(structured_to_unstructured, (actual, expected)), atol=1e-9)


def test_candidates_and_window_grids_contain_a_rotated_box():
    box = kernels.ROTATED_BOX
    assert box.names == ("image", "row", "col", "size", "tilt", "stretch")
    assert kernels.CANDIDATE["box"] == kernels.WINDOW_GRID["box"] == box


@given(strategies.candidates(12), st.lists(st.integers(0, 12), max_size=3))
def test_strided_and_empty_records_are_concatenated(candidates, splits):
    boxes = candidates["box"]
    parts = np.split(boxes, sorted(splits))
    assert_array_equal(concatenate_records(parts, kernels.ROTATED_BOX), boxes)
    assert concatenate_records([], kernels.ROTATED_BOX).shape == (0,)


def test_wrong_and_non_contiguous_records_are_rejected():
    candidates = np.zeros(4, kernels.CANDIDATE)
    with pytest.raises(TypeError, match="48-byte"):
        kernels.assign_clusters(candidates, 1, 0.5, 1, 1)
    with pytest.raises(ValueError, match="contiguous"):
        kernels.sort_descending(candidates[::2], np.zeros(2))


@given(strategies.rotated_boxes(9), st.floats(0, 2), st.floats(1, 6))
def test_threshold_relaxation_grows_with_size_up_to_a_ratio(boxes, weight, max_ratio):
    offsets = kernels.ThresholdRelaxation(20, weight, max_ratio).compute_offsets(boxes)
    expected = weight * np.log(np.minimum(boxes["size"] / 20, max_ratio))
    assert_allclose(offsets, expected, atol=1e-12)


@given(
    strategies.candidates(30),
    strategies.arrays(float, (30, 3), -3, 3),
    strategies.arrays(float, (30, 4), -0.5, 0.5),
    st.floats(0, 1),
    st.booleans(),
    st.sampled_from([[0, 2], [1, 2], [1]]),
)
def test_a_cascade_stage_corrects_boxes_and_drops_failures(
    expected, scores, corrections, carry, corrects_box, views
):
    candidates, relaxation = expected.copy(), kernels.ThresholdRelaxation(20, 1, 4)
    if corrects_box:
        apply_inverse_corrections(candidates["box"], corrections.clip(-0.3, 0.3))
    kept = kernels.apply_cascade_stage(
        candidates,
        np.hstack([scores, corrections]),
        selected_views=np.isin(range(3), views),
        plausible_views=np.array([True, True, False]),
        relaxation=relaxation,
        threshold=0.5,
        carry=carry,
        corrects_box=corrects_box,
        max_correction=0.3,
    )
    expected["cascade_score"] *= carry
    expected["cascade_score"] += scores[:, views].max(axis=1)
    expected["view"] = np.take(views, scores[:, views].argmax(axis=1))
    offsets = relaxation.compute_offsets(candidates["box"])
    passed = (expected["cascade_score"] + offsets > 0.5) & (scores.argmax(axis=1) < 2)
    assert_records_close(kept, expected[passed])


@given(strategies.candidates(40), strategies.arrays(np.int64, 40, 0, 1))
def test_limits_drop_outliers_and_clip_nearby_sizes(candidates, images):
    shapes, boxes = np.array([[90, 50], [40, 110]], np.int64), candidates["box"]
    boxes["image"] = images
    kept = kernels.clip_to_limits(
        candidates,
        shapes,
        min_size=30,
        max_size=80,
        size_tolerance=1.27,
        edge_margin=0.13,
    )
    passed = (boxes["size"] > 30 / 1.27) & (boxes["size"] < 80 * 1.27)
    boxes["size"] = boxes["size"].clip(30, 80)
    centres, margins = get_centres(boxes), 0.13 * boxes["size"][:, None]
    passed &= ((centres > -margins) & (centres < shapes[images] + margins)).all(axis=1)
    assert_array_equal(kept, candidates[passed])


@given(strategies.candidates(9), st.sampled_from([None, 0.0, 2.0]), st.floats(-5, 15))
def test_calibrated_scores_and_their_upper_bounds(candidates, max_excess, threshold):
    stage = CalibrationStage(
        log_ratio_weight=1.5,
        cascade_weight=0.7,
        support_weight=0.3,
        size_weight=2.0,
        size_cap=60.0,
        undersize_weight=3.0,
        offset=-4.0,
        max_log_ratio_excess=max_excess,
    )
    cascade_scores, sizes = candidates["cascade_score"], candidates["box"]["size"]
    max_log_ratios = cascade_scores + (np.inf if max_excess is None else max_excess)
    other_terms = 0.7 * cascade_scores + 0.3 * np.log1p(candidates["support"]) - 4
    other_terms += 2 * np.log(np.minimum(sizes, 60))
    other_terms += 3 * np.log(np.minimum(sizes / 40, 1))
    expected = 1.5 * np.minimum(candidates["log_ratio"], max_log_ratios) + other_terms
    options = MODEL.make_options(threshold, min_size=40)
    assert_allclose(stage.compute_scores(candidates, options), expected, atol=1e-9)
    assert_array_equal(
        stage.prune_by_score_bound(candidates, options),
        candidates[1.5 * max_log_ratios + other_terms >= threshold],
    )


@given(strategies.candidates(40), strategies.arrays(np.int64, (3, 40), 0, 2))
def test_sorting_breaks_ties_by_position_and_puts_nan_last(candidates, keys):
    candidates["box"]["row"], candidates["box"]["col"] = keys[:2]
    scores = np.take([1.5, -2, np.nan], keys[2])
    expected = candidates[np.lexsort((keys[1], keys[0], -scores))]
    assert kernels.sort_descending(candidates, scores).tobytes() == expected.tobytes()


@given(
    strategies.rotated_boxes(80),
    st.sampled_from([(0.5, 1, 0.4), (0.25, 0.6, np.inf)]),
    st.sampled_from([0.5, 1, 2.5]),
)
def test_clusters_match_greedy_suppression(boxes, thresholds, aspect):
    iou_threshold, iom_threshold, max_tilt_difference = thresholds
    bounds = to_axis_aligned(boxes, aspect)

    def is_suppressed(index, other):
        iou = naive.compute_iou(bounds[index], bounds[other])
        ratio = boxes["size"][other] / boxes["size"][index]
        iom = iou / (1 + iou) * (1 + max(ratio, 1 / ratio) ** 2)
        return (
            1 / 4 < ratio < 16
            and abs(boxes["tilt"][index] - boxes["tilt"][other]) <= max_tilt_difference
            and (iou > iou_threshold or min(iom, 1) > iom_threshold)
        )

    expected = []
    for index in range(80):
        matches = (other for other in set(expected) if is_suppressed(index, other))
        expected.append(min(matches, default=index))
    assert_array_equal(kernels.assign_clusters(boxes, aspect, *thresholds), expected)


@given(strategies.candidates(9), strategies.arrays(np.int64, 9, 0, 1), st.booleans())
def test_merging_takes_weighted_means(candidates, clusters, averages_boxes):
    scores = candidates["cascade_score"]
    scores[:], clusters[:2] = -np.sort(-scores), (0, 1)
    merged = kernels.merge_clusters(
        candidates, scores, clusters, temperature=3, averages_boxes=averages_boxes
    )
    expected = candidates[:2].copy()
    for cluster in range(2):
        members = candidates[clusters == cluster]
        differences = members["cascade_score"] - scores[cluster]
        weights = members["support"] * np.exp(differences / 3)
        expected["support"][cluster] = weights.sum()
        if averages_boxes:
            for field in ("row", "col", "size", "tilt"):
                mean = np.average(members["box"][field], weights=weights)
                expected["box"][field][cluster] = mean
    assert_records_close(merged, expected)
