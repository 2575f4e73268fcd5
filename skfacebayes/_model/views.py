"""Views: the discrete out-of-plane rotations that a model distinguishes."""

from typing import NamedTuple

import numpy as np

VIEW_YAWS = {"frontal": 0, "half": 40, "profile": 80}


class ViewSelection(NamedTuple):
    """The requested views. Each mask has an item for each of the model's `yaws`."""

    selected: np.ndarray
    plausible: np.ndarray  # the views that a selected view may be classified as
    unrestricted: np.ndarray  # all true
    sliding_window_outputs: np.ndarray  # int32: those that detect the selected views


def find_nearest_view(yaw: float) -> str:
    """Return the view whose yaw is nearest to `yaw`, or "frontal" for NaN."""
    return min(VIEW_YAWS, key=lambda view: abs(VIEW_YAWS[view] - abs(yaw)))
