"""Writing a copy of a video: new frames, with the original timing and audio."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.packet import packet_sidedata_type_from_literal
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image, ImageOps

from . import VIDEO_MUXERS
from .image_reader import check_pixel_count
from .video_reader import Frame, VideoReader, open_container

logger = logging.getLogger(__name__)

_MUXER_OPTIONS = {
    # FFmpeg classes the boxes of a 360-degree projection as unofficial.
    "mp4": {"movflags": "faststart", "strict": "unofficial"},
    "mov": {"movflags": "faststart"},
    "mpegts": {"mpegts_m2ts_mode": "1"},
}
_VPX_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "crf": "26", "b": "0"}
_VIDEO_ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast", "crf": "20"}),
    "vp9": ("libvpx-vp9", _VPX_OPTIONS),
    "hevc": ("libx265", {"preset": "veryfast", "x265-params": "crf=22:log-level=none"}),
    "av1": ("libsvtav1", {"preset": "10", "crf": "26"}),
}
_MAX_NOMINAL_FRAME_RATE = 240  # SVT-AV1's limit; timestamps are unaffected
# Values of FFmpeg's enumerations.
_COLORSPACE_RGB, _COLORSPACE_BT709 = 0, 1
_PROJECTION_RECTILINEAR = 4
_LEVEL_UNKNOWN = -99

# The audio codecs that players accept in each container, and whose headers
# `_strip_audio_header` handles. Any other is encoded with the fallback.
_COPIED_AUDIO_CODECS = {
    "mp4": "aac ac3 eac3 mp3 alac flac opus",
    "mov": "aac ac3 eac3 mp3 alac pcm_s16le pcm_s16be pcm_s24le pcm_s24be",
    "matroska": "aac ac3 eac3 dts mp2 mp3 alac flac opus vorbis pcm_s16le pcm_s24le",
    "webm": "opus vorbis",
    "avi": "ac3 mp2 mp3 pcm_s16le pcm_u8",
    "mpegts": "ac3 eac3 dts",
}
_FALLBACK_AUDIO_ENCODERS = {"webm": "libopus", "avi": "pcm_s16le", "mpegts": "ac3"}
_FALLBACK_SAMPLE_RATE = 48_000
_PRE_ROLL_SECONDS = 0.08  # what Opus needs to converge, which is more than AAC does
_MAX_PLAIN_AAC_HEADER_SIZE = 7  # a longer AudioSpecificConfig can hold a comment
_EMPTY_VORBIS_COMMENT = b"\x03vorbis" + bytes(8) + b"\x01"


def _strip_audio_header(codec: str, header: bytes) -> bytes | None:
    """Return the part of `header` that a decoder needs, or None if that is unknown."""
    match codec:
        case "aac":
            return header if len(header) <= _MAX_PLAIN_AAC_HEADER_SIZE else None
        case "alac":
            return header[:36]
        case "flac":
            return header[:34]  # STREAMINFO
        case "opus" if len(header) >= 19:
            has_channel_map, channel_count = header[18], header[9]
            return header[: 21 + channel_count if has_channel_map else 19]
        case "vorbis" if header.startswith(b"\x02\x1e"):
            # Xiph lacing: the sizes of the 30-byte identification header and of the
            # comment header, then those two and the setup header.
            start = len(header) - len(header[2:].lstrip(b"\xff")) + 1
            setup = header[start + 30 + sum(header[2:start]) :]
            sizes = bytes([2, 30, len(_EMPTY_VORBIS_COMMENT)])
            return sizes + header[start : start + 30] + _EMPTY_VORBIS_COMMENT + setup
        case "opus" | "vorbis":
            return None
    return b""


def _add_audio_stream(output: OutputContainer, source: av.AudioStream) -> Any:
    """Add a stream that copies the packets of `source` or, failing that, encodes."""
    muxer, codec = output.format.name, source.cctx.codec.canonical_name
    header = _strip_audio_header(codec, source.cctx.extradata or b"")
    if codec in _COPIED_AUDIO_CODECS[muxer].split() and header is not None:
        stream: Any = output.add_stream_from_template(source, opaque=True)
        stream.cctx.extradata = header or None
    else:
        encoder = _FALLBACK_AUDIO_ENCODERS.get(muxer, "aac")
        stream = output.add_stream(encoder, _FALLBACK_SAMPLE_RATE)
        stream.cctx.layout = {1: "mono", 6: "5.1"}.get(source.cctx.channels, "stereo")
    stream.disposition = source.disposition
    return stream


def _is_trimmed(packet: av.Packet) -> bool:
    """Return whether an edit list hides `packet`, and the decoder does not need it."""
    end = (packet.pts or 0) + (packet.duration or 0)
    end_seconds = end * (packet.time_base or 0)
    return packet.is_discard and not -_PRE_ROLL_SECONDS <= end_seconds <= 0


def _iter_audio_packets(
    source: InputContainer, streams: dict[av.AudioStream, Any]
) -> Iterator[av.Packet]:
    """Yield the output packets of `streams`, which maps input to output streams."""
    for packet in source.demux(*streams) if streams else ():
        stream = streams[packet.stream]
        if stream.cctx.is_encoder:
            for frame in packet.decode():
                yield from stream.encode(frame)
        elif packet.size and not _is_trimmed(packet):
            packet.stream = stream
            yield packet
    for stream in streams.values():
        if stream.cctx.is_encoder:
            yield from stream.encode(None)


def _can_copy_projection(reader: VideoReader) -> bool:
    """Return whether the video has a 360-degree projection that a copy can keep."""
    decoder = reader.stream.cctx
    mapping, codec = decoder.coded_side_data.get("spherical"), decoder.codec
    if (
        not mapping
        or np.frombuffer(mapping, np.intc, 1).item() == _PROJECTION_RECTILINEAR
    ):
        return False
    if codec.canonical_name not in _VIDEO_ENCODERS:
        logger.warning(
            "%s: cannot keep the 360-degree projection of %s", reader.path, codec.name
        )
    return codec.canonical_name in _VIDEO_ENCODERS


def _add_video_stream(
    output: OutputContainer, source: av.VideoStream, is_spherical: bool
) -> Any:
    """Add an encoder's stream, with the projection of `source` if `is_spherical`."""
    muxer, side_data = output.format.name, source.cctx.coded_side_data
    if is_spherical:
        # PyAV can set side data only by copying all parameters of the same codec.
        codec = source.cctx.codec.canonical_name
    else:
        codec = "vp9" if muxer == "webm" else "h264"
    name, options = _VIDEO_ENCODERS[codec]
    stream: Any = output.add_stream(name, source.guessed_rate, options)
    if is_spherical:
        removed_types = "+".join(
            str(packet_sidedata_type_from_literal(side_data_type))
            for side_data_type in side_data.keys() - {"spherical", "stereo_3d"}
        )
        av.BitStreamFilterContext(
            f"side_data=remove={removed_types}" if removed_types else "null",
            source,
            stream,
        )
        encoder = stream.cctx
        encoder.extradata, encoder.profile, encoder.level = None, None, _LEVEL_UNKNOWN
        encoder.bit_rate, encoder.bits_per_raw_sample = 0, 8
        encoder.sample_aspect_ratio = 1
        encoder.framerate = min(source.guessed_rate, _MAX_NOMINAL_FRAME_RATE)
    if muxer == "avi":  # which has no presentation timestamps
        stream.cctx.max_b_frames = 0
    stream.time_base = stream.cctx.time_base = source.time_base
    return stream


class VideoWriter:
    """Context manager that encodes frames of `reader`, and completes the file on exit.

    The output has the most rows and columns of any frame, rounded up to even numbers
    for 4:2:0. A frame of another shape is scaled up to fit and letterboxed.
    """

    def __init__(self, path: Path, reader: VideoReader) -> None:
        self._path, self._reader = path, reader
        self._exit_stack = ExitStack()
        self._stream: Any = None  # created from the first frame
        self._reformatter = VideoReformatter()
        self._durations: dict[int | None, int] = {}  # by pts, while in the encoder
        self._audio_seconds = -math.inf  # the time of the last audio packet written

    def __enter__(self) -> Self:
        return self

    def _open_output(self, first_frame: av.VideoFrame) -> None:
        source_path = self._reader.path
        with VideoReader(source_path) as reader:
            self._shape = rows, cols = reader.compute_max_shape()
        check_pixel_count(rows * cols)
        muxer = VIDEO_MUXERS.get(source_path.suffix.lower(), "mp4")
        is_spherical = _can_copy_projection(self._reader)
        if is_spherical and muxer == "mov":  # only MP4 stores the whole projection
            muxer = "mp4"
        options = _MUXER_OPTIONS.get(muxer)
        self._output = output = self._exit_stack.enter_context(
            av.open(str(self._path.absolute()), "w", muxer, container_options=options)
        )
        self._stream = _add_video_stream(output, self._reader.stream, is_spherical)
        encoder = self._stream.cctx
        encoder.height, encoder.width = rows + rows % 2, cols + cols % 2
        encoder.pix_fmt, encoder.color_range = "yuv420p", ColorRange.MPEG
        is_rgb = first_frame.colorspace == _COLORSPACE_RGB
        encoder.colorspace = _COLORSPACE_BT709 if is_rgb else first_frame.colorspace
        encoder.color_primaries = first_frame.color_primaries
        encoder.color_trc = first_frame.color_trc
        encoder.thread_type = "AUTO"

        source = self._exit_stack.enter_context(open_container(source_path))
        audio_streams = {
            stream: _add_audio_stream(output, stream)
            for stream in source.streams.audio
            if stream.cctx and stream.cctx.channels
        }
        self._audio_packets = _iter_audio_packets(source, audio_streams)

    def _fit_to_output(self, pixels: np.ndarray) -> np.ndarray:
        rows, cols = self._shape
        if pixels.shape[:2] != self._shape:
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), (cols, rows)))
        return np.pad(pixels, [(0, rows % 2), (0, cols % 2), (0, 0)], "edge")

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)

    def _write_audio_until(self, seconds: float) -> None:
        while self._audio_seconds < seconds:
            if (packet := next(self._audio_packets, None)) is None:
                return
            self._audio_seconds = float((packet.pts or 0) * (packet.time_base or 0))
            self._output.mux(packet)

    def write(self, frame: Frame) -> None:
        """Encode `frame.pixels`, and write the audio up to the frame's time."""
        if self._stream is None:
            self._open_output(frame.source)
        encoder = self._stream.cctx
        yuv = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(self._fit_to_output(frame.pixels), "rgb24"),
            format=encoder.pix_fmt,
            dst_colorspace=encoder.colorspace,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        yuv.pts, yuv.time_base = frame.source.pts, encoder.time_base
        self._durations[yuv.pts] = frame.source.duration
        self._encode_frame(yuv)
        self._write_audio_until(yuv.time or 0)

    def __exit__(self, exc_type: type | None, *exc_info: object) -> None:
        with self._exit_stack:
            if exc_type is None and self._stream is not None:
                self._encode_frame(None)
                self._write_audio_until(math.inf)
