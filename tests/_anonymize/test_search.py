from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import skfacebayes as sfb
from skfacebayes._anonymize import search

FACE = sfb.Face((0, 0), (40, 40), (0, 0, 1, 1), "frontal", 0, 0, 9, 1, 5)
BLANK = np.zeros((200, 400), np.uint8)


def create_face(col, size=40, **fields):
    return replace(FACE, centroid=(100, col), size=(size, size), **fields)


def compute_mask(shape, faces):
    return sfb.blur_faces(np.full(shape[:2], 255, "u1"), faces, style="solid") == 0


@pytest.fixture
def track_script(monkeypatch):
    """Return the faces and lost tracks for scripted candidates, at 30 frames/s."""

    def run_tracker(script, frames=None):
        candidates, lost_tracks = iter(script), []
        monkeypatch.setattr(
            search, "find_candidates_to_blur", lambda *_, **__: next(candidates)
        )
        frames = frames or [BLANK] * len(script)
        faces = search.track_faces_to_blur(
            ((index / 30, frame) for index, frame in enumerate(frames)),
            on_track_lost=lost_tracks.append,
            workers=1,
        )
        return list(faces), lost_tracks

    return run_tracker


@pytest.mark.parametrize("threshold", [None, 0.0])
def test_video_masks_contain_the_masks_of_each_frame(portrait, threshold):
    image = portrait[:, :240].copy()
    image[:40, -47:] = Image.fromarray(portrait).reduce(6)  # a 17-pixel face
    rng = np.random.default_rng(0)
    frames = [
        np.roll(np.rot90(image, turns), rng.integers(-9, 9), axis=1)
        for turns in (0, 0, 0, 1, 1, 1, 2, 3)
    ]
    timed_frames = ((index / 30, frame) for index, frame in enumerate(frames))
    tracked = search.track_faces_to_blur(timed_frames, threshold)
    for frame, faces in zip(frames, tracked, strict=True):
        expected = compute_mask(frame.shape, sfb.find_faces_to_blur(frame, threshold))
        assert expected.any() and compute_mask(frame.shape, faces)[expected].all()


def test_weak_single_frame_detection_is_masked_in_its_frame_only(track_script):
    weak = create_face(100, score=0.5)
    assert track_script([[], [weak], []]) == ([[], [weak], []], [])


def test_box_has_the_largest_size_of_nearby_frames(track_script):
    script = [[create_face(100, 55 if index == 40 else 40)] for index in range(80)]
    heights = [face.size[0] for (face,) in track_script(script)[0]]
    assert_allclose(heights[25:56], 55)
    assert_allclose(heights[:10] + heights[-10:], 40)


@pytest.mark.parametrize("gap", [12, 60])
def test_lost_track_lasts_until_the_video_ends(track_script, gap):
    faces, (lost,) = track_script([[create_face(100)]] * 10 + [[]] * gap)
    assert faces[16] and not faces[17]
    assert lost == (1, 17, 9 + gap, 17 / 30, pytest.approx((9 + gap) / 30), FACE.bbox)


def test_lost_track_lasts_until_a_track_returns_to_its_position(track_script):
    neighbour = create_face(300)
    both = [[create_face(100), neighbour]] * 10
    faces, (lost,) = track_script(both + [[neighbour]] * 40 + both)
    unmasked = [index for index, row in enumerate(faces) if len(row) == 1]
    assert unmasked == list(range(lost.first_frame, lost.last_frame + 1))


def test_shot_boundary_ends_a_lost_track_and_starts_none(track_script):
    script = [[create_face(100), create_face(300)]] * 10 + [[create_face(300)]] * 30
    first, second = np.random.default_rng(0).integers(256, size=(2, *BLANK.shape))
    frames = [first] * 40 + [second] * 30
    _, lost_tracks = track_script(script + [[]] * 30, frames)
    assert [lost[:3] for lost in lost_tracks] == [(1, 17, 39)]


@pytest.mark.parametrize(
    "region", [np.s_[:, :240], np.s_[:, 120:280], np.s_[35:165, 70:330]]
)
@pytest.mark.parametrize("is_textured", [False, True])
def test_sudden_occluder_is_no_shot_boundary(
    track_script, astronaut, region, is_textured
):
    scene = astronaut[:200, :400]
    occluded = scene.copy()
    occluded[region] = astronaut[-200:, -400:][region] if is_textured else 0
    faces, (lost,) = track_script(
        [[create_face(200)]] * 10 + [[]] * 20, [scene] * 10 + [occluded] * 20
    )
    assert faces[16] and lost[:3] == (1, 17, 29)


@pytest.mark.parametrize(
    ("later_faces", "expected"), [([], [(1, 10, 29)]), ([create_face(150, 20)], [])]
)
def test_track_can_be_lost_at_a_change_of_resolution(
    track_script, astronaut, later_faces, expected
):
    script = [[replace(FACE, centroid=(200, 300))]] * 10 + [later_faces] * 20
    frames = [astronaut] * 10 + [astronaut[::2, ::2]] * 20
    assert [lost[:3] for lost in track_script(script, frames)[1]] == expected


@pytest.mark.parametrize(
    ("start", "speed", "is_lost"), [(330, 3, False), (50, 16, True), (390, 0, True)]
)
def test_track_that_leaves_the_frame_is_not_lost(track_script, start, speed, is_lost):
    frame_count = 20 if speed < 9 else 9
    script = [[create_face(start + speed * index)] for index in range(frame_count)]
    assert len(track_script(script + [[]] * 40)[1]) == is_lost


def test_opaque_alpha_channel_changes_no_detection(portrait):
    rgba = np.dstack([portrait, np.full(portrait.shape[:2], 255, "u1")])
    assert sfb.find_faces_to_blur(rgba) == sfb.find_faces_to_blur(portrait)


@pytest.mark.parametrize("threshold", [None, 0.0])
def test_face_in_both_colour_and_alpha_is_found_once(portrait, threshold):
    channels_first = np.moveaxis(portrait[..., [0, 1, 2, 1]] / 255, -1, 0)
    assert len(sfb.find_faces_to_blur(channels_first, threshold, channel_axis=0)) == 1
