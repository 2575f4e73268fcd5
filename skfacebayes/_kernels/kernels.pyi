# Models are typed as Any, since their package imports this one.

from collections.abc import Iterable, Sequence
from typing import Any, Final, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

type _Records = NDArray[np.void]
type _Pixels = NDArray[np.uint8 | np.uint16 | np.float32 | np.float64]
type _Codes = NDArray[np.uint8 | np.uint16 | np.uint32]

BACKWARD_BATCH_SIZE: Final[int]
BATCH_SIZE: Final[int]
CHANNEL_BLOCK: Final[int]
CHROMA_CELL_SIZE: Final[int]
CHROMA_OCTAVE: Final[int]
GRADIENT_ZERO_POINT: Final[int]
MAX_ACTIVATION: Final[int]
MAX_ENERGY: Final[int]
MAX_LAYERS: Final[int]
MAX_LAYER_WEIGHT: Final[int]
MAX_MEMBERS: Final[int]
MAX_OUTPUTS: Final[int]
NEUTRAL_CHROMA: Final[int]
N_CORRECTIONS: Final[int]

CANDIDATE: Final[np.dtype[np.void]]
OCTAVE: Final[np.dtype[np.void]]
ROTATED_BOX: Final[np.dtype[np.void]]
WINDOW_GRID: Final[np.dtype[np.void]]

# arrays.pxi
def round_up_to_lanes(n: int) -> int: ...
def aligned_zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray: ...

# image.pxi
def sample_greys(
    block: _Pixels,
    top: int,
    left: int,
    rows: int,
    cols: int,
    step: int,
    samples: NDArray[np.float64],
) -> None: ...
def sort_samples(samples: NDArray[np.float64]) -> int: ...
def scale_to_bytes(
    image: _Pixels, low: float, gain: float, out: NDArray[np.uint8]
) -> bool: ...
def sum_chroma_cells(
    block: _Pixels, top: int, left: int, low: float, gain: float
) -> NDArray[np.float32]: ...
def quantize_chroma(sums: NDArray[np.float32], out: NDArray[np.uint8]) -> None: ...
def compute_pyramid_layout(
    shapes: NDArray[np.int64],
    n_octaves: int,
    colour: bool,
    tile_shapes: Sequence[Iterable[int]] | NDArray[np.int64] = (),
) -> tuple[_Records, int]: ...

@final
class Octaves:
    def __init__(
        self, pixels: NDArray[np.uint8], layout: _Records, has_chroma: bool
    ) -> None: ...
    @property
    def max_side(self) -> int: ...
    def get_extent(self, image: int, octave: int) -> tuple[int, int, int, int]: ...
    def downsample(self, first: int, stop: int, top: int, bottom: int) -> None: ...

# sampling.pxi
def compute_sample_points(rows: int, cols: int, border: int) -> NDArray[np.int_]: ...

@final
class WindowSampler:
    def __init__(
        self,
        face_height: float,
        rows: int,
        cols: int,
        border: int = 0,
        on_chroma: bool = False,
    ) -> None: ...
    def sample(
        self,
        octaves: Octaves,
        boxes: _Records,
        borders: NDArray[np.float64] | None = None,
    ) -> NDArray[np.int16]: ...

# coding.pxi
@final
class Quantizer:
    def __init__(self, coder: Any) -> None: ...
    def compute_contrasts(
        self, coefficients: NDArray[np.int16], n: int
    ) -> NDArray[np.int16]: ...
    def encode(
        self,
        coefficients: NDArray[np.int16],
        rows: int,
        cols: int,
        row_pitch: int,
        out: _Codes,
    ) -> None: ...

def encode_blocks(
    quantizer: Quantizer,
    coefficients: NDArray[np.int16],
    n_blocks: int,
    brightness_floor: int,
    chroma: NDArray[np.uint16] | None,
) -> NDArray[np.uint8]: ...

# projection.pxi
@final
class DirectProjector:
    def __init__(self, predictor: Any) -> None: ...
    @property
    def row_pitch(self) -> int: ...
    @property
    def pitch(self) -> int: ...
    def project_windows(self, windows: NDArray[np.int16]) -> NDArray[np.int16]: ...
    def encode(
        self, octaves: Octaves, boxes: _Records, quantizer: Quantizer, out: _Codes
    ) -> None: ...

def normalize_windows(
    windows: NDArray[np.int16],
    mask: NDArray[np.int16],
    std: float,
    out: NDArray[np.float32],
) -> None: ...
def unpack_responses(
    pairs: NDArray[np.float32], rows: int, cols: int
) -> NDArray[np.int16]: ...
def split_blocks(windows: NDArray[np.int16], size: int) -> NDArray[np.float32]: ...
def select_responses(
    spectra: NDArray[np.float32],
    frequencies: NDArray[np.int64],
    gains: NDArray[np.float32],
) -> NDArray[np.int16]: ...

# tables.pxi
def sum_entries(
    codes: _Codes,
    sources: NDArray[np.int32],
    starts: NDArray[np.int32],
    entries: NDArray[np.uint8],
    scale: NDArray[np.float64],
    bias: NDArray[np.float64],
) -> NDArray[np.float64]: ...
def sum_clustered_entries(
    codes: _Codes,
    sources: NDArray[np.int32],
    starts: NDArray[np.int32],
    entries: NDArray[np.int8],
    clusters: NDArray[np.uint16],
    appearance: NDArray[np.int8],
) -> NDArray[np.int32]: ...
def get_weight_row_width(n_outputs: int) -> int: ...
def update_table_weights(
    weights: NDArray[np.float32],
    codes: _Codes,
    sources: NDArray[np.int32],
    starts: NDArray[np.int32],
    targets: NDArray[np.float32],
    order: NDArray[np.int64],
    dropout_mask: NDArray[np.uint8],
    mask_offsets: NDArray[np.int64],
    keep_probability: float,
    learning_rate: float,
) -> None: ...
def accumulate_table_gradients(
    codes: NDArray[np.uint8], gradients: NDArray[np.uint8], entries: NDArray[np.float32]
) -> None: ...

# network.pxi
@final
class Weights:
    def __init__(self, layer: Any, rows: int, cols: int) -> None: ...
    @property
    def width(self) -> int: ...
    @property
    def n_positions(self) -> int: ...
    @property
    def n_inputs(self) -> int: ...
    def set_parameters(
        self,
        weights: NDArray[np.int8],
        bias: NDArray[np.int32],
        gain: NDArray[np.float32],
    ) -> None: ...

@final
class BackwardWeights:
    def __init__(self, layer: Weights) -> None: ...
    def set_weights(self, weights: NDArray[np.int8]) -> None: ...
    def backpropagate(
        self,
        inputs: NDArray[np.uint8],
        gradients: NDArray[np.uint8],
        gain: float,
        noise: NDArray[np.float32],
    ) -> tuple[NDArray[np.uint8], float]: ...
    def compute_gradients(
        self,
        inputs: NDArray[np.uint8],
        gradients: NDArray[np.uint8],
        gradient_scale: float,
        input_scale: float,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...

@final
class Network:
    def __init__(self, predictor: Any) -> None: ...
    @property
    def tables(self) -> NDArray[np.int8]: ...
    @property
    def layers(self) -> tuple[Weights, ...]: ...
    def forward(
        self, codes: NDArray[np.uint8]
    ) -> tuple[NDArray[np.float64], list[NDArray[np.uint8]]]: ...

@final
class BlockScorer:
    def __init__(
        self,
        predictor: Any,
        projector: DirectProjector | None,
        chroma_sampler: WindowSampler | None,
        network: Network,
        brightness_floor: int,
    ) -> None: ...
    def score(
        self,
        octaves: Octaves,
        boxes: _Records,
        coefficients: NDArray[np.int16] | None = None,
    ) -> NDArray[np.float64]: ...

# candidates.pxi
@final
class ThresholdRelaxation:
    def __init__(self, min_size: float, weight: float, max_ratio: float) -> None: ...
    def compute_offsets(self, boxes: _Records) -> NDArray[np.float64]: ...

def apply_corrections(boxes: _Records, outputs: NDArray[np.float64]) -> None: ...
def decode_landmarks(
    boxes: _Records, outputs: NDArray[np.float64], mean_shape: NDArray[np.float64]
) -> NDArray[np.complex128]: ...
def apply_cascade_stage(
    candidates: _Records,
    outputs: NDArray[np.float64],
    selected_views: NDArray[np.bool],
    plausible_views: NDArray[np.bool],
    relaxation: ThresholdRelaxation,
    *,
    threshold: float,
    carry: float,
    corrects_box: bool,
    max_correction: float,
) -> _Records: ...
def clip_to_limits(
    candidates: _Records,
    shapes: NDArray[np.int64],
    *,
    min_size: float,
    max_size: float,
    size_tolerance: float,
    edge_margin: float,
) -> _Records: ...
def compute_calibrated_scores(
    candidates: _Records, calibration: Any, min_size: float, log_ratio_offset: float
) -> NDArray[np.float64]: ...

# clustering.pxi
def sort_descending(candidates: _Records, scores: NDArray[np.float64]) -> _Records: ...
def assign_clusters(
    boxes: _Records,
    aspect: float,
    iou_threshold: float,
    iom_threshold: float,
    max_tilt_difference: float,
) -> NDArray[np.int64]: ...
def merge_clusters(
    candidates: _Records,
    scores: NDArray[np.float64],
    clusters: NDArray[np.int64],
    temperature: float,
    averages_boxes: bool,
) -> _Records: ...

# sliding_window.pxi
def plan_window_grids(
    shape: Sequence[int] | NDArray[np.int64],
    sizes: Iterable[float],
    tilts: Iterable[float],
    face_height: float,
    image: int = 0,
    max_width: float = ...,
) -> _Records: ...

@final
class SlidingWindowTables:
    def __init__(self, predictor: Any, views: NDArray[np.int32]) -> None: ...
    def find_candidates(
        self,
        octaves: Octaves,
        grids: _Records,
        outputs: NDArray[np.int32],
        relaxation: ThresholdRelaxation,
        *,
        threshold: float,
        tilt_penalty: float,
        peaks_only: bool,
    ) -> _Records: ...
