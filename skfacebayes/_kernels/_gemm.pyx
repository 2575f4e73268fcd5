"""The 8-bit matrix products of convolutional layers, forward and backward.

Only this module uses `vec_dot4`, so only it is compiled again for a dot-product
extension. Gradients are stochastically rounded to 6 bits, so the backward pass uses the
same integer products as detection, and is identical on every instruction set.
"""

from libc.string cimport memset

include "simd/vectors.pxi"


cdef TileShape get_tile_shape() noexcept nogil:
    return TileShape(MR, NR)


cdef inline void _interleave_rows(
    const uint8_t* rows, Py_ssize_t pitch, Py_ssize_t n, uint8_t zero_point,
    uint32_t* quads,
) noexcept nogil:
    """Interleave four rows of bytes, minus `zero_point`, into one row of quads."""
    cdef Py_ssize_t i
    for i in range(n):
        quads[i] = (
            <uint8_t>(rows[i] - zero_point)
            | <uint8_t>(rows[pitch + i] - zero_point) << 8
            | <uint8_t>(rows[2 * pitch + i] - zero_point) << 16
            | <uint32_t><uint8_t>(rows[3 * pitch + i] - zero_point) << 24
        )


cdef bint _fits_in_int16(const int8_t* panel, Py_ssize_t depth) noexcept nogil:
    """Return whether no input can overflow the 16-bit sums over `depth` quads."""
    cdef int16_t positive[4 * NR]
    cdef int16_t negative[4 * NR]
    cdef int16_t bound = 0
    cdef Py_ssize_t k, i
    memset(positive, 0, sizeof(positive))
    memset(negative, 0, sizeof(negative))
    for k in range(depth):
        for i in range(4 * NR):
            positive[i] += max(panel[4 * NR * k + i], <int8_t>0)
            negative[i] -= min(panel[4 * NR * k + i], <int8_t>0)
    for i in range(2 * NR):
        bound = max(bound, <int16_t>(positive[2 * i] + positive[2 * i + 1]))
        bound = max(bound, <int16_t>(negative[2 * i] + negative[2 * i + 1]))
    return bound * MAX_ACTIVATION < 1 << 15


cdef Py_ssize_t _find_widening_interval(
    const uint32_t* panel, Py_ssize_t depth
) noexcept nogil:
    """Return how many quads can be accumulated before the partial sums are widened.

    Any weights allow `MIN_WIDENING_INTERVAL`, and trained ones usually four times that.
    """
    if MIN_WIDENING_INTERVAL == 1:  # the partial sums have 32 bits
        return depth
    cdef Py_ssize_t interval = 8 * MIN_WIDENING_INTERVAL, start = 0
    while start < depth and interval > MIN_WIDENING_INTERVAL:
        if _fits_in_int16(<int8_t*>(panel + start * NR), min(interval, depth - start)):
            start += interval
        else:
            interval //= 2
    return interval


cdef inline uint32_t* _get_panel(PackedMatrix matrix, Py_ssize_t index) noexcept nogil:
    return matrix.quads + index * matrix.depth * NR


cdef void _update_widening_intervals(PackedMatrix matrix) noexcept nogil:
    cdef Py_ssize_t panel
    for panel in range(matrix.n_panels):
        matrix.widening_intervals[panel] = _find_widening_interval(
            _get_panel(matrix, panel), matrix.depth
        )


cdef void _multiply_tile(
    const uint8_t* left, const int32_t* row_offsets, const int32_t* quad_offsets,
    Py_ssize_t depth, Py_ssize_t widening_interval, const uint32_t* panel,
    const int32_t* bias, int32_t* out,
) noexcept nogil:
    """Compute one `MR` x `NR` tile of a product. `depth` is a multiple of 4.

    Quad `k` of row `i` of the left matrix is at `row_offsets[i] + quad_offsets[k]`.
    """
    cdef Vector partial[2 * MR]
    cdef const uint8_t* rows[MR]
    cdef Vector first, second, quad
    cdef int32_t* sums
    cdef Py_ssize_t _, k, offset, i
    for i in range(MR):
        rows[i] = left + row_offsets[i]
        vec_store(out + i * NR, vec_load(bias))
        vec_store(out + i * NR + INT32_LANES, vec_load(bias + INT32_LANES))
    while depth > 0:
        for i in range(2 * MR):
            partial[i] = vec_begin_partial(vec_load(out + i * INT32_LANES))
        for _ in range(min(widening_interval, depth) // MIN_WIDENING_INTERVAL):
            for k in range(MIN_WIDENING_INTERVAL):
                first, second = vec_load(panel), vec_load(panel + INT32_LANES)
                offset = quad_offsets[k]
                panel += NR
                for i in range(MR):
                    quad = vec_broadcast32(rows[i] + offset)
                    partial[2 * i] = vec_dot4(partial[2 * i], quad, first)
                    partial[2 * i + 1] = vec_dot4(partial[2 * i + 1], quad, second)
            quad_offsets += MIN_WIDENING_INTERVAL
        for i in range(2 * MR):
            sums = out + i * INT32_LANES
            vec_store(sums, vec_end_partial(vec_load(sums), partial[i]))
        depth -= widening_interval


cdef void pack_weights(const Layer* layer, const int8_t* weights) noexcept nogil:
    """Fill `layer.weights` from an array of shape (4 * n_taps, n_channels)."""
    cdef Py_ssize_t panel, tap, n_channels = layer.n_channels
    for tap in range(layer.weights.depth):
        for panel in range(layer.weights.n_panels):
            _interleave_rows(
                <const uint8_t*>weights + 4 * tap * n_channels + panel * NR, n_channels,
                NR, 0, _get_panel(layer.weights, panel) + tap * NR,
            )
    _update_widening_intervals(layer.weights)


cdef inline void _scale_tile(
    const int32_t* sums, const float* gains, float* out, Py_ssize_t pitch
) noexcept nogil:
    cdef Py_ssize_t row, i
    for row in range(MR):
        for i in range(NR):
            out[row * pitch + i] = sums[row * NR + i] * gains[i]


cdef inline void _requantize_tile(
    const int32_t* sums, const float* gains, uint8_t* out, Py_ssize_t pitch
) noexcept nogil:
    """Scale, round and clip a tile. A single flat loop fills whole vectors."""
    cdef uint8_t rounded[MR * NR]
    cdef Py_ssize_t i
    for i in range(MR * NR):
        rounded[i] = <uint8_t>round_and_clip(sums[i] * gains[i], MAX_ACTIVATION)
    for i in range(MR):
        memcpy(out + i * pitch, rounded + i * NR, NR)


cdef void apply_layer(
    const Layer* layer, const uint8_t* inputs, Py_ssize_t n_windows,
    uint8_t* activations, float* outputs,
) noexcept nogil:
    """Write scaled sums to `outputs` or, if that is NULL, clipped to `activations`.

    Each buffer needs `MR` windows of padding.
    """
    cdef int32_t sums[MR * NR]
    cdef float gains[MR * NR]
    cdef PackedMatrix weights = layer.weights
    cdef Py_ssize_t panel, tile, offset, i, n_channels = layer.n_channels
    for panel in range(weights.n_panels):
        for i in range(MR):
            memcpy(gains + i * NR, layer.gain + panel * NR, 4 * NR)
        for tile in range(ceil_div(n_windows * layer.n_positions, MR)):
            _multiply_tile(
                inputs, layer.position_offsets + tile * MR, layer.tap_offsets,
                weights.depth, weights.widening_intervals[panel],
                _get_panel(weights, panel), layer.bias + panel * NR, sums,
            )
            offset = tile * MR * n_channels + panel * NR
            if outputs:
                _scale_tile(sums, gains, outputs + offset, n_channels)
            else:
                _requantize_tile(sums, gains, activations + offset, n_channels)


cdef void pack_transposed_weights(
    const BackwardLayer* backward, const int8_t* weights
) noexcept nogil:
    """Fill `backward` from an array of shape (4 * n_taps, n_channels)."""
    cdef PackedMatrix matrix = backward.transposed_weights
    cdef Py_ssize_t row, k, n_channels = 4 * matrix.depth
    cdef uint32_t* column
    cdef int32_t total
    for row in range(matrix.n_panels * NR):
        total = 0
        for k in range(n_channels):
            total += weights[k]
        backward.bias[row] = -GRADIENT_ZERO_POINT * total
        column = _get_panel(matrix, row // NR) + row % NR
        for k in range(matrix.depth):
            memcpy(column + k * NR, weights + 4 * k, 4)
        weights += n_channels
    _update_widening_intervals(matrix)


cdef void _scatter_gradients(
    const BackwardLayer* backward, const uint8_t* gradients, int32_t* out
) noexcept nogil:
    """Add a batch's `gradients`, times the weights, to their receptive fields."""
    cdef const Layer* layer = backward.layer
    cdef PackedMatrix weights = backward.transposed_weights
    cdef int32_t sums[MR * NR]
    cdef Py_ssize_t n_positions = BATCH_SIZE * layer.n_positions
    cdef Py_ssize_t panel, tile, first, row, i
    cdef int32_t* target
    for panel in range(weights.n_panels):
        for tile in range(ceil_div(n_positions, MR)):
            first = tile * MR
            _multiply_tile(
                gradients + first * layer.n_channels, backward.row_offsets,
                backward.quad_offsets, weights.depth, weights.widening_intervals[panel],
                _get_panel(weights, panel), backward.bias + panel * NR, sums,
            )
            for row in range(min(<Py_ssize_t>MR, n_positions - first)):
                target = out + layer.position_offsets[first + row]
                target += layer.tap_offsets[panel * NR // 4]
                for i in range(NR):
                    target[i] += sums[row * NR + i]


cdef int64_t compute_input_gradients(
    const BackwardLayer* backward, const uint8_t* inputs, const uint8_t* gradients,
    Py_ssize_t n_windows, float gain, const float* noise, int32_t* sums, uint8_t* out,
) noexcept nogil:
    """Implement `BackwardWeights.backpropagate`. `sums` is workspace for one batch.

    Return the total magnitude of the unscaled gradients of each batch's first window.
    """
    cdef const Layer* layer = backward.layer
    cdef Py_ssize_t n_inputs = layer.n_inputs, window, i
    cdef Py_ssize_t n_outputs = layer.n_positions * layer.n_channels
    cdef const int32_t* exact
    cdef uint8_t rounded
    cdef bint is_unclipped
    cdef int64_t magnitude = 0
    for window in range(n_windows):
        if window % BATCH_SIZE == 0:
            memset(sums, 0, 4 * BATCH_SIZE * n_inputs)
            _scatter_gradients(backward, gradients + window * n_outputs, sums)
            for i in range(n_inputs):
                magnitude += max(sums[i], -sums[i])
        exact = sums + window % BATCH_SIZE * n_inputs
        for i in range(n_inputs):
            rounded = round_and_clip(
                exact[i] * gain + noise[i] + <float>(GRADIENT_ZERO_POINT - 0.5),
                2 * GRADIENT_ZERO_POINT - 1,
            )
            is_unclipped = <uint8_t>(inputs[i] - 1) < MAX_ACTIVATION - 1
            out[i] = rounded if is_unclipped else <uint8_t>GRADIENT_ZERO_POINT
        inputs, out, noise = inputs + n_inputs, out + n_inputs, noise + 1
    return magnitude


cdef inline void _pack_gradients(
    const uint8_t* gradients, Py_ssize_t pitch, uint32_t* quads, int32_t* totals
) noexcept nogil:
    """Interleave `NR` gradients of four windows as signed quads, and add them up."""
    cdef uint8_t[4] ones = [1, 1, 1, 1]
    cdef Vector sums, partial
    cdef Py_ssize_t _
    _interleave_rows(gradients, pitch, NR, GRADIENT_ZERO_POINT, quads)
    for _ in range(2):
        sums = vec_load(totals)
        partial = vec_begin_partial(sums)
        partial = vec_dot4(partial, vec_broadcast32(ones), vec_load(quads))
        vec_store(totals, vec_end_partial(sums, partial))
        totals, quads = totals + INT32_LANES, quads + INT32_LANES


cdef void _accumulate_weight_gradients(
    const BackwardLayer* backward, const uint32_t* input_quads,
    const uint32_t* gradient_quads, Py_ssize_t n_terms, float scale, float* out,
) noexcept nogil:
    cdef const Layer* layer = backward.layer
    cdef int32_t sums[MR * NR]
    cdef int32_t zero_bias[NR]
    cdef Py_ssize_t panel, interval, tile, first, row, i
    cdef const uint32_t* gradients
    cdef float* target
    memset(zero_bias, 0, sizeof(zero_bias))
    for panel in range(layer.weights.n_panels):
        gradients = gradient_quads + panel * backward.n_terms * NR
        interval = _find_widening_interval(gradients, n_terms)
        for tile in range(4 * layer.weights.depth // MR):
            first = tile * MR
            _multiply_tile(
                <const uint8_t*>(input_quads + layer.tap_offsets[first // 4]),
                backward.quad_offsets, backward.term_offsets, n_terms, interval,
                gradients, zero_bias, sums,
            )
            for row in range(MR):
                target = out + (first + row) * layer.n_channels + panel * NR
                for i in range(NR):
                    target[i] += sums[row * NR + i] * scale


cdef void accumulate_parameter_gradients(
    const BackwardLayer* backward, const uint8_t* inputs, const uint8_t* gradients,
    Py_ssize_t n_windows, float scale, uint32_t* input_quads, uint32_t* gradient_quads,
    float* weight_gradients, int32_t* bias_gradients,
) noexcept nogil:
    """Implement `BackwardWeights.compute_gradients`.

    Each quad holds one value from each of a group of four windows. The two arrays of
    quads are workspace for `backward.n_terms` pairs of a group and a position.
    """
    cdef const Layer* layer = backward.layer
    cdef Py_ssize_t n_positions = layer.n_positions, n_inputs = layer.n_inputs
    cdef Py_ssize_t n_outputs = n_positions * layer.n_channels
    cdef Py_ssize_t n_groups = n_windows // 4, n_slots = backward.n_terms // n_positions
    cdef Py_ssize_t group, slot, position, panel, term
    for group in range(n_groups):
        slot = group % n_slots
        _interleave_rows(inputs, n_inputs, n_inputs, 0, input_quads + slot * n_inputs)
        for position in range(n_positions):
            term = slot * n_positions + position
            for panel in range(layer.weights.n_panels):
                _pack_gradients(
                    gradients + position * layer.n_channels + panel * NR, n_outputs,
                    gradient_quads + (panel * backward.n_terms + term) * NR,
                    bias_gradients + panel * NR,
                )
        if slot == n_slots - 1 or group == n_groups - 1:
            _accumulate_weight_gradients(
                backward, input_quads, gradient_quads, (slot + 1) * n_positions, scale,
                weight_gradients,
            )
        inputs, gradients = inputs + 4 * n_inputs, gradients + 4 * n_outputs
