"""Writing small video files, and reading them back."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from skfacebayes._io.video_reader import VideoReader

MILLISECOND = Fraction(1, 1000)


def write_video(
    path,
    frames,
    milliseconds=None,
    *,
    codec=None,
    audio=("auto", 48000, "mono"),
    configure=lambda stream: None,
    muxer=None,
    **muxer_options,
):
    """Write RGB `frames`, a half-second tone, and metadata that contains "Secret"."""
    suffix = Path(path).suffix
    codec = codec or ("libvpx-vp9" if suffix == ".webm" else "libx264")
    with av.open(str(path), "w", muxer, container_options=muxer_options) as container:
        container.metadata.update(location="+48.8577+002.2950/", title="Secret")
        stream = container.add_stream(codec, 25)
        stream.metadata["title"], encoder = "Secret", stream.cctx
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = "yuv444p" if encoder.width % 2 else "yuv420p"
        encoder.colorspace, encoder.color_range = 1, 1
        if suffix != ".avi":
            encoder.time_base = MILLISECOND
        configure(stream)
        packets = _encode_tone(container, *audio) if audio else []
        times = milliseconds or range(0, 40 * len(frames), 40)
        for time, pixels in zip(times, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels)).reformat(
                format=encoder.pix_fmt,
                dst_colorspace=encoder.colorspace,
                dst_color_range=encoder.color_range,
            )
            frame.pts, frame.time_base = time, MILLISECOND
            packets += stream.encode(frame)
        packets += stream.encode()
        container.mux(sorted(packets, key=lambda p: p.dts * p.time_base))


def _encode_tone(container, codec, sample_rate, layout):
    if codec == "auto":
        codec = "libopus" if container.format.name == "webm" else "aac"
    stream = container.add_stream(codec, sample_rate, {"strict": "-2"}, layout=layout)
    stream.metadata["title"] = "Secret"
    tone = np.sin(2 * np.pi * 440 * np.arange(sample_rate // 2) / sample_rate) / 2
    samples = np.tile(tone.astype("f4"), (stream.cctx.channels, 1))
    frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
    frame.sample_rate, frame.pts = sample_rate, 0
    return stream.encode(frame) + stream.encode()


def write_segmented_video(path, segments):
    """Write a stream from (frame count, image, sample aspect ratio) segments."""
    codec = "libvpx-vp9" if path.suffix == ".webm" else "libx264"
    muxer, pts = "webm" if path.suffix == ".webm" else "mpegts", 0
    with av.open(str(path), "w", muxer) as container:
        stream = container.add_stream(codec, 25)
        stream.cctx.height, stream.cctx.width = segments[0][1].shape[:2]
        for frame_count, image, aspect_ratio in segments:
            encoder = av.CodecContext.create(codec, "w")
            encoder.height, encoder.width = image.shape[:2]
            encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 25)
            encoder.sample_aspect_ratio, encoder.max_b_frames = aspect_ratio, 0
            encoder.options = {"crf": "10", "b": "0"}
            packets = []
            for _ in range(frame_count):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
                frame.pts, pts = pts, pts + 1
                packets += encoder.encode(frame)
            for packet in packets + encoder.encode():
                packet.stream, packet.time_base = stream, encoder.time_base
                container.mux(packet)


def pack_box(name, *contents):
    payload = b"".join(contents)
    return struct.pack(">I4s", 8 + len(payload), name) + payload


def append_to_sample_entry(path, box):
    """Add `box` to the video track of an MP4 or MOV file whose `moov` box is last."""
    data = bytearray(path.read_bytes())
    start = data.rfind(b"moov")
    parents = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"
    offsets = [data.find(name, start) - 4 for name in parents]
    for offset in [*offsets, offsets[-1] + 16]:
        size = int.from_bytes(data[offset : offset + 4])
        data[offset : offset + 4] = (size + len(box)).to_bytes(4)
    data[offset + size : offset + size] = box
    path.write_bytes(data)


def read_frames(path):
    with VideoReader(Path(path)) as reader:
        return list(reader)


def read_pixels(path):
    return np.array([frame.pixels for frame in read_frames(path)])


def read_audio(path):
    with av.open(str(path)) as container:
        return [
            (round(frame.time, 3), frame.to_ndarray().tobytes())
            for frame in container.decode(audio=0)
        ]
