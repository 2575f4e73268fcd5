"""Reading video frames as a player displays them. This module requires PyAV."""

import functools
import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorTrc, VideoReformatter
from PIL import Image, ImageFilter

from .._image.display import apply_orientation
from .._utils.validation import require
from .image_reader import check_pixel_count

# Other demuxers, such as those for playlists, can open further files and URLs.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}
# The EXIF orientation for the signs of a display matrix.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4, (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8,
}  # fmt: skip
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_TS_SYNC_BYTE = b"\x47"
_TS_PACKET_LAYOUTS = {188: 0, 192: 4, 204: 0}  # the sync byte's offset by packet size
_MAX_MISSING_SECONDS = 1
_CORRUPT_MESSAGE = "the file is corrupt or truncated"

_LUT_SIZE = 33
_SDR_WHITE_NITS, _HDR_PEAK_NITS = 100, 1000
_BT2020_LUMA = 0.2627, 0.6780, 0.0593
_BT2020_TO_BT709 = (
    (1.6605, -0.5876, -0.0728),
    (-0.1246, 1.1329, -0.0083),
    (-0.0182, -0.1006, 1.1187),
)  # ITU-R BT.2407


@functools.cache
def _build_tone_mapping_lut(transfer: int) -> ImageFilter.Color3DLUT:
    """Return the lookup table from PQ or HLG (ITU-R BT.2100) to BT.709 SDR."""
    # Pillow's tables vary fastest in red.
    signal = np.indices([_LUT_SIZE] * 3).reshape(3, -1)[::-1].T / (_LUT_SIZE - 1)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (32 / 2523)
        ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
        nits = 10_000 * ratio ** (16384 / 2610)
    else:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
        nits = _HDR_PEAK_NITS * (scene @ _BT2020_LUMA)[:, None] ** 0.2 * scene
    linear = (nits @ np.transpose(_BT2020_TO_BT709)).clip(0) / _SDR_WHITE_NITS
    # Reinhard's extended operator, on the largest channel to preserve hue.
    largest, peak = linear.max(axis=1, keepdims=True), _HDR_PEAK_NITS / _SDR_WHITE_NITS
    linear *= (1 + largest / peak**2) / (1 + largest)
    return ImageFilter.Color3DLUT(_LUT_SIZE, linear.clip(0, 1) ** (1 / 2.2))


class Frame(NamedTuple):
    """One video frame. Frames of the same video may differ in shape."""

    pixels: np.ndarray  # 8-bit RGB: opaque, cropped, upright, with square pixels
    seconds: float  # from the start of the video
    source: av.VideoFrame  # for its timestamps and colour space

    @property
    def sdr_pixels(self) -> np.ndarray:
        """`pixels`, tone-mapped if the frame is HDR."""
        transfer = self.source.color_trc
        if transfer not in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            return self.pixels
        lut = _build_tone_mapping_lut(transfer)
        return np.array(Image.fromarray(self.pixels).filter(lut))


def open_container(path: Path) -> InputContainer:
    """Open a video file for demuxing."""
    try:
        # FFmpeg never parses an absolute path as a URL.
        return av.open(str(path.absolute()), container_options=_DEMUXER_OPTIONS)
    except av.InvalidDataError, av.ArgumentError, av.EOFError:
        raise ValueError(
            f"{_CORRUPT_MESSAGE}, or not MP4, MOV, MKV, WebM, AVI or MTS"
        ) from None


def _read_matroska_size(file: BinaryIO) -> int:
    """Return the end offset of the segment, or 0 if its size is unknown."""
    prefix, segment_id, suffix = file.read(256).partition(_MATROSKA_SEGMENT_ID)
    if not suffix:
        return 0
    field_size = 9 - suffix[0].bit_length()
    unknown = 2 ** (7 * field_size) - 1
    size = int.from_bytes(suffix[:field_size]) & unknown
    return 0 if size == unknown else len(prefix + segment_id) + field_size + size


def _read_mp4_size(file: BinaryIO) -> int:
    """Return the end offset of the last box that holds samples or their index."""
    file_size, offset, end = file.seek(0, os.SEEK_END), 0, 0
    while offset + 8 <= file_size:
        file.seek(offset)
        header = file.read(16)
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if not size:  # the box extends to the end of the file
            break
        offset += size
        # Some phones append data that is not a box.
        end = offset if header[4:8] in (b"moov", b"moof", b"mdat") else end
    return end


def _read_avi_size(file: BinaryIO) -> int:
    """Return the end offset of the last RIFF chunk whose size is known."""
    end = 0
    while (header := file.read(8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        if size == 2**32 - 1:
            break
        end = file.seek(size, os.SEEK_CUR)
    return end


def _read_transport_stream_size(file: BinaryIO) -> int:
    """Return the file's size if it ends with whole packets, or else one more byte.

    No size is declared, and camcorders split a recording between any two packets.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(file_size - 3 * max(_TS_PACKET_LAYOUTS), 0))
    tail = file.read()
    is_complete = any(
        tail[offset - 3 * size :: size] == 3 * _TS_SYNC_BYTE
        for size, offset in _TS_PACKET_LAYOUTS.items()
    )
    return file_size if is_complete else file_size + 1


# FFmpeg reads a truncated file without an error.
_SIZE_READERS = {
    "matroska": _read_matroska_size,
    "mov": _read_mp4_size,
    "avi": _read_avi_size,
    "mpegts": _read_transport_stream_size,
}


def _read_orientation(frame: av.VideoFrame) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    rotation = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    signs = np.sign(rotation) * (2 * np.abs(rotation) > np.abs(rotation).max())
    return _ORIENTATIONS.get(tuple(signs.tolist()), 1)


class VideoReader:
    """Context manager that decodes the main video stream of a file, in one pass."""

    def __init__(self, path: Path) -> None:
        self.path, self._container = path, open_container(path)
        self.duration = (self._container.duration or 0) / av.time_base  # 0 if unknown
        self._demuxer = self._container.format.name.partition(",")[0]
        try:
            stream = self._container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.cctx:
                raise ValueError("the file has no decodable video stream")
            check_pixel_count(stream.cctx.width * stream.cctx.height)
            with open(path, "rb") as file:
                self._declared_size = _SIZE_READERS[self._demuxer](file)
            require(self._declared_size <= path.stat().st_size, _CORRUPT_MESSAGE)
        except BaseException:
            self._container.close()
            raise
        self.stream = stream
        stream.cctx.thread_type = "AUTO"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._container.close()

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        end_seconds, has_keyframe = -math.inf, False
        for packet in self._container.demux():
            require(not packet.is_corrupt, _CORRUPT_MESSAGE)
            if packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                end_seconds = max(end_seconds, float(end))
            if packet.stream is self.stream:
                has_keyframe |= packet.is_keyframe
                try:
                    yield from self.stream.decode(packet)
                except av.InvalidDataError:
                    # A transport stream may start between two keyframes.
                    if has_keyframe or self._demuxer != "mpegts":
                        raise ValueError(_CORRUPT_MESSAGE) from None
        # FFmpeg skips what it cannot parse in Matroska, such as a download's zeros.
        if self._demuxer == "matroska" and self._declared_size and self.duration:
            missing_seconds = self.duration - end_seconds
            require(missing_seconds <= _MAX_MISSING_SECONDS, _CORRUPT_MESSAGE)

    def _iter_cropped_frames(self) -> Iterator[tuple[av.VideoFrame, int, int]]:
        """Yield each cropped frame, its width in square pixels and its orientation."""
        decoder, orientation = self.stream.cctx, 0
        initial_ratio = decoder.sample_aspect_ratio
        crop = decoder.coded_side_data.get("frame_cropping", bytes(16))
        top, bottom, left, right = struct.unpack("<4I", crop)
        for frame in self._decode_frames():
            require(
                top + bottom < frame.height and left + right < frame.width,
                f"the container's crop exceeds a {frame.width}x{frame.height} frame",
            )
            frame.crop_top, frame.crop_bottom = top, bottom
            frame.crop_left, frame.crop_right = left, right
            frame.apply_cropping(unaligned=True)
            # The container's aspect ratio has priority until the bitstream's changes.
            ratio = decoder.sample_aspect_ratio
            if ratio == initial_ratio:
                ratio = self.stream.sample_aspect_ratio
            width = max(round(frame.width * (ratio or 1)), 1)
            check_pixel_count(width * frame.height)
            orientation = orientation or _read_orientation(frame)
            yield frame, width, orientation
        require(orientation, "the video stream has no frames")

    def compute_max_shape(self) -> tuple[int, int]:
        """Decode the stream, and return the most rows and columns of any frame."""
        shapes = {
            (width, frame.height) if orientation > 4 else (frame.height, width)
            for frame, width, orientation in self._iter_cropped_frames()
        }
        rows, cols = zip(*shapes, strict=True)
        return max(rows), max(cols)

    def __iter__(self) -> Iterator[Frame]:
        reformatter, previous_pts = VideoReformatter(), None
        start_seconds = (self._container.start_time or 0) / av.time_base
        for frame, width, orientation in self._iter_cropped_frames():
            # Some recorders repeat a timestamp, or write none.
            pts = frame.best_effort_timestamp or 0
            pts = pts if previous_pts is None else max(pts, previous_pts + 1)
            frame.pts = previous_pts = pts
            # In AVI, the fourth channel is often padding, which players ignore.
            has_alpha = self._demuxer != "avi" and any(
                component.is_alpha for component in frame.format.components
            )
            mode = "rgba" if has_alpha else "rgb24"
            rgb = reformatter.reformat(frame, width, frame.height, mode, threads=1)
            pixels = apply_orientation(rgb.to_ndarray(), orientation)
            if has_alpha:  # composite on black, so that a copy reveals no hidden pixels
                products = pixels[..., :3] * pixels[..., 3:].astype(np.uint16)
                pixels = (products // 255).astype(np.uint8)
            seconds = float(pts * self.stream.time_base) - start_seconds
            yield Frame(pixels, seconds, frame)
