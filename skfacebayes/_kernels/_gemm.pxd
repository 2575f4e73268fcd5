# The interface of _gemm.pyx. The scalar module owns the arrays behind these structs.
#
# A quad is the four bytes that one lane of a dot product takes. A tap is a quad of
# input channels at one offset in a receptive field. A panel is `NR` columns of the
# right-hand matrix.

from .kernels cimport *


cdef struct TileShape:
    Py_ssize_t rows, cols


cdef struct PackedMatrix:
    uint32_t* quads  # (n_panels, depth, NR)
    Py_ssize_t* widening_intervals  # (n_panels,)
    Py_ssize_t n_panels, depth


cdef struct Layer:
    PackedMatrix weights  # its depth is the number of taps
    const int32_t* position_offsets  # of each receptive field, in a batch of inputs
    const int32_t* tap_offsets  # within a receptive field
    const int32_t* bias
    const float* gain
    Py_ssize_t n_channels, n_positions, n_inputs  # the last two per window


cdef struct BackwardLayer:
    const Layer* layer
    PackedMatrix transposed_weights
    int32_t* bias  # cancels GRADIENT_ZERO_POINT
    const int32_t* row_offsets  # of `MR` consecutive positions' output gradients
    const int32_t* quad_offsets  # 0, 4, 8, ...
    const int32_t* term_offsets  # of the receptive fields, in interleaved inputs
    Py_ssize_t n_terms  # that are summed at once for a weight's gradient


cdef TileShape get_tile_shape() noexcept nogil
cdef void pack_weights(const Layer* layer, const int8_t* weights) noexcept nogil
cdef void apply_layer(
    const Layer* layer, const uint8_t* inputs, Py_ssize_t n_windows,
    uint8_t* activations, float* outputs,
) noexcept nogil
cdef void pack_transposed_weights(
    const BackwardLayer* backward, const int8_t* weights
) noexcept nogil
cdef int64_t compute_input_gradients(
    const BackwardLayer* backward, const uint8_t* inputs, const uint8_t* gradients,
    Py_ssize_t n_windows, float gain, const float* noise, int32_t* sums, uint8_t* out,
) noexcept nogil
cdef void accumulate_parameter_gradients(
    const BackwardLayer* backward, const uint8_t* inputs, const uint8_t* gradients,
    Py_ssize_t n_windows, float scale, uint32_t* input_quads, uint32_t* gradient_quads,
    float* weight_gradients, int32_t* bias_gradients,
) noexcept nogil
