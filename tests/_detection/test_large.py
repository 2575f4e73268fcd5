import tracemalloc

import dask.array as da
import numpy as np
import pytest
import zarr

import skfacebayes as sfb
from skfacebayes._image import pyramid as _pyramid


@pytest.fixture(scope="module")
def mosaic(astronaut):
    """Faces all over, on the seams of tiles too, and one large face."""
    image = np.tile(astronaut[:270, 60:390], (10, 9, 1))
    image[900:1900, 800:1800] = astronaut[20:220, 125:325].repeat(5, 0).repeat(5, 1)
    return image


@pytest.mark.parametrize("max_untiled_pixels", [2**22, 2**20])
def test_loading_one_tile_at_a_time_changes_nothing(
    mosaic, monkeypatch, max_untiled_pixels
):
    monkeypatch.setattr(_pyramid, "TILE_SIDE", 512)
    monkeypatch.setattr(_pyramid, "MAX_UNTILED_PIXELS", max_untiled_pixels)
    tiled = sfb.detect_faces(mosaic, -np.inf)
    assert sum(face.score > 0 for face in tiled) > 60
    monkeypatch.setattr(
        _pyramid,
        "TiledPyramid",
        lambda planes, colour: _pyramid.Pyramid.from_region(
            planes, (0, 0), planes.shape, colour
        ),
    )
    assert sfb.detect_faces(mosaic, -np.inf) == tiled


def test_lazy_arrays_give_the_same_faces(astronaut, tmp_path):
    image = np.tile(astronaut, (2, 5, 1))
    np.save(tmp_path / "a.npy", image)
    expected = sfb.detect_faces(image, min_size=60)
    assert len(expected) == 10
    lazy = (
        np.load(tmp_path / "a.npy", "r"),
        da.from_array(image, 300),
        zarr.array(image, chunks=(300, 300, 3)),
    )
    for array in lazy:
        assert sfb.detect_faces(array, min_size=60) == expected


def test_225_megapixels_are_never_loaded_at_once(astronaut):
    class LazyImage:
        shape, dtype = (15_000, 15_000), np.dtype(np.uint8)

        def __getitem__(self, index):
            rows, cols = (
                np.arange(part.start, part.stop) % 5000 // 8 for part in index
            )
            return (
                astronaut[..., 1].take(rows, 0, mode="clip").take(cols, 1, mode="clip")
            )

    sfb.load_model("default")
    tracemalloc.start()
    faces = sfb.detect_faces(LazyImage(), 10, min_size=300, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(faces) == 9
    assert peak < 170e6
