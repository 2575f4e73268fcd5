"""Conversion of the contents of a model file from each format to the next.

The names and constants here belong to released formats, so they never change.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._utils.validation import check_array, check_number, require

type Values = dict[str, Any]


def pop_value(values: Values, name: str) -> Any:
    require(name in values, f"it lacks `{name}`")
    return values.pop(name)


def has_prefix(values: Values, prefix: str) -> bool:
    return any(name.startswith(prefix) for name in values)


def require_empty(values: Values) -> None:
    require(not values, f"it contains unknown arrays: {', '.join(values)}")


_NO_LIMIT_1 = 1e9  # as `max_size`, and negated as a threshold
_IMPLIED_1 = {
    "yaw_tolerance": 40.0,
    "grid.tilt_step": 30,
    "grid.max_size_slack": 1.06,
    "grid.max_image_ratio": 1.6,
    "grid.edge_margin": 0.125,
    "screens.leniency": 1.0,
    "screens.max_lenient_ratio": 4.0,
    "screens.scan.slant_penalty": 1.0,
    "merging.same_window.of_union": 0.5,
    "merging.same_window.of_smaller": 1.0,
    "merging.same_window.max_tilt": 25.0,
    "merging.same_face.of_union": 0.25,
    "merging.same_face.of_smaller": 0.75,
    "merging.same_face.max_tilt": 180.0,
    "calibration.screen_weight": 0.0,
    "calibration.size_cap": 96.0,
}
_ALIGNED_1 = {
    "grid.first_step": 0.25,
    "grid.slanted_step": 0.5,
    "screens.scan.peaks_only": True,
    "screens.skippable": False,
    "merging.averages_poses": True,
    "merging.ranked_by": "first_stage",
}
_UNALIGNED_1 = {
    "grid.first_step": 0.0,
    "grid.slanted_step": 0.0,
    "screens.scan.peaks_only": False,
    "screens.skippable": True,
    "merging.averages_poses": False,
    "merging.ranked_by": "verdict",
}
_MODEL_NAMES_1 = {
    **{name: name for name in ("yaws", "aspect", "min_size", "max_size", "max_tilt")},
    "prior": "prior",
    "summary": "summary",
    "scale_step": "grid.scale_step",
    "scan_views": "screens.scan.views",
    "closeness": "merging.closeness",
    "offset": "calibration.offset",
}
_LEVEL_NAMES_1 = {"face": "face_height", "coder.n_levels": "coder.n_bins"}


def _migrate_level_1(old: Values, source: str, target: str) -> Values:
    """Move one level from the prefix `source` to `target`, beside its threshold."""
    new: Values = {f"{target}.level.kind": "additive", f"{target}.level.colour": False}
    threshold = pop_value(old, f"{source}threshold")
    check_number("threshold", threshold)
    if threshold != -_NO_LIMIT_1:
        new[f"{target}.threshold"] = threshold
    for key in [key for key in old if key.startswith(source)]:
        name = key.removeprefix(source)
        new[f"{target}.level.{_LEVEL_NAMES_1.get(name, name)}"] = old.pop(key)
    return new


def _migrate_format_1(old: Values) -> Values:
    aligns, n_screens = pop_value(old, "aligns"), pop_value(old, "n_screens")
    weights = pop_value(old, "cue_weights")
    require(isinstance(aligns, bool), f"`aligns` must be a bool, not {aligns!r}")
    check_number("n_screens", n_screens, 1, integer=True)
    check_array("cue_weights", weights, np.float64, 3)

    new: Values = {**_IMPLIED_1, **(_ALIGNED_1 if aligns else _UNALIGNED_1)}
    new |= {target: pop_value(old, name) for name, target in _MODEL_NAMES_1.items()}
    new["grid.size_slack"] = new["grid.scale_step"]
    check_number("max_size", new["max_size"])
    if new["max_size"] == _NO_LIMIT_1:
        new["max_size"] = math.inf
    for feature, weight in zip(("log_ratio", "support", "size"), weights, strict=True):
        new[f"calibration.{feature}_weight"] = float(weight)

    new |= _migrate_level_1(old, "levels.0.", "screens.scan")
    for index in range(1, n_screens):
        prefix = f"screens.later.{index - 1}"
        new |= _migrate_level_1(old, f"levels.{index}.", prefix)
        new[f"{prefix}.carry"] = 0.5
        new[f"{prefix}.corrects_pose"] = aligns
        new[f"{prefix}.max_correction"] = 0.6
        new[f"{prefix}.rejects_other_views"] = index == n_screens - 1
    stage = 0
    while has_prefix(old, source := f"levels.{n_screens + stage}."):
        new |= _migrate_level_1(old, source, f"verdict.stages.{stage}")
        stage += 1
    require_empty(old)
    return new


# The fields of format 3 that format 4 renames, wherever they occur.
_FIELD_NAMES_3 = {
    "n_always": "n_fixed_groups",
    "n_kept": "n_selected_groups",
    "marks_largest": "encodes_largest",
    "own_share": "local_energy_weight",
    "window_share": "window_energy_weight",
    "rim_blocks": "border_blocks",
    "mean_slopes": "mean_gradients",
    "slanted_step": "oblique_step",
    "max_size_slack": "max_size_ratio",
    "slant_penalty": "tilt_penalty",
    "corrects_pose": "corrects_box",
    "of_union": "iou_threshold",
    "of_smaller": "iom_threshold",
    "clear_ratio": "confident_log_ratio",
    "max_rise": "max_increase",
    "screen_weight": "cascade_weight",
    "max_lift": "max_log_ratio_excess",
    "usual": "mean_shape",
    "n_looks": "n_iterations",
}
_MODEL_NAMES_3 = {
    **{name: name for name in ("yaws", "yaw_tolerance", "aspect", "prior", "summary")},
    **{name: name for name in ("min_size", "max_size", "max_tilt")},
    "screens.leniency": "threshold_relaxation",
    "screens.max_lenient_ratio": "max_relaxation_ratio",
}


def _add_prefix(prefix: str, values: Values) -> Values:
    return {prefix + name: value for name, value in values.items()}


def _is_equal(first: Values, second: Values) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(value, second[name]) for name, value in first.items()
    )


def _pop_record_3(old: Values, prefix: str) -> Values:
    """Remove the names that start with `prefix`, and return them in format 4."""
    record = {}
    for key in [key for key in old if key.startswith(prefix)]:
        *parents, name = key.removeprefix(prefix).split(".")
        record[".".join([*parents, _FIELD_NAMES_3.get(name, name)])] = old.pop(key)
    return record


def _migrate_format_3(old: Values) -> Values:
    """Write out as a list the stages that format 3 implied."""
    predictors: list[Values] = []

    def pop_stage(prefix: str) -> Values:
        """Remove a record that has a level, which becomes a shared predictor."""
        level = _pop_record_3(old, f"{prefix}level.")
        if level.get("kind") == "layered":
            level["kind"] = "convolutional"
        matches = (i for i, other in enumerate(predictors) if _is_equal(level, other))
        index = next(matches, len(predictors))
        if index == len(predictors):
            predictors.append(level)
        return _pop_record_3(old, prefix) | {"predictor": index}

    def pop_stages(name: str) -> list[Values]:
        prefixes = (f"{name}.{index}." for index in itertools.count())
        present = itertools.takewhile(lambda prefix: has_prefix(old, prefix), prefixes)
        return list(map(pop_stage, present))

    def make_classifier(terms: list[Values]) -> Values:
        return {
            f"classifier.terms.{index}.{name}": value
            for index, term in enumerate(terms)
            for name, value in term.items()
        }

    def make_scoring(terms: list[Values], prunes: bool) -> tuple[str, Values]:
        return "scoring", make_classifier(terms) | {"prunes_by_score_bound": prunes}

    def pop_overlap(name: str) -> Values:
        return _add_prefix("overlap.", _pop_record_3(old, f"merging.{name}."))

    new = {target: pop_value(old, name) for name, target in _MODEL_NAMES_3.items()}
    new["label"] = "face"
    limits = {
        "size_tolerance": pop_value(old, "grid.size_slack"),
        "edge_margin": pop_value(old, "grid.edge_margin"),
    }
    scan = pop_stage("screens.scan.")
    scan |= _add_prefix("spacing.", _pop_record_3(old, "grid."))
    scan["cascade_is_optional"] = pop_value(old, "screens.skippable")
    later, final = pop_stages("screens.later"), pop_stages("screens.final")
    terms = pop_stages("verdict.stages")
    ranked_by = pop_value(old, "merging.ranked_by")
    require(
        ranked_by in (["screens"] if final else ["screens", "first_stage", "verdict"]),
        f"`merging.ranked_by` cannot be {ranked_by!r}",
    )
    nms = {
        "rank_by": "cascade_score" if ranked_by == "screens" else "log_ratio",
        "temperature": pop_value(old, "merging.closeness"),
        "averages_boxes": pop_value(old, "merging.averages_poses"),
    }
    same_window, after_final = pop_overlap("same_window"), pop_overlap("after_final")

    stages = [("sliding_window", scan), *(("cascade", fields) for fields in later)]
    if ranked_by == "first_stage":
        stages.append(make_scoring(terms[:1], prunes=False))
    if ranked_by != "verdict":
        stages.append(("nms", nms | same_window))
    for fields in final:
        stages.append(("cascade", fields))
        if after_final:
            stages.append(("nms", nms | after_final))
    stages += [("box_limit", limits), make_scoring(terms, ranked_by != "verdict")]
    if ranked_by == "verdict":
        stages.append(("nms", nms | same_window))
    stages.append(("calibration", _pop_record_3(old, "calibration.")))
    if rescoring := _pop_record_3(old, "verdict.second_look."):
        stages.append(("rescoring", rescoring | make_classifier(terms)))
    stages.append(("duplicate_suppression", pop_overlap("same_face")))
    if has_prefix(old, "landmarker."):
        stages.append(("landmarks", pop_stage("landmarker.")))
    require_empty(old)

    for index, (kind, fields) in enumerate(stages):
        new |= _add_prefix(f"stages.{index}.", fields | {"kind": kind})
    for index, fields in enumerate(predictors):
        new |= _add_prefix(f"predictors.{index}.", fields)
    return new


# By the format that each step reads.
MIGRATIONS: dict[int, Callable[[Values], Values]] = {
    1: _migrate_format_1,
    2: dict,  # format 3 only adds optional fields
    3: _migrate_format_3,
}
