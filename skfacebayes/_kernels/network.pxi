# The 8-bit network of a convolutional predictor: table rows summed in each block of a
# window, then layers of clipped weighted sums.

cdef enum:
    MAX_TERMS = 300  # products summed at once for a weight's gradient, to fit the cache

cdef gemm.TileShape TILE = gemm.get_tile_shape()


cdef gemm.PackedMatrix _allocate_matrix(
    Arena arena, Py_ssize_t depth, Py_ssize_t n_cols
) except *:
    cdef Py_ssize_t n_panels = n_cols // TILE.cols
    return gemm.PackedMatrix(
        <uint32_t*>arena.allocate_zeros(4 * depth * n_cols),
        <Py_ssize_t*>arena.allocate(n_panels * sizeof(Py_ssize_t)), n_panels, depth,
    )


@cython.final
cdef class Weights:
    """The native form of a layer, for inputs of `rows` x `cols` positions."""

    cdef Arena arena
    cdef gemm.Layer layer
    cdef const int32_t[::1] bias
    cdef const float[::1] gain
    cdef object position_offsets
    cdef readonly Py_ssize_t width, n_positions, n_inputs

    def __init__(self, layer, rows, cols):
        field_rows, field_cols, n_input_channels, n_channels = layer.weights.shape
        inputs = np.arange(rows * cols * n_input_channels).reshape(rows, cols, -1)
        step = layer.stride
        starts = inputs[: rows - field_rows + 1 : step, : cols - field_cols + 1 : step]
        self.position_offsets = starts[..., 0].ravel()
        self.width = ceil_div(n_channels, CHANNEL_BLOCK) * CHANNEL_BLOCK
        self.n_positions, self.n_inputs = len(self.position_offsets), inputs.size

        window_offsets = inputs.size * np.arange(BATCH_SIZE + TILE.rows)
        offsets = np.add.outer(window_offsets, self.position_offsets)
        taps = inputs[:field_rows, :field_cols, ::4]
        self.arena = Arena()
        self.layer.position_offsets = <int32_t*>self.arena.retain(offsets, np.int32)
        self.layer.tap_offsets = <int32_t*>self.arena.retain(taps, np.int32)
        self.layer.weights = _allocate_matrix(self.arena, taps.size, self.width)
        self.layer.n_channels, self.layer.n_inputs = self.width, self.n_inputs
        self.layer.n_positions = self.n_positions

        padding = 0, self.width - n_channels
        weights = np.pad(layer.weights.reshape(-1, n_channels), [(0, 0), padding])
        bias, gain = np.pad(layer.bias, padding), np.pad(layer.gain, padding)
        self.set_parameters(np.ascontiguousarray(weights), bias, gain)

    def set_parameters(self, const int8_t[:, ::1] weights, bias, gain):
        """Replace the parameters. The last axis of each has the length `width`."""
        self.bias, self.gain = bias, gain
        self.layer.bias, self.layer.gain = &self.bias[0], &self.gain[0]
        with nogil:
            gemm.pack_weights(&self.layer, &weights[0, 0])


@cython.final
cdef class BackwardWeights:
    """The weights of a layer, transposed for backpropagation.

    Gradients are bytes with the zero point `GRADIENT_ZERO_POINT`, one row per window.
    """

    cdef Arena arena
    cdef Weights forward
    cdef gemm.BackwardLayer backward

    def __init__(self, Weights layer):
        cdef Arena arena = Arena()
        cdef gemm.BackwardLayer* backward = &self.backward
        self.arena, self.forward, backward.layer = arena, layer, &layer.layer
        cdef Py_ssize_t fan_in = 4 * layer.layer.weights.depth
        backward.transposed_weights = _allocate_matrix(arena, layer.width // 4, fan_in)
        backward.bias = <int32_t*>arena.allocate_zeros(4 * fan_in)
        offsets = layer.width * np.arange(TILE.rows)
        backward.row_offsets = <int32_t*>arena.retain(offsets, np.int32)
        offsets = 4 * np.arange(layer.width)
        backward.quad_offsets = <int32_t*>arena.retain(offsets, np.int32)
        slots = np.arange(4 * max(MAX_TERMS // 4 // layer.n_positions, 1))
        offsets = 4 * np.add.outer(slots * layer.n_inputs, layer.position_offsets)
        backward.term_offsets = <int32_t*>arena.retain(offsets, np.int32)
        backward.n_terms = offsets.size

    def set_weights(self, const int8_t[:, ::1] weights):
        """Set the weights, as for `Weights.set_parameters`."""
        with nogil:
            gemm.pack_transposed_weights(&self.backward, &weights[0, 0])

    def backpropagate(
        self, const uint8_t[:, ::1] inputs, const uint8_t[:, ::1] gradients, float gain,
        const float[::1] noise,
    ):
        """Return the gradients at the unclipped `inputs`, and their mean magnitude.

        Both are multiplied by `gain`. `noise` is uniform in [0, 1), and is added before
        rounding down.
        """
        cdef Py_ssize_t n_windows = inputs.shape[0], n_inputs = inputs.shape[1]
        result = np.empty((n_windows, n_inputs), np.uint8)
        cdef uint8_t* out = <uint8_t*>_get_data(result, 1)
        cdef Arena arena = Arena()
        cdef int32_t* sums = <int32_t*>arena.allocate(4 * BATCH_SIZE * n_inputs)
        cdef int64_t magnitude
        with nogil:
            magnitude = gemm.compute_input_gradients(
                &self.backward, &inputs[0, 0], &gradients[0, 0], n_windows, gain,
                &noise[0], sums, out,
            )
        return result, gain * magnitude / (n_windows // BATCH_SIZE * n_inputs)

    def compute_gradients(
        self, const uint8_t[:, ::1] inputs, const uint8_t[:, ::1] gradients,
        float gradient_scale, float input_scale,
    ):
        """Return the gradients of the weights and of the bias."""
        cdef const gemm.Layer* layer = self.backward.layer
        cdef Py_ssize_t n_terms = self.backward.n_terms, width = layer.n_channels
        weight_gradients = np.zeros((4 * layer.weights.depth, width), np.float32)
        bias_gradients = np.zeros(width, np.int32)
        cdef float* weight_sums = <float*>_get_data(weight_gradients, 4)
        cdef int32_t* bias_sums = <int32_t*>_get_data(bias_gradients, 4)
        cdef Arena arena = Arena()
        cdef uint32_t* gradient_quads = <uint32_t*>arena.allocate(4 * n_terms * width)
        cdef uint32_t* input_quads = <uint32_t*>arena.allocate(
            4 * (n_terms // layer.n_positions) * layer.n_inputs
        )
        with nogil:
            gemm.accumulate_parameter_gradients(
                &self.backward, &inputs[0, 0], &gradients[0, 0], inputs.shape[0],
                gradient_scale * input_scale, input_quads, gradient_quads, weight_sums,
                bias_sums,
            )
        return weight_gradients, bias_gradients.astype(np.float32) * gradient_scale


cdef struct Activations:
    # The buffers of one batch of windows.
    uint8_t* inputs[MAX_LAYERS]
    float* outputs


@cython.final
cdef class Network:
    """The native form of a convolutional predictor's tables and layers."""

    cdef const int8_t[:, :, ::1] entries
    cdef readonly object tables
    cdef readonly tuple layers
    cdef const gemm.Layer* native_layers[MAX_LAYERS]
    cdef Py_ssize_t n_layers, n_blocks, n_outputs, max_inputs

    def __init__(self, predictor):
        # Every byte value has a row, since padding blocks may hold any code.
        n_parts, n_codes, n_channels = predictor.entries.shape
        self.entries = entries = aligned_zeros((n_parts, 256, n_channels), np.int8)
        self.tables = entries[:, :n_codes]
        self.tables[:] = predictor.entries
        pairs = zip(predictor.layers, predictor.shapes, strict=False)
        self.layers = tuple([Weights(layer, *shape[:2]) for layer, shape in pairs])
        self.n_layers = len(self.layers)
        self.n_blocks, self.n_outputs = predictor.n_blocks, predictor.n_outputs
        cdef Weights weights
        cdef Py_ssize_t i
        for i, weights in enumerate(self.layers):
            self.native_layers[i] = &weights.layer
            self.max_inputs = max(self.max_inputs, weights.n_inputs)

    cdef Activations allocate_activations(self, Arena arena) except *:
        """Allocate the buffers of one batch. The layers alternate between two."""
        cdef Activations activations
        cdef Py_ssize_t n_windows = BATCH_SIZE + TILE.rows, i
        cdef Py_ssize_t size = n_windows * self.max_inputs
        cdef uint8_t* buffers = <uint8_t*>arena.allocate(2 * size)
        for i in range(self.n_layers):
            activations.inputs[i] = buffers + i % 2 * size
        size = n_windows * self.native_layers[self.n_layers - 1].n_channels
        activations.outputs = <float*>arena.allocate(size * sizeof(float))
        return activations

    cdef void run_batch(
        self, const uint8_t* codes, Py_ssize_t pitch, Py_ssize_t n_windows,
        Activations* activations, double* out,
    ) noexcept nogil:
        """Compute the outputs of up to `BATCH_SIZE` windows."""
        cdef Py_ssize_t n_parts = self.entries.shape[0], width = self.entries.shape[2]
        cdef Py_ssize_t last = self.n_layers - 1, i, k
        cdef const gemm.Layer** layers = self.native_layers
        cdef uint8_t** inputs = activations.inputs
        cdef float* outputs = activations.outputs
        for i in range(n_windows):
            simd.embed_codes(
                codes + i * n_parts * pitch, n_parts, pitch, self.n_blocks,
                &self.entries[0, 0, 0], width, inputs[0] + i * self.n_blocks * width,
            )
        for i in range(last):
            gemm.apply_layer(layers[i], inputs[i], n_windows, inputs[i + 1], NULL)
        gemm.apply_layer(layers[last], inputs[last], n_windows, NULL, outputs)
        for i in range(n_windows):
            for k in range(self.n_outputs):
                out[i * self.n_outputs + k] = outputs[i * layers[last].n_channels + k]

    def forward(self, const uint8_t[:, :, ::1] codes):
        """Return the outputs and each layer's inputs, for codes by window and part."""
        cdef Py_ssize_t n_windows = codes.shape[0], batch, start, i
        result = np.empty((n_windows, self.n_outputs))
        cdef double* out = _get_doubles(result)
        cdef Arena arena = Arena()
        cdef Activations activations = self.allocate_activations(arena)
        layer_inputs = []
        for i in range(self.n_layers):
            shape = n_windows + TILE.rows, self.native_layers[i].n_inputs
            inputs = np.empty(shape, np.uint8)
            activations.inputs[i] = <uint8_t*>_get_data(inputs, 1)
            layer_inputs.append(inputs[:n_windows])
        with nogil:
            for batch in range(ceil_div(n_windows, BATCH_SIZE)):
                start = batch * BATCH_SIZE
                self.run_batch(
                    &codes[start, 0, 0], codes.shape[2],
                    min(n_windows - start, BATCH_SIZE), &activations,
                    out + start * self.n_outputs,
                )
                for i in range(self.n_layers):
                    activations.inputs[i] += BATCH_SIZE * self.native_layers[i].n_inputs
        return result, layer_inputs


@cython.final
cdef class BlockScorer:
    """A convolutional predictor from boxes to outputs, in batches that fit the cache.

    `projector` is None if the caller projects, and `chroma_sampler` for grey input.
    """

    cdef DirectProjector projector
    cdef WindowSampler chroma_sampler
    cdef Quantizer quantizer
    cdef Network network
    cdef Py_ssize_t n_blocks, n_parts
    cdef int32_t brightness_floor

    def __init__(self, predictor, projector, chroma_sampler, network, brightness_floor):
        self.projector, self.chroma_sampler = projector, chroma_sampler
        self.quantizer, self.network = predictor.coder.kernel, network
        self.n_blocks, self.n_parts = predictor.n_blocks, predictor.n_parts
        self.brightness_floor = brightness_floor

    def score(
        self, Octaves octaves, boxes, const int16_t[:, :, ::1] coefficients=None
    ):
        """Return the outputs at `boxes`. Without a projector, pass `coefficients`."""
        cdef Network network = self.network
        cdef StridedView box_view = _get_view(boxes, sizeof(RotatedBox))
        cdef Py_ssize_t pitch = pad_to_lanes(self.n_blocks), batch, start, count, i
        result = np.empty((box_view.length, network.n_outputs))
        cdef double* out = _get_doubles(result)
        cdef Arena arena = Arena()
        cdef Py_ssize_t n_codes = self.n_parts * pitch
        cdef uint8_t* codes = <uint8_t*>arena.allocate(BATCH_SIZE * n_codes)
        cdef int16_t* contrast = <int16_t*>arena.allocate(2 * pitch)
        cdef uint16_t* chroma = NULL
        cdef int16_t* pixels = NULL
        cdef int16_t* projected = NULL
        if self.chroma_sampler is not None:
            chroma = <uint16_t*>arena.allocate(2 * pitch)
        if self.projector is not None:
            pixels = self.projector.allocate_pixels(arena)
            projected = self.projector.allocate_coefficients(arena)
        cdef Activations activations = network.allocate_activations(arena)
        cdef const int16_t* window_coefficients = projected
        cdef const RotatedBox* box
        cdef Rotation rotation
        with nogil:
            for batch in range(ceil_div(box_view.length, BATCH_SIZE)):
                start = batch * BATCH_SIZE
                count = min(box_view.length - start, BATCH_SIZE)
                for i in range(count):
                    box = _get_box(box_view, start + i)
                    rotation = get_rotation(box)
                    if chroma:
                        simd.sample_window_chroma(
                            &self.chroma_sampler.sampler, &octaves.pyramid, box,
                            rotation, chroma,
                        )
                    if projected:
                        simd.project_window(
                            &self.projector.projector, &octaves.pyramid, box, rotation,
                            pixels, projected,
                        )
                    else:
                        window_coefficients = &coefficients[start + i, 0, 0]
                    simd.encode_window_blocks(
                        &self.quantizer.coder, window_coefficients, self.n_blocks,
                        self.brightness_floor, chroma, contrast, codes + i * n_codes,
                    )
                network.run_batch(codes, pitch, count, &activations, out)
                out += count * network.n_outputs
        return result
