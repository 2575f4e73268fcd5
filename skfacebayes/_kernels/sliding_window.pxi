# The sliding-window stage: the geometry of its window grids, and its candidates.


cdef struct Interval:
    double low, high  # inclusive


cdef inline void _clip_columns(
    Interval* cols, double origin, double per_col, double length
) noexcept nogil:
    """Restrict `cols` to where `origin + col * per_col` is in [0, length]."""
    cdef double at_start, at_end
    if abs(per_col) > 1e-9:
        at_start, at_end = -origin / per_col, (length - origin) / per_col
        cols.low = max(cols.low, min(at_start, at_end))
        cols.high = min(cols.high, max(at_start, at_end))
    elif not 0 <= origin <= length:
        cols.high = -1


def plan_window_grids(
    shape, sizes, tilts, double face_height, int64_t image=0, double max_width=INFINITY
):
    """Return grids that cover an image with windows, at each size and tilt.

    Windows are `size / face_height` pixels apart. Only grids of large windows are more
    than `max_width` pixels wide.
    """
    cdef double height = shape[0], width = shape[1], size, tilt
    cdef double rows, cols, max_side, down, right, grid_width, radius
    cdef Interval visible
    cdef Rotation rotation
    cdef Py_ssize_t n_down, n_across, i, j
    cdef WindowGrid grid
    grid.image_rows, grid.image_cols = shape
    grids = bytearray()
    for size in sizes:
        max_side = floor(max_width * face_height / size)
        max_side = clip(max_side, simd.MAX_GRID_SIDE // 4, simd.MAX_GRID_SIDE)
        for tilt in tilts:
            rotation = Rotation(cos(tilt), sin(tilt))
            rows = height * abs(rotation.cos) + width * abs(rotation.sin)
            cols = height * abs(rotation.sin) + width * abs(rotation.cos)
            rows = ceil(rows * face_height / size)
            cols = ceil(cols * face_height / size)
            n_down = <Py_ssize_t>ceil(rows / max_side)
            n_across = <Py_ssize_t>ceil(cols / max_side)
            rows, cols = ceil(rows / n_down), ceil(cols / n_across)
            grid.rows, grid.cols = <int64_t>rows, <int64_t>cols
            grid_width = cols * size / face_height
            right = (1 - n_across) / 2.0 * grid_width
            radius = hypot(rows, cols) * size / face_height / 2
            for i in range(n_down):
                # Skip the grids that the rotation moves outside the image.
                down = (i - (n_down - 1) / 2.0) * rows * size / face_height
                visible = Interval(0, n_across - 1)
                _clip_columns(
                    &visible,
                    height / 2 + radius + down * rotation.cos - right * rotation.sin,
                    -grid_width * rotation.sin, height + 2 * radius,
                )
                _clip_columns(
                    &visible,
                    width / 2 + radius + down * rotation.sin + right * rotation.cos,
                    grid_width * rotation.cos, width + 2 * radius,
                )
                if visible.low > visible.high:
                    continue
                for j in range(
                    <Py_ssize_t>ceil(visible.low), <Py_ssize_t>visible.high + 1
                ):
                    grid.box = RotatedBox(
                        image=image, row=height / 2, col=width / 2, size=size,
                        tilt=tilt, stretch=1,
                    )
                    _translate_box(
                        &grid.box, (i - (n_down - 1) / 2.0) * rows / face_height,
                        (j - (n_across - 1) / 2.0) * cols / face_height, rotation,
                    )
                    grids += (<char*>&grid)[: sizeof(grid)]
    return np.frombuffer(grids, WINDOW_GRID)


# This span extends no other in a union, even with a window's width added.
cdef simd.Span EMPTY_SPAN = simd.Span(simd.MAX_GRID_SIDE, -simd.MAX_GRID_PIXELS)


cdef void _find_window_spans(
    const WindowGrid* grid, double face_height, simd.Span* spans
) noexcept nogil:
    """Find the columns, in each row of `grid`, of the windows centred in the image."""
    cdef double step = grid.box.size / face_height, down, left = (1 - grid.cols) / 2.0
    cdef double step_cos = step * cos(grid.box.tilt)
    cdef double step_sin = step * sin(grid.box.tilt)
    cdef Interval cols
    cdef Py_ssize_t row
    for row in range(grid.rows):
        down, cols = row + (1 - grid.rows) / 2.0, Interval(0, grid.cols - 1)
        _clip_columns(
            &cols, grid.box.row + down * step_cos - left * step_sin, -step_sin,
            grid.image_rows,
        )
        _clip_columns(
            &cols, grid.box.col + down * step_sin + left * step_cos, step_cos,
            grid.image_cols,
        )
        if cols.low <= cols.high:
            spans[row].start = <int32_t>ceil(cols.low)
            spans[row].stop = <int32_t>floor(cols.high) + 1
        else:
            spans[row] = EMPTY_SPAN


cdef void _find_pixel_spans(simd.Scanner* scanner) noexcept nogil:
    """Find the pixels under the windows, and the smallest pitch that holds them."""
    cdef Py_ssize_t rows = scanner.window.rows, row, above
    cdef int32_t cols = scanner.window.cols
    cdef simd.Span span, windows
    scanner.pitch = cols
    for row in range(scanner.n_rows + rows - 1):
        span = EMPTY_SPAN
        for above in range(max(row - rows + 1, 0), min(row + 1, scanner.n_rows)):
            windows = scanner.window_spans[above]
            span.start = min(span.start, windows.start)
            span.stop = max(span.stop, windows.stop + cols - 1)
        scanner.pixel_spans[row] = span
        if row:
            scanner.pitch = max(
                scanner.pitch, scanner.pixel_spans[row - 1].stop - span.start
            )


@cython.final
cdef class SlidingWindowTables:
    """The native form of a sliding-window stage's predictor.

    `views` holds the index of the view that each output stands for.
    """

    cdef Arena arena
    cdef Quantizer quantizer
    cdef simd.FilterBank filters
    cdef simd.WindowShape window
    cdef const int32_t[:, ::1] tap_positions  # row and column, by tap
    cdef const int32_t[:, ::1] table_positions  # by table: part, row and column
    cdef const int32_t[::1] views
    cdef const uint8_t[:, :, ::1] entries  # by output, table and code
    cdef const int16_t[::1] bias
    cdef double scale, base
    cdef Py_ssize_t filter_size, n_parts
    cdef bint uses_chroma

    def __init__(self, predictor, views):
        self.arena, self.quantizer = Arena(), predictor.coder.kernel
        self.filters = _make_filter_bank(self.arena, predictor.basis)
        self.filter_size = predictor.basis.shape[1]
        self.tap_positions = np.ascontiguousarray(_get_tap_positions(self.filter_size))
        self.window.face_height = predictor.face_height
        self.window.rows, self.window.cols = predictor.window
        self.views, self.n_parts = views, predictor.n_parts
        self.uses_chroma = predictor.colour

        tables = predictor.tables
        self.scale, self.base = tables.scale[0], tables.bias[0]
        self.bias = np.rint((tables.bias - self.base) / self.scale).astype(np.int16)
        positions = np.argwhere(tables.used).astype(np.int32, order="C")
        padding = 0, -len(positions) & (simd.TABLES_PER_BYTE_SUM - 1)
        entries = tables.entries[tables.cells[tables.used]].transpose(2, 0, 1)
        entries = np.pad(entries, [(0, 0), padding, (0, 0)])
        self.entries = np.ascontiguousarray(entries, np.uint8)
        self.table_positions = np.pad(positions, [padding, (0, 0)])

    cdef simd.Scanner* allocate_scanner(
        self, Arena arena, const int32_t[::1] outputs, Py_ssize_t max_area
    ) except NULL:
        """Allocate the workspace for some `outputs` and grids of `max_area` pixels."""
        cdef simd.Scanner* scanner = <simd.Scanner*>arena.allocate_zeros(
            sizeof(simd.Scanner)
        )
        cdef Py_ssize_t n_tables = self.table_positions.shape[0], size = 16 * n_tables
        cdef Py_ssize_t n_views = outputs.shape[0], i
        scanner.window, scanner.filters = self.window, self.filters
        scanner.coder, scanner.uses_chroma = &self.quantizer.coder, self.uses_chroma
        scanner.filter_size, scanner.n_parts = self.filter_size, self.n_parts
        scanner.n_tables, scanner.n_views = n_tables, n_views
        cdef uint8_t* tables = <uint8_t*>arena.allocate(n_views * size)
        cdef int16_t* bias = <int16_t*>arena.allocate(2 * n_views)
        for i in range(n_views):
            memcpy(tables + i * size, &self.entries[outputs[i], 0, 0], size)
            bias[i] = self.bias[outputs[i]]
        scanner.tables, scanner.bias = tables, bias
        scanner.code_offsets = <int32_t*>arena.allocate(4 * n_tables)
        scanner.tap_offsets = <int32_t*>arena.allocate(4 * self.filters.n_taps)

        # The padding holds the row above the first, and the lanes past the last.
        cdef Py_ssize_t capacity = max_area + 3 * simd.MAX_GRID_PIXELS
        cdef Py_ssize_t block_size = min(simd.get_vector_bytes(), <Py_ssize_t>LANES)
        cdef Py_ssize_t n_planes = 4 * self.filters.n_groups + 1
        scanner.capacity = capacity
        scanner.block_starts = <int32_t*>arena.allocate(4 * capacity // block_size)
        scanner.pixel_pairs = <int16_t*>arena.allocate_zeros(2 * capacity)
        scanner.scores = <int16_t*>arena.allocate_zeros(2 * capacity)
        scanner.scores += simd.MAX_GRID_PIXELS
        scanner.codes = <uint8_t*>arena.allocate_zeros(self.n_parts * capacity)
        scanner.best_views = <uint8_t*>arena.allocate_zeros(capacity)
        scanner.coefficients = <int16_t*>arena.allocate(2 * n_planes * LANES)
        for i in range(simd.MAX_GRID_PIXELS):
            scanner.ramp[i] = i
        return scanner

    cdef void lay_out_grid(
        self, simd.Scanner* scanner, const WindowGrid* grid
    ) noexcept nogil:
        scanner.n_rows = grid.rows
        _find_window_spans(grid, self.window.face_height, scanner.window_spans)
        _find_pixel_spans(scanner)
        cdef Py_ssize_t pitch = scanner.pitch, i
        cdef const int32_t* position
        for i in range(self.filters.n_taps):
            scanner.tap_offsets[i] = (
                self.tap_positions[0, i] * pitch + self.tap_positions[1, i]
            )
        for i in range(scanner.n_tables):
            position = &self.table_positions[i, 0]
            scanner.code_offsets[i] = (
                position[0] * scanner.capacity + position[1] * pitch + position[2]
            )

    cdef Py_ssize_t collect_candidates(
        self, const simd.Scanner* scanner, const WindowGrid* grid,
        const int32_t* outputs, double threshold, bint peaks_only, Candidate* out,
    ) noexcept nogil:
        """Write the windows of a scored grid that pass, and return their count."""
        cdef double face_height = self.window.face_height
        cdef int16_t quantized_threshold = <int16_t>floor(clip(
            (threshold - self.base) / self.scale, simd.MIN_SCORE + 1,
            -simd.MIN_SCORE - 1,
        ))
        cdef Rotation rotation = get_rotation(&grid.box)
        cdef int32_t cols[simd.MAX_GRID_PIXELS]
        cdef Py_ssize_t row, n_selected, i, offset, count = 0
        for row in range(grid.rows):
            n_selected = simd.select_columns(
                scanner, row, quantized_threshold, peaks_only, cols
            )
            for i in range(n_selected):
                out.box = grid.box
                _translate_box(
                    &out.box, (row - (grid.rows - 1) / 2.0) / face_height,
                    (cols[i] - (grid.cols - 1) / 2.0) / face_height, rotation,
                )
                offset = row * scanner.pitch + cols[i]
                out.view = self.views[outputs[scanner.best_views[offset]]]
                out.cascade_score = self.base + self.scale * scanner.scores[offset]
                out.support = 1
                out.log_ratio = out.score = NAN
                out += 1
            count += n_selected
        return count

    def find_candidates(
        self, Octaves octaves, grids, const int32_t[::1] outputs,
        ThresholdRelaxation relaxation, *, double threshold, double tilt_penalty,
        bint peaks_only,
    ):
        """Return the windows that pass in any of `outputs`, or only the local peaks."""
        cdef const WindowGrid* first = <WindowGrid*>_get_data(grids, sizeof(WindowGrid))
        cdef const WindowGrid* grid
        cdef Py_ssize_t n_grids = len(grids), index, n_windows, area
        cdef Py_ssize_t count = 0, max_count = 1, max_area = 0
        for index in range(n_grids):
            grid = first + index
            n_windows = (grid.rows + 1) * (grid.cols + 1)
            max_count += n_windows // 4 if peaks_only else n_windows
            area = (grid.rows + self.window.rows + 3) * (grid.cols + self.window.cols)
            max_area = max(max_area, area)
        cdef Arena arena = Arena()
        cdef simd.Scanner* scanner = self.allocate_scanner(arena, outputs, max_area)
        cdef Candidate* out = <Candidate*>arena.allocate(max_count * sizeof(Candidate))
        cdef double grid_threshold
        with nogil:
            for index in range(n_grids):
                grid = first + index
                self.lay_out_grid(scanner, grid)
                simd.score_grid(scanner, &octaves.pyramid, grid)
                grid_threshold = threshold - relaxation.compute_offset(grid.box.size)
                grid_threshold += tilt_penalty * abs(sin(2 * grid.box.tilt))
                count += self.collect_candidates(
                    scanner, grid, &outputs[0], grid_threshold, peaks_only, out + count
                )
        result = np.empty(count, CANDIDATE)
        memcpy(_get_candidates(result), out, count * sizeof(Candidate))
        return result
