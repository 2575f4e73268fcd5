# Sparse coding and quantization of coefficients.


cdef inline int32_t _sum_prefix(const int16_t* values, int32_t n) noexcept nogil:
    """Sum `n` values that are padded to a multiple of `LANES`, with no scalar tail."""
    cdef int32_t total = 0, i
    for i in range(pad_to_lanes(n)):
        total += values[i] * (i < n)
    return total


cdef inline void _compute_energy(
    const Coder* coder, const int16_t* coefficients, Py_ssize_t pitch, int16_t* energy
) noexcept nogil:
    """Sum the magnitudes of the coefficients of `LANES` subregions."""
    cdef uint16_t total[LANES]
    cdef int16_t value
    cdef uint16_t unclipped
    cdef Py_ssize_t k, i
    for i in range(LANES):
        total[i] = 0
    for k in range(coder.n_coefficients):
        for i in range(LANES):
            value = coefficients[k * pitch + i]
            unclipped = total[i] + <uint16_t>max(value, <int16_t>-value)
            total[i] = min(unclipped, <uint16_t>MAX_ENERGY)
    for i in range(LANES):
        energy[i] = total[i]


cdef inline void _convert_to_contrast(
    const Coder* coder, int16_t* energy, int32_t window_energy
) noexcept nogil:
    """Replace `LANES` energies by the contrasts that scale the bin edges."""
    cdef int32_t window_term = window_energy * coder.window_energy_weight // 16
    cdef uint16_t offset = min(window_term + coder.energy_floor, MAX_ENERGY)
    cdef uint16_t weight = coder.local_energy_weight << 11, local_term
    cdef Py_ssize_t i
    for i in range(LANES):
        local_term = (<uint32_t><uint16_t>(2 * energy[i]) * weight) >> 16
        energy[i] = min(<uint16_t>(local_term + offset), <uint16_t>MAX_ENERGY)


cdef void compute_contrast(
    const Coder* coder, const int16_t* coefficients, SubregionGrid grid, int16_t* out
) noexcept nogil:
    """Compute the contrast of each subregion of one window."""
    cdef Py_ssize_t block, start, row, col
    cdef int64_t total = 0
    for block in range(grid.pitch // LANES):
        start = block * LANES
        _compute_energy(coder, coefficients + start, grid.pitch, out + start)
    if grid.rows == 1:
        total = _sum_prefix(out, grid.cols)
    elif coder.window_energy_weight:
        for row in range(grid.rows):
            for col in range(grid.cols):
                total += out[row * grid.row_pitch + col]
    total //= grid.rows * grid.cols
    for block in range(grid.pitch // LANES):
        _convert_to_contrast(coder, out + block * LANES, total)


cdef inline void _quantize_coefficient(
    const Coder* coder, Py_ssize_t index, Py_ssize_t n_bins, const int16_t* values,
    const int16_t* contrast, int16_t* bins,
) noexcept nogil:
    cdef Py_ssize_t k, i
    cdef int16_t edge
    for i in range(LANES):
        bins[i] = 0
    for k in range(n_bins - 1):
        edge = coder.edges[index * coder.n_edges + k]
        for i in range(LANES):
            bins[i] += values[i] > <int16_t>((contrast[i] * edge) >> 16)


cdef inline void _encode_dense(
    const Coder* coder, const int32_t* members, const int16_t* coefficients,
    Py_ssize_t pitch, const int16_t* contrast, code_t* out,
) noexcept nogil:
    """Encode all `members`, in 16 bits."""
    cdef uint16_t code[LANES]
    cdef int16_t bins[LANES]
    cdef uint16_t n_bins
    cdef Py_ssize_t member, k, i
    for i in range(LANES):
        code[i] = 0
    for member in range(coder.n_members):
        k, n_bins = members[member], coder.n_bins[member]
        _quantize_coefficient(
            coder, k, n_bins, coefficients + k * pitch, contrast, bins
        )
        for i in range(LANES):
            code[i] = code[i] * n_bins + bins[i]
    for i in range(LANES):
        out[i] = code[i]


cdef void _encode_sparse(
    const Coder* coder, const int32_t* members, const int16_t* coefficients,
    Py_ssize_t pitch, const int16_t* contrast, int32_t* out,
) noexcept nogil:
    """Encode which groups have the largest responses, and those groups' members."""
    cdef int32_t response[MAX_MEMBERS][LANES]
    cdef int32_t rank[MAX_MEMBERS][LANES]
    cdef int32_t code[LANES]
    cdef int32_t selection_mask[LANES]
    cdef int32_t largest[LANES]
    cdef int32_t count[LANES]
    cdef int16_t bins[LANES]
    cdef const int16_t* values
    cdef Py_ssize_t member, group, other, k, i
    cdef Py_ssize_t start = coder.n_fixed_groups, stop = start + coder.n_sparse_groups
    cdef int32_t n_bins, is_selected, extended, n_selected = coder.n_selected_groups

    memset(response, 0, stop * sizeof(response[0]))
    memset(rank, 0, start * sizeof(rank[0]))
    for member in range(coder.n_members):
        group = coder.groups[member]
        values = coefficients + members[member] * pitch
        for i in range(LANES):
            response[group][i] += values[i] * values[i]

    for i in range(LANES):
        code[i] = selection_mask[i] = largest[i] = 0
    for group in range(start, stop):
        for i in range(LANES):
            count[i] = 0
        for other in range(start, group):  # a tie goes to the lower index
            for i in range(LANES):
                count[i] += response[other][i] >= response[group][i]
        for other in range(group + 1, stop):
            for i in range(LANES):
                count[i] += response[other][i] > response[group][i]
        for i in range(LANES):
            rank[group][i] = count[i]

    for i in range(LANES):
        count[i] = 0
    for group in range(start, stop):
        for i in range(LANES):
            is_selected = rank[group][i] < n_selected
            selection_mask[i] = 2 * selection_mask[i] + is_selected
            largest[i] = count[i] if rank[group][i] == 0 else largest[i]
            count[i] += is_selected

    for member in range(coder.n_members):
        k, n_bins, group = members[member], coder.n_bins[member], coder.groups[member]
        _quantize_coefficient(
            coder, k, n_bins, coefficients + k * pitch, contrast, bins
        )
        for i in range(LANES):
            extended = code[i] * n_bins + bins[i]
            code[i] = extended if rank[group][i] < n_selected else code[i]
    if coder.encodes_largest:
        for i in range(LANES):
            code[i] = code[i] * n_selected + largest[i]
    for i in range(LANES):
        out[i] = coder.code_offsets[selection_mask[i]] + code[i]


cdef inline void _encode_subregions(
    const Coder* coder, const int16_t* coefficients, Py_ssize_t pitch,
    const int16_t* contrast, code_t* out, Py_ssize_t out_pitch,
) noexcept nogil:
    """Compute every part's code for `LANES` subregions."""
    cdef int32_t codes[LANES]
    cdef const int32_t* members
    cdef Py_ssize_t part, i
    for part in range(coder.n_parts):
        members = coder.members + part * coder.n_members
        if coder.n_sparse_groups:
            _encode_sparse(coder, members, coefficients, pitch, contrast, codes)
            for i in range(LANES):
                out[i] = codes[i]
        else:
            _encode_dense(coder, members, coefficients, pitch, contrast, out)
        out += out_pitch


cdef void encode_window(
    const Coder* coder, const int16_t* coefficients, SubregionGrid grid,
    int16_t* contrast, code_t* out,
) noexcept nogil:
    """Encode the subregions of one window. `contrast` is workspace."""
    cdef Py_ssize_t block, start, pitch = grid.pitch
    compute_contrast(coder, coefficients, grid, contrast)
    for block in range(pitch // LANES):
        start = block * LANES
        _encode_subregions(
            coder, coefficients + start, pitch, contrast + start, out + start, pitch
        )


cdef inline void _encode_brightness(
    const int16_t* sums, int32_t n, int32_t brightness_floor, uint8_t* out
) noexcept nogil:
    """Quantize `n` blocks' brightness to 60 bins, after normalizing by the window."""
    cdef int32_t mean = _sum_prefix(sums, n) // n, deviation = 0, i
    for i in range(pad_to_lanes(n)):
        deviation += max(sums[i] - mean, mean - sums[i]) * (i < n)
    cdef float knee = 2 * (deviation // n + brightness_floor)
    for i in range(pad_to_lanes(n)):
        out[i] = _quantize_softsign(sums[i] - mean, knee) >> 2


cdef inline void _encode_chroma(
    const uint16_t* chroma, Py_ssize_t n, uint8_t* blue, uint8_t* red
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        blue[i] = (chroma[i] >> 4) & 15
    for i in range(n):
        red[i] = chroma[i] >> 12


cdef void encode_window_blocks(
    const Coder* coder, const int16_t* coefficients, Py_ssize_t n_blocks,
    int32_t brightness_floor, const uint16_t* chroma, int16_t* contrast, uint8_t* out,
) noexcept nogil:
    """Encode the blocks of one window. `contrast` is workspace.

    The parts are the coder's; the brightness, from the coefficient after the coder's;
    and, unless `chroma` is NULL, blue and red.
    """
    cdef Py_ssize_t pitch = pad_to_lanes(n_blocks)
    cdef SubregionGrid grid = SubregionGrid(1, n_blocks, n_blocks, pitch)
    encode_window(coder, coefficients, grid, contrast, out)
    out += coder.n_parts * pitch
    coefficients += coder.n_coefficients * pitch
    _encode_brightness(coefficients, n_blocks, brightness_floor, out)
    if chroma:
        _encode_chroma(chroma, pitch, out + pitch, out + 2 * pitch)
