# Projection of subregions: directly on small filters, or around `scipy.fft`.


cdef simd.FilterBank _make_filter_bank(Arena arena, basis) except *:
    n_filters, size = basis.shape[:2]
    n_lanes = simd.get_vector_bytes() // 2
    padded = np.pad(basis.astype(np.int8), [(0, -n_filters % 4), (0, 0), (0, size % 2)])
    pairs = padded.view(np.int16).reshape(len(padded) // 4, 4, -1).swapaxes(1, 2)
    weights = aligned_zeros((*pairs.shape, n_lanes), np.int16)
    weights[:] = pairs[..., None]
    return simd.FilterBank(
        <int16_t*>arena.retain(weights, np.int16), pairs.shape[0], pairs.shape[1]
    )


cdef _get_tap_positions(size):
    """Return the row and column, in a subregion, of the left pixel of each tap."""
    return np.indices((size, size), np.int32)[..., ::2].reshape(2, -1)


@cython.final
cdef class DirectProjector:
    """Sample windows, and project their subregions on small integer filters.

    A window is sampled as `stride` x `stride` polyphase planes, stored consecutively.
    Subregions then start at consecutive addresses, and fill the lanes of a vector.
    """

    cdef Arena arena
    cdef simd.Projector projector
    cdef simd.SubregionGrid grid
    cdef const int32_t[:, ::1] indices  # of each sample, in a row-major window
    cdef readonly Py_ssize_t row_pitch, pitch

    def __init__(self, predictor):
        cdef Arena arena = Arena()
        cdef simd.Projector* projector = &self.projector
        self.arena = arena
        stride, border = predictor.stride, predictor.border
        rows, cols = predictor.window
        n_rows, n_cols = predictor.positions
        self.row_pitch = cols // stride
        self.pitch = pad_to_lanes((n_rows - 1) * self.row_pitch + n_cols)
        self.grid = simd.SubregionGrid(n_rows, n_cols, self.row_pitch, self.pitch)
        projector.row_pitch, projector.pitch = self.row_pitch, self.pitch

        projector.sampler = _make_sampler(
            arena, predictor.face_height, rows, cols, border, stride
        )
        indices = _order_by_plane(np.indices((rows, cols)), stride)
        self.indices = _flatten_points(indices)

        projector.filters = _make_filter_bank(arena, predictor.basis)
        plane_size = rows // stride * self.row_pitch
        projector.right_offset = 1 if stride == 1 else plane_size
        row, col = _get_tap_positions(predictor.basis.shape[1])
        plane = row % stride * stride + col % stride
        offsets = plane * plane_size + row // stride * self.row_pitch + col // stride
        projector.tap_offsets = <int32_t*>arena.retain(offsets, np.int32)

        projector.is_small = (
            max(rows, cols) <= simd.MAX_SMALL_WINDOW
            and self.row_pitch <= simd.MAX_SMALL_PLANE_WIDTH
        )
        offsets = np.arange(0, rows * cols, self.row_pitch).reshape(-1, stride**2).T
        projector.plane_row_offsets = <int32_t*>arena.retain(offsets, np.int32)
        projector.n_plane_rows = offsets.size

    cdef int16_t* allocate_pixels(self, Arena arena) except NULL:
        cdef Py_ssize_t length = 3 * self.projector.sampler.n_points + 2 * LANES
        return <int16_t*>arena.allocate_zeros(2 * length)

    cdef int16_t* allocate_coefficients(self, Arena arena) except NULL:
        cdef Py_ssize_t n_filters = 4 * self.projector.filters.n_groups
        return <int16_t*>arena.allocate(2 * n_filters * self.pitch)

    def project_windows(self, const int16_t[:, :, :] windows):
        """Return the coefficients of `windows`, by window, filter and subregion."""
        cdef Arena arena = Arena()
        cdef int16_t* pixels = self.allocate_pixels(arena)
        shape = windows.shape[0], 4 * self.projector.filters.n_groups, self.pitch
        result = np.empty(shape, np.int16)
        cdef int16_t[:, :, ::1] out = result
        cdef Py_ssize_t i, j
        with nogil:
            for i in range(windows.shape[0]):
                for j in range(self.indices.shape[1]):
                    pixels[j] = windows[i, self.indices[0, j], self.indices[1, j]]
                simd.project_pixels(&self.projector, pixels, &out[i, 0, 0])
        return result

    def encode(
        self, Octaves octaves, boxes, Quantizer quantizer, code_t[:, :, ::1] out
    ):
        """Sample, project and encode one window at a time, while it is in the cache."""
        cdef StridedView box_view = _get_view(boxes, sizeof(RotatedBox))
        cdef Arena arena = Arena()
        cdef int16_t* pixels = self.allocate_pixels(arena)
        cdef int16_t* coefficients = self.allocate_coefficients(arena)
        cdef int16_t* contrast = <int16_t*>arena.allocate(2 * self.pitch)
        cdef const RotatedBox* box
        cdef Py_ssize_t i
        with nogil:
            for i in range(box_view.length):
                box = _get_box(box_view, i)
                simd.project_window(
                    &self.projector, &octaves.pyramid, box, get_rotation(box), pixels,
                    coefficients,
                )
                simd.encode_window(
                    &quantizer.coder, coefficients, self.grid, contrast, &out[i, 0, 0]
                )


def normalize_windows(
    const int16_t[:, :, :] windows, const int16_t[:, :] mask, double std,
    float[:, :, :] out,
):
    """Scale 8-bit `windows` to a mean of 0 and `std`, measured where `mask` is 1.

    A variance below 1 counts as 1. The rows of all three arrays are contiguous.
    """
    cdef Py_ssize_t rows = windows.shape[1], cols = windows.shape[2], window, row, i
    cdef double n = np.count_nonzero(mask), mean, variance, gain
    cdef int64_t total, squares  # exact, so that every platform gives the same result
    cdef const int16_t* pixels
    cdef const int16_t* weights
    cdef float* target
    cdef uint16_t value
    with nogil:
        for window in range(windows.shape[0]):
            total = squares = 0
            for row in range(rows):
                pixels, weights = &windows[window, row, 0], &mask[row, 0]
                for i in range(cols):
                    value = pixels[i] * weights[i]
                    total += value
                    squares += <uint16_t>(value * value)
            mean, variance = total / n, (n * squares - <double>total * total) / (n * n)
            gain = std / sqrt(max(variance, 1))
            for row in range(rows):
                pixels, target = &windows[window, row, 0], &out[window, row, 0]
                for i in range(cols):
                    target[i] = <float>((pixels[i] - mean) * gain)


def unpack_responses(const float[:, :, :, ::1] pairs, Py_ssize_t rows, Py_ssize_t cols):
    """Round the responses of filters that are packed as real and imaginary parts.

    `pairs` is a complex array viewed as floats. The first `rows` and `cols` of each
    plane are kept, flattened and padded to a multiple of `LANES`.
    """
    shape = pairs.shape[0], 2 * pairs.shape[1], pad_to_lanes(rows * cols)
    result = np.zeros(shape, np.int16)
    cdef int16_t[:, :, ::1] out = result
    cdef Py_ssize_t window, k, pitch = pairs.shape[3]
    cdef Arena arena = Arena()
    cdef int16_t* rounded = <int16_t*>arena.allocate(2 * rows * pitch)
    with nogil:
        for window in range(pairs.shape[0]):
            for k in range(pairs.shape[1]):
                simd.round_responses(&pairs[window, k, 0, 0], rows * pitch, 1, rounded)
                simd.deinterleave_rows(
                    rounded, rows, cols, pitch, &out[window, 2 * k, 0],
                    &out[window, 2 * k + 1, 0],
                )
    return result


def split_blocks(const int16_t[:, :, :] windows, Py_ssize_t size):
    """Return `windows` as floats of shape (n_windows, size, size, n_blocks)."""
    cdef Py_ssize_t rows = windows.shape[1] // size, cols = windows.shape[2] // size
    result = np.empty((windows.shape[0], size, size, rows * cols), np.float32)
    cdef float[:, :, :, ::1] out = result
    cdef Py_ssize_t window, y, x, row, col
    with nogil:
        for window in range(windows.shape[0]):
            for y in range(size):
                for x in range(size):
                    for row in range(rows):
                        for col in range(cols):
                            out[window, y, x, row * cols + col] = windows[
                                window, row * size + y, col * size + x
                            ]
    return result


def select_responses(
    const float[:, :, ::1] spectra, const int64_t[::1] frequencies,
    const float[::1] gains,
):
    """Scale and round some `frequencies` of each block, by window and frequency."""
    cdef Py_ssize_t n_blocks = spectra.shape[2], window, k
    shape = spectra.shape[0], frequencies.shape[0], pad_to_lanes(n_blocks)
    result = np.zeros(shape, np.int16)
    cdef int16_t[:, :, ::1] out = result
    with nogil:
        for window in range(spectra.shape[0]):
            for k in range(frequencies.shape[0]):
                simd.round_responses(
                    &spectra[window, frequencies[k], 0], n_blocks, gains[k],
                    &out[window, k, 0],
                )
    return result
