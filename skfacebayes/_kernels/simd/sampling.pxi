# Sampling of windows at any position, size and tilt from a pyramid.

cdef enum:
    FIXED_POINT_ONE = 65536  # coordinates have 16 fractional bits
    MAX_OFFSET = 8192  # in pixels from a window's centre; more would overflow
    CHUNK_SIZE = 256  # points sampled together
    SEGMENT_PIXELS = 15  # that a 16-byte load covers, with their right neighbours
    MAX_STRIP_WIDTH = 64  # in window pixels, from a vector's first column to its last
    MAX_SEGMENTS = 2 * MAX_STRIP_WIDTH // SEGMENT_PIXELS + 1


cdef struct AxisTransform:
    # One image coordinate as a clipped affine function of a window's row and column.
    int32_t origin, per_row, per_col, low, high


cdef struct Transform:
    const uint8_t* anchor  # the pixel at coordinates (0, 0)
    int32_t pitch
    AxisTransform y, x


cdef struct Strip:
    # The shuffles that gather `INT16_LANES` columns of a window from an image row.
    int32_t first_col, n_segments
    uint16_t shuffles[MAX_SEGMENTS * INT16_LANES]
    int16_t right_weights[INT16_LANES]


cdef inline int64_t _init_axis(
    AxisTransform* axis, double centre, double per_row, double per_col,
    double centre_row, double centre_col, int64_t start, int64_t length,
) noexcept nogil:
    """Initialize `axis`, and return the index of its anchor pixel."""
    cdef int64_t anchor = <int64_t>floor(clip(centre, start, start + length - 1))
    cdef double origin = centre - anchor - per_row * centre_row - per_col * centre_col
    anchor -= start
    origin = clip(origin, -MAX_OFFSET, MAX_OFFSET)
    axis.origin = <int32_t>floor(origin * FIXED_POINT_ONE)
    axis.per_row = <int32_t>floor(clip(per_row, -8, 8) * FIXED_POINT_ONE + 0.5)
    axis.per_col = <int32_t>floor(clip(per_col, -8, 8) * FIXED_POINT_ONE + 0.5)
    axis.low = -min(anchor, MAX_OFFSET) * FIXED_POINT_ONE
    axis.high = min(length - 1 - anchor, MAX_OFFSET) * FIXED_POINT_ONE
    return anchor


cdef Transform _compute_transform(
    const Pyramid* pyramid, const RotatedBox* box, Rotation rotation,
    WindowShape window, bint on_chroma,
) noexcept nogil:
    """Map a window to an octave. The anchor is NULL for the chroma of a grey image."""
    cdef double step = box.size / window.face_height, scale = 1
    cdef double centre_row = (window.rows - 1) / 2.0
    cdef double centre_col = (window.cols - 1) / 2.0
    cdef Py_ssize_t index = 0
    if on_chroma and pyramid.has_chroma:
        index, scale = CHROMA_OCTAVE, 1.0 / CHROMA_CELL_SIZE
    # Larger steps would alias; much smaller ones would blur.
    while step * scale >= 1.6 and index + 1 < pyramid.n_octaves:
        scale /= 2
        index += 1
    cdef const Octave* octave = pyramid.layout + box.image * pyramid.n_octaves + index
    cdef double step_cos = step * scale * rotation.cos
    cdef double step_sin = step * scale * rotation.sin
    cdef Transform transform
    cdef int64_t row = _init_axis(
        &transform.y, box.row * scale - 0.5, step_cos, -step_sin * box.stretch,
        centre_row, centre_col, octave.corner[0], octave.shape[0],
    )
    cdef int64_t col = _init_axis(
        &transform.x, box.col * scale - 0.5, step_sin, step_cos * box.stretch,
        centre_row, centre_col, octave.corner[1], octave.shape[1],
    )
    transform.pitch = octave.shape[1]
    cdef int64_t offset = row * transform.pitch + col
    if not on_chroma:
        transform.anchor = pyramid.pixels + octave.start + offset
    elif pyramid.has_chroma:
        transform.anchor = pyramid.pixels + octave.chroma_start + 2 * offset
    else:
        transform.anchor = NULL
    return transform


cdef inline void _crop_axis(
    AxisTransform* axis, double rows, double cols, double before, double after
) noexcept nogil:
    """End the image `before` and `after` window pixels from the window's centre."""
    cdef double step = hypot(axis.per_row, axis.per_col), centre = (
        axis.origin + axis.per_row * (rows - 1) / 2 + axis.per_col * (cols - 1) / 2
    )
    axis.low = <int32_t>clip(centre - before * step, axis.low, axis.high)
    axis.high = <int32_t>clip(centre + after * step, axis.low, axis.high)


cdef inline int32_t _map_point(
    AxisTransform axis, int32_t row, int32_t col
) noexcept nogil:
    cdef int32_t value = axis.origin + axis.per_row * row + axis.per_col * col
    return min(max(value, axis.low), axis.high)


cdef inline int32_t _get_half_extent(
    AxisTransform axis, int32_t rows, int32_t cols
) noexcept nogil:
    """Return the distance in pixels from a window's centre to its furthest corner."""
    return <int32_t>(fabsf(axis.per_row) * rows + fabsf(axis.per_col) * cols) >> 17


cdef inline void _prefetch_window(
    Transform transform, int32_t rows, int32_t cols, int32_t n_channels
) noexcept nogil:
    """Prefetch all rows of a window; in training, none of them is cached."""
    cdef int32_t y = _map_point(transform.y, rows // 2, cols // 2) >> 16
    cdef int32_t x = _map_point(transform.x, rows // 2, cols // 2) >> 16
    cdef int32_t half_height = _get_half_extent(transform.y, rows, cols)
    cdef int32_t half_width = _get_half_extent(transform.x, rows, cols)
    cdef int32_t row, top = max(y - half_height, transform.y.low >> 16)
    cdef const uint8_t* centre
    for row in range(top, min(y + half_height, transform.y.high >> 16)):
        centre = transform.anchor + (row * transform.pitch + x) * n_channels
        prefetch(centre - half_width * n_channels)
        prefetch(centre + half_width * n_channels)


cdef inline void _gather_pairs(
    const uint8_t* pixels, const int32_t* offsets, uint16_t* out
) noexcept nogil:
    """Gather four pairs of bytes, with a single store."""
    cdef uint64_t packed = 0
    cdef uint16_t pair
    cdef int i
    for i in range(4):
        memcpy(&pair, pixels + offsets[i], 2)
        packed |= <uint64_t>pair << 16 * i
    memcpy(out, &packed, 8)


cdef inline int16_t _get_lower_weight(int32_t y) noexcept nogil:
    return (y >> 1) & 0x7FFF


cdef inline int16_t _get_right_weight(int32_t x) noexcept nogil:
    return (x >> 9) & 0x7F


cdef inline int16_t _interpolate_bilinear(
    uint16_t upper, uint16_t lower, int16_t lower_weight, int16_t right_weight
) noexcept nogil:
    """Interpolate between two pairs of horizontally adjacent pixels."""
    cdef int16_t left_weight = 128 - right_weight
    cdef int16_t top = (upper & 255) * left_weight + (upper >> 8) * right_weight
    cdef int16_t bottom = (lower & 255) * left_weight + (lower >> 8) * right_weight
    bottom = (<int16_t>(bottom - top) * lower_weight) >> 16
    return <int16_t>(top + 2 * bottom + 64) >> 7


cdef void _sample_grey(
    Transform transform, const int32_t* rows, const int32_t* cols, Py_ssize_t n,
    int16_t* out,
) noexcept nogil:
    """Interpolate at `n` points, a multiple of `LANES`. Edge pixels are replicated."""
    cdef int32_t offsets[CHUNK_SIZE]
    cdef int16_t lower_weights[CHUNK_SIZE]
    cdef int16_t right_weights[CHUNK_SIZE]
    cdef uint16_t upper[CHUNK_SIZE]
    cdef uint16_t lower[CHUNK_SIZE]
    cdef int32_t loaded[4]
    cdef volatile int32_t* scalar_offsets = offsets  # prevents slow vector gathers
    cdef const uint8_t* lower_anchor = transform.anchor + transform.pitch
    cdef Py_ssize_t chunk, start, count, i, j
    cdef int32_t y, x
    for chunk in range(ceil_div(n, CHUNK_SIZE)):
        start = chunk * CHUNK_SIZE
        count = min(CHUNK_SIZE, n - start) // LANES * LANES
        # Three loops, because only the second cannot be vectorized.
        for i in range(count):
            y = _map_point(transform.y, rows[start + i], cols[start + i])
            x = _map_point(transform.x, rows[start + i], cols[start + i])
            offsets[i] = (y >> 16) * transform.pitch + (x >> 16)
            lower_weights[i] = _get_lower_weight(y)
            right_weights[i] = _get_right_weight(x)
        for i in range(count // 4):
            for j in range(4):
                loaded[j] = scalar_offsets[4 * i + j]
            _gather_pairs(transform.anchor, loaded, upper + 4 * i)
            _gather_pairs(lower_anchor, loaded, lower + 4 * i)
        for i in range(count):
            out[start + i] = _interpolate_bilinear(
                upper[i], lower[i], lower_weights[i], right_weights[i]
            )


cdef void _sample_chroma(
    Transform transform, const int32_t* rows, const int32_t* cols, Py_ssize_t n,
    uint16_t* out,
) noexcept nogil:
    """Write the nearest pair of chroma bytes at `n` points, a multiple of `LANES`."""
    cdef int32_t offsets[CHUNK_SIZE]
    cdef int32_t loaded[4]
    cdef volatile int32_t* scalar_offsets = offsets  # prevents slow vector gathers
    cdef Py_ssize_t chunk, start, count, i, j
    cdef int32_t y, x, half = FIXED_POINT_ONE // 2
    if not transform.anchor:
        memset(out, NEUTRAL_CHROMA, 2 * n)
        return
    for chunk in range(ceil_div(n, CHUNK_SIZE)):
        start = chunk * CHUNK_SIZE
        count = min(CHUNK_SIZE, n - start) // LANES * LANES
        for i in range(count):
            y = _map_point(transform.y, rows[start + i], cols[start + i]) + half
            x = _map_point(transform.x, rows[start + i], cols[start + i]) + half
            offsets[i] = 2 * ((y >> 16) * transform.pitch + (x >> 16))
        for i in range(count // 4):
            for j in range(4):
                loaded[j] = scalar_offsets[4 * i + j]
            _gather_pairs(transform.anchor, loaded, out + start + 4 * i)


cdef inline bint _is_axis_aligned(Transform transform) noexcept nogil:
    """Return whether `_sample_axis_aligned` applies.

    A step of two pixels or more occurs only beyond the coarsest octave.
    """
    return (
        transform.y.per_col == transform.x.per_row == 0
        and -2 * FIXED_POINT_ONE < transform.x.per_col < 2 * FIXED_POINT_ONE
    )


cdef inline void _init_strip(
    Strip* strip, AxisTransform axis, const int32_t* cols
) noexcept nogil:
    cdef int32_t image_cols[INT16_LANES]
    cdef int32_t first = MAX_OFFSET, last = -MAX_OFFSET, x
    cdef uint16_t index
    cdef Py_ssize_t segment, i
    for i in range(INT16_LANES):
        x = _map_point(axis, 0, cols[i])
        image_cols[i], strip.right_weights[i] = x >> 16, _get_right_weight(x)
        first, last = min(first, image_cols[i]), max(last, image_cols[i])
    strip.first_col, strip.n_segments = first, (last - first) // SEGMENT_PIXELS + 1
    for segment in range(strip.n_segments):
        for i in range(INT16_LANES):
            index = image_cols[i] - first - <int32_t>segment * SEGMENT_PIXELS
            strip.shuffles[segment * INT16_LANES + i] = (
                index * 0x101 + 0x100 if index < SEGMENT_PIXELS else 0x8080
            )


cdef void _sample_axis_aligned(
    Transform transform, const int32_t* rows, Py_ssize_t n_rows, const int32_t* cols,
    Py_ssize_t n_cols, int16_t* out,
) noexcept nogil:
    """Compute `_sample_grey` on the product of `rows` and `cols`, in row-major order.

    All rows have the same image columns, so byte shuffles replace the scalar gathers.
    `cols` and `out` need `INT16_LANES` elements of padding.
    """
    cdef Strip strip
    cdef uint16_t upper[INT16_LANES]
    cdef uint16_t lower[INT16_LANES]
    cdef Vector above, below, shuffle, pixels
    cdef const uint8_t* line
    cdef Py_ssize_t block, row, segment, i
    cdef int32_t y
    # From right to left, so that what overruns into the next row is overwritten.
    for block in reversed(range(ceil_div(n_cols, INT16_LANES))):
        _init_strip(&strip, transform.x, cols + block * INT16_LANES)
        for row in range(n_rows):
            y = _map_point(transform.y, rows[row], 0)
            line = transform.anchor + (y >> 16) * transform.pitch + strip.first_col
            above = below = vec_zero()
            for segment in range(strip.n_segments):
                shuffle = vec_load(strip.shuffles + segment * INT16_LANES)
                pixels = vec_broadcast128(line)
                above = vec_add8(above, vec_shuffle8(pixels, shuffle))
                pixels = vec_broadcast128(line + transform.pitch)
                below = vec_add8(below, vec_shuffle8(pixels, shuffle))
                line += SEGMENT_PIXELS
            vec_store(upper, above)
            vec_store(lower, below)
            for i in range(INT16_LANES):
                out[row * n_cols + block * INT16_LANES + i] = _interpolate_bilinear(
                    upper[i], lower[i], _get_lower_weight(y), strip.right_weights[i]
                )


cdef void sample_window(
    const Sampler* sampler, const Pyramid* pyramid, const RotatedBox* box,
    const double* borders, int16_t* out,
) noexcept nogil:
    """Sample one window for `WindowSampler.sample`. `borders` may be NULL.

    `out` needs `INT16_LANES` elements of padding.
    """
    cdef Py_ssize_t rows = sampler.window.rows, cols = sampler.window.cols
    cdef Py_ssize_t n = sampler.n_points
    cdef double unit = sampler.window.face_height
    cdef Transform transform = _compute_transform(
        pyramid, box, get_rotation(box), sampler.window, sampler.on_chroma
    )
    _prefetch_window(transform, rows, cols, 1 + sampler.on_chroma)
    if borders:
        _crop_axis(&transform.y, rows, cols, borders[0] * unit, borders[1] * unit)
        _crop_axis(&transform.x, rows, cols, borders[2] * unit, borders[3] * unit)
    if sampler.on_chroma:
        _sample_chroma(
            transform, sampler.point_rows, sampler.point_cols, n, <uint16_t*>out
        )
    elif _is_axis_aligned(transform):
        _sample_axis_aligned(
            transform, sampler.rows, sampler.n_rows, sampler.cols, sampler.n_cols, out
        )
    else:
        _sample_grey(transform, sampler.point_rows, sampler.point_cols, n, out)


cdef void sample_window_chroma(
    const Sampler* sampler, const Pyramid* pyramid, const RotatedBox* box,
    Rotation rotation, uint16_t* out,
) noexcept nogil:
    """Sample the chroma of one window, without prefetching."""
    _sample_chroma(
        _compute_transform(pyramid, box, rotation, sampler.window, True),
        sampler.point_rows, sampler.point_cols, sampler.n_points, out,
    )
