import numpy as np
import pytest

from skfacebayes._drawing.contact_sheet import draw_tile


@pytest.mark.parametrize("value", [np.uint8(255), np.uint16(4000), 0.5])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_tile_centres_a_box_at_the_image_edge(value, channels):
    pixels = np.zeros((50, 80, *channels), np.asarray(value).dtype)
    pixels[:20, 60:] = value
    tile = draw_tile(pixels, (0, 60, 20, 80), "red", np.empty((0, 4)), ["a\nb"])
    colours = [tile.getpixel(xy) for xy in [(64, 64), (32, 64), (10, 64), (64, 10)]]
    assert colours == [(255, 255, 255), (255, 0, 0), (0, 0, 0), (128, 128, 128)]
