from . import inspection
from ._annotations.annotation import Annotation
from ._annotations.files import read_boxes, write_boxes
from ._anonymize.blur import blur_faces
from ._anonymize.files import anonymize_file
from ._anonymize.search import find_faces_to_blur
from ._detection.crops import crop_faces, crop_transforms
from ._detection.detect import detect_faces
from ._detection.face import Face
from ._drawing.draw import draw_faces, label_faces
from ._evaluation.metrics import DetectionCurve, evaluate_detections
from ._io.image_reader import read_image
from ._model.model import FaceModel, load_model
from ._tracking.tracking import track_faces
from ._training.crops import extract_crops
from ._training.fit import fit_model

__version__: str

__all__ = [
    "Annotation",
    "DetectionCurve",
    "Face",
    "FaceModel",
    "anonymize_file",
    "blur_faces",
    "crop_faces",
    "crop_transforms",
    "detect_faces",
    "draw_faces",
    "evaluate_detections",
    "extract_crops",
    "find_faces_to_blur",
    "fit_model",
    "inspection",
    "label_faces",
    "load_model",
    "read_boxes",
    "read_image",
    "track_faces",
    "write_boxes",
]
