# Lookup tables with one row for each code and position of a window. The rows of a
# window are `starts + codes[window, sources]`.


def sum_entries(
    const code_t[:, ::1] codes, const int32_t[::1] sources, const int32_t[::1] starts,
    const uint8_t[::1] entries, const double[::1] scale, const double[::1] bias,
):
    """Return the scaled sum of each window's rows, by window and output.

    A row has one byte for each output, with a zero point of 128. `entries` ends with
    `MAX_OUTPUTS` bytes of padding.
    """
    cdef Py_ssize_t n_windows = codes.shape[0], n_outputs = scale.shape[0], window, i
    cdef Py_ssize_t zero_point = 128 * sources.shape[0]
    result = np.empty((n_windows, n_outputs))
    cdef double* out = _get_doubles(result)
    cdef Arena arena = Arena()
    cdef int32_t* sums = <int32_t*>arena.allocate_zeros(4 * n_windows * MAX_OUTPUTS)
    with nogil:
        if n_windows and sources.shape[0]:
            simd.accumulate_entries(
                &codes[0, 0], n_windows, codes.shape[1], &sources[0], &starts[0],
                sources.shape[0], &entries[0], n_outputs, sums,
            )
        for window in range(n_windows):
            for i in range(n_outputs):
                out[i] = (sums[i] - zero_point) * scale[i] + bias[i]
            out, sums = out + n_outputs, sums + MAX_OUTPUTS
    return result


def sum_clustered_entries(
    const code_t[:, ::1] codes, const int32_t[::1] sources, const int32_t[::1] starts,
    const int8_t[::1] entries, const uint16_t[::1] clusters,
    const int8_t[::1] appearance,
):
    """Sum each code's `appearance` term, and its cluster's entry at its position."""
    result = np.empty((codes.shape[0], 1), np.int32)
    cdef int32_t* out = <int32_t*>_get_data(result, 4)
    cdef Arena arena = Arena()
    cdef int32_t* rows = <int32_t*>arena.allocate(4 * sources.shape[0])
    cdef Py_ssize_t window
    with nogil:
        for window in range(codes.shape[0]):
            out[window] = simd.sum_clustered_window(
                &codes[window, 0], &sources[0], &starts[0], sources.shape[0],
                &entries[0], &clusters[0], &appearance[0], rows,
            )
    return result


def get_weight_row_width(Py_ssize_t n_outputs):
    """Return the width of `update_table_weights`'s `weights`, for `n_outputs`."""
    if n_outputs > MAX_OUTPUTS:
        raise ValueError(f"a table has at most {MAX_OUTPUTS} outputs, not {n_outputs}")
    return ceil_div(n_outputs + 1, simd.WEIGHT_ROW_BLOCK) * simd.WEIGHT_ROW_BLOCK


def update_table_weights(
    float[:, ::1] weights, const code_t[:, ::1] codes, const int32_t[::1] sources,
    const int32_t[::1] starts, const float[:, ::1] targets, const int64_t[::1] order,
    const uint8_t[::1] dropout_mask, const int64_t[::1] mask_offsets,
    float keep_probability, float learning_rate,
):
    """Take one Adagrad step for each window in `order`.

    A window's rows are dropped where `dropout_mask[mask_offsets[window]:]` is 0. The
    loss is the cross-entropy of a softmax whose last class is the background.
    """
    cdef Py_ssize_t n_positions = sources.shape[0], n_outputs = targets.shape[1] - 1
    cdef Py_ssize_t width = weights.shape[1], step, window, n_rows
    cdef Arena arena = Arena()
    cdef int32_t* rows = <int32_t*>arena.allocate(4 * n_positions)
    with nogil:
        for step in range(order.shape[0]):
            window = order[step]
            n_rows = simd.select_weight_rows(
                &codes[window, 0], &sources[0], &starts[0],
                &dropout_mask[mask_offsets[window]], n_positions, &weights[0, 0], width,
                rows,
            )
            simd.update_weight_rows(
                &weights[0, 0], width, rows, n_rows, &targets[window, 0], n_outputs,
                keep_probability, learning_rate,
            )


def accumulate_table_gradients(
    const uint8_t[:, :, ::1] codes, const uint8_t[:, :, ::1] gradients,
    float[:, :, ::1] entries,
):
    """Add each block's quantized `gradients` to the rows of `entries` at its codes."""
    cdef Py_ssize_t window
    with nogil:
        for window in range(codes.shape[0]):
            simd.accumulate_embedding_gradients(
                &codes[window, 0, 0], entries.shape[0], codes.shape[2],
                gradients.shape[1], &gradients[window, 0, 0], entries.shape[1],
                entries.shape[2], &entries[0, 0, 0],
            )
