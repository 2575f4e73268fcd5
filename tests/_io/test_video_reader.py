import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from video_files import (
    append_to_sample_entry,
    pack_box,
    read_frames,
    read_pixels,
    write_segmented_video,
    write_video,
)

import skfacebayes as sfb


def compute_mean_error(actual, expected):
    return np.abs(actual - expected.astype(float)).mean()


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [
        ("a.avi", "mpeg4", None),
        ("a.avi", "libx264", None),
        ("a.mts", "libx264", "mpegts"),
        ("a.m2ts", "libx264", None),
    ],
)
def test_avi_and_transport_streams_are_read(tmp_path, scene, name, codec, muxer):
    frames = np.array([np.roll(scene, 9 * index, axis=1) for index in range(8)])
    write_video(tmp_path / name, frames, codec=codec, muxer=muxer, audio=None)
    assert compute_mean_error(read_pixels(tmp_path / name), frames) < 9
    seconds = [frame.seconds for frame in read_frames(tmp_path / name)]
    np.testing.assert_allclose(np.diff(seconds), 0.04)


def test_full_range_motion_jpeg_keeps_its_levels(tmp_path):
    def configure(stream):
        stream.cctx.color_range, stream.cctx.colorspace = 2, 5

    ramp = np.broadcast_to(np.arange(256, dtype="u1")[:, None], (16, 256, 3))
    write_video(tmp_path / "a.avi", [ramp], codec="mjpeg", configure=configure)
    assert compute_mean_error(read_pixels(tmp_path / "a.avi")[0], ramp) < 2


def test_each_frame_has_its_own_resolution(tmp_path, scene):
    images = [scene[::4, ::4], scene, scene[:, 40:120]]
    write_segmented_video(tmp_path / "a.webm", [(1, image, 1) for image in images])
    for frame, image in zip(read_frames(tmp_path / "a.webm"), images, strict=True):
        assert frame.pixels.shape == image.shape
        assert compute_mean_error(frame.pixels, image) < 9


def test_sample_aspect_ratio_may_change_within_a_stream(tmp_path, scene):
    segments = [(4, scene, 1), (4, scene, Fraction(4, 3))]
    write_segmented_video(tmp_path / "a.mts", segments)
    widths = [frame.pixels.shape[1] for frame in read_frames(tmp_path / "a.mts")]
    assert widths == [192] * 4 + [256] * 4


def test_container_crop_precedes_rotation(tmp_path, scene):
    path = tmp_path / "a.mov"
    write_video(path, [scene], configure=lambda stream: stream.set_display_rotation(90))
    # A 100x80 aperture, whose centre is offset by 10 columns and -4 rows.
    aperture = struct.pack(">8i", 100, 1, 80, 1, 10, 1, -4, 1)
    append_to_sample_entry(path, pack_box(b"clap", aperture))
    expected = np.rot90(scene[28:108, 56:156])
    assert compute_mean_error(read_pixels(path)[0], expected) < 9


def encode_hdr(image, transfer):
    """Convert sRGB to 8-bit BT.2100, with white at the reference level of 203 nits."""
    to_bt2020 = [[0.627, 0.329, 0.043], [0.069, 0.920, 0.011], [0.016, 0.088, 0.896]]
    nits = 203 * (image / 255) ** 2.2 @ np.transpose(to_bt2020)
    if transfer == ColorTrc.SMPTE2084:
        power = (nits / 10_000) ** 0.1593
        signal = ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.8438
    else:
        scene = (nits / 1000) ** (1 / 1.2)
        highlights = 0.1788 * np.log(np.maximum(12 * scene, 1) - 0.2847) + 0.5599
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), highlights)
    return np.rint(255 * signal).astype("u1")


@pytest.mark.parametrize("transfer", [ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67])
def test_hdr_frames_are_tone_mapped(tmp_path, scene, transfer):
    def configure(stream):
        encoder = stream.cctx
        encoder.pix_fmt, encoder.colorspace = "yuv420p10le", 9
        encoder.color_trc, encoder.color_primaries = transfer, ColorPrimaries.BT2020
        encoder.options = {"crf": "5"}

    hdr = encode_hdr(scene, transfer)
    write_video(tmp_path / "a.mp4", [hdr], configure=configure)
    (frame,) = read_frames(tmp_path / "a.mp4")
    assert compute_mean_error(frame.pixels, hdr) < 3
    error = compute_mean_error(frame.sdr_pixels, scene)
    assert error < 15 and error < compute_mean_error(frame.pixels, scene) * 0.7
    (expected,), (actual,) = map(sfb.detect_faces, (scene, frame.sdr_pixels))
    assert actual.score == pytest.approx(expected.score, abs=1.5)


def write_rgba_video(path, rgb, alpha, codec, pixel_format):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25)
        stream.cctx.height, stream.cctx.width = alpha.shape
        stream.cctx.pix_fmt = pixel_format
        frame = av.VideoFrame.from_ndarray(np.dstack([rgb, alpha]), "rgba")
        container.mux(stream.encode(frame) + stream.encode())


@pytest.mark.parametrize("encoding", [("qtrle", "argb"), ("prores_ks", "yuva444p10le")])
def test_transparent_video_is_composited_on_black(tmp_path, scene, encoding):
    alpha = np.full(scene.shape[:2], 255, "u1")
    alpha[:, :64], alpha[:, 64:128] = 0, 128
    write_rgba_video(tmp_path / "a.mov", scene, alpha, *encoding)
    (pixels,) = read_pixels(tmp_path / "a.mov")
    assert not pixels[:, :64].any()
    assert compute_mean_error(pixels, scene * (alpha[..., None] / 255)) < 3


def test_padding_byte_of_a_32_bit_avi_is_not_alpha(tmp_path, scene):
    padding = np.zeros(scene.shape[:2], "u1")
    write_rgba_video(tmp_path / "a.avi", scene, padding, "rawvideo", "bgra")
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.avi")[0], scene)


def test_sdr_frames_are_not_tone_mapped(tmp_path, scene):
    write_video(tmp_path / "a.mp4", [scene])
    (frame,) = read_frames(tmp_path / "a.mp4")
    assert frame.sdr_pixels is frame.pixels


def test_metadata_that_is_not_utf_8_is_ignored(tmp_path, scene):
    path = tmp_path / "a.avi"
    write_video(path, [scene])
    path.write_bytes(path.read_bytes().replace(b"Secret", b"S\xe9cret"))
    assert len(read_frames(path)) == 1


def test_live_recording_needs_no_declared_size(tmp_path, scene):
    write_video(tmp_path / "a.webm", [scene] * 8, live="1")
    assert len(read_frames(tmp_path / "a.webm")) == 8


def test_transport_stream_may_start_between_keyframes(tmp_path, scene):
    def configure(stream):
        stream.cctx.gop_size, stream.cctx.max_b_frames = 4, 0

    path = tmp_path / "a.mts"
    write_video(path, [scene] * 12, audio=None, configure=configure, muxer="mpegts")
    path.write_bytes(path.read_bytes()[5 * 188 :])
    assert len(read_frames(path)) == 8


@pytest.mark.parametrize(
    ("name", "muxer", "packet_size"), [("a.mts", "mpegts", 188), ("a.m2ts", None, 192)]
)
def test_transport_stream_must_end_with_a_whole_packet(
    tmp_path, scene, name, muxer, packet_size
):
    write_video(path := tmp_path / name, [scene] * 8, audio=None, muxer=muxer)
    data = path.read_bytes()
    prefix = data[: len(data) // packet_size * 9 // 10 * packet_size]
    for truncated in data[:-1], prefix[:-100], prefix.ljust(len(data), b"\0"):
        path.write_bytes(truncated)
        with pytest.raises(ValueError, match="truncated"):
            read_frames(path)
    path.write_bytes(prefix)  # as a camcorder splits a long recording
    assert read_frames(path)


def test_playlist_is_not_followed(tmp_path, scene):
    write_video(tmp_path / "a.mp4", [scene])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(ValueError, match="not MP4"):
        read_frames(tmp_path / "list.mp4")
