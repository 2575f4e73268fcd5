import numpy as np
import pytest
from scipy import stats

from skfacebayes._training.calibration import fit_log_odds


def test_calibration_recovers_known_log_odds():
    rng = np.random.default_rng(0)
    slope, intercept = fit_log_odds(
        rng.normal(1, 1, 20000), rng.normal(-1, 1, 20000), 0.1
    )
    assert (slope, intercept) == pytest.approx((2, np.log(0.1)), abs=0.1)


@pytest.mark.parametrize("weight", [1e-4, 1e-2, 1])
def test_the_threshold_lies_between_scores_that_do_not_overlap(weight):
    positives, negatives = (
        stats.norm.ppf(np.linspace(0.01, 0.99, n)) for n in (400, 6)
    )
    slope, intercept = fit_log_odds(positives + 10, negatives, weight)
    assert negatives.max() < -intercept / slope < positives.min() + 10
