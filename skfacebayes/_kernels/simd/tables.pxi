# Lookup tables: sums of their entries, and gradient descent on them.

cdef enum:
    PREFETCH_DISTANCE = 32  # in positions
    POSITIONS_PER_CHUNK = 256  # this many bytes sum within 16 bits
    MAX_WEIGHT_ROW = (MAX_OUTPUTS // WEIGHT_ROW_BLOCK + 1) * WEIGHT_ROW_BLOCK

# The fraction of each view's gradient that is replaced by the sum over all views, so
# that rare views learn from common ones.
cdef float GRADIENT_SHARING = 0.25


cdef inline void _add_byte_sums(
    int32_t* totals, Vector pair_sums, Vector high_sums
) noexcept nogil:
    """Add 16 byte sums, given as sums of 16-bit lanes and of their high bytes."""
    cdef uint16_t pairs[INT16_LANES]
    cdef uint16_t high[INT16_LANES]
    cdef Py_ssize_t i
    vec_store(pairs, pair_sums)
    vec_store(high, high_sums)
    for i in range(8):
        totals[2 * i] += <uint16_t>(pairs[i] - (high[i] << 8))
        totals[2 * i + 1] += high[i]


cdef void accumulate_entries(
    const code_t* codes, Py_ssize_t n_windows, Py_ssize_t pitch, const int32_t* sources,
    const int32_t* starts, Py_ssize_t n_positions, const uint8_t* entries,
    Py_ssize_t n_outputs, int32_t* sums,
) noexcept nogil:
    """Add the rows of `kernels.sum_entries` to `sums`, of (n_windows, MAX_OUTPUTS)."""
    cdef const uint8_t* tables[POSITIONS_PER_CHUNK]
    cdef const uint8_t* rows[POSITIONS_PER_CHUNK]
    cdef const code_t* window_codes
    cdef Vector row, pair_sums, high_sums
    cdef Py_ssize_t chunk, first, n, window, i
    # One chunk of positions for all windows, so that its tables stay in the cache.
    for chunk in range(ceil_div(n_positions, POSITIONS_PER_CHUNK)):
        first = chunk * POSITIONS_PER_CHUNK
        n = min(n_positions - first, POSITIONS_PER_CHUNK)
        for i in range(n):
            rows[i] = tables[i] = entries + starts[first + i] * n_outputs
        for window in range(n_windows + 1):
            # Prefetch this window's rows while summing those of the previous one.
            window_codes = codes + min(window, n_windows - 1) * pitch
            pair_sums = high_sums = vec_zero()
            for i in range(n):
                row = vec_broadcast128(rows[i])
                pair_sums = vec_add16(pair_sums, row)
                high_sums = vec_add16(high_sums, vec_high_bytes(row))
                rows[i] = tables[i] + window_codes[sources[first + i]] * n_outputs
                prefetch(rows[i])
                prefetch(rows[i] + MAX_OUTPUTS - 1)
            if window:
                _add_byte_sums(sums + (window - 1) * MAX_OUTPUTS, pair_sums, high_sums)


cdef int32_t sum_clustered_window(
    const code_t* codes, const int32_t* sources, const int32_t* starts,
    Py_ssize_t n_positions, const int8_t* entries, const uint16_t* clusters,
    const int8_t* appearance, int32_t* rows,
) noexcept nogil:
    """Return one sum of `kernels.sum_clustered_entries`. `rows` is workspace."""
    cdef Py_ssize_t i, code
    cdef int32_t total = 0
    # The tables exceed the cache, so each lookup is prefetched.
    for i in range(n_positions):
        code = codes[sources[min(i + PREFETCH_DISTANCE, n_positions - 1)]]
        prefetch(appearance + code)
        prefetch(clusters + code)
        code = codes[sources[i]]
        total += appearance[code]
        rows[i] = starts[i] + clusters[code]
        prefetch(entries + rows[i])
    for i in range(n_positions):
        total += entries[rows[i]]
    return total


cdef void embed_codes(
    const uint8_t* codes, Py_ssize_t n_parts, Py_ssize_t pitch, Py_ssize_t n_blocks,
    const int8_t* entries, Py_ssize_t n_channels, uint8_t* out,
) noexcept nogil:
    """Sum the table rows of each block's codes, and clip the sums.

    `entries` has the shape (n_parts, 256, n_channels). Blocks are processed `MR` at a
    time, so `codes` and `out` must be padded.
    """
    cdef Py_ssize_t n_vectors = CHANNEL_BLOCK // INT16_LANES
    cdef Py_ssize_t channel_block, channel, tile, part, i, k
    cdef Vector sums[MR * 4]  # a channel block fills at most four vectors
    cdef int16_t totals[MR * CHANNEL_BLOCK]
    cdef uint8_t clipped[MR * CHANNEL_BLOCK]
    cdef const int8_t* table
    cdef const int8_t* row
    cdef const uint8_t* tile_codes
    for channel_block in range(n_channels // CHANNEL_BLOCK):
        channel = channel_block * CHANNEL_BLOCK
        for tile in range(ceil_div(n_blocks, MR)):
            table, tile_codes = entries + channel, codes + tile * MR
            for i in range(MR * n_vectors):
                sums[i] = vec_zero()
            for part in range(n_parts):
                for i in range(MR):
                    row = table + tile_codes[i] * n_channels
                    for k in range(n_vectors):
                        sums[i * n_vectors + k] = vec_add16(
                            sums[i * n_vectors + k],
                            vec_load_widen(row + k * INT16_LANES),
                        )
                table += 256 * n_channels
                tile_codes += pitch
            for i in range(MR * n_vectors):
                vec_store(totals + i * INT16_LANES, sums[i])
            for i in range(MR * CHANNEL_BLOCK):
                clipped[i] = <uint8_t>min(
                    max(totals[i], <int16_t>0), <int16_t>MAX_ACTIVATION
                )
            for i in range(MR):
                memcpy(
                    out + (tile * MR + i) * n_channels + channel,
                    clipped + i * CHANNEL_BLOCK, CHANNEL_BLOCK,
                )


cdef void accumulate_embedding_gradients(
    const uint8_t* codes, Py_ssize_t n_parts, Py_ssize_t pitch, Py_ssize_t n_blocks,
    const uint8_t* gradients, Py_ssize_t n_codes, Py_ssize_t n_channels, float* out,
) noexcept nogil:
    """Add the `gradients` of one window's blocks to the table rows of their codes."""
    cdef float gradient[CHANNEL_BLOCK]
    cdef float* row
    cdef Py_ssize_t block, channel_block, part, i
    for block in range(n_blocks):
        for channel_block in range(n_channels // CHANNEL_BLOCK):
            for i in range(CHANNEL_BLOCK):
                gradient[i] = gradients[i] - <int32_t>GRADIENT_ZERO_POINT
            gradients += CHANNEL_BLOCK
            for part in range(n_parts):
                row = out + (part * n_codes + codes[part * pitch + block]) * n_channels
                row += channel_block * CHANNEL_BLOCK
                for i in range(CHANNEL_BLOCK):
                    row[i] += gradient[i]


cdef Py_ssize_t select_weight_rows(
    const code_t* codes, const int32_t* sources, const int32_t* starts,
    const uint8_t* mask, Py_ssize_t n_positions, const float* weights, Py_ssize_t width,
    int32_t* rows,
) noexcept nogil:
    """List and prefetch the rows of one window where `mask` is 1. Return the count."""
    cdef Py_ssize_t count = 0, i
    for i in range(n_positions):
        rows[count] = starts[i] + codes[sources[i]]
        prefetch(weights + rows[count] * width)
        count += mask[i]
    return count


cdef inline void _compute_softmax_gradient(
    const float* logits, const float* targets, Py_ssize_t n, float* gradient
) noexcept nogil:
    """Compute the gradient of -log P(any target class). Class `n` has the logit 0."""
    cdef double odds[MAX_WEIGHT_ROW]
    cdef double total = 1, target_total = targets[n] + 1e-300
    cdef Py_ssize_t i
    for i in range(n):
        odds[i] = exp(clip(logits[i], -60, 60))
        total += odds[i]
        target_total += odds[i] * targets[i]
    for i in range(n):
        gradient[i] = odds[i] / total - odds[i] * targets[i] / target_total


cdef inline void _apply_adagrad(
    float* weights, Py_ssize_t width, const int32_t* rows, Py_ssize_t n_rows,
    const float* targets, Py_ssize_t n_outputs, float keep_probability,
    float learning_rate,
) noexcept nogil:
    cdef float logits[MAX_WEIGHT_ROW]
    cdef float gradient[MAX_WEIGHT_ROW]
    cdef float increment[MAX_WEIGHT_ROW]
    cdef float squared_norm = 0, total = 0, step
    cdef float* row
    cdef Py_ssize_t i, j
    for j in range(MAX_WEIGHT_ROW):
        logits[j] = gradient[j] = increment[j] = 0
    for i in range(n_rows):
        row = weights + rows[i] * width
        for j in range(width):
            logits[j] += row[j]
    for j in range(width):
        logits[j] /= keep_probability

    _compute_softmax_gradient(logits, targets, n_outputs, gradient)
    for j in range(n_outputs):
        squared_norm += gradient[j] * gradient[j]
        total += gradient[j]
    if squared_norm < 1e-4:
        return
    for j in range(n_outputs):
        gradient[j] += GRADIENT_SHARING * (total - gradient[j])

    increment[width - 1] = squared_norm
    for i in range(n_rows):
        row = weights + rows[i] * width
        step = learning_rate / sqrtf(row[width - 1] + squared_norm)
        for j in range(width):
            row[j] += increment[j] - step * gradient[j]


cdef void update_weight_rows(
    float* weights, Py_ssize_t width, const int32_t* rows, Py_ssize_t n_rows,
    const float* targets, Py_ssize_t n_outputs, float keep_probability,
    float learning_rate,
) noexcept nogil:
    """Take one Adagrad step on the `rows` of one window."""
    # A constant width lets the compiler keep the usual row in one register.
    if width == WEIGHT_ROW_BLOCK:
        _apply_adagrad(
            weights, WEIGHT_ROW_BLOCK, rows, n_rows, targets, n_outputs,
            keep_probability, learning_rate,
        )
    else:
        _apply_adagrad(
            weights, width, rows, n_rows, targets, n_outputs, keep_probability,
            learning_rate,
        )
