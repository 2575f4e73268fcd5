# The scores of every window of a grid. Codes have 4 bits, so a table fits in a register
# and one shuffle looks up a whole vector of adjacent windows.

cdef enum:
    # One pass over the tables keeps the sums of so many blocks and views in registers.
    BLOCKS_PER_PASS = 3
    VIEWS_PER_PASS = 3


cdef Py_ssize_t _cover_with_blocks(
    const Span* spans, Py_ssize_t n_rows, Py_ssize_t pitch, Py_ssize_t trim,
    Py_ssize_t block_size, int32_t* starts,
) noexcept nogil:
    """Cover `spans`, shortened by `trim`, with blocks that may wrap into the next row.

    Write the blocks' offsets to `starts`, and return their count.
    """
    cdef Py_ssize_t row, offset = 0, count = 0
    for row in range(n_rows):
        if spans[row].start < spans[row].stop:
            offset = max(offset, row * pitch + spans[row].start)
            while offset < row * pitch + spans[row].stop - trim:
                starts[count] = offset
                offset += block_size
                count += 1
    return count


cdef void _sample_axis_aligned_grid(
    Scanner* scanner, Transform transform, Py_ssize_t n_rows
) noexcept nogil:
    """All non-empty rows start in the same column, and are `pitch` long."""
    cdef int16_t* pixels = scanner.scores - MAX_GRID_PIXELS  # unused until scoring
    cdef Py_ssize_t start = MAX_GRID_SIDE, pitch = scanner.pitch, row
    for row in range(n_rows):
        start = min(start, scanner.pixel_spans[row].start)
    if start < MAX_GRID_SIDE:
        _sample_axis_aligned(
            transform, scanner.ramp, n_rows, scanner.ramp + start, pitch, pixels
        )
        _pack_pixel_pairs(pixels, 1, n_rows * pitch, scanner.pixel_pairs + start)


cdef inline Transform _compute_grid_transform(
    const Scanner* scanner, const Pyramid* pyramid, const WindowGrid* grid,
    Py_ssize_t subregion_size, bint on_chroma,
) noexcept nogil:
    """Map the centres of a grid's subregions, or for a size of 1 its pixels."""
    cdef WindowShape extent = scanner.window
    extent.rows += grid.rows - subregion_size
    extent.cols += grid.cols - subregion_size
    return _compute_transform(
        pyramid, &grid.box, get_rotation(&grid.box), extent, on_chroma
    )


cdef void _sample_grid(Scanner* scanner, Transform transform) noexcept nogil:
    cdef Py_ssize_t n_rows = scanner.n_rows + scanner.window.rows - 1, row, start, n
    if _is_axis_aligned(transform):
        _sample_axis_aligned_grid(scanner, transform, n_rows)
        return
    cdef int16_t line[MAX_GRID_PIXELS]
    memset(line, 0, sizeof(line))
    for row in range(n_rows):
        start = scanner.pixel_spans[row].start
        if start < scanner.pixel_spans[row].stop:
            n = pad_to_lanes(scanner.pixel_spans[row].stop - start)
            _sample_grey(transform, scanner.zeros, scanner.ramp + start, n, line)
            _pack_pixel_pairs(
                line, 1, n, scanner.pixel_pairs + row * scanner.pitch + start
            )
        transform.y.origin += transform.y.per_row
        transform.x.origin += transform.x.per_row


cdef void _encode_grid(Scanner* scanner) noexcept nogil:
    cdef int16_t* coefficients = scanner.coefficients
    cdef int16_t* contrast = coefficients + 4 * scanner.filters.n_groups * LANES
    cdef Py_ssize_t size = scanner.filter_size, block, offset
    cdef Py_ssize_t n_blocks = _cover_with_blocks(
        scanner.pixel_spans, scanner.n_rows + scanner.window.rows - size, scanner.pitch,
        size - 1, LANES, scanner.block_starts,
    )
    for block in range(n_blocks):
        offset = scanner.block_starts[block]
        _apply_filters(
            scanner.filters, scanner.pixel_pairs + offset, scanner.tap_offsets,
            coefficients, LANES,
        )
        _compute_energy(scanner.coder, coefficients, LANES, contrast)
        _convert_to_contrast(scanner.coder, contrast, 0)
        _encode_subregions(
            scanner.coder, coefficients, LANES, contrast, scanner.codes + offset,
            scanner.capacity,
        )


cdef void _encode_grid_chroma(Scanner* scanner, Transform transform) noexcept nogil:
    """Fill the last two parts from the chroma at each subregion's centre."""
    cdef Py_ssize_t size = scanner.filter_size, row, start, n
    cdef uint16_t line[MAX_GRID_PIXELS]
    cdef uint8_t* blue
    for row in range(scanner.n_rows + scanner.window.rows - size):
        start = scanner.pixel_spans[row].start
        if start < scanner.pixel_spans[row].stop:
            n = pad_to_lanes(scanner.pixel_spans[row].stop - start - size + 1)
            _sample_chroma(transform, scanner.zeros, scanner.ramp + start, n, line)
            blue = scanner.codes + (scanner.n_parts - 2) * scanner.capacity
            blue += row * scanner.pitch + start
            _encode_chroma(line, n, blue, blue + scanner.capacity)
        transform.y.origin += transform.y.per_row
        transform.x.origin += transform.x.per_row


cdef inline void _sum_tables(
    const uint8_t* codes, const int32_t* starts, const int32_t* offsets,
    Py_ssize_t n_tables, const uint8_t* tables, Py_ssize_t n_views, Vector* pair_sums,
    Vector* high_sums,
) noexcept nogil:
    """Sum the entries of `BLOCKS_PER_PASS` vectors of windows, in `n_views` views.

    Loads limit the speed, so each code serves every view and each table every block.
    """
    cdef Vector byte_sums[VIEWS_PER_PASS * BLOCKS_PER_PASS]
    cdef Vector code[BLOCKS_PER_PASS]
    cdef Vector table, entry
    cdef Py_ssize_t view, block, group, step, index, i
    for i in range(n_views * BLOCKS_PER_PASS):
        pair_sums[i] = high_sums[i] = vec_zero()
    for group in range(n_tables // TABLES_PER_BYTE_SUM):
        for i in range(n_views * BLOCKS_PER_PASS):
            byte_sums[i] = vec_zero()
        for step in range(TABLES_PER_BYTE_SUM):
            index = group * TABLES_PER_BYTE_SUM + step
            for block in range(BLOCKS_PER_PASS):
                code[block] = vec_load(codes + starts[block] + offsets[index])
            for view in range(n_views):
                table = vec_broadcast128(tables + (view * n_tables + index) * 16)
                for block in range(BLOCKS_PER_PASS):
                    i = view * BLOCKS_PER_PASS + block
                    entry = vec_shuffle8(table, code[block])
                    byte_sums[i] = vec_barrier(vec_add8(byte_sums[i], entry))
        for i in range(n_views * BLOCKS_PER_PASS):
            pair_sums[i] = vec_add16(pair_sums[i], byte_sums[i])
            high_sums[i] = vec_add16(high_sums[i], vec_high_bytes(byte_sums[i]))


cdef inline void _unpack_scores(
    const Vector* pair_sums, const Vector* high_sums, int16_t bias, int16_t* scores
) noexcept nogil:
    """Compute the scores of one view from its sums."""
    cdef uint16_t pairs[BLOCKS_PER_PASS * INT16_LANES]
    cdef uint16_t high[BLOCKS_PER_PASS * INT16_LANES]
    cdef Py_ssize_t i
    for i in range(BLOCKS_PER_PASS):
        vec_store(pairs + i * INT16_LANES, pair_sums[i])
        vec_store(high + i * INT16_LANES, high_sums[i])
    for i in range(BLOCKS_PER_PASS * INT16_LANES):
        scores[2 * i] = pairs[i] - (high[i] << 8) + bias
        scores[2 * i + 1] = high[i] + bias


cdef inline void _update_best_view(
    const int16_t* scores, uint8_t view, int16_t* best_scores, uint8_t* best_views
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(VECTOR_BYTES):
        best_views[i] = view if scores[i] > best_scores[i] else best_views[i]
    for i in range(VECTOR_BYTES):
        best_scores[i] = max(best_scores[i], scores[i])


cdef void _score_blocks(Scanner* scanner, const int32_t* starts) noexcept nogil:
    """Score `BLOCKS_PER_PASS` vectors of windows in every view, and keep the best."""
    cdef Vector pair_sums[VIEWS_PER_PASS * BLOCKS_PER_PASS]
    cdef Vector high_sums[VIEWS_PER_PASS * BLOCKS_PER_PASS]
    cdef int16_t scores[BLOCKS_PER_PASS * VECTOR_BYTES]
    cdef Py_ssize_t n = scanner.n_tables, view = 0, n_views, block, i
    cdef const int32_t* offsets = scanner.code_offsets
    cdef const uint8_t* codes = scanner.codes
    cdef const uint8_t* tables
    while view < scanner.n_views:
        tables = scanner.tables + 16 * view * n
        # A constant view count lets the compiler keep the sums in registers.
        if scanner.n_views - view >= VIEWS_PER_PASS:
            n_views = VIEWS_PER_PASS
            _sum_tables(
                codes, starts, offsets, n, tables, VIEWS_PER_PASS, pair_sums, high_sums
            )
        else:
            n_views = 1
            _sum_tables(codes, starts, offsets, n, tables, 1, pair_sums, high_sums)
        for i in range(n_views):
            _unpack_scores(
                pair_sums + i * BLOCKS_PER_PASS, high_sums + i * BLOCKS_PER_PASS,
                scanner.bias[view + i], scores,
            )
            for block in range(BLOCKS_PER_PASS):
                _update_best_view(
                    scores + block * VECTOR_BYTES, view + i,
                    scanner.scores + starts[block], scanner.best_views + starts[block],
                )
        view += n_views


cdef void _reset_scores(
    int16_t* scores, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        scores[i] = MIN_SCORE


cdef void _score_windows(Scanner* scanner) noexcept nogil:
    cdef const Span* spans = scanner.window_spans
    cdef int32_t* starts = scanner.block_starts
    cdef Py_ssize_t pitch = scanner.pitch, gap_start = -pitch - 1, row, i
    cdef Py_ssize_t end = (scanner.n_rows + 1) * pitch + MAX_GRID_SIDE + VECTOR_BYTES
    cdef Py_ssize_t n_blocks = _cover_with_blocks(
        spans, scanner.n_rows, pitch, 0, VECTOR_BYTES, starts
    )
    if not n_blocks:
        return
    for i in range(BLOCKS_PER_PASS):
        starts[n_blocks + i] = starts[n_blocks - 1]
    _reset_scores(scanner.scores, gap_start, end)
    for i in range(ceil_div(n_blocks, BLOCKS_PER_PASS)):
        _score_blocks(scanner, starts + i * BLOCKS_PER_PASS)
    for row in range(scanner.n_rows):  # the lanes between rows have scored stale codes
        if spans[row].start < spans[row].stop:
            _reset_scores(scanner.scores, gap_start, row * pitch + spans[row].start)
            gap_start = row * pitch + spans[row].stop
    _reset_scores(scanner.scores, gap_start, gap_start + VECTOR_BYTES)


cdef void score_grid(
    Scanner* scanner, const Pyramid* pyramid, const WindowGrid* grid
) noexcept nogil:
    """Fill `scanner.scores` and `scanner.best_views`, given the layout of `grid`."""
    _sample_grid(scanner, _compute_grid_transform(scanner, pyramid, grid, 1, False))
    _encode_grid(scanner)
    if scanner.uses_chroma:
        _encode_grid_chroma(
            scanner,
            _compute_grid_transform(scanner, pyramid, grid, scanner.filter_size, True),
        )
    _score_windows(scanner)


cdef Py_ssize_t select_columns(
    const Scanner* scanner, Py_ssize_t row, int16_t threshold, bint peaks_only,
    int32_t* cols,
) noexcept nogil:
    """List the columns of `row` whose score exceeds `threshold`. Return their count."""
    cdef uint8_t selected[MAX_GRID_PIXELS]
    cdef Py_ssize_t start = scanner.window_spans[row].start
    cdef Py_ssize_t n = max(scanner.window_spans[row].stop - start, 0)
    cdef const int16_t* scores = scanner.scores + row * scanner.pitch + start
    cdef const int16_t* above = scores - scanner.pitch
    cdef const int16_t* below = scores + scanner.pitch
    cdef int16_t preceding, following
    cdef uint64_t flags
    cdef Py_ssize_t i, j, count = 0
    for i in range(pad_to_lanes(n)):
        preceding = max(max(above[i - 1], above[i]), max(above[i + 1], scores[i - 1]))
        following = max(max(below[i - 1], below[i]), max(below[i + 1], scores[i + 1]))
        selected[i] = (scores[i] > threshold) & (
            (not peaks_only) | ((scores[i] > preceding) & (scores[i] >= following))
        )
    for i in range(0, n, 8):
        memcpy(&flags, selected + i, 8)
        if flags:
            for j in range(8):
                cols[count] = start + i + j
                count += selected[i + j] & (i + j < n)
    return count
