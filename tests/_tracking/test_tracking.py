import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import skimage as ski
from numpy.testing import assert_allclose

import skfacebayes as sfb
from skfacebayes._tracking import tracking

FACE = sfb.Face((0, 0), (40, 40), (0, 0, 1, 1), "frontal", 0, 0, 9, 1, 5)
BLANK = np.zeros((200, 400), np.uint8)


def create_face(col, row=100, score=9):
    return replace(FACE, centroid=(row, col), score=score, landmarks=((row, col + 5),))


@pytest.fixture
def track_script(monkeypatch):
    """Track scripted detections, given as one list of faces per frame."""

    def run_tracker(script, **options):
        detections, frame_source = itertools.tee(script)
        monkeypatch.setattr(tracking, "detect_faces", lambda *_, **__: next(detections))
        return list(sfb.track_faces((BLANK for _ in frame_source), **options))

    return run_tracker


def get_track_ids(frames):
    return [[face.track for face in faces] for faces in frames]


@pytest.mark.parametrize("lookahead", [0, 3, 15])
def test_a_short_gap_is_interpolated(track_script, lookahead):
    script = [
        [] if 10 <= index < 25 else [create_face(50 + 6 * index)] for index in range(30)
    ]
    frames = track_script(script, lookahead=lookahead)
    assert get_track_ids(frames) == [[1]] * 30
    path = 50 + 6 * np.arange(30)
    assert_allclose([faces[0].centroid[1] for faces in frames], path, atol=5)
    assert_allclose([faces[0].landmarks[0][1] for faces in frames], path + 5, atol=5)


def test_a_long_gap_ends_a_track(track_script):
    script = [[create_face(50)]] * 2 + [[]] * 16 + [[create_face(50)]] * 2
    assert get_track_ids(track_script(script)) == [[1]] * 2 + [[]] * 16 + [[2]] * 2


def test_only_a_weak_single_frame_detection_is_dropped(track_script):
    once, twice, strong = (
        create_face(50, score=1),
        create_face(150, score=1),
        create_face(250),
    )
    frames = track_script([[], [once, twice, strong], [twice], []])
    assert [[round(f.centroid[1]) for f in faces] for faces in frames] == [
        [], [250, 150], [150], [],
    ]  # fmt: skip


def test_a_low_score_continues_a_track_but_starts_none(track_script):
    low = [create_face(50, score=-1), create_face(250, score=-1)]
    assert get_track_ids(track_script([[create_face(50)], low, low, low])) == [[1]] * 4


def test_faces_that_cross_keep_their_tracks(track_script):
    script = [
        [create_face(50 + 10 * index), create_face(350 - 10 * index, 110)][
            :: (-1) ** index
        ]
        for index in range(30)
    ]
    rows = {
        (f.track, round(f.centroid[0])) for faces in track_script(script) for f in faces
    }
    assert rows == {(1, 100), (2, 110)}


@pytest.mark.parametrize("lookahead", [0, 15])
def test_stationary_face_is_smoothed(track_script, lookahead):
    cols = np.random.default_rng(0).normal(200, 1.5, 100)
    smoothed = [
        f.centroid[1]
        for (f,) in track_script([[create_face(c)] for c in cols], lookahead=lookahead)
    ]
    assert np.abs(np.diff(smoothed)).mean() < np.abs(np.diff(cols)).mean() / 2


def test_a_box_does_not_lag_behind_a_sudden_move(track_script):
    cols = [100] * 10 + [130] * 10
    frames = track_script([[create_face(col)] for col in cols])
    assert_allclose([face.centroid[1] for (face,) in frames], cols, atol=5)


def test_padding_comes_before_and_after(track_script):
    script = [[]] * 5 + [[create_face(50)]] * 2 + [[]] * 20
    assert (
        get_track_ids(track_script(script, pad=3)) == [[]] * 2 + [[1]] * 8 + [[]] * 17
    )


@pytest.mark.parametrize("lookahead", [0, 4])
def test_stream_is_read_only_up_to_lookahead(portrait, lookahead):
    counter = itertools.count()
    tracked = sfb.track_faces((portrait for _ in counter), lookahead=lookahead)
    assert next(tracked)[0].track == 1 and next(counter) == lookahead + 1


def test_memory_is_constant(monkeypatch):
    counter = itertools.count()
    monkeypatch.setattr(
        tracking,
        "detect_faces",
        lambda *_, **__: [
            create_face(50),
            create_face(150 + next(counter) % 60 // 20 * 99),
        ],
    )
    tracked, allocated = sfb.track_faces(itertools.repeat(BLANK)), []
    next(tracked)
    tracemalloc.start()
    for _ in range(2):
        assert all(itertools.islice(tracked, 240))
        allocated.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated[1] - allocated[0] < 30_000


def test_shot_boundary_ends_tracks_but_a_pan_and_a_flash_do_not(
    astronaut, portrait, window_slice
):
    pan = [astronaut[:240, left : left + 280] for left in (70, 85, 100)]
    pan[1] = pan[1] // 2 + 120
    other_scene = ski.data.coffee()[:240, :280].copy()
    other_scene[window_slice] = portrait[window_slice]
    frames = sfb.track_faces(
        [*pan, other_scene, ski.data.rocket()[180:420, :280]], pad=2
    )
    assert get_track_ids(frames) == [[1], [1], [1], [2], []]


def test_bad_arguments(portrait):
    with pytest.raises(TypeError, match="decode"):
        sfb.track_faces("clip.mp4")
    with pytest.raises(ValueError, match="sequence of images"):
        sfb.track_faces(portrait)
    with pytest.raises(ValueError, match="`lookahead`"):
        sfb.track_faces([], lookahead=-1)
    assert list(sfb.track_faces([])) == []
