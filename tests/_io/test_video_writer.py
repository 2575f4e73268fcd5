import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorTrc
from video_files import (
    append_to_sample_entry,
    pack_box,
    read_audio,
    read_frames,
    read_pixels,
    write_segmented_video,
    write_video,
)

from skfacebayes._io.video_reader import VideoReader
from skfacebayes._io.video_writer import VideoWriter


def copy_video(path):
    copy_path = path.with_stem("copy")
    with VideoReader(path) as reader, VideoWriter(copy_path, reader) as writer:
        for frame in reader:
            writer.write(frame)
    return copy_path


def append_projection(path):
    pose = pack_box(b"prhd", bytes(4), struct.pack(">3i", 0, 0, 0))
    projection = pack_box(b"proj", pose, pack_box(b"equi", bytes(20)))
    header = pack_box(b"svhd", bytes(4), b"Secret\0")
    top_bottom = pack_box(b"st3d", bytes(4), b"\1")
    append_to_sample_entry(path, top_bottom + pack_box(b"sv3d", header, projection))


def remux_video(source_path, path, edit_stream=lambda stream: None, muxer=None):
    with av.open(source_path) as source, av.open(path, "w", muxer) as output:
        streams = [output.add_stream_from_template(s, True) for s in source.streams]
        edit_stream(streams[-1])
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream.index]
                output.mux(packet)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_are_stored_upright(tmp_path, scene, degrees, is_mirrored):
    stored = np.rot90(scene[:, ::-1] if is_mirrored else scene, -degrees // 90)
    write_video(
        tmp_path / "a.mp4",
        [stored],
        configure=lambda stream: stream.set_display_rotation(degrees, is_mirrored),
    )
    with av.open(copy_video(tmp_path / "a.mp4")) as copy:
        frame = next(copy.decode(video=0))
    assert frame.rotation == 0
    assert np.abs(frame.to_ndarray(format="rgb24") - 1.0 * scene).mean() < 9


def test_odd_dimensions_are_padded_for_4_2_0(tmp_path, scene):
    write_video(tmp_path / "a.mp4", [scene[:143, :191]])
    (frame,) = read_frames(copy_video(tmp_path / "a.mp4"))
    assert frame.source.format.name == "yuv420p" and frame.pixels.shape == scene.shape
    assert np.abs(frame.pixels - 1.0 * scene).mean() < 9


def test_output_has_the_largest_resolution_and_stretches_no_frame(tmp_path, scene):
    portrait = np.rot90(scene)
    images = scene[::4, ::4], scene, portrait
    write_segmented_video(tmp_path / "a.webm", [(2, image, 1) for image in images])
    frames = read_pixels(copy_video(tmp_path / "a.webm"))
    assert frames.shape == (6, 192, 192, 3)
    assert np.abs(frames[1, 24:168] - 1.0 * scene).mean() < 25  # upscaled
    assert np.abs(frames[3, 24:168] - 1.0 * scene).mean() < 9
    assert np.abs(frames[5, :, 24:168] - 1.0 * portrait).mean() < 9
    assert frames[3, :20].mean() < 3 and frames[5, :, :20].mean() < 3


def test_pixels_outside_the_container_crop_are_not_copied(tmp_path, scene):
    write_video(path := tmp_path / "a.mov", [scene])
    aperture = struct.pack(">8i", 100, 1, 80, 1, 0, 1, 0, 1)
    append_to_sample_entry(path, pack_box(b"clap", aperture))
    remux_video(path, tmp_path / "a.mkv")
    for original in path, tmp_path / "a.mkv":
        with av.open(copy_video(original)) as copy:
            frame = next(copy.decode(video=0))
            assert (frame.width, frame.height) == (100, 80)
            assert "frame_cropping" not in copy.streams.video[0].cctx.coded_side_data


@pytest.mark.parametrize(("name", "muxer"), [("a.avi", "avi"), ("a.mts", "mpegts")])
def test_avi_and_mts_keep_their_container_and_timing(tmp_path, scene, name, muxer):
    frames = np.array([np.roll(scene, 9 * index, axis=1) for index in range(8)])
    write_video(tmp_path / name, frames, audio=("ac3", 48000, "stereo"), muxer=muxer)
    copy_path = copy_video(tmp_path / name)
    with av.open(copy_path) as copy:
        assert copy.format.name == muxer
    assert b"Secret" not in copy_path.read_bytes()
    assert np.abs(read_pixels(copy_path) - 1.0 * frames).mean() < 9
    seconds = [frame.seconds for frame in read_frames(copy_path)]
    np.testing.assert_allclose(np.diff(seconds), 0.04)
    actual, expected = map(read_audio, (copy_path, tmp_path / name))
    assert [data for _, data in actual] == [data for _, data in expected]


@pytest.mark.parametrize(
    ("name", "muxer", "audio", "expected_codec"),
    [
        ("a.mp4", "mov", ("pcm_alaw", 8000, "mono"), "aac"),
        ("a.mp4", "mov", ("pcm_s16be", 48000, "stereo"), "aac"),
        ("a.mp4", "mov", ("pcm_s24le", 96000, "quad"), "aac"),
        ("a.mov", None, ("pcm_s16le", 44100, "stereo"), "pcm_s16le"),
        ("a.mkv", "mov", ("pcm_mulaw", 8000, "mono"), "aac"),
        ("a.webm", "matroska", ("pcm_f32le", 44100, "5.1"), "opus"),
        ("a.avi", None, ("adpcm_ima_wav", 22050, "mono"), "pcm_s16le"),
        ("a.avi", None, ("libmp3lame", 44100, "stereo"), "mp3"),
        ("a.m2ts", None, ("pcm_bluray", 48000, "stereo"), "ac3"),
        ("a.mts", "mpegts", ("aac", 44100, "stereo"), "ac3"),
    ],
)
def test_audio_has_a_codec_that_suits_the_container(
    tmp_path, scene, name, muxer, audio, expected_codec
):
    write_video(tmp_path / name, [scene] * 8, audio=audio, muxer=muxer)
    with av.open(copy_video(tmp_path / name)) as copy:
        assert copy.streams.audio[0].cctx.codec.canonical_name == expected_codec
        resampler = av.AudioResampler("flt", "mono", 8000)
        frames = [
            f for frame in copy.decode(audio=0) for f in resampler.resample(frame)
        ]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    assert len(samples) / 8000 == pytest.approx(0.5, abs=0.08)
    assert np.abs(np.fft.rfft(samples, 8000)).argmax() == pytest.approx(440, abs=2)


def test_audio_before_the_edit_list_is_not_copied(tmp_path, scene):
    write_video(untrimmed_path := tmp_path / "untrimmed.mp4", [scene] * 12)
    path = tmp_path / "a.mp4"
    with av.open(untrimmed_path) as source, av.open(path, "w") as output:
        streams = [output.add_stream_from_template(s, True) for s in source.streams]
        for packet in source.demux():
            if packet.size:  # the muxer hides negative times with an edit list
                shift = round(0.36 / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                packet.stream = streams[packet.stream.index]
                output.mux(packet)
    with av.open(path) as original:
        packets = [
            (p.pts * p.time_base, bytes(p)) for p in original.demux(audio=0) if p.size
        ]
    copy_path = copy_video(path)
    hidden = [data for seconds, data in packets if seconds < -0.15]
    assert hidden and not any(data in copy_path.read_bytes() for data in hidden)
    assert all(data in copy_path.read_bytes() for s, data in packets if s > -0.05)
    actual, expected = map(read_audio, (copy_path, path))
    assert [time for time, _ in actual] == [time for time, _ in expected]


@pytest.mark.parametrize("codec", ["vorbis", "libopus", "flac", "alac", "aac"])
def test_tags_in_audio_headers_are_removed(tmp_path, scene, codec):
    tag = b"LOCATION=" + b"Example Street " * 20
    comment = b"\x03vorbis" + struct.pack("<3I", 0, 1, len(tag)) + tag + b"\x01"

    def add_tag(stream):
        header = stream.cctx.extradata
        if codec == "vorbis":
            sizes = bytes([2, 30, 255, len(comment) - 255])
            header = sizes + header[3:33] + comment + header[33 + header[2] :]
        stream.cctx.extradata = header if codec == "vorbis" else header + tag

    plain_path, path = tmp_path / "plain.mkv", tmp_path / "a.mkv"
    write_video(plain_path, [scene], audio=(codec, 48000, "stereo"))
    remux_video(plain_path, path, add_tag)
    # The muxer itself drops what follows FLAC's STREAMINFO.
    assert (b"LOCATION" in path.read_bytes()) == (codec != "flac")
    copy_path = copy_video(path)
    assert b"LOCATION" not in copy_path.read_bytes()
    if codec == "aac":  # re-encoded
        assert len(read_audio(copy_path)) >= len(read_audio(path))
    else:
        assert read_audio(copy_path) == read_audio(path)


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [
        ("libx264", ".mp4"),
        ("libx264", ".mov"),
        ("libx265", ".mp4"),
        ("libx265", ".mkv"),
        ("libvpx-vp9", ".webm"),
        ("libsvtav1", ".mp4"),
    ],
)
def test_360_degree_projection_is_kept(tmp_path, scene, codec, suffix):
    def configure(stream):
        if codec != "libvpx-vp9":
            stream.cctx.pix_fmt = "yuv420p10le"
        stream.set_display_rotation(180)

    path = tmp_path / "a.mp4"
    write_video(path, [scene] * 2, codec=codec, configure=configure, audio=None)
    append_projection(path)
    if suffix in (".mkv", ".webm"):
        remux_video(path, path := path.with_suffix(suffix))
    path = path.rename(path.with_suffix(suffix))

    copy_path = copy_video(path)
    with av.open(path) as original, av.open(copy_path) as copy:
        expected, actual = (c.streams[0].cctx.coded_side_data for c in (original, copy))
        assert copy.streams[0].cctx.pix_fmt == "yuv420p"
    assert actual["spherical"] == expected["spherical"]
    assert actual["stereo_3d"][:4] == expected["stereo_3d"][:4]
    assert b"Secret" not in copy_path.read_bytes()
    assert np.abs(read_pixels(copy_path) - 1.0 * read_pixels(path)).mean() < 9


def test_anamorphic_pixels_become_square(tmp_path, scene):
    def configure(stream):
        stream.cctx.sample_aspect_ratio = Fraction(32, 27)

    write_video(tmp_path / "a.mp4", [scene], configure=configure)
    with av.open(copy_video(tmp_path / "a.mp4")) as copy:
        stream = copy.streams.video[0]
        assert (stream.cctx.width, stream.sample_aspect_ratio or 1) == (228, 1)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_short_write_raises(tmp_path, scene, run_python, suffix):
    pytest.importorskip("resource")
    write_video(path := tmp_path / f"a{suffix}", [scene] * 2)
    output = run_python(f"""
        import pathlib, resource
        from skfacebayes._io.video_reader import VideoReader
        from skfacebayes._io.video_writer import VideoWriter

        limit = {copy_video(path).stat().st_size - 10}
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        reader = VideoReader(pathlib.Path("{path.name}"))
        try:
            with VideoWriter(pathlib.Path("b"), reader) as writer:
                for frame in reader:
                    writer.write(frame)
        except OSError as error:
            print(error)
    """)
    assert "too large" in output


def test_hdr_copy_keeps_its_transfer_function_and_signal(tmp_path, scene):
    def configure(stream):
        stream.cctx.color_trc = ColorTrc.ARIB_STD_B67

    write_video(tmp_path / "a.mp4", [scene], configure=configure)
    (frame,) = read_frames(copy_video(tmp_path / "a.mp4"))
    assert frame.source.color_trc == ColorTrc.ARIB_STD_B67
    assert np.abs(frame.pixels - 1.0 * scene).mean() < 9


def test_projection_of_an_unsupported_codec_logs_a_warning(tmp_path, scene, caplog):
    write_video(path := tmp_path / "a.mp4", [scene], codec="mpeg4")
    append_projection(path)
    assert len(read_frames(copy_video(path))) == 1
    assert "cannot keep the 360-degree projection of mpeg4" in caplog.text
