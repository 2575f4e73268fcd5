"""The Python interface of the kernels and their scalar code, compiled once.

The vectorized loops are in `_simd` and `_gemm`, whose builds `__init__.py` selects.
Callers validate the arguments. Long loops release the GIL.

Every call allocates its own workspace, and no attribute is initialized lazily, so
threads can share objects. Only setters and `Octaves.downsample` modify theirs.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
)
from libc.math cimport (
    INFINITY, NAN, ceil, exp, floor, frexp, hypot, ldexp, log, pi, remainder, sqrt,
    sqrtf,
)
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memset

# Absolute, since Cython omits a relatively cimported module from its depfile.
cimport skfacebayes._kernels._gemm as gemm
cimport skfacebayes._kernels._simd as simd

import numpy as np

include "arrays.pxi"
include "image.pxi"
include "sampling.pxi"
include "coding.pxi"
include "projection.pxi"
include "tables.pxi"
include "network.pxi"
include "candidates.pxi"
include "clustering.pxi"
include "sliding_window.pxi"
