# Greedy non-maximum suppression. A spatial hash, with one grid of cells for each octave
# of size, keeps the time linear in the number of boxes.


cdef struct SortKey:
    double values[3]  # compared lexicographically
    Py_ssize_t index


cdef int _compare_keys(const void* left, const void* right) noexcept nogil:
    cdef const SortKey* a = <const SortKey*>left
    cdef const SortKey* b = <const SortKey*>right
    cdef int k
    for k in range(3):
        if a.values[k] != b.values[k]:
            return -1 if a.values[k] < b.values[k] else 1
    return -1 if a.index < b.index else 1


def sort_descending(candidates, scores):
    """Return `candidates` sorted by descending `scores`, then by row and column."""
    cdef StridedView score_view = _get_view(scores, sizeof(double))
    cdef Py_ssize_t n = score_view.length, i
    result = np.empty(n, CANDIDATE)
    cdef const Candidate* inputs = _get_candidates(candidates)
    cdef Candidate* out = _get_candidates(result)
    cdef Arena arena = Arena()
    cdef SortKey* keys = <SortKey*>arena.allocate(n * sizeof(SortKey))
    cdef double score
    with nogil:
        for i in range(n):
            score = clip(_get_double(score_view, i), -INFINITY, INFINITY)  # NaN is last
            keys[i].values = [-score, inputs[i].box.row, inputs[i].box.col]
            keys[i].index = i
        qsort(keys, n, sizeof(SortKey), _compare_keys)
        for i in range(n):
            out[i] = inputs[keys[i].index]
    return result


cdef struct CellRange:
    int64_t top, left, bottom, right  # inclusive


cdef struct HashNode:
    int64_t index, next


cdef inline CellRange _get_covered_cells(
    const RotatedBox* box, double aspect, int octave
) noexcept nogil:
    cdef double scale = ldexp(1, -octave), half = box.size / 2
    return CellRange(
        <int64_t>floor((box.row - half) * scale),
        <int64_t>floor((box.col / aspect - half) * scale),
        <int64_t>floor((box.row + half) * scale),
        <int64_t>floor((box.col / aspect + half) * scale),
    )


cdef inline uint64_t _hash_cell(
    int64_t image, int64_t octave, int64_t row, int64_t col
) noexcept nogil:
    cdef uint64_t factor = 0x9E3779B97F4A7C15ULL, key = <uint64_t>image * 64 + octave
    return (((key * factor + row) * factor + col) * factor) >> 32


cdef inline double _compute_overlap(
    double distance, double length_a, double length_b
) noexcept nogil:
    cdef double overlap = (length_a + length_b) / 2 - abs(distance)
    return max(min(overlap, min(length_a, length_b)), 0)


cdef inline bint _is_duplicate(
    const RotatedBox* a, const RotatedBox* b, double aspect, double iou_threshold,
    double iom_threshold, double max_tilt_difference,
) noexcept nogil:
    cdef double intersection = _compute_overlap(a.row - b.row, a.size, b.size)
    intersection *= _compute_overlap((a.col - b.col) / aspect, a.size, b.size)
    cdef double area_a = a.size * a.size, area_b = b.size * b.size
    return a.image == b.image and area_a < 16 * area_b and area_b < 256 * area_a and (
        intersection > iou_threshold * (area_a + area_b - intersection)
        or intersection > iom_threshold * min(area_a, area_b)
    ) and abs(remainder(a.tilt - b.tilt, 2 * pi)) <= max_tilt_difference


def assign_clusters(
    boxes, double aspect, double iou_threshold, double iom_threshold,
    double max_tilt_difference,
):
    """Return the index of the first box that suppresses each box, or its own index.

    `boxes` is sorted by descending score. An unsuppressed box suppresses another if its
    size is between 1/4 and 16 times the other's, their tilts differ by at most
    `max_tilt_difference` radians, and their intersection exceeds `iou_threshold` of
    their union or `iom_threshold` of the smaller box.
    """
    cdef StridedView box_view = _get_view(boxes, sizeof(RotatedBox))
    cdef Py_ssize_t n = box_view.length, n_nodes = 0
    cdef Py_ssize_t mask = (1 << int(8 * n).bit_length()) - 1
    result = np.empty(n, np.int64)
    cdef int64_t* clusters = <int64_t*>_get_data(result, sizeof(int64_t))
    cdef Arena arena = Arena()
    cdef int64_t* heads = <int64_t*>arena.allocate((mask + 1) * sizeof(int64_t))
    cdef HashNode* nodes = <HashNode*>arena.allocate(9 * n * sizeof(HashNode))
    memset(heads, -1, (mask + 1) * sizeof(int64_t))
    cdef Py_ssize_t index, other, node, bucket
    cdef int64_t row, col
    cdef int min_octave, max_octave, octave
    cdef double min_ratio = 1 / 4.0 if iom_threshold < 1 else sqrtf(iou_threshold)
    cdef double max_ratio = 16 if iom_threshold < 1 else 1 / min_ratio
    cdef const RotatedBox* box
    cdef CellRange cells
    with nogil:
        for index in range(n):
            box, clusters[index] = _get_box(box_view, index), index
            frexp(box.size * min_ratio, &min_octave)
            frexp(box.size * max_ratio, &max_octave)
            for octave in range(min_octave, max_octave + 1):
                cells = _get_covered_cells(box, aspect, octave)
                for row in range(cells.top, cells.bottom + 1):
                    for col in range(cells.left, cells.right + 1):
                        node = heads[_hash_cell(box.image, octave, row, col) & mask]
                        while node >= 0:
                            other, node = nodes[node].index, nodes[node].next
                            if other < clusters[index] and _is_duplicate(
                                box, _get_box(box_view, other), aspect, iou_threshold,
                                iom_threshold, max_tilt_difference,
                            ):
                                clusters[index] = other
            if clusters[index] != index:
                continue
            frexp(box.size, &octave)
            cells = _get_covered_cells(box, aspect, octave)
            for row in range(cells.top, cells.bottom + 1):
                for col in range(cells.left, cells.right + 1):
                    bucket = _hash_cell(box.image, octave, row, col) & mask
                    nodes[n_nodes] = HashNode(index, heads[bucket])
                    heads[bucket] = n_nodes
                    n_nodes += 1
    return result


def merge_clusters(
    candidates, scores, clusters, double temperature, bint averages_boxes
):
    """Return the first candidate of each cluster, optionally with the mean box.

    A member has the weight 1/e if its score is `temperature` below the first's.
    """
    cdef Py_ssize_t n = len(candidates), count = 0, i
    result = np.empty(n, CANDIDATE)
    cdef const Candidate* inputs = _get_candidates(candidates)
    cdef Candidate* out = _get_candidates(result)
    cdef StridedView score_view = _get_view(scores, sizeof(double))
    cdef const int64_t* cluster_of = <int64_t*>_get_data(clusters, sizeof(int64_t))
    cdef Arena arena = Arena()
    cdef int64_t* output_indices = <int64_t*>arena.allocate(n * sizeof(int64_t))
    cdef Candidate* merged
    cdef RotatedBox* mean
    cdef RotatedBox member
    cdef double best_score, weight
    with nogil:
        for i in range(n):
            if cluster_of[i] == i:
                output_indices[i] = count
                out[count] = inputs[i]
                count += 1
                continue
            merged = &out[output_indices[cluster_of[i]]]
            best_score = _get_double(score_view, cluster_of[i])
            weight = exp((_get_double(score_view, i) - best_score) / temperature)
            weight *= inputs[i].support
            merged.support += weight
            if not averages_boxes or weight == 0:
                continue
            weight /= merged.support
            mean, member = &merged.box, inputs[i].box
            mean.row += weight * (member.row - mean.row)
            mean.col += weight * (member.col - mean.col)
            mean.size += weight * (member.size - mean.size)
            mean.tilt += weight * remainder(member.tilt - mean.tilt, 2 * pi)
    return result[:count]
