# From coefficients to codes. Coefficients have the shape (n_windows, n_filters, pitch),
# where `pitch` is the number of subregions, padded to a multiple of `LANES`.


@cython.final
cdef class Quantizer:
    """The native form of a coder."""

    cdef Arena arena
    cdef simd.Coder coder

    def __init__(self, coder):
        cdef Arena arena = Arena()
        self.arena = arena
        self.coder.members = <int32_t*>arena.retain(coder.members, np.int32)
        self.coder.groups = <int32_t*>arena.retain(coder.groups, np.int32)
        self.coder.n_bins = <int32_t*>arena.retain(coder.n_bins, np.int32)
        self.coder.code_offsets = <int32_t*>arena.retain(coder.code_offsets, np.int32)
        self.coder.edges = <int16_t*>arena.retain(coder.edges, np.int16)
        self.coder.n_parts, self.coder.n_members = coder.members.shape
        self.coder.n_coefficients, self.coder.n_edges = coder.edges.shape
        self.coder.n_fixed_groups = coder.n_fixed_groups
        self.coder.n_selected_groups = coder.n_selected_groups
        self.coder.n_sparse_groups = coder.n_sparse_groups
        self.coder.local_energy_weight = coder.local_energy_weight
        self.coder.window_energy_weight = coder.window_energy_weight
        self.coder.energy_floor = coder.energy_floor
        self.coder.encodes_largest = coder.encodes_largest

    def compute_contrasts(self, const int16_t[:, :, ::1] coefficients, int n):
        """Return the contrasts of windows of `n` subregions, by window."""
        cdef Py_ssize_t window, pitch = coefficients.shape[2]
        cdef simd.SubregionGrid grid = simd.SubregionGrid(1, n, n, pitch)
        result = np.empty((coefficients.shape[0], pitch), np.int16)
        cdef int16_t* out = <int16_t*>_get_data(result, 2)
        with nogil:
            for window in range(coefficients.shape[0]):
                simd.compute_contrast(
                    &self.coder, &coefficients[window, 0, 0], grid, out + window * pitch
                )
        return result

    def encode(
        self, const int16_t[:, :, ::1] coefficients, Py_ssize_t rows, Py_ssize_t cols,
        Py_ssize_t row_pitch, code_t[:, :, ::1] out,
    ):
        """Encode windows of `rows` x `cols` subregions, by window and part."""
        cdef Py_ssize_t window, pitch = coefficients.shape[2]
        cdef simd.SubregionGrid grid = simd.SubregionGrid(rows, cols, row_pitch, pitch)
        cdef Arena arena = Arena()
        cdef int16_t* contrast = <int16_t*>arena.allocate(2 * pitch)
        with nogil:
            for window in range(coefficients.shape[0]):
                simd.encode_window(
                    &self.coder, &coefficients[window, 0, 0], grid, contrast,
                    &out[window, 0, 0],
                )


def encode_blocks(
    Quantizer quantizer, const int16_t[:, :, ::1] coefficients, Py_ssize_t n_blocks,
    int32_t brightness_floor, const uint16_t[:, :] chroma,
):
    """Return the codes of windows, by window, part and block. `chroma` may be None."""
    cdef Py_ssize_t pitch = coefficients.shape[2], window, i
    cdef Py_ssize_t n_parts = quantizer.coder.n_parts + (1 if chroma is None else 3)
    result = np.empty((coefficients.shape[0], n_parts, pitch), np.uint8)
    cdef uint8_t* out = <uint8_t*>_get_data(result, 1)
    cdef Arena arena = Arena()
    cdef int16_t* contrast = <int16_t*>arena.allocate(2 * pitch)
    cdef uint16_t* padded_chroma = NULL
    if chroma is not None:
        padded_chroma = <uint16_t*>arena.allocate_zeros(2 * pitch)
    with nogil:
        for window in range(coefficients.shape[0]):
            for i in range(n_blocks if padded_chroma else 0):
                padded_chroma[i] = chroma[window, i]
            simd.encode_window_blocks(
                &quantizer.coder, &coefficients[window, 0, 0], n_blocks,
                brightness_floor, padded_chroma, contrast,
                out + window * n_parts * pitch,
            )
    return result
