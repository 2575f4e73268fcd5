"""Loading annotated images, crops and non-faces into a memory-mapped pyramid."""

import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from .._annotations.annotation import Annotation
from .._geometry.boxes import as_boxes
from .._image.planes import ImagePlanes
from .._image.pyramid import CHROMA_OCTAVE, Pyramid
from .._io.image_reader import NamedImage
from .._kernels import kernels
from .._model.model import MIN_FACE_SIZE
from .._utils.parallel import map_ordered
from .._utils.validation import require

PADDED_SIDE = 1.75  # of a crop after padding, in boxes
_N_OCTAVES = 10
_MIN_CACHED_FACE_SIZE = 50  # an image is halved while its faces stay this large
_MAX_HALVINGS = 4
_MAX_GREY_CHROMA_RANGE = 12  # which a tint or compression noise may reach
_MOSAIC_WIDTH = 320
_MAX_PATCH_AREA = 4  # in boxes; smaller non-faces are tiled into mosaics


class CachedImage(NamedTuple):
    """The metadata of an image in the cache."""

    image: int  # its index in the pyramid
    scale: float  # of the cached pixels, relative to the original ones
    annotation: Annotation  # in the original pixels, with a placeholder image
    context: float | None  # of a crop: its side before padding, in boxes
    source: Hashable = None  # identifies the image that a crop was cut from


def build_cache_pyramid(
    image: ImagePlanes, min_face_size: float | None = None
) -> tuple[Pyramid, float]:
    """Return a pyramid with enough resolution for `min_face_size`, and its scale."""
    ratio = (min_face_size or 1) / _MIN_CACHED_FACE_SIZE
    octave = int(np.log2(ratio).clip(0, _MAX_HALVINGS))
    chroma_octave = octave + CHROMA_OCTAVE
    full = Pyramid.from_region(image, (0, 0), image.shape, True, chroma_octave + 1)
    luma = full.get_octave(octave)
    pyramid = Pyramid.allocate(luma.shape, True, _N_OCTAVES)
    pyramid.get_octave(0)[:] = luma
    pyramid.get_chroma(CHROMA_OCTAVE)[:] = (
        full.get_chroma(chroma_octave) if full.colour else kernels.NEUTRAL_CHROMA
    )
    pyramid.compute_octaves()
    return pyramid, 0.5**octave


class ImageCache:
    """Append pyramids to `file`, then map them all as one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._layouts: list[np.ndarray] = []
        self.has_colour: list[np.bool] = []

    def append(self, pyramid: Pyramid) -> int:
        """Store the pyramid of one image, and return its index."""
        layout, offset = pyramid.layout.copy(), self._file.tell()
        layout["start"] += offset
        layout["chroma_start"] += offset
        self._file.write(pyramid.pixels.data)
        self._layouts.append(layout)
        blue, red = np.unstack(pyramid.get_chroma(CHROMA_OCTAVE), axis=-1)
        self.has_colour.append(max(np.ptp(blue), np.ptp(red)) > _MAX_GREY_CHROMA_RANGE)
        return len(self._layouts) - 1

    def map_pyramid(self) -> Pyramid:
        self._file.flush()
        pixels = np.asarray(np.memmap(self._file, np.uint8, "r+"))
        return Pyramid(np.vstack(self._layouts), pixels, colour=True)


def _iter_items(name: str, images: Any) -> Iterator[Any]:
    if isinstance(images, Annotation):
        return iter([images])
    if isinstance(images, str | bytes | os.PathLike) or not np.iterable(images):
        raise TypeError(
            f"`{name}` must be a stack or an iterable of images, not {images!r}; "
            "open files with read_image or read_boxes"
        )
    return iter(images)


def _is_file(item: Any) -> bool:
    return isinstance(item, Annotation) and isinstance(item.image, os.PathLike)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2


def _read_planes(item: Any, channel_axis: int | None) -> ImagePlanes:
    if isinstance(item, Annotation):
        return ImagePlanes(item.read(), -1 if _is_file(item) else channel_axis)
    if isinstance(item, NamedImage):
        return ImagePlanes(item.pixels)
    return ImagePlanes(item[0] if _is_pair(item) else item, channel_axis)


@contextmanager
def _name_item_in_errors(item: Any, index: int, parameter: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        has_name = _is_file(item) or isinstance(item, NamedImage)
        name = item.name if has_name else f"item {index} of `{parameter}`"
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{name} is unusable: {error}") from None


def _get_item_axis(images: Any, channel_axis: int | None) -> int | None:
    """Convert the `channel_axis` of a stack to that of one image."""
    is_stack = getattr(images, "ndim", None) == 4
    if is_stack and isinstance(channel_axis, int) and channel_axis > 0:
        return channel_axis - 1
    return channel_axis


def _make_annotation(boxes: Any = (), **fields: Any) -> Annotation:
    return Annotation(np.zeros((1, 1)), boxes, **fields)


def _load_annotated(
    image: ImagePlanes, item: Annotation
) -> tuple[Pyramid, float, Annotation]:
    require(
        not (item.sideless & ~item.ignore).any(),
        "a turned face has no direction; give a `yaw` of left or right",
    )
    boxes = item.boxes[~item.ignore]
    require(
        (boxes[:, 2:] > 0).all() and (boxes[:, :2] < image.shape).all(),
        f"its boxes must overlap its {image.shape} rows and columns",
    )
    min_size = (boxes[:, 2:] - boxes[:, :2]).min() if len(boxes) else None
    names = "ignore", "yaws", "tilts", "landmarks", "tight_boxes", "label"
    fields = {name: getattr(item, name) for name in names}
    return *build_cache_pyramid(image, min_size), _make_annotation(item.boxes, **fields)


def _load_crop(
    image: ImagePlanes, box: Sequence[float] | None
) -> tuple[Pyramid, float, Annotation, float]:
    """Pad a crop by reflection, since repeated edges would identify the positives."""
    corners = np.array((0, 0, *image.shape) if box is None else box, float)
    require(
        corners.shape == (4,),
        f"`box` must be (min_row, min_col, max_row, max_col), not {box!r}",
    )
    require(
        (corners >= 0).all() and (corners[2:] <= image.shape).all(),
        f"`box` must lie inside every crop; it is {box!r}, and the shape {image.shape}",
    )
    sides = corners[2:] - corners[:2]
    require(
        sides.min() >= MIN_FACE_SIZE,
        f"the object must be at least {MIN_FACE_SIZE} pixels a side, not "
        f"{sides[0]:g}x{sides[1]:g}",
    )
    margins = np.array([corners[:2], image.shape - corners[2:]])
    padding = np.ceil(sides * (PADDED_SIDE - 1) / 2 - margins).clip(0).astype(int)
    padded = np.pad(image.to_channels(), [*padding.T, (0, 0)], "symmetric")
    corners += np.tile(padding[0], 2)
    annotation = _make_annotation([corners], ignore=[image.is_constant])
    context = 1 + 2 * float((margins / sides).min())
    return *build_cache_pyramid(ImagePlanes(padded), sides.min()), annotation, context


def load_faces(
    cache: ImageCache,
    faces: Iterable[Any],
    box: Sequence[float] | None,
    channel_axis: int | None,
    workers: int,
) -> list[CachedImage]:
    """Add each crop or annotated image of `faces` to `cache`."""
    axis = _get_item_axis(faces, channel_axis)

    def load_item(job: tuple[int, Any]) -> tuple[Any, ...]:
        index, item = job
        with _name_item_in_errors(item, index, "faces"):
            image = _read_planes(item, axis)
            if isinstance(item, Annotation):
                return *_load_annotated(image, item), None
            if _is_pair(item):
                return *_load_annotated(image, _make_annotation(item[1])), None
            return *_load_crop(image, box), getattr(item, "source_path", None)

    # A generator may reuse one buffer, so its items cannot be queued.
    workers = workers if isinstance(faces, Sequence) else 1
    jobs = enumerate(_iter_items("faces", faces))
    return [
        CachedImage(cache.append(pyramid), *metadata)
        for pyramid, *metadata in map_ordered(load_item, jobs, workers)
    ]


def _make_mosaic(patches: list[np.ndarray]) -> ImagePlanes:
    """Tile patches of one shape, so that windows can lie anywhere on them."""
    n_cols = min(-(-_MOSAIC_WIDTH // patches[0].shape[1]), round(len(patches) ** 0.5))
    tiles, n_rows = itertools.cycle(patches), -(-len(patches) // n_cols)
    rows = [np.hstack(list(itertools.islice(tiles, n_cols))) for _ in range(n_rows)]
    return ImagePlanes(np.vstack(rows))


def load_nonfaces(
    cache: ImageCache,
    nonfaces: Iterable[Any],
    box_area: float,
    channel_axis: int | None,
) -> list[CachedImage]:
    """Add each scene of `nonfaces` to `cache`, and mosaics of its small patches."""
    images, axis, n_patches = [], _get_item_axis(nonfaces, channel_axis), 0
    patches_by_shape: dict[tuple[int, ...], list[np.ndarray]] = {}

    def add_image(image: ImagePlanes, boxes: Any = ()) -> None:
        pyramid, scale = build_cache_pyramid(image)
        annotation = _make_annotation(boxes, ignore=np.ones(len(boxes)))
        images.append(CachedImage(cache.append(pyramid), scale, annotation, None))

    for index, item in enumerate(_iter_items("nonfaces", nonfaces)):
        with _name_item_in_errors(item, index, "nonfaces"):
            image = _read_planes(item, axis)
            boxes = item[1] if _is_pair(item) else getattr(item, "boxes", ())
            boxes = as_boxes("its boxes", boxes)
            if image.is_constant or min(image.shape) < MIN_FACE_SIZE:
                continue
            if len(boxes) or np.prod(image.shape) >= _MAX_PATCH_AREA * box_area:
                add_image(image, boxes)
                continue
            patch = image.to_channels()
        patches = patches_by_shape.setdefault(patch.shape, [])
        patches.append(patch)
        n_patches += 1
        # The first mosaics are small, so that few patches still allow a split.
        if len(patches) >= min(max(n_patches // 12, 9), 64):
            add_image(_make_mosaic(patches_by_shape.pop(patch.shape)))
    for patches in patches_by_shape.values():
        add_image(_make_mosaic(patches))
    return images
