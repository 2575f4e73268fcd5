"""Deterministic transforms of a loaded sample, applied also to its annotations."""

import zlib

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from .datasets import Sample

_CROP_FRACTION = 0.6
_PATCH_SIDE = 24


def make_rng(sample: Sample) -> np.random.Generator:
    """Seed a generator from the file name, so that subsampling does not affect it."""
    return np.random.default_rng(zlib.crc32(sample.rows[0]["image"].encode()))


def _replace_image(sample: Sample, image: Image.Image, factor: complex) -> Sample:
    """Multiply each point's offset ``row + 1j * col`` from the centre by `factor`."""
    old_shape, new_shape = complex(*sample.image.shape[:2]), complex(*image.size[::-1])

    def map_points(points: np.ndarray) -> np.ndarray:
        mapped = (points @ [1, 1j] - old_shape / 2) * factor + new_shape / 2
        return np.stack([mapped.real, mapped.imag], axis=-1)

    starts, stops = sample.boxes[:, :2], sample.boxes[:, 2:]
    centres, radii = (
        map_points((starts + stops) / 2),
        abs(factor) * (stops - starts) / 2,
    )
    return sample._replace(
        image=np.asarray(image),
        boxes=np.hstack([centres - radii, centres + radii]),
        landmarks=map_points(sample.landmarks + 0.5) - 0.5,
    )


def _rotate(sample: Sample, degrees: float) -> Sample:
    image = Image.fromarray(sample.image)
    image = image.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
    return _replace_image(sample, image, np.exp(1j * np.radians(degrees)))


def rotate_40_degrees(sample: Sample) -> Sample:
    return _rotate(sample, make_rng(sample).choice([-40, 40]))


def rotate_randomly(sample: Sample) -> Sample:
    return _rotate(sample, make_rng(sample).uniform(-180, 180))


def rescale(sample: Sample, scale: float) -> Sample:
    rows, cols = sample.image.shape[:2]
    width, height = int(cols * scale), int(rows * scale)
    # The central region that maps to a whole number of pixels at exactly `scale`.
    left, top = max(cols - width / scale, 0) / 2, max(rows - height / scale, 0) / 2
    region = left, top, cols - left, rows - top
    resampling = Image.Resampling.BICUBIC if scale > 1 else Image.Resampling.BOX
    image = Image.fromarray(sample.image).resize((width, height), resampling, region)
    return _replace_image(sample, image, scale)


def upscale_6_times(sample: Sample) -> Sample:
    return rescale(sample, 6)


def downscale_face_to_100_px(sample: Sample) -> Sample:
    return rescale(sample, min(100 / sample.heights[0], 1))


def crop_face(sample: Sample, centre: np.ndarray | None = None) -> Sample:
    """Crop 60% of the box around `centre`. The new box is the whole crop."""
    centre = sample.boxes[0].reshape(2, 2).mean(axis=0) if centre is None else centre
    radius = _CROP_FRACTION * sample.heights[0] / 2
    top, left, bottom, right = np.rint([*centre - radius, *centre + radius]).astype(int)
    image = sample.image[max(top, 0) : bottom, max(left, 0) : right].copy()
    return sample._replace(image=image, boxes=np.array([[0, 0, *image.shape[:2]]]))


def blur_image(sample: Sample) -> Sample:
    gaussian = ImageFilter.GaussianBlur(float(sample.heights[0]) / 20)
    image = Image.fromarray(sample.image).filter(gaussian)
    return sample._replace(image=np.asarray(image))


def convert_to_grey(sample: Sample) -> Sample:
    return sample._replace(image=np.asarray(Image.fromarray(sample.image).convert("L")))


def scale_channels(sample: Sample) -> Sample:
    """Scale one channel by 0.3, one by 1, and one by a factor in between."""
    rng = make_rng(sample)
    gains = rng.permutation([0.3, rng.uniform(0.3, 1), 1])
    return sample._replace(image=np.rint(sample.image * gains).astype(np.uint8))


def swap_red_and_blue(sample: Sample) -> Sample:
    return sample._replace(image=sample.image[..., ::-1].copy())


def darken_with_white_patch(sample: Sample) -> Sample:
    """Divide by 25, and saturate a patch in the corner furthest from the face."""
    image = sample.image // 25
    is_past_centre = sample.boxes[0].reshape(2, 2).sum(axis=0) > image.shape[:2]
    start, end = slice(_PATCH_SIDE), slice(-_PATCH_SIDE, None)
    image[tuple(start if is_past else end for is_past in is_past_centre)] = 255
    return sample._replace(image=image)


def _draw_lines(sample: Sample, lines: list[tuple[float, ...]]) -> Sample:
    """Draw white, black or grey (x0, y0, x1, y1) `lines`, in units of the box."""
    top, left, bottom, right = sample.boxes[0]
    image, level = Image.fromarray(sample.image), make_rng(sample).choice([255, 0, 128])
    for line in np.reshape(lines, (-1, 2, 2)) * (right - left, bottom - top):
        points = (line + np.array([left, top])).ravel().tolist()
        ImageDraw.Draw(image).line(
            points, (int(level),) * 3, round((right - left) / 20)
        )
    return sample._replace(image=np.asarray(image))


def draw_cage(sample: Sample) -> Sample:
    horizontal = [(0, y, 1, y) for y in (0.2, 0.5, 0.68, 0.86)]
    vertical = [(x, 0.5, x, 1) for x in (0.1, 0.37, 0.63, 0.9)]
    return _draw_lines(sample, horizontal + vertical)


def draw_fence(sample: Sample) -> Sample:
    starts = np.arange(-1, 1, 0.4) + make_rng(sample).uniform(0, 0.4)
    lines = [(x, y, x + 1, 1 - y) for x in starts for y in (0, 1)]
    return _draw_lines(sample, lines)
