"""`detect` on video files."""

import csv
import io
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import skimage as ski
from video_files import (
    read_audio,
    read_frames,
    read_pixels,
    write_segmented_video,
    write_video,
)

import skfacebayes as sfb
from skfacebayes._cli import main

VARIABLE_RATE_MILLISECONDS = [0, 40, 80, 200, 240, 300, 340, 380]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def scene(astronaut):
    return astronaut[:288:2, 60:444:2]


def read_seconds(path):
    return [frame.seconds for frame in read_frames(path)]


def get_declared_duration(container):
    stream = container.streams.video[0]
    return stream.metadata.get("DURATION") or stream.duration * stream.time_base


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv", ".webm"])
def test_copy_keeps_timing_audio_and_colour_but_no_metadata(capsys, scene, suffix):
    name = f"a{suffix}"
    write_video(name, [scene] * 8, VARIABLE_RATE_MILLISECONDS)
    assert main(["detect", ".", "--blur", "blur", "--draw", "draw"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    original, times = read_pixels(name), read_seconds(name)
    assert [(r["frame"], float(r["time"])) for r in rows if r["track"] == "1"] == [
        (str(index), round(time, 3)) for index, time in enumerate(times)
    ]
    assert b"Secret" in Path(name).read_bytes()
    for directory, face_count in ("blur", 0), ("draw", 1):
        path = Path(directory, name)
        frames = read_pixels(path)
        assert read_seconds(path) == times
        assert read_audio(path) == read_audio(name)
        assert [len(sfb.detect_faces(frame)) for frame in frames] == [face_count] * 8
        difference = frames[:, 120:, :40] - 1.0 * original[:, 120:, :40]
        assert np.abs(difference.mean(axis=(0, 1, 2))).max() < 2.5
        assert b"Secret" not in path.read_bytes()
        with av.open(path) as copy, av.open(name) as source:
            assert "location" not in str(copy.metadata).lower()
            assert get_declared_duration(copy) == get_declared_duration(source)


def test_avi_and_mts_files_in_a_directory_are_blurred(scene):
    write_video("a.avi", [scene] * 2, codec="mpeg4")
    write_video("b.MTS", [scene] * 2, muxer="mpegts")
    assert main(["detect", ".", "--blur", "out"]) == 0
    for name in "a.avi", "b.MTS":
        assert list(map(sfb.detect_faces, read_pixels(f"out/{name}"))) == [[], []]


def test_face_is_hidden_after_a_change_of_shape_or_orientation(scene):
    images = scene[::8, ::8], scene, scene[:, 44:124], np.rot90(scene), scene[::-1]
    write_segmented_video(Path("a.webm"), [(2, image, 1) for image in images])
    assert main(["detect", "a.webm", "--draw", "draw", "--blur", "blur"]) == 0
    for directory, face_count in ("draw", 1), ("blur", 0):
        frames = read_pixels(f"{directory}/a.webm")[2:]
        counts = [len(sfb.detect_faces(frame, 3, max_tilt=180)) for frame in frames]
        assert counts == [face_count] * 8


def test_anamorphic_video_is_searched_with_square_pixels(scene):
    def configure(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    write_video("a.mp4", [scene[:143, :190:2]], configure=configure)
    assert main(["detect", "a.mp4", "--blur", "out", "--crop", "crops"]) == 0
    assert read_pixels("out/a.mp4").shape == (1, 144, 190, 3)
    assert len(sfb.detect_faces(sfb.read_image("crops/a_frame0_face1.jpg"))) == 1


def test_face_is_masked_before_and_after_its_detections(scene):
    occluded = scene.copy()
    occluded[30:90, 55:110] = ski.data.gravel()[:60, :55, None] // 8 + 140
    write_video("a.mkv", [occluded] * 12 + [scene] * 2 + [occluded] * 12)
    # The occluded head is detected too, but only the visible face scores this high.
    options = ["--blur-style", "solid", "--threshold", "9", "--blur"]
    assert main(["detect", "a.mkv", *options, "out"]) == 0
    copy = read_pixels("out/a.mkv")
    is_masked = copy[:, 40:80, 62:102].max(axis=(1, 2, 3)) < 20
    assert is_masked[9:17].all() and not is_masked[[0, -1]].any()
    assert main(["detect", "a.mkv", "--boxes", "out_boxes.csv", *options, "rerun"]) == 0
    np.testing.assert_array_equal(read_pixels("rerun/a.mkv"), copy)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".mp4", {"movflags": "faststart"}),
        (".mov", {}),
        (".mkv", {}),
        (".webm", {}),
        (".avi", {}),
    ],
)
def test_truncated_file_gets_an_error_and_no_copy(
    capsys, scene, suffix, options, fraction
):
    path = Path(f"a{suffix}")
    write_video(path, [scene] * 8, **options)
    data = path.read_bytes()
    path.write_bytes(data[: int(fraction * len(data))])
    assert main(["detect", path.name, "--blur", "out"]) == 1
    assert f"{path}: the file is corrupt or truncated" in capsys.readouterr().err
    assert not any(Path("out").iterdir())


def test_zero_filled_partial_download_gets_no_copy(capsys, scene):
    frames = [np.roll(scene, 9 * index, axis=1) for index in range(8)]
    write_video("a.mkv", frames, range(0, 8000, 1000))
    data = Path("a.mkv").read_bytes()
    Path("a.mkv").write_bytes(data[: len(data) * 2 // 3].ljust(len(data), b"\0"))
    assert main(["detect", "a.mkv", "--draw", "out"]) == 1
    assert "truncated" in capsys.readouterr().err and not any(Path("out").iterdir())


def test_missing_pyav_error_names_the_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert main(["detect", "a.mp4"]) == 1
    assert "skfacebayes[video]" in capsys.readouterr().err


def test_png_input_imports_no_video_crop_or_heic_dependency(run_python):
    output = run_python("""
        import sys, PIL.Image, skfacebayes._cli
        PIL.Image.linear_gradient("L").save("a.png")
        skfacebayes._cli.main(["detect", "a.png", "--output", "t.csv"])
        slow = {"av", "scipy.optimize", "skimage.feature", "skimage.transform"}
        print((slow | {"pillow_heif"}) & set(sys.modules))
    """)
    assert output.strip() == "set()"
