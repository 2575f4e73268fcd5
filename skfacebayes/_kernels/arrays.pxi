# Aligned memory, record dtypes, and access to the buffers of NumPy arrays.

cdef enum:
    CACHE_LINE_BYTES = 64
    MAX_ALLOCATIONS = 16


def round_up_to_lanes(Py_ssize_t n):
    """Return the smallest multiple of `LANES` that is at least `n`."""
    return pad_to_lanes(n)


cpdef aligned_zeros(shape, dtype):
    """Return an array of zeros that starts on a cache line."""
    cdef Py_ssize_t n_bytes = np.dtype(dtype).itemsize
    for length in shape:
        n_bytes *= length
    buffer = np.zeros(n_bytes + CACHE_LINE_BYTES, np.uint8)
    cdef size_t address = <size_t>_get_data(buffer, 1)
    return np.ndarray(shape, dtype, buffer, -address % CACHE_LINE_BYTES)


@cython.final
@cython.internal
cdef class Arena:
    """The owner of the memory behind raw pointers, which live as long as it does."""

    cdef void* allocations[MAX_ALLOCATIONS]
    cdef int n_allocations
    cdef tuple arrays

    cdef void* allocate(self, Py_ssize_t n_bytes) except NULL:
        """Return uninitialized, aligned memory, far faster than NumPy does."""
        cdef void* memory = NULL
        if self.n_allocations < MAX_ALLOCATIONS:
            memory = malloc(n_bytes + CACHE_LINE_BYTES)
        if not memory:
            raise MemoryError
        self.allocations[self.n_allocations] = memory
        self.n_allocations += 1
        return <char*>memory + -<size_t>memory % CACHE_LINE_BYTES

    cdef void* allocate_zeros(self, Py_ssize_t n_bytes) except NULL:
        return memset(self.allocate(n_bytes), 0, n_bytes)

    cdef void* retain(self, array, dtype) except? NULL:
        """Return the data of `array` as contiguous `dtype`, and keep it alive."""
        array = np.ascontiguousarray(array, dtype)
        self.arrays = array, self.arrays
        return _get_data(array, array.itemsize)

    def __dealloc__(self):
        cdef int i
        for i in range(self.n_allocations):
            free(self.allocations[i])


cdef tuple _derive_dtypes():
    cdef RotatedBox box
    cdef Candidate candidate
    cdef WindowGrid grid
    cdef Octave octave
    return (
        np.asarray(<RotatedBox[:1]>&box).dtype,
        np.asarray(<Candidate[:1]>&candidate).dtype,
        np.asarray(<WindowGrid[:1]>&grid).dtype,
        np.asarray(<Octave[:1]>&octave).dtype,
    )


ROTATED_BOX, CANDIDATE, WINDOW_GRID, OCTAVE = _derive_dtypes()


# A typed memoryview formats and parses every field of a record on each call, which
# takes longer than the work on a small image. These functions check only the item size.

cdef struct StridedView:
    char* data
    Py_ssize_t length, stride


cdef StridedView _get_view(
    array, Py_ssize_t item_size, int flags=PyBUF_STRIDES
) except *:
    """Return a view of the first axis of `array`, which the caller must keep alive."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, flags)
    try:
        if buffer.itemsize != item_size or buffer.ndim == 0:
            raise TypeError(f"expected an array of {item_size}-byte items")
        return StridedView(<char*>buffer.buf, buffer.shape[0], buffer.strides[0])
    finally:
        PyBuffer_Release(&buffer)


cdef void* _get_data(array, Py_ssize_t item_size) except? NULL:
    """Return the address of a C-contiguous array."""
    return _get_view(array, item_size, PyBUF_C_CONTIGUOUS).data


cdef inline Candidate* _get_candidates(array) except? NULL:
    return <Candidate*>_get_data(array, sizeof(Candidate))


cdef inline double* _get_doubles(array) except? NULL:
    return <double*>_get_data(array, sizeof(double))


cdef inline double _get_double(StridedView values, Py_ssize_t index) noexcept nogil:
    return (<double*>(values.data + index * values.stride))[0]


cdef inline RotatedBox* _get_box(StridedView boxes, Py_ssize_t index) noexcept nogil:
    return <RotatedBox*>(boxes.data + index * boxes.stride)
