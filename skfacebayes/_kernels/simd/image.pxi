# Conversion of the caller's pixels to 8-bit grey and chroma planes, and downsampling.
#
# Chroma is blue minus grey and red minus grey, in each cell of 4x4 pixels. Both are
# relative to the cell's brightness, so they vary little with illumination.

ctypedef fused sum_t:
    uint16_t
    float

# Green appears twice, so that each pair of weights sums to 128 and fits `vec_dot2`.
cdef uint8_t[16] RGB_TO_RGBG = [0, 1, 2, 1, 3, 4, 5, 4, 6, 7, 8, 7, 9, 10, 11, 10]
cdef uint8_t[4] RGBG_WEIGHTS = [77, 51, 29, 99]
cdef uint8_t[16] RGB_TO_PLANAR = [
    0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11, 128, 128, 128, 128
]
cdef uint8_t[4] ONES = [1, 1, 1, 1]


cdef bint _replace_non_finite(double* values) noexcept nogil:
    """Fill five `values` by repeating the finite ones. Return whether there are any."""
    cdef Py_ssize_t n_finite = 0, i
    for i in range(5):
        values[n_finite] = values[i]
        n_finite += values[n_finite] - values[n_finite] == 0
    for i in range(n_finite, 5 if n_finite else 0):
        values[i] = values[i - n_finite]
    return n_finite


cdef Py_ssize_t sort_sample_rows(double* samples, Py_ssize_t n_rows) noexcept nogil:
    """Implement `kernels.sort_samples`."""
    cdef Py_ssize_t row, i, j, n_kept = 0
    cdef double ordered[5]
    cdef double* values
    cdef double value, smaller
    for row in range(n_rows):
        values = samples + 5 * row
        value = values[0] + values[1] + values[2] + values[3] + values[4]
        if value - value != 0 and not _replace_non_finite(values):
            continue
        for i in range(5):
            value = values[i]
            for j in range(i):
                smaller = min(ordered[j], value)
                value = max(ordered[j], value)
                ordered[j] = smaller
            ordered[i] = value
        for i in range(5):
            samples[5 * n_kept + i] = ordered[i]
        n_kept += 1
    return n_kept


cdef inline Py_ssize_t _scale_rgb_bytes(
    const uint8_t* pixels, Py_ssize_t n, float low, float gain, uint8_t* out
) noexcept nogil:
    """Scale a prefix of a row of 8-bit RGB pixels, and return its length."""
    cdef int32_t sums[2 * LANES]
    cdef Vector order = vec_broadcast128(RGB_TO_RGBG), rgbg, products
    cdef Vector weights = vec_broadcast32(RGBG_WEIGHTS)
    cdef Py_ssize_t chunk, start, i, stop = n - 2  # a load reads 4 extra bytes
    if stop < 2 * LANES:
        return 0
    for chunk in range(ceil_div(stop, 2 * LANES)):
        start = min(chunk * 2 * LANES, stop - 2 * LANES)
        for i in range(2 * LANES // INT32_LANES):
            rgbg = vec_load_rgb(pixels + 3 * (start + i * INT32_LANES))
            products = vec_dot2(vec_shuffle8(rgbg, order), weights)
            vec_store(sums + i * INT32_LANES, vec_add_pairwise(vec_zero(), products))
        for i in range(2 * LANES):
            out[start + i] = round_and_clip(
                (sums[i] * <float>(1 / 256.0) - low) * gain, 255
            )
    return stop


cdef inline bint _scale_pixels(
    const pixel_t* pixels, Py_ssize_t n_channels, Py_ssize_t n, double low, double gain,
    uint8_t* out,
) noexcept nogil:
    cdef Py_ssize_t i, start = 0
    cdef int32_t all_finite = True
    cdef float value, low32 = low, gain32 = gain
    cdef double grey
    cdef const pixel_t* pixel
    if pixel_t is uint8_t:
        if n_channels == 3:
            start = _scale_rgb_bytes(pixels, n, low32, gain32, out)
    for i in range(start, n):
        pixel = pixels + i * n_channels
        if pixel_t is uint8_t or pixel_t is uint16_t:
            # Single precision represents these exactly, in twice as many lanes.
            if n_channels < 3:
                value = pixel[0]
            else:
                value = 77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]
                value *= <float>(1 / 256.0)
            value = (value - low32) * gain32
        else:
            grey = to_grey(pixel, n_channels)
            all_finite &= grey - grey == 0
            value = <float>((grey - low) * gain)
        out[i] = round_and_clip(value, 255)
    return all_finite


cdef bint scale_row(
    const pixel_t* pixels, Py_ssize_t n_channels, Py_ssize_t n, double low, double gain,
    uint8_t* out,
) noexcept nogil:
    """Write `(grey - low) * gain`, clipped. Return whether all pixels are finite."""
    # A constant channel count lets the compiler vectorize.
    if n_channels == 1:
        return _scale_pixels(pixels, 1, n, low, gain, out)
    if n_channels == 3:
        return _scale_pixels(pixels, 3, n, low, gain, out)
    return _scale_pixels(pixels, n_channels, n, low, gain, out)


cdef inline uint16_t _add_right_neighbour(
    const uint8_t* pixel, Py_ssize_t n_channels
) noexcept nogil:
    if n_channels > 1:
        return pixel[0] + pixel[n_channels]
    cdef uint16_t pair  # one 16-bit load avoids deinterleaving and widening bytes
    memcpy(&pair, pixel, 2)
    return (pair & 255) + (pair >> 8)


cdef inline void _downsample_channels(
    const uint8_t* plane, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t n_channels,
    uint8_t* out,
) noexcept nogil:
    cdef Py_ssize_t row, i, k, offset
    cdef const uint8_t* upper
    cdef const uint8_t* lower
    for row in range(0, rows, 2):
        upper = plane + row * cols * n_channels
        lower = upper + cols * n_channels if row + 1 < rows else upper
        for i in range(cols // 2):
            for k in range(n_channels):
                offset = 2 * i * n_channels + k
                out[i * n_channels + k] = <uint16_t>(
                    _add_right_neighbour(upper + offset, n_channels)
                    + _add_right_neighbour(lower + offset, n_channels) + 2
                ) >> 2
        for k in range(cols % 2 * n_channels):
            offset = (cols - 1) * n_channels + k
            out[cols // 2 * n_channels + k] = (upper[offset] + lower[offset] + 1) >> 1
        out += (cols + 1) // 2 * n_channels


cdef void downsample_plane(
    const uint8_t* plane, Py_ssize_t rows, Py_ssize_t cols, bint is_chroma, uint8_t* out
) noexcept nogil:
    """Average blocks of 2x2 pixels, replicating an odd last row or column."""
    # A constant channel count lets the compiler vectorize.
    if is_chroma:
        _downsample_channels(plane, rows, cols, 2, out)
    else:
        _downsample_channels(plane, rows, cols, 1, out)


cdef inline Py_ssize_t _sum_rgb_byte_cells(
    const uint8_t* pixels, Py_ssize_t cols, int32_t* sums
) noexcept nogil:
    """Write red, green, blue and 0 for a prefix of the cells. Return its length."""
    cdef Vector order = vec_broadcast128(RGB_TO_PLANAR), ones = vec_broadcast32(ONES)
    cdef Vector partial, rgb
    cdef Py_ssize_t n_vectors = max(cols - 2, 0) // INT32_LANES  # loads read further
    cdef Py_ssize_t i, row
    for i in range(n_vectors):
        partial = vec_zero()
        for row in range(CHROMA_CELL_SIZE):
            rgb = vec_load_rgb(pixels + 3 * (row * cols + INT32_LANES * i))
            partial = vec_add16(partial, vec_dot2(vec_shuffle8(rgb, order), ones))
        vec_store(sums + INT32_LANES * i, vec_add_pairwise(vec_zero(), partial))
    return n_vectors * INT32_LANES // CHROMA_CELL_SIZE


cdef inline void _sum_cells(
    const pixel_t* pixels, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t n_channels,
    Py_ssize_t left, double low, double gain, sum_t* column_sums, sum_t* cell_sums,
    float* out,
) noexcept nogil:
    """Bytes are summed and then scaled; other pixels are scaled first."""
    cdef Py_ssize_t n = cols * n_channels, row, channel, i
    cdef Py_ssize_t n_cells = ceil_div(left + cols, CHROMA_CELL_SIZE), n_done = 0
    cdef sum_t* line = column_sums + left * n_channels
    cdef int32_t* rgb_sums = <int32_t*>cell_sums  # overlaps only the finished cells
    cdef float* sums
    cdef float column_low = low * rows, gain32 = gain
    if pixel_t is uint8_t:
        if n_channels == 3 and left == 0 and rows == CHROMA_CELL_SIZE:
            n_done = _sum_rgb_byte_cells(pixels, cols, rgb_sums)
    for channel in range(3):
        for i in range(n_done):
            out[channel * n_cells + i] = rgb_sums[4 * i + channel]

    cdef Py_ssize_t start = n_done * CHROMA_CELL_SIZE * n_channels
    memset(line + start, 0, (n - start) * sizeof(sum_t))
    for row in range(rows):
        for i in range(start, n):
            if sum_t is uint16_t:
                line[i] += <uint16_t>pixels[i]
            else:
                line[i] += <float>((pixels[i] - low) * gain)
        pixels += n
    for i in range(start, n_cells * CHROMA_CELL_SIZE * n_channels):
        cell_sums[i] = (
            column_sums[i] + column_sums[i + n_channels]
            + column_sums[i + 2 * n_channels] + column_sums[i + 3 * n_channels]
        )
    for channel in range(3):
        sums = out + channel * n_cells
        for i in range(n_done, n_cells):
            sums[i] = cell_sums[i * CHROMA_CELL_SIZE * n_channels + channel]
        if sum_t is uint16_t:
            # The first and last cells may be incomplete.
            sums[0] += column_low * left
            sums[n_cells - 1] += column_low * (n_cells * CHROMA_CELL_SIZE - left - cols)
            for i in range(n_cells):
                sums[i] = (sums[i] - column_low * CHROMA_CELL_SIZE) * gain32


cdef void sum_cell_row(
    const pixel_t* pixels, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t n_channels,
    Py_ssize_t left, double low, double gain, void* column_sums, void* cell_sums,
    float* out,
) noexcept nogil:
    """Sum one row of cells into `out`, of shape (3, n_cells).

    `column_sums` and `cell_sums` are workspace; the former must be zero-initialized.
    """
    if pixel_t is uint8_t:
        _sum_cells(
            pixels, rows, cols, n_channels, left, low, gain, <uint16_t*>column_sums,
            <uint16_t*>cell_sums, out,
        )
    else:
        _sum_cells(
            pixels, rows, cols, n_channels, left, low, gain, <float*>column_sums,
            <float*>cell_sums, out,
        )


cdef inline uint8_t _quantize_softsign(float value, float knee) noexcept nogil:
    """Map 0 to `NEUTRAL_CHROMA`, and `knee` to half way between that and the limit."""
    cdef float centre = NEUTRAL_CHROMA
    return round_and_clip(
        centre + centre * value / (fabsf(value) + knee), 2 * centre - 1
    )


cdef void quantize_chroma_row(
    const float* sums, Py_ssize_t n, uint8_t* out
) noexcept nogil:
    """Convert cell sums of shape (3, n) to (blue, red) chroma bytes."""
    cdef float noise_floor = 16 * CHROMA_CELL_SIZE * CHROMA_CELL_SIZE, grey, knee
    cdef Py_ssize_t i
    for i in range(n):
        grey = (77 * sums[i] + 150 * sums[n + i] + 29 * sums[2 * n + i]) / 256
        knee = <float>0.22 * ((grey if grey > 0 else 0) + noise_floor)
        out[2 * i] = _quantize_softsign(sums[2 * n + i] - grey, knee)
        out[2 * i + 1] = _quantize_softsign(sums[i] - grey, knee)
