"""Image pyramids of octaves, from which every window is sampled."""

import math
from collections.abc import Iterator, Sequence
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike

from .._geometry.rotated_boxes import get_centres
from .._kernels import kernels
from .._utils.parallel import map_parallel
from .planes import ImagePlanes

CHROMA_OCTAVE: int = kernels.CHROMA_OCTAVE
MAX_UNTILED_PIXELS = 2**25  # a larger octave is loaded one tile at a time
TILE_SIDE = 4096
TILE_MARGIN = 768  # in pixels of the coarsest tiled octave
_BAND_PIXELS = 2**20  # per downsampling task


def _compute_octave_shapes(shape: np.ndarray, n_octaves: int) -> np.ndarray:
    """Halve `shape` for each octave, rounding up."""
    return -(-shape >> np.arange(n_octaves)[:, None])


def _count_octaves(max_side: int, colour: bool) -> int:
    """Count the octaves down to a side of about 8 pixels."""
    return max(max_side.bit_length() - 3, CHROMA_OCTAVE + 1 if colour else 1)


def _count_tiled_octaves(shape: Sequence[int]) -> int:
    """Count the octaves that exceed `MAX_UNTILED_PIXELS`."""
    count = 0
    while shape[0] * shape[1] > MAX_UNTILED_PIXELS << 2 * count:
        count += 1
    return count


def get_max_grid_side(shape: Sequence[int]) -> float:
    """Return the side of the largest rotated window grid that fits a tile's margin."""
    n_tiled = _count_tiled_octaves(shape)
    return 1.1 * (TILE_MARGIN << (n_tiled - 1)) if n_tiled else math.inf


class Pyramid:
    """The octaves of one or more images, in a single buffer that the kernels read.

    With `colour`, each octave from `CHROMA_OCTAVE` also has two chroma bytes per pixel.
    """

    def __init__(self, layout: np.ndarray, pixels: np.ndarray, colour: bool) -> None:
        self.layout, self.pixels, self.colour = layout, pixels, colour
        self.kernel = kernels.Octaves(pixels, layout, colour)

    @classmethod
    def allocate(
        cls, shapes: ArrayLike, colour: bool = False, n_octaves: int | None = None
    ) -> Self:
        """Allocate an uninitialized pyramid for images of `shapes`.

        Fill each ``get_octave(0, image_index)``, then call `compute_octaves`.
        """
        sides = np.array(shapes, np.int64).reshape(-1, 2)
        n_octaves = n_octaves or _count_octaves(max(sides.ravel().tolist()), colour)
        layout, n_bytes = kernels.compute_pyramid_layout(sides, n_octaves, colour)
        return cls(layout, np.empty(n_bytes, np.uint8), colour)

    @classmethod
    def from_region(
        cls,
        image: ImagePlanes,
        origin: Sequence[int],
        shape: ArrayLike,
        colour: bool,
        n_octaves: int | None = None,
    ) -> Self:
        """Build a region's pyramid, with chroma if `colour` and the image has any."""
        pyramid = cls.allocate(shape, colour and image.has_colour, n_octaves)
        chroma = pyramid.get_chroma(CHROMA_OCTAVE) if pyramid.colour else None
        image.read_region(pyramid.get_octave(0), origin[0], origin[1], chroma)
        pyramid.compute_octaves(workers=image.workers)
        return pyramid

    @property
    def shapes(self) -> np.ndarray:
        """The rows and columns of each image, as an (n_images, 2) array."""
        return self.layout["shape"][:, 0]

    def get_octave(self, octave: int, image_index: int = 0) -> np.ndarray:
        """Return a (rows, cols) view of the grey levels of `octave`."""
        start, _, rows, cols = self.kernel.get_extent(image_index, octave)
        return self.pixels[start : start + rows * cols].reshape(rows, cols)

    def get_chroma(self, octave: int, image_index: int = 0) -> np.ndarray:
        """Return a (rows, cols, 2) view of the chroma of `octave`."""
        _, start, rows, cols = self.kernel.get_extent(image_index, octave)
        return self.pixels[start : start + 2 * rows * cols].reshape(rows, cols, 2)

    def compute_octaves(
        self, first: int = 0, stop: int | None = None, workers: int = 1
    ) -> None:
        """Compute the octaves after `first` and before `stop` by downsampling."""
        stop = self.layout.shape[1] if stop is None else stop
        max_side = self.kernel.max_side
        band = 1 << max(stop - first, (_BAND_PIXELS // (max_side + 1)).bit_length())
        n_rows = (
            self.kernel.get_extent(0, first)[2] if len(self.layout) == 1 else max_side
        )
        map_parallel(
            lambda top: self.kernel.downsample(first, stop, top, top + band),
            range(0, n_rows, band),
            workers,
        )

    def iter_tiles(self, boxes: np.ndarray) -> Iterator[np.ndarray | slice]:
        """Load each tile in turn, and yield the indices of its rotated `boxes`.

        The partition is the same whether or not the pyramid is tiled.
        """
        if self.kernel.max_side <= TILE_SIDE:
            yield slice(None)
            return
        max_index = self.shapes.max(axis=0) - 1
        tiles = get_centres(boxes).clip(0, max_index).astype(np.int64) // TILE_SIDE
        tile_keys = tiles[:, 0] << 32 | tiles[:, 1]
        order = np.argsort(tile_keys, kind="stable")
        starts = np.unique(tile_keys[order], return_index=True)[1]
        for indices in np.split(order, starts)[1:]:
            self._load_tile(tiles[indices[0]] * TILE_SIDE)
            yield indices

    def load_tile_at(self, box: np.ndarray) -> None:
        """Load the tile that contains one rotated `box`."""
        next(self.iter_tiles(box))

    def _load_tile(self, origin: np.ndarray) -> None:
        """Load the tile at `origin` with its margin; a no-op without tiling."""


class TiledPyramid(Pyramid):
    """A large image's pyramid, whose fine octaves are loaded one tile at a time.

    Windows use the coordinates of the full image, so tiling changes no result.
    """

    def __init__(self, image: ImagePlanes, colour: bool) -> None:
        self._image, colour = image, colour and image.has_colour
        self._n_tiled = _count_tiled_octaves(image.shape)
        self._margin = TILE_MARGIN << (self._n_tiled - 1)
        max_tile_shape = np.minimum(image.shape, TILE_SIDE + 2 * self._margin)
        layout, n_bytes = kernels.compute_pyramid_layout(
            np.array([image.shape], np.int64),
            _count_octaves(max(image.shape), colour),
            colour,
            _compute_octave_shapes(max_tile_shape, self._n_tiled),
        )
        super().__init__(layout, np.empty(n_bytes, np.uint8), colour)

        for top in range(0, image.shape[0], TILE_SIDE):
            for left in range(0, image.shape[1], TILE_SIDE):
                self._downsample_tile(top, left)
        self.compute_octaves(self._n_tiled)

    def _downsample_tile(self, top: int, left: int) -> None:
        """Write one tile's region of the finest untiled octave."""
        shape = np.minimum(np.subtract(self._image.shape, (top, left)), TILE_SIDE)
        chroma_octave = max(self._n_tiled, CHROMA_OCTAVE)
        tile = Pyramid.from_region(
            self._image, (top, left), shape, self.colour, chroma_octave + 1
        )
        planes = [(Pyramid.get_octave, self._n_tiled)]
        planes += [(Pyramid.get_chroma, chroma_octave)] if self.colour else []
        for get_plane, octave in planes:
            source = get_plane(tile, octave, 0)
            target = get_plane(self, octave, 0)[top >> octave :, left >> octave :]
            target[: source.shape[0], : source.shape[1]] = source

    @property
    @override
    def shapes(self) -> np.ndarray:
        return np.array([self._image.shape])

    @override
    def _load_tile(self, origin: np.ndarray) -> None:
        start = np.maximum(origin - self._margin, 0)
        stop = np.minimum(origin + TILE_SIDE + self._margin, self._image.shape)
        tiled_layout = self.layout[:, : self._n_tiled]
        tiled_layout["shape"] = _compute_octave_shapes(stop - start, self._n_tiled)
        tiled_layout["corner"] = _compute_octave_shapes(start, self._n_tiled)
        has_tiled_chroma = self.colour and self._n_tiled > CHROMA_OCTAVE
        chroma = self.get_chroma(CHROMA_OCTAVE) if has_tiled_chroma else None
        top, left = start.tolist()
        self._image.read_region(self.get_octave(0), top, left, chroma)
        self.compute_octaves(0, self._n_tiled, self._image.workers)


def build_pyramid(image: ImagePlanes, colour: bool = False) -> Pyramid:
    """Build the pyramid of one image, in bounded memory."""
    if _count_tiled_octaves(image.shape):
        return TiledPyramid(image, colour)
    return Pyramid.from_region(image, (0, 0), image.shape, colour)
