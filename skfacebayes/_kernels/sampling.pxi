# Sampling of windows from a pyramid.


cpdef compute_sample_points(rows, cols, border):
    """Return the row and column of each sample. The outer `border` have a step of 2."""
    points = np.indices((rows, cols))
    inner = np.reshape([rows - 1 - border, cols - 1 - border], (2, 1, 1))
    return points + np.minimum(points, border) + np.maximum(points - inner, 0)


cdef _flatten_points(points):
    """Return `points` in the shape (2, n), with `n` padded to a multiple of `LANES`."""
    points = points.reshape(2, -1)
    return np.pad(points, [(0, 0), (0, -points.shape[1] % LANES)]).astype(np.int32)


cdef _order_by_plane(points, stride):
    n_cols = points.shape[2] // stride
    return points.reshape(2, -1, stride, n_cols, stride).transpose(0, 2, 4, 1, 3)


cdef simd.Sampler _make_sampler(
    Arena arena, face_height, rows, cols, border, stride
) except *:
    """Return a sampler of `stride` x `stride` polyphase planes."""
    cdef simd.Sampler sampler
    points = compute_sample_points(rows, cols, border)
    point_rows, point_cols = _flatten_points(_order_by_plane(points, stride))
    sampler.window = simd.WindowShape(face_height, rows + 2 * border, cols + 2 * border)
    sampler.point_rows = <int32_t*>arena.retain(point_rows, np.int32)
    sampler.point_cols = <int32_t*>arena.retain(point_cols, np.int32)
    sampler.n_points, sampler.on_chroma = len(point_rows), False
    plane_cols = points[1, 0].reshape(-1, stride).T.ravel()
    plane_cols = np.pad(plane_cols, (0, simd.get_vector_bytes() // 2), "edge")
    sampler.rows = <int32_t*>arena.retain(points[0, :, 0], np.int32)
    sampler.cols = <int32_t*>arena.retain(plane_cols, np.int32)
    sampler.n_rows, sampler.n_cols = rows, cols
    return sampler


@cython.final
cdef class WindowSampler:
    """A sampler of windows of one shape, in which a face is `face_height` pixels high.

    With `on_chroma`, each 16-bit sample is a pair of chroma bytes.
    """

    cdef Arena arena
    cdef simd.Sampler sampler
    cdef Py_ssize_t rows, cols

    def __init__(self, face_height, rows, cols, border=0, on_chroma=False):
        self.arena, self.rows, self.cols = Arena(), rows, cols
        self.sampler = _make_sampler(self.arena, face_height, rows, cols, border, 1)
        self.sampler.on_chroma = on_chroma

    def sample(self, Octaves octaves, boxes, const double[:, :] borders=None):
        """Return the windows at `boxes`.

        Each row of `borders` crops the image above, below, left and right of a box's
        centre, in units of the box's size.
        """
        cdef Py_ssize_t i, side, n_points = self.sampler.n_points
        cdef StridedView box_view = _get_view(boxes, sizeof(RotatedBox))
        padded = np.empty(box_view.length * n_points + LANES, np.int16)
        result = padded[:-LANES].reshape(-1, n_points)
        cdef int16_t* out = <int16_t*>_get_data(result, 2)
        cdef double crop[4]
        cdef bint has_borders = borders is not None
        with nogil:
            for i in range(box_view.length):
                for side in range(4 if has_borders else 0):
                    crop[side] = borders[i, side]
                simd.sample_window(
                    &self.sampler, &octaves.pyramid, _get_box(box_view, i),
                    &crop[0] if has_borders else NULL, out + i * n_points,
                )
        return result[:, : self.rows * self.cols].reshape(-1, self.rows, self.cols)
