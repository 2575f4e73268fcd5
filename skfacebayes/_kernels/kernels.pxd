# The constants, records and inline functions that the scalar and SIMD modules share.

from libc.math cimport cos, sin
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memcpy


cpdef enum:
    CHROMA_OCTAVE = 2  # the finest octave that has a chroma plane
    CHROMA_CELL_SIZE = 1 << CHROMA_OCTAVE
    NEUTRAL_CHROMA = 120  # the chroma of grey, at the centre of one of 15 bins
    MAX_MEMBERS = 16  # coefficients per code
    MAX_ENERGY = 32767
    MAX_OUTPUTS = 16  # per table: the bytes that `vec_broadcast128` loads
    MAX_LAYERS = 16
    CHANNEL_BLOCK = 32  # a layer's channel count is padded to a multiple of this
    MAX_ACTIVATION = 127
    MAX_LAYER_WEIGHT = 31  # so that eight products fit in 16 bits
    BATCH_SIZE = 8  # windows that pass through a network together
    BACKWARD_BATCH_SIZE = 16  # the backward pass takes a multiple of this many windows
    GRADIENT_ZERO_POINT = 32  # one operand of each dot product is unsigned

cdef enum:
    LANES = 32  # the fixed trip count of loops that compilers must vectorize

ctypedef fused pixel_t:
    uint8_t
    uint16_t
    float
    double

ctypedef fused code_t:
    uint8_t
    uint16_t
    uint32_t


# The NumPy dtypes of the next four structs are derived from these declarations. Every
# field has 8 bytes, so there is no padding.

cdef struct RotatedBox:
    int64_t image  # an index into a pyramid's images
    double row, col  # the centre, with pixel edges at integer coordinates
    double size  # the height of the face
    double tilt  # radians, counter-clockwise
    double stretch  # scales the width; -1 mirrors the window


cdef struct Candidate:
    # A value is NaN until a stage has set it.
    RotatedBox box
    int64_t view  # an index into a model's yaws
    double cascade_score  # accumulated by the sliding-window and cascade stages
    double log_ratio  # from the scoring stage
    double support  # a weighted count of the candidates merged into this one
    double score  # from the calibration stage


cdef struct WindowGrid:
    # A grid of windows of one size and tilt.
    RotatedBox box  # at the centre of the grid
    int64_t rows, cols  # in windows
    int64_t image_rows, image_cols


cdef struct Octave:
    # The region of one octave of an image that a pyramid stores.
    int64_t start, chroma_start  # offsets into the pyramid's buffer
    int64_t shape[2]
    int64_t corner[2]  # the first row and column of the region


cdef struct Rotation:
    double cos, sin


cdef inline Py_ssize_t ceil_div(Py_ssize_t n, Py_ssize_t divisor) noexcept nogil:
    return (n + divisor - 1) // divisor


cdef inline Py_ssize_t pad_to_lanes(Py_ssize_t n) noexcept nogil:
    return ceil_div(n, LANES) * LANES


cdef inline double clip(double value, double low, double high) noexcept nogil:
    """Clip `value` to [low, high]. NaN becomes `low`."""
    return (value if value < high else high) if value > low else low


cdef inline int32_t round_and_clip(float value, float high) noexcept nogil:
    """Round `value` to an integer in [0, high]. NaN becomes either bound."""
    # Non-negative floats are ordered as their bit patterns are, and an integer clamp
    # compiles to fewer instructions.
    cdef int32_t bits, high_bits
    value += <float>0.5
    memcpy(&bits, &value, 4)
    memcpy(&high_bits, &high, 4)
    bits = min(max(bits, 0), high_bits)
    memcpy(&value, &bits, 4)
    return <int32_t>value


cdef inline Rotation get_rotation(const RotatedBox* box) noexcept nogil:
    return Rotation(cos(box.tilt), sin(box.tilt)) if box.tilt else Rotation(1, 0)


cdef inline double to_grey(const pixel_t* pixel, Py_ssize_t n_channels) noexcept nogil:
    if n_channels < 3:
        return pixel[0]
    if pixel_t is uint8_t or pixel_t is uint16_t:
        return (77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) / 256.0
    else:
        return 77 / 256.0 * pixel[0] + 150 / 256.0 * pixel[1] + 29 / 256.0 * pixel[2]
