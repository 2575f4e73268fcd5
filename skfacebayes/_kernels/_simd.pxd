# The interface of _simd.pyx. The scalar module owns the arrays behind these structs.

from .kernels cimport *

cdef enum:
    MAX_SMALL_WINDOW = 32  # the largest side of a window on the axis-aligned fast path
    MAX_SMALL_PLANE_WIDTH = 8  # the longest row of its planes
    # A row of trainable weights holds the outputs, then Adagrad's squared gradient.
    WEIGHT_ROW_BLOCK = 8  # a row's width is a multiple of this
    MAX_GRID_SIDE = 256  # in windows
    MAX_GRID_PIXELS = MAX_GRID_SIDE + 128  # per row, with the widest window and padding
    TABLES_PER_BYTE_SUM = 8  # entries have 5 bits, so this many sum within a byte
    MIN_SCORE = -32768  # fills the gaps between windows, so that none is a peak


cdef struct Pyramid:
    uint8_t* pixels
    const Octave* layout  # (n_images, n_octaves)
    Py_ssize_t n_octaves
    bint has_chroma


cdef struct WindowShape:
    double face_height
    Py_ssize_t rows, cols  # the extent, in which each border sample counts twice


cdef struct Sampler:
    WindowShape window
    const int32_t* point_rows
    const int32_t* point_cols
    Py_ssize_t n_points  # a multiple of LANES
    bint on_chroma
    # The points as a product of rows and columns, for an axis-aligned window.
    const int32_t* rows
    const int32_t* cols  # with INT16_LANES elements of padding
    Py_ssize_t n_rows, n_cols


cdef struct FilterBank:
    # (n_groups, n_taps, 4, INT16_LANES): groups of four filters, where a tap is a pair
    # of adjacent 8-bit weights that is repeated in every lane.
    const int16_t* weights
    Py_ssize_t n_groups, n_taps


cdef struct Projector:
    Sampler sampler
    FilterBank filters
    const int32_t* tap_offsets
    Py_ssize_t right_offset  # from a sample to its right neighbour
    Py_ssize_t row_pitch, pitch
    # For a small window: the offset of each row of each plane in the product of the
    # sampler's rows and columns. The columns are ordered by plane.
    bint is_small
    const int32_t* plane_row_offsets
    Py_ssize_t n_plane_rows


cdef struct Coder:
    # The fields of the Python coder, which documents them.
    const int32_t* members  # (n_parts, n_members)
    const int32_t* groups
    const int32_t* n_bins
    const int32_t* code_offsets
    const int16_t* edges  # (n_coefficients, n_edges)
    Py_ssize_t n_parts, n_members, n_coefficients, n_edges
    int n_fixed_groups, n_selected_groups, n_sparse_groups
    int local_energy_weight, window_energy_weight, energy_floor
    bint encodes_largest


cdef struct SubregionGrid:
    Py_ssize_t rows, cols, row_pitch
    Py_ssize_t pitch  # between coefficient planes; a multiple of LANES


cdef struct Span:
    int32_t start, stop


cdef struct Scanner:
    # The workspace of the sliding-window stage. The rows of a window grid are stored
    # consecutively, `pitch` apart, so that a narrow grid leaves few lanes idle.
    WindowShape window
    FilterBank filters
    const Coder* coder
    Py_ssize_t filter_size, n_parts, n_tables, n_views
    bint uses_chroma
    const uint8_t* tables  # (n_views, n_tables, 16)
    const int16_t* bias  # (n_views,)

    # The layout of the current grid.
    Py_ssize_t n_rows, pitch
    Span window_spans[MAX_GRID_SIDE]
    Span pixel_spans[MAX_GRID_PIXELS]
    int32_t* tap_offsets  # into `pixel_pairs`
    int32_t* code_offsets  # into `codes`, for each table

    Py_ssize_t capacity  # of each of the next buffers, in pixels
    int16_t* pixel_pairs
    uint8_t* codes  # (n_parts, capacity)
    int16_t* scores  # preceded by MAX_GRID_PIXELS of padding, for the first row's peaks
    uint8_t* best_views
    int32_t* block_starts
    int16_t* coefficients  # (4 * filters.n_groups + 1, LANES), ending with the contrast
    int32_t ramp[MAX_GRID_PIXELS]  # 0, 1, 2, ...
    int32_t zeros[MAX_GRID_PIXELS]


cdef Py_ssize_t get_vector_bytes() noexcept nogil

# simd/image.pxi
cdef Py_ssize_t sort_sample_rows(double* samples, Py_ssize_t n_rows) noexcept nogil
cdef bint scale_row(
    const pixel_t* pixels, Py_ssize_t n_channels, Py_ssize_t n, double low, double gain,
    uint8_t* out,
) noexcept nogil
cdef void downsample_plane(
    const uint8_t* plane, Py_ssize_t rows, Py_ssize_t cols, bint is_chroma, uint8_t* out
) noexcept nogil
cdef void sum_cell_row(
    const pixel_t* pixels, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t n_channels,
    Py_ssize_t left, double low, double gain, void* column_sums, void* cell_sums,
    float* out,
) noexcept nogil
cdef void quantize_chroma_row(
    const float* sums, Py_ssize_t n, uint8_t* out
) noexcept nogil

# simd/sampling.pxi
cdef void sample_window(
    const Sampler* sampler, const Pyramid* pyramid, const RotatedBox* box,
    const double* borders, int16_t* out,
) noexcept nogil
cdef void sample_window_chroma(
    const Sampler* sampler, const Pyramid* pyramid, const RotatedBox* box,
    Rotation rotation, uint16_t* out,
) noexcept nogil

# simd/projection.pxi
cdef void project_pixels(
    const Projector* projector, int16_t* pixels, int16_t* out
) noexcept nogil
cdef void project_window(
    const Projector* projector, const Pyramid* pyramid, const RotatedBox* box,
    Rotation rotation, int16_t* pixels, int16_t* out,
) noexcept nogil
cdef void round_responses(
    const float* responses, Py_ssize_t n, float gain, int16_t* out
) noexcept nogil
cdef void deinterleave_rows(
    const int16_t* pairs, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t pitch,
    int16_t* even, int16_t* odd,
) noexcept nogil

# simd/coding.pxi
cdef void compute_contrast(
    const Coder* coder, const int16_t* coefficients, SubregionGrid grid, int16_t* out
) noexcept nogil
cdef void encode_window(
    const Coder* coder, const int16_t* coefficients, SubregionGrid grid,
    int16_t* contrast, code_t* out,
) noexcept nogil
cdef void encode_window_blocks(
    const Coder* coder, const int16_t* coefficients, Py_ssize_t n_blocks,
    int32_t brightness_floor, const uint16_t* chroma, int16_t* contrast, uint8_t* out,
) noexcept nogil

# simd/tables.pxi
cdef void accumulate_entries(
    const code_t* codes, Py_ssize_t n_windows, Py_ssize_t pitch, const int32_t* sources,
    const int32_t* starts, Py_ssize_t n_positions, const uint8_t* entries,
    Py_ssize_t n_outputs, int32_t* sums,
) noexcept nogil
cdef int32_t sum_clustered_window(
    const code_t* codes, const int32_t* sources, const int32_t* starts,
    Py_ssize_t n_positions, const int8_t* entries, const uint16_t* clusters,
    const int8_t* appearance, int32_t* rows,
) noexcept nogil
cdef void embed_codes(
    const uint8_t* codes, Py_ssize_t n_parts, Py_ssize_t pitch, Py_ssize_t n_blocks,
    const int8_t* entries, Py_ssize_t n_channels, uint8_t* out,
) noexcept nogil
cdef void accumulate_embedding_gradients(
    const uint8_t* codes, Py_ssize_t n_parts, Py_ssize_t pitch, Py_ssize_t n_blocks,
    const uint8_t* gradients, Py_ssize_t n_codes, Py_ssize_t n_channels, float* out,
) noexcept nogil
cdef Py_ssize_t select_weight_rows(
    const code_t* codes, const int32_t* sources, const int32_t* starts,
    const uint8_t* mask, Py_ssize_t n_positions, const float* weights, Py_ssize_t width,
    int32_t* rows,
) noexcept nogil
cdef void update_weight_rows(
    float* weights, Py_ssize_t width, const int32_t* rows, Py_ssize_t n_rows,
    const float* targets, Py_ssize_t n_outputs, float keep_probability,
    float learning_rate,
) noexcept nogil

# simd/sliding_window.pxi
cdef void score_grid(
    Scanner* scanner, const Pyramid* pyramid, const WindowGrid* grid
) noexcept nogil
cdef Py_ssize_t select_columns(
    const Scanner* scanner, Py_ssize_t row, int16_t threshold, bint peaks_only,
    int32_t* cols,
) noexcept nogil
