import io
from collections import Counter

import dask.array as da
import numpy as np
import pytest
import skimage as ski
import zarr
from naive import assert_same_faces
from numpy.testing import assert_array_equal
from PIL import Image

import skfacebayes as sfb
from skfacebayes._image import blocks
from skfacebayes._image.planes import ImagePlanes


def convert_to_grey(image):
    return ImagePlanes(image).to_grey()


@pytest.mark.parametrize("side", [8, 40, 90])
@pytest.mark.parametrize(
    ("dtype", "gain", "offset", "patch"),
    [
        ("u2", 1, 0, 65535),
        ("u2", 16, 0, 65535),
        ("u2", 1, 30000, 0),
        ("i2", 1, 0, -9999),
        ("f4", 1 / 255, 0, 3e38),
    ],
)
def test_uniform_patch_is_excluded_from_intensity_range(
    portrait, face, dtype, gain, offset, patch, side
):
    image = portrait.astype(dtype) * gain + offset
    image[-side:, :side] = patch
    assert_same_faces(sfb.detect_faces(image), [face])


def test_patches_of_several_intensities_are_excluded(portrait, face):
    image = portrait.astype("f4")
    image[:20, :20], image[-20:, :20], image[:20, -20:] = 1e9, 65535, -9999
    assert_same_faces(sfb.detect_faces(image), [face])


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_dim_portrait_with_white_patch(portrait, face, image_format):
    image, file = portrait // 25, io.BytesIO()
    image[10:40, 10:40] = 255
    Image.fromarray(image).save(file, image_format, quality=95)
    assert sfb.detect_faces(Image.open(file))[0].centroid == pytest.approx(
        face.centroid, abs=10
    )


@pytest.mark.parametrize("shift", range(16))
def test_small_bright_face_is_not_saturated(astronaut, shift):
    image = np.random.default_rng(0).integers(0, 20, (400, 400), np.uint8)
    region = np.s_[100 + shift : 130 + shift, 200 + 5 * shift : 230 + 5 * shift]
    image[region] = astronaut[55:175:4, 165:285:4, 1]
    assert (convert_to_grey(image)[region] == 255).mean() < 0.5


@pytest.mark.parametrize("name", ["astronaut", "camera", "coins", "page", "text"])
def test_intensity_range_spans_the_sample_medians(name):
    image = np.array(Image.fromarray(getattr(ski.data, name)()).convert("L"))
    image = np.tile(image, (3, 3))[:384, :384]
    medians = np.median([image[i::16, i::16] for i in range(5)], axis=0)
    expected = (image - medians.min()) * 255 / np.ptp(medians)
    assert np.abs(convert_to_grey(image) - expected.clip(0, 255)).max() <= 0.501


@pytest.mark.parametrize("wrap", [np.asanyarray, lambda a: da.from_array(a, 100)])
def test_masked_values_are_ignored(portrait, face, wrap):
    rng = np.random.default_rng(0)
    mask = np.zeros(portrait.shape, bool)
    mask[:, :40] = mask[rng.random(mask.shape[:2]) < 0.01] = True
    results = [
        sfb.detect_faces(
            wrap(np.ma.array(np.where(mask, fill_value, portrait), mask=mask))
        )
        for fill_value in (np.int16(-9999), np.nan, rng.normal(0, 1e6, mask.shape))
    ]
    assert results[0] == results[1] == results[2]
    assert_same_faces(results[0], [face])


def test_masked_face_is_not_detected(portrait, face):
    image = np.ma.array(portrait)
    assert sfb.detect_faces(image) == [face]
    image = image.copy()
    # Mask the hair too, which is enough to detect a head.
    top, left, bottom, right = face.bbox
    image[top - 60 : bottom, left - 30 : right + 30] = np.ma.masked
    assert sfb.detect_faces(image) == []
    assert sfb.detect_faces(np.ma.array(portrait, mask=True), -np.inf) == []


@pytest.mark.parametrize("chunks", [(1027, 2051), (333, 777), (1, 4200)])
def test_grey_levels_are_independent_of_chunking(monkeypatch, chunks):
    monkeypatch.setattr(blocks, "_MAX_CACHED_BYTES", 0)
    image = np.random.default_rng(0).normal(size=(1100, 4200)).astype("f4")
    for lazy in da.from_array(image, chunks), zarr.array(image, chunks=chunks):
        assert_array_equal(convert_to_grey(lazy), convert_to_grey(image))


@pytest.mark.parametrize(
    ("dtype", "chunks", "expected_count"),
    [("u1", -1, 1), ("f8", -1, 1), ("u1", 700, 1), ("f8", 700, 2), ("f8", 2500, 2)],
)
def test_dask_chunk_is_computed_at_most_once_per_pass(dtype, chunks, expected_count):
    counts = Counter()

    def count_block(block, block_id=None):
        counts[block_id] += 1
        return block

    image = da.zeros((3000, 4000), dtype=dtype, chunks=chunks)
    convert_to_grey(image.map_blocks(count_block, meta=np.empty((0, 0), dtype)))
    assert set(counts.values()) == {expected_count}
