# Projection of subregions on small integer filters, and rounding of FFT responses.


cdef inline void _pack_pixel_pairs(
    const int16_t* pixels, Py_ssize_t right_offset, Py_ssize_t n, int16_t* pairs
) noexcept nogil:
    """Put each pixel in a low byte, and its right neighbour in the high byte."""
    cdef Py_ssize_t i
    for i in range(n):
        pairs[i] = pixels[i] | pixels[i + right_offset] << 8


cdef inline void _apply_filters(
    FilterBank filters, const int16_t* pairs, const int32_t* tap_offsets, int16_t* out,
    Py_ssize_t pitch,
) noexcept nogil:
    """Project the subregions that start at `LANES` consecutive pixel pairs."""
    cdef Vector sums[4]
    cdef Vector pixels
    cdef const int16_t* weights
    cdef Py_ssize_t group, vector, tap, k
    for group in range(filters.n_groups):
        for vector in range(LANES // INT16_LANES):
            weights = filters.weights + group * filters.n_taps * 4 * INT16_LANES
            for k in range(4):
                sums[k] = vec_zero()
            for tap in range(filters.n_taps):
                pixels = vec_load(pairs + tap_offsets[tap] + vector * INT16_LANES)
                for k in range(4):
                    sums[k] = vec_add16(sums[k], vec_dot2(pixels, vec_load(weights)))
                    weights += INT16_LANES
            for k in range(4):
                vec_store(out + (4 * group + k) * pitch + vector * INT16_LANES, sums[k])


cdef void _sample_small_window(
    const Projector* projector, Transform transform, int16_t* pixels
) noexcept nogil:
    cdef int16_t row_major[MAX_SMALL_WINDOW * MAX_SMALL_WINDOW + INT16_LANES]
    cdef Py_ssize_t i
    cdef const Sampler* sampler = &projector.sampler
    _sample_axis_aligned(
        transform, sampler.rows, sampler.n_rows, sampler.cols, sampler.n_cols, row_major
    )
    for i in range(projector.n_plane_rows):  # each copy overwrites the last's overrun
        memcpy(
            pixels + i * projector.row_pitch,
            row_major + projector.plane_row_offsets[i], 2 * MAX_SMALL_PLANE_WIDTH,
        )


cdef void project_pixels(
    const Projector* projector, int16_t* pixels, int16_t* out
) noexcept nogil:
    """Project a sampled window. `pixels` is from `DirectProjector.allocate_pixels`."""
    cdef Py_ssize_t block, n = projector.sampler.n_points
    cdef int16_t* pairs = pixels + 2 * n
    _pack_pixel_pairs(pixels, projector.right_offset, n, pairs)
    for block in range(projector.pitch // LANES):
        _apply_filters(
            projector.filters, pairs + block * LANES, projector.tap_offsets,
            out + block * LANES, projector.pitch,
        )


cdef void project_window(
    const Projector* projector, const Pyramid* pyramid, const RotatedBox* box,
    Rotation rotation, int16_t* pixels, int16_t* out,
) noexcept nogil:
    """Sample a window into the workspace `pixels`, and project it."""
    cdef const Sampler* sampler = &projector.sampler
    cdef Transform transform = _compute_transform(
        pyramid, box, rotation, sampler.window, False
    )
    if projector.is_small and _is_axis_aligned(transform):
        _sample_small_window(projector, transform, pixels)
    else:
        _sample_grey(
            transform, sampler.point_rows, sampler.point_cols, sampler.n_points, pixels
        )
    project_pixels(projector, pixels, out)


cdef void round_responses(
    const float* responses, Py_ssize_t n, float gain, int16_t* out
) noexcept nogil:
    """Round `responses * gain`, saturating at +-32767."""
    cdef float value
    cdef Py_ssize_t i
    for i in range(n):
        value = responses[i] * gain + <float>32768.5  # positive, so truncation rounds
        value = value if value > 1 else 1
        out[i] = <int32_t>(value if value < 65535 else 65535) - 32768


cdef void deinterleave_rows(
    const int16_t* pairs, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t pitch,
    int16_t* even, int16_t* odd,
) noexcept nogil:
    """Split the first `cols` pairs of each row into two contiguous planes."""
    cdef Py_ssize_t row, i
    for row in range(rows):
        for i in range(cols):
            even[row * cols + i] = pairs[row * pitch + 2 * i]
            odd[row * cols + i] = pairs[row * pitch + 2 * i + 1]
