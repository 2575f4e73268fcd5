from dataclasses import replace

import numpy as np
import strategies
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.testing import assert_allclose, assert_array_equal
from pyramids import make_pyramid
from scipy.spatial import KDTree
from tiny_model import make_additive, make_tiny_model

from skfacebayes._geometry.rotated_boxes import get_centres
from skfacebayes._image.pyramid import Pyramid
from skfacebayes._kernels import kernels

MODEL = make_tiny_model()
SCORE_STEP = MODEL.sliding_window.predictor.tables.scale[0]


def scan_image(image, tilt=0, views=("frontal",), **changes):
    """Scan windows one pixel apart. Return them, and the predictor's outputs there."""
    pyramid = image if isinstance(image, Pyramid) else make_pyramid([image])
    changes = {"threshold": None, "peaks_only": False, **changes}
    stage = replace(MODEL.sliding_window, **changes)
    options = replace(MODEL.make_options(views=views), relaxation_weight=0)
    height = stage.predictor.face_height
    grids = kernels.plan_window_grids(pyramid.shapes[0], [height], [tilt], height)
    candidates = stage.run(grids, pyramid, options)
    boxes = candidates["box"].copy()
    boxes["row"], boxes["col"] = boxes["row"].round(6), boxes["col"].round(6)
    outputs = stage.predictor.predict(pyramid, boxes)
    return candidates, outputs[:, options.views.sliding_window_outputs]


@given(
    strategies.images(12, 100).map(lambda image: make_pyramid([image]))
    | strategies.colour_pyramids(12, 100),
    st.booleans(),
    st.sampled_from([("frontal", "half", "profile"), ("frontal",), ("profile",)]),
)
def test_upright_scores_match_the_predictor(pyramid, colour, views):
    predictor = make_additive(np.random.default_rng(1), len(MODEL.yaws), colour=colour)
    candidates, outputs = scan_image(pyramid, views=views, predictor=predictor)
    centres = np.unique(get_centres(candidates["box"]).round(3), axis=0)
    assert len(centres) == len(candidates) == pyramid.shapes[0].prod()
    assert_allclose(candidates["cascade_score"], outputs.max(axis=1), atol=SCORE_STEP)
    assert {MODEL.view_names[view] for view in candidates["view"]} <= set(views)


@given(strategies.colour_pyramids(12, 170), strategies.generators)
def test_tilted_scores_approximate_the_predictor(pyramid, rng):
    candidates, outputs = scan_image(pyramid, tilt=rng.uniform(-3, 3))
    # A window sampled on its own rounds differently, which changes a few of its codes.
    errors = candidates["cascade_score"] - outputs[:, 0]
    assert np.abs(errors).mean() < 0.1 * outputs.std()


@given(strategies.images(12, 170), st.floats(-3, 3), st.floats(0, 2))
def test_only_peaks_above_the_threshold_are_kept(image, tilt, tilt_penalty):
    windows, _ = scan_image(image, tilt)
    scores = windows["cascade_score"]
    min_score = np.median(scores) + SCORE_STEP / 4
    ranks = (-scores).argsort(kind="stable").argsort()
    pairs = KDTree(get_centres(windows["box"])).query_pairs(1.5, output_type="ndarray")
    is_peak = scores > min_score
    is_peak[np.where(np.less(*ranks[pairs.T]), *pairs.T[::-1])] = False
    threshold = min_score - tilt_penalty * abs(np.sin(2 * tilt))
    peaks, _ = scan_image(
        image, tilt, threshold=threshold, tilt_penalty=tilt_penalty, peaks_only=True
    )
    assert_array_equal(
        structured_to_unstructured(peaks), structured_to_unstructured(windows[is_peak])
    )


@given(strategies.shapes(200, 300), st.floats(-3, 3))
def test_tilted_grids_cover_the_image_once(shape, tilt):
    windows, _ = scan_image(np.zeros(shape, np.uint8), tilt)
    centres = get_centres(windows["box"])
    assert (centres > -1e-6).all() and (centres < np.add(shape, 1e-6)).all()
    tree = KDTree(centres, balanced_tree=False)
    assert len(tree.query_pairs(0.999, output_type="ndarray")) == 0
    inner_corners = np.mgrid[1 : shape[0], 1 : shape[1]].reshape(2, -1).T
    assert tree.query(inner_corners)[0].max() < 0.5**0.5 + 1e-6
