"""Other face detectors, on one thread, behind the interface of `Detector`."""

from collections.abc import Callable
from functools import cache
from typing import Any, override

import cv2
import numpy as np
import onnx
import skimage as ski
from suite.datasets import resolve_path
from suite.evaluation import Detections, Detector, compute_blur_mask

_STRIDES = 8, 16, 32
_BLUR_THRESHOLD = 0.4
_MIN_CLASSIC_SIZE = 24, 24

cv2.setNumThreads(1)

type Inference = Callable[[np.ndarray], list[np.ndarray]]


def _load_with_symbolic_sizes(path: str) -> bytes:
    model = onnx.load(resolve_path(path))
    rows, cols = model.graph.input[0].type.tensor_type.shape.dim[2:]
    rows.dim_param, cols.dim_param = "rows", "cols"
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = f"n_{output.name}"
    del model.graph.value_info[:]
    return model.SerializeToString()


def _load_in_onnxruntime(graph: bytes) -> Inference:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    input_name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {input_name: batch})


def _load_in_openvino(graph: bytes) -> Inference:
    """Compile once for each input shape, at the processor's default precision."""
    import openvino

    core = openvino.Core()

    @cache
    def create_request(shape: tuple[int, ...]) -> Any:
        model = core.read_model(graph)
        model.reshape(list(shape))
        compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1})
        return compiled.create_infer_request()

    def run_inference(batch: np.ndarray) -> list[np.ndarray]:
        request = create_request(batch.shape)
        return request.infer(batch, share_inputs=True, share_outputs=True).to_tuple()

    return run_inference


RUNTIMES = {"ONNX Runtime": _load_in_onnxruntime, "OpenVINO": _load_in_openvino}


class Peer(Detector):
    """Another detector, to which the options of `detect_faces` do not apply."""

    is_thread_safe = accepts_options = False

    @override
    def __call__(self, image: np.ndarray) -> object:
        return self.detect(image, self.threshold)

    @override
    def mask_faces(self, image: np.ndarray, quarter_turns: int) -> np.ndarray:
        """The peers need upright input, so `quarter_turns` is ignored."""
        boxes = self.detect(image, _BLUR_THRESHOLD).boxes
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return compute_blur_mask(image.shape, boxes[has_area])


class _Network(Peer):
    """An ONNX network with preprocessing, box decoding and NMS."""

    path: str
    nms_iou: float
    min_threshold = 0.05

    def __init__(self, runtime: str = "ONNX Runtime", downscale: float = 1) -> None:
        self.name += f", downscaled {downscale}x" if downscale != 1 else ""
        self.runtime, self.downscale = runtime, downscale
        self.is_thread_safe = runtime == "ONNX Runtime"
        self._run_inference = RUNTIMES[runtime](_load_with_symbolic_sizes(self.path))

    def _preprocess(self, image: np.ndarray) -> np.ndarray:
        """Return a (1, 3, rows, cols) batch, with sides padded to multiples of 32."""
        raise NotImplementedError

    def _decode(
        self, outputs: list, stride: int, width: int, threshold: float
    ) -> tuple:
        """Return the box origins, box sides and landmarks as (x, y), and the scores."""
        raise NotImplementedError

    @override
    def detect(self, image: np.ndarray, threshold: float) -> Detections:
        shape = image.shape[:2]
        if self.downscale != 1:
            size = [max(round(length / self.downscale), 1) for length in shape[::-1]]
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        batch = self._preprocess(image)
        outputs = self._run_inference(batch)
        # Both networks order their outputs by head, and then by stride.
        decoded = [
            self._decode(
                [x[0] for x in outputs[i::3]], stride, batch.shape[3], threshold
            )
            for i, stride in enumerate(_STRIDES)
        ]
        origins, sides, points, scores = map(np.concatenate, zip(*decoded, strict=True))
        boxes = np.hstack([origins, sides])
        indices = np.array(cv2.dnn.NMSBoxes(boxes, scores, 0, self.nms_iou), int)
        scale = np.divide(shape, image.shape[:2])
        corners = np.stack([origins, origins + sides], axis=1)[indices, :, ::-1] * scale
        landmarks = (points[indices, :, ::-1] + 0.5) * scale - 0.5
        # Clip the boxes to the image, like `Face.bbox`.
        return Detections(
            corners.clip(0, shape).reshape(-1, 4),
            scores[indices].astype(float),
            landmarks,
        )


def _make_padded_batch(planes: tuple[np.ndarray, ...]) -> np.ndarray:
    rows, cols = planes[0].shape
    batch = np.empty((1, 3, rows + -rows % 32, cols + -cols % 32), np.float32)
    batch[..., rows:, :] = batch[..., cols:] = 0
    for channel in range(3):
        batch[0, channel, :rows, :cols] = planes[channel % len(planes)]
    return batch


class YuNet(_Network):
    name, path = "YuNet", "DATA/peers/face_detection_yunet_2023mar.onnx"
    threshold, nms_iou = 0.6, 0.3

    @override
    def _preprocess(self, image: np.ndarray) -> np.ndarray:
        return _make_padded_batch(cv2.split(image)[::-1])

    @override
    def _decode(
        self, outputs: list, stride: int, width: int, threshold: float
    ) -> tuple:
        class_scores, objectness, boxes, points = outputs
        squared_scores = (class_scores * objectness).ravel()
        indices = np.flatnonzero(squared_scores >= threshold**2)
        cells = np.column_stack(np.divmod(indices, width // stride)[::-1])
        centres = (cells + boxes[indices, :2]) * stride
        sides = np.exp(boxes[indices, 2:]) * stride
        points = (cells[:, None] + points[indices].reshape(-1, 5, 2)) * stride
        return centres - sides / 2, sides, points, np.sqrt(squared_scores[indices])


class Scrfd(_Network):
    name, path = "SCRFD-2.5G", "DATA/peers/scrfd_2.5g_kps.onnx"
    threshold, nms_iou = 0.5, 0.4

    @override
    def _preprocess(self, image: np.ndarray) -> np.ndarray:
        batch = _make_padded_batch(cv2.split(image))
        batch -= 127.5
        batch /= 128
        return batch

    @override
    def _decode(
        self, outputs: list, stride: int, width: int, threshold: float
    ) -> tuple:
        scores, distances, points = outputs
        indices = np.flatnonzero(scores >= threshold)
        cells = np.column_stack(np.divmod(indices // 2, width // stride)[::-1])
        before, after = distances[indices, :2], distances[indices, 2:]
        points = (cells[:, None] + points[indices].reshape(-1, 5, 2)) * stride
        origins, sides = (cells - before) * stride, (before + after) * stride
        return origins, sides, points, scores[indices, 0]


def _convert_xywh(boxes: Any, scores: Any) -> Detections:
    x, y, width, height = np.reshape(boxes, (-1, 4)).T
    scores = np.ravel(scores).astype(float)
    order = np.argsort(-scores, kind="stable")
    return Detections(
        np.column_stack([y, x, y + height, x + width])[order], scores[order]
    )


class OpenCvYuNet(Peer):
    name, threshold, min_threshold = "YuNet on OpenCV", 0.6, 0.05

    def __init__(self) -> None:
        path = str(resolve_path(YuNet.path))
        self._network = cv2.FaceDetectorYN.create(path, "", (320, 320))

    @override
    def detect(self, image: np.ndarray, threshold: float) -> Detections:
        self._network.setScoreThreshold(threshold)
        self._network.setInputSize(image.shape[1::-1])
        rows = self._network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        rows = np.empty((0, 5)) if rows is None else rows
        return _convert_xywh(rows[:, :4], rows[:, -1])


class HaarCascade(Peer):
    threshold, min_threshold = 3, 1  # the score is the number of neighbours

    def __init__(self, scale_step: float) -> None:
        self.name, self._scale_step = f"OpenCV Haar, step {scale_step}", scale_step
        path = cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml"
        self._cascade = cv2.CascadeClassifier(path)

    @override
    def detect(self, image: np.ndarray, threshold: float) -> Detections:
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        boxes, neighbour_counts = self._cascade.detectMultiScale2(
            grey, self._scale_step, int(threshold), minSize=_MIN_CLASSIC_SIZE
        )
        return _convert_xywh(boxes, neighbour_counts)


class DlibHog(Peer):
    threshold, min_threshold = 0, -1

    def __init__(self, n_upsamplings: int) -> None:
        import dlib

        self.name = f"dlib HOG, upsampled {2**n_upsamplings}x"
        self._n_upsamplings = n_upsamplings
        self._detector = dlib.get_frontal_face_detector()

    @override
    def detect(self, image: np.ndarray, threshold: float) -> Detections:
        boxes, scores, _ = self._detector.run(image, self._n_upsamplings, threshold)
        xywh = [(box.left(), box.top(), box.width(), box.height()) for box in boxes]
        return _convert_xywh(xywh, scores)


class LbpCascade(Peer):
    """scikit-image's detector returns no scores, so it has one operating point."""

    name = "skimage.feature.Cascade"

    def __init__(self) -> None:
        self._cascade = ski.feature.Cascade(
            ski.data.lbp_frontal_face_cascade_filename()
        )

    @override
    def detect(self, image: np.ndarray, threshold: float) -> Detections:
        boxes = self._cascade.detect_multi_scale(
            image, 1.2, 1, _MIN_CLASSIC_SIZE, image.shape[:2]
        )
        xywh = [(box["c"], box["r"], box["width"], box["height"]) for box in boxes]
        return _convert_xywh(xywh, np.zeros(len(boxes)))
