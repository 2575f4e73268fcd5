import numpy as np
import pytest

import skfacebayes as sfb
from skfacebayes._training.counting import (
    ENTRY_SCALE,
    CountingConfig,
    count_codes,
    count_positions,
    estimate_tables,
)


def test_counting_gives_the_ratios_of_frequencies():
    predictor = sfb.load_model("paper-profile").classifier.predictors[0]
    rng = np.random.default_rng(0)
    faces, nonfaces = rng.integers(0, 3, (2, 4000, 64), np.uint32)
    faces[:, 0], nonfaces[:, :18] = 3, 0
    batches = np.split(faces, 4)
    counts = count_codes(predictor, batches), count_codes(predictor, [nonfaces])
    codes = np.argsort(-counts[0], kind="stable")[:4]
    positions = count_positions(predictor, batches, codes)
    config = CountingConfig(
        architectures=(),
        jitter=None,
        view="profile",
        n_cascade_variations=0,
        position_sigma=0,
    )
    tables = estimate_tables(predictor.tables.cells, *counts, positions, config, rng)
    assert counts[0][3] == 4000 and counts[0].sum() == 4000 * 36
    expected = np.log(counts[0][:3] / counts[1][:3])
    np.testing.assert_allclose(
        tables.appearance[:3] * ENTRY_SCALE, expected, atol=ENTRY_SCALE
    )
    position_term = tables.entries[0, tables.clusters[3], 0] * ENTRY_SCALE
    assert position_term == pytest.approx(np.log(36), abs=2 * ENTRY_SCALE)
    assert tables.appearance[9] == tables.entries[:, tables.clusters[9]].max() == 0
