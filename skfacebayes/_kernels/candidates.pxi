# What the cascade, calibration and landmark stages do to each candidate.

cdef struct Correction:
    # The outputs of a predictor that regresses boxes, after its scores.
    double down, right  # in units of the box's size, along its own axes
    double log_size, tilt

N_CORRECTIONS = sizeof(Correction) // sizeof(double)


@cython.final
@cython.auto_pickle(True)
cdef class ThresholdRelaxation:
    """How much thresholds are lowered for large windows, which are few."""

    cdef double min_size, weight, max_ratio

    def __init__(self, double min_size, double weight, double max_ratio):
        self.min_size, self.weight, self.max_ratio = min_size, weight, max_ratio

    cdef inline double compute_offset(self, double size) noexcept nogil:
        return self.weight * log(min(size / self.min_size, self.max_ratio))

    def compute_offsets(self, boxes):
        """Return the amount by which the threshold of each box is lowered."""
        cdef StridedView box_view = _get_view(boxes, sizeof(RotatedBox))
        result = np.empty(box_view.length)
        cdef double* out = _get_doubles(result)
        cdef Py_ssize_t i
        with nogil:
            for i in range(box_view.length):
                out[i] = self.compute_offset(_get_box(box_view, i).size)
        return result


cdef inline void _translate_box(
    RotatedBox* box, double down, double right, Rotation rotation
) noexcept nogil:
    """Move a box along its own axes, in units of its size."""
    # Where the target has FMA, GCC would fuse these despite -ffp-contract=off.
    cdef volatile double row_offset = down * rotation.cos - right * rotation.sin
    cdef volatile double col_offset = down * rotation.sin + right * rotation.cos
    box.row += box.size * row_offset
    box.col += box.size * col_offset


cdef inline void _correct_box(
    RotatedBox* box, const Correction* correction, double limit
) noexcept nogil:
    _translate_box(
        box, clip(correction.down, -limit, limit),
        clip(correction.right, -limit, limit), get_rotation(box),
    )
    box.size *= exp(clip(correction.log_size, -limit, limit))
    box.tilt += clip(correction.tilt, -limit, limit)


def apply_corrections(RotatedBox[:] boxes, const double[:, ::1] outputs):
    """Apply, in place, the corrections at the start of each box's `outputs`."""
    cdef Py_ssize_t i
    for i in range(boxes.shape[0]):
        _correct_box(&boxes[i], <const Correction*>&outputs[i, 0], 1)


def decode_landmarks(
    boxes, const double[:, ::1] outputs, const double[:, ::1] mean_shape
):
    """Return landmarks as `row + 1j * col`, from the outputs after the corrections."""
    cdef StridedView box_view = _get_view(boxes, sizeof(RotatedBox))
    result = np.empty((box_view.length, mean_shape.shape[0]), complex)
    cdef double* out = <double*>_get_data(result, 2 * sizeof(double))
    cdef const double* offsets
    cdef RotatedBox point
    cdef Py_ssize_t i, k
    for i in range(box_view.length):
        offsets = &outputs[i, sizeof(Correction) // sizeof(double)]
        for k in range(mean_shape.shape[0]):
            point = _get_box(box_view, i)[0]
            _translate_box(
                &point, mean_shape[k, 0] + offsets[2 * k],
                mean_shape[k, 1] + offsets[2 * k + 1], get_rotation(&point),
            )
            out[0], out[1] = point.row, point.col
            out += 2
    return result


def apply_cascade_stage(
    candidates, outputs, selected_views, plausible_views,
    ThresholdRelaxation relaxation, *, double threshold, double carry,
    bint corrects_box, double max_correction,
):
    """Update each candidate's score, and return those that pass, with corrected boxes.

    `outputs` has a score for each view, then any corrections. The best selected view
    gives the score, and the best view overall must be plausible.
    """
    result = np.empty(len(candidates), CANDIDATE)
    cdef const Candidate* inputs = _get_candidates(candidates)
    cdef Candidate* out = _get_candidates(result)
    cdef StridedView rows = _get_view(outputs, sizeof(double), PyBUF_C_CONTIGUOUS)
    cdef const uint8_t* is_selected = <uint8_t*>_get_data(selected_views, 1)
    cdef const uint8_t* is_plausible = <uint8_t*>_get_data(plausible_views, 1)
    cdef Py_ssize_t n_views = len(selected_views), count = 0
    cdef Py_ssize_t i, view, best, best_selected
    cdef const double* output
    cdef Candidate* kept
    cdef double score
    with nogil:
        for i in range(rows.length):
            output, best, best_selected = <double*>(rows.data + i * rows.stride), 0, 0
            for view in range(n_views):
                if output[view] > output[best]:
                    best = view
                if is_selected[view] and (
                    not is_selected[best_selected]
                    or output[view] > output[best_selected]
                ):
                    best_selected = view
            score = carry * inputs[i].cascade_score + output[best_selected]
            if not is_plausible[best]:
                continue
            if score + relaxation.compute_offset(inputs[i].box.size) <= threshold:
                continue
            kept = &out[count]
            count += 1
            kept[0] = inputs[i]
            kept.view, kept.cascade_score = best_selected, score
            if corrects_box:
                _correct_box(&kept.box, <Correction*>(output + n_views), max_correction)
    return result[:count]


cdef inline bint _is_inside(double centre, double length, double margin) noexcept nogil:
    return abs(centre - length / 2) < length / 2 + margin


def clip_to_limits(
    candidates, const int64_t[:, :] shapes, *, double min_size, double max_size,
    double size_tolerance, double edge_margin,
):
    """Return the candidates that lie inside their image and within the size limits.

    A size that exceeds a limit by a ratio below `size_tolerance` is clipped to it.
    """
    cdef Py_ssize_t n = len(candidates), count = 0, i
    result = np.empty(n, CANDIDATE)
    cdef const Candidate* inputs = _get_candidates(candidates)
    cdef Candidate* out = _get_candidates(result)
    cdef RotatedBox box
    cdef double size
    with nogil:
        for i in range(n):
            box = inputs[i].box
            size = clip(box.size, min_size, max_size)
            if (
                abs(log(size / box.size)) < log(size_tolerance)
                and _is_inside(box.row, shapes[box.image, 0], size * edge_margin)
                and _is_inside(box.col, shapes[box.image, 1], size * edge_margin)
            ):
                out[count] = inputs[i]
                out[count].box.size = size
                count += 1
    return result[:count]


def compute_calibrated_scores(
    candidates, calibration, double min_size, double log_ratio_offset
):
    """Return the scores of a `calibration`, after adding `log_ratio_offset`."""
    cdef double offset = calibration.offset, size_cap = calibration.size_cap
    cdef double log_ratio_weight = calibration.log_ratio_weight
    cdef double cascade_weight = calibration.cascade_weight
    cdef double support_weight = calibration.support_weight
    cdef double size_weight = calibration.size_weight
    cdef double undersize_weight = calibration.undersize_weight or 0
    excess = calibration.max_log_ratio_excess
    cdef double max_excess = INFINITY if excess is None else excess, log_ratio, shifted
    result = np.empty(len(candidates))
    cdef const Candidate* inputs = _get_candidates(candidates)
    cdef double* out = _get_doubles(result)
    cdef Py_ssize_t i
    for i in range(len(candidates)):
        log_ratio = inputs[i].cascade_score + max_excess
        shifted = inputs[i].log_ratio + log_ratio_offset
        if log_ratio_offset < INFINITY and not shifted > log_ratio:
            log_ratio = shifted
        out[i] = (
            offset + log_ratio_weight * log_ratio
            + cascade_weight * inputs[i].cascade_score
            + support_weight * log(1 + inputs[i].support)
            + size_weight * log(min(inputs[i].box.size, size_cap))
        )
        if inputs[i].box.size < min_size:
            out[i] += undersize_weight * log(inputs[i].box.size / min_size)
    return result
