# From the caller's pixels to a pyramid of 8-bit grey and chroma planes.


cdef inline Py_ssize_t _get_sample_index(
    Py_ssize_t start, Py_ssize_t i, Py_ssize_t length
) noexcept nogil:
    return max(min(start, length - 5), 0) + min(i, length - 1)


def sample_greys(
    const pixel_t[:, :, ::1] block, Py_ssize_t top, Py_ssize_t left,
    Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t step, double[:, :, ::1] samples,
):
    """Sample five grey values on a diagonal, every `step` pixels of an image.

    The image has the shape (rows, cols), and `block` starts at (top, left). Only the
    samples inside `block` are written, so every partition gives the same result.
    """
    cdef Py_ssize_t height = block.shape[0], width = block.shape[1]
    cdef Py_ssize_t start_row = max(top - 4, 0) // step
    cdef Py_ssize_t start_col = max(left - 4, 0) // step
    cdef Py_ssize_t stop_row = min((top + height + 4) // step + 1, samples.shape[0])
    cdef Py_ssize_t stop_col = min((left + width + 4) // step + 1, samples.shape[1])
    cdef Py_ssize_t row, col, i, y, x
    with nogil:
        for row in range(start_row, stop_row):
            for i in range(5):
                y = _get_sample_index(row * step, i, rows) - top
                if not 0 <= y < height:
                    continue
                for col in range(start_col, stop_col):
                    x = _get_sample_index(col * step, i, cols) - left
                    if 0 <= x < width:
                        samples[row, col, i] = to_grey(&block[y, x, 0], block.shape[2])


def sort_samples(double[:, ::1] samples):
    """Sort each row of five in place, replacing non-finite values by finite ones.

    The rows that have a finite value move to the front. Return their count.
    """
    cdef double* data = _get_doubles(samples)
    cdef Py_ssize_t n_rows
    with nogil:
        n_rows = simd.sort_sample_rows(data, samples.shape[0])
    return n_rows


def scale_to_bytes(
    const pixel_t[:, :, ::1] image, double low, double gain, uint8_t[:, :] out
):
    """Write `(grey - low) * gain`, clipped, to `out`, whose rows are contiguous.

    Return whether all pixels are finite.
    """
    cdef Py_ssize_t row, cols = image.shape[1], n_channels = image.shape[2]
    cdef bint all_finite = True
    with nogil:
        for row in range(image.shape[0]):
            all_finite &= simd.scale_row(
                &image[row, 0, 0], n_channels, cols, low, gain, &out[row, 0]
            )
    return all_finite


def sum_chroma_cells(
    const pixel_t[:, :, ::1] block, Py_ssize_t top, Py_ssize_t left, double low,
    double gain,
):
    """Sum `(value - low) * gain` over each cell, into the shape (rows, 3, cols).

    `block` starts `top` and `left` pixels into its first cell.
    """
    cdef Py_ssize_t height = block.shape[0], width = block.shape[1], row, start, stop
    cdef Py_ssize_t n_rows = ceil_div(top + height, CHROMA_CELL_SIZE)
    cdef Py_ssize_t n_cols = ceil_div(left + width, CHROMA_CELL_SIZE)
    result = np.empty((n_rows, 3, n_cols), np.float32)
    cdef float* out = <float*>_get_data(result, sizeof(float))
    cdef Py_ssize_t n_bytes = 4 * (n_cols + 1) * CHROMA_CELL_SIZE * block.shape[2]
    cdef Arena arena = Arena()
    cdef void* column_sums = arena.allocate_zeros(n_bytes)
    cdef void* cell_sums = arena.allocate(n_bytes)
    with nogil:
        for row in range(n_rows):
            start = max(row * CHROMA_CELL_SIZE - top, 0)
            stop = min((row + 1) * CHROMA_CELL_SIZE - top, height)
            simd.sum_cell_row(
                &block[start, 0, 0], stop - start, width, block.shape[2], left, low,
                gain, column_sums, cell_sums, out + row * 3 * n_cols,
            )
    return result


def quantize_chroma(const float[:, :, ::1] sums, uint8_t[:, :, :] out):
    """Convert cell sums to (blue, red) bytes in `out`, whose rows are contiguous."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(sums.shape[0]):
            simd.quantize_chroma_row(&sums[row, 0, 0], sums.shape[2], &out[row, 0, 0])


def compute_pyramid_layout(
    const int64_t[:, :] shapes, Py_ssize_t n_octaves, bint colour, tile_shapes=()
):
    """Return the layout of some images' octaves in one buffer, and the buffer's length.

    `tile_shapes` overrides the shapes of the finest octaves, of which a tile is stored.
    """
    result = np.zeros((shapes.shape[0], n_octaves), OCTAVE)
    cdef Octave* octave = <Octave*>_get_data(result, sizeof(Octave))
    cdef int64_t end = 0, max_side = 0, rows, cols
    cdef Py_ssize_t image, index
    for image in range(shapes.shape[0]):
        for index in range(n_octaves):
            rows = ceil_div(shapes[image, 0], 1 << index)
            cols = ceil_div(shapes[image, 1], 1 << index)
            if index < len(tile_shapes):
                rows, cols = tile_shapes[index]
            octave.shape, octave.start = [rows, cols], end
            end += rows * cols
            octave.chroma_start = end
            end += 2 * rows * cols * (colour and index >= CHROMA_OCTAVE)
            octave += 1
            max_side = max(max_side, rows, cols)
    # Interpolation reads, with zero weight, one row and 16 pixels past an octave.
    return result, end + max_side + 16


@cython.final
cdef class Octaves:
    """The buffer of a pyramid, with a layout from `compute_pyramid_layout`."""

    cdef uint8_t[::1] pixels
    cdef const Octave[:, ::1] layout
    cdef simd.Pyramid pyramid
    cdef readonly int64_t max_side  # of any image

    def __init__(self, pixels, layout, has_chroma):
        self.pixels, self.layout = pixels, layout
        self.pyramid.pixels, self.pyramid.has_chroma = &self.pixels[0], has_chroma
        self.pyramid.layout = <Octave*>_get_data(layout, sizeof(Octave))
        self.pyramid.n_octaves = self.layout.shape[1]
        cdef const Octave* finest
        cdef Py_ssize_t image
        for image in range(self.layout.shape[0]):
            finest = &self.layout[image, 0]
            self.max_side = max(self.max_side, finest.shape[0], finest.shape[1])

    def get_extent(self, Py_ssize_t image, Py_ssize_t octave):
        """Return the offsets of an octave's grey and chroma planes, and its shape."""
        cdef const Octave* region = &self.layout[image, octave]
        return region.start, region.chroma_start, region.shape[0], region.shape[1]

    def downsample(
        self, Py_ssize_t first, Py_ssize_t stop, int64_t top, int64_t bottom
    ):
        """Compute the octaves between `first` and `stop` from rows of octave `first`.

        `top` and `bottom` must fall on row boundaries in each of those octaves.
        """
        cdef Py_ssize_t image, index, row, rows, cols, target_offset
        cdef const Octave* source
        cdef const Octave* target
        cdef uint8_t* pixels = self.pyramid.pixels
        with nogil:
            for image in range(self.layout.shape[0]):
                for index in range(first, stop - 1):
                    source, row = &self.layout[image, index], top >> index - first
                    rows = min(bottom >> index - first, source.shape[0]) - row
                    target, cols = source + 1, source.shape[1]
                    target_offset = row // 2 * target.shape[1]
                    simd.downsample_plane(
                        pixels + source.start + row * cols, rows, cols, False,
                        pixels + target.start + target_offset,
                    )
                    if self.pyramid.has_chroma and index >= CHROMA_OCTAVE:
                        simd.downsample_plane(
                            pixels + source.chroma_start + 2 * row * cols, rows, cols,
                            True, pixels + target.chroma_start + 2 * target_offset,
                        )
