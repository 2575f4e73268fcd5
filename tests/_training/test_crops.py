import numpy as np
import pytest

import skfacebayes as sfb


def test_extract_crops_crops_and_rotates_upright():
    image = np.zeros((60, 80), np.uint8)
    image[20:40, 30:40] = 255
    (crop,) = sfb.extract_crops(image, [(20, 30, 40, 50)], (20, 20), margin=3)
    np.testing.assert_array_equal(crop, image[17:43, 27:53])
    (rotated,) = sfb.extract_crops(
        np.rot90(image), [(30, 20, 50, 40)], (20, 20), margin=3, tilts=90
    )
    np.testing.assert_allclose(rotated, crop, atol=2)
    assert sfb.extract_crops(image, []).shape == (0, 64, 64)
    with pytest.raises(ValueError, match="overlap the image"):
        sfb.extract_crops(image, [(70, 0, 90, 20)])
