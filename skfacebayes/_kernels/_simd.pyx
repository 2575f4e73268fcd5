"""The vectorized loops, compiled once for each vector width.

They take raw pointers and touch no Python object, which keeps each build small.
Detection computes in integers, so every instruction set gives identical results.
"""

from libc.math cimport exp, fabsf, floor, hypot, sqrtf
from libc.string cimport memset

include "simd/vectors.pxi"
include "simd/image.pxi"
include "simd/sampling.pxi"
include "simd/projection.pxi"
include "simd/coding.pxi"
include "simd/tables.pxi"
include "simd/sliding_window.pxi"


cdef Py_ssize_t get_vector_bytes() noexcept nogil:
    return VECTOR_BYTES
