# The declarations of vectors.h, which documents them.

cdef extern from "simd/vectors.h" nogil:
    ctypedef struct Vector:
        pass
    enum: VECTOR_BYTES, INT16_LANES, INT32_LANES, MR, NR, MIN_WIDENING_INTERVAL
    Vector vec_zero()
    Vector vec_load(const void*)
    void vec_store(void*, Vector)
    Vector vec_load_rgb(const uint8_t*)
    Vector vec_load_widen(const int8_t*)
    Vector vec_broadcast32(const void*)
    Vector vec_broadcast128(const uint8_t*)
    Vector vec_shuffle8(Vector, Vector)
    Vector vec_add8(Vector, Vector)
    Vector vec_add16(Vector, Vector)
    Vector vec_high_bytes(Vector)
    Vector vec_dot2(Vector, Vector)
    Vector vec_add_pairwise(Vector, Vector)
    Vector vec_barrier(Vector)
    Vector vec_dot4(Vector, Vector, Vector)
    Vector vec_begin_partial(Vector)
    Vector vec_end_partial(Vector, Vector)
    void prefetch(const void*)
